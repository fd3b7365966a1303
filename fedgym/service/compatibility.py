"""Checking that a state folder fits the team.toml, or the server, that it is used with."""

import dataclasses
import uuid

from fedgym.agents.served import ServedTeam
from fedgym.core.task import Task
from fedgym.core.types import Keywords
from fedgym.federation.privacy import Promise
from fedgym.service import wire
from fedgym.service.config import Config
from fedgym.service.database import Database
from fedgym.service.description import (
    Description,
    build,
    columns_of,
    describe,
    task_of,
    with_schema_of,
)
from fedgym.service.journal import Journal

# Stored data and models rest on these, so a restart cannot change them, or their defaults.
FIXED = ("functions", "discount", "personal", "min_batch", "privacy", "share", "buffer_size")
FIXED_IF_STATED = ("ridge", "seed")


def team_in(database: Database, config: Config) -> tuple[ServedTeam, str]:
    """The folder's team and its id. An empty folder is given to this one."""
    if not (stored := database.fact("team")):
        team, name = config.sharing_least().build(), uuid.uuid4().hex
        with database.writing():
            first = describe(team) | {"problem": config.problem, "id": name}
            database.set_facts(team=wire.pack_quickly(first))
        return team, name
    first = wire.unpack(stored)
    old, grown = task_of(first).schema, None
    if old and config.task.schema:
        from fedgym.data.tables import growth  # which loads pandas

        grown = growth.grown(old, config.task.schema)
    if old and grown:  # compare the rest under the old schema; `_grown` takes up the new one
        as_before = dataclasses.replace(old.task, reward_limits=config.task.reward_limits)
        config = config._replace(task=as_before)
    if difference := _difference(first, config):
        raise ValueError(
            f"{database.folder} belongs to a different task: {difference}. Restore the file, or "
            "use a new state folder"
        )
    given, settled = first["arguments"], first["settled"]
    kept = {key: given[key] for key in (*FIXED, *FIXED_IF_STATED) if key in given}
    config = config._replace(arguments=config.arguments | kept)
    # Defaults stay those that it began with, unless the file has changed what they rest on.
    if config.build().call.keywords != given:
        settled = {key: value for key, value in settled.items() if key != "alpha"}
    now = first | {"arguments": config.arguments, "settled": settled}
    team = build(now, config.task)
    if grown and grown != old:
        task = dataclasses.replace(grown.task, reward_limits=config.task.reward_limits)
        team = _grown(database, team, task, first)
    return team, first["id"]


def _grown(database: Database, old: ServedTeam, task: Task, first: Description) -> ServedTeam:
    """The team for a larger schema, with every upload rewritten in its terms."""
    team = build({name: describe(old)[name] for name in ("agent", "arguments", "settled")}, task)
    translation = team.translation_from(old)
    with database.writing():
        for number, _, data in database.uploads():
            content = wire.pack({"data": translation.data(data)})
            database.execute("UPDATE uploads SET content = ? WHERE number = ?", (content, number))
        database.set_facts(team=wire.pack_quickly(first | describe(team)), snapshot=None)
    return team


def join(
    about: Description, journal: Journal, adopt: bool, asked: Promise, allow_rows: bool
) -> ServedTeam:
    """Build the team that a server describes, or raise if the site has not agreed to it."""
    team, known = build(about), next(iter(journal.read("team")), about)
    _check_promises(team.promise, asked)
    if team.share == "rows" and not (allow_rows or journal.read("allows rows")):
        raise ValueError(
            "this server wants each row, which it keeps and other sites can work out. To agree to "
            "that, pass allow_rows=True to connect, or --allow-rows to fedgym site"
        )
    then, now = (Promise(*map(each["arguments"].get, Promise._fields)) for each in (known, about))
    if team.share == "rows" != known["arguments"]["share"] and not any(then):
        raise ValueError("the server now wants rows: to agree to that, give the site a new folder")
    if now != then:
        raise ValueError(
            f"the server offers {now}, and this site's folder was begun with {then}: "
            "to agree to that, give the site a new folder"
        )
    with journal.writing():
        if (known["id"], known["site"]) != (about["id"], about["site"]):
            _adopt(known, about, journal, adopt)
        if known["id"] == about["id"] and columns_of(task_of(known)) != columns_of(team.task):
            about = with_schema_of(about, known)  # until `Replica.grow` has rewritten the journal
        if not journal.read("team") or _settings(known) != _settings(about):
            journal.replace(team=[about])
    return team


