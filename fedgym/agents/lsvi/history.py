"""A server's uploads by site, so that it can refit without outliers, a site or old data."""

import copy
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Self

from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.model import Units
from fedgym.agents.lsvi.screen import UNBOUNDED, Bounds, Screen
from fedgym.agents.lsvi.statistics import Statistics, Sums, Transitions, total
from fedgym.federation.seams import Site

log = logging.getLogger("fedgym.server")

MOST_UPLOADS, MOST_ENTRIES, LEAST_UPLOADS = 192, 2**20, 8  # that are kept one by one
SURE = 10  # samples, before which a value may well be called wild by mistake
LEAST_SITES = 3  # of two that disagree, either could be right
FADES_PER_HALF_LIFE = 8
FADED = 1e-4  # the weight at which a row is dropped

Entry = tuple[int, Site | None, Statistics]  # an upload's number, its site, and its data


class History:
    """The latest uploads one by one, and older ones merged. A change never touches a copy.

    Args:
        screens: Whether wild values are held back.
        by_site: Whether sites are judged by each other.
        half_life: The samples after which data count for half.

    Attributes:
        merged: Pooled over sites, except a site that is `aside` or has most of all samples.
        held: The wild parts of merged uploads, kept in case later data confirm them.
        aside: The sites whose data do not count.
        revised: Whether the last upload changed what counts of the earlier ones.
    """

    saved = ("recent", "merged", "held", "screen", "aside", "sent", "uploads", "samples", "faded")
    keeps_sites_apart = False

    def __init__(
        self, features: FeatureMap, screens: bool, by_site: bool, half_life: float | None
    ) -> None:
        self.features, self.screens, self.by_site = features, screens, by_site
        self.half_life, self.screen = half_life, Screen.of(features.task)
        self.recent: list[Entry] = []
        self.merged: list[Entry] = []
        self.held: list[Entry] = []
        self.aside: list[Site] = []
        self.sent: dict[Site, int] = {}
        self.uploads = self.samples = self.faded = 0
        self.revised = self.retracted = False
        self.reported = 0

    @property
    def compares_sites(self) -> bool:
        return self.by_site and len(self.sent) >= LEAST_SITES

    @property
    def bounds(self) -> Bounds:
        return self.screen.bounds(self.compares_sites) if self.screens else UNBOUNDED

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def add(
        self, site: Site, upload: Statistics, units: Units, counts: bool = True
    ) -> Statistics | None:
        """Keep an upload, and return its part that is not wild."""
        before, n = self.bounds, upload.n_samples
        self._merge(units)
        self.uploads, self.samples = self.uploads + 1, self.samples + n
        self.sent = self.sent | {site: self.sent.get(site, 0) + n}
        if counts and self.screens:
            self.screen = self.screen.seeing(site, upload)
        now = self.bounds
        wild_before, wild = (self.wild(each) if now != before else {} for each in (before, now))
        self.revised = wild != wild_before
        self.retracted = any(wild[each] > wild_before.get(each, 0) for each in wild)
        self._fade()
        if not counts:
            return None
        self.recent = [*self.recent, (self.uploads, site, upload)]
        tame, held = now.split(upload)
        if (held or self.revised or self.samples - n < SURE) and self.samples >= SURE:
            self._report()
        return tame

    def admitted(self, without: Site | None = None) -> Iterator[tuple[Site | None, Statistics]]:
        """The data to fit, by site: without wild values, and without sites that are set aside."""
        bounds, barred = self.bounds, {*self.aside, without} - {None}
        yield from ((site, data) for _, site, data in self.merged if site not in barred)
        for _, site, data in self.held + self.recent:
            if site not in barred and (tame := bounds.split(data)[0]):
                yield site, tame

    def of(self, site: Site) -> list[Entry]:
        return [entry for entry in self.merged + self.held + self.recent if entry[1] == site]

    def wild(self, bounds: Bounds | None = None) -> dict[Site, int]:
        """The samples of each site that are held back."""
        found = Counter[Site]()
        for site, data in self.wild_parts(bounds):
            found[site] += data.n_samples
        return dict(found)

    def wild_parts(self, bounds: Bounds | None = None) -> Iterator[tuple[Site, Statistics]]:
        bounds = bounds or self.bounds
        for _, site, data in self.held + self.recent if bounds != UNBOUNDED else ():
            if site is not None and (wild := bounds.split(data)[1]):
                yield site, wild

    def keep_only(self, since: dict[Site, int], others: bool) -> None:
        """Drop each listed site's uploads before its number, and unless `others` all the rest."""
        self.recent, self.merged, self.held = (
            [e for e in part if (e[0] >= since[e[1]] if e[1] in since else others)]
            for part in (self.recent, self.merged, self.held)
        )

    def starting_with(self, entries: list[tuple[Site | None, Statistics]]) -> Self:
        """A copy that begins with the data of an older checkpoint, none of which count as wild."""
        other = copy.copy(self)
        other.recent, other.held, other.merged = [], [], [(0, *each) for each in entries]
        other.samples = other.faded = sum(data.n_samples for _, data in entries)
        ends = [end for _, data in entries for end in data.reward_range.tolist()]
        other.screen = Screen.of(self.features.task, (min(ends), max(ends)))
        return other

    def _merge(self, units: Units) -> None:
        """Past the memory limit, merge half of the recent uploads, the busiest sites' first."""
        if len(self.recent) % LEAST_UPLOADS:
            return
        load, loads = defaultdict[Site | None, float](float), list[tuple[float, int, float]]()
        for _, site, data in reversed(self.recent):
            load[site] += (own := max(_entries(data) / MOST_ENTRIES, 1 / MOST_UPLOADS))
            loads.append((load[site], len(loads), own))
        if sum(load.values()) <= 1:
            return
        stays, room = set[int](), 0.5
        for _, place, own in sorted(loads):
            if (room := room - own) >= 0:
                stays.add(len(loads) - 1 - place)
        bounds, groups = self.bounds, dict[Site | None, list[Statistics]]()
        leaving = [entry for place, entry in enumerate(self.recent) if place not in stays]
        for _, site, data in self.merged:
            groups.setdefault(self._key(site), []).append(data)
        held, self.held = self.held, []
        for number, site, data in held + leaving:
            tame, wild = (data, None) if site in self.aside else bounds.split(data)
            groups.setdefault(self._key(site), []).extend([tame] if tame else [])
            self.held += [(number, site, wild)] if wild else []
        self.merged = [
            (0, key, each) for key, parts in groups.items() for each in self._small(parts, units)
        ]
        self.recent = [self.recent[place] for place in sorted(stays)]

    def _key(self, site: Site | None) -> Site | None:
        is_most = self.by_site and site is not None and 2 * self.sent.get(site, 0) > self.samples
        return site if self.keeps_sites_apart or is_most or site in self.aside else None

    def _small(self, parts: list[Statistics], units: Units) -> list[Statistics]:
        features, layout = self.features, self.features.layout
        sums = [part for part in parts if isinstance(part, Sums)]
        if listed := [part for part in parts if isinstance(part, Transitions)]:
            rows = Transitions.joined(listed)
            if layout.n_states:
                rows = rows.counted(layout.n_states, layout.n_actions)
            if not features.sums_up or features.rescales:
                rows = rows.corrected()
                return [rows[rows.count >= FADED]] if (rows.count >= FADED).any() else []
            sums.append(features.sums(rows, units))
        return [total(sums)] if sums else []

    def _fade(self) -> None:
        if self.half_life and self.samples - self.faded >= self.half_life / FADES_PER_HALF_LIFE:
            factor = max(0.5 ** ((self.samples - self.faded) / self.half_life), FADED**2)
            self.recent, self.merged, self.held = (
                [(number, site, data.scaled(factor)) for number, site, data in part]
                for part in (self.recent, self.merged, self.held)
            )
            self.faded, self.revised = self.samples, True

    def _report(self) -> None:
        wild = {site: n for site, n in self.wild().items() if site not in self.aside}
        if sum(wild.values()) > self.reported:
            cause = "a reward or input far outside the others is left out until a similar one comes"
            log.warning("%s. Such wild rows, by site: %s", cause, wild)
        self.reported = sum(wild.values())


def _entries(data: Statistics) -> int:
    if isinstance(data, Sums):
        return sum(gram.size for gram in data.grams if any(gram.strides))
    return data.played.size
