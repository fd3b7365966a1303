"""Sites that differ: θ_m = θ + δ_m, with the class's ridge on θ and a ridge λ on each δ_m.

With A_m and b_m a site's sums, and K_m = λ·(A_m + λI)⁻¹:

    P = ridge·I + Σ K_m A_m        θ = P⁻¹·Σ K_m b_m
    θ_m = K_m·(θ + b_m/λ)          its covariance is K_m/λ + K_m P⁻¹ K_m

A large λ shares everything, and a small one nothing.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from fedgym.agents.federation.link import Site
from fedgym.agents.functions.base import Model
from fedgym.agents.functions.least_squares import Ellipsoid, Weights
from fedgym.agents.functions.tabular import Table
from fedgym.core.checks import Array

ALIKE = 1e6  # the λ that stands for sharing everything


class Spectrum(NamedTuple):
    """A = basisᵀ·diag(values)·basis. A table's A is diagonal, and has no basis."""

    values: Array
    basis: Array | None = None

    @classmethod
    def of(cls, gram: Array) -> Self:
        """A site seldom has as many rows as features, so only its rank is worked on."""
        factor, order, rank, _ = lapack.dpstrf(gram)
        rows = np.triu(factor[:rank])[:, np.argsort(order)]
        values, turn = np.linalg.eigh(rows @ rows.T)
        kept = values > 1e-12 * values.max(initial=0)
        return cls(values[kept], (turn.T @ rows)[kept] / np.sqrt(values[kept])[:, None])

    def kept(self, strength: float, vectors: Array) -> Array:
        """vectors·K."""
        lost = self.values / (self.values + strength)
        if self.basis is None:
            return vectors * (1 - lost)
        return vectors - (vectors @ self.basis.T * lost) @ self.basis


class Hierarchy:
    """One head's fit for all sites, in features that are multiplied by any `whitening`."""

    def __init__(
        self,
        spectra: Mapping[Site, Spectrum],
        ridge: float,
        strength: float,
        whitening: Array | None,
    ) -> None:
        self.spectra, self.ridge, self.strength = spectra, ridge, strength
        self.whitening = whitening
        weights = [s.values * strength / (s.values + strength) for s in spectra.values()]
        bases = [each.basis for each in spectra.values() if each.basis is not None]
        self.tabular = not bases
        if self.tabular:  # a root of P⁻¹, or its diagonal
            self.root = (ridge + np.sum(weights, axis=0)) ** -0.5
        else:
            rows = np.vstack(bases) * np.sqrt(np.concatenate(weights))[:, None]
            self.root = Ellipsoid.of(rows.T @ rows, ridge).root

    def fit(self, moments: Mapping[Site, Array], site: Site | None) -> Model:
        return (Table if self.tabular else Weights)(self.theta(moments, site))

    def theta(self, moments: Mapping[Site, Array], site: Site | None) -> Array:
        """A site that has no data gets the shared part."""
        theta = self._shared(moments)[0]
        if site is not None and site in self.spectra:
            own = theta + self._white(moments[site]) / self.strength
            theta = self.spectra[site].kept(self.strength, own)
        return self._plain(theta)

    def width(self, site: Site | None) -> Model:
        own = None if site is None else self.spectra.get(site)

        def kept(vectors: Array) -> Array:
            return vectors if own is None else own.kept(self.strength, vectors)

        if self.tabular:
            return Table(
                np.sqrt(kept(np.ones(len(self.root))) / self.strength + kept(self.root) ** 2)
            )
        spread = kept(self.root.T)
        covariance = kept(np.eye(len(spread))) / self.strength + spread.T @ spread
        return Ellipsoid(self._plain(Ellipsoid.around(covariance).root))

    def evidence(self, moments: Mapping[Site, Array]) -> tuple[float, float]:
        """How much of Σ targets² it explains, and the log of the volume that it spends on that."""
        theta, pull = self._shared(moments)
        explained = float(theta @ pull)
        lengths = self.root if self.tabular else self.root.diagonal()
        volume = -float(np.log(self.ridge * lengths**2).sum())
        for site, (values, basis) in self.spectra.items():
            along = moments[site] if basis is None else basis @ self._white(moments[site])
            explained += float(np.sum(along**2 / (values + self.strength)))
            volume += float(np.log1p(values / self.strength).sum())
        return explained, volume

    def _white(self, moment: Array) -> Array:
        return moment if self.whitening is None else moment @ self.whitening

    def _plain(self, weights: Array) -> Array:
        return weights if self.whitening is None else self.whitening @ weights

    def _shared(self, moments: Mapping[Site, Array]) -> tuple[Array, Array]:
        """θ, and P·θ."""
        parts = [s.kept(self.strength, self._white(moments[m])) for m, s in self.spectra.items()]
        pull = np.sum(parts, axis=0)
        return self.root**2 * pull if self.tabular else self.root @ (pull @ self.root), pull
