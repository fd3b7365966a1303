"""Random play, the reference that any learner should beat."""

from typing import Any

import numpy as np

from fedgym.agents.base import Agent, Step
from fedgym.core.checks import Array
from fedgym.core.randomness import Stream, generator


class RandomAgent(Agent):
    """Plays a legal action uniformly at random, and learns nothing."""

    saved = ("traffic", "streams")
    looks_ahead = False

    def __init__(self, env: Any, *, n_agents: int = 1, seed: int | None = None) -> None:
        super().__init__(env, n_agents, seed)
        self.streams = [Stream(generator(self.seed, "actions", m)) for m in range(self.n_agents)]

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        actions = np.arange(self.task.n_actions) if legal is None else legal.nonzero()[0]
        return int(actions[int(self.streams[index].next() * len(actions))])

    def _observe(self, index: int, step: Step) -> None:
        pass

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        return np.zeros((len(x), self.task.n_actions))
