"""Stable-Baselines3 models in `run`, and their tuned settings."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, SupportsFloat, TypeGuard

import gymnasium as gym

from fedgym.agents.fedavg.team import ALGORITHMS
from fedgym.core import checks
from fedgym.core.task import Task, longest_episode
from fedgym.core.threads import one_torch_thread
from fedgym.core.types import Array, Info, Keyword, Observation, Unchecked
from fedgym.experiments.running.episode_log import EpisodeLog
from fedgym.experiments.running.views import from_zero, view
from fedgym.experiments.tuned import family_of, tuned_settings
from fedgym.wrappers.agent_envs import AgentEnvs

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

# The wrappers of a model's own env that run can put around another, or that change nothing.
VEC_WRAPPERS = ("VecNormalize", "VecTransposeImage", "VecMonitor", "VecCheckNan")


def sb3_model(
    name: str, env: gym.Env, *, seed: int | None = None, **settings: Keyword
) -> BaseAlgorithm:
    """SB3's "DQN", "PPO", "A2C", "SAC" or "TD3", with any settings tuned for the family of `env`.

    Where our agents are told features of states, the model is shown them too. Its discrete
    actions and observations count from 0, wherever the env's start.

    Args:
        name: The algorithm's name.
        env: The env that the model will learn on.
        seed: SB3's seed.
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


def predict_of(agent: Unchecked) -> Callable[..., Unchecked]:
    """Its `predict` for raw observations. SB3's own leaves `VecNormalize` to the caller."""
    if not is_sb3(agent) or (normaliser := agent.get_vec_normalize_env()) is None:
        return agent.predict

    @functools.wraps(agent.predict)
    def predict(obs: Array, **options: Keyword) -> object:
        return agent.predict(normaliser.normalize_obs(obs), **options)

    return predict


def run_sb3(model: BaseAlgorithm, envs: AgentEnvs, seed: int | None, log: EpisodeLog) -> None:
    if model.n_envs != 1:
        raise ValueError(f"run needs a model made for one env, got n_envs={model.n_envs}")
    layer: Unchecked = model.get_env()
    while hasattr(layer, "venv"):
        if not any(cls.__name__ in VEC_WRAPPERS for cls in type(layer).__mro__):
            raise ValueError(
                f"run cannot put the model's {type(layer).__name__} around env: build the model "
                "on an env with Gymnasium's wrapper for that, and run it on such an env"
            )
        layer = layer.venv
    envs.seed(seed)
    most = int(min(log.steps_left, log.episodes_left * longest_episode(envs[0]), sys.maxsize))
    with _lent(model, Recorder(envs, log)), _paced(model, log, most), one_torch_thread():
        model.learn(most, lambda *_: log.open, reset_num_timesteps=False)


@contextlib.contextmanager
def _lent(model: BaseAlgorithm, env: gym.Env) -> Iterator[None]:
    """The model on `env` for a while, with spaces that count from 0 even if its own do not."""
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    with contextlib.ExitStack() as undo:
        if (own_env := model.get_env()) is not None:
            undo.callback(model.set_env, own_env)  # which also forgets the last observation
        shown, actions = from_zero(model.observation_space), from_zero(model.action_space)
        undo.enter_context(_setting(model, env=None, observation_space=shown, action_space=actions))
        lent: Unchecked = DummyVecEnv([lambda: Monitor(view(env, shown))])
        if (normaliser := model.get_vec_normalize_env()) is not None:
            undo.enter_context(_setting(normaliser, venv=lent))
        model.set_env(normaliser or lent)
        yield


def _paced(model: BaseAlgorithm, log: EpisodeLog, most: int) -> contextlib.AbstractContextManager:
    """SB3's schedules need a total of steps. With a budget of episodes, extrapolate it."""
    start, episodes = model.num_timesteps, log.episodes_left
    update, unsaved = model._update_current_progress_remaining, model._excluded_save_params()

    def pace(now: int, _: int) -> None:
        likely = (now - start) * episodes / len(log) if len(log) else most
        update(now, start + round(min(most, likely)))

    own: dict[str, object] = {
        "_update_current_progress_remaining": pace,
        "_excluded_save_params": lambda: [*unsaved, *own],  # a callback may save the model
    }
    return _setting(model, **own)


@contextlib.contextmanager
def _setting(thing: object, **attributes: object) -> Iterator[None]:
    """Set these attributes, and restore the old ones on exit."""
    before = {name: value for name, value in vars(thing).items() if name in attributes}
    vars(thing).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            delattr(thing, name)
        vars(thing).update(before)


class Recorder(gym.Wrapper):
    """Logs episodes, and takes its seed from the run and not from the model."""

    def __init__(self, envs: AgentEnvs, log: EpisodeLog) -> None:
        super().__init__(envs[0])
        self.log, self.envs = log, envs

    def reset(self, **_: object) -> tuple[Observation, Info]:
        self.total = self.regret = 0.0
        self.length = 0
        return self.envs.reset(0)

    def step(self, action: int) -> tuple[Observation, SupportsFloat, bool, bool, Info]:
        *_, info = outcome = self.env.step(action)
        self.total += float(outcome[1])
        self.regret += info.get("regret", math.nan)
        self.length += 1
        if outcome[2] or outcome[3] or self.length == self.log.steps_left:
            self.log.add(self.total, self.length, 0, self.regret, (0, 0, 0))
        elif self.log.steps + self.length >= self.log.due:
            self.log.reach(self.log.steps + self.length)
        return outcome
