"""Fleets, against SciPy and against a tracker for each member."""

import copy
import pickle

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from benchmarks.moving import EXAMPLES, Drift
from neurodyn.tracking import tracker_named

I2 = np.eye(2)


def problem(name, m, n, members=11, count=30, **options):
    ts = np.arange(count) * 5e-3
    each = [EXAMPLES[name].make(Drift(ts, seed, **options), m, n) for seed in range(members)]
    return ts, [np.stack(stacks, axis=1) for stacks in zip(*each, strict=True)]


def by_scipy(name, stacks):
    flat = [a.reshape(-1, *a.shape[2:]) for a in stacks]
    X = np.array([EXAMPLES[name].solve(*sample) for sample in zip(*flat, strict=True)])
    return X.reshape(*stacks[0].shape[:2], *X.shape[1:])


def size(stack):
    return norm(stack, axis=(-2, -1))


@pytest.mark.parametrize(
    ("name", "m", "n", "is_complex"),
    [
        *((name, 3, 2, False) for name in EXAMPLES),
        pytest.param("sylvester", 2, 2, False, marks=pytest.mark.kernels),
        pytest.param("sylvester", 6, 3, False, marks=pytest.mark.kernels),
        ("sylvester", 1, 1, False),
        ("sylvester", 2, 2, True),
        ("riccati", 12, 4, False),
    ],
)
def test_steps_chunks_and_resumed_runs_agree_with_scipy_and_each_other(name, m, n, is_complex):
    ts, stacks = problem(name, m, n, is_complex=is_complex)
    stacks[0][20:, 3] *= 1.1
    stacks[0][8:15, 5] *= 1e-160 if name == "sylvester" else 1.0
    fleet = nd.Fleet(tracker_named(name)())
    whole, exact = fleet.run(ts, *stacks), by_scipy(name, stacks)
    assert (size(whole - exact) < 2e-10 * size(exact)).all()
    assert fleet.report.residual.shape == (30, 11)
    assert fleet.report.residual.max() <= 1e-10
    fleet.reset()
    parts = [[fleet.step(t, *sample) for t, *sample in zip(ts[:5], *stacks, strict=False)]]
    for chunk in np.split(np.arange(5, 30), [4, 4, 17]):
        fleet = pickle.loads(pickle.dumps(fleet))
        parts.append(fleet.run(ts[chunk], *(a[chunk] for a in stacks)))
    assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize("n", [2, 5])
def test_each_member_reports_its_own_residual_however_it_is_scaled(n):
    ts, (A, B, C) = problem("sylvester", n, n)
    units = np.geomspace(1e-5, 1e5, n)
    exact = by_scipy("sylvester", (A, B, C))
    for stack in A, B, C:
        stack[:, 2] *= units / units[:, None]
    C[:, 4], C[:, 6] = 0.0, 1e-200 * C[:, 6]
    fleet = nd.Fleet(nd.SylvesterTracker(tol=1e-8))
    X = fleet.run(ts, A, B, C)
    assert_array_equal(X[:, 4], 0.0)
    assert_allclose(X[:, 6] * 1e200, exact[:, 6], atol=1e-8)
    assert_allclose(X[:, 2] * units[:, None] / units, exact[:, 2], atol=1e-8)
    plain = [0, 1, 2, 3, 10]
    residuals = size(A @ X + X @ B - C)[:, plain] / size(C[:, plain])
    assert_allclose(fleet.report.residual[:, plain], residuals, atol=1e-14)
    assert_array_equal(fleet.residual, fleet.report.residual[-1])


def test_coefficients_broadcast_and_may_be_functions_or_vectors():
    ts, (A, B, C) = problem("sylvester", 2, 3)
    spread = np.broadcast_to(B[0], B.shape), np.broadcast_to(C[:, :1], C.shape)
    expected = nd.Fleet(nd.SylvesterTracker()).run(ts, A, *spread)
    for right in C[:, :1], lambda t: C[np.searchsorted(ts, t), 0]:
        X = nd.Fleet(nd.SylvesterTracker()).run(ts, np.asfortranarray(A), B[0].tolist(), right)
        assert_array_equal(X, expected)
    b, fleet = C[..., 0], nd.Fleet(nd.LinearSystemTracker())
    assert_allclose(np.einsum("tkij,tkj->tki", A, fleet.run(ts, A, b)), b, atol=1e-14)
    assert_allclose(fleet.step(1.0, A[0], [1, 2]), np.linalg.solve(A[0], [1, 2]))
    assert_allclose(fleet.step(2, 2 * I2, b[0]), b[0] / 2)


def test_symmetric_weights_give_exactly_symmetric_solutions():
    ts, (A, Q) = problem("lyapunov", 3, 3)
    Q[:, 0] = np.triu(Q[:, 0])
    X = nd.Fleet(nd.LyapunovTracker()).run(ts, A, Q)
    assert_array_equal(X[:, 1:], X[:, 1:].mT)
    assert_allclose(X, by_scipy("lyapunov", (A, Q)), atol=1e-13)


