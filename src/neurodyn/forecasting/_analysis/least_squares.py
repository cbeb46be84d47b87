"""Least squares that grows a few rows at a time, for the searches that make a plan.

They try hundreds of small fits, each of which would cost several calls to NumPy.
"""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, subroutine, types
from neurodyn._native.vectors import add_scaled, copy_scaled, dot, energy

VECTOR, MATRIX = array_type(float, 1), array_type(float, 2)
_DEPENDENT = 1e-14  # a row adds nothing if less than this share of its energy, or of 1, is new
_BLOCK = 32


class Extension(NamedTuple):
    """Further orthonormal rows for a fit, the residual that they leave, and its sum of squares."""

    squares: float
    rows: Array
    residual: Array


class GrowingFit:
    """The `residual` of a target after least squares on `size` rows, with room for `spare` more."""

    def __init__(self, target: Array, rows: Array, spare: int = 0) -> None:
        self._basis = np.empty((len(rows) + spare, len(target)))
        self.size, self.residual = 0, target
        self._take_out = compiled(_take_out, MATRIX, MATRIX, VECTOR)
        self.accept(self.attempt(rows))

    def attempt(self, rows: Array) -> Extension:
        """Return what these rows would do for the fit."""
        rows, residual = rows.copy(), self.residual.copy()
        return Extension(self._take_out(self._basis[: self.size], rows, residual), rows, residual)

    def accept(self, extension: Extension) -> None:
        """Make an attempt part of the fit."""
        self.squares, rows, self.residual = extension
        self._basis[self.size : self.size + len(rows)] = rows
        self.size += len(rows)


def without_season(series: Array, season: int) -> Array:
    """Return `series` less the mean of each phase."""
    result = series.copy()
    compiled(_centre_phases, VECTOR, types.int64, VECTOR)(result, season, np.empty(len(series)))
    return result


def _centre_phases(row: Array, period: int, sums: Array) -> None:
    centre_phases(row, period, sums)


def _take_out(basis: Array, rows: Array, target: Array) -> float:
    return take_out(basis, rows, target)


@subroutine
def take_out(basis: Array, rows: Array, target: Array) -> float:
    """Make `rows` orthonormal, to `basis` too, and take them out of `target`; return its energy."""
    n = len(target)
    for k in range(len(rows)):
        row = rows[k]
        before = max(energy(row, n), 1.0)
        project_out(basis, row)
        project_out(rows[:k], row)
        after = energy(row, n)
        copy_scaled(row, 1 / math.sqrt(after) if after > _DEPENDENT * before else 0.0, row, n)
    project_out(rows, target)
    return energy(target, n)


@subroutine
def project_out(basis: Array, row: Array) -> None:
    """Remove from `row` its part along each of the orthonormal rows of `basis`."""
    for k in range(len(basis)):
        add_scaled(row, -dot(basis[k], row, len(row)), basis[k], len(row))


@subroutine
def centre_phases(row: Array, period: int, sums: Array) -> None:
    """Remove from `row` the mean of each phase of `period`. `sums` is as long, and overwritten."""
    n = len(row)
    block = period * max(min(_BLOCK, n) // period, 1)  # whole periods, enough to fill vectors
    sums[:block] = 0.0
    for first in range(0, n, block):
        add_scaled(sums, 1.0, row[first:], min(block, n - first))
    for t in range(block - 1, period - 1, -1):
        sums[t - period] += sums[t]
    for t in range(block):
        sums[t] = sums[t - period] if t >= period else sums[t] / ((n - 1 - t) // period + 1)
    for first in range(0, n, block):
        add_scaled(row[first:], -1.0, sums, min(block, n - first))
