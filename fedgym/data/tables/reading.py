"""From a file or a DataFrame to named columns."""

import csv
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from fedgym.core.files import PathLike, as_path
from fedgym.data.tables.problems import Problem, TableError

TableLike: TypeAlias = pd.DataFrame | PathLike

PARQUET = (".parquet", ".pq")
SEPARATORS = ",;\t|"
TOP_ROWS = 50  # the header is among these
FEW_ROWS = 10  # a sheet with no more may be notes
MAX_FILE_BYTES = 2**32


def read_table(
    data: TableLike,
    label: Hashable | None,
    encoding: str = "utf-8-sig",
    header: bool | None = None,
    sheet: str | None = None,
    others: Collection[Hashable] = (),
) -> pd.DataFrame:
    """The rows that hold anything, under their header. A text file's cells stay text.

    For a workbook, `attrs["sheet"]` names the sheet that was read.

    Args:
        label, others: Names of columns, by which the header and the sheet are found.
        header: False if there is none; the columns are then named from "1".
    """
    if isinstance(data, pd.DataFrame):
        table = data
    elif isinstance(data, str | os.PathLike):
        expected = {fold(name) for name in (label, *others) if name is not None}
        table = _read_file(as_path(data), expected, encoding, header, sheet)
        if header is None and as_path(data).suffix.lower() not in PARQUET:
            _check_header(data, table, label, expected)
    else:
        raise ValueError(f"data must be a path or a DataFrame, got a {type(data).__name__}")
    if table.columns.has_duplicates:
        raise ValueError(f"two columns are named {table.columns[table.columns.duplicated()][0]!r}")
    blank = pd.DataFrame({name: is_blank(column) for name, column in table.items()})
    table = table[~blank.all(axis=1).to_numpy()]
    if table.empty:
        raise ValueError("the table has no rows")
    return table


def find_column(names: Iterable[Hashable], name: Hashable, role: str) -> Hashable:
    """The one of `names` that `name` means, in any letter case."""
    names = list(names)
    matches = [c for c in names if c == name] or [c for c in names if fold(c) == fold(name)]
    if len(matches) != 1:
        listed = ", ".join(map(repr, names[:100]))
        raise ValueError(f"{role} must name one of the columns {listed}; got {name!r}")
    return matches[0]


def find_columns(table: pd.DataFrame, names: Sequence[Hashable], role: str) -> list[Hashable]:
    return [find_column(table, n, role) for n in ([names] if isinstance(names, str) else names)]


