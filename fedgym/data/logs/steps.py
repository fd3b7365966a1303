"""A log as an agent reads it: checked against its task, encoded, and shared out among its sites."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from gymnasium import spaces

from fedgym.core.checks import name_of
from fedgym.core.observations import Encoder
from fedgym.core.types import Array, Unchecked
from fedgym.data.logs.log import Log, check_rows, taken
from fedgym.data.logs.sites import Name, owners
from fedgym.data.tables.columns import Categories, numbers_in
from fedgym.data.tables.ranking import tag
from fedgym.data.tables.reading import fold
from fedgym.data.tables.schema import Schema


class Steps(NamedTuple):
    x: Array
    action: Array  # from 0
    reward: Array
    legal: Array | None
    step: Array  # within the episode
    terminated: Array
    next_x: Array | None = None
    next_legal: Array | None = None


def rounds_of(log: Log, encoder: Encoder) -> Steps:
    """Each row as a round of its own."""
    log = read_by(encoder.task.schema, log)
    masks, schema = log.masks, encoder.task.schema
    step, ends = np.zeros(len(log), np.int64), np.ones(len(log), bool)
    if schema and schema.items is not None:
        shown = np.array([x[place] for x, place in rankings(log, encoder)])
        contexts = log.observations.reindex(columns=schema.names).astype(str)
        requests = (contexts != contexts.shift()).any(axis=1).cumsum().to_numpy()
        tag(shown, requests if schema.names else np.arange(len(log)))
        return Steps(shown, step, log.rewards.copy(), None, step, ends)
    if schema and masks is not None:
        places = schema.label.codes(np.array(log._mask_names))
        masks = _matched(masks, places, encoder.n_actions) if (places >= 0).any() else masks
    x, legal = _encoded("observations", log.observations, masks, encoder, len(log))
    actions = _actions(log, encoder)
    if legal is not None:
        check_rows("actions", legal[np.arange(len(log)), actions], log.actions, "legal there")
    return Steps(x, actions, log.rewards.copy(), legal, step, ends)


def rankings(log: Log, encoder: Encoder) -> Iterator[tuple[Array, int]]:
    """For each row of a ranking's log, its candidates' features and the place of the one shown."""
    schema, frame = encoder.task.schema, log.observations
    if not (schema and isinstance(frame, pd.DataFrame) and "items" in frame):
        raise ValueError(
            "a log of rankings needs the context's columns, a column items with each row's "
            "candidates as a list of dicts or in JSON, and the shown item's id as its action"
        )
    for number, (row, action) in enumerate(zip(frame.to_dict("records"), log.actions, strict=True)):
        try:
            items = json.loads(row["items"]) if isinstance(row["items"], str) else row["items"]
            request = schema.request(row, items)
            if name_of(action) not in request.names:
                raise ValueError(f"its action {action!r} is the id of none of its items")
            yield schema.arms(request, encoder.private), request.names.index(name_of(action))
        except ValueError as error:
            raise ValueError(f"row {number} of the log is bad: {error}") from None


def by_agent(
    log: Log, steps: Steps, encoder: Encoder, n_agents: int, horizon: float, names: Sequence[Name]
) -> dict[int, Steps]:
    """The steps of each agent that has some, site by site.

    Args:
        log, steps: As `read_by` and `rounds_of` give them.
        horizon: 1 for a bandit, and infinite where steps need not be counted.
        names: The sites that the first agents stand for, with the log's among them.
    """
    if encoder.private and len(np.unique(log.ids[:, 1])) < len(log):
        raise ValueError("with privacy a row may be used only once, and this log repeats some")
    if log.sites is not None and n_agents > 1:
        sites = agents = owners(log.sites, names, n_agents)
    else:  # one agent takes them all, and keeps their episodes apart
        sites, agents = site_codes(log), np.zeros(len(log), np.int64)
    if horizon > 1:
        steps = _as_episodes(steps, log, encoder, sites, horizon)
    if sites.min() == sites.max():  # sharing out would only copy them
        return {int(agents[0]): steps}
    order = np.argsort(sites, kind="stable")
    present, starts = np.unique(agents[order], return_index=True)
    return {
        int(agent): Steps._make(None if column is None else column[rows] for column in steps)
        for agent, rows in zip(present, np.split(order, starts[1:]), strict=True)
    }


def site_codes(log: Log) -> Array:
    """Each row's site, counted from 0 in sorted order."""
    if log.sites is None:
        return np.zeros(len(log), np.int64)
    places, distinct = pd.factorize(log.sites, use_na_sentinel=False)
    return Categories.of("site", distinct).by_number().codes(distinct)[places]


def read_by(schema: Schema | None, log: Log) -> Log:
    """A log that another schema encoded, with its columns and its actions matched by name."""
    if not isinstance(log, Log):
        raise ValueError(f"log must be a fedgym.Log, got a {type(log).__name__}")
    if schema is None or (own := log.schema) is None or own == schema:
        return log
    kinds = {fold(column.name): column.kind for column in own.columns}
    for column in schema.columns:
        if (kind := kinds.get(fold(column.name), column.kind)) != column.kind:
            raise ValueError(
                f"column {column.name!r} is a {kind} in the log and a {column.kind} to the agent: "
                "build the agent on the log's schema"
            )
    names = np.array(own.labels, object)
    places = schema.label.codes(names)
    actions = places[log.actions]
    check_rows("actions", actions >= 0, names[log.actions], f"one of {schema.labels}")

    parts: dict[str, Unchecked] = {"actions": actions}
    for prefix in ("", "next_"):
        if (x := getattr(log, name := f"{prefix}observations")) is not None:
            parts[name] = schema.encode(own.decode(x, log._cells))
        if (masks := getattr(log, name := f"{prefix}masks")) is not None:
            parts[name] = _matched(masks, places, schema.label.width)
    return dataclasses.replace(log, schema=schema, **parts)


