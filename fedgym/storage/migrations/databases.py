"""Every version of the server's database and of a site's journal, and the way to the next."""

from collections.abc import Iterator
from datetime import datetime
from sqlite3 import Connection
from typing import Protocol

from fedgym.core.types import Tree
from fedgym.storage.migrations.checkpoints import (
    arguments_of_version_2,
    ending_a_log,
    server_of_version_2,
    settled_of_version_2,
)


class Wire(Protocol):
    """Between trees and the bytes that these databases hold."""

    def pack(self, tree: Tree) -> bytes: ...

    def pack_quickly(self, tree: Tree) -> bytes: ...

    def unpack(self, content: bytes) -> Tree: ...


def _server_1(database: Connection, wire: Wire) -> None:
    database.execute("CREATE TABLE facts (name TEXT PRIMARY KEY, content BLOB NOT NULL)")
    database.execute(
        "CREATE TABLE sites (name TEXT PRIMARY KEY, token_hash TEXT UNIQUE, samples INTEGER NOT "
        "NULL DEFAULT 0, uploads INTEGER NOT NULL DEFAULT 0, last_upload TEXT)"
    )
    database.execute(
        "CREATE TABLE uploads (number INTEGER PRIMARY KEY, site TEXT NOT NULL REFERENCES sites, "
        "id TEXT NOT NULL, content BLOB NOT NULL, UNIQUE (site, id))"
    )


