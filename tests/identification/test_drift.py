import numpy as np
import pytest
from scipy.linalg import toeplitz

import neurodyn as nd
from benchmarks import plants
from neurodyn.identification._data.drift import DriftFilter, estimate_drift


def test_the_filter_is_generalised_least_squares_across_gaps_and_segments():
    errors, missing = np.random.default_rng(0).standard_normal((50, 1)), np.zeros((50, 1), bool)
    missing[10:17] = True
    filtered = DriftFilter(np.array([0.01]), missing, np.array([0, 30, 50])).apply(errors)
    expected = 0.0
    for part in (slice(30), slice(30, 50)):
        known = ~missing[part, 0]
        drift = 0.01 / (1 - 0.995**2) * toeplitz(0.995 ** np.arange(len(known)))
        covariance = (drift + np.eye(len(known)))[np.ix_(known, known)]
        expected += errors[part][known, 0] @ np.linalg.solve(covariance, errors[part][known, 0])
    assert np.sum(filtered**2) == pytest.approx(expected)


def test_only_the_output_that_drifts_is_filtered():
    rng = np.random.default_rng(0)
    errors = rng.standard_normal((2000, 2))
    errors[:, 1] += 0.1 * np.cumsum(rng.standard_normal(2000))
    drift, remaining = estimate_drift(errors, np.isnan(errors), np.array([0, 2000]))
    assert drift.tolist() == [0, 0.01]
    assert remaining[0] == 1 > 2 * remaining[1]


def test_drift_is_not_mistaken_for_dynamics():
    rng = np.random.default_rng(2)
    u, y = plants.nearly_linear(3200, rng)
    shares = []
    model = nd.identify(u, plants.with_drift(y, rng), order=3, hidden=2, progress=shares.append)
    assert "drift" in model.summary()
    assert shares == sorted(shares)
    u, y = plants.nearly_linear(3000, rng)
    assert (np.std(model.simulate(u) - y, axis=0) < 0.1 * y.std(axis=0)).all()
