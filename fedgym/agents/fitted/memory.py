"""How data are kept: as rows, as counts of rows, or as sums."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, cast

import numpy as np

from fedgym.agents.federation.link import Site
from fedgym.agents.fitted.data import Data, Moments, Tally, Transitions, concatenated
from fedgym.agents.fitted.layout import Scaling
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.regression import OnRows, OnSums, Regression
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.least_squares import gram_of
from fedgym.core.checks import Array
from fedgym.core.outliers import tame_rows

DRIFT = 0.1  # a scaling is kept until the data have moved this far from it
LOOSE_PARTS = 1024  # uploads that wait to be merged, if no fit needs them sooner
SUMMED_AT_ONCE = 4096  # rows
RECENT = 256  # rows by which a new one is judged wild


class Memory(ABC):
    """All that a server has been sent. Adding gives a new memory, so a failure changes nothing.

    Attributes:
        fresh: What was added last.
        stable: Whether a bandit's head stays as it is until it has new data.
        origin: What clients have already taken off the rewards, if anything.
    """

    saved: tuple[str, ...] = ("data",)
    stable = True
    origin: float | None = None
    _parts: list[Data]
    _merged: bool
    _tally: Tally | None

    def __init__(self, space: FunctionSpace, data: Data | None = None) -> None:
        self.space, self.data = space, data
        self.fresh: Data | None = None

    @abstractmethod
    def pack(self, parts: Sequence[Data]) -> Data:
        """The union of `parts`, in the form that is smallest to send."""

    @abstractmethod
    def regression(self, draft: Policy, settled: Stage | None = None) -> Regression: ...

    def add(self, site: Site, *uploads: Data) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        held = [cast(Data, self.data)] if len(self._parts) > LOOSE_PARTS else self._parts
        other._parts, other._merged = [*held, *uploads], False
        other.fresh = uploads[0] if len(uploads) == 1 else None
        tallies = [Tally.of(each, self.space.layout.n_actions) for each in uploads]
        other._tally = functools.reduce(Tally.plus, [self.tally, *tallies] if held else tallies)
        return other

    @property
    def data(self) -> Data | None:
        if not self._merged:
            self._parts, self._merged = [self._merge(self._parts)], True
        return self._parts[0] if self._parts else None

    @data.setter
    def data(self, data: Data | None) -> None:
        self._parts = [] if data is None else [data]
        self._merged, self._tally = True, None

    @property
    def tally(self) -> Tally:
        """Of a memory that holds something."""
        self._tally = self._tally or Tally.of(cast(Data, self.data), self.space.layout.n_actions)
        return self._tally

    @property
    def samples(self) -> int:
        return self.tally.samples if self._parts else 0

    @property
    def reward_range(self) -> Array:
        return self.tally.reward_range if self._parts else np.zeros(2)

    @property
    def rows(self) -> Transitions:
        """Every memory has them but a bandit's sums."""
        return cast(Transitions, self.data)

    def by_step(self) -> list["Memory"]:
        """The part of an MDP's rows that each step of an episode learns from."""
        return [Rows(self.space, own) for own in self.rows.by_step(self.space.n_stages)]

    def scaling(self, last: Scaling | None) -> Scaling | None:
        """The units in which to fit what it holds."""
        return last

    def sums(self, scaling: Scaling | None) -> Moments:
        return summed(self.space, cast(Data, self.data), scaling)

    def _merge(self, parts: Sequence[Data]) -> Data:
        return self.pack(parts)


class Rows(Memory):
    """Every transition, as it came."""

    def pack(self, parts: Sequence[Data]) -> Transitions:
        return concatenated(cast(Sequence[Transitions], parts))

    def regression(self, draft: Policy, settled: Stage | None = None) -> Regression:
        return OnRows(self.space, self.rows, draft, settled)

    def scaling(self, last: Scaling | None) -> Scaling | None:
        if last is None or not self.space.rescales:
            return last
        layout, rows = self.space.layout, self.rows
        new = layout.scaling(layout.inputs_of(rows.played, rows.action), rows.count)
        drift = np.maximum(np.abs(new.centre - last.centre), np.abs(new.spread - last.spread))
        return last if (drift < DRIFT * new.spread).all() else new


class Counts(Rows):
    """Where states are finite: each distinct transition once, with how often it came."""

    def pack(self, parts: Sequence[Data]) -> Transitions:
        layout = self.space.layout
        return super().pack(parts).merged(layout.n_states or 0, layout.n_actions)


