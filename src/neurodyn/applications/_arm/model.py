"""A serial arm: its kinematics and limits, from functions or a Denavit-Hartenberg table."""

import math
import os
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_count, as_finite, as_numbers, as_real
from neurodyn._native.jit import compiled, driver, type_of
from neurodyn.applications._arm.allocation import WEAK, allocate, new_allocation
from neurodyn.applications._arm.kinematics import (
    TASKS,
    Chain,
    Function,
    Task,
    Tip,
    as_pose,
    evaluate_functions,
    forward_kinematics,
    new_tip,
)

_MOST_JOINTS = 1000
_SPEED_MAX = 10.0

_COLUMN = re.compile(
    r"(a|alpha|d|theta|prismatic|q_min|q_max|speed_max|qdot_max)(?:_(m|mm|rad|deg)(?:_s)?)?"
)
_IN_SI = {"mm": 1e-3, "deg": math.pi / 180}
_LIMITS = ("q_min", "q_max", "speed_max")
_LABELS = ("joint", "link", "name")

_TIP_TYPE = type_of(new_tip(Chain(np.zeros((2, 4, 4)), np.zeros(1, bool))))
_allocate = driver(allocate)


class JointRates(NamedTuple):
    """The joint rates for one velocity of the tip."""

    rates: Array
    unmet: Array  # the part of the velocity that they do not give
    achieved: bool  # whether that part is negligible
    rank: int  # of the task's Jacobian