def is_blank(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufmM":
        return column.isna()
    return column.isna() | (column.astype(str).str.strip() == "")


def fold(text: object) -> str:
    """The text normalised for matching: case, spacing and a final full stop do not count."""
    words = " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())
    return words.removesuffix(".") or words


def _read_file(
    path: Path, expected: set[str], encoding: str, header: bool | None, sheet: str | None
) -> pd.DataFrame:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, past the limit of {MAX_FILE_BYTES:,}")
    suffix = path.suffix.lower()
    try:
        if suffix in PARQUET:
            return pd.read_parquet(path)
        if suffix in (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"):
            cells = _read_sheet(path, expected, header is not False, sheet)
        else:
            cells = _read_text(path, expected, header is not False, encoding)
    except UnicodeError as error:
        text = (
            f"{path} is not in the encoding {encoding} ({error}). Excel writes CSV in cp1252 or "
            "the like, and Unicode text in utf-16: save it as UTF-8"
        )
        raise TableError.of(Problem(text, "encoding", "cp1252")) from None
    except (ImportError, TableError):
        raise
    except Exception as error:  # Each format's parser has errors of its own.
        raise ValueError(f"cannot read {path} as a table: {error}") from error
    if header is False:
        return cells.rename(columns=lambda place: str(place + 1)).infer_objects()
    # A column with no name is a saved index, or what a trailing separator leaves.
    cells = cells.loc[:, ~is_blank(cells.iloc[0])]
    return cells[1:].set_axis([str(name).strip() for name in cells.iloc[0]], axis=1).infer_objects()


def _check_header(path: PathLike, table: pd.DataFrame, label: Hashable, expected: set[str]) -> None:
    """Raise if the first row looks like data. Sorted numbers, such as years, may be names."""
    names, top = [fold(name) for name in table.columns], table.head(TOP_ROWS).to_numpy().T
    numbers = [float(n.replace(",", ".")) for n in names if re.fullmatch(r"[-+]?\d*[.,]?\d+", n)]
    if expected & set(names) and len(set(names)) == len(names):
        data = 2 * len(numbers) >= len(names) and sorted(numbers) not in (numbers, numbers[::-1])
    else:
        data = 3 * len(numbers) >= len(names) > 0
    cause = "its first row looks like data" if data else None
    if label is not None:
        repeated = sum(name in map(fold, cells) for name, cells in zip(names, top, strict=True))
        labels = pd.unique(table.loc[:, [name == fold(label) for name in names]].to_numpy().ravel())
        if fold(label) in map(fold, labels) or 2 * repeated > len(names):
            cause = "names in its first row are also values in their own columns"
    if cause:
        text = f"{path} may lack a header, as {cause}. If it has one, pass header=True (--header)"
        raise TableError.of(Problem(f"{text}. If not, add a row of names", "header", False))


def _read_sheet(path: Path, expected: set[str], header: bool, sheet: str | None) -> pd.DataFrame:
    """The largest sheet that has the columns, unless another may hold rows of the same table."""
    book = pd.read_excel(path, None, engine="calamine", header=None, dtype=object, na_filter=False)
    tables, ranks = {}, {}
    for name, cells in book.items():
        top = [_as_header(row, expected) for row in cells.head(TOP_ROWS).to_numpy()]
        if top and (sheet is None or fold(name) == fold(sheet)):
            tables[name] = cells[top.index(max(top)) * header :]
            ranks[name] = max(top)[0] * header, cells.size
    if not tables:
        named = f" named {sheet!r}" * (sheet is not None)
        raise ValueError(f"none of its sheets {list(book)} is a table{named}")
    best = tables[chosen := max(ranks, key=ranks.__getitem__)]
    best.attrs["sheet"] = chosen

    def is_like_best(cells: pd.DataFrame) -> bool:
        shared = set(map(fold, cells.iloc[0])) & set(map(fold, best.iloc[0])) - {""}
        as_wide = cells.shape[1] == best.shape[1] and len(cells) > FEW_ROWS
        return len(shared) > 1 or as_wide or cells.size >= best.size

    if len(alike := [name for name in tables if is_like_best(tables[name])]) > 1:
        text = f"the sheets {alike} of {path} may each hold rows of the table: join them in one"
        raise TableError.of(Problem(text, "sheet", max(alike, key=lambda n: tables[n].size)))
    return best


def _read_text(path: Path, expected: set[str], header: bool, encoding: str) -> pd.DataFrame:
    with path.open(encoding=encoding, newline="") as file:
        top = list(itertools.islice(file, TOP_ROWS))
        if not any(map(str.strip, top)):
            raise ValueError("it is empty")
        if "\0" in top[0]:
            raise UnicodeError("it holds NUL characters, as UTF-16 does")
        row, separator = _find_header(top, expected) if header else (0, "")
        separator = separator or csv.Sniffer().sniff("".join(top), SEPARATORS + " ").delimiter
        names, *rows = [cells for cells in _split(top[row:], separator) if cells]
        short = header and _has_row_names(names, rows, separator)
        file.seek(0)
        for _ in range(row):
            file.readline()
        cells = pd.read_csv(
            file, sep=separator, header=None, names=range(len(names) + 1) if short else None,
            dtype=str, na_filter=False, skipinitialspace=True,
        )  # fmt: skip
    if short and not is_blank(cells.iloc[:, -1]).all():
        cells.iloc[0] = ["", *cells.iloc[0, :-1]]
    return cells


def _has_row_names(names: Sequence[str], rows: Sequence[Sequence[str]], separator: str) -> bool:
    """Whether the header leaves out the first column, as R's does.

    A decimal comma between commas also makes one cell too many, and is left to be refused.
    """
    if not rows or any(len(cells) != len(names) + 1 for cells in rows):
        return False
    first, *others = columns = list(zip(*rows, strict=True))
    if not any(others[-1]):  # only a trailing separator
        return True
    whole = [all(re.fullmatch(r"-?\d+", cell) for cell in column) for column in columns]
    counts = whole[0] and len(first) > 2 and not fold(names[0]).endswith("id")
    counts = counts and all(int(b) == int(a) + 1 for a, b in itertools.pairwise(first))
    split = separator == "," and any(map(all, itertools.pairwise(whole)))
    return counts or (len(set(first)) == len(first) and not split)


def _find_header(lines: Sequence[str], expected: set[str]) -> tuple[int, str]:
    """The header's line and separator. A space is tried only if no other separator is seen."""

    def rank(place: tuple[int, str]) -> tuple[bool, bool, tuple[int, int]]:
        row, separator = place
        likeness = _as_header(_split([lines[row]], separator)[0], expected)
        return bool(likeness[0]), separator != " ", likeness

    spaced = not any(separator in lines[-1] for separator in SEPARATORS)
    return max(itertools.product(range(len(lines)), SEPARATORS + " " * spaced), key=rank)


def _split(lines: Sequence[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _as_header(cells: Iterable[object], expected: set[str]) -> tuple[int, int]:
    """How much a row looks like the header: the expected names that it has, and its words."""
    texts = [fold(cell) for cell in cells]
    words = sum(any(map(str.isalpha, text)) for text in texts)
    return len(expected & set(texts)) * (len(texts) > 1), words
