"""The controller that makes an arm's tip follow a moving target."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import FLOAT64, Array, as_choice, as_count, as_finite, as_numbers, as_real
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, compiled, type_of
from neurodyn._state import Stateful, atomic, exclusive
from neurodyn.applications._arm import law
from neurodyn.applications._arm.allocation import new_allocation
from neurodyn.applications._arm.kinematics import POSE_FORM, UserKinematics, check_jacobian, new_tip
from neurodyn.applications._arm.law import MET, JointSearch, Limit
from neurodyn.applications._arm.model import Arm
from neurodyn.errors import warn_caller
from neurodyn.zeroing import as_activation

_LIMITS = tuple(Limit)
_SAMPLE_TYPES = array_type(float, 3, "A", readonly=True), array_type(float, 2)
# A start on the target needs no gain, but a later disturbance does.
_LEAST_DESIGN_ERROR = 0.01


class ArmMotion(NamedTuple):
    """What the arm does at one sample. From `run`, each field is stacked on axis 0."""

    q: Array  # joint positions at this sample
    rates: Array  # that lead there from the last sample
    position_error: Any  # distance from the tip to the target
    orientation_error: Any  # angle between them, in radians
    unmet: Array  # velocity that the law asked of the tip and did not get, in the task's rows
    limit: Any  # why: a Limit, which is false when nothing is unmet


class ArmController(Stateful):
    """Kinematic control of a serial arm under the zeroing law, inside its limits.

    The distance and the angle from tip to target each follow ``ė = -gain * F(e)``, and then stay
    at zero however the target moves. When a joint meets a position or speed limit, the others take
    over its share. What still cannot be done is reported in the result, and an `AccuracyWarning`
    says when the target has been out of reach for 0.5 s.

    Parameters
    ----------
    arm : Arm
    q0 : (n,) array
        Where the joints are at the first sample.
    task : {"pose", "position", "planar", "planar_pose"}
        A target is a 4x4 pose, (x, y, z), (x, y), or (x, y, heading about z).
    activation : Activation or str
        F. The default settles from any start within ``1.41 / gain`` seconds.
    gain, deadline : float, optional
        Give the gain (default 1), or the time after the first sample by which to settle.
    posture : (n,) array or "centre", optional
        Joint positions to approach by motions that do not move the tip; NaN for no preference.
    posture_gain : float
        The rate of that approach, per second.

    Examples
    --------
    >>> arm = Arm.from_dh(a=[1, 1, 1], alpha=0, d=0, convention="standard", speed_max=3)
    >>> controller = ArmController(arm, [0.3, 0.5, 0.5], task="planar", deadline=1.5)
    >>> ts = np.arange(2000) * 1e-3
    >>> motion = controller.run(ts, np.c_[2 + 0.3 * np.cos(ts), 1 + 0.3 * np.sin(ts)])
    >>> bool(motion.position_error[1500:].max() < 1e-9)
    True
    >>> controller.step(2.0, [2 + 0.3 * np.cos(2), 1 + 0.3 * np.sin(2)]).limit
    <Limit.NONE: 0>
    """

    def __init__(
        self,
        arm: Arm,
        q0: ArrayLike,
        *,
        task: str = "pose",
        activation: Any = "tunable",
        gain: float | None = None,
        deadline: float | None = None,
        posture: ArrayLike | None = None,
        posture_gain: float = 1.0,
    ) -> None:
        if not isinstance(arm, Arm):
            raise TypeError(f"arm must be an Arm, not {type(arm).__name__}; see Arm.from_dh.")
        if gain is not None and deadline is not None:
            raise ValueError("Give gain or deadline, not both: the deadline chooses the gain.")
        q0, n = _as_start(arm, q0), arm.n_joints
        self._task, weights, units = arm.scales(q0, task)
        self._arm, self._activation = arm, as_activation(activation)
        self._settings: dict[str, Any] = {
            "arm": arm,
            "q0": q0,
            "task": task,
            "activation": self._activation,
            "gain": None if gain is None else as_real(gain, "gain", above=0),
            "deadline": None if deadline is None else as_real(deadline, "deadline", above=0),
            "posture": _as_posture(arm, posture),
            "posture_gain": as_real(posture_gain, "posture_gain", above=0),
        }
        tip = new_tip(arm.chain)
        if arm.functions:
            check_jacobian(*arm.functions, tip, q0, weights, units)
            self._callback = UserKinematics(*arm.functions, tip)
        search = JointSearch(
            self._task.code,
            tip,
            new_allocation(n),
            weights,
            units,
            low=np.zeros(n),
            high=np.zeros(n),
            q=np.zeros(n),
        )
        self._law = law.ZeroingLaw(
            search,
            self._activation.flow_table,
            rows=np.array(self._task.rows),
            limits=np.array([arm.q_min, arm.q_max, arm.speed_max]),
            posture=self._settings["posture"],
            posture_gain=self._settings["posture_gain"],
            q=np.zeros(n),
            target=np.atleast_2d(np.zeros(self._task.shape)),
            progress=np.zeros(1, law.PROGRESS),
            start=np.zeros(n),
            secondary=np.zeros(n),
        )
        self._handle = handle(self._law)
        self._run = compiled(law.run, type_of(self._handle), *_SAMPLE_TYPES)
        self._as_stack = (None,) * (3 - len(self._task.shape))
        self._report_size = 2 * n + len(self._task.rows) - law.POSITION_ERROR
        self._parts = slice(n), slice(n, 2 * n), slice(2 * n, law.POSITION_ERROR)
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

    @exclusive
    def reset(self) -> None:
        """Return to `q0`, and forget all samples."""
        self._needs_gain = self._settings["deadline"] is not None
        self._law.progress[:] = 0
        self._law.progress["gain"] = 0.0 if self._needs_gain else self._settings["gain"] or 1.0
        self._law.q[:] = self._law.start[:] = self._settings["q0"]
        self._law.target[:] = 0.0

    def step(
        self,
        t: float,
        target: ArrayLike,
        *,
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
        measured : (n,) array, optional
            Where the joints really were at the last sample's time. This closes the loop around a
            robot that takes `rates` as its command.
        secondary : (n,) array, optional
            Joint rates to follow as far as they do not move the tip.
        """
        with self._lock:
            try:
                if measured is not None:
                    self._law.start[:] = self._arm.joint_vector(measured, "measured")
                if secondary is not None:
                    self._law.secondary[:] = self._arm.joint_vector(secondary, "secondary")
                return self._first_step(t, target) if self._needs_gain else self._step(t, target)
            finally:
                if measured is not None or secondary is not None:
                    self._law.start[:], self._law.secondary[:] = self._law.q, 0.0

    @atomic
    def run(self, ts: ArrayLike, targets: ArrayLike) -> ArmMotion:
        """Take many samples, with `targets` stacked on axis 0, or one target for all times."""
        ts, targets = as_finite(ts, "ts", real=True), as_numbers(targets, "targets", real=True)
        if ts.ndim != 1:
            raise ValueError(f"ts must be a 1-D array of times, but its shape is {ts.shape}.")
        shape = self._task.shape
        if targets.shape not in (shape, (len(ts), *shape)):
            raise self._wrong_shape(
                "targets", targets, f"{self._task.form} for each of {len(ts)} times"
            )
        targets = np.broadcast_to(targets, (len(ts), *shape))
        reports = np.empty((len(ts), self._report_size))
        reports[:, law.TIME] = ts
        self._take(targets, reports, 0, 1)
        if self._needs_gain and len(ts):
            self._choose_gain(reports[0, law.POSITION_ERROR : law.OUTCOME].max())
        self._take(targets, reports, 1, len(ts))
        distances, angles = reports[:, law.POSITION_ERROR], reports[:, law.ORIENTATION_ERROR]
        stuck, limits = np.divmod(reports[:, law.OUTCOME].astype(np.int8), law.STUCK)
        for k in np.flatnonzero(stuck)[:1]:
            _warn_stuck(ts[k], distances[k], angles[k], limits[k])
        q, rates, unmet = (reports[:, part] for part in self._parts)
        return ArmMotion(q, rates, distances, angles, unmet, limits)

    def _step(self, t: float, target: Any) -> ArmMotion:
        """Take a sample in one compiled call, which Ctrl-C cannot cut in half."""
        if not isinstance(t, float):
            t = as_real(t, "t")
        if type(target) is not np.ndarray or target.dtype is not FLOAT64:
            target = as_numbers(target, "target", real=True)
        if target.shape != self._task.shape:
            raise self._wrong_shape("target", target, self._task.form)
        reports = np.empty((1, self._report_size))
        report = reports[0]
        report[law.TIME] = t
        if not self._run(self._handle, target[self._as_stack], reports):
            raise self._refusal(report, target, "t", "target")
        distance, angle, code, _ = report[law.POSITION_ERROR :].tolist()
        outcome = int(code)
        if outcome >= law.STUCK:
            outcome -= law.STUCK
            _warn_stuck(t, distance, angle, outcome)
        q, rates, unmet = self._parts
        return ArmMotion(report[q], report[rates], distance, angle, report[unmet], _LIMITS[outcome])

    @atomic
    def _first_step(self, t: float, target: Any) -> ArmMotion:
        motion = self._step(t, target)
        self._choose_gain(max(motion.position_error, motion.orientation_error))
        return motion

    def _take(self, targets: Array, reports: Array, start: int, stop: int) -> None:
        block, matrices = slice(start, stop), targets if targets.ndim == 3 else targets[:, None]
        k = start + self._run(self._handle, matrices[block], reports[block])
        if k < min(stop, len(reports)):
            raise self._refusal(reports[k], targets[k], f"ts[{k}]", f"targets[{k}]")

    def _choose_gain(self, error: float) -> None:
        self._law.progress["gain"] = self._activation.gain_for_deadline(
            self._settings["deadline"],
            max(error, _LEAST_DESIGN_ERROR),
            tolerance=0.0 if self._activation.finite_time else MET,
        )
        self._needs_gain = False

    def _wrong_shape(self, name: str, value: Array, form: str) -> ValueError:
        return ValueError(
            f"{name} has shape {value.shape}, but task={self._settings['task']!r} takes {form}."
        )

    def _refusal(self, report: Array, target: Array, *names: str) -> BaseException:
        outcome, t = report[law.OUTCOME], report[law.TIME]
        if outcome == law.FUNCTION_FAILED:
            return self._callback.take_error()
        as_finite(t, names[0])
        if outcome == law.BAD_TIME:
            last = self._law.progress["time"][0]
            return ValueError(
                f"{names[0]} is {t}, but times must increase and the last was {last}."
            )
        as_finite(target, names[1])
        form = POSE_FORM if target.ndim == 2 else "of a sensible size"
        return ValueError(f"{names[1]} must be {form}, but it is {target.tolist()}.")

    def _checkpoint(self) -> dict[str, Any]:
        numbers = dict(zip(law.PROGRESS.names or (), self._law.progress.item(), strict=True))
        return {"q": self._law.q.copy(), "target": self._law.target.copy(), **numbers}

    def _roll_back(self, progress: dict[str, Any]) -> None:
        self._law.q[:] = self._law.start[:] = self._arm.joint_vector(progress["q"], "q")
        self._law.target[:] = as_finite(progress["target"], "target", real=True)
        self._law.progress[0] = (
            as_real(progress["time"], "time"),
            as_real(progress["gain"], "gain", at_least=0),
            as_real(progress["stuck_for"], "stuck_for"),
            as_count(progress["samples"], "samples", at_least=0),
        )
        self._needs_gain = self.gain is None

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        return {"settings": self._settings, "progress": self._checkpoint()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ArmController.__init__(self, **state["settings"])
        self._roll_back(state["progress"])


def _as_start(arm: Arm, q0: ArrayLike) -> Array:
    q0 = arm.joint_vector(q0, "q0").copy()
    for k in np.flatnonzero((q0 < arm.q_min) | (q0 > arm.q_max)):
        raise ValueError(
            f"q0[{k}] is {q0[k]}, outside that joint's range of {arm.q_min[k]} to {arm.q_max[k]}."
        )
    return q0


def _as_posture(arm: Arm, posture: ArrayLike | None) -> Array:
    if posture is None:
        return np.full(arm.n_joints, np.nan)
    if isinstance(posture, str):
        as_choice(posture, "posture", ["centre", "center"])
        bounded = np.isfinite(arm.q_max - arm.q_min)
        return (np.where(bounded, arm.q_min, np.nan) + arm.q_max) / 2
    values = as_numbers(posture, "posture", real=True)
    arm.joint_vector(np.where(np.isnan(values), 0.0, values), "posture")
    return values.copy()


def _warn_stuck(t: float, distance: float, angle: float, limit: int) -> None:
    cause = "a joint is at its limit" if limit == Limit.JOINT else "the pose is nearly singular"
    warn_caller(
        f"The target is out of reach at t = {t:.6g}: {cause}, and the tip is {distance:.3g} away "
        f"and {angle:.3g} rad off. The result's `unmet` and `limit` give each sample's shortfall."
    )
