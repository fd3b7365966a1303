"""When a client starts an exchange. A trigger is any function of a client."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedgym.federation.loop import Client
from fedgym.storage.state import own_copy

ROUNDING = 1e-9  # sums of the same widths differ by this much with their order

Trigger = Callable[[Client], bool]


class Predictable(ABC):
    """A trigger that says how long it cannot fire, so that those episodes can be played as a batch.

    Attributes:
        quiet_below: It never fires while the learner's `spent`, its Σ width², is below this.
    """

    quiet_below: float
    patience = math.inf

    @abstractmethod
    def __call__(self, client: Client) -> bool: ...

    def quiet_episodes(self, client: Client) -> int:
        """After this many more episodes it may fire, whatever `spent` is."""
        return sys.maxsize


class Threshold(Predictable):
    """Σ width² ≥ α when an episode ends: eqs. 4 and 8.

    Args:
        patience: After this many steps of an episode, it does not wait for its end.
    """

    def __init__(self, alpha: float, patience: float) -> None:
        self.quiet_below, self.patience = alpha * (1 - ROUNDING), patience

    def __call__(self, client: Client) -> bool:
        waits_for_the_end = 0 < client.in_episode < self.patience
        return not waits_for_the_end and client.learner.spent >= self.quiet_below


class ClientView(NamedTuple):
    """What a user's trigger is shown of a client. All count from its last exchange."""

    episodes: int
    samples: int
    spent: float  # Σ width²; in an MDP, at the step where it is largest


class OwnTrigger:
    """A user's function of a `ClientView`, or a callable object that names its state in `saved`."""

    saved: tuple[str, ...] = ()

    def __init__(self, rule: Callable[[ClientView], bool], patience: float) -> None:
        if not callable(rule) or isinstance(rule, type):
            raise ValueError(
                "trigger must be a function of a client, such as "
                f"lambda client: client.episodes >= 5, got {rule!r}. On the command line, name "
                "a subclass of Federation that passes it"
            )
        self.rule, self.patience = rule, patience
        if hasattr(rule, "saved"):
            self.rule, self.saved = own_copy(rule), ("rule",)

    def __call__(self, client: Client) -> bool:
        if 0 < client.in_episode < self.patience:
            return False
        spent = np.float64(max(client.learner.spent, 0))  # a rule may divide by it, and it may be 0
        answer = self.rule(ClientView(client.episodes, client.samples, spent))
        if not isinstance(answer, bool | np.bool_):
            raise ValueError(f"trigger must return True or False, got {answer!r}")
        return bool(answer)
