"""Function classes. Add one by subclassing `FunctionClass` and writing `fit` and `width`."""

from typing import TypeAlias

from fedgym.agents.functions.base import FunctionClass
from fedgym.agents.functions.finite import Finite
from fedgym.agents.functions.kernel import Kernel
from fedgym.agents.functions.least_squares import LeastSquares
from fedgym.agents.functions.linear import Linear
from fedgym.agents.functions.logistic import Logistic
from fedgym.agents.functions.neural import Neural
from fedgym.agents.functions.quadratic import Quadratic
from fedgym.agents.functions.regressor import Regressor
from fedgym.agents.functions.tabular import Tabular
from fedgym.core import checks

__all__ = [
    "Finite",
    "FunctionClass",
    "Kernel",
    "LeastSquares",
    "Linear",
    "Logistic",
    "Neural",
    "Quadratic",
    "Tabular",
]

NAMED: dict[str, type[FunctionClass]] = {
    cls.__name__.lower(): cls for cls in (Linear, Tabular, Logistic, Quadratic, Kernel, Neural)
}


# A name, a FunctionClass, a scikit-learn regressor or a torch module. The last two are optional
# packages, whose types cannot be named here.
FunctionsLike: TypeAlias = str | FunctionClass | object


def resolve(functions: FunctionsLike) -> FunctionClass:
    """The class that an agent's `functions` argument stands for."""
    if isinstance(functions, str):
        return NAMED[checks.choice("functions", functions, NAMED)]()
    if isinstance(functions, FunctionClass):
        return functions
    if hasattr(functions, "fit") and hasattr(functions, "get_params"):
        return Regressor(functions)
    if hasattr(functions, "state_dict"):
        return Neural(functions)
    raise ValueError(
        f"functions must be one of {', '.join(map(repr, NAMED))}, an instance of FunctionClass, "
        f"a scikit-learn regressor or a torch module, got {functions!r}"
    )
