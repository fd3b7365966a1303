"""The parts of a federation. U is what a site uploads, and M the model that comes back."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from fedgym.core.records import STORED, Names
from fedgym.core.types import Action, Array, Tree
from fedgym.storage.state import Stateful

U = TypeVar("U")
M = TypeVar("M")
M_co = TypeVar("M_co", covariant=True)
Site = int | str  # a member's number, or the name on a token


class Step(NamedTuple):
    """A checked transition. Observations are flat vectors, and discrete actions count from 0."""

    x: Array
    action: Action
    reward: float
    next_x: Array | None  # None for an agent that never looks at it
    next_legal: Array | None  # None if all actions are legal
    terminated: bool
    truncated: bool


STORED[Step] = Names("Step", {field: field for field in Step._fields})


class Learner(Stateful, ABC, Generic[U, M]):
    """One agent's side of an algorithm.

    Attributes:
        spent: How much it has learnt since its last upload, such as Σ width², for a trigger.
    """

    spent = 0.0

    @abstractmethod
    def act(self, x: Array, legal: Array | None) -> Action:
        """The action to play at an observation, among the `legal` ones [A]. None allows all."""

    @abstractmethod
    def observe(self, step: Step) -> None:
        """Learn from a step, or keep it for the next upload."""

    @abstractmethod
    def upload(self) -> U | None:
        """What to send now. With None, it only downloads."""

    @abstractmethod
    def download(self, model: M) -> None:
        """Take the server's answer."""

    def values(self, x: Array, steps: Array) -> Array:
        """What `predict` is greedy on [n, A], at observations [n, d] and their steps [n]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `values` to predict")

    def greedy(self, x: Array, steps: Array, legal: Array | None) -> Array:
        """The actions [n] of `predict`."""
        values = self.values(x, steps)
        return (values if legal is None else np.where(legal, values, -np.inf)).argmax(axis=-1)

    def probabilities(self, x: Array, legal: Array | None, step: int | None) -> Array:
        """The probabilities [n, A] of `act`'s actions: now, or at this step of an episode."""
        raise NotImplementedError(f"{type(self).__name__} does not say how likely its actions are")

    def reset(self) -> None:
        """Abandon the episode in progress."""

    def take_back(self, upload: U) -> None:
        """The server refused this upload. Keep whatever the next one would otherwise lack."""


class Aggregator(Stateful, ABC, Generic[U, M]):
    """The server's side of an algorithm."""

    @abstractmethod
    def add(self, site: Site, upload: U) -> None:
        """Learn from an upload. If it raises, nothing should have changed."""

    @abstractmethod
    def model(self, site: Site) -> M:
        """What this site downloads."""

    def delta(self, site: Site, holds: Tree) -> Tree:
        """The part of `model` that a site lacks, by what its `Incremental` link says it holds."""
        return self.model(site)


class Upload(NamedTuple, Generic[U]):
    """It is sent again with the same id until answered. With no data, it asks for a download."""

    id: str
    data: U | None
    holds: Tree = None


class Refused(Exception):
    """The server did not take an upload. Its cause says why."""


class Link(Protocol[U, M_co]):
    """A client's line to the server. Wrappers count, delay and compress what passes."""

    def exchange(self, upload: Upload[U]) -> M_co | None:
        """The model, or None if it has not come yet. After an error, the caller sends it again."""
