"""Linear functions."""

from dataclasses import dataclass

from fedgym.agents.functions.base import Complexity
from fedgym.agents.functions.least_squares import LeastSquares
from fedgym.core import checks
from fedgym.core.records import stored_as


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

    @property
    def has_constant(self) -> bool:
        one_hot = self.domain.heads > 1 and not self.domain.intercept  # which sum to 1
        return self.is_ours("features") and (self.domain.intercept or one_hot or self.domain.hashed)

    def complexity(self, gamma: float) -> Complexity:
        return self.parametric(self.domain.radius, gamma)
