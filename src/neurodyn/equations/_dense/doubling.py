"""Riccati equations by structure-preserving doubling, which needs only products and inverses.

After k steps, A stands for the closed loop to the power 2^k. So convergence itself proves that the
root is stabilising.
"""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.hermitian import assign_adjoint
from neurodyn._linalg.inverse import Pivoting, invert, new_pivoting, typical_eigenvalue
from neurodyn._linalg.matrices import (
    ADJOINT,
    PLAIN,
    add_identity,
    add_product,
    assign,
    multiply,
    norm,
    product,
)
from neurodyn._native.jit import subroutine

# With a mode on the stability boundary A only halves at each step, and must not get through.
_MOST_STEPS = 24


class Doubling(NamedTuple):
    """The coefficients, which the iteration overwrites, and room for it."""

    A: Array
    G: Array
    H: Array
    work: Array
    hamiltonian: Array
    pivoting: Pivoting


def new_doubling(n: int, dtype: Any, *, continuous: bool) -> Doubling:
    """Return room for an equation with `n` states."""
    order = 2 * n if continuous else 0
    A, G, H = np.zeros((3, n, n), dtype)
    work, hamiltonian = np.zeros((3, n, n), dtype), np.zeros((order, order), dtype)
    return Doubling(A, G, H, work, hamiltonian, new_pivoting(2 * n, dtype))


@subroutine
def double(room: Doubling, quadratic: bool, enough: float) -> bool:
    """Turn H into the stabilising X with ``X = Aᴴ X (I + G X)⁻¹ A + H``, or return False.

    G counts as zero unless the equation is `quadratic`. The relative error is about `enough`².
    """
    A, G, H = room.A, room.G, room.H
    T, TA, partial = room.work[0], room.work[1], room.work[2]
    for _ in range(_MOST_STEPS):
        if quadratic:
            product(T, G, H)
            add_identity(T, 1.0)
            if not invert(T, room.pivoting):
                return False
            product(TA, T, A)
            product(partial, T, G)
            product(T, A, partial)
            multiply(G, T, A, 1.0, 1.0, PLAIN, ADJOINT)
        else:
            assign(TA, A, 1.0)
        product(partial, H, TA)
        multiply(H, A, partial, 1.0, 1.0, ADJOINT, PLAIN)
        product(partial, A, TA)
        assign(A, partial, 1.0)
        if not enough <= norm(A) < np.inf:
            return norm(A) < enough
    return False


@subroutine
def best_shift(room: Doubling) -> float:
    """Return the geometric mean of the closed loop's poles, or 0 if one of them is 0."""
    n, hamiltonian = len(room.A), room.hamiltonian
    for i in range(n):
        for j in range(n):
            hamiltonian[i, j], hamiltonian[i, n + j] = room.A[i, j], room.G[i, j]
            hamiltonian[n + i, j], hamiltonian[n + j, n + i] = room.H[i, j], -np.conj(room.A[i, j])
    if not invert(hamiltonian, room.pivoting):
        return 0.0
    # The odd factor keeps round data from making the shift an eigenvalue of A.
    return 1.0731 * typical_eigenvalue(hamiltonian, room.pivoting)


@subroutine
def discretize(room: Doubling, quadratic: bool, shift: float) -> bool:
    """Turn ``Aᴴ X + X A − X G X + H = 0`` into the equation of `double`, by Cayley's transform."""
    A, G, H = room.A, room.G, room.H
    W, HA, AG = room.work[0], room.work[1], room.work[2]
    add_identity(A, -shift)
    assign_adjoint(W, A)
    if not invert(A, room.pivoting):
        return False
    product(HA, H, A)
    if quadratic:
        add_product(W, HA, G, 1.0)
        if not invert(W, room.pivoting):
            return False
        product(AG, A, G)
        multiply(G, AG, W, 2.0 * shift, 0.0, PLAIN, PLAIN)
        assign_adjoint(A, W)
    multiply(H, A, HA, 2.0 * shift, 0.0, ADJOINT, PLAIN)
    assign(A, A, 2.0 * shift)
    add_identity(A, 1.0)
    return True
