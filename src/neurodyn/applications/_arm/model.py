"""A serial arm: its kinematics and limits, from URDF, a Denavit-Hartenberg table or functions."""

import math
import os
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_count, as_finite, as_numbers, as_real
from neurodyn._native.jit import compiled, type_of
from neurodyn.applications._arm.geometry import as_pose, make_pose
from neurodyn.applications._arm.kinematics import (
    Chain,
    Function,
    Place,
    Tip,
    evaluate_functions,
    forward_kinematics,
    new_tip,
)
from neurodyn.applications._arm.tasks import KINDS, Point, as_attached
from neurodyn.applications._arm.urdf import read_urdf

_MOST_JOINTS = 1000
# The default limits, in radians or in lengths of the arm.
_SPEED_MAX = 10.0
_SPEED_UP_TIME = 0.2
_ACCELERATION_RANGE = 10.0, 50.0
# Below this singular value of the dimensionless Jacobian, a direction counts as weak.
_WEAK = 0.02

_COLUMN = re.compile(
    r"(a|alpha|d|theta|prismatic|q_min|q_max|speed_max|qdot_max|acceleration_max)"
    r"(?:_(m|mm|rad|deg)(?:_s2?)?)?"
)
_IN_SI = {"mm": 1e-3, "deg": math.pi / 180}
_LIMITS = ("q_min", "q_max", "speed_max", "acceleration_max")
_LABELS = ("joint", "link", "name")

_TIP_TYPE = type_of(new_tip(Chain(np.zeros((2, 4, 4)), np.zeros(1, bool))))


class JointRates(NamedTuple):
    """The joint rates for one velocity of the tip."""

    rates: Array
    unmet: Array  # the part of the velocity that they do not give
    achieved: bool  # whether that part is negligible
    rank: int  # of the task's Jacobian


