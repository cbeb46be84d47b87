"""The look that all figures share, and saving them."""

import os
from pathlib import Path
from typing import Any

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from neurodyn.io import check_writable, replacing


def new_figure(rows: int = 1, columns: int = 1, *, share_x: bool = True) -> tuple[Figure, Any]:
    """Return a figure and a flat array of its panels, in reading order."""
    size = (8.0 if columns == 1 else 5.0 * columns, 1.2 + 2.4 * rows)
    figure = Figure(figsize=size, dpi=120, layout="constrained")
    panels = figure.subplots(rows, columns, sharex=share_x, squeeze=False).ravel()
    for panel in panels:
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def legend_below(figure: Figure, columns: int) -> None:
    """Put the legend of the first panel under the figure, where it hides no data."""
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        *entries, loc="outside lower center", ncols=columns, frameon=False, columnspacing=1.2
    )


def plain(text: object) -> str:
    """Return a user's name for a label, so that Matplotlib does not read it as a formula."""
    return str(text).replace("$", r"\$")


def check_figure_path(path: str | os.PathLike[str]) -> None:
    """Raise now if a figure could not be saved to `path` after long work."""
    if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path} is not a picture's name; end it with .png, .svg or .pdf.")
    check_writable(path)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Save `figure` in the format that the suffix of `path` names."""
    check_figure_path(path)
    with replacing(path) as draft:
        figure.savefig(draft)
