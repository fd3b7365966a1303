"""The server's state folder: sites and their tokens, every upload, and the current policy."""

import hashlib
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from fedgym.core.codec import Tree
from fedgym.service.storage import open_database

FILE, VERSION = "server.sqlite", 1
MAX_NAME = 200
SCHEMA = """
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS sites (
    name TEXT PRIMARY KEY,
    token_hash TEXT UNIQUE,
    samples INTEGER NOT NULL DEFAULT 0,
    uploads INTEGER NOT NULL DEFAULT 0,
    last_upload TEXT
);
CREATE TABLE IF NOT EXISTS uploads (
    number INTEGER PRIMARY KEY,
    site TEXT NOT NULL REFERENCES sites,
    id TEXT NOT NULL,
    content BLOB NOT NULL,
    UNIQUE (site, id)
);
"""


class Database:
    """One connection. Readers never wait for a writer."""

    def __init__(self, folder: Path, create: bool = True) -> None:
        if not create and not (folder / FILE).exists():
            raise ValueError(f"{folder} holds no server state: check --state")
        self.connection = open_database(folder / FILE, SCHEMA, VERSION)

    def close(self) -> None:
        self.connection.close()

    def add_token(self, site: str) -> str:
        if not (site.strip() and site.isprintable() and len(site) <= MAX_NAME):
            raise ValueError(f"a site's name is 1 to {MAX_NAME} printable characters, got {site!r}")
        token = f"fg_{secrets.token_hex(32)}"
        with self.connection:
            changed = self.connection.execute(
                "INSERT INTO sites (name, token_hash) VALUES (?, ?) ON CONFLICT (name) "
                "DO UPDATE SET token_hash = excluded.token_hash WHERE token_hash IS NULL",
                (site, _hash(token)),
            ).rowcount
        if not changed:
            raise ValueError(f"site {site!r} has a token: revoke it to get a new one")
        return token

    def revoke_token(self, site: str) -> None:
        with self.connection:
            query = "UPDATE sites SET token_hash = NULL WHERE name = ?"
            if not self.connection.execute(query, (site,)).rowcount:
                raise ValueError(
                    f"site must be one of {list(self.status()['sites'])}, got {site!r}"
                )

    def site_of(self, token: str) -> str | None:
        return self._value("SELECT name FROM sites WHERE token_hash = ?", _hash(token))

    def status(self) -> dict[str, Tree]:
        query = "SELECT name, samples, uploads, last_upload, token_hash FROM sites ORDER BY name"
        sites = {
            name: {"samples": n, "uploads": uploads, "last_upload": last, "revoked": not token}
            for name, n, uploads, last, token in self.connection.execute(query)
        }
        totals = {key: sum(each[key] for each in sites.values()) for key in ("samples", "uploads")}
        return {"sites": sites, **totals, "format_version": VERSION}

    def fact(self, name: str) -> bytes | None:
        return self._value("SELECT content FROM facts WHERE name = ?", name)

    def set_fact(self, name: str, content: bytes) -> None:
        """This commits, together with anything that is not yet committed."""
        with self.connection:
            self.connection.execute("REPLACE INTO facts VALUES (?, ?)", (name, content))

    def holds(self, site: str, upload_id: str) -> bool:
        return bool(self._value("SELECT 1 FROM uploads WHERE site = ? AND id = ?", site, upload_id))

    def store(self, site: str, upload_id: str, upload: bytes, samples: int, policy: bytes) -> None:
        """An upload and the policy that it led to: both, durably, or neither."""
        with self.connection:
            self.connection.execute(
                "INSERT INTO uploads (site, id, content) VALUES (?, ?, ?)",
                (site, upload_id, upload),
            )
            self.connection.execute(
                "UPDATE sites SET samples = samples + ?, uploads = uploads + 1, last_upload = ? "
                "WHERE name = ?",
                (samples, datetime.now(UTC).isoformat(timespec="seconds"), site),
            )
            self.set_fact("policy", policy)

    def uploads(self) -> Iterator[bytes]:
        rows = self.connection.execute("SELECT content FROM uploads ORDER BY number")
        return (content for (content,) in rows)

    def _value(self, query: str, *values: str) -> Tree:
        return next(iter(self.connection.execute(query, values).fetchall()), (None,))[0]


def _hash(token: str) -> str:
    """Tokens are 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()
