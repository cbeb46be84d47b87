"""The calls of the banded elimination, for one small equation or for a stack of them."""

import functools
import threading
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import address_of, call_at
from neurodyn._native.jit import array_type, compiled, type_of, types
from neurodyn._native.vectors import padded_zeros
from neurodyn._threads import both
from neurodyn.equations._banded import solve_banded
from neurodyn.equations._conditioning import probe
from neurodyn.equations._operator import Operator

# Up to these sizes no other method is as quick.
SMALL_UNKNOWNS, SMALL_SIDE = 81, 28

_THREADED_WORK = 200_000


def solve_small(operator: Operator, rhs: Array, out: Array) -> int | None:
    """Solve one equation, finite or not, into `out`; return its orientation, or None to decline."""
    m, n = out.shape
    if m < n:
        return solve_small(operator.transposed(), rhs.T, out.T)
    entry, address, eye, sign, space = _workspace(m, n, 2, out.dtype, threading.get_ident())
    A, B, C, D, first, second = operator
    B, C, D = eye if B is None else B, eye if C is None else C, eye if D is None else D
    return None if entry(address, A, B, C, D, first, second, rhs, out, sign, space) else sign.item()


def solve_small_alone(
    A: Array, B: Array | None, D: Array | None, first: float, second: float, rhs: Array
) -> Array | None:
    """Solve ``first A X B + second X D = rhs`` for X no wider than tall, or decline.

    Building an `Operator` and choosing a solver would cost more than such an equation does.
    """
    m, n = shape = rhs.shape
    if not (0 < n <= m <= SMALL_SIDE and m * n <= SMALL_UNKNOWNS):
        return None
    entry, address, eye, sign, space = _workspace(m, n, 2, rhs.dtype, threading.get_ident())
    X, B, D = np.empty(shape, rhs.dtype), eye if B is None else B, eye if D is None else D
    return None if entry(address, A, B, eye, D, first, second, rhs, X, sign, space) else X


def solve_small_stack(
    operator: Operator, rhs: Array, out: Array, orientation: Array, split: bool = True
) -> int:
    """Solve a stack into `out`, and return how many samples are marked `UNSOLVED`."""
    count, m, n = out.shape
    if m < n:
        return solve_small_stack(operator.transposed(), rhs.mT, out.mT, orientation)
    if split and count > 1 and count * (m * n + 2) ** 2 > _THREADED_WORK:
        return _solve_halves(operator, rhs, out, orientation)
    entry, address, eye, _, space = _workspace(m, n, 3, out.dtype, threading.get_ident())
    A, B, C, D, first, second = operator
    B, C, D = eye if B is None else B, eye if C is None else C, eye if D is None else D
    return entry(address, A, B, C, D, first, second, rhs, out, orientation, space)


def _solve_halves(operator: Operator, rhs: Array, out: Array, orientation: Array) -> int:
    def solve_part(part: slice) -> int:
        own = operator.map(lambda stack: stack[part] if len(stack) > 1 else stack)
        side = rhs[part] if len(rhs) > 1 else rhs
        return solve_small_stack(own, side, out[part], orientation[part], split=False)

    half = len(out) // 2
    return sum(both(lambda: solve_part(slice(half)), lambda: solve_part(slice(half, None))))


@functools.lru_cache(maxsize=32)
def _workspace(m: int, n: int, ndim: int, dtype: np.dtype[Any], thread: int) -> tuple[Any, ...]:
    K, work = padded_zeros((2, m * n + 2, m * n + 2), dtype), padded_zeros((8, m, m), dtype)
    space = K, work, np.ones((2, m)), probe(m, n), np.empty(1, np.intp)
    kinds = type_of(space)
    address = address_of(solve_banded, *_signature(dtype, 3), *(kinds or ()))
    entry = compiled(_call, types.intp, *_signature(dtype, ndim), kinds, nogil=ndim == 3)
    return entry, address, np.empty((1, 0, 0)[-ndim:], dtype), np.empty(1, np.int8), space


def _signature(dtype: np.dtype[Any], ndim: int) -> tuple[Any, ...]:
    given, out = array_type(dtype, ndim, "A", readonly=True), array_type(dtype, ndim, "A")
    return *[given] * 4, types.float64, types.float64, given, out, array_type(np.int8, 1, "A")


def _call(
    address: int, A: Array, B: Array, C: Array, D: Array, first: float, second: float,
    rhs: Array, out: Array, orientation: Array, space: tuple[Array, ...],
) -> int:  # fmt: skip
    """Call `solve_banded`, with one equation as a stack; Python is slow to make those views."""
    K, work, scales, noise, unsolved = space
    if out.ndim == 2:
        call_at(
            address, A[None], B[None], C[None], D[None], first, second, rhs[None], out[None],
            orientation, K, work, scales, noise, unsolved,
        )  # fmt: skip
    else:
        call_at(
            address, A, B, C, D, first, second, rhs, out,
            orientation, K, work, scales, noise, unsolved,
        )  # fmt: skip
    return unsolved[0]
