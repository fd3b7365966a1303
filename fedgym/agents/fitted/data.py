"""What agents upload and the server keeps: the sets Z of the paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgym.agents.federation.traffic import Record
from fedgym.core.checks import Array
from fedgym.core.codec import storable


@storable
@dataclass(frozen=True, eq=False)
class Transitions(Record):
    """Rows of experience. A bandit's have no last three columns."""

    reward_range: Array  # the lowest and highest reward among them
    step: Array
    place: Array
    action: Array
    reward: Array  # summed over the row's repeats
    count: Array
    following: Array | None = None
    alive: Array | None = None  # whether `following` has a future
    legal: Array | None = None  # [n, A] at `following`; None if all actions are

    @classmethod
    def of(cls, step: Array, place: Array, action: Array, reward: Array, *rest: Any) -> Any:
        seen = np.array([reward.min(), reward.max()])
        return cls(seen, step, place, action, reward, np.ones(len(step)), *rest)

    @property
    def samples(self) -> int:
        return int(self.count.sum())

    def columns(self) -> list[Any]:
        return list(vars(self).values())[1:]

    def __getitem__(self, rows: Any) -> "Transitions":
        columns: list[Any] = [c if c is None else c[rows] for c in self.columns()]
        return Transitions(self.reward_range, *columns)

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
        keys = (self.step * n_states + self.place) * n_actions + self.action
        if self.following is not None:
            keys = (keys * n_states + self.following) * 2 + self.alive
        order = np.argsort(keys, kind="stable")
        starts = run_starts(keys[order])
        step, place, action, _, _, *rest = self[order[starts]].columns()
        reward, count = (np.add.reduceat(c[order], starts) for c in (self.reward, self.count))
        return Transitions(self.reward_range, step, place, action, reward, count, *rest)


@storable
@dataclass(frozen=True, eq=False)
class Moments(Record):
    """Σ φφᵀ, Σ φr and the count, per head. They are all that a bandit's ridge fit needs."""

    reward_range: Array
    grams: tuple[Array, ...]
    moments: tuple[Array, ...]
    count: Array

    @property
    def samples(self) -> int:
        return int(self.count.sum())


Data = Transitions | Moments


def concatenated(parts: Sequence[Transitions]) -> Transitions:
    if len(parts) == 1:
        return parts[0]
    *columns, masks = zip(*(part.columns() for part in parts), strict=True)
    joined: list[Any] = [None if each[0] is None else np.concatenate(each) for each in columns]
    widths = [mask.shape[1] for mask in masks if mask is not None]
    if widths:
        filled = [
            np.ones((len(part.step), widths[0]), bool) if part.legal is None else part.legal
            for part in parts
        ]
        joined.append(np.concatenate(filled))
    return Transitions(rewards_seen(parts), *joined)


def rewards_seen(parts: Sequence[Data]) -> Array:
    lows, highs = zip(*(part.reward_range.tolist() for part in parts), strict=True)
    return np.array([min(lows), max(highs)])


def run_starts(keys: Array) -> Array:
    """Where each run of equal keys begins."""
    fresh = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=fresh[1:])
    return fresh.nonzero()[0]
