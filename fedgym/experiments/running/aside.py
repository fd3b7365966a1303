"""Keeping a run's onlookers away from the global random streams, on which SB3 trains."""

import random
import sys
from collections.abc import Callable
from functools import partial

import numpy as np


class Aside:
    """Inside it, Python's, NumPy's and torch's global streams are its own, which carry on."""

    def __init__(self) -> None:
        self._resume = _bookmarks()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        waiting, self._resume = self._resume, _bookmarks()
        for resume in waiting:
            resume()


def _bookmarks() -> list[Callable[[], object]]:
    """Calls that put each stream back to where it is now."""
    marks: list[Callable[[], object]] = [
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state(legacy=False)),  # noqa: NPY002
    ]
    if torch := sys.modules.get("torch"):
        marks.append(partial(torch.set_rng_state, torch.get_rng_state()))
    return marks
