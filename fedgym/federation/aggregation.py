"""A server that averages its sites' updates, and the aggregation rules.

A rule takes the updates [K, n] and their weights [K, n], and gives one update [n]. The robust ones
first drop every update that is not finite.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedgym.core import checks
from fedgym.core.checks import LARGEST
from fedgym.core.records import Record, stored_as
from fedgym.core.types import Array, Unchecked
from fedgym.federation.seams import Aggregator, Site

Rule = Callable[[Array, Array], Array]
LEAST_QUORUM = 3  # sites, of which a robust rule can outvote one


@stored_as("ParameterUpdate")
@dataclass(frozen=True, eq=False)
class Update(Record):
    change: Array  # a learner's table or weights minus those that it last downloaded, flat
    visits: Array | None = None  # to each entry, under importance averaging
    bits: float | None = None  # the size of `change` once compressed


def mean(updates: Array, weights: Array) -> Array:
    return (weights * updates).sum(axis=0) / weights.sum(axis=0)


def trimmed_mean(updates: Array, weights: Array) -> Array:
    """Each entry's mean without its highest and lowest quarter, or at least one value of each."""
    return _middle(updates, weights, trimmed=max(len(updates) // 4, 1))


def median(updates: Array, weights: Array) -> Array:
    return _middle(updates, weights, trimmed=len(updates))


def geometric_median(updates: Array, weights: Array) -> Array:
    """The point of least total distance to the updates, by Weiszfeld's iteration.

    Weights are ignored: an agent that claimed over half of the weight would decide the result.
    """
    updates = updates[np.isfinite(updates).all(axis=1)].clip(-LARGEST, LARGEST).astype(float)
    point = median(updates, np.ones(updates.shape))
    for _ in range(100):
        distances = np.linalg.norm(updates - point, axis=1, keepdims=True)
        if not (typical := np.median(distances)) > 0:  # most of them agree, or none is left
            break
        last, point = point, mean(updates, 1 / np.maximum(distances, 1e-6 * typical))
        if np.linalg.norm(point - last) < 1e-9 * typical:
            break
    return point


RULES: dict[str, Rule] = {
    rule.__name__: rule for rule in (mean, median, trimmed_mean, geometric_median)
}


def rule_of(aggregate: str | Rule) -> Rule:
    if callable(aggregate):
        return aggregate
    return RULES[checks.choice("aggregate, if not a function,", aggregate, RULES)]


def importance(visits: Array, emphasis: float) -> Array:
    """Weights in proportion to exp(emphasis·visits), of which the largest is 1."""
    most = visits[0]
    for own in visits:  # Numba compiles this for qlearning/rules.py, and has no max(axis=0)
        most = np.maximum(most, own)
    return np.exp(emphasis * (visits - most))


class Averaging(Aggregator[Update, Array]):
    """It collects updates. The next download adds `rule` of them to the parameters."""

    saved = ("parameters",)

    def __init__(self, parameters: Array, rule: Rule = mean, emphasis: float = 0.0) -> None:
        self.parameters, self.rule, self.emphasis = parameters, rule, emphasis
        self.updates: list[Update] = []

    def add(self, site: Site, upload: Update) -> None:
        self.updates.append(upload)

    def model(self, site: Site) -> Array:
        if updates := self.updates:
            self.updates, changes = [], np.array([each.change for each in updates])
            weights = np.ones(changes.shape)
            if self.emphasis:
                weights = importance(np.array([each.visits for each in updates]), self.emphasis)
            step = returned("aggregate", self.rule, self.rule(changes, weights), changes[0])
            # Clipped, so that a diverging run stays finite, and can end and be plotted.
            moved = (self.parameters + step.reshape(self.parameters.shape)).clip(-LARGEST, LARGEST)
            self.parameters = moved.astype(self.parameters.dtype)
        return self.parameters


def returned(
    role: str, function: object, result: Unchecked, like: Array, finite: bool = True
) -> Array:
    """A function's `result` as an array shaped as `like`, or an error that names the function."""
    name = f"{role} {getattr(function, '__name__', function)}"
    try:
        array = np.array(result, float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must give an array of numbers, got {result!r}") from None
    if array.shape != like.shape:
        raise ValueError(f"{name} must give an array of shape {like.shape}, got {array.shape}")
    if finite and not np.isfinite(array).all():
        remedy = '. If an agent sends such numbers, use aggregate="median"' * (function is mean)
        raise ValueError(
            f"{name} gave {array[~np.isfinite(array)][0]}, which is not finite{remedy}"
        )
    return array


def _middle(updates: Array, weights: Array, trimmed: int) -> Array:
    """The mean without so many of the highest and the lowest, as long as one is left."""
    sound = np.isfinite(updates).all(axis=1)
    if not (n := int(sound.sum())):
        return np.zeros(updates.shape[1])
    trimmed = min(trimmed, (n - 1) // 2)
    kept = updates[sound].argsort(axis=0, kind="stable")[trimmed : n - trimmed]
    updates, weights = (np.take_along_axis(each[sound], kept, 0) for each in (updates, weights))
    return mean(updates, np.maximum(weights, 1e-200))  # the kept weights may all have underflowed
