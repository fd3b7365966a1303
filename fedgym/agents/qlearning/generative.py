"""Agents that learn from a generative model, which samples every pair at will."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Self

import numpy as np

from fedgym.agents.qlearning.base import TabularAgent
from fedgym.agents.qlearning.rates import LearningRate, Rate, rules
from fedgym.agents.qlearning.sampler import Sampler
from fedgym.core import checks
from fedgym.core.planning import optimal_q
from fedgym.core.randomness import generator
from fedgym.core.robust import checked_ball
from fedgym.core.task import Problem

CHUNK = 2**22  # updates per compiled call, between which Ctrl-C is heard


class GenerativeAgent(TabularAgent):
    """It learns in `learn`, which `run` calls. In an env it plays greedily, and learns nothing.

    `env` is a discounted env of ours, a toy-text env or a `fedgym.FiniteMDP`.
    """

    saved: tuple[str, ...] = ("rng", "samples")
    looks_ahead = False

    def __init__(
        self, env: Problem, n_agents: int, seed: int | None, discount: float | None
    ) -> None:
        self.sampler = Sampler.of(env, discount)
        super().__init__(self.sampler.task, n_agents, seed, discount)
        self.blueprint, self.rng = self.sampler, generator(self.seed, "samples")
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

    def _model(self, sampler: Sampler | None = None) -> rules.Model:
        sampler = sampler or self.sampler
        return rules.Model(sampler.table, sampler.rewards, self.legal, self.discount)

    def _chunk(self, wanted: int) -> int:
        return min(wanted, max(1, CHUNK // (self.legal.size * self.n_agents)))


class SyncQLearning(GenerativeAgent):
    """Synchronous Q-learning, from Q = 0.

    Learn  Q ← (1 − η_t)·Q + η_t·T̂(Q), with T̂(Q)(s, a) = r + γ·max Q(s′, ·) on a fresh s′
    """

    def __init__(
        self,
        env: Problem,
        *,
        discount: float | None = None,
        learning_rate: LearningRate = "rescaled_linear",
        seed: int | None = None,
    ) -> None:
        super().__init__(env, 1, seed, discount)
        self.rate = Rate(learning_rate, self.discount)

    def _draw(self, wanted: int) -> int:
        n = self._chunk(wanted)
        rates = self.rate.after(self.samples, n)
        rules.synchronous(self.learners[0].q, self._model(), self.rng, rates)
        return n


class VarianceReducedQLearning(GenerativeAgent):
    """Variance-reduced Q-learning (Wainwright 2019). Epoch m = 1, 2, … fixes Q̄ = Q, and then

    Recentre  T̃ = the mean of N_m sampled updates T̂(Q̄)          N_m = batch·4^m/(1 − γ)²
    Learn     Q ← (1 − λ_k)·Q + λ_k·[T̂(Q) − T̂(Q̄) + T̃]          for k ≤ length/(1 − γ)³

    with λ_k = 1/(1 + (1 − γ)k). The paper leaves the two constants open.

    Args:
        batch: The constant factor in N_m.
        length: The constant factor in an epoch's number of updates.
    """

    saved = ("epoch", "position", "anchor", "recentred")

    def __init__(
        self,
        env: Problem,
        *,
        discount: float | None = None,
        batch: float = 1.0,
        length: float = 0.25,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, 1, seed, discount)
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
            rules.variance_reduced(
                self.learners[0].q, self._model(), self.rng, rates, self.anchor, self.recentred
            )
        self.position += n
        if self.position == batch + self.length:
            self._start_epoch()
        return n


class RobustValueIteration(GenerativeAgent):
    """Planning against the worst kernel near the empirical one (Shi et al. 2023).

    Learn  Q = r + γ·min of P·max Q, over all P within `radius` of the empirical row

    With `radius=0` it is the plug-in, or model-based, estimate.

    Args:
        uncertainty: "tv" for ½‖P − P̂‖₁ ≤ σ, or "chi2" for Σ(P − P̂)²/P̂ ≤ σ.
        radius: σ.
    """

    saved = ("tally",)

    def __init__(
        self,
        env: Problem,
        *,
        discount: float | None = None,
        uncertainty: str = "tv",
        radius: float = 0.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, 1, seed, discount)
        self.uncertainty, self.radius = uncertainty, checked_ball(uncertainty, radius)
        self.tally = self.sampler.tally(self.rng, 0)

    def _draw(self, wanted: int) -> int:
        self.tally += self.sampler.tally(self.rng, wanted)
        model = self.tally / (self.samples + wanted), self.sampler.rewards, self.legal
        self.learners[0].q[0] = optimal_q(*model, self.discount, self.uncertainty, self.radius)
        return wanted
