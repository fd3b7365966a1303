"""From data to an optimistic policy: eq. 5, and the backward pass of eqs. 9 and 11."""

from typing import Any

import numpy as np

from fedgym.agents.fitted.backup import Future, Regression
from fedgym.agents.fitted.data import Data, Moments, Transitions
from fedgym.agents.fitted.layout import Scaling
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.base import Constant
from fedgym.core import checks
from fedgym.core.checks import Array

DRIFT = 0.1  # a scaling is kept until the data have moved this far from it


class Planner:
    """It holds settings and no state, so that any number of servers can share it.

    Args:
        beta: A number, a function of the sample count, or None for the class's default times
            the size of the rewards.
    """

    saved = ("default_beta",)

    def __init__(self, space: FunctionSpace, beta: Any, discount: float | None) -> None:
        self.space, self.beta, self.discount = space, beta, discount
        self.functions, self.layout = space.functions, space.layout
        self.default_beta = self.functions.defaults().beta

    def first_policy(self) -> Policy:
        """Line 3: the largest value there can be, and the width of no data."""
        heads, rewards = self.layout.heads, self._reward_range(None)
        stages = tuple(
            Stage((Constant(top),) * heads, (self.space.no_width,) * heads, (0.0,) * heads)
            for _, top in (self._value_range(rewards, h) for h in range(self.space.n_stages))
        )
        return Policy(stages, self._beta(None), self.space.first_scaling, version=0)

    def plan(self, data: Data, last: Policy) -> Policy:
        """The policy for `data`, which holds all that `last` was fitted to."""
        rewards = self._reward_range(data)
        beta = self._beta(data)
        if isinstance(data, Moments):
            return Policy((self._solve(data, last),), beta, last.scaling, last.version + 1)
        scaling = self._scaling(data, last.scaling)
        draft = Policy(last.stages, beta, scaling, last.version + 1)
        if self.discount is None:
            stages = self._backward_pass(data, draft, last, rewards)
        else:
            stages = (self._value_iteration(data, draft, last, rewards),)
        return Policy(stages, beta, scaling, draft.version)

    def _backward_pass(
        self, data: Transitions, draft: Policy, last: Policy, rewards: Array
    ) -> tuple[Stage, ...]:
        """Q_h = fit(r + V_{h+1}) + β·width_h, for h = H … 1. A bandit has H = 1."""
        stages: list[Stage] = []
        # Where targets and features stay as they were, so does a head that has no new rows.
        settled = self.space.bandit and last.version > 0 and draft.scaling is last.scaling
        for step, rows in reversed(list(enumerate(data.by_step(self.space.n_stages)))):
            totals = rows.reward
            if stages and len(totals):
                value = Future(self.space, rows, stages[0].widths, draft)
                totals = totals + value(stages[0].fits, self._value_range(rewards, step + 1))
            regression = Regression(
                self.space, rows, draft.scaling, last.stages[0] if settled else None
            )
            stages.insert(0, regression.stage(totals, last.stages[step].fits))
        return tuple(stages)

    def _value_iteration(
        self, data: Transitions, draft: Policy, last: Policy, rewards: Array
    ) -> Stage:
        """Q ← fit(r + γV) + β·width, a fixed number of times from the last Q."""
        regression = Regression(self.space, data, draft.scaling, None)
        value = Future(self.space, data, regression.widths, draft)
        stage, bounds = last.stages[0], self._value_range(rewards, 0)
        for sweep in range(self.functions.sweeps):
            future = value(stage.fits, bounds, last.scaling if sweep == 0 else None)
            stage = regression.stage(data.reward + (self.discount or 0) * future, stage.fits)
        return stage

    def _solve(self, sums: Moments, last: Policy) -> Stage:
        stage, functions = last.stages[0], self.functions
        fits, widths = list(stage.fits), list(stage.widths)
        for head, samples in enumerate(sums.count):
            if samples == 0:
                fits[head] = Constant(functions.prior())
            elif samples != stage.samples[head]:
                solve, widths[head] = functions.solver(sums.grams[head])  # type: ignore[attr-defined]
                fits[head] = solve(sums.moments[head])
        return Stage(tuple(fits), tuple(widths), tuple(sums.count.tolist()))

    def _reward_range(self, data: Data | None) -> Array:
        """It includes 0, since episodes end. Before any other reward is seen, it hopes for 1."""
        low, high = self.layout.task.reward_range or ((0, 0) if data is None else data.reward_range)
        return np.array([0.0, 1.0] if low == high == 0 else [min(low, 0), max(high, 0)])

    def _value_range(self, rewards: Array, step: int) -> list[float]:
        steps = self.space.n_stages - step if self.discount is None else 1 / (1 - self.discount)
        return (rewards * steps).tolist()

    def _beta(self, data: Data | None) -> float:
        if self.beta is None:
            return self.default_beta * self._reward_size(data)
        samples = 0 if data is None else data.samples
        return checks.number("beta", self.beta(samples) if callable(self.beta) else self.beta)

    def _reward_size(self, data: Data | None) -> float:
        if (
            self.discount is None
            or self.layout.task.reward_range
            or not isinstance(data, Transitions)
        ):
            return float(np.abs(self._reward_range(data)).max())
        # A bonus is paid at every step. Sized by a rare prize, it would make idling pay best.
        paid = np.abs(data.reward / data.count)[data.reward != 0]
        return float(np.median(paid)) if len(paid) else 1.0

    def _scaling(self, data: Transitions, last: Scaling | None) -> Scaling | None:
        if last is None or not self.space.rescales:
            return last
        new = self.layout.scaling(self.layout.played(data.place, data.action), data.count)
        drift = np.maximum(np.abs(new.centre - last.centre), np.abs(new.spread - last.spread))
        return last if (drift < DRIFT * new.spread).all() else new
