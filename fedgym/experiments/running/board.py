"""Writing a run's curves for TensorBoard."""

import os
import time

from fedgym.core import checks
from fedgym.core.files import PathLike, as_path
from fedgym.experiments.running.ledger import Ledger, Watcher
from fedgym.experiments.running.progress import Progress

# A point stands for 1/200 of the episodes so far, so a million make about 2,000 points.
DETAIL = 200


class Board(Watcher):
    """Scalars against steps, under SB3's names where it has them."""

    def __init__(self, folder: PathLike) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise ValueError(f"tensorboard must be the path of a folder, got {folder!r}")
        checks.require("tensorboard", "tensorboard")
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self.writer = EventFileWriter(str(as_path(folder)), flush_secs=5)
        self.written = Progress()

    def hear(self, ledger: Ledger) -> None:
        while (stop := self.written.episodes + 1 + self.written.episodes // DETAIL) <= len(ledger):
            self._write_episodes(ledger, stop)

    def note(self, step: int, score: float) -> None:
        self._write(step, {"eval/mean_reward": score})

    def close(self, ledger: Ledger) -> None:
        if self.written.episodes < len(ledger):
            self._write_episodes(ledger, len(ledger))
        self.writer.close()

    def _write_episodes(self, ledger: Ledger, stop: int) -> None:
        returns, lengths, *_ = ledger.columns(self.written.episodes, stop)
        self.written = now = self.written.advanced(ledger, stop)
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

        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self.writer.add_event(Event(wall_time=time.time(), step=step, summary={"value": values}))
