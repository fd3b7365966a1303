"""The table of env ids and of agent names."""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING

import gymnasium as gym
import pettingzoo

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

    from fedgym.agents.base import Agent, Member
    from fedgym.core.files import PathLike
    from fedgym.core.types import Keyword
    from fedgym.envs.vector import BatchVectorEnv
    from fedgym.wrappers.agent_envs import EnvLike

# name: (entry point under fedgym.envs, what it is)
ENVS = {
    "LinearBandit": ("bandits:LinearBandit", "mean reward θ·x"),
    "LogisticBandit": ("bandits:LogisticBandit", "reward 1 with probability sigmoid(4θ·x)"),
    "QuadraticBandit": ("bandits:QuadraticBandit", "mean reward xᵀAx"),
    "NeuralBandit": ("bandits:NeuralBandit", "mean reward from a random ReLU network"),
    "ContextualBandit": ("bandits:ContextualBandit", "your own reward function and arms"),
    "DatasetBandit": ("tables:DatasetBandit", "your own labelled table, one arm per label"),
    "DigitsBandit": ("tables:DigitsBandit", "1,797 handwritten digits as such a table"),
    "RecommenderBandit": (
        "recommender:RecommenderBandit",
        "clicks on items that differ each round",
    ),
    "LinearMDP": ("episodic:LinearMDP", "episodic, Bellman-complete for the linear class"),
    "QuadraticMDP": ("episodic:QuadraticMDP", "episodic, Bellman-complete for the quadratic class"),
    "RiverSwim": ("episodic:RiverSwim", "hard exploration along a chain"),
    "DeepSea": ("episodic:DeepSea", "one path of 2ⁿ pays, and each step on it costs"),
    "CombinationLock": ("episodic:CombinationLock", "hard exploration from noisy observations"),
}
DISCOUNTED_ENVS = {
    "HardQLearning": ("discounted:HardQLearning", "the MDP of Q-learning's lower bound"),
    "HeterogeneousCoverage": ("discounted:HeterogeneousCoverage", "no agent covers it alone"),
    "RobustHard": ("discounted:RobustHard", "the hard case of robust learning"),
    "WindyCliff": ("discounted:WindyCliff", "a cliff walk whose wind can differ by agent"),
    "FiniteMDP": ("discounted:FiniteMDPEnv", "any fedgym.FiniteMDP"),
}
ENVS |= DISCOUNTED_ENVS
TIME_LIMIT = 1000  # of the discounted envs
# PettingZoo's kind, our wrapper, and the env that it wraps by default
TEAM_ENVS = ("aec", "AsyncParticipation", "LinearBandit"), ("parallel", "LockStep", "HardQLearning")


def register_envs() -> None:
    for name, (target, _) in ENVS.items():
        entry_point = f"fedgym.envs.{target}"
        gym.register(
            env_id(name),
            entry_point,
            vector_entry_point=functools.partial(_make_vector, entry_point),
            max_episode_steps=TIME_LIMIT if name in DISCOUNTED_ENVS else None,
        )
    for kind, name, env in TEAM_ENVS:
        pettingzoo.register(
            kind, env_id(name), functools.partial(_make_team, name, env=env_id(env))
        )


def env_id(name: str) -> str:
    return f"fedgym/{name}-v0"


def agent_classes() -> dict[str, type[Agent]]:
    """Every agent of ours, by name."""
    agents = importlib.import_module("fedgym.agents")
    return {name: getattr(agents, name) for name in agents.__all__}


def agent_class(name: str, also: tuple[str, ...] = ()) -> type[Agent]:
    """The agent of this name, in any letter case. An error lists the names, and `also` these."""
    classes = agent_classes()
    for known, cls in classes.items():
        if str(name).casefold() in (known.casefold(), known.removesuffix("Agent").casefold()):
            return cls
    raise ValueError(f"agent must be one of {', '.join([*classes, *also])}, got {name!r}")


def env_spec(name: str) -> EnvSpec:
    """The spec of a registered env, in any letter case. Ours need no "fedgym/" and no "-v0"."""
    specs = {known.casefold(): spec for known, spec in gym.registry.items()}
    for form in ("{}", "fedgym/{}", "fedgym/{}-v0"):
        if (known := form.format(name).casefold()) in specs:
            return specs[known]
    raise ValueError(f"env must be a Gymnasium id or one of {', '.join(ENVS)}, got {name!r}")


def load(path: PathLike, **passed_again: object) -> Agent | Member:
    """The agent or team that `save(path)` wrote, ready to go on where it stopped.

    Args:
        path: Of the checkpoint.
        passed_again: A checkpoint holds no code. Pass again each argument that was a function, an
            estimator or a module of your own, as in `functions=RandomForestRegressor()`.
    """
    from fedgym.agents import base
    from fedgym.storage import checkpoints

    agent, member = checkpoints.read(path, base.Agent, passed_again)  # type: ignore[type-abstract]
    return agent if member is None else agent[member]


def _make_vector(entry_point: str, **kwargs: Keyword) -> BatchVectorEnv:
    from fedgym.envs.vector import BatchVectorEnv

    return BatchVectorEnv(entry_point, **kwargs)


def _make_team(wrapper: str, env: str | EnvLike, n_agents: int = 2, **kwargs: Keyword) -> object:
    cls = getattr(importlib.import_module("fedgym.wrappers"), wrapper)
    return cls(gym.make(env) if isinstance(env, str) else env, n_agents, **kwargs)
