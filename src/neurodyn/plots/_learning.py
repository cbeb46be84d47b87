"""Figures of what is learnt from a stream: a filter's progress, a model's nodes, a forecast."""

from collections.abc import Sequence

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn.plots.canvas import new_figure, plain

_DEEPEST_DECIBELS = 160.0
_MOST_PANELS = 6


def learning_curve(
    times: Array,
    target_power: Array,
    error_power: Array,
    responses: dict[str, Array],
    time_label: str = "sample",
) -> Figure:
    """Draw the power of the target and of the error, their ratio, and the responses learnt."""
    figure, (levels, attenuation, taps) = new_figure(3, share_x=False)
    floor = max(np.nanmax(target_power, initial=0) * 10 ** (-_DEEPEST_DECIBELS / 10), 1e-300)
    target, error = (10 * np.log10(np.maximum(each, floor)) for each in (target_power, error_power))
    levels.plot(times, target, color="0.6", linewidth=1, label="desired signal")
    levels.plot(times, error, linewidth=1, label="residual")
    levels.set(ylabel="power (dB)", xlabel=time_label)
    levels.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    attenuation.plot(times, target - error, linewidth=1)
    attenuation.set(ylabel="attenuation (dB)", xlabel=time_label)
    attenuation.sharex(levels)
    for name, response in responses.items():
        marker = "." if len(response) <= 64 else None
        taps.plot(response, linewidth=0.8, marker=marker, label=plain(name))
    taps.set(ylabel="final response", xlabel="tap")
    if 1 < len(responses) <= 8:
        taps.legend(frameon=False)
    return figure


def node_worth(
    active: Sequence[tuple[str, float, float]], candidates: Sequence[tuple[str, float, float]]
) -> Figure:
    """Draw the worth of nodes, each given as its name, weight and worth."""
    figure, (panel,) = new_figure()
    figure.set_figheight(1.4 + 0.22 * (len(active) + len(candidates)))
    for nodes, colour, label in [(active, "C0", "active"), (candidates, "0.7", "best candidates")]:
        ranked = sorted(nodes, key=lambda node: -node[2])
        panel.barh(
            [node[0] for node in ranked], [node[2] for node in ranked], color=colour, label=label
        )
    if any(node[2] > 0 for node in [*active, *candidates]):
        panel.set_xscale("log")
    panel.invert_yaxis()
    panel.set_xlabel("rise in mean squared error without the node")
    panel.legend(frameon=False)
    return figure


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
