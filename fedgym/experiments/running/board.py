"""Writing a run's curves for TensorBoard."""

import itertools
import math
import os
import time

from fedgym.core import checks
from fedgym.core.files import PathLike, as_path
from fedgym.experiments.running.episode_log import EpisodeLog
from fedgym.experiments.running.metrics import TRAFFIC
from fedgym.experiments.running.progress import Progress

# A point stands for 1/200 of the episodes so far, so a million make about 2,000 points.
DETAIL = 200
TAGS = {"return": "eval/mean_reward"} | {name: f"traffic/{name}" for name in TRAFFIC}


class Board:
    """Scalars against steps, under SB3's names where it has them."""

    def __init__(self, folder: PathLike) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise ValueError(f"tensorboard must be the path of a folder, got {folder!r}")
        checks.require("tensorboard", "tensorboard")
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        # TensorBoard would join the curves of runs that share a folder.
        later = (as_path(folder) / f"run-{number}" for number in itertools.count(2))
        folders = itertools.chain([as_path(folder)], later)
        free = next(each for each in folders if not any(each.glob("*tfevents*")))
        self.writer = EventFileWriter(str(free), flush_secs=5)
        self.written, self.evaluations = Progress(), 0

    def __call__(self, log: EpisodeLog) -> None:
        for found in log.evaluated[self.evaluations :]:
            scalars = {TAGS.get(k, f"eval/{k}"): v for k, v in found.items() if k != "step"}
            self._write(int(found["step"]), scalars)
        self.evaluations = len(log.evaluated)
        while (stop := self.written.episodes + 1 + self.written.episodes // DETAIL) <= len(log):
            self._write_episodes(log, stop)

    def close(self, log: EpisodeLog) -> None:
        if self.written.episodes < len(log):
            self._write_episodes(log, len(log))
        self.writer.close()

    def _write_episodes(self, log: EpisodeLog, stop: int) -> None:
        returns, lengths, *_ = log.columns(self.written.episodes, stop)
        self.written = now = self.written.advanced(log, stop)
        scalars = {
            "rollout/ep_rew_mean": sum(returns) / len(returns),
            "rollout/ep_len_mean": sum(lengths) / len(lengths),
            "traffic/exchanges": now.exchanges,
            "traffic/messages": now.messages,
            "traffic/bytes": now.bytes,
        }
        if now.regret is not None:
            scalars["rollout/regret"] = now.regret
        self._write(now.steps, scalars)

    def _write(self, step: int, scalars: dict[str, float]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        values = [{"tag": k, "simple_value": v} for k, v in scalars.items() if not math.isnan(v)]
        self.writer.add_event(Event(wall_time=time.time(), step=step, summary={"value": values}))
