"""The penalised error of a simulator over segments of data, and its derivatives."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn._native.jit import driver
from neurodyn._native.lanes import LANES, entry, load, short_loop, store
from neurodyn._native.vectors import padded, padded_zeros
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.noise import Noise, NoiseFilter
from neurodyn.identification._fitting.simulator import Fit, Segments, Unknowns

# Errors below this, on standardised data, are not worth any growth in the parameters.
_NEGLIGIBLE_ERROR = 1e-16
# Jacobian entries made at once, which are few enough for the cache, and the most that are kept.
_BLOCK_ENTRIES = 2**16
_LEAST_BLOCK_ROWS = 256
_MOST_KEPT_ENTRIES = 2**23
# Below this width, BLAS spends half of its time in rearranging the Jacobian, which would add a
# seventh to a whole search.
_WIDE = 256
_ROWS_IN_CACHE = 64


class Point(NamedTuple):
    """Values of the unknowns, with the errors of all the segments there and the objective."""

    unknowns: Array
    errors: Array
    mean_square: float
    value: float


class GaussNewton(NamedTuple):
    """The gradient and the Gauss-Newton matrix, in blocks.

    Starting states meet the parameters but not each other, so eliminating them (a Schur
    complement) keeps the cost of a step linear in the number of segments.
    """

    gradient: Array
    parameters: Array
    coupling: Array
    starts: Array

    def solver(self, damping: float) -> Callable[[Array], Array]:
        """Factorise the matrix plus ``damping * I``, or raise LinAlgError."""
        count, size, n = self.coupling.shape
        inverses = np.linalg.inv(self.starts + damping * np.eye(size))
        coupling = self.coupling.reshape(count * size, n)
        reach = (inverses @ self.coupling).reshape(coupling.shape)
        reduced = self.parameters - coupling.T @ reach
        reduced.ravel()[:: n + 1] += damping
        lapack = scipy.linalg.lapack  # loaded only now, so a plain simulation never waits for it
        factor, failed = lapack.dpotrf(reduced.T, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError("The damping is below the rounding error.")

        def solve(vector: Array) -> Array:
            upper, lower = vector[:n], vector[n:]
            top = lapack.dpotrs(factor, upper - lower @ reach)[0] if n else upper
            bottom = (inverses @ lower.reshape(count, size, 1)).ravel() - reach @ top
            return np.concatenate([top, bottom])

        return solve


class Objective:
    """Half of: the mean square error, plus penalties on the squares of the unknowns.

    The unknowns are the parameters, then the `free` entries of each starting state.

    Parameters
    ----------
    fit : Fit
        The simulator, and the values to begin from.
    segments : sequence of Record
        Inputs and targets; a target of NaN counts for nothing.
    decay : float or array
        The penalty on each parameter. None holds the parameters fixed.
    start_decay : float
        The penalty on the starting states.
    free : array of int, optional
        The entries of the state to estimate; all of them by default.
    logarithmic : bool
        Use the logarithm of the error. Penalties then keep their strength relative to the error,
        as a prior's does when the variance of the noise is unknown.
    noises : sequence of Noise, optional
        A model for each output. The prediction errors then count, in place of the free run's.
    """

    def __init__(
        self,
        fit: Fit,
        segments: Sequence[Record],
        *,
        decay: float | Array | None = 0.0,
        start_decay: float = 0.0,
        free: Array | None = None,
        logarithmic: bool = False,
        noises: Sequence[Noise] = (),
    ) -> None:
        self._fit, self._segments, self._logarithmic = fit, Segments(segments), logarithmic
        self._errors_at = fit.simulator.errors(self._segments)
        self._free = np.arange(fit.simulator.n_states) if free is None else free
        self._n_parameters = 0 if decay is None else fit.simulator.n_parameters
        self.missing, bounds = np.isnan(self._segments.y), self._segments.bounds
        self._count = max(1, self.missing.size - int(self.missing.sum()))
        self._filter = NoiseFilter(noises, self.missing, bounds) if noises else None
        self._linearised: Point | None = None
        self.initial = np.append(fit.parameters[: self._n_parameters], fit.starts[:, self._free])
        self._decay = np.full(len(self.initial), start_decay)
        self._decay[: self._n_parameters] = 0.0 if decay is None else decay

    def fit_at(self, unknowns: Array) -> Fit:
        """Return the parameters and starting states that `unknowns` stand for."""
        n, starts = self._n_parameters, self._fit.starts.copy()
        starts[:, self._free] = unknowns[n:].reshape(len(starts), len(self._free))
        return Fit(self._fit.simulator, unknowns[:n] if n else self._fit.parameters, starts)

    def evaluate(self, unknowns: Array) -> Point:
        """Simulate every segment. The value is infinite if one of them blows up."""
        _, parameters, starts = self.fit_at(unknowns)
        try:
            errors = self._errors_at(parameters, starts)
        except DivergenceError:
            errors = np.full(self.missing.shape, math.inf)
        np.copyto(errors, 0.0, where=self.missing)
        errors = errors if self._filter is None else self._filter.apply(errors)
        mean_square = float(np.vdot(errors, errors)) / self._count
        penalty = self._decay @ unknowns**2
        if not math.isfinite(mean_square + penalty):
            return Point(unknowns, errors, math.inf, math.inf)
        misfit = math.log(mean_square + _NEGLIGIBLE_ERROR) if self._logarithmic else mean_square
        return Point(unknowns, errors, mean_square, (misfit + penalty) / 2)

    def gradient(self, point: Point, elsewhere: Point | None = None) -> Array:
        """Return the gradient; or the Jacobian here times the residuals `elsewhere`."""
        source = elsewhere or point
        if point is self._linearised and self._jacobian.is_kept:
            slopes = self._jacobian.pull_back(source.errors)
        else:
            slopes = self._pull_back(self.fit_at(point.unknowns), source.errors)
        return self._scale(point) * self._gathered(slopes) + self._decay * source.unknowns

    def gauss_newton(self, point: Point) -> GaussNewton:
        """Sum ``JᵀJ`` in blocks, so that memory does not grow with the data."""
        n, free, self._linearised = self._n_parameters, self._free, None
        slopes, of_parameters, rows = self._jacobian.products(
            self.fit_at(point.unknowns), point.errors
        )
        self._linearised, scale = point, self._scale(point)
        of_starts = _mirrored(rows[:, :, n:])[:, free[:, None], free]
        start_decay = self._decay[n:].reshape(len(rows), len(free), 1)
        return GaussNewton(
            scale * self._gathered(slopes) + self._decay * point.unknowns,
            scale * _mirrored(of_parameters) + np.diag(self._decay[:n]),
            scale * rows[:, free, :n],
            scale * of_starts + start_decay * np.eye(len(free)),
        )

    def hessian(self, point: Point, of_segment: Callable[[Array, Array, Record], Array]) -> Array:
        """Return the second derivatives of the plain objective: no logarithm, and no noise model.

        ``of_segment(parameters, start, segment)`` gives those of half a segment's squared errors.
        """
        _, parameters, starts = self.fit_at(point.unknowns)
        shared, size = np.arange(self._n_parameters), len(self._free)
        wanted = np.concatenate([shared, len(parameters) + self._free])
        total = np.diag(self._decay)
        for index, (segment, start) in enumerate(zip(self._segments, starts, strict=True)):
            places = np.concatenate([shared, len(shared) + index * size + np.arange(size)])
            part = of_segment(parameters, start, segment)
            total[np.ix_(places, places)] += part[np.ix_(wanted, wanted)] / self._count
        return total

    def improvement(self, before: Point, after: Point) -> float:
        """Return the relative fall of the objective."""
        fall = before.value - after.value
        return fall if self._logarithmic else fall / before.value

    def _scale(self, point: Point) -> float:
        variance = point.mean_square + _NEGLIGIBLE_ERROR if self._logarithmic else 1.0
        return 1 / (self._count * variance)

    @functools.cached_property
    def _jacobian(self) -> "_Jacobian":
        wrt: Unknowns = "both" if len(self._free) else "parameters"
        wrt = wrt if self._n_parameters else "start"
        return _Jacobian(self._fit, self._segments, self._filter, wrt)

    def _pull_back(self, fit: Fit, errors: Array) -> Array:
        errors = errors if self._filter is None else self._filter.apply_transposed(errors)
        parts = zip(fit.starts, self._segments, self._segments.spans, strict=True)
        pull_back = functools.partial(fit.simulator.pull_back, fit.parameters)
        return np.array([pull_back(start, segment, errors[span]) for start, segment, span in parts])

    def _gathered(self, slopes: Array) -> Array:
        """Turn each segment's derivatives, which end with its start's, into the unknowns' own."""
        of_starts = slopes[:, self._free - self._fit.simulator.n_states]
        return np.concatenate([slopes[:, : self._n_parameters].sum(axis=0), of_starts.ravel()])


