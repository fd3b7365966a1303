"""When a client starts an exchange."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from fedgym.agents.exploration.ties import TOLERANCE
from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.data import Data, Moments
from fedgym.agents.fitted.memory import summed
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.least_squares import Ellipsoid
from fedgym.agents.functions.shrunk import folded
from fedgym.agents.state import own_copy
from fedgym.core.checks import Array
from fedgym.core.shortcuts import holds


class Trigger(ABC):
    """It is asked at the end of each episode.

    Attributes:
        quiet_below: It never fires while `client.spent` is below this, so a client may play
            that far without asking. At 0 it must be asked after every episode.
    """

    quiet_below = 0.0
    saved: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not holds(cls, "quiet_below", "fires"):
            cls.quiet_below = 0.0

    @abstractmethod
    def fires(self, client: Client) -> bool: ...

    def quiet_episodes(self, client: Client) -> int:
        """However little is spent, it may fire after this many more."""
        return sys.maxsize


class WidthTrigger(Trigger):
    """Σ width² ≥ α at some step: eqs. 4 and 8."""

    def __init__(self, alpha: float) -> None:
        self.threshold = alpha * (1 - TOLERANCE)

    def fires(self, client: Client) -> bool:
        return max(client.spent) >= self.threshold

    @property
    def quiet_below(self) -> float:  # type: ignore[override]
        return self.threshold


class DeterminantTrigger(Trigger):
    """det(A + ΔA)/det(A) > 1 + α at some step.

    A row adds at most its width² to the log of that ratio. So `client.spent` bounds the log,
    and determinants are needed only when the bound says that they might matter.
    """

    def __init__(self, alpha: float) -> None:
        self.threshold = math.log1p(alpha) * (1 + TOLERANCE)

    def fires(self, client: Client) -> bool:
        if max(client.spent) >= self.threshold and (unsent := client.outbox.unsent()):
            client.spent = log_ratios(client.space, client.policy, unsent).tolist()
        return max(client.spent) > self.threshold

    @property
    def quiet_below(self) -> float:  # type: ignore[override]
        return self.threshold


class ClientView(NamedTuple):
    """What a user's trigger is shown of a client. All count from its last exchange."""

    episodes: int
    samples: int
    spent: float  # Σ width²; in an MDP, at the step where it is largest


class OwnTrigger(Trigger):
    """A user's function of a `ClientView`, or a callable object that names its state in `saved`."""

    def __init__(self, rule: Callable[[ClientView], bool]) -> None:
        if not callable(rule) or isinstance(rule, type):
            raise ValueError(
                "trigger must be a function of a client, such as "
                f"lambda client: client.episodes >= 5, got {rule!r}. On the command line, name "
                "a subclass of Federation that passes it"
            )
        self.rule = rule
        if hasattr(rule, "saved"):
            self.rule, self.saved = own_copy(rule), ("rule",)

    def fires(self, client: Client) -> bool:
        spent = np.float64(max(client.spent))  # a rule may divide by it, and it may be 0
        answer = self.rule(ClientView(client.episodes, client.outbox.samples, spent))
        if not isinstance(answer, bool | np.bool_):
            raise ValueError(f"trigger must return True or False, got {answer!r}")
        return bool(answer)


def log_ratios(space: FunctionSpace, policy: Policy, data: Data) -> Array:
    """log det(A + ΔA)/det(A) at each step, for the policy's A and the ΔA of `data`."""
    parts = [data] if isinstance(data, Moments) else data.by_step(space.n_stages)
    ratios = np.zeros(space.n_stages)
    for step, stage in enumerate(policy.stages):
        sums = summed(space, parts[step], policy.scaling)
        for head in sums.count.nonzero()[0]:
            ratios[step] += cast(Ellipsoid, folded(stage.widths[head])).log_ratio(sums.grams[head])
    return ratios
