"""Bandits that show fresh arm vectors each round."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from fedgym.core import checks
from fedgym.core.randomness import child_seed, generator
from fedgym.core.task import Task
from fedgym.core.types import Array, Integers, Keyword, Observation, Reals
from fedgym.envs.base import BatchEnv, Move, instance_generator
from fedgym.envs.sphere import unit_vectors

MAX_ENTRIES = 10**7  # in one round's arm vectors
KEPT_INSTANCES = 8


class ArmBandit(BatchEnv):
    """A round is a one-step episode. Its state is the arms [K, d], with NaN for absent ones.

    Args:
        noise: The standard deviation of the Gaussian noise on a reward.
        min_arms: If set, each round offers between this many and `n_arms`, uniformly.
    """

    def __init__(
        self,
        dim: int,
        n_arms: int,
        noise: float,
        min_arms: int | None = None,
        reward_range: tuple[float, float] | None = (-1.0, 1.0),
        unit_arms: bool = True,
        **options: Keyword,
    ) -> None:
        self.dim, self.n_arms = checks.integer("dim", dim), checks.integer("n_arms", n_arms)
        checks.integer("n_arms × dim", self.n_arms * self.dim, high=MAX_ENTRIES)
        self.noise_sd = checks.number("noise", noise)
        self.min_arms = (
            None if min_arms is None else checks.integer("min_arms", min_arms, 1, n_arms)
        )
        bound = 1.0 if unit_arms else checks.LARGEST
        shown: spaces.Space = spaces.Box(-bound, bound, (self.n_arms * self.dim,), np.float32)
        if self.min_arms:
            mask = spaces.Box(0, 1, (self.n_arms,), np.int8)
            shown = spaces.Dict(observation=shown, action_mask=mask)
        task = Task(
            shown,
            spaces.Discrete(self.n_arms),
            horizon=1,
            reward_range=reward_range,
            arm_dim=self.dim,
            input_norm=1.0 if unit_arms else None,
        )
        super().__init__(task, **options)

    @abstractmethod
    def mean_reward(self, x: Array) -> Array:
        """f*(x) for arm vectors [..., d]."""

    def draw_arms(self, rng: np.random.Generator, n: int) -> Array:
        return unit_vectors(rng, (n, self.n_arms, self.dim), np.float32)

    def draw_starts(self, rng: np.random.Generator, n: int) -> Array:
        arms = self.draw_arms(rng, n)
        if self.min_arms:
            offered = rng.integers(self.min_arms, self.n_arms, (n, 1), endpoint=True)
            arms[np.arange(self.n_arms) >= offered] = np.nan
        return arms

    def draw_noise(self, rng: np.random.Generator, n: int) -> Array:
        return rng.standard_normal(n)

    def pay(self, mean: Reals, noise: Array) -> Reals:
        return mean + self.noise_sd * noise

    def show(self, state: Array) -> Observation:
        flat = state.reshape(*state.shape[:-2], -1)
        if self.min_arms:
            return {"observation": np.nan_to_num(flat), **self.mask_info(state)}
        return flat.copy()

    def legal(self, state: Array) -> Array | None:
        return ~np.isnan(state[..., 0]) if self.min_arms else None

    def move(self, state: Array, action: Integers, noise: Array) -> Move:
        return self._outcome(state, action, noise, self.mean_reward(self._offered(state)))

    def _offered(self, state: Array) -> Array:
        """An absent arm stands in as a copy of the first, which is always offered."""
        arms = np.where(np.isnan(state), state[..., :1, :], state) if self.min_arms else state
        return arms.astype(np.float64)

    def _outcome(self, state: Array, action: Integers, noise: Array, means: Array) -> Move:
        rounds = () if means.ndim == 1 else (np.arange(len(means)),)
        played, best = means[*rounds, action], means[*rounds, means.argmax(axis=-1)]
        return Move(state, self.pay(played, noise), best - played, True)

    def describe(self, state: Array) -> str:
        return "\n".join(
            f"arm {arm:>3} " + " ".join(f"{entry:+.2f}" for entry in vector)
            for arm, vector in enumerate(state)
            if not np.isnan(vector[0])
        )


@dataclass
class Numbered:
    """Each round's noise beside its number, so that `move` can stay a pure function."""

    draw: Callable[[np.random.Generator, int], Array]
    drawn: int = 0

    def __call__(self, rng: np.random.Generator, n: int) -> Array:
        self.drawn += n
        return np.column_stack([self.draw(rng, n), np.arange(self.drawn - n, self.drawn)])


