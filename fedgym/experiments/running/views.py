"""How an env is shown to a Stable-Baselines3 model."""

import copy
from typing import SupportsFloat, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from fedgym.core.checks import Array, Unchecked
from fedgym.core.task import Task
from fedgym.core.types import Info, Observation


def view(env: gym.Env, expected: spaces.Space | None = None) -> gym.Env:
    """`env` counted from 0, with its features unless the model `expected` plain observations."""
    plain = expected is not None and from_zero(expected) == from_zero(env.observation_space)
    if Task.from_env(env).features is not None and not plain:
        env = ShowFeatures(env)
    shown = env.observation_space, env.action_space
    return env if all(from_zero(space) is space for space in shown) else FromZero(env)


def from_zero(space: spaces.Space) -> spaces.Space:
    """The space with every discrete part starting at 0, which is itself if they all do."""
    if isinstance(space, spaces.Dict):
        parts = [(key, from_zero(part)) for key, part in space.items()]
        return space if all(part is space[key] for key, part in parts) else spaces.Dict(parts)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or not np.any(space.start):
        return space
    moved: Unchecked = copy.copy(space)  # it shares the generator, from which DQN explores
    moved.start = space.start * 0
    return moved


class FromZero(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Counts discrete actions and observations from 0, as SB3 takes for granted."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self.observation_space = from_zero(env.observation_space)
        self.action_space = from_zero(env.action_space)

    def step(self, action: int) -> tuple[Observation, SupportsFloat, bool, bool, Info]:
        return super().step(action + cast(spaces.Discrete, self.env.action_space).start)

    def observation(self, obs: Observation) -> Observation:
        return _counted(self.env.observation_space, obs)


class ShowFeatures(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Shows the one-hot observation, and then the known features of the state's actions."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self.features = np.asarray(Task.from_env(env).features)
        size = spaces.flatdim(env.observation_space) + self.features[0].size
        bound = max(1.0, np.abs(self.features).max())
        self.observation_space = spaces.Box(-bound, bound, (size,), np.float32)

    def observation(self, obs: Array) -> Array:
        space = self.env.observation_space
        one_hot, state = np.asarray(spaces.flatten(space, obs)), np.ravel(_counted(space, obs))[-1]
        return np.append(one_hot, self.features[state]).astype(np.float32)


def _counted(space: spaces.Space, obs: Unchecked) -> Unchecked:
    if isinstance(space, spaces.Dict):
        return {key: _counted(part, obs[key]) for key, part in space.items()}
    return obs - space.start if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else obs