class Arm:
    """The kinematics and limits of a serial arm. It holds no state, and can be shared.

    Build one with `from_dh` or `from_table`, or give your own functions here.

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
    speed_max : float or (n,) array
        The greatest speed of each joint, which may be infinite.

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
        speed_max: ArrayLike = _SPEED_MAX,
    ) -> None:
        if not callable(pose) or not callable(jacobian):
            raise TypeError("pose and jacobian must be functions; for a table, use Arm.from_dh.")
        n = as_count(n_joints, "n_joints", at_most=_MOST_JOINTS)
        self._set_up(Chain(np.zeros((0, 4, 4)), np.zeros(n, bool)), q_min, q_max, speed_max)
        self.functions: tuple[Function, Function] | None = (pose, jacobian)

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
        speed_max: ArrayLike = _SPEED_MAX,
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
        q_min, q_max, speed_max
            As for `Arm`.
        """
        table = {"a": a, "alpha": alpha, "d": d, "theta": theta, "prismatic": prismatic}
        arm = cls.__new__(cls)
        arm._set_up(_dh_chain(table, convention, base, tool), q_min, q_max, speed_max)
        return arm

    @classmethod
    def from_table(cls, path: str | os.PathLike[str], *, convention: str, **options: Any) -> "Arm":
        """Read `from_dh`'s arguments from the columns of a file; `options` add or replace some.

        A column's name may end in its unit, as in ``a_mm`` or ``speed_max_deg_s``.
        """
        return cls.from_dh(convention=convention, **_read_dh_table(path, options))

    def _set_up(self, chain: Chain, q_min: Any, q_max: Any, speed_max: Any) -> None:
        self.chain, self.functions = chain, None
        self.n_joints = n = as_count(len(chain.prismatic), "n_joints", at_most=_MOST_JOINTS)
        given = {"q_min": q_min, "q_max": q_max, "speed_max": speed_max}
        limits = np.array([_per_joint(given[name], name, n, finite=False) for name in given])
        limits.flags.writeable = False
        self.q_min, self.q_max, self.speed_max = low, high, speed = limits
        if not (ranged := (low <= high) & (low < np.inf) & (high > -np.inf)).all():
            k = ranged.argmin()
            raise ValueError(f"q_min[{k}] is {low[k]} and q_max[{k}] is {high[k]}: not a range.")
        if not (speed > 0).all():
            raise ValueError(f"speed_max must be above 0, but it is {speed_max}.")

    def pose(self, q: ArrayLike) -> Array:
        """Return the 4x4 pose of the tip."""
        return self.locate(q)[0].pose

    def jacobian(self, q: ArrayLike) -> Array:
        """Return the 6 x n Jacobian of the tip in base axes: linear, then angular velocity."""
        return self.locate(q)[0].jacobian

    def skeleton(self, q: ArrayLike) -> Array:
        """Return the (n + 2, 3) points to draw: the base's origin, each joint, and the tip."""
        if self.functions:
            raise TypeError("Only an arm with a DH table knows where its joints are.")
        tip = self.locate(q)[0]
        return np.vstack([np.zeros(3), tip.origins, tip.pose[:3, 3]])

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

    def scales(self, q: ArrayLike, task: str) -> tuple[Task, Array, Array]:
        """Return the task, and the factors on its rows and on the joints that remove all units."""
        chosen = TASKS[as_choice(task, "task", TASKS)]
        tip, known_rows = self.locate(q)
        if chosen.rows[-1] >= known_rows:
            raise ValueError(
                f"The task {task!r} needs more than the {known_rows} coordinates that pose(q) "
                f"returns; use task={'planar' if known_rows == 2 else 'position'!r}."
            )
        turning = tip.jacobian[3:].any(axis=0) | (known_rows < 6)
        size = float(np.linalg.norm(tip.jacobian[:3, turning], axis=0).max(initial=0.0))
        # A wrist alone, or a tip on every axis, has no lever to measure.
        size = size if size > 1e-6 * np.abs(tip.pose[:3, 3]).max() else 1.0
        weights = np.zeros(6)
        weights[chosen.rows] = np.repeat([1 / size, 1.0], 3)[chosen.rows]
        return chosen, weights, np.where(turning, 1.0, size)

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
        chosen, weights, units = self.scales(q, task)
        rows, wanted = chosen.rows, as_finite(velocity, "velocity", real=True)
        if wanted.shape != (len(rows),):
            raise ValueError(
                f"velocity has shape {wanted.shape}, but the task {task!r} has {len(rows)} "
                "coordinates."
            )
        penalty = np.linalg.norm(weights[rows] * wanted) / WEAK**2
        if damping is not None:
            damping = as_real(damping, "damping", at_least=1e-6)
            penalty, weights, units = np.inf, np.ones(6), np.ones(self.n_joints)
        J, problem = self.jacobian(q)[rows], new_allocation(self.n_joints)
        problem.J[rows] = scaled = weights[rows, None] * J * units
        U, sigma, _ = np.linalg.svd(scaled)
        rank = int((sigma > sigma[0] * max(J.shape) * np.finfo(float).eps).sum())
        # What no rates can give must not cause damping of the rest.
        problem.demand[rows] = U[:, :rank] @ (U[:, :rank].T @ (weights[rows] * wanted))
        problem.lower[:] = np.where(q > self.q_min, -self.speed_max, 0.0) / units
        problem.upper[:] = np.where(q < self.q_max, self.speed_max, 0.0) / units
        _allocate(problem, float(penalty), damping or 0.0)
        rates = np.clip(problem.x * units, -self.speed_max, self.speed_max)
        unmet = wanted - J @ rates
        achieved = np.linalg.norm(unmet) <= 1e-8 * np.linalg.norm(wanted)
        return JointRates(rates, unmet, bool(achieved), rank)

    def __getstate__(self) -> dict[str, Any]:
        limits = {"q_min": self.q_min, "q_max": self.q_max, "speed_max": self.speed_max}
        if self.functions:
            return {"pose": self.functions[0], "jacobian": self.functions[1], **limits}
        return {**self.chain._asdict(), **limits}

    def __setstate__(self, state: dict[str, Any]) -> None:
        n = len(state["q_min"])
        limits = {name: state[name] for name in ("q_min", "q_max", "speed_max")}
        if "pose" in state:
            Arm.__init__(self, n, state["pose"], state["jacobian"], **limits)
            return
        links = np.array([as_pose(link, "a link") for link in state["links"]])
        if len(links) != n + 1:
            raise ValueError(f"{n} joints need {n + 1} links, not {len(links)}.")
        self._set_up(Chain(links, _per_joint(state["prismatic"], "prismatic", n) == 1), **limits)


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
                "prismatic, q_min, q_max and speed_max, which may end in _m, _mm, _rad or _deg."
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
