"""Sharing a motion of the tip among joints that have bounds.

`allocate` minimises ``|x - preferred|² / 2 + penalty * |J x - demand|`` over
``lower <= x <= upper``. The second norm is not squared, so it is an exact penalty: the demand is
met as long as its multiplier y stays within `penalty`. Past that, the result is damped least
squares with just enough damping to hold y there. An active-set method finds which joints rest on a
bound.
"""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine

# Below this singular value of the dimensionless Jacobian, a direction counts as weak.
WEAK = 0.02
# Keeps the factorisation positive when the free joints span too few directions.
_LEAST_DAMPING = 1e-13
_PENALTY_TOLERANCE = 1e-6
_MOST_DAMPINGS = 20


class Allocation(NamedTuple):
    """The problem, its solution `x`, and working arrays."""

    J: Array  # (6, n)
    demand: Array  # (6,)
    preferred: Array  # (n,) the motion to make where the demand leaves room
    lower: Array  # (n,) at most 0
    upper: Array  # (n,) at least 0
    x: Array  # (n,)
    active: Array  # (n,) -1 or 1 for a joint on that bound, else 0
    free_x: Array  # (n,) where each joint would go if it were free
    gram: Array  # (7, 6) J Jᵀ of the free joints, then what is left for them to do
    factor: Array  # (6, 6)
    y: Array  # (2, 6) the multiplier, and a spare row


def new_allocation(n: int) -> Allocation:
    """Return a zeroed problem for `n` joints."""
    shapes = {"J": (6, n), "demand": (6,), "gram": (7, 6), "factor": (6, 6), "y": (2, 6)}
    return Allocation(*(np.zeros(shapes.get(name, (n,))) for name in Allocation._fields))


@subroutine
def allocate(problem: Allocation, penalty: float, damping: float) -> float:
    """Fill in ``problem.x`` and ``problem.active``, and return the size of the multiplier.

    `damping` is the least to use, as in ``J Jᵀ + damping² I``.
    """
    J, preferred, lower, upper = problem.J, problem.preferred, problem.lower, problem.upper
    x, active, free_x, y = problem.x, problem.active, problem.free_x, problem.y
    n = len(x)
    for k in range(n):
        x[k] = active[k] = 0.0
    multiplier = 0.0
    for _pass in range(4 * n + 4):  # every pass lowers the cost, so stopping early is safe
        _gather_free_joints(problem)
        multiplier = _find_multiplier(problem.gram, problem.factor, y, penalty, damping)
        share, blocking = 1.0, -1
        for k in range(n):
            goal = preferred[k]
            for i in range(6):
                goal += J[i, k] * y[0, i]
            free_x[k] = goal
            if active[k] == 0 and not lower[k] <= goal <= upper[k]:
                room = ((upper[k] if goal > upper[k] else lower[k]) - x[k]) / (goal - x[k])
                if room < share:
                    share, blocking = room, k
        violation, freed = 0.0, -1
        for k in range(n):
            if active[k] == 0:
                x[k] = clip(x[k] + share * (free_x[k] - x[k]), lower[k], upper[k])
            elif lower[k] < upper[k] and active[k] * (x[k] - free_x[k]) > violation:
                violation, freed = active[k] * (x[k] - free_x[k]), k
        if blocking >= 0:
            active[blocking] = 1.0 if free_x[blocking] > upper[blocking] else -1.0
            x[blocking] = upper[blocking] if active[blocking] > 0 else lower[blocking]
        elif freed >= 0:
            active[freed] = 0.0
        else:
            break
    return multiplier


@kernel
def clip(value: float, low: float, high: float) -> float:
    """Return the nearest number to `value` from `low` to `high`."""
    return low if value < low else high if value > high else value


@kernel
def _gather_free_joints(problem: Allocation) -> None:
    J, gram = problem.J, problem.gram
    for i in range(6):
        gram[6, i] = problem.demand[i]
        for j in range(6):
            gram[i, j] = 0.0
    for k in range(J.shape[1]):
        free = problem.active[k] == 0
        given = problem.preferred[k] if free else problem.x[k]
        for i in range(6):
            gram[6, i] -= J[i, k] * given
            if free:
                for j in range(i + 1):
                    gram[i, j] += J[i, k] * J[j, k]


@subroutine
def _find_multiplier(gram: Array, L: Array, y: Array, penalty: float, damping: float) -> float:
    # Newton's method on 1/|y| as a function of the shift is monotone from below (Moré and
    # Sorensen's secular equation).
    trace = 1.0
    for i in range(6):
        trace += gram[i, i]
    shift, size = max(damping * damping, _LEAST_DAMPING * trace), 0.0
    for _ in range(_MOST_DAMPINGS):
        _factorise(gram, shift, L)
        _solve_lower(L, gram, 6, y, 0)
        size = 0.0
        for i in range(5, -1, -1):
            value = y[0, i]
            for j in range(i + 1, 6):
                value -= L[j, i] * y[0, j]
            y[0, i] = value * L[i, i]
            size += y[0, i] * y[0, i]
        size = math.sqrt(size)
        if size <= penalty * (1 + _PENALTY_TOLERANCE):
            break
        shift += (size / penalty - 1) * size * size / _solve_lower(L, y, 0, y, 1)
    return size


@kernel
def _factorise(gram: Array, shift: float, L: Array) -> None:
    # Cholesky, keeping the reciprocals of the diagonal.
    for i in range(6):
        for j in range(i + 1):
            value = gram[i, j]
            for k in range(j):
                value -= L[i, k] * L[j, k]
            L[i, j] = value * L[j, j] if j < i else 1 / math.sqrt(max(value, 0.0) + shift)


@kernel
def _solve_lower(L: Array, source: Array, row: int, out: Array, out_row: int) -> float:
    energy = 0.0
    for i in range(6):
        value = source[row, i]
        for j in range(i):
            value -= L[i, j] * out[out_row, j]
        out[out_row, i] = value * L[i, i]
        energy += out[out_row, i] * out[out_row, i]
    return energy
