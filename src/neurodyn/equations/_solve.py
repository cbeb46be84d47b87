"""The dense solvers that users call."""

import math

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, check_finite
from neurodyn.equations._arguments import (
    as_matrices,
    as_stack,
    check_shape,
    square_size,
    stack_shape,
)
from neurodyn.equations._default import solve_each, solve_easy
from neurodyn.equations._operator import Operator


def solve_sylvester(A: ArrayLike, B: ArrayLike, C: ArrayLike) -> Array:
    """Solve ``A X + X B = C``."""
    matrices = a, b, c = as_matrices("ABC", A, B, C)
    check_shape(c, "C", square_size(a, "A"), square_size(b, "B"), "A and B")
    return _solve(Operator.sylvester(a, b), "ABC", matrices)


def solve_lyapunov(A: ArrayLike, Q: ArrayLike) -> Array:
    """Solve ``A X + X Aᴴ + Q = 0``."""
    matrices = a, q = as_matrices("AQ", A, Q)
    check_shape(q, "Q", n := square_size(a, "A"), n, "A")
    return _solve(Operator.lyapunov(a).negated(), "AQ", matrices)


def solve_stein(A: ArrayLike, Q: ArrayLike) -> Array:
    """Solve ``A X Aᴴ − X + Q = 0``."""
    matrices = a, q = as_matrices("AQ", A, Q)
    check_shape(q, "Q", n := square_size(a, "A"), n, "A")
    return _solve(Operator.stein(a).negated(), "AQ", matrices)


def _solve(operator: Operator, names: str, matrices: list[Array]) -> Array:
    leading = stack_shape(names, matrices)
    operator = operator.map(lambda M: as_stack(M, leading))
    rhs = as_stack(matrices[-1], leading)
    out = np.empty((math.prod(leading), *rhs.shape[1:]), rhs.dtype)
    orientation = np.empty(len(out), np.int8)
    if left_over := solve_easy(operator, rhs, out, orientation):
        for name, matrix in zip(names, matrices, strict=True):
            check_finite(matrix, name)
        solve_each(operator, rhs, out, orientation, left_over)
    return out.reshape(leading + rhs.shape[1:])
