"""Each site's data, kept apart, and the hierarchical regression on them."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from fedgym.agents.federation.link import Site
from fedgym.agents.fitted.data import Transitions, concatenated
from fedgym.agents.fitted.hierarchy import ALIKE, Hierarchy, Spectrum
from fedgym.agents.fitted.memory import Memory, Rows
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.regression import OnRows, OnSums, Regression
from fedgym.agents.functions.base import Model, Oracle
from fedgym.agents.functions.least_squares import Ellipsoid
from fedgym.core.checks import Array
from fedgym.core.codec import Tree
from fedgym.core.types import Reals


def _whitening(pooled: Memory, draft: Policy) -> Array:
    """It makes the features uncorrelated, so that λ depends on neither their units nor origin."""
    regression, d = cast(OnRows | OnSums, pooled.regression(draft)), pooled.space.n_features
    grams = map(regression.gram, np.flatnonzero(regression.samples).tolist())
    ridge = regression.functions.ridge * regression.functions.units
    root = Ellipsoid.of(sum(grams, np.zeros((d, d))), ridge).root
    return root * math.sqrt(sum(regression.samples) / d)


class OnSites(Regression):
    """The fit for one site, from each site's own regression.

    Args:
        known: Work that stays true while a head's data and the units do.
    """

    def __init__(self, memory: "Sited", draft: Policy, known: dict[object, Tree]) -> None:
        self.memory, self.known, space = memory, known, memory.space
        self.parts = {
            site: cast(OnRows | OnSums, own.regression(draft)) for site, own in memory.sites.items()
        }
        self.whitening = _whitening(memory.pooled, draft) if space.relative else None
        self.key = id(draft.scaling), self.whitening is not None and self.whitening.tobytes()
        self.functions = copy.copy(space.functions)  # with the ridge on θ + δ_m together
        self.functions.ridge = 1 / (1 / space.functions.ridge + 1 / memory.strength)
        self.space, self.settled = space, None
        self.samples = tuple(
            np.sum([part.samples for part in self.parts.values()], axis=0).tolist()
        )

    def hierarchy(self, head: int, strength: float) -> Hierarchy:
        def spectrum(part: OnRows | OnSums) -> Spectrum:
            gram, white = part.gram(head), self.whitening
            if gram.ndim == 1:
                return Spectrum(gram)
            return Spectrum.of(gram if white is None else white.T @ gram @ white)

        def made() -> Hierarchy:
            spectra = {
                site: self._cached(
                    (head, site), part.samples[head], functools.partial(spectrum, part)
                )
                for site, part in self.parts.items()
                if part.samples[head]
            }
            return Hierarchy(spectra, self.space.functions.ridge, strength, self.whitening)

        slot = "shared" if strength == ALIKE else "personal", head
        return self._cached(slot, (self.samples[head], strength), made)

    def _cached(self, slot: object, stamp: object, make: Callable[[], Tree]) -> Tree:
        if self.known.get(slot, (None,))[0] != (stamp, self.key):
            self.known[slot] = (stamp, self.key), make()
        return self.known[slot][1]

    def _oracle(self, head: int) -> tuple[Oracle, Model]:
        hierarchy, site = self.hierarchy(head, self.memory.strength), self.memory.site
        return lambda moments, _: hierarchy.fit(cast(Mapping, moments), site), hierarchy.width(site)

    def targets(self, future: Reals) -> Sequence[Tree]:
        """For each head, each site's Σ φ·target."""
        moments = {
            m: p.moments(own)
            for (m, p), own in zip(self.parts.items(), self._split(future), strict=True)
        }
        return [
            {site: own[head] for site, own in moments.items()} for head in range(len(self.samples))
        ]

    def squares(self, future: Reals) -> float:
        pairs = zip(self.parts.values(), self._split(future), strict=True)
        return sum(part.squares(own) for part, own in pairs)

    def _split(self, future: Reals) -> Sequence[Reals]:
        if not isinstance(future, np.ndarray):
            return [future] * len(self.parts)
        return np.split(
            future, np.cumsum([len(own.rows.step) for own in self.memory.sites.values()])[:-1]
        )


class Sited(Rows):
    """All the sites' data, as seen for one of them. Every row is backed up with that site's V."""

    def __init__(
        self, pooled: Memory, sites: Mapping[Site, Memory], site: Site | None, strength: float,
        known: dict[object, Tree],
    ) -> None:  # fmt: skip
        super().__init__(pooled.space)
        self.pooled, self.sites = pooled, sites
        self.site, self.strength, self.known = site, strength, known

    @functools.cached_property
    def rows(self) -> Transitions:
        return concatenated([own.rows for own in self.sites.values()])

    def by_step(self) -> list[Memory]:
        split = {site: own.by_step() for site, own in self.sites.items()}
        return [
            Sited(
                pooled,
                {m: own[h] for m, own in split.items()},
                self.site,
                self.strength,
                self.known.setdefault(("step", h), {}),
            )
            for h, pooled in enumerate(self.pooled.by_step())
        ]

    def regression(self, draft: Policy, settled: Stage | None = None) -> OnSites:
        return OnSites(self, draft, self.known)
