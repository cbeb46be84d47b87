"""Finding the columns, variables or sheets that a user names."""

import re
from collections.abc import Callable, Sequence

Choice = str | int | Sequence[str | int]

_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^][]*\])$")
_POSITIONS = re.compile(r"([0-9]+)(?:-([0-9]+))?")
_MOST_LISTED = 12


def bare(name: str) -> str:
    """Return a name without its letter case and unit.

    >>> bare("Time (s)")
    'time'
    """
    return _UNIT.sub("", name).casefold()


def listed(names: Sequence[str]) -> str:
    """Return names for a message, cut short if there are many."""
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def find_name(wanted: str, names: Sequence[str], source: str) -> int | None:
    """Return the position of `wanted`: as spelled, or else in any case, or else without a unit."""
    spellings: list[Callable[[str], str]] = [str, str.casefold, bare]
    for spelling in spellings:
        target = wanted if spelling is str else wanted.casefold()
        found = [position for position, name in enumerate(names) if spelling(name) == target]
        if len(found) > 1:
            rivals = " and ".join(names[position] for position in found)
            raise ValueError(f"In {source}, {wanted!r} could mean {rivals}; spell out which.")
        if found:
            return found[0]
    return None


def find_columns(choice: Choice, headers: Sequence[Sequence[str]], source: str) -> list[int]:
    """Return the positions of the chosen columns, which any of the `headers` may name."""
    if not isinstance(choice, str | int):
        return [position for part in choice for position in find_columns(part, headers, source)]
    wanted, names = str(choice).strip(), headers[0]
    for header in headers if wanted and isinstance(choice, str) else []:
        if (position := find_name(wanted, header, source)) is not None:
            return [position]
    if "," in wanted:
        return find_columns(wanted.split(","), headers, source)
    if span := _POSITIONS.fullmatch(wanted):
        first, last = int(span[1]), int(span[2] or span[1])
        if 1 <= first <= last <= len(names):
            return list(range(first - 1, last))
        raise ValueError(f"{source} has no column {wanted}; count them from 1 to {len(names)}.")
    for case in [re.NOFLAG, re.IGNORECASE]:
        member = re.compile(rf"{re.escape(wanted)}[ _]?\d+", case)
        if family := [k for k, name in enumerate(names) if member.fullmatch(_UNIT.sub("", name))]:
            return family
    raise ValueError(f"{source} has no column {wanted!r}; it has {listed(names)}.")


def numbered(name: str, count: int) -> list[str]:
    """Return the names of the columns of a variable: ``u`` alone, or ``u1``, ``u2`` and so on."""
    joint = "_" if name[-1:].isdigit() else ""
    return [name] if count == 1 else [f"{name}{joint}{k + 1}" for k in range(count)]


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Return `names` with the blanks filled in and each repeat marked by its position."""
    seen: dict[str, None] = {}
    for position, name in enumerate(names, start=1):
        unique = name or f"column{position}"
        while unique in seen:
            unique += f"_{position}"
        seen[unique] = None
    return tuple(seen)
