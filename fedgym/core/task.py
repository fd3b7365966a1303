"""What an agent may know about a problem before it has played."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from fedgym.core import checks
from fedgym.core.records import stored_as
from fedgym.core.types import Array, Unchecked

if TYPE_CHECKING:
    from fedgym.data.tables.schema import Schema


ADDED_BY_MAKE = gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing, gym.wrappers.TimeLimit


@stored_as("Task")
@dataclass(frozen=True, eq=False)
class Task:
    """The public description of a problem. It stands in for an env where there is no simulator.

    Attributes:
        observation_space: Discrete, MultiDiscrete, MultiBinary, Box, or a Tuple or Dict of them.
        action_space: Discrete, or for the agents that take them, MultiDiscrete or a bounded Box.
        horizon: The most steps in an episode; 1 for a bandit.
        reward_range: Bounds on the mean reward of a step. If None, agents learn them.
        discount: The task's own discount, if it has one.
        arm_dim: If set, an observation is one vector of this length per action, arm after arm.
        features: A known feature map φ(s, a), as [S, A, d], where states are discrete.
        action_mask: The legal actions, as [S, A], where states are discrete.
        clock: Whether an observation's first entry is the step within the episode.
        input_norm: The typical Euclidean norm of an observation or arm vector. State it only if
            the entries are standardised, or smaller. If None, agents estimate the inputs' scale.
        reward_limits: Hard bounds on a single reward, outside which it is refused.
        schema: How a table's raw rows become observations.
        hashed: Whether arm vectors are the many hashed features of a ranking's candidates.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    horizon: int | None = None
    reward_range: tuple[float, float] | None = None
    discount: float | None = None
    arm_dim: int | None = None
    features: Array | None = None
    action_mask: Array | None = None
    clock: bool = False
    input_norm: float | None = None
    reward_limits: tuple[float, float] | None = None
    schema: "Schema | None" = None
    hashed: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.observation_space, spaces.Space):
            raise ValueError(
                f"observation_space must be a Gymnasium space, got {self.observation_space!r}"
            )
        actions = self.action_space
        is_box = isinstance(actions, spaces.Box) and actions.is_bounded()
        if not (is_box or isinstance(actions, spaces.Discrete | spaces.MultiDiscrete)):
            raise ValueError(
                f"action_space must be Discrete, MultiDiscrete or a bounded Box, got {actions}"
            )
        for name, check in (
            ("horizon", checks.integer),
            ("arm_dim", checks.integer),
            ("discount", lambda name, value: checks.number(name, value, 0, 1)),
            ("input_norm", lambda name, value: checks.number(name, value, ends="()")),
            ("reward_range", checks.interval),
            ("reward_limits", checks.interval),
            ("features", self._feature_map),
            ("action_mask", self._legal_actions),
        ):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check(name, getattr(self, name)))

    @property
    def n_actions(self) -> int:
        if not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(
                f"only discrete actions are supported here, but action_space is {self.action_space}"
                ". AsyncDQN and FedAvg can learn in it, though not from logs"
            )
        return int(self.action_space.n)

    @classmethod
    def from_env(cls, env: "Problem") -> "Task":
        """The task that an env states, or else what its spaces and time limit tell."""
        if isinstance(env, Task):
            return env
        stated = getattr(getattr(env, "unwrapped", env), "task", None)
        if isinstance(env, gym.vector.VectorEnv):
            own = env.single_observation_space, env.single_action_space
            inner: Unchecked = getattr(env, "envs", [getattr(env, "env", None)])[0]
            if env is env.unwrapped and isinstance(inner, gym.Env):
                return cls.from_env(inner)
            return cls(*own, horizon=getattr(env.spec, "max_episode_steps", None))
        if hasattr(env, "possible_agents") and not isinstance(stated, Task):
            team: Unchecked = env
            first, *others = [
                (team.observation_space(m), team.action_space(m)) for m in team.possible_agents
            ]
            if any(each != first for each in others):
                raise ValueError("the env's agents must all have the same observations and actions")
            return cls(*first)
        if not isinstance(env, gym.Env):
            if isinstance(stated, Task):  # a Schema, a FiniteMDP, or a PettingZoo wrapper of ours
                return stated
            raise ValueError(f"env must be a Gymnasium env or a fedgym.Task, got {env!r}")
        shown: tuple[spaces.Space, Unchecked] = (env.observation_space, env.action_space)
        if not isinstance(stated, Task):
            return cls(*shown, horizon=time_limit(env))
        if any(isinstance(layer, gym.RewardWrapper) for layer in wrappers_of(env)):
            stated = replace(stated, reward_range=None, reward_limits=None)
        if any(isinstance(layer, gym.ObservationWrapper) for layer in wrappers_of(env)):
            stated = replace(stated, schema=None, input_norm=None)
        if shown != (stated.observation_space, stated.action_space):
            return cls(*shown, stated.horizon, stated.reward_range, stated.discount)
        return stated

    def _feature_map(self, name: str, value: object) -> Array:
        table = checks.floats(name, value)
        if table.ndim != 3 or table.shape[1] != self.n_actions:
            raise ValueError(f"{name} must have shape (S, {self.n_actions}, d), got {table.shape}")
        return table

    def _legal_actions(self, name: str, value: ArrayLike) -> Array:
        return checks.mask(name, value, (len(np.atleast_2d(value)), self.n_actions))


class HasTask(Protocol):
    @property
    def task(self) -> Task: ...


# What `Task.from_env` accepts, and so what an agent can be made for.
Problem: TypeAlias = gym.Env | Task | HasTask


def wrappers_of(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def moving_units(env: object) -> str | None:
    """A warning if a wrapper normalises by running statistics, and otherwise None."""
    for layer in wrappers_of(env) if isinstance(env, gym.Env) else ():
        if getattr(layer, "update_running_mean", False):
            return (
                f"{type(layer).__name__} changes its units as it runs, so stored steps and new "
                "ones are scaled differently. Remove it: this agent normalises by itself"
            )
    return None


def time_limit(env: gym.Env) -> int | None:
    limits = (each for each in wrappers_of(env) if isinstance(each, gym.wrappers.TimeLimit))
    return min((each._max_episode_steps for each in limits), default=None)


def longest_episode(env: gym.Env) -> float:
    """The horizon or the time limit, whichever comes first; infinite if there is neither."""
    return min(Task.from_env(env).horizon or math.inf, time_limit(env) or math.inf)
