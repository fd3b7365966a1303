"""Telling from its cells whether a column holds numbers, dates, categories or ids."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from fedgym.data.tables.columns import Categories, Column, Dates, Numbers
from fedgym.data.tables.hashing import WORD
from fedgym.data.tables.reading import is_blank
from fedgym.data.tables.spellings import DATE, FLAGS, MISSING, is_number, plain

GLANCE = 5000  # rows that tell a column's kind
FEW_VALUES = 30
NUMBER_LIKE = re.compile(r"[-+(<>≤≥~$€£¥= ]*(?:\d*[.,' ])*\d+(?:e[-+]?\d+)?(?:[%$€£)]| \S+)?|inf")
BAND = re.compile(r"[<>≤≥]|\d ?(?:-|–|to) ?\d")
# Letters and digits, as in "PC 17599", but not a remark or a unit, as in "about 12" or "12kg".
CODE = re.compile(r"(?=.*[A-Za-z])(?=.*\d)(?!(?:[a-z.]+ )?[\d.,]+ ?[a-z]*$)")


def kind_of(cells: pd.Series) -> type[Column]:
    """A column that is mostly numbers or dates is of that kind, and its odd cells are errors."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return Categories
    if cells.dtype.kind in "biufmM":
        return Dates if cells.dtype.kind == "M" else Numbers
    written = cells.dropna().astype(str).str.strip()
    written = written[~written.str.lower().isin(MISSING)]
    counts = written.iloc[:: 1 + len(written) // GLANCE].value_counts()
    texts = [plain(text).lower() for text in counts.index]
    if all(text in FLAGS for text in texts):
        return Numbers
    if np.average([bool(DATE.fullmatch(text)) for text in texts], weights=counts) > 0.5:
        return Dates
    # One word such as "unknown" may fill most of a column of numbers, so count values too.
    numeric = np.array([bool(NUMBER_LIKE.fullmatch(text)) for text in texts])
    words = np.average(numeric, weights=counts) < 0.5 and numeric.mean() <= 0.5
    n_codes = sum(bool(CODE.match(text)) for text in counts.index[~numeric])
    codes = len(texts) > FEW_VALUES and n_codes > max(2, len(texts) / 50)
    bands = len(texts) <= FEW_VALUES and any(map(BAND.search, texts))
    return Categories if words or codes or (bands and not any(map(is_number, texts))) else Numbers


def is_prose(cells: pd.Series) -> bool:
    """Whether the cells are sentences: their words recur, as those of ids or names do not."""
    words = [set(WORD.findall(str(cell).casefold())) for cell in cells.dropna().iloc[:GLANCE]]
    counts = Counter(word for own in words for word in own if word.isalpha())
    recurring = sum(n for n in counts.values() if n >= 5)
    return recurring >= max(2 * len(words), 0.6 * sum(map(len, words)))


def is_id(cells: pd.Series) -> bool:
    """Whether it has many values, and a new one in most rows."""
    return cells.nunique() > max(FEW_VALUES, (~is_blank(cells)).sum() / 2)