class Rescalable(Rows):
    """A least-squares bandit's rows, which are summed anew only when their scaling changes."""

    _summed: tuple[Scaling | None, int, Moments] | None = None  # and of how many rows

    def regression(self, draft: Policy, settled: Stage | None = None) -> Regression:
        return OnSums(self.space, self.sums(draft.scaling), draft.offset, settled)

    def sums(self, scaling: Scaling | None) -> Moments:
        done, parts, rows = 0, list[Moments](), self.rows
        if self._summed and self._summed[0] is scaling:
            _, done, *parts = self._summed
        if done < len(rows.step):
            parts.append(summed(self.space, rows[done:], scaling))
        self._summed = scaling, len(rows.step), Moments.total(parts)
        return self._summed[2]


class Sums(Memory):
    """For a bandit with a least-squares class: Σ φφᵀ and Σ φr, whose size never grows."""

    def pack(self, parts: Sequence[Data]) -> Data:
        space = self.space
        if all(isinstance(part, Transitions) for part in parts):
            rows = concatenated(cast(Sequence[Transitions], parts))
            if rows.played.size <= space.layout.heads * space.n_features**2:
                return rows
        return self._merge(parts)

    def regression(self, draft: Policy, settled: Stage | None = None) -> Regression:
        return OnSums(self.space, self.sums(draft.scaling), draft.offset, settled)

    def _merge(self, parts: Sequence[Data]) -> Moments:
        sums = [part for part in parts if isinstance(part, Moments)]
        if listed := [part for part in parts if isinstance(part, Transitions)]:
            sums.append(summed(self.space, concatenated(listed), self.space.first_scaling))
        return Moments.total(sums)


class Screened(Sums):
    """Sums of inputs whose units are unknown, so that a wild one can only be told from others.

    Clients send rows. One that is far from the recent ones is counted, and teaches nothing.
    """

    saved = ("recent",)
    recent: Transitions | None = None

    def pack(self, parts: Sequence[Data]) -> Data:
        if any(isinstance(part, Moments) for part in parts):
            return self._merge(parts)
        return concatenated(cast(Sequence[Transitions], parts))

    def add(self, site: Site, *uploads: Data) -> Self:
        if not isinstance(new := self.pack(uploads), Transitions):
            return super().add(site, new)
        window = concatenated([self.recent, new] if self.recent else [new])
        kept = tame_rows(window.played)
        # The first rows came with too few others to be judged by.
        again = window.samples == self.samples + new.samples and not kept.all()
        rows, start = (window, type(self)(self.space)) if again else (new, self)
        kept = kept[len(kept) - len(rows.step) :]
        other = Sums.add(start, site, rows if kept.all() else summed(self.space, rows, None, kept))
        other.recent, other.fresh = window[-RECENT:], None if again else other.fresh
        return other


def empty_memory(space: FunctionSpace) -> Memory:
    """The smallest kind that loses nothing."""
    if space.sums_up:
        return (Screened if space.relative else Sums)(space)
    if space.layout.n_states:
        return Counts(space)
    return (Rescalable if space.bandit and space.functions.learns_from_sums else Rows)(space)


def summed(
    space: FunctionSpace, data: Data, scaling: Scaling | None, kept: Array | None = None
) -> Moments:
    """The features of a row that is not `kept` count as 0."""
    if isinstance(data, Moments):
        return data
    if len(data.step) > SUMMED_AT_ONCE:
        parts = (slice(at, at + SUMMED_AT_ONCE) for at in range(0, len(data.step), SUMMED_AT_ONCE))
        sums = (summed(space, data[p], scaling, None if kept is None else kept[p]) for p in parts)
        return Moments.total(sums)
    features = space.features(space.layout.inputs_of(data.played, data.action), scaling)
    return moments_of(space, data, features if kept is None else features * kept[:, None])


def moments_of(space: FunctionSpace, data: Transitions, features: Array) -> Moments:
    heads, d = space.layout.heads, space.n_features
    grams, moments = [_zeros(d, d)] * heads, [_zeros(d)] * heads
    totals = np.zeros((heads, d))
    for head, rows in space.heads_that_learn(data.action):
        own, count = features[rows], data.count[rows]
        grams[head], moments[head] = gram_of(own, count), data.reward[rows].dot(own)
        totals[head] = count.dot(own)
    *_, plays, powers = Tally.of(data, space.layout.n_actions)
    counts = plays.reshape(heads, -1).sum(axis=1)
    return Moments(data.reward_range, tuple(grams), tuple(moments), counts, totals, plays, powers)


@functools.cache
def _zeros(*shape: int) -> Array:
    """They take no room, and no time to add."""
    return np.broadcast_to(0.0, shape)
