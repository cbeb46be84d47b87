import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from neurodyn.identification._fitting.drift import weigh_drift
from neurodyn.identification._fitting.noise import Noise, NoiseFilter

NOISES = [Noise((-1.5, 0.7), (0.4, -0.2)), Noise((-0.9,), (0.0,)), Noise()]
BOUNDS = np.array([0, 30, 50])


@pytest.fixture
def missing():
    marks = np.zeros((50, 3), bool)
    marks[10:17], marks[30, 0] = True, True
    return marks


@pytest.mark.kernels
def test_the_filter_is_generalised_least_squares_across_gaps_and_segments(missing):
    errors = np.random.default_rng(0).standard_normal(missing.shape)
    squares = log_determinant = 0.0
    for output, noise in enumerate(NOISES):
        pulse = lfilter([1, *noise.ma], [1, *noise.ar], np.eye(1, 2000)[0])
        lags = np.correlate(pulse, pulse, "full")[1999:]
        for part in map(slice, BOUNDS, BOUNDS[1:]):
            known = ~missing[part, output]
            covariance = toeplitz(lags[: len(known)])[np.ix_(known, known)]
            own = errors[part, output][known]
            squares += own @ np.linalg.solve(covariance, own)
            log_determinant += np.linalg.slogdet(covariance)[1]
    found = NoiseFilter(NOISES, missing, BOUNDS)
    assert np.sum(found.apply(errors) ** 2) == pytest.approx(squares)
    assert found.log_variance == pytest.approx(log_determinant)


@pytest.mark.kernels
def test_the_transposed_filter_is_the_adjoint(missing):
    a, b = np.random.default_rng(0).standard_normal((2, *missing.shape))
    found = NoiseFilter(NOISES, missing, BOUNDS)
    assert np.vdot(found.apply(a), b) == pytest.approx(np.vdot(a, found.apply_transposed(b)))


@pytest.mark.parametrize(("step", "fading"), [(0.2, 0.0), (0.2, 0.5), (0.0, 0.5), (0.0, 0.0)])
def test_a_random_walk_is_told_from_noise_that_fades_and_from_what_a_fit_took(step, fading):
    n, rng, found = 1000, np.random.default_rng(0), []
    effects = np.linspace(0, 1, n)[:, None] ** np.arange(3)
    for white, steps, pushes in rng.standard_normal((15, 3, n)):
        errors = white + step * np.cumsum(steps) + fading * lfilter([1], [1, -0.8], pushes)
        errors -= effects @ np.linalg.lstsq(effects, errors)[0]
        found.append(weigh_drift(errors, effects, np.array([0, n])))
    probability, mean_square = np.median(found, axis=0)
    assert probability == pytest.approx(float(step > 0), abs=0.1)
    assert mean_square == pytest.approx(1 + step**2 * n / 2 + fading**2 / (1 - 0.8**2), rel=0.25)


@pytest.mark.parametrize("memory", [10, 100])
def test_the_error_of_a_level_under_a_wandering_load_is_foreseen(memory):
    rng, n = np.random.default_rng(0), 800
    loads = lfilter([1], [1, 1 / memory - 1], rng.standard_normal((2 * n, 200)), axis=0)[n:]
    levels = loads.cumsum(axis=0) + 30 * rng.standard_normal(loads.shape)
    ramp, bounds = np.arange(n)[:, None] / n, np.array([0, n])
    foreseen = [weigh_drift(e, ramp, bounds, is_smooth=True).mean_square for e in levels.T[:10]]
    assert 0.6 < np.sqrt(np.median(foreseen) / np.mean(levels**2)) < 1.6
