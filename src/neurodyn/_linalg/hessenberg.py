"""The Hessenberg form, stored as LAPACK stores it, with each column in a padded row.

Until a real matrix outgrows the cache, one fused pass over it for each reflection is quicker than
LAPACK's four passes, and than its blocks.
"""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import add_row
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, lanes_at, repeat, short_loop, total
from neurodyn._native.vectors import dot, padded, padded_zeros

_gehrd, _larfg = fortran("gehrd"), fortran("larfg")
_LARGEST_FUSED = 600


@kernel
def work_length(m: int) -> int:
    """Return how much work space LAPACK needs to reduce a matrix of order m in blocks."""
    return 64 * m + 4160


def hessenberg_form(M: Array) -> tuple[Array, Array]:
    """Return the padded columns and the `tau` that gehrd makes of a real or complex matrix."""
    m = len(M)
    H, tau = padded_zeros(M.shape, M.dtype), np.zeros(m, M.dtype)
    H[:, :m], work = M.T, np.empty(work_length(m), M.dtype)
    _gehrd(m, 1, m, H, H.shape[1], tau, work, work.size, np.empty(1, np.int32))
    return H, tau


@subroutine
def reduce_to_hessenberg(
    H: Array, m: int, tau: Array, vectors: Array, work: Array, status: Array, fused: bool
) -> None:
    """Do as gehrd does to the real matrix of order `m` whose columns are the rows of H.

    Those rows, and the four of `vectors`, are padded to whole vectors, those of H with zeros.
    `work` and `status` are for gehrd itself, which is called unless `fused` is true.
    """
    if m > _LARGEST_FUSED or not fused:
        _gehrd(m, 1, m, H, H.shape[1], tau, work, work.size, status)
        return
    step, weight = padded(m), 0.0
    for row in range(4):
        for i in range(np.uint64(step)):
            vectors[row, i] = 0.0
    for k in range(m):
        # Each pass applies the last reflection, and finds the product of H with the next one.
        old, new = 2 * (k % 2), 2 - 2 * (k % 2)
        _pass(H, k, k + 1, step, vectors, old, new, weight)
        v, image = vectors[new], vectors[new + 1]
        for i in range(np.uint64(step)):
            v[i], image[i] = H[k, i] if i > k + 1 else 0.0, 0.0
        tau[k] = 0.0
        if k + 2 < m:
            _reflect_column(H[k], k + 1, m, v, tau[k:])
        _pass(H, k + 1, m, step, vectors, old, new, weight)
        weight = tau[k]


@kernel
def _reflect_column(column: Array, top: int, m: int, v: Array, tau: Array) -> None:
    """Do as larfg does from row `top`, and complete `v`, which holds the entries below that."""
    head, tail = column[top], dot(v, v, padded(m))
    if tail < 1e-280:  # LAPACK takes care over underflow
        _larfg(m - top, column[top:], column[top + 1 :], 1, tau)
        divisor = 1.0
    else:
        column[top] = length = -math.copysign(math.sqrt(head * head + tail), head)
        tau[0], divisor = (length - head) / length, head - length
    for i in range(np.uint64(top + 1), np.uint64(m)):
        v[i] = column[i] = column[i] / divisor
    v[top] = 1.0


@subroutine
def _pass(
    H: Array, first: int, stop: int, step: int, vectors: Array, old: int, new: int, tau: float
) -> None:
    """Reflect columns on both sides, four at a time, and add up their product with a new vector.

    Rows `old` and `new` of `vectors` hold the two reflections, each with its product below it.
    """
    for a in range(first, stop, 4):
        # The last column stands in for any that are missing, with no weight in the product.
        b, c, d = min(a + 1, stop - 1), min(a + 2, stop - 1), min(a + 3, stop - 1)
        pa, ua = _weights(vectors, old, new, a, tau, True)
        pb, ub = _weights(vectors, old, new, b, tau, b > a)
        pc, uc = _weights(vectors, old, new, c, tau, c > b)
        pd, ud = _weights(vectors, old, new, d, tau, d > c)
        # One side is reflected before the other, or an exchange would mix large and small entries.
        sa = sb = sc = sd = repeat(0.0)
        for i in range(max(first - 1, 0) & -LANES, step, LANES):
            short_loop()
            v, image = vectors[lanes_at(old, i)], vectors[lanes_at(old + 1, i)]
            sa = sa + v * (H[lanes_at(a, i)] + pa * image)
            sb = sb + v * (H[lanes_at(b, i)] + pb * image)
            sc = sc + v * (H[lanes_at(c, i)] + pc * image)
            sd = sd + v * (H[lanes_at(d, i)] + pd * image)
        qa, qb, qc, qd = -tau * total(sa), -tau * total(sb), -tau * total(sc), -tau * total(sd)
        for i in range(0, step, LANES):
            short_loop()
            v, image = vectors[lanes_at(old, i)], vectors[lanes_at(old + 1, i)]
            ha = H[lanes_at(a, i)] + pa * image + qa * v
            hb = H[lanes_at(b, i)] + pb * image + qb * v
            hc = H[lanes_at(c, i)] + pc * image + qc * v
            hd = H[lanes_at(d, i)] + pd * image + qd * v
            H[lanes_at(a, i)], H[lanes_at(b, i)] = ha, hb
            H[lanes_at(c, i)], H[lanes_at(d, i)] = hc, hd
            place = lanes_at(new + 1, i)
            vectors[place] = vectors[place] + ua * ha + ub * hb + uc * hc + ud * hd


@kernel
def _weights(
    vectors: Array, old: int, new: int, j: int, tau: float, counted: bool
) -> tuple[float, float]:
    entry, following = vectors[np.uint64(old), np.uint64(j)], vectors[np.uint64(new), np.uint64(j)]
    return -tau * entry, following if counted else 0.0


@subroutine
def reflect_columns(columns: Array, H: Array, tau: Array, work: Array, back: bool) -> None:
    """Take the columns into the basis of the Hessenberg form, or back; `work` has two rows."""
    m, step = H.shape
    for count in range(m - 1):  # the last only makes a complex entry real
        k = m - 2 - count if back else count
        start = (k + 1) & -LANES
        for i in range(np.uint64(start), np.uint64(step)):
            entry = H[k, i] if i > k + 1 else 1.0 if i > k else 0.0
            work[0, i], work[1, i] = entry, np.conj(entry)
        weight = tau[k] if back else np.conj(tau[k])
        for j in range(len(columns)):
            along = dot(work[1, start:], columns[j, start:], step - start)
            add_row(columns, j, -weight * along, work, 0, start)
