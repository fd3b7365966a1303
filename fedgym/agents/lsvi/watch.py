"""A bandit's server that notices when one site, or the whole world, stops fitting its model.

Each upload is scored by the model before it. If most sites' residuals have grown, that is drift,
and older data are forgotten. If one site's stand out, it is set aside. Each site has one vote.
"""

import copy
import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Self, cast

import numpy as np

from fedgym.agents.lsvi.history import LEAST_SITES, Entry, History
from fedgym.agents.lsvi.model import Model
from fedgym.agents.lsvi.server import LSVIServer
from fedgym.agents.lsvi.statistics import Statistics, Sums
from fedgym.agents.lsvi.surprise import Residuals, change_point
from fedgym.core.types import Array, Tree
from fedgym.federation.seams import Site

log = logging.getLogger("fedgym.server")

STRETCH, STRETCHES = 8, 64  # a site's residuals are summed over at least so many samples, so often
JURY = 9  # the other sites, last heard from, by which one is judged
RECENT = 100  # samples of each of them
ENOUGH = 200  # samples: to know the noise; or to judge a site before the others are heard
VOTER = 50  # samples, before which a site can show no change, and so has no vote
MOST_WILD = 10  # rewards of a site, that no other bears out
CLEAR, CLEAR_ALONE = 3.5, 6.0  # t-statistics: of one voter, and of all the voters together
BIAS = 0.85  # of a site that contradicts the others, in deviations of their residuals
HARM = 1.05  # by which its data must raise their error, unless no model fits it with them


