"""What may leave a site. A gate turns waiting rows into sums, and nothing else gets past it."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from fedgym.agents.federation.privacy import Noise, Privacy
from fedgym.agents.fitted.data import Moments, Transitions
from fedgym.agents.fitted.layout import Contexts
from fedgym.agents.fitted.memory import moments_of
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.core.checks import Array

FIRST_BATCH = 10
SENSITIVITY = math.sqrt(4.5)  # of (Σφφᵀ, Σφr) to one row, where ‖φ‖ ≤ 1 and |r| ≤ 1


class Gate(ABC):
    saved: tuple[str, ...] = ()

    def __init__(self, space: FunctionSpace) -> None:
        self.space, self.reward_range = space, np.array(public_rewards(space))

    @abstractmethod
    def release(self, rows: Transitions, sent: int) -> tuple[Moments | None, Array]:
        """Sums that may leave, and which rows they are of, given that `sent` have left before."""

    def _features(self, inputs: Array) -> Array:
        return self.space.features(inputs, self.space.first_scaling)


class SumsOnly(Gate):
    """Sums over at least k rows for each head, less what would single one of them out."""

    def __init__(self, space: FunctionSpace, k: int) -> None:
        super().__init__(space)
        self.k = k

    def release(self, rows: Transitions, sent: int) -> tuple[Moments | None, Array]:
        space, ready = self.space, np.zeros(len(rows.step), bool)
        for own in space.by_head(rows.action):
            # Σφr would show the φ of a row whose reward alone stands out. It waits for another.
            usual = ~_stands_out(rows.reward[own][:, None])[:, 0]
            ready[own] = usual & (np.count_nonzero(usual) >= self.k)
        if not ready.any():
            return None, ready
        rows = rows[ready]
        inputs = space.layout.inputs_of(rows.played, rows.action).copy()
        features = np.empty((len(inputs), space.n_features))
        for own in space.by_head(rows.action):
            if len(inputs[own]):
                found = self._features(inputs[own] * ~self._rare(inputs[own]))
                features[own] = found * ~_stands_out(found).any(axis=0)
        sums, n_actions = moments_of(space, rows, features), space.layout.n_actions
        plays = (
            sums.plays if space.layout.heads > 1 else np.full(n_actions, len(inputs) / n_actions)
        )
        return replace(sums, reward_range=self.reward_range, plays=plays), ready

    def _rare(self, inputs: Array) -> Array:
        """The entries that one row alone has or lacks, or that the rest of a column would show."""
        rare = np.asarray(_stands_out(inputs).any(axis=0))
        for group in self._one_hot_groups():
            counts = inputs[:, group].sum(axis=0) * ~rare[group]
            if len(inputs) - counts.sum() == 1:
                rare[group.start + np.where(counts > 0, counts, np.inf).argmin()] = True
        return rare

    def _one_hot_groups(self) -> Iterator[slice]:
        layout, start = self.space.layout, 0
        for column in layout.task.schema.columns if layout.task.schema else ():
            if column.kind == "category" and column.width:
                yield slice(start, start + column.width)
            start += column.width
        if isinstance(layout, Contexts):
            yield from map(slice, layout.offsets, layout.offsets + layout.sizes[layout.discrete])


class Private(Gate):
    """Noisy sums of disjoint batches, so that each row is in one release and nothing composes.

    Clip   ‖φ‖ ≤ L, by shrinking the row, and the reward to its public range
    Batch  the first has k rows, and each later one as many as all before it and k more
    Noise  on every head's sums, since a row may be any head's; no head's count is sent
    """

    def __init__(self, space: FunctionSpace, privacy: Privacy, first: int, noise: Noise) -> None:
        super().__init__(space)
        self.first, self.noise, self.length = first, noise, feature_bound(space)
        self.deviation = SENSITIVITY * privacy.noise_multiplier

    def release(self, rows: Transitions, sent: int) -> tuple[Moments | None, Array]:
        if (n := len(rows.step)) < self.first + sent:
            return None, np.zeros(n, bool)
        heads, d = self.space.layout.heads, self.space.n_features
        exact = self.exact(rows)
        noisy = self.noise(exact.ravel(), self.deviation).reshape(exact.shape)
        grams = np.zeros((heads, d, d))
        grams[:, *np.triu_indices(d)] = noisy[:, d:] / _stretch(d)
        grams += np.triu(grams, 1).swapaxes(1, 2)
        half = float(np.ptp(self.reward_range)) / 2
        counts = np.diff(np.linspace(0, n, heads + 1).round())  # even shares, which tell only n
        sums = tuple(self.length**2 * grams), tuple(self.length * half * noisy[:, :d]), counts
        return Moments(self.reward_range, *sums), np.ones(n, bool)

    def exact(self, rows: Transitions) -> Array:
        """Each head's Σφr and then its Σφφᵀ, as one vector that a row moves by `SENSITIVITY`."""
        space, (low, high) = self.space, self.reward_range
        features = self._features(space.layout.inputs_of(rows.played, rows.action))
        lengths = np.maximum(np.linalg.norm(features, axis=1), self.length)
        rewards = (2 * rows.reward.clip(low, high) - low - high) / (high - low)
        rows = replace(rows, reward=rewards * self.length / lengths)
        sums = moments_of(space, rows, features / lengths[:, None])
        triangles = np.array(sums.grams)[:, *np.triu_indices(space.n_features)]
        return np.hstack([np.array(sums.moments), triangles * _stretch(space.n_features)])


