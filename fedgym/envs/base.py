"""The base of every fedgym env: dynamics written once, for one state or a batch of them."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import gymnasium as gym
import numpy as np

from fedgym.core import checks
from fedgym.core.randomness import Stream, generator, uniforms
from fedgym.core.task import ADDED_BY_MAKE, Task, wrappers_of
from fedgym.core.types import Array, Info, Integers, Observation, Reals

_BLOCK_ENTRIES = 2**16  # drawn at a time: enough to hide the call, few enough to stay in cache

# Each env has its own kind, a number or an array, and only that env looks inside one.
State: TypeAlias = Any


class Move(NamedTuple):
    state: State
    reward: Reals
    regret: Reals  # V*(s) − Q*(s, a)
    terminated: bool | np.bool_ | Array


class BatchEnv(gym.Env, ABC):
    """An env whose randomness is two streams, a start per episode and a noise per step.

    The other methods are pure, and take one state or an array of them. `step`, the vector env
    and the block driver all go through them, and so see the same episodes.

    Args:
        strict: Raise on a masked action. By default the first legal action is played in its
            place, and `info["illegal_action"]` says so.
        render_mode: None or "ansi".
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, task: Task, strict: bool = False, render_mode: str | None = None) -> None:
        if render_mode is not None:
            checks.choice("render_mode", render_mode, self.metadata["render_modes"])
        self.task, self.strict, self.render_mode = task, strict, render_mode
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.n_actions = task.n_actions
        self.state: State = None
        self.running = False
        self._open_streams(None)

    @abstractmethod
    def draw_starts(self, rng: np.random.Generator, n: int) -> Array:
        """The first states of at least one episode, and usually of n."""

    def draw_noise(self, rng: np.random.Generator, n: int) -> Array:
        """All that is random in each of n steps."""
        return uniforms(rng, n)

    @abstractmethod
    def show(self, state: State) -> Observation:
        """A fresh observation."""

    def legal(self, state: State) -> Array | None:
        """Which actions are legal, or None in an env that never masks any."""
        return None

    @abstractmethod
    def move(self, state: State, action: Integers, noise: Array) -> Move:
        """The outcome of a legal action."""

    @abstractmethod
    def describe(self, state: State) -> str:
        """One state as text."""

    @property
    def may_end_early(self) -> bool:
        """Whether an episode can terminate before the task's horizon."""
        return False

    def reseed(self, seed: int | None) -> None:
        """Restart the streams from `seed`; None lets them run on."""
        if seed is not None:
            seed = checks.integer("seed", seed, low=0)
            super().reset(seed=seed)
            self._open_streams(seed)

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        self.reseed(seed)
        self.state, self.running = self.starts.next(), True
        return self.show(self.state), self.mask_info(self.state)

    def step(self, action: SupportsIndex) -> tuple[Observation, float, bool, bool, Info]:
        if not self.running:
            raise gym.error.ResetNeeded("no episode is running: call reset() before step()")
        action = checks.integer("action", action, 0, self.n_actions - 1)
        legal, illegal = self.legal(self.state), False
        if legal is not None and not legal[action]:
            action, illegal = self.substitute(legal, action), True
        self.state, reward, regret, terminated = self.move(self.state, action, self.noise.next())
        self.running = not terminated
        info = {"regret": float(regret), "illegal_action": illegal, **self.mask_info(self.state)}
        return self.show(self.state), float(reward), not self.running, False, info

    def substitute(self, legal: Array, action: Integers) -> Array:
        """What is played in place of masked actions."""
        if self.strict:
            raise ValueError(f"action {action} is illegal: action_mask is {legal.astype(int)}")
        return legal.argmax(axis=-1)

    def mask_info(self, state: State) -> Info:
        legal = self.legal(state)
        return {} if legal is None else {"action_mask": legal.astype(np.int8)}

    def action_masks(self) -> Array:
        """The legal actions now, as MaskablePPO asks for them."""
        legal = None if self.state is None else self.legal(self.state)
        return np.ones(self.n_actions, np.int8) if legal is None else legal.astype(np.int8)

    def render(self) -> str | None:
        if self.render_mode is None:
            return None
        if self.state is None:
            raise gym.error.ResetNeeded("there is nothing to render before reset()")
        return self.describe(self.state)

    def _open_streams(self, seed: int | None) -> None:
        block = max(1, _BLOCK_ENTRIES // gym.spaces.flatdim(self.observation_space))
        self.starts = Stream(generator(seed, "starts"), self.draw_starts, block)
        plain = type(self).draw_noise is BatchEnv.draw_noise
        self.noise = Stream(generator(seed, "noise"), uniforms if plain else self.draw_noise)


def bare(env: gym.Env) -> BatchEnv | None:
    """Our env inside `env`, if nothing but the wrappers of `gym.make` stands around it."""
    core, layers = env.unwrapped, map(type, wrappers_of(env))
    if not isinstance(core, BatchEnv) or any(each not in ADDED_BY_MAKE for each in layers):
        return None
    own_loop = type(core).step is not BatchEnv.step or type(core).reset is not BatchEnv.reset
    return None if own_loop else core


def instance_generator(instance_seed: int) -> np.random.Generator:
    """The generator that fixes a problem, apart from every stream that `reset` seeds."""
    return generator(checks.integer("instance_seed", instance_seed, low=0), "instance")
