"""What agents upload and the server keeps: rows or their sums, the sets Z of the paper."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fedgym.agents.served import Summary
from fedgym.core.records import Packed, Record, stored_as
from fedgym.core.types import Array

Selection = slice | Array  # of rows


@stored_as(
    "Transitions", played="place", next_state="following", continues="alive", next_legal="legal"
)
@dataclass(frozen=True, eq=False)
class Transitions(Record):
    """Rows of experience. A bandit's have no next states."""

    reward_range: Array  # the lowest and highest reward among them
    step: Array
    played: Array  # the state; where arms are vectors, only the played one
    action: Array
    reward: Array  # summed over the row's repeats
    count: Array
    next_state: Array | None = None
    continues: Array | None = None  # whether `next_state` has a future
    next_legal: Array | None = None  # [n, A]; None if all actions are
    squares: Array | None = None  # Σ r², where a bandit's rows are merged
    ends_log: bool | None = None  # if so, the server plans until the values have converged

    @classmethod
    def of(cls, step: Array, played: Array, action: Array, reward: Array, *ahead: Array) -> Self:
        seen = reward.take([reward.argmin(), reward.argmax()])
        return cls(seen, step, played, action, reward, np.ones(len(step)), *ahead)  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: Sequence["Transitions"]) -> "Transitions":
        if len(parts) == 1:
            return parts[0]
        tables = [part.columns() for part in parts]
        if masks := [part.next_legal for part in parts if part.next_legal is not None]:
            for table, part in zip(tables, parts, strict=True):
                table.setdefault("next_legal", np.ones((part.n_rows, masks[0].shape[1]), bool))
        if any(part.squares is not None for part in parts):
            for table, part in zip(tables, parts, strict=True):
                table["squares"] = part.reward_squares
        joined = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        return cls(_range_of(parts), **joined, ends_log=parts[-1].ends_log)

    @property
    def n_rows(self) -> int:
        return len(self.step)

    @property
    def n_samples(self) -> int:
        return int(self.count.sum())

    @property
    def corrects(self) -> bool:
        return not self.count.all()

    @property
    def paid(self) -> Array:
        """Each row's mean reward. One with no count adds its reward to an earlier row's 0."""
        return self.reward / np.where(self.count, self.count, 1)

    @property
    def reward_squares(self) -> Array:
        return self.reward * self.paid if self.squares is None else self.squares

    def columns(self) -> dict[str, Array]:
        _, *named, _ = vars(self).items()
        return {name: column for name, column in named if column is not None}

    def __getitem__(self, rows: Selection) -> "Transitions":
        return Transitions(self.reward_range, **{k: v[rows] for k, v in self.columns().items()})  # type: ignore[arg-type]

    def split(self, first: Array) -> "tuple[Transitions | None, Transitions | None]":
        """The rows where `first` holds, and the others, each with their own range of rewards."""
        if first.all() or not first.any():
            return (self, None) if first.all() else (None, self)
        paid = self.paid
        one, other = (
            replace(self[own], reward_range=np.array([paid[own].min(), paid[own].max()]))
            for own in (first, ~first)
        )
        return replace(one, ends_log=self.ends_log), other

    def scaled(self, factor: float) -> "Transitions":
        """The same rows, each with this much weight."""
        squares = None if self.squares is None else factor * self.squares
        reward, count = factor * self.reward, factor * self.count
        return replace(self, reward=reward, count=count, squares=squares)

    def by_step(self, n_steps: int) -> list["Transitions"]:
        if n_steps == 1:
            return [self]
        ordered = self
        if (self.step[1:] < self.step[:-1]).any():
            ordered = self[np.argsort(self.step, kind="stable")]
        ends = np.searchsorted(ordered.step, np.arange(n_steps + 1))
        return [ordered[ends[h] : ends[h + 1]] for h in range(n_steps)]

    def counted(self, n_states: int, n_actions: int) -> "Transitions":
        """Where states are numbers: repeats as counts, in order of step, state and action."""
        keys = [(self.step * n_states + self.played) * n_actions + self.action]
        if self.next_state is not None:
            keys[0] = (keys[0] * n_states + self.next_state) * 2 + self.continues
        if self.next_legal is not None:  # one state may come with different masks
            keys += list(np.packbits(self.next_legal, axis=1).T)
        order = np.lexsort(keys[::-1])
        starts = run_starts(*(key[order] for key in keys))
        sums = {"reward": self.reward, "count": self.count}
        if self.next_state is None:
            sums["squares"] = self.reward_squares
        sums = {name: np.add.reduceat(column[order], starts) for name, column in sums.items()}
        return replace(self[order[starts]], **sums, ends_log=self.ends_log)

    def corrected(self) -> "Transitions":
        """With the reward of each row that has no count added to a row like it, if there is one."""
        if not self.corrects:
            return self
        keys = np.column_stack([self.played, self.action])
        rows, reward = self[self.count > 0], self.reward[self.count > 0]
        for late in np.flatnonzero(self.count == 0):
            alike = np.flatnonzero((keys == keys[late]).all(axis=1)[self.count > 0])
            reward[alike[np.argsort(reward[alike] != 0)[:1]]] += self.reward[late]
        return replace(rows, reward=reward, squares=None)

    def summary(self) -> Summary:
        largest = float(np.abs(self.played).max()) if self.played.dtype.kind == "f" else None
        n, (low, high) = self.n_samples, self.reward_range.tolist()
        return Summary(n, self.reward.sum() / n if n else None, low, high, largest)

    def packed(self) -> dict[str, object]:
        return vars(self) | {name: Packed.exactly(each) for name, each in self.columns().items()}


