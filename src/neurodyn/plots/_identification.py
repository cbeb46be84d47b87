"""Figures of a fitted model: its simulation beside the data, and the tests of its residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neurodyn._checks import Array
from neurodyn.identification import Comparison, Residuals
from neurodyn.plots.canvas import new_figure, plain

_MEASURED, _MODEL, _LINEAR = "0.55", "C0", "C1"


def comparison_figure(comparison: Comparison) -> Figure:
    """Draw each output above its errors, so that a close fit can still be read."""
    measured, simulated, linear = comparison.measured, comparison.simulated, comparison.linear
    figure, panels = new_figure(2 * len(comparison.names))
    times = _times(len(measured), comparison.sample_time, panels[-1])
    curves = {"linear baseline": (linear, _LINEAR), "model": (simulated, _MODEL)}
    for output, (name, top, bottom) in enumerate(
        zip(comparison.names, panels[::2], panels[1::2], strict=True)
    ):
        dots = "." if np.isnan(measured[:, output]).any() else ""
        top.plot(
            times, measured[:, output], color=_MEASURED, marker=dots, ms=2, lw=2, label="measured"
        )
        top.plot(times, simulated[:, output], color=_MODEL, lw=0.9, label="model")
        for label, (signal, colour) in curves.items():
            if signal is not None:
                label = f"{label}, RMSE {comparison.rmse(signal)[output]:.3g}"
                errors = (measured - signal)[:, output]
                bottom.plot(times, errors, color=colour, marker=dots, ms=2, lw=0.8, label=label)
        top.set_ylabel(plain(name))
        bottom.set_ylabel("error")
        for panel in (top, bottom):
            panel.legend(
                loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0
            )
    return figure


def response_figure(outputs: Array, names: Sequence[str], sample_time: float | None) -> Figure:
    """Draw simulated outputs for which there are no measurements."""
    figure, panels = new_figure(len(names))
    times = _times(len(outputs), sample_time, panels[-1])
    for panel, name, signal in zip(panels, names, outputs.T, strict=True):
        panel.plot(times, signal, color=_MODEL, lw=0.9)
        panel.set_ylabel(plain(name))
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
        first.set_title(f"Residual of {plain(name)} with itself")
        first.set_ylabel("correlation (99% band)")
        for column, panel in enumerate(others):
            values = residuals.input_correlation[:, column, row]
            _correlations(
                panel, np.arange(-most, most + 1), values, residuals.input_band[column, row]
            )
            panel.set_title(f"Residual of {plain(name)} with {plain(inputs[column])}")
    return figure


def _correlations(panel: Any, lags: Array, values: Array, band: float) -> None:
    panel.axhspan(-band, band, color=_MODEL, alpha=0.15, lw=0)
    colours = np.where(np.abs(values) > band, "C3", _MODEL)
    panel.vlines(lags, 0, values, colors=list(colours), lw=1)
    panel.scatter(lags, values, c=list(colours), s=10)
    panel.set_xlabel("lag (samples)")


def _times(count: int, sample_time: float | None, panel: Any) -> Array:
    panel.set_xlabel("time since the first sample" if sample_time else "sample")
    return np.arange(count) * (sample_time or 1)
