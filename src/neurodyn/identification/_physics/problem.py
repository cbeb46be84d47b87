"""Fitting an `ODE` on given pieces of its data, from a given place: one step of the search."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record
from neurodyn.identification._data.splits import without_gaps
from neurodyn.identification._fitting.objective import GaussNewton, Objective, Point
from neurodyn.identification._fitting.optimisers import descend
from neurodyn.identification._fitting.simulator import Fit, Segments
from neurodyn.identification._physics.logs import Experiments
from neurodyn.identification._physics.priors import Prior
from neurodyn.identification._physics.residuals import autocorrelation
from neurodyn.identification._physics.system import (
    MOST_SUBSTEPS,
    ODESimulator,
    ODESystem,
    SensitivityRun,
)

_COSTS = {"Runge-Kutta": 1.0, "Rosenbrock": 2.5}
# Methods and their substeps, the cheapest first.
SCHEMES = sorted(
    [("Runge-Kutta", 2**k) for k in range(7)] + [("Rosenbrock", 2**k) for k in range(8)],
    key=lambda scheme: _COSTS[scheme[0]] * scheme[1],
)
assert 2 * SCHEMES[-1][1] <= MOST_SUBSTEPS
EXACT = 1e-7
"""An error, over the output's spread, that is as good as none."""

# Integration errors may move a parameter by at most this many standard errors.
_INTEGRATION_BIAS = 0.3
_MISFIT_SHARE = 0.02  # of errors that are more than noise: the equations themselves are no better
# Of all states in a run, beyond which a finer scheme is not worth the wait: if errors are not
# white, and if they are.
_MOST_STEPS = 1e6, 1e7
_MOST_DESCENT_WORK, _FEWEST_ITERATIONS = 4.0, 4
_LEAST_COUNT = 50  # or the slow errors of a poor start would let the prior hold it there
_START_SPREAD = 300.0  # of the prior on a start, in spreads of the state
_MOST_PIECES, _MOST_SPARSE_ROWS = 24, 8192
_GUESSING_STEPS = 6
# Nominal nanoseconds that Python spends on an iteration, and on each piece in it.
_ITERATION_COST, _PIECE_COST = 6e5, 5e4


@dataclasses.dataclass(frozen=True, eq=False)
class Solution:
    """A system, and its run through some pieces of the data.

    Attributes
    ----------
    pieces : ndarray of int, shape (count, 2)
        The first row of each, and the row after its last.
    states : ndarray
        In the user's units, at every row of the data; NaN outside the pieces.
    errors : ndarray
        Of the pieces end to end, over each output's spread; NaN where there is no measurement.
    rms : ndarray
        Of each output's errors. It is infinite if the run blew up.
    """

    system: ODESystem
    pieces: Array
    states: Array
    errors: Array
    rms: Array

    @property
    def error(self) -> float:
        """The geometric mean of `rms`, which is least at the likeliest fit."""
        return float(np.exp(np.log(self.rms).mean()))

    @functools.cached_property
    def correlations(self) -> list[Array]:
        """The `autocorrelation` of each output's errors."""
        return [autocorrelation(each) for each in self.errors.T]

    @property
    def is_white(self) -> bool:
        """Whether no output's errors depend on their past."""
        return all(len(each) == 1 for each in self.correlations)

    @functools.cached_property
    def count(self) -> float:
        """How many independent errors would tell as much as these."""
        counts = np.array([np.count_nonzero(each == each) for each in self.errors.T])
        lengths = np.array([2 * each.sum() - 1 for each in self.correlations]).clip(1)
        return float(max((counts / lengths).sum(), min(counts.sum(), _LEAST_COUNT)))

    @property
    def scheme(self) -> int:
        """The place of its method in `SCHEMES`."""
        return SCHEMES.index((self.system.method, self.system.n_substeps))


