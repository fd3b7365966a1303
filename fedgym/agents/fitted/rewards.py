"""What the defaults make of the rewards, so that neither their units nor their origin matter."""

import math
from typing import NamedTuple

import numpy as np

from fedgym.agents.fitted.layout import Scaling
from fedgym.agents.fitted.memory import Memory
from fedgym.agents.fitted.regression import OnSums
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.core.checks import Array

FEW_PLAYS = 30


class Rewards(NamedTuple):
    """Less the offset.

    Attributes:
        bounds: The least and the greatest that V allows for. They include 0, since episodes end.
        size: The unit of the default β.
    """

    bounds: Array
    size: float


def needs_intercept(space: FunctionSpace) -> bool:
    """Whether the offset must be fitted, since the class could not make up for a wrong one."""
    stated = space.layout.task.reward_range
    lacks = space.bandit and not getattr(space.functions, "has_constant", True)
    return space.centres and lacks and not (stated and sum(stated) == 0)


def intercept(memory: Memory, scaling: Scaling | None) -> float:
    sums = memory.sums(scaling)
    return 0.0 if sums.totals is None else OnSums(memory.space, sums, None, None).intercept()


def origin(memory: Memory, discount: float | None) -> float:
    """A reward to count from. Where episodes can end early, 0 has a meaning and stays."""
    space, (low, high) = memory.space, memory.reward_range.tolist()
    if memory.origin is not None:
        return memory.origin
    if not space.centres or (not space.bandit and _ends_early(memory, discount)):
        return 0.0
    if stated := space.layout.task.reward_range:
        low = high = min(max(0.0, stated[0]), stated[1])
    elif discount is not None and low == high < 0:  # as a cost it already drives the search
        return 0.0
    if space.sums_up and low and memory.sums(space.first_scaling).totals is None:
        return 0.0  # sums of version 1 cannot be shifted
    # Under a discount, counting from the best makes the unknown look good.
    return low if discount is None else high


def reckon(memory: Memory, offset: float, discount: float | None, adapts: bool) -> Rewards:
    """Before any other reward is seen, it hopes for 1."""
    stated = memory.space.layout.task.reward_range
    low, high = (end - offset for end in stated or memory.reward_range.tolist())
    ends = [0.0, 1.0] if low == high == 0 else [min(low, 0.0), max(high, 0.0)]
    bounds, size = np.array(ends), max(-ends[0], ends[1])
    knows_a_prize = memory.space.functions.plans and memory.reward_range[1] > 0
    if (stated and not knows_a_prize) or not memory.samples:
        return Rewards(bounds, size)
    if memory.space.bandit:  # counted from the least, a long tail would double the size
        from_least = offset and low == 0 < high
        spread = 3 * _variance(memory) ** 0.5 if from_least else size
        return Rewards(bounds, min(max(spread, size / 2), size))
    if adapts and _only_costs_of_moving(memory):
        hope = size * max(1, memory.space.functions.domain.horizon / 2)
        return Rewards(np.array([bounds[0], hope]), hope)
    if discount is None:
        return Rewards(bounds, size)
    # A bonus is paid at every step. Sized by a rare prize, it would make idling pay best.
    rows = memory.rows
    paid = np.abs(rows.reward / rows.count - offset)
    if memory.space.functions.plans:
        size = _per_step(memory, paid) or 1.0  # among costs alone, it still hopes for a prize
        return Rewards(np.array([bounds[0], max(bounds[1], size)]), size)
    paid = paid[paid > 1e-12 * abs(offset)]
    return Rewards(bounds, float(np.median(paid)) if len(paid) else 1.0)


def confidence(memory: Memory, span: float, n_models: int) -> float:
    """σ·√(2·log(n/n₀)), a β that grows enough to try any action again.

    σ² is the variance of the rewards while some action has hardly been played, and then a
    quarter of it. Before n₀, a few samples a parameter, widths are large by themselves.
    """
    space, (samples, _, plays, _) = memory.space, memory.tally
    parameters = space.layout.heads * space.n_features
    if space.functions.inputs == "pairs":
        parameters = space.functions.domain.n_pairs
    start = n_models * max(2 * parameters, min(10 * parameters, 300))
    fewest: float = min(filter(None, plays.tolist()), default=0)  # of those ever played
    if samples <= start or not fewest:
        return 0.0
    variance = min(_variance(memory), span**2) * min(max(FEW_PLAYS / fewest, 0.25), 1)
    doubt = span**2 / 2 / (1 + fewest)  # rewards that have never varied may yet
    return math.sqrt(2 * (variance + doubt) * math.log(samples / start))


def _per_step(memory: Memory, paid: Array) -> float:
    """The mean reward on the way, plus that at the end spread over the steps one could idle for."""
    rows, space = memory.rows, memory.space
    assert rows.continues is not None
    ends, repeats = ~rows.continues, rows.count * rows.continues
    on_the_way = np.average(paid, weights=repeats) if repeats.any() else 0.0
    at_the_end = paid[ends & (paid > 0)].mean() if paid[ends].any() else 0.0
    longest = min(space.functions.domain.horizon, space.layout.task.horizon or math.inf)
    if not space.layout.n_states:  # the rows are in order of play, and so show the episodes
        longest = min(longest, np.diff(ends.nonzero()[0], prepend=-1, append=len(ends) - 1).max())
    return float(on_the_way + at_the_end / longest)


def _variance(memory: Memory) -> float:
    total, squares = memory.tally.powers.tolist()
    n = max(sum(memory.tally.plays.tolist()), 1)
    return max(squares / n - (total / n) ** 2, 0)


def _ends_early(memory: Memory, discount: float | None) -> bool:
    rows = memory.rows
    assert rows.continues is not None
    steps = rows.step[~rows.continues]
    return bool(len(steps) if discount is not None else (steps < memory.space.n_stages - 1).any())


def _only_costs_of_moving(memory: Memory) -> bool:
    """Whether each step so far was free or had one same cost, so that idling looks best.

    A cost says little of the prize, except that one worth finding outweighs an episode's costs.
    """
    space, rows, (low, high) = memory.space, memory.rows, memory.reward_range
    if not low < high == 0 or (space.functions.unitless and not space.layout.n_states):
        return False
    costs = rows.reward[rows.continues] / low  # how many of each row's steps had it
    return bool(np.allclose(costs, costs.round()) and costs.any() and not costs.all())
