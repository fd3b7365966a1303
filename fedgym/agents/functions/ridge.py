"""Ridge regression: with A = Σ φφᵀ + ridge·I, the fit is θ = A⁻¹·Σ φy and the width ‖φ‖ in A⁻¹."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.linalg import bandwidth, blas, lapack
from scipy.sparse import csr_array

from fedgym.agents.functions.base import Fit, Function
from fedgym.core.records import Packed, Record, stored_as
from fedgym.core.types import Array, Unchecked

SMALL_PRODUCT = 10**6  # multiplications, up to which a general product is the quickest
MOST_LEVERAGE = 300  # a row with a greater width² would cost a subtraction too many digits

identity = lru_cache(16)(np.identity)


@stored_as("Weights")
@dataclass(frozen=True, eq=False)
class Weights(Record):
    """f(φ) = θ·φ."""

    theta: Array

    def __call__(self, features: Array) -> Array:
        return features.dot(self.theta)


@stored_as("Ellipsoid")
@dataclass(frozen=True, eq=False)
class Ellipsoid(Record):
    """‖φ‖ in A⁻¹ = root·rootᵀ. As a plain length it cannot go negative."""

    root: Array

    @classmethod
    def of(cls, gram: Array, ridge: float | Array) -> Self:
        matrix = gram.copy()
        matrix.ravel()[:: len(gram) + 1] += ridge
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not failed:  # transposed, it is in row order, which small products take quickest
            return cls(_inverted(factor).T)
        # Beside huge, nearly collinear features, rounding swallows the ridge.
        scale = np.sqrt(np.broadcast_to(ridge, len(gram)))[:, None]
        spectrum, basis = np.linalg.eigh(gram / scale / scale.T)
        return cls(basis / np.sqrt(spectrum.clip(0) + 1) / scale)

    @classmethod
    def around(cls, inverse: Array) -> Self:
        """From A⁻¹ itself, with the root that a factorisation of A would give."""
        factor, failed = lapack.dpotrf(inverse[::-1, ::-1], lower=True)
        if not failed:
            return cls(factor[::-1, ::-1].copy())
        spectrum, basis = np.linalg.eigh(inverse)
        return cls(basis * np.sqrt(spectrum.clip(0)))

    @cached_property
    def bands(self) -> tuple[int, int]:
        """How many diagonals of the root, below and above the main one, are not all 0."""
        return bandwidth(self.root)

    @property
    def dense(self) -> Self:
        return self

    def __call__(self, features: Array) -> Array:
        return _lengths(self.spread(features))

    def spread(self, features: Array) -> Array:
        """Times a standard normal vector, it is a draw of the fit's error at each row."""
        if (sparse := _if_sparse(features)) is not None:
            return sparse @ self.root
        if len(features) * self.root.size > SMALL_PRODUCT and not self.bands[0]:
            return _times_triangle(features, self.root)
        return features.dot(self.root)

    def solve(self, moment: Array) -> Weights:
        return Weights(self.root.dot(moment.dot(self.root)))

    def log_ratio(self, gram: Array) -> float:
        """log det(A + gram)/det(A), with no determinant that could overflow."""
        grown = np.eye(len(gram)) + self.root.T @ gram @ self.root
        # Beside a huge entry the 1s round away, and the ratio is at least that entry.
        return max(np.linalg.slogdet(grown).logabsdet, math.log(grown.diagonal().max()))

    def packed(self) -> dict[str, object]:
        """In single precision, where that keeps every width to three digits."""
        root, (below, above) = self.root, self.bands
        if below:
            return {"root": root}
        single = (root.diagonal() >= 1e-4 * _lengths(root)).all()
        single = single and root.diagonal().min() > 1e-30 and root.diagonal().max() < 1e30
        form = "upper" if above else "diagonal"
        return {"root": Packed.of(root, form, np.float32 if single else None)}  # type: ignore[arg-type]


@stored_as("LowRank")
@dataclass(frozen=True, eq=False)
class LowRank(Record):
    """‖φ‖ in A⁻¹ = base·baseᵀ − Σ vvᵀ, with a vector v for each row since `base` was made.

    Attributes:
        base: An upper triangular root [D, D], or a number that stands for a multiple of I.
    """

    base: Array
    vectors: Array

    @classmethod
    def of(cls, width: Ellipsoid) -> "LowRank":
        root = width.root
        is_ball = width.bands == (0, 0) and not np.ptp(root.diagonal())
        return cls(np.array(root[0, 0]) if is_ball else root, np.empty((0, len(root))))

    @cached_property
    def dense(self) -> Ellipsoid:
        return Ellipsoid.around(self.solve(np.eye(self.vectors.shape[1]))[0])

    @cached_property
    def _columns(self) -> Array:
        return self.vectors.T.copy()

    def __call__(self, features: Array) -> Array:
        if (sparse := _if_sparse(features)) is not None:
            whole = sparse @ self.base if self.base.ndim else self._times_base(features)
            less = sparse @ self._columns
        else:
            whole, less = self._times_base(features), _times(features, self.vectors.T)
        return np.sqrt(np.maximum(np.vecdot(whole, whole) - np.vecdot(less, less), 0))

    def packed(self) -> dict[str, object]:
        """As a dense root with no vectors, which is never larger."""
        d = self.vectors.shape[1]
        base = Packed(lambda: self.dense.root, (d, d), "upper", np.dtype(np.float64))
        return {"base": base, "vectors": self.vectors[:0]}

    def solve(self, features: Array) -> tuple[Array, Array]:
        """For each row φ·A⁻¹, and φ·base·baseᵀ, which it was before the vectors."""
        before = self._times_base(self._times_base(features), turned=True)
        return before - _times(_times(features, self.vectors.T), self.vectors), before

    def extended(self, vectors: Array) -> "LowRank":
        """Versions share their vectors: the newest has spare room behind its own to write into."""
        n, total = len(self.vectors), len(self.vectors) + len(vectors)
        room = vars(self).pop("_room", None)
        if room is None or len(room) < total:
            room = np.empty((2 * total, vectors.shape[1]))
            room[:n] = self.vectors
        room[n:total] = vectors
        longer = LowRank(self.base, room[:total])
        vars(longer)["_room"] = room
        return longer

    def _times_base(self, rows: Array, turned: bool = False) -> Array:
        if not self.base.ndim:
            return rows * self.base.item()
        return _times_triangle(rows, self.base, turned)


