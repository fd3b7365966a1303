"""The least-squares step of eqs. 5 and 9, made ready once and then fitted to any targets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

import numpy as np

from fedgym.agents.fitted.data import Moments, Transitions, run_starts
from fedgym.agents.fitted.layout import Scaling
from fedgym.agents.fitted.policy import Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions import LeastSquares
from fedgym.agents.functions.base import Constant, Model, Oracle
from fedgym.core.checks import Array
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
        self,
        space: FunctionSpace,
        rows: Transitions,
        scaling: Scaling | None,
        settled: Stage | None,
    ) -> None:
        self.scaling, self.reward, self.starts = scaling, rows.reward, None
        self.played, self.action, self.count = rows.played, rows.action, rows.count
        if space.layout.n_states and len(rows.step):  # a pair's rows differ only in their targets
            self.starts = run_starts(rows.played * space.layout.n_actions + rows.action)
            self.played, self.action = rows.played[self.starts], rows.action[self.starts]
            self.count = np.add.reduceat(rows.count, self.starts)
        self.heads = space.by_head(self.action)
        super().__init__(space, [float(self.count[own].sum()) for own in self.heads], settled)

    def _oracle(self, head: int) -> tuple[Oracle, Model]:
        space, own = self.space, self.heads[head]
        inputs = space.layout.inputs_of(self.played[own], self.action[own])
        return space.functions.oracle(space.features(inputs, self.scaling), self.count[own])

    def _targets(self, future: Reals) -> Sequence[Array]:
        totals = self.reward + future
        if self.starts is not None:
            totals = np.add.reduceat(totals, self.starts)
        means = totals / self.count
        return [means[own] for own in self.heads]


class OnSums(Regression):
    """Only a bandit keeps sums, so there is no future to add."""

    def __init__(self, space: FunctionSpace, sums: Moments, settled: Stage | None) -> None:
        self.sums = sums
        super().__init__(space, sums.count.tolist(), settled)

    def _oracle(self, head: int) -> tuple[Oracle, Model]:
        solve, width = cast(LeastSquares, self.space.functions).solver(self.sums.grams[head])
        return (lambda moment, _: solve(moment)), width

    def _targets(self, future: Reals) -> Sequence[Array]:
        return self.sums.moments
