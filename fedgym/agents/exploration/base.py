"""How values and widths become a choice."""

from typing import Self

import numpy as np

from fedgym.agents.exploration.ties import tied_for_best
from fedgym.agents.fitted.scores import Scores
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.state import own_copy
from fedgym.core.checks import Array
from fedgym.core.randomness import Stream
from fedgym.core.shortcuts import holds


class Exploration:
    """Write `backup` to play the best of your own scores, or `probabilities` to play at random.

    With neither, it is greedy. One copy serves all of a team's agents and its server.

    Attributes:
        stateless: Set it if your methods depend on their arguments alone. `fedgym.run` may then
            call them on many episodes at once, which is quicker and gives the same run.
        saved: The attributes that change as it is used, which a checkpoint should hold.
        draws: How many uniform numbers one choice takes.
        growth: How much it needs of the growth that keeps optimism from giving an action up.
    """

    stateless = False
    saved: tuple[str, ...] = ()
    draws = 1
    growth = 1.0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "sample" in vars(cls) and all(
            getattr(cls, name) is getattr(Exploration, name) for name in ("backup", "probabilities")
        ):
            raise TypeError(f"{cls.__name__}.sample would never be called: subclass Sampling")
        # A way to choose is true only of the probabilities that it was written for.
        if not holds(cls, "probabilities", "choose", "act"):
            raise TypeError(f"{cls.__name__} chooses in its own way: write its probabilities too")
        if not holds(cls, "choose", "probabilities"):
            cls.choose = Exploration.choose  # type: ignore[method-assign]
        if not holds(cls, "stateless", "backup", "probabilities", "sample"):
            cls.stateless = False

    def backup(self, scores: Scores) -> Array:
        """Q [n, A]. Its maximum is the value of a next state, and by default it is played."""
        return scores.values

    def probabilities(self, scores: Scores, legal: Array) -> Array:
        """The chance [n, A] of each action, which is 0 where `legal` [n, A] is False."""
        best = tied_for_best(backed_up(self, scores), legal)
        return best / best.sum(axis=1, keepdims=True)

    def exploit(self, scores: Scores) -> Array:
        """What `predict` is greedy on [n, A]."""
        return scores.values

    def default_beta(self, of_optimism: float) -> float:
        """β for rewards of size 1, where the user gives none."""
        return of_optimism

    def choose(self, scores: Scores, legal: Array | None, uniforms: Array) -> Array:
        """An action [n] for each state, drawn by the uniform numbers [n, draws]."""
        running = chances(self, scores, legal).cumsum(axis=1)
        return (running > uniforms[:, :1] * running[:, -1:]).argmax(axis=1)

    def act(self, scores: Scores, legal: Array | None, random: Stream) -> int:
        """`choose` at one state."""
        legal = None if legal is None else legal[None]
        return self.choose(scores, legal, random.take(self.draws)[None]).item()

    def bound_to(self, space: FunctionSpace) -> Self:
        """A copy that is ready to use on `space`, and shares no state with this one."""
        return own_copy(self)


def backed_up(exploration: Exploration, scores: Scores) -> Array:
    """`exploration.backup`, checked."""
    return shaped_as(scores, exploration, "backup", exploration.backup(scores.read_only()))


def exploited(exploration: Exploration, scores: Scores) -> Array:
    """`exploration.exploit`, checked."""
    return shaped_as(scores, exploration, "exploit", exploration.exploit(scores.read_only()))


def chances(exploration: Exploration, scores: Scores, legal: Array | None) -> Array:
    """`exploration.probabilities`, checked."""
    legal = np.ones(scores.values.shape, bool) if legal is None else legal
    found = exploration.probabilities(scores.read_only(), legal)
    found = shaped_as(scores, exploration, "probabilities", found)
    sound = (found >= 0).all(axis=1) & (abs(found.sum(axis=1) - 1) < 1e-6)
    sound &= ~found.any(axis=1, where=~legal)
    if not sound.all():
        row = sound.argmin()
        raise ValueError(
            f"{type(exploration).__name__}.probabilities must be at least 0, sum to 1, and be 0 "
            f"at illegal actions: got {found[row]} where legal is {legal[row].astype(int)}"
        )
    return found


def shaped_as(scores: Scores, exploration: Exploration, method: str, found: Array) -> Array:
    if getattr(found, "shape", None) != scores.values.shape:
        raise ValueError(
            f"{type(exploration).__name__}.{method} must return an array of shape "
            f"{scores.values.shape}, as scores.values is, got {getattr(found, 'shape', found)!r}"
        )
    return found
