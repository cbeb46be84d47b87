"""Equations with several roots, and linear systems."""

import copy
import math
import warnings

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import norm

import neurodyn as nd
from tests.interrupts import interrupted


def cubic(t, x):
    return x**3 - t - 1


@pytest.mark.parametrize("jump", [False, True])
def test_riccati_stays_stabilising_when_an_unseen_mode_turns_unstable(jump):
    # With Q blind to the second mode, X[1, 1] = 0 goes on solving the equation, but not stably.
    ts = np.arange(0, 2, 0.003)
    growth = np.where(ts > 1, 1.0, -1.0) if jump else ts - 1
    A = np.stack([-1 + 0 * ts, growth], axis=1)[:, None] * np.eye(2)
    X = nd.RiccatiTracker().run(ts, A, np.eye(2), np.diag([3.0, 0.0]), np.eye(2))
    np.testing.assert_allclose(X[:, 1, 1], 2 * np.maximum(growth, 0), atol=1e-9)
    np.testing.assert_allclose(X[:, 0, 0], 1)


@pytest.mark.parametrize(
    ("kind", "edge"), [(nd.RiccatiTracker, 0.0), (nd.DiscreteRiccatiTracker, 1.0)]
)
@pytest.mark.parametrize("seen", [1.0, 0.0])
def test_losing_the_stabilising_solution_raises_with_the_time(kind, edge, seen):
    ts = np.arange(0, 2, 0.003)
    A = np.stack([0.5 + 0 * ts, edge + 0.5 * (ts - 1)], axis=1)[:, None] * np.eye(2)
    with pytest.raises(nd.SingularEquationError, match="no stabilising solution") as caught:
        kind().run(ts, A, [[1.0], [0.0]], np.diag([1.0, seen]), 1.0)
    assert caught.value.time == pytest.approx(1.002)


@pytest.mark.parametrize(
    ("kind", "stable", "edge"),
    [(nd.RiccatiTracker, -1.0, 0.0), (nd.DiscreteRiccatiTracker, 0.5, 1.0)],
)
@pytest.mark.parametrize("beyond", [0.0, 0.3])
def test_a_hidden_mode_that_no_input_moves_is_refused(kind, stable, edge, beyond):
    for seed in range(10):
        turn = np.linalg.qr(np.random.default_rng(seed).standard_normal((3, 3)))[0]
        A = turn @ np.diag([edge + beyond, stable, edge + 1]) @ turn.T
        with pytest.raises(nd.SingularEquationError, match="no stabilising solution"):
            kind().step(0.0, A, turn[:, 1:], np.eye(3), np.eye(2))


def test_riccati_refuses_bad_weights_and_a_start_on_another_branch():
    identity = np.eye(2)
    tracker = nd.RiccatiTracker()
    tracker.run([0, 1, 2], identity, identity, identity, identity)
    with pytest.raises(ValueError, match="t = 3: Q must be symmetric"):
        tracker.step(3, identity, identity, np.triu(np.ones((2, 2))), identity)
    with pytest.raises(ValueError, match="R is singular"):
        tracker.step(3, identity, identity, identity, np.ones((2, 2)))
    with pytest.raises(ValueError, match="x0 is not stabilising"):
        nd.RiccatiTracker(x0=0 * identity).step(0, identity, identity, identity, identity)


def test_riccati_with_weights_of_very_different_units():
    ts = np.arange(300) * 1e-3
    mass = 1e3 * (2 + np.sin(5 * ts))
    B = np.stack([0 * mass, 1 / mass], axis=1)[:, :, None]
    X = nd.RiccatiTracker().run(ts, [[0, 1], [0, 0]], B, np.diag([1e12, 0]), 1e-12)
    cross = mass  # X[0, 1] = m √(q r) for a double integrator
    speed = np.sqrt(2e-12 * cross) * mass
    exact = np.array([[cross * speed / mass**2 * 1e12, cross], [cross, speed]]).transpose(2, 0, 1)
    np.testing.assert_allclose(X, exact, rtol=1e-9)


def test_square_root_stays_principal_when_an_eigenvalue_touches_zero():
    ts = np.arange(0, 2, 0.003)
    X = nd.SquareRootTracker().run(ts, (1 - ts) ** 2)
    np.testing.assert_allclose(X.ravel(), abs(1 - ts), rtol=1e-9)


def test_square_root_of_a_covariance_is_exactly_symmetric():
    ts = np.arange(50) * 1e-3
    A = scipy.linalg.toeplitz(0.5 ** np.arange(12)) + np.multiply.outer(ts, np.ones((12, 12)))
    X = nd.SquareRootTracker().run(ts, A)
    np.testing.assert_array_equal(X, X.mT)
    np.testing.assert_allclose(X @ X, A, atol=1e-9)


