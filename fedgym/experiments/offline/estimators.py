"""What a policy would have earned, from a bandit's log of another.

With w = the policy's probability of the logged action/the log's, and q a model of the reward:

    ips     mean of w·r
    snips   Σ w·r / Σ w
    dr      mean of q + w·(r − q), where each row's q was fitted without that row
"""

import math
from typing import NamedTuple, cast

import numpy as np
from gymnasium import spaces

from fedgym.agents.base import Agent
from fedgym.agents.logged import marks_of
from fedgym.agents.uniform import RandomAgent
from fedgym.core import checks
from fedgym.core.observations import Encoder
from fedgym.core.task import Task
from fedgym.core.types import Array, Unchecked
from fedgym.data.logs.log import Log, taken
from fedgym.data.logs.sites import new_sites, owners
from fedgym.data.logs.steps import Steps, rankings, rounds_of
from fedgym.data.tables.ranking import SHOWN
from fedgym.data.tables.schema import Schema
from fedgym.experiments.offline.intervals import empirical_likelihood
from fedgym.experiments.running.evaluation import greedily
from fedgym.experiments.running.sb3 import predict_of

FOLDS = 5
IMPLAUSIBLE = 5  # standard errors


class Estimate(NamedTuple):
    """A mean reward, with its 95% interval.

    Attributes:
        matches: The rows in which the policy may play the logged action.
    """

    value: float
    low: float
    high: float
    matches: int


def evaluate(
    agent: Unchecked, log: Log, method: str = "dr", reward_range: tuple[float, float] | None = None
) -> Estimate:
    """The mean reward that an agent's policy would earn on the rows of a bandit's log.

    Args:
        agent: One of ours is judged by what `predict` plays, and `RandomAgent` by its
            probabilities. Your own is judged by its `probabilities` if it has them.
        log: With probabilities, from a policy that could play every action that this one does.
        method: "dr" is doubly robust, "ips" inverse propensity, and "snips" self-normalised.
        reward_range: Bounds on what the actions that were not logged may pay. By default the
            task's, or [0, 1] if all rewards lie there, or else the logged rewards' range.
    """
    checks.choice("method", method, ["dr", "ips", "snips"])
    if not isinstance(log, Log):
        raise ValueError(
            f"log must be a fedgym.Log, got a {type(log).__name__}. In an env, play predict "
            "yourself, or give run an eval_every"
        )
    encoder = _encoder_of(agent, log)
    rows = rounds_of(log, encoder)
    if log.probabilities is None:
        raise ValueError("evaluate needs the log's probabilities: the chance that each action had")
    team = getattr(agent, "team", agent)
    if isinstance(team, Agent) and team.learnt.overlaps(*marks_of(team, log, rows)):
        raise ValueError(
            "the agent has learnt from rows of this log, which would flatter it: fit one part of "
            "a log and evaluate on the rest, as in log[:6000] and log[6000:]"
        )
    is_ranking = encoder.task.schema and encoder.task.schema.items is not None
    read = _of_rankings if is_ranking else _of_actions
    chances, inputs, heaviest = read(agent, log, encoder, rows)
    rewards = rows.reward
    weights = chances / log.probabilities
    _check_support(chances, log.probabilities)
    if reward_range is None:
        reward_range = encoder.task.reward_range or encoder.task.reward_limits
    bounds = _bounds(rewards, reward_range, chances, log.probabilities)
    if not weights.any():
        return Estimate(math.nan, *bounds, 0)

    if method == "ips":
        mean = np.mean(weights * rewards)
    elif method == "snips":
        mean = np.average(rewards, weights=weights)
    else:
        modelled = _modelled(inputs, rewards, weights > 0)
        mean = np.mean(modelled + weights * (rewards - modelled))
    value = float(np.clip(mean, *bounds))
    low, high = empirical_likelihood(weights, rewards, heaviest, bounds)
    return Estimate(value, min(low, value), max(high, value), int(np.count_nonzero(weights)))


def _of_actions(
    agent: Unchecked, log: Log, encoder: Encoder, rows: Steps
) -> tuple[Array, Array, float]:
    """The policy's probability of each logged action, inputs for q, and the largest weight."""
    policy = _policy(agent, log, encoder, rows)
    _check_labels(encoder.task.schema, log.schema, policy)
    heaviest = _heaviest_weight(policy, rows, cast(Array, log.probabilities))
    return policy[np.arange(len(log)), rows.action], _inputs(encoder, rows.x, policy), heaviest


