"""A team whose sites send only sums: its outboxes, its trigger, and its server's memory."""

import math
import zlib
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from fedgym.agents.federation.link import Site
from fedgym.agents.federation.privacy import Noise, Privacy
from fedgym.agents.fitted import gates
from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.data import Data, Moments
from fedgym.agents.fitted.memory import Memory, Sums, empty_memory
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.regression import OnSums, Regression
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.fitted.triggers import Trigger
from fedgym.core import checks
from fedgym.core.checks import Array


@dataclass(frozen=True)
class Protection:
    """What a site promises for its rows. It is false if that is nothing."""

    min_batch: int | None = None
    privacy: Privacy | None = None

    def __post_init__(self) -> None:
        if self.min_batch is not None:
            checks.integer("min_batch", self.min_batch)
        if not isinstance(self.privacy, Privacy | None):
            raise ValueError(
                f"privacy must be a fedgym.Privacy(epsilon, delta), got {self.privacy!r}"
            )

    def __bool__(self) -> bool:
        return bool(self.min_batch or self.privacy)

    def is_at_least(self, other: "Protection") -> bool:
        private = not other.privacy or (self.privacy and self.privacy.is_at_least(other.privacy))
        return bool(private) and (self.min_batch or 0) >= (other.min_batch or 0)

    @property
    def first_batch(self) -> int:
        """Of a private site. A batch much smaller than its noise would only add noise."""
        noise = gates.SENSITIVITY * self.privacy.noise_multiplier if self.privacy else 0
        return max(gates.FIRST_BATCH, round(4 * noise), self.min_batch or 0)

    def gate(self, space: FunctionSpace, noise: Noise) -> gates.Gate | None:
        if self.privacy:
            return gates.Private(space, self.privacy, self.first_batch, noise)
        return gates.SumsOnly(space, self.min_batch) if self.min_batch else None

    def memory(self, space: FunctionSpace) -> Memory:
        if not self:
            return empty_memory(space)
        gates.check_fits_a_gate(space, "privacy" if self.privacy else "min_batch")
        return NoisySums(space, self.privacy) if self.privacy else Sums(space)


def simulated_noise(client: Client) -> Noise:
    """For one process, where there is nobody to hide from and a run should repeat."""

    def noisy(exact: Array, deviation: float) -> Array:
        rng = np.random.default_rng(int(client.random.next() * 2**53))
        return exact + deviation * rng.standard_normal(len(exact))

    return noisy


def stretches_of(rows: Array, length: int = 64) -> Array:
    """A hash of each run of rows. Single rows may repeat by chance, and such a run does not."""
    own = np.array([zlib.crc32(row.tobytes()) for row in rows], np.uint64)
    runs = np.lib.stride_tricks.sliding_window_view(own, min(length, len(own)))
    return runs @ np.cumprod(np.full(runs.shape[1], 0x9E3779B97F4A7C15, np.uint64))


class BatchTrigger(Trigger):
    """It reads counts alone, since the time of an exchange would leak whatever else it read.

    While a batch fills it also fires a few times, for a download, which costs no privacy.
    """

    quiet_below = math.inf

    def __init__(self, first: int) -> None:
        self.first = first

    def quiet_episodes(self, client: Client) -> int:
        batch = self.first + client.outbox.released
        return min(batch - client.outbox.samples, max(self.first, batch // 4) - client.episodes)

    def fires(self, client: Client) -> bool:
        return self.quiet_episodes(client) <= 0


class NoisySums(Sums):
    """Sums of rewards less the middle of their range, with noise that the ridge must outweigh.

    Every upload has the same noise, so one of n rows has the weight n/(n + σ²D).

    Attributes:
        variance: Of the noise in the total, as a multiple of one upload's.
    """

    saved = ("variance",)
    stable = False
    variance = 0.0

    def __init__(self, space: FunctionSpace, privacy: Privacy) -> None:
        super().__init__(space)
        self.origin = sum(gates.public_rewards(space)) / 2
        self.deviation = gates.SENSITIVITY * privacy.noise_multiplier
        self.unit = gates.feature_bound(space) ** 2

    def add(self, site: Site, *uploads: Data) -> Self:
        (sums,) = cast(tuple[Moments], uploads)
        weight = sums.samples / (sums.samples + self.deviation**2 * self.space.n_features)
        grams, moments = (tuple(weight * np.array(part)) for part in (sums.grams, sums.moments))
        other = super().add(site, replace(sums, grams=grams, moments=moments))
        other.variance += weight**2
        return other

    def regression(self, draft: Policy, settled: Stage | None = None) -> Regression:
        sums = cast(Moments, self.data)
        spectra, bases = np.linalg.eigh(np.array(sums.grams))
        ridge = self.unit * self.deviation * math.sqrt(self.variance * self.space.n_features)
        grams = bases * (spectra.clip(0) + ridge)[:, None] @ bases.swapaxes(1, 2)
        return OnSums(self.space, replace(sums, grams=tuple(grams)), None, None)
