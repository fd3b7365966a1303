"""Numbers and dates as people write them. Where two readings differ, neither is guessed.

Each function takes a column's distinct texts, in lower case and with no empty one.
"""

import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedgym.core.checks import Array

NUMBER_LIKE = re.compile(r"[-+−(<>≤≥~$€£¥= ]*(?:\d*[.,' ])*\d+(?:e[-+]?\d+)?(?:[%$€£)]| \S+)?")
BAND = re.compile(r"[<>≤≥]|\d ?(?:-|–|to) ?\d")
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
TIME = r"(?:,?[ t]\d\d?:.*)?"
DATE_LIKE = re.compile(
    rf"(?:{WEEKDAY})?(?:(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}|\d{{4}}[-/.]\d\d?[-/.]\d){TIME}"
    rf"|(?:\d\d?(?:st|nd|rd|th)?[ -][a-z]{{3,9}}|[a-z]{{3,9}} +\d\d?(?:st|nd|rd|th)?)"
    rf"(?:,?[ -]\d{{4}}{TIME}| \d\d:.* \d{{4}}))"
)
# For each decimal mark, a number whose thousands may be set apart by anything else.
NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=[.,]?\d)(?:\d*|[1-9]\d{{0,2}}([{other} '’])\d{{3}}(?:\1\d{{3}})*)"
        rf"(?:[{mark}]\d*)?(?:e[-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
EPOCH = pd.Timestamp(0, tz="UTC")


def looks_like_number(text: str) -> bool:
    return text == "inf" or bool(NUMBER_LIKE.fullmatch(_plain(text)))


def is_plain_number(text: str) -> bool:
    """With either decimal mark, and with no unit."""
    return any(number.fullmatch(_plain(text)) for number in NUMBER.values())


def are_bands(texts: Sequence[str]) -> bool:
    """Whether they are ranges, such as "< 100 DM", and none is a number."""
    return not any(map(is_plain_number, texts)) and any(map(BAND.search, texts))


def read_numbers(texts: Sequence[str], decimal: str | None = None) -> tuple[Array, str | None]:
    """Their values, and the decimal mark if they show it beyond doubt.

    Args:
        decimal: The mark to go by where both fit.
    """
    if all(text in ("true", "false") for text in texts):
        return np.array([text == "true" for text in texts], float), None
    if decimal != "," and (numbers := _as_python_reads(texts)) is not None:
        _refuse_thousands_points(texts)
        return numbers, None
    texts = [_plain(text) for text in texts]
    marks = [mark for mark, number in NUMBER.items() if all(map(number.fullmatch, texts))]
    marked = [text for text in texts if "," in text or "." in text]
    if not marks:
        odd = [text for text in texts if not is_plain_number(text)]
        cause = f"{odd[0]!r} is not a number" if odd else "they mix decimal points and commas"
        raise ValueError(f"holds numbers, but {cause}: write plain numbers")
    if len(marks) == 2 and marked and not decimal:
        raise ValueError(
            f"holds numbers, but {marked[0]!r} has a decimal mark or a thousands separator: write "
            "plain numbers with decimal points"
        )
    mark = decimal if decimal in marks else marks[0]
    spelt = str.maketrans(dict.fromkeys(".,'’ ") | {mark: "."})
    return np.array([text.translate(spelt) for text in texts], float), mark if marked else None


def read_dates(texts: Sequence[str], day_first: bool | None = None) -> tuple[Array, bool | None]:
    """Seconds since 1970, and whether the day comes first, if they show that.

    Args:
        day_first: The order to go by where both fit.
    """
    dates = [re.sub(rf"^{WEEKDAY}|(?<=\d)(?:st|nd|rd|th)\b", "", text).upper() for text in texts]
    readings = {
        order: pd.to_datetime(dates, format=spelling, errors="coerce", utc=True)
        for order, spelling in _formats(dates).items()
    }
    readings = {order: times for order, times in readings.items() if times.notna().all()}
    if not readings:
        raise ValueError("has dates that are not all spelt one way: write them as 2026-01-31")
    if len(readings) == 1:
        (day_first,) = readings
    elif day_first is None and not readings[True].equals(readings[False]):
        raise ValueError("has dates that could be day or month first: write them as 2026-01-31")
    return seconds(readings.get(day_first, next(iter(readings.values())))), day_first


def seconds(times: Array | pd.Series | pd.Index) -> Array:
    """Of a span, or since 1970. A time with no zone is taken as UTC."""
    spans = times if times.dtype.kind == "m" else pd.to_datetime(times, utc=True) - EPOCH
    return pd.TimedeltaIndex(spans).total_seconds().to_numpy()


def _plain(text: str) -> str:
    """With ordinary spaces, digits and minus signs."""
    return unicodedata.normalize("NFKC", text).replace("−", "-")


def _as_python_reads(texts: Sequence[str]) -> Array | None:
    try:
        return None if "_" in "".join(texts) else np.array(texts, float)
    except ValueError:
        return None


def _refuse_thousands_points(texts: Sequence[str]) -> None:
    """Whatever wrote the decimal 1.200 would have written 950.000, and not 950."""
    if not all(re.fullmatch(r"[-+]?(?:0|[1-9]\d{0,2}(?:\.\d{3})?)", text) for text in texts):
        return
    padded = [text for text in texts if "." in text and text.endswith("0")]
    whole = [text for text in texts if "." not in text and text != "0"]
    if padded and whole:
        raise ValueError(
            f"has {whole[0]!r} and {padded[0]!r}, whose point may separate thousands: remove such "
            "points or give every number its decimals"
        )


def _formats(dates: Sequence[str]) -> dict[bool | None, str]:
    """The ways in which these dates could be meant, by whether the day comes first."""
    first = dates[0]
    # "mixed" reads names of months and zones, but guesses where two numbers lead.
    if re.search("[A-Z]{3}", first) and not any(re.match(r"\d\d?[-/. ]\d", d) for d in dates):
        return {None: "mixed"}
    if first[:4].isdecimal():
        return {None: "ISO8601"}
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(first, dayfirst=flag) for flag in (False, True)]
    return {guess.startswith("%d"): guess for guess in guesses if guess}
