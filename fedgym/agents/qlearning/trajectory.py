"""Q-learning along a trajectory, by one agent or by a federation."""

from __future__ import annotations

import math
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from fedgym.agents.averaging import Aggregate, AveragingParts, Faults
from fedgym.agents.qlearning.base import TabularAgent, TabularTeam
from fedgym.agents.qlearning.learners import DoubleQLearner, QLearner, stacked
from fedgym.agents.qlearning.rates import LearningRate, Rate, rules
from fedgym.core import checks
from fedgym.core.mdp import checked_policies
from fedgym.core.randomness import Stream, generator, peek_each, take_each
from fedgym.core.task import Problem
from fedgym.core.types import Array
from fedgym.federation.compression import Compressor


class TrajectoryAgent(TabularAgent):
    """A `QLearner` for each agent. `_loop` takes the same steps as they would, compiled."""

    def __init__(
        self, env: Problem, n_agents: int, seed: int | None, discount: float | None,
        learning_rate: LearningRate, behavior: ArrayLike | None, epsilon: float,
    ) -> None:  # fmt: skip
        super().__init__(env, n_agents, seed, discount)
        self.rate = Rate(learning_rate, self.discount)
        self.epsilon = checks.number("epsilon", epsilon, 0, 1, "[]")
        self.behavior: Array | None = None
        if behavior is not None:
            self.behavior = checked_policies("behavior", behavior, self.legal, self.n_agents)

    def new_learner(self, index: int, seed: int) -> QLearner:
        behavior = None if self.behavior is None else self.behavior[index]
        settings = self.discount, self.rate, self.epsilon, behavior
        random = Stream(generator(seed, "actions", index))
        return QLearner(self.encoder, self.legal, *settings, random)

    def _play(self, stretch: rules.Stretch) -> Array:
        """Play it in a compiled loop. Returns the traffic's totals as each episode ended."""
        settings = self.epsilon, self.discount, self.rate.scale, self.rate.slope
        streams = [cast(QLearner, learner).random for learner in self.learners]
        uniforms = peek_each(streams, stretch.noise.shape[1])
        with stacked(self.learners, "q") as q, stacked(self.learners, "updates") as updates:
            totals = self._loop(rules.Tables(q, updates, self.legal, *settings, uniforms), stretch)
        take_each(streams, stretch.used[0])
        return totals

    def _loop(self, tables: rules.Tables, stretch: rules.Stretch) -> Array:
        n_ended = rules.alone(tables, self.behavior, None, stretch)
        return np.tile(self.traffic.totals(), (n_ended, 1))


class QLearning(TrajectoryAgent):
    """Asynchronous Q-learning (Watkins and Dayan 1992), from Q = 0.

    Learn  Q(s, a) ← (1 − η)·Q(s, a) + η·[r + γ·max Q(s′, ·)]

    Args:
        learning_rate: η: a number, "rescaled_linear" for 1/(1 + (1 − γ)t), or a function of t,
            which counts from 1 the updates of that pair.
    """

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


class DoubleQLearning(QLearning):
    """Double Q-learning (van Hasselt 2010). A coin picks the table A to update.

    Learn  Q_A(s, a) ← (1 − η)·Q_A(s, a) + η·[r + γ·Q_B(s′, argmax Q_A(s′, ·))]

    It acts on, and reports, the mean of the two tables.
    """

    def new_learner(self, index: int, seed: int) -> DoubleQLearner:
        return DoubleQLearner(super().new_learner(index, seed), Stream(generator(seed, "coins")))

    def _loop(self, tables: rules.Tables, stretch: rules.Stretch) -> Array:
        coins = cast(DoubleQLearner, self.learners[0]).coins
        n_ended = rules.alone(tables, self.behavior, coins.peek(stretch.noise.shape[1]), stretch)
        coins.take(int(stretch.used[0, 0]))
        return np.tile(self.traffic.totals(), (n_ended, 1))


class FedAsynQ(TrajectoryAgent, TabularTeam):
    """Federated asynchronous Q-learning (Woo, Joshi and Chi 2023).

    Learn  each agent as `QLearning`, along its own trajectory
    Talk   once every agent has made τ steps: Q = Σ α_k·Q_k, and all adopt it

    Args:
        behavior: A policy per agent [K, S, A], or one for all [S, A].
        sync_period: τ.
        averaging: "equal" for α_k = 1/K, or "importance" for α_k ∝ (1 − η)^(−N_k), with N_k the
            agent's visits to the pair in this period.
    """

    steps_together = True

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
        aggregate: Aggregate = "mean",
        compress: Compressor | None = None,
        error_feedback: bool = True,
        faulty: Faults = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, n_agents, seed, discount, learning_rate, behavior, epsilon)
        self.sync_period = sync_period
        self.emphasis = _emphasis(averaging, self.rate)
        self.parts = AveragingParts.of(self.n_agents, aggregate, compress, error_feedback, faulty)

    def new_learner(self, index: int, seed: int) -> QLearner:
        learner = super().new_learner(index, seed)
        learner.sends_visits = bool(self.emphasis)
        return learner

    def _loop(self, tables: rules.Tables, stretch: rules.Stretch) -> Array:
        table, before = self.server.parameters.copy(), np.array(self.traffic.totals())
        since_sync = np.array([client.samples for client in self.clients])
        with stacked(self.learners, "visits") as visits:
            syncing = rules.Syncing(table, visits, since_sync, self.sync_period, self.emphasis)
            n_ended, syncs = rules.together(tables, self.behavior, syncing, stretch)
        for client, samples in zip(self.clients, since_sync.tolist(), strict=True):
            client.samples = samples
        self._after_compiled_syncs(syncs, table)
        each = (self.traffic.totals() - before) // max(syncs, 1)
        return before + np.outer(stretch.ended[:n_ended, 4].astype(np.int64), each)


def _emphasis(averaging: str, rate: Rate) -> float:
    """The c of α_k ∝ exp(c·N_k)."""
    if checks.choice("averaging", averaging, ("equal", "importance")) == "equal":
        return 0.0
    if rate.slope or rate.scale == 1:
        raise ValueError(
            f"importance averaging needs a constant learning_rate below 1, got {rate.given!r}"
        )
    return -math.log1p(-rate.scale)