def _of_rankings(
    agent: Unchecked, log: Log, encoder: Encoder, rows: Steps
) -> tuple[Array, Array, float]:
    """The same where each row has candidates of its own."""
    frame: Unchecked = log.observations
    if SHOWN in getattr(frame, "columns", ()) and (frame[SHOWN].astype(float) != 1).any():
        raise ValueError(f"evaluate is for rankings with k = 1: keep the rows whose {SHOWN!r} is 1")
    team: Unchecked = getattr(agent, "team", agent)
    chances, inputs = [], []
    for x, shown in rankings(log, encoder):
        policy = np.full(len(x), 1 / len(x))
        if not isinstance(team, RandomAgent):
            index = getattr(agent, "index", None)
            best = team._greedy(index, x.reshape(1, -1), rows.step[:1], None)
            policy = 1.0 * (np.arange(len(x)) == best)
        chances.append(policy[shown])
        inputs.append((policy @ x).round(6))
    return np.array(chances), np.array(inputs), math.inf


def _encoder_of(agent: Unchecked, log: Log) -> Encoder:
    team: Unchecked = getattr(agent, "team", agent)
    if not hasattr(agent, "predict") and not hasattr(agent, "probabilities"):
        raise ValueError(f"evaluate needs predict or probabilities, and {agent!r} has neither")
    ends = log.terminated
    stated: Unchecked = getattr(team, "task", None)
    is_mdp = getattr(team, "looks_ahead", False) and stated.horizon != 1
    if is_mdp or (ends is not None and not ends.all()):
        raise ValueError("evaluate is for bandits, in which every row of the log is an episode")
    if isinstance(stated, Task):
        return team.encoder
    shown = spaces.Box(-np.inf, np.inf, np.shape(log.observations)[1:])
    actions = getattr(agent, "action_space", spaces.Discrete(int(np.max(log.actions)) + 1))
    return Encoder(Task(getattr(agent, "observation_space", shown), actions))


def _policy(agent: Unchecked, log: Log, encoder: Encoder, rows: Steps) -> Array:
    """The probability [n, A] of each action. Where each site has a model, it is that site's."""
    team: Unchecked = getattr(agent, "team", agent)
    if getattr(team, "encoder", None) is not encoder:
        actions = spaces.Discrete(encoder.n_actions, start=encoder.first_action)
        return _foreign_policy(agent, log, actions)
    legal = np.ones((len(log), encoder.task.n_actions), bool) if rows.legal is None else rows.legal
    if isinstance(team, RandomAgent):
        return legal / legal.sum(axis=1, keepdims=True)
    chosen = team._greedy(getattr(agent, "index", None), rows.x, rows.step, legal)
    if team is agent and team.has_own_models and len(team) > 1 and log.sites is not None:
        if new := new_sites(log.sites, team.site_names, len(team)):
            raise ValueError(f"the team has no model known to be that of the site {new[0]!r}")
        agents = owners(log.sites, team.site_names, len(team))
        for index in np.unique(agents).tolist():
            own = agents == index
            chosen[own] = team._greedy(index, rows.x[own], rows.step[own], legal[own])
    return chosen[:, None] == np.arange(legal.shape[1])


def _foreign_policy(agent: Unchecked, log: Log, actions: spaces.Discrete) -> Array:
    if hasattr(agent, "probabilities"):  # of one observation, as in `record`
        masks = [()] * len(log) if log.masks is None else log.masks[:, None]
        rows: Unchecked = range(len(log))
        shown = (taken(log.observations, row) for row in rows)
        stated = [agent.probabilities(obs, *mask) for obs, mask in zip(shown, masks, strict=True)]
        policy = checks.distributions("probabilities", checks.floats("probabilities", stated))
    else:
        masked = {} if log.masks is None else {"action_masks": log.masks}
        chosen = greedily(predict_of(agent))(log.observations, **masked)[0].ravel()
        if len(chosen) != len(log) or chosen.dtype.kind not in "iu":
            raise ValueError(f"predict must give an action's number for each row, got {chosen}")
        policy = chosen[:, None] == np.arange(actions.start, chosen.max() + 1)
    return np.pad(policy, [(0, 0), (0, max(0, int(actions.n) - policy.shape[1]))])


