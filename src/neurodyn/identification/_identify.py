"""`identify`: from recordings to a simulation model, with every choice made from the data."""

import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_choice, as_count, as_flag, as_real
from neurodyn._parallel import Workers
from neurodyn.errors import warn_caller
from neurodyn.identification._data.inspection import dropouts, ignored_inputs, wild_values
from neurodyn.identification._data.preprocessing import Channels, Preprocessing
from neurodyn.identification._data.records import Record, as_records, channel_names, experiments
from neurodyn.identification._data.splits import without_gaps
from neurodyn.identification._model import FittedModel
from neurodyn.identification._physics.fit import Settings, fit_ode
from neurodyn.identification._physics.logs import by_name
from neurodyn.identification._physics.ode import ODE
from neurodyn.identification._search.groundwork import Groundwork
from neurodyn.identification._search.ladder import MOST_POLES, Rules
from neurodyn.identification._search.outcome import Data, Outcome
from neurodyn.identification._search.proposals import Choices
from neurodyn.identification._structures import STRUCTURES

_LEAST_SAMPLES = 40
_SAMPLES_PER_CHANNEL = 10
_MOST_CHANNELS = 64
_MOST_STATES = 100
_MOST_UNITS = 100
_MOST_MEMBERS = 64
_LADDER_SHARE = 0.1  # of a time budget


