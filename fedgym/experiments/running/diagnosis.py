"""Saying, once, why a team may not be learning."""

from collections.abc import Iterator

import numpy as np

from fedgym.agents.fitted.data import Transitions
from fedgym.agents.fitted.team import Team
from fedgym.core.task import moving_units
from fedgym.experiments.running.ledger import Ledger
from fedgym.experiments.running.roster import Roster
from fedgym.wrappers.seats import Seats

ENOUGH_STEPS, ENOUGH_EPISODES = 100, 20
DIVERGED = 50  # times the largest value that the rewards allow


def warn_of_moving_units(roster: Roster, seats: Seats) -> None:
    for team in _teams(roster):
        team.caution(moving_units(seats.envs[0]))


def warn_if_not_learning(roster: Roster, ledger: Ledger) -> None:
    for team in _teams(roster):
        causes = _no_episode_ended(team, ledger), *(check(team, ledger) for check in CHECKS)
        team.caution(next(filter(None, causes), None))


def _teams(roster: Roster) -> Iterator[Team]:
    for own in roster.ours():
        team = getattr(own, "team", own)
        if isinstance(team := getattr(team, "algorithm", team), Team):  # also of a connected agent
            yield team


def _no_episode_ended(team: Team, ledger: Ledger) -> str | None:
    if ledger.unfinished < len(ledger) or not team.looks_ahead:
        return None
    return (
        f"no episode ended in these {ledger.steps:,} steps. It learns only as one ends, and each "
        "call of run starts a new one. Pass episodes= or more steps, or give the env a shorter "
        "time limit"
    )


def _no_exchange(team: Team, ledger: Ledger) -> str | None:
    if any(server.samples for server in team.servers) or team.steps_taken < ENOUGH_STEPS:
        return None
    return (
        f"in {team.steps_taken:,} steps there was no exchange of data. Its trigger never fired: "
        f"lower alpha, which is {team.alpha:g}, or the ridge, which is {team.ridge:g}"
    )


def _reward_never_varies(team: Team, ledger: Ledger) -> str | None:
    """Where episodes can end, their length is a signal too."""
    memory = team.server.memory
    low, high = memory.reward_range
    if low < high or team.steps_taken < ENOUGH_STEPS or len(ledger) < ENOUGH_EPISODES:
        return None
    ended = ledger.result().returns[: len(ledger) - ledger.unfinished]
    if not len(ended) or np.ptp(ended) > 1e-9 * abs(ended[0]):
        return None
    return (
        f"the reward never varies: it was {low:g} at every step. Either the env's reward is "
        "broken, or a rare prize has yet to be found, for which more steps or a larger beta help"
    )


def _diverges(team: Team, ledger: Ledger) -> str | None:
    memory, policy, space = team.server.memory, team.server.policy, team.space
    if space.sums_up or not isinstance(rows := memory.data, Transitions):
        return None
    rows = rows[np.flatnonzero(rows.step == 0)[-200:]]
    features = space.features(space.layout.inputs_of(rows.played, rows.action), policy.scaling)
    fits = policy.stages[0].fits
    largest = max(np.abs(space.evaluate(fit, features)).max(initial=0) for fit in fits)
    possible = (np.abs(memory.reward_range).max() + policy.beta) * team.planner.steps_to_come(0)
    if largest <= DIVERGED * (possible or 1):
        return None
    return (
        f"its fit diverges, to {largest:.3g} where no value can pass {possible:.3g}. Use a smaller "
        "learning rate, a larger ridge, or a class that extrapolates less"
    )


CHECKS = _no_exchange, _diverges, _reward_never_varies
