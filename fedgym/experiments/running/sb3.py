"""Stable-Baselines3 models in `run`, and their tuned settings."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, SupportsFloat, TypeGuard

import gymnasium as gym

from fedgym.core import checks
from fedgym.core.task import Task, longest_episode
from fedgym.core.threads import one_torch_thread
from fedgym.core.types import Info, Keyword, Observation
from fedgym.experiments.running.ledger import Ledger
from fedgym.experiments.running.views import from_zero, view
from fedgym.experiments.tuned import family_of, tuned_settings
from fedgym.wrappers.seats import Seats

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

ALGORITHMS = ("DQN", "PPO", "A2C")
GUESSED_LENGTH = 200  # of an episode with no limit: SB3's schedules need a number of steps


def sb3_model(
    name: str, env: gym.Env, *, seed: int | None = None, **settings: Keyword
) -> BaseAlgorithm:
    """SB3's "DQN", "PPO" or "A2C", with the settings tuned for the family of `env`.

    Where our agents are told features of states, the model is shown them too. Its discrete
    actions and observations count from 0, wherever the env's start.

    Args:
        name: Which algorithm.
        env: The one that it will learn on.
        seed: Fixes its draws.
        settings: Arguments for SB3, which replace the tuned ones.
    """
    name = checks.choice("name", str(name).upper(), ALGORITHMS)
    algorithm = getattr(checks.require("stable_baselines3", "sb3"), name)
    task = Task.from_env(env)
    settings = {"device": "cpu"} | tuned_settings(family_of(env), name) | settings
    settings["policy_kwargs"] = dict(settings.get("policy_kwargs") or {})  # SB3 writes into it
    if task.discount is not None:
        settings.setdefault("gamma", task.discount)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else None
    policy = settings.pop("policy", policy or "MlpPolicy")
    return algorithm(policy, view(env), seed=seed, **settings)


def is_sb3(agent: object) -> TypeGuard[BaseAlgorithm]:
    base = sys.modules.get("stable_baselines3.common.base_class")
    return base is not None and isinstance(agent, base.BaseAlgorithm)


def run_sb3(model: BaseAlgorithm, seats: Seats, seed: int | None, ledger: Ledger) -> None:
    if model.n_envs != 1:
        raise ValueError(f"run needs a model made for one env, got n_envs={model.n_envs}")
    seats.seed(seed)
    length = longest_episode(seats.envs[0])
    length = GUESSED_LENGTH if length == math.inf else length
    with _lent(model, Recorder(seats.envs[0], ledger, seats)), one_torch_thread():
        while ledger.open:
            steps = int(min(ledger.steps_left, ledger.episodes_left * length))
            model.learn(steps, lambda *_: ledger.open, reset_num_timesteps=False)


@contextlib.contextmanager
def _lent(model: BaseAlgorithm, env: gym.Env) -> Iterator[None]:
    """The model on `env` for a while, with spaces that count from 0 even if its own do not."""
    own_env, own_spaces = model.get_env(), (model.observation_space, model.action_space)
    model.observation_space, model.action_space = map(from_zero, own_spaces)
    try:
        model.set_env(view(env, model.observation_space))
        yield
    finally:
        model.observation_space, model.action_space = own_spaces
        model.env = None
        if own_env is not None:
            model.set_env(own_env)  # which also forgets the last observation


class Recorder(gym.Wrapper):
    """Enters episodes in the ledger, and takes its seed from the run and not from the model."""

    def __init__(self, env: gym.Env, ledger: Ledger, seats: Seats) -> None:
        super().__init__(env)
        self.ledger, self.seats = ledger, seats

    def reset(self, **_: object) -> tuple[Observation, Info]:
        self.total = self.regret = 0.0
        self.length = 0
        return self.seats.reset(0)

    def step(self, action: int) -> tuple[Observation, SupportsFloat, bool, bool, Info]:
        *_, info = outcome = self.env.step(action)
        self.total += float(outcome[1])
        self.regret += info.get("regret", math.nan)
        self.length += 1
        if outcome[2] or outcome[3] or self.length == self.ledger.steps_left:
            self.ledger.add(self.total, self.length, 0, self.regret, (0, 0, 0))
        elif self.ledger.steps + self.length >= self.ledger.due:
            self.ledger.reach(self.ledger.steps + self.length)
        return outcome