class WatchfulServer(LSVIServer):
    """It forgets after a change, and gives a site that is set aside a model of its own.

    Attributes:
        series: For each site's latest stretches, the first upload's number and the `Residuals`.
        onsets: The sites whose residuals have grown: how clearly, and since which upload.
        stale: Sites whose next upload may have begun before the last change.
        audits: For each site, the sample count at which it may next be tested against the rest.
        changes: The team's sample count at each change that it noticed.
    """

    saved = ("series", "onsets", "stale", "audits", "changes")
    history: History
    whose = "most sites"

    def __init__(self, *parts: Tree) -> None:
        super().__init__(*parts)
        self.series: dict[Site, Array] = {}
        self.onsets: dict[Site, tuple[float, int]] = {}
        self.audits: dict[Site, int] = {}
        self.stale: list[Site] = []
        self.changes: list[int] = []
        self._own: dict[Site, WatchfulServer] = {}

    def __copy__(self) -> Self:
        other = super().__copy__()
        for name in ("series", "onsets", "audits", "_own"):
            setattr(other, name, dict(getattr(self, name)))
        return other

    def model(self, site: Site) -> Model:
        if not (self.history and site in self.history.aside):
            return self.latest
        if site not in self._own:
            history = History(self.features, self.history.screens, False, self.history.half_life)
            own = WatchfulServer(self.features, self.exploration, self.beta, history)
            self._own[site] = own
            own.whose = f"site {site!r}"
            own.learn_again([(site, data) for _, _, data in self.history.of(site)])
        version = self.latest.version
        return replace(self._own[site].latest, version=version, since=version + 1)

    def _add(self, site: Site, upload: Statistics) -> None:
        if not (self.features.bandit and self.history):  # where there is no reward alone to predict
            return super()._add(site, upload)
        history, before, mean = self.history, self._predictor(site), self.data.rewards.mean
        is_new = site not in history.sent
        counts = site not in self.stale or self._is_up_to_date(upload)
        tame = history.add(site, upload, self.latest.units, counts)
        self.stale = [each for each in self.stale if each != site]
        if history.retracted:  # the predictions so far rested on what was wild
            self.series, self.onsets = {}, {}
        elif tame and self.data.rewards.n_samples and not _corrects_much(tame, mean):
            self._note(site, Residuals.of(self.features, before, mean, [tame]))
        if site in self._own:
            self._own[site] = copy.copy(self._own[site])
            self._own[site].add(site, upload)
        self._take_in(site, None if site in history.aside else tame)
        if self._has_drifted():
            self._forget()
        elif site in history.aside:
            self._take_back_if_it_agrees(site)
        elif history.compares_sites:
            since = self.onsets.get(site, (0, 0))[1]
            if (tame is not upload and self._is_wild(site)) or self._is_faulty(site, since):
                self._set_aside(site, since)
            elif is_new and len(history.sent) <= JURY:
                self._audit_the_first()
        self.latest = replace(self.latest, noise=self._noise(), era=len(self.changes))

    @property
    def _least_deviation(self) -> float:
        """With no noise, residuals are faults of the class, and small shifts mean nothing."""
        return (self.data.rewards.mean - self.data.rewards.low) / 4

    def _predictor(self, site: Site) -> Model:
        return self.latest

    def _note(self, site: Site, new: Residuals) -> None:
        series = self.series.pop(site, np.empty((0, 6)))
        if len(series) and series[-1, 1] < STRETCH:
            series = np.vstack([series[:-1], series[-1] + np.append(0, new)])
        else:
            series = np.vstack([series[1 - STRETCHES :], np.append(self.history.uploads, new)])
        self.series[site] = series
        if series[-1, 1] >= STRETCH:
            least, variance = self._least_deviation / 2, self.data.rewards.variance
            t, first = change_point(series[:, 1:], least, variance)
            self.onsets.pop(site, None)
            self.onsets |= {site: (t, int(series[first, 0]))} if t >= CLEAR else {}

    def _noise(self) -> tuple[float, float] | None:
        """The mean and the deviation of the usual residuals, for sites to be surprised by."""
        if self.latest.noise and self.history.uploads % 8:
            return self.latest.noise
        if self.data.rewards.n_samples < ENOUGH or not (jury := self._jury()):
            return None
        (mean, _), error = _usual(jury)
        return float(mean), math.sqrt(error + 1e-3 * self.data.rewards.variance)

    def _has_drifted(self) -> bool:
        sent = self.history.sent.values()
        needed = max(sum(n >= VOTER for n in sent), min(len(sent), LEAST_SITES)) // 2 + 1
        least = max(CLEAR, CLEAR_ALONE / math.sqrt(needed))
        return sum(t >= least for t, _ in self.onsets.values()) >= needed

    def _is_up_to_date(self, upload: Statistics) -> bool:
        own, jury = self._residuals(self.latest, [upload]), self._jury()
        slack = self.data.rewards.variance / 4
        return bool(jury and own.n >= RECENT and own.error < _usual(jury)[1] + slack)

    def _forget(self) -> None:
        history, since = self.history, {site: first for site, (_, first) in self.onsets.items()}
        history.keep_only(since, others=False)
        history.aside = [site for site in history.aside if site not in since]
        self.stale = [site for site in history.sent if site not in since]
        self.changes, self._own = [*self.changes, history.samples], {}
        self.series, self.onsets = {}, {}
        self.learn_again(list(history.admitted()))
        log.warning(
            "rewards have changed at %s: the model keeps only the last %d of %d samples",
            self.whose, self.data.rewards.n_samples, history.samples,
        )  # fmt: skip

    def _set_aside(self, site: Site, since: int) -> None:
        log.warning("site %r contradicts the others, and is set aside", site)
        self.history.keep_only({site: since}, others=True)
        self.history.aside = [*self.history.aside, site]
        self.learn_again(list(self.history.admitted()))

    def _is_wild(self, site: Site) -> bool:
        """Whether it sends many outliers. Those that the model predicts are accepted instead."""
        history = self.history
        wild = [data for its, data in history.wild_parts() if its == site]
        if sum(map(_far_rewards, wild)) < MOST_WILD:
            return False
        if (found := self._residuals(self.latest, wild)).squares > found.spread / 4:
            return True
        for data in wild:
            history.screen = history.screen.seeing(None, data)
        self.learn_again(list(history.admitted()))
        return False

    def _audit_the_first(self) -> None:
        """Test the first sites, which may have sent all their data before others had joined."""
        history = self.history
        for site in list(history.sent)[:LEAST_SITES]:
            is_due = history.sent[site] >= RECENT and not history.aside
            if is_due and (self._is_wild(site) or self._fails_audit(site, 0, None)):
                self._set_aside(site, 0)

    def _is_faulty(self, site: Site, since: int) -> bool:
        """By its uploads from this number on. Only a suspect is audited, which takes two fits."""
        history = self.history
        series, jury = self.series.get(site), self._jury(site)
        if series is None or series[-1, 1] < STRETCH or len(jury) < 2:
            return False
        if history.sent[site] < self.audits.get(site, 0):
            return False
        own = Residuals(*series[series[:, 0] >= since, 1:].sum(axis=0))
        heard = [each for each in self.series if self.series[each][-1, 0] > since and each != site]
        if 2 * len(heard) < len(history.sent) - 1 and own.n < ENOUGH:
            return False  # it may be the first to see a change
        # A site that repeats itself pulls the model to it, and then seems to fit all too well.
        fits_too_well = _latest(series).error < _usual(jury)[1] / 3
        floods = fits_too_well or 2 * history.sent[site] > self.samples
        if not (floods or self._stands_out(own, jury, leniency=0.7)):
            return False
        self.audits[site] = history.sent[site] + int(max(2 * STRETCH, own.n * (0.25 + floods)))
        return self._fails_audit(site, since, jury)

    def _fails_audit(self, site: Site, since: int, jury: list[Residuals] | None) -> bool:
        """Whether a model fitted without this site misses its rewards, and its data do harm.

        With no `jury`, what is usual is how that model fits the others' own data.
        """
        history, rest = self.history, LSVIServer(self.features, self.exploration, self.beta)
        rest.learn_again(list(history.admitted(without=site)))
        barred = site, *history.aside
        heard = dict.fromkeys(its for _, its, _ in history.recent if its not in barred)
        others = cast(list[Site], list(heard)[-JURY:])
        apart, together = (
            [self._scored(model, each, since * (each == site)) for each in [site, *others]]
            for model in (rest.latest, self.latest)
        )
        jury = jury or [each for each in apart[1:] if each.n >= RECENT]
        if len(jury) < 2 or not self._stands_out(apart[0], jury):
            return False
        harms = [b.error > HARM * a.error for a, b in zip(apart[1:], together[1:], strict=True)]
        return 2 * sum(map(bool, harms)) > len(harms) or self._stands_out(together[0], jury)

    def _take_back_if_it_agrees(self, site: Site) -> None:
        history, jury = self.history, self._jury(site)
        if history.sent[site] < self.audits.get(site, 0) or not jury:
            return
        self.audits[site] = history.sent[site] + RECENT // 2
        own = history.of(site)
        oldest, newest = _enough(own), _enough(own[::-1])
        if any(history.bounds.split(data)[1] for *_, data in newest):
            return
        then, now = (self._residuals(self.latest, (e[2] for e in es)) for es in (oldest, newest))
        # Its own model plays other actions, which the shared one may predict less well.
        biases, error = _usual(jury)
        allowed = max(BIAS * math.sqrt(error), np.abs(then.biases).max()) / 2
        is_near = now.beyond(biases) < allowed and now.error < max(2 * error, then.error / 3)
        alone = self._own[site].series.get(site) if site in self._own else None
        is_no_worse = alone is not None and now.error < _latest(alone).error
        if (is_near or is_no_worse) and now.n >= RECENT:
            log.warning("site %r agrees with the others again, and is taken back", site)
            history.keep_only({site: history.uploads + 1}, others=True)
            history.aside = [each for each in history.aside if each != site]
            for of_sites in (self._own, self.series, self.onsets):
                of_sites.pop(site, None)
            # No update leads from its own model to this one.
            self.latest = replace(self.latest, since=self.latest.version + 1)

    def _stands_out(self, own: Residuals, jury: list[Residuals], leniency: float = 1.0) -> bool:
        biases, error = _usual(jury)
        excess = own.beyond(biases) / leniency
        deviation = max(math.sqrt(error), self._least_deviation)
        noise = max(float(own.error), self.data.rewards.variance)  # a run of zeros has no error
        return bool(excess > BIAS * deviation and excess**2 * own.n > CLEAR**2 * noise)

    def _scored(self, model: Model, site: Site, since: int) -> Residuals:
        bounds = self.history.bounds
        own = (data for n, its, data in self.history.recent if its == site and n >= since)
        return self._residuals(model, filter(None, (bounds.split(data)[0] for data in own)))

    def _residuals(self, model: Model, parts: Iterable[Statistics]) -> Residuals:
        return Residuals.of(self.features, model, self.data.rewards.mean, parts)

    def _jury(self, but: Site | None = None) -> list[Residuals]:
        sites = [site for site in self.series if site != but and site not in self.history.aside]
        found = (_latest(self.series[site]) for site in sites[-JURY:])
        return [each for each in found if each.n >= STRETCH]


