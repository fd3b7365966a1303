"""Screening "wild" rewards and inputs: an outlier is held back until a similar one comes."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fedgym.agents.lsvi.statistics import Statistics, Sums, Transitions
from fedgym.core.records import Record, stored_as
from fedgym.core.task import Task
from fedgym.core.types import Array
from fedgym.federation.seams import Site

REACH = 2.0  # spans of the other values, by which the largest may pass them
PER_SITE, IN_ALL = 8, 32  # peaks that are kept

Peaks = tuple[tuple[float, Site | None], ...]  # the largest values, and their sites, from the top


class Bounds(NamedTuple):
    """A row is tame if low ≤ reward ≤ high and max |input| ≤ size. Otherwise it is wild."""

    low: float = -math.inf
    high: float = math.inf
    size: float = math.inf

    def tame(self, rows: Transitions) -> Array:
        paid = rows.paid
        return (self.low <= paid) & (paid <= self.high) & (_sizes(rows) <= self.size)

    def split(self, data: Statistics) -> tuple[Statistics | None, Statistics | None]:
        """The tame part and the wild part. Sums cannot be taken apart."""
        if self == UNBOUNDED:
            return data, None
        if isinstance(data, Sums):
            low, high = data.reward_range
            return (data, None) if self.low <= low and high <= self.high else (None, data)
        return data.split(self.tame(data))


UNBOUNDED = Bounds()


@stored_as("Screen")
@dataclass(frozen=True, eq=False)
class Screen(Record):
    """The largest values seen of r, −r and max |input|. The task's own bounds have site None."""

    highs: Peaks
    lows: Peaks
    sizes: Peaks
    n_samples: int = 0

    @classmethod
    def of(cls, task: Task, known: tuple[float, ...] = ()) -> "Screen":
        """An empty screen, which takes the task's bounds and the `known` rewards as genuine."""
        ends = sorted({*(task.reward_limits or task.reward_range or ()), *known})
        highs, lows = (tuple((sign * end, None) for end in ends[::-sign]) for sign in (1, -1))
        return cls(highs, lows, ((task.input_norm, None),) if task.input_norm else ())

    def seeing(self, site: Site | None, data: Statistics) -> "Screen":
        """With these data too. A sum's extremes count twice, since its site has screened them."""
        if isinstance(data, Sums):
            paid, sizes = data.reward_range.repeat(2), []
        else:
            paid = np.sort(data.paid.repeat(1 + (data.count > 1)))
            sizes = np.sort(_sizes(data))[-PER_SITE:].tolist()
        highs, lows = paid[-PER_SITE:].tolist(), (-paid[:PER_SITE]).tolist()
        return Screen(
            _joined(self.highs, highs, site),
            _joined(self.lows, lows, site),
            _joined(self.sizes, sizes, site),
            self.n_samples + data.n_samples,
        )

    def bounds(self, by_site: bool = False, strict: bool = False) -> Bounds:
        """The bounds for the data so far. They are wider while there are few samples.

        Args:
            by_site: A far reward must be confirmed by another site.
            strict: Do not widen for few samples, and reject one reward among otherwise equal ones.
        """
        reach = REACH + (0 if strict else 60 / max(self.n_samples, 1))
        highs, lows = (_first_of_each(p) if by_site else p for p in (self.highs, self.lows))
        high, low = _bound(highs, lows, reach, strict), -_bound(lows, highs, reach, strict)
        return Bounds(low, high, _bound(self.sizes, ((0.0, None),), reach, strict=False))


def may_be_summed(task: Task, rows: Transitions, few_too: bool) -> Array:
    """Which rows are tame beyond doubt. No server can take a wild one out of a sum.

    Args:
        few_too: Doubt a far reward even if a few others are like it.
    """
    screen = Screen.of(task).seeing(0, rows)
    tame = screen.bounds(strict=True).tame(rows)
    if few_too and rows.n_rows >= 4 * PER_SITE:
        highs, lows = (peaks[:1] + peaks[-1:] for peaks in (screen.highs, screen.lows))
        tame &= replace(screen, highs=highs, lows=lows).bounds().tame(rows)
    return tame


def _bound(peaks: Peaks, opposite: Peaks, reach: float, strict: bool) -> float:
    """Drop the top value while its gap to the next exceeds reach × span, and bound the rest."""
    bound = math.inf
    for (peak, site), (rest, _) in itertools.pairwise(peaks):
        # The far end may be wild too, so the span is taken to the value beside it if there is one.
        span = next((rest + end for end, _ in opposite[1::-1] if rest + end > 0), 0)
        if site is None or peak - rest <= reach * span or not (span or strict):
            break
        bound = rest + (span or peak - rest) / 2
    return bound


def _joined(peaks: Peaks, values: list[float], site: Site | None) -> Peaks:
    own = [value for value, its in peaks if its == site]
    if not values or (len(own) == PER_SITE and max(values) <= own[-1]):
        return peaks
    kept = [peak for peak in peaks if peak[1] != site]
    kept += [(value, site) for value in sorted(own + values)[-PER_SITE:]]
    return tuple(sorted(kept, key=lambda peak: -peak[0])[:IN_ALL])


def _first_of_each(peaks: Peaks) -> Peaks:
    first = {site: place for place, (_, site) in reversed(list(enumerate(peaks)))}
    return tuple(p for place, p in enumerate(peaks) if p[1] is None or first[p[1]] == place)


def _sizes(rows: Transitions) -> Array:
    """max |input| of each row, or 0 where states are numbered."""
    return np.abs(rows.played).max(axis=1) if rows.played.ndim > 1 else np.zeros(rows.n_rows)
