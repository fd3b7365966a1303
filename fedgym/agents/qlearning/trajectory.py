"""Q-learning along a trajectory, by one agent or by a federation."""

import math
from typing import Any

import numpy as np

from fedgym.agents.base import Step, arguments_of
from fedgym.agents.qlearning.base import LearningRate, Rate, TabularAgent, rules
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.mdp import checked_policies
from fedgym.core.randomness import Stream, generator


class TrajectoryLearner(TabularAgent):
    """Agents that update the pair they visit, and average every `sync_period` steps if not 0."""

    saved = (
        *("traffic", "q", "updates", "offered", "streams", "coins"),
        *("server", "visits", "since_sync"),
    )
    double = False

    def __init__(self, env: Any, n_agents: int, seed: int | None, **arguments: Any) -> None:
        super().__init__(env, n_agents, seed, **arguments)
        self.rate = Rate(arguments["learning_rate"], self.discount)
        self.epsilon = checks.number("epsilon", arguments["epsilon"], 0, 1, "[]")
        self.behavior = np.empty((0, *self.shape))
        if (behavior := arguments["behavior"]) is not None:
            self.behavior = checked_policies("behavior", behavior, self.legal, self.n_agents)
        self.q = np.zeros((self.n_agents + self.double, *self.shape))
        self.updates = np.zeros(self.q.shape, np.int64)
        self.offered = np.zeros(self.shape, bool)  # by the masks that came with observations
        self.streams = [Stream(generator(self.seed, "actions", m)) for m in range(self.n_agents)]
        self.coins = Stream(generator(self.seed, "coins"))

        self.sync_period, self.emphasis = 0, 0.0
        self.server, self.visits = np.zeros(self.shape), np.zeros_like(self.updates)
        self.since_sync = np.zeros(self.n_agents, np.int64)

    def sync_messages(self) -> tuple[Any, Array]:
        """One agent's upload and download at an averaging."""
        return (self.q[0], self.visits[0]) if self.emphasis else self.q[0], self.server

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        s = self.encoder.state(x)
        allowed, stream = self._allowed(s, legal), self.streams[index]
        if len(self.behavior):
            chances = self.behavior[index, s] * (1 if legal is None else legal)
            if not chances.any():
                raise ValueError(f"behavior plays none of the actions that are legal in state {s}")
            return rules().pick(chances, stream.next())
        twin = index + self.double
        return rules().epsilon_greedy(self.q, index, twin, s, *allowed, self.epsilon, stream.next())

    def _observe(self, index: int, step: Step) -> None:
        s, a = self.encoder.state(step.x), step.action
        following = self.encoder.state(step.next_x)  # type: ignore[arg-type]
        k = int(self.coins.peek(1)[0] < 0.5) if self.double else index
        rate = self.rate.at(int(self.updates[k, s, a]) + 1)
        self.coins.take(self.double)
        self.updates[k, s, a] += 1
        self.offered[s, a] |= self.offered[s].any()
        transition = s, a, step.reward, following, step.terminated, -1
        allowed = self._allowed(following, step.next_legal)
        judge = 1 - k if self.double else k
        rules().update(self.q, k, judge, transition, *allowed, self.discount, rate)

        if self.sync_period:
            self.visits[index, s, a] += 1
            self.since_sync[index] += 1
            if self.since_sync[index] == self.sync_period == self.since_sync.min():
                rules().average(self.q, self.visits, self.emphasis, self.server)
                self.since_sync[:] = 0
                self.traffic.count(*self.sync_messages(), times=self.n_agents)

    def _allowed(self, s: int, legal: Array | None) -> tuple[Array, int]:
        if legal is None:
            return self.legal, s
        self.offered[s] |= legal
        return legal[None], 0

    def _known_legal(self) -> Array:
        return self.legal & (self.offered | ~self.offered.any(axis=1, keepdims=True))

    def _table(self, index: int | None) -> Array:
        if self.double:
            return self.q.mean(axis=0)
        return self.server if index is None and self.sync_period else self.q[index or 0]


class QLearning(TrajectoryLearner):
    """Asynchronous Q-learning (Watkins and Dayan 1992), from Q = 0.

    Learn  Q(s, a) ← (1 − η)·Q(s, a) + η·[r + γ·max Q(s′, ·)]

    Args:
        discount: By default the env's own.
        learning_rate: A number, "rescaled_linear" for 1/(1 + (1 − γ)t), or a function of t,
            which counts from 1 the updates of that pair.
        behavior: The policy [S, A] to play. Without one the agent is ε-greedy.
    """

    def __init__(
        self,
        env: Any,
        *,
        discount: float | None = None,
        learning_rate: LearningRate = "rescaled_linear",
        behavior: Any = None,
        epsilon: float = 0.1,
        seed: int | None = None,
    ) -> None:
        super().__init__(n_agents=1, **arguments_of(locals()))


class DoubleQLearning(QLearning):
    """Double Q-learning (van Hasselt 2010). A coin picks the table A to update.

    Learn  Q_A(s, a) ← (1 − η)·Q_A(s, a) + η·[r + γ·Q_B(s′, argmax Q_A(s′, ·))]

    It acts on, and reports, the mean of the two tables.
    """

    double = True


class FedAsynQ(TrajectoryLearner):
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
        env: Any,
        *,
        n_agents: int = 1,
        discount: float | None = None,
        learning_rate: LearningRate = 0.1,
        behavior: Any = None,
        epsilon: float = 0.1,
        sync_period: int = 50,
        averaging: str = "equal",
        seed: int | None = None,
    ) -> None:
        super().__init__(**arguments_of(locals()))
        self.sync_period = checks.integer("sync_period", sync_period, high=2**62)
        if checks.choice("averaging", averaging, ("equal", "importance")) == "importance":
            if self.rate.slope or self.rate.scale == 1:
                raise ValueError(
                    "importance averaging needs a constant learning_rate below 1, got "
                    f"{learning_rate!r}"
                )
            self.emphasis = -math.log1p(-self.rate.scale)
