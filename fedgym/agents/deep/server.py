"""The deep team's two servers."""

import numpy as np

from fedgym.agents.deep.messages import SiteUpdate, Trajectory, Weights
from fedgym.agents.deep.training import Trainer
from fedgym.agents.served import SiteServer
from fedgym.federation.aggregation import LEAST_QUORUM, Rule, mean, returned
from fedgym.federation.seams import Site


class RowsServer(SiteServer[Trajectory, Weights]):
    """It trains on all sites' steps. That waits until a model is asked for, so `add` is cheap."""

    saved = ("trainer", "waiting", "version", "samples")
    version, samples = 0, 0

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.waiting = trainer, list[Trajectory]()

    def add(self, site: Site, upload: Trajectory) -> None:
        self.waiting = [*self.waiting, upload]
        self.version, self.samples = self.version + 1, self.samples + upload.n_samples

    def model(self, site: Site) -> Weights:
        """Agents act on the newest weights. The team's own predictions use their average."""
        while self.waiting:
            rows, *self.waiting = self.waiting
            self.trainer.learn(rows)
        return (self.trainer.average if site == "" else self.trainer.online).weights(self.version)


class WeightsServer(SiteServer[SiteUpdate, Weights]):
    """It adds updates as they come. A robust rule first waits for several sites', as in FedBuff.

    With K sites an update counts for 1/K: with a larger weight, stale updates overshoot together.
    Sites fit a log in turn, so then K counts only those that have been heard from.

    Args:
        n_head: How many of the weights are the last layer of Q and H.

    Attributes:
        units: Each active site's. The model has their median.
        last_seen: The number of each site's last upload.
    """

    saved = ("latest", "buffer", "units", "last_seen", "uploads", "samples")
    uploads, samples = 0, 0

    def __init__(self, first: Weights, n_head: int, rule: Rule, n_agents: int) -> None:
        self.latest, self.n_head, self.rule, self.n_agents = first, n_head, rule, n_agents
        self.buffer: dict[Site, np.ndarray] = {}
        self.units: dict[Site, np.ndarray] = {}
        self.last_seen: dict[Site, int] = {}

    def add(self, site: Site, upload: SiteUpdate) -> None:
        last_seen = self.last_seen | {site: self.uploads}
        absent = self.uploads - 20 * len(last_seen)  # so that sites that have left do not count
        last_seen = {each: number for each, number in last_seen.items() if number > absent}
        units = self.units | {site: upload.units}
        units = {each: own for each, own in units.items() if each in last_seen}
        n_sites = len(units) if absent > 0 else max(len(units), self.n_agents)
        change = upload.unscaled(self.n_head)
        # A site's waiting updates all began from the same model, and so count as one.
        buffer = self.buffer | {site: (self.buffer.get(site, change) + change) / 2}
        quorum = max(0.75 * n_sites, min(max(n_sites, self.n_agents), LEAST_QUORUM))
        if self.rule is mean or len(buffer) >= quorum:
            updates = np.array(list(buffer.values()))
            combined = self.rule(updates, np.ones(updates.shape))
            step = returned("aggregate", self.rule, combined, change)
            among = len(units) if upload.ends_log else n_sites
            flat = self.latest.flat + step * len(buffer) / among
            shared = np.median(list(units.values()), axis=0)
            self.latest = Weights(flat.astype(np.float32), shared, self.latest.version + 1)
            buffer = {}
        self.buffer, self.units, self.last_seen = buffer, units, last_seen
        self.uploads, self.samples = self.uploads + 1, self.samples + upload.n_samples

    def model(self, site: Site) -> Weights:
        return self.latest
