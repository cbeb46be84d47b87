"""What an arm is asked to do and to avoid: tasks, walls and spheres."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from neurodyn._checks import as_choice, as_real, check_field
from neurodyn.applications._arm.geometry import ZERO, as_direction, as_point

# A frame's name, or that and (x, y, z) in the frame.
Point = str | tuple[str, ArrayLike]

POSE, POSITION, PLANAR, PLANAR_POSE, POINTING = range(5)  # the last is a pose with a free axis
_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}


class Kind(NamedTuple):
    """A choice of controlled coordinates."""

    code: int
    rows: list[int]  # of the twist (vx, vy, vz, wx, wy, wz)
    shape: tuple[int, ...]  # of one target
    form: str  # of one target, in words


KINDS = {
    "pose": Kind(POSE, [0, 1, 2, 3, 4, 5], (4, 4), "a 4x4 pose"),
    "position": Kind(POSITION, [0, 1, 2], (3,), "(x, y, z)"),
    "planar": Kind(PLANAR, [0, 1], (2,), "(x, y)"),
    "planar_pose": Kind(PLANAR_POSE, [0, 1, 5], (3,), "(x, y, heading)"),
}


@dataclass(frozen=True, eq=False)
class Task:
    """Coordinates of one frame of an arm that are to follow a target.

    Parameters
    ----------
    kind : {"pose", "position", "planar", "planar_pose"}
        A target is a 4x4 pose, (x, y, z), (x, y), or (x, y, heading about z).
    frame : str, or (str, (x, y, z))
        One of `Arm.frames`, or a point in one.
    weight : float
        Of this task's squared velocity error, where tasks compete.
    free_axis : {"x", "y", "z"} or (x, y, z), optional
        An axis of the frame about which a pose may turn freely, as a drill may.
    """

    kind: str = "pose"
    frame: Point = "tip"
    _: KW_ONLY
    weight: float = 1.0
    free_axis: Any = None

    def __post_init__(self) -> None:
        as_choice(self.kind, "task", KINDS)
        check_field(self, "frame", as_attached)
        check_field(self, "weight", as_real, above=0)
        check_field(self, "free_axis", _as_axis)
        if self.free_axis is not None and self.kind != "pose":
            raise ValueError(f"free_axis needs a task of the kind 'pose', not {self.kind!r}.")


@dataclass(frozen=True, eq=False)
class Wall:
    """A plane that chosen points of an arm may not cross.

    Parameters
    ----------
    point, normal : (x, y, z)
        A point of the plane, and the direction of the free side, in the arm's base.
    frames : str or list
        The points to keep out: each one of `Arm.frames`, or that and (x, y, z) in it.
    margin : float
        The distance to keep, such as the radius of the link.
    """

    point: Any
    normal: Any
    frames: Any = "tip"
    _: KW_ONLY
    margin: float = 0.0

    def __post_init__(self) -> None:
        check_field(self, "point", as_point)
        check_field(self, "normal", as_point)
        as_direction(self.normal, "normal")
        check_field(self, "frames", _as_points)
        check_field(self, "margin", as_real, at_least=0)


@dataclass(frozen=True, eq=False)
class Sphere:
    """A ball that chosen points of an arm may not enter. `frames` and `margin` are as in `Wall`."""

    centre: Any
    radius: float
    frames: Any = "tip"
    _: KW_ONLY
    margin: float = 0.0

    def __post_init__(self) -> None:
        check_field(self, "centre", as_point)
        check_field(self, "radius", as_real, above=0)
        check_field(self, "frames", _as_points)
        check_field(self, "margin", as_real, at_least=0)


def as_attached(value: Any, name: str) -> tuple[str, tuple[float, ...]]:
    """Return a `Point` as a frame's name and a place in that frame."""
    if isinstance(value, str):
        return value, ZERO
    if not (isinstance(value, Sequence) and len(value) == 2 and isinstance(value[0], str)):
        raise TypeError(f"{name} must be a frame's name or (name, (x, y, z)), not {value!r}.")
    return value[0], tuple(as_point(value[1], f"The point in {value[0]}").tolist())


def _as_points(value: Any, name: str) -> list[Any]:
    if not isinstance(value, Sequence) or not value:
        raise TypeError(f"{name} must be a frame's name or a list of them, not {value!r}.")
    is_one = isinstance(value, str) or (len(value) == 2 and _is_position(value[1]))
    return [as_attached(each, name) for each in ([value] if is_one else value)]


def _is_position(value: Any) -> bool:
    return isinstance(value, Iterable) and all(isinstance(each, Real) for each in value)


def _as_axis(value: Any, name: str) -> Any:
    axis = _AXES[as_choice(value, name, _AXES)] if isinstance(value, str) else value
    as_direction(axis, name)
    return as_point(axis, name)
