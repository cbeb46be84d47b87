"""A moving Sylvester equation, given by functions of time or by samples, and its solutions."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_numbers
from neurodyn._memory import check_fits
from neurodyn.errors import AccuracyWarning, SingularEquationError, SingularityWarning, warn_caller
from neurodyn.tracking import SylvesterTracker
from neurodyn.tracking._samples import Coefficient, as_times, match_sizes, sampled
from neurodyn.zeroing import Noise

_TOLERANCE = 1e-14  # well below the error of any scheme that is being measured
_Values = Callable[[Array], list[Array]]

_COPIES = 12  # X, its exact value, the residual, the noise, and temporaries
_STENCIL = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}


class Samples:
    """A, B and C at `times`: each stacked on axis 0, or a stack of one if it is constant.

    `between` gives them at any other times, if they are known there.
    """

    def __init__(
        self, times: Array, A: Array, B: Array, C: Array, *, between: _Values | None = None
    ) -> None:
        match_sizes({"A": "mm", "B": "nn", "C": "mn"}, [each.shape[1:] for each in (A, B, C)])
        dtype = np.result_type(A, B, C)
        self.times, self._between = times, between
        self._solution: tuple[Array, Array] | None = None
        self.A, self.B, self.C = (np.ascontiguousarray(each, dtype) for each in (A, B, C))

    @property
    def elapsed(self) -> Array:
        """The time since the first sample."""
        return self.times - self.times[0]

    @property
    def exact(self) -> Array:
        """The solution at each time."""
        return self._solved()[0]

    @property
    def crossed(self) -> Array:
        """Whether the equation passed through a singularity just before each time."""
        return self._solved()[1]

    def _solved(self) -> tuple[Array, Array]:
        if self._solution is None:
            tracker = SylvesterTracker(tol=_TOLERANCE)
            with warnings.catch_warnings(action="ignore", category=SingularityWarning):
                X = tracker.run(self.times, self.A, self.B, self.C)
            crossed = np.array(tracker.report.crossed, bool)
            if self._between:
                for k in np.flatnonzero(crossed):
                    crossed[k] = _is_singular_within(self._between, *self.times[k - 1 : k + 1])
            if crossed.any():
                warn_caller(
                    f"The equation passed through a singularity just before t = "
                    f"{self.times[crossed.argmax()]:.15g}, which no network survives.",
                    SingularityWarning,
                )
            self._solution = X, crossed
        return self._solution

    def solve(self, residuals: Array) -> Array:
        """Return the X that leaves these residuals."""
        with exact_tracker() as tracker:
            return tracker.run(self.times, self.A, self.B, self.C + residuals)

    def residuals(self, X: Array) -> Array:
        """Return ``A X + X B - C`` for a stack of X that begins at the first time."""
        count = len(X)
        return self.A[:count] @ X + X @ self.B[:count] - self.C[:count]

    def start(self, x0: ArrayLike | None) -> Array:
        """Return the first X: a matrix, a number for every entry, or None for the solution."""
        if x0 is None:
            return self.exact[0].copy()
        start, shape = as_finite(x0, "x0"), self.C.shape[1:]
        if start.ndim and start.shape != shape:
            raise ValueError(f"x0 has shape {start.shape}, but X has shape {shape}.")
        return np.full(shape, start, np.result_type(start, self.C))

    def measured(self, noise: Noise) -> "Samples":
        """Return the samples as a network sees them, with the noise in the coefficients."""
        if not noise.coefficients:
            return self
        stacks = (
            stack + noise.coefficients * noise.normal(name, stack[0])(len(self.times))
            for name, stack in zip("ABC", (self.A, self.B, self.C), strict=True)
        )
        return Samples(self.times, *stacks)


@contextlib.contextmanager
def exact_tracker() -> Iterator[SylvesterTracker]:
    """Yield a tracker that solves to rounding, and leaves warnings to `Samples.exact`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AccuracyWarning)
        warnings.simplefilter("ignore", SingularityWarning)
        yield SylvesterTracker(tol=_TOLERANCE)