class SphereBandit(ArmBandit):
    """Arms uniform on the unit sphere, and a mean reward that `instance_seed` fixes.

    Args:
        heterogeneity: h, from 0 to 1. A site's mean reward is √(1 − h²) of the shared one and h of
            one of its own.
        site_index: Which site this is.
        change_at: After this many rounds since the last seeded reset, a new instance is drawn.
        drift: The share of the way to a new instance that the mean reward moves in each round.
    """

    def __init__(
        self,
        dim: int = 10,
        n_arms: int = 20,
        noise: float = 0.1,
        instance_seed: int = 0,
        heterogeneity: float = 0.0,
        site_index: int = 0,
        change_at: int | None = None,
        drift: float = 0.0,
        **options: Keyword,
    ) -> None:
        self.change_at = (
            math.inf if change_at is None else checks.integer("change_at", change_at, 0)
        )
        self.drift = checks.number("drift", drift, 0, 1, "[]")
        super().__init__(dim, n_arms, noise, **options)
        self.instance_seed = instance_seed
        self.site_index = checks.integer("site_index", site_index, 0)
        self.heterogeneity = checks.number("heterogeneity", heterogeneity, 0, 1, "[]")
        self._become(instance_generator(instance_seed), instance_seed)
        self._later: dict[int, Self] = {}

    @property
    def changes(self) -> bool:
        return self.change_at < math.inf or self.drift > 0

    def move(self, state: Array, action: Integers, noise: Array) -> Move:
        if not self.changes:
            return super().move(state, action, noise)
        noise, rounds = np.moveaxis(noise, -1, 0)
        place = self.drift * rounds + (rounds >= self.change_at)  # among the instances
        arms, means = self._offered(state), np.zeros(state.shape[:-1])
        for number in np.unique([np.floor(place), np.ceil(place)]):
            share = np.maximum(1 - abs(place - number), 0)[..., None]
            means += share * self._instance(int(number)).mean_reward(arms)
        return self._outcome(state, action, noise, means)

    def _become(self, rng: np.random.Generator, seed: int) -> None:
        self.draw_instance(rng)
        if own := self.heterogeneity:
            other = copy.copy(self)
            other.draw_instance(generator(seed, "site", self.site_index))
            self.blend(math.sqrt(1 - own**2), other, own)

    def _instance(self, number: int) -> Self:
        if number and number not in self._later:
            seed, later = child_seed(self.instance_seed, "change", number), copy.copy(self)
            later._later = {}
            later._become(instance_generator(seed), seed)
            self._later = dict([*self._later.items(), (number, later)][-KEPT_INSTANCES:])
        return self._later[number] if number else self

    def _open_streams(self, seed: int | None) -> None:
        super()._open_streams(seed)
        if self.changes:
            self.noise.draw = Numbered(self.draw_noise)

    @abstractmethod
    def draw_instance(self, rng: np.random.Generator) -> None: ...

    def blend(self, shared: float, other: Self, own: float) -> None:
        """Mix another instance into this one, with these weights."""
        raise ValueError(f"{type(self).__name__} has no heterogeneity")


class LinearBandit(SphereBandit):
    """f*(x) = θ·x for a unit θ."""

    def draw_instance(self, rng: np.random.Generator) -> None:
        self.theta = unit_vectors(rng, (self.dim,))

    def blend(self, shared: float, other: Self, own: float) -> None:
        checks.integer("dim, for sites that differ,", self.dim, low=2)
        apart = other.theta - (other.theta @ self.theta) * self.theta
        self.theta = shared * self.theta + own * apart / np.linalg.norm(apart)

    def mean_reward(self, x: Array) -> Array:
        return x @ self.theta


