"""A schema's columns as a person writes them down."""

import math
from collections.abc import Mapping

from fedgym.core import checks
from fedgym.core.types import Unchecked
from fedgym.data.tables.columns import Categories, Column, Numbers
from fedgym.data.tables.hashing import Hashed, Text
from fedgym.data.tables.reading import fold

HASHED = {"category": Hashed, "text": Text}


def declared(role: str, kinds: Unchecked) -> tuple[Column, ...]:
    if not (isinstance(kinds, Mapping) and all(isinstance(name, str) for name in kinds)):
        raise ValueError(f"{role} must be a dict from names to kinds, got {kinds!r}")
    if len(set(map(fold, kinds))) < len(kinds):
        raise ValueError(f"two {role} have the same name, among {list(kinds)}")
    return tuple(_column(name, kind) for name, kind in kinds.items())


def listed(name: str, values: Unchecked) -> Categories:
    """A column of these categories, in the order given."""
    kinds = {isinstance(each, str) for each in values} if isinstance(values, list | tuple) else ()
    is_uniform = len(kinds) == 1
    if not (is_uniform and all(isinstance(v, str | int | float) and v != "" for v in values)):
        raise ValueError(f"{name} must be a list of texts, or of numbers, got {values!r}")
    return Categories(name, 1, tuple(values))


def _column(name: str, kind: Unchecked) -> Column:
    match kind:
        case str() if fold(kind) in HASHED:
            return HASHED[fold(kind)](name)
        case {"kind": str(hashed), "size": size} if fold(hashed) in HASHED:
            return HASHED[fold(hashed)](name, width=size)
        case [str(), *_]:
            return listed(name, kind)
        case [_, _]:
            low, high = checks.interval(f"the range of {name!r}", kind)
            if low < high:  # standardised as if uniform over the range, and clipped to it
                mean, sd = (low + high) / 2, (high - low) / math.sqrt(12)
                return Numbers(name, 1, mean, sd, math.sqrt(3))
    raise ValueError(
        f'column {name!r} must be a range such as (18, 90), "category", "text" or a list of '
        f"texts, got {kind!r}"
    )