def test_missing_principal_root_raises_with_the_time():
    ts = np.arange(0, 2, 0.003)
    A = np.array([[4, 1], [0, 1]]) - np.multiply.outer(ts, [[0, 0], [0, 1]])
    with pytest.raises(nd.SingularEquationError, match="no principal square root") as caught:
        nd.SquareRootTracker().run(ts, A)
    assert caught.value.time == pytest.approx(1.002)


@pytest.mark.parametrize("A", [[[2, 3], [-3, -4]], [[1, 1 + 1j], [1 - 1j, 1.9]]])
def test_a_negative_eigenvalue_that_rounding_makes_complex_is_still_refused(A):
    with pytest.raises(nd.SingularEquationError, match="no principal square root"):
        nd.SquareRootTracker().step(0.0, A)


def test_riccati_ignores_the_units_of_the_inputs_and_refuses_a_pole_at_zero():
    X = nd.RiccatiTracker().step(
        0, np.eye(2), np.diag([1, 1e-9]), 0 * np.eye(2), np.diag([1, 1e-18])
    )
    np.testing.assert_allclose(X, 2 * np.eye(2), atol=1e-12)
    with pytest.raises(nd.SingularEquationError):
        nd.RiccatiTracker().step(0, [[-3, 3], [-2, 2]], [[1], [3]], [[1, -1], [-1, 1]], 1)


def test_own_equation_may_be_undefined_where_the_search_strays():
    tracker = nd.EquationTracker(lambda t, x, c: math.log(x) - c, guess=1.0)
    levels = np.array([-3.0, -4, -9, 0, -12])
    np.testing.assert_allclose(tracker.run(range(5), levels), np.exp(levels), rtol=1e-9)


def test_own_equation_is_unharmed_by_a_passing_failure():
    failing = []

    def fragile(t, x):
        if failing:
            raise OSError("The sensor is away.")
        return cubic(t, x)

    tracker, twin = (nd.EquationTracker(fragile, guess=1.0) for _ in range(2))
    for each in tracker, twin:
        each.run(np.arange(20) * 0.01)
    failing.append(True)
    for _ in range(2):
        with pytest.raises(OSError, match="sensor"):
            tracker.step(0.2)
    failing.clear()
    np.testing.assert_array_equal(tracker.run([0.2, 0.21, 4000]), twin.run([0.2, 0.21, 4000]))


def test_linear_system_keeps_vectors_as_vectors_and_ignores_units():
    ts = np.arange(100) * 1e-3
    rows, columns = np.array([[1e-9], [1e9]]), np.array([1e12, 1e-6])
    A = (np.array([[2, 1], [1, 3]]) + np.multiply.outer(ts, np.eye(2))) * rows * columns
    exact = np.stack([np.cos(ts), 1 + np.sin(ts)], axis=1) / columns
    b = np.einsum("kij,kj->ki", A, exact)
    tracker = nd.LinearSystemTracker()
    np.testing.assert_allclose(tracker.run(ts[:-1], A[:-1], b[:-1]), exact[:-1], rtol=1e-10)
    np.testing.assert_allclose(tracker.predict(ts[-1]), exact[-1], rtol=1e-9)
    np.testing.assert_allclose(tracker.step(ts[-1], A[-1], b[-1]), exact[-1], rtol=1e-10)


def test_inverse_flags_a_crossing_and_refuses_a_singular_sample():
    ts = np.arange(0, 2, 0.003)
    with pytest.warns(nd.SingularityWarning, match="t = 1.002"):
        nd.InverseTracker().run(ts, lambda t: [[1, t], [1, 1]])
    with pytest.raises(nd.SingularEquationError, match="A is singular"):
        nd.InverseTracker().step(0, [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]])


@pytest.mark.parametrize("n", [1, 5, 40])
@pytest.mark.parametrize("unit", [1, 1j])
def test_unrelated_linear_systems_are_solved_and_their_crossings_marked(n, unit):
    A, B = np.random.default_rng(0).standard_normal((2, 50, n, n))
    A, tracker = A + (unit - 1) * B.mT, nd.LinearSystemTracker()
    with warnings.catch_warnings(action="ignore", category=nd.SingularityWarning):
        X = tracker.run(range(50), A, B[:, :, :3])
    np.testing.assert_allclose(X, np.linalg.solve(A, B[:, :, :3]), rtol=1e-7)
    if unit == 1:
        assert tracker.report.crossed[1:][np.diff(np.sign(np.linalg.det(A))) != 0].all()


