"""A log of steps, whoever played them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedgym.core import checks
from fedgym.core.types import Array, Unchecked
from fedgym.data.learnt import row_ids
from fedgym.data.tables import reading
from fedgym.data.tables.columns import category_of, numbers_in
from fedgym.data.tables.reading import TableLike, find_column, find_columns, fold, is_blank
from fedgym.data.tables.schema import Schema
from fedgym.data.tables.spellings import NUMBERS

LEGAL = "legal: "  # before an action's name, it names a column of a table's masks


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """A row for each step. An error names a row by its place, from 0.

    Args:
        observations: An array or a list of them; a dict or tuple of arrays, for such a space; or
            a DataFrame of raw rows, for an agent with a schema.
        actions: Their numbers, or their names in that schema.
        rewards: A number for each.
        probabilities: The chance that each action had when it was played. `evaluate` needs them.
        next_observations: As `observations`. A bandit needs none of these three.
        terminated: Where an episode ended.
        truncated: Where one was cut short. A site's rows are in the order of play.
        sites: Whose row it is: an agent's number, or a name.
        masks: The actions [n, A] that were legal, where not all were.
        next_masks: The same at the next observations.
        schema: The one by which the observations were encoded and the actions numbered. An agent
            with another schema then matches columns and actions by name.
        details: More columns for `to_frame`. A site's are each decision's id, time, model version
            and scores.
        ids: By which an agent knows rows that it has learnt. Leave them to be made.
    """

    observations: Unchecked
    actions: Array
    rewards: Array
    probabilities: Array | None = None
    next_observations: Unchecked = None
    terminated: Array | None = None
    truncated: Array | None = None
    sites: Array | None = None
    _: KW_ONLY
    masks: Array | None = None
    next_masks: Array | None = None
    schema: Schema | None = None
    ids: Array = None  # type: ignore[assignment]
    details: pd.DataFrame | None = None
    _cells: pd.DataFrame | None = None  # those of the schema's hashed columns
    # What a table adds: its actions are labels even if they are numbers, and its masks are named.
    _from_table: bool = False
    _mask_names: Sequence[str | float] = ()

    def __post_init__(self) -> None:
        given = {name: part for name in CHECKS if (part := getattr(self, name)) is not None}
        columns = {name: CHECKS[name](name, part) for name, part in given.items()}
        lengths = {name: n for name, column in columns.items() for n in _lengths(column)}
        needed = {"observations", "actions", "rewards"} <= set(columns)
        if len(set(lengths.values())) > 1 or not (needed and lengths["rewards"]):
            hint = ". A tuple holds the parts of a Tuple space, so pass rows as a list"
            raise ValueError(
                f"a log needs the same number of rows, above 0, in each part: {lengths}"
                + (hint if isinstance(self.observations, tuple) else "")
            )
        ids = row_ids(len(columns["rewards"])) if self.ids is None else self.ids
        vars(self).update(columns, ids=ids)
        if (schema := self.schema) is not None:
            encoded = isinstance(self.observations, np.ndarray)
            if not encoded or self.observations.shape[1:] != (schema.n_features,):
                raise ValueError(
                    f"with a schema, observations must be an array of its {schema.n_features} "
                    "features: raw rows need none"
                )
            known = np.isin(self.actions, np.arange(schema.label.width))
            check_rows("actions", known, self.actions, "the number of one of the schema's labels")
            vars(self).update(actions=self.actions.astype(np.int64))

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: slice | ArrayLike) -> Log:
        """Some of its rows, as for learning from one half and evaluating on the other."""
        places = np.atleast_1d(np.arange(len(self))[rows])  # type: ignore[index]
        names = *CHECKS, "details", "_cells"
        parts = {name: taken(getattr(self, name), places) for name in names}
        return dataclasses.replace(self, ids=self.ids[places], **parts)

    def __repr__(self) -> str:
        sites = 1 if self.sites is None else len(set(map(category_of, pd.unique(self.sites))))
        return f"Log(rows={len(self)}, sites={sites}, mean_reward={self.rewards.mean():.4g})"

    def to_frame(self) -> pd.DataFrame:
        """A bandit's log as a table, which `from_table` reads again: for keeping and for pooling.

        Its columns are the observation's, `action`, `reward`, any `probability` and `site`, and
        where masks were used, one such as `legal: A` for each action.
        """
        rows, actions, masks, names = self.observations, self.actions, self.masks, self._mask_names
        if isinstance(rows, Mapping) and len(rows) == 2 and "action_mask" in rows:
            masks = np.logical_and(rows["action_mask"], True if masks is None else masks)
            (rows,) = (part for key, part in rows.items() if key != "action_mask")
        goes_on = self.terminated is not None and not self.terminated.all()
        if goes_on or isinstance(rows, Mapping | tuple):
            raise ValueError("a table holds only a bandit's log, with flat observations")
        if self.schema is not None:
            names = self.schema.label.values
            rows, actions = self.schema.decode(rows, self._cells), np.take(names, actions)
        elif not isinstance(rows, pd.DataFrame):
            rows = pd.DataFrame(rows.reshape(len(self), -1)).add_prefix("x")
        own = {"action": actions, "reward": self.rewards}
        optional = {"probability": self.probabilities, "site": self.sites}
        own |= {name: column for name, column in optional.items() if column is not None}
        if masks is not None and not masks.all():
            names = names or range(masks.shape[1])
            own |= {f"{LEGAL}{n}": flags != 0 for n, flags in zip(names, masks.T, strict=True)}
        if clash := [name for name in rows if str(name).lower() in own]:
            raise ValueError(f"the observation has a column {clash[0]!r}, which the log needs too")
        for name, column in () if self.details is None else self.details.items():
            is_taken = name in map(fold, rows)
            own[f"decision {name}" if is_taken else name] = column.reset_index(drop=True)
        return rows.reset_index(drop=True).assign(**own)

    @classmethod
    def from_table(
        cls,
        data: TableLike,
        action: Hashable = "action",
        reward: Hashable = "reward",
        probability: Hashable | None = None,
        site: Hashable | None = None,
        drop: Sequence[Hashable] = (),
        encoding: str = "utf-8-sig",
        sheet: str | None = None,
        header: bool | None = None,
    ) -> Self:
        """A bandit's log. The columns that are not named here are the observation.

        Args:
            data: A DataFrame, or the path of a CSV, TSV, Parquet or Excel file.
            action: The column of what was played.
            reward: The column of what it paid.
            probability: The column of the chance that it had; by default any that is so named.
            site: The column of whose row it is; by default any that is so named.
            drop: Columns to leave out.
            encoding, sheet, header: As in `Schema.from_table`.
        """
        table = reading.read_table(data, action, encoding, header, sheet, others=[reward])
        table = table.drop(columns=find_columns(table, drop, "drop"))
        roles = {"action": action, "reward": reward, "probability": probability, "site": site}
        named = {fold(name) for name in table} - {fold(name) for name in roles.values()}
        roles |= {role: role for role in named & set(roles) if roles[role] is None}
        found = {k: table[find_column(table, v, k)] for k, v in roles.items() if v is not None}
        rest = table.drop(columns=[column.name for column in found.values()])
        if any(fold(name).startswith("score: ") for name in rest):  # the details of a site's log
            details = "id", "time", "version"
            own = [f"decision {n}" if f"decision {n}" in rest else n for n in details]
            rest = rest[[n for n in rest if n not in own and not fold(n).startswith("score: ")]]
        legal = [name for name in rest if fold(name).startswith(LEGAL)]
        # An empty cell comes from pooling with a log that had no masks.
        masks = np.column_stack([numbers_in(n, rest[n]) != 0 for n in legal]) if legal else None
        ids = row_ids(len(table), data, table.attrs.get("sheet"))
        return cls(
            rest.drop(columns=legal), found["action"], found["reward"], found.get("probability"),
            sites=found.get("site"), masks=masks, ids=ids, _from_table=True,
            _mask_names=[name[len(LEGAL) :] for name in legal],
        )  # fmt: skip

    @classmethod
    def from_minari(cls, dataset: Unchecked) -> Self:
        """All the episodes of a Minari dataset, with any masks in `infos["action_mask"]`.

        Args:
            dataset: A `MinariDataset`, or the id of one on this machine.
        """
        if isinstance(dataset, str):
            dataset = checks.require("minari", "minari").load_dataset(dataset)
        episodes = [_steps_of(episode) for episode in dataset.iterate_episodes()]
        if not episodes:
            raise ValueError("the dataset has no episodes")
        if len({len(parts) for parts in episodes}) > 1:
            raise ValueError("only some episodes have an action_mask: filter the others out")
        return cls(**_joined(episodes))


def _steps_of(episode: Unchecked) -> dict[str, Unchecked]:
    """A Minari episode as the arguments of a log."""
    steps, ends = np.arange(len(episode.rewards)), np.asarray(episode.terminations, bool)
    cut = np.asarray(episode.truncations, bool) | ((steps == steps[-1:]) & ~ends)
    parts = {"actions": episode.actions, "rewards": episode.rewards}
    seen = {"observations": episode.observations, "masks": (episode.infos or {}).get("action_mask")}
    for name, batch in seen.items():
        if batch is None:
            continue
        if (lengths := _lengths(_stacked(name, batch))) != [len(steps) + 1]:
            raise ValueError(
                f"episode {episode.id} has {len(steps)} steps and {lengths[0]} {name}, and needs "
                "one before each step and one after the last: leave it out with filter_episodes"
            )
        parts |= {name: taken(batch, steps), f"next_{name}": taken(batch, steps + 1)}
    return parts | {"terminated": ends, "truncated": cut}


def check_rows(name: str, sound: Array | np.bool_, values: Unchecked, expected: str) -> None:
    if not sound.all():
        row = int(sound.argmin())
        shown = np.asarray(values, object)[row]
        raise ValueError(f"row {row} of the log has {shown!r} in {name}, which must be {expected}")


def _stacked(name: str, rows: Unchecked) -> Unchecked:
    """Observations as one batch, whose parts each have a first axis."""
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, Mapping):
        return {key: _stacked(name, part) for key, part in rows.items()}
    if isinstance(rows, tuple):
        return tuple(_stacked(name, part) for part in rows)
    if isinstance(rows, list) and rows:
        forms = [_form(row) for row in rows]
        alike = np.array([form == forms[0] for form in forms])
        check_rows(name, alike, forms, f"like row 0, with {forms[0]}")
        if isinstance(rows[0], Mapping):
            return {key: _stacked(name, [row[key] for row in rows]) for key in rows[0]}
        if forms[0] == "shape ()" and len(set(map(type, rows))) > 1:
            return np.array(rows, object)  # or one text would turn every number into text
        if _has_parts(rows[0]):
            return tuple(_stacked(name, list(part)) for part in zip(*rows, strict=True))
    return np.array(rows)


def _form(row: Unchecked) -> str:
    if isinstance(row, Mapping):
        return f"the keys {sorted(row, key=str)}"
    try:
        return f"{len(row)} parts" if _has_parts(row) else f"shape {np.shape(row)}"
    except ValueError:
        return "lists of uneven lengths"


def _has_parts(row: Unchecked) -> bool:
    """A tuple of plain numbers is a vector."""
    return isinstance(row, tuple) and any(
        isinstance(part, Mapping | tuple | list) or np.ndim(part) for part in row
    )


def _column(name: str, values: Unchecked) -> pd.Series:
    if np.ndim(values) != 1:
        why = ": logs are for Discrete actions" if name == "actions" else ""
        raise ValueError(
            f"{name} must have one value for each row, got shape {np.shape(values)}{why}"
        )
    return pd.Series(values).reset_index(drop=True)


def _filled(name: str, values: Unchecked) -> Array:
    check_rows(name, ~is_blank(column := _column(name, values)).to_numpy(), values, "filled in")
    return column.to_numpy(copy=True)


def _numbers(name: str, values: Unchecked) -> Array:
    column = _column(name, values)
    check_rows(name, np.isfinite(NUMBERS.read(column, ".")), column, "a plain, finite number")
    return numbers_in(name, column)


def _probabilities(name: str, values: Unchecked) -> Array:
    numbers = _numbers(name, values)
    check_rows(name, (numbers >= 1e-300) & (numbers <= 1 + 1e-9), values, "above 0 and at most 1")
    return numbers


def _flags(name: str, values: Unchecked) -> Array:
    column = _column(name, values)
    check_rows(name, column.isin([0, 1, False, True]).to_numpy(), values, "true or false")
    return column.to_numpy(bool)


CHECKS: dict[str, Callable[[str, Unchecked], Unchecked]] = {
    **dict.fromkeys(["observations", "next_observations"], _stacked),
    **dict.fromkeys(["masks", "next_masks"], lambda _, masks: np.array(masks)),
    **dict.fromkeys(["actions", "sites"], _filled),
    **dict.fromkeys(["terminated", "truncated"], _flags),
    "rewards": _numbers,
    "probabilities": _probabilities,
}


def _lengths(batch: Unchecked) -> list[int]:
    if isinstance(batch, Mapping | tuple):
        parts = batch.values() if isinstance(batch, Mapping) else batch
        return sorted({n for part in parts for n in _lengths(part)})
    return [len(batch) if batch.ndim else 0]


def taken(batch: Unchecked, rows: Array) -> Unchecked:
    if isinstance(batch, Mapping):
        return {key: taken(part, rows) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(taken(part, rows) for part in batch)
    if isinstance(batch, pd.DataFrame):
        return batch.iloc[rows]
    return None if batch is None else np.asarray(batch)[rows]


def _joined(batches: Sequence[Unchecked]) -> Unchecked:
    if isinstance(first := batches[0], Mapping):
        return {key: _joined([batch[key] for batch in batches]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(_joined, zip(*batches, strict=True)))
    return np.concatenate(batches)
