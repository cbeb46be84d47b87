"""The default forecaster against the truth behind each series."""

import numpy as np
import pytest
from scipy.signal import lfilter

import neurodyn as nd
from neurodyn.forecasting import lagged, rational_map, rmse


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def wave(n, period):
    return np.sin(2 * np.pi * np.arange(n) / period + 1)


def profile(n, period):
    return np.resize(noise(period, seed=1), n)


def coverage(samples, lower, upper):
    return np.mean((lower <= samples) & (samples <= upper))


def test_the_laser_beats_the_published_kernel_filters(data):
    series = np.loadtxt(data("signals/santa_fe_laser.csv"), skiprows=1)
    forecast, lower, upper, *_ = (each[1000:] for each in nd.Forecaster().trace(series))
    assert 20 * np.log10(rmse(series[1000:], forecast)) <= 13.8
    assert 0.87 <= coverage(series[1000:], lower, upper) <= 0.93


def test_sunspots_match_recursive_least_squares(data):
    series = np.loadtxt(data("signals/sunspots_monthly.csv"), skiprows=1, delimiter=",")[:, 2]
    rls = nd.Learner(nd.models.Linear(10, bias=True), nd.rules.RLS(1.0)).run(*lagged(series, 10))
    forecast, lower, upper, *_ = (each[1000:] for each in nd.Forecaster().trace(series))
    assert 20 * np.log10(rmse(series[1000:], forecast) / rmse(series[1000:], rls[990:])) <= 0.1
    assert 0.87 <= coverage(series[1000:], lower, upper) <= 0.93


@pytest.mark.parametrize("steps", [noise(3000), np.random.default_rng(0).standard_t(3, 3000)])
def test_a_random_walk_stays_level_with_the_last_value(steps):
    walk = steps.cumsum()
    forecast, lower, upper, last_value, _ = (each[500:] for each in nd.Forecaster().trace(walk))
    np.testing.assert_array_equal(last_value, walk[499:-1])
    assert rmse(walk[500:], forecast) < 1.03 * rmse(walk[500:], last_value)
    assert 0.87 <= coverage(walk[500:], lower, upper) <= 0.93


def test_a_chaotic_map_is_far_beyond_the_linear_member():
    series = rational_map(2000)
    trace = nd.Forecaster().trace(series)
    assert (
        rmse(series[1000:], trace.forecast[1000:]) < rmse(series[1000:], trace.linear[1000:]) / 20
    )


MEANS = {
    "trend": (60, 20, lambda n: 0.5 * np.arange(n)),
    "short weekly": (56, 14, lambda n: 4 * profile(n, 7)),
    "monthly with trend": (120, 24, lambda n: 3 * profile(n, 12) + 0.2 * np.arange(n)),
    "fractional period": (200, 50, lambda n: 5 * wave(n, 17.3)),
    "yearly and weekly": (1500, 365, lambda n: 6 * wave(n, 365.25) + 2 * profile(n, 7)),
    "hourly with weekends": (
        1700,
        336,
        lambda n: 4 * profile(n, 24) + 5 * (np.arange(n) % 168 > 119),
    ),
    "regular spikes": (600, 100, lambda n: 30.0 * (np.arange(n) % 50 == 7)),
    "level shift": (400, 50, lambda n: 3 * wave(n, 12) + 40 * (np.arange(n) > 300)),
    "trend that turns": (150, 12, lambda n: 0.5 * abs(np.arange(n) - 90)),
    "after standing still": (900, 40, lambda n: 4 * wave(n, 20) * (np.arange(n) > 300)),
}


@pytest.mark.parametrize(("n", "horizon", "make_mean"), MEANS.values(), ids=MEANS)
def test_the_forecast_is_closer_to_the_mean_than_the_samples_are(n, horizon, make_mean):
    mean, forecaster = make_mean(n + horizon), nd.Forecaster()
    forecaster.run(mean[:n] + noise(n))
    assert rmse(mean[n:], forecaster.forecast(horizon)) < 0.9


