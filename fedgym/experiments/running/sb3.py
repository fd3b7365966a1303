"""Stable-Baselines3 models in `run`, and their tuned settings."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, SupportsFloat

import gymnasium as gym
import numpy as np

from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.task import Task, longest_episode
from fedgym.core.threads import one_torch_thread
from fedgym.core.types import Info, Keyword, Observation
from fedgym.experiments.running.result import Ledger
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

    Where our agents are told features of states, the model is shown them too.
    """
    name = checks.choice("name", str(name).upper(), ALGORITHMS)
    algorithm = getattr(checks.require("stable_baselines3", "sb3"), name)
    task = Task.from_env(env)
    settings = {"device": "cpu"} | tuned_settings(family_of(env), name) | settings
    settings["policy_kwargs"] = dict(settings.get("policy_kwargs") or {})  # SB3 writes into it
    if task.discount is not None:
        settings.setdefault("gamma", task.discount)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else None
    shown = env if task.features is None else ShowFeatures(env)
    return algorithm(settings.pop("policy", policy or "MlpPolicy"), shown, seed=seed, **settings)


def run_sb3(model: BaseAlgorithm, seats: Seats, seed: int | None, ledger: Ledger) -> None:
    if model.n_envs != 1:
        raise ValueError(f"run needs a model made for one env, got n_envs={model.n_envs}")
    seats.seed(seed)
    env, task = seats.envs[0], Task.from_env(seats.envs[0])
    recorder = Recorder(env, ledger, seats)
    featured = task.features is not None and model.observation_space != env.observation_space
    own_env = model.env
    model.set_env(ShowFeatures(recorder) if featured else recorder)
    length = longest_episode(env)
    length = GUESSED_LENGTH if length == math.inf else length
    try:
        with one_torch_thread():
            while ledger.open:
                steps = int(min(ledger.steps_left, ledger.episodes_left * length))
                model.learn(steps, lambda *_: ledger.open, reset_num_timesteps=False)
    finally:
        model.env, model._last_obs = own_env, None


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
        return outcome


class ShowFeatures(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Shows the one-hot observation, and then the known features of the state's actions."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self.features = np.asarray(Task.from_env(env).features)
        size = gym.spaces.flatdim(env.observation_space) + self.features[0].size
        bound = max(1.0, np.abs(self.features).max())
        self.observation_space = gym.spaces.Box(-bound, bound, (size,), np.float32)

    def observation(self, obs: Array) -> Array:
        one_hot = np.asarray(gym.spaces.flatten(self.env.observation_space, obs))
        return np.append(one_hot, self.features[np.ravel(obs)[-1]]).astype(np.float32)
