"""Agents that also learn from their own steps between exchanges."""

import copy
from dataclasses import dataclass

from fedgym.agents.lsvi.buffers import ReplayBuffer, SufficientStatistics
from fedgym.agents.lsvi.history import History
from fedgym.agents.lsvi.learner import LSVILearner
from fedgym.agents.lsvi.model import Model
from fedgym.agents.lsvi.server import LSVIServer
from fedgym.agents.lsvi.statistics import Statistics, Transitions
from fedgym.agents.lsvi.triggers import log_ratios
from fedgym.agents.lsvi.unsent import Unsent
from fedgym.core.records import Record
from fedgym.federation.seams import Site, Step


@dataclass(frozen=True, eq=False)
class SharedData(Record):
    """What a live agent downloads. The model follows from the data, and so costs no bytes."""

    data: ReplayBuffer
    model: Model
    history: History | None

    def packed(self) -> dict[str, object]:
        data = self.data
        if isinstance(data, SufficientStatistics) and data.rewards.n_samples:
            return {"data": data.summed(self.model.units)}
        return {"data": data.rows}


class Hub(LSVIServer):
    """A server that sends its data."""

    def model(self, site: Site) -> SharedData:  # type: ignore[override]
        return SharedData(self.data, self.latest, self.history)


class LiveLearner(LSVILearner):
    """It refits after every episode, with a server of its own.

    Attributes:
        unshared: The episodes that the hub lacks.
        shared: The model of all else that it knows.
    """

    saved = ("own", "unshared", "shared")

    def __init__(self, learner: LSVILearner, own: LSVIServer) -> None:
        vars(self).update(vars(learner))
        self.own, self.unshared, self.shared = own, Unsent(self.features), self.model

    @property
    def n_unsent(self) -> int:
        return self.unsent.n_samples + self.unshared.n_samples

    def observe(self, step: Step) -> None:
        super().observe(step)
        if step.terminated or step.truncated:
            self._refit()

    def keep(self, rows: Transitions) -> None:
        super().keep(rows)
        self._refit()

    def upload(self) -> Statistics | None:
        return self.unshared.take()

    def take_back(self, upload: Statistics) -> None:
        self.unshared.take_back(upload)

    def download(self, shared: SharedData) -> None:  # type: ignore[override]
        own = self.own
        own.data, own.latest, self.shared = copy.copy(shared.data), shared.model, shared.model
        own.history = copy.copy(shared.history)
        if unshared := self.unshared.peek():
            own.add(0, unshared)
        self.model = own.latest

    def log_ratio(self, data: Statistics | None) -> float:
        """The largest log det(A + ΔA)/det(A) over the steps, for the ΔA of `data`."""
        return log_ratios(self.features, self.shared, data).max()

    def _refit(self) -> None:
        if episode := self.unsent.peek():
            self.own.add(0, episode)
            self.unshared.keep(super().upload() or episode)
            self.model = self.own.latest
