"""The tracker of a moving quadratic program: its arguments, its glide and its report."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn.tracking import _samples as samples
from neurodyn.tracking._families.qp.equation import qp_equation
from neurodyn.tracking._family import Family, Report
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._loop.host import LoopHost
from neurodyn.tracking._samples import Coefficient, Shape
from neurodyn.tracking._tracker import Tracker

_BOUNDS = {"lower": -np.inf, "upper": np.inf, "x_min": -np.inf, "x_max": np.inf}
_TOUCHING = 1e-9  # a given x this near to a bound, beside its size, lies on it


@dataclass(frozen=True)
class QPReport(Report):
    """A `Report` with the constraints' part in each solution.

    Its `residual` is that of the KKT equations, as a share of the residual of x = 0, in units in
    which H has a unit diagonal and each constraint a unit row.

    Attributes
    ----------
    multipliers, bound_multipliers : ndarray
        λ for the rows of A, and μ for the bounds on x, with ``H x + f + Aᵀ λ + μ = 0``. They are
        positive at an upper bound and negative at a lower one.
    violation : ndarray
        The sum of the amounts by which x was measured to break the constraints, in their units.
    """

    multipliers: Array
    bound_multipliers: Array
    violation: Array

    @property
    def active(self) -> Array:
        """For each row of A: 1 if x presses on its upper bound, −1 on its lower, or else 0."""
        return np.sign(self.multipliers).astype(np.int8)

    @property
    def active_bounds(self) -> Array:
        """Like `active`, for the bounds on x."""
        return np.sign(self.bound_multipliers).astype(np.int8)


class QuadraticProgram(Family):
    """Minimise ``½ xᵀ H x + fᵀ x`` with ``lower ≤ A x ≤ upper`` and ``x_min ≤ x ≤ x_max``."""

    name, formula = "qp", "min x' H x / 2 + f' x"
    full_formula = f"{formula}, within its constraints"
    coefficients: ClassVar = {
        "H": "nn", "f": "n", "A": "mn", "lower": "m", "upper": "m", "x_min": "n", "x_max": "n"
    }  # fmt: skip
    solution, right_side = "n", 1
    may_be_empty, may_be_infinite, optional = "m", tuple(_BOUNDS), ("A", *_BOUNDS)
    reports_solutions, hermitian = True, ("H",)

    blank: Sample  # what stands for A and for each bound, if it is left out

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the careful solver."""
        n, m = self.sizes["n"], self.sizes["m"]
        return replace(qp_equation(n, m), derived=np.zeros((4, n)))

    def sized(self, shapes: Sequence[Shape]) -> Self:
        """Return the family for coefficients of these shapes, if they fit each other."""
        made = super().sized(shapes)
        bounds = map(np.full, made.shapes[3:], _BOUNDS.values())
        made.blank = np.zeros((0, made.sizes["n"])), *bounds
        return made

    def dtype(self, *typed: Any) -> Any:
        """Return float64, since complex numbers have no order."""
        if any(each.dtype.kind == "c" for each in typed):
            raise TypeError("A quadratic program must be real, but it was given complex numbers.")
        return np.float64

    def as_sample(self, values: Sequence[Any]) -> Sample:
        """Return the coefficients of one sample, with those filled in that were left out."""
        return super().as_sample(_completed(values))

    def as_stacks(self, values: Sequence[Any], times: Array) -> Sample:
        """Return the stacks, with those filled in that were left out."""
        arrays = list(values)
        for i, (name, value) in enumerate(zip(self.coefficients, values, strict=False)):
            if callable(value):
                stack = samples.sampled(value, name, times)
                is_numbers = stack.ndim == 1 and name not in ("H", "A")
                arrays[i] = stack[:, None] if is_numbers else stack
        return super().as_stacks(_completed(arrays), times)

    def fitted(self, stacks: Sample, is_first: bool) -> Self:
        """Return the family for these stacks, unless the first H is only a triangle."""
        fitted, H = super().fitted(stacks, is_first), stacks[0][:1]
        if is_first and np.isfinite(H).all() and np.tril(H, -1).any() != np.triu(H, 1).any():
            raise ValueError("H is triangular, but it must be the whole symmetric matrix.")
        return fitted

    def leave(self, X: Array, due: Array | None) -> Array:
        """Return x, which lies above the multipliers."""
        return X[..., : self.sizes["n"], 0]

    def shifted(self, times: Any, coefficients: Sample, due: Array | None) -> Sample:
        """Return the program whose gradient is offset by `due`, and whose bounds give way by it.

        Bounds only ever widen, so a feasible program stays so, and a feasible x0 never leaves them.
        """
        H, f, A, lower, upper, x_min, x_max = self.enter(coefficients)
        if due is None:
            return H, f, A, lower, upper, x_min, x_max
        gradient, of_x, of_rows = np.split(due, [self.sizes["n"], 2 * self.sizes["n"]], axis=-2)
        lower, upper = lower + np.minimum(of_rows, 0), upper + np.maximum(of_rows, 0)
        x_min, x_max = x_min + np.minimum(of_x, 0), x_max + np.maximum(of_x, 0)
        return H, f - gradient, A, lower, upper, x_min, x_max

    @property
    def residual_shape(self) -> Shape:
        """The shape of `start_residual`."""
        return 2 * self.sizes["n"] + self.sizes["m"], 1

    def residual(self, X: Array, sample: Sample) -> Array:
        """Return the gradient that the constraints leave unbalanced, and their violations."""
        self.dtype(X, *sample)
        self.check_entries(sample)
        H, f, A, lower, upper, x_min, x_max = sample
        x, n = self.as_solution(X, "X")[:, 0], len(f)
        values, low, high = np.r_[x, A @ x], np.r_[x_min, lower], np.r_[x_max, upper]
        near = _TOUCHING * abs(x).max() * np.r_[np.ones(n), abs(A).sum(axis=1)]
        # The steepest descent that breaks no constraint further is itself a quadratic program.
        down = np.where(values <= low + near, 0.0, -np.inf)
        up = np.where(values >= high - near, 0.0, np.inf)
        descent = QPTracker().step(
            0.0, np.eye(n), 0.5 * (H + H.T) @ x + f, A, down[n:], up[n:], down[:n], up[:n]
        )
        return np.r_[-descent, values - np.clip(values, low, high)]

    def report(self, log: Array, solutions: Array) -> QPReport:
        """Return the report with the multipliers."""
        z = solutions.reshape(solutions.shape[:2])
        n = self.sizes["n"] if len(z) else 0
        return QPReport(
            **vars(super().report(log, solutions)),
            multipliers=z[:, 2 * n : -1].copy(),
            bound_multipliers=z[:, n : 2 * n].copy(),
            violation=z[:, -1:].ravel().copy(),
        )


