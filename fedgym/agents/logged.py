"""A log as the steps of a team's agents. It loads pandas, and so is imported late."""

from typing import NamedTuple

import numpy as np

from fedgym.agents.base import Agent
from fedgym.core.types import Array
from fedgym.data.learnt import fingerprints
from fedgym.data.logs.log import Log, check_rows
from fedgym.data.logs.sites import Name, names_after
from fedgym.data.logs.steps import Steps, by_agent, read_by, rounds_of

Marks = tuple[Array, Array]  # the ids and the fingerprints of rows


class NewSteps(NamedTuple):
    """Each agent's steps, and the sites that the agents stand for once they have learnt them."""

    by_agent: dict[int, Steps]
    names: list[Name]
    marks: Marks

    def note_learnt(self, team: Agent) -> None:
        team.learnt.add(*self.marks)
        team.site_names[:] = self.names


def new_steps(team: Agent, log: Log, horizon: float) -> NewSteps:
    """A log's steps by agent, checked against the team, which does not change.

    Args:
        horizon: 1 for a bandit, and infinite where steps need not be counted.
    """
    log = read_by(team.task.schema, log)
    names, rows = names_after(log.sites, team.site_names, len(team)), rounds_of(log, team.encoder)
    steps = by_agent(log, rows, team.encoder, len(team), horizon, names)
    if limits := team.reward_limits:
        allowed = (limits[0] <= log.rewards) & (log.rewards <= limits[1])
        check_rows("rewards", allowed, log.rewards, f"within the reward_limits {limits}")
    if team.learnt.overlaps(*(marks := marks_of(team, log, rows))):
        raise ValueError(
            "some rows of this log were learnt before, and a row may count only once: pass only "
            "the new ones, as in log[500:] or in a file of another name, or fit a new agent"
        )
    return NewSteps(steps, names, marks)


def marks_of(team: Agent, log: Log, rows: Steps) -> Marks:
    """The rows' ids and fingerprints. Under privacy only ids, since a refusal would leak."""
    if team.encoder.private:
        return log.ids[:, 1], np.empty(0, np.uint64)
    return log.ids[:, 0], fingerprints(rows.x, rows.action, rows.reward)
