"""The pseudo-inverse, through an augmented system that does not square the condition number.

For a wide J, the pair ``X = Jᴴ (J Jᴴ + λ² I)⁻¹`` and ``Y = −(J Jᴴ + λ² I)⁻¹`` solves

    X + Jᴴ Y = 0,    J X − λ² Y = I,

in which ``J Jᴴ`` is never formed. The loop's unknown is X on top of Y. A tall J is transposed.
The loop sees a singularity by a change in the determinant's sign; here rank + 1 stands for it.
"""

import functools
import math
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import EPSILON, Array, as_finite, as_real
from neurodyn._linalg.inverse import EASY_CONDITION, Pivoting, invert, new_pivoting
from neurodyn._linalg.matrices import (
    ADJOINT,
    PLAIN,
    add,
    add_identity,
    add_product,
    assign,
    multiply,
    norm,
    reciprocal,
)
from neurodyn._linalg.spectra import SingularValues, decompose, new_singular_values
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import kernel
from neurodyn.tracking import _samples as samples
from neurodyn.tracking._family import Family, RankReport
from neurodyn.tracking._loop.equation import (
    DECLINED,
    FINAL,
    TENTATIVE,
    Equation,
    Sample,
    call_driver,
)
from neurodyn.tracking._loop.schedule import inverse_cost
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import Tracker

_potrf = fortran("potrf")
_LOWER = ord("L")
_EPSILONS = {np.dtype(kind): float(np.finfo(kind).eps) for kind in "efF"}


class _Kernels(NamedTuple):
    damping: float
    epsilon: Array  # of the type that J came in
    square: Array
    info: Array
    pivoting: Pivoting
    svd: SingularValues

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return math.sqrt(len(sample[0])), False

    def residual(self, sample: Sample, Z: Array, E: Array, hermitian: bool) -> bool:
        J = sample[0]
        m, n = J.shape
        X, Y, top, bottom = Z[:n], Z[n:], E[:n], E[n:]
        # This factor, about the least singular value, makes the two blocks comparable.
        weight = math.sqrt(reciprocal(norm(Y)))
        assign(top, X, weight)
        multiply(top, J, Y, weight, 1.0, ADJOINT, PLAIN)
        assign(bottom, Y, -(self.damping**2))
        add_product(bottom, J, X, 1.0)
        trace = 0.0
        for i in range(m):
            trace += bottom[i, i].real
            bottom[i, i] -= 1.0
        if not self.damping and trace < m - 0.5:
            # Below full rank J X is a projection P, and what must vanish is (P − I) P.
            assign(self.square, bottom, 1.0)
            add_product(bottom, self.square, self.square, 1.0)
            return False
        return _has_full_rank(self, J, X, Y)

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        J = sample[0]
        m, n = J.shape
        weight = math.sqrt(reciprocal(norm(X[n:])))
        matrix[:], weights[:n], weights[n:] = 0.0, 1.0, weight
        for i in range(m):
            matrix[n + i, n + i] = -(self.damping**2)
            for j in range(n):
                matrix[j, j] = weight
                matrix[j, n + i], matrix[n + i, j] = weight * np.conj(J[i, j]), J[i, j]
        return 1.0

    def solve(self, sample: Sample, Z: Array) -> tuple[int, int]:
        J = sample[0]
        m, n = J.shape
        X, Y = Z[:n], Z[n:]
        multiply(Y, J, J, -1.0, 0.0, PLAIN, ADJOINT)
        add_identity(Y, -(self.damping**2))
        size = norm(Y)
        # Squaring does no harm to a condition number this small.
        if size > 1e-280 and invert(Y, self.pivoting) and size * norm(Y) < EASY_CONDITION:
            multiply(X, J, Y, -1.0, 0.0, ADJOINT, PLAIN)
            if _has_full_rank(self, J, X, Y):
                return TENTATIVE, m + 1
        rank = _solve_by_svd(self, sample, Z)
        return (FINAL if norm(X) < np.inf else DECLINED), rank + 1


@kernel
def _has_full_rank(equation: _Kernels, J: Array, X: Array, Y: Array) -> bool:
    """Say whether the least singular value is certainly above the cutoff."""
    cutoff = 2.0 * J.shape[1] * equation.epsilon[0] * norm(J)
    if not equation.damping:
        return cutoff * norm(X) < 1.0
    # The eigenvalues of I + λ² Y are σ² / (σ² + λ²).
    least = max(1e-8, cutoff**2 / (cutoff**2 + equation.damping**2))
    equation.square[:] = 0.0
    add(equation.square, Y, equation.damping**2)
    add_identity(equation.square, 1.0 - least)
    _potrf(_LOWER, len(Y), equation.square, len(Y), equation.info)
    return equation.info[0] == 0


@kernel
def _solve_by_svd(kernels: _Kernels, sample: Sample, Z: Array) -> int:
    """Fill Z, and return the rank."""
    svd, damping = kernels.svd, kernels.damping
    m, n = sample[0].shape
    decompose(svd, sample[0])
    rank, scaled = 0, kernels.square
    for k in range(m):
        value = svd.values[k]
        kept = value > n * kernels.epsilon[0] * svd.values[0]
        length = math.hypot(value, damping) if kept or damping else np.inf
        rank += kept
        for i in range(m):
            scaled[k, i] = np.conj(svd.left[i, k]) / length
        assign(svd.right[k], svd.right[k], value / length if kept else 0.0)
    multiply(Z[:n], svd.right, scaled, 1.0, 0.0, ADJOINT, PLAIN)
    multiply(Z[n:], scaled, scaled, -1.0, 0.0, ADJOINT, PLAIN)
    return rank


