"""What varies among an experiment's envs, or among its agents."""

import collections
import json
from collections.abc import Collection, Sequence

import pandas as pd

from fedgym.experiments.comparing.grid import Description, Plain, called


class Sweep:
    """The envs or the agents of an experiment, seen through the arguments in which they differ.

    Args:
        kind: "env" or "agent".
        taken: Names that other columns have. An argument with one of them gets `kind` in front.

    Attributes:
        columns: For each argument that varies, the name of its column.
    """

    def __init__(self, kind: str, entries: Sequence[Description], taken: Collection[str]) -> None:
        self.kind, self.entries = kind, entries
        self.columns = {
            name: f"{kind}_{name}" if name in taken else name
            for name in _varying(entries)
            if (kind, name) != ("agent", "n_agents")  # which has its own column
        }

    def frame(self) -> pd.DataFrame:
        """A row per entry, with its label and the arguments that vary. Those not given are NaN."""
        columns = {
            column: [_cell(entry["arguments"].get(name)) for entry in self.entries]
            for name, column in self.columns.items()
        }
        return pd.DataFrame({self.kind: [entry["label"] for entry in self.entries]} | columns)

    def swept(self) -> list[str]:
        """The columns in which one env or algorithm is given several numbers."""
        numbers = collections.defaultdict(set)
        for entry in self.entries:
            for name, column in self.columns.items():
                if type(value := _cell(entry["arguments"].get(name))) in (int, float):
                    numbers[column, str(entry["name"])].add(value)
        return list(dict.fromkeys(key[0] for key, values in numbers.items() if len(values) > 1))

    def families(self, columns: Collection[str]) -> dict[str, str]:
        """For each label, one that it shares with the entries that differ only in `columns`."""
        dropped = {name for name, column in self.columns.items() if column in columns}
        dropped |= {"n_agents"} & set(columns)
        groups = collections.defaultdict(list)
        for entry in self.entries:
            rest = {name: v for name, v in entry["arguments"].items() if name not in dropped}
            key = json.dumps([entry["name"], entry.get("contents"), rest], sort_keys=True)
            groups[key].append(entry)
        families: dict[str, str] = {}
        for group in groups.values():
            labels = [entry["label"] for entry in group]
            shared = _shared_label(group, dropped)
            if shared in families.values():
                shared = " / ".join(labels)
            alike = not _varying(group)  # twins under two labels are not steps of a sweep
            families |= {label: label if alike and len(group) > 1 else shared for label in labels}
        return families


def _varying(entries: Sequence[Description]) -> list[str]:
    names = dict.fromkeys(name for entry in entries for name in entry["arguments"])
    values = {name: {json.dumps(each["arguments"].get(name)) for each in entries} for name in names}
    return [name for name in names if len(values[name]) > 1]


def _cell(value: Plain) -> str | float | None:
    if value in ("inf", "-inf"):  # which JSON holds as text
        return float(str(value))
    return json.dumps(value) if isinstance(value, list | dict) else value


def _shared_label(group: Sequence[Description], dropped: Collection[str]) -> str:
    """The labels less the dropped arguments, or where they still differ, the name and the rest."""
    if len(stems := {_without(entry, dropped) for entry in group}) == 1:
        return stems.pop()
    name = str(group[0]["name"]).rpartition(":")[2] if isinstance(group[0]["name"], str) else ""
    rest = [f"{k}={v}" for k, v in group[0]["arguments"].items() if k not in dropped]
    return called(name or group[0]["label"], rest)


def _without(entry: Description, dropped: Collection[str]) -> str:
    name, bracket, inside = entry["label"].rpartition("(")
    if not (bracket and inside.endswith(")")):
        return entry["label"]
    return called(name, [x for x in inside[:-1].split(", ") if x.split("=")[0] not in dropped])
