import numpy as np
import pytest
import scipy.linalg
import scipy.signal

from neurodyn.equations import balanced_truncation

BOTH_TIMES = pytest.mark.parametrize("discrete", [False, True])


def random_model(discrete, n=14, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((n, n))
    A -= (np.linalg.eigvals(A).real.max() + 0.2) * np.eye(n)
    B, C, D = (rng.standard_normal(shape) for shape in [(n, 2), (3, n), (3, 2)])
    return scipy.linalg.expm(0.3 * A) if discrete else A, B, C, D


def response(model, points):
    A, B, C, D = model
    return C @ np.linalg.solve(np.reshape(points, (-1, 1, 1)) * np.eye(len(A)) - A, B) + D


def largest_error(model, reduced, discrete):
    frequencies = np.geomspace(1e-3, np.pi if discrete else 1e4, 600)
    points = np.exp(1j * frequencies) if discrete else 1j * frequencies
    return np.linalg.norm(response(model, points) - response(reduced, points), 2, (1, 2)).max()


@BOTH_TIMES
def test_the_hankel_values_are_those_of_scipys_gramians(discrete):
    A, B, C, _ = random_model(discrete, n=6)
    solve = scipy.linalg.solve_discrete_lyapunov if discrete else scipy.linalg.solve_lyapunov
    squares = np.linalg.eigvals(solve(A, B @ B.T) @ solve(A.T, C.T @ C)).real
    found = balanced_truncation(A, B, C, discrete=discrete).hankel_singular_values
    assert found == pytest.approx(np.sqrt(np.sort(squares))[::-1], rel=1e-6)


@BOTH_TIMES
@pytest.mark.parametrize("match_gain", [False, True])
@pytest.mark.parametrize("order", [0, 1, 4, 9])
def test_the_error_lies_between_the_first_dropped_value_and_the_bound(discrete, match_gain, order):
    model = random_model(discrete)
    small = balanced_truncation(*model, order=order, discrete=discrete, match_gain=match_gain)
    error = largest_error(model, small, discrete)
    assert small.A.shape == (order, order)
    assert small.hankel_singular_values[order] <= error <= small.error_bound
    if match_gain:
        assert response(small, float(discrete)) == pytest.approx(response(model, float(discrete)))
    else:
        assert np.array_equal(small.D, model[3])


def test_a_tolerance_is_met_with_the_fewest_states():
    model = random_model(False)
    small = balanced_truncation(*model, tol=0.1)
    assert (
        small.error_bound <= 0.1 < balanced_truncation(*model, order=len(small.A) - 1).error_bound
    )


@BOTH_TIMES
def test_copies_of_a_model_merge_whatever_the_units_of_their_states(discrete):
    A, B, C, D = model = random_model(discrete, n=4)
    units = np.geomspace(1e-6, 1e6, 8)
    twice = np.kron(np.eye(2), A) * units / units[:, None], np.r_[B, B] / units[:, None]
    small = balanced_truncation(*twice, np.c_[C, C] * units / 2, D, discrete=discrete)
    assert len(small.A) == 4
    assert largest_error(model, small, discrete) < 1e-9


@BOTH_TIMES
@pytest.mark.parametrize("poles", [[0.0], [0.0, 0.0], [0.4], [2j, -2j]])
def test_modes_that_do_not_decay_are_kept(discrete, poles):
    poles = np.exp(0.3 * np.array(poles)) if discrete else poles
    stable, n = random_model(discrete), len(poles)
    A, B, C, _ = scipy.signal.zpk2ss([], poles, 1e-3)
    basis = np.linalg.qr(np.random.default_rng(1).standard_normal((14 + n, 14 + n)))[0]
    model = (
        basis @ scipy.linalg.block_diag(A.real, stable[0]) @ basis.T,
        basis @ np.vstack([B @ np.ones((1, 2)), stable[1]]),
        np.hstack([np.ones((3, 1)) @ C, stable[2]]) @ basis.T,
        stable[3],
    )
    small = balanced_truncation(*model, order=n + 6, discrete=discrete)
    assert np.poly(small.A[:n, :n]) == pytest.approx(np.poly(poles), abs=1e-9)
    assert largest_error(model, small, discrete) <= small.error_bound < np.inf
    with pytest.raises(ValueError, match=f"{n} modes do not decay"):
        balanced_truncation(*model, order=n - 1, discrete=discrete)


def test_a_model_with_no_dynamics_or_only_an_integrator_is_its_own_reduction():
    assert balanced_truncation([[-1.0]], [[0.0]], [[1.0]], [[2.0]]).A.shape == (0, 0)
    assert response(balanced_truncation([[0.0]], [[2.0]], [[3.0]]), 1.0) == pytest.approx(6.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"B": np.ones((3, 1))}, "B has shape"),
        ({"D": np.ones((2, 2))}, "D has shape"),
        ({"C": [[1.0, np.nan]]}, "must be finite"),
        ({"C": [[1.0, 1j]]}, "must be real"),
        ({"order": -1}, "order must be"),
        ({"tol": -1.0}, "tol must be"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        balanced_truncation(**{"A": -np.eye(2), "B": np.ones((2, 1)), "C": [[1, 1]]} | change)