def _server_2(database: Connection, wire: Wire) -> None:
    """Version 1 kept no time for an upload, but it was no later than its site's last."""
    database.execute(
        "CREATE TABLE summaries (number INTEGER PRIMARY KEY, site TEXT NOT NULL, time REAL"
        " NOT NULL, exact INTEGER NOT NULL, samples INTEGER NOT NULL, mean_reward REAL,"
        " lowest_reward REAL, highest_reward REAL, largest_input REAL)"
    )
    query = "SELECT number, site, last_upload, content FROM uploads JOIN sites ON site = name"
    for number, site, last, content in database.execute(query):
        latest = datetime.fromisoformat(last).timestamp() + 1
        row = number, site, latest, False, *wire.unpack(content)["data"].summary()
        database.execute("INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def _server_3(database: Connection, wire: Wire) -> None:
    """A stamp of 0 becomes the folder's own, so tokens stay good.

    The columns of counts in `sites` fall out of use: the summaries give them.
    """
    database.execute("CREATE TABLE erasures (site TEXT NOT NULL, since REAL, until REAL)")
    for column in ("stamp", "waiting", "held", "wild", "aside"):
        database.execute(f"ALTER TABLE sites ADD COLUMN {column} INTEGER DEFAULT 0")
    for name, content in database.execute("SELECT name, content FROM facts").fetchall():
        if migrate := {"team": _team_3, "snapshot": _snapshot_3}.get(name):
            row = wire.pack_quickly(migrate(wire.unpack(content))), name
            database.execute("UPDATE facts SET content = ? WHERE name = ?", row)
    query = "SELECT number, content FROM uploads WHERE instr(content, CAST('logged' AS BLOB))"
    for number, content in database.execute(query).fetchall():
        row = wire.pack(_upload_3(wire.unpack(content))), number
        database.execute("UPDATE uploads SET content = ? WHERE number = ?", row)


def _site_1(journal: Connection, wire: Wire) -> None:
    journal.execute(
        "CREATE TABLE entries (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, "
        "content BLOB NOT NULL)"
    )
    journal.execute("CREATE INDEX by_kind ON entries (kind)")


def _site_2(journal: Connection, wire: Wire) -> None:
    journal.execute(
        "CREATE TABLE decisions (id TEXT PRIMARY KEY, expires REAL NOT NULL, x BLOB NOT NULL, "
        "action INTEGER NOT NULL, probability REAL NOT NULL, reward REAL, legal BLOB NOT NULL)"
    )
    journal.execute("CREATE INDEX by_expiry ON decisions (expires)")


def _site_3(journal: Connection, wire: Wire) -> None:
    """Uploads get a table of their own, in which they stay after they are delivered."""
    journal.execute(
        "CREATE TABLE uploads (id TEXT PRIMARY KEY, content BLOB, time REAL, expires REAL,"
        " made REAL)"
    )
    journal.execute("CREATE INDEX uploads_by_expiry ON uploads (expires)")
    query = "SELECT content FROM entries WHERE kind IN ('refused', 'upload') ORDER BY kind, number"
    for (content,) in journal.execute(query).fetchall():
        upload = _upload_3(wire.unpack(content))
        row = upload["id"], wire.pack(upload)
        journal.execute("INSERT INTO uploads (id, content) VALUES (?, ?)", row)

    def read(kind: str) -> list[Tree]:
        query = "SELECT content FROM entries WHERE kind = ? ORDER BY number"
        return [wire.unpack(content) for (content,) in journal.execute(query, (kind,))]

    unsent = {"rows": [], "parts": read("waiting"), "n_sent": sum(read("released")), "refused": []}
    unsent |= {"kept": None, "tried": {}, "times": []}
    entries = [("team", _team_3(team)) for team in read("team")]
    if any(team["arguments"]["share"] == "rows" for _, team in entries):
        entries.append(("allows rows", True))  # a folder keeps what it shared
    journal.execute("UPDATE entries SET kind = 'model' WHERE kind = 'policy'")
    journal.execute("DELETE FROM entries WHERE kind NOT IN ('model', 'step')")
    for kind, entry in [*entries, ("unsent", unsent)] if entries else []:
        row = kind, wire.pack_quickly(entry)
        journal.execute("INSERT INTO entries (kind, content) VALUES (?, ?)", row)
    _shared_by_processes(journal)


def _shared_by_processes(journal: Connection) -> None:
    """Entries never reuse a number, and decisions have a row for each item."""
    for statement in (
        "ALTER TABLE entries RENAME TO old_entries",
        "CREATE TABLE entries (number INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL,"
        " time REAL DEFAULT 0, writer INTEGER DEFAULT 0, upload TEXT, content BLOB NOT NULL)",
        "INSERT INTO entries (number, kind, content) SELECT number, kind, content FROM old_entries",
        "DROP TABLE old_entries",
        "CREATE INDEX by_kind ON entries (kind, upload)",
        "CREATE INDEX by_upload ON entries (upload) WHERE upload NOT NULL",
        "ALTER TABLE decisions RENAME TO old_decisions",
        "CREATE TABLE decisions (id TEXT NOT NULL, item TEXT DEFAULT '', time REAL DEFAULT 0,"
        " expires REAL, kept REAL, state INTEGER DEFAULT 0, erased INTEGER DEFAULT 0, fallback"
        " REAL, reward REAL, action INTEGER, probability REAL, legal BLOB, x BLOB, places BLOB,"
        " details BLOB, UNIQUE (id, item))",
        "INSERT INTO decisions (id, expires, kept, state, reward, action, probability, legal, x)"
        " SELECT id, expires, expires, 2 * (reward NOT NULL), reward, action, probability, legal,"
        " x FROM old_decisions ORDER BY rowid",
        "DROP TABLE old_decisions",
        "CREATE INDEX by_keeping ON decisions (kept)",
        "CREATE INDEX to_default ON decisions (expires) WHERE state = 0 AND fallback NOT NULL",
        "CREATE INDEX to_guess ON decisions (time) WHERE state = 0",
        "CREATE TABLE counts (name TEXT PRIMARY KEY, n INTEGER)",
        "CREATE TABLE answers (content BLOB)",
        # An empty map says that rewards have varied, so none is guessed.
        "INSERT INTO answers SELECT x'80' FROM (SELECT min(reward) AS low, max(reward) AS high"
        " FROM decisions) WHERE low <= 0 OR low < high",
    ):
        journal.execute(statement)


def _team_3(team: Tree) -> Tree:
    """Version 2 listed the arguments twice, and version 1 lacks the keys that it added."""
    team = {"settled": {}, "schema": None, "reward_limits": None} | team
    given = team.pop("given", team["arguments"])
    team["arguments"] = arguments_of_version_2(given, team["functions"])
    has_sums = team["arguments"].get("min_batch") or team["arguments"].get("privacy")
    team["arguments"]["share"] = "sums" if has_sums else "rows"
    return team | {"settled": settled_of_version_2(team["settled"], team["functions"])}


def _snapshot_3(snapshot: Tree) -> Tree:
    return snapshot | {"server": server_of_version_2(snapshot["server"])}


def _upload_3(upload: Tree) -> Tree:
    return {"id": upload["id"], "data": ending_a_log(upload["data"], "logged" in upload)}


def restore_version_1(server: Tree, model: Tree, uploads: Iterator[Tree]) -> int:
    """It kept no snapshot, but the model of all its uploads. This gives the last one's number."""
    server.latest, last = model, 0
    for number, _, data in uploads:
        server.data, last = server.data + data, number
    return last


SERVER = _server_1, _server_2, _server_3
SITE = _site_1, _site_2, _site_3