class Arm:
    """The kinematics and limits of a serial arm. It holds no state, and can be shared.

    Build one with `from_urdf`, `from_dh` or `from_table`, or give your own functions here.

    Parameters
    ----------
    n_joints : int
    pose : function
        Takes the joint positions, and returns the tip's 4x4 pose, or only its position as
        (x, y, z) or (x, y).
    jacobian : function
        Returns the 6 x n Jacobian in base axes, linear rows first (Pinocchio's
        ``LOCAL_WORLD_ALIGNED``), or only the rows of that position.
    q_min, q_max : float or (n,) array, optional
        The range of each joint. Equal values lock a joint.
    speed_max : float or (n,) array, optional
        The greatest speed of each joint, which may be infinite. The default is 10 radians, or for
        a sliding joint 10 lengths of the arm, a second.
    acceleration_max : float or (n,) array, optional
        The default reaches `speed_max` in 0.2 s, but lies between 10 and 50 in those units.

    Attributes
    ----------
    joint_names, frames : tuple of str
        The joints in the order of q, and the frames that tasks and obstacles can name.

    Examples
    --------
    >>> arm = Arm.from_dh(a=[1, 1, 1], alpha=0, d=0, convention="standard")
    >>> arm.pose([0, np.pi / 2, 0])[:3, 3]
    array([1., 2., 0.])
    """

    def __init__(
        self,
        n_joints: int,
        pose: Function,
        jacobian: Function,
        *,
        q_min: ArrayLike = -math.inf,
        q_max: ArrayLike = math.inf,
        speed_max: ArrayLike | None = None,
        acceleration_max: ArrayLike | None = None,
    ) -> None:
        if not callable(pose) or not callable(jacobian):
            raise TypeError("pose and jacobian must be functions; for a table, use Arm.from_dh.")
        n = as_count(n_joints, "n_joints", at_most=_MOST_JOINTS)
        chain = Chain(np.zeros((0, 4, 4)), np.zeros(n, bool))
        self._set_up(chain, q_min, q_max, speed_max, acceleration_max)
        self.functions: tuple[Function, Function] | None = (pose, jacobian)
        self._name([], {})

    @classmethod
    def from_urdf(
        cls,
        path: str | os.PathLike[str],
        tip: str | None = None,
        *,
        base: str | None = None,
        tool: ArrayLike | None = None,
        q_min: ArrayLike | None = None,
        q_max: ArrayLike | None = None,
        speed_max: ArrayLike | None = None,
        acceleration_max: ArrayLike | None = None,
    ) -> "Arm":
        """Read the joints that lead from `base` to `tip`, and their limits, from a URDF file.

        Parameters
        ----------
        path : path, or the XML itself
        tip, base : str, optional
            Names of links. The defaults are the robot's end, if it has only one, and its root.
        tool : (4, 4) array, optional
            The pose of the arm's tip in the link `tip`.
        q_min, q_max, speed_max, acceleration_max
            As for `Arm`. They replace those in the file.
        """
        robot, arm = read_urdf(path, tip, base), cls.__new__(cls)
        if tool is not None:
            robot.chain.links[-1] @= as_pose(tool, "tool")
        given = q_min, q_max, speed_max, acceleration_max
        limits = [a if b is None else b for a, b in zip(robot.limits, given, strict=True)]
        arm._set_up(robot.chain, *limits)
        arm._name(robot.joint_names, robot.places)
        return arm

    @classmethod
    def from_dh(
        cls,
        a: ArrayLike,
        alpha: ArrayLike,
        d: ArrayLike,
        theta: ArrayLike = 0.0,
        *,
        convention: str,
        prismatic: ArrayLike = False,
        base: ArrayLike | None = None,
        tool: ArrayLike | None = None,
        q_min: ArrayLike = -math.inf,
        q_max: ArrayLike = math.inf,
        speed_max: ArrayLike | None = None,
        acceleration_max: ArrayLike | None = None,
    ) -> "Arm":
        """Describe an arm by its Denavit-Hartenberg table: an entry a joint, or one for all.

        Parameters
        ----------
        a, alpha, d, theta : float or (n,) array
            A joint's position is added to its `theta`, or to its `d` if it is `prismatic`.
        convention : {"standard", "modified"}
            A row is ``Rz(theta) Tz(d) Tx(a) Rx(alpha)``, or Craig's
            ``Rx(alpha) Tx(a) Rz(theta) Tz(d)``. There is no default, since either reading of a
            table gives a plausible arm.
        prismatic : bool or (n,) array
        base, tool : (4, 4) array, optional
            Fixed poses before the first row and after the last.
        q_min, q_max, speed_max, acceleration_max
            As for `Arm`.
        """
        table = {"a": a, "alpha": alpha, "d": d, "theta": theta, "prismatic": prismatic}
        arm = cls.__new__(cls)
        chain = _dh_chain(table, convention, base, tool)
        arm._set_up(chain, q_min, q_max, speed_max, acceleration_max)
        return arm

    @classmethod
    def from_table(cls, path: str | os.PathLike[str], *, convention: str, **options: Any) -> "Arm":
        """Read `from_dh`'s arguments from the columns of a file; `options` add or replace some.

        A column's name may end in its unit, as in ``a_mm`` or ``speed_max_deg_s``.
        """
        return cls.from_dh(convention=convention, **_read_dh_table(path, options))

    def _set_up(self, chain: Chain, *given: Any) -> None:
        """Take a chain and its `_LIMITS`. A speed or acceleration of None gets the default."""
        self.chain, self.functions = chain, None
        self.n_joints = n = as_count(len(chain.prismatic), "n_joints", at_most=_MOST_JOINTS)
        low, high = (_per_joint(given[i], _LIMITS[i], n, finite=False) for i in range(2))
        if not (ranged := (low <= high) & (low < np.inf) & (high > -np.inf)).all():
            k = ranged.argmin()
            raise ValueError(f"q_min[{k}] is {low[k]} and q_max[{k}] is {high[k]}: not a range.")
        strokes = np.nan_to_num((high - low)[chain.prismatic], posinf=0.0)
        self._length = np.linalg.norm(chain.links[1:, :3, 3], axis=1).sum() + strokes.sum() or 1.0
        units = np.where(chain.prismatic, self._length, 1.0)
        speed = _positive(given[2], "speed_max", _SPEED_MAX * units)
        usual = np.clip(speed / units / _SPEED_UP_TIME, *_ACCELERATION_RANGE) * units
        limits = np.array([low, high, speed, _positive(given[3], "acceleration_max", usual)])
        limits.flags.writeable = False
        self.q_min, self.q_max, self.speed_max, self.acceleration_max = limits
        self._name([f"joint{k + 1}" for k in range(n)], {})

    def _name(self, joints: list[str], links: dict[str, Place]) -> None:
        self.joint_names, self._links = tuple(joints), links
        self._places = {name: Place(k + 1, np.eye(4)) for k, name in enumerate(joints)} | links
        self._places["tip"] = Place(self.n_joints + 1, np.eye(4))

    @property
    def frames(self) -> tuple[str, ...]:
        """The names of the joints, of a URDF's links, and "tip"."""
        return tuple(self._places)

    def place(self, frame: Point) -> Place:
        """Return where a frame, or a point in one, is fixed to the arm."""
        name, shift = as_attached(frame, "frame")
        slot, offset = self._places[as_choice(name, "frame", self._places)]
        return Place(slot, offset @ make_pose(shift))

    def pose(self, q: ArrayLike, frame: Point = "tip") -> Array:
        """Return the 4x4 pose of the tip, or of another of the `frames`."""
        tip = self.locate(q)[0]
        if isinstance(frame, str) and frame == "tip":
            return tip.pose
        slot, offset = self.place(frame)
        return tip.frames[slot] @ offset

    def jacobian(self, q: ArrayLike, frame: Point = "tip") -> Array:
        """Return a frame's 6 x n Jacobian in base axes: linear, then angular velocity."""
        tip = self.locate(q)[0]
        J = tip.jacobian
        if not (isinstance(frame, str) and frame == "tip"):
            slot, offset = self.place(frame)
            J[:3] += np.cross(J[3:].T, (tip.frames[slot] @ offset - tip.pose)[:3, 3]).T
            J[:, slot:] = 0.0
        return J

    def skeleton(self, q: ArrayLike) -> Array:
        """Return the (n + 2, 3) points to draw: the base's origin, each joint, and the tip."""
        if self.functions:
            raise TypeError("An arm that is given by functions does not know where its joints are.")
        return self.locate(q)[0].frames[:, :3, 3].copy()

    def locate(self, q: ArrayLike) -> tuple[Tip, int]:
        """Return the kinematics at `q`, and how many rows of the Jacobian are known."""
        tip = new_tip(self.chain)
        tip.q[:] = self.joint_vector(q, "q")
        if self.functions:
            return tip, evaluate_functions(*self.functions, tip)
        compiled(forward_kinematics, _TIP_TYPE)(tip)
        return tip, 6

    def joint_vector(self, value: ArrayLike, name: str) -> Array:
        """Return `value` as one finite number for each joint."""
        array = as_finite(value, name, real=True)
        if array.shape != (self.n_joints,):
            raise ValueError(
                f"{name} has shape {array.shape}, but the arm has {self.n_joints} joints."
            )
        return array

    def scales(self, q: ArrayLike, task: str) -> tuple[float, Array]:
        """Return the arm's length and each joint's unit, after checking that it can do `task`."""
        rows = KINDS[as_choice(task, "task", KINDS)].rows
        tip, known_rows = self.locate(q)
        if rows[-1] >= known_rows:
            raise ValueError(
                f"The task {task!r} needs more than the {known_rows} coordinates that pose(q) "
                f"returns; use task={'planar' if known_rows == 2 else 'position'!r}."
            )
        turning = tip.jacobian[3:].any(axis=0) | (known_rows < 6)
        size = float(np.linalg.norm(tip.jacobian[:3, turning], axis=0).max(initial=0.0))
        # A wrist alone, or a tip on every axis, has no lever to measure.
        size = size if size > 1e-6 * np.abs(tip.pose[:3, 3]).max() else float(self._length)
        return size, np.where(turning, 1.0, size)

    def rates(
        self, q: ArrayLike, velocity: ArrayLike, *, task: str = "pose", damping: float | None = None
    ) -> JointRates:
        """Return the least joint rates, within the limits, that give the tip this velocity.

        Parameters
        ----------
        q : (n,) array
        velocity : array
            The task's rows of (vx, vy, vz, wx, wy, wz), in base axes.
        task : {"pose", "position", "planar", "planar_pose"}
        damping : float, optional
            Use ``Jᵀ (J Jᵀ + damping² I)⁻¹``. By default there is damping only where a nearly
            singular pose would make the rates large.

        Examples
        --------
        >>> arm = Arm.from_dh(a=[1, 1, 1], alpha=0, d=0, convention="standard")
        >>> arm.rates([0, 0, 0], [-0.1, 0], task="planar")
        JointRates(rates=array([0., 0., 0.]), unmet=array([-0.1,  0. ]), achieved=False, rank=1)
        """
        q = self.joint_vector(q, "q")
        size, units = self.scales(q, task)
        rows, wanted = KINDS[task].rows, as_finite(velocity, "velocity", real=True)
        if wanted.shape != (len(rows),):
            raise ValueError(
                f"velocity has shape {wanted.shape}, but the task {task!r} has {len(rows)} "
                "coordinates."
            )
        weights = np.repeat([1 / size, 1.0], 3)[rows]
        if damping is not None:
            damping = as_real(damping, "damping", at_least=1e-6)
            weights, units = np.ones(len(rows)), np.ones(self.n_joints)
        J = self.jacobian(q)[rows]
        lower = np.where(q > self.q_min, -self.speed_max, 0.0)
        upper = np.where(q < self.q_max, self.speed_max, 0.0)
        scaled = weights[:, None] * J * units, weights * wanted, lower / units, upper / units
        x, rank = _damped_least_squares(*scaled, damping)
        rates = np.clip(x * units, lower, upper)
        unmet = wanted - J @ rates
        achieved = np.linalg.norm(unmet) <= 1e-8 * np.linalg.norm(wanted)
        return JointRates(rates, unmet, bool(achieved), rank)

    def __getstate__(self) -> dict[str, Any]:
        limits = {name: getattr(self, name) for name in _LIMITS}
        if self.functions:
            return {"pose": self.functions[0], "jacobian": self.functions[1], **limits}
        places = {name: tuple(place) for name, place in self._links.items()}
        return {**self.chain._asdict(), **limits, "joints": self.joint_names, "places": places}

    def __setstate__(self, state: dict[str, Any]) -> None:
        n = len(state["q_min"])
        limits = {name: state[name] for name in _LIMITS}
        if "pose" in state:
            Arm.__init__(self, n, state["pose"], state["jacobian"], **limits)
            return
        links = np.array([as_pose(link, "a link") for link in state["links"]])
        if len(links) != n + 1 or len(state["joints"]) != n:
            raise ValueError(f"{n} joints need {n} names and {n + 1} links.")
        chain = Chain(links, _per_joint(state["prismatic"], "prismatic", n) == 1)
        self._set_up(chain, *limits.values())
        places = {
            name: Place(as_count(slot, name, at_least=0, at_most=n), as_pose(offset, name))
            for name, (slot, offset) in state["places"].items()
        }
        self._name(state["joints"], places)


