"""What may leave a site. A mechanism turns waiting rows into sums, and nothing else passes it."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import cast

import numpy as np

from fedgym.agents.exploration import Exploration
from fedgym.agents.lsvi.buffers import SufficientStatistics
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.learner import LSVILearner
from fedgym.agents.lsvi.model import Model, Units
from fedgym.agents.lsvi.normalisation import RewardScale, first_units, reward_scale
from fedgym.agents.lsvi.regression import Design, SumDesign
from fedgym.agents.lsvi.server import Beta, LSVIServer
from fedgym.agents.lsvi.statistics import Statistics, Sums, Transitions
from fedgym.agents.lsvi.unsent import Row, Unsent
from fedgym.core.types import Array
from fedgym.federation.loop import Client
from fedgym.federation.privacy import Noise, Privacy
from fedgym.federation.triggers import Predictable

FIRST_BATCH = 10
SENSITIVITY = math.sqrt(4.5)  # of (Σφφᵀ, Σφr) to one row, where ‖φ‖ ≤ 1 and |r| ≤ 1


class Mechanism(Unsent, ABC):
    """Unsent rows, of which only what `release` gives can be taken.

    Attributes:
        refused: Sums that were released once, and must be sent again as they are.
        times: When the last rows were decided, if the site has said so.
    """

    saved: tuple[str, ...] = ("refused", "times")

    def __init__(self, features: FeatureMap) -> None:
        super().__init__(features)
        self.units, self.reward_range = first_units(features), np.array(public_rewards(features))
        self.refused: list[Statistics] = []
        self.times: list[float] = []

    def append(self, row: Row) -> None:
        super().append(row)
        self.times += [self.now] if self.now else []

    def keep(self, data: Statistics) -> None:
        super().keep(data)
        self.times += [self.now] * len(data.count) if self.now else []

    def erase(self, since: float, until: float) -> None:
        if rows := cast(Transitions | None, self.peek()):
            times = np.pad(self.times, (rows.n_rows - len(self.times), 0))
            self._drop(rows, (since <= times) & (times <= until))

    @abstractmethod
    def release(self, rows: Transitions) -> tuple[Sums | None, Array]:
        """The sums that may leave, and a mask of the rows that they cover."""

    @property
    def n_samples(self) -> int:
        return super().n_samples + sum(each.n_samples for each in self.refused)

    def take(self) -> Statistics | None:
        if self.refused:
            return self.refused.pop(0)
        if (rows := cast(Transitions | None, self.peek())) is None:
            return None
        sums, gone = self.release(rows)
        self._drop(rows, gone)
        self.n_sent += int(rows.count[gone].sum())
        return sums

    def take_back(self, refused: Statistics) -> None:
        self.refused.append(refused)

    def _drop(self, rows: Transitions, gone: Array) -> None:
        if gone.any():
            self.parts = [] if gone.all() else [rows[~gone]]
            self.times = np.array(self.times)[~gone[len(gone) - len(self.times) :]].tolist()

    def _smallest(self, parts: list[Statistics]) -> list[Statistics]:
        return [Transitions.joined(cast(list[Transitions], parts))]


class Private(Mechanism):
    """Noisy sums of disjoint batches, so that each row is in one release and nothing composes.

    Clip   ‖φ‖ ≤ L, by shrinking the row, and the reward to its public range
    Batch  the first has k rows, and each later one as many as all before it and k more
    Noise  on every head's sums, since a row may be any head's; no head's count is sent
    """

    def __init__(self, features: FeatureMap, privacy: Privacy, least: int, noise: Noise) -> None:
        super().__init__(features)
        self.noise, self.length = noise, feature_bound(features)
        self.deviation = SENSITIVITY * privacy.noise_multiplier
        # A batch much smaller than its noise would only add noise.
        self.first = max(FIRST_BATCH, round(4 * self.deviation), least)

    def release(self, rows: Transitions) -> tuple[Sums | None, Array]:
        if (n := rows.n_rows) < self.first + self.n_sent:
            return None, np.zeros(n, bool)
        heads, d = self.features.layout.heads, self.features.n_features
        exact = self.exact(rows)
        noisy = self.noise(exact.ravel(), self.deviation).reshape(exact.shape)
        grams = np.zeros((heads, d, d))
        grams[:, *np.triu_indices(d)] = noisy[:, d:] / _stretch(d)
        grams += np.triu(grams, 1).swapaxes(1, 2)
        half = float(np.ptp(self.reward_range)) / 2
        counts = np.diff(np.linspace(0, n, heads + 1).round())  # even shares, which tell only n
        sums = tuple(self.length**2 * grams), tuple(self.length * half * noisy[:, :d]), counts
        return Sums(self.reward_range, *sums), np.ones(n, bool)

    def exact(self, rows: Transitions) -> Array:
        """Each head's Σφr and then its Σφφᵀ, as one vector that a row moves by `SENSITIVITY`."""
        features, (low, high), d = self.features, self.reward_range, self.features.n_features
        x = features.of_played(rows.played, rows.action, self.units)
        lengths = np.maximum(np.linalg.norm(x, axis=1), self.length)
        rewards = (2 * rows.reward.clip(low, high) - low - high) / (high - low)
        shrunk = replace(rows, reward=rewards * self.length / lengths)
        sums = features.sums_of(x / lengths[:, None], shrunk)
        triangles = np.array(sums.grams)[:, *np.triu_indices(d)]
        return np.hstack([np.array(sums.moments), triangles * _stretch(d)])


