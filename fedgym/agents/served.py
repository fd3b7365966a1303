"""What `fedgym serve` and `fedgym.connect` need of a team, beyond its learners and its server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from fedgym.agents.team import Team
from fedgym.core.checks import LARGEST
from fedgym.core.types import Array, Tree
from fedgym.federation.privacy import Noise, Promise
from fedgym.federation.seams import Aggregator, Learner, M, Site, Step

if TYPE_CHECKING:
    from fedgym.data.logs.steps import Steps


class Summary(NamedTuple):
    """Of one upload, or of all of a site's. What an upload does not show is None."""

    samples: int
    mean_reward: float | None
    lowest_reward: float
    highest_reward: float
    largest_input: float | None

    @property
    def largest_reward(self) -> float:
        return max(-self.lowest_reward, self.highest_reward)


class Verdicts(NamedTuple):
    """What a server does not believe: each site's wild samples, and whole sites."""

    wild: dict[Site, int]
    aside: list[Site]


class NeedsRows(ValueError):
    """This team cannot learn from sums."""


class Payload(Protocol):
    """An upload's data."""

    @property
    def n_samples(self) -> int: ...

    def summary(self) -> Summary: ...


P = TypeVar("P", bound=Payload)


class UploadRules(ABC, Generic[P]):
    """What a server may take from a network.

    Attributes:
        limit: On one upload, in bytes.
    """

    limit = 64 * 2**20

    @abstractmethod
    def check(self, data: Tree) -> None:
        """Raise a ValueError unless it could be a learner's upload."""

    @abstractmethod
    def pieces(self, data: P, limit: int) -> Iterator[P]:
        """`data` as uploads of at most half this many bytes."""

    @abstractmethod
    def meaning(self, data: Sequence[P]) -> dict[str, object]:
        """What another team must have in common with this one, for these to mean the same."""


class SiteLearner(Learner[P, M]):
    """A learner whose state is a `model`, the part that holds `unsent` data, and its `step`."""

    model: M
    unsent: object
    step: int
    n_sent: int
    n_wild = 0  # of the unsent rows

    @property
    @abstractmethod
    def n_unsent(self) -> int: ...

    @property
    def has_learnt(self) -> bool:
        """Whether its model was fitted to any data."""
        return cast(Tree, self.model).version > 0

    @abstractmethod
    def estimate(self, x: Array, steps: Array) -> tuple[Array, Array]:
        """The values and the widths [n, A]."""

    @abstractmethod
    def step_at(self, x: Array) -> int:
        """Which of its episode an observation is at. It raises where `observe` would."""

    @abstractmethod
    def keep_log(self, log: Steps, ends_log: bool = True) -> None:
        """Add logged steps to the unsent ones."""

    def choose(self, x: Array, legal: Array | None, k: int) -> tuple[list[int], list[float], Array]:
        """For a bandit: k different actions, the probability of each, and all the values."""
        raise NotImplementedError

    def correct(self, step: Step) -> None:
        """For a bandit: a step that was observed with a reward of 0 has paid this after all."""
        raise NotImplementedError

    def date(self, moment: float) -> None:
        """The steps that follow were decided then."""

    def erase(self, since: float, until: float) -> None:
        """Drop those of this time among the rows that its last upload left behind."""


class Translation(ABC):
    """From the terms of a schema to those of a larger one.

    Attributes:
        actions: The new number of each old action.
    """

    actions: Array

    @abstractmethod
    def inputs(self, x: Array) -> Array: ...

    @abstractmethod
    def data(self, data: Tree) -> Tree:
        """An upload's."""

    @abstractmethod
    def entry(self, kind: str, entry: Tree) -> Tree:
        """One of a site's journal."""


class SiteServer(Aggregator[P, M]):
    """An aggregator of which `copy.copy` makes one to which `add` may be tried."""

    samples: int

    def verdicts(self) -> Verdicts:
        return Verdicts({}, [])


class ServedTeam(Team):
    """A team whose learners are `SiteLearner`s, and whose aggregator is a `SiteServer`.

    Attributes:
        functions: A part that the server's sites must all have the same, such as random features.
        share: What leaves a site: "rows", "sums" or "weights".
        promise: What a site promises for its rows.
        noise_source: That of a real site. In one process, noise is simulated.
        log_horizon: By which a log's rows are cut into steps.
    """

    functions: object
    share: str
    promise = Promise()
    noise_source: Noise | None = None
    log_horizon: float
    upload_rules: UploadRules

    @abstractmethod
    def translation_from(self, old: ServedTeam) -> Translation:
        """Its own random features are made to agree with those of the team on the old schema."""

    @abstractmethod
    def upgraded(self, stored: Tree) -> Tree:
        """An upload, a model or a part's state that an older release may have stored."""


def check_array(
    name: str,
    array: object,
    shape: tuple[int, ...],
    dtype: type,
    low: float = -LARGEST,
    high: float = LARGEST,
) -> None:
    if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype != dtype:
        found = f"{array.dtype} {array.shape}" if isinstance(array, np.ndarray) else "no array"
        raise ValueError(f"{name} must be {np.dtype(dtype)} of shape {shape}, got {found}")
    if not ((low <= array) & (array <= high)).all():
        raise ValueError(f"{name} must be finite and between {low:g} and {high:g}")
