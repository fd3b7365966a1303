"""Classes that are fitted by least squares on fixed features."""

import math
from collections.abc import Callable

from fedgym.agents.functions.base import (
    Complexity,
    Defaults,
    Domain,
    Function,
    FunctionClass,
    Normalises,
    parametric,
)
from fedgym.agents.functions.ridge import Ellipsoid, gram_of
from fedgym.core.types import Array

FEW_PARAMETERS = 150


def default_alpha(domain: Domain, n_features: int) -> float:
    """About where fewer messages begin to cost regret. A large model is dear to send."""
    if n_features * domain.heads > FEW_PARAMETERS or domain.discounted:
        return 1.0
    return min(0.65, (8 if domain.horizon == 1 else 2) / domain.n_agents)


class LeastSquares(FunctionClass):
    """A class whose data enter only through Σ φφᵀ and Σ φy. Write `features` to add one.

    Attributes:
        shared_ridge: If set, the actions' weights are θ + δ_a, with this ridge on θ.
    """

    normalises: Normalises = "ridge"
    sweeps = 40
    degree = 1  # features grow as this power of the input
    norm: float | None = None  # the bound B on ‖θ‖, which only the theorems use
    shared_ridge: float | None = None

    def gram(self, features: Array, counts: Array) -> Array:
        return gram_of(features, counts)

    def moment(self, features: Array, totals: Array) -> Array:
        """Σ φy, from each row's total of y."""
        return totals.dot(features)

    def solver(self, gram: Array) -> tuple[Callable[[Array], Function], Function]:
        """The map from Σ φy to the fit, and the width."""
        ellipsoid = Ellipsoid.of(gram, self.ridge * self.ridge_units)
        return ellipsoid.solve, ellipsoid

    def fit(self, features: Array, targets: Array, counts: Array) -> Function:
        solve, _ = self.solver(self.gram(features, counts))
        return solve(self.moment(features, counts * targets))

    def width(self, features: Array, counts: Array) -> Function:
        return self.solver(self.gram(features, counts))[1]

    @property
    def has_constant(self) -> bool:
        return False

    def model_size(self) -> int:
        return self.n_features() ** 2

    def defaults(self) -> Defaults:
        domain = self.domain
        alpha = default_alpha(domain, self.n_features())
        if domain.horizon > 1:
            return Defaults(alpha, beta=0.5, ridge=0.01)
        if domain.hashed:  # many features, each with an effect that is small beside the noise
            return Defaults(alpha=0.5, beta=0.5, ridge=3 * domain.input_norm**2)
        return Defaults(alpha, beta=0.25, ridge=0.1 * domain.input_norm ** (2 * self.degree))

    def parametric(self, feature_norm: float, gamma: float) -> Complexity:
        d = self.n_features() * self.domain.heads
        norm = self.norm or self.domain.horizon * math.sqrt(d)
        return parametric(d, norm, feature_norm, self.ridge, gamma)
