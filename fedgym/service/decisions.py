"""Decisions that wait for their rewards, and what becomes of those that get none."""

import logging
import math
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from fedgym.core.checks import name_of
from fedgym.core.types import Array, Keywords
from fedgym.service.journal import Journal

log = logging.getLogger("fedgym.site")

WAITING, GUESSED, ANSWERED, DEFAULTED = range(4)
LEAST_ANSWERS, MOST_ANSWERS = 10, 200  # recent rewards, whose delays set how long to wait for one
NEARLY_ALL = 0.98
CLOCK_SLACK = 60  # seconds by which the two clocks may differ unnoticed
AT_ONCE = 2000  # unanswered decisions that are settled in one transaction

Name = str | int | float


class Decision(NamedTuple):
    """What a site chose for one row.

    Attributes:
        id: To pass to `reward`.
        action: Its number.
        label: The action's name in the schema, or else its number.
        probability: With which the action was chosen.
        scores: The expected reward of each action, by label.
        version: The version of the server's model that chose it.
        time: In seconds since 1970.
    """

    id: str
    action: int
    label: Name
    probability: float
    scores: dict[Name, float]
    version: int
    time: float


class Ranking(NamedTuple):
    """The items that a site chose to show.

    Attributes:
        id: To pass to `reward`, with an item's id.
        items: Their ids, best first.
        scores: The expected reward of each.
        probabilities: With which each was picked from the items that were left.
        version, time: As of a `Decision`.
    """

    id: str
    items: list[Name]
    scores: list[float]
    probabilities: list[float]
    version: int
    time: float


class Shown(NamedTuple):
    """One action or item of a decision: what is learnt from, and the `details` for a log."""

    item: str
    x: Array
    action: int
    probability: float
    legal: Array
    details: Keywords


class Outcome(NamedTuple):
    """What is to be learnt. A `correction` adds its reward to a row that was learnt as 0."""

    x: Array
    action: int
    reward: float
    time: float
    kind: str = "step"


class UnknownDecision(ValueError):
    """No decision has this id."""


class Settled(ValueError):
    """The decision already has its reward."""


class TooLate(Settled):
    """The decision has expired, and has its default."""


class Retention(NamedTuple):
    """How long a decision waits for its reward, and how long an upload is kept.

    Attributes:
        default: The reward of a decision that expires unanswered, if the user has set one.
        guesses: Whether an unanswered decision may count as 0 before it expires.
        keep: How long a decision stays in the log, and an upload is kept, if that is longer.
        private: Learn a reward only when the decision expires, so that timing leaks nothing.
    """

    seconds: float
    server_time: Callable[[], float]
    default: float | None = None
    guesses: bool = False
    keep: float = 0.0
    private: bool = False

    @property
    def expiry(self) -> float:
        """When a decision that is made now expires."""
        return max(time.time(), self.server_time()) + self.seconds

    @property
    def kept_until(self) -> float:
        return self.expiry + max(self.keep - self.seconds, 0)

    @property
    def cutoff(self) -> float:
        """What expired before this may be deleted. The site's and the server's clock must agree."""
        return min(time.time(), self.server_time())


