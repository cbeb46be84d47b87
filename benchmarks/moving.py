"""Moving equations for tests and benchmarks, with SciPy's solver for each family."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg


def adjoint(stack):
    return stack.conj().mT


class Drift:
    """Makes matrices ``M₀ + shift·I + 0.3 (M₁ sin t + M₂ cos 1.7t)`` with entries N(0, 1/n)."""

    def __init__(self, ts, seed=0, is_complex=False):
        self.ts, self.rng, self.is_complex = ts, np.random.default_rng(seed), is_complex

    def random(self, rows, columns):
        parts = self.rng.standard_normal((2, rows, columns)) / np.sqrt(max(rows, columns))
        return (parts[0] + 1j * parts[1]) / np.sqrt(2) if self.is_complex else parts[0]

    def matrix(self, rows, columns, shift=0.0):
        t = self.ts[:, None, None]
        stack = self.random(rows, columns) * (0.3 * np.sin(t))
        stack += self.random(rows, columns) * (0.3 * np.cos(1.7 * t))
        stack += self.random(rows, columns) + shift * np.eye(rows, columns)
        return stack

    def regular(self, n):
        return self.matrix(n, n, 3.0 if n <= 8 else 1.5)

    def definite(self, n):
        root = self.matrix(n, n)
        square = root @ adjoint(root) + 0.5 * np.eye(n)
        return 0.5 * (square + adjoint(square))


class Jumps(Drift):
    """Makes matrices like those of `Drift`, but drawn anew at each sample."""

    def matrix(self, rows, columns, shift=0.0):
        return np.array([self.random(rows, columns) for _ in self.ts]) + shift * np.eye(
            rows, columns
        )


class Example(NamedTuple):
    """Samples of one family, and its solver in SciPy."""

    make: Callable  # (drift, m, n) -> the stacks of coefficients
    solve: Callable


def _generalized(A, B, C, D, R):
    inverse = np.linalg.inv
    return scipy.linalg.solve_sylvester(inverse(C) @ A, D @ inverse(B), inverse(C) @ R @ inverse(B))


EXAMPLES = {
    "sylvester": Example(
        lambda d, m, n: (d.regular(m), d.regular(n), d.matrix(m, n)),
        scipy.linalg.solve_sylvester,
    ),
    "generalized-sylvester": Example(
        lambda d, m, n: (*(d.matrix(k, k, 3.0) for k in (m, n, m, n)), d.matrix(m, n)),
        _generalized,
    ),
    "lyapunov": Example(
        lambda d, m, n: (-d.regular(m), d.definite(m)),
        lambda A, Q: scipy.linalg.solve_continuous_lyapunov(A, -Q),
    ),
    "stein": Example(
        lambda d, m, n: (0.45 * d.matrix(m, m), d.definite(m)),
        scipy.linalg.solve_discrete_lyapunov,
    ),
    "linear-system": Example(lambda d, m, n: (d.regular(m), d.matrix(m, n)), scipy.linalg.solve),
    "inverse": Example(lambda d, m, n: (d.regular(m),), scipy.linalg.inv),
    "pseudo-inverse": Example(lambda d, m, n: (d.matrix(m, n, 1.5),), scipy.linalg.pinv),
    "riccati": Example(
        lambda d, m, n: (d.matrix(m, m, -0.3), d.matrix(m, n, 1.0), d.definite(m), d.definite(n)),
        scipy.linalg.solve_continuous_are,
    ),
    "discrete-riccati": Example(
        lambda d, m, n: (d.matrix(m, m), d.matrix(m, n, 1.0), d.definite(m), d.definite(n)),
        scipy.linalg.solve_discrete_are,
    ),
    "square-root": Example(lambda d, m, n: (d.regular(m),), scipy.linalg.sqrtm),
}


def spring_chain(ts, masses, seed=0):
    """Return A, B and C for the coupling between two damped chains whose springs soften."""
    rng, t = np.random.default_rng(seed), ts[:, None, None]

    def chain(damping):
        links = np.eye(masses) - np.eye(masses, k=-1)
        springs = rng.uniform(1, 3, (masses, 1))
        springs = springs * (1 + 0.4 * np.tanh(np.sin(rng.uniform(0.5, 3, (masses, 1)) * t)))
        A = np.zeros((len(ts), 2 * masses, 2 * masses))
        A[:, :masses, masses:] = np.eye(masses)
        A[:, masses:, :masses] = -links.T @ (springs * links) - np.eye(masses)
        A[:, masses:, masses:] = -np.eye(masses) * (damping + 0.1 * np.cos(2.3 * t))
        return A

    force = np.sin(rng.uniform(0.5, 3, (2 * masses, 1)) * t + rng.uniform(0, 6, (2 * masses, 1)))
    return chain(0.8), np.ascontiguousarray(chain(0.5).mT), -force @ force.mT


def drifting_program(drift, n):
    """Return H, f, A and the bounds of 2n rows, of which about 0.6 n are active."""
    H, f, A = drift.definite(n), 3 * np.sqrt(n) * drift.matrix(n, 1)[..., 0], drift.matrix(2 * n, n)
    middle = drift.matrix(2 * n, 1)[..., 0]
    return H, f, A, middle - 1, middle + 1


def allocation_program(drift, n):
    """Return H, f, A and all four bounds, for n limited actuators that meet n / 4 demands."""
    H, A = drift.definite(n), drift.matrix(n // 4, n)
    f, wanted, spare = np.sqrt(n) * drift.matrix(3, n).swapaxes(0, 1)
    demands, limit = (A @ np.sin(wanted)[..., None])[..., 0], 1.2 + 0.1 * np.sin(spare)
    return H, 1.5 * f, A, demands, demands.copy(), -limit, limit
