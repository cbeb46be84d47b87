"""Figures of a fitted model: its simulation, the tests of its residuals, and its linearisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from neurodyn._checks import Array
from neurodyn.identification import (
    Comparison,
    FrequencyResponse,
    LearntTerm,
    Residuals,
    StepResponse,
)
from neurodyn.plots.canvas import label_panel, legend_above, mark_off_scale, new_figure, plain

_MEASURED, _MODEL, _LINEAR = "0.55", "C0", "C1"
_PHASE_SHOWN = 540

_Band = tuple[Array, Array, float] | None  # the bounds of an interval, and its level


def comparison_figure(comparison: Comparison, band: _Band = None) -> Figure:
    """Draw each output above its errors, so that a close fit can still be read."""
    measured, simulated, linear = comparison.measured, comparison.simulated, comparison.linear
    figure, panels = new_figure(2 * len(comparison.names))
    times = _times(len(measured), comparison.sample_time, panels[-1])
    curves = {"linear baseline": (linear, _LINEAR), "model": (simulated, _MODEL)}
    for output, (name, top, bottom) in enumerate(
        zip(comparison.names, panels[::2], panels[1::2], strict=True)
    ):
        wild = mark_off_scale(top, times, measured[:, output], simulated[:, output])
        shown = np.where(wild, np.nan, measured[:, output])
        dots = "." if np.isnan(measured[:, output]).any() else ""
        top.plot(times, shown, color=_MEASURED, marker=dots, ms=2, lw=2, label="measured")
        top.plot(times, simulated[:, output], color=_MODEL, lw=0.9, label="model")
        _interval(top, times, band, output)
        for label, (signal, colour) in curves.items():
            if signal is not None:
                label = f"{label}, RMSE {comparison.rmse(signal)[output]:.3g}"
                errors = shown - signal[:, output]
                if wild.any():
                    label += " with those off the scale"
                bottom.plot(times, errors, color=colour, marker=dots, ms=2, lw=0.8, label=label)
        label_panel(top, side=name)
        bottom.set_ylabel("error")
        for panel in (top, bottom):
            legend_above(panel)
    return figure


def response_figure(
    outputs: Array, names: Sequence[str], sample_time: float | None, band: _Band = None
) -> Figure:
    """Draw simulated outputs for which there are no measurements."""
    figure, panels = new_figure(len(names))
    times = _times(len(outputs), sample_time, panels[-1])
    for output, (panel, name) in enumerate(zip(panels, names, strict=True)):
        panel.plot(times, outputs[:, output], color=_MODEL, lw=0.9)
        _interval(panel, times, band, output)
        label_panel(panel, side=name)
    if band:
        legend_above(panels[0])
    return figure


def residual_figure(residuals: Residuals, inputs: Sequence[str], outputs: Sequence[str]) -> Figure:
    """Draw a row for each output: its residual's whiteness, then its correlation with inputs."""
    figure, panels = new_figure(len(outputs), 1 + len(inputs), share_x=False)
    most = len(residuals.autocorrelation) - 1
    for row, (name, (first, *others)) in enumerate(
        zip(outputs, panels.reshape(len(outputs), -1), strict=True)
    ):
        own = residuals.autocorrelation[1:, row]
        _correlations(first, np.arange(1, most + 1), own, residuals.whiteness_band[row])
        label_panel(first, side="correlation (99% band)", title=f"Residual of {name} with itself")
        for column, panel in enumerate(others):
            values = residuals.input_correlation[:, column, row]
            _correlations(
                panel, np.arange(-most, most + 1), values, residuals.input_band[column, row]
            )
            label_panel(panel, title=f"Residual of {name} with {inputs[column]}")
    return figure


def step_figure(response: StepResponse, inputs: Sequence[str], outputs: Sequence[str]) -> Figure:
    """Draw a row for each output, and a column for each input."""
    figure, panels = new_figure(len(outputs), len(inputs))
    for panel, (row, column) in zip(panels, np.ndindex(len(outputs), len(inputs)), strict=True):
        values, std = response.values[:, row, column], response.std[:, row, column]
        _curve(panel, response.times, values, 2 * std)
        title = "" if row else f"Unit step of {inputs[column]}"
        label_panel(panel, side=f"change of {outputs[row]}", title=title)
    for panel in panels[-len(inputs) :]:
        panel.set_xlabel("time")
    _name_band(figure, response.std)
    return figure


