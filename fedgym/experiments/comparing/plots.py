"""From a comparison and the columns to plot, to panels of lines. Only seeds are averaged."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fedgym.core import checks
from fedgym.experiments.comparing.drawing import Kind, Panel, draw
from fedgym.experiments.comparing.measures import (
    MEASURES,
    RETURNS,
    WHO,
    score_of,
    sizes_vary,
    with_intervals,
)
from fedgym.experiments.figures import STYLES
from fedgym.experiments.running.metrics import TRAFFIC

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fedgym.experiments.comparing.comparison import Comparison

PLOTTED = [*MEASURES, *RETURNS, "exchanges", "recent_return", *TRAFFIC]
MAX_PANELS = 48
LINES_WHEN_CROWDED = 6


def plot(comparison: Comparison, x: str | None, y: str | None, hue: str | None) -> Figure:
    if not len(comparison.runs):
        raise ValueError("there is nothing to plot: no run has finished")
    columns = [*comparison.agents.columns.values(), *comparison.envs.columns.values()]
    settings, unit = [*WHO, "algorithm", *columns], comparison.unit
    plotted = [name for name in (*PLOTTED, *comparison.metrics) if name in comparison.runs]
    x = checks.choice("x", unit if x in (None, "step") else x, [unit, *settings, *plotted])
    y = None if y is None else checks.choice("y", y, plotted)
    hue = None if hue is None else checks.choice("hue", hue, [s for s in settings if s != x])
    kind = Kind.CURVES if x == unit else Kind.FRONTIER if x in plotted else Kind.SWEEP
    runs, time, evaluated = comparison.runs, [], _evaluated(comparison)
    if y is None and len(evaluated) and runs["return"].isna().all():  # no episodes were played
        y = score_of(runs, comparison.metrics)
    if x in (unit, *TRAFFIC) and y in evaluated:
        runs, kind, time, x = evaluated, Kind.CURVES, ["step"], "step" if x == unit else x
    elif kind is Kind.CURVES:
        if y is not None and y not in comparison.curves:
            hint = ", unless compare is given eval_every" * (y != "cpu_seconds")
            raise ValueError(
                f"{y} is known only at the end of a run{hint}: choose an x, such as agent"
            )
        runs, time = comparison.curves, [unit]
    measures = [name for name in plotted if name in runs]
    points = comparison.labelled(with_intervals(runs, WHO + time, measures))
    points = points.assign(**_panels_and_lines(comparison, points, x, hue, kind))
    panels = [
        Panel(str(title), x, y or _default_y(rows, kind, comparison.metrics), some)
        for title, rows in points.groupby("_panel", sort=False)
        for some in _uncrowded(rows)
    ]
    if y is not None and points[y].isna().all():
        known = [name for name in measures if points[name].notna().any()]
        raise ValueError(f"{y} is unknown in these runs; y can be {', '.join(known)}")
    return draw(panels[:MAX_PANELS], kind, omitted=len(panels[MAX_PANELS:]))


def _evaluated(comparison: Comparison) -> pd.DataFrame:
    """The evaluations, at the steps that they were due: runs stop for them a little apart."""
    if (found := comparison.evaluations) is None:
        return pd.DataFrame()
    every = comparison.settings["eval_every"]
    steps = found["step"]
    found = found.assign(step=steps // every * every, greedy_return=found["return"])
    at_the_end = found.duplicated([*WHO, "seed", "step"])  # which was not due
    found.loc[at_the_end, "step"] = steps.groupby(found["step"]).transform("max")
    return found.drop(columns="return")


def _default_y(rows: pd.DataFrame, kind: Kind, metrics: list[str]) -> str:
    score = score_of(rows, metrics)
    return "recent_return" if score == "return_per_episode" and kind is Kind.CURVES else score


def _panels_and_lines(
    comparison: Comparison, points: pd.DataFrame, x: str, hue: str | None, kind: Kind
) -> dict[str, pd.Series]:
    """Each point's panel and line, named by whatever of its env, agent and size is not `x`."""
    used = {x, hue or x}
    frontier = kind is Kind.FRONTIER and hue != "agent"
    along = comparison.agents.swept() if frontier else []  # the numbers that a line runs through
    names = {
        "env": points["env"].map(comparison.envs.families(used)),
        "agent": points["agent"].map(comparison.agents.families({*used, *along})),
        "n_agents": "M = " + points["n_agents"].astype(str),
    }
    if "algorithm" in used:  # what is left of the agent is its swept numbers
        swept = [name for name in comparison.agents.swept() if name not in {*used, *along}]
        names["agent"] = _joined([_stated(points, name) for name in swept], points)
    if not sizes_vary(points):
        del names["n_agents"]
    names.pop(x, None)

    if hue is None:
        rivals = "agent" in names and names["agent"].nunique() > 1  # then a size is a panel
        wanted = ["agent"] if rivals else ["agent", "n_agents"]
        line = [names.pop(name) for name in wanted if name in names]
    else:
        line = [names.pop(hue) if hue in names else _stated(points, hue)]
    return {"_panel": _joined(list(names.values()), points), "_line": _joined(line, points)}


def _stated(points: pd.DataFrame, column: str) -> pd.Series:
    if column in ("algorithm", "n_agents"):
        return points[column].astype(str)

    def state(value: object) -> str:
        if pd.isna(value):
            return f"{column} not set"
        return f"{column} = {value:g}" if isinstance(value, float) else f"{column} = {value}"

    return points[column].map(state)


def _joined(parts: list[pd.Series], points: pd.DataFrame) -> pd.Series:
    texts = [", ".join(filter(None, each)) for each in zip(*parts, strict=True)]
    return pd.Series(texts or "", points.index)


def _uncrowded(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Split a panel that has more lines than styles, keeping each algorithm's lines together."""
    lines = rows.drop_duplicates("_line")
    if len(lines) <= len(STYLES):
        yield rows
        return
    lone = lines.groupby("algorithm")["_line"].transform("size") == 1
    for _, own in lines.groupby(lines["algorithm"].mask(lone, ""), sort=False):
        n_panels = 1 if len(own) <= len(STYLES) else math.ceil(len(own) / LINES_WHEN_CROWDED)
        for some in np.array_split(own["_line"].to_numpy(), n_panels):
            yield rows[rows["_line"].isin(some)]
