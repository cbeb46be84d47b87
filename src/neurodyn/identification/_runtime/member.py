"""One member of a fitted model: its dynamics, its state at rest, and its observer."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np

from neurodyn._checks import Array, as_finite, as_real
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.objective import Objective
from neurodyn.identification._fitting.optimisers import descend, estimate_starts
from neurodyn.identification._runtime import observer
from neurodyn.identification._runtime.equilibria import Tangent, equilibrium
from neurodyn.identification._runtime.filter import Filter, NoiseModel
from neurodyn.identification._runtime.system import Stepper, System
from neurodyn.identification._structures.state_space import StateSpace

_START_ITERATIONS = 25
_DENIAL = 3.0  # times the usual error
_SLIGHT = 0.01
_STILL = 1e-7  # a mode that moves by less in a sample is an integrator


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
    step_variance : array, optional
        That of the noise on each state, on each input's load, and on each disturbance.
    """

    system: System
    rest_state: Array
    observer_gain: Array
    disturbance_poles: Array
    error_variance: float
    innovation_variance: Array | None = None
    step_variance: Array | None = None

    def __post_init__(self) -> None:
        n, outputs, count = self.system.n_states, self.system.n_outputs, len(self.disturbance_poles)
        shapes = {
            "rest_state": (n,),
            "observer_gain": (n + count * outputs, outputs),
            "disturbance_poles": (count,),
        }
        if self.innovation_variance is not None:
            shapes["innovation_variance"] = (outputs,)
        if self.step_variance is not None:
            shapes["step_variance"] = (n + self.system.n_inputs + count * outputs,)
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
        work: float = np.inf,
    ) -> Self:
        """Find the state at rest, and train the observer on `segments`, which have `starts`."""
        # A mode slower than the record may as well be an integrator, which rests where it began.
        slowest = 2 / max(len(each.u) for each in segments)
        rest = equilibrium(system, rest_input, starts[0], slowest=slowest)
        gain, poles, noise, steps = observer.design(system, segments, starts, error_variance, work)
        rest = starts[0] if rest is None else rest
        return cls(system, rest, gain, poles, error_variance, noise, steps)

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

    def resting_at(self, u: Array) -> Self:
        """Return the member at rest under another input. An integrator stays where it was."""
        rest = equilibrium(self.system, u, self.rest_state, slowest=_STILL)
        if rest is None:
            raise ValueError("The model has no equilibrium for u_before; give y_init instead.")
        return dataclasses.replace(self, rest_state=rest)

    def offset(self, record: Record, spread: Array) -> Array:
        """Return the likeliest offset of a short record's outputs, for a prior of this `spread`."""
        n = self.system.n_states
        system = cast(StateSpace, self.system).with_disturbances(np.ones(1))
        system.M[system.n_states :, n : system.n_states] *= spread
        mean = system.as_fit(np.zeros((1, system.n_states)))
        return spread * estimate_starts(mean, [record], self.error_variance).starts[0, n:]

    def start(self, record: Record) -> Array:
        """Return the state that best explains a short record, or else the state at rest."""
        if not np.isfinite(record.y).any():
            return self.rest_state
        n = self.system.n_states
        sums = Tangent.of(self.system, self.rest_state, np.zeros(self.system.n_inputs)).sums
        if sums.any() and not self.system.is_linear:
            # A few samples tell a running sum, such as a charge, only as well as the model is
            # right. So it stays where the training records began, unless they clearly deny that.
            start, free = self.rest_state * sums, np.flatnonzero(~sums)
            prior = self.error_variance / np.isfinite(record.y).sum()
            held = Objective(
                self.system.as_fit(start[None]), [record], decay=None, start_decay=prior, free=free
            )
            point = descend(held, _START_ITERATIONS, 1e-3, patience=2)[0]
            if point.mean_square < _DENIAL**2 * self.error_variance:
                return held.fit_at(point.unknowns).starts[0]
        mean = self.system.as_fit(np.zeros((1, n)))
        return estimate_starts(mean, [record], self.error_variance).starts[0]

    def state_after(self, record: Record) -> Array:
        """Return the state at the end of a short record."""
        return self.system.run(record.u, self.start(record)).final_state

    def noise_model(self, settling_samples: float | None = None) -> NoiseModel:
        """Return what its filter assumes; see `observer.settling_in`."""
        noise = self.innovation_variance
        if noise is None:
            noise = np.full(self.system.n_outputs, self.error_variance + observer.LEAST_VARIANCE)
        model = NoiseModel(self.observer_gain, self.disturbance_poles, noise, self.step_variance)
        if settling_samples is None:
            return model
        return observer.settling_in(settling_samples, self.system, model)

    @functools.cached_property
    def sensor_shares(self) -> Array:
        """How much of each output's one-step error is the noise of its sensor."""
        return observer.sensor_shares(self.system, self.noise_model())

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def side_by_side(members: Sequence[Member]) -> Stepper:
    """Return a new stepper of the members' systems."""
    return members[0].system.side_by_side([each.system for each in members])


def filter_of(
    members: Sequence[Member],
    preprocessing: Preprocessing | None,
    starts: Sequence[Array] | None = None,
    settling_samples: float | None = None,
    stepper: Stepper | None = None,
) -> Filter:
    """Return a new filter of the members, which by default start at rest."""
    models = [each.noise_model(settling_samples) for each in members]
    tracks = bool(settling_samples) or any(e.innovation_variance is not None for e in members)
    starts = starts or [each.rest_state for each in members]
    stepper = stepper or side_by_side(members)
    keeps = settling_samples is not None
    made = Filter(
        stepper, starts, models, preprocessing, tracks_covariance=tracks, keeps_speed=keeps
    )
    if settling_samples is None:
        made.tables.sensor_shares[:] = [each.sensor_shares for each in members]
    return made