class _Jacobian:
    """The derivatives of the errors, made in blocks and kept only if they are few.

    Its columns are the parameters, and then the start of the segment that a row belongs to.
    """

    def __init__(
        self, fit: Fit, segments: Segments, noise: NoiseFilter | None, wrt: Unknowns
    ) -> None:
        self._segments, self._noise = segments, noise
        self._sensitivities = fit.simulator.jacobian(fit.parameters, wrt)
        self._n_parameters = 0 if wrt == "start" else fit.simulator.n_parameters
        width = self._n_parameters + (0 if wrt == "parameters" else fit.simulator.n_states)
        n_samples, n_outputs = segments.y.shape
        self._block = max(_BLOCK_ENTRIES // max(width, 1), _LEAST_BLOCK_ROWS) // n_outputs + 1
        self.is_kept = n_samples * n_outputs * width <= _MOST_KEPT_ENTRIES
        shape = n_samples if self.is_kept else self._block, n_outputs, width
        self._entries = np.zeros(math.prod(shape) + LANES)  # vector loads pass the last row's end
        self._rows = self._entries[:-LANES].reshape(shape)

    def products(self, fit: Fit, errors: Array) -> tuple[Array, Array, Array]:
        """Return ``Jᵀ errors`` of each segment, and the lower triangle of ``JᵀJ`` in two parts.

        These are the parameters' block, and each segment's rows for its start.
        """
        n, count, (_, n_outputs, width) = self._n_parameters, len(fit.starts), self._rows.shape
        slopes, of_starts = np.zeros((count, width)), np.empty((count, width - n, width))
        sums = padded_zeros((padded(width), width))
        state = self._noise.new_state(width) if self._noise else np.zeros(0)
        for index, span in enumerate(self._segments.spans):
            self._sensitivities.restart(None if index else fit.parameters, fit.starts[index])
            for first in range(span.start, span.stop, self._block):
                block, at = slice(first, min(first + self._block, span.stop)), first * self.is_kept
                u, y = self._segments.u[block], self._segments.y[block]
                rows = self._rows[at : at + len(u)]
                self._sensitivities.run(u, y, out=rows)
                rows[np.isnan(y)] = 0.0
                if self._noise is not None:
                    self._noise.apply_to_rows(rows, first, state)
                _add_products(self._entries[at * n_outputs * width :], y.size, width, sums)
                slopes[index] += _times(errors[block], rows)
            of_starts[index], sums[n:] = sums[n:width, :width], 0.0
        return slopes, sums[:n, :n], of_starts

    def pull_back(self, errors: Array) -> Array:
        """Return ``Jᵀ errors`` of each segment, from the kept rows of the last `products`."""
        return np.array([_times(errors[span], self._rows[span]) for span in self._segments.spans])


def _times(errors: Array, rows: Array) -> Array:
    return errors.ravel() @ rows.reshape(errors.size, rows.shape[2])


def _mirrored(lower: Array) -> Array:
    return np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.swapaxes(-1, -2))


