"""Data of an older schema, in the terms of one that has more columns, categories or actions."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.normalisation import first_units
from fedgym.agents.lsvi.statistics import Statistics, Transitions, zeros
from fedgym.agents.served import Translation
from fedgym.core.types import Array, Tree


class StatisticsTranslation(Translation):
    """New inputs are 0 in old rows, which is an empty cell. So old features keep their values."""

    def __init__(self, old: FeatureMap, new: FeatureMap) -> None:
        from fedgym.data.tables import growth  # which loads pandas

        assert old.task.schema and new.task.schema
        self.old, self.new = old, new
        self.places, self.actions = growth.places(old.task.schema, new.task.schema)
        new.functions.follow(old.functions, self.places)
        self.features = self._matched() if new.sums_up else None

    def inputs(self, x: Array) -> Array:
        return _placed(x, self.places, self.new.layout.row_size)

    def data(self, data: Statistics) -> Statistics:
        if isinstance(data, Transitions):
            return replace(data, played=self.inputs(data.played), action=self.actions[data.action])
        layout, at, d = self.new.layout, self.features, self.new.n_features
        assert at is not None
        heads = self.actions[: len(data.count)]
        grams, moments = [zeros(d, d)] * layout.heads, [zeros(d)] * layout.heads
        for head, gram, moment in zip(heads, data.grams, data.moments, strict=True):
            if any(gram.strides):
                grams[head] = _placed(_placed(gram, at, d).T, at, d)
                moments[head] = _placed(moment, at, d)
        count = _placed(data.count, heads, layout.heads)
        data = replace(data, grams=tuple(grams), moments=tuple(moments), count=count)
        if data.totals is None or data.plays is None:
            return data
        totals = _placed(_placed(data.totals, at, d).T, heads, layout.heads).T
        plays = _placed(data.plays, self.actions, layout.n_actions)
        return replace(data, totals=totals, plays=plays)

    def entry(self, kind: str, entry: Tree) -> Tree:
        if kind == "unsent":
            lists = {"parts", "refused"} & set(entry)
            parts = {name: list(map(self.data, entry[name])) for name in lists}
            rows = [(h, self.inputs(x), self.actions[a], r) for h, x, a, r in entry["rows"]]
            kept = entry.get("kept") and self.data(entry["kept"])
            return entry | parts | {"rows": rows, "kept": kept}
        if kind == "log":
            x, actions, rewards, _, *rest = entry
            return self.inputs(x), self.actions[actions], rewards, None, *rest
        step, x, action, *rest = entry
        return step, self.inputs(x), self.actions[action], *rest

    def _matched(self) -> Array:
        """Each old feature's place among the new: the one with the same values on any old rows."""
        x, actions = np.random.default_rng(0).normal(size=(16, len(self.places))), np.zeros(16, int)
        before, now = (
            features.of_played(played, actions, first_units(features)).T
            for features, played in ((self.old, x), (self.new, self.inputs(x)))
        )
        return cdist(before, now).argmin(axis=1)


def _placed(values: Array, places: Array, size: int) -> Array:
    """Along the last axis."""
    wider = np.zeros((*values.shape[:-1], size))
    wider[..., places] = values
    return wider
