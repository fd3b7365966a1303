"""Under privacy, a table's rows may be played only once."""

import copy

import numpy as np

from fedgym.agents.fitted.federation import Federation
from fedgym.experiments.running.roster import Roster
from fedgym.wrappers.schedules import Schedule
from fedgym.wrappers.seats import Seats


def refuse_second_pass(roster: Roster, seats: Seats, schedule: Schedule, rounds: int) -> None:
    tables = [env.unwrapped for env in seats.distinct]
    if not all(hasattr(table, "n_rows") for table in tables):
        return
    owners = (getattr(own, "team", own) for own in roster.ours())
    teams = {getattr(owner, "algorithm", owner) for owner in owners}
    rows = [table.contexts[table.rows] for table in tables] if any(map(_is_private, teams)) else []  # type: ignore[attr-defined]
    if not rows:
        return
    sizes = np.array([len(own) for own in rows])
    agents = copy.deepcopy(schedule).take(min(rounds, sizes.sum() + 1))
    if (np.bincount(np.take(seats.place, agents), minlength=len(sizes)) > sizes).any():
        raise ValueError(
            f"with privacy a row may be used only once, and {rounds:,} rounds would make a second "
            f"pass over some of the {sizes.sum():,}: play fewer, with the table's own schedule"
        )
    for team in teams:
        if isinstance(team, Federation):
            team.first_pass_over(rows)


def _is_private(team: object) -> bool:
    return isinstance(team, Federation) and bool(team.protection.privacy)
