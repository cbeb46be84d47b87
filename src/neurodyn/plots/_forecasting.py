"""A series with its forecast."""

from collections.abc import Sequence

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from neurodyn.plots.canvas import new_figure, plain

_MOST_PANELS = 6


def plot_forecast(
    times: ArrayLike,
    samples: ArrayLike,
    one_step: ArrayLike,
    future_times: ArrayLike,
    forecast: ArrayLike,
    interval: Sequence[ArrayLike],
    *,
    names: Sequence[str] = (),
    time_name: str = "sample",
    level: float = 0.9,
) -> Figure:
    """Plot the past, its one-step forecasts, and the future with its interval.

    Values are (rows,) or (rows, channels). Each of the first six channels gets a panel.
    """
    past, fitted, future, lower, upper = (
        np.column_stack([each]) for each in [samples, one_step, forecast, *interval]
    )
    times, future_times = np.asarray(times), np.asarray(future_times)
    figure, panels = new_figure(min(past.shape[1], _MOST_PANELS))
    for k, panel in enumerate(panels):
        panel.plot(times, past[:, k], ".-", color="0.2", lw=0.9, ms=2, label="measured")
        panel.plot(times, fitted[:, k], color="C1", lw=0.8, alpha=0.8, label="one step ahead")
        panel.plot(future_times, future[:, k], ".-", color="C0", ms=3, label="forecast")
        label = f"{100 * level:g}% interval"
        panel.fill_between(future_times, lower[:, k], upper[:, k], alpha=0.2, lw=0, label=label)
        panel.set_ylabel(plain(names[k]) if names else "")
    axis = panels[-1].xaxis
    axis.set_label_text(plain(time_name))
    if times.dtype.kind == "M":
        axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return figure