def check_fits_a_gate(space: FunctionSpace, name: str) -> None:
    """Refuse, with the reason, what cannot learn from sums in public units."""
    task, functions = space.layout.task, space.functions
    low, high = public_rewards(space)
    reasons = {
        "it is for bandits: an MDP's server needs each next state": not space.bandit,
        f"{type(functions).__name__} needs rows. Use a least-squares class, such as linear, "
        "quadratic or kernel": not functions.learns_from_sums,
        "units cannot be learnt from the data. Use a Schema, or state the Task's input_norm": not (
            task.input_norm or not space.layout.measured.any()
        ),
        "the range of the rewards must be public. State reward_limits": not low < high,
    }
    for reason, holds in reasons.items():
        if holds:
            raise ValueError(f"{name} cannot be used here: {reason}")


def warn_of_wide_features(space: FunctionSpace, k: int) -> None:
    if space.n_features > space.layout.dim + 1 and k <= space.n_features:
        warnings.warn(
            f"sums over fewer rows than this class has features, {space.n_features:,}, can be "
            "worked back to their rows. Raise min_batch above that, or use the linear class or "
            "privacy",
            stacklevel=3,
        )


def public_rewards(space: FunctionSpace) -> tuple[float, float]:
    task = space.layout.task
    return task.reward_limits or task.reward_range or (0.0, 0.0)


def feature_bound(space: FunctionSpace) -> float:
    """L: the length of the features of an input of the length that the task calls typical."""
    layout = space.layout
    free = layout.dim - layout.intercept
    length = layout.task.input_norm or math.sqrt(len(layout.sizes))
    typical = np.append(np.full(free, length / math.sqrt(free)), [1.0] * layout.intercept)
    return float(np.linalg.norm(space.features(typical[None], space.first_scaling))) or 1.0


def _stretch(d: int) -> Array:
    """With √2 off the diagonal, a triangle has the length of its whole matrix."""
    return np.where(np.equal(*np.triu_indices(d)), 1, math.sqrt(2))


def _stands_out(values: Array) -> Array:
    """The cells [n, d] that alone differ from all the others of their column."""
    if len(values) < 3:
        return np.zeros(values.shape, bool)
    differs = values != np.median(values[:3], axis=0)
    return cast(Array, differs & (differs.sum(axis=0) == 1))


def warn_of_waiting(rows: int) -> None:
    """What a gate has held back of a log."""
    if rows:
        warnings.warn(f"{rows:,} rows are too few to be sent, and wait", stacklevel=3)
