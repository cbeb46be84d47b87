"""From recordings and an `ODE`, through the search, to a fitted model with its account."""

import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._threads import single_threaded_blas
from neurodyn.errors import warn_caller
from neurodyn.identification._data.inspection import glitches, wild_values
from neurodyn.identification._data.preprocessing import Channels, Preprocessing
from neurodyn.identification._data.records import Record, experiments
from neurodyn.identification._physics.dead_time import Outcome, with_dead_times
from neurodyn.identification._physics.integration import Scales, count_weights
from neurodyn.identification._physics.logs import Experiments, Log, read_logs
from neurodyn.identification._physics.model import PhysicalModel
from neurodyn.identification._physics.ode import ODE
from neurodyn.identification._physics.problem import EXACT, Problem, Solution, rescaled
from neurodyn.identification._physics.search import LOST, Finding, Search, why_not_finite
from neurodyn.identification._physics.system import ODESystem
from neurodyn.identification._physics.uncertainty import Uncertainty, uncertainty
from neurodyn.identification._report import Attempt, Report
from neurodyn.identification._runtime.member import Member

_UNITS = 8
_SUSPECT = 5.0  # times the usual error: without one this large, there is no glitch to look for
_OBSERVER_SAMPLES = 1024, 256  # the fewer if the errors are white, and so need only their size
_LEAST_LAG = 0.1  # samples
_MOST_INTEGRATION_ERROR = 0.3  # of the fit's own


class Settings(NamedTuple):
    """What the user has chosen, with None for the rest; see `identify`."""

    horizon: int | None
    units: int | None
    weight_decay: float | None
    seed: int
    deadline: float
    delays: Callable[[Sequence[Any]], Array] | None = None  # of the experiments


def fit_ode(
    ode: ODE,
    u: Any,
    y: Any,
    sample_time: float | None,
    settings: Settings,
    progress: Callable[[float], None] | None,
) -> PhysicalModel:
    """Return the fitted model; see `identify`."""
    logs, sample_time = read_logs(ode, u, y, sample_time)
    preprocessing, data = _prepared(ode, logs, sample_time or 1.0)
    guess = _guess(ode, preprocessing, data.sample_time)
    search_with = functools.partial(_searched, guess, data, settings)
    with single_threaded_blas():
        delays = settings.delays(logs) if settings.delays else preprocessing.delays
        best = search_with(delays, progress)
        best = best if settings.delays else with_dead_times(best, search_with)
        stopped_by = "the time budget" * (time.time() > settings.deadline)
        if best.search.is_interrupted:
            warnings.warn("Interrupted: this is the best model found so far.", stacklevel=3)
            stopped_by = "an interruption"
        if (cleaned := _without_glitches(best.search, best.solution)) is not best.solution:
            best = best.with_solution(cleaned)
        (search, found, solution, spread), problem = best, best.search.problem
        preprocessing = dataclasses.replace(preprocessing, delays=problem.delays)
        preprocessing = _with_rest_input(preprocessing, solution, logs[0].u[0])
        member = _member(problem, solution, preprocessing)
        squares = _free_run_squares(problem, found, solution) + 2 * spread.run_variance
    error, n_samples = math.sqrt(squares.mean()), sum(len(each.places) for each in logs)
    attempts = [
        Attempt(
            "physical", len(ode.rates), 0, 0.0, len(e.solution.errors), e.solution.error, e.score
        )
        for e in search.findings or [found]
    ]
    report = Report(
        attempts=tuple(attempts),
        chosen=(min(attempts, key=lambda each: each.held_back_error),),
        held_back_error=error,
        linear_error=error,
        n_samples=n_samples,
        n_experiments=len(logs),
        n_missing=sum(int(np.isnan(each.y[each.places]).sum()) for each in logs),
        stopped_by=stopped_by,
        expected_error=np.sqrt(squares) * preprocessing.outputs.scale,
        glitches=_left_out(logs, problem),
        warnings=tuple(_warnings(problem, found, solution, spread)),
    )
    for each in report.warnings:
        warn_caller(each)
    is_flat = np.ndim(next(iter(experiments(y, "y").values()))) == 1
    shared = preprocessing, (member,), is_flat, sample_time, report, None
    length = found.horizon if found.horizon < problem.longest else None
    return PhysicalModel(*shared, *spread[:4], problem.argument_ranges(solution), length)


