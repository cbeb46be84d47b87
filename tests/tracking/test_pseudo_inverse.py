import numpy as np
import pytest
from numpy.linalg import norm

import neurodyn as nd
from benchmarks.moving import Drift


def rotating(ts, values, n):
    """Return J with the given singular values and turning singular vectors, and its factors."""
    drift, m = Drift(ts), values.shape[-1]
    U, V = np.linalg.qr(drift.matrix(m, m, 3.0))[0], np.linalg.qr(drift.matrix(n, m, 3.0))[0]
    return U * values[..., None, :] @ V.mT, U, V


def planar_jacobian(q):
    angles = np.cumsum(q)
    return np.cumsum([-np.sin(angles)[::-1], np.cos(angles)[::-1]], axis=1)[:, ::-1]


@pytest.mark.parametrize("condition", [1e3, 1e6, 1e10])
@pytest.mark.parametrize("tall", [False, True])
def test_error_grows_with_the_condition_number_and_not_its_square(condition, tall):
    ts, values = np.arange(200) * 1e-7, np.geomspace(1, 1 / condition, 4)
    J, U, V = rotating(ts, values, 7)
    X = nd.PseudoInverseTracker().run(ts, J.mT if tall else J)
    exact = V / values @ U.mT
    errors = norm((X.mT if tall else X) - exact, axis=(1, 2)) / condition
    assert errors.max() < max(2e-10, 1e-14 * condition)


@pytest.mark.parametrize("damping", [0.0, 0.1])
def test_changes_of_rank_are_followed_and_reported(damping, recwarn):
    ts = np.arange(1500) / 500
    values = np.stack([2 + 0 * ts, 1 + 0 * ts, np.maximum(abs(ts - 1.5) - 0.5, 0)], axis=1)
    J, U, V = rotating(ts, values, 5)
    tracker = nd.PseudoInverseTracker(damping=damping)
    X = tracker.run(ts, J)
    gains = values / np.where(values > 0, values**2 + damping**2, 1)
    np.testing.assert_allclose(X, V * gains[:, None] @ U.mT, rtol=1e-8, atol=1e-9)
    np.testing.assert_array_equal(tracker.report.rank, (values > 0).sum(axis=1))
    assert np.flatnonzero(tracker.report.crossed).tolist() == [500, 1001]
    assert tracker.report.residual.max() < 1e-10
    assert [w.category for w in recwarn] == ([] if damping else [nd.SingularityWarning])


def test_rank_one_matrix():
    tracker = nd.PseudoInverseTracker()
    np.testing.assert_allclose(tracker.run([0, 1, 2], np.ones((200, 200))), 2.5e-5, rtol=1e-12)
    assert tracker.rank == 1


def test_cutoff_follows_the_precision_of_the_input():
    J = np.float32([[1, 2, 3], [4, 5, 6], [7, 8, 9]]) / 10
    exact = np.array([[-115, -30, 55], [-10, 0, 10], [95, 30, -35]]) / 18
    tracker = nd.PseudoInverseTracker()
    for t in range(40):
        np.testing.assert_allclose(tracker.step(t, J), exact, atol=1e-5)
    np.testing.assert_allclose(nd.PseudoInverseTracker().run([0], J)[0], exact, atol=1e-5)
    np.testing.assert_allclose(nd.PseudoInverseTracker().run([0, 1], [J, J])[1], exact, atol=1e-5)


@pytest.mark.parametrize("J", [[[1, 2], [3, np.inf]], [[np.inf, 1, 2], [3, 4, 5], [6, 7, 9]]])
def test_infinite_entry_is_refused(J):
    with pytest.raises(ValueError, match=r"J\[., .\] is inf"):
        nd.PseudoInverseTracker().step(0.0, J)


def test_stretched_arm_is_reported_as_rank_one():
    tracker = nd.PseudoInverseTracker()
    rates = tracker.step(0.0, planar_jacobian([0.7, 0, 0])) @ [-0.1, 0]
    np.testing.assert_allclose(rates, [0.0138046647, 0.0092031098, 0.0046015549], atol=1e-10)
    assert tracker.rank == 1


def test_damping_bounds_the_rates_of_a_nearly_stretched_arm():
    X = nd.PseudoInverseTracker(damping=0.1).step(0.0, planar_jacobian([0, 1e-6, 0]))
    expected = [-3.5546038543e-6, 4.2969307636e-6, 2.1484653818e-6]
    np.testing.assert_allclose(X @ [-0.1, 0], expected, rtol=1e-8)


def test_zero_matrix_has_a_zero_pseudo_inverse():
    assert not nd.PseudoInverseTracker().run(range(5), np.zeros((2, 3))).any()


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("linear", [3.8024730703494094, 3.3180390130426596, 2.730783167876965, 1.1738880526062685]),
        ("sbp", [3.2560719704755168, 2.5816908605972992, 2.0413962392282494, 0.8731192725914491]),
        ("tunable", [1.0202191167044696, 0.25078914534309565, 0.004348424842275583, 0.0]),
    ],
)
def test_glide_matches_the_reference_values_of_the_thesis_example(activation, expected, tall):
    ts = np.arange(201) / 100
    s, c = np.sin(ts), np.cos(ts)
    J = np.array([[0.5 * c, -s, 0.5 * c], [0.5 * s, c, 0.5 * s]]).transpose(2, 0, 1)
    exact = np.array([[c, s], [-s, c], [c, s]]).transpose(2, 0, 1)
    x0 = np.array([[2, -1.5], [0.5, -3], [-1, 1]])
    if tall:
        J, exact, x0 = J.mT, exact.mT, x0.T
    X = nd.PseudoInverseTracker(x0=x0, activation=activation, gain=1.0).run(ts, J)
    errors = norm(X - exact, axis=(1, 2))[[25, 50, 100, 200]]
    np.testing.assert_allclose(errors, expected, atol=1e-8)


@pytest.mark.parametrize("n_links", [2, 3])
@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize("step", [0.001, 0.05])
def test_an_arm_that_straightens_between_two_samples_is_flagged(n_links, tall, step):
    bend = np.arange(-1, 1, step) + 0.37 * step
    headings = 0.3 + bend[:, None] * np.arange(n_links)
    J = np.stack([-np.sin(headings), np.cos(headings)], axis=1) @ np.tri(n_links)
    tracker = nd.PseudoInverseTracker()
    with pytest.warns(nd.SingularityWarning, match="damping would smooth it"):
        tracker.run(bend, J.mT if tall else J)
    assert np.flatnonzero(tracker.report.crossed).tolist() == [np.argmax(bend > 0)]
