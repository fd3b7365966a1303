"""Under privacy, a table's rows may be played only once."""

import copy

import numpy as np

from fedgym.core.types import Unchecked
from fedgym.experiments.running.agents import Agents
from fedgym.wrappers.agent_envs import AgentEnvs, Table
from fedgym.wrappers.schedules import Schedule


def refuse_second_pass(agents: Agents, envs: AgentEnvs, schedule: Schedule, rounds: int) -> None:
    tables: list[Unchecked] = [env.unwrapped for env in envs.distinct]
    if not agents.private or not all(isinstance(table, Table) for table in tables):
        return
    ids = np.concatenate([table.ids[table.rows, 1] for table in tables])
    nothing = np.empty(0, np.uint64)  # no fingerprints: a refusal must not depend on a row's values
    turns = copy.deepcopy(schedule).take(min(rounds, len(ids) + 1))
    played = np.bincount(np.take(envs.place, turns), minlength=len(tables))
    if (played > [len(table.rows) for table in tables]).any() or len(np.unique(ids)) < len(ids):
        raise ValueError(
            f"with privacy a row may be used only once, and {rounds:,} rounds would make a second "
            f"pass over some of the {len(ids):,}: play fewer, with the table's own schedule"
        )
    records = [each.learnt for each in agents.algorithms() if each.encoder.private]
    if any(learnt.overlaps(ids, nothing) for learnt in records):
        raise ValueError("with privacy a row may be used only once, and some rows have been used")
    for learnt in records:
        learnt.add(ids, nothing)
