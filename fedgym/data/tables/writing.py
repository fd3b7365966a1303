"""A table as CSV, in which text stays text."""

import csv
import re
from functools import partial

import pandas as pd

from fedgym.data.tables.spellings import is_number

FORMULA = re.compile(r"^(\s*[-=+@])")


def as_csv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude=["number", "bool"])
    guarded = table.assign(**{name: texts[name].map(_as_text) for name in texts})
    write = partial(guarded.rename(columns=_as_text).to_csv, index=False, lineterminator="\n")
    # Python before 3.13 does not quote a cell for a carriage return.
    return write(quoting=csv.QUOTE_NONNUMERIC) if "\r" in (text := write()) else text


def _as_text(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from taking a label for a formula."""
    is_text = isinstance(cell, str) and not is_number(cell.strip())
    return FORMULA.sub(r"'\1", str(cell)) if is_text else cell
