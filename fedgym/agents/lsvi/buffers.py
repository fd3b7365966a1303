"""How a server keeps what it was sent. Adding gives a new buffer, so a failure changes nothing."""

import copy
from typing import Self, cast

import numpy as np

from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.model import Scaling, Units
from fedgym.agents.lsvi.regression import Design, RowDesign, SumDesign
from fedgym.agents.lsvi.statistics import RewardStatistics, Statistics, Sums, Transitions, total
from fedgym.core.types import Array

RECENT = 256  # rows by which a new one is judged wild
LEAST_FEATURES = 32  # with fewer, a whole model is quick to fit and small to send


class ReplayBuffer:
    """Every transition; where states are finite, each distinct one once, with its count."""

    saved: tuple[str, ...] = ("rows",)
    _rows: Transitions | None
    _new: tuple[Transitions, ...]

    def __init__(self, features: FeatureMap) -> None:
        self.features = features
        self.rows = None

    @property
    def rows(self) -> Transitions | None:
        if self._new:  # they are joined only when they are read
            self._rows, self._new = self._joined([self._rows, *self._new]), ()
        return self._rows

    @rows.setter
    def rows(self, rows: Transitions | None) -> None:
        self._rows = rows
        self._new = ()
        self._rewards: RewardStatistics | None = None

    @property
    def rewards(self) -> RewardStatistics:
        if self._rewards is None:
            self._rewards = RewardStatistics()
            for part in self._parts():
                self._rewards = self._with_rewards_of(part)
        return self._rewards

    def __add__(self, upload: Statistics) -> Self:
        other = copy.copy(self)
        other._rewards = self._with_rewards_of(upload)
        other._keep(upload)
        return other

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def by_step(self) -> list[Transitions]:
        assert self.rows
        return self.rows.by_step(self.features.n_steps)

    def design(self, units: Units) -> Design:
        """The data as a regression reads them, all steps together."""
        assert self.rows
        return RowDesign(self.features, self.rows, units)

    def everything(self) -> list[Statistics]:
        """Uploads from which an equal buffer could be built."""
        return [self.rows] if self.features.rescales and self.rows else self._parts()

    def in_order_from(self) -> Array | float:
        """For each head, the sample count from which `rows` is complete and in order of arrival."""
        return np.inf if self.features.layout.n_states else 0

    def _keep(self, upload: Statistics) -> None:
        assert isinstance(upload, Transitions)
        self._new += (upload,)

    def _parts(self) -> list[Statistics]:
        return [self.rows] if self.rows else []

    def _with_rewards_of(self, data: Statistics) -> RewardStatistics:
        return self.rewards.plus(RewardStatistics.of(data, self.features.layout.n_actions))

    def _joined(self, parts: list[Transitions | None]) -> Transitions:
        layout, rows = self.features.layout, Transitions.joined([each for each in parts if each])
        if layout.n_states:
            rows = rows.counted(layout.n_states, layout.n_actions)
        return rows.corrected()


class SufficientStatistics(ReplayBuffer):
    """For a bandit with a least-squares class: sums, whose size never grows, and the latest rows.

    Rows are kept to judge wild ones by, and to send as low-rank updates. Where inputs are
    standardised by the data, all are kept, to be summed anew when the scaling changes.

    Attributes:
        sums: Of the first `n_summed` rows, and of all that are no longer rows.
        gone: For each head, how many samples had come by the last that is not among the rows.
    """

    saved: tuple[str, ...] = ("sums", "n_summed", "gone")

    def __init__(self, features: FeatureMap) -> None:
        super().__init__(features)
        self.sums: Sums | None = None
        self.n_summed, self.gone = 0, np.zeros(features.layout.heads)
        self._scaling: Scaling | None = None
        wide = features.is_ridge and features.n_features >= LEAST_FEATURES
        for_updates = features.layout.heads * features.n_features // 2 if wide else 0
        self._n_kept = max(for_updates, RECENT * features.screens)

    def design(self, units: Units) -> Design:
        return SumDesign(self.summed(units), units.baseline)

    def summed(self, units: Units) -> Sums:
        features, rows = self.features, self.rows
        if features.rescales and self._scaling is not units.scaling:
            self.sums, self.n_summed, self._scaling = None, 0, units.scaling
        if rows is None:
            assert self.sums
            return self.sums
        judged = max(rows.n_rows - RECENT * features.screens, self.n_summed)
        if judged > self.n_summed:
            whole = (self.n_summed, judged) == (0, rows.n_rows)
            self._add_sums(features.sums(rows if whole else rows[self.n_summed : judged], units))
            self.n_summed = judged
        if not features.rescales and judged > self._n_kept:
            self._drop(judged - self._n_kept * 3 // 4)
        parts = [self.sums, features.sums(rows[judged:], units) if judged < rows.n_rows else None]
        return total(each for each in parts if each)

    def in_order_from(self) -> Array:
        return self.gone

    def _keep(self, upload: Statistics) -> None:
        if isinstance(upload, Transitions):
            super()._keep(upload)
            if upload.corrects:  # a correction is no update by new rows
                summed = self.sums.count if self.sums else 0 * self.gone
                self.gone = summed + self._count(self.n_summed, None)
            return
        self._add_sums(upload)
        self.gone = self._count(self.n_summed, None) + cast(Sums, self.sums).count

    def _add_sums(self, sums: Sums) -> None:
        self.sums = self.sums + sums if self.sums else sums

    def _drop(self, n: int) -> None:
        """Drop the first n rows, which are already in the sums."""
        assert self._rows and self.sums
        self.n_summed -= n
        self._rows = self._rows[np.arange(n, self._rows.n_rows)] if n < self._rows.n_rows else None
        self.gone = np.maximum(self.gone, self.sums.count - self._count(0, self.n_summed))

    def _count(self, start: int, stop: int | None) -> Array | float:
        """Each head's samples among these rows."""
        rows, heads = self.rows, self.features.layout.heads
        if not rows:
            return 0
        return np.bincount(rows.action[start:stop] % heads, rows.count[start:stop], heads)

    def _parts(self) -> list[Statistics]:
        unsummed = self.rows and self.rows.n_rows > self.n_summed and self.rows[self.n_summed :]
        return [each for each in (self.sums, unsummed) if each]

    def _joined(self, parts: list[Transitions | None]) -> Transitions:
        return Transitions.joined([each for each in parts if each])


def new_buffer(features: FeatureMap) -> ReplayBuffer:
    """The smallest kind that loses nothing."""
    return (SufficientStatistics if features.sums_up else ReplayBuffer)(features)
