"""A schema that has more columns, categories or actions than the one that a team began with."""

import itertools
from dataclasses import replace

import numpy as np

from fedgym.core.types import Array
from fedgym.data.tables.columns import Categories, Column
from fedgym.data.tables.reading import fold
from fedgym.data.tables.schema import Schema


def grown(old: Schema, new: Schema) -> Schema | None:
    """`new` with the means and deviations of `old`; None unless it only adds to `old`."""
    columns, items = _grown(old.columns, new.columns), _grown(old.items or (), new.items or ())
    if (old.items is None) != (new.items is None) or not _grown((old.label,), (new.label,)):
        return None
    if columns is None or items is None:
        return None
    added = _names_added(old.columns, columns) + _names_added(old.items or (), items)
    if not added and _size(old) == _size(new):
        return old if old.input_norm else None  # one that has grown before differs from its file
    kept = {"added": old.added + added, "input_norm": old.task.input_norm}
    return replace(new, columns=columns, items=new.items and items, **kept)  # type: ignore[arg-type]


def places(old: Schema, new: Schema) -> tuple[Array, Array]:
    """Where the old features, and the old actions, are among the new."""
    if grown(old, new) is None:
        raise ValueError("the server's schema lacks some of what this site's folder was begun with")
    actions = new.label.places_of(old.label)
    if new.items is not None:  # whose features are hashed by name
        return np.arange(new.n_features), actions
    starts = itertools.accumulate((column.width for column in new.columns), initial=0)
    own = {fold(c.name): (c, start) for c, start in zip(new.columns, starts, strict=False)}
    found = []
    for before in old.columns:
        column, start = own[fold(before.name)]
        if isinstance(column, Categories) and isinstance(before, Categories):
            found.append(start + column.places_of(before))
        else:
            found.append(start + np.arange(before.width))
    return np.concatenate(found).astype(int), actions


def _grown(old: tuple[Column, ...], new: tuple[Column, ...]) -> tuple[Column, ...] | None:
    known, found = {fold(column.name): column for column in old}, []
    for column in new:
        before = known.pop(fold(column.name), None)
        if isinstance(before, Categories) and isinstance(column, Categories):
            if (column.places_of(before) < 0).any():
                return None
        elif before:
            # A longer table has other means, but a range that is declared anew is a change.
            before = replace(before, name=column.name)
            is_restated = before.count == column.count == 1 and before != column
            if is_restated or (before.kind, before.width) != (column.kind, column.width):
                return None
            column = before
        found.append(column)
    return None if known else tuple(found)


def _names_added(old: tuple[Column, ...], new: tuple[Column, ...]) -> tuple[str, ...]:
    known = {fold(column.name) for column in old}
    return tuple(column.name for column in new if fold(column.name) not in known)


def _size(schema: Schema) -> int:
    return sum(column.width for column in (*schema.columns, *(schema.items or ()), schema.label))
