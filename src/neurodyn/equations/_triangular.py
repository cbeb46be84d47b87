"""The equation with triangular coefficients, halved recursively so that products do the work."""

import functools
import threading
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.blas import multiply_blocks
from neurodyn._native.jit import array_type, compiled, kernel, subroutine, types
from neurodyn._native.vectors import padded_zeros
from neurodyn.equations._leaf import SYSTEM_SIZE, is_joined, solve_leaf
from neurodyn.equations._operator import Operator

_LEAF = 48
_MOST_HALVINGS = 64


def solve_triangular(operator: Operator, F: Array, bases: tuple[Array, ...] = ()) -> int:
    """Overwrite C-ordered `F` with the solution, and return the sign of a real determinant.

    The coefficients are C-ordered and upper triangular, but for real 2 by 2 diagonal blocks. A
    singular equation leaves entries that are not finite. With four contiguous `bases`, the right
    side is ``U F V`` and the result ``W X Z``.
    """
    entry, eye, no_bases, space = _workspace(F.dtype, min(F.shape[1], _LEAF), threading.get_ident())
    A, B, C, D, first, second = operator
    return entry(
        A, eye if B is None else B, eye if C is None else C, eye if D is None else D,
        first, second, F, bases or no_bases, *space,
    )  # fmt: skip


@functools.lru_cache(maxsize=16)
def _workspace(dtype: np.dtype[Any], width: int, thread: int) -> tuple[Any, ...]:
    matrix = array_type(dtype, 2)
    entry = compiled(
        _solve,
        *[matrix] * 4, types.float64, types.float64, matrix,
        types.UniTuple(array_type(dtype, 2, "A"), 4),
        array_type(dtype, 3), array_type(dtype, 1), array_type(np.intp, 2),
        nogil=True,
    )  # fmt: skip
    work, tasks = padded_zeros((5, _LEAF, width), dtype), np.empty((_MOST_HALVINGS, 8), np.intp)
    identity = np.empty((0, 0), dtype)
    return entry, identity, (identity,) * 4, (work, np.zeros(SYSTEM_SIZE, dtype), tasks)


def _solve(
    A: Array, B: Array, C: Array, D: Array, first: float, second: float, F: Array,
    bases: tuple[Array, ...], work: Array, system: Array, tasks: Array,
) -> int:  # fmt: skip
    """Work through a stack of blocks of F; an empty matrix is an identity.

    Each task holds the bounds of a block, and of a solved one whose effect it has yet to lose.
    """
    m, n = F.shape
    turning, whole = len(bases[0]) > 0, F[0:m, 0:n]
    scratch = np.empty((m if turning or len(B) else 0, n), F.dtype)
    if turning:
        _add_term(whole, 1.0, bases[0], whole, bases[1], 0.0, scratch)
    sign, count = 1, _push(tasks, 0, (0, m, 0, n, 0, 0, 0, 0))
    while count:
        count -= 1
        task = tasks[count]
        top, bottom, start, stop = task[0], task[1], task[2], task[3]
        rows, columns = slice(top, bottom), slice(start, stop)
        below, before = slice(task[4], task[5]), slice(task[6], task[7])
        for weight, left, right in (first, A, B), (second, C, D):
            if task[5] and (len(left) or task[4] == top) and (len(right) or task[6] == start):
                block, known = F[rows, columns], F[below, before]
                _add_term(
                    block, -weight, left[rows, below], known, right[before, columns], 1.0, scratch
                )
        if max(bottom - top, stop - start) <= _LEAF:
            sign *= solve_leaf(A, B, C, D, first, second, F, top, bottom, start, stop, work, system)
        elif bottom - top >= stop - start:
            cut = _cut(A, C, top, bottom)
            count = _push(tasks, count, (top, cut, start, stop, cut, bottom, start, stop))
            count = _push(tasks, count, (cut, bottom, start, stop, 0, 0, 0, 0))
        else:
            cut = _cut(B, D, start, stop)
            count = _push(tasks, count, (top, bottom, cut, stop, top, bottom, start, cut))
            count = _push(tasks, count, (top, bottom, start, cut, 0, 0, 0, 0))
    if turning:
        _add_term(whole, 1.0, bases[2], whole, bases[3], 0.0, scratch)
    return sign


@subroutine
def _push(tasks: Array, count: int, task: tuple[int, ...]) -> int:
    for k in range(len(task)):
        tasks[count, k] = task[k]
    return count + 1


@subroutine
def _add_term(
    out: Array, weight: float, left: Array, middle: Array, right: Array, keep: float, scratch: Array
) -> None:
    """Set ``out = keep * out + weight * left middle right``, where one factor may be empty."""
    if len(left) and len(right):
        partial = scratch[0 : len(middle), 0 : out.shape[1]]
        multiply_blocks(partial, 1.0, middle, right, 0.0)
        multiply_blocks(out, weight, left, partial, keep)
    else:
        multiply_blocks(
            out, weight, left if len(left) else middle, middle if len(left) else right, keep
        )


@kernel
def _cut(S: Array, T: Array, start: int, stop: int) -> int:
    """Return a place near the middle that leaves large leaves and does not split a 2 by 2 block."""
    leaves = -(-(stop - start) // (_LEAF - 1))
    cut = start + (stop - start) * (leaves // 2) // leaves
    return cut + is_joined(S, T, cut - 1)
