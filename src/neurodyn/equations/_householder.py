"""Reduction of a small matrix to Hessenberg form, on rows that are padded to whole chunks."""

import math

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.vectors import magnitude
from neurodyn.equations._rows import add_row


@subroutine
def reduce_to_hessenberg(H: Array, n: int, reflectors: Array) -> None:
    """Overwrite ``H[:n, :n]`` with ``Uᴴ H U``, where U is the product of the reflections.

    Row k of `reflectors` receives ``conj(v)`` for the reflection ``I − v vᴴ`` that clears column
    k. Row ``n − 1`` is scratch.
    """
    for k in range(n - 2):
        largest = 0.0
        for i in range(reflectors.shape[1]):
            reflectors[k, i] = 0.0
        for i in range(k + 2, n):
            largest = max(largest, magnitude(H[i, k]))
        if largest == 0.0:
            continue
        shrink = 1.0 / max(largest, magnitude(H[k + 1, k]))
        energy = 0.0
        for i in range(k + 1, n):
            entry = shrink * H[i, k]
            reflectors[k, i] = entry.conjugate()
            energy += entry.real * entry.real + entry.imag * entry.imag
        head, length = abs(reflectors[k, k + 1]), math.sqrt(energy)
        reflectors[k, k + 1] += reflectors[k, k + 1] * (length / head) if head > 1e-100 else length
        unit = 1.0 / math.sqrt(length * (length + head))
        for i in range(k + 1, n):
            reflectors[k, i] *= unit
        reflect_rows(H, n, reflectors, k)
        for i in range(n):
            overlap = H[i, k + 1] * reflectors[k, k + 1].conjugate()
            for j in range(k + 2, n):
                overlap += H[i, j] * reflectors[k, j].conjugate()
            add_row(H, i, -overlap, reflectors, k, k + 1)
        for i in range(k + 2, n):
            H[i, k] = 0.0


@subroutine
def reflect_rows(M: Array, n: int, reflectors: Array, k: int) -> None:
    """Multiply the `n` rows of `M`, which is as wide as `reflectors`, by reflection `k`."""
    scratch = n - 1
    for j in range(reflectors.shape[1]):
        reflectors[scratch, j] = 0.0
    for i in range(k + 1, n):
        add_row(reflectors, scratch, reflectors[k, i], M, i, 0)
    for i in range(k + 1, n):
        add_row(M, i, -reflectors[k, i].conjugate(), reflectors, scratch, 0)
