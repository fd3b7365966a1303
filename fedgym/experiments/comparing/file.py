"""An experiment written as TOML."""

import itertools
import math
from pathlib import Path

from fedgym.core import checks
from fedgym.core.files import as_path, read_toml
from fedgym.core.types import Keywords
from fedgym.experiments.comparing.entries import Entry

KEYS = ("env", "agent", "episodes", "steps", "seeds", "n_agents", "schedule", "eval_every", "out")
UNSET: Keywords = {"name": None, "label": "", "args": {}, "grid": {}}
MAX_COMBINATIONS = 10_000


def read_experiment(path: Path) -> Keywords:
    """The keywords of `compare`. Paths in the file are relative to it."""
    document = read_toml(path)
    checks.known_keys(str(path), document, KEYS)
    envs, agents = (_entries(kind, document.pop(kind, None)) for kind in ("env", "agent"))
    for arguments in (entry.arguments for entry in envs):
        for key in ("data", "schema"):
            if isinstance(arguments.get(key), str):
                arguments[key] = (path.parent / as_path(arguments[key])).resolve()
    out = document.pop("out", f"results/{path.stem}")
    if not isinstance(out, str):
        raise ValueError(f"out must be the path of a folder, got {out!r}")
    return document | {"env": envs, "agents": agents, "out": path.parent / as_path(out)}


def _entries(kind: str, tables: list[str | Keywords] | str | Keywords | None) -> list[Entry]:
    if not tables:
        raise ValueError(f"the key {kind} is missing: add a table [[{kind}]] with a name")
    entries = []
    for number, table in enumerate(tables if isinstance(tables, list) else [tables]):
        where = f"{kind}[{number}]"
        table = {"name": table} if isinstance(table, str) else table
        checks.known_keys(where, table, UNSET)
        table = UNSET | table
        for key, expected in zip(UNSET, (str, str, dict, dict), strict=True):
            if not isinstance(table[key], expected):
                wanted = "text" if expected is str else "a table"
                raise ValueError(f"{where}.{key} must be {wanted}, got {table[key]!r}")
        entries += _expanded(where, **table)
    return entries


def _expanded(where: str, name: str, label: str, args: Keywords, grid: Keywords) -> list[Entry]:
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise ValueError(f"{where}.grid.{key} must be a list of values, got {values!r}")
    size = math.prod(map(len, grid.values()))
    checks.integer(f"the size of {where}.grid", size, high=MAX_COMBINATIONS)
    base, entries = Entry.of(name), []
    for values in itertools.product(*grid.values()):
        varied = dict(zip(grid, values, strict=True))
        text = Entry(name, varied).named(label) if label else None
        entries.append(Entry(base.source, base.arguments | args | varied, text))
    return entries
