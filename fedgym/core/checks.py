"""Argument checks whose errors name the argument, what was expected and what came."""

import importlib
import math
import operator
from collections.abc import Collection
from types import ModuleType

import numpy as np

from fedgym.core.types import Array, Unchecked

# Quadratic features raise an input to the fourth power in a Gram matrix, which must stay finite.
LARGEST = 1e30
_LARGEST_SQUARED = LARGEST**2


def integer(name: str, value: Unchecked, low: int = 1, high: float = math.inf) -> int:
    """`value` as an int in [low, high]. NumPy integers and 0-d arrays count; floats do not."""
    try:
        whole = operator.index(value)
    except TypeError:
        whole = None
    if whole is None or isinstance(value, bool) or not low <= whole <= high:
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be an integer {span}, got {value!r}")
    return whole


def number(
    name: str, value: Unchecked, low: float = 0, high: float = math.inf, ends: str = "[)"
) -> float:
    """`value` as a float between `low` and `high`; `ends` says which of the two are allowed."""
    try:
        real = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError, OverflowError):
        real = math.nan
    if low < real < high or (real == low and ends[0] == "[") or (real == high and ends[1] == "]"):
        return real
    raise ValueError(
        f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, got {value!r}"
    )


def choice(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def known_keys(where: str, table: object, keys: Collection[str]) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table of {', '.join(keys)}, got {table!r}")
    for key in table:
        if key not in keys:
            raise ValueError(f"{where} has the unknown key {key!r}; the keys are {', '.join(keys)}")


def floats(name: str, value: object) -> Array:
    """A float64 copy of any array-like whose entries are finite and below `LARGEST` in size."""
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    # One BLAS call clears nearly every input, and a NaN fails the comparison too.
    if not np.vdot(array, array) < _LARGEST_SQUARED:
        bad = array[~(np.abs(array) <= LARGEST)]
        if bad.size:
            raise ValueError(f"{name} must be finite and at most {LARGEST:g} in size, got {bad[0]}")
    return array


def interval(name: str, value: object) -> tuple[float, float]:
    ends = floats(name, value)
    if ends.shape != (2,) or ends[0] > ends[1]:
        raise ValueError(f"{name} must be (lowest, highest), got {value!r}")
    return float(ends[0]), float(ends[1])


def shaped(name: str, value: object, shape: tuple[int, ...]) -> Array:
    """As `floats`, of exactly this shape."""
    array = floats(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    return array


def distributions(name: str, rows: Array, index: str = "") -> Array:
    """`rows` scaled to sum to exactly 1 along the last axis, if they do so within rounding."""
    totals = rows.sum(axis=-1, keepdims=True)
    bad = (np.abs(totals[..., 0] - 1) > 1e-6) | (rows < 0).any(axis=-1)
    if bad.any():
        at = tuple(np.argwhere(bad)[0].tolist())
        raise ValueError(
            f"{name} must be probabilities that sum to 1, got {rows[at]} with sum {totals[at][0]:g}"
            + f" at {index} = {at}" * bool(at)
        )
    return rows / totals


def mask(name: str, value: object, shape: tuple[int, ...]) -> Array:
    """A boolean copy of an array of zeros and ones."""
    array = np.asarray(value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    flags = array == 1
    if not (flags | (array == 0)).all():
        raise ValueError(f"{name} must hold only 0 and 1, got {array}")
    return flags


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'this needs {module}: install fedgym[{extra}], as in pip install ".[{extra}]"'
        ) from error


def is_ours(thing: object, *methods: str) -> bool:
    """Whether no subclass of a user's has overridden any of these methods."""
    return all(getattr(type(thing), name).__module__.startswith("fedgym.") for name in methods)


def name_of(key: object) -> str:
    """An id as text, since 7 may come back from JSON or a table as "7" or 7.0."""
    return f"{key:.0f}" if isinstance(key, float) and key.is_integer() else str(key)
