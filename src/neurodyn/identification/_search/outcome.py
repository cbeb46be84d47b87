"""From the process models, through the wider search if they fall short, to a fitted model."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._parallel import Workers
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.inspection import glitches
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._data.records import Record, count_samples
from neurodyn.identification._fitting.noise import Noise, NoiseFilter
from neurodyn.identification._model import FittedModel
from neurodyn.identification._report import Attempt, Report
from neurodyn.identification._runtime.member import Member
from neurodyn.identification._search import findings
from neurodyn.identification._search.ensemble import (
    ensemble_errors,
    finished_members,
    linear_variants,
)
from neurodyn.identification._search.groundwork import Groundwork
from neurodyn.identification._search.policy import LONG, policy_for
from neurodyn.identification._search.proposals import Choices
from neurodyn.identification._search.search import Search
from neurodyn.identification._search.sums import running_sums
from neurodyn.identification._search.trainer import Candidate
from neurodyn.identification._structures.linear import LINEAR

_START_SAMPLES = 50
_PROBE_SAMPLES = 20_000
_RUNAWAY = 10.0  # times the outputs' spread, or the linear model's run if that is larger
_SUMS_SHARE = 0.2  # of a time budget, by which the search for running sums ends
# For making a model of the fits: a share of the time budget, and nominal seconds.
_FINISHING_SHARE, _LEAST_WORK, _MOST_REALISATION_WORK = 0.1, 0.1, 60.0


class Data(NamedTuple):
    """The user's records, of which each begins with `n_added` rows of the input before it."""

    records: list[Record]
    n_added: int
    preprocessing: Preprocessing
    flat_output: bool
    sample_time: float | None
    notes: list[str]