def _settings(about: Description) -> bytes:
    return wire.pack(about | {"join": None})


def _check_promises(offered: Promise, asked: Promise) -> None:
    if not offered.is_at_least(asked):
        raise ValueError(f"the server offers {offered}, and this site asks for at least {asked}")
    # Under privacy one action's sums may be a single row's, which only the noise then hides.
    if asked.min_batch and offered.privacy and offered.privacy.noise_multiplier < 1:
        raise ValueError(
            f"this site asks for min_batch={asked.min_batch}, but under the server's "
            f"{offered.privacy} the sums of one row could leave with too little noise to hide it. "
            "The server needs no privacy, or one as strong as epsilon = 4 and delta = 1e-5"
        )


def _adopt(old: Description, new: Description, journal: Journal, allowed: bool) -> None:
    """Hand the undelivered uploads to another server, if its task and features are the same."""
    if not allowed:
        raise ValueError(
            f"{journal.folder} belongs to another server or site ({old['site']!r}): give this "
            "one a folder of its own, or deliver what it holds here with adopt=True or --adopt"
        )
    data = [each.data for each in journal.undelivered()]
    then, now = (build(each).upload_rules.meaning(data) for each in (old, new))
    if differing := [name for name in then if then[name] != now[name]]:
        raise ValueError(
            f"what this site has kept does not fit the new server, whose {differing[0]} differ. "
            "Give that server the old team.toml, with the same seed"
        )
    journal.execute("DELETE FROM uploads WHERE expires NOT NULL OR content IS NULL")
    journal.replace(model=[])


def _difference(first: Description, config: Config) -> str | None:
    """The first way in which the file differs from what the folder was begun with."""
    began = first["arguments"]
    config = config._replace(arguments={"share": began["share"]} | config.arguments)
    defaults = config.build().call.keywords
    given = {key: defaults[key] for key in FIXED if key in defaults} | config.arguments
    fixed = [key for key in (*FIXED, *FIXED_IF_STATED) if key in began and key in given]
    private = bool(began.get("privacy"))
    then = {"agent": first["agent"], **_parts(task_of(first), first["problem"], private)}
    then |= {key: first["settled"].get(key, began[key]) for key in fixed}
    now = {"agent": config.agent, **_parts(config.task, config.problem, private)}
    now |= {key: given[key] for key in fixed}
    for name in then | now:
        if (old := then.get(name)) == (new := now.get(name)):
            continue
        if isinstance(old, tuple) and isinstance(new, tuple) and set(old) != set(new):
            lacks, adds = [v for v in old if v not in new], [v for v in new if v not in old]
            return f"of its {name}, the file lacks {lacks[:10]} and adds {adds[:10]}"
        return f"its {name} is {old!r}, and the file says {new!r}"
    return None


def _parts(task: Task, problem: Keywords, private: bool) -> dict[str, object]:
    parts: dict[str, object] = {"env or task": problem}
    if private:  # noisy sums are of rewards less the middle of this range
        parts["range of rewards"] = list(task.reward_limits or task.reward_range or ())
    if schema := task.schema:
        parts["schema's columns"] = tuple(column.name for column in schema.columns)
        parts["schema's items"] = schema.items
        for column in (*schema.columns, schema.label):
            fields: Keywords = {"kind": column.kind} | dataclasses.asdict(column)
            if column.count == 1 and "sd" in fields:  # as it was declared
                reach = fields.pop("sd") * fields["limit"]
                ends = fields["mean"] - reach, fields.pop("mean") + reach
                fields["range"] = [float(f"{end:.10g}") for end in ends]
            where = "the label" if column is schema.label else f"column {column.name!r}"
            parts |= {f"{key} of {where}": value for key, value in fields.items()}
    spaces = {"observation space": task.observation_space, "action space": task.action_space}
    return parts | spaces | {"horizon": task.horizon}
