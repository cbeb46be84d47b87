"""Costly members run only where they pay, and none is missing where it would."""

import numpy as np
import pytest
from scipy.signal import lfilter

import neurodyn as nd
from neurodyn.forecasting import rational_map, rmse
from neurodyn.forecasting._cycles import _fit_periods, find_cycles
from neurodyn.forecasting._plan import nonlinearity


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def profile(n, period, seed=1):
    return np.resize(noise(period, seed=seed), n)


def has_networks(forecaster):
    return [each["nonlinear"] for each in forecaster.__getstate__()["series"]["channels"]]


LINEAR = {
    "autoregression": lambda n: lfilter([1], [1, -1.5, 0.8], noise(n)),
    "random walk": lambda n: noise(n).cumsum(),
    "rough season": lambda n: 3 * profile(n, 24) + lfilter([1], [1, -0.7], noise(n)),
    "errors that vary in size": lambda n: noise(n) * np.exp(np.sin(np.arange(n) / 40)),
}


@pytest.mark.parametrize("make", LINEAR.values(), ids=LINEAR)
def test_a_linear_series_gets_no_networks(make):
    forecaster = nd.Forecaster()
    forecaster.run(make(5000))
    assert has_networks(forecaster) == [False]
    assert forecaster.shares["networks"] == 0


def test_networks_that_are_given_a_rule_always_run():
    forecaster = nd.Forecaster(rule=nd.rules.Kalman())
    forecaster.run(noise(600))
    assert has_networks(forecaster) == [True]


def test_networks_come_when_the_series_turns_nonlinear_and_go_when_others_do_better():
    chaos, forecaster = rational_map(2000), nd.Forecaster()
    forecaster.run(chaos.std() * noise(10_000))
    trace = forecaster.trace(chaos)
    errors = [rmse(chaos[1400:], each[1400:]) for each in (trace.forecast, trace.linear)]
    assert errors[0] < errors[1] / 5
    forecaster.run(chaos.std() * (profile(18_000, 24) + 0.3 * noise(18_000, seed=2)))
    assert has_networks(forecaster) == [False]


def test_only_the_nonlinear_channel_gets_networks():
    leader = noise(1002)
    series = np.c_[leader[2:], abs(leader[:-2]) + 0.1 * noise(1000, seed=1)]
    forecaster = nd.Forecaster()
    assert rmse(series[500:998, 1], forecaster.run(series[:998])[500:, 1]) < 0.25  # a line gets 0.6
    assert has_networks(forecaster) == [False, True]
    assert rmse(series[998:, 1], forecaster.forecast(2)[:, 1]) < 0.3


def test_waking_networks_does_not_depend_on_chunks_or_saving(tmp_path):
    series = np.r_[noise(700), rational_map(500)]
    whole, pieces, results = nd.Forecaster(), nd.Forecaster(), []
    expected = whole.run(series)
    for chunk in np.split(series, 12):
        results.extend(pieces.run(chunk[:60]))
        nd.save(pieces, tmp_path / "saved.npz")
        pieces = nd.load(tmp_path / "saved.npz")
        for sample in chunk[60:].tolist():
            forecasts = pieces.predict(), pieces.forecast(3)[0]
            results.append(pieces.step(sample))
            np.testing.assert_allclose(forecasts, results[-1], atol=1e-12)
    assert has_networks(whole) == [True]
    np.testing.assert_array_equal(results, expected)
    np.testing.assert_array_equal(pieces.interval(40), whole.interval(40))


def test_a_season_that_begins_after_a_long_calm_is_found():
    forecaster = nd.Forecaster()
    forecaster.run(noise(20_000))
    forecaster.run(3 * profile(9000, 60) + noise(9000, seed=1))
    assert forecaster.seasons == [60]


def test_channels_that_only_share_a_season_do_not_lead_one_another():
    rows = np.array([3 * profile(1500, 24, seed) for seed in range(8)]).T + noise(1500, 8)
    rows[1:, 0] += noise(1500, 8)[:-1, 5]
    forecaster = nd.Forecaster()
    forecaster.run(rows)
    channels = forecaster.__getstate__()["series"]["channels"]
    assert [each["leaders"] for each in channels] == [(5,), *[()] * 7]


@pytest.mark.kernels
def test_a_season_is_found_with_its_shape():
    times, shape = np.arange(3, 63), np.array([3.0, -1.0, 0.0, 2.0, -5.0, 1.0])
    (cycle,) = find_cycles((shape[times % 6] + 0.1 * times + 0.1 * noise(60))[None], times, [], 30)
    assert (cycle.period, cycle.is_season) == (6, True)
    np.testing.assert_allclose(cycle.shape[0], shape, atol=0.15)


@pytest.mark.kernels
def test_the_search_fits_by_least_squares_even_with_rows_that_add_nothing():
    rows = noise(5, 43)
    rows[3] = rows[0] - 2 * rows[1]
    terms = np.vstack([np.ones(43), rows[:-1]])
    left = rows[-1] - np.linalg.lstsq(terms.T, rows[-1])[0] @ terms
    assert _fit_periods(rows, np.array([1]))[2] == pytest.approx(left @ left)


@pytest.mark.parametrize("curvature", [0, 1])
def test_only_errors_that_curve_with_the_past_are_evidence_of_nonlinearity(curvature):
    past = noise(2, 128)
    errors = noise(128, seed=1) + curvature * (past[0] ** 2 - 1)
    assert (nonlinearity(past, errors) > 1) == bool(curvature)
