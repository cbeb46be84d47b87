"""The algebraic Riccati equations of continuous and discrete time, on their stabilising roots."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._linalg.matrices import assign
from neurodyn._native.jit import kernel
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import squared
from neurodyn.equations import Operator, riccati, riccati_gain
from neurodyn.tracking._family import Family
from neurodyn.tracking._loop.equation import DECLINED, FINAL, Equation, Sample
from neurodyn.tracking._loop.host import LoopHost
from neurodyn.tracking._loop.schedule import inverse_cost, product_cost, schur_cost
from neurodyn.tracking._loop.sides import Sides, dense_order, mirrored_matrix, new_sides
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import Tracker

_REVERSED = -0.7  # the cosine between two gains


class _Kernels(NamedTuple):
    room: Any
    sides: Sides

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        return riccati.prepare(self.room, sample), True

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        return riccati.residual(self.room, sample, X, E)

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        if not riccati.is_stabilizing(self.room, sample, X):
            return np.inf
        return mirrored_matrix(self.sides, self.room.square, self.room.is_discrete, matrix, weights)

    def solve(self, sample: Sample, X: Array) -> tuple[int, int]:
        return FINAL if riccati.solve_by_doubling(self.room, sample, X) else DECLINED, 0

    def derive(self, sample: Sample, X: Array, gain: Array) -> bool:
        """Keep Kᴴ, and say whether it has passed through a pole.

        Where B loses its hold on an unstable mode, X has a double pole and keeps its sign, but the
        gain reverses. A gain that merely passes through zero leaves the old one stabilising.
        """
        crossed = _has_reversed(self.room.gain, gain) and not riccati.stabilizes(
            self.room, sample, gain
        )
        assign(gain, self.room.gain, 1.0)
        return crossed


@kernel
def _has_reversed(new: Array, old: Array) -> bool:
    """Say whether the gain of any one input points against its last."""
    for j in range(new.shape[1]):
        overlap = first = second = 0.0
        for i in range(len(new)):
            short_loop()
            overlap += (new[i, j] * np.conj(old[i, j])).real
            first, second = first + squared(new[i, j]), second + squared(old[i, j])
        if overlap < 0 and overlap < _REVERSED * math.sqrt(first) * math.sqrt(second):
            return True
    return False


class Riccati(Family):
    """``Aᴴ X + X A − (X B + S) R⁻¹ (X B + S)ᴴ + Q = 0``, with a stable closed loop."""

    name, formula = "riccati", "A' X + X A - X B inv(R) B' X + Q = 0"
    full_formula = "A' X + X A - (X B + S) inv(R) (X B + S)' + Q = 0"
    coefficients: ClassVar = {"A": "nn", "B": "np", "Q": "nn", "R": "pp", "S": "np"}
    solution, branch, forms_fleets = "nn", "stabilising", True
    optional, hermitian = ("S",), ("Q", "R", "X")
    right_side, right_side_sign = 2, 1.0
    is_discrete: ClassVar[bool] = False

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solvers."""
        n, p = self.sizes["n"], self.sizes["p"]
        room = riccati.Riccati.new(n, p, dtype, discrete=self.is_discrete)

        def solve(*stacks: Array) -> list[int]:
            stacks[-1][0] = riccati.solve_by_schur(room, tuple(each[0] for each in stacks[:-1]))
            return [0]

        def linearize(X: Array, *sample: Array) -> Operator | None:
            return riccati.linearize(room, sample, X)

        cost = 2.0 + 80.0 * product_cost(n) + 12.0 * inverse_cost(n)
        return Equation(
            _Kernels(room, new_sides(n, None, dtype)), (n, n), solve, cost, 5, dense_order(n, n),
            linearize=linearize, solves_quickly=True, derived=np.zeros((n, p), dtype),
            residual_cost=0.4 + product_cost(n), derivative_cost=0.5 + 0.5 * schur_cost(n),
        )  # fmt: skip

    def as_sample(self, values: Sequence[Any]) -> Sample:
        """Return the coefficients as arrays, with zeros for an S that is missing or None."""
        if len(values) > 4 and values[4] is not None:
            return super().as_sample(values)
        A, B, Q, R, _ = super().as_sample((*values[:4], 0.0))
        return A, B, Q, R, np.zeros(B.shape)

    def as_stacks(self, values: Sequence[Any], times: Array) -> Sample:
        """Return the coefficients at these times, with zeros for an S that is missing or None."""
        if len(values) > 4 and values[4] is not None:
            return super().as_stacks(values, times)
        A, B, Q, R, _ = super().as_stacks((*values[:4], 0.0), times)
        return A, B, Q, R, np.zeros((1, *B.shape[1:]))

    def start_residual(self, time: float, x0: Array, sample: Sample) -> Array:
        """Return the residual of `x0`, which must be Hermitian and stabilising."""
        x0 = self.as_solution(x0, "x0")
        for name, matrix in ("x0", x0), ("Q", sample[2]), ("R", sample[3]):
            riccati.check_hermitian(matrix, name)
        if not self.is_discrete:
            riccati_gain(x0, sample[1], sample[3])  # which refuses a singular R by name
        return super().start_residual(time, 0.5 * (x0 + x0.conj().T), sample)

    def crossing(self, time: float, determinant_sign: int) -> str:
        """Return the warning for a gain that has reversed."""
        return (
            f"The gain reversed just before t = {time:.15g}, as it does where B loses its hold on "
            "an unstable mode. Each X solves its sample, but the gain is not continuous there."
        )


