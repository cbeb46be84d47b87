import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from neurodyn.forecasting.series import lagged, lorenz, mackey_glass, rational_map


def test_the_map_starts_as_published_and_fills_its_range():
    series = rational_map(10_000)
    assert_allclose(series[:6], [0.2, 0.3, 1.0, 1.95, 0.70519261, 1.52728983], atol=1e-8)
    assert_allclose([abs(series).max(), series.std()], [3.11, 1.54], atol=0.03)
    assert_array_equal(rational_map(2), [0.2, 0.3])


@pytest.mark.parametrize("delay", [17, 30])
def test_mackey_glass_obeys_its_equation(delay):
    x = mackey_glass(3000, delay=delay)
    k = np.arange(40, 2990)
    slope = (8 * (x[k + 1] - x[k - 1]) - (x[k + 2] - x[k - 2])) / 12
    assert_allclose(slope, 0.2 * x[k - delay] / (1 + x[k - delay] ** 10) - 0.1 * x[k], atol=1e-3)
    assert x.std() > 0.2


def test_lorenz_matches_an_adaptive_integrator():
    def slope(_, s):
        return 10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]

    times = 0.02 * np.arange(51)
    expected = solve_ivp(slope, (0, 1), [-8, 7, 27], t_eval=times, rtol=1e-11, atol=1e-11).y.T
    assert_allclose(lorenz(51), expected, atol=1e-4)


def test_lagged_pairs_the_past_with_a_later_value():
    xs, ys = lagged(np.arange(20).reshape(10, 2), [0, 3], horizon=2)
    assert_array_equal(xs[[0, -1]], [[6, 7, 0, 1], [14, 15, 8, 9]])
    assert_array_equal(ys[[0, -1]], [[10, 11], [18, 19]])
    with pytest.raises(ValueError, match="too few"):
        lagged([1, 2, 3], 3)


@pytest.mark.parametrize("shape", [(9,), (9, 3), (9, 0)])
@pytest.mark.parametrize("unit", [1.0, 1 + 2j])
def test_a_number_of_lags_means_the_nearest(shape, unit):
    series = np.asfortranarray(unit * np.random.default_rng(0).normal(size=shape))
    xs, ys = lagged(series, 4, horizon=2)
    assert_array_equal(xs, [series[k - 3 : k + 1][::-1].ravel() for k in range(3, 7)])
    assert_array_equal(ys, series[5:])
    assert xs.flags.c_contiguous
