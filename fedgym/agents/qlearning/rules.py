"""The update rules, compiled with numba, and the loops that repeat them.

`observe` and the loops call the same rules. They share this file because numba renews a cached
function only when its own file changes. Import it late: numba is slow to load.

Tables have a first axis that counts agents, or the two estimates of double Q-learning. `legal`
and `row` give a state's legal actions as `legal[row]`.
"""

from typing import Any

import numba
import numpy as np

from fedgym.core import alias
from fedgym.core.checks import Array

# Rules allocate nothing, so they can do without numba's reference counting, which is slow.
INLINED: dict[str, Any] = {"forceinline": True, "_nrt": False}
rule = numba.njit(cache=True, error_model="numpy", **INLINED)
loop = numba.njit(cache=True, error_model="numpy")
draw_outcome = numba.njit(**INLINED)(alias.draw_outcome)


@rule
def highest(q: Array, k: int, twin: int, s: int, legal: Array, row: int) -> float:
    """max of (Q_k + Q_twin)(s, ·)/2 over the legal actions."""
    top = -np.inf
    for a in range(q.shape[2]):
        if legal[row, a]:
            top = max(top, q[k, s, a] + q[twin, s, a])
    return top / 2


@rule
def greedy(q: Array, k: int, twin: int, s: int, legal: Array, row: int, uniform: float) -> int:
    """One of the actions that reach `highest`, each as likely."""
    top, n_tied = 2 * highest(q, k, twin, s, legal, row), 0
    for a in range(q.shape[2]):
        n_tied += legal[row, a] & (q[k, s, a] + q[twin, s, a] == top)
    rank, seen, chosen = int(uniform * n_tied), 0, 0
    for a in range(q.shape[2] - 1):
        seen += legal[row, a] & (q[k, s, a] + q[twin, s, a] == top)
        chosen += seen <= rank
    return chosen


