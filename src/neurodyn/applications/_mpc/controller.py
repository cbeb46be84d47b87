"""The public class: its settings, its state, and one sample."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_flag, as_numbers, as_real, check_finite
from neurodyn._memory import check_fits
from neurodyn._native.handles import handle
from neurodyn._native.jit import compiled, types
from neurodyn._native.vectors import padded, padded_zeros
from neurodyn._signals.labels import match_columns
from neurodyn._signals.shapes import as_signal
from neurodyn._state import atomic, copy_memory, exclusive, load_memory, memory_of
from neurodyn.applications._mpc import planner, tuning
from neurodyn.applications._mpc.margins import Margins, Tuning
from neurodyn.applications._replay import Replaying
from neurodyn.applications._screen import FROZEN, STUCK, Screen
from neurodyn.applications._settings import as_range, as_sample, as_vector, as_weight
from neurodyn.errors import warn_caller
from neurodyn.identification import FittedModel, Plant, as_plant_model
from neurodyn.online import Learner
from neurodyn.tracking import EmbeddedQP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ITERATIONS = 8
_UNKNOWN_NOISE = 20  # samples, in which no reading counts as wild
_LONGEST_HORIZON, _MOST_UNKNOWNS = 10_000, 2_000
_LONGEST_PREVIEW = 2 * _LONGEST_HORIZON
_PLAIN = float, np.ndarray  # which need no look for names
# A soft limit counts as kept to within this many deviations of the noise, and this share of scale.
_NOISE_ALLOWANCE, _SCALE_ALLOWANCE = 3.0, 2e-3


class Trajectory(NamedTuple):
    """Inputs and outputs at each sample, as (samples, channels): a plan, or a closed loop."""

    times: Array
    u: Array
    y: Array
    reference: Array
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    u_limits: Array
    y_limits: Array

    def plot(self) -> "Figure":
        """Draw the outputs with their references, and the inputs, between their limits."""
        from neurodyn.plots import trajectory_figure

        return trajectory_figure(self)


class MPC(Replaying):
    """Model predictive control: plan the inputs over a horizon, apply the first, and plan again.

    The plan minimises the sum over the horizon of ``eᵀ Q e + Δuᵀ R Δu``, where e is the outputs'
    error and Δu the inputs' move. The model's Kalman filter estimates the state and any lasting
    disturbance, so a model that is wrong leaves no steady error. A nonlinear model is linearised
    along the plan at each sample.

    Parameters
    ----------
    model : FittedModel, Linearization, (A, B, C, D) or a python-control system
        Matrices are in discrete time.
    horizon : int, optional
        In samples, beyond the dead time; by default 30, or more for a slow plant or input. Any is
        lengthened if the loop would not settle, bear a wrong model or brake in time, and shortened
        for a plant that is very unstable.
    u_min, u_max, du_max : float or array
        Hard limits on the inputs, and on their change in a sample.
    y_min, y_max : float or array
        Soft limits on the outputs, which come before the reference.
    Q, R : float, diagonal or matrix, optional
        In the user's units. By default the outputs count alike at their usual sizes, and a move
        costs as much as the error that it can mend within the horizon, or more if the loop needs
        that to bear twice the model's gain.
    u0 : float or array, optional
        All the inputs until now. By default the plant is taken to rest at its first outputs, but
        `du_max` counts from the model's own input at rest.
    measured_inputs : list of str or int
        Inputs that are measured and not manipulated, such as the weather.
    delay : int or array
        Samples of dead time on each input, beyond the model's own.
    sample_time : float, optional
        For a model in continuous time.
    settling_samples : float, optional
        How soon a disturbance is taken up; more is calmer. The default grows with the horizon and
        the dead time, and is then moved to give the loop its margins.
    adapt : bool
        Let a fitted model go on learning from the loop's samples.

    Examples
    --------
    >>> mpc, y = MPC(([0.9], [0.5], [1.0], 0), u_min=0, u_max=1, du_max=0.2), 0.0
    >>> for k in range(200):
    ...     u = mpc.step(y, 2.0)
    ...     y = 0.9 * y + 0.4 * u[0]  # the plant is weaker than its model
    >>> round(float(y), 3), u.round(3)
    (2.0, array([0.5]))
    """

    _STEPS_PER_CHECKPOINT = 256

    def __init__(
        self,
        model: Any,
        horizon: int | None = None,
        *,
        u_min: ArrayLike = -math.inf,
        u_max: ArrayLike = math.inf,
        du_max: ArrayLike = math.inf,
        y_min: ArrayLike = -math.inf,
        y_max: ArrayLike = math.inf,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        u0: ArrayLike | None = None,
        measured_inputs: Sequence[str | int] = (),
        delay: ArrayLike = 0,
        sample_time: float | None = None,
        settling_samples: float | None = None,
        adapt: bool = False,
    ) -> None:
        model = as_plant_model(model, sample_time)
        if horizon is not None:
            horizon = as_count(horizon, "horizon", at_most=_LONGEST_HORIZON)
        measured = _as_places(measured_inputs, model.input_names)
        self._measured, n_inputs = np.array(measured, np.int64), len(model.input_names)
        self._manipulated = np.setdiff1d(np.arange(n_inputs), self._measured)
        m, p = len(self._manipulated), len(model.output_names)
        (u_min, u_max), (y_min, y_max) = (
            as_range(u_min, u_max, "u", m),
            as_range(y_min, y_max, "y", p),
        )
        du_max = as_vector(du_max, "du_max", m, shared=True)
        if not (du_max > 0).all():
            raise ValueError(f"du_max must be above 0, but it is {du_max}.")
        if not (knows_start := u0 is not None):
            u0 = (
                model.preprocessing.rest_input if isinstance(model, FittedModel) else model.u
            ).copy()
            u0[self._manipulated] = u0[self._manipulated].clip(u_min, u_max)
        self._u0 = as_sample(u0, "u0", n_inputs, shared=True)
        delays = as_sample(delay, "delay", n_inputs, shared=True)
        if (delays % 1).any() or not 0 <= delays.min() <= delays.max() <= _LONGEST_HORIZON:
            raise ValueError(f"delay must be whole samples from 0 to {_LONGEST_HORIZON}: {delays}.")
        if settling_samples is not None:
            settling_samples = as_real(settling_samples, "settling_samples", at_least=1)
        self._settings: dict[str, Any] = {
            "model": model,
            "horizon": horizon,
            **{"u_min": u_min, "u_max": u_max, "du_max": du_max, "y_min": y_min, "y_max": y_max},
            "Q": None if Q is None else as_weight(Q, "Q", p, definite=False),
            "R": None if R is None else as_weight(R, "R", m, definite=False),
            "u0": self._u0 if knows_start else None,
            "measured_inputs": measured,
            "delay": delays.astype(np.int64),
            "sample_time": model.sample_time or sample_time,
            "settling_samples": settling_samples,
            "adapt": as_flag(adapt, "adapt"),
        }
        self._build(*self._tune())
        self._initial = self._checkpoint()
        self._last_checkpoint = None
        self._redo_log = []

    def _new_plant(self, model: Any, adapt: bool = False, settling: float | None = None) -> Plant:
        settings, scale = self._settings, np.ones(len(model.input_names))
        ranges = settings["u_max"] - settings["u_min"]
        scale[self._manipulated] = np.where(np.isfinite(ranges), ranges / 2, 1.0)
        own = model.preprocessing.delays if isinstance(model, FittedModel) else model.delays
        dead_time = int((own + settings["delay"])[self._manipulated].max())
        usual = settings["settling_samples"] or tuning.settling_samples(self._horizon, dead_time)
        return Plant(model, self._u0, settings["delay"], scale, settling or usual, adapt, usual)

    def _standardise(self, horizon: int) -> tuple[Plant, Any, Array, Array | None]:
        """Return the plant for this horizon, and its tangent and the weights in its scales."""
        self._horizon, settings = horizon, self._settings
        plant, Q, R = self._new_plant(settings["model"]), settings["Q"], settings["R"]
        sides, chosen = plant.preprocessing, np.eye(len(plant.u))[:, self._manipulated]
        inputs, outputs = sides.inputs.scale[self._manipulated], sides.outputs.scale
        Q = np.eye(len(outputs)) if Q is None else Q * np.outer(outputs, outputs)
        R = None if R is None else R * np.outer(inputs, inputs)
        return plant, plant.tangent().between(chosen, np.eye(len(outputs))), Q, R

    def _tune(self) -> tuple[Array, Array, Array]:
        """Set the horizon and plant, and return the weights of errors, moves and soft limits."""
        settings = self._settings
        ranges, rates = settings["u_max"] - settings["u_min"], settings["du_max"]
        swing = (np.where(np.isfinite(ranges), ranges, 0.0) / rates).max()
        _, system, Q, R = self._standardise(settings["horizon"] or tuning.HORIZON)
        least = settings["horizon"] or tuning.default_horizon(system, Q, swing)
        sound = tuning.sound_horizon(system, Q, R, least)
        plant, system, Q, R = self._standardise(horizon := sound or least)
        sides, R = plant.preprocessing, tuning.move_weight(system, Q, R, horizon)
        inputs, outputs = sides.inputs.scale[self._manipulated], sides.outputs.scale
        is_limited = bool(np.isfinite([ranges, rates]).any())
        found = Tuning(1.0, tuning.length_of(system, horizon, is_limited), plant.settling_samples)
        if sound:
            given = (settings[name] is not None for name in ("R", "settling_samples"))
            margins = Margins(plant, self._manipulated, Q, R, found)
            found = margins.best(swing, ranges / 2 / inputs, *given)
        else:
            warn_caller("No horizon steadies this model: it grows in a way that Q or u misses.")
        if found.factor > 1:
            R = found.factor * R
            horizon = tuning.sound_horizon(system, Q, R, max(found.horizon, horizon)) or horizon
        self._plant = self._new_plant(settings["model"], settings["adapt"], found.settling)
        # A surprise hastens the filter for a while, and so jolts the inputs. Noise that is not yet
        # known must not do so, and a gentle plan would be slow to undo it.
        is_fitted, early = (
            isinstance(settings["model"], FittedModel),
            _UNKNOWN_NOISE + sides.delays.max(),
        )
        self._unhurried = math.inf if found.factor > 1 else 0 if is_fitted else int(early)
        self._horizon, self._length = horizon, tuning.length_of(system, horizon, is_limited)
        self._Q, self._R = Q / np.outer(outputs, outputs), R / np.outer(inputs, inputs)
        size = np.trace(R + tuning.move_weight(system, Q, None, horizon))
        return Q / size, self._R / size, tuning.limit_weights(system, horizon)

    def _build(self, Q: Array, R: Array, penalties: Array) -> None:
        """Lay out the planner, and compile all that a step needs."""
        settings, plant, knots = self._settings, self._plant, tuning.knots_of(self._length)
        sides, stepper = plant.preprocessing, plant.filter.stepper
        m, p, members = len(self._manipulated), len(plant.y), stepper.n_members
        delays = sides.delays[self._manipulated]
        length, count = self._length + int(delays.max()) + 1, m * (len(knots) - 1)
        self._y_limits = np.array([settings["y_min"], settings["y_max"]])
        limits = sides.outputs.standardise(self._y_limits).T
        self._soft = np.flatnonzero(np.isfinite(limits).any(axis=1))
        samples = np.union1d(knots + delays.min(), knots[len(knots) // 2 :] + delays.max())
        checks = np.array([(k, i) for k in samples for i in self._soft], np.int64).reshape(-1, 2)
        if count + len(checks) > _MOST_UNKNOWNS:
            raise ValueError(
                f"The plan would have {count + len(checks)} unknowns, and MPC takes at most "
                f"{_MOST_UNKNOWNS}. Shorten the horizon, or limit fewer outputs."
            )
        entries = members * (stepper.n_states + p) * (stepper.n_states + m) + 2 * p * count
        check_fits(8.0 * length * entries, "This plan", "Shorten the horizon.")
        weights = penalties[(checks[:, 0] - delays.min()).clip(max=self._horizon), checks[:, 1]]
        n_rates = count * bool(np.isfinite(settings["du_max"]).any())
        self._qp = EmbeddedQP(count + len(checks), n_rates + len(checks), is_convex=True)
        sources = np.full(len(plant.u), -1)
        sources[self._manipulated] = np.arange(m)
        (sizes, axes), start = np.linalg.eigh(Q), plant.u[self._manipulated]
        self._planner = planner.Planner(
            program=self._qp.program,
            knots=knots,
            knot_at=np.searchsorted(knots[1:-1], np.arange(length), "right"),
            manipulated=self._manipulated,
            sources=sources[sides.used],
            limits=np.array([settings[name] for name in ("u_min", "u_max", "du_max")]),
            error_root=np.ascontiguousarray((axes * np.sqrt(sizes.clip(0))).T),
            move_weight=R,
            checks=checks,
            soft=np.ascontiguousarray(np.c_[limits[checks[:, 1]], np.sqrt(weights)]),
            reference=np.zeros((length, p)),
            inputs=np.tile(plant.u, (length, 1)),
            previous=start,
            plan=np.tile(start, (len(knots) - 1, 1)),
            outputs=np.full((length, p), np.nan),
            costs=np.zeros(2),
            start=np.zeros((len(knots) - 1, m)),
            drive=np.zeros((length, stepper.n_inputs)),
            paths=np.zeros((members, length, p)),
            slopes=stepper.new_slopes(length - 1),
            expected=np.zeros((members, p)),
            shares=np.zeros((length, p, members)),
            chained=padded_zeros((2 * stepper.n_states, count)),
            responses=padded_zeros((length * p, count + 1)),
            weighted=padded_zeros((length * p, count + 1)),
            gram=padded_zeros((padded(count + 1), count + 1)),
        )
        planner.set_structure(self._planner)
        self._held = handle(self._planner), plant.filter.held
        kinds = *(each.numba_type for each in self._held), types.boolean
        self._improve, self._review = (
            compiled(planner.improve, *kinds, types.boolean),
            compiled(planner.review, *kinds),
        )
        self._is_linear = all(each.system.is_linear for each in plant.members)
        self._priors, self._has_responses = plant.filter.tables.priors.copy(), False
        self._screen = Screen(p)
        self._screen.spread[:] = math.inf  # a far reading may be a runaway, unless it repeats
        self._violation, self._trouble = np.zeros(p), np.zeros(3, bool)

    def step(
        self,
        y: ArrayLike | None,
        reference: ArrayLike,
        *,
        measured_inputs: ArrayLike | None = None,
        applied: ArrayLike | None = None,
    ) -> Array:
        """Take the outputs measured now, and return the input to hold until the next sample.

        Parameters
        ----------
        y : array_like
            NaN or None is a missing measurement.
        reference : array_like
            A value for each output, or as a preview, a row for each sample from now on. The last
            row holds.
        measured_inputs : array_like, optional
            Their values now, or a preview likewise. By default the last ones hold.
        applied : array_like, optional
            What the plant got in the last sample, if that was not the input returned.

        Warns
        -----
        AccuracyWarning
            When the plan begins to break a soft limit, when no plan can be found, or when a sensor
            sticks. The input is within its hard limits all the same.
        """
        names = self._plant.preprocessing.outputs.names
        sample = (
            _as_outputs(y, names),
            _as_preview(reference, "reference", names),
            None if measured_inputs is None else self._as_measured(measured_inputs),
            None if applied is None else as_sample(applied, "applied", len(self._manipulated)),
        )
        return self._step_or_undo(sample)

    def _deliver(self, trouble: list[str]) -> Array:
        for message in trouble:
            warn_caller(message)
        return self._planner.plan[0].copy()

    def _as_measured(self, values: ArrayLike, most: int = _LONGEST_PREVIEW) -> Array:
        names = [self._settings["model"].input_names[k] for k in self._measured]
        if not names:
            raise ValueError("measured_inputs were not named when the controller was made.")
        return _as_preview(values, "measured_inputs", names, most)

    def _step(self, y: Array, reference: Array, measured: Any, applied: Any) -> list[str]:
        """Take a checked sample, and return what has newly gone wrong."""
        plant, tables = self._plant, self._planner
        if applied is not None:
            plant.u[self._manipulated] = tables.previous[:] = applied
        messages = plant.advance() if plant.is_waiting else []
        if measured is not None:
            plant.u[self._measured] = measured[0]
            tables.inputs[:, self._measured] = _held(measured, len(tables.inputs))
        elif len(self._measured):
            tables.inputs[:] = plant.u
        tables.reference[:] = _held(reference, len(tables.reference))
        if len(self._soft):
            tables.reference.clip(*self._y_limits, out=tables.reference)
        if plant.is_new and np.isfinite(y).all():
            self._take_over(y, knows_input=applied is not None or self._settings["u0"] is not None)
        count = plant.n_samples
        plant.filter.tables.priors[:] = 0.0 if 0 < count <= self._unhurried else self._priors
        verdict = self._screen.screen(y, y - plant.expect(), count > _UNKNOWN_NOISE)
        plant.correct(np.where(self._screen.is_faulty, math.nan, y) if verdict else y)
        if verdict & (FROZEN | STUCK) and not self._trouble[2]:
            messages.append("A sensor is stuck, so MPC goes by its model; see `ignored`.")
        self._trouble[2] = verdict & (FROZEN | STUCK)
        is_lost = not self._plan()
        plant.u[self._manipulated] = tables.previous[:] = tables.plan[0]
        if is_lost and not self._trouble[0]:
            messages.append("MPC found no plan, and keeps to its last. Has the plant run away?")
        self._trouble[0] = is_lost
        return messages + self._check_limits() if len(self._soft) else messages

    def _take_over(self, y: Array, *, knows_input: bool) -> None:
        """Take the plant to rest at its first outputs, and not to be on its way back from them."""
        plant, tables = self._plant, self._planner
        if not knows_input:
            held = plant.input_for(y, self._manipulated).clip(*tables.limits[:2])
            plant.u[self._manipulated] = held
            tables.plan[:] = tables.previous[:] = np.where(
                np.isinf(tables.limits[2]), held, tables.previous
            )
        plant.rest(y)

    def _plan(self) -> bool:
        """Improve the last plan, and tell whether that could be done."""
        for count in range(_MOST_ITERATIONS):
            status = self._improve(*self._held, count == 0, self._has_responses)
            if status == planner.BLOWN_UP:  # the model may bear a return to the first input
                plan, last = self._planner.plan, self._planner.plan.copy()
                plan[:] = self._u0[self._manipulated]
                if (status := self._improve(*self._held, False, False)) == planner.BLOWN_UP:
                    plan[:] = last
                    return False
            # Those of one fixed, linear model never change, and are most of a step's work.
            self._has_responses = (
                self._is_linear and len(self._plant.members) == 1 and not self._settings["adapt"]
            )
            if status == planner.NEEDS_PYTHON:
                try:
                    self._qp.finish()
                except ValueError:
                    return count > 0
            if self._review(*self._held, self._is_linear):
                break
        return True

    def _check_limits(self) -> list[str]:
        outputs, (low, high) = self._plant.preprocessing.outputs, self._y_limits
        path = self._planner.outputs
        excess = np.maximum(outputs.restore(path.max(0)) - high, low - outputs.restore(path.min(0)))
        allowed = _NOISE_ALLOWANCE * np.sqrt(self._plant.noise) + _SCALE_ALLOWANCE
        is_broken = excess > allowed * outputs.scale
        was_broken, self._violation[:] = self._trouble[1], np.where(is_broken, excess, 0.0)
        self._trouble[1] = is_broken.any()
        if was_broken or not self._trouble[1]:
            return []
        names = ", ".join(outputs.names[k] for k in np.flatnonzero(is_broken))
        return [f"MPC cannot keep {names} within the soft limits; `violation` tells by how much."]

    @exclusive
    def simulate(
        self,
        reference: ArrayLike,
        plant: Any = None,
        *,
        measured_inputs: ArrayLike | None = None,
        preview: bool = False,
    ) -> Trajectory:
        """Return the closed loop of a copy of this controller, which stays as it is.

        Parameters
        ----------
        reference : array_like, shape (samples,) or (samples, outputs)
        plant : model or callable, optional
            By default the controller's own model. Any other starts at rest, with the inputs `u0`.
            A function takes the input, and returns the outputs at the next sample.
        measured_inputs : array_like, optional
            Their value at each sample, of which the last holds. A model as the plant gets them too.
        preview : bool
            Let the controller see the reference and the measured inputs ahead.
        """
        twin, model = copy.copy(self), self._settings["model"]
        wanted = match_columns(reference, model.output_names, "reference", otherwise="select")
        wanted = as_signal(wanted, "reference", len(model.output_names))
        y, respond, ahead = None, plant, len(self._planner.outputs) if preview else 1
        loads = None
        if measured_inputs is not None:
            loads = self._as_measured(measured_inputs, len(wanted) + ahead)
        if not callable(plant) or hasattr(plant, "dt"):  # python-control's systems are callable
            respond = self._stand_in(plant, loads)
            y = respond(self._planner.previous)
        inputs, outputs = np.empty((len(wanted), len(self._manipulated))), np.empty_like(wanted)
        for k in range(len(wanted)):
            outputs[k] = _as_outputs(y, model.output_names)
            now = None if loads is None else loads[min(k, len(loads) - 1) :][:ahead]
            inputs[k] = twin.step(y, wanted[k : k + ahead], measured_inputs=now)
            y = respond(inputs[k].copy())
        return self._trajectory(inputs, outputs, wanted.copy())

    def _stand_in(self, plant: Any, loads: Array | None) -> Callable[[Array], Array]:
        """Return a model as a function from each input to the next outputs."""
        if plant is None:
            running = copy.copy(self)._plant
            running.use(None)
        else:
            models = as_plant_model(plant, self._settings["sample_time"]), self._settings["model"]
            sizes = [(len(each.input_names), len(each.output_names)) for each in models]
            if sizes[0] != sizes[1]:
                raise ValueError(
                    "plant has {} inputs and outputs, and the model {}.".format(*sizes)
                )
            running = self._new_plant(models[0])
        first = running.u[self._measured]  # for the sample before the loop closes
        rows = iter([] if loads is None else [first, *loads])

        def respond(u: Array) -> Array:
            running.u[self._manipulated] = u
            running.u[self._measured] = next(rows, running.u[self._measured])
            return running.respond()

        return respond

    def _trajectory(self, u: Array, y: Array, reference: Array) -> Trajectory:
        model, times = self._settings["model"], np.arange(len(u), dtype=float)
        names = tuple(model.input_names[k] for k in self._manipulated), model.output_names
        limits = self._planner.limits[:2].copy(), self._y_limits.copy()
        return Trajectory(
            times * (self._settings["sample_time"] or 1), u, y, reference, *names, *limits
        )

    @property
    @exclusive
    def plan(self) -> Trajectory:
        """The inputs and outputs that the last step foresaw, from that sample on."""
        tables, outputs = self._planner, self._plant.preprocessing.outputs
        u, reference = tables.plan[tables.knot_at], tables.reference.copy()
        return self._trajectory(u, outputs.restore(tables.outputs), reference)

    @property
    @exclusive
    def violation(self) -> Array:
        """By how much the plan breaks each output's soft limits: 0 if by no more than the noise."""
        return self._violation.copy()

    @property
    @exclusive
    def has_plan(self) -> bool:
        """False if the last step could find no plan, and kept to the one before."""
        return not self._trouble[0]

    @property
    @exclusive
    def ignored(self) -> Array:
        """Whether each output's last reading was left out: a glitch, an error code, or frozen."""
        return self._screen.is_faulty

    @property
    def horizon(self) -> int:
        """The horizon in use."""
        return int(self._length)

    @property
    def Q(self) -> Array:
        """The weight on the errors that is in use."""
        return self._Q.copy()

    @property
    def R(self) -> Array:
        """The weight on the moves that is in use."""
        return self._R.copy()

    @property
    def settling_samples(self) -> float:
        """The time for a disturbance that is in use."""
        return float(self._plant.settling_samples)

    @property
    def learner(self) -> Learner | None:
        """With `adapt`, the learner of the model, to inspect."""
        return self._plant.learner

    @atomic
    def reset(self) -> None:
        """Return to the state at construction."""
        self._roll_back(self._initial)

    def _memory(self) -> dict[str, Array]:
        names = "previous", "plan", "outputs", "reference"
        own = {name: getattr(self._planner, name) for name in names}
        own |= {"violation": self._violation, "trouble": self._trouble}
        return own | self._plant.memory() | memory_of(self._screen, "screen.")

    def _checkpoint(self) -> tuple[Any, ...]:
        return copy_memory(self._memory()), self._qp.state(), self._plant.checkpoint()

    def _roll_back(self, checkpoint: tuple[Any, ...]) -> None:
        self._last_checkpoint = None
        load_memory(self._memory(), checkpoint[0])
        self._qp.restore(checkpoint[1])
        self._plant.roll_back(checkpoint[2])

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        state = {"memory": copy_memory(self._memory()), "program": self._qp.state()}
        return state | {"settings": self._settings, "learner": copy.copy(self.learner)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        MPC.__init__(self, **state["settings"])
        self._roll_back((state["memory"], state["program"], None))
        if self.learner is not None:
            self._plant.use(state["learner"])


def _as_places(chosen: Sequence[str | int], names: Sequence[str]) -> list[int]:
    """Return the places of the measured inputs, which must leave one to manipulate."""
    places = []
    for each in [chosen] if isinstance(chosen, str | int) else chosen:
        if isinstance(each, str) and each not in names:
            raise ValueError(
                f"measured_inputs names {each!r}, but the inputs are {', '.join(names)}."
            )
        place = names.index(each) if isinstance(each, str) else each
        places.append(as_count(place, "measured_inputs", at_least=0, at_most=len(names) - 1))
    if not len(set(places)) == len(places) < len(names):
        raise ValueError("measured_inputs must be distinct, and leave an input to manipulate.")
    return places


def _as_outputs(y: Any, names: Sequence[str]) -> Array:
    if y is None or (isinstance(y, float) and math.isnan(y)):
        return np.full(len(names), math.nan)
    if not isinstance(y, _PLAIN):
        y = match_columns(y, names, "y", one_sample=True, otherwise="select")
    values = as_vector(y, "y", len(names), shared=False)
    if math.isinf(math.hypot(*values.tolist())):
        check_finite(values, "y", allow_nan=True)
    return values


def _as_preview(value: Any, name: str, names: Sequence[str], most: int = _LONGEST_PREVIEW) -> Array:
    """Return a row for each sample. A vector is a preview only where there is one channel."""
    width = len(names)
    if not isinstance(value, _PLAIN):
        is_row = width > 1 and np.ndim(value) < 2
        value = match_columns(value, names, name, one_sample=is_row, otherwise="select")
        value = as_numbers(value, name, real=True)
    if isinstance(value, float) or value.ndim == 0 or value.shape == (width,):
        return as_sample(value, name, width, shared=True)[None]
    if not len(value):
        raise ValueError(f"{name} is empty.")
    return as_signal(value[:most], name, width).copy()


def _held(rows: Array, length: int) -> Array:
    """Return a preview that fits a horizon, or one row that stands for it."""
    return rows if len(rows) == 1 else rows[np.arange(length).clip(max=len(rows) - 1)]
