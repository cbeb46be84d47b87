"""Predictions and intervals of a heater: two lags and a dead time, under white noise."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import cont2discrete, lfilter

import neurodyn as nd
from tests.identification.lags import model_of_lags

U = np.repeat([0.0, 50, 20, 80, 40], [60, 600, 600, 600, 540])
SAMPLES = np.arange(len(U))


def heater(u):
    (numerator,), denominator, _ = cont2discrete(([0.7], np.convolve([140, 1], [20, 1])), 1.0)
    return 21 + lfilter(np.r_[np.zeros(12), numerator], denominator, u)


def measured(seed, u=U):
    return heater(u) + 0.1 * np.random.default_rng(seed).standard_normal(len(u))


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.fixture(scope="module")
def model():
    return nd.identify(U, measured(0), workers=1)


@pytest.mark.parametrize("horizon", [1, 10, 100])
def test_an_exact_model_predicts_as_well_as_it_simulates(model, horizon):
    y = measured(1)
    assert rms(model.predict(U, y, horizon) - y) < 1.015 * rms(model.simulate(U) - y)


def test_its_errors_are_white(model):
    residuals = model.residuals(U, measured(1), lags=100)
    assert np.mean(np.abs(residuals.autocorrelation[1:]) > residuals.whiteness_band) < 0.05


@pytest.mark.parametrize(("begins", "last"), [(0, 200), (0, 700), (700, 1200)])
def test_a_steady_offset_holds_into_the_future(model, begins, last):
    y = np.where(last > SAMPLES, measured(1) + 2 * (begins <= SAMPLES), np.nan)
    assert model.predict(U, y)[last:] == pytest.approx(heater(U)[last:] + 2, abs=0.15)


def test_it_holds_for_a_network_too(duffing_model, duffing_test):
    u, y = duffing_test
    offset = np.where(np.arange(len(u)) < 300, 0.05, np.nan)
    assert duffing_model.predict(u, y + offset)[-50:] == pytest.approx(y[-50:] + 0.05, abs=0.015)


@pytest.mark.parametrize("every", [1, 10])
def test_a_start_far_from_rest_is_soon_mended_without_looking_ahead(model, every):
    u, y = U[700:], np.where(SAMPLES % every, np.nan, measured(1))[700:]
    predicted = model.predict(u, y)
    assert rms((predicted - heater(U)[700:])[60:]) < 0.06
    assert model.predict(u[:35], y[:35]) == pytest.approx(predicted[:35])


def test_a_wrong_start_is_not_taken_for_an_offset_of_a_network(duffing_model, duffing_test):
    u, y = duffing_test
    errors = [duffing_model.predict(u[k:], y[k:], 5) - y[k:] for k in (100, 150, 200)]
    assert max(rms(each[30:100]) for each in errors) < 0.02 * y.std()


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_an_interval_holds_its_share_of_a_new_record(model, level):
    y = measured(2, U[::-1])
    low, high = model.interval(U[::-1], y_init=y[:200], level=level)
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(level, abs=0.07)


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
def test_beyond_the_data_it_allows_for_a_plant_that_saturates(model):
    u = np.repeat([0.0, 50, 120], 1000)
    low, high = model.interval(u)
    assert (high - low)[-1] > 50 * (high - low)[1999]
    assert low[-1] < heater(u.clip(0, 80))[-1] < heater(u)[-1] < high[-1]


def test_it_widens_where_the_members_disagree():
    low, high = model_of_lags([0.5, 0.7, 0.8]).interval(np.repeat([0.0, 2.0], 50))
    assert (high - low)[-1] > 3 * (high - low)[49]


def test_bounds_come_in_the_containers_of_a_simulation(model):
    u = pd.Series(U[:100], index=np.arange(100) + 5)
    low, high = model.interval(u)
    pd.testing.assert_series_equal((low + high) / 2, model.simulate(u))
    lows, highs = model.interval([U[:100], U[:70]])
    assert [len(each) for each in (*lows, *highs)] == [100, 70, 100, 70]
    with pytest.raises(ValueError, match="level must be below 1"):
        model.interval(u, level=90)


def test_the_continuous_model_is_the_heater_with_its_dead_time(model):
    found = model.linearize(continuous=True).transfer_function()
    assert found.numerator == pytest.approx([0.7 / 2800], rel=0.03)
    assert found.denominator == pytest.approx([1, 160 / 2800, 1 / 2800], rel=0.03)
    assert found.dead_time == pytest.approx(12, abs=0.5)


def test_bands_hold_the_truth_about_as_often_as_they_claim():
    u, misses = np.r_[np.zeros(10), np.full(250, 50.0)], []
    truth = heater(np.ones(801)) - 21
    for seed in range(12):
        model = nd.identify(u, measured(seed, u), structure="process", workers=1)
        response = model.linearize().step_response(800)
        misses.append(
            (response.values[:, 0, 0] - truth)[[100, 800]] / response.std[[100, 800], 0, 0]
        )
    assert 0.5 < rms(np.array(misses)) < 1.7


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
def test_an_integrators_interval_stays_of_the_size_of_its_error():
    u, noise = np.random.default_rng(0).standard_normal((2, 600))
    y = lfilter([0, 0.1], [1, -1], u) + 0.02 * noise
    low, high = nd.identify(u, y, structure="process", workers=1).interval(u, y[:50])
    assert np.mean((low <= y) & (y <= high)) > 0.85
    assert (high - low).max() < 0.15
