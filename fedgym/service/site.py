"""An agent whose server is on another machine."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import warnings
from collections.abc import Iterator
from multiprocessing.util import Finalize
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from fedgym.agents.base import Agent
from fedgym.agents.served import ServedTeam, SiteLearner
from fedgym.core import checks
from fedgym.core.files import PathLike
from fedgym.core.types import Action, Array, Observation
from fedgym.federation.privacy import system_noise, warn_of_waiting
from fedgym.federation.seams import Step
from fedgym.service.connection import Connection
from fedgym.service.decisions import Decision, Decisions, Retention
from fedgym.service.description import Description
from fedgym.service.journal import Journal
from fedgym.service.link import HttpLink
from fedgym.service.outbox import JournalledOutbox
from fedgym.service.uploader import Uploader
from fedgym.storage import state

if TYPE_CHECKING:
    from fedgym.data.logs.log import Log

log = logging.getLogger("fedgym.site")


class RemoteAgent(Agent):
    """The same client as in one process, with an uploader for a link and an outbox on disk.

    Attributes:
        site: The name that the token belongs to.
        algorithm: The server's team, which holds the settings and no data.
    """

    why_no_network = "it already talks over a real one"

    def __init__(
        self, algorithm: ServedTeam, about: Description, connection: Connection, journal: Journal,
        retention: Retention, seed: int | None, index: int, background: bool, refresh: float | None,
    ) -> None:  # fmt: skip
        self.takes_any_actions = algorithm.takes_any_actions
        super().__init__(algorithm.task, 1, seed)
        if algorithm.promise.privacy:
            checks.require("opendp", "privacy")
        algorithm.noise_source, algorithm.learnt = system_noise, self.learnt
        self.algorithm, self.site, self.background = algorithm, about["site"], background
        self.encoder, self.looks_ahead = algorithm.encoder, algorithm.looks_ahead
        self.reward_limits = algorithm.reward_limits
        self.connection, self.journal = connection, journal
        self.decisions = Decisions(journal, retention)
        self.closed, self._pid = False, os.getpid()

        self.uploader = Uploader(HttpLink(connection, about["id"]), self.traffic, refresh)
        self.client = algorithm.new_client(self.uploader, index, self.seed)
        self.learner = cast(SiteLearner, self.client.learner)
        rules, limit = algorithm.upload_rules, about["upload_limit"]
        self.outbox = JournalledOutbox(self.learner, rules, journal, retention, limit)
        self.client.outbox = self.outbox
        self._recover()
        self.uploader.start(self.client, self.outbox)
        self._when_collected = Finalize(self, self.uploader.abandon)

    def __repr__(self) -> str:
        return f"RemoteAgent(site={self.site!r}, url={self.connection.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.close()
        finally:
            if self.journal.folder:  # nothing is lost, and the next `connect` needs the folder
                self._release()

    @property
    def unsent(self) -> int:
        """The samples that the server has not acknowledged."""
        with self._lock():
            return self.outbox.undelivered

    @property
    def pending(self) -> int:
        """The decisions that wait for a reward."""
        with self._while_open():
            return self.decisions.pending

    def decide(self, row: Observation, action_mask: ArrayLike | None = None) -> Decision:
        """Choose an action for a bandit, and keep the decision until its `reward` comes.

        Args:
            row: A dict or a Series, if the server has a schema; or any observation.
            action_mask: Which actions are allowed.
        """
        if self.looks_ahead:
            raise ValueError("decide is for bandits: in an MDP use act and observe, step by step")
        batch, x, legal = self._read_batch(row, action_mask)
        if len(x) != 1:
            raise ValueError(f"decide takes one row, got a batch of shape {batch}")
        with self._while_open():
            chances = self._probabilities(0, x, legal, None)[0]
            place = self.learner.act(x[0], None if legal is None else legal[0])
            allowed = np.ones(len(chances), bool) if legal is None else legal[0]
            key = self.decisions.add(x[0], allowed, place, chance := float(chances[place]))
        action, schema = place + self.encoder.first_action, self.task.schema
        return Decision(key, action, schema.label.values[place] if schema else action, chance)

    def reward(self, decision_id: str, reward: float) -> None:
        """Learn how a decision turned out. A second reward for it, or a late one, is refused.

        Args:
            decision_id: The `id` of what `decide` returned.
            reward: What its action paid.
        """
        if isinstance(decision_id, Decision):
            raise ValueError("reward takes the id of a decision: pass decision.id")
        reward = self._checked_reward(reward)
        with self._while_open():
            with self.journal.writing():
                x, action = self.decisions.settle(decision_id, reward)
                step = Step(x, action, reward, None, None, True, False)
                self.journal.append("step", (0, *step))
            self._learn(step)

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
            self._rewarded()  # which notes them as learnt
            new = logged.new_steps(self, log, self.algorithm.log_horizon)
            with self._all_or_nothing(self.learner.unsent, self.learnt):
                new.note_learnt(self)
                self.learner.keep_log(new.by_agent[0])
                self.outbox.note_unsent()
                self._save_learnt()
            self.client.exchange()
            if not self.background:
                self.uploader.wait()
            warn_of_waiting(self.learner.n_unsent)
        return self

    def log(self) -> Log:
        """The rewarded decisions that have not expired, as for `fedgym.evaluate`."""
        with self._while_open():
            if (log := self._rewarded()) is None:
                raise ValueError("no decision has had its reward, or all of those have expired")
            with contextlib.suppress(OSError):  # a full disk must not withhold the log
                self._save_learnt()
        return log

    def sync(self) -> None:
        """Exchange now, and wait for the new model. If that fails it raises, and keeps the data."""
        with self._while_open():
            self.client.exchange()
            self._raise_if(self.uploader.wait())

    def close(self) -> int:
        """Upload what is left. If that fails it raises, keeps the data, and can be called again.

        It returns, and warns of, the number of rows that stay: too few to be sent, or refused.
        """
        with self._lock():
            if self.closed:
                return 0
            self.closed = True  # now, or other threads could add rewards while this one waits
            try:
                self._raise_if(self.uploader.flush())
            except BaseException:
                self.closed = False
                raise
            stayed, folder = self.unsent, self.journal.folder
        self._release()
        if stayed:
            fate = f"wait in {folder}" if folder else "are dropped, since there is no state folder"
            cause = "were refused" if self.outbox.refused else "are too few to be sent"
            warnings.warn(
                f"{stayed:,} rows stayed at the site: they {cause}, and {fate}", stacklevel=2
            )
        return stayed

    def save(self, path: PathLike) -> None:
        raise ValueError("the server keeps a connected agent's model: pass state= to connect")

    def _recover(self) -> None:
        """Take up what the journal holds."""
        learner, read = self.learner, self.journal.read
        for part, kind in ((learner.unsent, "unsent"), (self.learnt, "learnt")):
            for stored in read(kind):
                state.restore(part, self.algorithm.upgraded(stored))
        for model in read("model") or [learner.model]:
            learner.download(self.algorithm.upgraded(model))
        for learner.step, *step in read("step"):
            learner.observe(Step(*step))
        learner.reset()
        waiting = self.outbox.waiting
        waiting[:] = [each._replace(data=self.algorithm.upgraded(each.data)) for each in waiting]
        self._saved_ids = self.learnt.ids

    def _save_learnt(self) -> None:
        if self.learnt.ids is not self._saved_ids:
            self.journal.replace(learnt=[state.snapshot(self.learnt)])
            self._saved_ids = self.learnt.ids

    @contextlib.contextmanager
    def _all_or_nothing(self, *parts: object) -> Iterator[None]:
        """One transaction of the journal, whose failure also leaves these parts as they were."""
        before = state.own_copy(state.snapshot(list(parts)))
        try:
            with self.journal.writing():
                yield
        except OSError:
            state.restore(list(parts), before)
            raise

    def _rewarded(self) -> Log | None:
        """They are noted as learnt, so that `fit` and `evaluate` know them after they expire."""
        from fedgym.agents.logged import marks_of
        from fedgym.data.logs.log import Log  # which loads pandas
        from fedgym.data.logs.steps import rounds_of

        if not (rows := self.decisions.rewarded()):
            return None
        keys, x, actions, rewards, chances, legal = zip(*rows, strict=True)
        masks = np.array([np.frombuffer(each, bool) for each in legal])
        observations = self.encoder.decode(np.array([np.frombuffer(each) for each in x]), masks)
        ids = np.array([[int(key[:16], 16)] * 2 for key in keys], np.uint64)
        columns = np.add(actions, self.encoder.first_action), np.array(rewards), np.array(chances)
        log = Log(observations, *columns, masks=masks, schema=self.task.schema, ids=ids)
        if (fresh := ~np.isin(ids[:, 0], self.learnt.ids)).any():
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
                "fedgym.connect in each process, after the fork, with a state folder of its own"
            )
        return self.uploader.lock

    @contextlib.contextmanager
    def _while_open(self) -> Iterator[None]:
        with self._lock():
            if self.closed:
                raise ValueError("this agent is closed: connect again")
            yield

    def _release(self) -> None:
        with self._lock():
            self.closed = True
            self._when_collected.cancel()
            self.uploader.stop()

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
            self._save_learnt()  # under privacy, `run` has noted its table's rows
            # A step that will be refused must not reach the journal.
            self.journal.append("step", (self.learner.step_at(step.x), *step))
            self._learn(step)

    def _learn(self, step: Step) -> None:
        """The step is in the journal, so no failure from here on may look as if it were not."""
        trouble, awaited = self.uploader.trouble, bool(self.outbox.waiting)
        try:
            self.client.observe(step)
        except OSError as error:
            return log.warning("%s. The exchange is put off", error)
        if self.outbox.waiting and not awaited and not self.background:
            trouble = self.uploader.wait(self.connection.timeout)
        if isinstance(trouble, PermissionError) and not self.background:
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