@stored_as("Moments")
@dataclass(frozen=True, eq=False)
class Sums(Record):
    """Σ φφᵀ, Σ φr and the count, per head: the sufficient statistics of a bandit's ridge fit."""

    reward_range: Array
    grams: tuple[Array, ...]
    moments: tuple[Array, ...]
    count: Array
    # These serve the defaults. Private sums go without them.
    totals: Array | None = None  # Σ φ [heads, D]
    plays: Array | None = None  # of each action
    powers: Array | None = None  # Σ r and Σ r²
    corrects: bool | None = None  # whether it has rewards of rows that an earlier upload counted

    @property
    def n_samples(self) -> int:
        return int(sum(self.count.tolist()))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            _range_of([self, other]),
            tuple(map(_plus, self.grams, other.grams)),
            tuple(map(_plus, self.moments, other.moments)),
            self.count + other.count,
            _where_both_have(self.totals, other.totals),
            _where_both_have(self.plays, other.plays),
            _where_both_have(self.powers, other.powers),
            self.corrects or other.corrects,
        )

    def scaled(self, factor: float) -> "Sums":
        """The same samples, each with this much weight."""
        grams, moments = (
            tuple(factor * each if any(each.strides) else each for each in part)
            for part in (self.grams, self.moments)
        )
        optional = self.totals, self.plays, self.powers
        rest = (each if each is None else factor * each for each in optional)
        return Sums(self.reward_range, grams, moments, factor * self.count, *rest)  # type: ignore[arg-type]

    def summary(self) -> Summary:
        n, (low, high) = self.n_samples, self.reward_range.tolist()
        squares = np.max(sum(gram.diagonal() for gram in self.grams), initial=0)
        mean = None if self.powers is None or not n else self.powers[0] / n
        return Summary(n, mean, low, high, math.sqrt(squares / max(n, 1)))

    def packed(self) -> dict[str, object]:
        grams = tuple(Packed.of(g, "symmetric" if any(g.strides) else "zero") for g in self.grams)
        moments = tuple(Packed.of(m, "full" if any(m.strides) else "zero") for m in self.moments)
        return vars(self) | {"grams": grams, "moments": moments}


Statistics = Transitions | Sums


class RewardStatistics(NamedTuple):
    """The rewards of some data in a few numbers. All but the first three are 0 for private sums."""

    n_samples: int = 0
    low: float = math.inf
    high: float = -math.inf
    total: float = 0.0
    squares: float = 0.0
    plays: Array = np.zeros(1)  # of each action
    pays: Array = np.zeros(1)  # for each action, 0 if it has only ever paid 0

    @classmethod
    def of(cls, data: Statistics, n_actions: int) -> Self:
        n, (low, high) = data.n_samples, data.reward_range.tolist()
        if isinstance(data, Transitions):
            paid, squares = float(data.reward.sum()), float(data.reward_squares.sum())
            plays = np.bincount(data.action, data.count, n_actions)
            pays = np.bincount(data.action, abs(data.reward), n_actions)
            return cls(n, low, high, paid, squares, plays, pays)
        if data.plays is None or data.powers is None:
            return cls(n, low, high)
        pays = np.array([each.any() for each in data.moments], float)
        return cls(n, low, high, data.powers.item(0), data.powers.item(1), data.plays, pays)

    def plus(self, other: "RewardStatistics") -> "RewardStatistics":
        ends = min(self.low, other.low), max(self.high, other.high)
        powers = self.total + other.total, self.squares + other.squares
        n_samples = self.n_samples + other.n_samples
        by_action = self.plays + other.plays, self.pays + other.pays
        return RewardStatistics(n_samples, *ends, *powers, *by_action)

    @property
    def mean(self) -> float:
        return self.total / max(self.n_samples, 1)

    @property
    def variance(self) -> float:
        return max(self.squares / max(self.n_samples, 1) - self.mean**2, 0)


def total(parts: Iterable[Sums]) -> Sums:
    return functools.reduce(operator.add, parts)


@functools.cache
def zeros(*shape: int) -> Array:
    """For a head with no rows. They take no room, no time to add, and no bytes to send."""
    return np.broadcast_to(0.0, shape)


def run_starts(*keys: Array) -> Array:
    """Where each run of rows begins that are equal in all keys."""
    fresh = np.zeros(len(keys[0]), bool)
    fresh[:1] = True
    for key in keys:
        fresh[1:] |= key[1:] != key[:-1]
    return fresh.nonzero()[0]


def _range_of(parts: Sequence[Statistics]) -> Array:
    ends = [end for part in parts for end in part.reward_range.tolist()]
    return np.array([min(ends), max(ends)])


def _plus(first: Array, second: Array) -> Array:
    if not any(second.strides):
        return first
    return first + second if any(first.strides) else second


def _where_both_have(first: Array | None, second: Array | None) -> Array | None:
    return None if first is None or second is None else first + second
