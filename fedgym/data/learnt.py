"""Which logged rows an agent has learnt, so that none counts twice, or is used to judge it."""

import hashlib
import os
import secrets
import weakref
from pathlib import Path

import numpy as np

from fedgym.core.types import Array

RUN = 64  # single rows may repeat by chance, and so many in a row do not
COLUMNS = 12  # of an observation, which are enough to tell it by
MIXING = np.random.default_rng(0).integers(2**63, size=COLUMNS + 2, dtype=np.uint64) * 2 + 1

_origins: dict[int, list[int]] = {}


def row_ids(n: int, source: object = None, sheet: str | None = None) -> Array:
    """Two numbers [n, 2] that name each row of a file or a frame whatever it holds, or new ones.

    When a file is written again its rows get new first numbers, and keep their second ones.
    """
    origins = [secrets.randbits(62)] * 2
    if isinstance(source, str | os.PathLike) and (path := Path(source).expanduser()).exists():
        names = [repr((path.resolve(), sheet, time)) for time in (path.stat().st_mtime_ns, None)]
        origins = [int(hashlib.sha256(name.encode()).hexdigest()[:15], 16) for name in names]
    elif hasattr(source, "iloc"):
        if id(source) not in _origins:
            weakref.finalize(source, _origins.pop, id(source))
        origins = _origins.setdefault(id(source), origins)
    return np.arange(n, dtype=np.uint64)[:, None] + np.array(origins, np.uint64)


def fingerprints(x: Array, actions: Array, rewards: Array) -> Array:
    """A hash of each row, which survives the rounding of a trip through a file."""
    parts = x[:, :: -(-max(x.shape[1], 1) // COLUMNS)], actions[:, None], rewards[:, None]
    digits = np.hstack(parts, dtype=np.float32, casting="unsafe").view(np.uint32)
    digits += 128
    digits >>= 8
    return np.einsum("ij,ij,j->i", digits, digits, MIXING[: digits.shape[1]])


class LearntRows:
    """A row is known by its id, and a copy of a log by its fingerprints."""

    saved = ("ids", "prints")

    def __init__(self) -> None:
        self.ids = self.prints = np.empty(0, np.uint64)

    def add(self, ids: Array, prints: Array) -> None:
        self.ids, self.prints = np.append(self.ids, ids), np.append(self.prints, prints)

    def overlaps(self, ids: Array, prints: Array) -> bool:
        """Whether some of these rows were learnt. Rows that are merely alike do not count."""
        if not len(self.ids):
            return False
        fewer = min(len(prints), len(self.prints))
        in_any_order = _shared(self.prints, prints) > max(20, 2 / 3 * fewer)
        in_order = _shared(_runs(self.prints), _runs(prints)) > RUN
        return bool(np.isin(ids, self.ids).any() or in_any_order or in_order)


def _shared(old: Array, new: Array) -> int:
    """How many hashes come just once in each. One that repeats in either may do so by chance."""
    first, second = (np.unique(each, return_counts=True) for each in (old, new))
    return len(np.intersect1d(first[0][first[1] == 1], second[0][second[1] == 1]))


def _runs(prints: Array) -> Array:
    """A rolling hash of every `RUN` consecutive rows."""
    for power in range(RUN.bit_length() - 1):
        prints = prints[: -(2**power)] * MIXING[power] + prints[2**power :]
    return prints