def test_own_equation_follows_keplers_root_with_few_evaluations():
    ts, calls = np.arange(2000) * 5e-3, []

    def kepler(t, anomaly, eccentricities):
        calls.append(t)
        return anomaly - eccentricities * np.sin(anomaly) - t

    eccentricities = np.array([0.1, 0.5, 0.7])
    X = nd.EquationTracker(kepler, guess=np.ones(3)).run(ts, eccentricities[None])
    assert len(calls) < 3 * len(ts)
    assert abs(kepler(ts[:, None], X, eccentricities)).max() < 1e-10


def test_own_equation_may_be_complex_and_not_analytic():
    ts = np.arange(100) * 1e-2
    exact = np.exp(1j * np.multiply.outer(ts, [[1, 2], [3, -1]]))

    def left(X):
        return 3 * X + X.conj().mT + 0.1 * X @ X

    whole, stepped = (
        nd.EquationTracker(lambda t, X, C: left(X) - C, guess=np.zeros((2, 2), complex))
        for _ in range(2)
    )
    X = whole.run(ts, left(exact))
    np.testing.assert_allclose(X, exact, atol=1e-9)
    np.testing.assert_array_equal([stepped.step(*s) for s in zip(ts, left(exact), strict=True)], X)
    assert norm(whole.predict(1.0) - np.exp(1j * np.array([[1, 2], [3, -1]]))) < 1e-7


def test_own_equation_glides_by_the_law():
    ts = np.arange(100) * 0.02
    tracker = nd.EquationTracker(lambda t, x: x**3 + x - t, x0=[2.0], activation="linear", gain=3)
    x = tracker.run(ts)[:, 0]
    np.testing.assert_allclose(x**3 + x - ts, 10 * np.exp(-3 * ts), atol=1e-9)


def test_own_equation_reports_a_vanished_root_and_passes_on_its_own_errors():
    tracker = nd.EquationTracker(lambda t, x: x**2 + t - 1, guess=2.0)
    with pytest.raises(nd.SingularEquationError, match="No root") as caught:
        tracker.run(np.arange(0, 2, 0.003))
    assert caught.value.time == pytest.approx(1.002)

    tracker = nd.EquationTracker(lambda t, x: x - {0: 1, 1: 2, 2: 3, 4: 5}[t], guess=0.0)
    tracker.run([0, 1, 2])
    with pytest.raises(KeyError):
        tracker.step(3)
    assert tracker.step(4) == pytest.approx(5)
    with pytest.raises(ValueError, match="residual has 2 entries, but X has 1"):
        nd.EquationTracker(lambda t, x: [x, x], guess=0.0).step(0)


@pytest.mark.parametrize("seed", range(4))
def test_riccati_with_one_input_for_many_unstable_modes(seed):
    rng = np.random.default_rng(seed)
    A, B = rng.standard_normal((18, 18)), rng.standard_normal((18, 1))
    expected = scipy.linalg.solve_continuous_are(A, B, np.eye(18), 1.0)
    assert norm(expected) > 1e6
    X = nd.RiccatiTracker().run([0, 1, 2], A, B, np.eye(18), 1.0)
    assert norm(X - expected) < 1e-4 * norm(expected)
    assert np.linalg.eigvals(A - B @ B.T @ X[-1]).real.max() < 0


@pytest.mark.parametrize(
    ("kind", "solve"),
    [
        (nd.RiccatiTracker, scipy.linalg.solve_continuous_are),
        (nd.DiscreteRiccatiTracker, scipy.linalg.solve_discrete_are),
    ],
)
@pytest.mark.parametrize("widened", [False, True])
def test_weights_computed_in_single_precision_count_by_their_symmetric_part(kind, solve, widened):
    rng, ts = np.random.default_rng(0), np.arange(40) * 1e-3
    A, B = rng.standard_normal((4, 4)), rng.standard_normal((4, 3))
    C, D = (np.float32(rng.standard_normal((5, n)) + ts[:, None, None]) for n in (4, 3))
    W = np.diag(np.float32([1, 3, 7, 11, 13]))
    Q, R = C.mT @ W @ C, np.linalg.inv(D.mT @ W @ D)
    wide = Q.astype(float), R.astype(float)
    assert all(abs(M - M.mT).max() > 1e-9 * abs(M).max() for M in wide)
    exact = [solve(A, B, q, r) for q, r in zip(*((M + M.mT) / 2 for M in wide), strict=True)]
    weights, tracker = wide if widened else (Q, R), kind()
    X = tracker.run(ts, A, B, *weights)
    assert norm(X - exact) < 1e-9 * norm(exact)
    assert tracker.direct_solves < 5
    x0 = X[0] * (1 + 1e-7 * rng.standard_normal((4, 4)))
    X = kind(x0=x0, deadline=0.01).run(ts, A, B, *weights)
    assert norm(X[-1] - exact[-1]) < 1e-9 * norm(exact[-1])


