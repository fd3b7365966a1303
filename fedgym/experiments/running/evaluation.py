"""What an agent earns when it stops exploring."""

import copy
import inspect
import math
from collections.abc import Callable, Sequence

import gymnasium as gym
import numpy as np

from fedgym.agents.base import Agent, Member
from fedgym.agents.uniform import RandomAgent
from fedgym.core import checks
from fedgym.core.randomness import child_seed, resolve_seed
from fedgym.core.task import longest_episode
from fedgym.core.threads import one_thread, one_torch_thread
from fedgym.core.types import Array, Observation, Unchecked
from fedgym.envs.base import BatchEnv, bare
from fedgym.experiments.running.agents import AgentLike, check_spaces, sites_of_models, whole
from fedgym.experiments.running.isolation import IsolatedGenerators
from fedgym.experiments.running.sb3 import is_sb3, predict_of
from fedgym.experiments.running.views import view
from fedgym.wrappers.agent_envs import AgentEnvs, EnvLike, Table, listed, read_by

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
        envs = AgentEnvs(envs[0], len(models), names=sites_of_models(whole(agent))).envs
    pairs = range(max(len(models), len(envs)))
    with IsolatedGenerators(), one_thread():
        scores = [
            _score(models[m % len(models)], envs[m % len(envs)], seed, episodes) for m in pairs
        ]
    return float(np.mean(scores))


def evaluator(
    agent: AgentLike, env: EnvLike, training: AgentEnvs, seed: int | None
) -> Callable[[], float]:
    """A function that gives the greedy return, on the same episodes each time."""
    seed, in_use = resolve_seed(seed), {id(each.unwrapped) for each in training.envs}

    def unused(envs: list[gym.Env]) -> list[gym.Env]:
        with IsolatedGenerators():
            return [_copy(each) if id(each.unwrapped) in in_use else each for each in envs]

    with IsolatedGenerators():
        given = [env] if isinstance(env, gym.Env) else env
        several = isinstance(given, list | tuple) and len(given) != 1
        envs = listed("eval_env", given, len(training) if several else 1)
    envs = [read_by(training.schema, each) for each in envs]
    for each in envs:
        check_spaces(training[0], each, "eval_env must have")
    # Our envs keep no state across a seeded reset, so one copy serves all evaluations. Others may,
    # as in a normalising wrapper, so they are copied each time. Copying them now only fails early.
    envs = [own if bare(own) else each for each, own in zip(envs, unused(envs), strict=True)]
    return lambda: greedy_return(agent, unused(envs), seed)


def _copy(env: gym.Env) -> gym.Env:
    try:
        return copy.deepcopy(env)
    except Exception as error:  # each library has an error of its own for this
        raise ValueError(
            f"eval_every needs an env that training does not use, and {env} cannot be copied "
            f"({error}): pass another as eval_env"
        ) from error


def _models(team: Unchecked) -> list[AgentLike]:
    apart = hasattr(team, "__getitem__") and not hasattr(team, "predict")
    if apart or getattr(team, "has_own_models", False):
        return [team[m] for m in range(len(team))]
    return [team]


def _score(model: Unchecked, env: gym.Env, seed: int, episodes: int) -> float:
    if not hasattr(model, "predict"):
        return math.nan
    predict, limit = predict_of(model), longest_episode(env)
    batched = getattr(predict, "__func__", None) in (Agent.predict, Member.predict)
    if isinstance(getattr(model, "team", model), RandomAgent):
        predict, batched = _at_random(env, seed), True
    episodes *= ROUNDS if limit == 1 else 1
    steps = MAX_STEPS if limit == math.inf else int(limit)
    if batched and (core := bare(env)) and not core.may_end_early:
        return _side_by_side(predict, core, seed, episodes, steps)
    if not is_sb3(model):
        return _mean_return(predict, env, seed, episodes, steps)
    with one_torch_thread():
        return _mean_return(predict, view(env, model.observation_space), seed, episodes, steps)


def _at_random(env: gym.Env, seed: int) -> Predict:
    """A new agent, since the draws of the one being scored must stay as they are."""
    predict = RandomAgent(env, seed=seed).predict
    return lambda obs, action_masks=None: predict(obs, None, None, False, action_masks)


def _side_by_side(predict: Predict, env: BatchEnv, seed: int, episodes: int, steps: int) -> float:
    """The same episodes as `_mean_return` plays, all at once."""
    env.reseed(seed)
    act, states, state, total = greedily(predict), env.starts.take(episodes), None, 0.0
    noise = env.noise.take(episodes * steps)
    for step in range(steps):
        actions, state = act(env.show(states), state=state, action_masks=env.legal(states))
        states, rewards, *_ = env.move(states, actions, noise[step::steps])
        total += float(np.mean(rewards))
    return total


def _mean_return(predict: Predict, env: gym.Env, seed: int, episodes: int, steps: int) -> float:
    act, total = greedily(predict), 0.0
    discrete = isinstance(env.action_space, gym.spaces.Discrete)
    for episode in range(episodes):
        (obs, info), state = env.reset(seed=None if episode else seed), None
        for step in range(steps):
            masks = {"action_masks": info["action_mask"]} if "action_mask" in info else {}
            action, state = act(obs, state=state, episode_start=np.array([step == 0]), **masks)
            played = action.item() if discrete else action
            obs, reward, terminated, truncated, info = env.step(played)
            total += float(reward)
            if terminated or truncated:
                break
    return total / episodes


def greedily(predict: Predict) -> Callable[..., tuple[Array, object]]:
    """Any `predict`, given those of SB3's arguments that it takes. It returns a state too."""
    takes = inspect.signature(predict).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in takes.values())

    def act(obs: Observation, **offered: object) -> tuple[Array, object]:
        offered["deterministic"] = True
        answer = predict(obs, **{k: v for k, v in offered.items() if takes_all or k in takes})
        action, state = answer if isinstance(answer, tuple) else (answer, None)
        return np.asarray(action), state

    return act
