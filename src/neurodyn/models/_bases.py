"""Families of orthonormal functions of one variable."""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, lanes_at, short_loop

_POLYNOMIAL, _HAAR, _WALSH = range(3)
# The symbol of each family's members, and the largest input that they are given.
FAMILIES = {
    "legendre": ("P", 1.0),
    "chebyshev": ("T", 1.0),
    "hermite": ("He", 4.0),
    "haar": ("Haar", 1.0),
    "walsh": ("Wal", 1.0),
}


class Basis(NamedTuple):
    """A family, as compiled code needs it."""

    kind: int
    limit: float
    # Orthonormal polynomials obey b[j + 1] p[j + 1] = x p[j] - b[j] p[j - 1].
    rises: Array  # 1 / b[j + 1]
    falls: Array  # b[j] / b[j + 1]


def make_basis(family: str, order: int) -> Basis:
    """Return the members 0 to `order` of a family."""
    j = np.arange(1.0, order + 1)
    couplings = {
        "legendre": j / np.sqrt(4 * j**2 - 1),
        "chebyshev": np.where(j == 1, math.sqrt(0.5), 0.5),
    }.get(family, np.sqrt(j))
    kind = {"haar": _HAAR, "walsh": _WALSH}.get(family, _POLYNOMIAL)
    return Basis(kind, FAMILIES[family][1], 1 / couplings, np.r_[0.0, couplings[:-1]] / couplings)


@subroutine
def fill_basis(basis: Basis, x: Array, values: Array) -> None:
    """Put member j at input i, held within the family's limit, in ``values[j, i]``.

    The rows must be whole vectors, and the first must hold ones.
    """
    for i in range(len(x)):
        values[1, i] = min(max(x[i], -basis.limit), basis.limit)
    if basis.kind == _POLYNOMIAL:
        _fill_polynomials(basis, values)
    else:
        _fill_square_waves(basis.kind, values[:, : len(x)])


@kernel
def _fill_polynomials(basis: Basis, values: Array) -> None:
    """Start from the inputs in row 1."""
    for at in range(0, values.shape[1], LANES):
        x = values[lanes_at(1, at)]
        before = latest = values[lanes_at(0, at)]
        for j in range(len(basis.rises)):
            short_loop()
            before, latest = latest, basis.rises[j] * x * latest - basis.falls[j] * before
            values[lanes_at(j + 1, at)] = latest


@kernel
def _fill_square_waves(kind: int, values: Array) -> None:
    """Start from the inputs in row 1."""
    for i in range(values.shape[1]):
        t, cells = (values[1, i] + 1) / 2, 1
        for j in range(1, len(values)):
            if j == 2 * cells:
                cells = j
            half_cell = min(int(2 * cells * t), 2 * cells - 1)
            sign = 1.0 - 2 * (half_cell & 1)
            if kind == _HAAR:
                values[j, i] = sign * math.sqrt(cells) if half_cell >> 1 == j - cells else 0.0
            else:  # the Gray code reflects: j has the bits of its mirror image, and one more
                values[j, i] = sign * values[2 * cells - 1 - j, i]
