"""A user's own equation, given as a residual function, with Newton's method as its solver."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_numbers
from neurodyn._linalg.inverse import inverse_of
from neurodyn._linalg.matrices import assign, norm
from neurodyn._memory import check_fits
from neurodyn._native.calls import Callback, call_back
from neurodyn.errors import SingularEquationError
from neurodyn.tracking import _samples as samples
from neurodyn.tracking._family import Family
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._samples import Coefficient, Shape
from neurodyn.tracking._tracker import Tracker


class _Kernels(NamedTuple):
    """Buffers through which the loop asks Python for a residual, or for its Jacobian."""

    callback: int
    jacobian_callback: int
    row: Array
    x: Array
    e: Array
    jacobian: Array

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        assign(self.row, sample[0], 1.0)
        return 1.0 if norm(sample[0]) < np.inf else np.nan, False

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        assign(self.x, X, 1.0)
        failed = call_back(self.callback)
        assign(E, self.e, np.nan if failed else 1.0)
        return not failed

    def differentiate(self, sample: Sample, X: Array, matrix: Array, weights: Array) -> float:
        assign(self.row, sample[0], 1.0)
        assign(self.x, X, 1.0)
        failed = call_back(self.jacobian_callback)
        assign(matrix, self.jacobian, 1.0)
        weights[:] = 1.0
        return np.inf if failed else 1.0


class OwnEquation(Family):
    """``function(t, X, *coefficients) = 0``, for arrays of any shape, near the root at `start`.

    The loop sees one real column as the unknown, and one real row as the only coefficient: the
    time, the residual that is due, and then the user's coefficients.
    """

    coefficients: ClassVar = {}
    are_complex: list[bool]

    def __init__(
        self,
        function: Callable[..., ArrayLike],
        jacobian: Callable[..., ArrayLike] | None,
        start: Array,
        is_guess: bool,
    ) -> None:
        self.function, self.jacobian, self.start, self.is_guess = (
            function,
            jacobian,
            start,
            is_guess,
        )
        self.solution_shape, self.order = start.shape, start.nbytes // 8

    def settings(self) -> dict[str, Any]:
        """Return the functions and the guess."""
        guess = self.start if self.is_guess else None
        return {"residual": self.function, "jacobian": self.jacobian, "guess": guess}

    def equation(self, dtype: Any) -> Equation:
        """Return kernels that call the function, and Newton's method as the direct solver."""
        order = self.order
        check_fits(32.0 * order**2, f"The Jacobian of {order:,} unknowns", "Use a built-in family.")
        (row,) = self.shifted(0.0, tuple(map(np.zeros, self.shapes)), None)
        x, e, jacobian = np.zeros(order), np.zeros(order), np.zeros((order, order))
        callback = Callback(lambda: np.copyto(e, on_trial(self._function_of(row))(x)))

        def fill_jacobian() -> None:
            for each in callbacks:
                each.reraise()
            jacobian[:] = self.jacobian_of(row)(x.copy())

        callbacks: tuple[Callback, ...] = callback, Callback(fill_jacobian)
        kernels = _Kernels(callback.address, callbacks[1].address, row, x, e, jacobian)
        call = 20.0  # microseconds for the user's function, which outweighs the arithmetic
        differences = 1.0 if self.jacobian else 2.0 * order
        return Equation(
            kernels, (order, 1), self._solve, (2.0 * differences + 16) * call, 1, order,
            needs_guess=True, residual_cost=call, derivative_cost=differences * call,
            callbacks=callbacks,
        )  # fmt: skip

    def names(self) -> list[str]:
        """Return the coefficients' numbers."""
        return [f"coefficient {i}" for i in range(len(self.shapes))]

    def as_sample(self, values: Sequence[ArrayLike]) -> Sample:
        """Return arrays of any shape."""
        return tuple(samples.as_array(a, f"coefficient {i}") for i, a in enumerate(values))

    def as_stacks(self, values: Sequence[Coefficient], times: Array) -> Sample:
        """Return stacks of any shape."""
        stacks = []
        for i, value in enumerate(values):
            stacks.append(np.atleast_1d(samples.sampled(value, f"coefficient {i}", times)))
            if len(stacks[i]) not in (1, len(times)):
                raise ValueError(
                    f"coefficient {i} has shape {stacks[i].shape}, but there are {len(times)} "
                    "times. Stack it on axis 0, or pass a constant as value[None]."
                )
        return tuple(stacks)

    def converted(self, values: Sequence[Any], dtype: Any) -> Sample | None:
        """Return the sample if it is like the first; `shifted` converts it."""
        sample = self.as_sample(values)
        fits = [a.shape for a in sample] == self.shapes and _are_complex(sample) == self.are_complex
        return sample if fits else None

    def sized(self, shapes: Sequence[Shape], are_complex: Sequence[bool] = ()) -> Self:
        """Return the family for coefficients of these shapes and kinds."""
        made = copy.copy(self)
        made.shapes, made.are_complex = [tuple(shape) for shape in shapes], list(are_complex)
        return made

    def dimensions(self) -> dict[str, Any]:
        """Return the arguments for which `sized` gives this family again."""
        return {"shapes": self.shapes, "are_complex": self.are_complex}

    def fitted(self, stacks: Sample, is_first: bool) -> Self:
        """Return the family for these stacks. Later ones must be like the first."""
        kinds = _are_complex(stacks)
        if is_first:
            return self.sized([stack.shape[1:] for stack in stacks], kinds)
        if len(kinds) != len(known := self.are_complex):
            raise ValueError(f"Earlier samples had {len(known)} coefficients, not {len(kinds)}.")
        if any(now > before for now, before in zip(kinds, known, strict=True)):
            raise ValueError("A coefficient has turned complex. Make it complex from the start.")
        self.check_shapes([stack.shape[1:] for stack in stacks], self.shapes)
        return self

    def dtype(self, *typed: Any) -> Any:
        """Return float64: a complex entry counts as two unknowns."""
        return np.float64

    def shifted(self, times: Any, coefficients: Sample, due: Array | None) -> Sample:
        """Return each sample as one row."""
        is_stack = isinstance(times, np.ndarray)
        parts = [
            np.ascontiguousarray(a, complex if is_complex else float)
            .reshape(len(a) if is_stack else 1, -1)
            .view(float)
            for a, is_complex in zip(coefficients, self.are_complex, strict=True)
        ]
        offset = 1 + self.order
        rows = np.zeros((np.size(times), offset + sum(part.shape[1] for part in parts)))
        rows[:, 0] = times
        if due is not None:
            rows[:, 1:offset] = np.ascontiguousarray(due).reshape(len(rows), -1).view(float)
        for part in parts:
            rows[:, offset : offset + part.shape[1]] = part
            offset += part.shape[1]
        return (rows[:, None] if is_stack else rows,)

    def leave(self, X: Array, due: Array | None) -> Array:
        """Return X in the shape and the type of the start."""
        return X[..., 0].view(self.start.dtype).reshape(X.shape[:-2] + self.start.shape)

    def scale(self, coefficients: Sample) -> Array:
        """Return 1, as residuals are absolute."""
        return np.ones((1, 1))

    @property
    def residual_shape(self) -> Shape:
        """The shape of X."""
        return self.start.shape

    def residual(self, X: ArrayLike, sample: Sequence[Any]) -> Array:
        """Return the function's value; the sample begins with the time."""
        X = np.array(X, self.start.dtype).reshape(self.start.shape)
        E = as_numbers(self.function(sample[0], X, *sample[1:]), "the residual")
        if E.size != X.size:
            raise ValueError(f"The residual has {E.size} entries, but X has {X.size}.")
        if E.dtype.kind == "c" and X.dtype.kind != "c":
            raise ValueError("The residual is complex, but X is real. Make guess or x0 complex.")
        return E.astype(X.dtype, copy=False).reshape(X.shape)

    def start_residual(self, time: float, x0: Array, sample: Sample) -> Array:
        """Return the function's value at `x0`."""
        return self.residual(x0, (time, *(a[()] for a in sample))).copy()

    def _unpacked(self, row: Array) -> tuple[list[Any], Array]:
        """Return the time with the coefficients, and the residual that is due."""
        row, offset = row.ravel(), 1 + self.order
        sample: list[Any] = [float(row[0])]
        for shape, is_complex in zip(self.shapes, self.are_complex, strict=True):
            part = row[offset : offset + math.prod(shape) * (1 + is_complex)].copy()
            sample.append(part.view(complex if is_complex else float).reshape(shape)[()])
            offset += len(part)
        return sample, row[1 : 1 + self.order]

    def _function_of(self, row: Array) -> Callable[[Array], Array]:
        """Return the residual of one packed sample, as a map from real vectors to real vectors."""
        (sample, due), dtype = self._unpacked(row), self.start.dtype
        return lambda x: self.residual(x.ravel().view(dtype), sample).ravel().view(float) - due

    def jacobian_of(self, row: Array) -> Callable[[Array], Array]:
        """Return the Jacobian of `_function_of`, as a function of the same real vectors."""
        if (jacobian := self.jacobian) is None:
            return functools.partial(difference_jacobian, on_trial(self._function_of(row)))
        (time, *coefficients), start, n = self._unpacked(row)[0], self.start, self.start.size

        def given(x: Array) -> Array:
            X = x.ravel().view(start.dtype).reshape(start.shape).copy()
            try:
                value = jacobian(time, X, *coefficients)
            except ArithmeticError:
                return np.full((self.order, self.order), np.nan)
            J = as_numbers(value, "the jacobian", real=start.dtype.kind != "c")
            if J.size != n * n:
                raise ValueError(f"The jacobian has shape {J.shape}, but it must be {n}x{n}.")
            J = J.reshape(n, n)
            if start.dtype.kind != "c":
                return J
            return np.kron(J.real, np.eye(2)) + np.kron(J.imag, [[0, -1], [1, 0]])

        return given

    def _solve(self, rows: Array, out: Array) -> list[int]:
        guess, signs = self.start.ravel().view(float) if np.isnan(out[0, 0]) else out[0, :, 0], []
        for k, row in enumerate(rows):
            guess, sign = newton(self._function_of(row), self.jacobian_of(row), guess)
            out[k, :, 0] = guess
            signs.append(sign)
        return signs


