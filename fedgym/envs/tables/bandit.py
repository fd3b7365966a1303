"""The bandit that a labelled table makes."""

import copy
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from gymnasium import spaces

from fedgym.core.checks import Array
from fedgym.core.files import PathLike
from fedgym.core.task import Task
from fedgym.core.types import Integers, Keyword
from fedgym.envs.base import BatchEnv, Move
from fedgym.envs.tables.columns import Categories, categories_of, numbers_of, standardised
from fedgym.envs.tables.reading import find_column, read_table

MAX_LABELS = 1000
MAX_SITES = 10_000
MAX_FEATURES = 5000  # once categories are one-hot
MAX_CELLS = 2**30  # rows × features, at 4 bytes each


class DatasetBandit(BatchEnv):
    """A round shows one row. There is an arm per label, and the right one pays 1.

    Numbers are standardised and categories are one-hot. Each pass shows every row once, in a
    new order.

    Args:
        data: A DataFrame, or the path of a CSV, TSV, Parquet or Excel file.
        label: The column to predict.
        site: A column that says whose row it is. Each site is an agent that sees only its own.
        drop: Columns to leave out, such as ids.
        categorical: Columns to take as categories, exactly as they are written.
        encoding: Of a text file.
        instance_seed: Has no effect, since the table fixes the problem.

    Attributes:
        labels, sites: Their names, in the order of the arms and of the agents.
    """

    def __init__(
        self,
        data: pd.DataFrame | PathLike,
        label: Hashable,
        site: Hashable | None = None,
        drop: Sequence[Hashable] = (),
        categorical: Sequence[Hashable] = (),
        encoding: str = "utf-8-sig",
        instance_seed: int = 0,
        **options: Keyword,
    ) -> None:
        table = read_table(data, label, encoding)
        label = find_column(table, label, "label")
        site = None if site is None else find_column(table, site, "site")
        if site == label:
            raise ValueError(f"site and label must be different columns, got {site!r} for both")
        drop, categorical = _found(table, drop, "drop"), _found(table, categorical, "categorical")

        self.answers, self.labels = _groups(table[label], "label", MAX_LABELS, categorical)
        self.site_of_row: Array | None = None
        self.sites: list[str | float] = []
        if site is not None:
            self.site_of_row, self.sites = _groups(table[site], "site", MAX_SITES, categorical)
        left_out = {label, site, *drop}
        self.contexts = _contexts(table[[c for c in table if c not in left_out]], categorical)
        self.rows = np.arange(len(table))

        bound = max(1.0, float(self.contexts.max()), -float(self.contexts.min()))
        squares = np.vecdot(self.contexts, self.contexts).mean(dtype=np.float64)
        task = Task(
            spaces.Box(-bound, bound, self.contexts.shape[1:], np.float32),
            spaces.Discrete(len(self.labels)),
            horizon=1,
            reward_range=(0.0, 1.0),
            input_norm=float(np.sqrt(squares)) or 1.0,
        )
        super().__init__(task, **options)

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def split_by_site(self, n_agents: int) -> list["DatasetBandit"]:
        """An env per site, each with that site's rows."""
        if n_agents != len(self.sites):
            raise ValueError(
                f"n_agents must be {len(self.sites)}, one per site of the table, got {n_agents}"
            )
        parts = [copy.copy(self) for _ in self.sites]
        for number, part in enumerate(parts):
            part.rows, part.site_of_row = self.rows[self.site_of_row == number], None
            part._open_streams(None)
        return parts

    def draw_starts(self, rng: np.random.Generator, n: int) -> Array:
        return rng.permutation(self.rows)

    def show(self, state: Integers) -> Array:
        return self.contexts.take(state, axis=0)

    def move(self, state: Integers, action: Integers, noise: Array) -> Move:
        reward = 1.0 * (self.answers[state] == action)
        return Move(state, reward, 1 - reward, True)

    def describe(self, state: Integers) -> str:
        return f"row {state}: " + " ".join(f"{entry:+.2f}" for entry in self.contexts[state])


class DigitsBandit(DatasetBandit):
    """The 1,797 digits of 8 × 8 pixels that scikit-learn ships (Alpaydin and Kaynak, UCI)."""

    def __init__(self, **options: Keyword) -> None:
        from sklearn.datasets import load_digits

        super().__init__(load_digits(as_frame=True).frame, "target", **options)


def _found(table: pd.DataFrame, names: Sequence[Hashable], role: str) -> list[Hashable]:
    return [
        find_column(table, name, role) for name in ([names] if isinstance(names, str) else names)
    ]


def _groups(
    column: pd.Series, role: str, limit: int, categorical: Sequence[Hashable]
) -> Categories:
    n_values = column.nunique()
    if n_values > limit or (role == "label" and n_values > max(30, len(column) / 2)):
        raise ValueError(
            f"the {role} column {column.name!r} has {n_values:,} different values in "
            f"{len(column):,} rows; is it an id or a measurement? The limit is {limit:,}"
            + ", and half the rows"
            * (role == "label")
        )
    groups = categories_of(column, column.name in categorical)
    if (empty := np.flatnonzero(groups.codes < 0)).size:
        raise ValueError(
            f"the {role} column {column.name!r} is empty in {len(empty):,} rows, the first being "
            f"data row {empty[0] + 1}: fill them in or remove them"
        )
    return groups


def _contexts(table: pd.DataFrame, categorical: Sequence[Hashable]) -> Array:
    parts: list[Categories | Array] = []
    widths: list[int] = []
    for name, column in table.items():
        numbers = None if name in categorical else numbers_of(column)
        widths.append(1 if numbers is not None else column.nunique())
        if sum(widths) > MAX_FEATURES or sum(widths) * len(table) > MAX_CELLS:
            raise ValueError(
                f"the limits are {MAX_FEATURES:,} features and {MAX_CELLS:,} rows × features, but "
                f"{len(table):,} rows reach {sum(widths):,} features at column {name!r}, which "
                f"makes {widths[-1]:,}: leave out ids and free text with drop=[...]"
            )
        if numbers is None:
            parts.append(categories := categories_of(column, name in categorical))
            widths[-1] = len(categories.names)
        else:
            parts.append(standardised(numbers).astype(np.float32))
    if not sum(widths):
        raise ValueError("the table needs a column to learn from, besides the label and the site")

    contexts = np.zeros((len(table), sum(widths)), np.float32)
    for start, part in zip(np.cumsum([0, *widths]), parts, strict=False):
        if isinstance(part, Categories):
            filled = np.flatnonzero(part.codes >= 0)
            contexts[filled, start + part.codes[filled]] = 1
        else:
            contexts[:, start] = part
    return contexts
