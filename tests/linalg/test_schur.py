"""Our QR iteration against LAPACK's, on both sides of each size at which it changes its ways."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import norm
from numpy.testing import assert_array_equal
from scipy.optimize import linear_sum_assignment

from neurodyn._linalg import francis, schur
from neurodyn._linalg.schur import schur_by_lapack, triangular_form
from tests.equations.oracles import EPS, draw, error, rotated

# Vectors have 8 entries, panels 32, and the stretch of a sweep 64. Workspaces are kept up to 48.
SMALL = [2, 3, 4, 7, 8, 9, 31, 32, 33, 34, 48, 49, 63, 64, 65, 99]
# Early deflation starts at 320, its window grows from 500, and LAPACK's reduction starts at 601.
LARGE = [319, 320, 321, 352, 500, 600, 601]


def graded(rng, n):
    return (draw(rng, n, n) + n * np.eye(n)) * np.logspace(0, 8, n)


def clustered(rng, n):
    centres = rng.choice([-1.0, 0.5, 2.0], n)
    return rotated(rng, np.diag(centres) + 1e-9 * draw(rng, n, n))


def defective(rng, n):
    """Return a matrix with Jordan blocks of order three."""
    places = np.arange(n)
    return rotated(rng, np.diag(places // 3 / n) + np.diag(places[1:] % 3 > 0, k=1))


# With each kind goes the power of the backward error by which its eigenvalues may move.
HARD = {"graded": (graded, 1), "clustered": (clustered, 1), "defective": (defective, 1 / 3)}
AWKWARD = {
    "random": lambda rng, n: draw(rng, n, n),
    "cyclic shift": lambda rng, n: np.roll(np.eye(n), 1, axis=0),
    "one Jordan block": lambda rng, n: rotated(rng, np.eye(n, k=1)),
    "one shifted Jordan block": lambda rng, n: rotated(rng, np.eye(n) + np.eye(n, k=1)),
    "two blocks": lambda rng, n: draw(rng, n, n) * np.equal.outer(*[np.arange(n) < n // 13] * 2),
    "repeated": lambda rng, n: rotated(rng, np.diag(np.arange(n) % 2.0)),
    "rank one": lambda rng, n: np.ones((n, n)),
    "skew": lambda rng, n: np.eye(n, k=1) - np.eye(n, k=-1),
    "steeply graded": lambda rng, n: draw(rng, n, n) * np.outer(*[np.logspace(0, -100, n)] * 2),
    "sparse": lambda rng, n: draw(rng, n, n) * (rng.random((n, n)) < 1.5 / n) + np.eye(n),
    "tiny": lambda rng, n: 1e-290 * draw(rng, n, n),
    "huge": lambda rng, n: 1e300 * draw(rng, n, n),
}


def ours(M):
    return francis.schur_by_francis(M, francis.workspace(len(M)))


def errors(M, S, U):
    """Return the backward error and the loss of orthogonality."""
    size = np.abs(M).max()
    backward = norm(U @ (S / size) @ U.conj().T - M / size) / norm(M / size)
    return np.array([backward, np.abs(U.conj().T @ U - np.eye(len(M))).max()])


def eigenvalues(S):
    """Check that S is in standard quasi-triangular form, and read off its eigenvalues."""
    blocks, values = np.flatnonzero(S.diagonal(-1)), S.diagonal().astype(complex)
    above, below = S[blocks, blocks + 1], S[blocks + 1, blocks]
    assert not np.tril(S, -2).any()
    assert 1 not in np.diff(blocks)
    assert_array_equal(S[blocks, blocks], S[blocks + 1, blocks + 1])
    assert_array_equal(np.sign(above), -np.sign(below))
    values[blocks] += 1j * np.sqrt(np.abs(above)) * np.sqrt(np.abs(below))
    values[blocks + 1] = values[blocks].conj()
    return values


def assert_as_good_as_lapack(M, power=None):
    (S, U), (T, V) = ours(M), scipy.linalg.schur(M)
    found, expected = eigenvalues(S), eigenvalues(T)
    assert (errors(M, S, U) < 4 * errors(M, T, V) + 10 * EPS).all()
    if power:
        distances = np.abs(found[:, None] - expected) / np.abs(expected).max(initial=1)
        assert distances[linear_sum_assignment(distances)].max() < 2 * (20 * len(M) * EPS) ** power


@pytest.mark.parametrize("n", SMALL + LARGE)
@pytest.mark.parametrize("kind", HARD)
def test_hard_spectra_agree_with_lapack(kind, n):
    build, power = HARD[kind]
    assert_as_good_as_lapack(build(np.random.default_rng(n), n), power)


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_matrices_are_reduced_as_well_as_by_lapack(kind):
    for n in [*SMALL, 321]:
        assert_as_good_as_lapack(AWKWARD[kind](np.random.default_rng(n), n))


@pytest.mark.parametrize("size", [1e-20, 1e-150, 1e-200])
def test_a_tiny_block_keeps_its_own_eigenvalues(size):
    large, small = draw(np.random.default_rng(0), 2, 6, 6)
    S, U = ours(scipy.linalg.block_diag(large, size * small))
    assert error(U[6:, 6:] @ S[6:, 6:] @ U[6:, 6:].T, size * small) < 1e-13


@pytest.mark.kernels
@pytest.mark.parametrize(("n", "smallest_windowed"), [(9, 320), (33, 320), (66, 30)])
def test_panels_and_early_deflation_at_small_sizes(monkeypatch, n, smallest_windowed):
    monkeypatch.setattr(francis, "_SMALLEST_WINDOWED", smallest_windowed)
    assert_as_good_as_lapack(clustered(np.random.default_rng(n), n), 1)


@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize("n", [1, 2, 40, 90])
def test_the_call_of_lapack_gives_a_schur_form(n, complex_):
    M = draw(np.random.default_rng(n), n, n, complex_=complex_)
    S, U = schur_by_lapack(M)
    assert not np.tril(S, -1 if complex_ else -2).any()
    assert errors(M, S, U).max() < 10 * n * EPS


def test_lapack_serves_other_processors_large_orders_and_failures(monkeypatch):
    M = draw(np.random.default_rng(0), 20, 20)
    expected = schur_by_lapack(M)[0]
    monkeypatch.setattr(schur, "has_wide_vectors", lambda: False)
    assert_array_equal(triangular_form(M).S, expected)
    monkeypatch.setattr(schur, "has_wide_vectors", lambda: True)
    assert_array_equal(triangular_form(M).S, ours(M)[0])
    assert schur.francis_workspace(2049) is None
    monkeypatch.setattr(francis, "schur_by_francis", lambda M, space: None)
    assert_array_equal(triangular_form(M).S, expected)