def _are_complex(arrays: Sample) -> list[bool]:
    return [a.dtype.kind == "c" for a in arrays]


class EquationTracker(Tracker):
    """Tracks a root of your own equation ``residual(t, X, *coefficients) = 0``.

    X is an array of any shape, and the residual has as many entries. The tracker follows the root
    that it starts near. For N unknowns it keeps an N×N Jacobian.

    Parameters
    ----------
    residual : callable
        A smooth function of X. It gets the time, X, and whatever else `step` was given. It need
        not be complex-differentiable.
    guess : array_like, optional
        Where the search for the first root begins. Make it complex if X is.
    jacobian : callable, optional
        Takes what `residual` takes, and returns its N×N derivative, for X and the residual
        flattened by rows; for a complex X, the complex derivative. The default is differences.
    **options
        Those of `Tracker`. Give `x0` in place of `guess` to glide to the root. As there is no right
        side to compare with, `tol` and the reported residuals are absolute.

    Examples
    --------
    >>> tracker = EquationTracker(lambda t, x: x**3 - t, guess=1.5)
    >>> tracker.run([1.0, 8.0, 27.0]).round(9)
    array([1., 2., 3.])
    """

    _family: OwnEquation

    def __init__(
        self,
        residual: Callable[..., ArrayLike],
        *,
        guess: ArrayLike | None = None,
        jacobian: Callable[..., ArrayLike] | None = None,
        **options: Any,
    ) -> None:
        if not callable(residual):
            raise TypeError(f"residual must be a function of (t, X, ...), not {residual!r}.")
        if not (jacobian is None or callable(jacobian)):
            raise TypeError(f"jacobian must be a function of (t, X, ...), not {jacobian!r}.")
        super().__init__(**options)
        if (guess is None) == (self._x0 is None):
            raise ValueError("Give one of guess (to solve every sample) and x0 (to glide from it).")
        start = as_finite(options["x0"] if guess is None else guess, "guess").copy()
        if not start.size:
            raise ValueError("guess and x0 must not be empty.")
        self._family = OwnEquation(residual, jacobian, start, is_guess=guess is not None)

    def step(self, t: float, *coefficients: ArrayLike) -> Array:
        """Return the root for one sample, at a time `t` later than the last.

        Raises
        ------
        SingularEquationError
            If no root is found near the last one. Its attribute ``time`` is `t`.
        """
        return self._step(t, coefficients)

    def run(self, ts: ArrayLike, *coefficients: Coefficient) -> Array:
        """Return the root at each time. Coefficients are stacked on axis 0, or functions of time.

        A constant is a stack of length one, or simply part of the residual function.
        """
        return self._run(ts, coefficients)

    def residual_matrix(self, X: ArrayLike, *coefficients: ArrayLike) -> Array:
        """Return ``residual(t, X, ...)``; the first of `coefficients` is the time."""
        return self._family.residual(X, coefficients)


