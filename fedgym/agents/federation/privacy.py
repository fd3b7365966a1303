"""How much noise (ε, δ)-differential privacy takes, and where it comes from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr

from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.codec import stored_as

Noise = Callable[[Array, float], Array]  # adds Gaussian noise of this deviation to each number


@stored_as("Privacy")
@dataclass(frozen=True)
class Privacy:
    """All that a site ever sends is (ε, δ)-differentially private for each of its rows.

    Args:
        epsilon: No row makes any outcome more than e^ε times as likely. Smaller is more private.
        delta: The chance that this bound fails.
    """

    epsilon: float
    delta: float = 1e-5

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "epsilon", checks.number("epsilon", self.epsilon, 1e-6, 1000, "[]")
        )
        object.__setattr__(self, "delta", checks.number("delta", self.delta, 0, 1, "()"))

    @cached_property
    def noise_multiplier(self) -> float:
        """σ for a sensitivity of 1: 1/μ, where δ = Φ(μ/2 − ε/μ) − e^ε·Φ(−μ/2 − ε/μ)."""
        from scipy.optimize import brentq

        def excess(mu: float) -> float:
            first, second = log_ndtr([mu / 2 - self.epsilon / mu, -mu / 2 - self.epsilon / mu])
            return math.exp(first) - math.exp(self.epsilon + second) - self.delta

        return 1 / brentq(excess, 1e-9, 1e3, xtol=1e-15)

    def is_at_least(self, other: "Privacy") -> bool:
        return self.epsilon <= other.epsilon and self.delta <= other.delta


def system_noise(exact: Array, deviation: float) -> Array:
    """From the system's entropy, by OpenDP's sampler, which leaks nothing through rounding."""
    dp = checks.require("opendp.prelude", "privacy")
    dp.enable_features("contrib")
    numbers = dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.l2_distance(T=float)
    return np.array(dp.m.make_gaussian(*numbers, scale=deviation)(exact.tolist()))
