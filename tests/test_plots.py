"""Figures stay readable on untidy data."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from neurodyn import plots
from neurodyn.identification import Comparison, StepResponse
from neurodyn.plots.zeroing import plot_path

TIMES = np.arange(200.0)
WAVE = 20 + np.sin(TIMES / 10)


def comparison(measured, simulated):
    signals = measured[:, None], simulated[:, None]
    return plots.comparison_figure(Comparison(("y",), None, 0, *signals, None))


def forecast(samples, one_step):
    future = np.full(5, 20.0)
    return plots.plot_forecast(
        TIMES, samples, one_step, 200 + TIMES[:5], future, [future - 1, future + 1]
    )


def marked(panel):
    lines = [line for line in panel.lines if line.get_label() == "off the scale"]
    return sorted(time for line in lines for time in line.get_xdata())


@pytest.mark.parametrize("draw", [comparison, forecast])
def test_error_codes_are_marked_and_do_not_flatten_the_curve(draw):
    samples = WAVE.copy()
    samples[[50, 120]] = -9999, 9999
    panel = draw(samples, WAVE).axes[0]
    assert marked(panel) == [50, 120]
    assert np.ptp(panel.get_ylim()) < 3


def test_a_peak_that_the_model_foresees_stays_in_view():
    pulse = 1e-3 * WAVE + 100 * (TIMES == 70)
    panel = comparison(pulse, pulse).axes[0]
    assert not marked(panel)
    assert panel.get_ylim()[1] > 100


def test_exact_zeros_do_not_stretch_the_residual_axis():
    residual = np.where(TIMES % 3, 1e-14, 0)
    path = SimpleNamespace(
        times=TIMES, X=WAVE[:, None], residual=residual, crossed=TIMES < 0, settling_time=0
    )
    top, bottom = plot_path(path).axes
    assert bottom.get_ylim()[0] > 1e-17
    assert top.get_legend_handles_labels()[1] == ["X[1]"]


def test_long_names_do_not_overlap():
    names = [f"Temperature at the outlet of reactor number {k} (°C)" for k in (1, 2)]
    values = np.ones((200, 2, 2))
    figure = plots.step_figure(StepResponse(TIMES, values, 0 * values), names, names)
    figure.draw_without_rendering()
    first, beside, below, _ = figure.axes
    for one, other in (first.title, beside.title), (first.yaxis.label, below.yaxis.label):
        assert not one.get_window_extent().overlaps(other.get_window_extent())


def test_a_sweep_has_whole_ticks_and_explains_an_empty_panel():
    results = pd.DataFrame({"settling_time": [np.inf] * 3})
    (panel,) = plots.plot_sweep(pd.Series([1, 2, 3], name="taps"), results, results[[]]).axes
    assert not (panel.get_xticks() % 1).any()
    assert [text.get_text() for text in panel.texts] == ["no finite values"]
