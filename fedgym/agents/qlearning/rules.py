"""The update rules, compiled with numba, and the loops that repeat them.

`observe` and the loops call the same rules. They share this file because numba renews a cached
function only when its own file changes. Import it late: numba is slow to load.

Tables have a first axis that counts agents, or the two estimates of double Q-learning.

A loop returns only numbers, and writes the rest into its caller's arrays. To return an array numba
runs Python code, in which a Ctrl-C that is waiting turns into a SystemError.
"""

from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeVar, cast

import numba
import numpy as np

from fedgym.core import alias
from fedgym.core.alias import AliasTable
from fedgym.core.types import Array, Keywords
from fedgym.federation import aggregation

P = ParamSpec("P")
T = TypeVar("T")
Real = TypeVar("Real", float, Array)
Transition = tuple[int, int, float, int, bool]  # s, a, r, s′, and whether it terminates

# Rules allocate nothing, so they can do without numba's reference counting, which is slow.
INLINED: Keywords = {"forceinline": True, "_nrt": False}


def _compiled(function: Callable[P, T], options: Keywords) -> Callable[P, T]:
    try:
        return numba.njit(cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # no folder for the cache can be written, so each process compiles
        return numba.njit(error_model="numpy", **options)(function)


def rule(function: Callable[P, T]) -> Callable[P, T]:
    return _compiled(function, INLINED)


def loop(function: Callable[P, T]) -> Callable[P, T]:
    return _compiled(function, {})


draw_outcome = cast(Callable[..., int], numba.njit(**INLINED)(alias.draw_outcome))
mean = numba.njit(aggregation.mean)
importance = numba.njit(aggregation.importance)
index = cast(Callable[[int], int], np.uint64)  # numba tests each signed index for being negative


# Choosing an action from the values [A] of one state, with one uniform number.


@rule
def highest(values: Array, legal: Array) -> float:
    top = -np.inf
    for a in range(len(values)):
        if legal[a]:
            top = max(top, values[a])
    return top


@rule
def greedy(values: Array, legal: Array, uniform: float) -> int:
    """One of the actions that reach `highest`, each as likely."""
    top, n_tied = highest(values, legal), 0
    for a in range(len(values)):
        n_tied += legal[a] & (values[a] == top)
    rank, seen, chosen = int(uniform * n_tied), 0, 0
    for a in range(len(values) - 1):
        seen += legal[a] & (values[a] == top)
        chosen += seen <= rank
    return chosen


@rule
def pick(weights: Array, uniform: float) -> int:
    """An index, with a probability in proportion to its weight."""
    total = below = chosen = 0  # a mask is then summed as integers, which is quicker
    for i in range(len(weights)):
        total += weights[i]
    for i in range(len(weights) - 1):
        below += weights[i]
        chosen += below <= uniform * total
    return chosen


@rule
def epsilon_greedy(values: Array, legal: Array, epsilon: float, uniform: float) -> int:
    if uniform < epsilon:
        return pick(legal, uniform / epsilon)
    return greedy(values, legal, (uniform - epsilon) / (1 - epsilon))


# Learning and averaging.


@rule
def scheduled_rate(scale: float, slope: float, t: Real) -> Real:
    return scale / (1 + slope * t)


@rule
def blend(old: float, target: float, rate: float) -> float:
    return (1 - rate) * old + rate * target


@rule
def update(
    q: Array, k: int, judge: int, step: Transition, best: int, discount: float, rate: float
) -> None:
    """Q_k(s, a) ← (1 − η)·Q_k(s, a) + η·[r + γ·Q_judge(s′, best)], for best = argmax Q_k(s′, ·).

    In Q-learning `judge` is k, and in double Q-learning it is the other table.
    """
    s, a, reward, following, terminated = step
    future = 0.0 if terminated else q[judge, following, index(best)]
    q[k, s, a] = blend(q[k, s, a], reward + discount * future, rate)


@rule
def toss(coin: float) -> tuple[int, int]:
    """The table that double Q-learning updates, and the one that gives the next state's value."""
    k = int(coin < 0.5)
    return k, 1 - k


@rule
def ends_period(visits: Array, since_sync: Array, period: int, m: int, s: int, a: int) -> bool:
    """Count agent m's visit to (s, a). Once all have made `period` steps, a new period begins."""
    visits[m, s, a] += 1
    since_sync[m] += 1
    if since_sync[m] != period:
        return False
    for k in range(len(since_sync) - 1, -1, -1):  # the last to step is the likeliest to be behind
        if since_sync[k] < period:
            return False
    since_sync[:] = 0
    return True


@loop
def average(q: Array, visits: Array, emphasis: float, server: Array) -> None:
    """A sync: the server adds the mean of the agents' updates, and all adopt its table."""
    flat, counts = q.reshape(len(q), -1), visits.reshape(len(q), -1)
    weights = importance(counts, emphasis) if emphasis else np.ones(flat.shape)
    server += mean(flat - server.ravel(), weights).reshape(server.shape)
    for k in range(len(q)):
        q[k], visits[k] = server, 0


# Loops along trajectories. A `behavior` or `coins` of None is compiled away.


class Tables(NamedTuple):
    """A team's tables and settings, and the uniforms [K, T] that choose its next T actions."""

    q: Array
    updates: Array
    legal: Array
    epsilon: float
    discount: float
    scale: float
    slope: float
    uniforms: Array


class Syncing(NamedTuple):
    server: Array
    visits: Array
    since_sync: Array
    period: int
    emphasis: float


class World(NamedTuple):
    dynamics: AliasTable
    rewards: Array
    regrets: Array
    time_limit: int


class Stretch(NamedTuple):
    """Up to T steps for each of K agents. Playing it writes into all from `states` on.

    Attributes:
        starts: [K, ·], the first states of the episodes to come.
        noise: [K, T], the uniforms that choose next states.
        states: [K], where each agent is, or −1 between episodes.
        tallies: [K, 3], the return, regret and length of its episode so far.
        budget: The steps left, and the episodes that may still begin.
        used: [2, K], how many steps and starts each agent took.
        ended: A row per episode that ended: its tally, its agent, and the syncs until then.
    """

    world: World
    starts: Array
    noise: Array
    states: Array
    tallies: Array
    budget: Array
    used: Array
    ended: Array


class Leaders(NamedTuple):
    """A cache of argmax Q: each row's sole best action, or −1, and a bound on its other values.

    The best action seldom changes, so most steps need no search, neither to act nor for the target.
    """

    action: Array
    rest: Array


@rule
def track_leader(q: Array, k: int, s: int, a: int, legal: Array, leaders: Leaders) -> None:
    """Call it after Q_k(s, a) has changed."""
    leader, rest = leaders
    others = rest[k, s] if a == leader[k, s] else max(rest[k, s], q[k, s, a])
    if leader[k, s] < 0 or q[k, s, leader[k, s]] <= others:
        best, top, others = -1, -np.inf, -np.inf
        for b in range(q.shape[2]):
            value = q[k, s, b] if legal[s, b] else -np.inf
            best, top, others = (b, value, top) if value > top else (best, top, max(others, value))
        leader[k, s] = best if top > others else -1
    rest[k, s] = others


@rule
def choose(
    tables: Tables, behavior: Array | None, values: Array, leader: int, m: int, s: int, t: int
) -> int:
    """Agent m's t-th action. `leader` is the sole best of `values`, or −1 if that is not known."""
    uniform = tables.uniforms[m, t]
    if behavior is not None:
        return index(pick(behavior[m, s], uniform))
    if uniform >= tables.epsilon and leader >= 0:
        return index(leader)
    return index(epsilon_greedy(values, tables.legal[s], tables.epsilon, uniform))


@rule
def move(world: World, s: int, a: int, noise: float) -> Transition:
    n_states, n_actions = world.rewards.shape
    following = index(draw_outcome(world.dynamics, s * index(n_actions) + a, noise, index))
    return s, a, world.rewards[s, a], following, following >= index(n_states)


@rule
def learn(tables: Tables, leaders: Leaders, k: int, judge: int, step: Transition) -> None:
    s, a, _, following, terminated = step
    tables.updates[k, s, a] += 1
    rate = scheduled_rate(tables.scale, tables.slope, tables.updates[k, s, a])
    best = 0 if terminated else leaders.action[k, following]
    if best < 0:
        best = greedy(tables.q[k, following], tables.legal[following], 0.0)
    update(tables.q, k, judge, step, best, tables.discount, rate)


@rule
def q_learning_step(
    tables: Tables, behavior: Array | None, leaders: Leaders, run: Stretch, m: int, s: int, t: int
) -> Transition:
    a = choose(tables, behavior, tables.q[m, s], leaders.action[m, s], m, s, t)
    step = move(run.world, s, a, run.noise[m, t])
    learn(tables, leaders, m, m, step)
    track_leader(tables.q, m, s, a, tables.legal, leaders)
    return step


@rule
def double_step(
    tables: Tables,
    behavior: Array | None,
    leaders: Leaders,
    run: Stretch,
    coin: float,
    s: int,
    t: int,
    both: Array,
) -> Transition:
    """`both` is room for the sum of the two tables' rows. Leaders stay unknown."""
    for a in range(len(both)):
        both[a] = tables.q[0, s, a] + tables.q[1, s, a]
    step = move(run.world, s, choose(tables, behavior, both, -1, 0, s, t), run.noise[0, t])
    own, other = toss(coin)
    learn(tables, leaders, own, other, step)
    return step


@rule
def may_step(run: Stretch, m: int) -> bool:
    """Whether the budget lets agent m go on. Between episodes, it begins the next."""
    if run.budget[0] == 0 or (run.states[m] < 0 and run.budget[1] == 0):
        return False
    if run.states[m] < 0:
        run.states[m] = run.starts[m, run.used[1, m]]
        run.used[1, m] += 1
        run.budget[1] -= 1
    return True


@rule
def ends_episode(run: Stretch, m: int, steps: int, terminated: bool, row: int, syncs: int) -> bool:
    """Count agent m's steps. If they end its episode, that goes into this row of `ended`."""
    run.budget[0] -= steps
    run.used[0, m] += steps
    run.tallies[m, 2] += steps
    if not terminated and run.tallies[m, 2] != run.world.time_limit:
        return False
    for column in range(3):
        run.ended[row, column], run.tallies[m, column] = run.tallies[m, column], 0
    run.ended[row, 3], run.ended[row, 4], run.states[m] = m, syncs, -1
    return True


@loop
def alone(tables: Tables, behavior: Array | None, coins: Array | None, run: Stretch) -> int:
    """One agent's Q-learning, which `coins` make double. Returns how many episodes ended."""
    q, world, n_ticks = tables.q, run.world, run.noise.shape[1]
    leaders = Leaders(np.full(q.shape[:2], -1), np.zeros(q.shape[:2]))
    both = np.empty(q.shape[2])
    tick = n_ended = 0
    while tick < n_ticks and may_step(run, 0):
        s, total, regret = index(run.states[0]), run.tallies[0, 0], run.tallies[0, 1]
        steps = min(n_ticks - tick, run.budget[0], world.time_limit - int(run.tallies[0, 2]))
        for t in range(index(tick), index(tick + steps)):
            if coins is None:
                step = q_learning_step(tables, behavior, leaders, run, 0, s, t)
            else:
                step = double_step(tables, behavior, leaders, run, coins[t], s, t, both)
            _, a, reward, following, terminated = step
            s, total, regret = following, total + reward, regret + world.regrets[s, a]
            if terminated:
                steps = int(t) + 1 - tick
                break
        run.states[0], run.tallies[0, 0], run.tallies[0, 1] = s, total, regret
        n_ended += ends_episode(run, 0, steps, terminated, n_ended, 0)
        tick += steps
    return n_ended


@loop
def together(
    tables: Tables, behavior: Array | None, syncing: Syncing, run: Stretch
) -> tuple[int, int]:
    """Agents take a step each in turn, and average. Returns the episodes ended and the syncs."""
    q, (server, visits, since_sync, period, emphasis) = tables.q, syncing
    leaders = Leaders(np.full(q.shape[:2], -1), np.zeros(q.shape[:2]))
    n_ended = syncs = 0
    for t in range(run.noise.shape[1]):
        for m in range(len(q)):
            if not may_step(run, m):
                continue
            step = q_learning_step(tables, behavior, leaders, run, m, index(run.states[m]), t)
            s, a, reward, run.states[m], terminated = step
            run.tallies[m, 0] += reward
            run.tallies[m, 1] += run.world.regrets[s, a]
            if ends_period(visits, since_sync, period, m, s, a):
                average(q, visits, emphasis, server)
                leaders.action[:] = -1
                syncs += 1
            n_ended += ends_episode(run, m, 1, terminated, n_ended, syncs)
    return n_ended, syncs


# Loops on a generative model.


class Model(NamedTuple):
    dynamics: AliasTable
    rewards: Array
    legal: Array
    discount: float


@rule
def fill_values(values: Array, q: Array, k: int, legal: Array) -> None:
    """V(s) = max Q_k(s, ·). The entry after the last state, an episode's end, stays 0."""
    for s in range(len(legal)):
        values[s] = highest(q[k, s], legal[s])


@rule
def sweep(
    q: Array, k: int, model: Model, rng: np.random.Generator, rate: float, values: Array
) -> None:
    """Q_k ← (1 − η)·Q_k + η·T̂(Q_k) at every pair. `values` is room for V."""
    dynamics, rewards, legal, discount = model
    fill_values(values, q, k, legal)
    for s in range(q.shape[1]):
        for a in range(q.shape[2]):
            if legal[s, a]:
                future = values[draw_outcome(dynamics, s * q.shape[2] + a, rng.random(), int)]
                q[k, s, a] = blend(q[k, s, a], rewards[s, a] + discount * future, rate)


@loop
def synchronous(q: Array, model: Model, rng: np.random.Generator, rates: Array) -> None:
    values = np.zeros(len(model.legal) + 1)
    for rate in rates:
        sweep(q, 0, model, rng, rate, values)


@loop
def synchronous_together(
    q: Array,
    models: tuple[Model, ...],
    rng: np.random.Generator,
    rates: Array,
    drawn: int,
    period: int,
    server: Array,
) -> None:
    """Every agent sweeps in each round, and they average every `period` rounds.

    There is one model for all, or one for each.
    """
    values, no_visits = np.zeros(q.shape[1] + 1), np.zeros(q.shape, np.int64)
    for t, rate in enumerate(rates):
        for k in range(len(q)):
            sweep(q, k, models[k % len(models)], rng, rate, values)
        if (drawn + t + 1) % period == 0:
            average(q, no_visits, 0.0, server)


@loop
def variance_reduced(
    q: Array, model: Model, rng: np.random.Generator, rates: Array, anchor: Array, recentred: Array
) -> None:
    """Q ← (1 − λ)·Q + λ·[T̂(Q) − T̂(Q̄) + T̃], both T̂ on one sample. `anchor` is max Q̄."""
    dynamics, _, legal, discount = model
    values = np.zeros(len(legal) + 1)
    for rate in rates:
        fill_values(values, q, 0, legal)
        for s in range(q.shape[1]):
            for a in range(q.shape[2]):
                if legal[s, a]:
                    outcome = draw_outcome(dynamics, s * q.shape[2] + a, rng.random(), int)
                    target = discount * (values[outcome] - anchor[outcome]) + recentred[s, a]
                    q[0, s, a] = blend(q[0, s, a], target, rate)
