"""What a learner has seen and not yet uploaded."""

import numpy as np

from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.normalisation import first_units
from fedgym.agents.lsvi.screen import may_be_summed
from fedgym.agents.lsvi.statistics import Statistics, Sums, Transitions, total
from fedgym.core.types import Array

MAX_ROWS = 256  # single steps are put into arrays this many at a time

Row = tuple[Array | float | None, ...]  # what `Transitions.of` takes, for one step


class Unsent:
    """Steps become `rows`, and rows are joined into `parts`, in the form that is smallest.

    Attributes:
        n_sent: The samples that were ever taken.
    """

    saved: tuple[str, ...] = ("rows", "parts", "n_sent")
    may_send_rows = True
    now = 0.0  # at a real site, when the rows that come were decided

    def __init__(self, features: FeatureMap) -> None:
        self.features, self.n_sent = features, 0
        self.rows: list[Row] = []
        self.parts: list[Statistics] = []

    @property
    def n_samples(self) -> int:
        return len(self.rows) + sum(part.n_samples for part in self.parts)

    def append(self, row: Row) -> None:
        self.rows.append(row)
        if len(self.rows) == MAX_ROWS:
            self._join_rows()

    def keep(self, data: Statistics) -> None:
        self._join_rows()
        self._add(data)

    def _add(self, data: Statistics) -> None:
        self.parts.append(data)
        # Joining only when the rows have doubled keeps both its cost and the memory in bounds.
        first, *rest = (len(part.count) for part in self.parts)
        if sum(rest) >= max(first, MAX_ROWS):
            self.parts = self._smallest(self.parts)

    def peek(self) -> Statistics | None:
        self._join_rows()
        if self.parts:
            self.parts = self._smallest(self.parts)
        return self.parts[0] if self.parts else None

    def take(self) -> Statistics | None:
        data, self.parts = self.peek(), self.parts[1:]
        self.n_sent += data.n_samples if data else 0
        return data

    def take_back(self, refused: Statistics) -> None:
        """Put a refused upload back, to be sent again together with later data."""
        self.parts.insert(0, refused)
        self.n_sent -= refused.n_samples

    def erase(self, since: float, until: float) -> None:
        """Drop all parts. After an upload they are only suspected outliers, which have no times."""
        self.parts = []

    def _smallest(self, parts: list[Statistics]) -> list[Statistics]:
        """Merge into one part: rows, counts or sums. Beside sums, suspected outliers stay rows."""
        features, layout = self.features, self.features.layout
        sums = [part for part in parts if isinstance(part, Sums)]
        if len(sums) == len(parts):
            return [total(sums)]
        rows = Transitions.joined([part for part in parts if isinstance(part, Transitions)])
        # A server that must find the units of the inputs needs to see them.
        may_sum = features.sums_up and not (features.rescales or features.screens)
        may_sum = may_sum and rows.played.size > layout.heads * features.n_features**2
        if not (sums or may_sum or layout.n_states) or rows.n_rows == len(parts) == 1:
            return [rows]
        tame, wild = rows.split(self._tame(rows))
        if tame and layout.n_states:
            tame = tame.counted(layout.n_states, layout.n_actions)
        if not sums and (wild or not may_sum or layout.n_states):
            return [Transitions.joined([each for each in (wild, tame) if each])]
        sums += [features.sums(tame, first_units(features))] if tame else []
        return [each for each in (total(sums), wild) if each]

    def _tame(self, rows: Transitions) -> Array:
        if not self.features.doubts:
            return np.ones(rows.n_rows, bool)
        return may_be_summed(self.features.task, rows, few_too=self.may_send_rows)

    def _join_rows(self) -> None:
        if not self.rows:
            return
        columns = list(zip(*self.rows, strict=True))
        masks = () if self.features.bandit else columns.pop()
        if any(mask is not None for mask in masks):
            every = np.ones(self.features.layout.n_actions, bool)
            columns.append(tuple(every if mask is None else mask for mask in masks))
        self.rows = []
        self._add(Transitions.of(*map(np.array, columns)))
