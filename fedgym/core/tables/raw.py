"""Raw rows, in the forms that programs hold them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from fedgym.core.tables.columns import Categories, Cells, Column
from fedgym.core.tables.reading import fold

Rows: TypeAlias = pd.DataFrame | pd.Series | Mapping[str, object] | list[Mapping[str, object]]

CONVINCING = 5.0  # a log-likelihood ratio


def columns_of(rows: Rows) -> tuple[Mapping[Hashable, object], tuple[int, ...]]:
    """Each column by name, and the shape of the batch, which is () for one row."""
    if isinstance(rows, list):
        if lacking := set().union(*rows) - set(rows[0]).intersection(*rows):
            raise ValueError(
                f"some rows lack the columns {sorted(lacking)}: give None for no value"
            )
        rows = pd.DataFrame(rows)
    elif isinstance(rows, Mapping) and any(map(pd.api.types.is_list_like, rows.values())):
        rows = pd.DataFrame(rows)
    if len(columns := dict(rows.items())) < len(rows.keys()):
        raise ValueError(f"two columns have the same name, among {list(rows.keys())}")
    return columns, (len(rows),) if isinstance(rows, pd.DataFrame) else ()


def picked(columns: Mapping[Hashable, object], names: Sequence[str]) -> list[Cells]:
    """The cells under these names, in any letter case."""
    keys = _keys(columns, names)
    if missing := [name for name, key in zip(names, keys, strict=True) if key is None]:
        raise ValueError(
            f"the rows lack the columns {missing}: they have {list(columns)[:100]}. A cell may be "
            "empty, but its column must be there"
        )
    cells = (columns[key] for key in keys)
    return [each if isinstance(each, pd.Series) else np.array([each]) for each in cells]


def is_encoded(rows: pd.DataFrame | pd.Series, columns: Sequence[Column]) -> bool:
    """Whether a program has encoded these rows itself, and kept them in pandas."""
    names, d = rows.keys(), sum(column.width for column in columns)
    if len(names) != d:
        return False
    try:
        values = rows.to_numpy(float).reshape(-1, d)
    except (ValueError, TypeError):
        return False
    keys = _keys(dict.fromkeys(names), [column.name for column in columns])
    if missing := [column for column, key in zip(columns, keys, strict=True) if key is None]:
        one_hot = all(isinstance(column, Categories) and column.width > 1 for column in missing)
        flags = [key for key in names if key not in keys]
        one_hot = one_hot and bool(np.isin(np.asarray(rows[flags], float), (0, 1)).all())
        unnamed = not any(isinstance(name, str) for name in names)
        # Encoded rows have entries of about 1, which raw ones that lack a column seldom do.
        return bool((one_hot or unnamed) and np.mean(values**2) < 9)

    mean, sd = np.array([(getattr(c, "mean", 0), getattr(c, "sd", 0)) for c in columns]).T
    values = values[:, [names.get_loc(key) for key in keys]][:, sd > 0]
    scores = (values - mean[sd > 0]) / sd[sd > 0]
    # For each cell, how much likelier it is as a standard score. A whole number is seldom one.
    evidence = (scores**2 - values**2) / 2 + np.log(sd[sd > 0])
    evidence = np.where(values % 1 == 0, np.minimum(evidence, 0), evidence)
    odd = (values < 0).any() or (abs(scores) > 3).any()
    return bool(odd and np.nansum(evidence) > CONVINCING + 0.02 * values.size)


def _keys(columns: Mapping[Hashable, object], names: Sequence[str]) -> list[Hashable | None]:
    if all(name in columns for name in names):
        return list(names)
    folded = {fold(key): key for key in columns}
    return [name if name in columns else folded.get(fold(name)) for name in names]
