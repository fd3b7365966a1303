"""The three kinds of column. Each is a summary that can be merged, and encodes raw cells."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd

from fedgym.core import checks
from fedgym.core.checks import LARGEST, Array
from fedgym.core.codec import stored_as
from fedgym.core.outliers import tame
from fedgym.core.tables import spellings
from fedgym.core.tables.problems import Problem, TableError
from fedgym.core.tables.reading import fold

Cells: TypeAlias = "pd.Series | Array"

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."}
LEAST_LIMIT = 5  # standard deviations
MOST_BANDS = 30
GLANCE = 5000  # rows that tell a column's kind


@stored_as("Numbers")
@dataclass(frozen=True)
class Numbers:
    """One feature: the standard score, which is 0 for an empty cell.

    Attributes:
        count: The cells that were filled.
        limit: Scores are clipped to this size, which only a wild value of the table passes.
        style: What settles a doubtful spelling: the table's decimal mark.
    """

    name: str
    count: int
    mean: float
    sd: float
    limit: float
    style: str | None = None

    kind: ClassVar[str] = "number"
    width: ClassVar[int] = 1

    def __post_init__(self) -> None:
        checks.integer(f"the count of {self.name!r}", self.count, low=0)
        checks.number(f"the mean of {self.name!r}", self.mean, -LARGEST, LARGEST)
        checks.number(f"the sd of {self.name!r}", self.sd)
        checks.number(f"the limit of {self.name!r}", self.limit, ends="()")

    @classmethod
    def of(cls, name: str, cells: Cells, keep_outliers: bool = False) -> Self:
        with _naming(name, "categorical"):
            numbers, style = cls._read(cells, None)
        known = numbers[~np.isnan(numbers)]
        usual = known if keep_outliers else known[tame(known)]
        if not len(known) or usual.min() == usual.max():
            return cls(name, len(known), float(usual[:1].sum()), 0.0, LEAST_LIMIT, style)
        mean, sd = float(usual.mean()), float(usual.std())
        return cls(name, len(known), mean, sd, _limit(abs(usual - mean).max(), sd), style)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        counts, means, sds, limits = np.array([(p.count, p.mean, p.sd, p.limit) for p in parts]).T
        mean = means[0] + np.average(means - means[0], weights=counts)
        sd = math.sqrt(np.average(sds**2 + (means - mean) ** 2, weights=counts))
        limit = _limit((abs(means - mean) + limits * sds).max(), sd)
        styles = {part.style for part in parts} - {None}
        style = styles.pop() if len(styles) == 1 else None
        return cls(parts[0].name, int(counts.sum()), float(mean), sd, limit, style)

    def numbers(self, cells: Cells) -> Array:
        """In the table's own units, with NaN for an empty cell."""
        with _naming(self.name):
            return self._read(cells, self.style)[0]

    def write(self, cells: Cells, features: Array) -> None:
        if self.sd:
            scores = (self.numbers(cells) - self.mean) / self.sd
            features[:, 0] = np.where(np.isnan(scores), 0, scores.clip(-self.limit, self.limit))

    def cells(self, features: Array) -> Array:
        """What `write` was given, with the mean for an empty cell and the limit for a wild one."""
        numbers = self.mean + self.sd * features[:, 0].astype(float)
        blur = 2**-22 * self.sd * self.limit  # of a score in single precision
        return numbers.round(-math.ceil(math.log10(blur))) + 0.0 if blur else numbers

    @classmethod
    def _read(cls, cells: Cells, style: str | None) -> tuple[Array, str | None]:
        if cells.dtype.kind in "mM":
            return spellings.seconds(cells), None
        if cells.dtype.kind in "biuf" and cls is Numbers:
            numbers = np.asarray(cells, float)
        else:
            codes, values = _distinct(cells)
            texts = [str(value).strip().lower() for value in values]
            filled = [place for place, text in enumerate(texts) if text not in MISSING]
            typed = all(isinstance(values[place], str) for place in filled)
            found = np.full(len(texts) + 1, np.nan)
            if filled:
                found[filled], style = cls._parse(
                    [texts[at] for at in filled], (typed and style) or None
                )
            numbers = found[codes]
        if (np.abs(numbers) > LARGEST).any():
            raise ValueError(f"must be finite and at most {LARGEST:g} in size")
        return numbers, style

    @staticmethod
    def _parse(texts: Sequence[str], style: str | None) -> tuple[Array, str | None]:
        return spellings.read_numbers(texts, style)


def numbers_in(name: str, cells: Cells) -> Array:
    """The numbers of a column that no schema describes, with NaN for an empty cell."""
    with _naming(name):
        return Numbers._read(cells, None)[0]


@stored_as("Dates")
@dataclass(frozen=True)
class Dates(Numbers):
    """Numbers of seconds since 1970. The `style` is "day first" or "month first"."""

    kind: ClassVar[str] = "date"

    def cells(self, features: Array) -> Array:
        return super().cells(features).round().astype("datetime64[s]")

    @staticmethod
    def _parse(texts: Sequence[str], style: str | None) -> tuple[Array, str | None]:
        styles = {True: "day first", False: "month first", None: None}
        times, day_first = spellings.read_dates(texts, style == styles[True] if style else None)
        return times, styles[day_first]


