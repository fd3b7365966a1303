"""Recursive least squares: a bandit's model takes in new rows at D² each, and not D³."""

import numpy as np
from scipy.linalg import lapack

from fedgym.agents.fitted.data import Data, Transitions
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.base import Fit, Model
from fedgym.agents.functions.least_squares import Ellipsoid, Weights, identity
from fedgym.agents.functions.shrunk import Shrunk
from fedgym.core.checks import Array

LEAST_FEATURES = 32  # with fewer, a whole model is quick to fit and small to send
FEW_ROWS = 1 / 8  # for each parameter: with more, a new fit is quicker
MOST_LEVERAGE = 300  # a row with a greater width² would cost the subtraction too many digits


def updated(space: FunctionSpace, stage: Stage, fresh: Data | None, draft: Policy) -> Stage:
    """`stage` with the fresh rows of every head that can take them. The others need a new fit."""
    suits = (
        space.n_features >= LEAST_FEATURES
        and space.functions.takes_units
        and space.functions.learns_from_sums
    )
    if not (suits and isinstance(fresh, Transitions) and len(fresh.step) == fresh.samples):
        return stage
    if len(fresh.step) > FEW_ROWS * space.n_features * space.layout.heads:
        return stage
    features = space.features(space.layout.inputs_of(fresh.played, fresh.action), draft.scaling)
    rewards = fresh.reward - (draft.offset or 0)
    fits, widths, samples = list(stage.fits), list(stage.widths), list(stage.samples)
    for head, rows in space.heads_that_learn(fresh.action):
        x = features[rows]
        if found := _taken_in(fits[head], widths[head], x, rewards[rows]):
            fits[head], widths[head] = found
            samples[head] += len(x)
    return Stage(tuple(fits), tuple(widths), tuple(samples))


def moved(fit: Fit, width: Ellipsoid | Shrunk, moves: Array) -> tuple[Weights, Shrunk]:
    """θ ← θ + Σ step·v and A⁻¹ ← A⁻¹ − Σ vvᵀ."""
    theta = getattr(fit, "theta", 0) + moves[:, -1].dot(moves)[:-1]
    return Weights(theta), Shrunk.of(width).extended(moves)


def _taken_in(fit: Fit, width: Model, x: Array, rewards: Array) -> tuple[Weights, Shrunk] | None:
    """With LLᵀ = I + XA⁻¹Xᵀ, the vectors are L⁻¹XA⁻¹ and the steps are L⁻¹(r − Xθ)."""
    if not (isinstance(width, Shrunk) or (type(width) is Ellipsoid and width.is_well_rounded)):
        return None
    width = Shrunk.of(width)
    # A new fit after at most D rows also clears whatever rounding has built up.
    if len(width.moves) + len(x) > x.shape[1]:
        return None
    gains, at_base = width.times(x)
    factor, failed = lapack.dpotrf(gains.dot(x.T) + identity(len(x)), lower=True)
    if failed or max(np.vecdot(at_base, x).tolist()) > MOST_LEVERAGE:
        return None
    unmixed = np.concatenate([gains, (rewards - fit(x))[:, None]], axis=1)
    return moved(fit, width, lapack.dtrtri(factor, lower=True)[0].dot(unmixed))
