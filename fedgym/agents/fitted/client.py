"""A client: it acts on its last download and keeps what it has not yet uploaded."""

from typing import Any

import numpy as np

from fedgym.agents.base import Step
from fedgym.agents.fitted.data import Data, Transitions
from fedgym.agents.fitted.policy import Policy, best_action, best_actions
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.core.checks import Array
from fedgym.core.randomness import Stream

MAX_ROWS = 256  # single steps are packed into arrays this many at a time


class Client:
    """It holds no reference to the server.

    Attributes:
        spent: Σ width² of the unsent data, per step: the left side of eqs. 4 and 8.
        episodes: How many have ended since the last download.
    """

    saved = ("policy", "ties", "rows", "parts", "spent", "episodes", "step", "joined")
    rows: list[tuple[Any, ...]]
    parts: list[Data]
    _scored: tuple[Any, ...]  # what `act` last saw and worked out, which `store` needs again

    def __init__(self, space: FunctionSpace, policy: Policy, rng: np.random.Generator) -> None:
        self.space, self.policy, self.ties = space, policy, Stream(rng)
        self.step, self.joined = 0, False
        self.clear()

    def choose(
        self, step: int, states: Array, legal: Array | None, uniforms: Array
    ) -> tuple[Array, Array]:
        """argmax of fit + β·width at each of many states, and those actions' widths."""
        values, widths = self.space.score_contenders(self.policy, step, states, legal)
        actions = best_actions(values + self.policy.beta * widths, legal, uniforms)
        return actions, widths[np.arange(len(actions)), actions]

    def act(self, x: Array, legal: Array | None) -> int:
        """The same argmax at one observation."""
        step, states = self.stage_of(x), self.space.layout.states(x[None])
        values, widths = self.space.score(self.policy, step, states)
        self._scored = x, step, self.policy, states, widths
        return best_action(values + self.policy.beta * widths, legal, self.ties.next())

    def store(self, seen: Step) -> None:
        layout, step = self.space.layout, self.stage_of(seen.x)
        x, scored_step, policy, states, widths = self._scored
        if x is not seen.x or scored_step != step or policy is not self.policy:
            states = layout.states(seen.x[None])
            widths = self.space.score(self.policy, step, states)[1]
        row: tuple[Any, ...] = step, layout.place(states, seen.action), seen.action, seen.reward
        if seen.next_x is not None:
            row += layout.states(seen.next_x[None])[0], not seen.terminated, seen.next_legal
        self.rows.append(row)
        self.spent[step] += widths.item(seen.action) ** 2
        self.step = 0 if seen.terminated or seen.truncated else self.step + 1
        if len(self.rows) == MAX_ROWS:
            self._pack()

    def keep(self, data: Data) -> None:
        """Hold more unsent data."""
        self._pack()
        self.parts.append(data)
        # Combining only when the rows have doubled keeps both its cost and the memory in bounds.
        first, *rest = (len(part.count) for part in self.parts)
        if sum(rest) >= max(first, MAX_ROWS):
            self.parts = [self.space.combine(self.parts)]

    def unsent(self) -> Data | None:
        self._pack()
        if self.parts:
            self.parts = [self.space.combine(self.parts)]
        return self.parts[0] if self.parts else None

    def receive(self, download: Policy) -> None:
        """The server has all that was unsent, and this came back."""
        self.policy = download
        self.clear()

    def clear(self) -> None:
        self.rows, self.parts = [], []
        self.spent = np.zeros(self.space.n_stages)
        self.episodes = 0
        self._scored = (None,) * 5

    def stage_of(self, x: Array) -> int:
        horizon = self.space.n_stages
        if horizon == 1:
            return 0
        step = x[0] if self.space.layout.task.clock else self.step
        if not 0 <= step < horizon:
            raise ValueError(
                f"an episode has steps 0 to {horizon - 1}, but this is step {step:g}: end it, call "
                "reset(), or pass discount= for episodes of any length"
            )
        return int(step)

    def _pack(self) -> None:
        if self.rows:
            columns: list[Any] = list(zip(*self.rows, strict=True))
            masks = columns.pop() if not self.space.bandit else ()
            if any(mask is not None for mask in masks):
                every = np.ones(self.space.layout.n_actions, bool)
                columns.append([every if mask is None else mask for mask in masks])
            self.rows = []
            self.keep(Transitions.of(*map(np.array, columns)))
