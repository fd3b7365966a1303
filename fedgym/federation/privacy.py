"""How much noise (ε, δ)-differential privacy takes, and where it comes from."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from fedgym.core import checks
from fedgym.core.randomness import Stream
from fedgym.core.records import stored_as
from fedgym.core.types import Array

Noise = Callable[[Array, float], Array]  # adds Gaussian noise of this deviation to each number


@stored_as("Privacy")
@dataclass(frozen=True)
class Privacy:
    """All that a site ever sends is (ε, δ)-differentially private for each of its rows.

    Args:
        epsilon: No row makes any outcome more than e^ε times as likely. Smaller is more private.
        delta: The probability that this bound fails.
    """

    epsilon: float
    delta: float = 1e-5

    def __post_init__(self) -> None:
        epsilon = checks.number("epsilon", self.epsilon, 1e-6, 1000, "[]")
        object.__setattr__(self, "epsilon", epsilon)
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


class Promise(NamedTuple):
    """The protection that a site guarantees its rows: a least batch size, privacy, or both."""

    min_batch: int | None = None
    privacy: Privacy | None = None

    @classmethod
    def of(cls, min_batch: int | None, privacy: Privacy | None) -> "Promise":
        if not isinstance(privacy, Privacy | None):
            raise ValueError(f"privacy must be a fedgym.Privacy(epsilon, delta), got {privacy!r}")
        return cls(None if min_batch is None else checks.integer("min_batch", min_batch), privacy)

    def is_at_least(self, other: "Promise") -> bool:
        private = not other.privacy or (self.privacy and self.privacy.is_at_least(other.privacy))
        return bool(private) and (self.min_batch or 0) >= (other.min_batch or 0)


def warn_of_waiting(rows: int) -> None:
    """Warn of a log's rows that did not fill a batch."""
    if rows:
        warnings.warn(f"{rows:,} rows are too few to be sent, and wait", stacklevel=3)


def simulated_noise(random: Stream[float], exact: Array, deviation: float) -> Array:
    """For one process, where there is nobody to hide from and a run should repeat."""
    rng = np.random.default_rng(int(random.next() * 2**53))
    return exact + deviation * rng.standard_normal(len(exact))


def system_noise(exact: Array, deviation: float) -> Array:
    """From the system's entropy, by OpenDP's sampler, which leaks nothing through rounding."""
    dp = checks.require("opendp.prelude", "privacy")
    dp.enable_features("contrib")
    numbers = dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.l2_distance(T=float)
    return np.array(dp.m.make_gaussian(*numbers, scale=deviation)(exact.tolist()))
