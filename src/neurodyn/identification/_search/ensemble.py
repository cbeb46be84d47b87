"""Choosing the candidates whose mean makes the model, and turning their fits into its members."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._parallel import Workers
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.records import Record
from neurodyn.identification._data.splits import Split
from neurodyn.identification._fitting.simulator import Fit
from neurodyn.identification._runtime.member import Member
from neurodyn.identification._search.policy import Policy
from neurodyn.identification._search.trainer import Candidate
from neurodyn.identification._structures.structure import Structure


def choose_ensemble(
    candidates: Sequence[Candidate], members: int | None, policy: Policy
) -> list[Candidate]:
    """Return the first candidate, and those that lower the validation error of the mean most.

    A candidate brings a member for each fold.
    """
    best, chosen = candidates[0], [candidates[0]]
    others = [each for each in candidates[1:] if each.error < policy.close_ratio * best.error]
    most = policy.most_candidates if members is None else -(-members // len(best.fits))

    def merit(candidate: Candidate) -> float:
        # A new lineage is welcome if it does no harm: beyond the data, its errors will be its own.
        is_new = all(candidate.lineage != each.lineage for each in chosen)
        gain = 1 - ensemble_error([*chosen, candidate]) / ensemble_error(chosen)
        return gain + (policy.noticeable if is_new else -policy.noticeable)

    while others and len(chosen) < most:
        merits = [merit(each) for each in others]
        if members is None and not max(merits) > 0:
            break
        chosen.append(others.pop(int(np.argmax(merits))))
    return chosen


def ensemble_error(candidates: Sequence[Candidate]) -> float:
    """Return the root mean square validation error of the candidates' mean."""
    return float(np.sqrt(np.mean(np.mean([each.errors for each in candidates], axis=0) ** 2)))


class FinishJob(NamedTuple):
    """What a worker needs to turn a fit into a member.

    `segments` match the fit's leading starts, and so do `observed`, which train the observer.
    """

    structure: Structure
    fit: Fit
    segments: Sequence[Record]
    observed: Sequence[Record]
    error_variance: float
    rest_input: Array

    def run(self) -> Member:
        """Return the member."""
        system, starts = self.structure.finish(self.fit, self.segments)
        starts = starts[: len(self.observed)]
        return Member.of(system, self.observed, starts, self.error_variance, self.rest_input)


def finished_members(
    candidates: Sequence[Candidate],
    split: Split,
    rest_input: Array,
    most: int | None,
    policy: Policy,
    workers: Workers,
) -> tuple[Member, ...]:
    """Return a member for each of the first `most` fits, less any outliers."""
    segments = split.leading(min(candidates[0].n_samples, policy.whitening_samples))
    observed = split.leading(min(candidates[0].n_samples, policy.observer_samples))
    if split.is_unstable:  # its segments are too short to show whether an observer is stable
        observed = [split.records[0].part(0, policy.observer_samples)]
    jobs = [
        FinishJob(each.structure, fit, segments, observed, each.error**2, rest_input)
        for each in candidates
        for fit in each.fits
    ]
    return without_outliers(list(workers.map(FinishJob.run, jobs[:most])), segments[0].u, policy)


def without_outliers(members: Sequence[Member], u: Array, policy: Policy) -> tuple[Member, ...]:
    """Leave out the members that part from the rest on new and stronger inputs, made from `u`.

    Many members come of a short record, which leaves them more room to go wrong. They also give a
    surer median, so they are probed harder and judged more strictly.
    """
    probes, distance = [u[::-1]], policy.outlier_distance
    if len(members) >= policy.many_members:
        probes += [_shuffled_phases(u, seed) for seed in range(policy.extra_probes_of_many)]
        distance = policy.outlier_distance_of_many
    probes, runs = [policy.probe_gain * each for each in probes], {}
    for each in members:
        with contextlib.suppress(DivergenceError):
            runs[each] = np.vstack([each.system.run(v, each.rest_state).outputs for v in probes])
    if not runs:
        return tuple(members)
    outputs = np.array(list(runs.values()))
    distances = np.sqrt(np.mean((outputs - np.median(outputs, axis=0)) ** 2, axis=(1, 2)))
    return tuple(itertools.compress(runs, distances <= distance * np.median(distances) + 1e-12))


def _shuffled_phases(u: Array, seed: int) -> Array:
    """Return another signal with the spectra and cross-spectra of `u`."""
    spectrum = np.fft.rfft(u, axis=0)
    spectrum[1:] *= np.exp(2j * np.pi * np.random.default_rng(seed).random((len(spectrum) - 1, 1)))
    return np.fft.irfft(spectrum, len(u), axis=0)