def identify(
    u: Any,
    y: Any,
    *,
    seed: int = 0,
    structure: str | ODE | None = None,
    order: int | None = None,
    hidden: int | None = None,
    delay: int | Sequence[int] | None = None,
    u_before: Any = None,
    weight_decay: float | None = None,
    members: int | None = None,
    horizon: int | None = None,
    black_box: bool = False,
    time_budget: float | None = None,
    sample_time: float | None = None,
    workers: int | str | None = None,
    progress: Callable[[float], None] | None = None,
) -> FittedModel:
    """Return a model that simulates the plant which turned the inputs `u` into the outputs `y`.

    Process models come first: a gain, a few lags or an integrator, and a dead time, fitted with a
    noise model so that drift, feedback and glitches do not mislead them. If the errors still depend
    on the inputs, linear state-space models and networks follow, and each must clearly beat the
    simpler ones in whole runs through data that were held back. Ctrl-C keeps the best so far.

    Parameters
    ----------
    u, y : array_like, shape (samples,) or (samples, channels)
        A list holds separate experiments. NaN in `y` is a missing sample. pandas objects give the
        model their names, and are put on the even grid that their index shows.
    seed : int
        The same seed gives the same model, unless `time_budget` cuts the search short.
    structure : {"process", "linear", "state-space", "narx", "block"} or ODE, optional
        Try this one only. "linear" includes the process models. An `ODE` gives a `PhysicalModel`.
    order : int, optional
        The number of states; for NARX, of lags; for "block", of states in the larger filter;
        for "process", of poles from each input to each output.
    hidden : int, optional
        The number of tanh units.
    delay : int or sequence of int, optional
        The dead time of each input, in samples. Zero allows direct feedthrough; 1 rules it out.
    u_before : float or array_like, optional
        The input at which the plant rested before the first row of each experiment.
    weight_decay : float, optional
        The precision of a normal prior on the hidden units' weights, for standardised data.
    members : int, optional
        The most fits to average.
    horizon : int, optional
        For an `ODE`: fit predictions up to this many samples ahead of the measured states.
    black_box : bool
        For an `ODE`: also fit a model without it, whose error the summary shows.
    time_budget : float, optional
        Seconds after which to return the best model so far.
    sample_time : float, optional
        The step to resample to, if `u` has an index of times; otherwise the step of its rows.
    workers : int or str, optional
        How many cores to use (default: all), or the address of a Dask scheduler.
    progress : callable, optional
        Called now and then with the share of the work that is done.

    Warns
    -----
    AccuracyWarning
        If these data cannot determine the model. The message says what experiment would.

    Examples
    --------
    >>> u = np.random.default_rng(0).standard_normal(1000)
    >>> y = np.tanh(np.convolve(u, [0, 1, 0.5])[:1000])
    >>> model = identify(u, y, structure="block", order=2, hidden=2, weight_decay=1.0)
    >>> model.simulate([1, 1, 1]).round(2) + 0
    array([0.  , 0.76, 0.91])
    """
    started = time.time()
    kind = None
    if not isinstance(structure, ODE | None):
        kind = as_choice(structure, "structure", ["process", *STRUCTURES])
    choices = Choices(
        STRUCTURES.get(kind or ""),
        None if order is None else as_count(order, "order", at_most=_MOST_STATES),
        None if hidden is None else as_count(hidden, "hidden", at_least=0, at_most=_MOST_UNITS),
        None if weight_decay is None else as_real(weight_decay, "weight_decay", at_least=0),
        None if members is None else as_count(members, "members", at_most=_MOST_MEMBERS),
    )
    if kind == "process" and (choices.hidden or (choices.order or 0) > MOST_POLES):
        raise ValueError(
            f"A process model has no hidden units, and an order of at most {MOST_POLES}."
        )
    seed = as_count(seed, "seed", at_least=0)
    budget = math.inf if time_budget is None else as_real(time_budget, "time_budget", above=0)
    if sample_time is not None:
        sample_time = as_real(sample_time, "sample_time", above=0)
    if isinstance(structure, ODE):
        if any(each is not None for each in (order, u_before, members)):
            raise ValueError("order, u_before and members do not apply to an ODE.")
        horizon = None if horizon is None else as_count(horizon, "horizon")
        given = None if delay is None else functools.partial(_as_delays, delay)
        limits = seed, started + budget
        settings = Settings(horizon, choices.hidden, choices.weight_decay, *limits, given)
        is_compared = as_flag(black_box, "black_box")
        physical = fit_ode(structure, u, y, sample_time, settings, progress)
        if not is_compared:
            return physical
        options: dict[str, Any] = {"seed": seed, "time_budget": time_budget, "workers": workers}
        rival = identify(*by_name(structure, u, y), sample_time=physical.sample_time, **options)
        return dataclasses.replace(physical, black_box=rival)
    if horizon is not None or black_box:
        raise ValueError("horizon and black_box apply only if the structure is an ODE.")
    data, tame = _read(u, y, u_before, sample_time)
    preprocessing = data.preprocessing
    delays = None if delay is None else _as_delays(delay, data.records)[preprocessing.used]
    skipped = 0 if delays is None else delays.max()
    _check_enough(
        [each.part(skipped, len(each.u)) for each in tame], preprocessing, choices.order or 1
    )
    for note in preprocessing.notes():
        warn_caller(note)

    n_outputs = len(preprocessing.outputs.names)
    rules = Rules(
        order=choices.order
        if kind == "process" or len(preprocessing.used) * n_outputs == 1
        else None,
        rests=True if u_before is not None else None,
        effort=4.0 if kind == "process" else n_outputs**-0.5,
        deadline=started + (_LADDER_SHARE if kind != "process" else 1.0) * budget,
    )
    with Workers(workers) as pool:
        records, measured = ([*map(preprocessing.prepare, each)] for each in (tame, data.records))
        groundwork = Groundwork(records, measured, delays, rules, pool)
        outcome = Outcome(data, groundwork, choices, pool, started, budget)
        stopped_by = "the time budget" * groundwork.is_cut_short
        try:
            if kind != "process" and not (groundwork.is_enough and outcome.is_process_allowed):
                outcome.search(seed, progress)
        except KeyboardInterrupt:
            if not outcome.has_model:
                raise
            warnings.warn("Interrupted: this is the best model found so far.", stacklevel=2)
            stopped_by = "an interruption"
        model = outcome.model(stopped_by)
    for each in model.report.warnings:
        warn_caller(each)
    return model


