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

rule = numba.njit(cache=True, inline="always", error_model="numpy")
loop = numba.njit(cache=True, error_model="numpy")
draw_outcome = numba.njit(inline="always")(alias.draw_outcome)


@rule
def greedy(q: Array, k: int, s: int, legal: Array, row: int) -> tuple[int, float]:
    """argmax and max of Q_k(s, ·) over the legal actions."""
    best, top = 0, -np.inf
    for a in range(q.shape[2]):
        value = q[k, s, a] if legal[row, a] else -np.inf
        best, top = (a, value) if value > top else (best, top)
    return best, top


@rule
def blend(old: float, target: float, rate: float) -> float:
    return (1 - rate) * old + rate * target


@rule
def update(
    q: Array, k: int, judge: int, step: Any, legal: Array, row: int, discount: float, rate: float
) -> None:
    """Q_k(s, a) ← (1 − η)·Q_k(s, a) + η·[r + γ·Q_judge(s′, argmax Q_k(s′, ·))].

    Q-learning is its own judge. Double Q-learning asks its other table.
    """
    s, a, reward, following, terminated = step
    best, top = greedy(q, k, following, legal, row)
    future = 0.0 if terminated else top if judge == k else q[judge, following, best]
    q[k, s, a] = blend(q[k, s, a], reward + discount * future, rate)


@rule
def follow(behavior: Array, k: int, s: int, legal: Array, row: int, uniform: float) -> int:
    """An action from behavior[k, s], among the legal ones; −1 if it plays none of them."""
    total = 0.0
    for a in range(behavior.shape[2]):
        total += behavior[k, s, a] * legal[row, a]
    chosen, below = -1, 0.0
    for a in range(behavior.shape[2]):
        share = behavior[k, s, a] * legal[row, a]
        chosen = a if share > 0 and below <= uniform * total else chosen
        below += share
    return chosen


@rule
def epsilon_greedy(
    q: Array, k: int, twin: int, s: int, legal: Array, row: int, epsilon: float, uniform: float
) -> int:
    """Any legal action with probability ε, and else any that maximises Q_k + Q_twin."""
    explores = uniform < epsilon
    best, top, n_tied = 0, -np.inf, 0
    for a in range(q.shape[2]):
        if legal[row, a]:
            value = 0.0 if explores else q[k, s, a] + q[twin, s, a]
            n_tied = 1 if value > top else n_tied + (value == top)
            best, top = (a, value) if value > top else (best, top)
    if n_tied > 1:
        rank = int(
            n_tied * (uniform / epsilon if explores else (uniform - epsilon) / (1 - epsilon))
        )
        for a in range(best + 1, q.shape[2]):
            tied = legal[row, a] and (explores or q[k, s, a] + q[twin, s, a] == top)
            best, rank = (a, rank - 1) if tied and rank > 0 else (best, rank)
    return best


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
                a = follow(behavior, m, s, legal, s, uniforms[m, tick])
            else:
                a = epsilon_greedy(q, m, m + double, s, legal, s, epsilon, uniforms[m, tick])
            outcome = draw_outcome(dynamics, s * n_actions + a, noise[m, tick])
            terminated = outcome >= n_states
            following = outcome - n_states * terminated
            k = int(coins[tick] < 0.5) if double else m
            updates[k, s, a] += 1
            step = s, a, rewards[s, a], following, terminated
            rate = scheduled_rate(scale, slope, updates[k, s, a])
            update(q, k, 1 - k if double else k, step, legal, following, discount, rate)

            if period:
                visits[m, s, a] += 1
                since_sync[m] += 1
                behind -= since_sync[m] == period
                if behind == 0:
                    average(q, visits, emphasis, server)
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
        values[s] = greedy(q, k, s, legal, s)[1]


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
                        future = values[draw_outcome(dynamics, s * q.shape[2] + a, rng.random())]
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
                    outcome = draw_outcome(dynamics, s * q.shape[2] + a, rng.random())
                    target = discount * (values[outcome] - anchor[outcome]) + recentred[s, a]
                    q[0, s, a] = blend(q[0, s, a], target, rate)
