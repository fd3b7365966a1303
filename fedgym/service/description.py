"""A team as the server describes it to its sites, and keeps it in its folder."""

import dataclasses
from collections.abc import Sequence
from typing import cast

from fedgym import registry
from fedgym.agents import migrations, state
from fedgym.agents.checkpoints import rebuilt
from fedgym.agents.fitted.data import Transitions
from fedgym.agents.fitted.federation import Federation
from fedgym.agents.fitted.protection import Protection
from fedgym.core.codec import Tree
from fedgym.core.task import Task
from fedgym.service import wire

Description = dict[str, Tree]


def describe(team: Federation) -> Description:
    """All that a site needs to build the same client.

    What version 1 did not know stands under keys of its own, which its clients pass over.
    """
    task, keywords = team.task, team.call.keywords
    return {
        "agent": type(team).__name__,
        "task": dataclasses.replace(task, schema=None, reward_limits=None),
        "arguments": keywords | {key: v for key, v in team.settled.items() if key in keywords},
        "functions": state.snapshot(team.functions),
        "given": keywords,
        "settled": team.settled,
        "schema": task.schema and task.schema.to_json(),
        "reward_limits": task.reward_limits,
    }


def task_of(description: Description) -> Task:
    schema = None
    if text := description.get("schema"):
        from fedgym.core.tables.schema import Schema  # which loads pandas

        schema = Schema.from_json(text)
    limits = description.get("reward_limits")
    return dataclasses.replace(description["task"], schema=schema, reward_limits=limits)


def build(description: Description) -> Federation:
    cls = cast(type[Federation], registry.agent_class(description["agent"]))
    arguments: Tree = description.get("given", description["arguments"])
    settled: Tree = description.get("settled", migrations.SETTLED_IN_VERSION_1)
    team = rebuilt(cls, [task_of(description)], arguments, settled)
    state.restore(team.functions, description["functions"])
    return team


def check_protection(old: Description, new: Description, least: Protection) -> None:
    """A server may promise no less than the site asks, or than it did when the site's rows came."""

    def promised(description: Description) -> Protection:
        given = description.get("given", {})
        return Protection(given.get("min_batch"), given.get("privacy"))

    then, now = promised(old), promised(new)
    if not now.is_at_least(least):
        raise ValueError(f"the server offers {now}, and this site asks for at least {least}")
    if now != then:
        raise ValueError(
            f"the server offers {now}, and this site's folder was begun with {then}: to agree to "
            "that, give the site a new folder"
        )


def check_adoption(old: Description, new: Description, uploads: Sequence[Tree]) -> None:
    """Rows mean the same on the same task. Sums do only with the same features too."""

    def meaning(description: Description) -> dict[str, object]:
        team = build(description)
        task, space = team.task, team.space
        found: dict[str, object] = {
            "task": (task.observation_space, task.action_space, task.schema, task.arm_dim),
            "steps": (space.n_stages, space.bandit),
        }
        if uploads:
            found["inputs"] = type(space.layout), space.sums_up
        if not all(isinstance(each["data"], Transitions) for each in uploads):
            found["features"] = type(team.functions), wire.encode(description["functions"])
        return found

    then, now = meaning(old), meaning(new)
    if differing := [name for name in then if then[name] != now[name]]:
        raise ValueError(
            f"what this site has kept does not fit the new server, whose {differing[0]} differ. "
            "Give that server the old team.toml, with the same seed"
        )
