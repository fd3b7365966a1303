"""What a table's columns mean, so that every site reads a raw row alike."""

import dataclasses
import json
import math
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from gymnasium import spaces

from fedgym.core import checks
from fedgym.core.files import PathLike, as_path, read_toml, write_atomically
from fedgym.core.records import stored_as
from fedgym.core.task import Task
from fedgym.core.types import Array, Keywords, Unchecked
from fedgym.data.tables import declaring, ranking, raw, reading
from fedgym.data.tables.columns import KINDS, Categories, Column, Numbers
from fedgym.data.tables.hashing import Hashed, Text
from fedgym.data.tables.kinds import is_id, is_prose, kind_of
from fedgym.data.tables.problems import Findings, Problem, TableError
from fedgym.data.tables.reading import TableLike, find_column, find_columns, fold, is_blank

FORMAT, VERSION = "fedgym schema", 2
MAX_LABELS = 1000
MAX_FEATURES = 5000  # once categories are one-hot
MAX_CELLS = 2**30  # rows × features, at 4 bytes each
MIN_ROWS = 10  # that a named category, or the summary of a column, must stand for


@stored_as("Schema")
@dataclass(frozen=True, repr=False)
class Schema:
    """A table's columns, with their kinds, units and categories, and the names of the actions.

    It leaves out any category or column statistic that rests on under 10 rows. It can stand in
    for an env, and an agent that is built on it takes raw rows.

    Attributes:
        columns: A summary of each column that is a feature.
        label: The column whose values are the actions.
        left_out: Columns that looked like ids.
        reward_limits: The least and the greatest reward that an agent accepts.
        items: The columns of a ranking's candidates, which take the place of actions.
        added: Columns that a served team's schema has gained, and that a row may lack.
        input_norm: Kept from the schema that this one grew from, so that old features stay valid.
    """

    columns: tuple[Column, ...]
    label: Categories
    left_out: tuple[str, ...] = ()
    reward_limits: tuple[float, float] | None = None
    items: tuple[Column, ...] | None = None
    added: tuple[str, ...] = ()
    input_norm: float | None = None

    def __post_init__(self) -> None:
        if self.reward_limits is not None:
            limits = checks.interval("reward_limits", self.reward_limits)
            object.__setattr__(self, "reward_limits", limits)
        if not self.n_features:
            raise ValueError("the table needs a column to learn from, besides the label and site")
        self._check_size(1)

    @classmethod
    def declare(
        cls,
        columns: Mapping[str, object],
        actions: Sequence[str | float] | None = None,
        *,
        items: Mapping[str, object] | None = None,
        reward_limits: tuple[float, float] | None = None,
    ) -> Self:
        """A schema that needs no table, and so gives nothing away.

        Args:
            columns: For each name of the context, a range such as (18, 90), "category", "text",
                or a list of all its values. {"kind": "text", "size": 1024} has more features.
            actions: Their names, for `decide`.
            items: Instead of actions, for `rank`: a candidate's columns besides its "id".
            reward_limits: The least and the greatest reward that an agent is to accept.
        """
        if (actions is None) == (items is None):
            raise ValueError("a schema needs either actions, for decide, or items, for rank")
        own = declaring.declared("columns", columns)
        if items is None:
            label = declaring.listed("actions", actions)
            checks.integer("the number of actions", label.width, high=MAX_LABELS)
            return cls(own, dataclasses.replace(label, name="action"), (), reward_limits)
        declared = declaring.declared("items", items)
        of_items = tuple(each for each in declared if fold(each.name) != "id")
        if any(fold(each.name) == "items" for each in own):
            raise ValueError('a column of the context cannot be named "items": logs use that name')
        return cls(own, Categories("action", 1, ("shown",)), (), reward_limits, of_items)

    @classmethod
    def from_toml(cls, table: Keywords) -> Self:
        """From the arguments of `declare`, as a TOML file has them."""
        checks.known_keys("a schema", table, ["columns", "actions", "items", "reward_limits"])
        if not {"actions", "items"} & set(table):
            raise ValueError("a schema needs a table [items], or a list actions above [columns]")
        return cls.declare(**Keywords(columns={}) | table)

    @classmethod
    def from_table(
        cls,
        data: TableLike,
        label: Hashable,
        site: Hashable | None = None,
        drop: Sequence[Hashable] = (),
        categorical: Sequence[Hashable] = (),
        encoding: str = "utf-8-sig",
        *,
        header: bool | None = None,
        sheet: str | None = None,
        reward_limits: tuple[float, float] | None = None,
        text: Sequence[Hashable] = (),
    ) -> "Schema":
        """Sum up a table. One error lists all that is wrong with it.

        Args:
            data: A DataFrame, or the path of a CSV, TSV, Parquet or Excel file.
            label: The column whose values are the actions.
            site: A column that says whose row it is, which is no feature.
            drop: Columns to leave out.
            categorical: Columns to take as categories, exactly as they are written.
            encoding: Of a text file.
            header: False if the file has none. Its columns are then named from "1".
            sheet: Of a workbook; by default the one that has the label.
            reward_limits: The least and the greatest reward that an agent is to accept.
            text: Columns to take as bags of words. Sentences that mostly differ are so anyway.
        """
        table, findings = reading.read_table(data, label, encoding, header, sheet), Findings()
        label = find_column(table, label, "label")
        skipped = {label, *find_columns(table, drop, "drop")}
        if site is not None:
            if (site := find_column(table, site, "site")) == label:
                raise ValueError(f"site and label must be different columns, got {site!r} for both")
            skipped.add(site)
        written = find_columns(table, categorical, "categorical")
        texts = find_columns(table, text, "text")
        with findings.noting():
            labels = groups_of(table[label], "label", MAX_LABELS, label in written)

        def summaries(min_rows: int) -> dict[str, Column | None]:
            found: dict[str, Column | None] = {}
            for name in (name for name in table if name not in skipped):
                with findings.noting():
                    if name in texts:
                        found[str(name)] = _text(table[name])
                    else:
                        found[str(name)] = _summary(table[name], name in written, min_rows)
            findings.raise_any()
            return found

        kind, found = cls, summaries(MIN_ROWS)
        if not any(getattr(c, "sd", c.width) for c in found.values() if c):  # nothing to learn from
            whole = summaries(1)
            kind, found = cls if whole == found else SmallTableSchema, whole
        left_out = tuple(name for name, column in found.items() if column is None)
        for name in left_out:
            warnings.warn(
                f"column {name!r} is left out: most of its values differ, as in an id. "
                "Name it in drop to agree, or in text if its words matter",
                stacklevel=2,
            )
        return kind(tuple(filter(None, found.values())), labels, left_out, reward_limits)

    @classmethod
    def merge(cls, schemas: Iterable["Schema"]) -> "Schema":
        """The schema of all their tables together, with columns in the order of the first."""
        schemas, findings = list(schemas), Findings()
        if not (schemas and all(isinstance(each, Schema) for each in schemas)):
            raise ValueError(f"merge takes a list of one or more schemas, got {schemas!r}")
        if any(each.items is not None for each in schemas):
            raise ValueError("a schema with items is declared once for all sites, and not merged")
        if len({fold(each.label.name) for each in schemas}) > 1:
            raise ValueError(f"the labels differ: {[each.label.name for each in schemas]}")
        limits = {each.reward_limits for each in schemas} - {None}
        if len(limits) > 1:
            raise ValueError(f"the reward_limits differ: {limits}")
        left_out = {fold(name): name for each in schemas for name in each.left_out}
        names = {fold(c.name): c.name for each in schemas for c in each.columns}
        columns = []
        for name in (name for key, name in names.items() if key not in left_out):
            with findings.noting():
                columns.append(_merged(name, schemas))
        findings.raise_any()
        label = Categories.merged([each.label for each in schemas])
        kind = SmallTableSchema if SmallTableSchema in map(type, schemas) else cls
        return kind(tuple(columns), label, tuple(left_out.values()), next(iter(limits), None))

    def save(self, path: PathLike) -> None:
        """Write it as JSON that a person can read."""
        write_atomically(path, self.to_json().encode())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """From JSON that `save` wrote, or from a .toml file with the arguments of `declare`."""
        try:
            if as_path(path).suffix.lower() == ".toml":
                return cls.from_toml(read_toml(path))
            return cls.from_json(as_path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from error

    def to_json(self) -> str:
        body = {"format": FORMAT, "version": VERSION} | dataclasses.asdict(self)
        for part in ("columns", "items"):
            if (columns := getattr(self, part)) is not None:
                body[part] = [
                    {"name": c.name, "kind": c.kind} | dataclasses.asdict(c) for c in columns
                ]
        return json.dumps(body, indent=2, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            body = json.loads(text)
            if body["format"] != FORMAT or body["version"] > VERSION:
                found = f"{body['format']} of version {body['version']}"
                raise ValueError(f"it is a {found}, not a {FORMAT} up to version {VERSION}")
            columns, items = _from_json(body["columns"]), _from_json(body.get("items"))
            label, left_out = Categories(**body["label"]), tuple(body["left_out"])
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"it is damaged or no {FORMAT} ({error!r})") from error
        grown = tuple(body.get("added", ())), body.get("input_norm")
        return cls(columns or (), label, left_out, body.get("reward_limits"), items, *grown)

    def __repr__(self) -> str:
        if self.items is not None:
            return f"Schema(columns={self.names}, items={[each.name for each in self.items]})"
        return f"Schema(columns={self.names}, label={self.label.name!r}, labels={self.labels})"

    @property
    def names(self) -> list[str]:
        """The names of the columns that a row must have."""
        return [column.name for column in self.columns]

    @property
    def labels(self) -> list[str | float]:
        """The actions' names, in order."""
        return list(self.label.values)

    @cached_property
    def n_features(self) -> int:
        return sum(c.width for c in self.columns) if self.items is None else ranking.WIDTH

    @property
    def task(self) -> Task:
        """A bandit whose observations are encoded rows, or with items, one arm of a ranking."""
        bound = max((getattr(column, "limit", 1) for column in self.columns), default=1)
        if self.items is not None or any(isinstance(column, Hashed) for column in self.columns):
            bound = math.inf  # words that meet in a feature add up
        # A filled cell adds 1 to a row's squared length, on average, unless it never varies.
        filled = sum(column.count for column in self.columns if getattr(column, "sd", 1))
        squares = filled / self.label.count
        if self.items is not None:
            squares = (1 + squares) * (1 + len(self.items)) + 1
        return Task(
            spaces.Box(-bound, bound, (self.n_features,), np.float32),
            spaces.Discrete(self.label.width),
            horizon=1,
            reward_range=self.reward_limits,
            arm_dim=None if self.items is None else self.n_features,
            input_norm=self.input_norm or math.sqrt(squares) or 1.0,
            reward_limits=self.reward_limits,
            schema=self,
            hashed=self.items is not None or None,
        )

    def request(self, context: object, items: object) -> ranking.Request:
        """The cells that it reads of a context and its candidates."""
        of_items = [column.name for column in self.items or ()]
        return ranking.Request.of(context, items, self.names, of_items, self.added)

    def arms(self, request: ranking.Request, private: bool = False) -> Array:
        """The features [n, d] of a request's candidates."""
        return ranking.arms(request, self.columns, self.items or (), private)

    def encode(self, rows: raw.Rows, private: bool = False) -> Array:
        """Features [n, d] of a DataFrame or a dict of columns, or [d] of a Series or one dict.

        Columns are matched by name, and others are ignored. A row's features depend on that row
        and the schema alone. A cell that cannot be read so is an error, or empty if `private`.
        """
        if self.items is not None:
            raise ValueError(
                "this schema has items, so a row needs its candidates: use a site's rank"
            )
        given, batch = raw.columns_of(rows)
        self._check_size(n := math.prod(batch))
        features, findings, start = np.zeros((n, self.n_features), np.float32), Findings(), 0
        picked = raw.picked(given, self.names, self.added)
        for column, cells in zip(self.columns, picked, strict=True):
            with findings.noting():
                column.write(cells, features[:, start : start + column.width], private)
            start += column.width
        findings.raise_any()
        return features.reshape(*batch, self.n_features)

    def spelt_as(self, table: pd.DataFrame) -> Self:
        """With the decimal marks and orders of dates that another table shows beyond doubt."""
        columns = list(self.columns)
        for place, cells in enumerate(raw.picked(raw.columns_of(table)[0], self.names, self.added)):
            if isinstance(column := columns[place], Numbers):
                style = column.spelling.style_of(cells, column.style)
                columns[place] = dataclasses.replace(column, style=style)
        return dataclasses.replace(self, columns=tuple(columns))

    def decode(self, features: Array, known: pd.DataFrame | None = None) -> pd.DataFrame:
        """Raw rows that encode as `features` [n, d] do. Hashed columns must be `known`."""
        parts = np.split(features, np.cumsum([column.width for column in self.columns])[:-1], 1)
        given = {}
        if known is not None:
            hashed = known.reindex(columns=[c.name for c in self.columns if isinstance(c, Hashed)])
            given = {name: cells.to_numpy() for name, cells in hashed.items()}
        pairs = zip(self.columns, parts, strict=True)
        return pd.DataFrame(
            {c.name: given[c.name] if c.name in given else c.cells(x) for c, x in pairs}
        )

    def observation(self, given: object, private: bool = False) -> object:
        """What an agent is to make of its input: raw rows are encoded, and arrays already are."""
        return self.encode(given, private) if raw.is_raw(given) else given

    def _check_size(self, n_rows: int) -> None:
        if self.n_features > MAX_FEATURES or self.n_features * n_rows > MAX_CELLS:
            widest = max(self.columns, key=lambda column: column.width)
            text = (
                f"the limits are {MAX_FEATURES:,} features and {MAX_CELLS:,} rows × features, but "
                f"there are {self.n_features:,} features, {widest.width:,} of them from column "
                f"{widest.name!r}: use fewer rows or categories"
            )
            raise TableError.of(Problem(text, "drop", widest.name))


class SmallTableSchema(Schema):
    """The schema of a table too small to hide its rows. It can be used, but not stored."""

    why_not_stored = (
        "this schema would give away single rows, since its table has no column or category "
        f"of {MIN_ROWS} rows to learn from: make it from a larger table"
    )

    def to_json(self) -> str:
        raise ValueError(self.why_not_stored)


def groups_of(cells: pd.Series, role: str, limit: int, as_written: bool) -> Categories:
    """The values of the label or the site, which every row must have."""
    if (n_values := cells.nunique()) > limit or (role == "label" and is_id(cells)):
        half = ", and half the rows" if role == "label" else ""
        raise ValueError(
            f"the {role} column {cells.name!r} has {n_values:,} different values in "
            f"{len(cells):,} rows; is it an id or a measurement? The limit is {limit:,}{half}"
        )
    if (empty := np.flatnonzero(is_blank(cells))).size:
        raise ValueError(
            f"the {role} column {cells.name!r} is empty in {len(empty):,} rows, the first being "
            f"data row {empty[0] + 1}: fill them in or remove them"
        )
    return Categories.of(str(cells.name), cells, as_written)


def _summary(cells: pd.Series, as_written: bool, min_rows: int) -> Column | None:
    """A column's summary, or None if it looks like an id."""
    name = str(cells.name)
    if as_written or not issubclass(kind := kind_of(cells), Numbers):
        if as_written or not is_id(cells):
            return Categories.of(name, cells, as_written, min_rows)
        return _text(cells) if is_prose(cells) else None
    try:
        return kind.of(name, cells, min_rows)
    except ValueError as error:
        option = "drop" if is_id(cells) else "categorical"
        raise TableError.of(Problem(str(error), option, name)) from None


def _from_json(listed: list[Keywords] | None) -> tuple[Column, ...] | None:
    return None if listed is None else tuple(KINDS[each.pop("kind")](**each) for each in listed)


def _text(cells: pd.Series) -> Text:
    return Text(str(cells.name), int((~is_blank(cells)).sum()))


def _merged(name: str, schemas: Sequence[Schema]) -> Column:
    """One column, merged over the sites. Those where it is empty have no say in its kind."""
    parts = [c for each in schemas for c in each.columns if fold(c.name) == fold(name)]
    if len(parts) != len(schemas):
        text = f"column {name!r} is not in every table, just once: add it, if only empty"
        raise TableError.of(Problem(text, "drop", name))
    filled: list[Unchecked] = [part for part in parts if part.count] or parts
    if len(kinds := {part.kind for part in filled}) > 1:
        text = f"column {name!r} is a {' and a '.join(sorted(kinds))} at different sites: mend it"
        raise TableError.of(Problem(text, "categorical", name))
    return type(filled[0]).merged(filled) if filled[0].count else parts[0]
