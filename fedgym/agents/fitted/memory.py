"""How data are kept: as rows, as counts of rows, or as sums."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, cast

import numpy as np

from fedgym.agents.federation.link import Site
from fedgym.agents.fitted.data import Data, Moments, Transitions, concatenated
from fedgym.agents.fitted.layout import Scaling
from fedgym.agents.fitted.policy import Stage
from fedgym.agents.fitted.regression import OnRows, OnSums, Regression
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.least_squares import gram_of
from fedgym.core.checks import Array

DRIFT = 0.1  # a scaling is kept until the data have moved this far from it


class Memory(ABC):
    """All that a server has been sent. Adding gives a new memory, so a failure changes nothing."""

    saved = ("data",)

    def __init__(self, space: FunctionSpace, data: Data | None = None) -> None:
        self.space, self.data = space, data

    @abstractmethod
    def pack(self, parts: Sequence[Data]) -> Data:
        """The union of `parts`, in the form that is smallest to send."""

    @abstractmethod
    def by_step(self) -> list[Self]:
        """The part that each step of an episode learns from."""

    @abstractmethod
    def regression(self, scaling: Scaling | None, settled: Stage | None = None) -> Regression: ...

    def add(self, site: Site, *uploads: Data) -> Self:
        return type(self)(self.space, self._with(uploads))

    def scaling(self, last: Scaling | None) -> Scaling | None:
        """The units in which to fit what it holds."""
        return last

    @property
    def samples(self) -> int:
        return 0 if self.data is None else self.data.samples

    @property
    def rows(self) -> Transitions:
        """Every memory has them but a bandit's sums."""
        return cast(Transitions, self.data)

    def _with(self, uploads: Sequence[Data]) -> Data:
        return self.pack(uploads if self.data is None else [self.data, *uploads])


class Rows(Memory):
    """Every transition, as it came."""

    def pack(self, parts: Sequence[Data]) -> Transitions:
        return concatenated(cast(Sequence[Transitions], parts))

    def by_step(self) -> list[Self]:
        return [type(self)(self.space, own) for own in self.rows.by_step(self.space.n_stages)]

    def regression(self, scaling: Scaling | None, settled: Stage | None = None) -> Regression:
        return OnRows(self.space, self.rows, scaling, settled)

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


class Sums(Memory):
    """For a bandit with a least-squares class: Σ φφᵀ and Σ φr, whose size never grows."""

    def pack(self, parts: Sequence[Data]) -> Data:
        space = self.space
        sums = [part for part in parts if isinstance(part, Moments)]
        if listed := [part for part in parts if isinstance(part, Transitions)]:
            rows = concatenated(listed)
            if not sums and rows.played.size <= space.layout.heads * space.n_features**2:
                return rows
            sums.append(summed(space, rows))
        return Moments.total(sums)

    def add(self, site: Site, *uploads: Data) -> Self:
        return type(self)(self.space, summed(self.space, self._with(uploads)))

    def by_step(self) -> list[Self]:
        return [self]

    def regression(self, scaling: Scaling | None, settled: Stage | None = None) -> Regression:
        return OnSums(self.space, cast(Moments, self.data), settled)


def empty_memory(space: FunctionSpace) -> Memory:
    """The smallest kind that loses nothing."""
    return (Sums if space.sums_up else Counts if space.layout.n_states else Rows)(space)


def summed(space: FunctionSpace, data: Data) -> Moments:
    if isinstance(data, Moments):
        return data
    features = space.features(space.layout.inputs_of(data.played, data.action), space.first_scaling)
    grams, moments, counts = [], [], []
    for rows in space.by_head(data.action):
        own, count = features[rows], data.count[rows]
        grams.append(gram_of(own, count) if len(own) else _no_gram(space.n_features))
        moments.append(data.reward[rows] @ own)
        counts.append(count.sum())
    return Moments(data.reward_range, tuple(grams), tuple(moments), np.array(counts))


@functools.cache
def _no_gram(n_features: int) -> Array:
    return np.broadcast_to(0.0, (n_features, n_features))
