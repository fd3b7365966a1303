"""The least-squares step of eqs. 5 and 9, made ready once and then fitted to any targets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedgym.agents.functions import LeastSquares
from fedgym.agents.functions.base import Constant, Fit
from fedgym.agents.functions.ridge import Weights
from fedgym.agents.functions.shared_ridge import SharedRidge, factor_of
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.model import QFunction, Units
from fedgym.agents.lsvi.statistics import Sums, Transitions, run_starts
from fedgym.core.types import Array, Reals

# From what follows each row, and the last fits to start from, to the new fits of some heads.
Solver = Callable[[Reals, Sequence[Fit]], dict[int, Fit]]


@dataclass(frozen=True)
class Regression:
    """`unfitted` has the widths, which are the same for any targets, and the other heads' fits."""

    unfitted: QFunction
    solve: Solver

    def __call__(self, future: Reals, last: QFunction) -> QFunction:
        q, fits = self.unfitted, self.solve(future, last.fits)
        return QFunction(tuple(fits.get(*each) for each in enumerate(q.fits)), q.widths, q.samples)


class Design(ABC):
    """One step's data as a regression reads them. A target is a reward plus its `future`.

    Attributes:
        samples: How many each head has.
    """

    samples: tuple[float, ...]

    @property
    def heads(self) -> list[int]:
        """Those that have any."""
        return [head for head, n in enumerate(self.samples) if n]

    @abstractmethod
    def gram(self, head: int) -> Array: ...

    @abstractmethod
    def moments(self, future: Reals) -> dict[int, Array]:
        """Each head's Σ φ·target."""

    @abstractmethod
    def squares(self, future: Reals) -> float:
        """Σ target²."""

    @abstractmethod
    def feature_moments(self) -> tuple[Array, Array]:
        """The mean and the mean square of each feature."""


class RowDesign(Design):
    def __init__(self, features: FeatureMap, rows: Transitions, units: Units) -> None:
        self.features, self.rows, self.units, self.starts = features, rows, units, None
        self.reward = rows.reward - units.baseline * rows.count if units.baseline else rows.reward
        self.played, self.action, self.count = rows.played, rows.action, rows.count
        if features.layout.n_states and rows.n_rows:  # a pair's rows differ only in their targets
            self.starts = run_starts(rows.played * features.layout.n_actions + rows.action)
            self.played, self.action = rows.played[self.starts], rows.action[self.starts]
            self.count = np.add.reduceat(rows.count, self.starts)
        self.own = features.by_head(self.action)
        self.samples = tuple(
            float(self.count[self.own[head]].sum()) if head in self.own else 0.0
            for head in range(features.layout.heads)
        )
        self._x: dict[int, Array] = {}

    def x(self, head: int) -> tuple[Array, Array]:
        """A head's features, and how often each row of them came."""
        own = self.own[head]
        if head not in self._x:
            self._x[head] = self.features.of_played(self.played[own], self.action[own], self.units)
        return self._x[head], self.count[own]

    def totals(self, future: Reals) -> dict[int, Array]:
        """Each head's targets, summed over the repeats of a row."""
        totals = self.reward + future
        if self.starts is not None:
            totals = np.add.reduceat(totals, self.starts)
        return {head: totals[own] for head, own in self.own.items()}

    def gram(self, head: int) -> Array:
        return self._least_squares.gram(*self.x(head))

    def moments(self, future: Reals) -> dict[int, Array]:
        moment = self._least_squares.moment
        return {head: moment(self.x(head)[0], own) for head, own in self.totals(future).items()}

    def squares(self, future: Reals) -> float:
        rows = self.rows
        spread = rows.reward_squares - rows.reward * rows.paid
        return float(np.sum((self.reward + future) ** 2 / rows.count + spread))

    def feature_moments(self) -> tuple[Array, Array]:
        x = self.features.of_played(self.played, self.action, self.units)
        return self.count @ x / self.count.sum(), self.count @ x**2 / self.count.sum()

    @property
    def _least_squares(self) -> LeastSquares:
        assert self.features.least_squares
        return self.features.least_squares


