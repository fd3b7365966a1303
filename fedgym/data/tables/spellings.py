"""Numbers and dates as people write them. Where two readings differ, neither is guessed.

A style settles a cell that has two: the decimal mark for 1,234, and the order for 01/02/2024.
"""

import math
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fedgym.core.checks import LARGEST, name_of
from fedgym.core.types import Array

Cells: TypeAlias = "pd.Series | Array"

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", ".", "<na>", "nat"}
FLAGS = {"true": 1.0, "false": 0.0}
EPOCH = np.datetime64(0, "us")
UNREADABLE = math.inf  # and an empty cell is NaN

# For each decimal mark, a number whose thousands may be set apart by anything else.
NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}([{other} '’])\d{{3}}(?:\1\d{{3}})*)"
        rf"(?:[{mark}]\d*)?(?:e[-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
GROUPED = re.compile(r"[-+]?(?:0|[1-9]\d{0,2}(?:\.\d{3})?)")
TIME = r"(?:,?[ t]\d\d?:.*)?"
DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<date>"
    rf"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<rest>\d\d(?P<long>\d\d)?{TIME})"
    rf"|\d{{4}}[-/.](?:0?\d|1[0-2])[-/.]\d\d?{TIME}"
    r"|(?:\d\d?(?:st|nd|rd|th)?[ -][a-z]{3,9}|[a-z]{3,9} +\d\d?(?:st|nd|rd|th)?)"
    rf"(?:,?[ -]\d{{4}}{TIME}| \d\d:.* \d{{4}}))"
)


def spelt(cell: object) -> str:
    """A cell as text, and a list as its words.

    A column of whole numbers turns to floats as soon as one cell is empty, so 1.0 is spelt 1.
    """
    if type(cell) is str:
        return " ".join(cell.split())
    if isinstance(cell, list | tuple):
        return " ".join(filter(None, map(spelt, cell)))
    empty = not isinstance(cell, int) and pd.isna(cell) is True
    return "" if empty else " ".join(name_of(cell).split())


def _has_text(cells: Cells) -> bool:
    return not set(map(type, cells.tolist())) <= {int, float}


class Spelling(NamedTuple):
    """How cells of one kind are read. The style None takes only what programs write."""

    parse: Callable[[str, str | None], float]
    styles: tuple[str, str]
    doubt: str
    remedy: str

    def read(self, cells: Cells, style: str | None) -> Array:
        """Each cell on its own, so that no row changes how another is read."""
        values: Array | None
        if cells.dtype.kind in "biuf" and self is NUMBERS:
            values = np.array(cells, float)
        elif cells.dtype.kind == "M" and self is DATES:
            values = (pd.Series(cells).to_numpy("M8[us]") - EPOCH) / np.timedelta64(1, "s")
        elif (values := self._plain(cells, style)) is None:
            text, typed = cache(partial(self._read, style)), partial(self._read, None)
            values = np.array([text(c) if isinstance(c, str) else typed(c) for c in cells.tolist()])
        return np.where(np.abs(values) > LARGEST, UNREADABLE, values)

    def style_of(self, cells: Cells, usual: str | None = None, witnesses: int = 1) -> str | None:
        """The style that fits the column: `usual`, or one that `witnesses` cells of it show."""
        if self._plain(cells, usual) is not None:
            return usual
        texts = _texts(cells)
        for style in (usual, None):
            if all(self.parse(text, style) != UNREADABLE for text in texts):
                return style
        shown = self._witnesses(texts)
        for style, own, other in zip(self.styles, shown, shown[::-1], strict=True):
            if not other and sum(texts[text] for text in own) >= witnesses:
                return style
        return None

    def checked(self, name: str, cells: Cells, style: str | None) -> Array:
        """As `read`, but it raises on a cell that is unreadable, or at odds with the others."""
        plain = self._plain(cells, style)
        if plain is not None and not (
            _has_text(cells) and all(GROUPED.fullmatch(str(c).strip()) for c in cells[plain > 0])
        ):
            return plain
        values = self.read(cells, style)
        bad, texts, cause = np.isinf(values), _texts(cells), ""
        if any(self.parse(text, style) == UNREADABLE for text in texts) and not bad.any():
            bad = abs(self.read(cells, self.style_of(cells, style)) - values) > 0
            if all(shown := self._witnesses(texts)):
                cause = f"both {min(shown[0])!r} and {min(shown[1])!r}"
        elif style is None and texts and all(map(GROUPED.fullmatch, texts)):
            cause = _thousands_points(set(map(text_of, cells.tolist())) - MISSING)
        if bad.any():
            cell = cells.tolist()[bad.argmax()]
            twofold = all(abs(self.parse(text_of(cell), each)) <= LARGEST for each in self.styles)
            cause = f"{cell!r}, which {self.doubt if twofold else 'cannot be read'}"
        if cause:
            raise ValueError(f"column {name!r} has {cause}: {self.remedy}")
        return values

    def _plain(self, cells: Cells, style: str | None) -> Array | None:
        """A column of numbers as programs write them, which is the usual case, quickly."""
        with suppress(TypeError, ValueError, OverflowError):
            if self is NUMBERS and style is None and cells.dtype.kind == "O":
                values = np.array(cells, float)
                has_underscore = _has_text(cells) and "_" in "".join(map(str, cells.tolist()))
                if not ((abs(values) > LARGEST).any() or has_underscore):
                    return values
        return None

    def _witnesses(self, texts: Collection[str]) -> tuple[set[str], set[str]]:
        """For each style, the texts that it alone reads."""
        a, b = ({t for t in texts if self.parse(t, style) != UNREADABLE} for style in self.styles)
        return a - b, b - a

    def _read(self, style: str | None, cell: object) -> float:
        if (text := text_of(cell)) in MISSING:
            return math.nan
        if (value := self.parse(text, style)) != UNREADABLE:
            return value
        values = {self.parse(text, each) for each in self.styles} - {UNREADABLE}
        return values.pop() if len(values) == 1 else UNREADABLE


def text_of(cell: object) -> str:
    return str(cell.total_seconds() if isinstance(cell, timedelta) else cell).strip().lower()


def plain(text: str) -> str:
    """With ordinary spaces, digits and minus signs."""
    return unicodedata.normalize("NFKC", text).replace("−", "-")


def is_number(text: str) -> bool:
    """With either decimal mark, and with no unit."""
    return any(number.fullmatch(plain(text.lower())) for number in NUMBER.values())


def _number(text: str, mark: str | None) -> float:
    if mark in NUMBER and NUMBER[mark].fullmatch(text := plain(text)):
        return float(re.sub(rf"[^-+e\d{mark}]", "", text).replace(mark, "."))
    try:
        return float(text) if mark is None and "_" not in text else FLAGS[text]
    except (ValueError, KeyError):
        return FLAGS.get(text, UNREADABLE)


def _seconds(text: str, order: str | None) -> float:
    """Since 1970. A time with no zone is taken as UTC."""
    with suppress(ValueError):  # the usual case, quickly
        time = datetime.fromisoformat(text.upper())
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if not (match := DATE.fullmatch(text)):
        return UNREADABLE
    date = match["date"]
    if match["first"]:
        day, month = match.group("first", "second")[:: 1 if order == "day first" else -1]
        # pandas would swap a month above 12 with the day, and guess at a short year.
        if order not in DATES.styles or not 1 <= int(month) <= 12 or not match["long"]:
            return UNREADABLE
        date = f"{month}/{day}/{match['rest']}"
    try:
        with warnings.catch_warnings(action="error"):  # as for an unknown zone
            return pd.Timestamp(date.upper()).timestamp()
    except (ValueError, OverflowError, Warning):
        return UNREADABLE


def _texts(cells: Cells) -> Counter[str]:
    """The filled cells that are text, which alone have a style."""
    texts: Counter[str] = Counter()
    written = cells.tolist() if cells.dtype.kind == "O" else []
    for cell, count in Counter(cell for cell in written if isinstance(cell, str)).items():
        if (text := cell.strip().lower()) not in MISSING:
            texts[text] += count
    return texts


def _thousands_points(texts: Collection[str]) -> str:
    """Why a point may mark thousands: with three decimals, 950 would have been 950.000."""
    padded = [text for text in texts if "." in text and text.endswith("0")]
    whole = [text for text in texts if "." not in text and text != "0"]
    if padded and whole and all(map(GROUPED.fullmatch, texts)):
        return f"{min(whole)!r} and {min(padded)!r}, whose point may separate thousands"
    return ""


NUMBERS = Spelling(
    _number,
    (".", ","),
    "may have a decimal mark or a thousands separator",
    f"write plain numbers, such as 1200 or 1.2, up to {LARGEST:g}",
)
DATES = Spelling(
    _seconds, ("day first", "month first"), "may be day or month first", "write dates as 2026-01-31"
)
