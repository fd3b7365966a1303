"""The settings with which a server plans."""

from collections.abc import Callable

import numpy as np

from fedgym.agents.exploration import Exploration
from fedgym.agents.fitted.memory import Memory, empty_memory
from fedgym.agents.fitted.planning import backward_pass, value_iteration
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.base import Constant
from fedgym.core import checks
from fedgym.core.checks import Array


class Planner:
    """It holds no data, so that any number of servers can share it.

    Args:
        beta: A number, a function of the sample count, or None for the default times the size
            of the rewards.
    """

    saved = ("default_beta",)

    def __init__(
        self,
        space: FunctionSpace,
        exploration: Exploration,
        beta: float | Callable[[int], float] | None,
        discount: float | None,
    ) -> None:
        self.space, self.exploration, self.beta, self.discount = space, exploration, beta, discount
        self.default_beta = exploration.default_beta(space.functions.defaults().beta)
        self.first_policy = self._before_any_data()

    def plan(self, memory: Memory, last: Policy) -> Policy:
        """The policy for `memory`, which holds all that `last` was fitted to."""
        draft = Policy((), self._beta(memory), memory.scaling(last.scaling), last.version + 1)
        given = memory, self.exploration, last, draft, self._reward_range(memory)
        if self.discount is None:
            stages = backward_pass(*given)
        else:
            stages = value_iteration(*given, self.discount)
        return Policy(stages, draft.beta, draft.scaling, draft.version)

    def _before_any_data(self) -> Policy:
        """Line 3: the largest value there can be, and the width of no data."""
        space, nothing = self.space, empty_memory(self.space)
        heads, top = space.layout.heads, float(self._reward_range(nothing)[1])
        to_come = (
            range(space.n_stages, 0, -1) if self.discount is None else [1 / (1 - self.discount)]
        )
        stages = tuple(
            Stage((Constant(top * steps),) * heads, (space.no_width,) * heads, (0.0,) * heads)
            for steps in to_come
        )
        return Policy(stages, self._beta(nothing), space.first_scaling, version=0)

    def _reward_range(self, memory: Memory) -> Array:
        """It includes 0, since episodes end. Before any other reward is seen, it hopes for 1."""
        seen = (0, 0) if memory.data is None else memory.data.reward_range
        low, high = self.space.layout.task.reward_range or seen
        return np.array([0.0, 1.0] if low == high == 0 else [min(low, 0), max(high, 0)])

    def _beta(self, memory: Memory) -> float:
        if self.beta is None:
            return self.default_beta * self._reward_size(memory)
        return checks.number(
            "beta", self.beta(memory.samples) if callable(self.beta) else self.beta
        )

    def _reward_size(self, memory: Memory) -> float:
        if self.discount is None or self.space.layout.task.reward_range or memory.data is None:
            return float(np.abs(self._reward_range(memory)).max())
        # A bonus is paid at every step. Sized by a rare prize, it would make idling pay best.
        rows = memory.rows
        paid = np.abs(rows.reward / rows.count)[rows.reward != 0]
        return float(np.median(paid)) if len(paid) else 1.0
