"""Panels of lines as a figure fit to print: lines differ without colour, and none hides another."""

import enum
import math
import textwrap
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from fedgym.core.types import Keywords
from fedgym.experiments.comparing.measures import TITLES, is_gain
from fedgym.experiments.figures import STYLES, panels

LEGEND: Keywords = {"frameon": False, "handlelength": 3.5}
MARKS_PER_CURVE = 5
DODGE_INCHES = 0.03  # between the points of neighbouring lines at one x
WIDE = 15  # a ratio of largest to smallest beyond which a scale is logarithmic


class Kind(enum.Enum):
    CURVES = "along a run"
    SWEEP = "against a setting"
    FRONTIER = "against a cost"


class Panel(NamedTuple):
    title: str
    x: str
    y: str
    points: pd.DataFrame  # with a column `_line`


def draw(shown: list[Panel], kind: Kind, omitted: int) -> Figure:
    """One legend serves all panels if the styles suffice. Otherwise each panel has its own."""
    names = list(dict.fromkeys(name for panel in shown for name in panel.points["_line"]))
    shared = len(names) <= len(STYLES)
    columns = 2 if len(shown) == 4 else min(len(shown), 3)
    rows = math.ceil(len(shown) / columns)
    figure, axes = panels(columns, rows, size=(4.6, 3.4 if shared else 4.8))
    for spare in axes[len(shown) :]:
        spare.remove()
    for panel, own in zip(shown, axes, strict=False):
        lines = names if shared else list(panel.points["_line"].unique())
        alike = pd.concat([other.points for other in shown if other.title == panel.title])
        _draw_panel(own, panel, lines, kind)
        _choose_scales(own, panel._replace(points=alike), kind)
        if not shared:
            below: Keywords = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2)}
            handles, labels = _legend(lines)
            own.legend(handles, labels, **below, **LEGEND, fontsize="small")
    if shared and any(names):
        fit = columns * 60 // (max(map(len, names)) + 10)
        figure.legend(*_legend(names), loc="outside lower center", ncols=max(1, fit), **LEGEND)
    if omitted:
        figure.suptitle(f"{omitted:,} more panels are left out")
    return figure


def _draw_panel(axes: Axes, panel: Panel, lines: list[str], kind: Kind) -> None:
    x, y, points = panel[1:]
    if kind is Kind.SWEEP and not _is_numeric(points[x]):
        places = {value: place for place, value in enumerate(points[x].fillna("not set").unique())}
        slant: Keywords = {"rotation": 30, "ha": "right"} if len(places) > 2 else {}
        axes.set_xticks(range(len(places)), [_plain(value) for value in places], **slant)
        axes.set_xlim(-0.5, len(places) - 0.5)
        points = points.assign(**{x: points[x].fillna("not set").map(places)})
    for name, rows in points.groupby("_line", sort=False):
        place = lines.index(name)
        style, rows = STYLES[place] | {"label": _plain(name)}, rows.sort_values(x, kind="stable")
        if kind is Kind.CURVES:
            _curve(axes, rows, x, y, style, offset=(place + 0.5) / len(lines))
        elif kind is Kind.FRONTIER:
            _frontier(axes, rows, x, y, style)
        else:
            joined = style if _is_numeric(panel.points[x]) else style | {"linestyle": ""}
            _sweep(axes, rows, x, y, joined, shift=place - (len(lines) - 1) / 2)
    title = "\n".join(textwrap.wrap(_plain(panel.title), 48))
    axes.set(title=title, xlabel=_plain(TITLES.get(x, x)), ylabel=_plain(TITLES.get(y, y)))


