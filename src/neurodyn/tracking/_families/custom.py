"""A user's own equation, given as a residual function."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_numbers, as_real
from neurodyn._linalg.matrices import assign, norm
from neurodyn._memory import check_fits
from neurodyn._native.calls import Callback, call_back
from neurodyn.tracking import _samples as samples
from neurodyn.tracking._families.newton import difference_jacobian, newton, on_trial
from neurodyn.tracking._loop.engine import Engine
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import Tracker


class _Exchange(NamedTuple):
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


class EquationTracker(Tracker):
    """Tracks a root of your own equation ``residual(t, X, *coefficients) = 0``.

    X is an array of any shape, and the residual has as many entries. The tracker follows the root
    that it starts near. For N unknowns it keeps an N×N Jacobian, found by finite differences.

    Parameters
    ----------
    residual : callable
        A smooth function of X. It gets the time, X, and whatever else `step` was given. It need
        not be complex-differentiable.
    guess : array_like, optional
        Where the search for the first root begins. Make it complex if X is.
    **options
        Those of `Tracker`. Give `x0` in place of `guess` to glide to the root. As there is no right
        side to compare with, `tol` and the reported residuals are absolute.

    Examples
    --------
    >>> tracker = EquationTracker(lambda t, x: x**3 - t, guess=1.5)
    >>> tracker.run([1.0, 8.0, 27.0]).round(9)
    array([1., 2., 3.])
    """

    _patterns: ClassVar = {}

    def __init__(
        self, residual: Callable[..., ArrayLike], *, guess: ArrayLike | None = None, **options: Any
    ) -> None:
        if not callable(residual):
            raise TypeError(f"residual must be a function of (t, X, ...), not {residual!r}.")
        super().__init__(**options)
        if (guess is None) == (self._x0 is None):
            raise ValueError("Give one of guess (to solve every sample) and x0 (to glide from it).")
        self._residual = residual
        self._guess = None if guess is None else as_finite(guess, "guess").copy()
        self._start = as_finite(options["x0"] if guess is None else guess, "guess").copy()
        if not self._start.size:
            raise ValueError("guess and x0 must not be empty.")
        self._complex_coefficients: list[bool] = []

    def step(self, t: float, *coefficients: ArrayLike) -> Array:
        """Return the root for one sample, at a time `t` later than the last.

        Raises
        ------
        SingularEquationError
            If no root is found near the last one. Its attribute ``time`` is `t`.
        """
        t = t if type(t) is float else as_real(t, "t")
        sample = [samples.as_array(a, f"coefficient {i}") for i, a in enumerate(coefficients)]
        times, stacks = np.array([t]), tuple(a[None] for a in sample)
        if self._is_connected and self._fits(sample):
            return self._leave(
                self._step(t, sample, (self._shifted(times, stacks, None)[0][0],)), None
            )
        return self._solve(times, stacks, False)[0]

    def run(self, ts: ArrayLike, *coefficients: Coefficient) -> Array:
        """Return the root at each time. Coefficients are stacked on axis 0, or functions of time.

        A constant is a stack of length one, or simply part of the residual function.
        """
        times, stacks = samples.as_times(ts), []
        for i, value in enumerate(coefficients):
            stacks.append(np.atleast_1d(samples.sampled(value, f"coefficient {i}", times)))
            if len(stacks[i]) not in (1, len(times)):
                raise ValueError(
                    f"coefficient {i} has shape {stacks[i].shape}, but there are {len(times)} "
                    "times. Stack it on axis 0, or pass a constant as value[None]."
                )
        return self._solve(times, stacks, True)

    def residual_matrix(self, X: ArrayLike, *coefficients: ArrayLike) -> Array:
        """Return ``residual(t, X, ...)``; the first of `coefficients` is the time."""
        X = np.array(X, self._start.dtype).reshape(self._start.shape)
        E = as_numbers(self._residual(coefficients[0], X, *coefficients[1:]), "the residual")
        if E.size != X.size:
            raise ValueError(f"The residual has {E.size} entries, but X has {X.size}.")
        if E.dtype.kind == "c" and X.dtype.kind != "c":
            raise ValueError("The residual is complex, but X is real. Make guess or x0 complex.")
        return E.astype(X.dtype, copy=False).reshape(X.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "complex": self._complex_coefficients}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._restore(state, _complex_coefficients=state["complex"])

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "residual": self._residual, "guess": self._guess}

    def _names(self) -> list[str]:
        return [f"coefficient {i}" for i in range(len(self._shapes))]

    def _fits(self, sample: list[Array]) -> bool:
        kinds = [a.dtype.kind == "c" for a in sample]
        return [a.shape for a in sample] == self._shapes and kinds == self._complex_coefficients

    def _solve(self, times: Array, stacks: Sequence[Array], is_run: bool) -> Array:
        kinds = [stack.dtype.kind == "c" for stack in stacks]
        if self._engine is None:
            self._complex_coefficients = kinds
        known = self._complex_coefficients
        if len(kinds) != len(known):
            raise ValueError(f"Earlier samples had {len(known)} coefficients, not {len(kinds)}.")
        if any(now > before for now, before in zip(kinds, known, strict=True)):
            raise ValueError("A coefficient has turned complex. Make it complex from the start.")
        return self._track(times, tuple(stacks), is_run)

    # The loop sees one real column as the unknown, and one real row as the only coefficient: the
    # time, the residual that is due, and then the user's coefficients.

    def _dtype(self, *typed: Any) -> Any:
        return np.float64

    def _shifted(self, times: Array, stacks: Sample, due: Array | None) -> Sample:
        parts = [
            np.ascontiguousarray(a, complex if is_complex else float)
            .reshape(len(a), -1)
            .view(float)
            for a, is_complex in zip(stacks, self._complex_coefficients, strict=True)
        ]
        offset = 1 + self._start.nbytes // 8
        rows = np.zeros((len(times), offset + sum(part.shape[1] for part in parts)))
        rows[:, 0] = times
        if due is not None:
            rows[:, 1:offset] = np.ascontiguousarray(due).reshape(len(due), -1).view(float)
        for part in parts:
            rows[:, offset : offset + part.shape[1]] = part
            offset += part.shape[1]
        return (rows[:, None],)

    def _leave(self, X: Array, due: Array | None) -> Array:
        return X[..., 0].view(self._start.dtype).reshape(X.shape[:-2] + self._start.shape)

    def _measure(self, coefficients: Sample) -> Array:
        return np.ones((1, 1))

    def _start_residual(self, time: float, sample: Sample) -> Array:
        return self.residual_matrix(self._start, time, *sample)

    def _function_of(self, row: Array) -> Callable[[Array], Array]:
        """Return the residual of one packed sample, as a map from real vectors to real vectors."""
        row, dtype = row.ravel(), self._start.dtype
        offset, coefficients = 1 + self._start.nbytes // 8, []
        time, due = float(row[0]), row[1:offset]
        for shape, is_complex in zip(self._shapes, self._complex_coefficients, strict=True):
            part = row[offset : offset + math.prod(shape) * (1 + is_complex)].copy()
            coefficients.append(part.view(complex if is_complex else float).reshape(shape)[()])
            offset += len(part)

        def function(x: Array) -> Array:
            E = self.residual_matrix(x.ravel().view(dtype), time, *coefficients)
            return E.ravel().view(float) - due

        return function

    def _new_engine(self, dtype: Any) -> Engine:
        order = self._start.nbytes // 8
        check_fits(32.0 * order**2, f"The Jacobian of {order:,} unknowns", "Use a built-in family.")
        blank = tuple(np.zeros((1, *shape)) for shape in self._shapes)
        row = self._shifted(np.zeros(1), blank, None)[0][0]
        x, e, start = np.zeros(order), np.zeros(order), self._start.ravel().view(float)
        jacobian = np.zeros((order, order))
        callback = Callback(lambda: np.copyto(e, on_trial(self._function_of(row))(x)))

        def fill_jacobian() -> None:
            for each in callbacks:
                each.reraise()
            jacobian[:] = difference_jacobian(on_trial(self._function_of(row)), x.copy())

        def solve(rows: Array, out: Array) -> Array:
            guess, signs = out[0, :, 0] if self.direct_solves else start, []
            for k, row in enumerate(rows):
                guess, sign = newton(self._function_of(row), guess)
                out[k, :, 0] = guess
                signs.append(sign)
            return np.array(signs)

        callbacks: tuple[Callback, ...] = callback, Callback(fill_jacobian)
        kernels = _Exchange(callback.address, callbacks[1].address, row, x, e, jacobian)
        call = 20.0  # microseconds for the user's function, which outweighs the arithmetic
        equation = Equation(
            kernels, (order, 1), solve, 4.0 * (order + 4) * call, 1, order,
            needs_guess=True, residual_cost=call, derivative_cost=2.0 * order * call,
            callbacks=callbacks,
        )  # fmt: skip
        return Engine(equation, [row.shape], float, self._tol)
