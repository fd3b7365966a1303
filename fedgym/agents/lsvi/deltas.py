"""A download as what the learner lacks of a model.

A head that has no new samples is left out. One with a few travels as the triangular factor R of
their rows [φ, r]. RᵀR is all that they add to a ridge fit.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from fedgym.agents.functions.ridge import dense_update, low_rank_update
from fedgym.agents.lsvi.buffers import LEAST_FEATURES, ReplayBuffer
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.model import Model, QFunction, Units
from fedgym.agents.lsvi.regression import no_data
from fedgym.agents.lsvi.statistics import Transitions
from fedgym.core.records import Packed, Record, stored_as
from fedgym.core.types import Array, Tree


@stored_as("Delta")
@dataclass(frozen=True, eq=False)
class Delta(Record):
    # It has None for each fit and width that the learner has or can work out, and is itself None
    # before the first upload.
    model: Model | None
    factors: tuple[tuple[Array | Packed | None, ...], ...]  # for each step and head, R or None
    builds_on_held: bool  # if not, it builds on the model of no data
    result: Model | None = None  # never sent; in one process, learners share the server's own

    def packed(self) -> dict[str, object]:
        model = self.model
        if model and self.builds_on_held:  # the learner has the units, but for an MDP's baseline
            model = replace(model, units=Units(baseline=model.units.baseline))
        return vars(self) | {"model": model, "result": None}


def holding(model: Model) -> Tree:
    return model.version, np.array([q.samples for q in model.q])


def between(holds: Tree, model: Model, data: ReplayBuffer) -> Delta:
    """From the model that a learner `holds` to this one, which was fitted to `data`."""
    features = data.features
    if not model.version:
        return Delta(None, (), False, model)
    if model.since > model.version:
        return whole(model)
    held, builds_on_held = np.zeros((features.n_steps, features.layout.heads)), False
    match holds:  # which may have come over a network
        case int(version), np.ndarray(shape=held.shape) as samples:
            if builds_on_held := model.since <= version <= model.version:
                held = samples
    # A new ridge may come with another judgement of rows that are no longer at hand.
    by_rows = features.is_ridge and features.n_features >= LEAST_FEATURES
    by_rows = by_rows and (builds_on_held or not features.screens)
    in_order_from = data.in_order_from() if by_rows else np.inf
    first = (np.zeros(features.layout.heads) + in_order_from).tolist()
    steps = [_step_between(data, model, h, then, first) for h, then in enumerate(held.tolist())]
    q, factors = zip(*steps, strict=True)
    return Delta(replace(model, q=q), factors, builds_on_held, model)


def whole(model: Model) -> Delta:
    return Delta(model, (), False, model)


def patched(held: Model, delta: Delta, features: FeatureMap, first: Model) -> Model:
    if delta.result or not (delta.model and delta.factors):
        return delta.result or delta.model or first
    model, bases = delta.model, held.q
    if delta.builds_on_held:
        model = replace(model, units=replace(held.units, baseline=model.units.baseline))
    else:
        bases = (no_data(features, model.units),) * features.n_steps
    return replace(model, q=tuple(map(_step_patched, bases, model.q, delta.factors)))


def weighted_rows(features: FeatureMap, rows: Transitions, units: Units) -> tuple[Array, Array]:
    """√count·φ and √count·(r − baseline), for each row."""
    x, root = features.of_played(rows.played, rows.action, units), np.sqrt(rows.count)
    return x * root[:, None], rows.reward / root - units.baseline * root


def _step_between(
    data: ReplayBuffer, model: Model, step: int, held: list[float], first: list[float]
) -> tuple[QFunction, tuple[Packed | None, ...]]:
    features, q, d = data.features, model.q[step], data.features.n_features
    fits, widths, factors = list(q.fits), list[Tree](q.widths), list[Packed | None]()
    # Where units are stated or standardised, single precision keeps seven digits of every feature.
    sent = np.dtype(np.float32 if features.task.input_norm or model.units.scaling else np.float64)
    for head, (now, then) in enumerate(zip(q.samples, held, strict=True)):
        k = round(now - then)
        few = 0 < k < d and then >= first[head]
        make = functools.partial(_factor, data, model.units, step, head, k)
        factors.append(Packed(make, (k, d + 1), "upper", sent) if few else None)
        if few or not k:
            widths[head] = None
            fits[head] = None if features.bandit else fits[head]  # an MDP's targets have changed
    return QFunction(tuple(fits), tuple(widths), q.samples), tuple(factors)


def _factor(data: ReplayBuffer, units: Units, step: int, head: int, k: int) -> Array:
    """R of the QR factorisation of a head's last k rows [φ, r]. In an MDP, r is set to 0."""
    features, rows = data.features, data.rows
    assert rows
    of_head = rows.action % features.layout.heads == head
    own = np.flatnonzero((rows.step == step) & of_head & (rows.count > 0))[::-1]
    x, y = weighted_rows(features, rows[own[rows.count[own].cumsum() <= k]], units)
    factor = np.zeros((k, x.shape[1] + 1))
    factor[: len(x)] = np.linalg.qr(np.column_stack([x, y * features.bandit]), mode="r")
    return factor


def _step_patched(base: QFunction, sent: QFunction, factors: tuple[Tree, ...]) -> QFunction:
    fits, widths = [], []
    for head, factor in enumerate(factors):
        fit, width = base.fits[head], base.widths[head]
        if factor is not None:
            given: Tree = fit, width, factor[:, :-1], factor[:, -1]
            fit, width = low_rank_update(*given) or dense_update(*given)
        fits.append(sent.fits[head] or fit)
        widths.append(width if sent.widths[head] is None else sent.widths[head])
    return QFunction(tuple(fits), tuple(widths), sent.samples)
