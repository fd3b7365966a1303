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
    """Statistics of one upload, or of all of a site's. What an upload does not show is None."""

    samples: int
    mean_reward: float | None
    lowest_reward: float
    highest_reward: float
    largest_input: float | None

    @property
    def largest_reward(self) -> float:
        return max(-self.lowest_reward, self.highest_reward)


class Verdicts(NamedTuple):
    """What a server leaves out: each site's number of wild samples, and the sites set aside."""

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
    """How uploads that cross a network are validated and split.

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
        """The settings that another team must share, for these uploads to be valid there."""


class SiteLearner(Learner[P, M]):
    """A learner whose state is a `model`, the part that holds `unsent` data, and its `step`."""

    model: M
    unsent: object
    explorer: object = None  # how far its exploring has faded, if the model does not tell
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
        """The step of its episode that an observation is at. It raises where `observe` would."""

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
        """Set the time at which the steps that follow were decided, for `erase`."""

    def erase(self, since: float, until: float) -> None:
        """Drop this period's rows from those that its last upload left behind."""


class Translation(ABC):
    """Converts stored data from a schema to one with more columns, categories or actions.

    Attributes:
        actions: The new number of each old action.
    """

    actions: Array

    @abstractmethod
    def inputs(self, x: Array) -> Array: ...

    @abstractmethod
    def data(self, data: Tree) -> Tree:
        """Convert an upload's data."""

    @abstractmethod
    def entry(self, kind: str, entry: Tree) -> Tree:
        """Convert an entry of a site's journal."""


class SiteServer(Aggregator[P, M]):
    """An aggregator whose `copy.copy` can take an `add` without changing the original."""

    samples: int

    def verdicts(self) -> Verdicts:
        return Verdicts({}, [])


class ServedTeam(Team):
    """A team whose learners are `SiteLearner`s, and whose aggregator is a `SiteServer`.

    Attributes:
        functions: The function class, whose random features must be the same at all sites.
        share: What leaves a site: "rows", "sums" or "weights".
        promise: What a site promises for its rows.
        noise_source: The privacy noise of a real site. In one process, noise is simulated.
        log_horizon: The length of a log's episodes: 1 for a bandit, infinite under a discount.
    """

    functions: object
    share: str
    promise = Promise()
    noise_source: Noise | None = None
    log_horizon: float
    upload_rules: UploadRules

    @abstractmethod
    def translation_from(self, old: ServedTeam) -> Translation:
        """Also makes its random features agree with those of the team on the old schema."""

    @abstractmethod
    def upgraded(self, stored: Tree) -> Tree:
        """Migrate an upload, a model or a part's state, if an older release stored it."""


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
