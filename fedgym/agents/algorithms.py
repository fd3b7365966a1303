"""The paper's two algorithms, two that differ only in how they explore, and the deep team."""

from collections.abc import Callable, Collection

from fedgym.agents.averaging import Aggregate, AveragingParts, Faults
from fedgym.agents.federation import Alpha, Beta, Federation
from fedgym.agents.functions import FunctionsLike
from fedgym.core import checks
from fedgym.core.task import Problem
from fedgym.federation.compression import Compressor
from fedgym.federation.triggers import ClientView


class Published(Federation):
    """An algorithm as its paper has it, which never forgets and believes every site."""

    watches = False


class AsyncNLinUCB(Published):
    """Asynchronous UCB with a nonlinear function class (Algorithm 1).

    Act    a = argmax f(a) + β·width(a)        line 6
    Talk   when Σ width² ≥ α                   eq. 4
    Learn  f = argmin Σ (r − f(a))²            eq. 5

    Every step is taken as a round of its own.
    """

    bandit = True

    def __init__(
        self, env: Problem, *, n_agents: int = 1, functions: FunctionsLike = "linear",
        alpha: Alpha = None, beta: Beta = None, ridge: float | None = None,
        download_on_join: bool = False, total_episodes: int | None = None, delta: float = 0.05,
        noise: float = 1.0, share: str = "rows",
        seed: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            env, exploration="optimism", n_agents=n_agents, functions=functions, alpha=alpha,
            beta=beta, ridge=ridge, download_on_join=download_on_join,
            total_episodes=total_episodes, delta=delta, noise=noise, share=share,
            seed=seed,
        )  # fmt: skip


class AsyncNLSVIUCB(Published):
    """Asynchronous least-squares value iteration with optimism (Algorithm 2).

    Act    a = argmax Q_h(s, ·)                             line 7
    Talk   when Σ width_h² ≥ α at some step h               eq. 8
    Learn  Q_h = fit(r + V_{h+1}) + β·width_h, h = H … 1    eqs. 9, 11
    """

    def __init__(
        self, env: Problem, *, n_agents: int = 1, functions: FunctionsLike = "linear",
        alpha: Alpha = None, beta: Beta = None, ridge: float | None = None,
        download_on_join: bool = False, discount: float | None = None,
        total_episodes: int | None = None, delta: float = 0.05, noise: float = 1.0,
        share: str = "rows",
        seed: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            env, exploration="optimism", n_agents=n_agents, functions=functions, alpha=alpha,
            beta=beta, ridge=ridge, download_on_join=download_on_join, discount=discount,
            total_episodes=total_episodes, delta=delta, noise=noise, share=share,
            seed=seed,
        )  # fmt: skip


class AsyncThompson(Published):
    """Asynchronous Thompson sampling, for bandits and MDPs.

    Act    a = argmax f(a) + β·error(a), with the error drawn from N(0, width²)
    Talk   when Σ width² ≥ α at some step
    Learn  as Algorithm 1 or 2; in an MDP a draw lasts until the next download, and is backed up
    """

    def __init__(
        self, env: Problem, *, n_agents: int = 1, functions: FunctionsLike = "linear",
        alpha: Alpha = None, beta: Beta = None, ridge: float | None = None,
        download_on_join: bool = False, discount: float | None = None, share: str = "rows",
        seed: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            env, exploration="thompson", n_agents=n_agents, functions=functions, alpha=alpha,
            beta=beta, ridge=ridge, download_on_join=download_on_join, discount=discount,
            share=share, seed=seed,
        )  # fmt: skip


class AsyncSquareCB(Published):
    """Asynchronous SquareCB (Foster and Rakhlin 2020), for bandits and any regressor.

    Act    a with probability 1/(A + γ·(f(best) − f(a))), and else the best; γ = √samples/β
    Talk   when Σ width² ≥ α
    Learn  f = argmin Σ (r − f(a))²

    Every step is taken as a round of its own. A task with longer episodes or a discount is
    refused.
    """

    bandit = True

    def __init__(
        self, env: Problem, *, n_agents: int = 1, functions: FunctionsLike = "linear",
        alpha: Alpha = None, beta: Beta = None, ridge: float | None = None,
        download_on_join: bool = False, share: str = "rows",
        seed: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            env, exploration="inverse_gap", n_agents=n_agents, functions=functions, alpha=alpha,
            beta=beta, ridge=ridge, download_on_join=download_on_join, share=share,
            seed=seed,
        )  # fmt: skip


class AsyncDQN(Federation):
    """Asynchronous deep Q-learning that explores. Actions may be Discrete, MultiDiscrete or a Box.

    Act    argmax (w + U) for a share of the steps that falls with the widths w, and else argmax Q
           or, early in some episodes, argmax H
    Talk   when Σ w² ≥ α, also within an episode
    Learn  Q and the hastier H from the rewards; w from what the network has seen; and U, the value
           of the widths to come

    Args:
        discount: γ.
        share: With "rows" the server trains on the agents' steps. With "weights" each agent trains
            on its own, and uploads what its weights have changed by.
        encoder: A torch module from a batch of observations, in their own shape, to features.
        device: Where torch keeps the networks.
        exploration: "optimism", "thompson", "greedy", or to stay where a log has been,
            "pessimism".
        alpha: How much an agent must have to tell before it talks: by default 2; with weights 10.
        beta: Scales the exploring, or the pessimism; by default 1.
        buffer_size: The steps that a replay buffer holds; by default a million, or as many as fit
            in 1 GiB.
        aggregate: With weights: "mean", a robust rule or a function, as for `FedAvg`.
        compress: With weights, as for `FedAvg`.
        error_feedback: The same.
        faulty: The same.
    """

    steps_together = True

    def __init__(
        self, env: Problem, *, n_agents: int = 1, discount: float = 0.99, share: str = "rows",
        encoder: object = None, device: str = "cpu", exploration: str = "optimism",
        trigger: Callable[[ClientView], bool] | None = None, alpha: Alpha = None,
        beta: float | None = None, buffer_size: int | None = None, aggregate: Aggregate = "mean",
        compress: Compressor | None = None, error_feedback: bool = True, faulty: Faults = None,
        seed: int | None = None,
    ) -> None:  # fmt: skip
        n_agents = checks.integer("n_agents", n_agents)
        discount = checks.number("discount", discount, 0, 1)
        parts = AveragingParts.of(n_agents, aggregate, compress, error_feedback, faulty)
        if share == "rows" and not parts.is_plain:
            raise ValueError('aggregate, compress and faulty are for share="weights"')
        self.deep_options = {"encoder": encoder, "device": device}
        self.deep_options |= {"capacity": buffer_size, "parts": parts}
        super().__init__(
            env, functions="neural", n_agents=n_agents, exploration=exploration, trigger=trigger,
            alpha=alpha, beta=beta, discount=discount, share=share, seed=seed,
        )  # fmt: skip

    def _hand_in(self, senders: Collection[int]) -> None:
        super()._hand_in(senders)
        if self.share == "weights" and self.server.buffer.keys() >= set(senders):
            self.caution("its robust rule waits for more sites than the log has")