class DiscreteRiccati(Riccati):
    """The Riccati equation of discrete time, with a stable closed loop."""

    name, formula = "discrete-riccati", "A' X A - X - A' X B inv(R + B' X B) B' X A + Q = 0"
    full_formula = "A' X A - X - (A' X B + S) inv(R + B' X B) (A' X B + S)' + Q = 0"
    is_discrete = True


class _RiccatiTracker(Tracker):
    _no_cross: Array | None  # zeros for S, which keep a `step` on the fast way

    def reset(self) -> None:
        """Forget all samples, and keep the settings."""
        with self._lock:
            super().reset()
            self._no_cross = None

    def step(
        self,
        t: float,
        A: ArrayLike,
        B: ArrayLike,
        Q: ArrayLike,
        R: ArrayLike,
        S: ArrayLike | None = None,
    ) -> Array:
        """Return the stabilising X for one sample, at a time `t` later than the last.

        Raises
        ------
        SingularEquationError
            If there is no stabilising solution. Its attribute ``time`` is `t`.

        Warns
        -----
        SingularityWarning
            If B has lost its hold on an unstable mode between the last sample and this one.
        """
        return self._step(t, (A, B, Q, R, self._no_cross if S is None else S))

    def run(
        self,
        ts: ArrayLike,
        A: Coefficient,
        B: Coefficient,
        Q: Coefficient,
        R: Coefficient,
        S: Coefficient | None = None,
    ) -> Array:
        """Return X at each time, like `SylvesterTracker.run`."""
        return self._run(ts, (A, B, Q, R, S))

    @property
    def feedback_gain(self) -> Array | None:
        """K for the feedback ``u = −K x``, at the last X that was returned; None before any."""
        with self._lock:
            gain = self._host.equation.derived.T.conj().copy() if self._host else None
        return None if gain is None or math.isnan(gain[0, 0].real) else gain

    def _new_host(self, dtype: Any) -> LoopHost:
        self._no_cross = np.zeros(self._family.shapes[1], dtype)
        return super()._new_host(dtype)


class RiccatiTracker(_RiccatiTracker):
    """Tracks the stabilising solution of ``Aᴴ X + X A − (X B + S) R⁻¹ (X B + S)ᴴ + Q = 0``.

    The matrices are those of `neurodyn.solve_riccati`. The options are those of `Tracker`; `x0`
    must be Hermitian and stabilising.

    Examples
    --------
    >>> tracker = RiccatiTracker()
    >>> tracker.step(0.0, [[0.0]], [[1.0]], [[1.0]], [[4.0]]), tracker.feedback_gain
    (array([[2.]]), array([[0.5]]))
    """

    _family = Riccati()


class DiscreteRiccatiTracker(_RiccatiTracker):
    """Tracks the stabilising solution of the Riccati equation of discrete time.

    The equation is that of `neurodyn.solve_discrete_riccati`. The options are those of `Tracker`;
    `x0` must be Hermitian and stabilising.

    Examples
    --------
    >>> DiscreteRiccatiTracker().step(0.0, [[1.0]], [[1.0]], [[1.0]], [[2.0]])
    array([[2.]])
    """

    _family = DiscreteRiccati()
