"""An agent whose server is on another machine."""

from __future__ import annotations

import contextlib
import datetime
import logging
import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from fedgym.agents.base import Agent, Step
from fedgym.agents.federation.privacy import Privacy, system_noise
from fedgym.agents.fitted.gates import warn_of_waiting
from fedgym.agents.fitted.protection import Protection
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.codec import Tree
from fedgym.core.files import PathLike, as_path
from fedgym.core.types import Observation
from fedgym.service import description
from fedgym.service.connection import Connection, Outage
from fedgym.service.courier import Courier
from fedgym.service.decisions import Decision, Decisions
from fedgym.service.journal import Journal
from fedgym.service.link import HttpLink
from fedgym.service.outbox import JournalledOutbox

if TYPE_CHECKING:
    from fedgym.core.logs.log import Log

log = logging.getLogger("fedgym.site")

Seconds = float | datetime.timedelta
WEEK = 7 * 24 * 3600


def connect(
    url: str,
    token: str,
    *,
    seed: int | None = None,
    timeout: float = 5,
    state: PathLike | None = None,
    index: int = 0,
    ca_file: PathLike | None = None,
    background: bool = False,
    refresh: Seconds | None = None,
    expire_after: Seconds = WEEK,
    adopt: bool = False,
    min_batch: int | None = None,
    privacy: Privacy | None = None,
) -> RemoteAgent:
    """An agent that learns with the server at `url`. Threads may share it.

    Args:
        url: As `fedgym serve` prints it.
        token: As `fedgym token add` prints it. A wrong one raises PermissionError.
        seed: Fixes what the agent draws.
        timeout: The seconds that an exchange may wait for the network.
        state: A folder in which unsent data and pending decisions survive a crash. With one that
            was used before, the agent also starts while the server is away.
        index: The member of a team with this `seed` whose random stream it uses.
        ca_file: The certificate to trust, for a server whose own is not publicly signed.
        background: Let `observe` and `reward` return without waiting for an exchange.
        refresh: Download the model whenever this many seconds have passed with no exchange.
        expire_after: The seconds for which a decision waits for its reward; by default a week.
        adopt: Deliver what `state` holds to this server, though it was kept for another.
        min_batch: Refuse a server whose own `min_batch` is less than this.
        privacy: Refuse a server whose own `privacy` has a larger ε or δ than this.
    """
    index, lifetime = checks.integer("index", index, low=0), _seconds("expire_after", expire_after)
    refresh = None if refresh is None else _seconds("refresh", refresh)
    folder = None if state is None else as_path(state)
    with contextlib.ExitStack() as opened:
        connection = opened.enter_context(
            contextlib.closing(Connection(url, token, timeout, ca_file))
        )
        journal = opened.enter_context(contextlib.closing(Journal(folder)))
        about = _meet(connection, journal, adopt, Protection(min_batch, privacy))
        agent = RemoteAgent(connection, journal, about, seed, index, background, refresh, lifetime)
        opened.pop_all()
    return agent