def _completed(values: Sequence[Any]) -> list[Any]:
    """Return one sample or stacks, with no A as no rows, and a lone bound as one for all."""
    H, f, A, *bounds = list(values) + [None] * (7 - len(values))
    H, f = samples.as_array(H, "H"), samples.as_array(f, "f")
    if H.ndim == 0 and f.ndim and H == 0:  # a linear program
        H = np.zeros(2 * f.shape[-1:])
    n = H.shape[-1] if H.ndim > 1 else 1
    if A is None and not (bounds[0] is None and bounds[1] is None):
        raise ValueError("lower and upper are bounds on A x, but there is no A. Use x_min, x_max.")
    if A is not None and bounds[0] is None and bounds[1] is None:
        raise ValueError("A needs bounds on A x: lower, upper or both.")
    A = np.zeros((0, n)) if A is None else samples.as_array(A, "A")
    A = A.reshape(0, n) if A.shape == (0,) else A
    m = A.shape[-2] if A.ndim > 1 else 1
    for i, (name, default) in enumerate(_BOUNDS.items()):
        bound = samples.as_array(default if bounds[i] is None else bounds[i], name)
        size = n if name.startswith("x") else m
        if bound.shape[-1:] in ((), (1,)) and bound.ndim < 3:
            bound = np.repeat(np.atleast_1d(bound), size, axis=-1)
        bounds[i] = bound
    return [H, f, A, *bounds]


def _filled(bound: Any, blank: Array) -> Any:
    if bound is None:
        return blank
    return np.full(blank.shape, float(bound)) if isinstance(bound, (int, float)) else bound