def test_settings_and_further_results_of_the_family_are_kept():
    J = np.array([[[1, 0, 0], [0, 2, 0]], [[1, 3, 0], [0.1, 0.3, 0]]], np.float32)
    fleet = nd.Fleet(nd.PseudoInverseTracker(damping=0.5))
    X = fleet.step(0.0, J)
    assert_allclose(X, J.mT @ np.linalg.inv(J @ J.mT + 0.25 * I2), atol=1e-6)
    assert fleet.report.rank.tolist() == [[2, 1]]


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("near", [1e-3, 1e-8])
def test_only_the_members_that_cross_a_singularity_are_flagged(copies, near):
    ts = np.sort(np.r_[np.arange(0, 2, 0.003), 1 - near, 1 + near])
    ts = ts[np.r_[True, np.diff(ts) > 1e-12]]
    A = np.tile([[0, 1.0], [-4, -1]], (len(ts), 4, 1, 1))
    A[:, 1, 1, 1] += ts  # an oscillator that loses its damping keeps the determinant's sign
    A[:, 2] = np.diag([-1.0, -3.0]) + np.multiply.outer(ts, np.diag([1.0, 0.0]))
    A[:, 3] = np.multiply.outer(30 * (ts - 1), [[0, 1], [0, 0]]) - I2
    others = np.kron(np.diag(np.arange(copies) > 0), -7 * I2)
    A = np.kron(np.diag(np.arange(copies) == 0), A) + others
    fleet = nd.Fleet(nd.LyapunovTracker())
    with pytest.warns(nd.SingularityWarning, match="Member 1: .* 2 samples in all"):
        fleet.run(ts, A, np.eye(2 * copies))
    after = np.searchsorted(ts, 1)
    assert np.argwhere(fleet.report.crossed).tolist() == [[after, 1], [after, 2]]


@pytest.mark.parametrize("n", [2, 5])
@pytest.mark.parametrize(
    ("value", "kind", "fault"),
    [(np.nan, ValueError, r"A\[0, 0\] is nan"), (0.0, nd.SingularEquationError, "")],
)
def test_a_bad_member_is_named_and_changes_nothing_or_is_skipped(n, value, kind, fault):
    ts, stacks = problem("sylvester", n, n)
    spoilt = [a.copy() for a in stacks]
    spoilt[0][20:22, 9] = spoilt[1][20:22, 9] = value
    fleet = nd.Fleet(nd.SylvesterTracker())
    fleet.run(ts[:10], *(a[:10] for a in stacks))
    untouched, message = copy.copy(fleet), f"At t = 0.1, member 9: {fault}"
    with pytest.raises(kind, match=message):
        fleet.run(ts[10:], *(a[10:] for a in spoilt))
    rest = ts[10:], *(a[10:] for a in stacks)
    assert_array_equal(fleet.run(*rest), untouched.run(*rest))

    fleet, exact = nd.Fleet(nd.SylvesterTracker(), on_error="skip"), by_scipy("sylvester", stacks)
    with pytest.warns(nd.AccuracyWarning, match=f"{message}.* NaN, as it is for 1 more"):
        X = fleet.run(ts, *spoilt)
    exact[20:22, 9] = np.nan
    assert_allclose(X, exact, atol=1e-9)
    assert np.argwhere(np.isnan(fleet.report.residual)).tolist() == [[20, 9], [21, 9]]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((0.0, I2, I2, I2), ValueError, "Time must increase"),
        ((1.0, I2, I2), TypeError, "Give A, B, C"),
        ((1.0, [I2] * 4, I2, I2), ValueError, "A has 4 members, but the fleet has 3"),
        ((1.0, I2, np.eye(3), I2), ValueError, r"B has shape \(3, 3\) now"),
        ((1.0, I2, I2, [[I2]]), ValueError, r"C has shape \(1, 1, 2, 2\), but it must broadcast"),
        ((1.0, I2, I2, 1j * I2), ValueError, "C has turned complex"),
    ],
)
def test_bad_arguments_are_named(arguments, kind, message):
    fleet = nd.Fleet(nd.SylvesterTracker())
    fleet.step(0.0, [I2] * 3, I2, I2)
    with pytest.raises(kind, match=message):
        fleet.step(*arguments)
    assert fleet.time == 0


@pytest.mark.parametrize("tracker", [nd.QPTracker(), nd.InverseTracker(x0=1.0), nd.InverseTracker])
def test_trackers_that_cannot_form_a_fleet_are_refused(tracker):
    with pytest.raises((TypeError, ValueError), match="tracker"):
        nd.Fleet(tracker)


def test_a_damaged_state_is_refused():
    ts, stacks = problem("sylvester", 5, 5, count=3)
    fleet = nd.Fleet(nd.SylvesterTracker())
    fleet.run(ts, *stacks)
    state = fleet.__getstate__()
    state["members"]["cursor.newest"][4] = 99
    with pytest.raises(ValueError, match="newest"):
        copy.copy(fleet).__setstate__(state)