class BoundedObjective(Objective):
    """An objective within bounds, for projected steps. What presses on a bound is held there."""

    low: Array
    high: Array

    def evaluate(self, unknowns: Array) -> Point:
        """Simulate at the nearest point within the bounds."""
        return super().evaluate(unknowns.clip(self.low, self.high))

    def gauss_newton(self, point: Point) -> GaussNewton:
        """Return the system, in which the unknowns that are held meet no others."""
        gradient, parameters, coupling, starts = system = super().gauss_newton(point)
        self._is_free = point.unknowns != np.where(gradient > 0, self.low, self.high)
        if self._is_free.all():
            return system
        shared, own = np.split(self._is_free, [len(parameters)])
        own = own.reshape(len(starts), -1, 1)
        return GaussNewton(
            gradient * self._is_free,
            parameters * (np.outer(shared, shared) | np.eye(len(shared), dtype=bool)),
            coupling * (own & shared),
            starts * (own & own.mT | np.eye(own.shape[1], dtype=bool)),
        )

    def gradient(self, point: Point, elsewhere: Point | None = None) -> Array:
        """Return the gradient of the unknowns that were free at the last `gauss_newton`."""
        return super().gradient(point, elsewhere) * self._is_free


@dataclasses.dataclass(eq=False)
class Problem:
    """The data, and what is known of the weights beforehand.

    Attributes
    ----------
    delays : ndarray of int
        The dead time of each input, in samples.
    data : Segments
        The `experiments` with those delays.
    outputs : ndarray
        The centre and the spread of each.
    prior : Prior
        The search sets it.
    starts_as_measured : bool
        Whether a piece starts from the measured states, and not from estimates of them.
    work : float
        Nominal seconds spent so far.
    is_accurate : bool
        Whether the last call of `accurate` found such a scheme.
    """

    experiments: Experiments
    delays: Array
    outputs: Array
    starts_as_measured: bool
    deadline: float
    work: float = 0.0
    is_accurate: bool = True
    prior: Prior = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.delay_by(self.delays)

    def delay_by(self, delays: Array) -> None:
        """Take other dead times."""
        self.delays, self.data = delays, self.experiments.delayed(delays)

    @property
    def longest(self) -> int:
        """The rows of the longest experiment."""
        return int(np.diff(self.data.bounds).max())

    @functools.cached_property
    def filled(self) -> Array:
        """The outputs, with straight lines across their gaps."""
        return np.vstack([without_gaps(each).y for each in self.data])

    def pieces(self, length: int, *, spacing: int | None = None) -> Array:
        """Return pieces of this length: every `spacing` rows, or else few enough to be quick."""
        most = max(1, min(_MOST_PIECES, _MOST_SPARSE_ROWS // length))
        step = spacing or length * 2 ** max(
            0, math.ceil(math.log2(len(self.data.y) / length / most))
        )
        found = np.array(
            [
                (first, min(first + length, span.stop))
                for span in self.data.spans
                for first in range(span.start, span.stop, step)
            ]
        )
        counts = np.append(0, np.cumsum(np.isfinite(self.data.y).any(axis=1)))
        found = found[np.diff(counts[found]).ravel() > 0]
        if not len(found):
            return self.pieces(length, spacing=length)
        return found if spacing else found[:: math.ceil(len(found) / _MOST_PIECES)]

    def records(self, pieces: Array, noise: Array | float = 1.0) -> list[Record]:
        """Return the pieces, with their outputs over the `noise`."""
        return [Record(self.data.u[a:b], self.data.y[a:b] / noise) for a, b in pieces.tolist()]

    @np.errstate(all="ignore")
    def run(self, system: ODESystem, pieces: Array, starts: Array) -> Solution:
        """Return the run from these starts, which are in the user's units."""
        system, given = rescaled(system, outputs=self.outputs), self.given_starts(system, pieces)
        starts = np.where(np.isnan(given), starts, given)
        (centre, scale), segments = system.scales.states, Segments(self.records(pieces))
        outputs, z = system.runs(segments.u, (starts - centre) / scale, segments.bounds)
        states = np.full((len(self.data.y), len(centre)), np.nan)
        states[_rows(pieces)] = centre + scale * z
        errors, is_measured = outputs - segments.y, np.isfinite(segments.y)
        squares = np.where(is_measured, errors, 0.0) ** 2
        rms = np.sqrt(np.ones(len(squares)) @ squares / is_measured.sum(axis=0).clip(1))
        rms = np.where(np.isfinite(rms) & np.isfinite(z).all(), rms.clip(EXACT), np.inf)
        return Solution(system, pieces, states, errors, rms)

    def given_starts(self, system: ODESystem, pieces: Array) -> Array:
        """Return the starts that are taken from the measurements, with NaN for all others."""
        starts, sensors = np.full((len(pieces), system.n_states), np.nan), system.ode.sensors
        if self.starts_as_measured:
            (centre, spread), rows = (
                self.outputs,
                pieces[:, 0] + (self.data.u[pieces[:, 0], -1] == 1),
            )
            places = [list(system.ode.rates).index(name) for name in sensors]
            starts[:, places] = (centre + spread * self.data.y[rows])[:, list(sensors.values())]
        return starts

    def moved_to(self, solution: Solution, pieces: Array) -> Solution:
        """Return the run through other pieces, from guesses where it has not been before."""
        starts = solution.states[pieces[:, 0]]
        if (is_new := ~np.isfinite(starts).all(axis=1)).any():
            starts[is_new] = self.guess_starts(solution.system, pieces[is_new, 0])
        return self.run(solution.system, pieces, starts)

    @np.errstate(all="ignore")
    def guess_starts(self, system: ODESystem, rows: Array) -> Array:
        """Return states that give the outputs at these rows, and are otherwise nearest to rest."""
        ode, n, p = system.ode, system.n_states, system.n_outputs
        low, high = state_bounds(system)
        middle = np.where(np.isfinite(high - low), (low + high) / 2, np.clip(1.0, low, high))
        given = [
            ode.start_guesses[e].value if e in ode.start_guesses else np.nan for e in ode.rates
        ]
        system = rescaled(system, states=np.array([np.zeros(n), np.ones(n)]))
        x = np.tile(np.where(np.isnan(given), middle, given), (len(rows), 1))
        is_sum = np.array([ode.is_running_sum(name) for name in ode.rates])
        is_first = self.data.u[rows, -1:] == 1
        if is_sum.any() and not is_first.all():
            whole = system.runs(self.data.u, x[[0] * len(self.data.spans)], self.data.bounds)[1]
            x[:, is_sum] = whole[rows + is_first[:, 0]][:, is_sum]
        is_free = ~is_sum & ~(is_first & ~np.isnan(given))
        centre, spread = self.outputs
        at, y = n + len(ode.helpers), centre + spread * self.filled[rows]
        for _ in range(_GUESSING_STEPS):
            signals, slopes = system.signals(x, self.data.u[rows], slopes=True)
            sizes = np.fmax(abs(x), 1.0)
            misses = signals[:, at : at + n + p] - np.pad(y, [(0, 0), (n, 0)])
            slopes = np.nan_to_num(slopes[:, at : at + n + p, :n]) * (sizes * is_free)[:, None]
            # The outputs come first; a state that they leave open is put where it would stay.
            weights = np.repeat([1e-3, 1.0], [n, p]) / np.linalg.norm(slopes, axis=2)
            weights = np.where(np.isfinite(weights * misses), weights, 0.0)
            slopes, misses = slopes * weights[..., None], np.nan_to_num(misses * weights)
            normal = slopes.mT @ slopes + 1e-9 * np.eye(n)
            step = np.linalg.solve(normal, slopes.mT @ misses[..., None])[..., 0]
            # A state that is all but at a limit has lost its slope, and a root's is misleading.
            x = (x - sizes * step).clip(x + 0.99 * (low - x), x + 0.99 * (high - x))
            if abs(step).max() < 1e-3:
                break
        return x

    def signals(self, run: Solution, *, with_starts: bool = False) -> Array:
        """Return all that `signal_names` lists along a run, and perhaps before its known starts."""
        is_run = np.isfinite(run.states).all(axis=1) & (with_starts | (self.data.u[:, -1] == 0))
        centre, scale = run.system.scales.states
        return run.system.signals((run.states[is_run] - centre) / scale, self.data.u[is_run])[0]

    def argument_ranges(self, run: Solution) -> Array:
        """Return the least and the greatest of each argument of the nets along a run."""
        count, n_terms = run.system.scales.arguments.shape[1], len(run.system.ode.unknowns)
        if not count:
            return np.zeros((2, 0))
        values = self.signals(run)[:, -count - n_terms : -n_terms]
        return np.array([values.min(axis=0), values.max(axis=0)])

    def integration_error(self, solution: Solution) -> Array:
        """Return by how much each output moves when the steps are halved."""
        system = dataclasses.replace(solution.system, n_substeps=2 * solution.system.n_substeps)
        finer = self.run(system, solution.pieces, solution.states[solution.pieces[:, 0]])
        if not np.isfinite([solution.rms, finer.rms]).all():
            return np.full(system.n_outputs, np.inf)
        changes = np.nan_to_num(finer.errors - solution.errors)
        return np.sqrt((changes**2).sum(axis=0) / np.isfinite(finer.errors).sum(axis=0).clip(1))

    def accurate(self, solution: Solution, schemes: range) -> Solution:
        """Return the run by the cheapest of these schemes that is accurate.

        If none is, or none that is affordable, it is the one that gives most for its cost.
        """
        starts = solution.states[solution.pieces[:, 0]]
        tried: list[tuple[float, int, Solution]] = []
        size = len(solution.errors) * solution.system.n_states
        for scheme in schemes:
            method, substeps = SCHEMES[scheme]
            system = dataclasses.replace(solution.system, method=method, n_substeps=substeps)
            is_same, work = scheme == solution.scheme, size * substeps * _COSTS[method]
            if (
                tried
                and (best := min(tried))[0] < math.inf
                and work > _MOST_STEPS[best[2].is_white]
            ):
                break
            run = solution if is_same else self.run(system, solution.pieces, starts)
            excess = math.inf
            if math.isfinite(run.error):
                share = max(_INTEGRATION_BIAS / run.count**0.5, _MISFIT_SHARE * (not run.is_white))
                allowed = share * run.rms.clip(max=1)
                excess = (self.integration_error(run) / allowed.clip(EXACT)).max()
            if excess <= 1:
                self.is_accurate = True
                return run
            tried.append((excess * math.sqrt(work), len(tried), run))
        self.is_accurate = False
        return min(tried)[2]

    def objective(self, solution: Solution) -> BoundedObjective:
        """Return the objective in the scales of this run."""
        is_run = np.isfinite(solution.states[:, 0]) & (self.data.u[:, -1] == 0)
        centre, spread = solution.states[is_run].mean(axis=0), solution.states[is_run].std(axis=0)
        scale = np.hypot(spread, 0.1 * centre)
        scale[~(scale > 0)] = 1.0
        noise = solution.rms / solution.error
        outputs = self.outputs * [np.ones(len(noise)), noise]
        system = rescaled(solution.system, states=np.array([centre, scale]), outputs=outputs)
        starts = (solution.states[solution.pieces[:, 0]] - centre) / scale
        objective = BoundedObjective(
            Fit(
                ODESimulator(system, self.prior.mapping),
                self.prior.mapping.unknowns(system.weights),
                starts,
            ),
            self.records(solution.pieces, noise),
            decay=self.prior.precisions / solution.count,
            start_decay=_START_SPREAD**-2 / solution.count,
            logarithmic=True,
        )
        # A start stays just inside its limits, where it still has a slope.
        limits = (state_bounds(system, self.data.u[solution.pieces[:, 0], -1]) - centre) / scale
        is_given = np.isfinite(self.given_starts(system, solution.pieces))
        objective.low, objective.high = (
            np.append(self.prior.mapping.unknowns(own), np.where(is_given, starts, limit + margin))
            for own, limit, margin in zip(weight_bounds(system), limits, (1e-9, -1e-9), strict=True)
        )
        return objective

    def improved(
        self, solution: Solution, iterations: int, tolerance: float, patience: int
    ) -> Solution:
        """Descend from a run that has not blown up."""
        objective = self.objective(solution)
        simulator, _, starts = objective.fit_at(objective.initial)
        assert isinstance(simulator, ODESimulator)
        each = len(solution.errors) * simulator.cost + _ITERATION_COST + _PIECE_COST * len(starts)
        iterations = min(iterations, max(_FEWEST_ITERATIONS, int(1e9 * _MOST_DESCENT_WORK / each)))
        point, history = descend(
            objective, iterations, tolerance, deadline=self.deadline, patience=patience
        )
        _, unknowns, starts = objective.fit_at(point.unknowns)
        self.work += 1e-9 * each * len(history)
        mapping, (low, high) = self.prior.mapping, weight_bounds(solution.system)
        is_held = unknowns <= mapping.unknowns(low), unknowns >= mapping.unknowns(high)
        weights = np.select(is_held, (low, high), mapping.weights(unknowns).clip(low, high))
        system, (centre, scale) = simulator.system, simulator.system.scales.states
        return self.run(
            dataclasses.replace(system, weights=weights), solution.pieces, centre + scale * starts
        )

    def growth(self, solution: Solution) -> float:
        """Return the factor by which a typical piece magnifies a change of its start."""
        system, (centre, scale), found = solution.system, solution.system.scales.states, []
        run = SensitivityRun(system.simulator, 0 * system.weights, "start")
        for first, last in solution.pieces[:: len(solution.pieces) // 8 + 1].tolist():
            first += int(self.data.u[first, -1])  # a known start would hide it
            run.restart(None, (solution.states[first] - centre) / scale)
            run.run(self.data.u[first:last], self.data.y[first:last], out=np.zeros((0, 0, 0)))
            slopes = np.nan_to_num(run.state_slopes[:, : len(scale)], nan=1e100).clip(-1e100, 1e100)
            found.append(abs(np.linalg.eigvals(slopes)).max())
        return float(np.median(found))


def rescaled(system: ODESystem, **scales: Array) -> ODESystem:
    """Return the system with some other scales."""
    return dataclasses.replace(system, scales=system.scales._replace(**scales))


def weight_bounds(system: ODESystem) -> Array:
    """Return the least and the greatest of each weight, in two rows."""
    bounds = np.tile([-np.inf, np.inf], (len(system.weights), 1))
    for row, guess in zip(bounds, system.ode.parameters.values(), strict=False):
        row[:] = guess.low, guess.high
    return bounds.T


def state_bounds(system: ODESystem, is_first: Sequence[float] | Array | None = None) -> Array:
    """Return the least and the greatest state; or start of each piece, if it `is_first` or not."""
    ode, free = system.ode, (-np.inf, np.inf)
    limits = np.array([ode.limits.get(name, free) for name in ode.rates]).T
    if is_first is None:
        return limits
    given = np.array([ode.start_guesses.get(name, (0, *free))[1:] for name in ode.rates]).T
    return np.where(np.c_[is_first] == 1, given.clip(*limits)[:, None], limits[:, None])


def _rows(pieces: Array) -> Array:
    return np.concatenate([np.arange(first, last) for first, last in pieces.tolist()])
