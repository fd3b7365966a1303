"""Steps on their way to a replay buffer, and the buffer."""

import numpy as np

from fedgym.agents.deep.choices import Choices
from fedgym.agents.deep.messages import COLUMNS, GOES_ON, LAST, TERMINATES, Trajectory
from fedgym.core.types import Array, Tree
from fedgym.federation.seams import Step

MOST_ROWS, MOST_BYTES = 10**6, 2**30
RECENT = 64  # rows


class Recording:
    """Steps that are not yet a `Trajectory`."""

    saved = ("rows", "n_samples", "ends_log")

    def __init__(self, choices: Choices, dtype: np.dtype) -> None:
        self.choices, self.dtype, self.n_samples, self.ends_log = choices, dtype, 0, False
        self.rows: list[tuple[Array, Array, Array, float, bool, int]] = []

    def append(self, step: Step, explores: bool = True) -> None:
        x, action, reward, next_x, next_legal, terminated, _ = step
        assert next_x is not None
        rows, x, levels = self.rows, x.astype(self.dtype), self.choices.levels(action)
        allowed = self.choices.exists  # a mask matters only where a state is backed up
        if rows and rows[-1][-1] == LAST and np.array_equal(rows[-1][0], x):
            allowed = rows.pop()[1]
        rows.append((x, allowed, levels, reward, explores, TERMINATES if terminated else GOES_ON))
        if not terminated:
            allowed = self.choices.allowed(next_legal)
            rows.append((next_x.astype(self.dtype), allowed, levels, 0.0, explores, LAST))
        self.n_samples += 1

    def take(self) -> Trajectory:
        x, legal, levels, reward, explores, kind = map(np.array, zip(*self.rows, strict=True))
        taken = Trajectory(x, legal, levels, reward, explores, kind, self.ends_log or None)
        self.rows, self.n_samples, self.ends_log = [], 0, False
        return taken

    def take_back(self, rows: Trajectory) -> None:
        self.rows[:0] = zip(*(getattr(rows, name) for name in COLUMNS), strict=True)
        self.n_samples += rows.n_samples
        self.ends_log |= bool(rows.ends_log)


class Replay:
    """A ring buffer of the last `capacity` rows. The i-th row ever added is at i % capacity.

    Attributes:
        columns: Those of a `Trajectory`, and each row's last error in Q as its `priority`.
        moments: The count, the mean and the variance of all observations so far.
        extremes: The least and the most reward of a step that went on, and of one that terminated.
    """

    saved = ("held", "n", "moments", "extremes", "top")

    def __init__(self, capacity: int) -> None:
        self.capacity, self.n, self.top = capacity, 0, 0.0
        self.columns: dict[str, Array] = {}
        self.moments: tuple[int, Tree, Tree] = 0, 0.0, 0.0
        self.extremes = np.zeros((2, 2))

    def __len__(self) -> int:
        return min(self.n, self.capacity)

    @property
    def held(self) -> dict[str, Array]:
        return {name: column[: len(self)] for name, column in self.columns.items()}

    @held.setter
    def held(self, columns: dict[str, Array]) -> None:
        self.columns = {name: column.copy() for name, column in columns.items()}

    def add(self, rows: Trajectory) -> None:
        last = (self.n - 1) % self.capacity
        new, old = {name: getattr(rows, name) for name in COLUMNS}, self.columns
        if self.n and old["kind"][last] == LAST and np.array_equal(old["x"][last], rows.x[0]):
            self.n -= 1  # the rows go on from there
            new["legal"] = np.concatenate([old["legal"][last][None], rows.legal[1:]])
        new["priority"] = self.top * (rows.kind != LAST)
        places = np.arange(self.n, self.n + len(rows.x)) % self.capacity
        self.n += len(rows.x)
        for name, values in new.items():
            column = self.columns.setdefault(name, values[:0].copy())
            if len(column) < len(self):  # it doubles, so a short run takes little memory
                length = min(2 * self.n, self.capacity)
                self.columns[name] = np.zeros((length, *values.shape[1:]), values.dtype)
                self.columns[name][: len(column)] = column
            self.columns[name][places] = values
        self._measure(rows)

    def blocks(
        self, rng: np.random.Generator, n: int, length: int, new: int
    ) -> tuple[Array, Array, Array]:
        """Sample n runs of consecutive rows: indices and kinds [length + 1, n], and weights [n].

        An eighth are of the newest rows. Half of the rest are drawn by priority, which their
        weights partly make up for (Schaul et al. 2016).
        """
        size, first, priority = len(self), self.n - len(self), self.columns["priority"]
        running, n_recent = priority[:size].cumsum(), n // 8
        anchors = first + rng.integers(size, size=n)
        anchors[:n_recent] = self.n - 1 - rng.integers(min(size, max(new, RECENT)), size=n_recent)
        if total := running[-1]:
            chosen = running.searchsorted(total * rng.random((n - n_recent) // 2))
            anchors[n - len(chosen) :] = first + (chosen - first) % self.capacity
        numbers = anchors - rng.integers(length, size=n) + np.arange(length + 1)[:, None]
        places = numbers.clip(first, self.n - 1) % self.capacity
        kinds = self.columns["kind"][places] * ((first <= numbers) & (numbers < self.n))
        likelihood = 1 + priority[places[:-1]].mean(axis=0) * size / (total or 1)
        return places, kinds, likelihood**-0.5

    def prioritise(self, places: Array, errors: Array) -> None:
        self.columns["priority"][places] = errors
        self.top = max(float(errors.max()), 0.99 * self.top)

    def value_bounds(self, discount: float) -> tuple[float, float]:
        """Bounds on Q: a return lies between the extremes of r/(1 − γ) and of a final reward."""
        returns = self.extremes / [[1 - discount], [1]]
        return returns.min(), returns.max()

    def _measure(self, rows: Trajectory) -> None:
        for ends, kind in zip(self.extremes, (GOES_ON, TERMINATES), strict=True):
            paid = np.append(rows.reward[rows.kind == kind], ends)
            ends[:] = paid.min(), paid.max()
        count, mean, variance = self.moments
        share, shift = len(rows.x) / (count + len(rows.x)), rows.x.mean(axis=0, dtype=float) - mean
        of_new = rows.x.var(axis=0, dtype=float)
        variance = (1 - share) * (variance + share * shift**2) + share * of_new
        self.moments = count + len(rows.x), mean + share * shift, variance