@stored_as("Categories")
@dataclass(frozen=True)
class Categories:
    """A feature per value, of which an empty cell or an unseen value sets none.

    Attributes:
        as_written: Whether letter case counts, and "01" differs from "1". Spacing never counts.
    """

    name: str
    count: int
    values: tuple[str | float, ...]
    as_written: bool = False

    kind: ClassVar[str] = "category"

    def __post_init__(self) -> None:
        checks.integer(f"the count of {self.name!r}", self.count, low=0)
        object.__setattr__(self, "values", tuple(self.values))
        if len(self._places) < len(self.values):
            raise ValueError(f"the values of {self.name!r} must all differ, got {self.values}")

    @classmethod
    def of(cls, name: str, cells: Cells, as_written: bool = False) -> Self:
        codes, values = _distinct(cells)
        spelt = [_spelt(value) for value in values]
        count = int(np.array([*map(bool, spelt), False])[codes].sum())
        spelt = [text for text in spelt if text]
        if as_written:
            return cls(name, count, tuple(sorted(set(spelt))), as_written)
        if (numbers := _exact_numbers(spelt)) is not None:
            whole = (numbers % 1 == 0).all()
            return cls(
                name, count, tuple(np.unique(numbers.astype(int) if whole else numbers).tolist())
            )
        letters = {text for text in spelt if len(text) == 1}
        if len({letter.lower() for letter in letters}) < len(letters):
            text = "has letters in both cases, which may or may not be the same value: use one case"
            raise TableError.of(Problem(f"column {name!r} {text}", "categorical", name))
        first = {fold(text): text for text in reversed(spelt)}
        return cls(name, count, tuple(first[key] for key in sorted(first)))

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        values = np.array([value for part in parts for value in part.values], object)
        union = cls.of(parts[0].name, values, any(part.as_written for part in parts))
        return replace(union, count=sum(part.count for part in parts))

    @property
    def width(self) -> int:
        return len(self.values)

    def by_number(self) -> Self:
        """With "site 2" before "site 10"."""

        def padded(value: object) -> str:
            text = str(value) if self.as_written else str(value).casefold()
            return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)

        if not isinstance(self.values[0], str):
            return self
        return replace(self, values=tuple(sorted(self.values, key=padded)))

    def codes(self, cells: Cells) -> Array:
        """The place of each cell among the values, or −1."""
        codes, values = _distinct(cells)
        return np.array([*(self._places.get(self._key(each), -1) for each in values), -1])[codes]

    def write(self, cells: Cells, features: Array) -> None:
        codes = self.codes(cells)
        known = np.flatnonzero(codes >= 0)
        features[known, codes[known]] = 1

    def cells(self, features: Array) -> Array:
        """What `write` was given, with None for an empty cell or an unseen value."""
        codes = np.column_stack([features, np.full(len(features), 0.5)]).argmax(axis=1)
        return np.array([*self.values, None], object)[codes]

    @cached_property
    def _places(self) -> dict[str | float, int]:
        return {self._key(value): place for place, value in enumerate(self.values)}

    def _key(self, cell: object) -> str | float:
        text = _spelt(cell)
        if self.values and not isinstance(self.values[0], str):
            return pd.to_numeric(text, errors="coerce")
        return text if self.as_written else fold(text)


Column: TypeAlias = Numbers | Categories
KINDS: dict[str, type[Column]] = {cls.kind: cls for cls in (Numbers, Dates, Categories)}


def kind_of(cells: pd.Series) -> type[Column]:
    """A column that is mostly numbers or dates is of that kind, and its odd cells are errors."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return Categories
    if cells.dtype.kind in "biufmM":
        return Dates if cells.dtype.kind == "M" else Numbers
    texts = cells.dropna().astype(str).str.strip().str.lower()
    texts = texts[~texts.isin(MISSING)]
    if texts.isin(["true", "false"]).all():
        return Numbers
    counts = texts.iloc[:: -(-len(texts) // GLANCE)].value_counts()
    if (
        np.average([bool(spellings.DATE_LIKE.fullmatch(t)) for t in counts.index], weights=counts)
        > 0.5
    ):
        return Dates
    # One word such as "unknown" may fill most of a column of numbers, so count values too.
    numeric = [spellings.looks_like_number(text) for text in counts.index]
    if np.average(numeric, weights=counts) < 0.5 and np.mean(numeric) <= 0.5:
        return Categories
    bands = len(counts) <= MOST_BANDS and spellings.are_bands(counts.index.tolist())
    return Categories if bands else Numbers


def category_of(cell: object) -> str | float:
    """What two cells have in common if they can be one value: "01" and 1, or "Oslo" and "oslo"."""
    numbers = _exact_numbers([text := _spelt(cell)])
    return fold(text) if numbers is None else numbers.item()


def _exact_numbers(texts: Sequence[str]) -> Array | None:
    """None if one is a word, or an id so long that a float would blur it."""
    numbers = pd.to_numeric(texts, errors="coerce")
    return numbers if numbers.dtype.kind == "i" or (abs(numbers) < 2**53).all() else None


def _distinct(cells: Cells) -> tuple[Array, list[object]]:
    """Each cell's place among the distinct values, or −1 if it has none, and those values."""
    codes, values = pd.factorize(cells)
    return codes, values.tolist()


def _spelt(cell: object) -> str:
    """A column of whole numbers turns to floats as soon as one cell is empty."""
    whole = isinstance(cell, float) and cell.is_integer()
    return f"{cell:.0f}" if whole else " ".join(str(cell).split())


def _limit(reach: float, sd: float) -> float:
    return max(LEAST_LIMIT, math.ceil(reach / sd)) if sd else LEAST_LIMIT


@contextmanager
def _naming(name: str, option: str | None = None) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise TableError.of(Problem(f"column {name!r} {error}", option, name)) from None
