"""The Schur form on both sides of the size where sweeps are batched and deflation comes early."""

import numpy as np
import pytest
from numpy.linalg import norm
from scipy.linalg import block_diag

from neurodyn.equations._francis import real_schur
from tests.equations.oracles import EPS, draw, error, rotated

MATRICES = {
    "random": lambda rng, n: draw(rng, n, n),
    "cyclic": lambda rng, n: np.roll(np.eye(n), 1, axis=0),
    "defective": lambda rng, n: rotated(rng, np.eye(n, k=1)),
    "graded": lambda rng, n: (draw(rng, n, n) + n * np.eye(n)) * np.logspace(0, 8, n),
    "blocks": lambda rng, n: block_diag(draw(rng, 25, 25), draw(rng, n - 25, n - 25)),
}


@pytest.mark.parametrize("n", [64, 321, 352])
@pytest.mark.parametrize("kind", MATRICES)
def test_the_form_is_quasi_triangular_and_orthogonally_similar(rng, kind, n):
    M = MATRICES[kind](rng, n)
    S, U = real_schur(M)
    below = S.diagonal(-1) != 0
    assert not np.tril(S, -2).any()
    assert not (below[1:] & below[:-1]).any()
    assert norm(U @ S @ U.T - M) < n * EPS * norm(M)
    assert np.abs(U.T @ U - np.eye(n)).max() < n * EPS


@pytest.mark.parametrize("size", [1e-20, 1e-150, 1e-200])
def test_a_tiny_block_keeps_its_own_eigenvalues(rng, size):
    large, small, M = draw(rng, 5, 5), draw(rng, 6, 6), np.zeros((11, 11))
    M[:5, :5], M[5:, 5:] = large, size * small
    S, U = real_schur(M)
    assert error(U[5:, 5:] @ S[5:, 5:] @ U[5:, 5:].T, size * small) < 1e-13
