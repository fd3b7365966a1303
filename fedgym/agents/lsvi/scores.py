"""What a Q-function says of each action at some states."""

import copy
import functools
from typing import Self

import numpy as np

from fedgym.agents.exploration import Scores
from fedgym.agents.functions.base import Function
from fedgym.agents.functions.ridge import Ellipsoid, LowRank
from fedgym.agents.functions.tabular import Table
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.model import Model, QFunction
from fedgym.core.randomness import generator
from fedgym.core.types import Array

TABLE_ENTRIES = 2**17  # up to here, scoring all states once beats scoring each as it comes


def has_few_states(features: FeatureMap) -> bool:
    layout = features.layout
    return 0 < (layout.n_states or 0) * layout.n_actions * features.n_features <= TABLE_ENTRIES


class QScores(Scores):
    """The values and widths of the model's Q at this step, or of `q` if that is given."""

    _features: Array | None = None
    _widths: Array | None = None

    def __init__(
        self,
        feature_map: FeatureMap,
        model: Model,
        step: int,
        states: Array,
        q: QFunction | None = None,
    ) -> None:
        self.map, self.model, self.step, self.states = feature_map, model, step, states
        self.q, self.beta, self.bandit = q or model.q[step], model.beta, feature_map.bandit
        if feature_map.layout.n_states and has_few_states(feature_map):
            values, widths = self._table()
            self.values, self._widths = values.take(states, axis=0), widths.take(states, axis=0)
        else:
            self._features = feature_map.of_states(states, model.units)
            self.values = feature_map.values(self.q, self._features).reshape(len(states), -1)

    @property
    def samples(self) -> int:
        return int(sum(self.q.samples))

    @property
    def features(self) -> Array:
        if self._features is None:
            self._features = self.map.of_states(self.states, self.model.units)
        return self._features

    @property
    def widths(self) -> Array:
        if self._widths is None:  # they cost the most, and some rules need none
            self._widths = self.map.widths(self.q.widths, self.features).reshape(self.values.shape)
        return self._widths

    def spreads(self) -> Array:
        width, *others = self.q.widths
        if others or not isinstance(width, Ellipsoid | LowRank):
            return self.widths
        return width.dense.spread(self.features).reshape(*self.values.shape, -1)

    def lasting_errors(self, draws: int) -> Array:
        """The server and all its clients draw the same, from the model's version."""
        q, feature_map = self.q, self.map
        if "normals" not in q.cache:
            number = self.model.version * feature_map.n_steps + self.step
            rng = generator(feature_map.domain.seed, "errors", number)
            sizes = feature_map.layout.n_actions // feature_map.layout.heads
            q.cache["normals"] = tuple(
                rng.standard_normal((_n_parameters(width, sizes), draws)) for width in q.widths
            )
        pairs = zip(q.widths, q.cache["normals"], strict=True)
        largest = [functools.partial(_largest, *pair) for pair in pairs]
        return feature_map.widths(largest, self.features)

    def repeated(self, row: int, times: int) -> Self:
        again, shape = copy.copy(self), (times, self.values.shape[1])
        again.values = np.broadcast_to(self.values[row], shape)
        again._widths = np.broadcast_to(self.widths[row], shape)
        return again

    def _table(self) -> tuple[Array, ...]:
        """The values and the widths at every state."""
        feature_map, q = self.map, self.q
        if "table" not in q.cache:
            states = np.arange(feature_map.layout.n_states or 0)
            x = feature_map.of_states(states, self.model.units)
            q.cache["table"] = feature_map.values(q, x), feature_map.widths(q.widths, x)
        return q.cache["table"]


def _n_parameters(width: Function, n_actions: int) -> int:
    if isinstance(width, Ellipsoid | LowRank):
        return len(width.dense.root)
    return len(width.entries) if isinstance(width, Table) else n_actions


def _largest(width: Function, normals: Array, features: Array) -> Array:
    if isinstance(width, Ellipsoid | LowRank):
        return (features[:, -len(normals) :] @ (width.dense.root @ normals)).max(axis=1)
    if isinstance(width, Table):
        return width(features) * normals[features[:, 0]].max(axis=1)
    # Nothing is known of how its errors go together, so each action has one draw.
    return (width(features).reshape(-1, len(normals)) * normals.max(axis=1)).ravel()
