"""Backing a state folder up, and erasing from it. Both work while a server runs on it."""

import contextlib
import secrets
import sqlite3
import tempfile
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from fedgym.service.database import FILE, Database


def backup(database: Database, out: Path) -> None:
    """Copy the database, as of one moment, into the new state folder `out`."""
    if (out / FILE).exists():
        raise ValueError(f"{out} already holds a server's state: choose a new folder")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as drafts:
        try:
            with contextlib.closing(sqlite3.connect(draft := Path(drafts, FILE))) as copy:
                database.connection.backup(copy)
                copy.executescript("UPDATE sites SET stamp = NULL")  # no token is confirmed
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write to {out}: {error}") from error
        draft.replace(out / FILE)


CHOSEN = "FROM uploads JOIN summaries USING (number, site) WHERE site = ? AND time >= ?"


def samples_since(database: Database, sites: Sequence[str], since: datetime | None) -> int:
    """How many samples `forget` would erase."""
    query = f"SELECT total(samples), max(CASE WHEN NOT exact THEN time END) {CHOSEN}"
    total, start = 0, since.timestamp() if since else 0
    for site in sites:
        database.check_known(site)
        samples, unsure = database.execute(query, (site, start)).fetchone()
        if since and unsure:
            raise ValueError(
                f"uploads of {site!r} up to {datetime.fromtimestamp(unsure, UTC)} were stored in "
                "format version 1, with no times: give a later time, or forget them all"
            )
        total += int(samples)
    return total


def forget(database: Database, sites: Sequence[str], since: datetime | None) -> int:
    """Erase these sites' uploads, and the stored model. Returns the number of samples erased."""
    start = since.timestamp() if since else 0.0
    with database.writing():
        samples = samples_since(database, sites, since)
        for site in sites:
            ids = database.execute(f"SELECT id {CHOSEN}", (site, start)).fetchall()
            erase(database, site, [name for (name,) in ids])
            # The site may hold more of that time, and is told to drop it.
            database.execute("INSERT INTO erasures VALUES (?, ?, ?)", (site, start, time.time()))
        database.set_facts(erasure=secrets.token_bytes(16))
    scrub(database)
    return samples


def erase(database: Database, site: str, ids: Sequence[str]) -> bool:
    """Blank these uploads, keeping their ids, and say if any had data. Call it inside `writing`."""
    execute, erased = database.execute, 0
    execute("PRAGMA secure_delete = ON")
    for upload in ((site, name) for name in ids):
        number = "SELECT number FROM uploads WHERE site = ? AND id = ?"
        erased += execute(f"DELETE FROM summaries WHERE number = ({number})", upload).rowcount
        execute(
            "INSERT INTO uploads (site, id, content) VALUES (?, ?, x'') "
            "ON CONFLICT (site, id) DO UPDATE SET content = x''",
            upload,
        )
    if erased:
        database.set_facts(policy=None, snapshot=None, erasure=secrets.token_bytes(16))
    return bool(erased)


def scrub(database: Database) -> None:
    """Clear erased data out of SQLite's free pages and write-ahead log."""
    try:
        with database.lock:
            database.execute("VACUUM")
            busy = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.OperationalError as error:
        busy = error
    if busy:
        raise OSError(
            f"the uploads are out of the model, but old copies may remain in {database.folder}, "
            f"which is busy or full ({busy}): run `fedgym forget` again"
        )
