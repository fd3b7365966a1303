"""The algorithm's server, made durable."""

import contextlib
import copy
import logging
import time
import uuid
from pathlib import Path
from typing import cast

import filelock
import numpy as np

from fedgym.agents.served import SiteServer
from fedgym.core.types import Tree
from fedgym.service import admin, wire
from fedgym.service.compatibility import team_in
from fedgym.service.config import Config
from fedgym.service.database import FILE, Database
from fedgym.service.description import Description, describe
from fedgym.storage import state
from fedgym.storage.migrations.databases import restore_version_1

log = logging.getLogger("fedgym.server")

# A snapshot is due when a restart would spend this long, and this many snapshots' time, planning.
REPLAY_SECONDS, REPLAY_SHARE = 0.25, 10
MAX_SNAPSHOT = 900 * 2**20  # bytes, under SQLite's limit


class Misdirected(ValueError):
    """A message for a server with another state folder."""


class DurableServer:
    """An upload is on disk before its reply leaves. The model is a snapshot and the uploads since.

    One thread calls its methods, but any may call `welcome`.

    Attributes:
        epoch: A restart or an erasure begins a new one. Within one, no upload is lost, and a
            model follows from earlier ones by updates.
        erasure: The id of the last erasure that the model reflects.
    """

    server: SiteServer
    epoch: str
    erasure: bytes | None
    _replay_seconds: float
    _snapshot_seconds: float

    def __init__(self, config: Config, folder: Path) -> None:
        if not (folder / FILE).exists():
            config.sharing_least().build()  # a bad file must leave no folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.ExitStack() as opened:
            lock = filelock.FileLock(folder / "server.lock", timeout=0, thread_local=False)
            try:
                opened.enter_context(lock)
            except filelock.Timeout:
                raise ValueError(f"{folder} is in use by another server") from None
            self.database = opened.enter_context(contextlib.closing(Database(folder)))
            self.team, self.id = team_in(self.database, config)
            self.config, self.limit = config, self.team.upload_rules.limit
            self._load()
            self._opened = opened.pop_all()

    def close(self) -> None:
        with self._opened:
            self._snapshot()

    def welcome(self, site: str) -> Description:
        join = self.config.arguments.get("download_on_join", True) and self.server.samples
        own = {"id": self.id, "site": site, "upload_limit": self.limit, "join": bool(join)}
        return describe(self.team) | own

    def catch_up(self) -> None:
        """Make the model again, if uploads were erased."""
        if self.database.fact("erasure") != self.erasure:
            log.info("uploads were erased: the model is made again from the rest")
            self._load()

    def reconcile(self, site: str, message: Tree) -> Tree:
        """Erase what the site knows to be erased, and tell it what it may have missed."""
        lists = [self._addressed_here(message).get(key) for key in ("delivered", "erased", "marks")]
        if not all(isinstance(each, list | tuple) and all(map(_is_id, each)) for each in lists):
            raise ValueError("delivered, erased and marks must be lists of ids")
        ids, erased, marks = cast(list[list[str]], lists)
        with self.database.writing():
            came_back = admin.erase(self.database, site, erased)
        if came_back:
            admin.scrub(self.database)
        self.catch_up()
        missing = [name for name in ids if not self.database.holds(site, name)]
        reply = {"epoch": self.epoch, "missing": missing, "erased": self.database.erased(site)}
        schema = self.team.task.schema and self.team.task.schema.to_json()
        return reply | {
            "erasures": self.database.erasures(site),
            "marked": [name for mark in marks for name in self.database.marked(site, mark)],
            "now": time.time(),
            "schema": schema,
        }

    def exchange(self, site: str, message: Tree) -> Tree:
        """Store an upload once, and reply with the model; None if the site must reconcile."""
        self.catch_up()
        if self._addressed_here(message).get("epoch") != (epoch := self.epoch):
            return None
        stored_at = None
        if message.get("data") is not None:
            if not (_is_id(message.get("id")) and isinstance(message.get("time", 0.0), float)):
                raise ValueError("id must be 1 to 64 ASCII characters, and time a number")
            if not self.database.holds(site, message["id"]):
                self._receive(site, message)
            stored_at = self.database.time_of(site, message["id"])
        match message.get("waiting"):
            case (int(rows), int(wild)) if 0 <= min(rows, wild) <= max(rows, wild) < 2**53:
                self.database.note_waiting(site, rows, wild)
        holds = message.get("holds") if epoch == self.epoch else None
        return {"delta": self.server.delta(site, holds), "time": stored_at}

    def _receive(self, site: str, message: Tree) -> None:
        name, data = message["id"], message["data"]
        moment = max(0.0, min(message["time"], time.time())) if "time" in message else None
        if moment is not None and self.database.is_forgotten(site, moment):
            with self.database.writing():
                admin.erase(self.database, site, [name])
            return
        self.team.upload_rules.check(data)
        trial, start = copy.copy(self.server), time.monotonic()
        try:
            with np.errstate(over="raise", invalid="raise"):
                trial.add(site, data)
        except ArithmeticError as error:
            raise ValueError(f"no finite model fits this upload: {error}") from error
        content = wire.pack({"id": name, "data": data})
        with self.database.writing():
            self._last = self.database.store(site, name, content, data.summary(), moment)
            self.database.note_verdicts(trial.verdicts())
        self.server = trial  # only now that it is on disk
        self.server.model("")  # the deep server trains only when a model is asked for
        self._replay_seconds += time.monotonic() - start
        self.catch_up()
        if self._replay_seconds > max(REPLAY_SECONDS, REPLAY_SHARE * self._snapshot_seconds):
            self._snapshot()

    def _load(self) -> None:
        """Rebuild the model from the snapshot and the later uploads, and then swap it in."""
        erasure, start = self.database.fact("erasure"), time.monotonic()
        server, saved = cast(SiteServer, self.team.new_aggregator()), 0
        if content := self.database.fact("snapshot"):
            snapshot = wire.unpack(content)
            state.restore(server, self.team.upgraded(snapshot["server"]))
            saved = snapshot["last"]
        last = saved
        if policy := self.database.fact("policy"):
            last = restore_version_1(server, wire.unpack(policy), self.database.uploads())
        for number, site, data in self.database.uploads(last):
            server.add(site, self.team.upgraded(data))
            server.model("")
            last = number
        with self.database.writing():
            self.database.note_verdicts(server.verdicts())
        self.server, self.epoch, self._last = server, uuid.uuid4().hex[:12], last
        self.erasure = erasure  # last, since until then other threads must not serve the model
        self._replay_seconds = 0.0 if last == saved else time.monotonic() - start
        self._snapshot_seconds = 0.0
        self._snapshot()

    def _snapshot(self) -> None:
        """Store the server's state. That only speeds up a restart, so a failure is just logged."""
        if not self._replay_seconds:
            return
        start = time.monotonic()
        content = wire.pack_quickly({"last": self._last, "server": state.snapshot(self.server)})
        try:
            with self.database.writing():
                if len(content) < MAX_SNAPSHOT and self.database.fact("erasure") == self.erasure:
                    self.database.set_facts(snapshot=content, policy=None)
        except OSError as error:
            log.error("no snapshot was made: %s", error)
        self._replay_seconds, self._snapshot_seconds = 0.0, time.monotonic() - start

    def _addressed_here(self, message: Tree) -> dict[str, Tree]:
        if not isinstance(message, dict) or message.get("server") != self.id:
            raise Misdirected("this message is for a server with another state folder")
        return message


def _is_id(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and 0 < len(name) <= 64
