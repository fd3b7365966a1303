"""Q-learning along a trajectory, by one agent or by a federation."""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from fedgym.agents.base import Step
from fedgym.agents.federation.traffic import Traffic
from fedgym.agents.qlearning.base import SERVER_STARTS, LearningRate, Rate, TabularAgent, rules
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.mdp import checked_policies
from fedgym.core.randomness import Stream, generator, peek_each, take_each
from fedgym.core.shortcuts import holds
from fedgym.core.task import Problem
from fedgym.core.types import Integers


class TrajectoryLearner(TabularAgent):
    """Agents that play `behavior`, or else ε-greedily, and update the pair that they visit.

    An algorithm says what it learns from one step in `_observe`, and names the compiled loop that
    takes the same steps in `_loop`.
    """

    saved: tuple[str, ...] = ("q", "updates", "offered", "streams")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        skipped = "_state", "_allowed", "_acting_values", "_update", "_count", "_reset"
        if not holds(cls, "quick", *skipped):
            cls.quick = False

    def __init__(
        self,
        env: Problem,
        n_agents: int,
        seed: int | None,
        discount: float | None,
        learning_rate: LearningRate,
        behavior: ArrayLike | None,
        epsilon: float,
    ) -> None:
        super().__init__(env, n_agents, seed, discount)
        self.rate = Rate(learning_rate, self.discount)
        self.epsilon = checks.number("epsilon", epsilon, 0, 1, "[]")
        self.behavior: Array | None = None
        if behavior is not None:
            self.behavior = checked_policies("behavior", behavior, self.legal, self.n_agents)
        self.updates = np.zeros(self.q.shape, np.int64)
        self.offered = np.zeros(self.shape, bool)  # by the masks that came with observations
        self.streams = [Stream(generator(self.seed, "actions", m)) for m in range(self.n_agents)]

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        s, stream = self._state(x), self.streams[index]
        allowed = self._allowed(s, legal)
        if self.behavior is not None:
            return rules.pick(_weights(self.behavior[index], s, legal), stream.next())
        values = self._acting_values(index, s)
        return rules.epsilon_greedy(values, allowed, self.epsilon, stream.next())

    def _probabilities(self, index: int, x: Array, legal: Array | None) -> Array:
        states = self.encoder.state(x)
        if self.behavior is not None:
            return _shares(_weights(self.behavior[index], states, legal))
        allowed = self.legal[states] if legal is None else legal
        values = np.where(allowed, self._acting_values(index, states), -np.inf)
        best = values == values.max(axis=1, keepdims=True)
        return self.epsilon * _shares(allowed) + (1 - self.epsilon) * _shares(best)

    def _acting_values(self, index: int, states: Integers) -> Array:
        """What a member is ε-greedy on."""
        return self.q[index, states]

    def _update(self, k: int, judge: int, step: Step) -> None:
        """Move Q_k(s, a) toward r + γ·Q_judge(s′, argmax Q_k(s′, ·))."""
        assert step.next_x is not None
        s, a, following = self._state(step.x), step.action, self._state(step.next_x)
        rate = self.rate.at(int(self.updates[k, s, a]) + 1)  # first, since the user's may raise
        self.updates[k, s, a] += 1
        self.offered[s, a] |= self.offered[s].any()
        best = rules.greedy(self.q[k, following], self._allowed(following, step.next_legal), 0.0)
        transition = s, a, step.reward, following, step.terminated
        rules.update(self.q, k, judge, transition, best, self.discount, rate)

    def _play(self, stretch: rules.Stretch) -> Array:
        """Play it in a compiled loop. Returns the traffic's totals [n, 3] as each episode ended."""
        settings = self.epsilon, self.discount, self.rate.scale, self.rate.slope
        uniforms = peek_each(self.streams, stretch.noise.shape[1])
        learner = rules.Learner(self.q, self.updates, self.legal, *settings, uniforms)
        totals = self._loop(learner, stretch)
        take_each(self.streams, stretch.used[0])
        return totals

    @abstractmethod
    def _loop(self, learner: rules.Learner, stretch: rules.Stretch) -> Array:
        """The algorithm's own part of `_play`."""

    def _state(self, x: Array) -> int:
        return int(self.encoder.state(x))

    def _allowed(self, s: int, legal: Array | None) -> Array:
        if legal is None:
            return self.legal[s]
        self.offered[s] |= legal
        return legal

    def _known_legal(self) -> Array:
        return self.legal & (self.offered | ~self.offered.any(axis=1, keepdims=True))


class QLearning(TrajectoryLearner):
    """Asynchronous Q-learning (Watkins and Dayan 1992), from Q = 0.

    Learn  Q(s, a) ← (1 − η)·Q(s, a) + η·[r + γ·max Q(s′, ·)]

    Args:
        discount: By default the env's own.
        learning_rate: A number, "rescaled_linear" for 1/(1 + (1 − γ)t), or a function of t,
            which counts from 1 the updates of that pair.
        behavior: The policy [S, A] to play. Without one the agent is ε-greedy.
    """

    quick = True

    def __init__(
        self,
        env: Problem,
        *,
        discount: float | None = None,
        learning_rate: LearningRate = "rescaled_linear",
        behavior: ArrayLike | None = None,
        epsilon: float = 0.1,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, 1, seed, discount, learning_rate, behavior, epsilon)

    def _observe(self, index: int, step: Step) -> None:
        self._update(0, judge=0, step=step)

    def _loop(self, learner: rules.Learner, stretch: rules.Stretch) -> Array:
        n_ended = rules.alone(learner, self.behavior, None, stretch)
        return np.broadcast_to(self.traffic.totals(), (n_ended, 3))