def _damped_least_squares(
    J: Array, wanted: Array, lower: Array, upper: Array, damping: float | None
) -> tuple[Array, int]:
    """Return x within its bounds, and J's rank. The default damping bounds the multiplier."""
    from scipy.optimize import brentq, lsq_linear

    U, sigma, Vt = np.linalg.svd(J, full_matrices=False)
    rank = int((sigma > sigma[0] * max(J.shape) * np.finfo(float).eps).sum())
    # What no rates can give must not cause damping of the rest.
    sigma, parts, Vt = sigma[:rank], wanted @ U[:, :rank], Vt[:rank]

    def excess(trial: float) -> Any:
        return np.linalg.norm(parts / (sigma**2 + trial**2)) - np.linalg.norm(wanted) / _WEAK**2

    if damping is None:
        damping = brentq(excess, 1e-7, 2 * _WEAK) if excess(1e-7) > 0 else 1e-7
    x, free = (parts * sigma / (sigma**2 + damping**2)) @ Vt, lower < upper
    if ((x < lower) | (x > upper)).any():
        A = np.r_[sigma[:, None] * Vt[:, free], damping * np.eye(free.sum())]
        b, x = np.r_[parts, np.zeros(free.sum())], np.zeros(len(x))
        if free.any():
            x[free] = lsq_linear(A, b, (lower[free], upper[free]), "bvls", 1e-15, max_iter=999).x
    return x, rank