def _add_products(entries: Array, n_rows: int, width: int, sums: Array) -> None:
    """Add the lower triangle of ``JᵀJ`` to `sums`, for the first rows in a flat array."""
    if width < _WIDE:
        _add_lower_products(entries, n_rows, width, sums.ravel())
    else:
        rows = entries[: n_rows * width].reshape(n_rows, width)
        sums[:width, :width] += rows.T @ rows


@driver
def _add_lower_products(jacobian: Array, n_rows: int, width: int, sums: Array) -> None:
    """Add to the square tiles on and below the diagonal, each of which stays in registers."""
    step = padded(width)
    for first in range(0, n_rows, _ROWS_IN_CACHE):
        for i in range(0, width, LANES):
            for j in range(0, i + 1, LANES):
                at = i * step + j
                a, b = load(sums, at), load(sums, at + step)
                c, d = load(sums, at + 2 * step), load(sums, at + 3 * step)
                e, f = load(sums, at + 4 * step), load(sums, at + 5 * step)
                g, h = load(sums, at + 6 * step), load(sums, at + 7 * step)
                for row in range(first, min(first + _ROWS_IN_CACHE, n_rows)):
                    short_loop()
                    x, k = load(jacobian, row * width + j), row * width + i
                    a, b = a + x * entry(jacobian, k), b + x * entry(jacobian, k + 1)
                    c, d = c + x * entry(jacobian, k + 2), d + x * entry(jacobian, k + 3)
                    e, f = e + x * entry(jacobian, k + 4), f + x * entry(jacobian, k + 5)
                    g, h = g + x * entry(jacobian, k + 6), h + x * entry(jacobian, k + 7)
                for offset, tile_row in enumerate((a, b, c, d, e, f, g, h)):
                    store(sums, at + offset * step, tile_row)
