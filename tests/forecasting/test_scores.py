import numpy as np
import pytest
from numpy.testing import assert_allclose

from neurodyn.forecasting.scores import fit_percent, nmse, rmse, trefferquote, wegstrecke

WALK = np.random.default_rng(0).standard_normal(101).cumsum()
LAST, Y = WALK[:-1], WALK[1:]


@pytest.mark.parametrize(
    ("forecast", "hits", "path"), [(Y, 100, 1), (LAST, 50, 0), (2 * LAST - Y, 0, -1)]
)
def test_direction_scores_of_perfect_idle_and_contrary_forecasts(forecast, hits, path):
    for last in (LAST, None):
        assert trefferquote(Y, forecast, last) == pytest.approx(hits)
        assert wegstrecke(Y, forecast, last) == pytest.approx(path)


def test_each_channel_is_scored_on_its_own_known_samples():
    ys, forecasts = np.c_[Y, Y], np.c_[LAST, LAST]
    ys[:50, 1] = np.nan
    squares = [np.mean((Y - LAST)[start:] ** 2) for start in (0, 50)]
    ratios = np.divide(squares, [Y.var(), Y[50:].var()])
    assert_allclose(rmse(ys, forecasts), np.sqrt(squares))
    assert_allclose(nmse(ys, forecasts), ratios)
    assert_allclose(fit_percent(ys, forecasts), 100 * (1 - np.sqrt(ratios)))


@pytest.mark.parametrize("score", [nmse, fit_percent, wegstrecke])
def test_a_score_is_undefined_on_a_constant_series(score):
    assert np.isnan(score([0.1] * 7, np.arange(7)))


def test_a_column_is_not_broadcast_against_a_vector():
    assert rmse(Y, Y[:, None]) == 0
    with pytest.raises(ValueError, match="y_hat has shape"):
        rmse(Y, Y[1:])


def test_a_failed_forecast_is_not_passed_over():
    assert np.isnan(rmse([1, 2], [1, np.nan]))
