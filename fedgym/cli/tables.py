"""`fedgym schema` and `fedgym predict`."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from fedgym.cli import Commands, given
from fedgym.core.files import write_atomically

COLUMN_OPTIONS = ("label", "site", "drop", "categorical", "text")
FILE_OPTIONS = ("encoding", "header", "sheet")


def add_commands(commands: Commands) -> None:
    schema = commands.add_parser("schema", help="sum up tables, or merge the sites' schemas")
    add = schema.add_argument
    add("files", type=Path, nargs="+", metavar="FILE", help="tables, or schemas (.json)")
    add_column_options(add)
    add_file_options(add)
    add("--reward-limits", type=float, nargs=2, metavar=("LOW", "HIGH"), help="bounds on a reward")
    add("--out", type=Path, metavar="FILE", help="by default it is printed")
    schema.set_defaults(handler=make_schema)

    predict = commands.add_parser("predict", help="choose a label for each row of a table")
    add = predict.add_argument
    add("model", type=Path, help="a checkpoint, as from `fedgym compare --data … --save`")
    add("table", type=Path, help="CSV, TSV, Parquet or Excel")
    add("--keep", metavar="COLUMN", action="append", default=[], help="copy this, such as an id")
    add_file_options(add)
    add("--out", type=Path, metavar="FILE", help="a CSV file; by default it is printed")
    predict.set_defaults(handler=predict_table)


def add_column_options(add: Callable[..., object]) -> None:
    add("--label", metavar="COLUMN", help="what to predict")
    add("--site", metavar="COLUMN", help="whose row it is")
    add("--drop", metavar="COLUMN", action="append", help="leave this column out")
    add("--categorical", metavar="COLUMN", action="append", help="take this column as categories")
    add("--text", metavar="COLUMN", action="append", help="take this column as a bag of words")


def add_file_options(add: Callable[..., object]) -> None:
    add("--encoding", help="of a text file that is not UTF-8, such as cp1252")
    add("--header", action=argparse.BooleanOptionalAction, help="with none, columns are 1, 2, …")
    add("--sheet", help="of a workbook")


def make_schema(arguments: argparse.Namespace) -> None:
    import dataclasses

    from fedgym.data.tables.schema import Schema

    def schema_of(path: Path) -> Schema:
        if path.suffix.lower() in (".json", ".toml"):
            return Schema.load(path)
        if arguments.label is None:
            raise ValueError(f"the table {path} needs --label, the column of the actions")
        return Schema.from_table(path, **given(arguments, *COLUMN_OPTIONS, *FILE_OPTIONS))

    first, *others = map(schema_of, arguments.files)
    schema = Schema.merge([first, *others]) if others else first
    schema = dataclasses.replace(schema, **given(arguments, "reward_limits"))
    _put(schema.to_json() + "\n", arguments.out)


def predict_table(arguments: argparse.Namespace) -> None:
    from fedgym import load
    from fedgym.agents.base import Member
    from fedgym.data.tables.reading import find_column, read_table
    from fedgym.data.tables.writing import as_csv

    model = load(arguments.model)
    schema = (model.team if isinstance(model, Member) else model).task.schema
    if schema is None:
        raise ValueError(
            f"{arguments.model} has no schema, and so cannot read raw rows: train it again on the "
            "table, as with `fedgym compare --data … --save`"
        )
    options = given(arguments, *FILE_OPTIONS)
    table = read_table(arguments.table, None, others=schema.names, **options)
    kept = table[[find_column(table, name, "--keep") for name in dict.fromkeys(arguments.keep)]]
    if "prediction" in kept:
        raise ValueError("--keep cannot copy a column named 'prediction': rename it in the table")
    actions, _ = model.predict(schema.spelt_as(table).encode(table))
    labels = [schema.label.values[action] for action in actions]
    _put(as_csv(kept.rename(columns=str).assign(prediction=labels)), arguments.out)


def _put(text: str, out: Path | None) -> None:
    if out is None:
        sys.stdout.write(text)
    else:
        write_atomically(out, text.encode())
