"""Opening a SQLite file of ours."""

import sqlite3
from pathlib import Path


def open_database(
    path: Path, schema: str, version: int, *, alone: bool = False
) -> sqlite3.Connection:
    """A connection whose commits survive a crash. The format's version is `user_version`.

    With `alone`, it keeps every other connection out until it closes or its process dies.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    connection = sqlite3.connect(path, timeout=0 if alone else 30, check_same_thread=False)
    try:
        if alone:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > version:
            raise ValueError(
                f"{path} has format version {found}, newer than the version {version} that this "
                "release reads: upgrade fedgym"
            )
        if found == 0:
            connection.executescript(
                f"PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {schema}"
                f"PRAGMA user_version = {version}; COMMIT"
            )
        connection.execute("PRAGMA synchronous = FULL")
    except (sqlite3.Error, ValueError) as error:
        connection.close()
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise ValueError(f"{path.parent} is in use by another server or agent") from error
        raise ValueError(f"cannot open {path}: {error}") from error
    return connection