def _guess(ode: ODE, sides: Preprocessing, sample_time: float) -> ODESystem:
    inputs, outputs = (np.array([e.mean, e.scale]) for e in (sides.inputs, sides.outputs))
    shapes = Scales.shapes(ode)
    states, arguments = (np.array([np.zeros(count), np.ones(count)]) for _, count in shapes[2:4])
    scales = Scales(inputs, outputs, states, arguments, np.ones(shapes[4]))
    weights = np.zeros(count_weights(ode, 0))
    weights[: len(ode.parameters)] = [each.value for each in ode.parameters.values()]
    return ODESystem(ode, 0, weights, scales, sample_time)


def _searched(
    guess: ODESystem,
    data: Experiments,
    settings: Settings,
    delays: Array,
    progress: Callable[[float], None] | None = None,
) -> Outcome:
    """Return the outcome of one search, or raise ValueError if every run blows up."""
    horizon, units, weight_decay, seed, deadline, _ = settings
    problem = Problem(data, delays, guess.scales.outputs, horizon is not None, deadline)
    search = Search(problem, guess, horizon, seed, progress)
    try:
        search.run(
            _UNITS if units is None else units, 1.0 if weight_decay is None else weight_decay
        )
    except KeyboardInterrupt:
        if not search.best:
            raise
        search.interrupt()
    if not (found := search.best):
        whole = problem.pieces(problem.longest, spacing=problem.longest)
        run = problem.run(guess, whole, problem.guess_starts(guess, whole[:, 0]))
        raise ValueError(why_not_finite(problem, run))
    problem.prior = found.prior or problem.prior
    solution = search.completed(found)
    return Outcome(search, found, solution, uncertainty(problem, solution))


def _prepared(ode: ODE, logs: list[Log], sample_time: float) -> tuple[Preprocessing, Experiments]:
    """Return the channels, and the standardised data without the wildest values of the outputs."""
    u, y = (np.vstack([each[side] for each in logs]) for side in (0, 1))
    counts, needed = (
        np.isfinite(y).sum(axis=0),
        len(ode.parameters) + len(logs) * (len(ode.rates) - len(ode.starts)),
    )
    if counts.min() < 2 or counts.sum() <= needed:
        name = list(ode.outputs)[counts.argmin()]
        raise ValueError(
            f"Too few samples: there are {counts.sum()} measured values, {counts.min()} of them of "
            f"{name}, and {needed} unknowns."
        )
    is_wild = wild_values(y)
    # A decay or a response that is soon over is far out too, but not in single samples.
    is_wild &= ~(np.roll(is_wild, 1, axis=0) | np.roll(is_wild, -1, axis=0) | wild_values(u).any())
    y[is_wild] = np.nan
    inputs, outputs = (
        Channels.of([u], ode.input_names or ("u",)),
        Channels.of([y], tuple(ode.outputs)),
    )
    if outputs.constant.all():
        raise ValueError(
            f"The output {outputs.names[0]} is constant, so there is nothing to identify."
        )
    count, ends = len(inputs.names), np.cumsum([len(each.u) for each in logs])[:-1]
    parts = zip(logs, np.split(outputs.standardise(y), ends), strict=True)
    standard = [log._replace(u=inputs.standardise(log.u), y=own) for log, own in parts]
    sides = Preprocessing(inputs, outputs, np.arange(count), np.zeros(count, int))
    rest = sides.held(sides.rest_input) if ode.starts else None
    return sides, Experiments(standard, sample_time, rest)


def _without_glitches(search: Search, solution: Solution) -> Solution:
    """Blank the glitches in the problem's data, and return the fit without them."""
    ends, is_changed = np.diff(solution.pieces).cumsum()[:-1], False
    for (first, last), errors in zip(solution.pieces, np.split(solution.errors, ends), strict=True):
        y = search.problem.data.y[first:last]
        for k in np.flatnonzero((abs(errors) > _SUSPECT * solution.rms).any(axis=0)):
            marks = glitches(errors[:, k], y[:, k])
            y[marks, k], is_changed = np.nan, is_changed or bool(marks.any())
    if not is_changed:
        return solution
    return search.settled(search.problem.moved_to(solution, solution.pieces))


def _left_out(logs: list[Log], problem: Problem) -> Array:
    """Return the experiment, the sample and the output of each value that was blanked."""
    whole = problem.experiments._replace(logs=logs).delayed(problem.delays)
    places = [
        (number, *place)
        for number, (log, given, kept) in enumerate(zip(logs, whole, problem.data, strict=True))
        for place in np.argwhere((np.isfinite(given.y) & np.isnan(kept.y))[1 + log.places])
    ]
    return np.array(places, np.int64).reshape(-1, 3)


