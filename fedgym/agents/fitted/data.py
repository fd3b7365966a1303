"""What agents upload and the server keeps: the sets Z of the paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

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
    """Rows of experience. A bandit's have no last three columns."""

    reward_range: Array  # the lowest and highest reward among them
    step: Array
    played: Array  # the state; where arms are vectors, only the played one
    action: Array
    reward: Array  # summed over the row's repeats
    count: Array
    next_state: Array | None = None
    continues: Array | None = None  # whether `next_state` has a future
    next_legal: Array | None = None  # [n, A]; None if all actions are

    @classmethod
    def of(cls, step: Array, played: Array, action: Array, reward: Array, *ahead: Array) -> Self:
        seen = np.array([reward.min(), reward.max()])
        return cls(seen, step, played, action, reward, np.ones(len(step)), *ahead)

    @property
    def samples(self) -> int:
        return int(self.count.sum())

    def columns(self) -> dict[str, Array]:
        _, *named = vars(self).items()
        return {name: column for name, column in named if column is not None}

    def __getitem__(self, rows: Selection) -> "Transitions":
        return Transitions(self.reward_range, *[each[rows] for each in self.columns().values()])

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
        reward, count = (np.add.reduceat(c[order], starts) for c in (self.reward, self.count))
        return replace(self[order[starts]], reward=reward, count=count)


@stored_as("Moments")
@dataclass(frozen=True, eq=False)
class Moments(Record):
    """Σ φφᵀ, Σ φr and the count, per head. They are all that a bandit's ridge fit needs."""

    reward_range: Array
    grams: tuple[Array, ...]
    moments: tuple[Array, ...]
    count: Array

    @classmethod
    def total(cls, parts: Sequence["Moments"]) -> Self:
        return cls(
            rewards_seen(parts),
            tuple(map(_total, zip(*(part.grams for part in parts), strict=True))),
            tuple(map(_total, zip(*(part.moments for part in parts), strict=True))),
            _total([part.count for part in parts]),
        )

    @property
    def samples(self) -> int:
        return int(self.count.sum())


Data = Transitions | Moments


def concatenated(parts: Sequence[Transitions]) -> Transitions:
    if len(parts) == 1:
        return parts[0]
    tables = [part.columns() for part in parts]
    if masks := [part.next_legal for part in parts if part.next_legal is not None]:
        for table in tables:
            table.setdefault("next_legal", np.ones((len(table["step"]), masks[0].shape[1]), bool))
    joined = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return Transitions(rewards_seen(parts), **joined)


def rewards_seen(parts: Sequence[Data]) -> Array:
    lows, highs = zip(*(part.reward_range.tolist() for part in parts), strict=True)
    return np.array([min(lows), max(highs)])


def run_starts(*keys: Array) -> Array:
    """Where each run of rows begins that are equal in all keys."""
    fresh = np.zeros(len(keys[0]), bool)
    fresh[:1] = True
    for key in keys:
        fresh[1:] |= key[1:] != key[:-1]
    return fresh.nonzero()[0]


def _total(arrays: Sequence[Array]) -> Array:
    """Their sum. The broadcast zeros of a head with no rows cost no copy."""
    filled = [array for array in arrays if any(array.strides)] or arrays[:1]
    return sum(filled[1:], filled[0])
