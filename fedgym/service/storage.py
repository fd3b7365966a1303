"""Opening a SQLite file of ours, and writing to it."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedgym.service import wire
from fedgym.storage.migrations.databases import Wire

Migration = Callable[[sqlite3.Connection, Wire], object]


def open_database(path: Path | None, migrations: Sequence[Migration]) -> sqlite3.Connection:
    """A connection whose commits survive a power cut, or with no path, one to memory.

    Args:
        migrations: Each leads from one version of the format to the next, the first from an
            empty file. The version is SQLite's `user_version`.
    """
    if path:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    connection = sqlite3.connect(
        path or ":memory:", timeout=60, check_same_thread=False, isolation_level=None
    )
    try:
        if (found := _version(connection)) > len(migrations):
            raise ValueError(
                f"{path} has format version {found}, newer than the version {len(migrations)} that "
                "this release reads: upgrade fedgym"
            )
        # macOS flushes to the disk itself only with fullfsync.
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        connection.execute(f"PRAGMA journal_size_limit = {2**22}")
        if found < len(migrations):
            connection.execute("PRAGMA journal_mode = WAL")
            with transaction(connection, path):
                for migrate in migrations[_version(connection) :]:
                    migrate(connection, wire)
                connection.execute(f"PRAGMA user_version = {len(migrations)}")
    except (sqlite3.Error, ValueError) as error:
        connection.close()
        raise ValueError(f"cannot open {path}: {error}") from error
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection, place: Path | None) -> Iterator[None]:
    """A transaction. A failure to write, as on a full disk, is an OSError."""
    try:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
    except sqlite3.OperationalError as error:
        raise OSError(f"cannot write to {place}: {error}") from error


class Mutex:
    """A re-entrant lock between processes, which is released if its holder dies.

    It is SQLite's lock on an empty file, which takes a tenth of the time of a `FileLock`.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            file = sqlite3.connect(path, timeout=0, check_same_thread=False, isolation_level=None)
        except sqlite3.Error as error:
            raise OSError(f"cannot write to {path.parent}: {error}") from error
        self.path, self.execute, self.close, self.depth = path, file.execute, file.close, 0
        self._until_free("PRAGMA journal_mode = MEMORY")

    def __enter__(self) -> None:
        if not self.depth:
            self._until_free("BEGIN EXCLUSIVE")
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        if not self.depth:
            self.execute("ROLLBACK")

    def _until_free(self, statement: str) -> None:
        """Retry while the file is locked. SQLite's own waiting would sleep up to 0.1 s a time."""
        while True:
            try:
                return self.execute(statement).close()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise OSError(f"cannot write to {self.path.parent}: {error}") from error
            time.sleep(0.0005)


def _version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]
