"""Agents that learn from a generative model, which samples every pair at will."""

import math
from abc import abstractmethod
from typing import Any, Self

import numpy as np

from fedgym.agents.base import Step, arguments_of
from fedgym.agents.qlearning.base import LearningRate, Rate, TabularAgent, rules
from fedgym.agents.qlearning.sampler import Sampler
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.planning import optimal_q
from fedgym.core.randomness import generator
from fedgym.core.robust import checked_ball

CHUNK = 2**22  # updates per compiled call, between which Ctrl-C is heard


class GenerativeLearner(TabularAgent):
    """It learns in `learn` alone. In an env it plays greedily, and `observe` changes nothing.

    `env` is a discounted env of ours, a toy-text env or a `fedgym.FiniteMDP`.
    """

    saved: tuple[str, ...] = ("traffic", "q", "rng", "samples")
    looks_ahead = False

    def __init__(self, env: Any, n_agents: int, seed: int | None, **arguments: Any) -> None:
        self.sampler = Sampler.of(env, arguments["discount"])
        super().__init__(self.sampler.task, n_agents, seed, **arguments)
        self.blueprint, self.rng = self.sampler, generator(self.seed, "samples")
        self.q = np.zeros((self.n_agents, *self.shape))
        self.samples = 0

    def learn(self, samples: int) -> Self:
        """Draw this many more samples per pair, and per agent."""
        goal = self.samples + checks.integer("samples", samples, 0, 2**53)
        while self.samples < goal:
            self.samples += self._draw(goal - self.samples)
        return self

    @abstractmethod
    def _draw(self, wanted: int) -> int:
        """Learn from at most this many samples, and say how many."""

    def _model(self) -> tuple[Any, ...]:
        return self.sampler.table, self.sampler.rewards, self.legal, self.discount

    def _chunk(self, wanted: int) -> int:
        return min(wanted, max(1, CHUNK // self.q.size))

    def _table(self, index: int | None) -> Array:
        return self.q[index or 0]

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        values = self._table(index)[self.encoder.state(x)]
        return int((values if legal is None else np.where(legal, values, -np.inf)).argmax())

    def _observe(self, index: int, step: Step) -> None:
        pass


class _Synchronous(GenerativeLearner):
    saved = (*GenerativeLearner.saved, "server")
    sync_period = 0

    def __init__(self, env: Any, n_agents: int, seed: int | None, **arguments: Any) -> None:
        super().__init__(env, n_agents, seed, **arguments)
        self.rate, self.server = Rate(arguments["learning_rate"], self.discount), self.q[0].copy()

    def _draw(self, wanted: int) -> int:
        n, drawn, period = self._chunk(wanted), self.samples, self.sync_period
        rates = self.rate.after(drawn, n)
        rules().synchronous(self.q, self._model(), self.rng, rates, drawn, period, self.server)
        if period:
            syncs = (drawn + n) // period - drawn // period
            self.traffic.count(self.q[0], self.server, times=syncs * self.n_agents)
        return n


class SyncQLearning(_Synchronous):
    """Synchronous Q-learning, from Q = 0.

    Learn  Q ← (1 − η_t)·Q + η_t·T̂(Q), with T̂(Q)(s, a) = r + γ·max Q(s′, ·) on a fresh s′
    """

    def __init__(
        self,
        env: Any,
        *,
        discount: float | None = None,
        learning_rate: LearningRate = "rescaled_linear",
        seed: int | None = None,
    ) -> None:
        super().__init__(n_agents=1, **arguments_of(locals()))


class FedSynQ(_Synchronous):
    """Federated synchronous Q-learning (Woo, Joshi and Chi 2023).

    Learn  each agent as `SyncQLearning`, on its own samples
    Talk   every τ = `sync_period` rounds: Q = Σ Q_k/K, and all adopt it
    """

    def __init__(
        self,
        env: Any,
        *,
        n_agents: int = 1,
        discount: float | None = None,
        learning_rate: LearningRate = 0.1,
        sync_period: int = 10,
        seed: int | None = None,
    ) -> None:
        super().__init__(**arguments_of(locals()))
        self.sync_period = checks.integer("sync_period", sync_period, high=2**62)

    def _table(self, index: int | None) -> Array:
        return self.server if index is None else self.q[index]


class VarianceReducedQLearning(GenerativeLearner):
    """Variance-reduced Q-learning (Wainwright 2019). Epoch m = 1, 2, … fixes Q̄ = Q, and then

    Recentre  T̃ = the mean of N_m sampled updates T̂(Q̄)          N_m = batch·4^m/(1 − γ)²
    Learn     Q ← (1 − λ_k)·Q + λ_k·[T̂(Q) − T̂(Q̄) + T̃]          for k ≤ length/(1 − γ)³

    with λ_k = 1/(1 + (1 − γ)k). The paper leaves the two constants open.
    """

    saved = (*GenerativeLearner.saved, "epoch", "position", "anchor", "recentred")

    def __init__(
        self,
        env: Any,
        *,
        discount: float | None = None,
        batch: float = 1.0,
        length: float = 0.25,
        seed: int | None = None,
    ) -> None:
        super().__init__(n_agents=1, **arguments_of(locals()))
        horizon = 1 / (1 - self.discount)
        self.batch = checks.number("batch", batch, ends="()") * horizon**2
        self.length = math.ceil(checks.number("length", length, ends="()") * horizon**3)
        self.rate, self.epoch = Rate("rescaled_linear", self.discount), 0
        self._start_epoch()

    def _start_epoch(self) -> None:
        self.epoch, self.position = self.epoch + 1, 0
        self.anchor = np.append(self.q_values.max(axis=1), 0.0)
        self.recentred = self.sampler.rewards.copy()

    def _draw(self, wanted: int) -> int:
        batch = math.ceil(self.batch * 4**self.epoch)
        if self.position < batch:
            n = min(wanted, batch - self.position)
            tally = self.sampler.tally(self.rng, n)
            self.recentred += self.discount * tally @ self.anchor[: tally.shape[2]] / batch
        else:
            n = self._chunk(min(wanted, batch + self.length - self.position))
            rates = self.rate.after(self.position - batch, n)
            rules().variance_reduced(
                self.q, self._model(), self.rng, rates, self.anchor, self.recentred
            )
        self.position += n
        if self.position == batch + self.length:
            self._start_epoch()
        return n


class RobustValueIteration(GenerativeLearner):
    """Planning against the worst kernel near the empirical one (Shi et al. 2023).

    Learn  Q = r + γ·min of P·max Q, over all P within `radius` of the empirical row

    With `radius=0` it is the plug-in, or model-based, estimate.

    Args:
        uncertainty: "tv" for ½‖P − P̂‖₁ ≤ σ, or "chi2" for Σ(P − P̂)²/P̂ ≤ σ.
    """

    saved = (*GenerativeLearner.saved, "tally")

    def __init__(
        self,
        env: Any,
        *,
        discount: float | None = None,
        uncertainty: str = "tv",
        radius: float = 0.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(n_agents=1, **arguments_of(locals()))
        self.uncertainty, self.radius = uncertainty, checked_ball(uncertainty, radius)
        self.tally = self.sampler.tally(self.rng, 0)

    def _draw(self, wanted: int) -> int:
        self.tally += self.sampler.tally(self.rng, wanted)
        model = self.tally / (self.samples + wanted), self.sampler.rewards, self.legal
        self.q[0] = optimal_q(*model, self.discount, self.uncertainty, self.radius)
        return wanted