Function = Callable[[Array], Array]

_DIFFERENCE = 2.0**-26
_MOST_STEPS = 100
_SHORTEST_STEP = 2.0**-30
_NOISE = 1e-7
_AGREED, _DOUBT_OF_ZERO = 1e-4, 0.1  # relative gaps between the slopes from two steps


def on_trial(function: Function) -> Function:
    """Return the function for points of our choosing, where a domain error only means NaN."""

    def tolerant(x: Array) -> Array:
        try:
            return function(x)
        except (ValueError, ArithmeticError):
            return np.full_like(x, np.nan)

    return tolerant


def difference_jacobian(function: Function, x: Array) -> Array:
    """Return the Jacobian by forward differences, with a step that suits each of its entries.

    A tiny unknown needs a tiny step in an equation of its own size, but that step is lost in the
    rounding of one with larger terms. So longer steps are tried until two give the same slope.
    """
    value, jacobian = function(x), np.full((len(x), len(x)), np.nan)
    largest = abs(x).max()

    def slope(i: int, step: float) -> Array:
        moved = x.copy()
        moved[i] += step
        return (function(moved) - value) / (moved[i] - x[i])

    with np.errstate(all="ignore"):
        for i, entry in enumerate(x):
            doubts, last = np.full(len(x), np.inf), 0.0
            for size in abs(entry), largest, 1.0:
                if not size > 16 * last or doubts.max() < _AGREED:
                    continue
                last, first = size, slope(i, _DIFFERENCE * size)
                gaps = np.full(len(x), _DOUBT_OF_ZERO)
                if first[doubts >= _AGREED].any():
                    second = slope(i, math.e * _DIFFERENCE * size)
                    gaps = np.where(first == 0, gaps, abs(second / first - 1))
                better = (doubts >= _AGREED) & (gaps < doubts)
                jacobian[better, i], doubts[better] = first[better], gaps[better]
    return jacobian


def newton(function: Function, jacobian: Function, x: Array) -> tuple[Array, int]:
    """Return a root near `x`, to rounding, and the sign of the Jacobian's determinant there.

    A step is halved until it shrinks the next correction, a test that is blind to the units of the
    residual.
    """
    value = function(x)
    if not np.isfinite(value).all():
        raise ValueError("The residual function is not finite at the last solution, or the guess.")
    reach, function = abs(x).max(), on_trial(function)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            try:
                inverse, sign = inverse_of(jacobian(x))
            except np.linalg.LinAlgError:
                break
            step, length = inverse @ value, 1.0
            size = abs(step).max()
            if size <= 1e-15 * abs(x).max():
                return x, sign
            while length > _SHORTEST_STEP:
                trial = function(x - length * step)
                if abs(inverse @ trial).max() < (1.0 - 0.25 * length) * size:
                    break
                if size <= _NOISE * max(abs(x).max(), 1e-6 * reach):
                    return x, sign
                length *= 0.5
            else:
                break
            x, value = x - length * step, trial
            reach = max(reach, size)
    raise SingularEquationError(
        "No root was found near the last solution or the guess. The root may have vanished, or "
        "the Jacobian may be singular there."
    )
