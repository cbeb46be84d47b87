"""The look that all figures share, and saving them."""

import os
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from neurodyn._checks import Array
from neurodyn.io import check_writable, replacing

_SIDE_LETTERS, _TITLE_LETTERS = 26, 44  # what fits along a panel's height and its width
_OFF_SCALE = 10.0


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
    """Put one legend for all the panels under the figure, where it hides no data."""
    entries = _entries(figure.axes)
    figure.legend(
        entries.values(),
        entries,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        columnspacing=1.2,
    )


def legend_above(panel: Any) -> None:
    """Put a panel's legend on its top edge."""
    entries = _entries([panel])
    place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    panel.legend(entries.values(), entries, ncols=4, frameon=False, **place)


def _entries(panels: Any) -> dict[str, Any]:
    pairs = (zip(*panel.get_legend_handles_labels(), strict=True) for panel in panels)
    return {label: handle for each in pairs for handle, label in each}


def plain(text: object) -> str:
    """Return a user's name for a label, so that Matplotlib does not read it as a formula."""
    return str(text).replace("$", r"\$")


def label_panel(panel: Any, *, side: str = "", title: str = "") -> None:
    """Name the vertical axis and the panel, in lines short enough to clear their neighbours."""
    panel.set_ylabel(plain(textwrap.fill(side, _SIDE_LETTERS)))
    panel.set_title(plain(textwrap.fill(title, _TITLE_LETTERS)))


def mark_off_scale(panel: Any, times: Array, values: Array, expected: Array) -> Array:
    """Mark at the panel's edge the values that would flatten all the rest, and return where.

    They are those, such as error codes, that lie far beyond both the bulk and what is `expected`.
    """
    known = values[np.isfinite(values)]
    usual = np.concatenate([np.quantile(known, [0.1, 0.9]) if len(known) else [], expected])
    usual = usual[np.isfinite(usual)]
    if not len(usual) or not (margin := _OFF_SCALE * np.ptp(usual)):
        return np.zeros(len(values), bool)
    below, above = values < usual.min() - margin, values > usual.max() + margin
    for rows, height, marker in (below, 0.03, "v"), (above, 0.97, "^"):
        if rows.any():
            style = {
                "color": "C3",
                "label": "off the scale",
                "transform": panel.get_xaxis_transform(),
            }
            panel.plot(times[rows], np.full(rows.sum(), height), marker, **style)
    return below | above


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
