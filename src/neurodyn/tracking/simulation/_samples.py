"""A Sylvester equation at a set of times, and its solutions there."""

import contextlib
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite
from neurodyn.errors import AccuracyWarning, SingularEquationError, SingularityWarning, warn_caller
from neurodyn.tracking import SylvesterTracker
from neurodyn.tracking._samples import match_sizes
from neurodyn.zeroing import Noise

_TOLERANCE = 1e-14  # well below the error of any scheme that is being measured
_Values = Callable[[Array], list[Array]]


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
                    f"{self.times[crossed.argmax()]:g}, which no network survives.",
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
