"""Raw rows, in the forms that programs hold them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from fedgym.data.tables.reading import fold
from fedgym.data.tables.spellings import Cells

Rows: TypeAlias = pd.DataFrame | pd.Series | Mapping[str, object] | list[Mapping[str, object]]


def is_raw(given: object) -> TypeGuard[Rows]:
    """Whether it is a dict, a list of dicts or a pandas object, and not yet features."""
    listed = isinstance(given, list) and given and isinstance(given[0], Mapping)
    return bool(listed) or isinstance(given, Mapping | pd.DataFrame | pd.Series)


def columns_of(rows: Rows) -> tuple[Mapping[Hashable, object], tuple[int, ...]]:
    """Each column by name, and the shape of the batch, which is () for one row."""
    if isinstance(rows, list):
        if lacking := set().union(*rows) - set(rows[0]).intersection(*rows):
            raise ValueError(
                f"some rows lack the columns {sorted(lacking)}: give None for no value"
            )
        rows = pd.DataFrame(rows, dtype=object)  # or one cell could change the type of all
    elif isinstance(rows, Mapping) and any(map(pd.api.types.is_list_like, rows.values())):
        rows = pd.DataFrame(rows, dtype=object)
    if len(columns := dict(rows.items())) < len(rows.keys()):
        raise ValueError(f"two columns have the same name, among {list(rows.keys())}")
    return columns, (len(rows),) if isinstance(rows, pd.DataFrame) else ()


def picked(
    columns: Mapping[Hashable, object], names: Sequence[str], optional: Sequence[str] = ()
) -> list[Cells]:
    """The cells under these names, in any letter case. An `optional` column may be absent."""
    exact = all(name in columns for name in names)
    folded = {} if exact else {fold(key): key for key in columns}
    keys = [name if name in columns else folded.get(fold(name)) for name in names]
    absent = [name for name, key in zip(names, keys, strict=True) if key is None]
    if missing := [name for name in absent if name not in optional]:
        raise ValueError(
            f"the rows lack the columns {missing}: they have {list(columns)[:100]}. A cell may be "
            "empty, but its column must be there"
        )
    first = next(iter(columns.values()), None)
    empty = pd.Series([None] * len(first)) if isinstance(first, pd.Series) else None
    cells = (empty if key is None else columns[key] for key in keys)
    return [each if isinstance(each, pd.Series) else np.fromiter([each], object) for each in cells]
