"""Ridge regression on fixed features, and its confidence ellipsoid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import bandwidth, blas, lapack

from fedgym.agents.federation.traffic import Record
from fedgym.agents.functions.base import (
    Complexity,
    Defaults,
    Domain,
    FunctionClass,
    Model,
    Oracle,
    parametric,
)
from fedgym.core.checks import Array
from fedgym.core.codec import stored_as

FEW_PARAMETERS = 150
LARGE = 100  # features, from which products cost more than the calls to make them
SMALL_PRODUCT = 10**6  # multiplications, up to which a general product is the quickest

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
    """‖φ‖ in (Σ + ridge·I)⁻¹ = root·rootᵀ. As a plain length it cannot go negative."""

    root: Array

    @classmethod
    def of(cls, gram: Array, ridge: float | Array) -> "Ellipsoid":
        matrix = gram.copy()
        matrix.ravel()[:: len(gram) + 1] += ridge
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not failed:  # transposed, it is in row order, which small products take quickest
            found = cls(_inverted(factor).T)
            vars(found)["is_triangular"] = True  # which need not be looked for
            return found
        # Beside huge, nearly collinear features, rounding swallows the ridge.
        scale = np.sqrt(np.broadcast_to(ridge, len(gram)))[:, None]
        spectrum, basis = np.linalg.eigh(gram / scale / scale.T)
        return cls(basis / np.sqrt(spectrum.clip(0) + 1) / scale)

    @classmethod
    def around(cls, inverse: Array) -> "Ellipsoid":
        """From A⁻¹ itself, with the root that a factorisation of A would give."""
        factor, failed = lapack.dpotrf(inverse[::-1, ::-1], lower=True)
        if not failed:
            return cls(factor[::-1, ::-1].copy())
        spectrum, basis = np.linalg.eigh(inverse)
        return cls(basis * np.sqrt(spectrum.clip(0)))

    @cached_property
    def is_well_rounded(self) -> bool:
        """Whether single precision keeps its widths to three digits, in any units."""
        if not self.is_triangular:
            return False
        diagonal, entries = self.root.diagonal(), self.root.ravel()
        longest = math.sqrt(entries.dot(entries))  # a quick bound on the length of any row
        if diagonal.item(diagonal.argmin()) >= 1e-4 * longest:
            return True
        return bool((diagonal >= 1e-4 * _lengths(self.root)).all())

    @cached_property
    def is_triangular(self) -> bool:
        return bandwidth(self.root)[0] == 0

    @cached_property
    def is_ball(self) -> bool:
        return np.array_equal(self.root, self.root[0, 0] * np.eye(len(self.root)))

    @cached_property
    def _norm(self) -> float:
        return float(np.linalg.norm(self.root))

    @cached_property
    def _single(self) -> Array:
        return self.root.astype(np.float32)

    def __call__(self, features: Array) -> Array:
        return _lengths(self.spread(features))

    def spread(self, features: Array) -> Array:
        """Times a standard normal vector, it is a draw of the fit's error at each row."""
        if len(features) * self.root.size > SMALL_PRODUCT and self.is_triangular:
            return times_triangle(features, self.root)
        return features.dot(self.root)

    def ceiling(self, features: Array) -> Array:
        """At least the width, for less work: D products a row, or D² in single precision."""
        crude = _lengths(features) * self._norm
        if len(self.root) < LARGE or not self.is_triangular:
            return crude
        with np.errstate(all="ignore"):  # what overflows gets the crude bound
            spread = times_triangle(features.astype(np.float32), self._single)
            rounding = 2 * len(self.root) * np.finfo(np.float32).eps * crude
            return np.fmin(_lengths(spread) + rounding, crude)

    def solve(self, moment: Array) -> Weights:
        return Weights(self.root.dot(moment.dot(self.root)))

    def log_ratio(self, gram: Array) -> float:
        """log det(A + gram)/det(A), with no determinant that could overflow."""
        grown = np.eye(len(gram)) + self.root.T @ gram @ self.root
        # Beside a huge entry the 1s round away, and the ratio is at least that entry.
        return max(np.linalg.slogdet(grown).logabsdet, math.log(grown.diagonal().max()))


def times_triangle(rows: Array, upper: Array, turned: bool = False) -> Array:
    """rows·upper, or rows·upperᵀ, with half the work of a full product."""
    if len(rows) * upper.size <= SMALL_PRODUCT:
        return rows.dot(upper.T if turned else upper)
    multiply = blas.strmm if rows.dtype == upper.dtype == np.float32 else blas.dtrmm
    return multiply(1.0, upper.T, rows.T, lower=True, trans_a=turned).T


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


def gram_of(features: Array, counts: Array) -> Array:
    weighted = features * np.sqrt(counts)[:, None] if np.count_nonzero(counts != 1) else features
    # NumPy has a shortcut for an array times its own transpose, which is slower for few rows.
    return weighted.T.dot(weighted.copy() if len(weighted) < 64 else weighted)


def default_alpha(domain: Domain, n_features: int) -> float:
    """About where fewer messages begin to cost regret. A large model is dear to send."""
    if n_features * domain.heads > FEW_PARAMETERS or domain.discounted:
        return 1.0
    if domain.defaults == 1:
        return 1 / domain.n_agents
    return min(0.65, (8 if domain.horizon == 1 else 2) / domain.n_agents)


class LeastSquares(FunctionClass):
    """A class whose data enter only through Σ φφᵀ and Σ φy. Write `features` to add one."""

    portable = True
    learns_from_sums = True
    shifts = takes_units = True
    shortcuts = FunctionClass.shortcuts | {"oracle": ("fit", "width")}
    sweeps = 40
    degree = 1  # features grow as this power of the input
    norm: float | None = None  # the bound B on ‖θ‖, which only the theorems use

    def solver(self, gram: Array) -> tuple[Callable[[Array], Model], Model]:
        """The map from Σ φy to the fit, and the width."""
        ellipsoid = Ellipsoid.of(gram, self.ridge * self.units)
        return ellipsoid.solve, ellipsoid

    def oracle(self, features: Array, counts: Array) -> tuple[Oracle, Model]:
        solve, width = self.solver(gram_of(features, counts))
        return lambda targets, _: solve((counts * targets) @ features), width

    def fit(self, features: Array, targets: Array, counts: Array) -> Model:
        return LeastSquares.oracle(self, features, counts)[0](targets, None)

    def width(self, features: Array, counts: Array) -> Model:
        return self.solver(gram_of(features, counts))[1]

    @property
    def has_constant(self) -> bool:
        """Whether it is known to hold the constant functions."""
        return False

    def model_size(self) -> int:
        return self.n_features() ** 2

    def defaults(self) -> Defaults:
        domain = self.domain
        alpha = default_alpha(domain, self.n_features())
        if domain.horizon > 1:
            return Defaults(alpha, beta=0.5, ridge=0.01)
        return Defaults(alpha, beta=0.25, ridge=0.1 * domain.input_norm ** (2 * self.degree))

    def parametric(self, feature_norm: float, gamma: float) -> Complexity:
        d = self.n_features() * self.domain.heads
        norm = self.norm or self.domain.horizon * math.sqrt(d)
        return parametric(d, norm, feature_norm, self.ridge, gamma)
