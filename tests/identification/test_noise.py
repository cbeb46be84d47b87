import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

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


def test_a_slow_pole_that_is_moved_to_one_wanders_as_a_random_walk():
    noise = Noise((-0.99,), (0.0,))
    assert noise.run_variance(1000, 20.0) == pytest.approx(1001 / 2)
    assert noise.run_variance(100_000, 0.0) == pytest.approx(1 / (1 - 0.99**2), rel=1e-3)