def _positive(value: Any, name: str, default: Array) -> Array:
    """Return a limit for each joint, with the default for None or for an entry of None."""
    if value is None:
        return default
    if isinstance(value, list) and len(value) == len(default):
        value = [b if a is None else a for a, b in zip(value, default, strict=True)]
    limit = _per_joint(value, name, len(default), finite=False)
    if not (limit > 0).all():
        raise ValueError(f"{name} must be above 0, but it is {value}.")
    return limit


def _per_joint(value: ArrayLike, name: str, n: int, *, finite: bool = True) -> Array:
    """Return a fresh array of `n` numbers from as many, or from one for all joints."""
    array = (as_finite if finite else as_numbers)(value, name, real=True)
    if array.shape not in ((), (n,)):
        raise ValueError(f"{name} has shape {array.shape}, but the arm has {n} joints.")
    return np.full(n, array)


def _dh_chain(
    table: dict[str, ArrayLike], convention: str, base: ArrayLike | None, tool: ArrayLike | None
) -> Chain:
    """Return the chain whose columns a, alpha, d, theta and prismatic are in `table`."""
    modified = as_choice(convention, "convention", ["standard", "modified"]) == "modified"
    n = max(as_numbers(column, name).size for name, column in table.items())
    columns = {name: _per_joint(column, name, n) for name, column in table.items()}
    for name in ("alpha", "theta"):
        if np.abs(columns[name]).max() > 6.3:
            raise ValueError(f"{name} is {columns[name]}, but it must be in radians.")
    if not np.isin(columns["prismatic"], [0, 1]).all():
        raise ValueError("prismatic must be True or False for each joint.")
    links = np.tile(np.eye(4), (n + 1, 1, 1))
    if base is not None:
        links[0] = as_pose(base, "base")
    for k in range(n):
        links[k if modified else k + 1] @= _screw(0, columns["alpha"][k], columns["a"][k])
        links[k] @= _screw(2, columns["theta"][k], columns["d"][k])
    if tool is not None:
        links[n] @= as_pose(tool, "tool")
    return Chain(links, columns["prismatic"] == 1)


