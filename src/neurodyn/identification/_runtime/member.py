"""One member of a fitted model: its dynamics, its state at rest, and its observer."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from neurodyn._checks import Array, as_finite, as_real
from neurodyn.identification._data.records import Record, cut
from neurodyn.identification._fitting.objective import Objective
from neurodyn.identification._fitting.optimisers import descend, estimate_starts
from neurodyn.identification._runtime import observer
from neurodyn.identification._runtime.equilibria import equilibrium
from neurodyn.identification._runtime.system import Runner, System

# In standard deviations of the one-step error, within the first samples after the dead time.
_SURPRISE = 4.5
_START_ITERATIONS = 25
_DENIAL = 3.0  # times the usual error
_EARLY_SAMPLES = 256
_MOST_GAIN_ENTRIES = 2**19
_SLIGHT = 0.01
_TRIALS, _TRIAL_SAMPLES = 8, 128


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """A system, with all that is needed to start it and to correct it.

    Attributes
    ----------
    system : System
        Its state has about zero mean and unit size on the training data.
    rest_state : array
    observer_gain : array
        From the last prediction error to the states of the system and of the disturbances.
    disturbance_poles : array
    error_variance : float
        The mean square error to expect of a simulation.
    innovation_variance : array, optional
        That of each output's one-step prediction. Without it the gain is always constant.
    """

    system: System
    rest_state: Array
    observer_gain: Array
    disturbance_poles: Array
    error_variance: float
    innovation_variance: Array | None = None

    def __post_init__(self) -> None:
        n, outputs, count = self.system.n_states, self.system.n_outputs, len(self.disturbance_poles)
        shapes = {
            "rest_state": (n,),
            "observer_gain": (n + count * outputs, outputs),
            "disturbance_poles": (count,),
        }
        if self.innovation_variance is not None:
            shapes["innovation_variance"] = (outputs,)
        for name, shape in shapes.items():
            if as_finite(getattr(self, name), name, real=True).shape != shape:
                raise ValueError(f"{name} must have shape {shape} to fit the system.")
        as_real(self.error_variance, "error_variance", at_least=0)

    @classmethod
    def of(
        cls,
        system: System,
        segments: Sequence[Record],
        starts: Array,
        error_variance: float,
        rest_input: Array,
    ) -> Self:
        """Find the state at rest, and train the observer on `segments`, which have `starts`."""
        # A mode slower than the record may as well be an integrator, which rests where it began.
        slowest = 2 / max(len(each.u) for each in segments)
        rest = equilibrium(system, rest_input, starts[0], slowest=slowest)
        gain, noise = observer.design(system, segments, starts, error_variance)
        poles = np.array(observer.DISTURBANCE_POLES)
        member = cls(
            system, starts[0] if rest is None else rest, gain, poles, error_variance, noise
        )
        if system.is_linear:
            return member
        # A reset rests on the tangent at the mean state, so a network has to show that it helps.
        constant = dataclasses.replace(member, innovation_variance=None)
        pieces = [piece for each in segments for piece in cut(each, _TRIAL_SAMPLES)]
        pieces = pieces[:: math.ceil(len(pieces) / _TRIALS)]
        return min(constant, member, key=lambda each: each._error_from_rest(pieces))

    @np.errstate(over="ignore")
    def _error_from_rest(self, records: Sequence[Record]) -> float:
        """Return the sum of the squared one-step errors, but for those at the very start."""
        predictor, skip = Predictor([self], 0), _TRIAL_SAMPLES // 8
        errors = [(predictor.run(u, y, 1)[0] - y)[skip:][~np.isnan(y[skip:])] for u, y in records]
        return float(np.nan_to_num(np.sum(np.concatenate(errors) ** 2), nan=np.inf))

    def variant(self, system: System, rest_input: Array) -> Self | None:
        """Return the member with a slightly different system, and a state at rest to match.

        None means that the change is not slight: it trades against the state, as the offset of an
        integrator does, and says nothing of a run.
        """
        before, after = (e.tangent(self.rest_state, rest_input)[0] for e in (self.system, system))
        if not np.abs(after - before).max() < _SLIGHT:
            return None
        own, other = (equilibrium(e, rest_input, self.rest_state) for e in (self.system, system))
        shift = 0.0 if own is None or other is None else other - own
        return dataclasses.replace(self, system=system, rest_state=self.rest_state + shift)

    def start(self, record: Record) -> Array:
        """Return the state that best explains a short record, or else the state at rest."""
        if not np.isfinite(record.y).any():
            return self.rest_state
        n = self.system.n_states
        if not self.system.is_linear and len(free := self._fading_states) < n:
            # A few samples tell a running sum, such as a charge, only as well as the model is
            # right. So it stays where the training records began, unless they clearly deny that.
            start = np.where(np.isin(np.arange(n), free), 0.0, self.rest_state)
            prior = self.error_variance / np.isfinite(record.y).sum()
            held = Objective(
                self.system.as_fit(start[None]), [record], decay=None, start_decay=prior, free=free
            )
            point = descend(held, _START_ITERATIONS, 1e-3, patience=2)[0]
            if point.mean_square < _DENIAL**2 * self.error_variance:
                return held.fit_at(point.unknowns).starts[0]
        mean = self.system.as_fit(np.zeros((1, n)))
        return estimate_starts(mean, [record], self.error_variance).starts[0]

    @property
    def _fading_states(self) -> Array:
        """All but those that only add up an input."""
        n = self.system.n_states
        slopes = self.system.tangent(self.rest_state, np.zeros(self.system.n_inputs))[1]
        return np.flatnonzero((slopes[:n, :n] != np.eye(n)).any(axis=1))

    def state_after(self, record: Record) -> Array:
        """Return the state at the end of a short record."""
        return self.system.run(record.u, self.start(record)).final_state


class Predictor:
    """The members' observers side by side. It keeps nothing of a record between calls."""

    def __init__(self, members: Sequence[Member], dead_time: int) -> None:
        self._members, self._dead_time = members, dead_time
        self._systems = [each.system.with_disturbances(each.disturbance_poles) for each in members]
        self._starts = [each.rest_state for each in members]
        self._steady = self._runner([each.observer_gain[None] for each in members])
        self._noises = [e.innovation_variance for e in members if e.innovation_variance is not None]
        entries = max(each.observer_gain.size for each in members)
        self._n_early = min(dead_time + _EARLY_SAMPLES, _MOST_GAIN_ENTRIES // entries)
        self._after_reset = functools.lru_cache(maxsize=4)(self._with_reset)

    @np.errstate(invalid="ignore", over="ignore")
    def run(self, u: Array, y: Array, horizon: int) -> Array:
        """Return (members, samples, outputs); entry k has seen `y` up to ``k - horizon``."""
        runner, early = self._steady, slice(self._n_early)
        if self._noises:
            errors = y[early] - runner.run(self._starts, u[early], y[early]).mean(axis=0)
            surprises = (np.abs(errors) > _SURPRISE * np.sqrt(np.mean(self._noises, 0))).any(axis=1)
            if surprises.any():
                first = int(surprises.argmax())
                is_missing = np.isnan(y[first:][early])
                # Gains after the last measurement go unused, so forecasts of any length share them.
                last = np.flatnonzero(~is_missing.all(axis=1))[-1]
                gaps = tuple(np.flatnonzero(is_missing[: last + 1]).tolist())
                runner = self._after_reset(first, gaps)
        return runner.run(self._starts, u, y, horizon)

    def _with_reset(self, first: int, gaps: tuple[int, ...]) -> Runner:
        """Return observers whose covariance is reset at the sample `first`."""
        seen, gains = np.ones((self._n_early, self._systems[0].n_outputs), dtype=bool), []
        seen.flat[list(gaps)] = False
        for member, system in zip(self._members, self._systems, strict=True):
            steady, noise = member.observer_gain, member.innovation_variance
            later = steady[None]
            if noise is not None:
                later = observer.reset_gains(system, steady, noise, seen, self._dead_time - first)
            gains.append(np.vstack([np.tile(steady, (first, 1, 1)), later]))
        return self._runner(gains)

    def _runner(self, gains: Sequence[Array]) -> Runner:
        return self._systems[0].side_by_side(self._systems, gains)
