"""A comparison as a LaTeX table that needs no package: envs across, and agents down."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedgym.experiments.comparing.measures import TITLES, is_gain, readable, score_of, sizes_vary

ENVS_ACROSS = 3  # more would run off a page, and go in a block below
ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "–": "--"}
    | {"α": r"$\alpha$", "β": r"$\beta$", "γ": r"$\gamma$", "ε": r"$\epsilon$", "λ": r"$\lambda$"}
)


def latex(table: pd.DataFrame, metrics: Sequence[str] = ()) -> str:
    """Each env has its score and its messages. The best score at each team size is in bold."""
    who = ["agent", "n_agents"] if sizes_vary(table) else ["agent"]
    by_env = table.groupby("env", sort=False)
    blocks = {str(env): _columns(rows, who, metrics) for env, rows in by_env}
    envs, tabulars = list(blocks), []
    for start in range(0, len(envs), ENVS_ACROSS):
        shown = {env: blocks[env] for env in envs[start : start + ENVS_ACROSS]}
        tabulars.append(_tabular(shown, ["", "$M$"][: len(who)]))
    return "\n\\medskip\n\n".join(tabulars)


def _columns(rows: pd.DataFrame, who: list[str], metrics: Sequence[str]) -> pd.DataFrame:
    scores = [score_of(rows)]
    if rows["greedy_return"].notna().any() and "greedy_return" not in scores:
        scores.append("greedy_return")
    cells = readable(rows, [*scores, *metrics, "messages"]).map(_escaped)
    cells = cells.replace(r"^-(?=\d)", "$-$", regex=True)
    for score in (*scores, *(name for name in metrics if "error" in name)):  # less is better
        best = rows.groupby(rows["n_agents"] if "n_agents" in who else rows["env"])[score]
        won = rows[score] == best.transform("max" if is_gain(score) else "min")
        cells[score] = cells[score].mask(won, r"\textbf{" + cells[score] + "}")
    titles = {name: _escaped(TITLES.get(name, name).removeprefix("total ")) for name in cells}
    return cells.rename(columns=titles).set_axis(pd.MultiIndex.from_frame(rows[who]))


def _tabular(blocks: dict[str, pd.DataFrame], corner: list[str]) -> str:
    body = pd.concat(blocks, axis=1, sort=False).fillna("--")
    names = body.index.to_frame().map(_escaped)
    spans = [rf"\multicolumn{{{b.shape[1]}}}{{c}}{{{_escaped(e)}}}" for e, b in blocks.items()]
    lines = [
        r"\begin{tabular}{l" + "r" * (len(corner) - 1 + body.shape[1]) + "}",
        r"\hline",
        _row(*[""] * len(corner), *spans),
        _row(*corner, *body.columns.get_level_values(1)),
        r"\hline",
        *(_row(*cells) for cells in np.hstack([names, body])),
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _row(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(text: object) -> str:
    return str(text).translate(ESCAPES)
