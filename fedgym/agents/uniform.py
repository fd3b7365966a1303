"""Random play, the reference that any learner should beat."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from fedgym.agents.base import Agent, Member, Steps
from fedgym.core.randomness import Stream, generator
from fedgym.core.task import Problem
from fedgym.core.types import Action, Array, Observation, Unchecked
from fedgym.federation.seams import Step


class RandomAgent(Agent):
    """Plays a legal action uniformly at random, and learns nothing."""

    saved = ("streams",)
    looks_ahead, takes_any_actions = False, True

    def __init__(self, env: Problem, *, n_agents: int = 1, seed: int | None = None) -> None:
        super().__init__(env, n_agents, seed)
        self.streams = [Stream(generator(self.seed, "actions", m)) for m in range(self.n_agents)]
        self._predictions = generator(self.seed, "predictions")
        self._members = [_RandomMember(self, index) for index in range(self.n_agents)]

    def predict(
        self,
        observation: Observation,
        state: Steps = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Array, Steps]:
        """The first legal action, or a random one if not `deterministic`.

        Those draws have a generator of their own, so that they change nothing that `act` plays.
        The arguments are those of `Agent.predict`.
        """
        if deterministic:
            return super().predict(observation, state, episode_start, True, action_masks)
        batch, x, legal = self._read_batch(observation, action_masks)
        shape = self.task.action_space.shape or ()
        draws = self._predictions.random((len(x), *(shape or [self.task.n_actions])))
        draws = draws if legal is None else np.where(legal, draws, -1)
        actions = self._placed(draws) if shape else draws.argmax(axis=1)
        return (actions + self.encoder.first_action).reshape(batch + shape)[()], None

    def _act(self, index: int, x: Array, legal: Array | None) -> Action:
        if shape := self.task.action_space.shape:
            draws = [self.streams[index].next() for _ in np.ndindex(shape)]
            return self._placed(np.reshape(draws, shape))
        actions = np.arange(self.task.n_actions) if legal is None else legal.nonzero()[0]
        return int(actions[int(self.streams[index].next() * len(actions))])

    def _probabilities(self, index: int, x: Array, legal: Array | None, step: int | None) -> Array:
        allowed = np.ones((len(x), self.task.n_actions)) if legal is None else legal
        return allowed / allowed.sum(axis=1, keepdims=True)

    def _observe(self, index: int, step: Step) -> None:
        pass

    def _greedy(self, index: int | None, x: Array, steps: Array, legal: Array | None) -> Array:
        if shape := self.task.action_space.shape:
            return self._placed(np.zeros((len(x), *shape)))
        return super()._greedy(index, x, steps, legal)

    def _placed(self, draws: Array) -> Array:
        """Uniform draws as the actions of a Box, or of a MultiDiscrete counted from 0."""
        space: Unchecked = self.task.action_space
        low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (0, space.nvec)
        return (low + draws * (high - low)).astype(space.dtype)

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        return np.zeros((len(x), self.task.n_actions))


class _RandomMember(Member):
    def predict(
        self,
        observation: Observation,
        state: Steps = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Array, Steps]:
        """As `RandomAgent.predict`."""
        return self.team.predict(observation, state, episode_start, deterministic, action_masks)