def _curve(axes: Axes, rows: pd.DataFrame, x: str, y: str, style: Keywords, offset: float) -> None:
    """Each curve has its marks at other places, so that one under another still shows."""
    mean, half = rows[y], rows[f"{y}_ci"].fillna(0)
    axes.fill_between(rows[x], mean - half, mean + half, color=style["color"], alpha=0.12, lw=0)
    gap = max(1, len(rows) // MARKS_PER_CURVE)
    axes.plot(rows[x], mean, markevery=(int(offset * gap), gap), **style)


def _sweep(axes: Axes, rows: pd.DataFrame, x: str, y: str, style: Keywords, shift: float) -> None:
    """An agent that lacks the setting is drawn as a horizontal line, for reference."""
    for level in rows.loc[rows[x].isna(), y].dropna():
        axes.axhline(level, **style | {"markevery": 1, "linewidth": 1})
    rows = rows[np.isfinite(rows[x].astype(float))]
    bars = axes.errorbar(rows[x].astype(float), rows[y], rows[f"{y}_ci"].fillna(0), **style)
    dodge = ScaledTranslation(shift * DODGE_INCHES, 0, axes.figure.dpi_scale_trans)
    for part in bars.get_children():
        part.set_transform(axes.transData + dodge)


def _frontier(axes: Axes, rows: pd.DataFrame, x: str, y: str, style: Keywords) -> None:
    """Every point is marked. The line joins those that no cheaper one beats."""
    loss = -rows[y] if is_gain(y) else rows[y]
    best = rows[loss == loss.cummin()]
    line: Keywords = style | {"marker": "", "label": None}
    marks: Keywords = style | {"linestyle": "", "elinewidth": 0.6}
    axes.plot(best[x], best[y], **line)
    halves = rows[f"{y}_ci"].fillna(0), rows[f"{x}_ci"].fillna(0)
    axes.errorbar(rows[x], rows[y], *halves, **marks)


def _choose_scales(axes: Axes, panel: Panel, kind: Kind) -> None:
    """Logarithmic where a linear scale would hide the best, and alike for panels of one title."""
    _, x, y, points = panel
    ends = points.drop_duplicates("_line", keep="last") if kind is Kind.CURVES else points
    if not is_gain(y) and _is_wide(ends[y]):
        low, top = ends[y][ends[y] > 0].min(), (ends[y] + ends[f"{y}_ci"].fillna(0)).max()
        if kind is Kind.CURVES or ends[y].min() > 0:
            axes.set(yscale="log", ylim=(low / (10 if kind is Kind.CURVES else 2), 1.3 * top))
            _label_few(axes.yaxis)
        else:
            axes.set_yscale("symlog", linthresh=low, linscale=0.5)
    elif points[y].notna().any():
        half = points[f"{y}_ci"].fillna(0)
        span = (points[y] - half).min(), (points[y] + half).max()
        axes.update_datalim([(0, end) for end in span], updatex=False)
        axes.autoscale_view(scalex=False)
        if not is_gain(y) and points[y].min() >= 0:
            axes.set_ylim(bottom=max(axes.get_ylim()[0], -0.03 * span[1]))
    if (kind is Kind.CURVES and not _is_wide(ends[x])) or not _is_numeric(points[x]):
        return
    values = points[x][np.isfinite(points[x].astype(float))].astype(float)
    if _is_wide(values):
        low = values[values > 0].min()
        if values.min() > 0:
            axes.set(xscale="log", xlim=(low / 1.6, 1.6 * values.max()))
            _label_few(axes.xaxis)
        else:
            low = 10 ** math.floor(math.log10(low))
            axes.set_xscale("symlog", linthresh=low, linscale=0.5)
            axes.set_xlim(-0.2 * low, 1.6 * values.max())
    if kind is Kind.SWEEP and values.nunique() <= 8:
        axes.set_xticks(values.unique(), [f"{value:g}" for value in values.unique()])
        axes.xaxis.set_minor_locator(ticker.NullLocator())


def _label_few(axis: Axis) -> None:
    """On a short logarithmic axis, 1, 3, 10, 30 and so on. Matplotlib's own labels overprint."""
    axis.set_minor_formatter(ticker.NullFormatter())
    low, high = axis.get_view_interval()
    if high < 300 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _is_wide(values: pd.Series) -> bool:
    return values.min() >= 0 and values.max() > WIDE * values[values > 0].min()


def _legend(names: list[str]) -> tuple[list[Line2D], list[str]]:
    handles = [Line2D([], [], **style) for style in STYLES[: len(names)]]
    return handles, [f" {_plain(name)}" for name in names]  # a leading "_" would hide a label


def _plain(label: object) -> str:
    return str(label).replace("$", r"\$")
