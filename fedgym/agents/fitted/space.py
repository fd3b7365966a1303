"""A function class on a task's states and actions: how it scores them and what it keeps."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedgym.agents.fitted.data import Data, Moments, Transitions, concatenated, rewards_seen
from fedgym.agents.fitted.layout import Layout, Scaling
from fedgym.agents.fitted.policy import Policy, highest, lowest_tie
from fedgym.agents.functions import FunctionClass, LeastSquares
from fedgym.agents.functions.base import Constant
from fedgym.agents.functions.least_squares import Ellipsoid, gram_of
from fedgym.core.checks import Array

MAX_MODEL_BYTES = 2**31
TABLE_ENTRIES = 2**17  # up to here, scoring all states once beats scoring each as it comes


class FunctionSpace:
    """What clients and servers share.

    Attributes:
        n_stages: How many Q functions a policy holds: H, or 1.
        bandit: Whether rewards are all there is to learn, with no next states.
        rescales: Whether the units of inputs must be learnt from data.
        sums_up: Whether data can be kept as `Moments`.
        tabulates: Whether states are so few that a policy scores them all at once.
    """

    def __init__(self, functions: FunctionClass, layout: Layout, n_stages: int, bandit: bool):
        self.functions, self.layout = functions, layout
        self.n_stages, self.bandit = n_stages, bandit
        size = 8 * n_stages * layout.heads * functions.model_size()
        if size > MAX_MODEL_BYTES:
            raise ValueError(
                f"the model would take {size / 2**30:,.1f} GiB ({n_stages} steps × {layout.heads} "
                f"functions of {functions.n_features():,} features), past the limit of "
                f"{MAX_MODEL_BYTES / 2**30:g} GiB: use fewer features, or a discount for long "
                "episodes"
            )
        self.n_features = functions.n_features()
        self.entries_per_state = layout.n_actions * self.n_features
        self.rescales = functions.unitless and not layout.task.input_norm
        blank = np.zeros((0, layout.dim)), np.zeros(0)
        self.first_scaling = layout.scaling(*blank) if functions.unitless else None
        self.sums_up = (
            bandit
            and isinstance(functions, LeastSquares)
            and not (self.rescales or layout.n_states)
        )
        self.tabulates = 0 < (layout.n_states or 0) * self.entries_per_state <= TABLE_ENTRIES
        origin = layout.inputs(layout.states(np.zeros((1, layout.first + len(layout.sizes)))))
        self.no_width = functions.width(self.features(origin, self.first_scaling)[:0], np.zeros(0))

    def features(self, inputs: Array, scaling: Scaling | None) -> Array:
        return self.functions.features(inputs if scaling is None else scaling(inputs))

    def values(self, fits: Sequence[Any], features: Array) -> Array:
        return self._by_action([self._evaluate(fit, features) for fit in fits])

    def widths(self, widths: Sequence[Any], features: Array) -> Array:
        return self._by_action([width(features) for width in widths])

    def score(self, policy: Policy, step: int, states: Array) -> tuple[Array, Array]:
        """The values and the widths [n, A] at these states."""
        if not self.tabulates:
            return self._score(policy, step, states)
        if step not in policy.tables:
            policy.tables[step] = self._score(policy, step, np.arange(self.layout.n_states or 0))
        values, widths = policy.tables[step]
        return values.take(states, axis=0), widths.take(states, axis=0)

    def score_contenders(
        self, policy: Policy, step: int, states: Array, legal: Array | None
    ) -> tuple[Array, Array]:
        """As `score`, but an action that its bonus cannot make best may get a width of 0."""
        stage = policy.stages[step]
        width = stage.widths[0]
        if self.tabulates or self.layout.heads > 1 or type(width) is not Ellipsoid:
            return self.score(policy, step, states)
        features = self.features(self.layout.inputs(states), policy.scaling)
        values = self.values(stage.fits, features)
        hopes = values + policy.beta * width.ceiling(features).reshape(values.shape)
        rows = np.flatnonzero(hopes >= lowest_tie(highest(values, legal)[1]))
        widths = np.zeros(len(features))
        widths[rows] = width(features.take(rows, axis=0))
        return values, widths.reshape(values.shape)

    def by_head(self, actions: Array) -> Iterator[Any]:
        """The rows that each head learns from."""
        if self.layout.heads == 1:
            return iter([slice(None)])
        return ((actions == head).nonzero()[0] for head in range(self.layout.heads))

    def combine(self, parts: Sequence[Data], to_fit: bool = False) -> Data:
        """The union of `parts`, in its smallest form, or in the one that is quickest `to_fit`."""
        layout = self.layout
        sums = [part for part in parts if isinstance(part, Moments)]
        listed = [part for part in parts if isinstance(part, Transitions)]
        if listed:
            rows = concatenated(listed)
            if layout.n_states:
                return rows.merged(layout.n_states, layout.n_actions)
            larger = rows.place.size > layout.heads * self.n_features**2
            if not (self.sums_up and (sums or to_fit or larger)):
                return rows
            sums.append(self.moments(rows))
        return Moments(
            rewards_seen(sums),
            tuple(map(_total, zip(*(part.grams for part in sums), strict=True))),
            tuple(map(_total, zip(*(part.moments for part in sums), strict=True))),
            _total([part.count for part in sums]),
        )

    def moments(self, data: Data) -> Moments:
        if isinstance(data, Moments):
            return data
        features = self.features(self.layout.played(data.place, data.action), self.first_scaling)
        grams, moments, counts = [], [], []
        for rows in self.by_head(data.action):
            own, count = features[rows], data.count[rows]
            grams.append(gram_of(own, count) if len(own) else _no_gram(self.n_features))
            moments.append(data.reward[rows] @ own)
            counts.append(count.sum())
        return Moments(data.reward_range, tuple(grams), tuple(moments), np.array(counts))

    def log_ratios(self, policy: Policy, data: Data) -> Array:
        """log det(A + ΔA)/det(A) at each step, for the policy's A and the ΔA of `data`."""
        parts: Any = [data] if isinstance(data, Moments) else data.by_step(self.n_stages)
        ratios = np.zeros(self.n_stages)
        for step, (stage, part) in enumerate(zip(policy.stages, parts, strict=True)):
            sums = self.moments(part)
            for head in sums.count.nonzero()[0]:
                ratios[step] += stage.widths[head].log_ratio(sums.grams[head])
        return ratios

    def _score(self, policy: Policy, step: int, states: Array) -> tuple[Array, Array]:
        stage = policy.stages[step]
        features = self.features(self.layout.inputs(states), policy.scaling)
        if self.layout.heads > 1:
            return self.values(stage.fits, features), self.widths(stage.widths, features)
        shape = -1, self.layout.n_actions  # the same with fewer calls, for a step of a loop
        values, widths = self._evaluate(stage.fits[0], features), stage.widths[0](features)
        return values.reshape(shape), widths.reshape(shape)

    def _evaluate(self, fit: Any, features: Array) -> Array:
        return fit(features) if type(fit) is Constant else self.functions.evaluate(fit, features)

    def _by_action(self, heads: list[Array]) -> Array:
        return np.array(heads).T if len(heads) > 1 else heads[0].reshape(-1, self.layout.n_actions)


@functools.cache
def _no_gram(n_features: int) -> Array:
    return np.broadcast_to(0.0, (n_features, n_features))


def _total(arrays: Sequence[Array]) -> Array:
    """Their sum. The broadcast zeros of a head with no rows cost no copy."""
    filled = [array for array in arrays if any(array.strides)] or arrays[:1]
    return sum(filled[1:], filled[0])
