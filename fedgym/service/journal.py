"""What a site has not yet delivered, kept where its own crash cannot lose it."""

from collections.abc import Iterable
from pathlib import Path

from fedgym.core.codec import Tree
from fedgym.service import wire
from fedgym.service.storage import open_database

FILE, VERSION = "site.sqlite", 1
SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    content BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS by_kind ON entries (kind);
"""


class Journal:
    """Lists of entries by kind. With no folder it keeps nothing.

    The kinds are "team" and "policy", as last downloaded; "step", observed and in no upload
    yet; and "upload", which has its id and may or may not have arrived.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.connection = folder and open_database(folder / FILE, SCHEMA, VERSION, alone=True)

    def read(self, kind: str) -> list[Tree]:
        query = "SELECT content FROM entries WHERE kind = ? ORDER BY number"
        rows = self.connection.execute(query, (kind,)) if self.connection else ()
        return [wire.decode(content) for (content,) in rows]

    def append(self, kind: str, entry: Tree) -> None:
        """It survives the process at once, and a power cut after the next `replace`."""
        self._write("NORMAL", {}, {kind: [entry]})

    def replace(self, **entries: list[Tree]) -> None:
        """All these lists, or none of them."""
        self._write("FULL", entries, entries)

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None

    def _write(
        self, synchronous: str, removed: Iterable[str], added: dict[str, list[Tree]]
    ) -> None:
        if not self.connection:
            return
        rows = [(kind, wire.encode(entry)) for kind, entries in added.items() for entry in entries]
        self.connection.execute(f"PRAGMA synchronous = {synchronous}")
        with self.connection:
            self.connection.executemany("DELETE FROM entries WHERE kind = ?", zip(removed))
            self.connection.executemany("INSERT INTO entries (kind, content) VALUES (?, ?)", rows)
