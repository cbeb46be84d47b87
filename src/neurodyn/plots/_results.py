"""Figures of results: a solution, a filter's progress, a model's nodes, a forecast, a sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn.plots.canvas import (
    label_panel,
    legend_above,
    legend_below,
    mark_off_scale,
    new_figure,
    plain,
)

_DEEPEST_DECIBELS = 160.0
_MOST_PANELS = 6
_PAST = {"color": "0.2", "lw": 0.9, "marker": ".", "ms": 2, "label": "measured"}
_ONE_STEP = {"color": "C1", "lw": 0.8, "alpha": 0.8, "label": "one step ahead"}

_MOST_NAMED_LINES = 20
_MOST_NAMED_TICKS = 40
_LOG_RANGE = 30.0
_MARKERS = "os^D"


def plot_solution(results: Mapping[str, Array], title: str) -> Figure:
    """Draw the entries of X, if it was formed, and the singular values that show its rank."""
    figure, panels = new_figure(1, 2 if "X" in results else 1, share_x=False)
    figure.suptitle(title)
    label = "singular value of X"
    if "X" in results:
        X = results["X"]
        if X.ndim > 2:
            X = X[(0,) * (X.ndim - 2)]
            figure.suptitle(f"{title}, first of the stack")
        real, largest = X.dtype.kind != "c", np.abs(X).max(initial=0) or 1.0
        image = panels[0].imshow(
            X if real else np.abs(X),
            cmap="RdBu_r" if real else "viridis",
            vmin=-largest if real else 0,
            vmax=largest,
            aspect="auto",
            extent=(0.5, X.shape[1] + 0.5, X.shape[0] + 0.5, 0.5),  # entries count from 1
        )
        figure.colorbar(image, label="X" if real else "|X|")
        panels[0].set(xlabel="column", ylabel="row")
        panels[0].grid(visible=False)
        panels[0].yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        values = np.linalg.svdvals(X)
    elif "Y" in results:
        values = np.linalg.svdvals(np.linalg.qr(results["Y"], mode="r") @ results["Z"])
    elif "Z" in results:
        values = np.linalg.svdvals(results["Z"]) ** 2
    else:
        values, label = results["hankel"], "Hankel singular value"
    values = values[values > 1e-16 * values.max(initial=0)]  # the rest are rounding errors
    panels[-1].semilogy(np.arange(1, len(values) + 1), values, ".-")
    panels[-1].set(xlabel="index", ylabel=label)
    for panel in panels:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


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
    legend_above(levels)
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
        expected = np.concatenate([lower[:, k], upper[:, k]])
        for values, style in (past[:, k], _PAST), (fitted[:, k], _ONE_STEP):
            wild = mark_off_scale(panel, times, values, expected)
            panel.plot(times, np.where(wild, np.nan, values), **style)
        panel.plot(future_times, future[:, k], ".-", color="C0", ms=3, label="forecast")
        label = f"{100 * level:g}% interval"
        panel.fill_between(future_times, lower[:, k], upper[:, k], alpha=0.2, lw=0, label=label)
        label_panel(panel, side=str(names[k]) if names else "")
    axis = panels[-1].xaxis
    axis.set_label_text(plain(time_name))
    if times.dtype.kind == "M":
        axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
    legend_below(figure, 5)
    return figure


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
        label_panel(panel, side=str(name))
        panel.set_yscale(_scale(values.dropna().to_numpy()))
        if values.isna().all():
            panel.set_yticks([])
            panel.text(0.5, 0.5, "no finite values", ha="center", transform=panel.transAxes)

    panels[-1].set_xlabel(plain(x.name))
    if numeric:
        panels[-1].set_xscale(_scale(places))
        if x.dtype.kind != "f" and _scale(places) == "linear":
            panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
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


def trajectory_figure(run: Any) -> Figure:
    """Draw an MPC's `Trajectory`: a panel for each output, and then one for each input."""
    figure, panels = new_figure(len(run.output_names) + len(run.input_names))
    for k, panel in enumerate(panels[: len(run.output_names)]):
        panel.step(run.times, run.reference[:, k], "k--", where="post", lw=1, label="reference")
        panel.plot(run.times, run.y[:, k], label="output")
    for k, panel in enumerate(panels[len(run.output_names) :]):
        panel.step(run.times, run.u[:, k], "C2", where="post")
    names, limits = run.output_names + run.input_names, np.hstack([run.y_limits, run.u_limits]).T
    for panel, name, pair in zip(panels, names, limits, strict=True):
        label_panel(panel, side=name)
        for count, limit in enumerate(pair[np.isfinite(pair)]):
            panel.axhline(limit, color="C3", ls=":", lw=1, label=None if count else "limit")
    panels[-1].set_xlabel("time")
    legend_below(figure, 3)
    return figure
