"""A Gaussian kernel, through random Fourier features."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedgym.agents.functions.base import Complexity, Defaults
from fedgym.agents.functions.least_squares import LeastSquares
from fedgym.core import checks
from fedgym.core.randomness import generator
from fedgym.core.records import stored_as
from fedgym.core.types import Array


@stored_as("Kernel")
@dataclass
class Kernel(LeastSquares):
    """Ridge regression on a constant, the input, and Fourier features, for the kernel

    k(x, x′) = 1 + slope²·x·x′ + exp(−‖x − x′‖²/2ℓ²), for inputs scaled to a length of about 1.

    Args:
        n_waves: The number of Fourier features; by default 300, or 100 under a discount.
        length_scale: ℓ; by default 1, or under a discount the dimension, from 2 to 4.
        slope: The weight of the linear part; by default 1, or 0 under a discount.
    """

    n_waves: int | None = None
    length_scale: float | None = None
    slope: float | None = None

    normalises = "inputs"
    has_constant = True
    sweeps = 30
    saved = ("frequencies", "phases", "slope")

    def __post_init__(self) -> None:
        if self.n_waves is not None:
            checks.integer("n_waves", self.n_waves, high=10_000)
        if self.length_scale is not None:
            checks.number("length_scale", self.length_scale, ends="()")
        if self.slope is not None:
            checks.number("slope", self.slope)

    def prepare(self) -> None:
        domain = self.domain
        n, length, slope = 300, 1.0, 1.0
        if domain.discounted:  # few features resolve less detail in more dimensions
            n, length, slope = 100, float(np.clip(domain.dim, 2, 4)), 0.0
            # Values dwarf the gaps between actions. Fitted alone, an action's value is wild
            # wherever it has not been tried, and no bonus of a sensible size gets it tried there.
            self.shared_ridge = 0.001
        n, length = self.n_waves or n, self.length_scale or length
        self.slope = slope if self.slope is None else self.slope
        # A cosine and a sine of each frequency give every input features of the same length.
        pairs = generator(domain.seed, "kernel").standard_normal((domain.dim, -(-n // 2)))
        if not domain.discounted:
            pairs = _orthogonalised(pairs)
        self.frequencies = pairs.repeat(2, axis=1)[:, :n] / length
        self.phases = np.arange(n) % 2 * (math.pi / 2)

    def follow(self, old: Self, places: Array) -> None:
        self.frequencies[places], self.phases = old.frequencies, old.phases

    def features(self, inputs: Array) -> Array:
        n = len(self.phases)
        angles = inputs.dot(self.frequencies)
        angles += self.phases
        waves = np.cos(angles, dtype=np.float32)  # many times quicker than in double precision
        waves *= np.float32(math.sqrt(2 / n))
        features = np.empty((len(inputs), n + 1 + (inputs.shape[1] if self.slope else 0)))
        features[:, :n] = waves
        features[:, n] = 1
        if self.slope:
            features[:, n + 1 :] = self.slope * inputs
        return features

    def defaults(self) -> Defaults:
        if self.domain.discounted:
            return Defaults(alpha=1.0, beta=4.0, ridge=0.3)
        if self.domain.horizon > 1:
            return Defaults(alpha=5.0, beta=0.5, ridge=0.01)
        # Σ width² grows with the dimension, and few labels need little exploration.
        alpha = min(0.2 * max(self.domain.dim, 5), 5.5)
        return Defaults(alpha, beta=0.17, ridge=0.2 if 1 < self.domain.heads <= 5 else 0.1)

    def complexity(self, gamma: float) -> Complexity:
        slope = (self.slope or 0) * self.domain.radius
        return self.parametric(math.sqrt(3 + slope**2), gamma)


def _orthogonalised(columns: Array) -> Array:
    """At right angles in each group of d, which approximates the kernel better (Yu et al. 2016)."""
    d, n = columns.shape
    directions = [np.linalg.qr(columns[:, start : start + d]).Q for start in range(0, n, d)]
    return np.hstack(directions) * np.linalg.norm(columns, axis=0)
