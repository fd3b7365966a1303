"""From a file or a DataFrame to named columns."""

import csv
import itertools
import os
import unicodedata
from collections.abc import Hashable, Iterable
from pathlib import Path

import pandas as pd

SEPARATORS = ",;\t|"
TOP_ROWS = 50  # the header is among these
MAX_FILE_BYTES = 2**32


def read_table(data: object, label: Hashable, encoding: str) -> pd.DataFrame:
    """The rows that hold anything, under their header. A text file's cells stay text."""
    if isinstance(data, pd.DataFrame):
        table = data
    elif isinstance(data, str | os.PathLike):
        table = _read_file(Path(data).expanduser(), label, encoding)
    else:
        raise ValueError(f"data must be a path or a DataFrame, got a {type(data).__name__}")
    if table.columns.has_duplicates:
        raise ValueError(f"two columns are named {table.columns[table.columns.duplicated()][0]!r}")
    blank = pd.DataFrame({name: is_blank(column) for name, column in table.items()})
    table = table[~blank.all(axis=1).to_numpy()]
    if table.empty:
        raise ValueError("the table has no rows")
    return table


def find_column(table: pd.DataFrame, name: Hashable, role: str) -> Hashable:
    """The column that `name` means, in any letter case."""
    matches = [c for c in table if c == name] or [c for c in table if fold(c) == fold(name)]
    if len(matches) != 1:
        listed = ", ".join(map(repr, table.columns[:100]))
        raise ValueError(f"{role} must name one of the columns {listed}; got {name!r}")
    return matches[0]


def is_blank(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufmM":
        return column.isna()
    return column.isna() | (column.astype(str).str.strip() == "")


def fold(text: object) -> str:
    """What stays the same however a word is typed."""
    words = " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())
    return words.removesuffix(".") or words


def _read_file(path: Path, label: Hashable, encoding: str) -> pd.DataFrame:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, past the limit of {MAX_FILE_BYTES:,}")
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return pd.read_parquet(path)
        if suffix in (".xlsx", ".xlsm", ".xls"):
            cells = pd.read_excel(path, header=None, dtype=object, na_filter=False)
            top = cells.head(TOP_ROWS).to_numpy()
            cells = cells[max(range(len(top)), key=lambda row: _as_header(top[row], label)) :]
        else:
            cells = _read_text(path, label, encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not in the encoding {encoding}: save it as UTF-8, or name its encoding, "
            f'as in encoding="cp1252" ({error})'
        ) from None
    except ImportError:
        raise
    except Exception as error:  # Each format's parser has errors of its own.
        raise ValueError(f"cannot read {path} as a table: {error}") from error
    # A column with no name is a saved index, or what a trailing separator leaves.
    cells = cells.loc[:, ~is_blank(cells.iloc[0])]
    names = [str(name).strip() for name in cells.iloc[0]]
    return cells[1:].set_axis(names, axis=1).infer_objects()


def _read_text(path: Path, label: Hashable, encoding: str) -> pd.DataFrame:
    with path.open(encoding=encoding, newline="") as file:
        top = list(itertools.islice(file, TOP_ROWS))
        if not any(map(str.strip, top)):
            raise ValueError("it is empty")
        if "\0" in top[0]:
            raise UnicodeError("it holds NUL characters, as UTF-16 does")
        row, separator = max(
            itertools.product(range(len(top)), SEPARATORS),
            key=lambda at: _as_header(next(csv.reader([top[at[0]]], delimiter=at[1])), label),
        )
        file.seek(0)
        for _ in range(row):
            file.readline()
        return pd.read_csv(
            file, sep=separator, header=None, dtype=str, na_filter=False, skipinitialspace=True
        )


def _as_header(cells: Iterable[object], label: Hashable) -> tuple[bool, int]:
    """How much a row looks like the header: it names the label, and has the most words."""
    texts = [fold(cell) for cell in cells]
    words = sum(any(map(str.isalpha, text)) for text in texts)
    return fold(label) in texts and len(texts) > 1, words
