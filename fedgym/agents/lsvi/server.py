"""The server's side: lines 11 to 13 of Algorithm 1, and 13 to 19 of Algorithm 2."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Self

from fedgym.agents.exploration import Exploration
from fedgym.agents.functions.base import Constant
from fedgym.agents.functions.ridge import low_rank_update
from fedgym.agents.lsvi import deltas
from fedgym.agents.lsvi.buffers import LEAST_FEATURES, ReplayBuffer, new_buffer
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.history import History
from fedgym.agents.lsvi.model import Model, QFunction, Units
from fedgym.agents.lsvi.normalisation import (
    RewardScale,
    default_beta,
    first_units,
    reward_scale,
    units_of,
)
from fedgym.agents.lsvi.regression import Regression, RowDesign, no_data, regression
from fedgym.agents.lsvi.statistics import Statistics, Transitions
from fedgym.agents.lsvi.value_iteration import Backup, backward_pass, value_iteration
from fedgym.agents.served import SiteServer, Verdicts
from fedgym.core import checks
from fedgym.core.threads import one_thread
from fedgym.core.types import Tree
from fedgym.federation.seams import Site
from fedgym.storage import state

Beta = float | Callable[[int], float] | None
FEW_ROWS = 1 / 8  # for each parameter: with more, a new fit is quicker than an update


class LSVIServer(SiteServer[Statistics, Model]):
    """It adds each upload to its data, and plans on all of them.

    Args:
        beta: A number, a function of the sample count, or None for the default.

    Attributes:
        latest: The model of all the data.
        history: The uploads by site, where `data` may have to be rebuilt without some of them.
        log: All uploads, where fits cannot be stored and a checkpoint must make them again.
    """

    saved: tuple[str, ...] = ("data", "latest", "log", "stored_history")
    tells_rewards = False

    def __init__(
        self, features: FeatureMap, exploration: Exploration, beta: Beta,
        history: History | None = None,
    ) -> None:  # fmt: skip
        self.features, self.exploration, self.beta = features, exploration, beta
        self.data, self.history = self._new_buffer(), history
        self.log: list[tuple[Site, Statistics]] = []
        units = first_units(features)
        self._prior = units.ridge, no_data(features, units)
        self.latest = self.first_model = self._before_any_data(units)

    @property
    def samples(self) -> int:  # type: ignore[override]
        return (self.history and self.history.samples) or self.data.rewards.n_samples

    @property
    def stored_history(self) -> Tree:
        return self.history and state.snapshot(self.history)

    @stored_history.setter
    def stored_history(self, stored: Tree) -> None:
        if stored and self.history:
            self.history = copy.copy(self.history)
            state.restore(self.history, stored)

    def verdicts(self) -> Verdicts:
        history = self.history
        return Verdicts(history.wild(), history.aside) if history else Verdicts({}, [])

    def add(self, site: Site, upload: Statistics) -> None:
        trial = copy.copy(self)  # so that a failure changes nothing
        if trial.history and not trial.history.samples and self.samples:
            trial.history = trial.history.starting_with(self._held())
        with one_thread():
            trial._add(site, upload)
        vars(self).update(vars(trial))
        if not self.features.functions.serialisable:
            self.log.append((site, upload))

    def learn_again(self, entries: Sequence[tuple[Site | None, Statistics]]) -> None:
        """Make a model of these data alone, with units of their own."""
        version, self.data = self.latest.version, self._new_buffer()
        for site, data in entries:
            self._keep(site, data)
        self.latest = replace(self.latest, units=self.first_model.units)
        if self.data.rewards.n_samples:
            self._plan_after(None)
        else:
            self.latest = replace(self.first_model, version=version + 1, since=version + 2)

    def model(self, site: Site) -> Model:
        return self.latest

    def delta(self, site: Site, holds: Tree) -> deltas.Delta:
        if self.history and self.history.half_life:  # rows that have faded are no update
            return deltas.whole(self.model(site))
        return deltas.between(holds, self.model(site), self.data)

    def __copy__(self) -> Self:
        """A server that can learn on without changing this one."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), log=copy.copy(self.log), history=copy.copy(self.history))
        return other

    def _add(self, site: Site, upload: Statistics) -> None:
        history = self.history
        self._take_in(site, history.add(site, upload, self.latest.units) if history else upload)

    def _take_in(self, site: Site, news: Statistics | None) -> None:
        if self.history and self.history.revised:
            self.learn_again(list(self.history.admitted()))
        elif news:
            self._keep(site, news)  # line 11; line 13
            if self.data.rewards.n_samples:  # line 12; lines 14 to 18
                self._plan_after(None if news.corrects else news)

    def _keep(self, site: Site | None, data: Statistics) -> None:
        self.data += data

    def _held(self) -> list[tuple[Site | None, Statistics]]:
        return [(None, part) for part in self.data.everything()]

    def _plan_after(self, upload: Statistics | None) -> None:
        """Fit the next model. With no upload, any of the data may have changed."""
        model, scale = self._next(upload)
        self.latest = replace(model, q=self._plan(model, scale, upload))

    def _next(self, upload: Statistics | None) -> tuple[Model, RewardScale]:
        """The last model with the next one's units, β and version."""
        last, version = self.latest, self.latest.version + 1
        units = units_of(self.data, last.units, upload)
        scale = self._scale(units)
        same = units.scaling is last.units.scaling and units.ridge is last.units.ridge
        same = same and (units is last.units or not self.features.bandit)
        since = min(last.since, version) if same and upload else version
        beta = self._beta(scale)
        rewards = tuple(self.data.rewards) if self.tells_rewards else None
        return Model(last.q, beta, units, version, since, last.era, last.noise, rewards), scale

    def _plan(
        self, model: Model, scale: RewardScale, upload: Statistics | None
    ) -> tuple[QFunction, ...]:
        if self.features.bandit:
            return (self._fit_rewards(model, upload),)
        steps = self._steps(model, scale)
        if not self.features.domain.discounted:
            return backward_pass(steps, model.q)
        ((fit, backup),) = steps
        assert backup
        return (value_iteration(fit, backup, self.latest, self._sweeps(upload)),)

    def _fit_rewards(self, model: Model, upload: Statistics | None) -> QFunction:
        """f = fit(r) (eq. 5). Its targets never change, so only heads with new data have to."""
        units, last = model.units, model.q[0]
        if upload and model.since < model.version:
            q, stale = self._updated(last, upload, units)
        elif upload and model.version == 1 == model.since:  # even the first rows are an update
            q, stale = self._updated(self._no_data(units), upload, units)
        else:
            q, stale = self._no_data(units), None
        return q if stale == [] else self._refitted(units, q, stale)

    def _refitted(self, units: Units, q: QFunction, heads: list[int] | None) -> QFunction:
        """`q` with these heads, or all, fitted anew."""
        design = self.data.design(units)
        fit = regression(self.features, design, units, q, heads or design.heads)
        return fit(0.0, self.latest.q[0])

    def _updated(
        self, q: QFunction, upload: Statistics, units: Units
    ) -> tuple[QFunction, list[int]]:
        """`q` with the new rows of each head that can take them, and the heads left to fit."""
        features, d = self.features, self.features.n_features
        if not isinstance(upload, Transitions):
            return q, upload.count.nonzero()[0].tolist()
        by_head = features.by_head(upload.action)
        few = upload.n_rows <= FEW_ROWS * d * features.layout.heads
        if not (features.is_ridge and d >= LEAST_FEATURES and few):
            return q, list(by_head)
        x, y = deltas.weighted_rows(features, upload, units)
        fits, widths, samples, stale = list(q.fits), list(q.widths), list(q.samples), []
        for head, own in by_head.items():
            if found := low_rank_update(fits[head], widths[head], x[own], y[own]):
                fits[head], widths[head] = found
                samples[head] += float(upload.count[own].sum())
            else:
                stale.append(head)  # which also clears what rounding has built up
        return QFunction(tuple(fits), tuple(widths), tuple(samples)), stale

    def _steps(
        self, model: Model, scale: RewardScale
    ) -> Iterator[tuple[Regression, Backup | None]]:
        features, units = self.features, model.units
        for step, rows in reversed(list(enumerate(self.data.by_step()))):
            design = RowDesign(features, rows, units)
            fit = regression(features, design, units, self._no_data(units), design.heads)
            yield fit, self._backup(rows, step, model, scale)

    def _backup(
        self, rows: Transitions, step: int, model: Model, scale: RewardScale
    ) -> Backup | None:
        domain = self.features.domain
        if rows.n_rows and (domain.discounted or step + 1 < domain.n_steps):
            return Backup(self.features, self.exploration, model, scale, rows, step)
        return None

    def _sweeps(self, upload: Statistics | None) -> int:
        sweeps = self.features.functions.sweeps  # few, for a class whose fits are slow
        if isinstance(upload, Transitions) and upload.ends_log:
            return max(sweeps, round(min(sweeps / 5, 5) * self.features.domain.horizon))
        return sweeps

    def _before_any_data(self, units: Units) -> Model:
        """Line 3: an optimistic Q at the largest possible value, and the width of no data."""
        domain, scale = self.features.domain, self._scale(units)
        blank = self._no_data(units)
        hopes = (Constant(scale.high * domain.steps_to_come(h)) for h in range(domain.n_steps))
        q = tuple(replace(blank, fits=(hope,) * domain.heads) for hope in hopes)
        return Model(q, self._beta(scale), units)

    def _no_data(self, units: Units) -> QFunction:
        if units.ridge is not self._prior[0]:
            self._prior = units.ridge, no_data(self.features, units)
        return self._prior[1]

    def _beta(self, scale: RewardScale, n_models: int = 1) -> float:
        if self.beta is None:
            return default_beta(self.features, self.exploration, self.data.rewards, scale, n_models)
        samples = self.data.rewards.n_samples
        return checks.number("beta", self.beta(samples) if callable(self.beta) else self.beta)

    def _scale(self, units: Units) -> RewardScale:
        return reward_scale(self.data, units.baseline)

    def _new_buffer(self) -> ReplayBuffer:
        return new_buffer(self.features)
