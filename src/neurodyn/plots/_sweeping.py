"""The figure of a sweep."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neurodyn._checks import Array
from neurodyn.plots.canvas import legend_below, new_figure, plain

_MOST_NAMED_LINES = 20
_MOST_NAMED_TICKS = 40
_LOG_RANGE = 30.0
_MARKERS = "os^D"


def plot_sweep(x: Any, results: Any, others: Any) -> Figure:
    """Draw each column of `results` against the series `x`, a line for each row of `others`.

    Rows that agree in `x` and `others` are repeats, drawn as a median and a band.
    """
    figure, panels = new_figure(results.shape[1])
    numeric = x.dtype.kind in "iuf" and bool(np.isfinite(x).all())
    codes, categories = x.factorize(use_na_sentinel=False)
    places = x.to_numpy(float) if numeric else codes.astype(float)
    lines: dict[str, list[int]] = {}
    for row, cells in enumerate(others.to_numpy(object)):
        lines.setdefault(", ".join(map(_label, others.columns, cells)), []).append(row)

    for panel, (name, column) in zip(panels, results.items(), strict=True):
        values = column.where(np.isfinite(column))
        for k, (label, rows) in enumerate(lines.items()):
            bands = values.iloc[rows].groupby(places[rows]).quantile(np.array([0.1, 0.5, 0.9]))
            low, middle, high = bands.to_numpy().reshape(-1, 3).T
            at, colour = np.unique(places[rows]), f"C{k % 10}"
            style = {"color": colour, "marker": _MARKERS[k // 10 % 4], "markersize": 4}
            if numeric:
                panel.fill_between(at, low, high, color=colour, alpha=0.18, linewidth=0)
            else:  # categories have no order, so they stand side by side, unjoined
                at = at + 0.5 * ((k + 0.5) / len(lines) - 0.5)
                panel.vlines(at, low, high, color=colour, alpha=0.5)
            panel.plot(at, middle, linewidth=1.2 * numeric, label=label, **style)
        panel.set(ylabel=plain(name), yscale=_scale(values.dropna().to_numpy()))

    panels[-1].set_xlabel(plain(x.name))
    if numeric:
        panels[-1].set_xscale(_scale(places))
    else:
        ticks = range(0, len(categories), -(-len(categories) // _MOST_NAMED_TICKS))
        names = [plain(categories[tick]) for tick in ticks]
        crowded = len(names) * max(map(len, names)) > 70
        panels[-1].set_xticks(ticks, names, **({"rotation": 40, "ha": "right"} if crowded else {}))
        panels[-1].set_xlim(-0.5, len(categories) - 0.5)
    if 1 < len(lines) <= _MOST_NAMED_LINES:
        legend_below(figure, max(1, min(4, 80 // (max(map(len, lines)) + 6))))
    return figure


def _label(name: str, value: object) -> str:
    name = name.lstrip("_")  # Matplotlib leaves such labels out of a legend
    return plain(f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}")


def _scale(values: Array) -> str:
    wide = len(values) and values.min() > 0 and values.max() > _LOG_RANGE * values.min()
    return "log" if wide else "linear"