class Decisions:
    """A row for each action or item shown. It outlasts its reward, so that a second is refused.

    Call the methods that change it inside the journal's `writing`.
    """

    def __init__(self, journal: Journal, retention: Retention) -> None:
        self.journal, self.execute, self.retention = journal, journal.execute, retention

    @property
    def pending(self) -> int:
        query = f"SELECT count(DISTINCT id) FROM decisions WHERE state <= {GUESSED} AND expires > ?"
        return self.execute(query, (time.time(),)).fetchone()[0]

    def add(
        self, shown: Sequence[Shown], unknown: Sequence[str], version: int, moment: float
    ) -> str:
        key, default = uuid.uuid4().hex, self.retention.default
        times = moment, self.retention.expiry, self.retention.kept_until
        for item, x, action, probability, legal, details in shown:
            row = key, item, *times, default, *_packed(x), action, probability, legal.tobytes()
            self.execute(
                "INSERT INTO decisions (id, item, time, expires, kept, fallback, x, places, action,"
                " probability, legal, details) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*row, msgspec.msgpack.encode(details | {"version": version})),
            )
        for column in unknown:
            self.journal.count(column)
        return key

    def answer(self, key: str, item: Name | None, reward: float) -> list[Outcome]:
        """Note a reward. There is nothing to learn if the decision's time was erased."""
        query = "SELECT item, rowid, state, reward, expires, fallback FROM decisions WHERE id = ?"
        rows = {name: rest for name, *rest in self.execute(query, (key,))}
        if not rows:
            raise UnknownDecision(self._unknown(key))
        name = next(iter(rows)) if item is None and len(rows) == 1 else name_of(item)
        if name not in rows:
            shown = f"one of {list(rows)}" if any(rows) else "left out for a decision"
            raise ValueError(f"item must be {shown}, got {item!r}")
        number, state, earlier, expires, default = rows[name]
        if state == ANSWERED or (state == WAITING and earlier is not None):
            raise Settled(f"decision {key} already has its reward, {earlier:g}")
        if state == DEFAULTED or (expires <= time.time() and default is not None):
            raise TooLate(f"decision {key} has expired, and counts as its default of {default:g}")
        if expires <= time.time():
            raise UnknownDecision(self._unknown(key))
        if self.retention.private and default is not None:
            query = "UPDATE decisions SET reward = ?, fallback = ? WHERE rowid = ?"
            self.execute(query, (reward, reward, number))
            return []
        outcomes = self._settle("rowid = ?", [number], ANSWERED, reward)
        self._note_answer(reward, number)
        if state == GUESSED:
            return [each._replace(kind="correction") for each in outcomes if reward]
        return outcomes

    def is_due(self) -> bool:
        """Whether `sweep` has anything to do. It writes nothing."""
        queries = (*self._unanswered(), ("kept <= ?", self.retention.cutoff, None))
        return any(
            self.execute(f"SELECT 1 FROM decisions WHERE {where}", (moment,)).fetchone()
            for where, moment, _ in queries
        )

    def sweep(self) -> list[Outcome]:
        """Settle decisions that have waited too long, and delete those that are no longer kept."""
        found = []
        for where, moment, state in self._unanswered():
            found += self._settle(where, [moment], state, 0.0 if state == GUESSED else None)
        gone, cutoff = "DELETE FROM decisions WHERE kept <= ?", (self.retention.cutoff,)
        if n := self.execute(f"{gone} AND state = {WAITING} AND fallback IS NULL", cutoff).rowcount:
            log.warning("%d decisions expired with no reward, and teach nothing", n)
        self.execute(f"{gone} AND state != {WAITING}", cutoff)
        return found

    def rewarded(self) -> Iterator[tuple[str, float, float, Shown]]:
        """The id, the time and the reward of all that is settled and still kept, oldest first."""
        query = (
            "SELECT id, time, reward, item, x, places, action, probability, legal, details FROM "
            "decisions WHERE reward NOT NULL AND NOT erased AND kept > ? ORDER BY rowid"
        )
        for key, moment, reward, item, x, places, *rest in self.execute(query, (time.time(),)):
            action, probability, legal, details = rest
            parts = np.frombuffer(legal, bool), msgspec.msgpack.decode(details or b"\x80")
            shown = Shown(item, _unpacked(x, places), action, probability, *parts)
            yield key, moment, reward, shown

    def erase(self, since: float, until: float) -> None:
        """Mark this period's decisions as erased. Their rewards are accepted, but not learnt."""
        self.execute("UPDATE decisions SET erased = 1 WHERE time BETWEEN ? AND ?", (since, until))
        answered = f"FROM decisions WHERE state = {ANSWERED} AND NOT erased"
        low, high = self.execute(f"SELECT min(reward), max(reward) {answered}").fetchone()
        varied = not (low is None or low == high > 0)
        self._set_answers(self._answers() | {"value": high, "varied": varied})

    def translate(self, inputs: Callable[[Array], Array], actions: Array, n_actions: int) -> None:
        """Rewrite all decisions for a grown schema. `actions` are the old actions' new numbers."""
        query = "SELECT rowid, x, places, action, legal FROM decisions"
        update = "UPDATE decisions SET x = ?, places = ?, action = ?, legal = ? WHERE rowid = ?"
        for number, x, places, action, legal in self.execute(query).fetchall():
            mask = np.zeros(n_actions, bool)
            mask[actions] = np.frombuffer(legal, bool)
            packed = _packed(inputs(_unpacked(x, places)))
            self.execute(update, (*packed, int(actions[action]), mask.tobytes(), number))

    def _unanswered(self) -> list[tuple[str, float, int]]:
        """For defaults, and for guessed zeros: an SQL condition, its time, and the new state."""
        now, server = time.time(), self.retention.server_time()
        expired = min(now, server + CLOCK_SLACK) if server > -math.inf else now
        found = [(f"state = {WAITING} AND fallback NOT NULL AND expires <= ?", expired, DEFAULTED)]
        answers = self._answers() if self.retention.guesses else {}
        if self._guesses(answers) and len(delays := answers.get("delays", ())) >= LEAST_ANSWERS:
            patience = sorted(delays)[int(NEARLY_ALL * len(delays))]
            which = f"state = {WAITING} AND NOT coalesce(fallback, 0) AND time <= ?"
            found.append((which, now - patience, GUESSED))
        return found

    def _settle(
        self, where: str, values: list[float], state: int, reward: float | None
    ) -> list[Outcome]:
        """Give the matching decisions this state and this reward, or if None their defaults."""
        columns = "rowid, x, places, action, coalesce(?, fallback), time, erased"
        query = f"SELECT {columns} FROM decisions WHERE {where} LIMIT {AT_ONCE}"
        rows = self.execute(query, (reward, *values)).fetchall()
        update = "UPDATE decisions SET state = ?, reward = ? WHERE rowid = ?"
        for number, _, _, _, paid, _, _ in rows:
            self.execute(update, (state, paid, number))
        return [Outcome(_unpacked(x, at), *rest) for _, x, at, *rest, erased in rows if not erased]

    def _answers(self) -> Keywords:
        """Whether rewards have `varied` from one positive `value`, and their latest `delays`."""
        found = self.execute("SELECT content FROM answers").fetchone()
        return msgspec.msgpack.decode(found[0]) if found else {"varied": False}

    def _set_answers(self, answers: Keywords) -> None:
        row = (msgspec.msgpack.encode(answers),)
        self.execute("REPLACE INTO answers (rowid, content) VALUES (1, ?)", row)

    def _guesses(self, answers: Keywords) -> bool:
        """Whether no answer means 0: all rewards were one positive value, or the default is 0."""
        return not answers.get("varied", True) or self.retention.default == 0

    def _note_answer(self, reward: float, number: int) -> None:
        if self._guesses(answers := self._answers()):
            query = "SELECT time FROM decisions WHERE rowid = ?"
            (moment,) = self.execute(query, (number,)).fetchone()
            delays = [*answers.get("delays", ()), time.time() - moment][-MOST_ANSWERS:]
            same = (answers.get("value") or reward) == reward > 0
            varied = answers.get("varied", True) or not same
            self._set_answers({"value": reward, "varied": varied, "delays": delays})

    def _unknown(self, key: str) -> str:
        return (
            f"no decision has the id {key!r}: it is another site's, or has expired, which takes "
            f"{self.retention.seconds:g} seconds"
        )


def _packed(x: Array) -> tuple[bytes, bytes]:
    """A sparse vector as bytes: its non-zero values, and their indices followed by its length."""
    places = np.flatnonzero(x)
    return x[places].tobytes(), np.append(places, len(x)).astype("<u4").tobytes()


def _unpacked(values: bytes, places: bytes | None) -> Array:
    if places is None:
        return np.frombuffer(values)
    *at, length = np.frombuffer(places, "<u4").tolist()
    x = np.zeros(length)
    x[at] = np.frombuffer(values)
    return x
