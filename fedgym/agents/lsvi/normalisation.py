"""Making the defaults invariant to the scale and the offset of inputs and rewards.

inputs   are standardised; or, so that sums need never be made again, each feature's ridge
         follows its variance, which comes to the same. A wild row sets no units
rewards  have a baseline subtracted, so adding 100 to all of them changes nothing
β        is a multiple of the rewards' scale
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedgym.agents.exploration import Exploration
from fedgym.agents.lsvi.buffers import RECENT, ReplayBuffer, SufficientStatistics
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.model import Scaling, Units
from fedgym.agents.lsvi.statistics import RewardStatistics, Statistics, Transitions
from fedgym.core.outliers import tame, tame_range
from fedgym.core.types import Array

GROWTH = 1.05  # of the data, after which their units are estimated again
FEW_SAMPLES = 10_000  # up to here a scaling is estimated at every upload
DRIFT = 0.1  # units are kept until the estimate has moved this far from them
OUTLIER = 3.0  # standard scores beyond this are clipped, where a task says that they are such
UNSEEN = 1e-36  # the unit of a feature that has only been 0: any other value is news
FEW_PLAYS = 30
PRIZE_SHARE, PRIZE_PLAYS = 0.01, 600  # a prize of 1 round in 100 has then most likely come twice


class RewardScale(NamedTuple):
    """The scale of the rewards, once the baseline is subtracted.

    Attributes:
        low, high: What a step may pay, which bounds V. They include 0, since episodes end.
        size: The unit of the default β.
    """

    low: float
    high: float
    size: float


def has_grown(before: float, now: float) -> bool:
    return not before or int(math.log(before, GROWTH)) < int(math.log(now, GROWTH))


def first_units(features: FeatureMap) -> Units:
    layout, length = features.layout, features.task.input_norm
    if features.screens:
        return Units(ridge=np.full(features.n_features, UNSEEN))
    if features.functions.normalises != "inputs":
        return Units()
    limit = OUTLIER if length else 3 * OUTLIER
    length = length or math.sqrt(layout.row_size)
    return Units(Scaling(np.zeros(layout.dim), np.ones(layout.dim), limit, length))


def units_of(data: ReplayBuffer, last: Units, upload: Statistics | None) -> Units:
    """The units for `data`, which have just gained `upload`; `last` itself if they still fit."""
    features, n, units = data.features, data.rewards.n_samples, last
    before = max(n - upload.n_samples, 0) if upload else 0
    grown = has_grown(before, n)
    if features.rescales and (grown or before < FEW_SAMPLES):
        units = _rescaled(data, units)
    if features.screens and (grown or units.tame is None or _is_news(features, upload, units)):
        units = _screened(data, units)
    baseline = _baseline(data, units, grown) if features.centres else units.baseline
    return units if baseline == units.baseline else replace(units, baseline=baseline)


def reward_scale(
    data: ReplayBuffer, baseline: float, seen: RewardStatistics | None = None
) -> RewardScale:
    features, seen = data.features, seen or data.rewards
    domain, stated = features.domain, features.task.reward_range
    ends = stated or ((seen.low, seen.high) if seen.n_samples else (0, 0))
    low, high = min(ends[0] - baseline, 0), max(ends[1] - baseline, 0)
    size = max(-low, high)
    if not size:  # until a non-zero reward is seen, assume that rewards lie in [0, 1]
        return RewardScale(0, 1, 1)
    if stated:
        return RewardScale(low, high, size)
    if domain.bandit:  # counted from the least, a long tail would double the size
        spread = max(seen.high - seen.mean, seen.mean - seen.low) * (seen.low < seen.high)
        return RewardScale(low, high, min(size, spread or size))
    rows = data.rows
    assert rows and rows.continues is not None
    if seen.low < seen.high == 0 and not rows.reward[rows.continues].all():
        # Idling is free and nothing has paid more. A prize would outweigh an episode's costs.
        high = size = size * max(1, domain.horizon / 2)
    elif domain.discounted:  # a bonus is paid at every step: sized by a prize, idling would pay
        paid = np.abs(rows.reward / rows.count - baseline)
        paid = paid[paid > 1e-12 * abs(baseline)]
        size = float(np.median(paid)) if len(paid) else size
    return RewardScale(low, high + size, size)  # the largest reward so far bounds nothing


def default_beta(
    features: FeatureMap, rule: Exploration, seen: RewardStatistics, scale: RewardScale, models: int
) -> float:
    """The class's default β times the rewards' scale. A bandit's grows with the samples n.

    It grows as σ·√(2·log(n/n₀)). σ² is the variance of the rewards while some action has hardly
    been played, and then a quarter of it. Before n₀, a few samples for each parameter of each of
    the `models`, widths are large by themselves.
    """
    defaults, needed = features.functions.defaults(), 0.0
    if features.task.hashed and seen.n_samples:  # candidates that keep changing explore for free
        deviation = math.sqrt(seen.variance + scale.size**2 / (4 + seen.n_samples))
        return rule.default_beta(defaults.beta) * deviation
    parameters = features.layout.heads * features.n_features
    if features.functions.inputs == "pairs":
        parameters = features.domain.n_pairs
    start = models * max(2 * parameters, min(10 * parameters, 300))
    fewest = min(filter(None, seen.plays.tolist()), default=0)  # of those ever played
    if features.bandit and seen.n_samples > start and fewest:
        span = max(-scale.low, scale.high)
        variance = min(seen.variance, span**2) * min(max(FEW_PLAYS / fewest, 0.25), 1)
        doubt = span**2 / 2 / (1 + fewest)  # rewards that have never varied may yet
        needed = math.sqrt(2 * (variance + doubt) * math.log(seen.n_samples / start))
        if rule.explores and not features.task.reward_range and _may_hide_a_prize(features, seen):
            needed = max(needed, 2 * span * math.sqrt(fewest))  # so the least played looks best
    needed *= rule.growth / defaults.inflation / scale.size
    return rule.default_beta(max(defaults.beta, needed)) * scale.size


def _may_hide_a_prize(features: FeatureMap, seen: RewardStatistics) -> bool:
    """Whether an action that has only paid 0 was played too seldom to rule out a rare reward."""
    if features.layout.heads == 1 and features.functions.inputs != "pairs":
        return False
    unpaid = seen.plays[(seen.pays == 0) & (seen.plays > 0)]
    owed = min(PRIZE_SHARE * seen.n_samples / max(len(unpaid), 1), PRIZE_PLAYS)
    return bool((unpaid < owed).any())


def _inputs(data: ReplayBuffer) -> tuple[Array, Array]:
    assert data.rows
    return data.features.layout.inputs_of(data.rows.played, data.rows.action), data.rows.count


def _rescaled(data: ReplayBuffer, units: Units) -> Units:
    (inputs, counts), measured, last = _inputs(data), data.features.layout.measured, units.scaling
    assert last
    weights = counts[:, None] * tame(inputs)
    mean = np.average(inputs, axis=0, weights=weights)
    deviation = np.sqrt(np.average((inputs - mean) ** 2, axis=0, weights=weights))
    centre = np.where(measured, mean, 0)
    spread = np.where(measured & (deviation > 1e-9 * np.abs(mean)), deviation, 1)
    drift = np.maximum(np.abs(centre - last.centre), np.abs(spread - last.spread))
    if (drift < DRIFT * spread).all():
        return units
    return replace(units, scaling=replace(last, centre=centre, spread=spread))


def _screened(data: ReplayBuffer, last: Units) -> Units:
    """Outlier bounds, and a ridge for each of the D features as if its variance were 1/D."""
    features = data.features
    inputs = _inputs(data)[0] if data.rows else np.empty((0, features.layout.dim))
    inputs = inputs[-2 * RECENT :] if features.sums_up else inputs
    units = replace(last, tame=np.array(tame_range(inputs)))
    means, squares = data.design(units).feature_moments()
    varies = squares - means**2 > 1e-12 * squares
    ridge = np.where(varies, features.n_features * (squares - means**2), squares)
    # Features far from 0, such as a year, need a large intercept, or large one-hot weights.
    level = ~varies | (~features.layout.measured if len(ridge) == features.layout.dim else False)
    ridge[level] /= max(1, np.sum(means[~level] ** 2 / ridge[~level]))
    ridge = np.where(ridge > 0, ridge, UNSEEN)
    same = last.tame is not None and (_is_tame(inputs, last) == _is_tame(inputs, units)).all()
    if same and (np.abs(ridge - last.ridge) < 2 * DRIFT * ridge).all():
        return last
    return replace(units, ridge=ridge)


def _is_tame(inputs: Array, units: Units) -> Array:
    assert units.tame is not None
    return (units.tame[0] <= inputs) & (inputs <= units.tame[1])


def _is_news(features: FeatureMap, upload: Statistics | None, units: Units) -> bool:
    """Whether a row is wild, or has a feature that had only been 0."""
    if not isinstance(upload, Transitions):
        return False
    inputs = features.layout.inputs_of(upload.played, upload.action)
    unseen = features.of(inputs, units)[:, units.ridge == UNSEEN]
    return bool(unseen.any() or not _is_tame(inputs, units).all())


def _baseline(data: ReplayBuffer, units: Units, grown: bool) -> float:
    features, (_, low, high, *_) = data.features, data.rewards
    domain, stated = features.domain, features.task.reward_range
    if isinstance(data, SufficientStatistics) and not features.functions.has_constant:
        if stated and sum(stated) == 0:
            return 0.0
        return _intercept(data, units) if grown else units.baseline
    if not domain.bandit and _ends_early(data):  # then 0 has a meaning: it is what follows the end
        return 0.0
    if stated:
        return min(max(0.0, stated[0]), stated[1])
    if not domain.discounted:
        return low
    # Counting from the best makes the unknown look good. So does a cost that never varies.
    return 0.0 if low == high < 0 else high


def _intercept(data: SufficientStatistics, units: Units) -> float:
    """The c of the fit c + θ·φ, if c has no ridge and is shared by the heads."""
    sums, functions = data.summed(units), data.features.least_squares
    assert functions and sums.totals is not None
    left = np.array([data.rewards.total, sums.n_samples])  # of Σ r and Σ 1, unexplained by θ
    for head in np.flatnonzero(sums.count).tolist():
        solve, _ = functions.with_ridge_units(units.ridge).solver(sums.grams[head])
        like_one = solve(sums.totals[head])
        left -= like_one(np.array([sums.moments[head], sums.totals[head]]))
    rewards, ones = left
    found = rewards / ones if ones > 1e-9 * sums.n_samples else data.rewards.mean
    return float(np.clip(found, *sums.reward_range))


def _ends_early(data: ReplayBuffer) -> bool:
    rows, domain = data.rows, data.features.domain
    assert rows and rows.continues is not None
    steps = rows.step[~rows.continues]
    return bool(len(steps) if domain.discounted else (steps < domain.n_steps - 1).any())