def _with_rest_input(
    preprocessing: Preprocessing, solution: Solution, first: Array
) -> Preprocessing:
    """Make the `first` input that of rest, if the formulas are not finite at the usual one."""
    system, rest = solution.system, preprocessing.held(preprocessing.rest_input)
    z = (
        solution.states[solution.pieces[:1, 0] + 1] - system.scales.states[0]
    ) / system.scales.states[1]
    is_finite = np.isfinite(system.signals(z, rest[None])[0]).all()
    return (
        preprocessing if is_finite else dataclasses.replace(preprocessing, rest_input=first.copy())
    )


def _member(problem: Problem, solution: Solution, preprocessing: Preprocessing) -> Member:
    """Return the system with states of unit size, its state at rest, and its observer."""
    states = solution.states[np.isfinite(solution.states[:, 0]) & (problem.data.u[:, -1] == 0)]
    centre = states.mean(axis=0)
    scale = np.fmax(states.std(axis=0), 1e-3 * abs(centre))
    scale[scale == 0] = 1.0
    system = rescaled(solution.system, states=np.array([centre, scale]))
    pieces = solution.pieces.copy()
    moves = np.flatnonzero(problem.data.u[:, -2])  # the rows in which time passes
    pieces[:, 0] = moves.take(np.searchsorted(moves, pieces[:, 0]), mode="clip")
    count = (
        _OBSERVER_SAMPLES[solution.is_white]
        * len(solution.errors)
        // np.isfinite(solution.errors).any(axis=1).sum()
    )
    pieces = pieces[: np.searchsorted(np.diff(pieces).cumsum(), count) + 1]
    records = [Record(u[:, :-2].copy(), y).part(0, count) for u, y in problem.records(pieces)]
    starts, rest = (
        (solution.states[pieces[:, 0]] - centre) / scale,
        preprocessing.held(preprocessing.rest_input),
    )
    member = Member.of(system, records, starts, min(np.mean(solution.rms**2), 1.0), rest)
    return dataclasses.replace(member, rest_state=system.started(member.rest_state, rest))


def _free_run_squares(problem: Problem, found: Finding, solution: Solution) -> Array:
    """Return each output's mean square error in runs through whole experiments."""
    if found.is_unstable:
        return np.full(len(solution.rms), np.inf)
    if found.horizon < problem.longest:
        solution = problem.moved_to(
            solution, problem.pieces(problem.longest, spacing=problem.longest)
        )
    return solution.rms.clip(max=1e100) ** 2 * np.where(np.isfinite(solution.rms), 1, np.inf)


def _warnings(
    problem: Problem, found: Finding, solution: Solution, spread: Uncertainty
) -> Iterator[str]:
    for *others, last in spread.groups:
        yield (
            f"These data cannot tell {', '.join(others)} and {last} apart. Make one a constant, "
            "measure another state, or vary the inputs more."
            if others
            else f"These data do not determine {last}. Make it a constant, or give known starts."
        )
    if found.horizon < problem.longest and not (found.is_unstable or problem.starts_as_measured):
        yield (
            f"No fit of these equations follows the data for much more than {found.horizon} "
            "samples. Use predict, and not simulate; or look for what the equations leave out."
        )
    names = list(solution.system.ode.outputs)
    for name, rms, correlation in zip(names, solution.rms, solution.correlations, strict=True):
        if rms > LOST and len(correlation) > 1:
            yield (
                f"The equations miss {name} by {rms:.0%} of its spread, so their parameters mean "
                "little. Check the formulas, the guesses and the unit of time."
            )
    for name, lag in zip(names, spread.lags, strict=True):
        if abs(lag) > _LEAST_LAG * solution.system.sample_time:
            yield (
                f"{name} runs {'behind' if lag > 0 else 'ahead of'} the equations by a time of "
                f"about {abs(lag):.2g}, which can bias the parameters beyond their errors. "
                "Shift it in the log, or add a state for a quick lag that they leave out."
            )
    if not problem.is_accurate or solution.system.n_substeps >= 16:
        shares = problem.integration_error(solution) / solution.rms.clip(1e3 * EXACT)
        if shares.max() > _MOST_INTEGRATION_ERROR:
            yield (
                f"The integration's own error is {shares.max():.0%} of the fit's. Smooth any "
                "sudden switch in the formulas, or give a shorter sample time."
            )
