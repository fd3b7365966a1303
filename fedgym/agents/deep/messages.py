"""What the deep team's sites and server send each other."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedgym.agents.served import Summary
from fedgym.core.records import Packed, Record, stored_as
from fedgym.core.types import Array
from fedgym.federation.aggregation import Update

LAST, GOES_ON, TERMINATES = range(3)  # a row is an observation alone, or a step that does this
COLUMNS = ("x", "legal", "levels", "reward", "explores", "kind")
MOST_CHANGE = 1e6  # of a weight in one update, so that a diverging run stays finite


@stored_as("Trajectory")
@dataclass(frozen=True, eq=False)
class Trajectory(Record):
    """Steps in order of play. One that goes on has its next observation in the next row."""

    x: Array  # as bytes, where observations are
    legal: Array  # [n, D, L]
    levels: Array  # [n, D], the action
    reward: Array
    explores: Array  # whether the action was chosen with no regard to Q, as in a log
    kind: Array
    ends_log: bool | None = None  # if so, training goes on until the values have settled

    @property
    def n_samples(self) -> int:
        return int(np.count_nonzero(self.kind))

    def __getitem__(self, rows: slice) -> Self:
        """Some rows. The last one's step is cut off, unless it terminates its episode."""
        cut = {name: getattr(self, name)[rows] for name in COLUMNS}
        kind = cut.pop("kind")
        kind = np.append(kind[:-1], kind[-1] * (kind[-1] == TERMINATES)).astype(kind.dtype)
        return type(self)(kind=kind, **cut)

    def summary(self) -> Summary:
        paid = self.reward[self.kind != LAST]
        return Summary(len(paid), paid.mean(), paid.min(), paid.max(), float(np.abs(self.x).max()))

    def packed(self) -> dict[str, object]:
        return vars(self) | {name: Packed.exactly(getattr(self, name)) for name in COLUMNS}


@stored_as("NetworkWeights")
@dataclass(frozen=True, eq=False)
class Weights(Record):
    flat: Array  # all that is trained, beginning with the last layer of Q and H
    units: Array  # what `Network.units` holds
    version: int = 0  # how many uploads it rests on


@stored_as("SiteUpdate")
@dataclass(frozen=True, eq=False, kw_only=True)
class SiteUpdate(Update):
    """The last layer of Q and H changes in units of Q's spread, so a compressor sees one scale."""

    units: Array  # by the site's own data
    n_samples: int
    rewards: Array  # their mean, least and most
    ends_log: bool | None = None  # if so, it is a site's fit to its whole log

    def unscaled(self, n_head: int) -> Array:
        """The change in the weights' units. The first `n_head` are the last layer of Q and H."""
        change = self.change.astype(float).clip(-MOST_CHANGE, MOST_CHANGE)
        change[:n_head] *= self.units[0] or 1
        return change

    def summary(self) -> Summary:
        mean, least, most = self.rewards.tolist()
        return Summary(self.n_samples, mean, least, most, None)
