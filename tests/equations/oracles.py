"""Random equations, and their Kronecker matrices as an independent check."""

import numpy as np

EPS = np.finfo(float).eps


def draw(rng, *shape, complex_=False):
    values = rng.standard_normal(shape)
    return values + 1j * rng.standard_normal(shape) if complex_ else values


def stable(rng, n, complex_=False):
    """Return a matrix with its spectrum in a disc around −2."""
    M = draw(rng, n, n, complex_=complex_)
    return 1.5 * M / np.linalg.norm(M, 2) - 2 * np.eye(n)


def rotated(rng, M):
    Q = np.linalg.qr(draw(rng, *M.shape, complex_=np.iscomplexobj(M)))[0]
    return Q @ M @ Q.conj().T


def kronecker(operator):
    m, n = operator.shape
    A, B, C, D = (
        np.eye(size) if M is None else M for M, size in zip(operator[:4], (m, n, m, n), strict=True)
    )
    return operator.first * np.kron(A, B.T) + operator.second * np.kron(C, D.T)


def error(X, exact):
    return np.abs(X - exact).max() / np.abs(exact).max()


def lapack_ratio(A, B, C, X):
    """Return the residual in the measure that LAPACK's own tests hold below 20."""
    size = max(np.abs(A).max(), np.abs(B).max())
    return np.abs(A @ X + X @ B - C).max() / (EPS * size * np.abs(X).max())
