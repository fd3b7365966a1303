"""What a function class is: a regression oracle and a width."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from fedgym.core import checks
from fedgym.core.records import Record, stored_as
from fedgym.core.types import Array

Function = Callable[[Array], Array]  # from features [n, D] to one number each
Normalises = Literal["inputs", "ridge"] | None
Fit: TypeAlias = Any  # a Function, or whatever else the class's own `evaluate` reads


class Domain(NamedTuple):
    """What a class is told of the problem that it is used on."""

    dim: int  # of an input
    heads: int = 1  # how many functions are fitted side by side: one, or one per action
    radius: float = 1.0  # no input is longer
    intercept: bool = False  # whether an input's last entry is always 1
    n_pairs: int = 0  # S·A, where states are discrete
    horizon: float = 1.0  # H, or 1/(1−γ)
    discount: float | None = None
    reward_range: tuple[float, float] | None = None
    n_agents: int = 1
    seed: int = 0
    input_norm: float = 1.0  # the typical length of an input, where the task states one
    hashed: bool = False

    @property
    def discounted(self) -> bool:
        return self.discount is not None

    @property
    def bandit(self) -> bool:
        return self.horizon == 1 and not self.discounted

    @property
    def n_steps(self) -> int:
        """How many Q-functions there are: one for each step, or under a discount one for all."""
        return 1 if self.discounted else int(self.horizon)

    def steps_to_come(self, step: int) -> float:
        return self.horizon if self.discounted else self.horizon - step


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
        normalises: How it copes with unknown units. With "inputs", they are standardised and
            brought to a length of about 1. With "ridge", each feature's follows its variance.
        sweeps: Steps of value iteration per exchange, under a discount.
    """

    inputs: Literal["vectors", "joint", "pairs"] = "vectors"
    normalises: Normalises = None
    sweeps = 3
    saved: tuple[str, ...] = ()
    domain: Domain
    ridge: float
    ridge_units: float | Array = 1.0  # each feature's multiple of the ridge

    @abstractmethod
    def fit(self, features: Array, targets: Array, counts: Array) -> Fit:
        """argmin over f of Σ counts·(f − targets)², as in eq. 5. There is at least one row."""

    @abstractmethod
    def width(self, features: Array, counts: Array) -> Function:
        """A bound on D of eq. 6: how far two functions that agree on the data can differ."""

    def features(self, inputs: Array) -> Array:
        """A fixed map of inputs [n, d], made once for both the fit and the width."""
        return inputs

    def prepare(self) -> None:  # noqa: B027 (optional)
        """Called once `self.domain` is known."""

    def follow(self, old: Self, places: Array) -> None:  # noqa: B027 (few draw any)
        """Take the random features of the class on fewer inputs, which now have these places."""

    def defaults(self) -> Defaults:
        """The settings that stand in for those left at None."""
        return Defaults(alpha=1 / self.domain.n_agents, beta=0.5, ridge=0.1)

    def refit(self, features: Array, targets: Array, counts: Array, last: Fit) -> Fit:
        """`fit`, which may start from the last one."""
        return self.fit(features, targets, counts)

    def evaluate(self, fit: Fit, features: Array) -> Array:
        return fit(features)

    def prior(self) -> float:
        """The value of a function that has no data."""
        return 0.0

    def n_features(self) -> int:
        blank = np.zeros((1, self.domain.dim), int if self.inputs == "pairs" else float)
        return self.features(blank).shape[1]

    def model_size(self) -> int:
        """About how many numbers one fit and its width hold."""
        return self.n_features()

    def complexity(self, gamma: float) -> "Complexity":
        """What the theorems need to know, at the covering scale `gamma`."""
        raise ValueError(
            f'beta="theory" needs a bound on the covering number, and {type(self).__name__} '
            "has none: pass a number"
        )

    def bound_to(self, domain: Domain, ridge: float | None = None) -> Self:
        """A copy that is ready to use on `domain`."""
        bound = copy.copy(self)
        bound.domain = domain
        bound.prepare()
        bound.ridge = bound.defaults().ridge if ridge is None else ridge
        return bound

    def with_ridge_units(self, units: Array | None) -> Self:
        if units is None:
            return self
        other = copy.copy(self)
        other.ridge_units = units
        return other

    def is_ours(self, *methods: str) -> bool:
        """Whether a user has written none of these methods: by default, `fit` and `width`.

        What we know of a class, such as that sums are all it needs, is true only of our own.
        """
        return checks.is_ours(self, *methods or ("fit", "width"))

    @property
    def serialisable(self) -> bool:
        """Whether its fits and widths are records, which files and networks can carry."""
        return self.is_ours()

    @property
    def takes_baseline(self) -> bool:
        """Whether it learns as well from rewards less a constant."""
        return self.is_ours("fit")

    @property
    def has_constant(self) -> bool:
        """Whether it can fit a constant, and so make up for a baseline that is off."""
        return True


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
