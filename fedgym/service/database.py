"""The server's state folder: sites and their tokens, every upload, and a snapshot of the model."""

import contextlib
import hashlib
import secrets
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from fedgym.core.codec import Tree
from fedgym.service import wire
from fedgym.service.storage import open_database, statements, transaction
from fedgym.service.summaries import Summary, oddities

FILE = "server.sqlite"
MAX_NAME = 200
SUMMARISE = "INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"


def _add_summaries(connection: sqlite3.Connection) -> None:
    """Version 1 kept no time for an upload, but it was no later than its site's last."""
    connection.execute(
        "CREATE TABLE summaries (number INTEGER PRIMARY KEY, site TEXT NOT NULL, time REAL"
        " NOT NULL, exact INTEGER NOT NULL, samples INTEGER NOT NULL, mean_reward REAL,"
        " lowest_reward REAL, highest_reward REAL, largest_input REAL)"
    )
    query = "SELECT number, site, last_upload, content FROM uploads JOIN sites ON site = name"
    for number, site, last, content in connection.execute(query):
        latest = datetime.fromisoformat(last).timestamp() + 1
        summary = Summary.of(wire.decode(content)["data"])
        connection.execute(SUMMARISE, (number, site, latest, False, *summary))


MIGRATIONS = (
    statements(
        "CREATE TABLE facts (name TEXT PRIMARY KEY, content BLOB NOT NULL)",
        "CREATE TABLE sites (name TEXT PRIMARY KEY, token_hash TEXT UNIQUE, samples INTEGER NOT "
        "NULL DEFAULT 0, uploads INTEGER NOT NULL DEFAULT 0, last_upload TEXT)",
        "CREATE TABLE uploads (number INTEGER PRIMARY KEY, site TEXT NOT NULL REFERENCES sites, "
        "id TEXT NOT NULL, content BLOB NOT NULL, UNIQUE (site, id))",
    ),
    _add_summaries,
)


class Database:
    """One connection. Readers never wait for a writer.

    An upload that was erased keeps its id, so that a retry brings nothing back. The fact
    "erasure" changes with each erasure, which is how a running server learns of it.
    """

    def __init__(self, folder: Path, create: bool = True) -> None:
        if not create and not (folder / FILE).exists():
            raise ValueError(f"{folder} holds no server state: check --state")
        self.folder, self.connection = folder, open_database(folder / FILE, MIGRATIONS)
        self.execute = self.connection.execute

    def close(self) -> None:
        self.connection.close()

    def writing(self) -> contextlib.AbstractContextManager[None]:
        return transaction(self.connection, self.folder)

    def add_token(self, site: str) -> str:
        if not (site.strip() and site.isprintable() and len(site) <= MAX_NAME):
            raise ValueError(f"a site's name is 1 to {MAX_NAME} printable characters, got {site!r}")
        token = f"fg_{secrets.token_hex(32)}"
        with self.writing():
            changed = self.execute(
                "INSERT INTO sites (name, token_hash) VALUES (?, ?) ON CONFLICT (name) "
                "DO UPDATE SET token_hash = excluded.token_hash WHERE token_hash IS NULL",
                (site, _hash(token)),
            ).rowcount
        if not changed:
            raise ValueError(f"site {site!r} has a token: revoke it to get a new one")
        return token

    def revoke_token(self, site: str) -> None:
        self.check_known(site)
        with self.writing():
            self.execute("UPDATE sites SET token_hash = NULL WHERE name = ?", (site,))

    def check_known(self, site: str) -> None:
        if site not in (names := [name for (name,) in self.execute("SELECT name FROM sites")]):
            raise ValueError(f"site must be one of {names}, got {site!r}")

    def site_of(self, token: str) -> str | None:
        return self._value("SELECT name FROM sites WHERE token_hash = ?", _hash(token))

    def status(self) -> dict[str, Tree]:
        query = (
            "SELECT site, sum(samples), sum(samples * mean_reward) / sum(samples * (mean_reward "
            "IS NOT NULL)), min(lowest_reward), max(highest_reward), max(largest_input) "
            "FROM summaries GROUP BY site"
        )
        summaries = {site: Summary(*rest) for site, *rest in self.execute(query)}
        query = "SELECT name, samples, uploads, last_upload, token_hash FROM sites ORDER BY name"
        sites: dict[str, Tree] = {
            name: {"samples": n, "uploads": uploads, "last_upload": last, "revoked": not token}
            | {"mean_reward": summaries[name].mean_reward if name in summaries else None}
            | {"warnings": list(oddities(name, summaries)) if name in summaries else []}
            for name, n, uploads, last, token in self.execute(query)
        }
        totals = {key: sum(each[key] for each in sites.values()) for key in ("samples", "uploads")}
        return {"sites": sites, **totals, "format_version": len(MIGRATIONS)}

    def fact(self, name: str) -> bytes | None:
        return self._value("SELECT content FROM facts WHERE name = ?", name)

    def set_facts(self, **facts: bytes | None) -> None:
        """None removes one."""
        for name, content in facts.items():
            self.execute("DELETE FROM facts WHERE name = ?", (name,))
            if content is not None:
                self.execute("INSERT INTO facts VALUES (?, ?)", (name, content))

    def holds(self, site: str, upload_id: str) -> bool:
        return bool(self._value("SELECT 1 FROM uploads WHERE site = ? AND id = ?", site, upload_id))

    def count_ids(self, site: str) -> int:
        return self._value("SELECT count(*) FROM uploads WHERE site = ?", site)

    def store(self, site: str, upload_id: str, content: bytes, summary: Summary) -> int:
        """Enter an upload, inside `writing`, and give its number."""
        now = datetime.now(UTC)
        query = "INSERT INTO uploads (site, id, content) VALUES (?, ?, ?) RETURNING number"
        number = self._value(query, site, upload_id, content)
        self.execute(SUMMARISE, (number, site, now.timestamp(), True, *summary))
        self.execute(
            "UPDATE sites SET samples = samples + ?, uploads = uploads + 1, last_upload = ? "
            "WHERE name = ?",
            (summary.samples, now.isoformat(timespec="seconds"), site),
        )
        return number

    def uploads(self, after: int = 0) -> Iterator[tuple[int, str, bytes]]:
        """The number, the site and the content of each that is not erased."""
        query = "SELECT number, site, content FROM uploads WHERE number > ? AND content != x''"
        return self.execute(f"{query} ORDER BY number", (after,))

    def _value(self, query: str, *values: str | bytes) -> Tree:
        return next(iter(self.execute(query, values).fetchall()), (None,))[0]


def _hash(token: str) -> str:
    """Tokens are 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()
