"""Finite discounted MDPs: any that you give, and the hard cases of Q-learning's theory."""

import numpy as np

from fedgym.core import checks
from fedgym.core.mdp import FiniteMDP
from fedgym.core.robust import BALLS, checked_ball
from fedgym.core.types import Array, Keyword
from fedgym.envs.base import instance_generator
from fedgym.envs.finite import FiniteEnv


class FiniteMDPEnv(FiniteEnv):
    """Plays a `fedgym.FiniteMDP`, which stays as `.mdp` to judge agents by.

    `instance_seed` has no effect, here or in a subclass that draws nothing.
    """

    def __init__(self, mdp: FiniteMDP, instance_seed: int = 0, **options: Keyword) -> None:
        if not isinstance(mdp, FiniteMDP):
            raise ValueError(f"mdp must be a fedgym.FiniteMDP, got {mdp!r}")
        self.mdp, rows = mdp, mdp.transitions
        if mdp.terminations is not None:
            rows = np.concatenate([rows - mdp.terminations, mdp.terminations], axis=2)
        outcomes = np.arange(rows.shape[2])
        rows = np.where(mdp.action_mask[..., None], rows, outcomes == 0)
        super().__init__(mdp.task, rows, outcomes, mdp.rewards, mdp.solve(), mdp.initial, **options)

    @property
    def may_end_early(self) -> bool:
        return self.mdp.terminations is not None


class HardQLearning(FiniteMDPEnv):
    """The MDP of Q-learning's lower bound (Li, Cai, Chen, Wei and Chi 2024).

    State 0 pays nothing and absorbs. States 1 and 2 pay 1 and stay with probability
    p = (4γ − 1)/(3γ), else fall to 0; state 1 alone has a second, identical action. State 3
    pays 1 for ever.
    """

    def __init__(self, discount: float = 0.9, **options: Keyword) -> None:
        discount = checks.number("discount", discount, 0.75, 1)
        p = (4 * discount - 1) / (3 * discount)
        rows = np.array([[1, 0, 0, 0], [1 - p, p, 0, 0], [1 - p, 0, p, 0], [0, 0, 0, 1]])
        legal = np.array([[1, 0], [1, 1], [1, 0], [1, 0]])
        rewards = legal * np.array([[0], [1], [1], [1]])
        super().__init__(FiniteMDP(np.stack([rows, rows], 1), rewards, discount, legal), **options)


class HeterogeneousCoverage(FiniteMDPEnv):
    """The hard case of federated Q-learning (Woo, Joshi and Chi 2023).

    The reward is the state, 0 or 1. Each pair stays with a probability drawn from `stay`.
    """

    def __init__(
        self,
        discount: float = 0.9,
        n_actions: int = 20,
        stay: tuple[float, float] = (0.4, 0.6),
        instance_seed: int = 0,
        **options: Keyword,
    ) -> None:
        shape = (2, checks.integer("n_actions", n_actions, high=10**6))
        low, high = (
            checks.number("stay", p, 0, 1, "[]") for p in checks.shaped("stay", stay, (2,))
        )
        stays = instance_generator(instance_seed).uniform(low, high, shape)[..., None]
        transitions = np.where(np.eye(2, dtype=bool)[:, None], stays, 1 - stays)
        super().__init__(FiniteMDP(transitions, np.indices(shape)[0], discount), **options)

    def behavior(self, n_agents: int) -> Array:
        """The policies [K, S, A] under which agent k always plays action k mod A."""
        actions = np.arange(checks.integer("n_agents", n_agents)) % self.n_actions
        return np.tile((actions[:, None] == np.arange(self.n_actions))[:, None], (1, 2, 1)) * 1.0


class RobustHard(FiniteMDPEnv):
    """The hard case of robust learning (Shi, Li, Wei, Chen, Geist and Chi 2023).

    From state 0, actions 0 and 1 reach state 1 with probability p and q = p − Δ, and else stay.
    State 1 pays 1 for ever. The ball only sets p and q: the env plays the nominal MDP.
    """

    def __init__(
        self,
        discount: float = 0.9,
        uncertainty: str = "tv",
        radius: float = 0.0,
        **options: Keyword,
    ) -> None:
        checks.choice("uncertainty", uncertainty, BALLS)
        radius = checked_ball(uncertainty, radius)
        slack = 1 - checks.number("discount", discount, 0.5, 1)
        gap = min(slack / 4, 1 / (2 * (1 + radius)))
        if uncertainty == "tv":
            p = 1.25 * max(slack, checks.number("radius", radius, 0, 0.8, "[]"))
        else:
            p = gap + (slack if radius < slack / 4 else radius / (1 + radius))
        transitions = np.array([[[1 - p, p], [1 - p + gap, p - gap]], [[0, 1], [0, 1]]])
        super().__init__(FiniteMDP(transitions, [[0, 0], [1, 1]], discount), **options)


class WindyCliff(FiniteMDPEnv):
    """A 4 × 4 cliff walk (Jin et al. 2022), from the bottom left. Actions go up, right, down, left.

    The next two bottom cells pay −100 and the last +100, and all three lead back to the start.
    Every other cell pays −1. With chance `wind`/3 a move goes down instead.
    """

    def __init__(self, wind: float = 0.5, discount: float = 0.95, **options: Keyword) -> None:
        gust, start = checks.number("wind", wind, 0, 1, "[]") / 3, 12
        cells = np.stack(np.divmod(np.arange(16), 4), axis=1)
        reached = (cells[:, None] + [[-1, 0], [0, 1], [1, 0], [0, -1]]).clip(0, 3) @ [4, 1]
        moves = np.eye(16)[reached]
        transitions = (1 - gust) * moves + gust * moves[:, [2]]
        transitions[start + 1 :] = np.eye(16)[start]
        rewards = np.repeat([-1] * 13 + [-100, -100, 100], 4).reshape(16, 4)
        mdp = FiniteMDP(transitions, rewards, discount, initial=np.eye(16)[start])
        super().__init__(mdp, **options)
