"""Fitting a process model of one output, with its noise model, by maximum likelihood.

Gains, zeros, the offset and the starting states enter linearly, and are found by least squares at
every trial of the poles, dead times and noise (variable projection). Records are never cut.
"""

import cmath
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._fitting.drift import weigh_drift
from neurodyn.identification._fitting.noise import Noise, NoiseFilter
from neurodyn.identification._structures.process import OutputModel, Transfer

EXACT = 1e-8  # an error, of standardised signals, that is only rounding
_DIFFERENCE = 1e-6
_ITERATIONS = 30
_NEGLIGIBLE = 0.03  # in twice the log-likelihood
# Bounds on a pole's rate: in a record, and in a sample.
_SLOWEST, _FASTEST = 0.02, 9.0
# A numerator that is too near the unit circle would claim that some frequency has no noise at all.
_REFLECTION_LIMITS = (5.5, 3.0, 2.0), (3.5, 1.2, 1.2)


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """Standardised records of one output, joined end to end, and what its model may be.

    Attributes
    ----------
    u : ndarray, shape (inputs, samples)
        Less `first_input`.
    y : ndarray
        NaN where it is missing.
    bounds : ndarray of int
        The first sample of each record, and then the number of samples.
    delays : ndarray, shape (inputs, 2)
        The shortest and the longest dead times.
    feedback : ndarray of bool
        Which inputs answer to the outputs. Only then can an unstable plant have been recorded.
    restless : tuple of int
        The inputs that move at once, so that their first value is only near their level of rest.
    upsets : ndarray, shape (samples, count), optional
        The courses of disturbances of the output, whose sizes are fitted with the plant.
    """

    u: Array
    y: Array
    bounds: Array
    first_input: Array
    delays: Array
    feedback: Array
    restless: tuple[int, ...] = ()
    upsets: Array | None = None

    def with_input(self, u: Array) -> Self:
        """Return the problem with a further input, which may have any dead time."""
        delays = np.vstack([self.delays, [0, self.length - 2]])
        feedback = np.append(self.feedback, False)
        return dataclasses.replace(
            self,
            u=np.vstack([self.u, u]),
            delays=delays,
            feedback=feedback,
            first_input=np.append(self.first_input, 0.0),
        )

    @functools.cached_property
    def spans(self) -> list[slice]:
        """The samples of each record."""
        return list(itertools.starmap(slice, itertools.pairwise(self.bounds.tolist())))

    @functools.cached_property
    def age(self) -> Array:
        """Each sample's number within its record."""
        return np.arange(len(self.y)) - np.repeat(self.bounds[:-1], np.diff(self.bounds))

    @functools.cached_property
    def length(self) -> int:
        """That of the longest record."""
        return int(np.diff(self.bounds).max())

    @functools.cached_property
    def count(self) -> int:
        """The number of measured samples."""
        return int(np.isfinite(self.y).sum())


class Process(NamedTuple):
    """A transfer function for each input, the noise, and whether the records start at rest.

    The noise is held as inverse tanhs of reflection coefficients, of its denominator and then of
    its numerator, so that any values make it stable and invertible. With `has_offsets` each record
    has an offset of its own, as on days of unlike ambient temperature. The last `n_unrecorded`
    inputs are made up, to stand for disturbances.
    """

    transfers: tuple[Transfer, ...]
    reflections: tuple[float, ...]
    rests: bool
    has_offsets: bool = False
    n_unrecorded: int = 0

    @property
    def integrates(self) -> bool:
        """Whether any input is integrated."""
        return any(each.integrates for each in self.transfers)

    @property
    def unstable(self) -> list[complex]:
        """The poles that grow, in discrete time."""
        return [cmath.exp(p) for each in self.transfers for p in each.poles if p.real > 0]

    @property
    def noise(self) -> Noise:
        """The filter from prediction errors to free-run errors."""
        half = len(self.reflections) // 2
        ar, ma = _polynomial(self.reflections[:half]), _polynomial(self.reflections[half:])
        return Noise(ar, ma).through(self.unstable)

    @property
    def n_unexplained(self) -> int:
        """How many first samples answer to inputs that were not recorded."""
        recorded = self.transfers[: len(self.transfers) - self.n_unrecorded]
        return 0 if self.rests else math.ceil(max(each.delay for each in recorded))

    def loosened(self) -> Self:
        """Return it with free dead times: one that was rounded to whole samples is no surer."""
        transfers = tuple(
            each._replace(holds_delay=False) if 0 < each.n_terms <= each.order else each
            for each in self.transfers
        )
        return self._replace(transfers=transfers)

    def with_transfer(self, index: int, transfer: Transfer) -> Self:
        """Return the model with another transfer function for one input."""
        return self._replace(
            transfers=(*self.transfers[:index], transfer, *self.transfers[index + 1 :])
        )


