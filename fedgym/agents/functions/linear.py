"""Linear functions."""

from dataclasses import dataclass

from fedgym.agents.functions.base import Complexity
from fedgym.agents.functions.least_squares import LeastSquares
from fedgym.core import checks
from fedgym.core.codec import stored_as


@stored_as("Linear")
@dataclass
class Linear(LeastSquares):
    """f(x) = θ·x.

    Args:
        norm: A bound on ‖θ‖ for `beta="theory"`; by default H·√d.
    """

    norm: float | None = None

    def __post_init__(self) -> None:
        if self.norm is not None:
            checks.number("norm", self.norm, ends="()")

    def n_features(self) -> int:
        return self.domain.dim

    @property
    def has_constant(self) -> bool:
        stock = type(self).features is LeastSquares.features
        return stock and (self.domain.intercept or self.domain.heads > 1)  # or one-hot entries

    def complexity(self, gamma: float) -> Complexity:
        return self.parametric(self.domain.radius, gamma)