def _solve(kernels: _Kernels, Js: Array, out: Array) -> list[int]:
    (J,), (Z,) = Js, out
    rank = call_driver(_solve_by_svd, kernels, (J,), Z)
    if not np.isfinite(Z[: J.shape[1]]).all():
        raise OverflowError("The pseudo-inverse is too large for float64; rescale J.")
    return [rank + 1]


class PseudoInverse(Family):
    """``X = Jᴴ (J Jᴴ + λ² I)⁻¹``, or its limit where the `damping` λ is 0.

    `epsilon` holds the precision of the type that J came in.
    """

    name, formula = "pseudo-inverse", "X = pinv(J)"
    coefficients: ClassVar = {"J": "mn"}
    solution, forms_fleets = "nm", True

    def __init__(self, damping: float) -> None:
        self.damping, self.epsilon = damping, np.array([EPSILON])

    def settings(self) -> dict[str, Any]:
        """Return the damping."""
        return {"damping": self.damping}

    def note_types(self, values: Any) -> None:
        """Keep the precision of the type that J came in, also inside lists."""
        while type(values) in (list, tuple) and values:
            values = values[0]
        self.epsilon[0] = _EPSILONS.get(getattr(values, "dtype", None), EPSILON)  # type: ignore[arg-type]

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solvers."""
        m, n = sorted(self.sizes.values())
        scratch = np.zeros((m, m), dtype), np.zeros(1, np.int32), new_pivoting(m, dtype)
        kernels = _Kernels(self.damping, self.epsilon, *scratch, new_singular_values(m, n, dtype))
        cost = 0.3 + inverse_cost(m) + m * m * n * 8e-5
        return Equation(
            kernels, (n + m, m), functools.partial(_solve, kernels), cost, 1, n + m,
            solves_quickly=True, is_linear=not self.damping, fixed_sign=m + 1,
        )  # fmt: skip

    def enter(self, coefficients: Sample) -> Sample:
        """Return J, or its transpose if it is tall."""
        rows, columns = self.shapes[0]
        return (coefficients[0].mT.copy(),) if rows > columns else coefficients

    def shifted(self, times: Any, coefficients: Sample, due: Array | None) -> Sample:
        """Return the same equation at any residual, since `leave` can add its effect."""
        return self.enter(coefficients)

    def leave(self, X: Array, due: Array | None) -> Array:
        """Return the pseudo-inverse, or the matrix that has the residual `due`."""
        rows, columns = self.shapes[0]
        n, tall = max(rows, columns), rows > columns
        top = X[..., :n, :]
        if due is not None:
            top = top - (due.mT if tall else due) @ X[..., n:, :]
        return top.mT if tall else top

    def residual(self, X: Array, sample: Sample) -> Array:
        """Return ``X (J Jᴴ + λ² I) − Jᴴ``, or ``(Jᴴ J + λ² I) X − Jᴴ`` for a tall J."""
        X, J = self.as_solution(X, "X"), as_finite(sample[0], "J")
        adjoint = J.conj().T
        normal = adjoint @ (J @ X) if len(J) > len(X) else X @ J @ adjoint
        return normal + self.damping**2 * X - adjoint

    def report(self, log: Array, solutions: Array) -> RankReport:
        """Return the report with the ranks."""
        return RankReport(**vars(super().report(log, solutions)), rank=log["determinant_sign"] - 1)

    def crossing(self, time: float, determinant_sign: int) -> str | None:
        """Return the warning for a change of rank. With damping, X is continuous there."""
        if self.damping:
            return None
        return (
            f"J lost or gained rank at or just before t = {time:.15g}, where its rank is "
            f"{determinant_sign - 1}. The pseudo-inverse jumps there; damping would smooth it."
        )


class PseudoInverseTracker(Tracker):
    """Tracks the pseudo-inverse of a tall, wide or square matrix J, through changes of rank.

    Singular values below ``max(m, n) * eps`` times the largest count as zero, where eps is that of
    the type that J comes in. The zeroing law acts on ``X J Jᴴ − Jᴴ``, or on ``Jᴴ J X − Jᴴ`` for a
    tall J.

    Parameters
    ----------
    damping : float, default 0
        With damping λ the result is ``Jᴴ (J Jᴴ + λ² I)⁻¹``, whose norm never exceeds 1/(2λ).
    **options
        Those of `Tracker`.

    Examples
    --------
    >>> tracker = PseudoInverseTracker()
    >>> tracker.step(0.0, [[3.0, 4.0]]), tracker.rank
    (array([[0.12], [0.16]]), 1)
    """

    _family: PseudoInverse = PseudoInverse(0.0)

    def __init__(self, *, damping: float = 0.0, **options: Any) -> None:
        self._family = PseudoInverse(as_real(damping, "damping", at_least=0))
        super().__init__(**options)

    def step(self, t: float, J: ArrayLike) -> Array:
        """Return the pseudo-inverse for one sample, at a time `t` later than the last.

        Warns
        -----
        SingularityWarning
            If the rank has changed, or dropped between the samples, and there is no damping.
        """
        with self._lock:
            self._family.note_types(J)
            return self._step(t, (J,))

    def run(self, ts: ArrayLike, J: Coefficient) -> Array:
        """Return the pseudo-inverse at each time, like `SylvesterTracker.run`."""
        stack = samples.sampled(J, "J", samples.as_times(ts))
        with self._lock:
            self._family.note_types(stack if callable(J) else J)
            return self._run(ts, (stack,))

    @property
    def report(self) -> RankReport:
        """What was done at each sample of the last `step` or `run`, with the rank of J."""
        return cast(RankReport, super().report)

    @property
    def rank(self) -> int | None:
        """The numerical rank of the last J."""
        code = self._logged("determinant_sign", None)
        return None if code is None else code - 1
