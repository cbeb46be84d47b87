"""The null spaces of a singular matrix, by Stewart's QLP factorisation.

Two QR factorisations with column pivoting give ``K = U L Vᴴ``, with unitary U and V. The diagonal
of the triangular L follows the singular values closely, at a fraction of the cost of finding them.
"""

import numpy as np
from scipy.linalg import blas, lapack

from neurodyn._checks import Array
from neurodyn._linalg.blas import adjoint, matmul, reflected


class SingularMatrix:
    """A square matrix, which is overwritten, without its weakest direction and any below `noise`.

    Attributes
    ----------
    null_space, unreachable : ndarray
        Orthonormal columns that span the null spaces of the matrix and of its adjoint.
    """

    def __init__(self, K: Array, noise: float) -> None:
        self._left = _PivotedQR(K)
        self._right = _PivotedQR(adjoint(np.ascontiguousarray(np.triu(self._left.packed))))
        order, turned = len(K), self._right.packed  # its upper triangle is Lᴴ
        self._rank = rank = min(int((np.abs(turned.diagonal()) > noise).sum()), order - 1)
        self._corner = np.asfortranarray(turned[:rank, :rank])
        last = np.eye(order, order - rank, -rank, K.dtype)
        self.null_space = self._left.unpivoted(self._right.times(last))
        last[:rank] = -self._substitute(turned[:rank, rank:], 0)
        basis = _PivotedQR(last).times(np.eye(*last.shape, dtype=K.dtype))
        self.unreachable = self._left.times(self._right.unpivoted(basis))

    def solve(self, sides: Array) -> Array:
        """Return the least-squares solution of least norm for each column."""
        sides = sides - matmul(self.unreachable, matmul(adjoint(self.unreachable), sides))
        Y = self._left.times(sides, back=True)[self._right.order]
        Y[: self._rank], Y[self._rank :] = self._substitute(Y[: self._rank], 2), 0.0
        return self._left.unpivoted(self._right.times(Y))

    def _substitute(self, sides: Array, transposition: int) -> Array:
        trsm = blas.ztrsm if sides.dtype.kind == "c" else blas.dtrsm
        return trsm(1.0, self._corner, sides, trans_a=transposition) if self._rank else sides


class _PivotedQR:
    """``M[:, order] = Q R``, with R in the upper triangle of `packed`; M may be overwritten."""

    def __init__(self, M: Array) -> None:
        geqp3 = lapack.zgeqp3 if M.dtype.kind == "c" else lapack.dgeqp3
        self.packed, order, self._tau, *_ = geqp3(M, 66 * (M.shape[1] + 1), overwrite_a=True)
        self.order = order - 1

    def times(self, Y: Array, *, back: bool = False) -> Array:
        """Return ``Q Y``, or ``Qᴴ Y``."""
        return reflected(self.packed, self._tau, Y, by_adjoint=back)

    def unpivoted(self, Y: Array) -> Array:
        """Return the rows of Y, which belong to the pivoted columns, in their first order."""
        return Y[self.order.argsort()]
