"""Linear systems and inverses."""

import functools
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn.tracking import samples
from neurodyn.tracking.families.lu import solve_systems
from neurodyn.tracking.loop.equation import Equation, Sample
from neurodyn.tracking.loop.linearization import MatrixMap
from neurodyn.tracking.loop.matrices import add_product, assign, norm
from neurodyn.tracking.samples import Coefficient
from neurodyn.tracking.tracker import Tracker


class _LinearSystem(NamedTuple):
    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return norm(sample[1]), False

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        assign(E, sample[1], -1.0)
        add_product(E, sample[0], X, 1.0)
        return True


def _linearize(X: Array, A: Array, B: Array) -> MatrixMap:
    sizes = abs(A)
    return MatrixMap(A, (sizes / sizes.max(axis=1, keepdims=True)).max(axis=0)[:, None])


def _equation(m: int, n: int) -> Equation:
    cost = 1.0 + m * m * (0.03 + (m / 3 + n) * 6e-5)
    return Equation(
        _LinearSystem(), (m, n), _linearize, solve_systems, cost, watched=1, dense_order=m
    )


class LinearSystemTracker(Tracker):
    """Tracks the solution of ``A X = B`` for a square A. The options are those of `Tracker`.

    B is a matrix or a vector, and X has its shape.

    Examples
    --------
    >>> LinearSystemTracker().step(0.0, [[2.0, 0.0], [0.0, 4.0]], [1.0, 1.0])
    array([0.5 , 0.25])
    """

    _patterns: ClassVar = {"A": "mm", "B": "mn"}
    _solution_pattern = "mn"
    _vectors = False

    def step(self, t: float, A: ArrayLike, B: ArrayLike) -> Array:
        """Return X for one sample, like `SylvesterTracker.step`."""
        B = samples.as_array(B, "B")
        X = self._step(t, (A, B[:, None] if B.ndim == 1 else B))
        self._vectors = B.ndim == 1
        return X[:, 0] if self._vectors else X

    def run(self, ts: ArrayLike, A: Coefficient, B: Coefficient) -> Array:
        """Return X at each time, like `SylvesterTracker.run`.

        A 2-D `B` holds one vector for each time. Pass a constant matrix as ``B[None]``.
        """
        B = samples.sampled(B, "B", samples.as_times(ts))
        vectors = B.ndim in (1, 2)
        X = self._run(ts, (A, np.atleast_2d(B)[:, :, None] if vectors else B))
        self._vectors = vectors
        return X[:, :, 0] if vectors else X

    def predict(self, t: ArrayLike) -> Array:
        """Return X extrapolated to `t`, as a vector if the last B was one."""
        X = super().predict(t)
        return X[..., 0] if self._vectors else X

    def residual_matrix(self, X: ArrayLike, *coefficients: ArrayLike) -> Array:
        """Return ``A X − B``."""
        A, B = coefficients[0], samples.as_array(coefficients[1], "B")
        return super().residual_matrix(X, A, B[:, None] if B.ndim == 1 else B).reshape(B.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "vectors": self._vectors}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._vectors = bool(state["vectors"])

    def _equation(self, sizes: dict[str, int], dtype: Any) -> Equation:
        return _equation(sizes["m"], sizes["n"])


class InverseTracker(Tracker):
    """Tracks the inverse, which solves ``A X = I``. The options are those of `Tracker`.

    Examples
    --------
    >>> InverseTracker().step(0.0, [[4.0]])
    array([[0.25]])
    """

    _patterns: ClassVar = {"A": "nn"}
    _solution_pattern = "nn"

    def step(self, t: float, A: ArrayLike) -> Array:
        """Return the inverse for one sample, like `SylvesterTracker.step`."""
        engine = self._engine
        return self._step(t, (A,), engine and (A, _identity(engine.shapes[0][0], 2, engine.dtype)))

    def run(self, ts: ArrayLike, A: Coefficient) -> Array:
        """Return the inverse at each time, like `SylvesterTracker.run`."""
        return self._run(ts, (A,))

    def _equation(self, sizes: dict[str, int], dtype: Any) -> Equation:
        return _equation(sizes["n"], sizes["n"])

    def _enter(self, coefficients: Sample) -> Sample:
        (A,) = coefficients
        return A, _identity(A.shape[-1], A.ndim, A.dtype)


@functools.lru_cache(maxsize=4)
def _identity(order: int, ndim: int, dtype: Any) -> Array:
    return np.array(np.eye(order, dtype=dtype), ndmin=ndim)
