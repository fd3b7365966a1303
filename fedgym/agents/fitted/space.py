"""A function class on a task's states and actions."""

import functools
from collections.abc import Sequence

import numpy as np

from fedgym.agents.fitted.data import Selection
from fedgym.agents.fitted.layout import Layout, Scaling
from fedgym.agents.functions import FunctionClass
from fedgym.agents.functions.base import Constant, Fit, Model
from fedgym.core.checks import Array

MAX_MODEL_BYTES = 2**31
UNSEEN = 1e-36  # the unit of a feature that has only been 0: any other value is news
TABLE_ENTRIES = 2**17  # up to here, scoring all states once beats scoring each as it comes


class FunctionSpace:
    """What clients and servers share.

    Attributes:
        n_stages: How many Q functions a policy holds: H, or 1.
        bandit: Whether rewards are all there is to learn, with no next states.
        rescales: Whether the units of inputs must be learnt from data.
        relative: Whether the ridge follows the units of the features, and wild rows are left out.
        centres: Whether rewards are learnt less an offset.
        sums_up: Whether data can be kept as `Moments`.
        tabulates: Whether states are so few that a policy scores them all at once.
    """

    def __init__(
        self, functions: FunctionClass, layout: Layout, n_stages: int, bandit: bool, adapts: bool
    ) -> None:
        """It `adapts` to the units of the data, unless the user has fixed them with a ridge."""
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
        no_units = functions.unitless or layout.task.input_norm or not layout.measured.any()
        self.relative = adapts and functions.takes_units and not no_units
        self.centres = adapts and functions.shifts
        blank = np.zeros((0, layout.dim)), np.zeros(0)
        self.first_scaling = layout.scaling(*blank) if functions.unitless else None
        self.sums_up = (
            bandit and functions.learns_from_sums and not (self.rescales or layout.n_states)
        )
        self.tabulates = 0 < (layout.n_states or 0) * self.entries_per_state <= TABLE_ENTRIES
        origin = layout.inputs(layout.states(np.zeros((1, layout.first + len(layout.sizes)))))
        nothing = self.features(origin, self.first_scaling)[:0], np.zeros(0)
        self.no_width = (functions.in_units(UNSEEN) if self.relative else functions).width(*nothing)

    def features(self, inputs: Array, scaling: Scaling | None) -> Array:
        return self.functions.features(inputs if scaling is None else scaling(inputs))

    def functions_for(self, means: Array, mean_squares: Array) -> FunctionClass:
        """The class as if its D features had each been scaled to a variance of 1/D."""
        variances = mean_squares - means**2
        varies = variances > 1e-12 * mean_squares
        units = np.where(varies, self.n_features * variances, mean_squares)
        # Features far from 0, such as a year, need a large intercept, or large one-hot weights.
        level = ~varies | (~self.layout.measured if len(units) == self.layout.dim else False)
        units[level] /= max(1, np.sum(means[~level] ** 2 / units[~level]))
        return self.functions.in_units(np.where(units > 0, units, UNSEEN))

    def values(self, fits: Sequence[Fit], features: Array) -> Array:
        if len(fits) == 1:
            return self.evaluate(fits[0], features).reshape(-1, self.layout.n_actions)
        return np.array([self.evaluate(fit, features) for fit in fits]).T

    def widths(self, widths: Sequence[Model], features: Array) -> Array:
        if len(widths) == 1:
            return widths[0](features).reshape(-1, self.layout.n_actions)
        return np.array([width(features) for width in widths]).T

    def by_head(self, actions: Array) -> list[Selection]:
        """The rows that each head learns from."""
        if self.layout.heads == 1:
            return [slice(None)]
        return [(actions == head).nonzero()[0] for head in range(self.layout.heads)]

    def heads_that_learn(self, actions: Array) -> list[tuple[int, Selection]]:
        """The same for those that have any, with their numbers."""
        if self.layout.heads == 1:
            return [(0, slice(None))] if len(actions) else []
        return [(head, (actions == head).nonzero()[0]) for head in set(actions.tolist())]

    def evaluate(self, fit: Fit, features: Array) -> Array:
        return fit(features) if type(fit) is Constant else self.functions.evaluate(fit, features)


class CheckedSpace(FunctionSpace):
    """For a class whose models may be a user's own, and so may give anything."""

    def widths(self, widths: Sequence[Model], features: Array) -> Array:
        checked = [functools.partial(self._checked_width, width) for width in widths]
        return super().widths(checked, features)

    def evaluate(self, fit: Fit, features: Array) -> Array:
        return self._checked("fit", super().evaluate(fit, features), features)

    def _checked_width(self, width: Model, features: Array) -> Array:
        return self._checked("width", width(features), features)

    def _checked(self, method: str, found: Array, features: Array) -> Array:
        """A NaN width would stop all exchanges with no word."""
        name = f"the model that {type(self.functions).__name__}.{method} returns"
        if np.size(found) != len(features):
            raise ValueError(
                f"{name} must give one number for each of its {len(features)} rows, and gave "
                f"shape {np.shape(found)}"
            )
        if np.isnan(found).any():
            raise ValueError(f"{name} gave NaN: a function class must give finite numbers")
        return np.ravel(found).astype(float)
