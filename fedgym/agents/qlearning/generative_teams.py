"""Teams whose agents each have a generative model."""

import math
from collections.abc import Sequence

import numpy as np

from fedgym.agents.averaging import Aggregate, AveragingParts, Faults, envs_and_size
from fedgym.agents.qlearning.base import TabularAgent, TabularTeam
from fedgym.agents.qlearning.generative import GenerativeAgent
from fedgym.agents.qlearning.learners import stacked
from fedgym.agents.qlearning.rates import LearningRate, Rate, rules
from fedgym.agents.qlearning.sampler import Sampler
from fedgym.core import checks
from fedgym.core.task import Problem
from fedgym.core.types import Array
from fedgym.federation.compression import Compressor, Quantize


class GenerativeTeam(GenerativeAgent, TabularTeam):
    """`env` is one MDP, or a list with one for each agent."""

    _observe = TabularAgent._observe

    def __init__(
        self,
        env: Problem | Sequence[Problem],
        n_agents: int,
        seed: int | None,
        discount: float | None,
    ) -> None:
        envs, n_agents = envs_and_size(env, n_agents)
        self.samplers = [Sampler.of(each, discount) for each in envs]
        kinds = {
            (each.rewards.shape, each.task.discount, np.packbits(each.legal).tobytes())
            for each in self.samplers
        }
        if len(kinds) > 1:
            raise ValueError("the agents' MDPs must all have the same states, actions and discount")
        super().__init__(self.samplers[0], n_agents, seed, discount)
        if len(envs) > 1:
            self.blueprint = self.samplers  # type: ignore[assignment]


class FedSynQ(GenerativeTeam):
    """Federated synchronous Q-learning (Woo, Joshi and Chi 2023).

    Learn  each agent as `SyncQLearning`, on its own samples
    Talk   every τ = `sync_period` rounds: Q = Σ Q_k/K, and all adopt it

    Given a list with an MDP for each agent, it is QAvg (Jin et al. 2022).
    """

    def __init__(
        self,
        env: Problem | Sequence[Problem],
        *,
        n_agents: int = 1,
        discount: float | None = None,
        learning_rate: LearningRate = 0.1,
        sync_period: int = 10,
        aggregate: Aggregate = "mean",
        compress: Compressor | None = None,
        error_feedback: bool = True,
        faulty: Faults = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, n_agents, seed, discount)
        self.rate = Rate(learning_rate, self.discount)
        self.sync_period = sync_period
        self.parts = AveragingParts.of(self.n_agents, aggregate, compress, error_feedback, faulty)

    def _draw(self, wanted: int) -> int:
        drawn, period = self.samples, self.sync_period
        n = self._chunk(wanted if self.compiles else min(wanted, period - drawn % period))
        models, rates = tuple(map(self._model, self.samplers)), self.rate.after(drawn, n)
        table = self.server.parameters.copy()
        with stacked(self.learners, "q") as q:
            own_period = period if self.compiles else 2**62  # else a sync is left to `exchange`
            rules.synchronous_together(q, models, self.rng, rates, drawn, own_period, table)
        syncs = (drawn + n) // period - drawn // period
        if self.compiles:
            self._after_compiled_syncs(syncs, table)
        elif syncs:
            self.exchange(0)
        return n


class FedDVRQ(GenerativeTeam):
    """Federated doubly variance-reduced Q-learning (Salgia and Chi 2024).

    With M agents, h = 1/(1 − γ), and T̂_n a Bellman update on n fresh samples of each pair, epoch
    k = 1, 2, … fixes Q̄ = Q and has I = ⌈2h⌉ rounds. After each, Q gains the mean of the updates.

    Recentre  in the first, an agent sends T̂_L(Q̄) − Q̄, and then T̃ = Q       L = ⌈batch·h²·4^k/M⌉
    Learn     in the others it sends T̂_B(Q) − T̂_B(Q̄) + T̃ − Q                B = ⌈batch·h²/M⌉

    Both T̂_B are on the same samples.

    Args:
        batch: The constant factor in the sample sizes L and B.
    """

    saved = ("rounds", "waiting", "anchor", "recentred")

    def __init__(
        self,
        env: Problem | Sequence[Problem],
        *,
        n_agents: int = 1,
        discount: float | None = None,
        batch: float = 1.0,
        aggregate: Aggregate = "mean",
        compress: Compressor | None = Quantize(4),  # noqa: B008 (it is frozen)
        error_feedback: bool = False,
        faulty: Faults = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, n_agents, seed, discount)
        horizon = round(1 / (1 - self.discount), 9)
        self.batch = checks.number("batch", batch, ends="()") * horizon**2 / self.n_agents
        self.epoch_length = math.ceil(2 * horizon)
        self.rounds = self.waiting = 0  # rounds done, and samples granted towards the next one
        self.anchor, self.recentred = self.first_parameters(), self.first_parameters()
        self.parts = AveragingParts.of(self.n_agents, aggregate, compress, error_feedback, faulty)

    def _draw(self, wanted: int) -> int:
        """A round's samples are drawn at once, so how calls of `learn` split them is immaterial."""
        epoch, position = divmod(self.rounds, self.epoch_length)
        size = math.ceil(self.batch * (1 if position else 4 ** (epoch + 1)))
        if wanted < (missing := size - self.waiting):
            self.waiting += wanted
            return wanted
        if position:
            self._sync(self.recentred, self._v(self.server.parameters) - self._v(self.anchor), size)
        else:
            self.anchor = self.server.parameters
            self._sync(None, self._v(self.anchor), size)
            self.recentred = self.server.parameters
        self.rounds, self.waiting = self.rounds + 1, 0
        return missing

    def _sync(self, base: Array | None, values: Array, size: int) -> None:
        """Each agent sets Q = (`base` or r) + γ·(mean of `values` at `size` draws); then sync."""
        for index, learner in enumerate(self.learners):
            sampler = self.samplers[index % len(self.samplers)]
            tally = sampler.tally(self.rng, size)
            future = self.discount * tally @ values[: tally.shape[2]] / size
            learner.q[0] = self.legal * ((sampler.rewards if base is None else base) + future)
        self.exchange(0)

    def _v(self, q: Array) -> Array:
        """max Q at each state, and 0 after an episode's end."""
        return np.append(np.where(self.legal, q, -np.inf).max(axis=1), 0.0)
