"""The record of a run in progress."""

import array
import math
from collections.abc import Callable, Sequence

import numpy as np
from tqdm import tqdm

from fedgym.core.types import Array
from fedgym.experiments.running.result import Result


class EpisodeLog:
    """Collects a run's episodes, and tells what is left of its budget.

    Attributes:
        steps: Those of the episodes entered.
        due: The step at which a driver should call `reach`, or as soon after as it can.
        unfinished: How many episodes stepping had to cut short.
        evaluated: For each evaluation, its step and all that it measured.
        listeners: Called with the log whenever episodes or an evaluation have been entered.
    """

    QUIET_SECONDS = 2  # a shorter run shows no bar

    def __init__(self, episodes: int | None, steps: int | None, progress: bool = True) -> None:
        self.episodes_left: float = np.inf if episodes is None else episodes
        self.steps_left: float = np.inf if steps is None else steps
        self.steps = self.unfinished = 0
        self.stopped = False
        self.due = math.inf
        self.listeners: list[Callable[[EpisodeLog], None]] = []
        self.evaluated: list[dict[str, float]] = []
        # In the order of a Result. These grow in place, so a long run needs no second copy.
        self._columns: list[array.array] = [array.array(code) for code in "dqqdqqq"]
        self._by_steps = episodes is None
        self._bar = tqdm(
            total=steps if self._by_steps else episodes,
            unit=" steps" if self._by_steps else " episodes",
            disable=None if progress else True,  # None: only in a terminal
            delay=self.QUIET_SECONDS,
            leave=False,
        )

    def __len__(self) -> int:
        return len(self._columns[0])

    @property
    def open(self) -> bool:
        return self.episodes_left > 0 and self.steps_left > 0

    def add(
        self, total: float, length: int, agent: int, regret: float, traffic: Sequence[int]
    ) -> None:
        """One episode: its regret (NaN if unknown) and its own (exchanges, messages, bytes)."""
        row = total, length, agent, regret, *traffic
        for column, value in zip(self._columns, row, strict=True):
            column.append(value)
        self._spend(1, length)

    def add_block(
        self, returns: Array, lengths: Array, agents: Array, regrets: Array, traffic: Array
    ) -> None:
        """Many episodes, as `add` takes them but along a first axis."""
        blocks = returns, lengths, agents, regrets, *traffic.T
        for column, block in zip(self._columns, blocks, strict=True):
            column.frombytes(block.astype(column.typecode).tobytes())
        self._spend(len(returns), int(lengths.sum()))

    def add_traffic(self, traffic: Sequence[int]) -> None:
        """More for the last episode."""
        for column, value in zip(self._columns[-3:], traffic, strict=True):
            column[-1] += value

    def evaluate_every(self, steps: float, score: Callable[[], dict[str, float]]) -> None:
        self.due = self._every = steps
        self._score = score

    def columns(self, start: int, stop: int) -> list[array.array]:
        """These episodes, as `add` took them."""
        return [column[start:stop] for column in self._columns]

    def reach(self, step: int) -> None:
        """The agent has taken this many steps, with those of episodes that are not yet entered."""
        if step >= self.due:
            self.evaluated.append({"step": step} | self._score())
            self.due = (step // self._every + 1) * self._every
        for listener in self.listeners:
            listener(self)

    def evaluate_at_the_end(self) -> None:
        if not self.evaluated or self.evaluated[-1]["step"] < self.steps:
            self.due = self.steps
            self.reach(self.steps)

    def stop(self) -> None:
        self.episodes_left, self.stopped = 0, True

    def close(self) -> None:
        self._bar.close()

    def result(self) -> Result:
        """Call it once, after `close`: it turns the columns into running totals."""
        returns, lengths, agents, *totals = (np.frombuffer(c, c.typecode) for c in self._columns)
        regret, exchanges, messages, size = (np.cumsum(each, out=each) for each in totals)
        known = None if np.isnan(regret[-1]) else regret
        evaluated = tuple(self.evaluated)
        return Result(returns, lengths, agents, known, exchanges, messages, size, evaluated)

    def _spend(self, episodes: int, steps: int) -> None:
        self.episodes_left -= episodes
        self.steps_left -= steps
        self.steps += steps
        self._bar.update(steps if self._by_steps else episodes)
        self.reach(self.steps)