def low_rank_update(
    fit: Fit, width: Function, x: Array, y: Array
) -> tuple[Weights, LowRank] | None:
    """The ridge fit with k more rows, at k·D² and not D³; None if a new fit would be better.

    With LLᵀ = I + xA⁻¹xᵀ and v = L⁻¹xA⁻¹, A⁻¹ loses vᵀv and θ gains vᵀL⁻¹(y − xθ).
    """
    if isinstance(width, Ellipsoid) and not width.bands[0]:
        width = LowRank.of(width)
    if not isinstance(width, LowRank) or len(width.vectors) + len(x) > x.shape[1]:
        return None
    gains, at_base = width.solve(x)
    factor, failed = lapack.dpotrf(gains.dot(x.T) + identity(len(x)), lower=True)
    if failed or max(np.vecdot(at_base, x).tolist()) > MOST_LEVERAGE:
        return None
    unmixing = lapack.dtrtri(factor, lower=True)[0]
    vectors, steps = unmixing.dot(gains), unmixing.dot(y - fit(x))
    return Weights(getattr(fit, "theta", 0) + steps.dot(vectors)), width.extended(vectors)


def dense_update(
    fit: Fit, width: Ellipsoid | LowRank, x: Array, y: Array
) -> tuple[Weights, Ellipsoid]:
    """The same at D³, in the coordinates in which A is I, so that no digits are lost."""
    root = width.dense.root
    grown = Ellipsoid(root @ Ellipsoid.of(gram_of(x @ root, np.ones(len(x))), 1.0).root)
    return Weights(getattr(fit, "theta", 0) + grown.solve((y - fit(x)).dot(x)).theta), grown


def gram_of(features: Array, counts: Array) -> Array:
    weighted = features * np.sqrt(counts)[:, None] if np.count_nonzero(counts != 1) else features
    # NumPy has a shortcut for an array times its own transpose, which is slower for few rows.
    return weighted.T.dot(weighted.copy() if len(weighted) < 64 else weighted)


def _if_sparse(rows: Array) -> Unchecked:
    """Many rows of hashed features are mostly 0, and are multiplied far quicker as such."""
    n, d = rows.shape
    if n < 8 or d < 1000 or 10 * np.count_nonzero(rows[0]) > d:
        return None
    places = np.flatnonzero(rows != 0)
    starts = places.searchsorted(d * np.arange(n + 1))
    return csr_array((rows.ravel()[places], places % d, starts), shape=(n, d))


def _times(rows: Array, matrix: Array) -> Array:
    """A few rows are quicker one by one, since BLAS copies a large matrix for a full product."""
    one_by_one = 1 < len(rows) < 7 and matrix.size > 2**15
    return (rows[:, None] @ matrix)[:, 0] if one_by_one else rows @ matrix


def _times_triangle(rows: Array, upper: Array, turned: bool = False) -> Array:
    """rows·upper, or rows·upperᵀ, with half the work of a full product."""
    if len(rows) * upper.size <= SMALL_PRODUCT:
        return rows.dot(upper.T if turned else upper)
    return blas.dtrmm(1.0, upper.T, rows.T, lower=True, trans_a=turned).T


def _inverted(lower: Array) -> Array:
    """The inverse of a triangle, which it may overwrite. By halves is three times as quick."""
    if (half := len(lower) // 2) < 48:
        return blas.dtrsm(1.0, lower, identity(len(lower)).T, side=1, lower=True)
    lower[:half, :half] = top = _inverted(lower[:half, :half])
    lower[half:, half:] = bottom = _inverted(lower[half:, half:])
    corner = blas.dtrmm(-1.0, bottom, lower[half:, :half], lower=True)
    lower[half:, :half] = blas.dtrmm(1.0, top, corner, side=1, lower=True, overwrite_b=True)
    return lower


def _lengths(rows: Array) -> Array:
    if len(rows) > 500 and rows.shape[1] < 32:  # `vecdot` makes a BLAS call for each row
        return np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return np.sqrt(np.vecdot(rows, rows))