def _read(u: Any, y: Any, u_before: Any, sample_time: float | None) -> tuple[Data, list[Record]]:
    """Return the checked data, and their records without the wildest values of the outputs."""
    records, sample_time = as_records(u, y, sample_time)
    n_inputs, n_outputs = (each.shape[1] for each in records[0])
    if max(n_inputs, n_outputs) > _MOST_CHANNELS:
        raise ValueError(
            f"u has {n_inputs} channels and y has {n_outputs}, but the limit is {_MOST_CHANNELS}. "
            "Are they transposed? Samples go along the first axis."
        )
    names = channel_names(u, "u", n_inputs), channel_names(y, "y", n_outputs)
    _check_measured(records, names[1], _LEAST_SAMPLES)
    records, notes = _mended(records, names)
    inputs = Channels.of([each.u for each in records], names[0])
    if u_before is not None:
        first = inputs.level(u_before, "u_before", is_shared=True), np.full(n_outputs, np.nan)
        records = [Record(*map(np.vstack, zip(first, each, strict=True))) for each in records]
        inputs = Channels.of([each.u for each in records], names[0])
    all_u, all_y = (np.vstack(each) for each in zip(*records, strict=True))
    if not wild_values(all_u).any():  # rare pulses rightly have responses that are as rare
        all_y[wild_values(all_y)] = np.nan
    ends = np.cumsum([len(each.u) for each in records])[:-1]
    tame = [Record(e.u, own) for e, own in zip(records, np.split(all_y, ends), strict=True)]
    outputs = Channels.of([all_y], names[1])
    if outputs.constant.any():
        name = outputs.names[outputs.constant.argmax()]
        raise ValueError(f"The output {name} is constant, so there is nothing to identify.")
    if inputs.constant.all():
        raise ValueError(
            "Every input is constant, so its effect cannot be told. For a step response, include "
            "some samples from before the step, or give the input before it as u_before."
        )
    is_flat = np.ndim(next(iter(experiments(y, "y").values()))) == 1
    preprocessing = Preprocessing.of(records, inputs, outputs)
    n_added = int(u_before is not None)
    return Data(records, n_added, preprocessing, is_flat, sample_time, notes), tame


def _mended(
    records: Sequence[Record], names: Sequence[Sequence[str]]
) -> tuple[list[Record], list[str]]:
    """Return records without the faults of a logger that would spoil any fit, and an account."""
    mended, notes = [], []
    for number, (u, y) in enumerate(records):
        stuck = np.column_stack([dropouts(u, each) for each in y.T])
        y = np.where(stuck, np.nan, y) if stuck.any() else y
        if (codes := ignored_inputs(u, y)).any():
            u = without_gaps(Record(y, np.where(codes, np.nan, u))).y
        mended.append(Record(u, y))
        faults = "has wild values that no output follows", "sticks at one value"
        for marks, own, fault in zip((codes, stuck), names, faults, strict=True):
            for column in np.flatnonzero(marks.any(axis=0)).tolist():
                rows, where = np.flatnonzero(marks[:, column]), f"[{number}]" * (len(records) > 1)
                notes.append(
                    f"{own[column]}{where} {fault}, in {len(rows)} of the samples from {rows[0]} "
                    f"to {rows[-1]}. They were taken as missing."
                )
    return mended, notes


def _as_delays(delay: Any, records: Sequence[Record]) -> Array:
    n_inputs = records[0].u.shape[1]
    given = list(delay) if np.iterable(delay) else [delay] * n_inputs
    if len(given) != n_inputs:
        raise ValueError(f"delay has {len(given)} entries, but there are {n_inputs} inputs.")
    longest = max(len(each.u) for each in records)
    return np.array([as_count(each, "delay", at_least=0, at_most=longest) for each in given])


def _check_enough(records: Sequence[Record], preprocessing: Preprocessing, order: int) -> None:
    names = preprocessing.outputs.names
    _check_measured(
        records,
        names,
        max(_LEAST_SAMPLES, _SAMPLES_PER_CHANNEL * (len(preprocessing.used) + order)),
    )
    longest, needed = max(len(each.u) for each in records), 2 * order + 8
    if not any((np.isfinite(each.y).sum(axis=0) > 1).any() for each in records):
        raise ValueError("Too few samples: no experiment has more than one measured output.")
    if longest < needed:
        raise ValueError(
            f"Too few samples: the longest of {len(records)} experiments has {longest}, and "
            f"{needed} are needed. A list holds separate experiments; give one as an array."
        )


def _check_measured(records: Sequence[Record], names: Sequence[str], needed: int) -> None:
    counts = sum((np.isfinite(each.y).sum(axis=0) for each in records), np.zeros(len(names), int))
    if counts.min() < needed:
        raise ValueError(
            f"Too few samples: the output {names[int(counts.argmin())]} has {counts.min()} usable "
            f"ones, and at least {needed} are needed."
        )
