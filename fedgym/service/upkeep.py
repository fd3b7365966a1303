"""Backing a state folder up, and erasing from it. Both work while a server runs on it."""

import contextlib
import secrets
import sqlite3
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from fedgym.service.database import FILE, Database


def backup(database: Database, out: Path) -> None:
    """Make `out` a state folder that holds what the database does at one moment."""
    if (out / FILE).exists():
        raise ValueError(f"{out} already holds a server's state: choose a new folder")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as drafts:
        try:
            with contextlib.closing(sqlite3.connect(draft := Path(drafts, FILE))) as copy:
                database.connection.backup(copy)
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write to {out}: {error}") from error
        draft.replace(out / FILE)


def forget(database: Database, site: str, since: datetime | None) -> int:
    """Erase a site's uploads, and all that was made of them. It gives the number of samples."""
    database.check_known(site)
    execute, start = database.execute, since.timestamp() if since else 0.0
    chosen, given = "FROM summaries WHERE site = ? AND time >= ?", (site, start)
    execute("PRAGMA secure_delete = ON")
    with database.writing():
        query = f"SELECT count(*), total(samples), max(CASE WHEN NOT exact THEN time END) {chosen}"
        uploads, samples, unsure = execute(query, given).fetchone()
        if since and unsure:
            raise ValueError(
                f"uploads of {site!r} up to {datetime.fromtimestamp(unsure, UTC)} were stored in "
                "format version 1, with no times: give a later time, or none to erase them all"
            )
        execute(f"UPDATE uploads SET content = x'' WHERE number IN (SELECT number {chosen})", given)
        execute(f"DELETE {chosen}", given)
        execute(
            "UPDATE sites SET samples = samples - ?, uploads = uploads - ?, last_upload = (SELECT "
            "strftime('%Y-%m-%dT%H:%M:%S+00:00', max(time), 'unixepoch') FROM summaries WHERE "
            "site = name) WHERE name = ?",
            (int(samples), uploads, site),
        )
        if uploads:
            database.set_facts(policy=None, snapshot=None, erasure=secrets.token_bytes(16))
    _scrub(database)
    return int(samples)


def _scrub(database: Database) -> None:
    """Free pages and the write-ahead log still hold old bytes."""
    try:
        database.execute("VACUUM")
        busy = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.OperationalError as error:
        busy = error
    if busy:
        raise OSError(
            f"the uploads are out of the model, but old copies may remain in {database.folder}, "
            f"which is busy or full ({busy}): run the command again"
        )
