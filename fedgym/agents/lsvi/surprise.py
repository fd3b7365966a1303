"""How rewards r miss the predictions p that were made for them: the evidence of drift and faults.

A model that fits leaves residuals e = r − p with a mean near 0, that do not follow p either.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.model import Model
from fedgym.agents.lsvi.statistics import Statistics, Sums
from fedgym.core.types import Array

SLACK, LIMIT, LARGEST = 0.15, 22.0, 4.0  # of a site's CUSUM, in deviations
LEAST_BEFORE = 30  # samples by which later ones are judged
LEAST_CHANGE = 0.2  # deviations


class Residuals(NamedTuple):
    """Sums over some rows, with p less the team's mean reward. Each may be an array of them."""

    n: Array
    total: Array  # Σ e
    squares: Array  # Σ e²
    cross: Array  # Σ e·p
    spread: Array  # Σ p²

    @classmethod
    def of(
        cls, features: FeatureMap, model: Model, mean: float, parts: Iterable[Statistics]
    ) -> Self:
        sums = (_sums(features, model, mean, data) for data in parts)
        return cls(*sum(sums, np.zeros(5)))

    @property
    def error(self) -> Array:
        """The mean squared residual."""
        return self.squares / np.maximum(self.n, 1) + 1e-300

    @property
    def biases(self) -> Array:
        """[2, ...]: the mean residual, and the size of the part that follows p."""
        scales = np.array([n := np.maximum(self.n, 1), np.sqrt(n * self.spread) + 1e-150])
        return np.array([self.total, self.cross]) / scales

    def beyond(self, usual: Array) -> Array:
        """The largest excess of its biases over the `usual` ones [2, ...], away from 0."""
        own = self.biases
        return (np.abs(own) - np.maximum(np.sign(own) * usual, 0)).max(axis=0)


def change_point(series: Array, least: float, variance: float) -> tuple[float, int]:
    """Where residuals [m, 5] have grown the most clearly: a t-statistic, and the first new row.

    A growth of less than `least` does not count. Nor does one that rewards of this `variance` show
    by chance: where clicks are rare, a long run of zeros has hardly any error of its own.
    """
    running = series.cumsum(axis=0)
    old, new = Residuals(*running[:-1].T), Residuals(*(running[-1] - running[:-1]).T)
    # Scaled by the old errors alone, one prize would pass for a change.
    growth, deviation = new.beyond(old.biases), (old.error * abs(new.error)) ** 0.25 + 1e-150
    clear = (old.n >= LEAST_BEFORE) & (growth > np.maximum(LEAST_CHANGE * deviation, least))
    clear &= growth**2 * new.n > np.maximum(4 * new.error, 12 * variance)
    t = np.where(clear, growth / deviation / np.sqrt(1 / old.n.clip(1) + 1 / new.n.clip(1)), 0)
    if not t.any():
        return 0.0, 0
    # Where the class is too poor, residuals wander with the policy by more than noise would.
    first = int(t.argmax()) + 1
    before = Residuals(*series[:first][-16:].T)
    wander = before.n * (before.biases[0] - before.total.sum() / before.n.sum()) ** 2 / before.error
    return float(t.max() / np.sqrt(max(wander.mean() / 2, 1))), first


def cusum(start: Array, errors: Array, mean: float, deviation: float) -> Array:
    """Page's two running sums [n, 2], up and down. A site talks when one reaches `LIMIT`.

    Widths only shrink, so without this a site would fall silent just when its world changes.
    """
    scores = ((errors - mean) / deviation).clip(-LARGEST, LARGEST)
    path = start + (scores[:, None] * (1, -1) - SLACK).cumsum(axis=0)
    return path - np.minimum(np.minimum.accumulate(path), 0)


def _sums(features: FeatureMap, model: Model, mean: float, data: Statistics) -> Array:
    """The five sums of `Residuals`, from Σ 1, Σ r, Σ r², Σ f, Σ f² and Σ f·r of the fit f."""
    fits, baseline = model.q[0].fits, model.units.baseline
    if isinstance(data, Sums):
        assert data.totals is not None and data.powers is not None
        played = data.count.nonzero()[0]
        heads = [(h, getattr(fits[h], "theta", 0 * data.totals[h])) for h in played]
        n, (r, rr) = data.count.sum(), data.powers
        f = sum(theta @ data.totals[h] for h, theta in heads)
        ff = sum(theta @ data.grams[h] @ theta for h, theta in heads)
        fr = sum(theta @ data.moments[h] for h, theta in heads)
    else:
        x, fit = features.of_played(data.played, data.action, model.units), np.empty(data.n_rows)
        for head, own in features.by_head(data.action).items():
            fit[own] = features.evaluate(fits[head], x[own])
        n, r, rr = data.count.sum(), data.reward.sum(), data.reward_squares.sum()
        f, ff, fr = data.count @ fit, data.count @ fit**2, data.reward @ fit
    products = np.array([[n, r, f], [r, rr, fr], [f, fr, ff]])
    one, e, p = np.array([[1, 0, 0], [-baseline, 1, -1], [baseline - mean, 0, 1]])
    rounding = 1e-12 * (rr + ff)  # below which a difference of squares says nothing
    squares, spread = (max(each @ products @ each, rounding) for each in (e, p))
    return np.array([n, one @ products @ e, squares, e @ products @ p, spread])
