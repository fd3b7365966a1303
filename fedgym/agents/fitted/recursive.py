"""Recursive least squares: a large bandit model takes in new rows at D² each, and not D³."""

import numpy as np
from scipy.linalg import lapack

from fedgym.agents.fitted.data import Data, Transitions
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.base import Fit, Model
from fedgym.agents.functions.least_squares import Ellipsoid, Weights
from fedgym.agents.functions.shrunk import Shrunk
from fedgym.core.checks import Array

LARGE = 100  # features, below which fitting anew is quicker
MOST_LEVERAGE = 300  # a row with a greater width² would cost the subtraction too many digits


def updated(space: FunctionSpace, stage: Stage, fresh: Data | None, draft: Policy) -> Stage:
    """`stage` with the fresh rows of every head that can take them. The others need a new fit."""
    suits = (
        space.n_features >= LARGE
        and space.functions.takes_units
        and space.functions.learns_from_sums
    )
    if not (suits and isinstance(fresh, Transitions) and len(fresh.step) == fresh.samples):
        return stage
    if len(fresh.step) > space.n_features * space.layout.heads:
        return stage
    features = space.features(space.layout.inputs_of(fresh.played, fresh.action), draft.scaling)
    rewards = fresh.reward - (draft.offset or 0)
    fits, widths, samples = list(stage.fits), list(stage.widths), list(stage.samples)
    heads = fresh.action % space.layout.heads
    for head in set(heads.tolist()):
        rows = heads == head
        if found := _taken_in(fits[head], widths[head], features[rows], rewards[rows]):
            fits[head], widths[head] = found
            samples[head] += np.count_nonzero(rows)
    return Stage(tuple(fits), tuple(widths), tuple(samples))


def moved(fit: Fit, width: Ellipsoid | Shrunk, moves: Array) -> tuple[Weights, Shrunk]:
    """θ ← θ + Σ step·v and A⁻¹ ← A⁻¹ − Σ vvᵀ."""
    theta = getattr(fit, "theta", 0) + moves[:, -1] @ moves[:, :-1]
    return Weights(theta), Shrunk.of(width).extended(moves)


def _taken_in(fit: Fit, width: Model, x: Array, rewards: Array) -> tuple[Weights, Shrunk] | None:
    """With LLᵀ = I + XA⁻¹Xᵀ, the vectors are L⁻¹XA⁻¹ and the steps are L⁻¹(r − Xθ)."""
    if not (isinstance(width, Shrunk) or (type(width) is Ellipsoid and width.is_well_rounded)):
        return None
    width = Shrunk.of(width)
    # A new fit after at most D rows also clears whatever rounding has built up.
    if len(width.moves) + len(x) > x.shape[1] or width.squares_at_base(x).max() > MOST_LEVERAGE:
        return None
    gains = width.times(x)
    factor, failed = lapack.dpotrf(gains @ x.T + np.eye(len(x)), lower=True)
    if failed:
        return None
    moves = lapack.dtrtrs(factor, np.column_stack([gains, rewards - fit(x)]), lower=True)[0]
    return moved(fit, width, moves)
