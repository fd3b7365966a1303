"""The settings that benchmarks/tune.py chose for each algorithm and family of envs."""

import json
from importlib import resources

import gymnasium as gym

from fedgym.core.task import Task
from fedgym.core.types import Keywords
from fedgym.envs.base import BatchEnv


def family_of(env: gym.Env) -> str | None:
    """None for a foreign env."""
    if not isinstance(env.unwrapped, BatchEnv):
        return None
    task = Task.from_env(env.unwrapped)
    if task.horizon == 1:
        return "arms" if task.arm_dim else "tables"
    return "episodic" if task.horizon else "discounted"


def tuned_settings(family: str | None, algorithm: str) -> Keywords:
    tuned = json.loads(resources.files(__package__).joinpath("tuned.json").read_bytes())
    return tuned.get(family, {}).get(algorithm, {})