def test_a_season_that_grows_with_the_level():
    mean = 100 * 1.01 ** np.arange(144) * (1 + 0.15 * profile(144, 12))
    forecaster = nd.Forecaster()
    forecaster.run(mean[:132] * (1 + 0.01 * noise(132)))
    assert forecaster.seasons == [12]
    np.testing.assert_allclose(forecaster.forecast(12), mean[132:], rtol=0.06)


@pytest.mark.parametrize("size", [30, 1e9])
def test_outliers_are_not_followed(size):
    mean = 4 * wave(1000, 24)
    series = mean + noise(1000)
    spikes = np.random.default_rng(1).choice(1000, 20, replace=False)
    series[spikes] += size
    forecaster = nd.Forecaster()
    assert np.median(abs(forecaster.run(series) - mean)[500:]) < 0.3
    assert rmse(4 * wave(1048, 24)[1000:], forecaster.forecast(48)) < 0.4


@pytest.mark.parametrize("seed", [1, 3, 4, 7])
def test_outliers_that_chance_to_line_up_make_no_season(seed):
    series, forecaster = 4 * wave(200, 24) + noise(200), nd.Forecaster()
    spikes = np.random.default_rng(seed).choice(1000, 20, replace=False)
    series[spikes[spikes < 200]] += 100
    forecaster.run(series)
    assert forecaster.seasons == [24]


def test_gaps_are_bridged():
    mean = 4 * wave(1000, 24) + 0.02 * np.arange(1000)
    series = np.where(noise(1000, seed=1) > 0.8, np.nan, mean + noise(1000))
    series[:5] = series[700:800] = np.nan
    assert rmse(mean[500:], nd.Forecaster().run(series)[500:]) < 0.5


def test_counts_stay_above_zero():
    forecaster = nd.Forecaster()
    forecaster.run(np.random.default_rng(0).poisson(0.2, 400))
    assert rmse(np.full(30, 0.2), forecaster.forecast(30)) < 0.06
    assert forecaster.interval(30).lower.min() == 0


@pytest.mark.parametrize("value", [0.0, -7.5, 1e300])
def test_a_constant_is_forecast_exactly(value):
    forecaster = nd.Forecaster()
    assert (forecaster.run(np.full(300, value))[1:] == value).all()
    assert (np.array([forecaster.forecast(5), *forecaster.interval(5)]) == value).all()


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_units_do_not_matter(scale):
    series = 5 + wave(150, 12) + 0.2 * noise(150)
    expected = nd.Forecaster().run(series)
    np.testing.assert_allclose(nd.Forecaster().run(scale * series) / scale, expected, rtol=1e-9)


def test_a_signal_that_becomes_a_billion_times_larger():
    series = (wave(1500, 20) + 0.05 * noise(1500)) * np.where(np.arange(1500) < 700, 1e-4, 1e5)
    assert rmse(series[1200:], nd.Forecaster().run(series)[1200:]) < 0.09 * 1e5


@pytest.mark.parametrize("n_channels", [2, 8])
def test_a_channel_that_leads_another_is_used(n_channels):
    series = noise(600, n_channels)
    series[2:, 0] = 1e3 * (series[:-2, -1] + 0.1 * series[2:, 0])
    forecaster = nd.Forecaster()
    assert rmse(series[400:598, 0], forecaster.run(series[:598])[400:, 0]) < 130
    assert rmse(series[598:, 0], forecaster.forecast(2)[:, 0]) < 300


def test_outside_inputs_drive_the_forecast():
    inputs = noise(450, seed=1)
    response = lfilter([1, 0.5], [1, -0.8], inputs)
    forecaster = nd.Forecaster()
    forecaster.run(response[:400] + 0.05 * noise(400), inputs[:400])
    assert rmse(response[400:], forecaster.forecast(50, inputs[400:])) < 0.08
    assert np.ptp(forecaster.interval(50, inputs[400:]), axis=0).max() < 0.5


