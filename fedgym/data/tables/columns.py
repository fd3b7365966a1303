"""The kinds of column. Each is a summary that can be merged, and encodes raw cells."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd

from fedgym.core import checks
from fedgym.core.checks import LARGEST
from fedgym.core.outliers import tame
from fedgym.core.records import stored_as
from fedgym.core.types import Array
from fedgym.data.tables.hashing import Hashed, Text
from fedgym.data.tables.problems import Problem, TableError
from fedgym.data.tables.reading import fold
from fedgym.data.tables.spellings import DATES, NUMBERS, Cells, Spelling, spelt

LEAST_LIMIT = 5  # standard deviations


@stored_as("Numbers")
@dataclass(frozen=True)
class Numbers:
    """One feature: the standard score, which is 0 for an empty cell.

    Attributes:
        count: The cells that were filled.
        limit: Scores are clipped to ±limit, which only the table's outliers exceed.
        style: The table's decimal mark, by which a cell such as 1,234 is read. It is "mixed" if
            merged tables differ in it, and such a cell is then an error.
    """

    name: str
    count: int
    mean: float
    sd: float
    limit: float
    style: str | None = None

    kind: ClassVar[str] = "number"
    width: ClassVar[int] = 1
    spelling: ClassVar[Spelling] = NUMBERS

    def __post_init__(self) -> None:
        checks.integer(f"the count of {self.name!r}", self.count, low=0)
        checks.number(f"the mean of {self.name!r}", self.mean, -LARGEST, LARGEST)
        checks.number(f"the sd of {self.name!r}", self.sd)
        checks.number(f"the limit of {self.name!r}", self.limit, ends="()")

    @classmethod
    def of(cls, name: str, cells: Cells, min_rows: int = 1) -> Self:
        """With fewer than `min_rows` values to sum up, it is as if the column were empty."""
        numbers = cls.spelling.checked(name, cells, style := cls.spelling.style_of(cells))
        known = numbers[~np.isnan(numbers)]
        if len(usual := known[tame(known)]) < min_rows:
            return cls(name, 0, 0.0, 0.0, LEAST_LIMIT)
        if usual.min() == usual.max():
            return cls(name, len(known), float(usual[0]), 0.0, LEAST_LIMIT, style)
        mean, sd = float(usual.mean()), float(usual.std())
        return cls(name, len(known), mean, sd, _limit(abs(usual - mean).max(), sd), style)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        counts, means, sds, limits = np.array([(p.count, p.mean, p.sd, p.limit) for p in parts]).T
        mean = means[0] + np.average(means - means[0], weights=counts)
        sd = math.sqrt(np.average(sds**2 + (means - mean) ** 2, weights=counts))
        limit = _limit((abs(means - mean) + limits * sds).max(), sd)
        # Plain numbers have decimal points, where plain dates have no order of their own.
        styles = {part.style for part in parts}
        clash = len(styles - {None}) > 1 or {None, ","} <= styles
        style = "mixed" if clash else next(iter(styles - {None}), None)
        return cls(parts[0].name, int(counts.sum()), float(mean), sd, limit, style)

    def write(self, cells: Cells, features: Array, private: bool) -> None:
        if self.sd:
            read = self.spelling.read if private else partial(self.spelling.checked, self.name)
            scores = (read(cells, self.style) - self.mean) / self.sd
            features[:, 0] = np.where(np.isfinite(scores), scores.clip(-self.limit, self.limit), 0)

    def misses(self, cells: Sequence[object]) -> bool:
        """Whether any cell is a number that will be clipped."""
        reach = self.limit * self.sd * (1 + 1e-9)
        return any(0 < reach < abs(c - self.mean) for c in cells if isinstance(c, int | float))

    def cells(self, features: Array) -> Array:
        """The inverse of `write`. An empty cell comes back as the mean, an outlier clipped."""
        numbers = self.mean + self.sd * features[:, 0].astype(float)
        blur = 2**-22 * self.sd * self.limit  # of a score in single precision
        return numbers.round(-math.ceil(math.log10(blur))) + 0.0 if blur else numbers


def numbers_in(name: str, cells: Cells, private: bool = False) -> Array:
    """The numbers of a column that no schema describes, with NaN for an empty cell.

    Two cells must show its style, so that changing one never changes how the others are read.
    If `private`, an empty or unreadable cell is 0.
    """
    if private:
        return np.nan_to_num(NUMBERS.read(cells, None), posinf=0)
    return NUMBERS.checked(name, cells, NUMBERS.style_of(cells, witnesses=2))


@stored_as("Dates")
@dataclass(frozen=True)
class Dates(Numbers):
    """Numbers of seconds since 1970. The `style` is "day first" or "month first"."""

    kind: ClassVar[str] = "date"
    spelling: ClassVar[Spelling] = DATES

    def cells(self, features: Array) -> Array:
        return super().cells(features).round().astype("datetime64[s]")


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
    def of(cls, name: str, cells: Cells, as_written: bool = False, min_rows: int = 1) -> Self:
        """Only the values that at least `min_rows` cells have."""
        counts = Counter(filter(None, map(spelt, cells.tolist())))
        texts = list(counts)
        letters = {text for text in texts if len(text) == 1}
        keys: Sequence[str | float]
        if as_written:
            keys = names = texts
        elif (numbers := _exact_numbers(texts)) is not None:
            keys = names = (numbers if (numbers % 1).any() else numbers.astype(int)).tolist()
        elif len({letter.lower() for letter in letters}) < len(letters):
            text = "has letters in both cases, which may or may not be the same value: use one case"
            raise TableError.of(Problem(f"column {name!r} {text}", "categorical", name))
        else:
            keys, names = [fold(text) for text in texts], texts
        rows: Counter[str | float] = Counter()
        for key, count in zip(keys, counts.values(), strict=True):
            rows[key] += count
        common = sorted(key for key in rows if rows[key] >= min_rows)
        first = dict(zip(keys[::-1], names[::-1], strict=True))
        return cls(name, sum(rows[k] for k in common), tuple(first[k] for k in common), as_written)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        values = np.array([value for part in parts for value in part.values], object)
        union = cls.of(parts[0].name, values, any(part.as_written for part in parts))
        return replace(union, count=sum(part.count for part in parts))

    @property
    def width(self) -> int:
        return len(self.values)

    def by_number(self) -> Self:
        """The same values in natural order: "site 2" before "site 10"."""

        def padded(value: str | float) -> str | float:
            if not isinstance(value, str):
                return value
            text = value if self.as_written else value.casefold()
            return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)

        return replace(self, values=tuple(sorted(self.values, key=padded)))

    def codes(self, cells: Cells) -> Array:
        """The place of each cell among the values, or −1."""
        place = cache(lambda text: self._places.get(self._key(text), -1))
        return np.array([place(spelt(cell)) for cell in cells.tolist()], np.int64)

    def misses(self, cells: Sequence[object]) -> bool:
        """Whether any cell has a value that is not one of these categories."""
        return any(text and self._key(text) not in self._places for text in map(spelt, cells))

    def places_of(self, other: "Categories") -> Array:
        """Where each of its values is among these, or −1."""
        return self.codes(np.array(other.values, object))

    def write(self, cells: Cells, features: Array, private: bool) -> None:
        codes = self.codes(cells)
        known = np.flatnonzero(codes >= 0)
        features[known, codes[known]] = 1

    def cells(self, features: Array) -> Array:
        """The inverse of `write`, with None for an empty cell or an unseen value."""
        codes = np.column_stack([features, np.full(len(features), 0.5)]).argmax(axis=1)
        return np.array([*self.values, None], object)[codes]

    @cached_property
    def _places(self) -> dict[str | float, int]:
        keys = (self._key(spelt(v)) if isinstance(v, str) else v for v in self.values)
        return {key: place for place, key in enumerate(keys)}

    def _key(self, text: str) -> str | float:
        if self.values and not isinstance(self.values[0], str):
            return pd.to_numeric(text.encode(errors="replace").decode(), errors="coerce")
        return text if self.as_written else fold(text)


Column: TypeAlias = Numbers | Categories | Hashed
KINDS: dict[str, type[Column]] = {
    cls.kind: cls for cls in (Numbers, Dates, Categories, Hashed, Text)
}


def category_of(cell: object) -> str | float:
    """A key that is equal for two spellings of one value: "01" and 1, or "Oslo" and "oslo"."""
    numbers = _exact_numbers([text := spelt(cell)])
    return fold(text) if numbers is None else numbers.item()


def _exact_numbers(texts: Sequence[str]) -> Array | None:
    """The texts as numbers; None if one is a word, or an id too long for a float."""
    numbers = pd.to_numeric(texts, errors="coerce")
    return numbers if numbers.dtype.kind == "i" or (abs(numbers) < 2**53).all() else None


def _limit(reach: float, sd: float) -> float:
    return max(LEAST_LIMIT, math.ceil(reach / sd)) if sd else LEAST_LIMIT
