"""The controller that makes an arm's tip follow a moving target."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import FLOAT64, Array, as_choice, as_finite, as_numbers, as_real
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, compiled, type_of
from neurodyn._state import Memory, Stateful, atomic, copy_memory, exclusive, load_memory
from neurodyn.applications._arm import law, reference
from neurodyn.applications._arm.frames import new_frames
from neurodyn.applications._arm.geometry import POSE_FORM
from neurodyn.applications._arm.kinematics import UserKinematics, check_jacobian
from neurodyn.applications._arm.model import Arm
from neurodyn.applications._arm.program import CONFLICT, LEAST_DAMPING, Limit
from neurodyn.applications._arm.tasks import KINDS, Sphere, Task, Wall
from neurodyn.applications._arm.unfolding import (
    Rehearsal,
    choose_branch,
    is_singular,
    nimble_twin,
    unfolding_rates,
)
from neurodyn.errors import warn_caller
from neurodyn.zeroing import as_activation

_LIMITS = tuple(Limit)
_SAMPLE_TYPES = array_type(float, 2, "A", readonly=True), array_type(float, 2)
# A start on the target needs no gain, but a later disturbance does.
_LEAST_DESIGN_ERROR = 0.01
_REHEARSAL_TIMES, _REHEARSAL_GAIN = np.arange(1, 20) / 10, 5.0
_CAUSES = {
    Limit.JOINT: "a joint is at its limit",
    Limit.SINGULARITY: "the pose is nearly singular",
    Limit.OBSTACLE: "an obstacle is in the way",
}


class ArmMotion(NamedTuple):
    """What the arm does at one sample. From `run`, each field is stacked on axis 0."""

    q: Array  # joint positions at this sample
    rates: Array  # that lead there from the last sample
    position_error: Any  # distance to the target; with a list of tasks, one for each
    orientation_error: Any  # angle between them, in radians
    unmet: Array  # velocity that the law asked of the tip and did not get, in the task's rows
    limit: Any  # why: a Limit, which is false when nothing is unmet


class ArmController(Stateful):
    """Kinematic control of a serial arm under the zeroing law, inside its limits.

    The tip starts softly, its distance and angle from the target each follow
    ``ė = -gain * F(e)``, and it then follows a clean target with no lag. A noisy or held target is
    smoothed. The joints keep to their range, speed and acceleration, and chosen points stay out of
    obstacles. From rest in a singular pose, the arm first unfolds into a branch that reaches the
    target. What cannot be done is reported in the result, and an `AccuracyWarning` says when the
    target has been out of reach for 0.5 s or a point is inside an obstacle.

    Parameters
    ----------
    arm : Arm
    q0 : (n,) array
        Where the joints rest at the first sample.
    task : {"pose", "position", "planar", "planar_pose"}, Task, or a list of them
        A target is a 4x4 pose, (x, y, z), (x, y), or (x, y, heading about z). A list of tasks
        takes a list of targets.
    obstacles : list of Wall and Sphere
    activation : Activation or str
        F. The default settles within about ``1.41 / gain`` seconds, if the limits allow.
    gain, deadline : float, optional
        Give the gain (default 1), or the time after the first sample by which to settle.
    posture : (n,) array or "centre", optional
        Joint positions to approach by motions that do not move the tip; NaN for no preference. The
        default is `q0`, so that the joints repeat their path when the target does.
    posture_gain : float
        The rate of that approach, per second.

    Examples
    --------
    >>> arm = Arm.from_dh(a=[1, 1, 1], alpha=0, d=0, convention="standard", speed_max=3)
    >>> controller = ArmController(arm, [0.3, 0.5, 0.5], task="planar", deadline=1.5)
    >>> ts = np.arange(2000) * 1e-3
    >>> motion = controller.run(ts, np.c_[2 + 0.3 * np.cos(ts), 1 + 0.3 * np.sin(ts)])
    >>> bool(motion.position_error[1600:].max() < 1e-9)
    True
    >>> controller.step(2.0, [2 + 0.3 * np.cos(2), 1 + 0.3 * np.sin(2)]).limit
    <Limit.NONE: 0>
    """

    def __init__(
        self,
        arm: Arm,
        q0: ArrayLike,
        *,
        task: str | Task | Sequence[str | Task] = "pose",
        obstacles: Wall | Sphere | Sequence[Wall | Sphere] = (),
        activation: Any = "tunable",
        gain: float | None = None,
        deadline: float | None = None,
        posture: ArrayLike | None = None,
        posture_gain: float = 4.0,
    ) -> None:
        if not isinstance(arm, Arm):
            raise TypeError(f"arm must be an Arm, not {type(arm).__name__}; see Arm.from_urdf.")
        if gain is not None and deadline is not None:
            raise ValueError("Give gain or deadline, not both: the deadline chooses the gain.")
        q0, n = _as_start(arm, q0), arm.n_joints
        self._is_list = isinstance(task, list | tuple)
        given: Any = task if self._is_list else [task]
        tasks = [each if isinstance(each, Task) else Task(each) for each in given]
        if not tasks:
            raise ValueError("task is an empty list, but the arm needs at least one.")
        self._kinds = [KINDS[each.kind] for each in tasks]
        self._main_task = max(tasks, key=lambda each: each.weight)
        self._arm, self._activation = arm, as_activation(activation)
        self._settings: dict[str, Any] = {
            "arm": arm,
            "q0": q0,
            "task": tasks if self._is_list else tasks[0],
            "obstacles": _as_obstacles(obstacles),
            "activation": self._activation,
            "gain": None if gain is None else as_real(gain, "gain", above=0),
            "deadline": None if deadline is None else as_real(deadline, "deadline", above=0),
            "posture": _as_posture(arm, posture),
            "posture_gain": as_real(posture_gain, "posture_gain", above=0),
        }
        frames = new_frames(arm, q0, tasks, self._settings["obstacles"])
        if arm.functions:
            known = np.arange(6) < arm.locate(q0)[1]
            weights = np.repeat([1 / frames.size, 1.0], 3) * known
            check_jacobian(*arm.functions, frames.tip, q0, weights, frames.units)
            self._callback = UserKinematics(*arm.functions, frames.tip)
        preference = q0 if posture is None else self._settings["posture"]
        pull = preference, self._settings["posture_gain"], posture is not None
        self._law, self._qp = law.new_law(arm, frames, tasks, self._activation.flow_table, pull)
        self._handle, self._fresh_qp = handle(self._law), self._qp.state()
        self._run = compiled(law.run, type_of(self._handle), *_SAMPLE_TYPES)
        self._awaited = self._law.work["awaited"]
        self._shape = None if self._is_list else self._kinds[0].shape
        end = 2 * n + len(self._law.twist)
        self._parts, self._errors = (slice(n), slice(n, 2 * n), slice(2 * n, end)), end
        self._report_shape = 1, end + 2 * len(tasks) + 2
        self.reset()

    @property
    @exclusive
    def q(self) -> Array:
        """The joint positions at the last sample."""
        return self._law.q.copy()

    @property
    @exclusive
    def gain(self) -> float | None:
        """The gain in use. With a deadline, it is None until the first sample."""
        return float(self._law.progress["gain"][0]) or None

    @atomic
    def reset(self) -> None:
        """Return to `q0`, and forget all samples."""
        gain = 0.0 if self._settings["deadline"] else self._settings["gain"] or 1.0
        self._rest_at(self._settings["q0"], 0.0, {"gain": gain})

    def step(
        self,
        t: float,
        target: Any,
        *,
        velocity: Any = None,
        measured: ArrayLike | None = None,
        secondary: ArrayLike | None = None,
    ) -> ArmMotion:
        """Return the motion that meets the law at time `t`. The first sample only measures errors.

        Parameters
        ----------
        t : float
            Later than the last sample; the spacing may vary.
        target : array
            Where the tip should be at time `t`.
        velocity : array, optional
            The target's, in the task's rows of (vx, vy, vz, wx, wy, wz) in base axes. It helps
            where targets are noisy or come seldom.
        measured : (n,) array, optional
            Where the joints really were at the last sample's time. This closes the loop around a
            robot that takes `rates` as its command.
        secondary : (n,) array, optional
            Joint rates to follow as far as they do not move the tip.
        """
        if not isinstance(t, float):
            t = as_real(t, "t")
        is_plain = type(target) is np.ndarray and target.dtype is FLOAT64 and velocity is None
        if is_plain and target.shape == self._shape:
            sample = target.ravel()[None]
        else:
            sample = self._as_samples(target, velocity, None)
        with self._lock:
            if measured is None and secondary is None and not self._needs_care:
                return self._step(t, sample)
            given = self._law.given
            try:
                if measured is not None:
                    given[law.MEASURED] = self._as_joints(measured, "measured")
                if secondary is not None:
                    given[law.SECONDARY] = self._as_joints(secondary, "secondary")
                if self._needs_gain:
                    return self._first_step(t, sample)
                return self._step(t, sample, self._law_copy() if self._arm.functions else ())
            finally:
                given.fill(np.nan)

    @atomic
    def run(self, ts: ArrayLike, targets: Any, *, velocities: Any = None) -> ArmMotion:
        """Take many samples, with `targets` stacked on axis 0, or one target for all times."""
        ts = as_finite(ts, "ts", real=True)
        if ts.ndim != 1:
            raise ValueError(f"ts must be a 1-D array of times, but its shape is {ts.shape}.")
        samples = self._as_samples(targets, velocities, len(ts))
        reports = np.empty((len(ts), self._report_shape[1]))
        reports[:, law.TIME] = ts
        for start, stop in (0, min(len(ts), 1)), (1, len(ts)):
            k = start + self._take(samples[start:stop], reports[start:stop])
            if k < stop:
                raise self._refusal(reports[k], samples[k], f"ts[{k}]", f"targets[{k}]")
            if self._needs_gain and len(ts):
                self._choose_gain(*self._errors_in(reports[0]))
        warned, limits = np.divmod(reports[:, law.OUTCOME].astype(np.int8), law.WARN)
        for is_conflict in True, False:
            for k in np.flatnonzero(warned & ((limits == CONFLICT) == is_conflict))[:1]:
                self._warn(reports[k])
        q, rates, unmet = [reports[:, part] for part in self._parts]
        return ArmMotion(q, rates, *self._errors_in(reports), unmet, limits)

    def _step(self, t: float, sample: Array, backup: Any = ()) -> ArmMotion:
        """Take a sample, as a rule in one compiled call, which Ctrl-C cannot cut in half."""
        reports = np.empty(self._report_shape)
        report = reports[0]
        report[law.TIME] = t
        try:
            if not (self._run(self._handle, sample, reports) or self._serve(sample, reports, 0)):
                for array, kept in backup:
                    array[...] = kept
                raise self._refusal(report, sample[0], "t", "target")
        except BaseException:
            self._resume(sample, reports)  # the tracker cannot go back, so finish the sample
            raise
        distance, angle, code, _ = report[-4:].tolist()
        if code >= law.WARN:
            code -= law.WARN
            self._warn(report)
        if self._is_list:
            distance, angle = self._errors_in(report)
        q, rates, unmet = self._parts
        fields = report[q], report[rates], distance, angle, report[unmet], _LIMITS[int(code)]
        return tuple.__new__(ArmMotion, fields)

    @atomic
    def _first_step(self, t: float, sample: Array) -> ArmMotion:
        motion = self._step(t, sample)
        self._choose_gain(motion.position_error, motion.orientation_error)
        return motion

    def _take(self, samples: Array, reports: Array) -> int:
        return self._serve(samples, reports, self._run(self._handle, samples, reports))

    def _serve(self, samples: Array, reports: Array, k: int) -> int:
        """Do all that the law stops for, at first on sample `k`; return how many are done."""
        while (k := self._resume(samples, reports, k)) < len(reports):
            if reports[k, law.OUTCOME] != law.NEEDS_BRANCH:
                break
            self._set_out()
            k += self._run(self._handle, samples[k:], reports[k:])
        return k

    def _resume(self, samples: Array, reports: Array, k: int = 0) -> int:
        """Serve the tracker while it stops, at first on sample `k`; return how many are done."""
        while self._awaited[0]:
            if self._qp.n_solved[0] < self._awaited[0]:
                with contextlib.suppress(ValueError, OverflowError, Warning):  # the arm brakes
                    self._qp.finish()
            k += self._run(self._handle, samples[k:], reports[k:])
        return k

    def _set_out(self) -> None:
        """If the arm rests in a singular pose, start it into the branch that reaches the target."""
        arm, state, units, seconds = self._arm, self._law, self._law.frames.units, 0.0
        if is_singular(arm, state.q, self._main_task, state.frames.size, units):
            way = choose_branch(self._rehearsal(), arm, state.q, state.posture, units) - state.q
            state.unfolding[:], seconds = unfolding_rates(arm, way, state.progress["gain"][0])
        state.progress[["unfolding_left", "sets_out"]] = seconds, False

    def _rehearsal(self) -> Rehearsal:
        """Return a function that approaches the last target in a few long steps."""
        settings = self._settings.copy()
        settings.update(arm=nimble_twin(self._arm), activation="linear", deadline=None)
        scout, target = ArmController(**settings), self._law.target
        samples = np.broadcast_to(target, (len(_REHEARSAL_TIMES), len(target)))
        reports = np.empty((len(samples), self._report_shape[1]))
        reports[:, law.TIME] = _REHEARSAL_TIMES

        def rehearse(start: Array) -> tuple[Array, float, bool]:
            scout._rest_at(start, target, {"gain": _REHEARSAL_GAIN, "samples": 1, "time": 0})
            if scout._take(samples, reports) < len(samples):
                if not isinstance(error := scout._callback.take_error(), Exception):
                    raise error
                return start, np.inf, False  # a user's functions need not hold everywhere
            return scout.q, scout._law.progress["error"][0], not reports[:, law.OUTCOME].any()

        return rehearse

    def _as_samples(self, targets: Any, velocities: Any, count: int | None) -> Array:
        """Return a row for each sample. A `count` of None stands for one that is not stacked."""
        names = ("target", "velocity") if count is None else ("targets", "velocities")
        blocks = []
        for name, given in zip(names, [targets, velocities], strict=True):
            is_target = name == names[0]
            if given is None and not is_target:
                continue
            if self._is_list and not (hasattr(given, "__len__") and len(given) == len(self._kinds)):
                raise ValueError(f"{name} must be a list with an entry for each of the tasks.")
            for kind, value in zip(self._kinds, given if self._is_list else [given], strict=True):
                array = (as_numbers if is_target else as_finite)(value, name, real=True)
                shape = kind.shape if is_target else (len(kind.rows),)
                if array.shape != shape and array.shape != (count, *shape):
                    task = next(key for key in KINDS if KINDS[key] is kind)
                    form = kind.form if is_target else f"{shape[0]} rates"
                    each = "" if count is None else f" for each of {count} times"
                    raise ValueError(
                        f"{name} has shape {array.shape}, but task={task!r} takes {form}{each}."
                    )
                rows = array.reshape(-1, math.prod(shape))
                blocks.append(
                    rows if count is None else np.broadcast_to(rows, (count, rows.shape[1]))
                )
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def _as_joints(self, value: ArrayLike, name: str) -> Array:
        array = as_numbers(value, name, real=True)
        if array.shape != self._law.q.shape or not math.hypot(*array.tolist()) < 1e100:
            self._arm.joint_vector(array, name)
            raise ValueError(f"{name} must be of a sensible size, but it is {array}.")
        return array

    def _errors_in(self, reports: Array) -> tuple[Any, Any]:
        if self._is_list:
            return reports[..., self._errors : -2 : 2], reports[..., self._errors + 1 : -2 : 2]
        return reports[..., -4], reports[..., -3]

    def _choose_gain(self, distances: Any, angles: Any) -> None:
        error = max(np.max(distances) / self._law.frames.size, np.max(angles), _LEAST_DESIGN_ERROR)
        self._law.progress["time_left"] = deadline = self._settings["deadline"]
        self._law.progress["gain"] = self._activation.gain_for_deadline(
            deadline, error, tolerance=0.0 if self._activation.finite_time else law.SETTLED
        )
        self._note_gain()

    def _note_gain(self) -> None:
        self._needs_gain = self.gain is None
        self._needs_care = self._needs_gain or bool(self._arm.functions)

    def _warn(self, report: Array) -> None:
        t, limit = report[law.TIME], _LIMITS[int(report[law.OUTCOME]) - law.WARN]
        distance, angle = map(np.max, self._errors_in(report))
        warn_caller(
            f"The constraints cannot all hold at t = {t:.6g}: a point of the arm is inside an "
            "obstacle, or cannot stop for one. The joints keep their limits, and lead it out if "
            "they can."
            if limit == Limit.CONFLICT
            else f"The target is out of reach at t = {t:.6g}: {_CAUSES[limit]}, and the tip is "
            f"{distance:.3g} away and {angle:.3g} rad off. The result's `unmet` and `limit` give "
            "each sample's shortfall."
        )

    def _refusal(self, report: Array, sample: Array, *names: str) -> BaseException:
        outcome, t = report[law.OUTCOME], report[law.TIME]
        if outcome == law.FUNCTION_FAILED:
            return self._callback.take_error()
        as_finite(t, names[0])
        if outcome == law.BAD_TIME:
            last = self._law.progress["time"][0]
            return ValueError(
                f"{names[0]} is {t}, but times must increase and the last was {last}."
            )
        as_finite(
            sample.reshape(self._shape) if len(sample) == 16 and self._shape else sample, names[1]
        )
        has_pose = KINDS["pose"] in self._kinds
        form = "of a sensible size" + f", and a pose {POSE_FORM}" * has_pose
        return ValueError(f"{names[1]} must be {form}, but it is {sample.tolist()}.")

    def _law_copy(self) -> list[tuple[Array, Array]]:
        """Return each array of the state with a copy, since a user's function may fail midway."""
        first, last = (law.Law._fields.index(name) for name in ("progress", "work"))
        arrays: Any = self._law[first:last]
        return [(array, array.copy()) for array in arrays]

    def _memory(self) -> Memory:
        state = self._law
        views = {"rates": state.rates, "meters": state.meters, "retreats": state.retreats}
        views["unfolding"] = state.unfolding
        for table in state.progress, state.filters:
            views |= {name: table[name] for name in table.dtype.names or ()}
        return views | dict(zip(reference.VECTORS, state.vectors.swapaxes(0, 1), strict=True))

    def _rest_at(self, q: ArrayLike, target: ArrayLike, progress: dict[str, Any]) -> None:
        """Begin at rest, knowing of earlier samples only what `progress` says."""
        views = self._memory()
        for view in views.values():
            view[...] = 0
        views["damping"][:], views["retreats"][:], self._awaited[0] = LEAST_DAMPING, 1.0, 0.0
        for name, value in progress.items():
            views[name][:] = as_real(value, name)
        self._law.q[:] = self._arm.joint_vector(q, "q")
        self._law.target[:] = as_finite(target, "target", real=True)
        self._qp.restore(self._fresh_qp)
        self._note_gain()

    def _checkpoint(self) -> dict[str, Any]:
        return {
            "q": self._law.q.copy(),
            "target": self._law.target.copy(),
            "memory": copy_memory(self._memory()),
            "tracker": self._qp.state(),
        }

    def _roll_back(self, state: dict[str, Any]) -> None:
        """Take up a checkpoint. One with no tracker is at rest, and has only a few numbers."""
        if state["tracker"] is None:
            return self._rest_at(state["q"], state["target"], state["memory"])
        self._rest_at(state["q"], state["target"], {})
        load_memory(self._memory(), state["memory"])
        self._qp.restore(state["tracker"])
        self._note_gain()

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        return {"settings": self._settings, "progress": self._checkpoint()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ArmController.__init__(self, **state["settings"])
        self._roll_back(state["progress"])


def _as_obstacles(given: Any) -> list[Wall | Sphere]:
    obstacles = list(given) if isinstance(given, list | tuple) else [given]
    for each in obstacles:
        if not isinstance(each, Wall | Sphere):
            raise TypeError(f"obstacles must be Walls and Spheres, not {type(each).__name__}.")
    return obstacles


def _as_start(arm: Arm, q0: ArrayLike) -> Array:
    q0 = arm.joint_vector(q0, "q0").copy()
    for k in np.flatnonzero((q0 < arm.q_min) | (q0 > arm.q_max)):
        raise ValueError(
            f"q0[{k}] is {q0[k]}, outside that joint's range of {arm.q_min[k]} to {arm.q_max[k]}."
        )
    return q0


def _as_posture(arm: Arm, posture: ArrayLike | None) -> Array | None:
    if posture is None:
        return None
    if isinstance(posture, str):
        as_choice(posture, "posture", ["centre", "center"])
        bounded = np.isfinite(arm.q_max - arm.q_min)
        return (np.where(bounded, arm.q_min, np.nan) + arm.q_max) / 2
    values = as_numbers(posture, "posture", real=True)
    arm.joint_vector(np.where(np.isnan(values), 0.0, values), "posture")
    return values.copy()
