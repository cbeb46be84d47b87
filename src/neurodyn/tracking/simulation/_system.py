"""What a simulation needs of any family: its residual, its roots, and its derivative in X."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.blas import adjoint
from neurodyn._memory import check_fits
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, kernel, type_of, types
from neurodyn.equations import (
    Operator,
    discrete_riccati_gain,
    riccati_gain,
    solve_generalized_sylvester,
    solve_sylvester,
)
from neurodyn.errors import AccuracyWarning
from neurodyn.tracking import Family, SylvesterTracker, Tracker
from neurodyn.tracking._families.custom import OwnEquation, difference_jacobian
from neurodyn.tracking._family import common_type
from neurodyn.tracking._loop.driver import sample_at
from neurodyn.tracking._loop.equation import Sample, prepare, residual
from neurodyn.tracking._transient import GivenResiduals

TOLERANCE = 1e-14  # well below the error of any scheme that is being measured

# Offsets and weights of central differences. The first is exact up to the second degree.
_SHORT_STENCIL = np.array([[0, -1, 1], [0, -1 / 2, 1 / 2]])
STENCIL = np.array([[0, -2, -1, 1, 2], [0, 1 / 12, -2 / 3, 2 / 3, -1 / 12]])


def _left(A: Array, X: Array) -> Operator:
    return Operator.sylvester(A, np.zeros((X.shape[1],) * 2, X.dtype))


def _pseudo_inverse(family: Any, X: Array, J: Array) -> Operator:
    shift = family.damping**2 * np.eye(len(X), dtype=X.dtype)
    if len(J) > len(X):
        return _left(adjoint(J) @ J + shift, X)
    return Operator.sylvester(shift, J @ adjoint(J))


def _riccati(family: Any, X: Array, A: Array, B: Array, Q: Array, R: Array, S: Array) -> Operator:
    if family.is_discrete:
        return Operator.stein(adjoint(A - B @ discrete_riccati_gain(X, A, B, R, S)))
    return Operator.lyapunov(adjoint(A - B @ riccati_gain(X, B, R, S)))


# The derivative of the residual in X, from the family, X and a sample. Any other family gets a
# dense Jacobian.
_DERIVATIVES: dict[str, Callable[..., Operator]] = {
    "sylvester": lambda _, X, A, B, C: Operator.sylvester(A, B),
    "generalized-sylvester": lambda _, X, A, B, C, D, R: Operator.generalized(A, B, C, D),
    "lyapunov": lambda _, X, A, Q: Operator.lyapunov(A),
    "stein": lambda _, X, A, Q: Operator.stein(A),
    "linear-system": lambda _, X, A, B: _left(A, X),
    "inverse": lambda _, X, A: _left(A, X),
    "pseudo-inverse": _pseudo_inverse,
    "riccati": _riccati,
    "discrete-riccati": _riccati,
    "square-root": lambda _, X, A: Operator.sylvester(X, X),
}


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Leave the warnings about an equation to the one run that finds its exact solution."""
    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        yield


