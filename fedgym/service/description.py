"""A team as the server describes it to its sites, and keeps it in its folder."""

import dataclasses
from typing import cast

from fedgym import registry
from fedgym.agents.served import ServedTeam
from fedgym.core.task import Task
from fedgym.core.types import Tree
from fedgym.storage import state
from fedgym.storage.checkpoints import rebuilt

Description = dict[str, Tree]


def describe(team: ServedTeam) -> Description:
    """All that a site needs to build the same client."""
    return {
        "agent": type(team).__name__,
        "task": dataclasses.replace(team.task, schema=None, reward_limits=None),
        "schema": team.task.schema and team.task.schema.to_json(),
        "reward_limits": team.task.reward_limits,
        "arguments": team.call.keywords,
        "settled": team.settled,
        "functions": state.snapshot(team.functions),
    }


def task_of(description: Description) -> Task:
    task = dataclasses.replace(description["task"], reward_limits=description["reward_limits"])
    if description["schema"]:
        from fedgym.data.tables.schema import Schema  # which loads pandas

        return dataclasses.replace(task, schema=Schema.from_json(description["schema"]))
    return task


def columns_of(task: Task) -> object:
    """What changes when a schema grows."""
    return task.schema and (task.schema.columns, task.schema.label, task.schema.items)


def with_schema_of(description: Description, other: Description) -> Description:
    return description | {name: other[name] for name in ("schema", "task", "functions")}


def build(description: Description, task: Task | None = None) -> ServedTeam:
    """The team of a description. Missing defaults and random features are made anew."""
    cls = cast(type[ServedTeam], registry.agent_class(description["agent"]))
    task = task or task_of(description)
    team = rebuilt(cls, [task], description["arguments"], description.get("settled", {}))
    if "functions" in description:
        state.restore(team.functions, description["functions"])
    return team
