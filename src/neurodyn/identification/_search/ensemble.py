"""Choosing the candidates whose mean makes the model, and turning their fits into its members."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from neurodyn._checks import Array
from neurodyn._parallel import Workers
from neurodyn.identification._data.records import Record
from neurodyn.identification._data.splits import Split
from neurodyn.identification._fitting.noise import Noise
from neurodyn.identification._fitting.objective import Objective
from neurodyn.identification._fitting.simulator import Fit
from neurodyn.identification._report import VARIANT_STEP
from neurodyn.identification._runtime.member import Member
from neurodyn.identification._search.policy import Policy
from neurodyn.identification._search.trainer import Candidate, with_starts
from neurodyn.identification._structures.state_space import RunningSums, StateSpace
from neurodyn.identification._structures.structure import Structure

_BLOCKS = 16
_RIDGE = 1e-11  # a change of basis moves the parameters, and nothing else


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
        after, before = (np.linalg.norm(ensemble_errors(e)) for e in ([*chosen, candidate], chosen))
        gain = 1 - float(after / before)
        return gain + (policy.noticeable if is_new else -policy.noticeable)

    while others and len(chosen) < most:
        merits = [merit(each) for each in others]
        if members is None and not max(merits) > 0:
            break
        chosen.append(others.pop(int(np.argmax(merits))))
    return chosen


def ensemble_errors(candidates: Sequence[Candidate]) -> Array:
    """Return the validation errors of the candidates' mean."""
    return np.mean([each.errors for each in candidates], axis=0)


class FinishJob(NamedTuple):
    """What a worker needs to turn a fit into a member. `observed` are the heads of `runs`."""

    structure: Structure
    fit: Fit
    runs: Sequence[Record]
    observed: Sequence[Record]
    sums: RunningSums
    error_variance: float
    rest_input: Array
    work: float
    policy: Policy

    def run(self) -> Member:
        """Return the member."""
        fit = with_starts(self.fit, self.runs, self.error_variance, self.policy)
        system, starts = self.structure.finish(fit, self.runs)
        starts, observed, m = starts[: len(self.observed)], self.observed, len(self.rest_input)
        if len(self.sums.inputs):
            system = cast(StateSpace, system).with_sums(self.sums)
            starts = np.hstack([starts, [each.u[0, m:] for each in observed]])
            observed = [Record(each.u[:, :m].copy(), each.y) for each in observed]
        return Member.of(system, observed, starts, self.error_variance, self.rest_input, self.work)


def finished_members(
    candidates: Sequence[Candidate],
    split: Split,
    observed: Sequence[Record],
    sums: RunningSums,
    rest_input: Array,
    most: int | None,
    work: float,
    policy: Policy,
    workers: Workers,
) -> tuple[Member, ...]:
    """Return a member for each of the first `most` fits. Their observers share `work` seconds."""
    ends = np.cumsum([len(each.u) for each in split.records])
    runs = split.records[: int(np.searchsorted(ends, policy.whitening_samples)) + 1]
    runs = [each.part(0, policy.whitening_samples) for each in runs]
    fits = [(each, fit) for each in candidates for fit in each.without_starts().fits][:most]
    shared = rest_input, work / len(fits), policy
    jobs = [
        FinishJob(each.structure, fit, runs, observed, sums, min(each.error, 1.0) ** 2, *shared)
        for each, fit in fits
    ]
    return tuple(workers.map(FinishJob.run, jobs))


def linear_variants(
    member: Member, records: Sequence[Record], share: float, noises: Sequence[Noise], policy: Policy
) -> tuple[StateSpace, ...]:
    """Return the system with its parameters moved as the errors of each block would move them.

    Their squares sum to the sandwich covariance, which holds for errors of any colour. `records`
    are this `share` of those that trained it.
    """
    system, variance = cast(StateSpace, member.system), member.error_variance
    fit = with_starts(system.as_fit(np.zeros((0, system.n_states))), records, variance, policy)
    objective = Objective(fit, records, noises=noises)
    point = objective.evaluate(objective.initial)
    if not math.isfinite(point.value):
        return ()
    matrix, variants = objective.gauss_newton(point), []
    solve = matrix.solver(_RIDGE * (matrix.parameters.trace() + matrix.starts.max()))
    blocks = np.arange(len(point.errors))[:, None] * _BLOCKS // len(point.errors)
    for block in range(_BLOCKS):
        slope = objective.gradient(point, point._replace(errors=point.errors * (blocks == block)))
        move = VARIANT_STEP * math.sqrt(share) * solve(slope - matrix.gradient / _BLOCKS)
        variants.append(StateSpace.of(objective.fit_at(point.unknowns + move)))
    return tuple(variants)
