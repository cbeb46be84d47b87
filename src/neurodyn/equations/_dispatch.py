"""Takes each equation of a stack through the quick methods, and then through a careful one."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from neurodyn._checks import Array
from neurodyn._threads import both
from neurodyn.equations._conditioning import DECLINED
from neurodyn.equations._dense.banded import solve_banded
from neurodyn.equations._dense.bartels_stewart import without_waking_blas
from neurodyn.equations._dense.sign import solve_by_sign
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._methods import quick_methods
from neurodyn.equations._operator import Operator
from neurodyn.equations._roth import solve_by_roth

_UNFACTORED = {"sign": solve_by_sign, "roth": solve_by_roth}
METHOD_OPTIONS = ("auto", "schur", *_UNFACTORED)

_THREADED_WORK = 200_000


def solve_stack(operator: Operator, rhs: Array, out: Array, signs: Array) -> None:
    """Solve checked equations ``L(X) = rhs`` into `out`, with the same bits alone or together.

    All arrays are 3-D, finite and of one dtype; a stack of length one is constant. The int8 array
    `signs` receives the sign of each operator's determinant, or 0 for complex data.

    Raises
    ------
    SingularEquationError, OverflowError
        With the first such sample in the attribute ``index``. Those before it are solved.

    Examples
    --------
    >>> A, out, signs = np.array([[[1.0]], [[-2.0]]]), np.empty((2, 1, 1)), np.empty(2, np.int8)
    >>> solve_stack(Operator.lyapunov(A), np.ones((1, 1, 1)), out, signs)
    >>> out.ravel().tolist(), signs.tolist()
    ([0.5, -0.25], [1, -1])
    """
    if declined := solve_stack_quickly(operator, rhs, out, signs):
        solve_carefully(operator, rhs, out, signs, declined, "auto")


def solve_stack_quickly(operator: Operator, rhs: Array, out: Array, signs: Array) -> list[int]:
    """Try the quick methods on each sample, finite or not, and return the indices declined."""
    count, m, n = out.shape
    methods = quick_methods((m, n), operator.B is None, operator.C is None, out.dtype)
    if methods != [solve_banded] or not count:
        for k in range(count):
            tries = (solve(_samples(operator, k), _part(rhs, k), out[k]) for solve in methods)
            signs[k] = next((sign for sign in tries if sign != DECLINED), DECLINED)
    elif count > 1 and count * (m * n + 2) ** 2 > _THREADED_WORK:

        def solve_part(part: slice) -> None:
            solve_banded(_samples(operator, part), _part(rhs, part), out[part], signs[part])

        both(lambda: solve_part(slice(count // 2)), lambda: solve_part(slice(count // 2, None)))
    elif solve_banded(operator, rhs, out, signs) != DECLINED and count == 1:
        return []
    return np.flatnonzero(signs == DECLINED).tolist()


def solve_carefully(
    operator: Operator, rhs: Array, out: Array, signs: Array, indices: Iterable[int], method: str
) -> None:
    """Solve the given finite samples one by one; constant coefficients are factorised once."""
    factors = None
    for index in indices:
        side = _part(rhs, index)
        try:
            if method in _UNFACTORED:
                out[index] = _UNFACTORED[method](_samples(operator, index), side)
                continue
            if factors is None or any(M is not None and len(M) > 1 for M in operator[:4]):
                factors = Factorization(_samples(operator, index), shortcuts=method == "auto")
            with without_waking_blas(side.shape):
                out[index], signs[index] = factors.solve_checked(side), factors.orientation
        except (LinAlgError, OverflowError) as error:
            error.index = index  # type: ignore[union-attr]
            raise


def _samples(operator: Operator, at: int | slice) -> Operator:
    A, B, C, D, first, second = operator
    return Operator(_part(A, at), _part(B, at), _part(C, at), _part(D, at), first, second)


def _part(stack: Any, at: int | slice) -> Any:
    """Index a stack, which is None for an identity and has length one if it is constant."""
    if stack is None or len(stack) > 1:
        return stack if stack is None else stack[at]
    return stack if isinstance(at, slice) else stack[0]