class RemoteAgent(Agent):
    """The same client as in one process, with a courier for a link and an outbox on disk.

    Attributes:
        site: The name that the token belongs to.
        algorithm: The server's team, which holds the settings and no data.
    """

    why_no_network = "it already talks over a real one"

    def __init__(
        self, connection: Connection, journal: Journal, about: dict[str, Tree], seed: int | None,
        index: int, background: bool, refresh: float | None, lifetime: float,
    ) -> None:  # fmt: skip
        self.algorithm = algorithm = description.build(about)
        super().__init__(algorithm.task, 1, seed)
        self.site, self.looks_ahead = about["site"], algorithm.looks_ahead
        self._reward_limits = algorithm._reward_limits
        self.connection, self.journal, self.background = connection, journal, background
        self.decisions, self.closed, self._pid = Decisions(journal, lifetime), False, os.getpid()

        link = HttpLink(connection, about, receipt=sum(journal.read("receipt")))
        self.courier = courier = Courier(link, self.traffic, refresh)
        self.client = courier.client = client = algorithm.new_client(courier, self.seed, index)
        if algorithm.protection.privacy:
            checks.require("opendp", "privacy")
        gate = algorithm.protection.gate(client.space, system_noise)
        client.outbox = self.outbox = JournalledOutbox(
            client.space, gate, journal, link, about["upload_limit"]
        )
        for policy in journal.read("policy"):
            client.policy = policy
        for client.step, *step in journal.read("step"):
            client.store(Step(*step))
        client.step = 0
        self._finalizer = weakref.finalize(self, _release, courier, journal, self._pid)
        self._finalizer.atexit = False
        with courier.lock:
            new = about.get("join") and not client.policy.version
            if new or not client.joined:  # now, since `act` must not wait
                client.join()
                courier.wait(connection.timeout)
            if background or refresh:
                courier.start()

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
            uploads = self.outbox.sealed + self.outbox.refused
            return self.outbox.samples + sum(each.data.samples for each in uploads if each.data)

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
            chances = self._probabilities(0, x, legal)[0]
            place = self.client.act(x[0], None if legal is None else legal[0])
            allowed = np.ones(len(chances), bool) if legal is None else legal[0]
            key = self.decisions.add(x[0], allowed, place, chance := float(chances[place]))
        action, schema = place + self._first_action, self.task.schema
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
        from fedgym.core.logs.steps import read_by, site_codes  # which loads pandas

        algorithm, log = self.algorithm, read_by(self.task.schema, log)
        if algorithm.has_own_models and site_codes(log).any():
            raise ValueError(
                "the log has several sites, and the server keeps a model for each: fit only the "
                f"rows of {self.site!r} here"
            )
        with self._while_open():
            reported = algorithm.protection.privacy and self.decisions.rewarded()
        if reported:
            algorithm.note_reported(self.log())
        (batch,) = algorithm.batches_of(log, 1).values()
        with self._while_open():
            self.journal.append("waiting", batch)
            self.outbox.keep(batch)
            self.client.exchange(logged=True)
            if not self.background:
                self.courier.wait()
            warn_of_waiting(self.outbox.samples)
        return self

    def log(self) -> Log:
        """The rewarded decisions that have not expired, as for `fedgym.evaluate`."""
        from fedgym.core.logs.log import Log  # which loads pandas

        with self._while_open():
            if not (rows := self.decisions.rewarded()):
                raise ValueError("no decision has had its reward, or all of those have expired")
        x, actions, rewards, chances, legal = zip(*rows, strict=True)
        masks = np.array([np.frombuffer(each, bool) for each in legal])
        observations = self.encoder.decode(np.array([np.frombuffer(each) for each in x]), masks)
        played = np.add(actions, self._first_action)
        return Log(observations, played, rewards, chances, masks=masks, schema=self.task.schema)

    def sync(self) -> None:
        """Exchange now, and wait for the new model. If that fails it raises, and keeps the data."""
        with self._while_open():
            if not self.outbox.samples:
                self.outbox.ask()
            self.client.exchange()
            self._await_delivery()

    def close(self) -> int:
        """Upload what is left. If that fails it raises, keeps the data, and can be called again.

        It returns, and warns of, the number of rows that stay: too few to be sent, or refused.
        """
        with self._lock():
            if self.closed:
                return 0
            self.outbox.seal()
            self.closed = True  # now, or other threads could add rewards while this one waits
            try:
                if any(upload.data for upload in self.outbox.sealed):
                    self._await_delivery()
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

    def _lock(self) -> threading.Condition:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "this agent was connected before a fork, and belongs to the parent process. Call "
                "fedgym.connect in each process, after the fork, with a state folder of its own"
            )
        return self.courier.lock

    @contextlib.contextmanager
    def _while_open(self) -> Iterator[None]:
        with self._lock():
            if self.closed:
                raise ValueError("this agent is closed: connect again")
            yield

    def _release(self) -> None:
        with self._lock():
            self.closed = True
            self._finalizer()

    def _await_delivery(self) -> None:
        if trouble := self.courier.wait():
            folder = self.journal.folder
            kept = f"in {folder} for the next connect" if folder else "in memory only"
            kinds = (PermissionError, ConnectionError, OSError, ValueError, Exception)
            raise next(kind for kind in kinds if isinstance(trouble, kind))(
                f"{self.unsent:,} samples were not delivered, and are kept {kept}: {trouble}"
            )

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        with self._lock():
            return self.client.act(x, legal)

    def _observe(self, index: int, step: Step) -> None:
        with self._while_open():
            self.client.stage_of(step.x)  # a step that will be refused must not reach the journal
            self.journal.append("step", (self.client.step, *step))
            self._learn(step)

    def _learn(self, step: Step) -> None:
        """The step is in the journal, so no failure from here on may look as if it were not."""
        client, trouble = self.client, self.courier.trouble
        client.store(step)
        if (step.terminated or step.truncated or not self.looks_ahead) and client.end_episode():
            try:
                client.exchange()
            except OSError as error:
                return log.warning("%s. The exchange is put off", error)
            trouble = None if self.background else self.courier.wait(self.connection.timeout)
        if isinstance(trouble, PermissionError) and not self.background:
            raise PermissionError(f"{trouble}. This step is kept with the others")

    def _reset(self, index: int) -> None:
        with self._lock():
            self.client.step = 0

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        with self._lock():
            return self.algorithm.values_under(self.client.policy, x, steps)

    def _probabilities(self, index: int, x: Array, legal: Array | None) -> Array:
        return self._probabilities_at(index, x, legal, self.client.step)

    def _probabilities_at(self, index: int, x: Array, legal: Array | None, step: int) -> Array:
        with self._lock():
            return self.algorithm.chances_under(self.client.policy, x, step, legal)

    @property
    def _counts_steps(self) -> bool:
        return self.algorithm._counts_steps


def _meet(
    connection: Connection, journal: Journal, adopt: bool, least: Protection
) -> dict[str, Tree]:
    """The server's description of the team, or the last one if the server is away."""
    known = next(iter(journal.read("team")), None)
    try:
        about = connection.request("/v1/team")
    except Outage as outage:
        if known is None:
            raise
        log.warning("%s. The site starts with the model in %s", outage, journal.folder)
        description.check_protection(known, known, least)
        return known
    description.check_protection(known or about, about, least)
    kept = [{key: value for key, value in about.items() if key != "uploads"}]  # which goes stale
    if known is None or (known["id"], known["site"]) == (about["id"], about["site"]):
        journal.replace(team=kept)
    elif adopt:
        description.check_adoption(known, about, journal.read("upload") + journal.read("refused"))
        journal.replace(team=kept, policy=[], receipt=[])
    else:
        raise ValueError(
            f"{journal.folder} belongs to another server or site ({known['site']!r}): give this "
            "one a folder of its own, or pass adopt=True to deliver what it holds here"
        )
    return about


def _release(courier: Courier, journal: Journal, pid: int) -> None:
    if os.getpid() == pid:
        with courier.lock:
            courier.stop()
            journal.close()
        courier.link.connection.close()


def _seconds(name: str, span: Seconds) -> float:
    seconds = span.total_seconds() if isinstance(span, datetime.timedelta) else span
    return checks.number(f"{name}, in seconds,", seconds, 0, 100 * 52 * WEEK, ends="(]")
