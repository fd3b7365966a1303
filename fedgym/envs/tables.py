"""The bandit that a labelled table makes."""

import copy
import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from fedgym.core.files import PathLike
from fedgym.core.task import Task
from fedgym.core.types import Array, Integers, Keyword
from fedgym.data.learnt import row_ids
from fedgym.data.tables.reading import TableLike, find_column, find_columns, read_table
from fedgym.data.tables.schema import MAX_LABELS, Schema, groups_of
from fedgym.envs.base import BatchEnv, Move

MAX_SITES = 10_000


class DatasetBandit(BatchEnv):
    """A round shows one row. There is an arm per label, and the right one pays 1.

    Numbers are standardised and categories are one-hot. Each pass shows every row once, in a
    new order.

    Args:
        data: A DataFrame, or the path of a CSV, TSV, Parquet or Excel file.
        label: The column to predict; by default the schema's.
        site: A column that says whose row it is. Each site is an agent that sees only its own.
        drop, categorical, encoding, header, sheet, text: As in `Schema.from_table`.
        instance_seed: Has no effect, since the table fixes the problem.
        schema: A `fedgym.Schema` or its file, by which to read the rows; by default the table's.

    Attributes:
        labels, sites: Their names, in the order of the arms and of the agents.
    """

    def __init__(
        self,
        data: TableLike,
        label: Hashable | None = None,
        site: Hashable | None = None,
        drop: Sequence[Hashable] = (),
        categorical: Sequence[Hashable] = (),
        encoding: str = "utf-8-sig",
        instance_seed: int = 0,
        schema: Schema | PathLike | None = None,
        header: bool | None = None,
        sheet: str | None = None,
        text: Sequence[Hashable] = (),
        **options: Keyword,
    ) -> None:
        if not (schema is None or isinstance(schema, Schema)):
            schema = Schema.load(schema)
        if label is None and schema is None:
            raise ValueError("a table needs a label, the column to predict, or a schema")
        label = schema.label.name if schema and label is None else label
        self.table = table = read_table(data, label, encoding, header, sheet)
        self.label = find_column(table, label, "label")
        schema = schema or Schema.from_table(table, label, site, drop, categorical, text=text)
        task = self._encode(schema)
        self.rows = np.arange(len(table))
        self.ids = row_ids(len(table), data, table.attrs.get("sheet"))
        self.site_of_row: Array | None = None
        self.sites: list[str | float] = []
        if site is not None:
            site = find_column(table, site, "site")
            as_written = site in find_columns(table, categorical, "categorical")
            sites = groups_of(table[site], "site", MAX_SITES, as_written).by_number()
            self.site_of_row, self.sites = sites.codes(table[site]), list(sites.values)
        super().__init__(task, **options)

    @property
    def labels(self) -> list[str | float]:
        return self.schema.labels

    def read_by(self, schema: Schema, private: bool = False) -> "DatasetBandit":
        """The same rows, as an agent with this schema must see them."""
        other = copy.copy(self)
        BatchEnv.__init__(other, other._encode(schema, private), self.strict, self.render_mode)
        return other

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

    def _encode(self, schema: Schema, private: bool = False) -> Task:
        labels = self.table[self.label]
        self.schema, self.answers = schema, schema.label.codes(labels)
        if (self.answers < 0).any():
            groups_of(labels, "label", MAX_LABELS, as_written=True)  # it may just be empty
            raise ValueError(
                f"the label {labels[self.answers < 0].iloc[0]!r} is none of the schema's actions "
                f"{schema.labels}: build on Schema.merge of all the tables' schemas"
            )
        reader = schema if private else schema.spelt_as(self.table)
        self.contexts = reader.encode(self.table, private)
        return dataclasses.replace(schema.task, reward_range=(0.0, 1.0))


class DigitsBandit(DatasetBandit):
    """The 1,797 digits of 8 × 8 pixels that scikit-learn ships (Alpaydin and Kaynak, UCI)."""

    def __init__(self, **options: Keyword) -> None:
        from sklearn.datasets import load_digits

        super().__init__(load_digits(as_frame=True).frame, "target", **options)