def _is_singular_within(values: _Values, first: float, last: float) -> bool:
    # Outputs may lie far apart, and a tracker cannot tell a long turn from a pole.
    times = np.unique(np.linspace(first, last, 129))
    with exact_tracker() as tracker:
        try:
            tracker.run(times, *values(times))
        except SingularEquationError:
            return True
    return bool(tracker.report.crossed.any())


class SylvesterProblem:
    """The equation ``A(t) X + X B(t) = C(t)``.

    Parameters
    ----------
    A, B, C : callable or array_like
        Each is a function of t, a constant matrix, or samples stacked on axis 0. A number is a
        1 x 1 matrix. Between samples a coefficient follows a cubic spline.
    ts : array_like, optional
        The times of the samples, and those at which to simulate unless others are given.
    derivatives : sequence of three, optional
        The time derivatives of A, B and C, in any of the same forms, or 0. If they are needed
        and not given, they come from differences.
    vectorized : bool
        Whether the functions take an array of times and return stacked matrices, which is faster.

    Examples
    --------
    >>> problem = SylvesterProblem(lambda t: 2 + np.sin(t), 0.0, 1.0)
    >>> problem.sample([0.0, np.pi / 2]).exact.ravel().round(4)
    array([0.5   , 0.3333])
    """

    def __init__(
        self,
        A: Coefficient,
        B: Coefficient,
        C: Coefficient,
        *,
        ts: ArrayLike | None = None,
        derivatives: Sequence[Coefficient] | None = None,
        vectorized: bool = False,
    ) -> None:
        self.times = None if ts is None else as_times(ts).copy()
        if derivatives is not None and len(derivatives) != 3:
            raise ValueError("derivatives must hold three items: those of A, B and C.")
        source = functools.partial(_Source, times=self.times, vectorized=vectorized)
        self._values = [source(*each) for each in zip("ABC", (A, B, C), strict=True)]
        self._rates = [
            source(f"the derivative of {name}", value)
            for name, value in zip("ABC", () if derivatives is None else derivatives, strict=False)
        ]

    @property
    def differentiable(self) -> bool:
        """Whether derivatives can be had without looking at later samples."""
        return bool(self._rates) or not any(source.sampled for source in self._values)

    def sample(self, ts: ArrayLike | None = None) -> Samples:
        """Return the coefficients at the times `ts`; by default, at the problem's own."""
        if ts is None and self.times is None:
            raise ValueError("ts must be given, since this problem has none of its own.")
        times = as_times(self.times if ts is None else ts)  # type: ignore[arg-type]
        if not len(times):
            raise ValueError("ts must hold at least one time.")
        first = Samples(times[:1], *self.values(times[:1]))
        entries = first.A.size + first.B.size + _COPIES * first.C.size
        check_fits(
            first.C.itemsize * entries * len(times), f"{len(times):,} times", "Ask for fewer."
        )
        known_between = not any(source.sampled for source in self._values)
        return Samples(times, *self.values(times), between=self.values if known_between else None)

    def values(self, times: Array) -> list[Array]:
        """Return A, B and C at `times`, each stacked on axis 0, or once if it is constant."""
        return [source.values(times) for source in self._values]

    def at(self, time: float) -> list[Array]:
        """Return A, B and C at one time, as an integrator asks for them."""
        return [source.at(time) for source in self._values]

    def rates_at(self, time: float, spacing: float, shapes: list[Any]) -> list[Array]:
        """Return the derivatives at one time; `shapes` are those of A, B and C."""
        if not self._rates:
            return [source.rate_at(time, spacing) for source in self._values]
        rates = [source.at(time) for source in self._rates]
        if [rate.shape for rate in rates] == shapes:
            return rates
        return [stack[0] for stack in self.rates(np.array([time]), spacing)]

    def rates(self, times: Array, spacing: float, earliest: float = -np.inf) -> list[Array]:
        """Return the derivatives like `values`, by central differences where they were not given.

        Functions are called a few times `spacing` to either side, but never before `earliest`.
        """
        if not self._rates:
            centres = np.maximum(times, earliest + 2 * spacing)
            return [source.rates(centres, spacing) for source in self._values]
        rates = []
        for source, value in zip(self._rates, self.values(times[:1]), strict=True):
            rate, shape = source.values(times), value.shape[1:]
            if rate.shape[1:] != shape and rate.any():
                raise ValueError(f"{source.name} has shape {rate.shape[1:]}, not {shape}.")
            rates.append(rate if rate.any() else np.zeros_like(value))
        return rates


