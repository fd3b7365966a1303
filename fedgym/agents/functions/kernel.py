"""A Gaussian kernel, through random Fourier features."""

import math
from dataclasses import dataclass

import numpy as np

from fedgym.agents.functions.base import Complexity, Defaults
from fedgym.agents.functions.least_squares import LeastSquares
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.codec import storable
from fedgym.core.randomness import generator


@storable
@dataclass
class Kernel(LeastSquares):
    """Ridge regression on a constant, the input, and waves whose products are near the kernel

    k(x, x′) = 1 + slope²·x·x′ + exp(−‖x − x′‖²/2ℓ²), for inputs scaled to a length of about 1.

    Args:
        n_waves: The number of Fourier features; by default 300, or 200 under a discount.
        length_scale: ℓ.
        slope: The weight of the linear part; by default 1, or 0 under a discount.
    """

    n_waves: int | None = None
    length_scale: float = 1.0
    slope: float | None = None

    unitless = True
    saved = ("frequencies", "phases")

    def __post_init__(self) -> None:
        checks.number("length_scale", self.length_scale, ends="()")
        if self.n_waves is not None:
            checks.integer("n_waves", self.n_waves, high=10_000)
        if self.slope is not None:
            checks.number("slope", self.slope)

    def prepare(self) -> None:
        domain = self.domain
        n = self.n_waves or (200 if domain.discounted else 300)
        self.slope = float(not domain.discounted) if self.slope is None else self.slope
        # A cosine and a sine of each frequency give every input features of the same length.
        pairs = generator(domain.seed, "kernel").standard_normal((domain.dim, -(-n // 2)))
        self.frequencies = pairs.repeat(2, axis=1)[:, :n] / self.length_scale
        self.phases = np.arange(n) % 2 * (math.pi / 2)

    def features(self, inputs: Array) -> Array:
        n = len(self.phases)
        features = np.empty((len(inputs), self.n_features()))
        # Cosines are many times quicker in single precision.
        angles = (inputs @ self.frequencies + self.phases).astype(np.float32)
        features[:, :n] = np.cos(angles) * np.float32(math.sqrt(2 / n))
        features[:, n] = 1
        if self.slope:
            features[:, n + 1 :] = self.slope * inputs
        return features

    def n_features(self) -> int:
        return len(self.phases) + 1 + (self.domain.dim if self.slope else 0)

    def defaults(self) -> Defaults:
        if self.domain.horizon > 1:
            return Defaults(alpha=5.0, beta=0.5, ridge=0.01)
        # Σ width² grows with the dimension, and few labels need little exploration.
        alpha = float(np.clip(self.domain.dim / 10, 0.5, 6))
        return Defaults(alpha, beta=0.2, ridge=0.2 if 1 < self.domain.heads <= 5 else 0.1)

    def complexity(self, gamma: float) -> Complexity:
        slope = (self.slope or 0) * self.domain.radius
        return self.parametric(math.sqrt(3 + slope**2), gamma)
