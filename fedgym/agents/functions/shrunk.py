"""An ellipsoid that new rows have shrunk, without a new factorisation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedgym.agents.federation.traffic import Record
from fedgym.agents.functions.least_squares import Ellipsoid, times_triangle
from fedgym.core.checks import Array
from fedgym.core.codec import stored_as


@stored_as("Shrunk")
@dataclass(frozen=True, eq=False)
class Shrunk(Record):
    """‖φ‖ in A⁻¹ = base·baseᵀ − Σ vvᵀ, with a vector v for each row since `base` was made.

    Attributes:
        base: An upper triangular root [D, D], or a number that stands for a multiple of I.
        moves: A row [v, step] for each: the fit θ moved by step·v.
    """

    base: Array
    moves: Array

    @classmethod
    def of(cls, width: "Ellipsoid | Shrunk") -> "Shrunk":
        if isinstance(width, Shrunk):
            return width
        root = width.root
        return cls(np.array(root[0, 0]) if width.is_ball else root, np.empty((0, len(root) + 1)))

    @property
    def n_features(self) -> int:
        return self.moves.shape[1] - 1

    @property
    def vectors(self) -> Array:
        return self.moves[:, :-1]

    def __call__(self, features: Array) -> Array:
        less = _times(features, self.vectors.T)
        return np.sqrt(np.maximum(self.squares_at_base(features) - np.vecdot(less, less), 0))

    def squares_at_base(self, features: Array) -> Array:
        if not self.base.ndim:
            return np.vecdot(features, features) * self.base.item() ** 2
        whole = times_triangle(features, self.base)
        return np.vecdot(whole, whole)

    def times(self, features: Array) -> tuple[Array, Array]:
        """For each row φ·A⁻¹, and φ·base·baseᵀ, which it was before the moves."""
        if self.base.ndim:
            before = times_triangle(times_triangle(features, self.base), self.base, turned=True)
        else:
            before = features * self.base.item() ** 2
        vectors = self.vectors
        return before - _times(_times(features, vectors.T), vectors), before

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
        return Ellipsoid.around(self.times(np.eye(self.n_features))[0])


def _times(rows: Array, matrix: Array) -> Array:
    """A few rows are quicker one by one, since BLAS copies a large matrix for a full product."""
    one_by_one = 1 < len(rows) < 7 and matrix.size > 2**15
    return (rows[:, None] @ matrix)[:, 0] if one_by_one else rows @ matrix


def folded(width: object) -> object:
    """An ellipsoid, for what needs its root. Any other width stays as it is."""
    return width.folded if isinstance(width, Shrunk) else width
