"""What a site has not yet delivered, kept where its own crash cannot lose it."""

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedgym.core.codec import Tree
from fedgym.service import wire
from fedgym.service.storage import open_database, statements, transaction

FILE = "site.sqlite"
MIGRATIONS = (
    statements(
        "CREATE TABLE entries (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, "
        "content BLOB NOT NULL)",
        "CREATE INDEX by_kind ON entries (kind)",
    ),
    statements(
        "CREATE TABLE decisions (id TEXT PRIMARY KEY, expires REAL NOT NULL, x BLOB NOT NULL, "
        "action INTEGER NOT NULL, probability REAL NOT NULL, reward REAL, legal BLOB NOT NULL)",
        "CREATE INDEX by_expiry ON decisions (expires)",
    ),
)


class Journal:
    """Lists of entries by kind. With no folder it keeps none, and its decisions are in memory.

    The kinds are "team", "policy" and "receipt", as last downloaded; "step", observed and in no
    upload yet; "waiting", rows that were too few to leave; "upload", which has its id and may or
    may not have arrived; "refused"; and "released", the count of samples put in uploads.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.connection = open_database(folder and folder / FILE, MIGRATIONS, alone=True)
        _open.add(self)

    def read(self, kind: str) -> list[Tree]:
        query = "SELECT content FROM entries WHERE kind = ? ORDER BY number"
        return [wire.decode(content) for (content,) in self.connection.execute(query, (kind,))]

    def append(self, kind: str, entry: Tree) -> None:
        """It survives the process at once, and a power cut after the next `replace`."""
        if self.folder:
            with self.writing():
                self._insert(kind, entry)

    def replace(self, **entries: list[Tree]) -> None:
        """All these lists, or none of them."""
        if self.folder:
            with self.writing("FULL"):
                for kind, listed in entries.items():
                    self.connection.execute("DELETE FROM entries WHERE kind = ?", (kind,))
                    for entry in listed:
                        self._insert(kind, entry)

    @contextmanager
    def writing(self, synchronous: str = "NORMAL") -> Iterator[None]:
        """One transaction, of which any that is begun inside is a part."""
        if self.connection.in_transaction:
            yield
            return
        self.connection.execute(f"PRAGMA synchronous = {synchronous}")
        with transaction(self.connection, self.folder):
            yield

    def close(self) -> None:
        self.connection.close()

    def _insert(self, kind: str, entry: Tree) -> None:
        row = kind, wire.encode(entry)
        self.connection.execute("INSERT INTO entries (kind, content) VALUES (?, ?)", row)


_open: weakref.WeakSet[Journal] = weakref.WeakSet()


def _never_close_in_child() -> None:
    """A child that closed its copy, as on exit, would delete the parent's write-ahead log."""
    for journal in _open:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(journal.connection))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_close_in_child)
