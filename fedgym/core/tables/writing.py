"""A table as CSV, in which text stays text."""

import re

import pandas as pd

FORMULA = re.compile(r"^(\s*[-=+@])")


def as_csv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude=["number", "bool"])
    guarded = table.assign(**{name: texts[name].map(_as_text) for name in texts})
    return guarded.rename(columns=_as_text).to_csv(index=False)


def _as_text(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from taking a label for a formula."""
    return FORMULA.sub(r"'\1", cell) if isinstance(cell, str) else cell
