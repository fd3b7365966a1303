"""The least-squares step of eqs. 5 and 9, made ready once and then fitted to any targets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from fedgym.agents.fitted.data import Moments, Selection, Transitions, run_starts
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions import FunctionClass, LeastSquares
from fedgym.agents.functions.base import Constant, Coupling, Model, Oracle
from fedgym.agents.functions.least_squares import gram_of
from fedgym.core.checks import Array
from fedgym.core.outliers import tame_rows
from fedgym.core.types import Reals


class Regression(ABC):
    """One step's data, with an oracle and a width for each head.

    Args:
        samples: How many each head has.
        settled: An earlier fit to the same targets. A head with no new data is not fitted again.
    """

    functions: FunctionClass

    def __init__(self, space: FunctionSpace, samples: Sequence[float], settled: Stage | None):
        self.space, self.samples, self.settled = space, tuple(samples), settled

    @property
    def widths(self) -> tuple[Model, ...]:
        return self._solved[1]

    def fit(self, future: Reals, last: Stage) -> Stage:
        """The fit to reward + future, starting from `last`."""
        oracles, widths, couple = self._solved
        parts = zip(oracles, self.targets(future), last.fits, strict=True)
        fits = tuple([oracle(targets, start) for oracle, targets, start in parts])
        return Stage(couple(fits), widths, self.samples)

    @cached_property
    def _solved(self) -> tuple[tuple[Oracle, ...], tuple[Model, ...], Coupling]:
        heads = [self._prepare(head, self.settled) for head in range(len(self.samples))]
        oracles, widths = zip(*heads, strict=True)
        return oracles, widths, self.functions.coupling(widths)

    def _prepare(self, head: int, settled: Stage | None) -> tuple[Oracle, Model]:
        if not self.samples[head]:
            prior = Constant(self.space.functions.prior())
            return (lambda *_: prior), self.space.no_width
        if settled and settled.samples[head] == self.samples[head]:
            return (lambda _, last: last), settled.widths[head]
        return self._oracle(head)

    @abstractmethod
    def _oracle(self, head: int) -> tuple[Oracle, Model]: ...

    @abstractmethod
    def targets(self, future: Reals) -> Sequence[Array]:
        """What each head's oracle is given."""


class OnRows(Regression):
    def __init__(
        self, space: FunctionSpace, rows: Transitions, draft: Policy, settled: Stage | None
    ) -> None:
        self.space, self.functions = space, space.functions
        self.rows, self.scaling, self.starts = rows, draft.scaling, None
        self.reward = rows.reward - draft.offset * rows.count if draft.offset else rows.reward
        self.played, self.action, self.count = rows.played, rows.action, rows.count
        if space.layout.n_states and len(rows.step):  # a pair's rows differ only in their targets
            self.starts = run_starts(rows.played * space.layout.n_actions + rows.action)
            self.played, self.action = rows.played[self.starts], rows.action[self.starts]
            self.count = np.add.reduceat(rows.count, self.starts)
        self.heads = space.by_head(self.action)
        self.screened: Array | None = None
        if space.relative and len(rows.step):
            kept = tame_rows(self.played)
            self.screened = self._features(slice(None)) * kept[:, None]
            means = (np.average(self.screened**k, axis=0, weights=self.count) for k in (1, 2))
            self.functions = space.functions_for(*means)
        super().__init__(space, [float(self.count[own].sum()) for own in self.heads], settled)

    def gram(self, head: int) -> Array:
        """Σ φφᵀ; of a table, the diagonal."""
        features, count = self._features(self.heads[head]), self.count[self.heads[head]]
        return self._weighted(head, count) if self._is_table else gram_of(features, count)

    def moments(self, future: Reals) -> Sequence[Array]:
        """Each head's Σ φ·target."""
        pairs = enumerate(zip(self.heads, self.targets(future), strict=True))
        return [self._weighted(head, self.count[own] * means) for head, (own, means) in pairs]

    def squares(self, future: Reals) -> float:
        """Σ target²."""
        rows = self.rows
        spread = rows.reward_squares - rows.reward**2 / rows.count
        return float(np.sum((self.reward + future) ** 2 / rows.count + spread))

    @property
    def _is_table(self) -> bool:
        return self.functions.inputs == "pairs"

    def _weighted(self, head: int, weights: Array) -> Array:
        features = self._features(self.heads[head])
        if self._is_table:
            return np.bincount(features[:, 0], weights, self.functions.domain.n_pairs)
        return weights @ features

    def _features(self, rows: Selection) -> Array:
        if self.screened is not None:
            return self.screened[rows]
        inputs = self.space.layout.inputs_of(self.played[rows], self.action[rows])
        return self.space.features(inputs, self.scaling)

    def _oracle(self, head: int) -> tuple[Oracle, Model]:
        own = self.heads[head]
        return self.functions.oracle(self._features(own), self.count[own])

    def targets(self, future: Reals) -> Sequence[Array]:
        totals = self.reward + future
        if self.starts is not None:
            totals = np.add.reduceat(totals, self.starts)
        means = totals / self.count
        return [means[own] for own in self.heads]


class OnSums(Regression):
    """Only a bandit keeps sums, so there is no future to add."""

    def __init__(
        self, space: FunctionSpace, sums: Moments, offset: float | None, settled: Stage | None
    ) -> None:
        self.sums, self.offset, self.functions = sums, offset, space.functions
        if space.relative:
            squares = np.sum([gram.diagonal() for gram in sums.grams], axis=0) / sums.samples
            means = 0 * squares if sums.totals is None else sums.totals.sum(axis=0) / sums.samples
            self.functions = space.functions_for(means, squares)
        super().__init__(space, sums.count.tolist(), settled)

    def intercept(self) -> float:
        """The c of the fit c + θ·φ, if c has no ridge and is shared by the heads."""
        sums = self.sums
        assert sums.totals is not None
        assert sums.powers is not None
        rewards, ones = sums.powers[0], sums.count.sum()  # what θ cannot explain of each
        for head in np.flatnonzero(sums.count).tolist():
            like_one = self._oracle(head)[0](sums.totals[head], None).theta
            rewards -= like_one @ sums.moments[head]
            ones -= like_one @ sums.totals[head]
        found = rewards / ones if ones > 1e-9 * sums.samples else sums.powers[0] / sums.samples
        return float(np.clip(found, *sums.reward_range))

    def gram(self, head: int) -> Array:
        return self.sums.grams[head]

    def moments(self, future: Reals) -> Sequence[Array]:
        return self.targets(future)

    def squares(self, future: Reals) -> float:
        (total, squares), offset = cast(Array, self.sums.powers), self.offset or 0
        return squares - 2 * offset * total + offset**2 * self.sums.samples

    def _oracle(self, head: int) -> tuple[Oracle, Model]:
        solve, width = cast(LeastSquares, self.functions).solver(self.sums.grams[head])
        return (lambda moment, _: solve(moment)), width

    def targets(self, future: Reals) -> Sequence[Array]:
        if not self.offset or self.sums.totals is None:
            return self.sums.moments
        return list(self.sums.moments - self.offset * self.sums.totals)
