"""A value of its own for every state and action."""

import math
from dataclasses import dataclass

import numpy as np

from fedgym.agents.federation.traffic import Record
from fedgym.agents.functions.base import Complexity, Defaults, FunctionClass, parametric
from fedgym.core.checks import Array
from fedgym.core.codec import stored_as


@stored_as("Table")
@dataclass(frozen=True, eq=False)
class Table(Record):
    entries: Array

    def __call__(self, pairs: Array) -> Array:
        return self.entries[pairs[:, 0]]


@stored_as("Tabular")
@dataclass
class Tabular(FunctionClass):
    """Ridge regression on one-hot features, whose Gram matrix is the diagonal of visits."""

    inputs = "pairs"
    portable = shifts = True
    sweeps = 100

    def fit(self, features: Array, targets: Array, counts: Array) -> Table:
        totals = self._per_pair(features, counts * targets)
        return Table(totals / (self._per_pair(features, counts) + self.ridge))

    def width(self, features: Array, counts: Array) -> Table:
        return Table((self._per_pair(features, counts) + self.ridge) ** -0.5)

    def defaults(self) -> Defaults:
        domain = self.domain
        if domain.discounted:  # the bonuses of 1/(1−γ) steps add up
            return Defaults(alpha=1.0, beta=0.1, ridge=0.001)
        return Defaults(1 / domain.n_agents if domain.horizon == 1 else 1.0, beta=0.5, ridge=0.01)

    def model_size(self) -> int:
        return 2 * self.domain.n_pairs

    def complexity(self, gamma: float) -> Complexity:
        d = self.domain.n_pairs
        full = parametric(d, self.domain.horizon * math.sqrt(d), 1.0, self.ridge, gamma)
        return full._replace(log_widths=full.log_widths / d)  # the matrix is diagonal

    def _per_pair(self, pairs: Array, weights: Array) -> Array:
        return np.bincount(pairs[:, 0], weights, self.domain.n_pairs)
