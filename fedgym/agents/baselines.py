"""The linear algorithms of the paper's Table 1, and their single-agent ancestors.

ratio = det(A + ΔA)/det(A), with ΔA the Gram matrix of the data not yet uploaded.
"""

import math
from collections.abc import Collection
from functools import cached_property
from typing import cast

from fedgym.agents.algorithms import Published
from fedgym.agents.federation import Alpha, Beta
from fedgym.agents.lsvi.live import Hub, LiveLearner
from fedgym.agents.lsvi.method import ValueIteration
from fedgym.agents.lsvi.statistics import Statistics
from fedgym.agents.lsvi.triggers import Determinant
from fedgym.agents.lsvi.unsent import Unsent
from fedgym.agents.references import Independent
from fedgym.core import checks
from fedgym.core.task import Problem
from fedgym.federation.loop import Client, synchronise
from fedgym.federation.seams import Learner, Link
from fedgym.federation.traffic import size_of
from fedgym.federation.triggers import ROUNDING

UNKNOWN_BUDGET = 10_000  # episodes


class LSVIUCB(Independent):
    """Least-squares value iteration with optimism (Jin et al. 2020): it refits every episode."""

    def __init__(
        self,
        env: Problem,
        *,
        beta: Beta = None,
        ridge: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, beta=beta, ridge=ridge, seed=seed)
        self.has_own_models = False


class LinUCB(LSVIUCB):
    """One agent that refits every round (Li et al. 2010; Abbasi-Yadkori et al. 2011)."""

    bandit = True


class AsyncCoopLSVIUCB(Published):
    """Min et al. 2023.

    Act    on a frozen Q
    Talk   when ratio_h > 1 + α at some step h; that agent uploads and downloads
    """

    trigger_type = Determinant

    def __init__(
        self, env: Problem, *, n_agents: int = 1, alpha: Alpha = None, beta: Beta = None,
        ridge: float | None = None, download_on_join: bool = False, share: str = "rows",
        seed: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            env, n_agents=n_agents, alpha=alpha, beta=beta, ridge=ridge,
            download_on_join=download_on_join, share=share, seed=seed,
        )  # fmt: skip


class FedLinUCB(AsyncCoopLSVIUCB):
    """He et al. 2022.

    Act    on the last download alone
    Talk   when ratio > 1 + α; that agent uploads and downloads
    """

    bandit = True


class LiveTeam(Published):
    """Agents that act on their own steps too, and a hub that sends them its data unasked."""

    why_no_network = "its server sends data to agents that did not ask"
    method: ValueIteration

    def new_learner(self, index: int, seed: int) -> LiveLearner:
        return LiveLearner(self.method.new_learner(index, seed, None), self.method.new_aggregator())

    def new_aggregator(self) -> Hub:
        method = self.method
        return Hub(method.features, self.exploration, method.beta, method.new_history())

    def wrap(self, link: Link, learner: Learner, index: int) -> Link:
        return link

    def _hand_in(self, senders: Collection[int]) -> None:
        synchronise(self.clients, self._lines)