def _check_labels(own: Schema | None, logged: Schema | None, policy: Array) -> None:
    if own and logged:
        played = np.array(own.labels, object)[policy.any(axis=0)]
        if len(unknown := played[logged.label.codes(played) < 0]):
            raise ValueError(
                f"this policy plays {unknown[0]!r}, and the log's could only play {logged.labels}"
            )


def _check_support(chances: Array, probabilities: Array) -> None:
    """If the logging policy could play all that this one does, the weights have a mean of 1."""
    advice = (
        "The log says nothing of those actions: log with a policy that explores at random, such "
        'as exploration="inverse_gap"'
    )
    if (impossible := (probabilities >= 1 - 1e-12) & (chances < 1 - 1e-6)).any():
        raise ValueError(
            f"in {np.count_nonzero(impossible):,} rows, the first being row {impossible.argmax()}, "
            f"the logged action had probability 1 and this policy plays another. {advice}"
        )
    weights = chances / probabilities
    spread = max(np.mean(weights**2), np.mean(1 / probabilities))
    if abs(weights.mean() - 1) > IMPLAUSIBLE * math.sqrt(spread / len(weights)):
        raise ValueError(
            f"the weights have a mean of {weights.mean():.2f}, and not 1. Either the probabilities "
            f"are wrong, or the logging policy could not play some of this one's actions. {advice}"
        )


def _bounds(
    rewards: Array, stated: tuple[float, float] | None, chances: Array, probabilities: Array
) -> tuple[float, float]:
    """What any action may pay, the ones that the log never shows included."""
    low, high = float(rewards.min()), float(rewards.max())
    if stated is None and (low == high or (low >= 0 and high <= 1)):
        stated = 0, 1
    if stated is not None:
        stated = checks.interval("reward_range", stated)
        return min(low, stated[0]), max(high, stated[1])
    # The other actions share 1 − probability, so one of them has at least the ratio as its weight.
    rare = 1 - chances > (1 - probabilities) * len(rewards) / 10 + 1e-6
    if rare.mean() > 0.01:
        raise ValueError(
            f"in {np.count_nonzero(rare):,} rows this policy plays actions too rare for the log to "
            "show what they may pay: state it, as in reward_range=(0, 100)"
        )
    return low, high


def _heaviest_weight(policy: Array, rows: Steps, probabilities: Array) -> float:
    """Known where the log tells every action's probability: if it is uniform, or there are two."""
    n_legal = np.full(len(policy), policy.shape[1]) if rows.legal is None else rows.legal.sum(1)
    if n_legal.max() > 2 and not np.allclose(probabilities * n_legal, 1, atol=0.02):
        return math.inf
    others = (1 - probabilities).clip(1e-12) / np.maximum(n_legal - 1, 1)
    logged = rows.action[:, None] == np.arange(policy.shape[1])
    return float(np.max(policy / np.where(logged, probabilities[:, None], others[:, None])))


def _inputs(encoder: Encoder, x: Array, policy: Array) -> Array:
    if dim := encoder.task.arm_dim:
        return np.einsum("na,nad->nd", policy, x.reshape(len(x), -1, dim))
    return np.column_stack([x, policy[:, policy.any(axis=0)]])


def _modelled(inputs: Array, rewards: Array, matches: Array) -> Array:
    """Ridge regression on the matching rows of the other folds."""
    from sklearn.linear_model import RidgeCV
    from sklearn.preprocessing import StandardScaler

    inputs = StandardScaler().fit_transform(inputs)
    folds, modelled = np.arange(len(rewards)) % FOLDS, np.zeros(len(rewards))
    for fold in range(min(FOLDS, len(rewards))):
        if np.count_nonzero(known := matches & (folds != fold)) > 1:
            model = RidgeCV(np.logspace(0, 6, 7)).fit(inputs[known], rewards[known])
            found = model.predict(inputs[folds == fold])
            modelled[folds == fold] = found.clip(rewards[known].min(), rewards[known].max())
    return modelled
