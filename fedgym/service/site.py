"""An agent whose server is on another machine."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.util import Finalize
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from fedgym.agents.base import Agent, Member
from fedgym.agents.served import ServedTeam, SiteLearner
from fedgym.core import checks
from fedgym.core.files import PathLike
from fedgym.core.observations import Encoder
from fedgym.core.randomness import resolve_seed
from fedgym.core.task import Task
from fedgym.core.types import Action, Array, Observation, Unchecked
from fedgym.data.learnt import LearntRows
from fedgym.data.tables.spellings import spelt
from fedgym.federation.privacy import warn_of_waiting
from fedgym.federation.seams import Step
from fedgym.federation.traffic import Traffic
from fedgym.service.choosing import Choice, one_action, top_items
from fedgym.service.connection import Connection
from fedgym.service.decisions import Decision, Decisions, Name, Ranking, Retention, TooLate
from fedgym.service.description import Description
from fedgym.service.journal import Journal
from fedgym.service.link import HttpLink
from fedgym.service.replica import Replica
from fedgym.service.uploader import Uploader

if TYPE_CHECKING:
    from fedgym.data.logs.log import Log

log = logging.getLogger("fedgym.site")

LATE = ""  # the key of the count of late rewards; other keys are columns' names
SWEEP_EVERY = 0.02  # seconds, at least, between two looks for unanswered decisions


class RemoteAgent(Agent):
    """The same client as in one process, with an uploader for a link and an outbox on disk.

    Attributes:
        site: The name that the token belongs to.
    """

    why_no_network = "it already talks over a real one"

    def __init__(
        self, algorithm: ServedTeam, about: Description, connection: Connection, journal: Journal,
        retention: Retention, seed: int | None, index: int, background: bool, refresh: float | None,
    ) -> None:  # fmt: skip
        self.seed, self.n_agents, self._members = resolve_seed(seed), 1, [Member(self, 0)]
        self.traffic, self.learnt = Traffic(), LearntRows()
        if algorithm.promise.privacy:
            checks.require("opendp", "privacy")
        self.site, self.background = about["site"], background
        self.looks_ahead = algorithm.looks_ahead
        self.connection, self.journal = connection, journal
        self.decisions = Decisions(journal, retention)
        self.closed, self._pid, self._next_sweep = False, os.getpid(), 0.0

        self.uploader = Uploader(HttpLink(connection, about["id"]), self.traffic, refresh)
        self.client = Replica(journal, self.decisions, self.uploader, self.learnt, index, self.seed)
        self.uploader.start(self.client)
        self._when_collected = Finalize(self, self.uploader.abandon)

    @property
    def algorithm(self) -> ServedTeam:
        """The team that the server described, with its settings and no data."""
        return self.client.team

    @property
    def task(self) -> Task:  # type: ignore[override]
        return self.algorithm.task

    @property
    def encoder(self) -> Encoder:  # type: ignore[override]
        return self.algorithm.encoder

    @property
    def reward_limits(self) -> tuple[float, float] | None:  # type: ignore[override]
        return self.algorithm.reward_limits

    @property
    def learner(self) -> SiteLearner:
        return self.client.learner

    def __repr__(self) -> str:
        return f"RemoteAgent(site={self.site!r}, url={self.connection.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.close()
        finally:
            if self.journal.folder:  # nothing is lost, and the next `connect` needs the folder
                self.release()

    @property
    def unsent(self) -> int:
        """The samples that the server has not acknowledged."""
        with self._lock():
            if not self.closed:
                self.client.catch_up()
            return self.client.outbox.undelivered

    @property
    def pending(self) -> int:
        """The decisions that wait for a reward."""
        with self._while_open():
            self._sweep()
            return self.decisions.pending

    @property
    def version(self) -> int:
        """The version of the server's model that this site holds."""
        return int(self.learner.model.version)

    @property
    def late(self) -> int:
        """The rewards that were refused since their decisions had got the `default_reward`."""
        with self._while_open():
            return self.journal.counts().get(LATE, 0)

    @property
    def unknown(self) -> dict[str, int]:
        """For each column, how many decisions had a value that the schema did not cover."""
        with self._while_open():
            return {name: n for name, n in self.journal.counts().items() if name}

    def decide(self, row: Observation, action_mask: ArrayLike | None = None) -> Decision:
        """Choose an action for a bandit, and keep the decision until its `reward` comes.

        Args:
            row: A dict or a Series, if the server has a schema; or any observation.
            action_mask: Which actions are allowed.
        """
        if self.looks_ahead:
            raise ValueError("decide is for bandits: in an MDP use act and observe, step by step")
        if self.task.schema and isinstance(row, Mapping):  # a list in a cell is no batch here
            row = {name: _as_one_cell(cell) for name, cell in row.items()}

        def choose() -> Choice:
            if (schema := self.task.schema) and schema.items is not None:
                raise ValueError("this server's schema has items, and no actions: use rank")
            batch, x, legal = self._read_batch(row, action_mask)
            if len(x) != 1:
                raise ValueError(f"decide takes one row, got a batch of shape {batch}")
            return one_action(self.learner, self.encoder, row, x[0], legal)

        return Decision(*self._decided(choose))

    def rank(
        self, row: Mapping[str, object], items: Sequence[Mapping[str, object]], k: int = 1
    ) -> Ranking:
        """Choose which of some candidates to show, and keep each until its `reward` comes.

        Args:
            row: The context, with a value for each of the schema's columns.
            items: From 1 to 10,000 dicts, each with an "id" and the columns of the schema's items.
            k: How many to show. If there are fewer, all are shown.
        """
        return Ranking(*self._decided(lambda: top_items(self.learner, self.encoder, row, items, k)))

    def reward(self, decision_id: str, reward: float, item: Name | None = None) -> None:
        """Learn how a decision turned out. A second reward for it, or a late one, is refused.

        Args:
            decision_id: The `id` of what `decide` or `rank` returned.
            reward: What its action paid.
            item: Which of a ranking's items that was, by its id.
        """
        if isinstance(decision_id, Decision | Ranking):
            raise ValueError("reward takes the id of a decision: pass decision.id")
        reward = self._checked_reward(reward)
        with self._while_open():
            try:
                self.client.settle(lambda: self.decisions.answer(str(decision_id), item, reward))
            except TooLate:
                with self.journal.writing():
                    self.journal.count(LATE)
                raise
            self._talk_if_due()

    def fit(self, log: Log) -> Self:
        """Learn from a log of this site's rows, in one exchange. It returns itself."""
        from fedgym.agents import logged
        from fedgym.data.logs.steps import site_codes  # which loads pandas

        if self.algorithm.has_own_models and site_codes(log).any():
            raise ValueError(
                "the log has several sites, and the server keeps a model for each: fit only the "
                f"rows of {self.site!r} here"
            )
        with self._while_open():
            with self.journal.locked():
                self.client.catch_up()
                self._rewarded()  # which notes them as learnt
                new = logged.new_steps(self, log, self.algorithm.log_horizon)
                before = self.learnt.ids, self.learnt.prints
                new.note_learnt(self)
                try:
                    with self.journal.writing():
                        self.journal.append("log", tuple(new.by_agent[0]))
                        self.client.save_learnt()
                except OSError:
                    self.learnt.ids, self.learnt.prints = before
                    raise
                self.client.take("log", time.time(), new.by_agent[0])
            self.client.exchange()
            if not self.background:
                self.uploader.wait()
            warn_of_waiting(self.learner.n_unsent)
        return self

    def log(self) -> Log:
        """The decisions that have a reward and are still kept, as for `fedgym.evaluate`."""
        with self._while_open(), self.journal.locked():
            self._sweep(talk=False)
            self.client.catch_up()
            if (log := self._rewarded()) is None:
                raise ValueError("no decision has had its reward, or all of those have expired")
            with contextlib.suppress(OSError):  # a full disk must not withhold the log
                self.client.save_learnt()
        return log

    def sync(self) -> None:
        """Exchange now, and wait for the new model. If that fails it raises, and keeps the data."""
        with self._while_open():
            self._sweep(talk=False)
            self.client.outbox.gather()
            self.client.exchange()
            self._raise_if(self.uploader.wait())

    def close(self) -> int:
        """Upload what is left. If that fails it raises, keeps the data, and can be called again.

        It returns the number of rows that stay, and warns unless they just wait in `state`.
        """
        with self._lock():
            if self.closed:
                return 0
            self.closed = True  # now, or other threads could add rewards while this one waits
            try:
                self._sweep(talk=False)
                self._raise_if(self.uploader.flush())
            except BaseException:
                self.closed = False
                raise
            stayed, folder = self.unsent, self.journal.folder
        self.release()
        if stayed and (self.client.outbox.refused or not folder):
            fate = f"wait in {folder}" if folder else "are dropped, since there is no state folder"
            cause = "were refused" if self.client.outbox.refused else "are too few to be sent"
            warnings.warn(
                f"{stayed:,} rows stayed at the site: they {cause}, and {fate}", stacklevel=2
            )
        return stayed

    def save(self, path: PathLike) -> None:
        raise ValueError("the server keeps a connected agent's model: pass state= to connect")

    def release(self) -> None:
        """Stop without delivering. All that a `state` folder holds stays there."""
        with self._lock():
            self.closed = True
            self._when_collected.cancel()
            self.uploader.stop()

    def _decided(self, choose: Callable[[], Choice]) -> tuple[Unchecked, ...]:
        """A choice's fields, with its id, model version and time, once it is in the journal."""
        with self._while_open():
            self.client.catch_up()
            if time.monotonic() >= self._next_sweep:
                self._sweep()
            while True:
                team, version, choice = self.algorithm, self.version, choose()
                with self.journal.writing(survives_power_cut=False):
                    self.client.catch_up()
                    if team is self.algorithm:  # else the schema may just have grown
                        now = time.time()
                        key = self.decisions.add(choice.shown, choice.unknown, version, now)
                        return key, *choice.fields, version, now

    def _sweep(self, talk: bool = True) -> None:
        self._next_sweep = time.monotonic() + SWEEP_EVERY
        if self.client.sweep() and talk:
            self._talk_if_due(wait=False)

    def _rewarded(self) -> Log | None:
        """The rewarded decisions. They are marked as learnt, for `fit` and `evaluate` to check."""
        from fedgym.agents.logged import marks_of
        from fedgym.data.logs.steps import rounds_of
        from fedgym.service.logs import log_of

        log = log_of(self.decisions.rewarded(), self.encoder)
        if log and (fresh := ~np.isin(log.ids[:, 0], self.learnt.ids)).any():
            self.learnt.add(*marks_of(self, new := log[fresh], rounds_of(new, self.encoder)))
        return log

    def _start(self, server_has_model: bool) -> None:
        """A new site downloads now, since `act` must not wait."""
        with self._lock():
            if (server_has_model and not self.learner.has_learnt) or not self.client.joined:
                self.client.refresh()
                self.uploader.wait(self.connection.timeout)
            if self.background or self.uploader.refresh < math.inf:
                self.uploader.wake()

    def _lock(self) -> threading.Condition:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "this agent was connected before a fork, and belongs to the parent process. Call "
                "fedgym.connect in each process, after the fork. They may share a state folder"
            )
        return self.uploader.lock

    @contextlib.contextmanager
    def _while_open(self) -> Iterator[None]:
        with self._lock():
            if self.closed:
                raise ValueError("this agent is closed: connect again")
            yield

    def _raise_if(self, trouble: Exception | None) -> None:
        if trouble:
            folder = self.journal.folder
            kept = f"in {folder} for the next connect" if folder else "in memory only"
            kinds = (PermissionError, ConnectionError, OSError, ValueError, Exception)
            raise next(kind for kind in kinds if isinstance(trouble, kind))(
                f"{self.unsent:,} samples were not delivered, and are kept {kept}: {trouble}"
            )

    def _act(self, index: int, x: Array, legal: Array | None) -> Action:
        with self._lock():
            return self.learner.act(x, legal)

    def _observe(self, index: int, step: Step) -> None:
        with self._while_open():
            with self.journal.locked():
                self.client.catch_up()
                self.client.save_learnt()  # under privacy, `run` has noted its table's rows
                if len(step.x) != len(self.encoder.sizes):
                    raise ValueError("the server's schema has just grown: observe this step again")
                # A step that will be refused must not reach the journal.
                self.journal.append("step", entry := (self.learner.step_at(step.x), *step))
                self.client.take("step", time.time(), entry)
            self._talk_if_due()

    def _talk_if_due(self, wait: bool = True) -> None:
        """Exchange if the trigger fires. The data are stored, so an outage is only logged."""
        trouble, awaited = self.uploader.trouble, bool(self.client.outbox.waiting)
        try:
            self.client.talk_if_due()
        except OSError as error:
            return log.warning("%s. The exchange is put off", error)
        if self.background or not wait:
            return
        if self.client.outbox.waiting and not awaited:
            trouble = self.uploader.wait(self.connection.timeout)
        if isinstance(trouble, PermissionError):
            raise PermissionError(f"{trouble}. This step is kept with the others")

    def _reset(self, index: int) -> None:
        with self._lock():
            self.client.reset()

    def _greedy(self, index: int | None, x: Array, steps: Array, legal: Array | None) -> Array:
        with self._lock():
            return self.learner.greedy(x, steps, legal)

    def _probabilities(self, index: int, x: Array, legal: Array | None, step: int | None) -> Array:
        with self._lock():
            return self.learner.probabilities(x, legal, step)

    @property
    def _counts_steps(self) -> bool:
        return self.algorithm._counts_steps


def _as_one_cell(cell: Unchecked) -> Unchecked:
    return spelt(cell) if isinstance(cell, list | tuple | dict) else cell
