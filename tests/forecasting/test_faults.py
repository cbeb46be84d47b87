"""Faults that end, changes that last, rare demand, and inputs that bend or fail."""

import numpy as np
import pytest
from scipy.signal import lfilter

import neurodyn as nd
from neurodyn.forecasting import rational_map, rmse
from tests.forecasting.test_accuracy import coverage, noise, profile, wave

SERIES = {
    "season": lambda n: 50 + 4 * profile(n, 24) + lfilter([1], [1, -0.6], noise(n)),
    "resonance": lambda n: lfilter([1], [1, -1.5, 0.8], noise(n)),
    "chaos": lambda n: rational_map(n) + 0.02 * noise(n),
}
# Each turns the 500 samples that it is given into faulty ones.
FAULTS = {
    "error codes": lambda y: np.r_[y[:-20], np.full(20, -9999.0)],
    "stuck": lambda y: np.full(500, y[0]),
    "zeros": lambda y: 0 * y,
    "faint noise": lambda y: 1e-6 * noise(500, seed=3),
    "missing": lambda y: np.nan * y,
    "spikes": lambda y: y + 1e6 * noise(500, seed=3) * (noise(500, seed=4) > 1.7),
    "a burst of spikes": lambda y: np.r_[y[:-20], 1e4 * noise(20, seed=3)],
    "a level shift": lambda y: y + 1000,
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
@pytest.mark.parametrize("make", SERIES.values(), ids=SERIES)
def test_errors_and_intervals_return_to_what_they_were_after_a_fault(make, fault):
    clean = make(3400)
    spoilt, late = np.r_[clean[:1700], fault(clean[1700:2200]), clean[2200:]], slice(2400, None)
    before, after = (nd.Forecaster().trace(each) for each in (clean, spoilt))
    assert rmse(clean[late], after.forecast[late]) < 1.15 * rmse(clean[late], before.forecast[late])
    widths = [np.mean((each.upper - each.lower)[late]) for each in (before, after)]
    assert widths[1] < 1.5 * widths[0]


@pytest.mark.parametrize("name", ["error codes", "stuck", "spikes", "a level shift"])
def test_a_users_model_recovers_too(name):
    clean = SERIES["resonance"](3400)
    spoilt = np.r_[clean[:1700], FAULTS[name](clean[1700:2200]), clean[2200:]]
    forecast = nd.Forecaster(nd.models.Linear(4, bias=True)).run(spoilt)
    assert rmse(clean[2400:], forecast[2400:]) < 1.2


@pytest.mark.parametrize("name", ["error codes", "stuck", "spikes"])
def test_a_faulty_input_does_no_lasting_harm(name):
    inputs = noise(3400, seed=1)
    series = 10 + 5 * inputs + noise(3400)
    spoilt = np.r_[inputs[:1700], FAULTS[name](inputs[1700:2200]), inputs[2200:]]
    assert rmse(series[2400:], nd.Forecaster().run(series, spoilt)[2400:]) < 1.1


@pytest.mark.parametrize("position", [0, 1, 3, 8])
def test_an_outlier_among_the_first_samples_is_forgotten(position):
    series, forecaster = 20 + noise(60), nd.Forecaster()
    series[position] = 1e9
    forecaster.run(series)
    assert rmse(np.full(10, 20), forecaster.forecast(10)) < 1
    assert np.ptp(forecaster.interval(10), axis=0).max() < 8


@pytest.mark.parametrize(("season", "closed"), [(7, 1), (168, 24)])
@pytest.mark.parametrize("weeks", [5, 52])
def test_a_shop_that_closes_on_sundays(season, closed, weeks):
    times = np.arange((20 + weeks + 1) * season)
    is_closed = (times % season >= season - closed) & (times >= 20 * season)
    mean = np.where(is_closed, 0, 60 + 8 * profile(len(times), season))
    forecaster = nd.Forecaster()
    forecaster.run((mean + 2 * noise(len(times)) * ~is_closed)[:-season])
    assert abs(forecaster.forecast(season) - mean[-season:]).max() < 6


def test_rare_demand_is_forecast_at_its_mean():
    totals, means = [], []
    for seed in range(20):
        random, forecaster = np.random.default_rng(seed), nd.Forecaster()
        demand = (random.random(400) < 0.05) * (1.0 + random.poisson(9, 400))
        forecaster.run(demand)
        means.append(28 * demand.mean())
        totals.append(forecaster.forecast(28).sum())
    assert sum(14 / 3 < total < 14 * 3 for total in totals) >= 18
    assert np.mean(totals) == pytest.approx(np.mean(means), rel=0.2)


def test_a_last_spike_is_taken_as_stray_until_such_jumps_have_proved_to_last():
    series = 20 + noise(200)
    for level, steps in [(20, 0), (200, 100 * (np.arange(200) // 40 % 2))]:
        forecaster = nd.Forecaster()
        forecaster.run(np.r_[series + steps, 200])
        lower, upper = forecaster.interval(12)
        assert ((lower < level) & (level < upper) & (upper - lower < 15)).all()


def test_a_shift_that_ends_is_left_at_its_first_sample():
    series, forecaster = 20 + noise(100), nd.Forecaster()
    series[[30, 50, 70, 97, 98]] += [-30, 25, 40, 30, 50]
    forecaster.run(series)
    assert rmse(np.full(10, 20), forecaster.forecast(10)) < 2


def test_intervals_allow_for_how_little_eight_samples_show():
    held = []
    for seed in range(200):
        series, forecaster = (
            50 * np.exp(np.cumsum(0.5 + 0.2 * noise(14, seed=seed))),
            nd.Forecaster(),
        )
        forecaster.run(series[:8])
        held.append(coverage(series[8:], *forecaster.interval(6)))
    assert 0.85 <= np.mean(held) <= 0.97


def test_a_huge_spike_hides_no_later_ones():
    series, spikes = noise(1000), [500, 510, 530, 560, 600, 650, 700]
    series[spikes] += [900, *[20] * 6]
    forecaster = nd.Forecaster()
    trace = forecaster.trace(series, level=0.999)
    assert (series > trace.upper)[spikes].all()
    assert list(np.flatnonzero(trace.anomaly[50:] > 6) + 50) == spikes
    assert np.sqrt(np.mean(trace.anomaly[100:500] ** 2)) == pytest.approx(1, abs=0.15)
    forecaster.step(-10.0)
    assert forecaster.anomaly == pytest.approx(10, rel=0.3)


def test_a_load_that_is_v_shaped_in_the_temperature():
    temperature = 15 + 8 * wave(830, 365) + lfilter([2], [1, -0.7], noise(830, seed=1))
    mean = 100 + 2 * abs(temperature - 16) + 4 * profile(830, 7)
    load, forecaster = mean + 3 * noise(830), nd.Forecaster()
    assert rmse(load[400:800], forecaster.run(load[:800], temperature[:800])[400:]) < 3.3
    assert rmse(mean[800:], forecaster.forecast(30, temperature[800:])) < 1.3


def test_an_input_of_mere_rounding_errors_does_no_harm():
    inputs, series = np.sin(np.pi * np.arange(1050)), 10 + 2 * profile(1050, 2) + noise(1050)
    forecaster = nd.Forecaster()
    assert rmse(series[100:1000], forecaster.run(series[:1000], inputs[:1000])[100:]) < 1.1
    assert rmse(series[1000:], forecaster.forecast(50, inputs[1000:])) < 1.25


def test_several_declared_seasons():
    mean, forecaster = 3 * profile(700, 7) + 3 * profile(700, 30), nd.Forecaster(season=[30, 7])
    forecaster.run(mean[:400] + noise(400))
    assert forecaster.seasons == [30]
    assert rmse(mean[400:], forecaster.forecast(300)) < 0.5


def test_a_long_season_keeps_what_it_learnt_before_the_window():
    mean, forecaster = profile(45_000, 1500), nd.Forecaster()
    forecaster.run(mean[:43_500] + noise(43_500))
    assert rmse(mean[43_500:], forecaster.forecast(1500)) < 0.32  # the window alone would give 0.39


def test_intervals_allow_for_effects_that_were_fitted_to_few_samples():
    held = []
    for seed in range(60):
        inputs, forecaster = noise(164, 3, seed=seed), nd.Forecaster()
        series = inputs @ [10, -2, 1] + 0.3 * noise(164, seed=100 + seed).cumsum()
        series += noise(164, seed=200 + seed)
        forecaster.run(series[:150], inputs[:150])
        held.append(coverage(series[150:], *forecaster.interval(14, inputs[150:])))
    assert 0.86 <= np.mean(held) <= 0.94
