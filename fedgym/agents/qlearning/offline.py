"""Q-learning from logs that stay with their agents."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING, Self

import numpy as np

from fedgym.agents.base import Agent
from fedgym.agents.qlearning.base import MAX_ENTRIES
from fedgym.core import checks
from fedgym.core.observations import count_states, state_number
from fedgym.core.task import Problem
from fedgym.core.types import Array
from fedgym.federation.seams import Step

if TYPE_CHECKING:
    from fedgym.data.logs.log import Log
    from fedgym.data.logs.steps import Steps


class FedLCBQ(Agent):
    """Federated offline Q-learning with pessimism (Woo, Shi, Joshi and Chi 2024), through `fit`.

    For each (h, s, a), N counts all visits up to the last sync, n_m agent m's since, and n = Σ n_m.

    Learn  Q_m ← (1 − η)·Q_m + η·[r + V_{h+1}(s′)]      η = M(H+1)/(N + M(H+1)·n_m)
    Talk   after H episodes each, and then after 1 + 2/H times as many as the time before
    Sync   Q ← Σ α_m·Q_m − w·c/√(N + n)                 w = (H+1)·n/(N + (H+1)·n)
           V ← max(V, max_a Q)                          α_m ∝ N + M(H+1)·n_m

    Args:
        env: With discrete observations, a horizon H, and no negative rewards.
        n_agents: M.
        penalty: c, in the units of the rewards.
        seed: Has no effect, since it draws nothing.

    Attributes:
        q_values, values, policy: The server's Q [H, S, A], V [H + 1, S] and actions [H, S].
    """

    saved = ("q_values", "values", "policy", "visits", "period", "clocks")
    why_no_network = "its server starts each sync, and waits for every agent"

    def __init__(
        self, env: Problem, *, n_agents: int = 1, penalty: float = 1.0, seed: int | None = None
    ) -> None:
        super().__init__(env, n_agents, seed)
        self.first = int(self.task.clock)
        n_states, horizon = count_states(self.encoder.sizes[self.first :]), self.task.horizon
        if not (n_states and horizon):
            raise ValueError("FedLCBQ needs discrete observations, and a horizon or a time limit")
        shape = horizon, n_states, self.task.n_actions
        entries = self.n_agents * math.prod(shape)
        checks.integer("agents × steps × states × actions", entries, high=MAX_ENTRIES)
        self.horizon, self.penalty = horizon, checks.number("penalty", penalty)
        self.q_values, self.visits = np.zeros(shape), np.zeros(shape)
        self.values = np.zeros((horizon + 1, n_states))
        self.policy = np.zeros(shape[:2], np.int64)
        self.period, self.clocks = horizon, np.zeros(self.n_agents, np.int64)

    def fit(self, log: Log) -> Self:
        """Learn from each site's episodes in turn, with syncs in between. It returns the team."""
        from fedgym.agents import logged

        logs = (new := logged.new_steps(self, log, self.horizon)).by_agent
        if (lowest := min(own.reward.min() for own in logs.values())) < 0:
            raise ValueError(
                f"FedLCBQ starts from Q = 0, so no reward may be negative, got {lowest:g}"
            )
        new.note_learnt(self)
        episodes = {m: np.cumsum(own.step <= np.roll(own.step, 1)) - 1 for m, own in logs.items()}
        done, longest = 0, 1 + int(max(numbers[-1] for numbers in episodes.values()))
        while length := min(self.period, longest - done):
            local = np.tile(self.q_values, (self.n_agents, 1, 1, 1))
            counts = np.zeros(local.shape)
            for m, own in logs.items():
                rows = slice(*episodes[m].searchsorted([done, done + length]))
                self._learn(own, rows, local[m], counts[m])
            self._sync(local, counts)
            done += length
            # If the log ended in mid-period, the next period grows only from what was played.
            self.period = max(self.period, math.floor((1 + 2 / self.horizon) * length + 1e-9))
        self._warn_if_nothing_was_learnt(logs.values())
        return self

    def _warn_if_nothing_was_learnt(self, logs: Collection[Steps]) -> None:
        starts = np.concatenate([self._states(own.x[own.step == own.step.min()]) for own in logs])
        if any(own.reward.any() for own in logs) and not self.values[0, starts].any():
            warnings.warn(
                "FedLCBQ has found no value where episodes start. Each sync carries a reward one "
                f"step back, and syncs are at least {self.horizon} episodes apart: log more, "
                f"shorten the time limit, or lower the penalty, which is {self.penalty:g} in the "
                "rewards' units",
                stacklevel=3,
            )

    def _learn(self, log: Steps, rows: slice, q: Array, counts: Array) -> None:
        assert log.next_x is not None
        steps, weight = log.step[rows], self.n_agents * (self.horizon + 1)
        future = self.values[steps + 1, self._states(log.next_x[rows])] * ~log.terminated[rows]
        cells = zip(steps, self._states(log.x[rows]), log.action[rows], strict=True)
        for cell, target in zip(cells, log.reward[rows] + future, strict=True):
            counts[cell] += 1
            q[cell] += weight / (self.visits[cell] + weight * counts[cell]) * (target - q[cell])

    def _sync(self, local: Array, counts: Array) -> None:
        before, new, weight = self.visits, counts.sum(axis=0), self.horizon + 1
        shares = np.where(new > 0, before + self.n_agents * weight * counts, 1)
        fresh = weight * new / np.maximum(before + weight * new, 1)
        self.visits = before + new
        penalty = fresh * self.penalty / np.sqrt(np.maximum(self.visits, 1))
        self.q_values = (shares * local).sum(axis=0) / shares.sum(axis=0) - penalty
        best = self.q_values.max(axis=2)
        self.policy = np.where(best >= self.values[:-1], self.q_values.argmax(axis=2), self.policy)
        self.values[:-1] = np.maximum(self.values[:-1], best)
        download = self.q_values, self.values, self.visits
        self.traffic.count((local[0], counts[0]), download, times=self.n_agents)

    def _states(self, x: Array) -> Array:
        return state_number(x[..., self.first :], self.encoder.sizes[self.first :])

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        """The policy's action comes first, and under a mask the best of the others."""
        steps = (x[:, 0] if self.first else steps).astype(int).clip(0, self.horizon - 1)
        at = steps, self._states(x)
        is_chosen = np.arange(self.task.n_actions) == self.policy[at][:, None]
        return np.where(is_chosen, np.inf, self.q_values[at])

    def _probabilities(self, index: int, x: Array, legal: Array | None, step: int | None) -> Array:
        steps = np.full(len(x), self.clocks[index] if step is None else step)
        values = self._values(index, x, steps)
        chosen = np.where(True if legal is None else legal, values, -np.inf).argmax(axis=1)
        return np.eye(self.task.n_actions)[chosen]

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        legal = None if legal is None else legal[None]
        return int(self._probabilities(index, x[None], legal, None).argmax())

    def _observe(self, index: int, step: Step) -> None:
        self.clocks[index] = 0 if step.terminated or step.truncated else self.clocks[index] + 1

    def _reset(self, index: int) -> None:
        self.clocks[index] = 0

    @property
    def _counts_steps(self) -> bool:
        return self.horizon > 1 and not self.task.clock
