"""A state folder belongs to one team."""

import uuid

from fedgym.agents import migrations, state
from fedgym.agents.fitted.federation import Federation
from fedgym.core.task import Task
from fedgym.service import wire
from fedgym.service.config import Config
from fedgym.service.database import Database
from fedgym.service.description import Description, describe, task_of

# Stored data and policies rest on these. The other arguments may change at a restart.
FIXED = ("functions", "discount", "ridge", "seed", "personal", "min_batch", "privacy")


def team_in(database: Database, config: Config) -> tuple[Federation, str]:
    """The folder's team and its id. An empty folder is given to this one."""
    if not (stored := database.fact("team")):
        team, name = config.build(), uuid.uuid4().hex
        with database.writing():
            first = describe(team) | {"problem": config.problem, "id": name}
            database.set_facts(team=wire.encode_plainly(first))
        return team, name
    first = wire.decode(stored)
    _check_same(first, config, database)
    given = first.get("given", first["arguments"])
    kept = {key: given[key] for key in FIXED if key in given}
    # Defaults stay those that it began with, unless the file has changed what they rest on.
    settled = dict(first.get("settled", migrations.SETTLED_IN_VERSION_1))
    if config.build(kept).call.keywords != given:
        settled = {key: value for key, value in settled.items() if key not in ("alpha", "beta")}
    team = config.build(kept, settled)
    state.restore(team.functions, first["functions"])
    return team, first["id"]


def _check_same(first: Description, config: Config, database: Database) -> None:
    def plain(task: Task) -> tuple[object, ...]:
        return task.observation_space, task.action_space, task.horizon

    def reading(task: Task) -> object:
        return task.schema and (task.schema.columns, task.schema.label)

    given = {"functions": "linear", "discount": None, "personal": False}
    given |= {"min_batch": None, "privacy": None} | config.arguments
    pairs = {
        "agent": (first["agent"], config.agent),
        "env or task": (first["problem"], config.problem),
        "schema": (reading(task_of(first)), first.get("schema") and reading(config.task)),
        "spaces": (plain(first["task"]), plain(config.task)),
    } | {
        k: (first["arguments"][k], given[k])
        for k in FIXED
        if k in given and k in first["arguments"]
    }
    for name, (then, now) in pairs.items():
        if then != now:
            raise ValueError(
                f"{database.folder} belongs to a different task: its {name} is {then!r}, and the "
                f"file says {now!r}. Restore the file, or use a new state folder"
            )
