"""The best legal action, where near-equal scores count as equal."""

import math
from typing import TypeVar

import numpy as np

from fedgym.core.types import Array

TOLERANCE = 1e-9  # matrix products round differently by shape

Score = TypeVar("Score", float, Array)


def tied_for_best(scores: Array, legal: Array | None) -> Array:
    """Which actions [n, A] are the best of their row."""
    top = highest(scores, legal)
    if np.count_nonzero(np.isfinite(top)) < len(top):
        raise ValueError(
            "a function class must give finite values and widths, and an exploration rule finite "
            f"scores, got {top[~np.isfinite(top)][0]}"
        )
    tied = scores >= lowest_tie(top)
    return tied if legal is None else tied & legal


def best_actions(scores: Array, legal: Array | None, uniforms: Array) -> Array:
    """argmax of each row of `scores` [n, A]. Its uniform number picks among ties."""
    if len(scores) == 1 and (winner := _clear_winner(scores, legal)) is not None:
        return np.array([winner])
    tied = tied_for_best(scores, legal)
    if np.count_nonzero(tied) == len(scores):
        return tied.argmax(axis=1)
    ranks = tied.cumsum(axis=1)
    return (ranks > (uniforms * ranks[:, -1]).astype(int)[:, None]).argmax(axis=1)


def _clear_winner(scores: Array, legal: Array | None) -> int | None:
    """For the one row of a single step, two searches nearly always settle it."""
    row = scores[0].copy() if legal is None else np.where(legal[0], scores[0], -np.inf)
    action = int(row.argmax())
    top, row[action] = row.item(action), -math.inf
    return action if row.item(row.argmax()) < lowest_tie(top) else None


def highest(scores: Array, legal: Array | None) -> Array:
    """Each row's highest score [n, 1] among its legal actions."""
    if legal is not None:
        scores = np.where(legal, scores, -np.inf)
    return scores[np.arange(len(scores)), scores.argmax(axis=1)][:, None]


def lowest_tie(top: Score) -> Score:
    """The least score that counts as equal to `top`."""
    return top - TOLERANCE * (abs(top) + 1e-5)
