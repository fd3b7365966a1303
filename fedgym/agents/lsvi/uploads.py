"""Validating and splitting the uploads of least-squares value iteration."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.inputs import Arms
from fedgym.agents.lsvi.statistics import Statistics, Sums, Transitions
from fedgym.agents.served import UploadRules, check_array
from fedgym.core.checks import LARGEST
from fedgym.core.types import Tree
from fedgym.federation.privacy import Promise
from fedgym.federation.traffic import size_of
from fedgym.storage import state

MAX_COUNT = 10**9  # samples in one upload
LARGEST_SUM = 1e150


class StatisticsRules(UploadRules[Statistics]):
    def __init__(self, features: FeatureMap, promise: Promise, batch: int | None) -> None:
        self.features, self.promise, self.batch = features, promise, batch
        if features.sums_up:  # Gram matrices cannot be split, and so must fit
            grams = 8 * features.layout.heads * (features.n_features + 100) ** 2
            self.limit = max(self.limit, 2 * grams)

    def check(self, data: Tree) -> None:
        features, sums_only = self.features, self.batch or self.promise.privacy
        if type(data) is Transitions and not sums_only:
            _check_transitions(data, features)
        elif type(data) is Sums and features.sums_up:
            _check_sums(data, features, noisy=bool(self.promise.privacy))
        else:
            expected = "Sums" if sums_only else "Transitions" + " or Sums" * features.sums_up
            raise ValueError(f"data must be {expected}, got {type(data).__name__}")
        check_array("reward_range", data.reward_range, (2,), np.float64)
        if limits := features.task.reward_limits:
            name = "each reward, by the reward_limits,"
            check_array(name, data.reward_range, (2,), np.float64, *limits)
        least = 0 if data.count.size and data.corrects is True else 1
        if (data.count % 1).any() or not least <= data.count.sum() <= MAX_COUNT:
            raise ValueError(f"count must be whole numbers that sum to between 1 and {MAX_COUNT:,}")

    def pieces(self, data: Statistics, limit: int) -> Iterator[Statistics]:
        if isinstance(data, Sums):
            yield data
            return
        rows = max(1, data.n_rows * (limit // 2) // size_of(data))
        *starts, last = range(0, data.n_rows, rows)
        yield from (data[start : start + rows] for start in starts)
        yield replace(data[last:], ends_log=data.ends_log)

    def meaning(self, data: Sequence[Statistics]) -> dict[str, object]:
        """Rows mean the same on the same task. Sums do only with the same features too."""
        features, task = self.features, self.features.task
        found: dict[str, object] = {
            "task": (task.observation_space, task.action_space, task.schema, task.arm_dim),
            "steps": (features.n_steps, features.bandit),
        }
        if data:
            found["inputs"] = type(features.layout).__name__, features.sums_up
        if any(isinstance(each, Sums) for each in data):
            saved = state.snapshot(features.functions)
            drawn = [np.ravel(each).tolist() for each in saved.values()]
            found["features"] = type(features.functions).__name__, drawn, features.screens
            found["reward_limits"] = self.promise.privacy and task.reward_limits
        return found


def _check_transitions(data: Transitions, features: FeatureMap) -> None:
    """Errors name a column as the message does."""
    layout, n = features.layout, np.size(data.step)

    def check_states(name: str, values: Tree, size: int) -> None:
        if layout.n_states:
            return check_array(name, values, (n,), np.int64, 0, layout.n_states - 1)
        check_array(name, values, (n, size), np.float64)
        if not isinstance(layout, Arms):
            labels, sizes = values[:, layout.sizes > 0], layout.sizes[layout.sizes > 0]
            if (labels != np.floor(labels) % sizes).any():
                raise ValueError(f"{name} has a discrete entry outside its space")

    check_array("step", data.step, (n,), np.int64, 0, features.n_steps - 1)
    check_array("action", data.action, (n,), np.int64, 0, layout.n_actions - 1)
    check_array("count", data.count, (n,), np.float64, 1 - features.bandit, MAX_COUNT)
    check_array("reward", data.reward, (n,), np.float64, -LARGEST * MAX_COUNT, LARGEST * MAX_COUNT)
    check_states("place", data.played, layout.row_size)
    if data.squares is not None:
        check_array("squares", data.squares, (n,), np.float64, 0, LARGEST_SUM)
    if features.bandit:
        if any(part is not None for part in (data.next_state, data.continues, data.next_legal)):
            raise ValueError("following, alive and legal must be null for a bandit")
        return
    check_states("following", data.next_state, len(layout.sizes))
    check_array("alive", data.continues, (n,), np.bool_)
    if data.next_legal is not None:
        check_array("legal", data.next_legal, (n, layout.n_actions), np.bool_)


def _check_sums(data: Sums, features: FeatureMap, noisy: bool) -> None:
    heads, d = features.layout.heads, features.n_features
    check_array("count", data.count, (heads,), np.float64, 0, MAX_COUNT)
    for name, shape in (("grams", (d, d)), ("moments", (d,))):
        parts = getattr(data, name)
        if not isinstance(parts, tuple) or len(parts) != heads:
            raise ValueError(f"{name} must be a tuple of {heads} arrays")
        for part in parts:
            check_array(name, part, shape, np.float64, -LARGEST_SUM, LARGEST_SUM)
    shapes = {"totals": (heads, d), "plays": (features.layout.n_actions,), "powers": (2,)}
    for name, size in shapes.items():
        if (part := getattr(data, name)) is not None:
            low = 0 if name == "plays" else -LARGEST_SUM
            check_array(name, part, size, np.float64, low, LARGEST_SUM)
    for gram in data.grams:
        slack = 1e-8 * abs(gram.trace())
        negative = not noisy and np.linalg.eigvalsh(gram)[0] < -slack
        if negative or np.abs(gram - gram.T).max() > slack:
            raise ValueError("grams must be symmetric and positive semidefinite")
