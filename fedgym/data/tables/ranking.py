"""The features of a request's candidates: each term of an item, times each of the context.

A term is a number, a category or a word. The context also has the constant 1, and an item its id,
so the products cover an item's own appeal as well as whom it suits. They are hashed to `WIDTH`
features, which keeps the model's size the same however many items there are.
"""

import itertools
import json
import secrets
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from fedgym.core.checks import name_of
from fedgym.core.types import Array, Unchecked
from fedgym.data.tables import raw
from fedgym.data.tables.columns import Column, Numbers
from fedgym.data.tables.hashing import MIXERS, Hashed, Id, buckets, key_of
from fedgym.data.tables.reading import fold
from fedgym.data.tables.spellings import spelt

WIDTH, HASHES = 1024, 2
MAX_ITEMS, MAX_PRODUCTS = 10_000, 2 * 10**7
PERSONAL = 0.15  # the weight of an id's products with the context, of which there are very many
INTERCEPT = 5.0  # 1 × 1 is large, so that the ridge leaves the mean reward alone
ID = Id("id")
SHOWN = "items shown"  # the column of a log that has each ranking's k

Row = Mapping[str, object]


class Sparse(NamedTuple):
    """Terms of several rows."""

    rows: Array
    keys: Array
    values: Array


class Request(NamedTuple):
    """What the schema reads of a context and its candidates: a list of cells for each column."""

    context: dict[str, list[Unchecked]]
    items: dict[str, list[Unchecked]]
    names: list[str]  # the items' ids, as text

    @classmethod
    def of(
        cls, context: Unchecked, items: Unchecked, names: Sequence[str], of_items: Sequence[str],
        optional: Sequence[str],
    ) -> "Request":  # fmt: skip
        items = items.to_dict("records") if hasattr(items, "to_dict") else items
        if not (isinstance(items, list | tuple) and 1 <= len(items) <= MAX_ITEMS):
            found = len(items) if isinstance(items, list | tuple) else type(items).__name__
            raise ValueError(f"items must be a list of 1 to {MAX_ITEMS:,} dicts, got {found}")
        own = _cells("context", [context], names, optional)
        cells = _cells("items", items, ["id", *of_items], optional)
        kinds, ids = set(map(type, cells["id"])), list(map(name_of, cells["id"]))
        blank = {"", "nan"} & {each.strip() for each in ids}
        if blank or not all(issubclass(each, str | Real) for each in kinds):
            raise ValueError("items must each have an id that is a text or a number")
        if len(set(ids)) < len(ids):
            raise ValueError("items must all have different ids")
        return cls(own, cells, ids)

    @property
    def ids(self) -> list[Unchecked]:
        return self.items["id"]

    def cells(self, places: Sequence[int]) -> dict[str, object]:
        """As a row of a log, with these of its items in JSON."""
        items = [{name: cells[at] for name, cells in self.items.items()} for at in places]
        context = {name: plain(cell) for name, (cell,) in self.context.items()}
        return context | {"items": json.dumps(items, default=plain)}


def plain(cell: object) -> object:
    """A cell as a value that JSON can hold."""
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    if isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < 2**63):
        return cell
    return spelt(cell).encode(errors="replace").decode() or None


def arms(
    request: Request, columns: Sequence[Column], of_items: Sequence[Column], private: bool
) -> Array:
    """The features [n, WIDTH] of all candidates."""
    n = len(request.ids)
    context = _terms("context", columns, request.context, private)
    items, ids = _terms("items", of_items, request.items, private), _of(ID, request.names, private)
    keys = np.append(context.keys, np.uint64(1)) * MIXERS[0]
    if len(keys) * (len(items.keys) + n) > MAX_PRODUCTS:
        raise ValueError(f"items and context have over {MAX_PRODUCTS:,} pairs of words: send fewer")
    # The context alone is an item's term 1. It explains rewards, though it ranks nothing.
    constant = Sparse(np.arange(n), np.ones(n, np.uint64), np.ones(n))
    rows, own, values = map(np.concatenate, zip(items, constant, ids, strict=True))
    products = values[:, None] * np.append(context.values, 1)
    products[-n:, :-1] *= PERSONAL if of_items else 1
    products[-2 * n : -n, -1] = INTERCEPT
    places, signs = buckets((own[:, None] ^ keys).ravel(), WIDTH - 1, HASHES)
    places += WIDTH * rows.repeat(len(keys))[:, None]
    x = np.bincount(places.ravel(), (signs * products.reshape(-1, 1)).ravel(), n * WIDTH)
    return x.reshape(n, WIDTH)


def tag(x: Array, requests: Array | int) -> None:
    """Write a request number into the last feature, so that one person's rows can be grouped.

    It is scaled by 2⁻⁶⁰, too small to affect a fit, and is set to 0 before rows are summed.
    """
    x[:, -1] = 2.0**-60 * (1 + (secrets.randbelow(2**23) + requests) % 2**23)


def _cells(
    role: str, rows: Sequence[Unchecked], names: Sequence[str], optional: Sequence[str]
) -> dict[str, list[object]]:
    try:
        return {name: [row[name] for row in rows] for name in names}
    except (KeyError, TypeError, IndexError):  # another letter case, or a mistake
        cells: dict[str, list[object]] = {name: [] for name in names}
    for place, row in enumerate(rows):
        where = f"items[{place}]" if role == "items" else role
        if not hasattr(row, "items"):
            raise ValueError(f"{where} must be a dict, got a {type(row).__name__}")
        try:
            own = raw.picked(dict(row.items()), names, optional)
        except ValueError as error:
            raise ValueError(f"{where} is incomplete: {error}") from None
        for name, (cell,) in zip(names, own, strict=True):
            cells[name].append(cell)
    return cells


def _terms(
    role: str, columns: Sequence[Column], cells: Mapping[str, list[object]], private: bool
) -> Sparse:
    try:
        parts = [_of(column, cells[column.name], private) for column in columns]
    except ValueError as error:
        raise ValueError(f"{role} cannot be read: {error}") from None
    none = Sparse(np.empty(0, np.intp), np.empty(0, np.uint64), np.empty(0))
    return Sparse(*map(np.concatenate, zip(none, *parts, strict=True)))


def _of(column: Column, cells: Sequence[object], private: bool) -> Sparse:
    if isinstance(column, Numbers):
        scores = np.zeros((len(cells), 1))
        column.write(np.fromiter(cells, object, len(cells)), scores, private)
        key = key_of(fold(column.name))
        return Sparse(np.arange(len(cells)), np.full(len(cells), key, np.uint64), scores[:, 0])
    if not isinstance(column, Hashed):  # a value that is not on its list counts as empty
        cells = [None if column.misses([cell]) else cell for cell in cells]
        column = Hashed(column.name)
    keys, values = zip(*map(column.terms, cells), strict=True)
    lengths = list(map(len, keys))
    flat = np.fromiter(itertools.chain.from_iterable(keys), np.uint64)
    return Sparse(np.arange(len(cells)).repeat(lengths), flat, np.repeat(values, lengths))
