"""The error of a network over stretches of data, each with a starting state of its own."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError
from neurodyn.identification.records import Record
from neurodyn.networks import Loss, Network, Sensitivities, pull_back, simulate

# Jacobian entries held at once: few enough for the cache, and enough for BLAS.
_BLOCK_ENTRIES = 2**16
_LEAST_BLOCK_ROWS = 256
# Errors below this, on standardised data, are not worth any growth in the weights.
_NEGLIGIBLE_ERROR = 1e-16


class Fit(NamedTuple):
    """A network, its weights, and one starting state for each stretch of data."""

    network: Network
    weights: Array
    starts: Array


class Point(NamedTuple):
    """Values of the unknowns, with the errors of each stretch there and the objective."""

    unknowns: Array
    errors: list[Array]
    mean_square: float
    value: float


class GaussNewton(NamedTuple):
    """The gradient and the Gauss-Newton matrix, in blocks.

    Starting states meet the weights but not each other, so eliminating them keeps the cost of a
    step linear in the number of stretches.
    """

    gradient: Array
    weights: Array
    coupling: Array
    starts: Array

    def multiply(self, vector: Array) -> Array:
        """Return the product of the matrix with `vector`."""
        head, tail = self._split(vector)
        top = self.weights @ head + np.einsum("snp,sn->p", self.coupling, tail)
        bottom = self.coupling @ head + np.einsum("snm,sm->sn", self.starts, tail)
        return np.concatenate([top, bottom.ravel()])

    def solver(self, damping: float) -> Callable[[Array], Array]:
        """Factorise the matrix plus ``damping * I``, or raise LinAlgError."""
        count, size, n_weights = self.coupling.shape
        inverses = np.linalg.inv(self.starts + damping * np.eye(size))
        coupling = self.coupling.reshape(count * size, n_weights)
        reach = (inverses @ self.coupling).reshape(coupling.shape)
        reduced = self.weights - coupling.T @ reach
        reduced.flat[:: n_weights + 1] += damping
        factor, failed = lapack.dpotrf(reduced.T, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError("The damping is below the rounding error.")

        def solve(vector: Array) -> Array:
            head, tail = self._split(vector)
            top = lapack.dpotrs(factor, head - tail.ravel() @ reach)[0] if n_weights else head
            return np.concatenate([top, (inverses @ tail[..., None]).ravel() - reach @ top])

        return solve

    def _split(self, vector: Array) -> tuple[Array, Array]:
        return vector[: len(self.weights)], vector[len(self.weights) :].reshape(
            self.starts.shape[:2]
        )


class Objective:
    """Half of: the mean square error, plus penalties on the squares of the unknowns.

    The unknowns are the weights, then the `free` entries of each starting state.

    Parameters
    ----------
    fit : Fit
        The network, and the values to begin from.
    stretches : sequence of Record
        Inputs and targets; a target of NaN counts for nothing.
    decay : float or array
        The penalty on each weight. None holds the weights fixed.
    start_decay : float
        The penalty on the starting states.
    free : array of int, optional
        The entries of the state to estimate; all of them by default.
    logarithmic : bool
        Use the logarithm of the error. Penalties then keep their strength relative to the error,
        as a prior's does when the variance of the noise is unknown.
    """

    def __init__(
        self,
        fit: Fit,
        stretches: Sequence[Record],
        *,
        decay: float | Array | None = 0.0,
        start_decay: float = 0.0,
        free: Array | None = None,
        logarithmic: bool = False,
    ) -> None:
        self._fit, self._network, self._stretches = fit, fit.network, stretches
        self._logarithmic = logarithmic
        self._free = np.arange(fit.network.n_states) if free is None else free
        self._n_weights = 0 if decay is None else len(fit.weights)
        self._missing = [np.isnan(each.y) for each in stretches]
        self._count = max(1, sum(each.size - int(each.sum()) for each in self._missing))
        self.initial = self._join(fit.weights, fit.starts)
        self._decay = np.full(len(self.initial), start_decay)
        self._decay[: self._n_weights] = 0.0 if decay is None else decay

    def fit_at(self, unknowns: Array) -> Fit:
        """Return the weights and starting states that `unknowns` stand for."""
        starts = self._fit.starts.copy()
        starts[:, self._free] = unknowns[self._n_weights :].reshape(len(starts), len(self._free))
        weights = unknowns[: self._n_weights] if self._n_weights else self._fit.weights
        return Fit(self._network, weights, starts)

    def evaluate(self, unknowns: Array) -> Point:
        """Simulate every stretch. The value is infinite if one of them blows up."""
        failure = Point(unknowns, [], math.inf, math.inf)
        if not np.isfinite(unknowns).all():
            return failure
        network, weights, starts = self.fit_at(unknowns)
        errors, total = [], 0.0
        for (u, y), missing, start in zip(self._stretches, self._missing, starts, strict=True):
            try:
                error = simulate(network, weights, u, start, measured=y).outputs - y
            except DivergenceError:
                return failure
            error[missing] = 0.0
            errors.append(error)
            total += np.vdot(error, error)
        mean_square = total / self._count
        misfit = math.log(mean_square + _NEGLIGIBLE_ERROR) if self._logarithmic else mean_square
        return Point(unknowns, errors, mean_square, (misfit + self._decay @ unknowns**2) / 2)

    def gradient(self, point: Point, elsewhere: Point | None = None) -> Array:
        """Return the gradient by BPTT; or the Jacobian here times the residuals `elsewhere`."""
        source = elsewhere or point
        network, weights, starts = self.fit_at(point.unknowns)
        parts = [
            pull_back(network, weights, u, error, start=start, measured=y)
            for (u, y), error, start in zip(self._stretches, source.errors, starts, strict=True)
        ]
        total = self._join(
            np.sum([each.weights for each in parts], axis=0), [each.start for each in parts]
        )
        return self._scale(point) * total + self._decay * source.unknowns

    def gauss_newton(self, point: Point) -> GaussNewton:
        """Accumulate ``JᵀJ`` from RTRL in blocks, so that memory does not grow with the data."""
        network, weights, starts = self.fit_at(point.unknowns)
        rtrl = Sensitivities(network, weights, wrt="both" if self._n_weights else "start")
        width = rtrl.n_columns
        rows = max(_BLOCK_ENTRIES // width, _LEAST_BLOCK_ROWS) // network.n_outputs + 1
        buffer = np.empty((rows, network.n_outputs, width))

        def products(index: int) -> tuple[Array, Array]:
            (u, y), missing = self._stretches[index], self._missing[index]
            rtrl.restart(start=starts[index])
            gram, slope = np.zeros((width, width)), np.zeros(width)
            for first in range(0, len(u), rows):
                block = slice(first, first + rows)
                jacobian = rtrl.run(u[block], y[block], out=buffer[: len(u[block])])[1]
                jacobian[missing[block]] = 0.0
                jacobian = jacobian.reshape(-1, width)
                gram += jacobian.T @ jacobian
                slope += point.errors[index][block].ravel() @ jacobian
            return gram, slope

        head, tail = slice(self._n_weights), self._n_weights + self._free
        of_weights, gradient = np.zeros((self._n_weights,) * 2), np.zeros(self._n_weights)
        coupling, of_starts, start_slopes = [], [], []
        for gram, slope in map(products, range(len(starts))):
            of_weights += gram[head, head]
            coupling.append(gram[tail, head])
            of_starts.append(gram[tail][:, tail])
            gradient += slope[head]
            start_slopes.append(slope[self._n_weights :])
        scale = self._scale(point)
        start_decay = self._decay[self._n_weights :].reshape(len(starts), len(tail), 1)
        return GaussNewton(
            scale * self._join(gradient, start_slopes) + self._decay * point.unknowns,
            scale * of_weights + np.diag(self._decay[head]),
            scale * np.array(coupling),
            scale * np.array(of_starts) + start_decay * np.eye(len(tail)),
        )

    def hessian(self, point: Point) -> Array:
        """Return the exact second derivatives of the plain, not logarithmic, objective."""
        network, weights, starts = self.fit_at(point.unknowns)
        head, size = np.arange(self._n_weights), len(self._free)
        wanted = np.concatenate([head, network.n_weights + self._free])
        total = np.diag(self._decay)
        for index, ((u, y), start) in enumerate(zip(self._stretches, starts, strict=True)):
            places = np.concatenate([head, len(head) + index * size + np.arange(size)])
            part = Loss(network, u, y).hessian(weights, start, wrt="both")
            total[np.ix_(places, places)] += part[np.ix_(wanted, wanted)] / self._count
        return total

    def improvement(self, before: Point, after: Point) -> float:
        """Return the relative fall of the objective."""
        fall = before.value - after.value
        return fall if self._logarithmic else fall / before.value

    def _scale(self, point: Point) -> float:
        variance = point.mean_square + _NEGLIGIBLE_ERROR if self._logarithmic else 1.0
        return 1 / (self._count * variance)

    def _join(self, weights: Array, starts: Array | list[Array]) -> Array:
        estimated = np.asarray(starts)[:, self._free]
        return np.concatenate([weights[: self._n_weights], estimated.ravel()])
