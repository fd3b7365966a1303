"""What the server sends back: fitted functions and their widths, and no records."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedgym.agents.functions.base import Fit, Function
from fedgym.agents.functions.ridge import Weights
from fedgym.core.records import Record, stored_as
from fedgym.core.types import Array, Tree


@stored_as("Scaling")
@dataclass(frozen=True, eq=False)
class Scaling(Record):
    """Brings inputs to a length of about 1."""

    centre: Array
    spread: Array
    limit: float
    length: float

    def __call__(self, inputs: Array) -> Array:
        return ((inputs - self.centre) / self.spread).clip(-self.limit, self.limit) / self.length


@stored_as("Units")
@dataclass(frozen=True, eq=False)
class Units(Record):
    """How data are normalised before they are fitted. See normalisation.py."""

    scaling: Scaling | None = None
    ridge: Array | None = None  # each feature's multiple of the ridge
    tame: Array | None = None  # bounds [2, d] on the inputs; a row outside them teaches nothing
    baseline: float = 0.0  # is subtracted from every reward


@stored_as("Stage")
@dataclass(frozen=True, eq=False)
class QFunction(Record):
    """The estimate of Q at one step. A head is one function: of all actions, or of one."""

    fits: tuple[Fit, ...]
    widths: tuple[Function, ...]
    samples: tuple[float, ...]

    @cached_property
    def weights(self) -> Array | None:
        """Those of all heads [D, heads], if each is linear, so one product gives all values."""
        linear = all(type(fit) is Weights for fit in self.fits)
        return np.array([fit.theta for fit in self.fits]).T if linear else None

    @cached_property
    def cache(self) -> dict[str, tuple[Array, ...]]:
        """What is worked out from it once, by whoever holds it, and never sent."""
        return {}


@stored_as("Model")
@dataclass(frozen=True, eq=False)
class Model(Record):
    q: tuple[QFunction, ...]  # one per step; one in all for a bandit or under a discount
    beta: float
    units: Units
    version: int = 0  # the number of uploads that it was fitted to
    # From this version on, a width or a bandit's fit has changed only by new rows. It is above
    # `version` in a model that is no plain fit to the server's rows.
    since: int = 1
    era: int = 0  # how many times the team has forgotten its past
    noise: tuple[float, float] | None = None  # the residuals' mean and deviation, if it watches
    rewards: tuple[Tree, ...] | None = None  # their `RewardStatistics`, for a site's own β
