"""The settings with which a server plans."""

import functools
import math
from collections.abc import Callable

from fedgym.agents.exploration import Exploration
from fedgym.agents.fitted import rewards
from fedgym.agents.fitted.fitted_q import fitted_q_learning
from fedgym.agents.fitted.memory import Memory, empty_memory
from fedgym.agents.fitted.planning import backward_pass, refit_bandit, value_iteration
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.base import Constant
from fedgym.core import checks

GROWTH = 1.05  # of the data, after which their units are looked at again
FEW_SAMPLES = 10_000  # up to here a scaling is looked at every time


def has_grown(before: float, now: float) -> bool:
    return not before or int(math.log(before, GROWTH)) < int(math.log(now, GROWTH))


class Planner:
    """It holds no data, so that any number of servers can share it.

    Args:
        beta: A number, a function of the sample count, or None for the default times the size
            of the rewards.
        adapts: Whether that default may grow, so that no arm is given up for good.
        memory: Makes the empty memory of a server.
    """

    saved = ("default_beta",)

    def __init__(
        self,
        space: FunctionSpace,
        exploration: Exploration,
        beta: float | Callable[[int], float] | None,
        discount: float | None,
        adapts: bool,
        memory: Callable[[FunctionSpace], Memory] = empty_memory,
    ) -> None:
        self.space, self.exploration, self.beta, self.discount = space, exploration, beta, discount
        self.adapts, self.defaults = adapts, space.functions.defaults()
        self.empty_memory = functools.partial(memory, space)
        self.fits_intercept = rewards.needs_intercept(space)
        self.default_beta = exploration.default_beta(self.defaults.beta)
        self.first_policy = self._before_any_data()

    def plan(self, memory: Memory, last: Policy, thorough: bool = False) -> Policy:
        """The policy for `memory`, which holds all that `last` was fitted to.

        Args:
            thorough: Iterate until the values settle, as at the end of a log.
        """
        return self.fitted(*self.draft(memory, last), memory, last, thorough)

    def draft(
        self, memory: Memory, last: Policy, n_models: int = 1
    ) -> tuple[Policy, rewards.Rewards]:
        """The next policy's β and units. A bandit whose units stay need not be fitted anew."""
        space, version = self.space, last.version + 1
        before = sum(sum(stage.samples) for stage in last.stages)
        grown = has_grown(before, memory.samples)
        scaling = memory.scaling(last.scaling) if grown or before < FEW_SAMPLES else last.scaling
        if not self.fits_intercept:
            offset = rewards.origin(memory, self.discount) or None
        else:
            offset = (rewards.intercept(memory, scaling) or None) if grown else last.offset
        same = space.bandit and memory.stable and scaling is last.scaling and offset == last.offset
        same = same and not (space.relative and (grown or not memory.fresh))
        since = (last.since or last.version) if same and before else version
        reckoned = self.reckon(memory, offset)
        return Policy(
            (), self._beta(memory, reckoned, n_models), scaling, version, offset, since
        ), reckoned

    def fitted(
        self, draft: Policy, reckoned: rewards.Rewards, memory: Memory, last: Policy, thorough: bool
    ) -> Policy:
        given = memory, self.exploration, last, draft
        if self.space.bandit:
            stages: tuple[Stage, ...] = refit_bandit(memory, last, draft)
        elif self.discount is None:
            stages = backward_pass(*given, reckoned.bounds)
        elif self.space.functions.plans:
            stages = fitted_q_learning(*given, reckoned, self.discount, thorough)
        else:
            sweeps = self.space.functions.sweeps  # a class with few has dear ones
            if thorough:
                sweeps = max(sweeps, round(min(sweeps / 5, 5) * self.steps_to_come(0)))
            stages = value_iteration(*given, reckoned.bounds, self.discount, sweeps)
        return Policy(stages, draft.beta, draft.scaling, draft.version, draft.offset, draft.since)

    def reckon(self, memory: Memory, offset: float | None) -> rewards.Rewards:
        return rewards.reckon(memory, offset or 0, self.discount, self.adapts)

    def steps_to_come(self, step: int) -> float:
        return self.space.n_stages - step if self.discount is None else 1 / (1 - self.discount)

    def _before_any_data(self) -> Policy:
        """Line 3: the largest value there can be, and the width of no data."""
        space, nothing = self.space, self.empty_memory()
        heads, hoped = space.layout.heads, self.reckon(nothing, None)
        stages = tuple(
            Stage(
                (Constant(float(hoped.bounds[1]) * self.steps_to_come(step)),) * heads,
                (space.no_width,) * heads,
                (0.0,) * heads,
            )
            for step in range(space.n_stages)
        )
        return Policy(stages, self._beta(nothing, hoped, 1), space.first_scaling, version=0)

    def _beta(self, memory: Memory, reckoned: rewards.Rewards, n_models: int) -> float:
        if self.beta is not None:
            beta = self.beta(memory.samples) if callable(self.beta) else self.beta
            return checks.number("beta", beta)
        bounds, size = reckoned
        if self.adapts and self.space.bandit and memory.samples:
            span = max(-bounds[0], bounds[1])
            needed = rewards.confidence(memory, span, n_models) / self.defaults.inflation
            needed *= self.exploration.growth
            if needed > self.defaults.beta * size:
                return self.exploration.default_beta(needed / size) * size
        return self.default_beta * size
