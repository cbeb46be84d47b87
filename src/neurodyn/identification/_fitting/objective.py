"""The error of a network over stretches of data, each with a starting state of its own."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._fitting.network import Jacobian, Stretches
from neurodyn.identification._fitting.normal_equations import GaussNewton
from neurodyn.identification._records import Record
from neurodyn.networks import Loss, Network

# Errors below this, on standardised data, are not worth any growth in the weights.
_NEGLIGIBLE_ERROR = 1e-16


class Fit(NamedTuple):
    """A network, its weights, and one starting state for each stretch of data."""

    network: Network
    weights: Array
    starts: Array


class Point(NamedTuple):
    """Values of the unknowns, with the errors of all the stretches there and the objective."""

    unknowns: Array
    errors: Array
    mean_square: float
    value: float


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
    drift : array, optional
        How much each output drifts; the errors count only once that is filtered out.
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
        drift: Array | None = None,
    ) -> None:
        self._fit, self._network = fit, fit.network
        self._stretches = Stretches(fit.network, stretches, drift)
        self._logarithmic = logarithmic
        self._free = np.arange(fit.network.n_states) if free is None else free
        self._n_weights = 0 if decay is None else len(fit.weights)
        self.measured = ~self._stretches.missing
        self._count = max(1, int(self.measured.sum()))
        self._linearised: Point | None = None
        self.initial = np.append(fit.weights[: self._n_weights], fit.starts[:, self._free])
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
        _, weights, starts = self.fit_at(unknowns)
        errors, squares = self._stretches.errors(weights, starts)
        penalty = self._decay @ unknowns**2
        if not math.isfinite(squares + penalty):
            return Point(unknowns, errors, math.inf, math.inf)
        mean_square = squares / self._count
        misfit = math.log(mean_square + _NEGLIGIBLE_ERROR) if self._logarithmic else mean_square
        return Point(unknowns, errors, mean_square, (misfit + penalty) / 2)

    def gradient(self, point: Point, elsewhere: Point | None = None) -> Array:
        """Return the gradient; or the Jacobian here times the residuals `elsewhere`."""
        source = elsewhere or point
        if point is self._linearised and self._jacobian.is_kept:
            slopes = self._jacobian.pull_back(source.errors)
        else:
            slopes = self._stretches.pull_back(*self.fit_at(point.unknowns)[1:], source.errors)
        return self._scale(point) * self._gathered(slopes) + self._decay * source.unknowns

    def gauss_newton(self, point: Point) -> GaussNewton:
        """Accumulate ``JᵀJ`` from RTRL in blocks, so that memory does not grow with the data."""
        _, weights, starts = self.fit_at(point.unknowns)
        self._linearised = None
        products, slopes = self._jacobian.products(weights, starts, point.errors)
        self._linearised, scale = point, self._scale(point)
        of_weights, coupling, of_starts = products.blocks(self._free)
        start_decay = self._decay[self._n_weights :].reshape(len(starts), len(self._free), 1)
        return GaussNewton(
            scale * self._gathered(slopes) + self._decay * point.unknowns,
            scale * of_weights + np.diag(self._decay[: self._n_weights]),
            scale * coupling,
            scale * of_starts + start_decay * np.eye(len(self._free)),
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

    @functools.cached_property
    def _jacobian(self) -> Jacobian:
        wrt = ("both" if len(self._free) else "weights") if self._n_weights else "start"
        return Jacobian(self._stretches, self._fit.weights, wrt)

    def _gathered(self, slopes: Array) -> Array:
        """Turn each stretch's derivatives, which end with its start's, into the unknowns' own."""
        of_starts = slopes[:, self._free - self._network.n_states]
        return np.concatenate([slopes[:, : self._n_weights].sum(axis=0), of_starts.ravel()])
