"""What a run returns."""

from __future__ import annotations

import array
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from fedgym.core.checks import Array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Arrays with one entry per episode, a last partial one included.

    Attributes:
        returns: The episode's total reward.
        lengths: Its number of steps.
        agent: The number of the agent that played it.
        regret: The running total of V*(s) − Q*(s, a); None where the env doesn't know it.
        exchanges: The running total of communication rounds; a round of all M agents counts M.
        messages: The running total of one-way messages.
        bytes: The running total of the bytes of the arrays sent.
    """

    returns: Array
    lengths: Array
    agent: Array
    regret: Array | None
    exchanges: Array
    messages: Array
    bytes: Array

    def __len__(self) -> int:
        return len(self.returns)

    def __repr__(self) -> str:
        regret = "None" if self.regret is None else f"{self.regret[-1]:.4g}"
        return (
            f"Result(episodes={len(self)}, regret={regret}, exchanges={self.exchanges[-1]}, "
            f"messages={self.messages[-1]}, bytes={self.bytes[-1]})"
        )

    def to_frame(self) -> pd.DataFrame:
        """A row per episode and a column per array. Unknown regret is NaN."""
        import pandas as pd

        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.regret is None:
            columns["regret"] = np.nan
        return pd.DataFrame(columns).rename_axis("episode")


class Ledger:
    """Collects a run's episodes, tells what is left of its budget, and shows progress."""

    QUIET_SECONDS = 2  # a shorter run shows no bar

    def __init__(self, episodes: int | None, steps: int | None, progress: bool = True) -> None:
        self.episodes_left: float = np.inf if episodes is None else episodes
        self.steps_left: float = np.inf if steps is None else steps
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

    @property
    def open(self) -> bool:
        return self.episodes_left > 0 and self.steps_left > 0

    def add(
        self, total: float, length: int, agent: int, regret: float, traffic: Sequence[int]
    ) -> None:
        """One episode: its regret (NaN if unknown) and its own (exchanges, messages, bytes)."""
        for column, value in zip(
            self._columns, (total, length, agent, regret, *traffic), strict=True
        ):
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

    def close(self) -> None:
        self._bar.close()

    def result(self) -> Result:
        returns, lengths, agents, *totals = (np.frombuffer(c, c.typecode) for c in self._columns)
        regret, *traffic = (np.cumsum(each, out=each) for each in totals)
        return Result(returns, lengths, agents, None if np.isnan(regret[-1]) else regret, *traffic)

    def _spend(self, episodes: int, steps: int) -> None:
        self.episodes_left -= episodes
        self.steps_left -= steps
        self._bar.update(steps if self._by_steps else episodes)
