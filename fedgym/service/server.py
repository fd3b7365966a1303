"""The algorithm's server, made durable."""

import copy
import itertools
import uuid
from pathlib import Path
from typing import cast

import numpy as np

from fedgym import registry
from fedgym.agents import state
from fedgym.agents.federation.link import Upload
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.federation import Federation
from fedgym.core.codec import Tree
from fedgym.core.task import Task
from fedgym.service import wire
from fedgym.service.config import Config
from fedgym.service.database import Database
from fedgym.service.storage import open_database

# Stored data and policies rest on these. The other arguments may change at a restart.
FIXED = ("functions", "discount", "ridge", "seed")
MERGED_AT_ONCE = 1024


class DurableServer:
    def __init__(self, config: Config, folder: Path) -> None:
        cls = cast(type[Federation], registry.agent_class(config.agent))
        self.team = cls(config.task, **config.arguments)  # a bad file must leave no folder
        self.lock = open_database(folder / "server.lock", "", 1, alone=True)
        self.database = Database(folder)
        if stored := self.database.fact("team"):
            first = wire.decode(stored)
            _check_same(first, config, folder)
            kept = {key: first["arguments"][key] for key in FIXED if key in first["arguments"]}
            self.team = cls(config.task, **config.arguments | kept)
            state.restore(self.team.functions, first["functions"])
        else:
            first = wire.describe(self.team) | {"problem": config.problem, "id": uuid.uuid4().hex}
            self.database.set_fact("team", wire.encode(first))
        self.id, self.limit = first["id"], wire.upload_limit(self.team.space)

        self.server = self.team.server
        self.download = self.database.fact("policy") or wire.encode(self.server.policy)
        self.server.policy = wire.decode(self.download)
        uploads = (wire.decode(content)["data"] for content in self.database.uploads())
        while batch := list(itertools.islice(uploads, MERGED_AT_ONCE)):
            self.server.memory = self.server.memory.add("all", *batch)

    def welcome(self, site: str) -> bytes:
        about = {"id": self.id, "site": site, "upload_limit": self.limit}
        return wire.encode(wire.describe(self.team) | about)

    def exchange(self, site: str, content: bytes) -> bytes:
        """The download for an upload. A retry, or a ValueError, changes nothing."""
        upload, samples = self._opened(content)
        if not self.database.holds(site, upload.id):
            trial = copy.copy(self.server)  # it takes the server's place once it is on disk
            try:
                with np.errstate(over="raise", invalid="raise"):
                    trial.receive(site, upload)
            except ArithmeticError as error:
                raise ValueError(f"no finite model fits this upload: {error}") from error
            download = wire.encode(trial.reply(site, held_version=0))
            self.database.store(site, upload.id, content, samples, download)
            self.server, self.download = trial, download
        return self.download

    def _opened(self, content: bytes) -> tuple[Upload[Data], int]:
        match wire.decode(content):
            case {"id": str(upload_id), "server": str(server), "data": data}:
                if server != self.id:
                    raise ValueError("this upload is for a server with another state folder")
                if not (upload_id.isascii() and 0 < len(upload_id) <= 64):
                    raise ValueError("id must be 1 to 64 ASCII characters")
                wire.check_upload(data, self.team.space)
                return Upload(upload_id, data), data.samples
        raise ValueError("an upload must be a dict of id, server and data")


def _check_same(first: dict[str, Tree], config: Config, folder: Path) -> None:
    def plain(task: Task) -> tuple[object, ...]:
        return task.observation_space, task.action_space, task.horizon

    given = {"functions": "linear", "discount": None} | config.arguments
    pairs = {
        "agent": (first["agent"], config.agent),
        "env or task": (first["problem"], config.problem),
        "spaces": (plain(first["task"]), plain(config.task)),
    } | {
        k: (first["arguments"][k], given[k])
        for k in FIXED
        if k in given and k in first["arguments"]
    }
    for name, (then, now) in pairs.items():
        if then != now:
            raise ValueError(
                f"{folder} belongs to a different task: its {name} is {then!r}, and the file says "
                f"{now!r}. Restore the file, or use a new state folder"
            )
