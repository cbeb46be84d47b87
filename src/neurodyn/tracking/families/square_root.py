"""The principal square root of a matrix."""

import warnings
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn.equations import Operator
from neurodyn.errors import SingularEquationError
from neurodyn.tracking.loop.equation import Equation, Sample
from neurodyn.tracking.loop.factors import schur_cost
from neurodyn.tracking.loop.inversion import balance
from neurodyn.tracking.loop.linearization import TwoSidedMap, dense_order
from neurodyn.tracking.loop.matrices import ROUNDING, add_product, assign, is_hermitian, norm
from neurodyn.tracking.samples import Coefficient
from neurodyn.tracking.tracker import Tracker


class _SquareRoot(NamedTuple):
    def prepare(self, sample: Sample) -> tuple[float, bool]:
        size = norm(sample[0])
        return size, is_hermitian(sample[0], size, ROUNDING)

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        assign(E, sample[0], -1.0)
        add_product(E, X, X, 1.0)
        return True


def _linearize(X: Array, A: Array) -> TwoSidedMap | None:
    principal = np.linalg.eigvals(X).real.min() > 0
    return TwoSidedMap(Operator.sylvester(X, X)) if principal else None


def _solve(As: Array, out: Array) -> Array:
    for k, A in enumerate(As):
        scales = balance(A)
        ratios = scales / scales[:, None]
        values = np.linalg.eigvals(A * ratios)
        # The distance of each eigenvalue from the closed negative real axis.
        gaps = np.where(values.real > 0, abs(values), abs(values.imag))
        if not (gaps > len(A) * ROUNDING * abs(values)).all():
            raise SingularEquationError(
                f"A has no principal square root: its eigenvalue {values[gaps.argmin()].real:.3g} "
                "is real and not positive."
            )
        with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
            root = scipy.linalg.sqrtm(A * ratios) / ratios
        if not np.isfinite(root).all() or root.dtype != A.dtype:
            raise SingularEquationError("A has no principal square root: it is singular.")
        hermitian = abs(A - A.conj().T).max() <= ROUNDING * abs(A).max()
        out[k] = 0.5 * (root + root.conj().T) if hermitian else root
    out[len(As) :] = out[0]
    return np.zeros(len(out), np.int8)


class SquareRootTracker(Tracker):
    """Tracks the principal square root: ``X X = A``, with X's eigenvalues in the right half-plane.

    It is real for a real A, and exactly Hermitian for a Hermitian one. The options are those of
    `Tracker`; the eigenvalues of `x0` must lie in the right half-plane too.

    Examples
    --------
    >>> SquareRootTracker().step(0.0, [[9.0]])
    array([[3.]])
    """

    _patterns: ClassVar = {"A": "nn"}
    _solution_pattern = "nn"
    _branch = "principal"

    def step(self, t: float, A: ArrayLike) -> Array:
        """Return the root for one sample, at a time `t` later than the last.

        Raises
        ------
        SingularEquationError
            If A has an eigenvalue that is real and not positive. Its attribute ``time`` is `t`.
        """
        return self._step(t, (A,))

    def run(self, ts: ArrayLike, A: Coefficient) -> Array:
        """Return the root at each time, like `SylvesterTracker.run`."""
        return self._run(ts, (A,))

    def _equation(self, sizes: dict[str, int], dtype: Any) -> Equation:
        n = sizes["n"]
        cost = 60.0 + 2.0 * schur_cost(n)
        return Equation(
            _SquareRoot(), (n, n), _linearize, _solve, cost, 1, dense_order(n, n), False
        )
