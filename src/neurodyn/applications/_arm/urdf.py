"""The serial chain between two links of a URDF file."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from neurodyn._checks import Array, as_choice
from neurodyn.applications._arm.geometry import as_direction, make_pose, z_onto
from neurodyn.applications._arm.kinematics import Chain, Place

_MOVING = ("revolute", "continuous", "prismatic")


class Robot(NamedTuple):
    """A chain, with what its file says of it."""

    chain: Chain
    joint_names: list[str]
    limits: list[list[Any]]  # least and greatest position, speed and acceleration; None if unknown
    places: dict[str, Place]  # of the links that the chain carries


class _Joint(NamedTuple):
    name: str
    parent: str
    child: str
    element: Element


def read_urdf(source: str | os.PathLike[str], tip: str | None, base: str | None) -> Robot:
    """Return the chain from `base` to `tip`. `source` is a path or the XML."""
    is_text = isinstance(source, str) and source.lstrip().startswith("<")
    text = str(source) if is_text else Path(source).read_bytes()
    try:
        return _chain_of(_parse(text), tip, base)
    except (ValueError, LookupError, expat.ExpatError) as error:
        where = "the URDF" if is_text else source
        raise ValueError(f"Cannot read {where}: {str(error).rstrip('.')}.") from None


def _parse(text: str | bytes) -> Element:
    def refuse(name: str, *_: Any) -> None:
        raise ValueError(f"it declares the XML entity {name!r}, and entities are not expanded")

    # Expat fetches nothing by itself. Namespaces are off, as Gazebo's tags often lack theirs.
    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.EntityDeclHandler = refuse
    parser.Parse(text.lstrip(), True)
    robot = builder.close()
    if robot.tag != "robot":
        raise ValueError(f"its root is <{robot.tag}>, not <robot>")
    if any(each.tag.startswith("xacro:") for each in robot):
        raise ValueError("it has xacro macros; expand them first with `xacro`")
    return robot


def _tree_of(robot: Element) -> tuple[list[str], dict[str, _Joint]]:
    """Return the names of the links, and for each but the root the joint that carries it."""
    links = dict.fromkeys(each.get("name", "") for each in robot.findall("link"))
    joints: dict[str, _Joint] = {}
    names = set()
    for element in robot.findall("joint"):
        name = element.get("name", "")
        parent, child = (_child(element, end).get("link", "") for end in ("parent", "child"))
        if name in names or not name:
            raise ValueError(f"each joint needs a name of its own, but one has {name!r}")
        for end, link in ("parent", parent), ("child", child):
            if link not in links:
                raise ValueError(f"the {end} of joint {name!r} is {link!r}, which is no link")
        if child in joints:
            raise ValueError(f"link {child!r} has two parents, by {joints[child].name} and {name}")
        joints[child] = _Joint(name, parent, child, element)
        names.add(name)
    if not joints:
        raise ValueError("it has no joints")
    return list(links), joints


def _chain_of(robot: Element, tip: str | None, base: str | None) -> Robot:
    links, joints = _tree_of(robot)
    below: dict[str, list[_Joint]] = {link: [] for link in links}
    for joint in joints.values():
        below[joint.parent].append(joint)
    if tip is None:
        ends = [link for link in joints if not below[link]]
        if len(ends) != 1:
            raise ValueError(f"give tip=, since the robot ends in {', '.join(ends) or 'a loop'}")
        tip = ends[0]
    path, root = set(), as_choice(tip, "tip", links)
    base = base if base is None else as_choice(base, "base", links)
    while root != base and root in joints:
        if root in path:
            raise ValueError(f"its joints form a loop through link {root!r}")
        path.add(root)
        root = joints[root].parent
    if base not in (None, root):
        raise ValueError(f"link {tip!r} does not hang from link {base!r}")

    places, waiting, moving, steps = {root: Place(0, np.eye(4))}, [root], [], []
    while waiting:
        slot, offset = places[link := waiting.pop()]
        for joint in below[link]:
            if joint.child in places:
                raise ValueError(f"its joints form a loop through link {joint.child!r}")
            if joint.element.get("type") == "fixed":
                places[joint.child] = Place(slot, offset @ _origin(joint))
            elif joint.child in path:
                turn = z_onto(_axis(joint))
                moving.append(joint)
                steps.append(offset @ _origin(joint) @ turn)
                places[joint.child] = Place(slot + 1, turn.T.copy())
            else:  # a finger, or another limb
                continue
            waiting.append(joint.child)
    if not moving:
        raise ValueError(f"no joint moves between the links {root!r} and {tip!r}")
    sliding = np.array([joint.element.get("type") == "prismatic" for joint in moving])
    chain = Chain(np.array([*steps, places[tip].offset]), sliding)
    limits = [list(each) for each in zip(*map(_limits, moving), strict=True)]
    return Robot(chain, [joint.name for joint in moving], limits, places)


def _origin(joint: _Joint) -> Array:
    from scipy.spatial.transform import Rotation

    angles = _numbers(joint, "origin", "rpy", "0 0 0")
    return make_pose(_numbers(joint, "origin", "xyz", "0 0 0"), Rotation.from_euler("xyz", angles))


def _axis(joint: _Joint) -> Array:
    """Return the axis of a joint of the chain, which must have one coordinate of its own."""
    as_choice(joint.element.get("type"), f"the type of joint {joint.name!r}", (*_MOVING, "fixed"))
    if joint.element.find("mimic") is not None:
        raise ValueError(f"joint {joint.name!r} mimics another; choose a tip before it")
    return as_direction(_numbers(joint, "axis", "xyz", "1 0 0"), f"the axis of {joint.name!r}")


def _limits(joint: _Joint) -> list[Any]:
    low, high = -math.inf, math.inf
    if joint.element.get("type") != "continuous":
        if not {"lower", "upper"} & _child(joint.element, "limit").attrib.keys():
            raise ValueError(f"joint {joint.name!r} has no <limit> with lower and upper")
        low, high = (_numbers(joint, "limit", end, "0")[0] for end in ("lower", "upper"))
    rates = [_numbers(joint, "limit", name, "0")[0] for name in ("velocity", "acceleration")]
    if low > high or min(rates) < 0:
        raise ValueError(f"the <limit> of joint {joint.name!r} allows no motion")
    return [low, high, *(rate or None for rate in rates)]  # exporters write 0 for "not set"


def _child(element: Element, tag: str) -> Element:
    found = element.findall(tag)
    if len(found) > 1:
        raise ValueError(f"joint {element.get('name')!r} has more than one <{tag}>")
    return found[0] if found else Element(tag)


def _numbers(joint: _Joint, tag: str, attribute: str, default: str) -> list[float]:
    """Return as many numbers as `default` has. Only a limit may be infinite."""
    text, count = _child(joint.element, tag).get(attribute, default), len(default.split())
    try:
        values = [float(word) for word in text.split()]
    except ValueError:
        values = []
    if len(values) != count or (np.isnan(values) if tag == "limit" else ~np.isfinite(values)).any():
        wanted = "a number" if count == 1 else f"{count} numbers"
        raise ValueError(f'joint {joint.name!r} has <{tag} {attribute}="{text}">, not {wanted}')
    return values
