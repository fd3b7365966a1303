"""What agents upload and the server keeps: the sets Z of the paper."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fedgym.agents.federation.traffic import Record
from fedgym.core.checks import Array
from fedgym.core.codec import stored_as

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

    @classmethod
    def of(cls, step: Array, played: Array, action: Array, reward: Array, *ahead: Array) -> Self:
        seen = reward.take([reward.argmin(), reward.argmax()])
        return cls(seen, step, played, action, reward, np.ones(len(step)), *ahead)

    @property
    def samples(self) -> int:
        return int(self.count.sum())

    def columns(self) -> dict[str, Array]:
        _, *named = vars(self).items()
        return {name: column for name, column in named if column is not None}

    def __getitem__(self, rows: Selection) -> "Transitions":
        return Transitions(self.reward_range, **{k: v[rows] for k, v in self.columns().items()})

    @property
    def reward_squares(self) -> Array:
        return self.reward**2 / self.count if self.squares is None else self.squares

    def by_step(self, horizon: int) -> list["Transitions"]:
        if horizon == 1:
            return [self]
        ordered = self
        if (self.step[1:] < self.step[:-1]).any():
            ordered = self[np.argsort(self.step, kind="stable")]
        ends = np.searchsorted(ordered.step, np.arange(horizon + 1))
        return [ordered[ends[h] : ends[h + 1]] for h in range(horizon)]

    def merged(self, n_states: int, n_actions: int) -> "Transitions":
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
        return replace(self[order[starts]], **sums)


@stored_as("Moments")
@dataclass(frozen=True, eq=False)
class Moments(Record):
    """Σ φφᵀ, Σ φr and the count, per head. They are all that a bandit's ridge fit needs."""

    reward_range: Array
    grams: tuple[Array, ...]
    moments: tuple[Array, ...]
    count: Array
    # These serve the defaults. Sums of version 1 lack them.
    totals: Array | None = None  # Σ φ [heads, D]
    plays: Array | None = None  # of each action
    powers: Array | None = None  # Σ r and Σ r²

    @classmethod
    def total(cls, parts: Iterable["Moments"]) -> "Moments":
        return functools.reduce(cls.plus, parts)

    def plus(self, other: "Moments") -> "Moments":
        return Moments(
            rewards_seen([self, other]),
            tuple(map(_plus, self.grams, other.grams)),
            tuple(map(_plus, self.moments, other.moments)),
            self.count + other.count,
            _where_both_have(self.totals, other.totals),
            _where_both_have(self.plays, other.plays),
            _where_both_have(self.powers, other.powers),
        )

    @property
    def samples(self) -> int:
        return int(sum(self.count.tolist()))


Data = Transitions | Moments


class Tally(NamedTuple):
    """The rewards of some data in a few numbers."""

    samples: int
    reward_range: Array
    plays: Array
    powers: Array  # Σ r and Σ r², over the samples that `plays` counts

    @classmethod
    def of(cls, data: Data, n_actions: int) -> Self:
        if isinstance(data, Transitions):
            plays: Array = np.bincount(data.action, data.count, n_actions)
            powers = np.array([data.reward.sum(), data.reward_squares.sum()])
        elif data.plays is None or data.powers is None:
            plays, powers = np.zeros(n_actions), np.zeros(2)
        else:
            plays, powers = data.plays, data.powers
        return cls(data.samples, data.reward_range, plays, powers)

    def plus(self, other: "Tally") -> "Tally":
        samples, seen = self.samples + other.samples, rewards_seen([self, other])
        return Tally(samples, seen, self.plays + other.plays, self.powers + other.powers)


def concatenated(parts: Sequence[Transitions]) -> Transitions:
    if len(parts) == 1:
        return parts[0]
    tables = [part.columns() for part in parts]
    if masks := [part.next_legal for part in parts if part.next_legal is not None]:
        for table in tables:
            table.setdefault("next_legal", np.ones((len(table["step"]), masks[0].shape[1]), bool))
    if any(part.squares is not None for part in parts):
        for table, part in zip(tables, parts, strict=True):
            table["squares"] = part.reward_squares
    joined = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return Transitions(rewards_seen(parts), **joined)


def rewards_seen(parts: Sequence[Data | Tally]) -> Array:
    ends = [end for part in parts for end in part.reward_range.tolist()]
    return np.array([min(ends), max(ends)])


def run_starts(*keys: Array) -> Array:
    """Where each run of rows begins that are equal in all keys."""
    fresh = np.zeros(len(keys[0]), bool)
    fresh[:1] = True
    for key in keys:
        fresh[1:] |= key[1:] != key[:-1]
    return fresh.nonzero()[0]


def _plus(first: Array, second: Array) -> Array:
    """The broadcast zeros of a head with no rows cost no copy."""
    if not any(second.strides):
        return first
    return first + second if any(first.strides) else second


def _where_both_have(first: Array | None, second: Array | None) -> Array | None:
    return None if first is None or second is None else first + second