def _far_rewards(wild: Statistics) -> float:
    """How many of its rewards are outliers. For sums, a lower bound: Σ r² / max r²."""
    if isinstance(wild, Sums) and wild.powers is not None:
        return wild.powers[1] / (np.abs(wild.reward_range).max() ** 2 or 1)
    return wild.n_samples


def _corrects_much(data: Statistics, mean: float) -> bool:
    """Whether it is swollen by late rewards of earlier rows, which would look like drift."""
    return bool(data.corrects) and (data.summary().mean_reward or math.inf) > 1.25 * mean


def _enough(entries: list[Entry]) -> list[Entry]:
    """The shortest prefix that has `RECENT` samples."""
    return entries[: np.cumsum([data.n_samples for *_, data in entries]).searchsorted(RECENT) + 1]


def _latest(series: Array) -> Residuals:
    running = series[::-1, 1:].cumsum(axis=0)
    return Residuals(*running[min(int(running[:, 0].searchsorted(RECENT)), len(running) - 1)])


def _usual(jury: Iterable[Residuals]) -> tuple[Array, float]:
    """The medians of the sites' biases [2], and of their errors."""
    each = Residuals(*np.transpose(list(jury)))
    *biases, error = np.median([*each.biases, each.error], axis=1)
    return np.array(biases), float(error)
