"""A comparison as CSV, LaTeX and figures. Users' labels stay text in each."""

import io
import itertools
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgym.core.files import write_atomically
from fedgym.experiments.comparing.comparison import WHO, Comparison, readable, with_intervals
from fedgym.experiments.figures import COLOURS, panels

MAX_PANELS = 48
LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "–": "--"}
)


def write_report(comparison: Comparison, folder: Path) -> None:
    tables = {"summary": comparison.table, "runs": comparison.runs, "curves": comparison.curves}
    for name, table in (tables | {"sites": comparison.sites}).items():
        if table is not None:
            write_atomically(folder / f"{name}.csv", _csv(table).encode())
    write_atomically(folder / "table.tex", _latex(comparison.table).encode())
    if len(comparison.runs):
        for name, figure in _figures(comparison).items():
            for suffix in ("png", "pdf"):
                with matplotlib.rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
                    figure.savefig(content := io.BytesIO(), format=suffix, bbox_inches="tight")
                write_atomically(folder / f"{name}.{suffix}", content.getvalue())


def _csv(table: pd.DataFrame) -> str:
    """An apostrophe keeps a spreadsheet from taking a label for a formula."""
    labels = [name for name in (*WHO, "site") if name in table]
    guarded = {
        c: table[c].astype(str).str.replace(r"^(\s*[-=+@])", r"'\1", regex=True) for c in labels
    }
    return table.assign(**guarded).to_csv(index=False)


def _latex(table: pd.DataFrame) -> str:
    text = readable(table).rename(columns={"cpu_seconds": "CPU seconds"})
    head, *rows = (
        " & ".join(str(cell).translate(LATEX) for cell in row) + r" \\"
        for row in [text.columns, *text.to_numpy()]
    )
    begin = r"\begin{tabular}{ll" + "r" * (text.shape[1] - 2) + "}"
    return "\n".join([begin, r"\hline", head, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def _figures(comparison: Comparison) -> dict[str, Figure]:
    unit, table = comparison.unit, comparison.table
    curves = with_intervals(comparison.curves, [*WHO, unit], ["regret", "return", "messages"])
    envs, agents = table["env"].unique()[:MAX_PANELS], table["agent"].unique()
    looks = itertools.cycle(itertools.product(zip(["-", "--", ":"], "os^", strict=True), COLOURS))
    styles = {a: (colour, *marks) for a, (marks, colour) in zip(agents, looks, strict=False)}
    figures = {}
    for name in ("regret", "messages", "tradeoff"):
        columns = min(len(envs), 3)
        figures[name], axes = panels(columns, -(-len(envs) // columns), size=(4.6, 3.4))
        handles: dict = {}  # a legend takes error bars too, which matplotlib's types deny
        for env, panel in itertools.zip_longest(envs, axes):
            if env is None:
                panel.remove()
                continue
            known = table["regret"][table["env"] == env].notna().any()
            y = "messages" if name == "messages" else "regret" if known else "return"
            for agent, rows in curves[curves["env"] == env].groupby("agent", sort=False):
                draw = _point if name == "tradeoff" else _line
                handles[agent] = draw(panel, rows, unit, y, *styles[agent])
            panel.set(title=_plain(env), ylabel=y if y == "messages" else f"total {y}")
            panel.set_xlabel("messages" if name == "tradeoff" else unit)
            _choose_scales(panel, table[table["env"] == env], y, name == "tradeoff")
        labels = [f" {_plain(agent)}" for agent in handles]  # a leading "_" would hide a label
        ncols = max(1, min(len(labels), columns * 55 // (max(map(len, labels)) + 8)))
        figures[name].legend(
            handles.values(), labels, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=ncols,
            frameon=False,
        )  # fmt: skip
    return figures


def _line(
    panel: Axes, rows: pd.DataFrame, x: str, y: str, colour: str, dashes: str, _: str
) -> Line2D:
    mean, half = rows[y], rows[f"{y}_ci"].fillna(0)
    panel.fill_between(rows[x], mean - half, mean + half, color=colour, alpha=0.15, linewidth=0)
    return panel.plot(rows[x], mean, color=colour, linestyle=dashes)[0]


def _point(
    panel: Axes, rows: pd.DataFrame, _: str, y: str, colour: str, __: str, mark: str
) -> ErrorbarContainer:
    end = rows.iloc[-1]
    yerr, xerr = np.nan_to_num([end[f"{y}_ci"], end["messages_ci"]])
    return panel.errorbar(end["messages"], end[y], yerr, xerr, color=colour, fmt=mark, capsize=2)


def _choose_scales(panel: Axes, totals: pd.DataFrame, y: str, against_messages: bool) -> None:
    """A log scale where totals differ so much that a linear one would hide the best."""
    positive = totals[y][totals[y] > 0]
    if y != "return" and positive.max() > 20 * positive.min():
        panel.set_yscale("log")
        panel.set_ylim(positive.min() / (2 if against_messages else 10), 1.5 * positive.max())
    if against_messages and totals["messages"].max() > 0:
        panel.set_xscale("symlog", linthresh=10, linscale=0.5)
        panel.set_xlim(-2, 2 * totals["messages"].max())


def _plain(label: str) -> str:
    return label.replace("$", r"\$")