class AsyncLinUCB(LiveTeam):
    """Li and Wang 2022.

    Act    on the last download and its own data
    Talk   upload when ratio > γ_U; the server then pushes to every agent j for which
           det(A_server)/det(A_server − what j lacks) > γ_D

    Args:
        alpha: γ_U = γ_D = 1 + α, unless `gamma_up` or `gamma_down` says otherwise.
        gamma_up: γ_U.
        gamma_down: γ_D.
    """

    bandit = True
    saved = ("lacks",)

    def __init__(
        self, env: Problem, *, n_agents: int = 1, alpha: Alpha = None,
        gamma_up: float | None = None, gamma_down: float | None = None, beta: Beta = None,
        ridge: float | None = None, seed: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            env, n_agents=n_agents, alpha=alpha, beta=beta, ridge=ridge, download_on_join=False,
            seed=seed,
        )  # fmt: skip
        self.log_up, self.log_down = (
            math.log(1 + self.alpha if gamma is None else checks.number(name, gamma, 1, ends="[]"))
            + ROUNDING
            for name, gamma in (("gamma_up", gamma_up), ("gamma_down", gamma_down))
        )
        self.trigger = self._has_news

    @cached_property
    def lacks(self) -> list[Unsent]:
        """For each agent, the others' uploads since it was last pushed to."""
        return [Unsent(self.method.features) for _ in range(self.n_agents)]

    def exchange(self, index: int) -> None:
        """An upload gets no reply, and a push no answer: each is one message."""
        learner = cast(LiveLearner, self.clients[index].learner)
        if upload := learner.unshared.peek():
            self.server.add(index, upload)
            learner.upload()  # only now that the server has it
            self.traffic.add(size_of(upload), 0, messages=1)
            learner.shared = learner.model
            for other in set(range(self.n_agents)) - {index}:
                self._push(other, upload)

    def _has_news(self, client: Client) -> bool:
        learner = cast(LiveLearner, client.learner)
        return learner.log_ratio(learner.unshared.peek()) > self.log_up

    def _push(self, index: int, upload: Statistics) -> None:
        learner, lacks = cast(LiveLearner, self.clients[index].learner), self.lacks[index]
        lacks.keep(upload)
        if learner.log_ratio(lacks.peek()) > self.log_down:
            learner.download(cast(Hub, self.server).model(index))
            self.traffic.add(0, size_of(lacks.take()), messages=1)

    def _hand_in(self, senders: Collection[int]) -> None:
        super()._hand_in(senders)
        for lacks in self.lacks:
            lacks.take()


class CoopLSVI(LiveTeam):
    """Dubey and Pentland 2021.

    Act    on the last download and its own data
    Talk   when (own episodes since the sync)·log ratio_h > S at some step h; everyone uploads,
           and everyone downloads all the transitions

    Args:
        threshold: S. By default K·log(MK)/(dM), with K = `total_episodes`/M per agent.
        total_episodes: How many all agents will play together. By default what `run` says, and
            10,000 in a loop of your own.
    """

    synchronous = True
    saved = ("planned_episodes",)

    def __init__(
        self, env: Problem, *, n_agents: int = 1, threshold: float | None = None,
        total_episodes: int | None = None, beta: Beta = None, ridge: float | None = None,
        seed: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            env, n_agents=n_agents, beta=beta, ridge=ridge, download_on_join=False, seed=seed
        )
        self._threshold = threshold and checks.number("threshold", threshold, ends="[]")
        self._is_told = total_episodes is not None or threshold is not None
        if threshold is None:
            total_episodes = total_episodes if self._is_told else UNKNOWN_BUDGET
            self.planned_episodes = checks.integer("total_episodes", total_episodes)
        self.trigger = self._has_news

    @property
    def threshold(self) -> float:
        if self._threshold is not None or not self.planned_episodes:
            return self._threshold or 0.0
        m, d = self.n_agents, self.method.features.n_features * self.method.features.layout.heads
        return self.planned_episodes / m * math.log(self.planned_episodes) / (d * m)

    def _expect(self, episodes: int | None, steps: int | None) -> None:
        if episodes and not self._is_told:
            self.planned_episodes = self.steps_taken // self.method.features.n_steps + episodes

    def _has_news(self, client: Client) -> bool:
        learner = cast(LiveLearner, client.learner)
        if client.in_episode:
            return False
        return client.episodes * learner.log_ratio(learner.unshared.peek()) > self.threshold


class DisLinUCB(CoopLSVI):
    """Wang et al. 2020.

    Act    on the last download and its own data
    Talk   when (own rounds since the sync)·log ratio passes D; everyone uploads and downloads

    Args:
        threshold: D. By default T·log(MT)/(dM), with T = `total_episodes`/M per agent.
    """

    bandit = True
