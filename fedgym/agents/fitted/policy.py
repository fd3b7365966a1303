"""What the server sends back: fitted functions and their widths, and no records."""

from dataclasses import dataclass
from functools import cached_property

from fedgym.agents.federation.traffic import Record
from fedgym.agents.fitted.layout import Scaling
from fedgym.agents.functions.base import Fit, Model
from fedgym.core.checks import Array
from fedgym.core.codec import stored_as


@stored_as("Stage")
@dataclass(frozen=True, eq=False)
class Stage(Record):
    """The estimate of Q at one step. A head is one function: of all actions, or of one."""

    fits: tuple[Fit, ...]
    widths: tuple[Model, ...]
    samples: tuple[float, ...]

    @cached_property
    def derived(self) -> dict[str, tuple[Array, ...]]:
        """What is worked out from it once, by whoever holds it, and never sent."""
        return {}


@stored_as("Policy")
@dataclass(frozen=True, eq=False)
class Policy(Record):
    stages: tuple[Stage, ...]  # one per step; one in all for a bandit or under a discount
    beta: float
    scaling: Scaling | None
    version: int  # how many uploads it rests on
    offset: float | None = None  # the fits are of rewards less this
    since: int | None = None  # from this version on, a head has changed only with new data
