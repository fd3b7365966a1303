"""A finite discounted MDP as tables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from fedgym.core import checks, planning
from fedgym.core.coverage import Coverage, coverage_of
from fedgym.core.dynamics import Outcome, check_played
from fedgym.core.robust import checked_ball
from fedgym.core.task import Problem, Task
from fedgym.core.types import Array, Unchecked

MAX_ENTRIES = 2 * 10**8  # S·A·S


class FiniteMDP:
    """The arrays are copied, and read-only.

    Args:
        transitions: P [S, A, S]. The rows of illegal actions may be zero.
        rewards: r [S, A].
        action_mask: The legal actions [S, A]; by default all.
        initial: The distribution [S] of the first state; by default uniform.
        terminations: The part [S, A, S] of each probability with which the episode ends.
        discount: γ.
    """

    def __init__(
        self,
        transitions: ArrayLike,
        rewards: ArrayLike,
        discount: float,
        action_mask: ArrayLike | None = None,
        *,
        initial: ArrayLike | None = None,
        terminations: ArrayLike | None = None,
    ) -> None:
        self.discount = checks.number("discount", discount, 0, 1)
        _check_size(getattr(transitions, "size", 0))
        transitions = checks.floats("transitions", transitions)
        shape = transitions.shape
        if len(shape) != 3 or shape[0] != shape[2] or not transitions.size:
            raise ValueError(f"transitions must have shape (S, A, S), got {shape}")
        self.n_states, self.n_actions = shape[:2]
        self.rewards = checks.shaped("rewards", rewards, shape[:2])
        given = np.ones(shape[:2]) if action_mask is None else action_mask
        self.action_mask = checks.mask("action_mask", given, shape[:2])
        if not self.action_mask.any(axis=1).all():
            stuck = self.action_mask.any(axis=1).argmin()
            raise ValueError(f"action_mask must allow an action in every state, but not in {stuck}")

        transitions[~self.action_mask] = 1 / self.n_states
        self.transitions = checks.distributions("transitions", transitions, "(s, a)")
        self.transitions[~self.action_mask] = 0
        given = np.full(self.n_states, 1 / self.n_states) if initial is None else initial
        self.initial = checks.distributions("initial", checks.shaped("initial", given, shape[:1]))
        self.terminations = self._checked_terminations(terminations)
        for array in (self.transitions, self.rewards, self.action_mask, self.initial):
            array.setflags(write=False)

    def __repr__(self) -> str:
        return f"FiniteMDP({self.n_states} states, {self.n_actions} actions, γ={self.discount})"

    @classmethod
    def from_env(cls, env: Problem, discount: float | None = None) -> FiniteMDP:
        """The MDP of a discounted env of ours, or of a toy-text env, with its state numbers.

        An env whose steps contradict its transition table, as inside a reward wrapper, is refused.

        Args:
            env: The env, which is stepped to check that.
            discount: By default the env's own. A toy-text env needs one.
        """
        core: Unchecked = getattr(env, "unwrapped", env)
        mdp = getattr(core, "mdp", core)
        if isinstance(mdp, FiniteMDP):
            check_played(env, mdp._outcomes, trusted=True)
            if discount is None:
                return mdp
            parts = mdp.transitions, mdp.rewards, discount, mdp.action_mask
            return cls(*parts, initial=mdp.initial, terminations=mdp.terminations)
        if not hasattr(core, "P"):
            raise ValueError(
                "env must be a discounted env of fedgym's, or have a table P as toy-text envs do, "
                f"got {env}"
            )
        if discount is None:
            raise ValueError(f"{core} has no discount of its own: pass discount=")
        n_states, n_actions = int(core.observation_space.n), int(core.action_space.n)
        _check_size(n_states**2 * n_actions)
        transitions, terminations = np.zeros((2, n_states, n_actions, n_states))
        rewards = np.zeros((n_states, n_actions))
        for s, a in np.ndindex(n_states, n_actions):
            for probability, following, reward, terminated in core.P[s][a]:
                transitions[s, a, following] += probability
                terminations[s, a, following] += probability * terminated
                rewards[s, a] += probability * reward
        check_played(env, lambda s, a: core.P[s][a], trusted=False)
        initial = getattr(core, "initial_state_distrib", None)
        return cls(transitions, rewards, discount, initial=initial, terminations=terminations)

    @property
    def kernel(self) -> Array:
        """P [S, A, S], or [S, A, S + 1] if episodes can end, which is then the last outcome."""
        if self.terminations is None:
            return self.transitions
        ending = self.terminations.sum(axis=2, keepdims=True)
        return np.concatenate([self.transitions - self.terminations, ending], axis=2)

    @property
    def task(self) -> Task:
        """What an agent may know of it."""
        paid = self.rewards[self.action_mask]
        return Task(
            spaces.Discrete(self.n_states),
            spaces.Discrete(self.n_actions),
            reward_range=(paid.min(), paid.max()),
            discount=self.discount,
            action_mask=None if self.action_mask.all() else self.action_mask,
        )

    def solve(self, uncertainty: str | None = None, radius: float = 0.0) -> Array:
        """Q* [S, A], with −inf at illegal actions.

        With `uncertainty` "tv" or "chi2", it is the robust Q* against the worst kernel within
        `radius` of each row.
        """
        radius = checked_ball(uncertainty, radius)
        parts = self.kernel, self.rewards, self.action_mask, self.discount
        return planning.optimal_q(*parts, uncertainty, radius)

    def evaluate(self, policy: Array | Sequence[int] | Sequence[Sequence[float]]) -> Array:
        """V [S] of a policy, given as an action per state [S] or as probabilities [S, A]."""
        if np.ndim(policy) == 1:
            last = self.n_actions - 1
            policy = np.eye(last + 1)[[checks.integer("policy", a, 0, last) for a in policy]]
        policy = checked_policies("policy", policy, self.action_mask, 1)[0]
        chain = np.einsum("sa,sat->st", policy, self.kernel)
        values = planning.evaluate(chain, (policy * self.rewards).sum(axis=1), self.discount)
        return values[: self.n_states]

    def coverage(self, behavior: ArrayLike) -> Coverage:
        """μ_min, μ_avg, C_het and the mixing time of policies [K, S, A], or of one [S, A].

        An episode that ends starts again from `initial`.

        Args:
            behavior: The probability of each action in each state, for each agent.
        """
        policies = checked_policies("behavior", behavior, self.action_mask)
        kernel, n = self.kernel, self.n_states
        restarting = kernel[..., :n] + kernel[..., n:].sum(axis=2, keepdims=True) * self.initial
        return coverage_of(restarting, self.initial, self.action_mask, policies)

    def _outcomes(self, s: int, a: int) -> list[Outcome]:
        """In the form of a toy-text table. An illegal action plays the first legal one."""
        a = a if self.action_mask[s, a] else int(self.action_mask[s].argmax())
        row = self.transitions[s, a]
        ending = 0 * row if self.terminations is None else self.terminations[s, a]
        return [
            (chances[following], int(following), self.rewards[s, a], ends)
            for ends, chances in ((False, row - ending), (True, ending))
            for following in chances.nonzero()[0]
        ]

    def _checked_terminations(self, given: ArrayLike | None) -> Array | None:
        if given is None:
            return None
        ending = checks.shaped("terminations", given, self.transitions.shape)
        ending[~self.action_mask] = 0
        if (ending < 0).any() or (ending > self.transitions + 1e-6).any():
            raise ValueError("terminations must lie between 0 and transitions")
        return np.minimum(ending, self.transitions) if ending.any() else None


def checked_policies(name: str, value: ArrayLike, legal: Array, n: int | None = None) -> Array:
    """Policies [n, S, A] from that or from one [S, A]. The share of illegal actions goes to the
    legal ones, in proportion."""
    policies = checks.floats(name, value)
    if policies.shape == legal.shape:
        policies = np.tile(policies, (n or 1, 1, 1))
    if policies.shape[1:] != legal.shape or n not in (None, len(policies)):
        several = (n or "K", *legal.shape)
        raise ValueError(f"{name} must have shape {legal.shape} or {several}, got {policies.shape}")
    policies = checks.distributions(name, policies, "(agent, state)") * legal
    totals = policies.sum(axis=2, keepdims=True)
    if not totals.all():
        raise ValueError(f"{name} plays no legal action in state {np.argwhere(totals == 0)[0, 1]}")
    return policies / totals


def _check_size(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise ValueError(f"S·A·S must be at most {MAX_ENTRIES:,}, got {entries:,}")
