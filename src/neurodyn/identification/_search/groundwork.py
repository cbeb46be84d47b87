"""The process models of all the outputs, and what they settle for the rest of the search."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._parallel import Workers
from neurodyn.identification._data.delays import estimate_delays
from neurodyn.identification._data.inspection import Excitation, lone_spikes
from neurodyn.identification._data.records import Record, cut
from neurodyn.identification._data.splits import without_gaps
from neurodyn.identification._fitting.optimisers import estimate_starts
from neurodyn.identification._fitting.prediction_error import Problem
from neurodyn.identification._report import VARIANT_STEP
from neurodyn.identification._search.ladder import FEWEST_MOVES, Rules, Verdict, best_process
from neurodyn.identification._search.trainer import Plant
from neurodyn.identification._structures.process import OutputModel, Transfer, as_state_space
from neurodyn.identification._structures.state_space import StateSpace
from neurodyn.networks import simulate

_LONGEST_DELAY = 2000
_EXPLAINED = 0.7  # the largest error, as a share of the spread, of a model that says anything
MANY_MOVES = 20  # between two levels, from which the output's many levels can show a nonlinearity
_UNSTABLE_GROWTH, _SHORTEST_PIECE, _MOST_PIECES = 100.0, 24, 256
_SCALING_SAMPLES = 2**17
_SETTLING = 3.0  # time constants
_CLEAR = 2.0  # standard errors


class Realisation(NamedTuple):
    """The process models as one system, with what is needed to make a member of it."""

    system: StateSpace
    variants: tuple[StateSpace, ...]
    starts: Array


class Groundwork:
    """Fits a process model to each output of standardised records that have no delays yet.

    Parameters
    ----------
    records, measured : sequence of Record
        Without and with the wildest values of the outputs.
    delays : array of int, optional
        Those that the user has given.

    Attributes
    ----------
    excitation : Excitation
    verdicts : list of Verdict
    is_cut_short : bool
        Whether the deadline ended the search for them.
    """

    def __init__(
        self,
        records: Sequence[Record],
        measured: Sequence[Record],
        delays: Array | None,
        rules: Rules,
        workers: Workers,
    ) -> None:
        self.excitation, self._given = Excitation.of(records), delays
        u, y = (np.vstack(each) for each in zip(*records, strict=True))
        self._bounds = np.cumsum([0, *(len(each.u) for each in records)])
        # A lone step or pulse can be timed however late it answers; more moves can be confused.
        thirds = np.where(self.excitation.n_moves < FEWEST_MOVES, 2, 1)
        reach = np.diff(self._bounds).max() * thirds // 3
        limits = np.column_stack([np.zeros(len(reach)), np.minimum(reach, _LONGEST_DELAY)])
        if delays is not None:  # a lag takes a sample of its own to act
            limits = np.column_stack([np.maximum(delays - 1.0, 0.0), delays])
        rules = rules._replace(is_stepped=bool(self.excitation.is_stepped.all()))
        is_restless = (u[1] != u[0]) & ~self.excitation.is_stepped & (rules.rests is None)
        restless: tuple[int, ...] = tuple(np.flatnonzero(is_restless).tolist())
        if self.excitation.n_moves.max() == 1:  # a sharp mode could pass a glitch off as a response
            y = np.where(lone_spikes(u, y), np.nan, y)
        inputs, whole = np.ascontiguousarray((u - u[0]).T), np.vstack([e.y for e in measured])

        def verdicts(feedback: Array) -> list[Verdict]:
            shared = self._bounds, u[0], limits, feedback, restless
            pairs = zip(y.T.copy(), whole.T.copy(), strict=True)
            jobs = [(Problem(inputs, own, *shared), every, rules) for own, every in pairs]
            return list(workers.map(_verdict, jobs))

        self.verdicts = verdicts(feedback := self.excitation.feedback)
        is_doubtful = self.growth == 1 and any(each.lacks_dynamics for each in self.verdicts)
        if feedback.any() and is_doubtful and not rules.is_late:
            # An output that is logged a little early, or smoothed, foretells the input too. Then
            # the errors are no disturbance, and feedthrough takes most of them away.
            others = verdicts(none := np.zeros_like(feedback))
            errors = [sum(e.fit.error for e in each) for each in (others, self.verdicts)]
            if errors[0] < errors[1] / 2:
                self.verdicts, self.excitation = others, self.excitation._replace(feedback=none)
        self._inputs, self.is_cut_short = [each.u for each in records], rules.is_late

    @property
    def is_enough(self) -> bool:
        """Whether no other model can do better, or none could be validated."""
        lacks = (
            e.lacks_dynamics or (e.lacks_nonlinearity and self.may_bend) for e in self.verdicts
        )
        is_right = self.explains and not any(lacks)
        return is_right or self.excitation.n_moves.max() < FEWEST_MOVES

    @property
    def explains(self) -> bool:
        """Whether each model has found a fair part of its output."""
        closed = self.excitation.feedback.any()
        errors = [math.sqrt(e.fit.variance) if closed else e.fit.error for e in self.verdicts]
        return max(errors) < _EXPLAINED

    @property
    def may_bend(self) -> bool:
        """Whether the inputs could show a nonlinearity: a few steps between two levels cannot."""
        excitation = self.excitation
        return bool((~excitation.has_two_levels | (excitation.n_moves >= MANY_MOVES)).any())

    @property
    def growth(self) -> float:
        """The factor by which the quickest unstable mode grows in a sample, or 1."""
        return max([1.0, *(abs(p) for each in self.verdicts for p in each.fit.model.unstable)])

    @property
    def memory(self) -> float:
        """The longest time constant."""
        rates = [abs(p) for each in self.models for e in each.transfers for p in e.poles]
        return self.explains / min(rates, default=math.inf)

    def as_outputs(self, signals: Sequence[Array]) -> list[Array]:
        """Return one array for each record, from a signal of all the samples for each output."""
        return np.split(np.column_stack(signals), self._bounds[1:-1])

    @functools.cached_property
    def records(self) -> list[Record]:
        """The records with the glitches left out."""
        return list(
            map(Record, self._inputs, self.as_outputs([e.fit.problem.y for e in self.verdicts]))
        )

    @functools.cached_property
    def models(self) -> list[OutputModel]:
        """That of each output."""
        return [each.fit.as_output_model() for each in self.verdicts]

    @functools.cached_property
    def delays(self) -> Array:
        """The shortest dead time from each input to any output, rounded up."""
        if self._given is not None:
            return self._given
        acts = np.array([[e.n_terms > 0 for e in each.transfers] for each in self.models])
        return np.where(acts, self._whole_delays, self._whole_delays.max(axis=0)).min(axis=0)

    @property
    def _whole_delays(self) -> Array:
        return np.ceil([[e.delay for e in each.transfers] for each in self.models]).astype(np.int64)

    @functools.cached_property
    def n_states(self) -> int:
        """Those of the `realisation`, where a dead time beyond `delays` takes one a sample."""
        lines = np.maximum(self._whole_delays - self.delays, 0).ravel()
        pairs = zip((e for each in self.models for e in each.transfers), lines, strict=True)
        return max(1, sum(each.order + int(line) for each, line in pairs if each.n_terms))

    @property
    def realisation_work(self) -> float:
        """The nominal seconds that it takes to find the starts of so many states."""
        return 2e-10 * self.n_states**3 * min(int(self._bounds[-1]), _SCALING_SAMPLES)

    def search_delays(self) -> Array:
        """Return the dead times for other models. One that is too short only costs them states."""
        if self._given is not None:
            return self._given
        longest = max(len(each.u) for each in self.records)
        # Short experiments would hide a dead time from the others.
        onsets = estimate_delays([without_gaps(e) for e in self.records if 4 * len(e.u) >= longest])
        if self.explains:
            onsets = np.where(
                (onsets < 0) | (onsets > self.delays + 2), self.delays * 4 // 5, onsets
            )
        return np.maximum(onsets, self.excitation.feedback)

    def pieces(self, records: Sequence[Record]) -> list[Record]:
        """Return the records, cut so short that an unstable mode cannot grow far in one piece."""
        if self.growth == 1:
            return list(records)
        length = max(int(math.log(_UNSTABLE_GROWTH, self.growth)), _SHORTEST_PIECE)
        pieces = [piece for each in records for piece in cut(each, length)]
        return [each for each in pieces if np.isfinite(each.y).any()][:_MOST_PIECES]

    def realisation(self, prepared: Sequence[Record]) -> Realisation:
        """Return the system for records with these `delays`. Its states have unit size on them."""
        wholes, models = np.maximum(self._whole_delays, self.delays), self.models
        pieces = self.pieces(
            [each.part(0, _SCALING_SAMPLES // len(prepared) + 256) for each in prepared]
        )
        system = as_state_space(models, self.delays, wholes)
        # A state may be of any size as yet, so it is first scaled by its effect on the outputs.
        effects, rows = np.zeros(system.n_states), system.M[system.n_states :, : system.n_states]
        for _ in range(min(max(len(each.u) for each in pieces), 256)):
            effects, rows = np.fmax(effects, np.abs(rows).max(axis=0)), rows @ system.A
        sizes, centre = 1 / np.where(effects > 0, effects, 1.0), np.zeros(system.n_states)
        fit = system.in_basis(np.diag(sizes), centre).as_fit(np.zeros((len(pieces), len(sizes))))
        variance = float(np.mean([each.fit.error**2 for each in self.verdicts]))
        starts = sizes * estimate_starts(fit, pieces, min(variance, 1.0) / 10).starts
        runs = [
            simulate(*system.lowered, e.u, x, record=True).states
            for e, x in zip(pieces, starts, strict=True)
        ]
        states = np.concatenate([np.asarray(each) for each in runs])
        sizes, centre = np.fmax(states.std(axis=0), 1e-3 * sizes), states.mean(axis=0)
        variants = [
            as_state_space([*models[:k], moved, *models[k + 1 :]], self.delays, wholes)
            for k, verdict in enumerate(self.verdicts)
            for moved in verdict.uncertainty.variants(VARIANT_STEP)
        ]
        system, *variants = (each.in_basis(np.diag(sizes), centre) for each in [system, *variants])
        return Realisation(system, tuple(variants), (starts - centre) / sizes)

    def plant(self) -> Plant:
        """Return what the other models are to take from these."""
        is_closed = bool(self.excitation.feedback.any())
        # Where the process model misses a nonlinearity, its noise model describes that instead.
        is_noise = is_closed or not any(each.lacks_nonlinearity for each in self.verdicts)
        noises = tuple(each.noise for each in self.verdicts)
        noises = noises if is_noise and any(each.ar for each in noises) else ()
        count = self.explains * sum(
            any(each.fit.model.transfers[index].integrates for index in _ramping(each))
            for each in self.verdicts
        )
        return Plant(noises, is_closed, self.growth == 1, count)


def _ramping(verdict: Verdict) -> Iterator[int]:
    """Yield the inputs under which the output clearly goes on rising or falling for a whole record.

    A rough model may use an integrator only to follow a trend, and its slope is then in doubt.
    """
    models = [verdict.fit.as_output_model(), *verdict.uncertainty.variants(VARIANT_STEP)]
    for index, transfer in enumerate(models[0].transfers):
        rate = 0.0 if transfer.integrates else min(map(abs, transfer.poles), default=math.inf)
        if rate * verdict.fit.problem.length < _SETTLING:
            slope, *moved = (_slope(each.transfers[index], each.terms[index]) for each in models)
            if abs(slope) > _CLEAR * np.linalg.norm(np.subtract(moved, slope)) / VARIANT_STEP:
                yield index


def _slope(transfer: Transfer, terms: Array) -> float:
    """Return how fast a step response rises once all but its slowest mode have settled."""
    return transfer.gain(terms) * (1.0 if transfer.integrates else min(map(abs, transfer.poles)))


def _verdict(job: tuple[Problem, Array, Rules]) -> Verdict:
    return best_process(*job)