def test_right_side_may_change_between_a_vector_and_a_column():
    tracker, A, b = nd.LinearSystemTracker(), np.diag([2.0, 4.0]), np.ones(2)
    for t, B in enumerate([b, b, b, b[:, None], b[:, None], b]):
        expected = np.reshape([0.5, 0.25], B.shape)
        np.testing.assert_array_equal(tracker.step(t, A, B), expected, strict=True)
        np.testing.assert_array_equal(copy.copy(tracker).predict(9.0), expected, strict=True)
    with pytest.raises(ValueError, match="Time must increase"):
        tracker.step(0, A, b[:, None])
    assert tracker.predict(9.0).shape == (2,)


def test_own_equation_survives_ctrl_c_at_any_moment_of_a_direct_solve():
    def start():
        tracker = nd.EquationTracker(cubic, guess=1.0)
        tracker.run([0.0, 0.01, 0.02])
        return tracker

    done, undone = start(), start()
    count = interrupted(lambda: done.step(4000.0), -1)
    assert done.report.direct[0]
    futures = {each.time: (each.residual, each.step(4001.0)) for each in (done, undone)}
    for moment in [*range(0, count - 80, 53), *range(count - 80, count)]:
        tracker = start()
        interrupted(lambda: tracker.step(4000.0), moment)  # noqa: B023
        assert futures[tracker.time] == (tracker.residual, tracker.step(4001.0))


@pytest.mark.parametrize("exact_jacobian", [False, True])
@pytest.mark.parametrize("smoothing", [1e-9, 1e-12])
def test_own_equation_follows_a_smoothed_complementarity_problem(exact_jacobian, smoothing):
    # Minimise ½ |x − c|² for x ≥ 0. Of each x and its multiplier, one is about `smoothing`.
    def kkt(t, z, c):
        x, multiplier = z
        return [x - c - multiplier, x + multiplier - np.sqrt(x**2 + multiplier**2 + 2 * smoothing)]

    def jacobian(t, z, c):
        slopes = 1 - z / np.sqrt((z**2).sum(axis=0) + 2 * smoothing)
        return np.block([[np.eye(2), -np.eye(2)], list(map(np.diag, slopes))])

    ts = np.arange(300) * 0.03
    c = np.stack([np.sin(ts + 0.3), np.cos(2 * ts)], axis=1)
    options = {"guess": np.ones((2, 2)), "jacobian": jacobian if exact_jacobian else None}
    x = nd.EquationTracker(kkt, **options).run(ts, c)[:, 0]
    np.testing.assert_allclose(x, (c + np.sqrt(c**2 + 4 * smoothing)) / 2, atol=1e-9)


def test_own_jacobian_may_be_complex_and_is_checked():
    def root(jacobian):
        return nd.EquationTracker(lambda t, z: z * z - t * 1j, guess=1 + 0j, jacobian=jacobian)

    ts = np.linspace(1, 2, 30)
    np.testing.assert_allclose(root(lambda t, z: 2 * z).run(ts), np.sqrt(1j * ts))
    with pytest.raises(ValueError, match="jacobian has shape"):
        root(lambda t, z: np.eye(2)).run(ts)


@pytest.mark.parametrize("option", [{"deadline": 1.0}, {"gain": 2.0}, {"activation": "linear"}])
def test_a_glide_without_a_start_is_refused(option):
    with pytest.raises(ValueError, match="give x0"):
        nd.SylvesterTracker(**option)


@pytest.mark.parametrize(("step", "noise"), [(1e-3, 0.0), (1e-3, 1e-5), (0.05, 0.0)])
def test_a_far_prediction_is_right_or_flagged(step, noise):
    tracker, rng, flagged = nd.SylvesterTracker(), np.random.default_rng(0), []
    for ts in np.split(np.arange(1200) * step, 30):
        tracker.run(ts, 1.0, 0.0, 2 + np.sin(3 * ts) + noise * rng.standard_normal(len(ts)))
        for ahead in 3 * step, 0.2, 0.5, 1.0, 30.0:
            with warnings.catch_warnings(record=True, action="always") as caught:
                X = tracker.predict(ts[-1] + ahead)
            flagged.append(bool(caught))
            assert caught or X.item() == pytest.approx(2 + np.sin(3 * (ts[-1] + ahead)), rel=0.03)
    assert not any(flagged[::5])
