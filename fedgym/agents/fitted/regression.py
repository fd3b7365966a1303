"""The least-squares step of eqs. 5 and 9, made ready once and then fitted to any targets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

import numpy as np

from fedgym.agents.fitted.data import Moments, Selection, Transitions, run_starts
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions import LeastSquares
from fedgym.agents.functions.base import Constant, Model, Oracle
from fedgym.core.checks import Array
from fedgym.core.outliers import tame
from fedgym.core.types import Reals


class Regression(ABC):
    """One step's data, with an oracle and a width for each head.

    Args:
        samples: How many each head has.
        settled: An earlier fit to the same targets. A head with no new data is not fitted again.
    """

    def __init__(self, space: FunctionSpace, samples: Sequence[float], settled: Stage | None):
        self.space, self.samples = space, tuple(samples)
        heads = [self._prepare(head, settled) for head in range(len(samples))]
        self.oracles, self.widths = zip(*heads, strict=True)
        self.couple = space.functions.coupling(self.widths)

    def fit(self, future: Reals, last: Stage) -> Stage:
        """The fit to reward + future, starting from `last`."""
        parts = zip(self.oracles, self._targets(future), last.fits, strict=True)
        fits = tuple([oracle(targets, start) for oracle, targets, start in parts])
        return Stage(self.couple(fits), self.widths, self.samples)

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
    def _targets(self, future: Reals) -> Sequence[Array]:
        """What each head's oracle is given."""


class OnRows(Regression):
    def __init__(
        self, space: FunctionSpace, rows: Transitions, draft: Policy, settled: Stage | None
    ) -> None:
        self.space, self.functions, self.scaling, self.starts = (
            space,
            space.functions,
            draft.scaling,
            None,
        )
        self.reward = rows.reward - draft.offset * rows.count if draft.offset else rows.reward
        self.played, self.action, self.count = rows.played, rows.action, rows.count
        if space.layout.n_states and len(rows.step):  # a pair's rows differ only in their targets
            self.starts = run_starts(rows.played * space.layout.n_actions + rows.action)
            self.played, self.action = rows.played[self.starts], rows.action[self.starts]
            self.count = np.add.reduceat(rows.count, self.starts)
        self.heads = space.by_head(self.action)
        self.screened: Array | None = None
        if space.relative and len(rows.step):
            self.screened = self._features(slice(None))
            self.screened = (
                self.screened * tame(self.played).reshape(len(self.count), -1).all(axis=1)[:, None]
            )
            means = (np.average(self.screened**k, axis=0, weights=self.count) for k in (1, 2))
            self.functions = space.functions_for(*means)
        super().__init__(space, [float(self.count[own].sum()) for own in self.heads], settled)

    def _features(self, rows: Selection) -> Array:
        if self.screened is not None:
            return self.screened[rows]
        inputs = self.space.layout.inputs_of(self.played[rows], self.action[rows])
        return self.space.features(inputs, self.scaling)

    def _oracle(self, head: int) -> tuple[Oracle, Model]:
        own = self.heads[head]
        return self.functions.oracle(self._features(own), self.count[own])

    def _targets(self, future: Reals) -> Sequence[Array]:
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
        self.sums, self.offset, functions = sums, offset, space.functions
        if space.relative:
            squares = np.sum([gram.diagonal() for gram in sums.grams], axis=0) / sums.samples
            means = 0 * squares if sums.totals is None else sums.totals.sum(axis=0) / sums.samples
            functions = space.functions_for(means, squares)
        self.solver = cast(LeastSquares, functions).solver
        super().__init__(space, sums.count.tolist(), settled)

    def intercept(self) -> float:
        """The c of the fit c + θ·φ, if c has no ridge and is shared by the heads."""
        sums = self.sums
        assert sums.totals is not None
        assert sums.powers is not None
        rewards, ones = sums.powers[0], sums.count.sum()  # what θ cannot explain of each
        for head in sums.count.nonzero()[0]:
            like_one = self.oracles[head](sums.totals[head], None).theta
            rewards, ones = (
                rewards - like_one @ sums.moments[head],
                ones - like_one @ sums.totals[head],
            )
        mean = sums.powers[0] / sums.samples
        return float(
            np.clip(rewards / ones if ones > 1e-9 * sums.samples else mean, *sums.reward_range)
        )

    def _oracle(self, head: int) -> tuple[Oracle, Model]:
        solve, width = self.solver(self.sums.grams[head])
        return (lambda moment, _: solve(moment)), width

    def _targets(self, future: Reals) -> Sequence[Array]:
        if not self.offset or self.sums.totals is None:
            return self.sums.moments
        return list(self.sums.moments - self.offset * self.sums.totals)
