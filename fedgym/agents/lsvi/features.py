"""From states and actions to the features that a function class is fitted on."""

import math
from collections.abc import Sequence

import numpy as np

from fedgym.agents.functions import Finite, FunctionClass, Kernel, LeastSquares, Tabular
from fedgym.agents.functions.base import Constant, Domain, Fit, Function
from fedgym.agents.lsvi.inputs import Contexts, layout_for
from fedgym.agents.lsvi.model import QFunction, Units
from fedgym.agents.lsvi.statistics import (
    RewardStatistics,
    Selection,
    Sums,
    Transitions,
    total,
    zeros,
)
from fedgym.core import checks
from fedgym.core.observations import Encoder
from fedgym.core.types import Array

MAX_HORIZON = 10_000
MAX_MODEL_BYTES = 2**31
SUMMED_AT_ONCE = 4096  # rows


class FeatureMap:
    """A function class on a task's states and actions. Clients and their server share it.

    Args:
        horizon: H, which is 1 for a bandit, or 1/(1−γ).
        normalises: Whether to adapt to the units of the data. A user's own ridge fixes them.
        doubts: Whether a bandit's wild rewards and inputs are held back: see screen.py.

    Attributes:
        least_squares: The class, if Σ φφᵀ and Σ φy are all that it needs of the data.
        rescales: Whether inputs are standardised by what the data show.
        screens: Whether each feature's ridge follows its variance, and wild rows are left out.
        centres: Whether a baseline is subtracted from the rewards.
    """

    def __init__(
        self, encoder: Encoder, functions: FunctionClass, horizon: float, discount: float | None,
        ridge: float | None, normalises: bool, doubts: bool, n_agents: int, seed: int,
    ) -> None:  # fmt: skip
        self.task = task = encoder.task
        self.layout = layout = layout_for(encoder, functions, horizon == 1 and discount is None)
        standardises = functions.normalises == "inputs"
        self.has_units = has_units = not task.input_norm and bool(layout.measured.any())
        self.rescales = standardises and has_units
        self.screens = normalises and has_units and functions.normalises == "ridge"
        self.screens &= functions.is_ours()
        self.centres, stated = normalises and functions.takes_baseline, task.reward_range
        self.domain = Domain(
            dim=layout.dim,
            heads=layout.heads,
            radius=9 * math.sqrt(layout.dim) if standardises else layout.radius,
            intercept=layout.intercept,
            n_pairs=(layout.n_states or 0) * task.n_actions,
            horizon=horizon,
            discount=discount,
            reward_range=None if self.centres and stated and stated[0] * stated[1] > 0 else stated,
            n_agents=n_agents,
            seed=seed,
            input_norm=1.0 if standardises else task.input_norm or 1.0,
            hashed=bool(task.hashed),
        )
        ridge = None if ridge is None else checks.number("ridge", ridge, ends="()")
        self.functions = functions = functions.bound_to(self.domain, ridge)
        self.n_features, self.is_ours = functions.n_features(), functions.is_ours()
        self.n_steps, self.bandit = self.domain.n_steps, self.domain.bandit
        self.least_squares: LeastSquares | None = None
        if isinstance(functions, LeastSquares) and self.is_ours:
            self.least_squares = functions
        self.doubts = doubts and self.bandit
        self._check_size()

    @property
    def sums_up(self) -> bool:
        """Whether a server can keep sums in place of rows. A table's counts are smaller still."""
        is_table = isinstance(self.functions, Tabular)
        return self.bandit and self.least_squares is not None and not is_table

    @property
    def is_ridge(self) -> bool:
        """Whether its widths are ellipsoids, which new rows change by a low-rank update."""
        return self.least_squares is not None and not isinstance(self.functions, Tabular | Finite)

    def of(self, inputs: Array, units: Units) -> Array:
        return self.functions.features(inputs if units.scaling is None else units.scaling(inputs))

    def of_states(self, states: Array, units: Units) -> Array:
        """The features of every action: [n·A, D], or [n, D] where each action has a function."""
        return self.of(self.layout.inputs(states), units)

    def of_played(self, played: Array, actions: Array, units: Units) -> Array:
        """The features [n, D] of the pairs played. They are 0 for a row with an outlier input."""
        inputs = self.layout.inputs_of(played, actions)
        features = self.of(inputs, units)
        if units.tame is None:
            return features
        is_tame = ((units.tame[0] <= inputs) & (inputs <= units.tame[1])).all(axis=1)
        return features * is_tame[:, None]

    def by_head(self, actions: Array) -> dict[int, Selection]:
        """The rows of each head that has any."""
        if self.layout.heads == 1:
            return {0: slice(None)} if len(actions) else {}
        return {head: (actions == head).nonzero()[0] for head in sorted(set(actions.tolist()))}

    def sums(self, rows: Transitions, units: Units) -> Sums:
        if rows.n_rows > SUMMED_AT_ONCE:
            starts = range(0, rows.n_rows, SUMMED_AT_ONCE)
            return total(self.sums(rows[at : at + SUMMED_AT_ONCE], units) for at in starts)
        return self.sums_of(self.of_played(rows.played, rows.action, units), rows)

    def sums_of(self, features: Array, rows: Transitions) -> Sums:
        assert self.least_squares
        heads, d = self.layout.heads, self.n_features
        grams, moments, totals = [zeros(d, d)] * heads, [zeros(d)] * heads, np.zeros((heads, d))
        for head, own in self.by_head(rows.action).items():
            x, count = features[own], rows.count[own]
            grams[head], moments[head] = self.least_squares.gram(x, count), rows.reward[own].dot(x)
            totals[head] = count.dot(x)
        *_, paid, squares, plays, _ = RewardStatistics.of(rows, self.layout.n_actions)
        count, powers = plays.reshape(heads, -1).sum(axis=1), np.array([paid, squares])
        parts = tuple(grams), tuple(moments), count, totals, plays, powers
        return Sums(rows.reward_range, *parts, corrects=rows.corrects or None)

    def values(self, q: QFunction, features: Array) -> Array:
        """The fitted values [n, A]."""
        if q.weights is not None:
            return features.dot(q.weights).reshape(-1, self.layout.n_actions)
        return self._by_action("fit", [self.evaluate(fit, features) for fit in q.fits], features)

    def widths(self, widths: Sequence[Function], features: Array) -> Array:
        if len(widths) == 1 and self.is_ours:
            return widths[0](features).reshape(-1, self.layout.n_actions)
        return self._by_action("width", [width(features) for width in widths], features)

    def evaluate(self, fit: Fit, features: Array) -> Array:
        return fit(features) if type(fit) is Constant else self.functions.evaluate(fit, features)

    def _by_action(self, method: str, heads: Sequence[Array], features: Array) -> Array:
        if not self.is_ours:
            heads = [self._checked(method, found, len(features)) for found in heads]
        return heads[0].reshape(-1, self.layout.n_actions) if len(heads) == 1 else np.array(heads).T

    def _checked(self, method: str, found: Array, n: int) -> Array:
        """A user's model may give anything, and a NaN width would stop all exchanges silently."""
        name = f"the model that {type(self.functions).__name__}.{method} returns"
        if np.size(found) != n:
            raise ValueError(
                f"{name} must give one number for each of its {n} rows, and gave shape "
                f"{np.shape(found)}"
            )
        if np.isnan(found).any():
            raise ValueError(f"{name} gave NaN: a function class must give finite numbers")
        return np.ravel(found).astype(float)

    def _check_size(self) -> None:
        if self.n_steps > MAX_HORIZON:
            raise ValueError(
                f"episodes of {self.n_steps:,} steps would each need a Q of their own, and the "
                f"limit is {MAX_HORIZON:,}: pass discount=, such as 0.99, for one Q for all steps"
            )
        size = 8 * self.n_steps * self.layout.heads * self.functions.model_size()
        if size > MAX_MODEL_BYTES:
            raise ValueError(
                f"the model would take {size / 2**30:,.1f} GiB ({self.n_steps} steps × "
                f"{self.layout.heads} functions of {self.n_features:,} features), past the limit "
                f"of {MAX_MODEL_BYTES / 2**30:g} GiB: use fewer features, or a discount"
            )


def table_for_a_label(encoder: Encoder, functions: FunctionClass) -> FunctionClass:
    """`Tabular` in place of a kernel, if a state is one discrete label and so has no distances."""
    if not (isinstance(functions, Kernel) and functions.is_ours("features", "fit", "width")):
        return functions
    layout = layout_for(encoder, functions, bandit=False)
    one_label = type(layout) is Contexts and len(layout.sizes) == 1 and layout.n_states
    return Tabular() if one_label else functions
