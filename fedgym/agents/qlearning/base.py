"""What all tabular agents share: numbered states, a discount and a learning rate."""

import importlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fedgym.agents.base import Agent
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.task import Problem

MAX_ENTRIES = 10**8  # agents × states × actions
SERVER_STARTS = "its server starts each sync, and waits for every agent"

LearningRate = float | str | Callable[[int], float]


class _LateRules:
    """The compiled rules, loaded at their first use."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # tools that look a module over must not load numba
            raise AttributeError(name)
        found = getattr(importlib.import_module("fedgym.agents.qlearning.rules"), name)
        setattr(self, name, found)
        return found


if TYPE_CHECKING:
    from fedgym.agents.qlearning import rules as rules
else:
    rules = _LateRules()


class Rate:
    """η_t for t from 1: scale/(1 + slope·t), or the user's own function."""

    def __init__(self, given: LearningRate, discount: float) -> None:
        self.given, self.function = given, given if callable(given) else None
        self.scale, self.slope = 1.0, 1 - discount
        if isinstance(given, str):
            checks.choice("learning_rate, if not a number or function,", given, ["rescaled_linear"])
        elif not callable(given):
            self.scale, self.slope = checks.number("learning_rate", given, 0, 1, "(]"), 0.0

    def at(self, t: int) -> float:
        if self.function is None:
            return rules.scheduled_rate(self.scale, self.slope, t)
        return checks.number(f"learning_rate({t})", self.function(t), 0, 1, "[]")

    def after(self, t: int, n: int) -> Array:
        """The n rates that follow the t-th."""
        times = np.arange(t + 1, t + n + 1)
        if self.function is None:
            return inspect.unwrap(rules.scheduled_rate)(self.scale, self.slope, times)
        return np.array([self.at(time) for time in times.tolist()])


class TabularAgent(Agent):
    """A table Q [S, A] for each agent, from 0.

    Args:
        discount: γ; by default the env's own.
        learning_rate: η: a number, "rescaled_linear" for 1/(1 + (1 − γ)t), or a function of t.
        epsilon: The chance of a random action, where there is no `behavior`.
        behavior: The policy [S, A] to play, in place of ε-greedy.
        sync_period: The steps between two averages.
    """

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
        self.q: Array = np.zeros((self.n_agents, *self.shape))

    def _table(self, index: int | None) -> Array:
        """Q [S, A] of one member, or (None) of the team."""
        return self.q[index or 0]

    @property
    def q_values(self) -> Array:
        """A copy of Q [S, A], with −inf at illegal actions. A team's is the server's."""
        return np.where(self._known_legal(), self._table(None), -np.inf)

    def _known_legal(self) -> Array:
        return self.legal

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        states = self.encoder.state(x)
        # Finite, so that a caller's own mask can still choose among them.
        return np.where(self._known_legal()[states], self._table(index)[states], -1e300)
