"""What a column means: numbers or categories."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedgym.core.checks import LARGEST, Array
from fedgym.envs.tables.reading import fold, is_blank

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."]
NUMBER_LIKE = r"[-+−(<>~$€£¥ ]*(?:\d*[.,' ])*\d+(?:e[-+]?\d+)?(?:[%$€£)]| \S+)?"
DATE_LIKE = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?:[ t]\d\d?:.*)?"
    r"|(?:\d\d?[ -][a-z]{3,9}|[a-z]{3,9} \d\d?),?[ -]\d{4}"
)


class Categories(NamedTuple):
    codes: Array  # per row; −1 where the cell is empty
    names: list[str | float]


def categories_of(column: pd.Series, as_written: bool = False) -> Categories:
    """Values in sorted order. Spaces around them and, unless `as_written`, case do not count."""
    codes, values = pd.factorize(column.mask(is_blank(column)))
    spelt = pd.Series([" ".join(str(value).split()) for value in values], dtype=str)
    numbers = pd.to_numeric(spelt, errors="coerce")
    if len(spelt) and np.isfinite(numbers).all() and not as_written:
        keys = spelt = numbers.astype(int) if (numbers % 1 == 0).all() else numbers
    else:
        keys = spelt if as_written else spelt.map(fold)
        letters = spelt[spelt.str.len() == 1].drop_duplicates()
        if not as_written and letters.str.lower().duplicated().any():
            raise ValueError(
                f"column {column.name!r} has letters in both cases, which may or may not be the "
                f"same value: use one case, or pass categorical=[{column.name!r}] to keep both"
            )
    _, first, merged = np.unique(keys.to_numpy(), return_index=True, return_inverse=True)
    return Categories(np.append(merged, -1)[codes], spelt.iloc[first].tolist())


def numbers_of(column: pd.Series) -> Array | None:
    """Floats, with NaN for empty cells, or None if the column holds categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if column.dtype.kind in "mM":
        return _seconds(column)
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(float, na_value=np.nan)
    else:
        text = column.astype(str).str.strip().str.lower().reset_index(drop=True)
        filled = text[column.notna().to_numpy() & ~text.isin(MISSING)]
        parsed = _parse(filled)
        if parsed is None:
            return None
        numbers = np.full(len(column), np.nan)
        numbers[filled.index] = parsed
    if (np.abs(numbers) > LARGEST).any():
        raise ValueError(f"column {column.name!r} must be finite and at most {LARGEST:g} in size")
    return numbers


def standardised(numbers: Array) -> Array:
    """Standard scores. An empty cell is the mean, and a constant column is 0."""
    known = numbers[~np.isnan(numbers)]
    if not len(known) or known.min() == known.max():
        return np.zeros(len(numbers))
    return np.nan_to_num((numbers - known.mean()) / known.std())


def _parse(text: pd.Series) -> Array | None:
    if text.isin(["true", "false"]).all():
        return (text == "true").to_numpy(float)
    plain = text.str.fullmatch(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf)")
    if plain.all():
        _refuse_thousands_points(text)
        return text.astype("float64[pyarrow]").to_numpy(float)
    if text.str.fullmatch(DATE_LIKE).mean() > 0.5:
        return _dates(text)
    # One word such as "unknown" may fill most of a column of numbers, so count values too.
    numeric = plain | text.str.normalize("NFKC").str.fullmatch(NUMBER_LIKE)
    if numeric.mean() < 0.5 and numeric[~text.duplicated()].mean() <= 0.5:
        return None

    comma = text.str.fullmatch(r"[-+]?\d*(?:,\d+)?(?:e[-+]?\d+)?")
    thousands = text.str.fullmatch(r"[-+]?[1-9]\d{0,2}(?:,\d{3})*(?:\.\d+)?|0(?:\.\d+)?")
    if comma.all() and not thousands.all():
        return text.str.replace(",", ".").astype(float).to_numpy()
    if thousands.all() and not comma.all():
        return text.str.replace(",", "").astype(float).to_numpy()
    odd = text[~(plain | comma)] if not (plain | comma).all() else text[~plain]
    cause = "a decimal comma or a thousands separator" if comma[odd.index[0]] else "not a number"
    raise ValueError(
        f"column {text.name!r} holds numbers, but {odd.iloc[0]!r} is {cause}: write plain "
        f"numbers with decimal points, or pass categorical=[{text.name!r}]"
    )


def _refuse_thousands_points(text: pd.Series) -> None:
    """Whatever wrote the decimal 1.200 would have written 950.000, and not 950."""
    if not text.str.fullmatch(r"[-+]?(?:0|[1-9]\d{0,2}(?:\.\d{3})?)").all():
        return
    pointed = text.str.contains(".", regex=False)
    padded, whole = text[pointed & text.str.endswith("0")], text[~pointed & (text != "0")]
    if len(padded) and len(whole):
        raise ValueError(
            f"column {text.name!r} has {whole.iloc[0]!r} and {padded.iloc[0]!r}, whose point may "
            "separate thousands: remove such points, or give every number its decimals"
        )


def _dates(text: pd.Series) -> Array:
    text = text.str.upper()
    readings = [pd.to_datetime(text, format=f, errors="coerce", utc=True) for f in _formats(text)]
    readings = [reading for reading in readings if reading.notna().all()]
    if not readings or not readings[0].equals(readings[-1]):
        cause = "could be day or month first" if readings else "are not all spelt one way"
        raise ValueError(f"the dates in column {text.name!r} {cause}: write them as 2026-01-31")
    return _seconds(readings[0])


def _formats(dates: pd.Series) -> list[str]:
    """The ways in which these dates could be meant."""
    first = dates.iloc[0]
    # "mixed" reads names of months and zones, but guesses where two numbers lead.
    if re.search("[A-Z]{3}", first) and not dates.str.match(r"\d\d?[-/. ]\d").any():
        return ["mixed"]
    if first[:4].isdecimal():
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(first, dayfirst=flag) for flag in (False, True)]
    return [guess for guess in guesses if guess]


def _seconds(times: pd.Series) -> Array:
    return (times - times.min()).dt.total_seconds().to_numpy()
