"""A site's SQLite file, which survives a crash. Several processes may share it."""

import contextlib
import ctypes
import os
import secrets
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

from fedgym.agents.served import Payload
from fedgym.core.types import Tree
from fedgym.federation.seams import Upload
from fedgym.service import wire
from fedgym.service.storage import Mutex, open_database, transaction
from fedgym.storage.migrations import databases as migrations

DATA = "kind IN ('step', 'correction', 'log')"


class Journal:
    """A list of entries, and the tables of `Decisions` and `JournalledOutbox`.

    The kinds of entry are "team" and "model", as last downloaded; "unsent", the learner's data as
    the last upload left them; "step", "correction" and "log", its data since; "learnt", the rows
    of logs; and "erasures". Each process applies the others' entries, and so all hold the same
    data. With no folder, it is in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.writer, self.last_read = folder, secrets.randbits(62), 0
        if folder and folder.resolve() in _inherited:
            raise RuntimeError(
                f"{folder} was open when this process was forked, and SQLite cannot lock it here: "
                "connect only after the fork, or close the parent's agent before it"
            )
        self._lock = folder and Mutex(folder / "write.lock")
        with self.locked():
            self.connection = open_database(folder and folder / "site.sqlite", migrations.SITE)
        self.execute = self.connection.execute
        _open.add(self)

    def close(self) -> None:
        with contextlib.suppress(OSError), self.locked():  # the last to close checkpoints
            self.connection.close()
        if self._lock:
            self._lock.close()
            self._lock = None
        _open.discard(self)

    def read(self, kind: str) -> list[Tree]:
        query = "SELECT content FROM entries WHERE kind = ? AND upload IS NULL ORDER BY number"
        return [wire.unpack(content) for (content,) in self.execute(query, (kind,))]

    def news(self, everything: bool = False) -> list[tuple[str, float, bytes]]:
        """The kind, time and content of the entries that other processes have added."""
        query = (
            "SELECT number, kind, time, CASE WHEN ? OR writer != ? THEN content END FROM entries "
            "WHERE number > ? AND upload IS NULL AND kind != 'model' ORDER BY number"
        )
        after = 0 if everything else self.last_read
        rows = self.execute(query, (everything, self.writer, after)).fetchall()
        self.last_read = rows[-1][0] if rows else after
        return [(kind, moment, content) for _, kind, moment, content in rows if content]

    def append(self, kind: str, entry: Tree, moment: float | None = None) -> None:
        with self.writing():
            row = kind, wire.pack(entry), time.time() if moment is None else moment, self.writer
            query = "INSERT INTO entries (kind, content, time, writer) VALUES (?, ?, ?, ?)"
            self.execute(query, row)

    def replace(self, **entries: list[Tree]) -> None:
        """Replace the entries of each kind, all in one transaction."""
        with self.writing():
            for kind, listed in entries.items():
                self.execute("DELETE FROM entries WHERE kind = ?", (kind,))
                for entry in listed:
                    self.append(kind, entry)

    def count(self, name: str) -> None:
        """Add 1 to a counter. Call it inside `writing`."""
        query = "INSERT INTO counts VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET n = n + 1"
        self.execute(query, (name,))

    def counts(self) -> dict[str, int]:
        return dict(self.execute("SELECT name, n FROM counts"))

    def undelivered(self, but: frozenset[str] = frozenset()) -> list[Upload[Payload]]:
        query = "SELECT id, content FROM uploads WHERE expires IS NULL AND content NOT NULL"
        rows = self.execute(f"{query} ORDER BY rowid")
        return [Upload(**wire.unpack(content)) for name, content in rows if name not in but]

    def locked(self) -> contextlib.AbstractContextManager[object]:
        """No other process writes or checkpoints meanwhile. See `Database.lock` for why."""
        return self._lock or contextlib.nullcontext()

    @contextlib.contextmanager
    def writing(self, survives_power_cut: bool = True) -> Iterator[None]:
        """A transaction, or a part of the one that is open. Every commit survives a crash."""
        if self.connection.in_transaction:
            yield
            return
        self.execute(f"PRAGMA synchronous = {'FULL' if survives_power_cut else 'NORMAL'}")
        with self.locked(), transaction(self.connection, self.folder):
            yield


_open: weakref.WeakSet[Journal] = weakref.WeakSet()
_inherited: set[Path] = set()


def _never_close_in_child() -> None:
    """A child that closed its copy, as on exit, would delete the parent's write-ahead log."""
    for journal in _open:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(journal.connection))
        _inherited.update([journal.folder.resolve()] if journal.folder else [])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_close_in_child)
