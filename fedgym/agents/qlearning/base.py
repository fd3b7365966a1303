"""What all tabular agents share: numbered states, a discount and a table each."""

from functools import cached_property
from typing import cast

import numpy as np

from fedgym.agents.averaging import AveragingTeam
from fedgym.agents.base import Agent
from fedgym.agents.qlearning.learners import QTable
from fedgym.core import checks
from fedgym.core.task import Problem
from fedgym.core.types import Array
from fedgym.federation.seams import Step

MAX_ENTRIES = 10**8  # agents × states × actions


class TabularAgent(Agent):
    """A table Q [S, A] for each agent, from 0.

    Args:
        discount: γ; by default the env's own.
        learning_rate: η: a number, "rescaled_linear" for 1/(1 + (1 − γ)t), or a function of t.
        epsilon: The probability of a random action, where there is no `behavior`.
        behavior: The policy [S, A] to play, in place of ε-greedy.
    """

    saved: tuple[str, ...] = ("learners",)

    def __init__(
        self, env: Problem, n_agents: int, seed: int | None, discount: float | None
    ) -> None:
        super().__init__(env, n_agents, seed)
        task, n_states = self.task, self.encoder.n_states
        if n_states is None:
            raise ValueError(
                f"{type(self).__name__} needs discrete observations, at most 2²⁴ of them, got "
                f"{task.observation_space}"
            )
        self.shape = (n_states, task.n_actions)
        entries = self.n_agents * n_states * task.n_actions
        checks.integer("agents × states × actions", entries, high=MAX_ENTRIES)
        self.legal = np.ones(self.shape, bool) if task.action_mask is None else task.action_mask
        discount = task.discount if discount is None else discount
        if discount is None:
            raise ValueError("this env has no discount of its own: pass discount=, such as 0.99")
        self.discount = checks.number("discount", discount, 0, 1)

    def new_learner(self, index: int, seed: int) -> QTable:
        return QTable(self.encoder, self.legal)

    @cached_property
    def learners(self) -> list[QTable]:
        return [self.new_learner(index, self.seed) for index in range(self.n_agents)]

    @property
    def q_values(self) -> Array:
        """A copy of Q [S, A], with −inf at illegal actions. A team's is the server's."""
        return np.where(self._known_legal(), self._table(None), -np.inf)

    @property
    def compiles(self) -> bool:
        """Whether a compiled loop can replace stepping: nothing custom happens between steps."""
        return True

    def _table(self, index: int | None) -> Array:
        """Q [S, A] of one member, or (None) of the team."""
        return self.learners[index or 0].table

    def _known_legal(self) -> Array:
        offered = np.any([learner.offered for learner in self.learners], axis=0)
        return self.legal & (offered | ~offered.any(axis=1, keepdims=True))

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        return self.learners[index].act(x, legal)

    def _observe(self, index: int, step: Step) -> None:
        self.learners[index].observe(step)

    def _probabilities(self, index: int, x: Array, legal: Array | None, step: int | None) -> Array:
        return self.learners[index].probabilities(x, legal, step)

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        states = self.encoder.state(x)
        # Finite, so that a caller's own mask can still choose among them.
        return np.where(self._known_legal()[states], self._table(index)[states], -1e300)


class TabularTeam(TabularAgent, AveragingTeam):
    """A team that averages Q-tables."""

    _observe, _greedy = AveragingTeam._observe, Agent._greedy

    @cached_property
    def learners(self) -> list[QTable]:
        return [cast(QTable, client.learner) for client in self.clients]

    @property
    def compiles(self) -> bool:
        plain = self.parts.is_plain
        return plain and checks.is_ours(self, "new_aggregator", "wrap", "trigger", "exchange")

    def first_parameters(self) -> Array:
        return np.zeros(self.shape)

    def _table(self, index: int | None) -> Array:
        return self.server.parameters if index is None else super()._table(index)

    def _after_compiled_syncs(self, syncs: int, table: Array) -> None:
        """Set the server's table and the traffic as `syncs` calls of `exchange` would have."""
        self.server.parameters = table
        for learner in self.learners:
            learner.downloaded = table
        up = table.nbytes * (2 if self.emphasis else 1)  # the visits go up too
        self.traffic.add(up, table.nbytes, times=syncs * len(self))
