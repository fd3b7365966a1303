"""The linear algorithms of the paper's Table 1, and their single-agent ancestors.

ratio = det(A + ΔA)/det(A), with ΔA the Gram matrix of the data not yet uploaded.
"""

import math

from fedgym.agents.exploration.ties import TOLERANCE
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.federation import Federation
from fedgym.agents.fitted.live import LiveTeam, SharingTeam
from fedgym.agents.fitted.settings import Alpha, Beta, Settings
from fedgym.agents.fitted.triggers import DeterminantTrigger
from fedgym.core import checks
from fedgym.core.task import Problem


class LSVIUCB(LiveTeam):
    """Least-squares value iteration with optimism (Jin et al. 2020): it refits every episode."""

    def __init__(
        self,
        env: Problem,
        *,
        beta: Beta = None,
        ridge: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, 1, seed, Settings(beta=beta, ridge=ridge))


class LinUCB(LSVIUCB):
    """One agent that refits every round (Li et al. 2010; Abbasi-Yadkori et al. 2011)."""

    bandit = True


class AsyncCoopLSVIUCB(Federation):
    """Min et al. 2023.

    Act    on a frozen Q
    Talk   when ratio_h > 1 + α at some step h; that agent uploads and downloads
    """

    trigger_type = DeterminantTrigger

    def __init__(
        self,
        env: Problem,
        *,
        n_agents: int = 1,
        alpha: Alpha = None,
        beta: Beta = None,
        ridge: float | None = None,
        download_on_join: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            env, n_agents=n_agents, alpha=alpha, beta=beta, ridge=ridge,
            download_on_join=download_on_join, seed=seed,
        )  # fmt: skip


class FedLinUCB(AsyncCoopLSVIUCB):
    """He et al. 2022.

    Act    on the last download alone
    Talk   when ratio > 1 + α; that agent uploads and downloads
    """

    bandit = True


class AsyncLinUCB(SharingTeam):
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
        self,
        env: Problem,
        *,
        n_agents: int = 1,
        alpha: Alpha = None,
        gamma_up: float | None = None,
        gamma_down: float | None = None,
        beta: Beta = None,
        ridge: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, n_agents, seed, Settings(alpha=alpha, beta=beta, ridge=ridge))
        self.log_up, self.log_down = (
            math.log(1 + self.alpha if gamma is None else checks.number(name, gamma, 1, ends="[]"))
            + TOLERANCE
            for name, gamma in (("gamma_up", gamma_up), ("gamma_down", gamma_down))
        )
        self.lacks: list[Data | None] = [None] * self.n_agents

    def _share(self, index: int) -> None:
        own = self.unshared[index]
        if own.log_ratio() <= self.log_up or not (upload := own.take()):
            return
        self.hub.learn(index, upload)
        self._count(upload)
        own.policy = self.servers[index].policy
        for other, unshared in enumerate(self.unshared):
            if other != index:
                parts = [part for part in (self.lacks[other], upload) if part]
                lacking = self.lacks[other] = self.hub.memory.pack(parts)
                if unshared.log_ratio(lacking) > self.log_down:
                    self._download(other)
                    self._count(lacking)
                    self.lacks[other] = None

    def _synchronise(self) -> None:
        super()._synchronise()
        self.lacks = [None] * self.n_agents


class CoopLSVI(SharingTeam):
    """Dubey and Pentland 2021.

    Act    on the last download and its own data
    Talk   when (own episodes since the sync)·log ratio_h > S at some step h; everyone uploads,
           and everyone downloads all the transitions

    Args:
        threshold: S. By default K·log(MK)/(dM), with K = `total_episodes`/M per agent.
        total_episodes: How many all agents will play together.
    """

    def __init__(
        self,
        env: Problem,
        *,
        n_agents: int = 1,
        threshold: float | None = None,
        total_episodes: int = 10_000,
        beta: Beta = None,
        ridge: float | None = None,
        seed: int | None = None,
    ) -> None:
        settings = Settings(beta=beta, ridge=ridge, total_episodes=total_episodes)
        super().__init__(env, n_agents, seed, settings)
        if threshold is None:
            m, d = self.n_agents, self.space.n_features * self.space.layout.heads
            threshold = total_episodes / m * math.log(total_episodes) / (d * m)
            self.planned_episodes = total_episodes
        self.threshold = checks.number("threshold", threshold, ends="[]")

    def _share(self, index: int) -> None:
        own = self.unshared[index]
        if own.episodes * own.log_ratio() > self.threshold:
            self._synchronise()


class DisLinUCB(CoopLSVI):
    """Wang et al. 2020.

    Act    on the last download and its own data
    Talk   when (own rounds since the sync)·log ratio passes D; everyone uploads and downloads

    Args:
        threshold: D. By default T·log(MT)/(dM), with T = `total_episodes`/M per agent.
    """

    bandit = True
