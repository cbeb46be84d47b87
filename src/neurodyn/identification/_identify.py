"""`identify`: from recordings to a simulation model, with every choice made from the data."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_choice, as_count, as_real
from neurodyn._parallel import Workers
from neurodyn.errors import warn_caller
from neurodyn.identification._data.delays import estimate_delays
from neurodyn.identification._data.preprocessing import Channels, Preprocessing
from neurodyn.identification._data.records import (
    Record,
    as_records,
    channel_names,
    count_samples,
    experiments,
)
from neurodyn.identification._data.splits import without_gaps
from neurodyn.identification._model import FittedModel
from neurodyn.identification._report import Report
from neurodyn.identification._search.ensemble import ensemble_error, finished_members
from neurodyn.identification._search.policy import policy_for
from neurodyn.identification._search.proposals import Choices
from neurodyn.identification._search.search import Search
from neurodyn.identification._search.trainer import Candidate
from neurodyn.identification._structures import STRUCTURES

_LEAST_SAMPLES = 40
_SAMPLES_PER_CHANNEL = 10
_MOST_CHANNELS = 64
_MOST_STATES = 100
_MOST_UNITS = 100
_MOST_MEMBERS = 64

_Names = tuple[tuple[str, ...], tuple[str, ...]]


def identify(
    u: Any,
    y: Any,
    *,
    seed: int = 0,
    structure: str | None = None,
    order: int | None = None,
    hidden: int | None = None,
    delay: int | Sequence[int] | None = None,
    weight_decay: float | None = None,
    members: int | None = None,
    time_budget: float | None = None,
    sample_time: float | None = None,
    workers: int | str | None = None,
    progress: Callable[[float], None] | None = None,
) -> FittedModel:
    """Return a model that simulates the plant which turned the inputs `u` into the outputs `y`.

    A linear model is found first. State-space, NARX and filter-nonlinearity-filter networks then
    start from it, are trained on free-run error, and are validated on samples held back from these
    data. The linear model is returned if none beats it. Ctrl-C stops the search and keeps the best
    so far.

    Parameters
    ----------
    u, y : array_like, shape (samples,) or (samples, channels)
        A list holds separate experiments. NaN in `y` is a missing sample. pandas objects give the
        model their names, and are put on the even grid that their index shows.
    seed : int
        The same seed gives the same model, unless `time_budget` cuts the search short.
    structure : {"linear", "state-space", "narx", "block"}, optional
        Try this one only.
    order : int, optional
        The number of states; for NARX, of lags; for "block", of states in the larger filter.
    hidden : int, optional
        The number of tanh units.
    delay : int or sequence of int, optional
        The dead time of each input, in samples. Zero allows direct feedthrough; 1 rules it out.
    weight_decay : float, optional
        The precision of a normal prior on the hidden units' weights, for standardised data.
    members : int, optional
        The most fits to average.
    time_budget : float, optional
        Seconds after which to return the best model so far.
    sample_time : float, optional
        The step to resample to, if `u` has an index of times; otherwise the step of its rows.
    workers : int or str, optional
        How many cores to use (default: all), or the address of a Dask scheduler.
    progress : callable, optional
        Called now and then with the share of the work that is done.

    Examples
    --------
    >>> u = np.random.default_rng(0).standard_normal(1000)
    >>> y = np.tanh(np.convolve(u, [0, 1, 0.5])[:1000])
    >>> model = identify(u, y, structure="block", order=2, hidden=2, weight_decay=1.0)
    >>> model.simulate([1, 1, 1]).round(2) + 0
    array([0.  , 0.76, 0.91])
    """
    started = time.time()
    choices = Choices(
        None if structure is None else STRUCTURES[as_choice(structure, "structure", STRUCTURES)],
        None if order is None else as_count(order, "order", at_most=_MOST_STATES),
        None if hidden is None else as_count(hidden, "hidden", at_least=0, at_most=_MOST_UNITS),
        None if weight_decay is None else as_real(weight_decay, "weight_decay", at_least=0),
        None if members is None else as_count(members, "members", at_most=_MOST_MEMBERS),
    )
    seed = as_count(seed, "seed", at_least=0)
    budget = math.inf if time_budget is None else as_real(time_budget, "time_budget", above=0)
    records, names, is_flat, sample_time = _read(u, y, sample_time)
    preprocessing = _preprocessing(records, names, delay)
    prepared = [each for each in map(preprocessing.prepare, records) if np.isfinite(each.y).any()]
    _check_enough(prepared, preprocessing, choices.order or 1)
    for note in preprocessing.notes():
        warn_caller(note)

    policy, rest = policy_for(prepared), preprocessing.held(preprocessing.rest_input)
    n_missing = sum(int(np.isnan(each.y).sum()) for each in records)
    counts = count_samples(records), len(records), n_missing

    def model_of(chosen: list[Candidate], baseline: FittedModel | None, stop: str) -> FittedModel:
        attempts = tuple(search.trainer.attempts), tuple(each.attempt for each in chosen)
        errors, split = (ensemble_error(chosen), search.baseline.error), search.split
        expected = errors[0] * preprocessing.outputs.scale
        report = Report(*attempts, *errors, *counts, stop, expected, drifts=split.drift is not None)
        fitted = finished_members(chosen, split, rest, choices.members, policy, pool)
        return FittedModel(preprocessing, fitted, is_flat, sample_time, report, baseline)

    def best_so_far(stop: str) -> FittedModel:
        chosen, linear = search.ensemble(), model_of([search.baseline], None, stop)
        return linear if chosen[0].is_linear else model_of(chosen, linear, stop)

    with Workers(workers) as pool:
        search = Search(prepared, choices, policy, seed, pool, progress)
        try:
            search.run(started, budget)
            return best_so_far("the time budget" if search.trainer.ran_late else "")
        except KeyboardInterrupt:
            if not search.has_model:
                raise
            warnings.warn("Interrupted: this is the best model found so far.", stacklevel=2)
            return best_so_far("an interruption")


def _read(
    u: Any, y: Any, sample_time: float | None
) -> tuple[list[Record], _Names, bool, float | None]:
    """Return the experiments, the names in them, whether y is a vector, and the sample time."""
    if sample_time is not None:
        sample_time = as_real(sample_time, "sample_time", above=0)
    records, sample_time = as_records(u, y, sample_time)
    n_inputs, n_outputs = (each.shape[1] for each in records[0])
    names = channel_names(u, "u", n_inputs), channel_names(y, "y", n_outputs)
    return records, names, np.ndim(next(iter(experiments(y, "y").values()))) == 1, sample_time


def _preprocessing(records: Sequence[Record], names: _Names, delay: Any) -> Preprocessing:
    n_inputs, n_outputs = (each.shape[1] for each in records[0])
    if max(n_inputs, n_outputs) > _MOST_CHANNELS:
        raise ValueError(
            f"u has {n_inputs} channels and y has {n_outputs}, but the limit is {_MOST_CHANNELS}. "
            "Are they transposed? Samples go along the first axis."
        )
    _check_measured(records, names[1], _LEAST_SAMPLES)
    inputs = Channels.of([each.u for each in records], names[0])
    outputs = Channels.of([each.y for each in records], names[1])
    if outputs.constant.any():
        name = outputs.names[outputs.constant.argmax()]
        raise ValueError(f"The output {name} is constant, so there is nothing to identify.")
    if inputs.constant.all():
        raise ValueError(
            "Every input is constant, so its effect cannot be told. For a step response, include "
            "some samples from before the step."
        )
    preprocessing = Preprocessing.of(records, inputs, outputs)
    delays = np.zeros(n_inputs, dtype=np.int64)
    if delay is None:
        delays[preprocessing.used] = estimate_delays(
            [without_gaps(preprocessing.prepare(e)) for e in _longer(records)]
        )
    else:
        delays[preprocessing.used] = _as_delays(delay, n_inputs, records)[preprocessing.used]
    return dataclasses.replace(preprocessing, delays=delays)


def _longer(records: Sequence[Record]) -> list[Record]:
    """Leave out experiments so short that they would hide a dead time from the others."""
    longest = max(len(each.u) for each in records)
    return [each for each in records if 4 * len(each.u) >= longest]


def _as_delays(delay: Any, n_inputs: int, records: Sequence[Record]) -> Array:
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
