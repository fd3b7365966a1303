"""The server's state folder: sites and their tokens, every upload, and a snapshot of the model."""

import contextlib
import hashlib
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from fedgym.agents.served import Summary, Verdicts
from fedgym.core.types import Tree
from fedgym.service import wire
from fedgym.service.storage import open_database, transaction
from fedgym.service.summaries import oddities
from fedgym.storage.migrations import databases as migrations

FILE = "server.sqlite"
MAX_NAME = 200
BATCH = 64  # uploads that are read at once


class Database:
    """A connection to the server's SQLite file.

    An erased upload keeps its id, so that a retry cannot bring it back. The fact "erasure"
    changes with each erasure, which is how a running server learns of it.

    A token is valid only with the folder's stamp: the ctime of the file `stamp`, which copying
    does not preserve. So a restored folder accepts no token until it is confirmed.

    Attributes:
        lock: Held for every write and checkpoint. Before 3.51.3, SQLite can corrupt a file where
            one connection checkpoints while another writes.
    """

    def __init__(self, folder: Path, create: bool = True) -> None:
        if not create and not (folder / FILE).exists():
            raise ValueError(f"{folder} holds no server state: check --state")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder, self.lock = folder, FileLock(folder / "write.lock")
        with self.lock:
            self.connection = open_database(folder / FILE, migrations.SERVER)
            self.execute, self.close = self.connection.execute, self.connection.close
            (folder / "stamp").open("a").close()
            if self._value("SELECT 1 FROM sites WHERE stamp = 0"):
                with self.writing():
                    self.execute("UPDATE sites SET stamp = ? WHERE stamp = 0", (self.stamp,))

    @property
    def stamp(self) -> int:
        return (self.folder / "stamp").stat().st_ctime_ns

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with self.lock, transaction(self.connection, self.folder):
            yield

    def add_token(self, site: str) -> str:
        if not (site.strip() and site.isprintable() and len(site) <= MAX_NAME):
            raise ValueError(f"a site's name is 1 to {MAX_NAME} printable characters, got {site!r}")
        token = f"fg_{secrets.token_hex(32)}"
        query = "UPDATE sites SET token_hash = ?, stamp = ? WHERE name = ? AND token_hash IS NULL"
        with self.writing():
            self.execute("INSERT OR IGNORE INTO sites (name) VALUES (?)", (site,))
            if not self.execute(query, (_hash(token), self.stamp, site)).rowcount:
                raise ValueError(f"site {site!r} has a token: revoke it to get a new one")
        return token

    def confirm_token(self, site: str) -> None:
        self.check_known(site)
        with self.writing():
            self.execute("UPDATE sites SET stamp = ? WHERE name = ?", (self.stamp, site))

    def revoke_token(self, site: str) -> None:
        """The stamp is renewed, in case an older copy of the database is put back beside it."""
        self.check_known(site)
        with self.writing():
            self.execute("UPDATE sites SET token_hash = NULL WHERE name = ?", (site,))
            old = self.stamp
            (self.folder / "stamp").touch()
            self.execute("UPDATE sites SET stamp = ? WHERE stamp = ?", (self.stamp, old))

    def check_known(self, site: str) -> None:
        if site not in self.sites():
            raise ValueError(f"site must be one of {self.sites()}, got {site!r}")

    def sites(self) -> list[str]:
        return [name for (name,) in self.execute("SELECT name FROM sites")]

    def site_of(self, token: str) -> str:
        site = self._value("SELECT name FROM sites WHERE token_hash = ?", _hash(token))
        if site is None:
            raise PermissionError("the token is wrong or revoked")
        if not self._is_confirmed(site):
            with self.lock:  # another's revocation may be renewing the stamp
                if not self._is_confirmed(site):
                    raise PermissionError(
                        "the server's folder was restored or copied, and may hold revoked tokens: "
                        "its operator must run `fedgym token confirm` for this site"
                    )
        return site

    def status(self) -> dict[str, Tree]:
        query = (
            "SELECT site, count(*), max(time), sum(samples), sum(samples * mean_reward) / sum("
            "samples * (mean_reward IS NOT NULL)), min(lowest_reward), max(highest_reward), "
            "max(largest_input) FROM summaries GROUP BY site"
        )
        rows = self.execute(query).fetchall()
        summaries = {site: Summary(*rest) for site, _, _, *rest in rows}
        empty: Tree = {"samples": 0, "uploads": 0, "last_upload": None, "mean_reward": None}
        sites: dict[str, Tree] = {
            name: empty
            | {"waiting": waiting, "wild": wild, "set_aside": bool(aside), "warnings": []}
            | {"revoked": not token, "confirmed": self._is_confirmed(name)}
            for name, token, waiting, wild, aside in self.execute(
                "SELECT name, token_hash, waiting, wild + held, aside FROM sites ORDER BY name"
            )
        }
        for name, uploads, last, *_ in rows:
            sites[name] |= {
                "samples": summaries[name].samples,
                "uploads": uploads,
                "last_upload": datetime.fromtimestamp(last, UTC).isoformat(timespec="seconds"),
                "mean_reward": summaries[name].mean_reward,
                "warnings": list(oddities(name, summaries)),
            }
        for site in sites.values():
            if site["set_aside"]:
                site["warnings"] += ["its rewards contradict theirs, so it is set aside"]
        counts = "samples", "uploads", "waiting", "wild"
        totals = {key: sum(each[key] for each in sites.values()) for key in counts}
        return {"sites": sites, **totals, "format_version": len(migrations.SERVER)}

    def note_verdicts(self, verdicts: Verdicts) -> None:
        """Store each site's wild samples, and whether it is set aside. Call it inside `writing`."""
        self.execute("UPDATE sites SET wild = 0, aside = 0 WHERE wild OR aside")
        for site in {*verdicts.wild, *verdicts.aside}:
            row = verdicts.wild.get(site, 0), site in verdicts.aside, site
            self.execute("UPDATE sites SET wild = ?, aside = ? WHERE name = ?", row)

    def note_waiting(self, site: str, rows: int, wild: int) -> None:
        """It is only for `status`, so a full disk does not fail a download."""
        row = rows, wild, site
        if not self._value("SELECT 1 FROM sites WHERE waiting = ? AND held = ? AND name = ?", *row):
            with contextlib.suppress(OSError), self.writing():
                self.execute("UPDATE sites SET waiting = ?, held = ? WHERE name = ?", row)

    def fact(self, name: str) -> bytes | None:
        return self._value("SELECT content FROM facts WHERE name = ?", name)

    def set_facts(self, **facts: bytes | None) -> None:
        """Store named values. None removes one."""
        for name, content in facts.items():
            self.execute("DELETE FROM facts WHERE name = ?", (name,))
            if content is not None:
                self.execute("INSERT INTO facts VALUES (?, ?)", (name, content))

    def holds(self, site: str, upload_id: str) -> bool:
        return bool(self._value("SELECT 1 FROM uploads WHERE site = ? AND id = ?", site, upload_id))

    def marked(self, site: str, mark: str) -> list[str]:
        """Up to two ids of the site's uploads that begin with `mark`."""
        query = "SELECT id FROM uploads WHERE site = ? AND id BETWEEN ? AND ? LIMIT 2"
        return [name for (name,) in self.execute(query, (site, mark, f"{mark}~"))]

    def time_of(self, site: str, upload_id: str) -> float | None:
        """When it was first stored, or None if it is erased."""
        query = "SELECT time FROM uploads JOIN summaries USING (number, site)"
        return self._value(f"{query} WHERE site = ? AND id = ?", site, upload_id)

    def erased(self, site: str) -> list[str]:
        query = "SELECT id FROM uploads WHERE site = ? AND length(content) = 0"
        return [name for (name,) in self.execute(query, (site,))]

    def erasures(self, site: str) -> list[tuple[float, float]]:
        query = "SELECT since, until FROM erasures WHERE site = ?"
        return self.execute(query, (site,)).fetchall()

    def is_forgotten(self, site: str, moment: float) -> bool:
        query = "SELECT 1 FROM erasures WHERE site = ? AND ? BETWEEN since AND until"
        return bool(self._value(query, site, moment))

    def store(
        self, site: str, upload_id: str, content: bytes, summary: Summary, moment: float | None
    ) -> int:
        """Store an upload and return its number. Call it inside `writing`."""
        query = "INSERT INTO uploads (site, id, content) VALUES (?, ?, ?)"
        number = self.execute(query, (site, upload_id, content)).lastrowid or 0
        row = number, site, moment or time.time(), True, *summary
        self.execute("INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        return number

    def uploads(self, after: int = 0) -> Iterator[tuple[int, str, Tree]]:
        """The number, the site and the data of each upload that is not erased.

        They are read a few at a time, since an open query would keep `forget` waiting.
        """
        query = "SELECT number, site, content FROM uploads WHERE number > ? AND content != x''"
        while batch := self.execute(f"{query} ORDER BY number LIMIT ?", (after, BATCH)).fetchall():
            for after, site, content in batch:
                yield after, site, wire.unpack(content)["data"]

    def _is_confirmed(self, site: str) -> bool:
        return self._value("SELECT stamp FROM sites WHERE name = ?", site) == self.stamp

    def _value(self, query: str, *values: str | float) -> Tree:
        return next(iter(self.execute(query, values).fetchall()), (None,))[0]


def _hash(token: str) -> str:
    """Tokens are 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()
