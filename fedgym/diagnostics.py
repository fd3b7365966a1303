"""Measures for choosing a function class."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize
from scipy.spatial import distance

from fedgym.agents import AsyncNLinUCB, AsyncNLSVIUCB
from fedgym.agents.base import Member
from fedgym.agents.federation import Federation
from fedgym.agents.functions import Finite
from fedgym.core import checks
from fedgym.core.types import Array, Keyword, Keywords, Observation

__all__ = ["Measure", "Monitor", "covering_number", "eluder_dimension"]

MAX_GAPS = 5 * 10**7  # pairs of functions × inputs
SEARCH_BUDGET = 10**7  # entries that the search for the eluder dimension may look at
EXACT_COVER = 60  # functions


class Measure(NamedTuple):
    value: int
    kind: str  # "exact", "lower bound" or "upper bound"

    @property
    def exact(self) -> bool:
        return self.kind == "exact"


def eluder_dimension(values: ArrayLike | Finite, epsilon: float) -> Measure:
    """The eluder dimension of a finite class: the paper's Definition 3.3.

    It is the longest sequence of inputs in which, for one ε′ ≥ ε, each has two functions that
    differ by more than ε′ there and by at most ε′, in root sum of squares, on those before it.

    Args:
        values: Those [F, n] of F functions at n inputs, or a `Finite` class.
        epsilon: The scale ε.
    """
    table, epsilon = _table(values), checks.number("epsilon", epsilon)
    first, second = np.triu_indices(len(table), 1)
    gaps = np.unique((table[first] - table[second]) ** 2, axis=0).T  # [input, pair]

    # What a sequence allows next depends only on its set of inputs, and on the values of ε′²
    # that fit it so far. Those are a union of intervals [low, high).
    budget, longest = SEARCH_BUDGET, 0
    seen: set[tuple[frozenset[int], float, float]] = set()
    stack: list[tuple[frozenset[int], float, float]] = [(frozenset(), epsilon**2, np.inf)]
    while stack and longest < len(gaps):
        if budget < 0:
            return Measure(longest, "lower bound")
        used, low, high = stack.pop()
        longest, spent = max(longest, len(used)), gaps[list(used)].sum(axis=0).clip(low)
        budget -= gaps.size + 20 * len(gaps)
        for point in set(range(len(gaps))) - used:
            for interval in _union(spent, gaps[point].clip(max=high)):
                if (state := (used | {point}, *interval)) not in seen:
                    seen.add(state)
                    stack.append(state)
    return Measure(longest, "exact")


def covering_number(values: ArrayLike | Finite, epsilon: float) -> Measure:
    """The size of the smallest ε-cover of a finite class in the sup norm: Definition 3.4.

    Args:
        values: Those [F, n] of F functions at n inputs, or a `Finite` class.
        epsilon: The scale ε.
    """
    table = _table(values)
    near = distance.cdist(table, table, "chebyshev") <= checks.number("epsilon", epsilon)
    if len(table) <= EXACT_COVER:
        ones = np.ones(len(table))
        best = optimize.milp(ones, integrality=ones, constraints=(near * 1.0, 1, np.inf))
        return Measure(round(best.fun), "exact")
    uncovered, size = np.ones(len(table), bool), 0
    while uncovered.any():
        uncovered &= ~near[near[:, uncovered].sum(axis=1).argmax()]
        size += 1
    return Measure(size, "upper bound")


class Monitor:
    """Takes a team's place in `run` or your own loop, and records how good its widths are.

    Args:
        team: The team to watch.
        truth: Maps an observation to the true values [A] of the actions, such as a bandit's mean
            rewards. The team never sees it.

    Attributes:
        squared_widths: Per step, width² of the pair played, given all earlier data of all agents.
        covered: Per step, whether the acting agent's bonus covered its error at that pair.
    """

    def __init__(
        self, team: Federation, truth: Callable[[Observation], ArrayLike] | None = None
    ) -> None:
        if not isinstance(team, Federation) or team.functions is None:
            raise ValueError(f"team must be one with a function class, got {team!r}")
        self.team, self.truth = team, truth
        self.squared_widths: list[float] = []
        self.covered: list[bool] = []
        settings: Keywords = {"functions": team.functions, "ridge": team.ridge, "seed": team.seed}
        cls = AsyncNLSVIUCB if team.looks_ahead else AsyncNLinUCB
        settings |= {"discount": team.discount} if team.looks_ahead else {}
        self._pool = cls(team.task, n_agents=len(team), alpha=0, **settings)

    def __len__(self) -> int:
        return len(self.team)

    def __getitem__(self, key: int | str) -> _Watched:
        member = self.team[key]
        return _Watched(member.act, functools.partial(self._observe, member), member.reset)

    @property
    def width_sum(self) -> Array:
        """The running Σ width² of Lemma 6.2. It grows as the dimension times log T."""
        return np.cumsum(self.squared_widths)

    @property
    def coverage(self) -> float:
        """The share of steps with |fit − truth| ≤ β·width."""
        if not self.covered:
            raise ValueError("coverage needs truth= and at least one step")
        return float(np.mean(self.covered))

    def _observe(
        self, member: Member, obs: Observation, action: int, *rest: Keyword, **masks: Keyword
    ) -> None:
        team, index = self.team, member.index
        learner, column = team.learners[index], action - team.encoder.first_action
        step, beta = learner.step, learner.model.beta
        values, widths = team.estimate(obs, index, step)
        pooled = self._pool.estimate(obs, step=step)[1]
        member.observe(obs, action, *rest, **masks)
        self._pool.learners[index].step = step
        self._pool[index].observe(obs, action, *rest, **masks)
        self.squared_widths.append(float(pooled[column]) ** 2)
        if self.truth:
            truth = checks.shaped("truth(obs)", self.truth(obs), values.shape)
            self.covered.append(bool(abs(values - truth)[column] <= beta * widths[column]))


class _Watched(NamedTuple):
    act: Callable[..., int]
    observe: Callable[..., None]
    reset: Callable[[], None]


def _table(values: ArrayLike | Finite) -> Array:
    table = checks.floats("values", getattr(values, "functions", values))
    if table.ndim < 2 or not table.size:
        raise ValueError(f"values must have shape (functions, inputs), got {table.shape}")
    checks.integer("functions² × inputs ÷ 2", len(table) * table.size // 2, 0, MAX_GAPS)
    return table.reshape(len(table), -1)


def _union(lows: Array, highs: Array) -> list[tuple[float, float]]:
    """Disjoint intervals that cover the same points as [lows[i], highs[i])."""
    lows, highs = lows[lows < highs], highs[lows < highs]
    order = lows.argsort()
    lows, reach = lows[order], np.maximum.accumulate(highs[order])
    starts = [0, *np.flatnonzero(lows[1:] > reach[:-1]) + 1, len(lows)] if len(lows) else []
    return [(lows[i], reach[j - 1]) for i, j in itertools.pairwise(starts)]
