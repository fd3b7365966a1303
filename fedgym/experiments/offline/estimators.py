"""What a policy would have earned, from a bandit's log of another.

With w = 1[the policy plays the logged action]/its logged probability, and q a model of the reward:

    ips     mean of w·r
    snips   Σ w·r / Σ w
    dr      mean of q + w·(r − q), where each row's q was fitted without that row
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from scipy.special import stdtrit

from fedgym.core import checks
from fedgym.core.checks import Array, Unchecked
from fedgym.core.logs.log import Log
from fedgym.core.logs.sites import new_sites, owners
from fedgym.core.logs.steps import Steps, rounds_of
from fedgym.core.observations import Encoder
from fedgym.core.tables.schema import Schema
from fedgym.core.task import Task

FOLDS = 5
FEW_ROWS = 30
IMPLAUSIBLE = 5  # standard errors


class Estimate(NamedTuple):
    """A mean reward, with its 95% interval.

    Attributes:
        matches: The rows in which the policy plays the logged action.
    """

    value: float
    low: float
    high: float
    matches: int


def evaluate(agent: Unchecked, log: Log, method: str = "dr") -> Estimate:
    """The mean reward of the policy that `agent.predict` plays, on the rows of a bandit's log.

    Args:
        agent: It should not have learnt from this log, or the estimate flatters it.
        log: With probabilities, from a policy that could play every action that this one does.
        method: "dr" is doubly robust, "ips" inverse propensity, and "snips" self-normalised.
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
    chosen = _choices(agent, log, encoder, rows)
    _check_labels(encoder.task.schema, log.schema, chosen)
    weights, rewards = (chosen == rows.action) / log.probabilities, rows.reward
    _check_support(weights, log.probabilities)
    effective = weights.sum() ** 2 / (weights @ weights) if weights.any() else 0.0
    if effective < FEW_ROWS:
        warnings.warn(
            f"only {np.count_nonzero(weights)} rows match the policy, worth {effective:.0f} of "
            "equal weight: too few to say anything. Log more, or with more exploration",
            stacklevel=2,
        )
    if not weights.any():
        return Estimate(math.nan, -math.inf, math.inf, 0)

    if method == "ips":
        terms = weights * rewards
    elif method == "snips":  # each row's share in the ratio, to first order
        value = np.average(rewards, weights=weights)
        terms = value + weights * (rewards - value) / weights.mean()
    else:
        modelled = _modelled(_inputs(encoder, rows.x, chosen), rewards, weights > 0)
        terms = modelled + weights * (rewards - modelled)
    # The second term allows for a reward that no matching row has shown yet.
    error = math.hypot(terms.std() / math.sqrt(len(terms)), np.ptp(rewards) / effective)
    value, half = float(terms.mean()), float(stdtrit(max(effective - 1, 1), 0.975) * error)
    return Estimate(value, value - half, value + half, int(np.count_nonzero(weights)))


def _encoder_of(agent: Unchecked, log: Log) -> Encoder:
    team: Unchecked = getattr(agent, "team", agent)
    if not hasattr(agent, "predict"):
        raise ValueError(f"evaluate judges what predict plays, and {agent!r} has no predict")
    ends = log.terminated
    stated: Unchecked = getattr(team, "task", None)
    if (getattr(team, "looks_ahead", False) and stated.horizon != 1) or (
        ends is not None and not ends.all()
    ):
        raise ValueError("evaluate is for bandits, in which every row of the log is an episode")
    if isinstance(stated, Task):
        return team.encoder
    shown = spaces.Box(-np.inf, np.inf, np.shape(log.observations)[1:])
    actions = getattr(agent, "action_space", spaces.Discrete(int(np.max(log.actions)) + 1))
    return Encoder(Task(getattr(agent, "observation_space", shown), actions))


def _choices(agent: Unchecked, log: Log, encoder: Encoder, rows: Steps) -> Array:
    """What `predict` plays, from 0. Where each site has a model of its own, it is that site's."""
    team: Unchecked = getattr(agent, "team", agent)
    if getattr(team, "encoder", None) is not encoder:
        answer = agent.predict(log.observations)
        chosen = np.ravel(answer[0] if isinstance(answer, tuple) else answer)
        if len(chosen) != len(log) or chosen.dtype.kind not in "iu":
            raise ValueError(f"predict must give an action's number for each row, got {chosen}")
        return chosen - encoder.task.action_space.start
    values = team._values(getattr(agent, "index", None), rows.x, rows.step)
    if team is agent and team.has_own_models and len(team) > 1 and log.sites is not None:
        if new := new_sites(log.sites, team.site_names, len(team)):
            raise ValueError(f"the team has no model known to be that of the site {new[0]!r}")
        agents = owners(log.sites, team.site_names, len(team))
        for index in np.unique(agents).tolist():
            own = agents == index
            values[own] = team._values(index, rows.x[own], rows.step[own])
    return np.where(True if rows.legal is None else rows.legal, values, -np.inf).argmax(axis=1)


def _check_labels(own: Schema | None, logged: Schema | None, chosen: Array) -> None:
    if own and logged:
        played = np.array(own.labels, object)[np.unique(chosen)]
        if len(unknown := played[logged.label.codes(played) < 0]):
            raise ValueError(
                f"this policy plays {unknown[0]!r}, and the log's could only play {logged.labels}"
            )


def _check_support(weights: Array, probabilities: Array) -> None:
    """If the logging policy could play all that this one does, the weights have a mean of 1."""
    advice = (
        "The log says nothing of those actions: log with a policy that explores at random, such "
        'as exploration="inverse_gap"'
    )
    if (impossible := (probabilities >= 1 - 1e-12) & (weights == 0)).any():
        raise ValueError(
            f"in {np.count_nonzero(impossible):,} rows, the first being row {impossible.argmax()}, "
            f"the logged action had probability 1 and this policy plays another. {advice}"
        )
    spread = max(np.mean(weights**2), np.mean(1 / probabilities))
    if abs(weights.mean() - 1) > IMPLAUSIBLE * math.sqrt(spread / len(weights)):
        raise ValueError(
            f"the weights have a mean of {weights.mean():.2f}, and not 1. Either the probabilities "
            f"are wrong, or the logging policy could not play some of this one's actions. {advice}"
        )


def _inputs(encoder: Encoder, x: Array, chosen: Array) -> Array:
    if dim := encoder.task.arm_dim:
        return x.reshape(len(x), -1, dim)[np.arange(len(x)), chosen]
    return np.column_stack([x, chosen[:, None] == np.unique(chosen)])


def _modelled(inputs: Array, rewards: Array, matches: Array) -> Array:
    """Ridge regression on the matching rows of the other folds."""
    from sklearn.linear_model import RidgeCV
    from sklearn.preprocessing import scale

    inputs, folds, modelled = scale(inputs), np.arange(len(rewards)) % FOLDS, np.zeros(len(rewards))
    for fold in range(min(FOLDS, len(rewards))):
        if np.count_nonzero(known := matches & (folds != fold)) > 1:
            model = RidgeCV(np.logspace(0, 6, 7)).fit(inputs[known], rewards[known])
            found = model.predict(inputs[folds == fold])
            modelled[folds == fold] = found.clip(rewards[known].min(), rewards[known].max())
    return modelled
