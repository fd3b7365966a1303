"""What the server sends back: fitted functions and their widths, and no records."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgym.agents.federation.traffic import Record
from fedgym.agents.fitted.layout import Scaling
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
    actions, top = highest(scores, legal)
    tied = scores >= lowest_tie(top)
    if legal is not None:
        tied &= legal
    if np.count_nonzero(tied) == len(scores) and np.isfinite(top).all():
        return actions
    ranks = tied.cumsum(axis=1)
    if not ranks[:, -1].all():
        raise ValueError(
            f"a function class must give finite values and widths, got {np.ravel(top)}"
        )
    return (ranks > (uniforms * ranks[:, -1]).astype(int)[:, None]).argmax(axis=1)


def best_action(scores: Array, legal: Array | None, uniform: float) -> int:
    """`best_actions` for one row [1, A], where a clear winner takes just two searches."""
    if legal is not None:
        scores = np.where(legal, scores, -np.inf)
    action = int(scores.argmax())
    top, scores[0, action] = scores.item(action), -np.inf
    runner_up, scores[0, action] = scores.item(scores.argmax()), top
    if runner_up < lowest_tie(top):
        return action
    return best_actions(scores, None, np.array([uniform])).item()


def highest(scores: Array, legal: Array | None) -> tuple[Array, Array]:
    """Each row's first best legal action [n], and its score [n, 1]."""
    if legal is not None:
        scores = np.where(legal, scores, -np.inf)
    actions = scores.argmax(axis=1)
    return actions, scores[np.arange(len(scores)), actions][:, None]


def lowest_tie(top: Any) -> Any:
    """The least score that counts as equal to `top`."""
    return top - TOLERANCE * (abs(top) + 1e-5)
