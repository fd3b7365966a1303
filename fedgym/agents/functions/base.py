"""What a function class is: a regression oracle and a width."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from fedgym.agents.federation.traffic import Record
from fedgym.core.checks import Array
from fedgym.core.codec import stored_as
from fedgym.core.shortcuts import holds

Model = Callable[[Array], Array]  # from features [n, D] to one number each
Fit: TypeAlias = Any  # a Model, or whatever else the class's own `evaluate` reads
Oracle = Callable[[Array, Fit], Fit]  # from targets, and the last fit to start from, to a fit
Coupling = Callable[[tuple[Fit, ...]], tuple[Fit, ...]]


class Domain(NamedTuple):
    """What a class is told of the problem that it is used on."""

    dim: int  # of an input
    heads: int = 1  # how many functions are fitted side by side: one, or one per action
    radius: float = 1.0  # no input is longer
    intercept: bool = False  # whether an input's last entry is always 1
    n_pairs: int = 0  # S·A, where states are discrete
    horizon: float = 1.0  # H, or 1/(1−γ)
    discounted: bool = False
    reward_range: tuple[float, float] | None = None
    n_agents: int = 1
    seed: int = 0
    input_norm: float = 1.0  # the typical length of an input, where the task states one
    defaults: int = 2  # which release's: stored teams go on with those that they began with


class Defaults(NamedTuple):
    alpha: float
    beta: float  # for rewards of size 1
    ridge: float
    inflation: float = 1.0  # of its width, over that of a linear class


class FunctionClass(ABC):
    """Write `fit` and `width`; the rest is optional.

    Both get the features [n, D] of the inputs played and how often each was, and return a
    function of features. `self.ridge` and `self.domain` are set by then.

    Attributes:
        inputs: "vectors" are arm vectors or known features, and else the observation, with a
            function per action. "joint" appends the action to the observation instead. "pairs"
            are the numbers s·A + a.
        unitless: Whether inputs are first brought to a length of about 1.
        portable: Whether fits and widths are storable records, which files and networks carry.
        learns_from_sums: Whether Σ φφᵀ and Σ φy are all that it needs of the data.
        shifts: Whether it learns as well from rewards less a constant.
        takes_units: Whether `in_units` is of use: its ridge is a penalty on each feature's weight.
        plans: Whether, under a discount, fitted Q-learning trains it in place of `fit`.
        sweeps: Steps of value iteration per exchange, under a discount.
        shortcuts: Each is true only of the methods listed with it, so a subclass that overrides
            one of those does not inherit it.
    """

    inputs: Literal["vectors", "joint", "pairs"] = "vectors"
    unitless = False
    portable = False
    learns_from_sums = False
    shifts = False
    takes_units = False
    plans = False
    units: float | Array = 1.0
    sweeps = 3
    shortcuts: ClassVar[dict[str, tuple[str, ...]]] = {
        "oracle": ("fit",),
        "coupling": ("fit", "width", "solver"),
        "portable": ("fit", "width", "solver"),
        "learns_from_sums": ("fit", "width"),
        "n_features": ("features",),
        "shifts": ("fit", "solver"),
        "takes_units": ("fit", "width", "solver"),
    }
    saved: tuple[str, ...] = ()
    domain: Domain
    ridge: float

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for shortcut, methods in cls.shortcuts.items():
            if not holds(cls, shortcut, *methods):
                setattr(cls, shortcut, getattr(FunctionClass, shortcut))

    @abstractmethod
    def fit(self, features: Array, targets: Array, counts: Array) -> Fit:
        """argmin over f of Σ counts·(f − targets)², as in eq. 5. There is at least one row."""

    @abstractmethod
    def width(self, features: Array, counts: Array) -> Model:
        """A bound on D of eq. 6: how far two functions that agree on the data can differ."""

    def features(self, inputs: Array) -> Array:
        """A fixed map of inputs [n, d], made once for both the fit and the width."""
        return inputs

    def prepare(self) -> None:  # noqa: B027 (optional)
        """Called once `self.domain` is known."""

    def defaults(self) -> Defaults:
        """The settings that stand in for those left at None."""
        return Defaults(alpha=1 / self.domain.n_agents, beta=0.5, ridge=0.1)

    def bound_to(self, domain: Domain, ridge: float | None = None) -> Self:
        """A copy that is ready to use on `domain`."""
        bound = copy.copy(self)
        bound.domain = domain
        bound.prepare()
        bound.ridge = bound.defaults().ridge if ridge is None else ridge
        return bound

    def in_units(self, units: float | Array) -> Self:
        """A copy whose ridge is multiplied by these, feature by feature."""
        other = copy.copy(self)
        other.units = units
        return other

    def oracle(self, features: Array, counts: Array) -> tuple[Oracle, Model]:
        """`fit` for any targets, and `width`. Override it to share work between them."""
        return lambda targets, _: self.fit(features, targets, counts), self.width(features, counts)

    def coupling(self, widths: Sequence[Model]) -> Coupling:
        """Turns the actions' separate fits into a joint one, where they share a part."""
        return tuple

    def evaluate(self, fit: Fit, features: Array) -> Array:
        return fit(features)

    def prior(self) -> float:
        """The value of a function that has no data."""
        return 0.0

    def n_features(self) -> int:
        return self.features(np.zeros((1, self.domain.dim))).shape[1]

    def model_size(self) -> int:
        """About how many numbers one fit and its width hold."""
        return self.n_features()

    def complexity(self, gamma: float) -> "Complexity":
        """What the theorems need to know, at the covering scale `gamma`."""
        raise ValueError(
            f'beta="theory" needs a bound on the covering number, and {type(self).__name__} '
            "has none: pass a number"
        )


class Complexity(NamedTuple):
    log_functions: float  # log N(F, γ)
    log_widths: float  # log N(W, γ), of the bonus functions
    regulariser: float  # the paper's λ


def parametric(d: int, norm: float, lipschitz: float, ridge: float, gamma: float) -> Complexity:
    """For d parameters of at most this norm, and widths given by a d × d matrix."""
    if math.isinf(lipschitz):
        raise ValueError('beta="theory" needs bounded observations: pass a number')
    return Complexity(
        d * math.log1p(2 * norm * lipschitz / gamma),
        d**2 * math.log1p(2 * math.sqrt(d) * lipschitz**2 / (ridge * gamma**2)),
        4 * norm**2 * ridge,
    )


@stored_as("Constant")
@dataclass(frozen=True, eq=False)
class Constant(Record):
    value: float

    def __call__(self, features: Array) -> Array:
        return np.full(len(features), self.value)
