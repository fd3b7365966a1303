"""What the server sends back: fitted functions and their widths, and no records."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgym.agents.traffic import Record
from fedgym.agents.ucb.layout import Scaling
from fedgym.core.checks import Array
from fedgym.core.codec import storable

TOLERANCE = 1e-9  # matrix products round differently by shape, so near-equal counts as equal


@storable
@dataclass(frozen=True, eq=False)
class Stage(Record):
    """Q_h = fit + β·width, with a fit and a width per head."""

    fits: tuple[Any, ...]
    widths: tuple[Any, ...]
    samples: tuple[float, ...]


@storable
@dataclass(frozen=True, eq=False)
class Policy(Record):
    stages: tuple[Stage, ...]  # one per step; one in all for a bandit or under a discount
    beta: float
    scaling: Scaling | None
    version: int  # how many uploads it rests on

    @functools.cached_property
    def tables(self) -> dict[int, tuple[Array, Array]]:
        """Values and widths at every state, by step, filled as they are asked for."""
        return {}


def best_actions(scores: Array, legal: Array | None, uniforms: Array) -> Array:
    """argmax of each row of `scores` [n, A]. Its uniform number picks among ties."""
    if legal is not None:
        scores = np.where(legal, scores, -np.inf)
    actions = scores.argmax(axis=1)
    if len(scores) == 1:  # a step of a loop: plain floats are quicker
        top = scores.item(actions.item())
    else:
        top = scores[np.arange(len(scores)), actions][:, None]
    tied = scores >= top - TOLERANCE * (abs(top) + 1e-5)
    if np.count_nonzero(tied) == len(scores):
        return actions
    ranks = tied.cumsum(axis=1)
    if not ranks[:, -1].all():
        raise ValueError(
            f"a function class must give finite values and widths, got {np.ravel(top)}"
        )
    return (ranks > (uniforms * ranks[:, -1]).astype(int)[:, None]).argmax(axis=1)