@rule
def pick(weights: Array, uniform: float) -> int:
    """An index with a chance in proportion to its weight."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    below, chosen = 0.0, 0
    for i in range(len(weights) - 1):
        below += weights[i]
        chosen += below <= uniform * total
    return chosen


@rule
def epsilon_greedy(
    q: Array, k: int, twin: int, s: int, legal: Array, row: int, epsilon: float, uniform: float
) -> int:
    if uniform < epsilon:
        return pick(legal[row], uniform / epsilon)
    return greedy(q, k, twin, s, legal, row, (uniform - epsilon) / (1 - epsilon))


@rule
def blend(old: float, target: float, rate: float) -> float:
    return (1 - rate) * old + rate * target


@rule
def update(
    q: Array, k: int, judge: int, step: Any, legal: Array, row: int, discount: float, rate: float
) -> None:
    """Q_k(s, a) ← (1 − η)·Q_k(s, a) + η·[r + γ·Q_judge(s′, argmax Q_k(s′, ·))].

    Q-learning is its own judge. Double Q-learning asks its other table. `step` ends with that
    argmax, or with −1 if the caller does not know it.
    """
    s, a, reward, following, terminated, best = step
    if best < 0:
        best = greedy(q, k, k, following, legal, row, 0.0)
    future = 0.0 if terminated else q[judge, following, best]
    q[k, s, a] = blend(q[k, s, a], reward + discount * future, rate)


@rule
def track_leader(q: Array, k: int, s: int, a: int, legal: Array, leaders: Any) -> None:
    """After Q_k(s, a) has changed, keep the sole best action of s, or −1, and a bound on the rest.

    The leader seldom changes, so this spares most steps their two searches of a row.
    """
    leader, rest = leaders
    others = rest[k, s] if a == leader[k, s] else max(rest[k, s], q[k, s, a])
    if leader[k, s] < 0 or q[k, s, leader[k, s]] <= others:
        best, top, others = -1, -np.inf, -np.inf
        for b in range(q.shape[2]):
            value = q[k, s, b] if legal[s, b] else -np.inf
            best, top, others = (b, value, top) if value > top else (best, top, max(others, value))
        leader[k, s] = best if top > others else -1
    rest[k, s] = others


@loop
def average(q: Array, visits: Array, emphasis: float, server: Array) -> None:
    """The server takes Σ α_k·Q_k with α = softmax over k of emphasis·N_k, and all adopt it.

    Equal averaging has emphasis 0, and importance averaging −log(1 − η).
    """
    for s in range(q.shape[1]):
        for a in range(q.shape[2]):
            most = total = weights = 0.0
            for k in range(len(q)):
                most = max(most, visits[k, s, a])
            for k in range(len(q)):
                weight = np.exp(emphasis * (visits[k, s, a] - most)) if emphasis else 1.0
                total += weight * q[k, s, a]
                weights += weight
            server[s, a] = total / weights
            for k in range(len(q)):
                q[k, s, a], visits[k, s, a] = server[s, a], 0


@rule
def scheduled_rate(scale: float, slope: float, t: Any) -> Any:
    return scale / (1 + slope * t)


@loop
def along_trajectories(
    learner: Any, federation: Any, world: Any, draws: Any, runs: Any, budget: Array
) -> Any:
    """Agents take a step each in turn, until their draws or the budget (steps, episodes) end.

    Returns how many steps and starts each used, and a row per episode that ended: its return,
    regret, length and agent, and the averagings so far.
    """
    q, updates, behavior, legal, epsilon, discount, scale, slope = learner
    server, visits, since_sync, period, emphasis = federation
    dynamics, rewards, regrets, time_limit = world
    starts, noise, uniforms, coins = draws
    states, tallies = runs  # each agent's state, or −1, and its return, regret and length
    (n_agents, n_ticks), (n_states, n_actions) = noise.shape, rewards.shape
    double = len(q) > n_agents
    used, ended = np.zeros((2, n_agents), np.int64), np.empty((n_agents * n_ticks, 5))
    leader, rest = np.full(q.shape[:2], -1), np.zeros(q.shape[:2])
    n_ended = syncs = 0
    steps_left, behind = budget[0], np.count_nonzero(since_sync < period)

    for tick in range(n_ticks):
        for m in range(n_agents):
            if steps_left == 0 or (states[m] < 0 and budget[1] == 0):
                continue
            if states[m] < 0:
                states[m] = starts[m, used[1, m]]
                used[1, m] += 1
                budget[1] -= 1
            s = states[m]
            if len(behavior):
                a = pick(behavior[m, s], uniforms[m, tick])
            elif uniforms[m, tick] >= epsilon and leader[m, s] >= 0:
                a = leader[m, s]
            else:
                a = epsilon_greedy(q, m, m + double, s, legal, s, epsilon, uniforms[m, tick])
            outcome = draw_outcome(dynamics, s * n_actions + a, noise[m, tick], int)
            terminated = outcome >= n_states
            following = outcome - n_states * terminated
            k = int(coins[tick] < 0.5) if double else m
            updates[k, s, a] += 1
            step = s, a, rewards[s, a], following, terminated, leader[k, following]
            rate = scheduled_rate(scale, slope, updates[k, s, a])
            update(q, k, 1 - k if double else k, step, legal, following, discount, rate)
            if not double:
                track_leader(q, k, s, a, legal, (leader, rest))

            if period:
                visits[m, s, a] += 1
                since_sync[m] += 1
                behind -= since_sync[m] == period
                if behind == 0:
                    average(q, visits, emphasis, server)
                    leader[:] = -1
                    since_sync[:], behind, syncs = 0, n_agents, syncs + 1
            states[m], steps_left = following, steps_left - 1
            used[0, m] += 1
            tallies[m, 0] += rewards[s, a]
            tallies[m, 1] += regrets[s, a]
            tallies[m, 2] += 1
            if terminated or tallies[m, 2] == time_limit:
                for column in range(3):
                    ended[n_ended, column], tallies[m, column] = tallies[m, column], 0
                ended[n_ended, 3], ended[n_ended, 4] = m, syncs
                states[m], n_ended = -1, n_ended + 1
    budget[0] = steps_left
    return used, ended[:n_ended].copy(), syncs


@rule
def fill_values(values: Array, q: Array, k: int, legal: Array) -> None:
    """V(s) = max Q_k(s, ·). The entry after the last state, an episode's end, stays 0."""
    for s in range(len(legal)):
        values[s] = highest(q, k, k, s, legal, s)


@loop
def synchronous(
    q: Array, model: Any, rng: Any, rates: Array, drawn: int, period: int, server: Array
) -> None:
    """Q_k ← (1 − η)·Q_k + η·T̂(Q_k) at every pair, averaged every `period` rounds."""
    dynamics, rewards, legal, discount = model
    values, no_visits = np.zeros(len(legal) + 1), np.zeros(q.shape, np.int64)
    for t, rate in enumerate(rates):
        for k in range(len(q)):
            fill_values(values, q, k, legal)
            for s in range(q.shape[1]):
                for a in range(q.shape[2]):
                    if legal[s, a]:
                        future = values[
                            draw_outcome(dynamics, s * q.shape[2] + a, rng.random(), int)
                        ]
                        q[k, s, a] = blend(q[k, s, a], rewards[s, a] + discount * future, rate)
        if period and (drawn + t + 1) % period == 0:
            average(q, no_visits, 0.0, server)


@loop
def variance_reduced(
    q: Array, model: Any, rng: Any, rates: Array, anchor: Array, recentred: Array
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