class BatchTrigger(Predictable):
    """It reads counts alone, since the time of an exchange would leak whatever else it read.

    While a batch fills it also fires a few times, for a download, which costs no privacy.
    """

    quiet_below = math.inf

    def quiet_episodes(self, client: Client) -> int:
        unsent = cast(Private, cast(LSVILearner, client.learner).unsent)
        batch = unsent.first + unsent.n_sent
        return min(batch - unsent.n_samples, max(unsent.first, batch // 4) - client.episodes)

    def __call__(self, client: Client) -> bool:
        return self.quiet_episodes(client) <= 0


class NoisySums(SufficientStatistics):
    """Sums of rewards less the middle of their range, with noise that the ridge must outweigh.

    Every upload has the same noise, so one of n rows has the weight n/(n + σ²D).

    Attributes:
        variance: Of the noise in the total, as a multiple of one upload's.
    """

    saved = ("variance",)

    def __init__(self, features: FeatureMap, privacy: Privacy) -> None:
        super().__init__(features)
        self.deviation, self.variance = SENSITIVITY * privacy.noise_multiplier, 0.0

    def design(self, units: Units) -> Design:
        sums, features = self.summed(units), self.features
        noise = self.deviation * math.sqrt(self.variance * features.n_features)
        spectra, bases = np.linalg.eigh(np.array(sums.grams))
        spectra = spectra.clip(0) + feature_bound(features) ** 2 * noise
        grams = bases * spectra[:, None] @ bases.swapaxes(1, 2)
        return SumDesign(replace(sums, grams=tuple(grams)), 0)

    def _keep(self, upload: Statistics) -> None:
        n = upload.n_samples
        weight = n / (n + self.deviation**2 * self.features.n_features)
        self._add_sums(replace(cast(Sums, upload).scaled(weight), count=upload.count))
        self.variance += weight**2


class PrivateServer(LSVIServer):
    """Every upload changes the noise in every head, so no model follows from the one before."""

    def __init__(
        self, features: FeatureMap, exploration: Exploration, beta: Beta, privacy: Privacy
    ) -> None:
        self.privacy = privacy
        super().__init__(features, exploration, beta)

    def _next(self, upload: Statistics | None) -> tuple[Model, RewardScale]:
        last, middle = self.latest, sum(public_rewards(self.features)) / 2
        scale, version = reward_scale(self.data, middle), last.version + 1
        units = replace(last.units, baseline=middle)
        return Model(last.q, self._beta(scale), units, version, since=version + 1), scale

    def _new_buffer(self) -> NoisySums:
        return NoisySums(self.features, self.privacy)


def why_no_sums(features: FeatureMap, private: bool) -> str | None:
    """Why it cannot learn from sums, if it cannot."""
    low, high = public_rewards(features)
    reasons = {
        "an MDP's server needs each next state, so sums are for bandits": not features.bandit,
        f"{type(features.functions).__name__} needs rows. Use a least-squares class, such as "
        "linear, quadratic or kernel": not features.sums_up,
        "the inputs' units cannot be learnt from sums. Use a Schema, or state the Task's "
        "input_norm": features.rescales or (private and features.has_units),
        "the items of one ranking are one person's, and it protects single rows": private
        and features.task.hashed,
        "the range of the rewards must be public. State reward_limits": private and not low < high,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def public_rewards(features: FeatureMap) -> tuple[float, float]:
    return features.task.reward_limits or features.task.reward_range or (0.0, 0.0)


def feature_bound(features: FeatureMap) -> float:
    """L: the length of the features of an input of the length that the task calls typical."""
    layout = features.layout
    free = layout.dim - layout.intercept
    length = layout.task.input_norm or math.sqrt(len(layout.sizes))
    typical = np.append(np.full(free, length / math.sqrt(free)), [1.0] * layout.intercept)
    return float(np.linalg.norm(features.of(typical[None], first_units(features)))) or 1.0


def _stretch(d: int) -> Array:
    """With √2 off the diagonal, a triangle has the length of its whole matrix."""
    return np.where(np.equal(*np.triu_indices(d)), 1, math.sqrt(2))
