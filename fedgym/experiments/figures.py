"""One look for every figure."""

import io

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedgym.core.files import PathLike, as_path, write_atomically
from fedgym.core.types import Keywords

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
DASHES = ("-", "--", "-.", ":", (0, (7, 2)), (0, (3, 1, 1, 1, 1, 1)), (0, (2, 2)), (0, (1, 3)))
STYLES: list[Keywords] = [
    {"color": colour, "linestyle": dashes, "marker": marker, "markerfacecolor": "none"}
    for colour, dashes, marker in zip(COLOURS, DASHES, "os^DvP<X", strict=True)
]


def panels(
    columns: int = 1, rows: int = 1, size: tuple[float, float] = (4.2, 3.2)
) -> tuple[Figure, list[Axes]]:
    """A figure and its flat list of axes, each `size` inches. It needs no display."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), dpi=150, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for each in axes:
        each.set_prop_cycle(color=COLOURS)
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25, linewidth=0.6)
    return figure, axes


def save_figure(figure: Figure, path: PathLike) -> None:
    """In the format that its name ends with."""
    content, ending = io.BytesIO(), as_path(path).suffix.removeprefix(".") or "png"
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
        figure.savefig(content, format=ending, bbox_inches="tight")
    write_atomically(path, content.getvalue())