def _polynomial(reflections: Sequence[float]) -> tuple[float, ...]:
    coefficients: list[float] = []
    for k in map(math.tanh, reflections):
        coefficients = [a - k * b for a, b in zip(coefficients, coefficients[::-1], strict=True)]
        coefficients.append(-k)
    return tuple(coefficients)


class Coordinates:
    """A model's poles, dead times and noise as a vector `values`, with bounds `low` and `high`.

    Poles are paired into quadratic factors, so that two lags can become a resonance. The inverse
    sinh of a coefficient is like its logarithm, but passes through zero to unstable poles.
    """

    def __init__(self, problem: Problem, model: Process) -> None:
        self._model, self._length = model, problem.length
        rows = []
        for index, transfer in enumerate(model.transfers):
            for power, value in _factors(transfer.poles):
                scale = self._length**power
                least = -scale if problem.feedback[index] and not model.rests else _SLOWEST**power
                rows.append([math.asinh(e) for e in (value * scale, least, _FASTEST * scale)])
            if not transfer.holds_delay:
                rows.append([transfer.delay, *problem.delays[index]])
        limits = np.array(_REFLECTION_LIMITS)[:, : len(model.reflections) // 2].ravel()
        rows += [[e, -limit, limit] for e, limit in zip(model.reflections, limits, strict=True)]
        values, self.low, self.high = np.reshape(rows, (-1, 3)).T
        self.values = values.clip(self.low, self.high)
        self.strides = np.maximum((self.high - self.low) / 8, 1.5)  # the longest steps to take

    def model_at(self, values: Array) -> Process:
        """Return the model that these values stand for."""
        given, transfers = iter(values.tolist()), []
        for each in self._model.transfers:
            poles = [
                -math.sinh(next(given)) / self._length + 0j for _ in range(len(each.poles) % 2)
            ]
            for _ in range(len(each.poles) // 2):
                half = math.sinh(next(given)) / self._length / 2
                product = math.sinh(next(given)) / self._length**2
                root = cmath.sqrt(half * half - product)
                fast = -half - (root if half > 0 else -root)
                poles += [fast, fast.conjugate() if root.imag else product / fast]
            delay = each.delay if each.holds_delay else next(given)
            transfers.append(each._replace(poles=tuple(poles), delay=delay))
        return self._model._replace(transfers=tuple(transfers), reflections=tuple(given))


def _factors(poles: Sequence[complex]) -> list[tuple[int, float]]:
    """Return each coefficient's power of time and value: of a lone lag first, then of the pairs."""
    real, found = sorted((p for p in poles if not p.imag), key=abs), []
    if len(real) % 2:
        is_slowest = len(real) < 3 or abs(real[1] ** 2) > abs(real[0] * real[2])
        found.append((1, -real.pop(0 if is_slowest else -1).real))
    pairs = [(p, p.conjugate()) for p in poles if p.imag > 0]
    for p, q in [*pairs, *zip(real[::2], real[1::2], strict=True)]:
        found += [(1, -(p + q).real), (2, (p * q).real)]
    return found


class ProcessFit:
    """A model with the best linear coefficients for its poles, dead times and noise.

    Attributes
    ----------
    problem : Problem
    model : Process
    coefficients : ndarray
        Each transfer function's terms, the offset, and the ramp of an integrator out of balance.
    errors : ndarray
        Of the free run, at every sample; of no meaning where `missing`.
    residuals : ndarray
        The prediction errors, scaled so that their least sum of squares is the greatest likelihood.
    deviance : float
        Minus twice the log-likelihood, up to a constant.
    """

    def __init__(self, problem: Problem, model: Process, skip: int | None = None) -> None:
        self.problem, self.model = problem, model
        self.skip = model.n_unexplained if skip is None else skip
        self.missing = np.isnan(problem.y) | (problem.age < self.skip)
        self.count = max(1, len(problem.y) - int(self.missing.sum()))
        self._y = np.where(self.missing, 0.0, problem.y)
        pairs = zip(model.transfers, problem.u, strict=True)
        self.responses = [each.responses(u, problem.bounds) for each, u in pairs]
        self._filter = self._filter_for(model)
        columns, self._transients = self._design()
        self._white_transients = self._whitened(self._transients, self._filter)
        table = np.column_stack([columns, self._y])
        white, left, starts = self._less_transients(self._whitened(table, self._filter), table)
        self._white, self._columns = white[:, :-1], left[:, :-1]
        self.coefficients = least_squares(self._white, white[:, -1])
        self.residuals = white[:, -1] - self._white @ self.coefficients
        self.errors = left[:, -1] - self._columns @ self.coefficients
        self._starts = starts[:, :, -1] - starts[:, :, :-1] @ self.coefficients
        self.variance = float(self.residuals @ self.residuals) / self.count + EXACT**2
        self.deviance = problem.count * math.log(self.variance)

    @property
    def n_parameters(self) -> int:
        """All that were estimated, the starting states included."""
        transfers, n_records = self.model.transfers, len(self.problem.spans)
        is_adrift = self.model.integrates and not self.model.rests
        starts = self._transients.shape[1] * n_records - (is_adrift or self.model.has_offsets)
        shapes = sum(each.n_parameters - each.n_terms for each in transfers)
        return shapes + len(self.coefficients) - 1 + len(self.model.reflections) + starts

    @property
    def error(self) -> float:
        """The root mean square of the free run's errors."""
        return math.sqrt(np.square(self.errors[~self.missing]).sum() / self.count)

    @property
    def offsets(self) -> Array:
        """Those of the records, if they have their own; a single zero if not."""
        is_own = self.model.has_offsets and not self.model.integrates
        return self._starts[:, -1] if is_own else np.zeros(1)

    def terms(self, coefficients: Array | None = None) -> list[Array]:
        """Return the coefficients of each input's numerator."""
        ends = np.cumsum([each.n_terms for each in self.model.transfers])
        return np.split(self.coefficients if coefficients is None else coefficients, ends)[:-1]

    def as_output_model(
        self, model: Process | None = None, coefficients: Array | None = None
    ) -> OutputModel:
        """Return the plant's part, with any ramp put down to the strongest integrator's balance."""
        transfers, terms = (model or self.model).transfers, self.terms(coefficients)
        coefficients = self.coefficients if coefficients is None else coefficients
        (offset, *ramp), balance = coefficients[sum(map(len, terms)) :], self.problem.first_input
        if ramp:
            pairs = zip(transfers, terms, strict=True)
            slopes = np.array([each.gain(b) if each.integrates else 0.0 for each, b in pairs])
            index = np.abs(slopes).argmax()
            balance = balance - ramp[0] / slopes[index] * np.eye(len(slopes))[index]
        return OutputModel(transfers, terms, balance, offset + self.offsets.mean())

    @property
    def simulated(self) -> Array:
        """The free run."""
        return self._y - self.errors

    def slimmed(self) -> Self:
        """Drop what only derivatives need, which for a long record is most of the memory."""
        del self._filter, self._white, self._columns, self._transients, self._white_transients
        self.responses = [(forced, free[:0].copy()) for forced, free in self.responses]
        return self

    def projected(self, columns: Array) -> Array:
        """Return the columns whitened, and less the transients that are most like them."""
        return self._less_transients(self._whitened(columns, self._filter), columns)[0]

    def derivatives(self, coordinates: Coordinates, values: Array) -> tuple[Array, Array]:
        """Return those of the residuals and of the errors: for `values`, then the coefficients."""
        here, terms = coordinates.model_at(values), self.terms()
        # How much of each input's transients the records hold, at every sample.
        ends = np.cumsum([free.shape[1] for _, free in self.responses])
        held = None if here.rests else np.repeat(self._starts, np.diff(self.problem.bounds), axis=0)
        starts = [] if held is None else np.split(held, ends, axis=1)
        raw, white = np.zeros((2, len(self._y), len(values)))
        for k in range(len(values)):
            step = _DIFFERENCE * (1 if values[k] + _DIFFERENCE <= coordinates.high[k] else -1)
            model = coordinates.model_at(values + step * (np.arange(len(values)) == k))
            for index, (new, old) in enumerate(zip(model.transfers, here.transfers, strict=True)):
                if new != old:
                    forced, free = new.responses(self.problem.u[index], self.problem.bounds)
                    raw[:, k] = (self.responses[index][0] - forced) @ terms[index] / step
                    if starts:
                        change = self.responses[index][1] - free
                        raw[:, k] += np.einsum("ij,ij->i", change, starts[index]) / step
            if model.reflections != here.reflections or model.unstable != here.unstable:
                moved = self._whitened(self.errors, self._filter_for(model))
                white[:, k] = (moved - self._whitened_errors) / step
        white, raw, _ = self._less_transients(white + self._whitened(raw, self._filter), raw)
        return np.hstack([white, -self._white]), np.hstack([raw, -self._columns])

    @functools.cached_property
    def _whitened_errors(self) -> Array:
        return self._whitened(self.errors, self._filter)

    def _design(self) -> tuple[Array, Array]:
        """Return the columns that all records share, and those that each weighs for itself."""
        model, ones = self.model, np.ones((len(self._y), 1))
        forced, free = map(list, zip(*self.responses, strict=True))
        upsets = [] if self.problem.upsets is None else [self.problem.upsets]
        if model.integrates and not model.rests:  # its start is an offset already
            return np.hstack([*forced, ones, self.problem.age[:, None]]), np.hstack(free + upsets)
        is_own = model.has_offsets or (model.integrates and len(self.problem.spans) > 1)
        ramps = []
        if model.rests:  # at levels that are fitted, as if the first inputs were unknown
            free, later = [], 1.0 * (self.problem.age > 0)
            for each in (model.transfers[k] for k in self.problem.restless):
                rise = each.responses(later, self.problem.bounds)[0][:, :1]
                if each.integrates:
                    ramps = [rise * each.denominator[1]]
                else:
                    free.append(1 / each.denominator[0] - rise)
        own = [*free, *upsets, ones[:, : int(is_own)]]
        return np.hstack([*forced, ones * (not is_own), *ramps]), np.hstack(own)

    def _filter_for(self, model: Process) -> tuple[NoiseFilter, float]:
        """Return the noise's filter, and the factor that brings its determinant into the residuals.

        The offset is integrated out (REML). Else it would take up a part of any drift for free,
        and the drift would seem smaller than it is.
        """
        noise = NoiseFilter([model.noise], self.missing[:, None], self.problem.bounds)
        level = np.square(noise.apply(np.ones(len(self._y)))).sum() / self.count
        return noise, math.exp((noise.log_variance + math.log(level)) / self.count / 2)

    def _whitened(self, columns: Array, noise: tuple[NoiseFilter, float]) -> Array:
        white = noise[0].apply(columns) if columns.size else columns
        white *= noise[1]
        return white

    def _less_transients(self, white: Array, raw: Array) -> tuple[Array, Array, Array]:
        """Change both in place, and also return the weights of each record's transients."""
        starts = np.zeros((len(self.problem.spans), self._transients.shape[1], raw.shape[1]))
        for span, start in zip(self.problem.spans, starts if starts.size else [], strict=False):
            start[:] = least_squares(self._white_transients[span], white[span])
            white[span] -= self._white_transients[span] @ start
            raw[span] -= self._transients[span] @ start
        return white, raw, starts


def least_squares(columns: Array, targets: Array) -> Array:
    """Solve the scaled normal equations with a slight ridge, and one step of refinement."""
    gram = columns.T @ columns
    sizes = np.sqrt(gram.diagonal())
    sizes = np.where(sizes > 1e-11, sizes, np.inf)
    outer = sizes[:, None] * sizes
    inverse = np.linalg.inv(gram / outer + 1e-13 * np.eye(len(gram))) / outer
    solution = inverse @ (columns.T @ targets)
    return solution + inverse @ (columns.T @ (targets - columns @ solution))


def attempt(problem: Problem, model: Process, skip: int | None = None) -> ProcessFit | None:
    """Return the fit of a model, or None if the arithmetic fails for it."""
    try:
        fit = ProcessFit(problem, model, skip)
    except (np.linalg.LinAlgError, ArithmeticError, ValueError):
        return None
    return fit if math.isfinite(fit.deviance) else None


def refined(
    problem: Problem, model: Process, is_hopeless: Callable[[ProcessFit, float], bool] | None = None
) -> tuple[ProcessFit | None, int]:
    """Return the fit that Levenberg-Marquardt reaches from `model`, and the runs that it took.

    ``is_hopeless(fit, gain)`` may end it early, given the fall in deviance at the last iteration.
    """
    coordinates = Coordinates(problem, model)
    values, n, damping, runs = coordinates.values, len(coordinates.values), 1e-3, 1
    fit = attempt(problem, coordinates.model_at(values))
    for iteration in range(_ITERATIONS if n else 0):
        if fit is None:
            break
        try:
            slopes, before = fit.derivatives(coordinates, values)[0], fit
        except np.linalg.LinAlgError:
            break
        slopes = slopes[:, :n] - slopes[:, n:] @ least_squares(slopes[:, n:], slopes[:, :n])
        gradient, gram, runs = fit.residuals @ slopes, slopes.T @ slopes, runs + n
        free = np.where(gradient > 0, values > coordinates.low, values < coordinates.high)
        gram, sizes = gram * np.outer(free, free), np.diag(gram.diagonal() + fit.variance)
        while fit is before and damping < 1e4:
            step = np.linalg.solve(gram + damping * sizes, -gradient * free)
            if not -step @ gradient > _NEGLIGIBLE * fit.variance / 10:
                break
            step /= max(1.0, np.abs(step / coordinates.strides).max())
            moved, runs = (values + step).clip(coordinates.low, coordinates.high), runs + 3
            # Which samples count must not change within a search, unless the delay outgrows it.
            trial_model = coordinates.model_at(moved)
            trial = attempt(problem, trial_model, max(fit.skip, trial_model.n_unexplained))
            if trial and trial.deviance < fit.deviance:
                fit, values, damping = trial, moved, max(damping / 10, 1e-12)
            else:
                damping *= 10
        gain = before.deviance - fit.deviance
        if gain < _NEGLIGIBLE or (iteration > 1 and is_hopeless and is_hopeless(fit, gain)):
            break
    if fit and fit.skip > fit.model.n_unexplained:
        fit = attempt(problem, fit.model)
    return fit, runs


class Uncertainty:
    """What the information matrix says of a fit, under the noise with these `reflections`.

    A `sample` of its data saves memory, and errs towards doubt.

    Attributes
    ----------
    run_variance : float
        The mean square by which the errors of the parameters move the free run.
    drift : Drift
    """

    def __init__(
        self, fit: ProcessFit, reflections: tuple[float, ...], sample: Problem | None = None
    ) -> None:
        problem = sample or fit.problem
        noisy = ProcessFit(problem, fit.model._replace(reflections=reflections))
        coordinates = Coordinates(problem, noisy.model.loosened())
        self._fit, self._coordinates = fit, coordinates
        slopes, raw = noisy.derivatives(coordinates, coordinates.values)
        information, n = slopes.T @ slopes / noisy.variance, len(coordinates.values)
        # The bounds are a weak prior, which keeps an idle parameter from spoiling the rest.
        information[:n, :n] += np.diag(12 / (coordinates.high - coordinates.low + 1e-3) ** 2)
        # An offset that a free integrator takes over has no effect, and so no error.
        sizes = np.sqrt(information.diagonal())
        sizes = np.where(sizes * math.sqrt(noisy.variance) > 1e-9, sizes, np.inf)
        strengths, axes = np.linalg.eigh(information / np.outer(sizes, sizes))
        self._axes = axes / np.sqrt(strengths.clip(1e-14)) / sizes[:, None]
        errors, known = noisy.errors, ~noisy.missing
        del slopes, noisy  # most of the memory, for a long record
        raw = raw[known] @ self._axes
        self.run_variance = float(np.vdot(raw, raw)) / max(len(raw), 1)
        bounds = np.r_[0, np.cumsum(known)][problem.bounds]
        self.drift = weigh_drift(errors[known], raw, bounds, is_smooth=len(reflections) > 2)

    def variants(self, step: float) -> list[OutputModel]:
        """Return the model, moved by `step` standard errors along each axis of the covariance."""
        values, fit = self._coordinates.values, self._fit
        moves = (np.split(step * axis, [len(values)]) for axis in self._axes.T)
        return [
            fit.as_output_model(self._coordinates.model_at(values + a), fit.coefficients + b)
            for a, b in moves
        ]