def _matched(masks: Array, places: Array, n_actions: int) -> Array:
    """Masks whose columns have gone to these places. An action that they lack is legal."""
    matched = np.ones((len(masks), n_actions), bool)
    matched[:, places[places >= 0]] = masks[:, places >= 0]
    return matched


def _as_episodes(steps: Steps, log: Log, encoder: Encoder, sites: Array, horizon: float) -> Steps:
    if log.next_observations is None or log.terminated is None:
        raise ValueError(
            "this task is no bandit, so its log needs next_observations and terminated"
        )
    next_x, next_legal = _encoded(
        "next_observations", log.next_observations, log.next_masks, encoder, len(log)
    )
    if next_legal is not None:
        next_legal = next_legal | log.terminated[:, None]
        shown = next_legal.astype(int).tolist()
        check_rows("next_masks", next_legal.any(axis=1), shown, "not all 0")
    step = steps.step
    if horizon < np.inf:
        if encoder.task.clock:
            step = steps.x[:, 0].astype(np.int64)
        else:
            ends = pd.Series(log.terminated | (False if log.truncated is None else log.truncated))
            step = ends.groupby([sites, ends.groupby(sites).cumsum() - ends]).cumcount().to_numpy()
        expected = f"below {horizon}: mark the end of each episode in terminated or truncated"
        check_rows("its episode's step", (step >= 0) & (step < horizon), step, expected)
    return steps._replace(
        step=step, terminated=log.terminated.copy(), next_x=next_x, next_legal=next_legal
    )


def _encoded(
    name: str, batch: Unchecked, masks: Array | None, encoder: Encoder, n: int
) -> tuple[Array, Array | None]:
    schema, space = encoder.task.schema, encoder.task.observation_space
    framed = isinstance(batch, pd.DataFrame)
    if framed and schema is None:
        batch = _from_frame(batch, masks, encoder)
    elif framed and schema and not encoder.private:
        schema = schema.spelt_as(batch)

    def read(rows: Unchecked, size: int) -> tuple[Unchecked, Array]:
        rows = _in_parts(schema.observation(rows, encoder.private) if schema else rows, space)
        return rows, encoder.encode(rows, (size,), name)

    try:
        observations, x = read(batch, n)
    except ValueError as error:
        suspects, cause = np.arange(n), error
        while len(suspects) > 1:  # the first bad row, by halves
            first, second = np.array_split(suspects, 2)
            try:
                read(taken(batch, first), len(first))
                suspects = second
            except ValueError as narrower:
                suspects, cause = first, narrower
        raise ValueError(f"row {suspects[0]} of the log is bad: {str(cause)[:500]}") from None
    return x, encoder.legal(observations, x, masks)


def _in_parts(batch: Unchecked, space: spaces.Space) -> Unchecked:
    """A log keeps a tuple of plain numbers as a vector, and only the space knows better."""
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping):
        return {k: _in_parts(v, space[k]) if k in space.spaces else v for k, v in batch.items()}
    if isinstance(space, spaces.Tuple) and isinstance(batch, np.ndarray | tuple):
        parts = tuple(batch.T) if isinstance(batch, np.ndarray) else batch
        return tuple(map(_in_parts, parts, space)) if len(parts) == len(space) else parts
    return batch


def _from_frame(rows: pd.DataFrame, masks: Array | None, encoder: Encoder) -> Unchecked:
    """With no schema, columns count by their place, unless `to_frame` has numbered them."""
    leaf, size = encoder.leaves[0], len(encoder.sizes)
    if len(rows.columns) != size or len(encoder.leaves) > 1:
        raise ValueError(
            f"an observation is a {encoder.task.observation_space}, and the log has the columns "
            f"{list(rows)[:100]}"
        )
    numbered = [f"x{place}" for place in range(size)]
    names = numbered if set(rows) == set(numbered) else rows.columns
    columns = [numbers_in(str(name), rows[name], encoder.private) for name in names]
    batch = np.column_stack(columns).reshape(len(rows), *leaf.shape)
    if not encoder.holds_mask:
        return batch
    legal = np.ones((len(rows), encoder.n_actions), bool) if masks is None else masks
    return {leaf.path[0]: batch, "action_mask": legal}


def _actions(log: Log, encoder: Encoder) -> Array:
    schema, space = encoder.task.schema, encoder.task.action_space
    numbers = pd.to_numeric(log.actions, errors="coerce") - encoder.first_action
    if schema and (log._from_table or log.actions.dtype.kind not in "iuf"):
        codes = schema.label.codes(log.actions)
        if (codes >= 0).any() or np.isnan(numbers).any() or not isinstance(schema.labels[0], str):
            check_rows("actions", codes >= 0, log.actions, f"one of {schema.labels}")
            return codes
    if schema and isinstance(log.observations, pd.DataFrame):
        codes = schema.label.codes(log.actions)
        if (codes >= 0).all() and (codes != numbers).any():
            raise ValueError(
                f"the log's actions could be the labels {schema.labels} or their numbers from 0: "
                "use Log.from_table for labels, or schema.encode(rows) as observations for numbers"
            )
    in_space = np.isin(numbers, np.arange(encoder.task.n_actions))
    check_rows("actions", in_space, log.actions, f"in {space}")
    return numbers.astype(np.int64)
