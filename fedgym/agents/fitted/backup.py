"""The two halves of a Bellman backup on data: next states' values, and the fit to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgym.agents.fitted.data import Transitions, run_starts
from fedgym.agents.fitted.layout import Scaling
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.base import Constant, Oracle
from fedgym.core.checks import Array


class Regression:
    """One step's rows, made ready to be fitted to any targets."""

    def __init__(
        self,
        space: FunctionSpace,
        rows: Transitions,
        scaling: Scaling | None,
        settled: Stage | None,
    ) -> None:
        layout, functions = space.layout, space.functions
        place, action, self.counts = rows.place, rows.action, rows.count
        self.starts = None
        if layout.n_states and len(place):  # the rows of one pair differ only in their targets
            self.starts = run_starts(place * layout.n_actions + action)
            place, action = place[self.starts], action[self.starts]
            self.counts = np.add.reduceat(self.counts, self.starts)

        self.heads = list(space.by_head(action))
        self.samples = tuple(float(self.counts[own].sum()) for own in self.heads)
        self.oracles: list[Oracle] = []
        self.widths: list[Any] = []
        oracle: Oracle
        for head, own in enumerate(self.heads):
            if not self.samples[head]:
                oracle, width = (lambda *_: Constant(functions.prior())), space.no_width
            elif settled and settled.samples[head] == self.samples[head]:
                oracle, width = (lambda _, last: last), settled.widths[head]
            else:
                features = space.features(layout.played(place[own], action[own]), scaling)
                oracle, width = functions.oracle(features, self.counts[own])
            self.oracles.append(oracle)
            self.widths.append(width)
        self.couple = functions.coupling(self.widths)

    def stage(self, totals: Array, last_fits: Sequence[Any]) -> Stage:
        """`totals` are each row's targets, summed over its repeats."""
        if self.starts is not None:
            totals = np.add.reduceat(totals, self.starts)
        targets = totals / self.counts
        parts = zip(self.oracles, self.heads, last_fits, strict=True)
        fits = tuple(oracle(targets[own], last) for oracle, own, last in parts)
        return Stage(self.couple(fits), tuple(self.widths), self.samples)


class Future:
    """V = max over a of fit + β·width at the rows' next states, clipped, for any fits."""

    def __init__(
        self, space: FunctionSpace, rows: Transitions, widths: Sequence[Any], draft: Policy
    ) -> None:
        self.space, self.scaling, self.legal = space, draft.scaling, rows.legal
        self.weights = rows.count * rows.alive
        states: Any = rows.following
        self.index: Any = slice(None)
        if space.tabulates:
            states, self.index = np.arange(space.layout.n_states or 0), states
        elif space.layout.n_states:
            states, self.index = np.unique(states, return_inverse=True)
        self.inputs = space.layout.inputs(states)
        self.features = space.features(self.inputs, draft.scaling)
        self.bonus = draft.beta * space.widths(widths, self.features)

    def __call__(
        self, fits: Sequence[Any], bounds: list[float], fitted_under: Scaling | None = None
    ) -> Array:
        """Each row's V, summed over its repeats."""
        features = self.features
        if fitted_under not in (None, self.scaling):
            features = self.space.features(self.inputs, fitted_under)
        q = self.space.values(fits, features) + self.bonus
        if self.legal is None:
            return self.weights * q.max(axis=1).clip(*bounds)[self.index]
        return self.weights * np.where(self.legal, q[self.index], -np.inf).max(axis=1).clip(*bounds)