class System:
    """A family of equations at one size and number type. Here X and E are always matrices.

    Parameters
    ----------
    new_tracker : callable
        Makes a tracker of the family, and takes further options for it.
    stacks : tuple of ndarray
        Coefficients that give the size.
    *typed : ndarray
        Further arrays that may make X complex.
    """

    def __init__(self, new_tracker: Callable[..., Tracker], stacks: Sample, *typed: Array) -> None:
        self.new_tracker, family = new_tracker, new_tracker()._family
        self._own = isinstance(family, OwnEquation)
        if isinstance(family, OwnEquation):
            self.dtype = common_type(family.start, *typed)
            family = new_tracker(guess=family.start.astype(self.dtype))._family
        else:
            self.dtype = common_type(*stacks, *typed)
        self.family: Any = family.fitted(stacks, is_first=True)
        self.user_shape = shape = self.family.solution_shape
        self.shape = shape if len(shape) == 2 else (math.prod(shape), 1)
        self._derivative = None if self._own else _DERIVATIVES.get(family.name)
        if not self._derivative:
            size = math.prod(shape)
            check_fits(128.0 * size**2, f"The Jacobian of {size:,} unknowns", "Use fewer.")

    def converted(self, stacks: Sample) -> Sample:
        """Return coefficients in C order, and in the number type that the family wants."""
        return tuple([np.asarray(each, None if self._own else self.dtype, "C") for each in stacks])

    def symmetric(self, stack: Array, name: str = "X") -> Array:
        """Return noise for X or a coefficient; a Hermitian one mirrors the upper triangle."""
        if name not in self.family.hermitian:
            return stack
        upper = np.triu(stack, 1)
        return upper + adjoint(upper) + stack.real * np.eye(stack.shape[-1])

    # Residuals and roots.

    def residuals(self, times: Array, X: Array, stacks: Sequence[Array]) -> Array:
        """Return E at each time. X and each converted coefficient may be a stack of one."""
        E = np.empty((len(times), *self.shape), self.dtype)
        if self._kernels:
            entry, wrapped = self._kernels
            flat = tuple([a.reshape(-1, a.shape[2]) for a in self.family.enter(stacks)])
            entry(wrapped, flat, X, E)
            return E
        for k, time in enumerate(times.tolist()):
            x, sample = X[k % len(X)].reshape(self.user_shape), [a[k % len(a)] for a in stacks]
            value = self.family.residual(x, [time, *sample] if self._own else sample)
            E[k] = value.reshape(self.shape)
        return E

    @functools.cached_property
    def _kernels(self) -> tuple[Any, Any] | None:
        """The compiled `_measure` and its handle, unless the family has a residual in Python."""
        if type(self.family).residual is not Family.residual:
            return None
        blank = self.family.enter(tuple(np.zeros(each, self.dtype) for each in self.family.shapes))
        wrapped = handle((self.family.equation(self.dtype).kernels, tuple(map(np.copy, blank))))
        flat, stack = (
            types.UniTuple(array_type(self.dtype, 2), len(blank)),
            array_type(self.dtype, 3),
        )
        return compiled(_measure, type_of(wrapped), flat, stack, stack), wrapped

    def roots(
        self, times: Array, stacks: Sample, due: Array | None = None, start: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the X that has the residual `due`, or zero, and where it passed a singularity."""
        guess = {"guess": self.family.start} if self._own else {}
        if self._own and start is not None:
            guess["guess"] = start.reshape(self.user_shape)
        tracker: Any = self.new_tracker(**guess)
        if due is not None:
            tracker._transient = GivenResiduals(times, due.reshape(-1, *self.family.residual_shape))
        X = tracker._run(times, stacks)
        matters = self.family.crossing(0.0, 0) is not None  # damping smooths a change of rank
        return X.reshape(-1, *self.shape), tracker.report.crossed & matters

    def check_start(self, time: float, X: Array, stacks: Sample) -> None:
        """Raise ValueError if the zeroing law leads from X to another root than the wanted one."""
        if self.family.branch:
            self.family.start_residual(time, X, tuple(each[0] for each in stacks))

    # Derivatives.

    @property
    def stencil(self) -> Array:
        """The offsets and the weights that give the residual's rate; the first offset is zero."""
        is_polynomial = self._derivative not in (None, _riccati)
        return _SHORT_STENCIL if is_polynomial else STENCIL

    def velocity(
        self,
        time: float,
        X: Array,
        sample: Sequence[Array],
        rate: Array,
        spacing: float,
        tracker: Any = None,
    ) -> Array:
        """Return the velocity of X that gives the residual this `rate`, at fixed coefficients.

        Differences may move X as far as it goes in a few times `spacing`. A `tracker`, from
        `velocity_tracker`, makes successive calls quicker.
        """
        if not self._derivative:
            inverse = np.linalg.inv(self._jacobian(time, X, sample))
            V = self._apply(inverse, rate)
            # The Jacobian has only half its digits. A difference along V gives the others.
            moved = X + np.multiply.outer(spacing * STENCIL[0, 1:], V)
            around = self.residuals(np.full(len(moved), time), moved, [a[None] for a in sample])
            return V + self._apply(
                inverse, rate - np.tensordot(STENCIL[1, 1:] / spacing, around, 1)
            )
        L = self._derivative(self.family, X, *sample)
        if L.is_sylvester:
            V = (
                tracker.step(time, L.A, L.D, rate)
                if tracker
                else solve_sylvester(L.A, L.right, rate)
            )
        else:
            C, D = (np.eye(n) if M is None else M for M, n in zip(L[2:4], self.shape, strict=True))
            V = solve_generalized_sylvester(L.A, L.right, L.second * C, D, rate)
        return 0.5 * (V + adjoint(V)) if "X" in self.family.hermitian else V

    @staticmethod
    def velocity_tracker() -> Tracker:
        """Return a tracker for `velocity`."""
        return SylvesterTracker(tol=TOLERANCE)

    @property
    def has_exact_gradient(self) -> bool:
        """Whether `gradient` is right to rounding, and not only to half the digits."""
        return bool(self._derivative or getattr(self.family, "jacobian", None))

    def gradient(self, time: float, X: Array, sample: Sample) -> Array:
        """Return the gradient in X of half the squared norm of the residual."""
        E = self.residuals(np.array([time]), X[None], [a[None] for a in sample])[0]
        if not self._derivative:
            return self._apply(self._jacobian(time, X, sample).T, E)
        L = self._derivative(self.family, X, *sample)
        if L.is_sylvester:  # the usual case, sooner than below
            return adjoint(L.A).dot(E) + E.dot(adjoint(L.right))
        return L.map(adjoint).apply(E)

    def _jacobian(self, time: float, X: Array, sample: Sequence[Array]) -> Array:
        """Return the derivative of the residual, with a complex entry as two real ones."""
        x = X.ravel().view(float)
        if self._own:
            return self.family.jacobian_of(self.family.shifted(time, sample, None)[0])(x)

        def function(x: Array) -> Array:
            return (
                self.family.residual(x.view(X.dtype).reshape(self.user_shape), sample)
                .ravel()
                .view(float)
            )

        return difference_jacobian(function, x)

    def _apply(self, matrix: Array, E: Array) -> Array:
        return (matrix @ E.ravel().view(float)).view(self.dtype).reshape(self.shape)


def _measure(wrapped: Any, stacks: Sample, X: Array, E: Array) -> None:
    _measure_each(wrapped, stacks, X, E)


@kernel
def _measure_each(wrapped: Any, stacks: Sample, X: Array, E: Array) -> None:
    kernels, models = contents(wrapped)
    for k in range(len(E)):
        sample = sample_at(stacks, models, k)
        is_valid = prepare(kernels, sample)[0] < np.inf
        residual(kernels, sample, X[k % len(X)], E[k], False)
        if not is_valid:
            E[k, 0, 0] = np.nan