class SumDesign(Design):
    """Only a bandit keeps sums, so there is no future to add."""

    def __init__(self, sums: Sums, baseline: float) -> None:
        self.sums, self.baseline, self.samples = sums, baseline, tuple(sums.count.tolist())

    def gram(self, head: int) -> Array:
        return self.sums.grams[head]

    def moments(self, future: Reals) -> dict[int, Array]:
        moments, totals = self.sums.moments, self.sums.totals
        if not self.baseline or totals is None:
            return {head: moments[head] for head in self.heads}
        return {head: moments[head] - self.baseline * totals[head] for head in self.heads}

    def squares(self, future: Reals) -> float:
        assert self.sums.powers is not None
        (total, squares), baseline = self.sums.powers, self.baseline
        return squares - 2 * baseline * total + baseline**2 * self.sums.n_samples

    def feature_moments(self) -> tuple[Array, Array]:
        assert self.sums.totals is not None
        squares = np.sum([gram.diagonal() for gram in self.sums.grams], axis=0)
        return self.sums.totals.sum(axis=0) / self.sums.n_samples, squares / self.sums.n_samples


def no_data(features: FeatureMap, units: Units) -> QFunction:
    """The fit and the width of every head before it has seen anything."""
    functions, layout = features.functions.with_ridge_units(units.ridge), features.layout
    origin = layout.states(np.zeros((1, layout.first + len(layout.sizes))))
    width = functions.width(features.of_states(origin, units)[:0], np.zeros(0))
    heads = layout.heads
    return QFunction((Constant(functions.prior()),) * heads, (width,) * heads, (0.0,) * heads)


def regression(
    features: FeatureMap, design: Design, units: Units, rest: QFunction, heads: Collection[int]
) -> Regression:
    """Each of `heads` is fitted to its own data, and the others are as in `rest`."""
    functions = features.functions.with_ridge_units(units.ridge)
    widths, solvers = list(rest.widths), {}
    for head in heads:
        if isinstance(functions, LeastSquares) and features.is_ours:
            solvers[head], widths[head] = functions.solver(design.gram(head))
        else:
            assert isinstance(design, RowDesign)
            widths[head] = functions.width(*design.x(head))

    def by_least_squares(future: Reals, last: Sequence[Fit]) -> dict[int, Fit]:
        moments = design.moments(future)
        return {head: solve(moments[head]) for head, solve in solvers.items()}

    def by_the_class(future: Reals, last: Sequence[Fit]) -> dict[int, Fit]:
        assert isinstance(design, RowDesign)
        totals, fits = design.totals(future), {}
        for head in heads:
            x, count = design.x(head)
            given = x, totals[head] / count, count
            ours = functions.is_ours("fit")
            fits[head] = functions.refit(*given, last[head]) if ours else functions.fit(*given)
        return fits

    solve: Solver = by_least_squares if features.least_squares else by_the_class
    if features.least_squares and features.least_squares.shared_ridge and len(widths) > 1:
        solve = _shared_by_actions(features.least_squares, design)
    return Regression(QFunction(rest.fits, tuple(widths), design.samples), solve)


def _shared_by_actions(functions: LeastSquares, design: Design) -> Solver:
    """Q(s, a) = (θ + δ_a)·φ(s). An action with no data has θ alone."""
    factors = [factor_of(design.gram(head)) for head in design.heads]
    shared = SharedRidge(factors, functions.shared_ridge or 0, functions.ridge)

    def solve(future: Reals, last: Sequence[Fit]) -> dict[int, Fit]:
        moments = design.moments(future)
        theta, each = shared.weights(list(moments.values()))
        own = dict(zip(moments, each, strict=True))
        return {head: Weights(own.get(head, theta)) for head in range(len(last))}

    return solve
