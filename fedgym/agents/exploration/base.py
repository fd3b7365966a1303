"""How values and widths become a choice."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from fedgym.agents.exploration.ties import best_actions, tied_for_best
from fedgym.core.task import Task
from fedgym.core.types import Array
from fedgym.storage.state import own_copy


class Scores(ABC):
    """What an exploration rule is shown: the estimates of Q at n states.

    Attributes:
        values: The fitted values [n, A].
        beta: The team's multiplier of widths, in the units of the rewards.
        step: The step of the episode, from 0. It is 0 in a bandit and under a discount.
        bandit: Whether episodes have one step.
    """

    values: Array
    beta: float
    step: int
    bandit: bool

    @property
    @abstractmethod
    def widths(self) -> Array:
        """How unsure each of the values is [n, A]. A width shrinks where data are."""

    @property
    @abstractmethod
    def samples(self) -> int:
        """How many samples the fit rests on."""

    @abstractmethod
    def spreads(self) -> Array:
        """How the errors follow from k standard normals: [n, A, k], or [n, A] for one each."""

    @abstractmethod
    def lasting_errors(self, draws: int) -> Array:
        """The largest [n, A] of a few draws of the errors, which are fixed until the next fit."""

    @abstractmethod
    def repeated(self, row: int, times: int) -> Self:
        """The values and the widths of one state, as if it came many times."""


class Exploration:
    """Write `backup` to play the best of your own scores, or `probabilities` to play at random.

    With neither, it is greedy. One copy serves all of a team's agents and its server.

    Attributes:
        stateless: Set it if your methods depend on their arguments alone. `fedgym.run` may then
            call them on many episodes at once, which is quicker and gives the same run.
        saved: The attributes that change as it is used, which a checkpoint should hold.
        growth: How much it needs of the growth in β that keeps optimism from giving an action up.
        explores: Whether a larger β makes it try what it knows least.
    """

    stateless = False
    saved: tuple[str, ...] = ()
    growth = 1.0
    explores = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        plays_as_base = cls.probabilities is Exploration.probabilities
        if "sample" in vars(cls) and cls.backup is Exploration.backup and plays_as_base:
            raise TypeError(f"{cls.__name__}.sample would never be called: subclass Sampling")

    def backup(self, scores: Scores) -> Array:
        """Q [n, A]. Its maximum is the value of a next state, and by default it is played."""
        return scores.values

    def probabilities(self, scores: Scores, legal: Array) -> Array:
        """That [n, A] of each action, which is 0 where `legal` [n, A] is False."""
        best = tied_for_best(checked(self, "backup", scores), legal)
        return best / best.sum(axis=1, keepdims=True)

    def exploit(self, scores: Scores) -> Array:
        """What `predict` is greedy on [n, A]."""
        return scores.values

    def default_beta(self, of_optimism: float) -> float:
        """β for rewards of size 1, where the user gives none."""
        return of_optimism

    def choose(self, scores: Scores, legal: Array | None, uniforms: Array) -> Array:
        """An action [n] for each state, drawn from `probabilities` by the uniform numbers [n]."""
        if type(self).probabilities is Exploration.probabilities:
            return best_actions(checked(self, "backup", scores), legal, uniforms)
        running = probabilities_of(self, scores, legal).cumsum(axis=1)
        return (running > uniforms[:, None] * running[:, -1:]).argmax(axis=1)

    def bound_to(self, task: Task, bandit: bool) -> Self:
        """A copy for one team, which shares no state with this one."""
        return own_copy(self)


def checked(rule: Exploration, method: str, scores: Scores, *more: Array) -> Array:
    """What a method returns. A user's may not change the widths, which the trigger reads too."""
    if rule.__module__.startswith("fedgym."):
        return getattr(rule, method)(scores, *more)
    scores.values.setflags(write=False)
    scores.widths.setflags(write=False)
    found = getattr(rule, method)(scores, *more)
    if getattr(found, "shape", None) != scores.values.shape:
        raise ValueError(
            f"{type(rule).__name__}.{method} must return an array of shape "
            f"{scores.values.shape}, as scores.values is, got {getattr(found, 'shape', found)!r}"
        )
    return found


def probabilities_of(rule: Exploration, scores: Scores, legal: Array | None) -> Array:
    legal = np.ones(scores.values.shape, bool) if legal is None else legal
    found = checked(rule, "probabilities", scores, legal)
    sound = (found >= 0).all(axis=1) & (abs(found.sum(axis=1) - 1) < 1e-6)
    sound &= ~found.any(axis=1, where=~legal)
    if not sound.all():
        row = sound.argmin()
        raise ValueError(
            f"{type(rule).__name__}.probabilities must be at least 0, sum to 1, and be 0 "
            f"at illegal actions: got {found[row]} where legal is {legal[row].astype(int)}"
        )
    return found
