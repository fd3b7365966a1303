"""Saying, once, why a team may not be learning."""

import numpy as np

from fedgym.agents.federation import Federation
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.method import ValueIteration
from fedgym.core.task import moving_units
from fedgym.core.types import Array
from fedgym.experiments.running.agents import Agents
from fedgym.wrappers.agent_envs import AgentEnvs

ENOUGH_STEPS, ENOUGH_EPISODES = 100, 20
DIVERGED = 50  # times the largest value that the rewards allow


def warn_of_moving_units(agents: Agents, envs: AgentEnvs) -> None:
    for team in _teams(agents):
        team.caution(moving_units(envs[0]))


def warn_if_not_learning(agents: Agents, returns: Array, steps: int) -> None:
    """`returns` are those of the episodes that ended, in a run of this many steps."""
    for team in _teams(agents):
        team.caution(_no_episode_ended(team, returns, steps) or _no_exchange(team))
        if isinstance(method := team.method, ValueIteration):
            team.caution(_diverges(team, method.features) or _reward_never_varies(team, returns))


def _teams(agents: Agents) -> list[Federation]:
    return [each for each in agents.algorithms() if isinstance(each, Federation)]


def _no_episode_ended(team: Federation, returns: Array, steps: int) -> str | None:
    if len(returns) or not team.looks_ahead or team.discount is not None:
        return None
    return (
        f"no episode ended in these {steps:,} steps. It learns only as one ends, and each "
        "call of run starts a new one. Pass episodes= or more steps, or give the env a shorter "
        "time limit"
    )


def _no_exchange(team: Federation) -> str | None:
    unsent = sum(learner.n_unsent for learner in team.learners)
    if unsent < team.steps_taken or team.steps_taken < ENOUGH_STEPS:
        return None
    if team.method.batch:  # its agents learn from their own rows meanwhile
        return None
    if team.share != "rows":
        return "no data have left a site: none has yet had enough rows for a batch"
    if team.own_trigger:
        return f"in {team.steps_taken:,} steps there was no exchange: your trigger never fired"
    return (
        f"in {team.steps_taken:,} steps there was no exchange of data. Its trigger never fired: "
        f"lower alpha, which is {team.alpha:g}"
        + (f", or the ridge, which is {team.ridge:g}" if team.ridge else "")
    )


def _reward_never_varies(team: Federation, returns: Array) -> str | None:
    """A constant reward is fine if the returns vary, as in CartPole."""
    samples, low, high, *_ = team.server.data.rewards
    enough = samples and team.steps_taken >= ENOUGH_STEPS and len(returns) >= ENOUGH_EPISODES
    if low < high or not enough or np.ptp(returns) > 1e-9 * abs(returns[0]):
        return None
    return (
        f"the reward never varies: it was {low:g} at every step. Either the env's reward is "
        "broken, or a rare prize has yet to be found, for which more steps or a larger beta help"
    )


def _diverges(team: Federation, features: FeatureMap) -> str | None:
    data, model = team.server.data, team.server.latest
    if features.sums_up or not (rows := data.rows):
        return None
    rows = rows[np.flatnonzero(rows.step == 0)[-200:]]
    x = features.of_played(rows.played, rows.action, model.units)
    largest = max(np.abs(features.evaluate(fit, x)).max(initial=0) for fit in model.q[0].fits)
    possible = (max(-data.rewards.low, data.rewards.high) + model.beta) * features.domain.horizon
    if largest <= DIVERGED * (possible or 1):
        return None
    return (
        f"its fit diverges, to {largest:.3g} where no value can pass {possible:.3g}. Use a smaller "
        "learning rate, a larger ridge, or a class that extrapolates less"
    )