def bode_figure(
    response: FrequencyResponse, inputs: Sequence[str], outputs: Sequence[str]
) -> Figure:
    """Draw the magnitude above the phase for each output, and a column for each input."""
    figure, panels = new_figure(2 * len(outputs), len(inputs))
    grid = panels.reshape(len(outputs), 2, len(inputs))
    for row, column in np.ndindex(len(outputs), len(inputs)):
        magnitude, phase, magnitude_std, phase_std = (e[:, row, column] for e in response[1:])
        top, bottom = grid[row, :, column]
        decibels = 20 * np.log10(np.where(magnitude > 0, magnitude, np.nan))
        _curve(top, response.frequencies, decibels, 20 * np.log10(1 + 2 * magnitude_std))
        _curve(
            bottom, response.frequencies, np.degrees(phase), np.degrees(2 * phase_std).clip(0, 180)
        )
        # A dead time turns the phase without end, which would flatten the part that is of use.
        first = np.degrees(phase[0])
        if bottom.get_ylim()[0] < first - _PHASE_SHOWN:
            bottom.set_ylim(first - _PHASE_SHOWN, np.degrees(phase.max()) + 20)
        if 180 < np.ptp(bottom.get_ylim()) < 2 * _PHASE_SHOWN:
            bottom.yaxis.set_major_locator(MultipleLocator(90))
        label_panel(top, side="gain (dB)", title=f"{outputs[row]} from {inputs[column]}")
        bottom.set(xscale="log", ylabel="phase (°)")
    for panel in panels[-len(inputs) :]:
        panel.set_xlabel("frequency (radians per unit of time)")
    _name_band(figure, response.magnitude_std)
    return figure


def terms_figure(terms: Sequence[LearntTerm]) -> Figure:
    """Draw a row for each term: along each argument, with the others at mid-range."""
    width = max(len(each.arguments) for each in terms)
    figure, panels = new_figure(len(terms), width, share_x=False)
    for term, row in zip(terms, panels.reshape(len(terms), width), strict=True):
        for column, name in enumerate(term.arguments):
            point = list((term.low + term.high) / 2)
            point[column] = np.linspace(term.low[column], term.high[column], 200)
            _curve(row[column], point[column], term(*point), 2 * term.std(*point))
            row[column].set(xlabel=plain(name), title=plain(term.title))
        for panel in row[len(term.arguments) :]:
            panel.set_visible(False)
    _name_band(figure, np.ones(1))
    return figure


def _interval(panel: Any, times: Array, band: _Band, output: int) -> None:
    if band:
        low, high, label = band[0][:, output], band[1][:, output], f"{100 * band[2]:g}% interval"
        panel.fill_between(times, low, high, color=_MODEL, alpha=0.2, lw=0, label=label)


def _curve(panel: Any, x: Array, values: Array, half_width: Array) -> None:
    panel.fill_between(x, values - half_width, values + half_width, color=_MODEL, alpha=0.2, lw=0)
    panel.plot(x, values, color=_MODEL)


def _name_band(figure: Figure, std: Array) -> None:
    note = "Bands are two standard errors." if std.any() else "A single fit gives no band."
    figure.supxlabel(note, size="small", color=_MEASURED)


def _correlations(panel: Any, lags: Array, values: Array, band: float) -> None:
    panel.axhspan(-band, band, color=_MODEL, alpha=0.15, lw=0)
    colours = np.where(np.abs(values) > band, "C3", _MODEL)
    panel.vlines(lags, 0, values, colors=list(colours), lw=1)
    panel.scatter(lags, values, c=list(colours), s=10)
    panel.set_xlabel("lag (samples)")


def _times(count: int, sample_time: float | None, panel: Any) -> Array:
    panel.set_xlabel("time since the first sample" if sample_time else "sample")
    return np.arange(count) * (sample_time or 1)
