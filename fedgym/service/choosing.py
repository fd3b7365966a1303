"""Choosing an action or a ranking for a raw request, and what to log of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fedgym.agents.served import SiteLearner
from fedgym.core import checks
from fedgym.core.observations import Encoder
from fedgym.core.types import Array, Unchecked
from fedgym.service.decisions import Shown

if TYPE_CHECKING:
    from fedgym.data.tables.schema import Schema


class Choice(NamedTuple):
    """What is to be shown.

    Attributes:
        fields: Those of a `Decision` or a `Ranking`, between its id and its version.
        unknown: The columns in which the request has a value that the schema does not cover.
    """

    fields: tuple[Unchecked, ...]
    shown: list[Shown]
    unknown: list[str]


def one_action(
    learner: SiteLearner, encoder: Encoder, row: Unchecked, x: Array, legal: Array | None
) -> Choice:
    """`x` is the encoded `row`."""
    (place,), (chance,), values = learner.choose(x, legal, 1)
    schema, first = encoder.task.schema, encoder.first_action
    labels = schema.labels if schema else range(first, first + len(values))
    scores = dict(zip(labels, values.tolist(), strict=True))
    cells, unknown = _beyond_features(schema, row) if schema else ({}, [])
    logged = {f"score: {label}": each for label, each in scores.items()}
    allowed = np.ones(len(values), bool) if legal is None else legal[0]
    shown = Shown("", x, place, chance, allowed, {"scores": logged, "cells": cells})
    return Choice((place + first, labels[place], chance, scores), [shown], unknown)


def top_items(learner: SiteLearner, encoder: Encoder, row: object, items: object, k: int) -> Choice:
    """The exploration rule picks k, one after another. They are then ordered by expected reward."""
    if not ((schema := encoder.task.schema) and schema.items is not None):
        raise ValueError("rank needs a server whose schema has items: use decide")
    from fedgym.data.tables.ranking import tag  # which loads pandas

    request, k = schema.request(row, items), checks.integer("k", k)
    tag(x := schema.arms(request, encoder.private), 0)
    places, chances, values = learner.choose(x.ravel(), None, min(k, len(x)))
    picks, shown = sorted(zip(places, chances, strict=True), key=lambda pick: -values[pick[0]]), []
    for place, chance in picks:  # `evaluate` needs all candidates, and works only for k = 1
        cells = request.cells(range(len(x)) if k == 1 else [place])
        details = {"scores": {"score": values.item(place)}, "cells": cells, "k": k}
        shown.append(Shown(request.names[place], x[place], 0, chance, np.ones(1, bool), details))
    unknown = [
        column.name
        for columns, given in ((schema.columns, request.context), (schema.items, request.items))
        for column in columns
        if column.misses(given[column.name])
    ]
    places, chances = map(list, zip(*picks, strict=True))
    ids = [request.ids[at] for at in places]
    return Choice((ids, values[places].tolist(), chances), shown, unknown)


def _beyond_features(schema: Schema, row: Unchecked) -> tuple[dict[str, object], list[str]]:
    """A raw row's hashed cells, and the columns whose value is unknown or out of range."""
    from fedgym.data.tables import hashing, ranking, raw

    if not raw.is_raw(row):
        return {}, []
    picked = raw.picked(raw.columns_of(row)[0], schema.names, schema.added)
    cells = [(column, own.tolist()) for column, own in zip(schema.columns, picked, strict=True)]
    hashed = {c.name: ranking.plain(own[0]) for c, own in cells if isinstance(c, hashing.Hashed)}
    return hashed, [column.name for column, own in cells if column.misses(own)]