class QPTracker(Tracker):
    """Tracks the x that minimises ``½ xᵀ H x + fᵀ x`` with ``lower ≤ A x ≤ upper``.

    Equal bounds make an equality, and infinite ones no constraint. H must be positive semidefinite,
    and only its symmetric part counts. Where many x share the least cost, one of them is returned.
    The options are those of `Tracker`. A glide shrinks the violations of `x0` and the gradient that
    the constraints leave unbalanced, so one that starts within the constraints stays there.
    The constructor compiles all that the methods need.

    Examples
    --------
    >>> tracker = QPTracker()
    >>> tracker.step(0.0, np.eye(2), [-2.0, -2.0], [[1.0, 1.0]], [0.0], [1.0])
    array([0.5, 0.5])
    >>> tracker.multipliers, tracker.active
    (array([1.5]), array([1], dtype=int8))
    """

    _family: QuadraticProgram = QuadraticProgram()

    @functools.wraps(Tracker.__init__, assigned=["__annotations__"])  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if type(self) is not _Rehearsal:
            _compile(self._x0 is not None)

    def step(
        self,
        t: float,
        H: ArrayLike,
        f: ArrayLike,
        A: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        x_min: ArrayLike | None = None,
        x_max: ArrayLike | None = None,
    ) -> Array:
        """Return x for one sample, at a time `t` later than the last.

        Parameters
        ----------
        H, f : array_like, of shapes (n, n) and (n,)
        A : array_like of shape (m, n), optional
        lower, upper : array_like of shape (m,) or float, optional
        x_min, x_max : array_like of shape (n,) or float, optional
            Bounds on x itself. They cost less than rows of A, and x lies exactly on an active one.

        Raises
        ------
        InfeasibleError, UnboundedError, NonConvexError
            If the sample has no solution. The tracker is then as it was.
        """
        if self._host:  # whole arrays take the short way to the loop
            blank = self._family.blank
            if A is None and lower is None and upper is None:
                A, lower, upper = blank[:3]
            elif type(lower) is not np.ndarray or type(upper) is not np.ndarray:
                lower, upper = _filled(lower, blank[1]), _filled(upper, blank[2])
            x_min, x_max = _filled(x_min, blank[3]), _filled(x_max, blank[4])
        return self._step(t, (H, f, A, lower, upper, x_min, x_max))

    def run(
        self,
        ts: ArrayLike,
        H: Coefficient,
        f: Coefficient,
        A: Coefficient | None = None,
        lower: Coefficient | None = None,
        upper: Coefficient | None = None,
        x_min: Coefficient | None = None,
        x_max: Coefficient | None = None,
    ) -> Array:
        """Return x at each time. Each coefficient is constant, a stack, or a function of time."""
        return self._run(ts, (H, f, A, lower, upper, x_min, x_max))

    def predict(self, t: ArrayLike) -> Array:
        """Extrapolate x like `Tracker.predict`, within any bounds on x that stand still."""
        with self._lock:
            x = super().predict(t)
            return x.clip(*cast(LoopHost, self._host).equation.derived[2:])

    @property
    def report(self) -> QPReport:
        """What was done at each sample of the last `step` or `run`, with the multipliers."""
        return cast(QPReport, super().report)

    @property
    def multipliers(self) -> Array | None:
        """The last multipliers of the rows of A; see `QPReport`."""
        with self._lock:
            if self._host is None:
                return None
            return self._host.last_solution[0, 2 * self._family.sizes["n"] : -1, 0].copy()

    @property
    def active(self) -> Array | None:
        """For each row of A: 1 if the last x presses on its upper bound, −1 on its lower, or 0."""
        return None if (last := self.multipliers) is None else np.sign(last).astype(np.int8)


class _Rehearsal(QPTracker):
    """A tracker that compiles only as it goes."""


@functools.cache
def _compile(glides: bool) -> None:
    """Use each method once, so that no control loop waits for the compiler."""
    tracker, one = _Rehearsal(x0=[0.0], deadline=1.5) if glides else _Rehearsal(), np.ones(1)
    for t in 0.0, 1.0, 2.0:
        tracker.step(t, np.eye(1), one)
        tracker.run([t + 0.1, t + 0.2], np.eye(1), one)
        tracker.predict(t + 0.3)