@pytest.mark.parametrize("pole", [0.0, 0.8, 1.0])
def test_intervals_hold_at_longer_horizons(pole):
    series, forecaster, hits = lfilter([1], [1, -pole], noise(6000)), nd.Forecaster(), []
    forecaster.run(series[:1000])
    for samples in series[1000:].reshape(-1, 20):
        hits.append(coverage(samples, *forecaster.interval(20)))
        forecaster.run(samples)
    assert 0.87 <= np.mean(hits) <= 0.93


def test_steady_growth_is_carried_on():
    mean, forecaster = 10 * 1.04 ** np.arange(120), nd.Forecaster()
    forecaster.run(mean[:100] * np.exp(0.03 * noise(100)))
    np.testing.assert_allclose(forecaster.forecast(20), mean[100:], rtol=0.05)
    lower, upper = forecaster.interval(20)
    np.testing.assert_allclose(np.log(upper / lower), 2 * 1.645 * 0.03, rtol=0.5)


@pytest.mark.parametrize(("season", "n"), [(4, 12), (12, 24)])
def test_a_few_years_are_enough_to_find_a_season(season, n):
    mean, forecaster = 50 + 5 * profile(n + season, season), nd.Forecaster()
    forecaster.run(mean[:n] + 0.3 * noise(n))
    assert forecaster.seasons == [season]
    assert rmse(mean[n:], forecaster.forecast(season)) < 0.7


@pytest.mark.parametrize("factor", [-1, 1e-6])
def test_a_positive_series_that_collapses_explodes_no_member(factor):
    series = (10 + 2 * profile(220, 4) + 0.1 * noise(220)) * np.where(
        np.arange(220) < 200, 1, factor
    )
    forecaster = nd.Forecaster()
    assert abs(forecaster.run(series)).max() < 50
    assert abs(forecaster.forecast(24)).max() < 50


def test_intervals_follow_a_level_that_sets_the_size_of_the_errors():
    mean = np.exp(2 + 1.2 * wave(1500, 24))
    series = mean * np.exp(0.1 * noise(1500))
    trace = nd.Forecaster().trace(series)
    for part in [mean < 4, mean > 14]:
        part[:300] = False
        assert 0.85 <= coverage(series[part], trace.lower[part], trace.upper[part]) <= 0.95


def test_an_early_gap_leaves_the_intervals_narrow():
    series, forecaster = 3 * profile(72, 12) + 0.2 * noise(72), nd.Forecaster(season=12)
    series[12] = np.nan
    forecaster.run(series)
    assert np.ptp(forecaster.interval(12), axis=0).max() < 3


def test_the_largest_floats_do_not_overflow():
    series = np.tile([1.7e308, -1.7e308, 0.0], 20)
    np.testing.assert_allclose(nd.Forecaster().run(series)[-6:], series[-6:], atol=1e306)


def test_a_very_long_horizon_stays_bounded():
    forecaster = nd.Forecaster()
    forecaster.run(rational_map(500))
    assert abs(forecaster.forecast(20_000)).max() < 5


@pytest.mark.parametrize("season", [0, 12])
def test_a_slope_that_wanders_is_carried_on_undamped(season):
    ours, best = [], []
    for seed in range(10):
        slope = 0.5 * noise(174, seed=seed).cumsum()
        mean = slope.cumsum() + (8 * profile(174, season) if season else 0)
        forecaster = nd.Forecaster()
        forecaster.run(mean[:150] + noise(150, seed=99 + seed))
        ours.append(forecaster.forecast(24) - mean[150:])
        best.append((slope[149] - slope[150:]).cumsum())  # from knowing the state exactly
    assert np.linalg.norm(ours) < 1.3 * np.linalg.norm(best)