def _read_dh_table(path: str | os.PathLike[str], options: dict[str, Any]) -> dict[str, Any]:
    """Return arguments for `Arm.from_dh`: a file's columns in metres and radians, and `options`."""
    from neurodyn.io import read_table

    table, columns, limits = read_table(path), {}, {}
    for name in table.names:
        if name.lower() in _LABELS:
            continue
        # Skipping a misspelt column could drop a limit without a word.
        if not (match := _COLUMN.fullmatch(name.lower())):
            raise ValueError(
                f"{path} has a column {name!r}. The known ones are joint, a, alpha, d, theta, "
                "prismatic, q_min, q_max, speed_max and acceleration_max, which may end in _m, "
                "_mm, _rad or _deg."
            )
        argument = match[1].replace("qdot", "speed")
        if argument in columns:
            raise ValueError(f"{path} has two columns for {argument}.")
        columns[argument] = table.values(name)[:, 0] * _IN_SI.get(match[2], 1.0)
        if argument in _LIMITS and argument not in options and match[2] in _IN_SI:
            limits[name] = match[2]
    if missing := [name for name in ("a", "alpha", "d") if name not in columns]:
        raise ValueError(f"{path} has no column for {', '.join(missing)}.")
    columns |= options
    sliding = _per_joint(columns.get("prismatic", False), "prismatic", len(table)) == 1
    for name, unit in limits.items():
        for k in np.flatnonzero(sliding != (unit == "mm")):
            raise ValueError(
                f"{path} gives {name} in {unit}, but joint {k + 1} "
                f"{'slides' if sliding[k] else 'turns'}. Give such a column in metres and radians, "
                "with no unit in its name."
            )
    return columns


def _screw(axis: int, angle: float, shift: float) -> Array:
    T, i, j = np.eye(4), (axis + 1) % 3, (axis + 2) % 3
    T[i, i] = T[j, j] = math.cos(angle)
    T[j, i], T[i, j], T[axis, 3] = math.sin(angle), -math.sin(angle), shift
    return T
