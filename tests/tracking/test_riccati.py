"""The cross term, the feedback gain and the glides of the Riccati trackers."""

import copy
import warnings

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from benchmarks.moving import EXAMPLES, Drift
from neurodyn.tracking import tracker_named

CART_POLE = (
    np.array([[0, 1, 0, 0], [0, 0, -0.98, 0], [0, 0, 0, 1], [0, 0, 21.56, 0]]),
    np.array([[0], [1], [0], [-2.0]]),
    np.diag([10.0, 1, 100, 1]),
)


@pytest.mark.parametrize("name", ["riccati", "discrete-riccati"])
@pytest.mark.parametrize("n", [3, 12])
def test_cross_term_and_gain_agree_with_scipy(name, n):
    drift = Drift(ts := np.arange(80) * 2e-3)
    stacks = *EXAMPLES[name].make(drift, n, n - 1), 0.1 * drift.matrix(n, n - 1)
    tracker, whole = tracker_named(name)(), tracker_named(name)().run(ts, *stacks)
    assert tracker.feedback_gain is None
    for t, x, (A, B, Q, R, S) in zip(ts, whole, zip(*stacks, strict=True), strict=True):
        assert_array_equal(X := tracker.step(t, A, B, Q, R, S), x)
        assert_allclose(X, EXAMPLES[name].solve(A, B, Q, R, s=S), atol=2e-10 * abs(X).max())
        parts = (R, B.T @ X + S.T) if name == "riccati" else (R + B.T @ X @ B, B.T @ X @ A + S.T)
        assert_allclose(tracker.feedback_gain, np.linalg.solve(*parts), atol=1e-12)
    assert tracker.direct_solves < 10
    assert_array_equal(copy.copy(tracker).feedback_gain, tracker.feedback_gain)
    assert_allclose(tracker.step(1.0, A, B, Q, R), EXAMPLES[name].solve(A, B, Q, R), atol=1e-8)
    tracker.reset()
    assert_allclose(tracker.step(0.0, 0.0, 1.0, 4.0, 1.0), [[2.0 if name == "riccati" else 4.0]])


@pytest.mark.parametrize(
    ("kind", "stable", "unstable"),
    [(nd.RiccatiTracker, -1.0, 1.0), (nd.DiscreteRiccatiTracker, 0.5, 1.5)],
)
@pytest.mark.parametrize("step", [0.001, 0.25])
def test_b_passing_through_zero_is_flagged_only_if_the_gain_jumps(kind, stable, unstable, step):
    ts = np.arange(0, 2, step) + step / 2
    B = np.stack([1 + 0 * ts, ts - 1], axis=1)[:, None] * np.eye(2)
    tracker, weights = kind(), (np.eye(2), np.eye(2))
    with pytest.warns(nd.SingularityWarning, match="gain reversed"):
        tracker.run(ts, np.diag([unstable, unstable]), B, *weights)
    assert_allclose(ts[tracker.report.crossed], [1 + step / 2])
    with warnings.catch_warnings(action="error"):
        kind().run(ts, np.diag([unstable, stable]), B, *weights)
        kind().run(ts, unstable, B.sum(axis=1, keepdims=True), 1.0, np.eye(2))


@pytest.mark.parametrize("activation", ["tunable", "sbp", "power_sigmoid", "bipolar_sigmoid"])
@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(("before", "after"), [(1.0, 0.1), (100.0, 0.01)])
def test_a_cart_pole_glides_between_two_designs(activation, discrete, before, after):
    (A, B, Q), ts = CART_POLE, np.arange(301) / 200
    solve, kind = scipy.linalg.solve_continuous_are, nd.RiccatiTracker
    if discrete:
        A, B = np.eye(4) + 0.02 * A, 0.02 * B
        solve, kind = scipy.linalg.solve_discrete_are, nd.DiscreteRiccatiTracker
    tracker = kind(x0=solve(A, B, Q, before), activation=activation, deadline=1.0)
    X = tracker.run(ts[:50], A, B, Q, after)
    X = np.concatenate([X, copy.copy(tracker).run(ts[50:], A, B, Q, after)])
    E = np.array([abs(tracker.residual_matrix(x, A, B, Q, after)).max() for x in X])
    assert_allclose(E, tracker.activation.flow(E[0], ts, tracker.gain), atol=1e-7 * E[0])
    assert_allclose(X[-1], solve(A, B, Q, after), rtol=1e-8)
