"""A server that gives each site a model of its own, and learns how much the sites differ.

Site m has the weights θ + δ_m, with a prior precision λ on δ_m: see functions/shared_ridge.py.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from fedgym.agents.functions import Tabular
from fedgym.agents.functions.base import Fit
from fedgym.agents.functions.ridge import Ellipsoid
from fedgym.agents.functions.shared_ridge import SharedRidge, SharedTable, factor_of
from fedgym.agents.lsvi.buffers import ReplayBuffer
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.model import Model, QFunction, Units
from fedgym.agents.lsvi.normalisation import RewardScale, has_grown
from fedgym.agents.lsvi.regression import Design, Regression, RowDesign
from fedgym.agents.lsvi.scores import QScores
from fedgym.agents.lsvi.statistics import Statistics, Transitions
from fedgym.agents.lsvi.value_iteration import Backup, backward_pass, value_iteration
from fedgym.agents.lsvi.watch import WatchfulServer
from fedgym.core.threads import one_thread
from fedgym.core.types import Array, Reals, Tree
from fedgym.federation.seams import Site
from fedgym.storage import state

ALIKE = 1e6  # the λ that stands for sharing everything
PRECISIONS = ALIKE / 10.0 ** np.arange(8, -0.1, -0.5)  # the values of λ to choose from
MARGIN = 3.84  # χ² of one degree at 95%: by less than this, a λ is no likelier than sharing


class SiteDesigns:
    """One step's data, site by site. A `future` is for the rows of all sites, one after another.

    Args:
        cache: Factors of Gram matrices, which stay true while a head's samples and the units do.
    """

    def __init__(
        self, features: FeatureMap, designs: Mapping[Site, Design], units: Units,
        cache: dict[object, Tree],
    ) -> None:  # fmt: skip
        self.features, self.designs, self.units, self.cache = features, designs, units, cache
        self.samples = tuple(np.sum([each.samples for each in designs.values()], axis=0).tolist())
        self.heads = [head for head, n in enumerate(self.samples) if n]
        self.whitening = self._whitening() if features.screens else None

    def sites_of(self, head: int) -> list[Site]:
        return [site for site, each in self.designs.items() if each.samples[head]]

    def model(self, head: int, precision: float) -> SharedRidge:
        def make() -> SharedRidge:
            kind = SharedTable if isinstance(self.features.functions, Tabular) else SharedRidge
            factors = [self._white(self._factor(head, site)) for site in self.sites_of(head)]
            return kind(factors, self.features.functions.ridge, precision)

        if self.whitening is not None:  # it changes with every head's data
            return make()
        return self._cached((head, precision == ALIKE), (self.samples[head], precision), make)

    def moments(self, future: Reals) -> dict[int, list[Array]]:
        """For each head, the Σ φ·target of each site that has data there."""
        each = [design.moments(own) for design, own in self._split(future)]
        return {h: [self._white(own[h]) for own in each if h in own] for h in self.heads}

    def theta(
        self, model: SharedRidge, head: int, moments: list[Array], site: Site | None
    ) -> Array:
        """A site that has no data gets the shared part."""
        shared, each = model.weights(moments)
        theta = dict(zip(self.sites_of(head), each, strict=True)).get(site, shared)  # type: ignore[arg-type]
        return theta if self.whitening is None else self.whitening @ theta

    def regression(self, site: Site | None, precision: float, rest: QFunction) -> Regression:
        models = {head: self.model(head, precision) for head in self.heads}
        widths = list(rest.widths)
        for head, model in models.items():
            sites = self.sites_of(head)
            widths[head] = width = model.width(sites.index(site) if site in sites else None)
            if self.whitening is not None and isinstance(width, Ellipsoid):
                widths[head] = Ellipsoid(self.whitening @ width.root)

        def solve(future: Reals, last: Sequence[Fit]) -> dict[int, Fit]:
            moments = self.moments(future)
            return {h: m.function(self.theta(m, h, moments[h], site)) for h, m in models.items()}

        return Regression(QFunction(rest.fits, tuple(widths), self.samples), solve)

    def misfit(self, future: Reals, precision: float) -> float:
        """−2·log of the marginal likelihood, up to a constant, with the noise that fits best."""
        squares = sum(design.squares(own) for design, own in self._split(future))
        left, volume = squares, 0.0
        for head, moments in self.moments(future).items():
            model = self.model(head, precision)
            left, volume = left - model.explained(moments), volume + model.log_volume
        return sum(self.samples) * math.log(max(left, 1e-12 * squares, 1e-300)) + volume

    def _split(self, future: Reals) -> Iterator[tuple[Design, Reals]]:
        start = 0
        for design in self.designs.values():
            if isinstance(future, np.ndarray) and isinstance(design, RowDesign):
                yield design, future[start : (start := start + design.rows.n_rows)]
            else:
                yield design, future

    def _factor(self, head: int, site: Site) -> Array:
        design = self.designs[site]
        slot = head, "of", site
        return self._cached(slot, design.samples[head], lambda: factor_of(design.gram(head)))

    def _cached(self, slot: object, stamp: object, make: Callable[[], Tree]) -> Tree:
        if self.cache.get(slot, (None,))[0] != stamp:
            self.cache[slot] = stamp, make()
        return self.cache[slot][1]

    def _white(self, rows: Array) -> Array:
        return rows if self.whitening is None else rows @ self.whitening

    def _whitening(self) -> Array:
        """Makes the features uncorrelated, so that λ depends on neither their units nor origin."""
        d, functions = self.features.n_features, self.features.functions
        ridge = functions.ridge * functions.with_ridge_units(self.units.ridge).ridge_units
        grams = (each.gram(head) for each in self.designs.values() for head in each.heads)
        root = Ellipsoid.of(sum(grams, np.zeros((d, d))), ridge).root
        return root * math.sqrt(sum(self.samples) / d)


class PersonalServer(WatchfulServer):
    """Its `latest` model is the shared part, from which a new site starts.

    Attributes:
        precision: The λ of greatest marginal likelihood.
        error_saved: What the sites' own fits have saved over the shared one, on data that neither
            had seen. While it is below 0, everything is shared.
        own: Under a discount, each site's last model, from which its next one is iterated.
    """

    saved = ("precision", "error_saved", "stored_sites", "own", "sweeps")
    precision, error_saved, sweeps = ALIKE, 0.0, 1

    def __init__(self, *parts: Tree) -> None:
        self.sites: dict[Site, ReplayBuffer] = {}
        self.own: dict[Site, Model] = {}
        self._cache: dict[object, Tree] = {}
        super().__init__(*parts)
        if self.history:
            self.history.keeps_sites_apart = True
        is_table = self.features.is_ours and isinstance(self.features.functions, Tabular)
        if not (self.features.is_ridge or is_table):
            raise ValueError(
                "personal=True needs the tabular class or a least-squares one, such as linear, "
                f"quadratic or kernel, got {type(self.features.functions).__name__}"
            )

    @property
    def strength(self) -> float:
        """The λ in use."""
        return ALIKE if self.error_saved < 0 else self.precision

    @property
    def stored_sites(self) -> dict[Site, Tree]:
        return {site: state.snapshot(own) for site, own in self.sites.items()}

    @stored_sites.setter
    def stored_sites(self, stored: dict[Site, Tree]) -> None:
        self.sites = {site: self._new_buffer() for site in stored}
        state.restore(list(self.sites.values()), list(stored.values()))

    def __copy__(self) -> Self:
        other = super().__copy__()
        other.own, other._cache = dict(self.own), dict(self._cache)
        return other

    def learn_again(self, entries: Sequence[tuple[Site | None, Statistics]]) -> None:
        self.sites, self._cache = {}, {}
        super().learn_again(entries)

    def model(self, site: Site) -> Model:
        if self.strength == ALIKE or site not in self.sites:
            return self.latest
        with one_thread():
            scale = self._scale(self.latest.units)
            q = self._plan_for(site, self.latest, scale, self.own.get(site, self.latest))
        model = replace(self.latest, q=q)
        if self.features.domain.discounted:
            self.own[site] = model
        return model

    def _predictor(self, site: Site) -> Model:
        return self.model(site)

    def _take_in(self, site: Site, news: Statistics | None) -> None:
        self.error_saved += self._saved_on(site, news) if news else 0
        super()._take_in(site, news)

    def _keep(self, site: Site | None, data: Statistics) -> None:
        assert site is not None
        super()._keep(site, data)
        self.sites = self.sites | {site: self.sites.get(site, self._new_buffer()) + data}

    def _held(self) -> list[tuple[Site | None, Statistics]]:
        return [(site, part) for site, own in self.sites.items() for part in own.everything()]

    def _plan_after(self, upload: Statistics | None) -> None:
        last, n, self.sweeps = self.latest, self.data.rewards.n_samples, self._sweeps(upload)
        before = max(n - upload.n_samples, 0) if upload else 0
        model, scale = self._next(upload)
        if model.units is not last.units:
            self._cache = {}
        ends_log = isinstance(upload, Transitions) and upload.ends_log
        if len(self.sites) > 1 and (ends_log or has_grown(before, n)):
            self.precision = self._empirical_bayes(model, scale)
        if self.strength == ALIKE:
            q = self._plan(model, scale, upload)
        else:
            beta = self._beta(scale, n_models=len(self.sites))
            model = replace(model, beta=beta, since=model.version + 1)
            q = self._plan_for(None, model, scale, last)
        self.latest = replace(model, q=q)

    def _plan_for(
        self, site: Site | None, model: Model, scale: RewardScale, last: Model
    ) -> tuple[QFunction, ...]:
        """One site's Q-functions. The targets of all sites' rows use this site's own V."""
        rest = self._no_data(model.units)
        steps = (
            (designs.regression(site, self.precision, rest), backup)
            for designs, backup in self._site_steps(model, scale)
        )
        if not self.features.domain.discounted:
            return backward_pass(steps, last.q)
        ((fit, backup),) = steps
        assert backup
        return (value_iteration(fit, backup, last, self.sweeps),)

    def _site_steps(
        self, model: Model, scale: RewardScale
    ) -> Iterator[tuple[SiteDesigns, Backup | None]]:
        """From the last step to the first."""
        features, units = self.features, model.units
        if features.bandit:
            designs = {site: own.design(units) for site, own in self.sites.items()}
            yield SiteDesigns(features, designs, units, self._cache), None
            return
        split = {site: own.by_step() for site, own in self.sites.items()}
        for step in reversed(range(features.n_steps)):
            designs = {site: RowDesign(features, own[step], units) for site, own in split.items()}
            rows = Transitions.joined([own[step] for own in split.values()])
            cache = self._cache[step] = dict(self._cache.get(step, {}))
            by_site = SiteDesigns(features, designs, units, cache)
            yield by_site, self._backup(rows, step, model, scale)

    def _empirical_bayes(self, model: Model, scale: RewardScale) -> float:
        """The λ of greatest marginal likelihood, by hill climbing from the last one."""
        steps: list[tuple[SiteDesigns, Reals]] = []
        for designs, backup in self._site_steps(model, scale):
            future: Reals = 0.0
            if backup:
                future = backup(
                    QScores(self.features, self.latest, backup.next_step, backup.states)
                )
            steps.append((designs, future))

        @functools.cache
        def misfit(place: int) -> float:
            return sum(designs.misfit(future, PRECISIONS[place]) for designs, future in steps)

        place, sharing = int(PRECISIONS.searchsorted(self.precision)), len(PRECISIONS) - 1
        while True:
            near = [each for each in (place, place - 1, place + 1) if 0 <= each <= sharing]
            if (best := min(near, key=misfit)) == place:
                sites_differ = misfit(place) < misfit(sharing) - MARGIN
                return float(PRECISIONS[place]) if sites_differ else ALIKE
            place = best

    def _saved_on(self, site: Site, upload: Statistics) -> float:
        """The squared error that a site's own fit saves over the shared one, on its next upload.

        The likelihood takes noise to be Gaussian and the same everywhere. Where it is not, a few
        odd rows pass for a difference between sites, but they forecast nothing. Only a bandit's
        targets stay as they are, and so can be forecast.
        """
        if self.precision == ALIKE or site not in self.sites or not self.features.bandit:
            return 0.0
        units = self.latest.units
        ((known, _),) = self._site_steps(self.latest, self._scale(units))
        new = (self._new_buffer() + upload).design(units)
        moments, seen = known.moments(0.0), new.moments(0.0)

        def error(head: int, precision: float) -> float:
            """Σ (r − θ·φ)², less Σ r²."""
            theta = known.theta(known.model(head, precision), head, moments[head], site)
            gram = new.gram(head)
            return theta @ ((gram * theta if gram.ndim == 1 else gram @ theta) - 2 * seen[head])

        return float(sum(error(h, ALIKE) - error(h, self.precision) for h in moments if h in seen))
