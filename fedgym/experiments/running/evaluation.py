"""What an agent earns when it stops exploring."""

import inspect
import math
from collections.abc import Callable, Sequence

import gymnasium as gym
import numpy as np

from fedgym.agents.base import Agent, Member
from fedgym.agents.uniform import RandomAgent
from fedgym.core import checks
from fedgym.core.checks import Unchecked
from fedgym.core.randomness import child_seed
from fedgym.core.task import longest_episode
from fedgym.core.threads import one_thread, one_torch_thread
from fedgym.core.types import Info, Observation
from fedgym.envs.base import BatchEnv, bare
from fedgym.experiments.running.aside import Aside
from fedgym.experiments.running.roster import AgentLike, sites_of_models, whole
from fedgym.experiments.running.sb3 import is_sb3
from fedgym.experiments.running.views import view
from fedgym.wrappers.seats import Seats, Table

MAX_STEPS = 1000  # of an episode, in an env that has no limit of its own
ROUNDS = 100  # of a bandit, for each episode asked for

Predict = Callable[..., Unchecked]


def greedy_return(
    agent: AgentLike, env: gym.Env | Sequence[gym.Env], seed: int | None, episodes: int = 10
) -> float:
    """The mean return of `agent.predict`, or NaN if it has none. The agent does not change.

    Agents with no shared model score the mean of their own, each on its own site's rows of a table.
    `RandomAgent` plays at random.

    Args:
        env: One that training does not use, since it is reset and stepped, or one per agent.
        seed: Fixes the episodes, which are not those of a `run` with that seed.
        episodes: Each is cut at 1,000 steps if the env has no limit. A bandit plays 100 rounds
            for each, and scores its mean reward.
    """
    episodes, seed = checks.integer("episodes", episodes), child_seed(seed, "evaluation")
    models, envs = _models(whole(agent)), [env] if isinstance(env, gym.Env) else list(env)
    table = envs[0].unwrapped
    if len(envs) == 1 and isinstance(table, Table) and len(table.sites) == len(models) > 1:
        envs = Seats(envs[0], len(models), names=sites_of_models(whole(agent))).envs
    pairs = range(max(len(models), len(envs)))
    with Aside(), one_thread():
        scores = [
            _score(models[m % len(models)], envs[m % len(envs)], seed, episodes) for m in pairs
        ]
    return float(np.mean(scores))


def _models(team: Unchecked) -> list[AgentLike]:
    apart = hasattr(team, "__getitem__") and not hasattr(team, "predict")
    return (
        [team[m] for m in range(len(team))]
        if apart or getattr(team, "has_own_models", False)
        else [team]
    )


def _score(model: Unchecked, env: gym.Env, seed: int, episodes: int) -> float:
    if not hasattr(model, "predict"):
        return math.nan
    predict, limit = model.predict, longest_episode(env)
    batched = getattr(predict, "__func__", None) in (Agent.predict, Member.predict)
    if isinstance(getattr(model, "team", model), RandomAgent):
        predict, batched = _at_random(env, seed), True
    if limit == 1:
        episodes *= ROUNDS
        if batched and (core := bare(env)):
            return _mean_reward(predict, core, seed, episodes)
    steps = MAX_STEPS if limit == math.inf else int(limit)
    if not is_sb3(model):
        return _mean_return(predict, env, seed, episodes, steps)
    with one_torch_thread():
        return _mean_return(predict, view(env, model.observation_space), seed, episodes, steps)


def _at_random(env: gym.Env, seed: int) -> Predict:
    """A new agent, since the draws of the one being scored must stay as they are."""
    predict = RandomAgent(env, seed=seed).predict
    return lambda obs, action_masks=None: predict(obs, None, None, False, action_masks)


def _mean_reward(predict: Predict, env: BatchEnv, seed: int, rounds: int) -> float:
    """A bandit's rounds, all at once."""
    env.reseed(seed)
    states = env.starts.take(rounds)
    actions, _ = predict(env.show(states), action_masks=env.legal(states))
    return float(np.mean(env.move(states, actions, env.noise.take(rounds)).reward))


def _mean_return(predict: Predict, env: gym.Env, seed: int, episodes: int, steps: int) -> float:
    player, total = _Greedy(predict), 0.0
    for episode in range(episodes):
        obs, info = env.reset(seed=None if episode else seed)
        for step in range(steps):
            obs, reward, terminated, truncated, info = env.step(player.act(obs, info, step == 0))
            total += float(reward)
            if terminated or truncated:
                break
    return total / episodes


class _Greedy:
    """Calls a `predict` with those of SB3's arguments that it takes, and carries its state."""

    def __init__(self, predict: Predict) -> None:
        self.predict, self.state = predict, None
        self.takes = inspect.signature(predict).parameters
        self.takes_all = any(each.kind is each.VAR_KEYWORD for each in self.takes.values())

    def act(self, obs: Observation, info: Info, first: bool) -> int:
        state = None if first else self.state
        offered = {"state": state, "episode_start": np.array([first]), "deterministic": True}
        if "action_mask" in info:
            offered["action_masks"] = info["action_mask"]
        taken = {key: item for key, item in offered.items() if self.takes_all or key in self.takes}
        answer = self.predict(obs, **taken)
        action, self.state = answer if isinstance(answer, tuple) else (answer, None)
        return np.asarray(action).item()
