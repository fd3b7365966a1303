"""From a team's arguments to its parts, with what was left open filled in."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from fedgym.agents.exploration import Exploration
from fedgym.agents.fitted.layout import Contexts, layout_for
from fedgym.agents.fitted.protection import Protection
from fedgym.agents.fitted.space import CheckedSpace, FunctionSpace
from fedgym.agents.fitted.theory import theory_alpha, theory_beta
from fedgym.agents.functions import FunctionsLike, Kernel, Tabular, resolve
from fedgym.agents.functions.base import Domain
from fedgym.agents.functions.q_network import for_control
from fedgym.core import checks
from fedgym.core.observations import Encoder
from fedgym.core.task import Task

MAX_HORIZON = 10_000

Alpha = float | str | None
Beta = float | str | Callable[[int], float] | None


@dataclass(frozen=True)
class Settings:
    """What a team was asked for. `Federation` explains each."""

    functions: FunctionsLike = "linear"
    exploration: str | Exploration = "optimism"
    alpha: Alpha = None
    beta: Beta = None
    ridge: float | None = None
    discount: float | None = None
    total_episodes: int | None = None
    delta: float = 0.05
    noise: float = 1.0
    protection: Protection = field(default_factory=Protection)
    defaults: int = 2  # see `Domain`

    @property
    def adapts(self) -> bool:
        """Whether what was left open follows the data. The theorems are for fixed settings."""
        return self.defaults > 1 and not isinstance(self.beta, str)

    def discount_on(self, task: Task, rounds: bool) -> float | None:
        """`rounds` says that every step is a round of its own."""
        if self.discount is not None:
            return checks.number("discount", self.discount, 0, 1)
        if rounds or task.horizon:
            return None
        if task.discount is None:
            raise ValueError(
                "this task has no horizon or time limit: pass discount=, such as 0.99, to "
                "Federation or AsyncNLSVIUCB, or give the env a time limit. For a bandit, whose "
                "every step is a round of its own, the limit or the Task's horizon is 1"
            )
        return task.discount

    def space_on(
        self, encoder: Encoder, rounds: bool, n_agents: int, seed: int, ridge: float | None
    ) -> FunctionSpace:
        task = encoder.task
        discount = self.discount_on(task, rounds)
        bandit = discount is None and (rounds or task.horizon == 1)
        n_stages = 1 if bandit or discount is not None else task.horizon or 1
        if n_stages > MAX_HORIZON:
            raise ValueError(
                f"episodes of {n_stages:,} steps would each need a Q of their own, and the limit "
                f"is {MAX_HORIZON:,}: pass discount=, such as 0.99, for one Q that serves all steps"
            )
        functions = resolve(self.functions)
        layout = layout_for(encoder, functions, bandit)
        one_label = type(layout) is Contexts and len(layout.sizes) == 1 and layout.n_states
        if (
            one_label
            and isinstance(functions, Kernel)
            and functions.is_stock
            and not self.protection
        ):
            functions = Tabular()  # no state is nearer than another, so the kernel is a table
            layout = layout_for(encoder, functions, bandit)
        if self.defaults > 1 and discount is not None and type(layout) is Contexts:
            functions = for_control(functions)
        adapts, known = self.adapts and self.ridge is None, task.reward_range
        adapts = adapts and not self.protection.privacy
        if adapts and functions.shifts and known and not known[0] <= 0 <= known[1]:
            known = None  # the class is shown rewards less an offset
        domain = Domain(
            dim=layout.dim,
            heads=layout.heads,
            radius=9 * math.sqrt(layout.dim) if functions.unitless else layout.radius,
            intercept=layout.intercept,
            n_pairs=(layout.n_states or 0) * task.n_actions,
            horizon=n_stages if discount is None else 1 / (1 - discount),
            discounted=discount is not None,
            reward_range=known,
            n_agents=n_agents,
            seed=seed,
            input_norm=1.0 if functions.unitless else task.input_norm or 1.0,
            defaults=self.defaults,
        )
        ridge = None if ridge is None else checks.number("ridge", ridge, ends="()")
        kind = FunctionSpace if functions.portable else CheckedSpace
        space = kind(functions.bound_to(domain, ridge), layout, n_stages, bandit, adapts)
        space.sums_up |= bool(self.protection)
        return space

    def alpha_on(self, space: FunctionSpace) -> float:
        if self.alpha is None:
            return space.functions.defaults().alpha
        if _is_theory("alpha", self.alpha):
            return theory_alpha(space.functions.domain.n_agents)
        return checks.number("alpha", self.alpha, ends="[]")

    def theory_beta_on(self, space: FunctionSpace, alpha: float) -> float | None:
        """The theorems' β, if that is what was asked for."""
        total = self.total_episodes
        total = None if total is None else checks.integer("total_episodes", total)
        delta = checks.number("delta", self.delta, 0, 1, ends="()")
        noise = checks.number("noise", self.noise)
        if not _is_theory("beta", self.beta):
            return None
        if str(self.exploration).lower() != "optimism":
            raise ValueError('beta="theory" is proved for exploration="optimism": pass a number')
        return theory_beta(space, alpha, total, delta, noise)


def _is_theory(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(
        checks.choice(f"{name}, if not a number,", value, ["theory"])
    )
