import numpy as np
import pytest
from scipy.signal import lfilter

import neurodyn as nd
from benchmarks.plants import duffing, with_noise

NUMERATOR, DENOMINATOR = [0.0, 0.4, 0.2], [1.0, -1.2, 0.5]


def linear_plant(n, seed=0):
    u = np.random.default_rng(seed).standard_normal(n)
    return u, lfilter(NUMERATOR, DENOMINATOR, u)


def relative_error(simulated, y, skip=50):
    return np.sqrt(np.mean((simulated - y)[skip:] ** 2)) / y.std()


@pytest.fixture(scope="session")
def linear_model():
    return nd.identify(*linear_plant(600), sample_time=0.1)


@pytest.fixture(scope="session")
def duffing_model():
    """The mean of two fits, with a dead time of three samples."""
    rng = np.random.default_rng(0)
    u, y = duffing(3103, rng)
    choices = {"structure": "state-space", "order": 2, "hidden": 4, "weight_decay": 1.0}
    return nd.identify(u[3:], with_noise(y[:-3], rng), delay=3, members=2, **choices)


@pytest.fixture(scope="session")
def duffing_test():
    u, y = duffing(403, np.random.default_rng(1))
    return u[3:], y[:-3]
