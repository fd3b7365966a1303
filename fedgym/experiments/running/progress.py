"""How far a run has come, and the user's function that is told so."""

import math
from collections.abc import Callable
from typing import NamedTuple

from fedgym.experiments.running.episode_log import EpisodeLog
from fedgym.experiments.running.isolation import IsolatedGenerators


class Progress(NamedTuple):
    """What a callback is shown. The totals are over the episodes that this run has ended.

    Attributes:
        last_return: That of the episode that has just ended.
        regret: None where the env doesn't know it.
        evaluation: The latest greedy return, or None before the first.
    """

    episodes: int = 0
    steps: int = 0
    last_return: float = math.nan
    regret: float | None = 0.0
    exchanges: int = 0
    messages: int = 0
    bytes: int = 0
    evaluation: float | None = None

    def advanced(self, log: EpisodeLog, episodes: int) -> "Progress":
        """The progress after this many episodes in all."""
        columns = log.columns(self.episodes, episodes)
        returns, lengths, _, regrets, exchanges, messages, size = columns
        regret = math.nan if self.regret is None else self.regret + sum(regrets)
        return Progress(
            episodes,
            self.steps + sum(lengths),
            returns[-1],
            None if math.isnan(regret) else regret,
            self.exchanges + sum(exchanges),
            self.messages + sum(messages),
            self.bytes + sum(size),
            log.evaluated[-1]["return"] if log.evaluated else None,
        )


class Callback:
    """Calls a function after each episode, and stops the run if it returns False."""

    def __init__(self, function: Callable[[Progress], object]) -> None:
        if not callable(function) or isinstance(function, type):
            raise ValueError(
                "callback must be a function of the progress, such as "
                f"lambda progress: progress.episodes < 100, got {function!r}"
            )
        self.function, self.progress, self.generators = function, Progress(), IsolatedGenerators()

    def __call__(self, log: EpisodeLog) -> None:
        if log.stopped or len(log) == self.progress.episodes:
            return
        self.progress = self.progress.advanced(log, len(log))
        with self.generators:
            answer = self.function(self.progress)
        if answer is not None and not answer:
            log.stop()