class LogisticBandit(LinearBandit):
    """The reward is 1 with probability sigmoid(4θ·x), and else 0."""

    def __init__(
        self, dim: int = 10, n_arms: int = 20, instance_seed: int = 0, **options: Keyword
    ) -> None:
        if "noise" in options:
            raise ValueError("LogisticBandit takes no noise: its rewards are 0 or 1")
        super().__init__(dim, n_arms, 0.0, instance_seed, reward_range=(0.0, 1.0), **options)

    def mean_reward(self, x: Array) -> Array:
        return 1 / (1 + np.exp(-4 * super().mean_reward(x)))

    def draw_noise(self, rng: np.random.Generator, n: int) -> Array:
        return rng.random(n)

    def pay(self, mean: Reals, noise: Array) -> Reals:
        return 1.0 * (noise < mean)


class QuadraticBandit(SphereBandit):
    """f*(x) = xᵀAx for a random symmetric A of spectral norm 1."""

    def draw_instance(self, rng: np.random.Generator) -> None:
        square = rng.standard_normal((checks.integer("dim", self.dim, high=2000),) * 2)
        self.matrix = (square + square.T) / np.linalg.norm(square + square.T, 2)

    def blend(self, shared: float, other: Self, own: float) -> None:
        matrix = shared * self.matrix + own * other.matrix
        self.matrix = matrix / np.linalg.norm(matrix, 2)

    def mean_reward(self, x: Array) -> Array:
        return np.einsum("...i,...i->...", x @ self.matrix, x)


class NeuralBandit(SphereBandit):
    """f* is a random two-layer ReLU network, scaled into [−1, 1].

    Each hidden unit w has a twin −w with half its output weight. A lone ReLU is mostly linear
    on the sphere; the pair is ¾|w·x| + ¼w·x, which mostly is not.
    """

    def draw_instance(self, rng: np.random.Generator) -> None:
        directions = unit_vectors(rng, (4, self.dim))
        weights = rng.uniform(0.5, 1.0, 4) * np.array([1, 1, -1, -1])
        self.hidden = np.concatenate([directions, -directions]).T
        self.output = np.concatenate([weights, weights / 2])
        # f*(x) = x·Σ v_j w_j over the active units, so the longest such sum bounds it.
        active = np.arange(16)[:, None] >> np.arange(4) & 1
        slopes = (np.hstack([active, 1 - active]) * self.output) @ self.hidden.T
        self.output /= np.linalg.norm(slopes, axis=1).max()

    def blend(self, shared: float, other: Self, own: float) -> None:
        self.hidden = np.hstack([self.hidden, other.hidden])
        self.output = np.concatenate([shared * self.output, own * other.output]) / (shared + own)

    def mean_reward(self, x: Array) -> Array:
        return np.maximum(x @ self.hidden, 0) @ self.output


class ContextualBandit(ArmBandit):
    """A bandit of your own.

    Args:
        mean_reward: Maps arm vectors [..., d] to their mean rewards [...].
        sample_arms: Maps a generator and n to the arms of n rounds, [n, K, d].
        reward_range: Bounds on the mean reward, if agents may know them.
        instance_seed: Has no effect, since the two functions fix the problem.
    """

    def __init__(
        self,
        mean_reward: Callable[[Array], ArrayLike],
        sample_arms: Callable[[np.random.Generator, int], ArrayLike],
        noise: float = 0.1,
        reward_range: tuple[float, float] | None = None,
        instance_seed: int = 0,
        **options: Keyword,
    ) -> None:
        self.user_mean_reward, self.sample_arms = mean_reward, sample_arms
        rng = instance_generator(instance_seed)
        arms = checks.floats("sample_arms(rng, n)", sample_arms(rng, 2))
        if arms.ndim != 3 or len(arms) != 2:
            raise ValueError(f"sample_arms(rng, 2) must have shape (2, K, d), got {arms.shape}")
        _, n_arms, dim = arms.shape
        super().__init__(dim, n_arms, noise, reward_range=reward_range, unit_arms=False, **options)
        self.mean_reward(arms)

    def draw_arms(self, rng: np.random.Generator, n: int) -> Array:
        shape = (n, self.n_arms, self.dim)
        arms = checks.shaped("sample_arms(rng, n)", self.sample_arms(rng, n), shape)
        return arms.astype(np.float32)

    def mean_reward(self, x: Array) -> Array:
        return checks.shaped("mean_reward(x)", self.user_mean_reward(x), x.shape[:-1])