class DoubleQLearning(QLearning):
    """Double Q-learning (van Hasselt 2010). A coin picks the table A to update.

    Learn  Q_A(s, a) ← (1 − η)·Q_A(s, a) + η·[r + γ·Q_B(s′, argmax Q_A(s′, ·))]

    It acts on, and reports, the mean of the two tables.
    """

    saved = ("coins",)
    quick = True

    def __init__(
        self,
        env: Problem,
        *,
        discount: float | None = None,
        learning_rate: LearningRate = "rescaled_linear",
        behavior: ArrayLike | None = None,
        epsilon: float = 0.1,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            env,
            discount=discount,
            learning_rate=learning_rate,
            behavior=behavior,
            epsilon=epsilon,
            seed=seed,
        )
        self.q, self.updates = self.q.repeat(2, axis=0), self.updates.repeat(2, axis=0)
        self.coins = Stream(generator(self.seed, "coins"))

    def _observe(self, index: int, step: Step) -> None:
        own, other = rules.toss(self.coins.peek(1)[0])
        self._update(own, judge=other, step=step)
        self.coins.next()  # only a step that is learnt from spends its coin

    def _acting_values(self, index: int, states: Integers) -> Array:
        return self.q[0, states] + self.q[1, states]

    def _table(self, index: int | None) -> Array:
        return self.q.mean(axis=0)

    def _loop(self, learner: rules.Learner, stretch: rules.Stretch) -> Array:
        coins = self.coins.peek(stretch.noise.shape[1])
        n_ended = rules.alone(learner, self.behavior, coins, stretch)
        self.coins.take(int(stretch.used[0, 0]))
        return np.broadcast_to(self.traffic.totals(), (n_ended, 3))


class FedAsynQ(TrajectoryLearner):
    """Federated asynchronous Q-learning (Woo, Joshi and Chi 2023).

    Learn  each agent as `QLearning`, along its own trajectory
    Talk   once every agent has made τ steps: Q = Σ α_k·Q_k, and all adopt it

    Args:
        behavior: A policy per agent [K, S, A], or one for all [S, A].
        sync_period: τ.
        averaging: "equal" for α_k = 1/K, or "importance" for α_k ∝ (1 − η)^(−N_k), with N_k the
            agent's visits to the pair in this period.
    """

    saved = ("server", "visits", "since_sync")
    quick = True
    steps_together = True
    why_no_network = SERVER_STARTS

    def __init__(
        self,
        env: Problem,
        *,
        n_agents: int = 1,
        discount: float | None = None,
        learning_rate: LearningRate = 0.1,
        behavior: ArrayLike | None = None,
        epsilon: float = 0.1,
        sync_period: int = 50,
        averaging: str = "equal",
        seed: int | None = None,
    ) -> None:
        super().__init__(env, n_agents, seed, discount, learning_rate, behavior, epsilon)
        self.sync_period = checks.integer("sync_period", sync_period, high=2**62)
        self.emphasis = _emphasis(averaging, self.rate)
        self.server, self.visits = np.zeros(self.shape), np.zeros_like(self.updates)
        self.since_sync = np.zeros(self.n_agents, np.int64)

    def _observe(self, index: int, step: Step) -> None:
        self._update(index, judge=index, step=step)
        s, a = self._state(step.x), step.action
        if rules.ends_period(self.visits, self.since_sync, self.sync_period, index, s, a):
            rules.average(self.q, self.visits, self.emphasis, self.server)
            self._count(self.traffic, syncs=1)

    def _count(self, traffic: Traffic, syncs: int) -> None:
        """Each agent sends its table, with its visits if those weigh, and gets the server's."""
        upload = (self.q[0], self.visits[0]) if self.emphasis else self.q[0]
        traffic.count(upload, self.server, times=syncs * self.n_agents)

    def _table(self, index: int | None) -> Array:
        return self.server if index is None else self.q[index]

    def _loop(self, learner: rules.Learner, stretch: rules.Stretch) -> Array:
        state = self.server, self.visits, self.since_sync
        syncing = rules.Syncing(*state, self.sync_period, self.emphasis)
        n_ended, syncs = rules.together(learner, self.behavior, syncing, stretch)
        before, one = self.traffic.totals(), Traffic()
        self._count(one, syncs=1)
        self._count(self.traffic, syncs)
        return np.outer(stretch.ended[:n_ended, 4].astype(np.int64), one.totals()) + before


def _emphasis(averaging: str, rate: Rate) -> float:
    """The c of α_k ∝ exp(c·N_k)."""
    if checks.choice("averaging", averaging, ("equal", "importance")) == "equal":
        return 0.0
    if rate.slope or rate.scale == 1:
        raise ValueError(
            f"importance averaging needs a constant learning_rate below 1, got {rate.given!r}"
        )
    return -math.log1p(-rate.scale)


def _weights(policy: Array, states: Integers, legal: Array | None) -> Array:
    """The policy's rows for these states, less what a mask forbids."""
    if legal is None:
        return policy[states]
    weights = policy[states] * legal
    if not (playable := weights.any(axis=-1)).all():
        s = np.ravel(states)[playable.argmin()]
        raise ValueError(f"behavior plays none of the actions that are legal in state {s}")
    return weights


def _shares(weights: Array) -> Array:
    return weights / weights.sum(axis=-1, keepdims=True)