class Outcome:
    """Builds the model that is the best so far, with an honest account of it."""

    def __init__(
        self,
        data: Data,
        groundwork: Groundwork,
        choices: Choices,
        workers: Workers,
        started: float,
        budget: float,
    ) -> None:
        self._data, self._groundwork, self._choices = data, groundwork, choices
        self._workers, self._started, self._budget = workers, started, budget
        self._work = max(_FINISHING_SHARE * budget, _LEAST_WORK)
        pairs = zip(data.records, groundwork.records, strict=True)
        self._clean = [Record(u, np.where(np.isnan(e.y), np.nan, y)) for (u, y), e in pairs]
        both = zip(data.records, self._clean, strict=True)
        self._left_out = [np.isnan(clean.y) & np.isfinite(whole.y) for whole, clean in both]
        self._search: Search | None = None

    @property
    def is_process_allowed(self) -> bool:
        """Whether the user's choices admit the process model, and it is worth its states.

        Rough models of many outputs have unlike dead times, which can take thousands.
        """
        choices, groundwork = self._choices, self._groundwork
        is_small = groundwork.realisation_work <= min(self._work, _MOST_REALISATION_WORK)
        return (
            choices.structure in (None, LINEAR)
            and not choices.hidden
            and choices.order in (None, groundwork.n_states)
            and (is_small or groundwork.is_enough)
        )

    @property
    def has_model(self) -> bool:
        """Whether `model` has anything to return."""
        return self.is_process_allowed or bool(self._search and self._search.ensemble())

    def search(self, seed: int, progress: Callable[[float], None] | None) -> None:
        """Try linear state-space models and networks."""
        groundwork, choices = self._groundwork, self._choices
        self._preprocessing = own = self._with_delays(groundwork.search_delays())
        prepared, rival = _prepared(own, self._clean), None
        zero = own.reaches_zero[own.used] * own.held(0 * own.rest_input)
        deadline = self._started + _SUMS_SHARE * self._budget
        outputs = (
            output
            for output, each in enumerate(groundwork.verdicts)
            if each.lacks_nonlinearity and groundwork.growth == 1 and time.time() < deadline
        )
        self._sums, sums = running_sums(prepared, zero, outputs)
        records = [
            Record(np.hstack([u, more]), y) for (u, y), more in zip(prepared, sums, strict=True)
        ]
        memory, plant = groundwork.memory, groundwork.plant()
        if len(self._sums.inputs):  # they are the plant's integrators, and never forget
            memory, plant = math.inf, plant._replace(n_integrators=0)
        self._policy = policy = policy_for(count_samples(records), memory)
        split = policy.split(groundwork.pieces(records))
        if self.is_process_allowed:
            folds = policy.split(groundwork.pieces(self._as_outputs(records))).folds(0)
            rival = np.concatenate([_judged(e.validation, plant.judged_noises) for e in folds])
        if not groundwork.may_bend and choices.structure is None and not choices.hidden:
            choices = dataclasses.replace(choices, hidden=0)
        self._search = Search(split, plant, choices, policy, seed, self._workers, progress, rival)
        self._search.run(self._started + self._budget)

    @property
    def _work_left(self) -> float:
        left = self._started + self._budget - time.time()
        return max(min(self._work, left / 2), _LEAST_WORK)

    def _as_outputs(self, records: list[Record]) -> list[Record]:
        """Return the search's records with the process model's errors in place of the outputs."""
        groundwork, skipped = self._groundwork, self._preprocessing.delays.max()
        errors = self._process[1]
        if groundwork.growth > 1:
            errors = groundwork.as_outputs([each.fit.errors for each in groundwork.verdicts])
        pairs = zip(errors, self._clean, strict=True)
        kept = [np.where(np.isnan(each.y), np.nan, np.nan_to_num(e))[skipped:] for e, each in pairs]
        kept = [each for each in kept if np.isfinite(each).any()]
        return [Record(each.u, y) for each, y in zip(records, kept, strict=True)]

    def model(self, stopped_by: str = "") -> FittedModel:
        """Return the best model."""
        attempts: tuple[Attempt, ...] = (self._process_attempt,)
        search, rivals = self._search, []
        if self.is_process_allowed or not search:
            rivals.append(self._process[0])
        chosen = search.ensemble() if search else []
        if search:
            attempts += tuple(search.trainer.attempts)
            stopped_by = stopped_by or "the time budget" * search.trainer.ran_late
            if search.baseline:  # one held-back part can flatter it; whole runs have the last word
                rivals.append(self._finished([search.baseline]))
        linear = min(rivals, key=lambda each: each.report.held_back_error)
        best = self._finished(chosen) if chosen and not chosen[0].is_linear else linear
        shared = {"attempts": attempts, "linear_error": linear.report.held_back_error}
        linear = _with_report(linear, stopped_by=stopped_by, **shared)
        is_worse = best.report.held_back_error > linear.report.held_back_error
        is_worse = is_worse or (not best.is_linear and self._runs_away(best, linear))
        if best.is_linear or (is_worse and not (self._choices.structure or self._choices.hidden)):
            return linear
        return dataclasses.replace(
            _with_report(best, stopped_by=stopped_by, **shared), linear_model=linear
        )

    def _runs_away(self, network: FittedModel, linear: FittedModel) -> bool:
        """Tell whether it leaves all bounds on a new input like the old: that one, reversed.

        A barely unstable mode can follow the drift of one record, held-back blocks and all.
        """
        if self._groundwork.excitation.feedback.any():  # its inputs only suit its disturbances
            return False
        u, y = max(self._clean, key=lambda each: len(each.u))
        probe, sizes = Record(np.tile(u[:_PROBE_SAMPLES][::-1], (2, 1)), y[:0]), [math.inf] * 2
        for index, model in enumerate((network, linear)):
            with contextlib.suppress(DivergenceError):
                run = model.preprocessing.outputs.standardise(model._outputs(probe, warn=False))
                sizes[index] = math.sqrt(np.mean(run**2))
        return sizes[0] > _RUNAWAY * max(sizes[1], 1.0)

    @functools.cached_property
    def _process_attempt(self) -> Attempt:
        groundwork = self._groundwork
        error = math.sqrt(np.mean([each.fit.error**2 for each in groundwork.verdicts]))
        count = count_samples(_prepared(self._with_delays(groundwork.delays), self._clean))
        return Attempt("process", groundwork.n_states, 0, 0.0, count, error, error)

    @functools.cached_property
    def _process(self) -> tuple[FittedModel, list[Array]]:
        """The process models as one, and its errors in each record."""
        groundwork = self._groundwork
        preprocessing = self._with_delays(groundwork.delays)
        prepared, verdicts = _prepared(preprocessing, self._clean), groundwork.verdicts
        system, variants, starts = groundwork.realisation(prepared)
        variance = min(self._process_attempt.training_error, 1.0) ** 2
        observed = _observed(prepared, is_stable=groundwork.growth == 1)
        rest = preprocessing.held(preprocessing.rest_input)
        member = Member.of(
            system, observed, starts[: len(observed)], variance, rest, self._work_left
        )
        model = self._unscored(preprocessing, (member,), (self._process_attempt,))
        spreads = preprocessing.outputs.scale * list(map(findings.offset_spread, verdicts))
        model = _with_report(model, offset_spread=spreads)
        errors = self._errors(model)
        own = _mean_squares(errors, self._left_out)
        squares = np.array(list(map(findings.expected_square, verdicts, own)))
        said = list(findings.process_warnings(groundwork, preprocessing))
        process = findings.responses(groundwork, preprocessing, self._data.sample_time or 1.0)
        model = self._scored(model, squares, self._left_out, said)
        return _with_report(model, process=tuple(process), variants=variants), errors

    def _finished(self, chosen: list[Candidate]) -> FittedModel:
        assert self._search
        split, preprocessing, is_stable = (
            self._search.split,
            self._preprocessing,
            self._groundwork.growth == 1,
        )
        rest = preprocessing.held(preprocessing.rest_input)
        observed = _observed(
            split.records if is_stable else _prepared(preprocessing, self._clean),
            is_stable=is_stable,
        )
        members = finished_members(
            chosen,
            split,
            observed,
            self._sums,
            rest,
            self._choices.members,
            self._work_left,
            self._policy,
            self._workers,
        )
        model = self._unscored(preprocessing, members, tuple(each.attempt for each in chosen))
        errors, left_out = self._errors(model), [each.copy() for each in self._left_out]
        for marks, own, record in zip(left_out, errors, self._groundwork.records, strict=True):
            # What only the process model could not explain is no glitch.
            for k in np.flatnonzero(marks.any(axis=0)):
                marks[:, k] &= glitches(own[:, k], record.y[:, k]) | ~np.isfinite(own[:, k])
        squares = _mean_squares(errors, left_out)
        if not self._groundwork.excitation.feedback.any():  # else validation was of predictions
            missing = np.vstack([np.isnan(e.y) for fold in split.folds(0) for e in fold.validation])
            held_back = np.zeros(missing.shape)
            held_back[~missing] = ensemble_errors(chosen)
            squares = np.fmax(squares, _mean_squares([held_back], [missing]))
        said = []
        if model.is_linear:
            records = _observed(_prepared(preprocessing, self._clean), is_stable=is_stable)
            share, noises = (
                count_samples(records) / split.n_samples,
                self._groundwork.plant().noises,
            )
            variants = linear_variants(members[0], records, share, noises, self._policy)
            model = _with_report(model, variants=variants)
            shares = np.sqrt(squares) * (not self._choices.structure)
            said = list(findings.linear_warnings(self._groundwork, model, shares))
        return self._scored(model, squares, left_out, said)

    def _with_delays(self, used: Array) -> Preprocessing:
        preprocessing, records = self._data.preprocessing, self._data.records
        delays = np.zeros_like(preprocessing.delays)
        delays[preprocessing.used] = used
        rests = self._data.n_added or all(
            each.fit.model.rests for each in self._groundwork.verdicts
        )
        first = records[0].u[0]
        rest = (
            first
            if self._data.n_added
            else np.where(rests & ~preprocessing.reaches_zero, first, preprocessing.rest_input)
        )
        return dataclasses.replace(preprocessing, delays=delays, rest_input=rest.copy())

    def _unscored(
        self, preprocessing: Preprocessing, members: tuple[Member, ...], chosen: tuple[Attempt, ...]
    ) -> FittedModel:
        data, n_outputs = self._data, len(preprocessing.outputs.names)
        n_added = data.n_added * len(data.records)
        n_missing = sum(int(np.isnan(each.y).sum()) for each in data.records) - n_added * n_outputs
        counts = count_samples(data.records) - n_added, len(data.records), n_missing
        report = Report(chosen, chosen, math.inf, math.inf, *counts, "", np.full(n_outputs, np.inf))
        return FittedModel(preprocessing, members, data.flat_output, data.sample_time, report, None)

    def _errors(self, model: FittedModel) -> list[Array]:
        """Return the standardised errors of each record's free run from its first few outputs."""
        found, scale = [], model.preprocessing.outputs.scale
        for (u, y), whole in zip(self._clean, self._data.records, strict=True):
            found.append(np.where(np.isnan(whole.y), np.nan, np.inf))
            measured = np.flatnonzero(np.isfinite(y).any(axis=1))
            if self._groundwork.growth == 1 and len(measured):
                count = max(_START_SAMPLES, 2 * max(each.system.n_states for each in model.members))
                usable = measured[measured >= min(model.preprocessing.delays.max(), measured[-1])]
                first = usable[min(count, len(usable) // 2)]
                with contextlib.suppress(DivergenceError):
                    found[-1] = (whole.y - model._outputs(Record(u, y[:first]), warn=False)) / scale
                    found[-1][:first] = np.nan
        return found

    def _scored(
        self, model: FittedModel, squares: Array, left_out: list[Array], said: list[str]
    ) -> FittedModel:
        """Return the model with its expected error and the findings."""
        groundwork, preprocessing = self._groundwork, model.preprocessing
        places = [
            (number, sample - self._data.n_added, output)
            for number, marks in enumerate(left_out)
            for sample, output in np.argwhere(marks)
        ]
        expected = np.sqrt(squares) * preprocessing.outputs.scale
        said = [*self._data.notes, *findings.experiment_warnings(groundwork, preprocessing), *said]
        is_unstable = groundwork.growth > 1 and not groundwork.is_cut_short
        said += findings.error_warnings(expected, preprocessing, is_unstable=is_unstable)
        names = np.array(preprocessing.inputs.names)[preprocessing.used]
        return _with_report(
            model,
            held_back_error=math.sqrt(np.mean(squares)),
            expected_error=expected,
            drifts=any(map(findings.drifts, groundwork.verdicts)),
            feedback=tuple(names[groundwork.excitation.feedback].tolist()),
            glitches=np.array(places, np.int64).reshape(-1, 3),
            warnings=tuple(said),
        )


def _with_report(model: FittedModel, **changes: Any) -> FittedModel:
    return dataclasses.replace(model, report=dataclasses.replace(model.report, **changes))


def _prepared(preprocessing: Preprocessing, records: Sequence[Record]) -> list[Record]:
    return [each for each in map(preprocessing.prepare, records) if np.isfinite(each.y).any()]


def _observed(records: Sequence[Record], *, is_stable: bool) -> list[Record]:
    """Return the leading samples, which train an observer."""
    ends = np.cumsum([len(each.u) for each in records])
    count = int(np.searchsorted(ends, LONG.observer_samples)) + 1 if is_stable else 1
    return [each.part(0, LONG.observer_samples) for each in records[:count]]


def _mean_squares(errors: Sequence[Array], left_out: Sequence[Array]) -> Array:
    squares = np.where(np.vstack(left_out), np.nan, np.square(np.vstack(errors)))
    return np.nansum(squares, axis=0) / (~np.isnan(squares)).sum(axis=0).clip(1)


def _judged(errors: Sequence[Record], noises: Sequence[Noise]) -> Array:
    """Return the errors that stand in for these records' outputs, as a candidate's are laid out."""
    values = np.vstack([each.y for each in errors])
    missing, bounds = np.isnan(values), np.cumsum([0, *(len(each.y) for each in errors)])
    values = np.where(missing, 0.0, values.clip(-1e100, 1e100))
    return (NoiseFilter(noises, missing, bounds).apply(values) if noises else values)[~missing]
