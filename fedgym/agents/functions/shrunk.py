"""An ellipsoid that new rows have shrunk, without a new factorisation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from fedgym.agents.federation.traffic import Record
from fedgym.agents.functions.least_squares import Ellipsoid
from fedgym.core.checks import Array
from fedgym.core.codec import stored_as


@stored_as("Shrunk")
@dataclass(frozen=True, eq=False)
class Shrunk(Record):
    """‖φ‖ in A⁻¹ = base·baseᵀ − Σ vvᵀ, with a vector v for each row since `base` was made.

    Attributes:
        base: A root [D, D], or just its diagonal [D].
        moves: A row [v, step] for each: the fit θ moved by step·v.
    """

    base: Array
    moves: Array

    @classmethod
    def of(cls, width: "Ellipsoid | Shrunk") -> "Shrunk":
        if isinstance(width, Shrunk):
            return width
        root = width.root
        diagonal = np.count_nonzero(root) == np.count_nonzero(root.diagonal())
        return cls(root.diagonal().copy() if diagonal else root, np.empty((0, len(root) + 1)))

    @property
    def vectors(self) -> Array:
        return self.moves[:, :-1]

    def __call__(self, features: Array) -> Array:
        whole, less = self.by_base(features), features @ self.vectors.T
        return np.sqrt(np.maximum(np.vecdot(whole, whole) - np.vecdot(less, less), 0))

    def by_base(self, features: Array) -> Array:
        return features * self.base if self.base.ndim == 1 else features @ self.base

    def times(self, features: Array) -> Array:
        """φ·A⁻¹ for each row."""
        whole = self.by_base(features)
        whole = whole * self.base if self.base.ndim == 1 else whole @ self.base.T
        return whole - features @ self.vectors.T @ self.vectors

    def extended(self, moves: Array) -> "Shrunk":
        """Versions share their rows: the newest has spare room behind its own to write into."""
        n, total = len(self.moves), len(self.moves) + len(moves)
        room = vars(self).pop("_room", None)
        if room is None or len(room) < total:
            room = np.empty((2 * total, moves.shape[1]))
            room[:n] = self.moves
        room[n:total] = moves
        longer = Shrunk(self.base, room[:total])
        vars(longer)["_room"] = room
        return longer

    @cached_property
    def folded(self) -> Ellipsoid:
        """The same width, with the root that a factorisation would give."""
        inverse = self.times(np.eye(len(self.base)))
        factor, failed = lapack.dpotrf(inverse[::-1, ::-1], lower=True)
        if not failed:
            return Ellipsoid(factor[::-1, ::-1].copy())
        spectrum, basis = np.linalg.eigh(inverse)
        return Ellipsoid(basis * np.sqrt(spectrum.clip(0)))


def folded(width: object) -> object:
    """An ellipsoid, for what needs its root. Any other width stays as it is."""
    return width.folded if isinstance(width, Shrunk) else width