class _Source:
    """One coefficient, whichever way it was given."""

    def __init__(
        self, name: str, value: Coefficient, *, times: Array | None, vectorized: bool
    ) -> None:
        self.name, self._times, self._vectorized = name, times, vectorized
        self._function = value if callable(value) else None
        self.sampled = False
        if callable(value):
            return
        array = np.array(as_finite(value, name))
        self.sampled = array.ndim in (1, 3)
        if self.sampled and (times is None or len(times) != len(array)):
            raise ValueError(
                f"{name} has shape {array.shape}, so it holds {len(array)} samples, and ts must "
                "give the time of each. A constant matrix has two dimensions."
            )
        self._stack = self._as_stack(array if self.sampled else array[None])

    def values(self, times: Array) -> Array:
        if self._function:
            return self._call(self._function, times)
        if not self.sampled or np.array_equal(times, self._times):  # type: ignore[arg-type]
            return self._stack
        return self._interpolate(times, 0)

    def at(self, time: float) -> Array:
        if not (self._function or self.sampled):
            return self._stack[0]
        if self._function and not self._vectorized:
            value: Any = self._function(time)
            is_double = type(value) is np.ndarray and value.dtype.char in "dD"
            if is_double and value.ndim == 2 and np.count_nonzero(np.isfinite(value)) == value.size:
                return value.copy()  # the function may reuse its array
        return self.values(np.array([time]))[0]

    def rate_at(self, time: float, spacing: float) -> Array:
        if self._function and not self._vectorized:
            return _central_difference(self.at, time, spacing)
        return self.rates(np.array([time]), spacing)[0]

    def rates(self, times: Array, spacing: float) -> Array:
        if self._function:
            return _central_difference(self.values, times, spacing)
        return self._interpolate(times, 1) if self.sampled else np.zeros_like(self._stack)

    def _call(self, function: Callable[[Any], ArrayLike], times: Array) -> Array:
        if self._vectorized:
            stack = as_numbers(function(times), self.name)
            stack = stack[None] if stack.ndim in (0, 2) else stack
            if len(stack) not in (1, len(times)):
                raise ValueError(f"{self.name} gave {len(stack)} matrices for {len(times)} times.")
        else:
            stack = as_numbers(sampled(function, self.name, times), self.name)
        stack = self._as_stack(stack)
        if not (finite := np.isfinite(stack).all(axis=(1, 2))).all():
            raise ValueError(f"{self.name} is not finite at t = {times[finite.argmin()]:.15g}.")
        return stack

    def _as_stack(self, stack: Array) -> Array:
        if stack.ndim not in (1, 3):
            raise ValueError(f"{self.name} must be a matrix, but its shape is {stack.shape[1:]}.")
        return stack[:, None, None] if stack.ndim == 1 else stack

    def _interpolate(self, times: Array, derivative: int) -> Array:
        first, last = self._times[[0, -1]]  # type: ignore[index]
        margin = 1e-9 * (last - first)
        if (outside := (times < first - margin) | (times > last + margin)).any():
            raise ValueError(
                f"{self.name} was sampled from t = {first:.15g} to {last:.15g}, so it is not "
                f"known at t = {times[outside.argmax()]:.15g}."
            )
        return self._spline(times, derivative)

    @functools.cached_property
    def _spline(self) -> Any:
        from scipy.interpolate import CubicSpline

        return CubicSpline(self._times, self._stack)


def _central_difference(function: Callable[[Any], Array], t: Any, spacing: float) -> Array:
    terms = (weight * function(t + k * spacing) for k, weight in _STENCIL.items())
    return sum(terms, next(terms)) / spacing
