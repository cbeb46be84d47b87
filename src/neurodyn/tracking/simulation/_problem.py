"""A moving equation, given by functions of time or by samples, and its solutions."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_finite, as_numbers
from neurodyn._memory import check_fits
from neurodyn.errors import SingularEquationError, SingularityWarning, warn_caller
from neurodyn.tracking import FAMILIES, EquationTracker, QPTracker, Tracker, tracker_named
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._samples import Coefficient, as_one, as_stack, as_times, sampled
from neurodyn.tracking.simulation._kkt import SmoothedKKT, finite_bound
from neurodyn.tracking.simulation._system import STENCIL, TOLERANCE, System, quietly
from neurodyn.zeroing import Noise

_COPIES = 12  # X, its exact value, the residual, the noise, and temporaries


class Samples:
    """The coefficients at `times`: each stacked on axis 0, or a stack of one if it is constant.

    `between` gives them at any other times, if they are known there.
    """

    def __init__(
        self,
        system: System,
        times: Array,
        stacks: Sample,
        between: Callable[[Array], Sample] | None = None,
    ) -> None:
        self.system, self.times, self._between = system, times, between
        self.stacks = system.converted(stacks)
        self._solution: tuple[Array, Array] | None = None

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
        if self._solution:
            return self._solution
        with warnings.catch_warnings(action="ignore", category=SingularityWarning):
            X, crossed = self.system.roots(self.times, self.stacks)
        for k in np.flatnonzero(crossed):
            crossed[k] = self._is_singular_before(k, X[k - 1])
        if crossed.any():
            warn_caller(
                f"The equation passed through a singularity just before t = "
                f"{self.times[crossed.argmax()]:.15g}, which no network survives.",
                SingularityWarning,
            )
        self._solution = X, crossed
        return X, crossed

    def _is_singular_before(self, k: Any, start: Array) -> bool:
        # Outputs may lie far apart, and a tracker cannot tell a long turn from a pole.
        if not self._between:
            return True
        times = np.unique(np.linspace(self.times[k - 1], self.times[k], 129))
        try:
            with quietly():
                return self.system.roots(times, self._between(times), None, start)[1].any().item()
        except SingularEquationError:
            return True

    def solve(self, residuals: Array, start: Array) -> Array:
        """Return the X that begins at `start` and leaves these residuals."""
        _ = self.exact  # a singularity is the equation's fault, so it is reported first
        with quietly():
            X = self.system.roots(self.times, self.stacks, residuals, start)[0]
        X[0] = start
        return X

    def residuals(self, X: Array) -> Array:
        """Return E for a stack of X that begins at the first time."""
        count = len(X)
        return self.system.residuals(self.times[:count], X, [a[:count] for a in self.stacks])

    def start(self, x0: ArrayLike | None) -> Array:
        """Return the first X: an array, a number for every entry, or None for the solution."""
        if x0 is None:
            return self.exact[0].copy()
        start, system = as_finite(x0, "x0"), self.system
        if start.ndim and start.shape not in (system.user_shape, system.shape):
            raise ValueError(f"x0 has shape {start.shape}, but X has shape {system.user_shape}.")
        start = np.full(
            system.shape, start.reshape(system.shape) if start.ndim else start, system.dtype
        )
        system.check_start(self.times[0], start, self.stacks)
        if not np.isfinite(self.residuals(start[None])).all():
            _ = self.exact  # which names a coefficient that is at fault
            raise ValueError("The residual of x0 is not finite.")
        return start

    def measured(self, noise: Noise) -> "Samples":
        """Return the samples as a network sees them, with the noise in the coefficients."""
        if not noise.coefficients:
            return self
        stacks, names = list(self.stacks), self.system.family.names()
        for i, stack in enumerate(stacks):
            if names[i] in self.system.family.optional and not stack.any():
                continue
            error = self.system.symmetric(noise.normal(i, stack[0])(len(self.times)), names[i])
            stacks[i] = stack + noise.coefficients * error
        return Samples(self.system, self.times, tuple(stacks))


class Problem:
    """A moving equation of any family, or of your own.

    Parameters
    ----------
    equation : str, type or callable
        A family's name, such as "riccati", or its tracker's class. Or your own function
        ``residual(t, X, *coefficients)``, which needs the option `guess`.
    *coefficients : callable or array_like
        As for that tracker's `run`: each is a function of t, a constant, or samples stacked on
        axis 0. Between samples a coefficient follows a cubic spline.
    ts : array_like, optional
        The times of the samples, and those at which to simulate unless others are given.
    derivatives : sequence, optional
        The time derivative of each coefficient, in any of the same forms, or 0. If they are needed
        and not given, they come from differences.
    vectorized : bool
        Whether the functions take an array of times and return stacks, which is faster.
    **options
        What else defines the equation for its tracker: `damping`, `guess` or `jacobian`. A
        quadratic program is simulated as its KKT system, with x above its multipliers, and with
        corners that are rounded by `smoothing` (1e-8).

    Examples
    --------
    >>> problem = Problem("square-root", lambda t: 1 + t)
    >>> problem.sample([0.0, 3.0]).exact.ravel()
    array([1., 2.])
    """

    def __init__(
        self,
        equation: str | type[Tracker] | Callable[..., ArrayLike],
        *coefficients: Coefficient,
        ts: ArrayLike | None = None,
        derivatives: Sequence[Coefficient] | None = None,
        vectorized: bool = False,
        **options: Any,
    ) -> None:
        if wrong := sorted(options.keys() & {"tol", "x0", "activation", "gain", "deadline"}):
            raise TypeError(f"{wrong[0]} is no part of a problem; give it to the simulation.")
        self.times = None if ts is None else as_times(ts).copy()
        tracker = _tracker_class(equation)
        if tracker is QPTracker and options.keys() & set(
            names := list(tracker._family.coefficients)
        ):
            coefficients += tuple(options.pop(name, None) for name in names[len(coefficients) :])
        if derivatives is not None and len(derivatives) != len(coefficients):
            raise ValueError(
                f"derivatives must hold {len(coefficients)} items, one for each coefficient."
            )
        forms = _forms(tracker, coefficients)
        values = {i: coefficients[i] for i in forms}
        self._kkt = None
        if tracker is QPTracker:
            self._kkt = SmoothedKKT([name for name, _ in forms.values()], **options)
            values |= {i: finite_bound(values[i], forms[i][0]) for i in forms if i > 2}
            tracker, equation, options = EquationTracker, self._kkt.residual, {"guess": 0.0}
        if tracker is EquationTracker:
            if options.get("guess") is None:
                raise ValueError("A residual of your own needs guess, an X near its first root.")
            options["residual"] = equation
        self._new_tracker = functools.partial(tracker, tol=TOLERANCE, **options)
        self._family = self._new_tracker()._family
        source = functools.partial(_Source, times=self.times, vectorized=vectorized)
        self._values = [source(*form, values[i]) for i, form in forms.items()]
        self._rates = [
            source(f"the derivative of {name}", pattern, derivatives[i])
            for i, (name, pattern) in forms.items()
            if derivatives is not None
        ]

    @property
    def differentiable(self) -> bool:
        """Whether derivatives can be had without looking at later samples."""
        return bool(self._rates) or not any(source.sampled for source in self._values)

    def sample(self, ts: ArrayLike | None = None, x0: ArrayLike | None = None) -> Samples:
        """Return the coefficients at the times `ts`; by default, at the problem's own.

        A complex `x0` makes the equation complex.
        """
        if ts is None and self.times is None:
            raise ValueError("ts must be given, since this problem has none of its own.")
        times = as_times(self.times if ts is None else ts)  # type: ignore[arg-type]
        if not len(times):
            raise ValueError("ts must hold at least one time.")
        typed, first = [] if x0 is None else [as_finite(x0, "x0")], self.values(times[:1])
        system = self._system(times[:1], first, typed)
        entries = sum(each.size for each in first) + _COPIES * math.prod(system.shape)
        size = np.dtype(system.dtype).itemsize * entries * len(times)
        check_fits(size, f"{len(times):,} times", "Ask for fewer.")
        stacks, known_between = self.values(times), not any(each.sampled for each in self._values)
        system = self._system(times, stacks, typed)
        return Samples(system, times, stacks, self.values if known_between else None)

    def _system(self, times: Array, stacks: Sample, typed: list[Array]) -> System:
        options = self._kkt.options(times, stacks) if self._kkt else {}
        return System(functools.partial(self._new_tracker, **options), stacks, *typed)

    def values(self, times: Array) -> Sample:
        """Return the coefficients at `times`, each stacked on axis 0, or once if it is constant."""
        return self._family.as_stacks([source.values(times) for source in self._values], times)

    def at(self, time: float) -> Sample:
        """Return the coefficients at one time, as an integrator asks for them."""
        return self._completed([source.at(time) for source in self._values])

    def _completed(self, sample: list[Array]) -> Sample:
        return self._family.as_sample(sample) if self._family.optional else tuple(sample)

    def rates_at(self, time: float, spacing: float, sample: Sample) -> Sample:
        """Return the derivatives at the time of this sample."""
        if not self._rates:
            return self._completed([source.rate_at(time, spacing) for source in self._values])
        rates = self._completed([source.at(time) for source in self._rates])
        if [rate.shape for rate in rates] == [each.shape for each in sample]:
            return rates
        return tuple(stack[0] for stack in self.rates(np.array([time]), spacing))

    def rates(self, times: Array, spacing: float, earliest: float = -np.inf) -> Sample:
        """Return the derivatives like `values`, by central differences where they were not given.

        Functions are called a few times `spacing` to either side, but never before `earliest`.
        """
        centres = np.maximum(times, earliest + 2 * spacing)
        rates = [] if self._rates else [source.rates(centres, spacing) for source in self._values]
        for source, value in zip(self._rates, self.values(times[:1]), strict=False):
            rate, shape = source.values(times), value.shape[1:]
            if rate.shape[1:] != shape and rate.any():
                raise ValueError(f"{source.name} has shape {rate.shape[1:]}, not {shape}.")
            rates.append(rate if rate.any() else np.zeros_like(value))
        return self._family.as_stacks(rates, times)


class SylvesterProblem(Problem):
    """The `Problem` ``A(t) X + X B(t) = C(t)``."""

    def __init__(self, A: Coefficient, B: Coefficient, C: Coefficient, **options: Any) -> None:
        super().__init__("sylvester", A, B, C, **options)


def _tracker_class(equation: Any) -> type[Tracker]:
    if isinstance(equation, str):
        return tracker_named(as_choice(equation, "equation", FAMILIES))
    is_class = isinstance(equation, type) and issubclass(equation, Tracker)
    if not callable(equation) or equation in (Tracker, EquationTracker):
        raise TypeError(
            f"equation must be a family's name or a residual function, not {equation!r}."
        )
    return equation if is_class else EquationTracker


def _forms(
    tracker: type[Tracker], coefficients: Sequence[Any]
) -> dict[int, tuple[str, str | None]]:
    """Return the name and the pattern of each coefficient that is given, by its place."""
    if tracker is EquationTracker:
        return {i: (f"coefficient {i}", None) for i in range(len(coefficients))}
    family = tracker._family
    if not len(family.required()) <= len(coefficients) <= len(family.coefficients):
        raise ValueError(
            f"The equation {family.formula} takes {', '.join(family.required())}, but "
            f"{len(coefficients)} coefficients were given."
        )
    return {
        i: form
        for i, form in enumerate(list(family.coefficients.items())[: len(coefficients)])
        if not (coefficients[i] is None and form[0] in family.optional)
    }


class _Source:
    """One coefficient, whichever way it was given. Without a `pattern` it may have any shape."""

    def __init__(
        self,
        name: str,
        pattern: str | None,
        value: Coefficient,
        *,
        times: Array | None,
        vectorized: bool,
    ) -> None:
        self.name, self._pattern, self._times, self._vectorized = name, pattern, times, vectorized
        self._function = value if callable(value) else None
        self.sampled = False
        if callable(value):
            return
        array = np.array(as_finite(value, name))
        self._stack = self._as_stack(array)
        self.sampled = len(self._stack) != 1
        if self.sampled and (times is None or len(times) != len(array)):
            raise ValueError(
                f"{name} has shape {array.shape}, so it holds {len(array)} samples, and ts must "
                "give the time of each. Pass a constant as a stack of one: value[None]."
            )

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
            if is_double and value.ndim and np.count_nonzero(np.isfinite(value)) == value.size:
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
            stack = self._as_stack(as_numbers(function(times), self.name))
            if len(stack) not in (1, len(times)):
                raise ValueError(f"{self.name} gave {len(stack)} values for {len(times)} times.")
        else:
            stack = as_numbers(sampled(function, self.name, times), self.name)
            if self._pattern:
                stack = stack.reshape(-1, *as_one(stack[0], self.name, self._pattern).shape)
        if not (finite := np.isfinite(stack).reshape(len(stack), -1).all(axis=1)).all():
            raise ValueError(f"{self.name} is not finite at t = {times[finite.argmin()]:.15g}.")
        return stack

    def _as_stack(self, array: Array) -> Array:
        if self._pattern is None:
            return np.atleast_1d(array)
        return as_stack(array, self.name, self._pattern, len(array) if array.ndim else 1)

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
    terms = (weight * function(t + k * spacing) for k, weight in STENCIL.T[1:].tolist())
    return sum(terms, next(terms)) / spacing
