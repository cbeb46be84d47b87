"""Finding the columns, variables or sheets that a user names."""

import re
from collections import defaultdict
from collections.abc import Sequence

Choice = str | int | Sequence[str | int]

_UNIT = re.compile(r"\s*(?:\(([^()]*)\)|\[([^][]*)\])$")
_POSITIONS = re.compile(r"([0-9]+)(?:-([0-9]+))?")
_MOST_LISTED = 12


class Names:
    """An index of names. The first of the `headers` is shown in messages, but any may be used."""

    def __init__(self, headers: Sequence[Sequence[str]], source: str) -> None:
        self._names, self._source = headers[0], source
        self._spellings: list[tuple[bool, Sequence[str], dict[str, list[int]]]] = []
        for header in headers:
            for spelling in (str, str.casefold, bare):
                positions = defaultdict(list)
                for position, name in enumerate(header):
                    positions[spelling(name)].append(position)
                self._spellings.append((spelling is str, header, positions))

    def find(self, wanted: str) -> int | None:
        """Return the position of `wanted`: as spelled, or in any case, or else without a unit."""
        for is_exact, header, positions in self._spellings:
            found = positions.get(wanted if is_exact else wanted.casefold(), [])
            if len(found) > 1:
                rivals = " and ".join(header[position] for position in found)
                raise ValueError(f"In {self._source}, {wanted!r} could mean {rivals}; say which.")
            if found:
                return found[0]
        return None

    def choose(self, choice: Choice) -> list[int]:
        """Return the positions that names, numbers from 1, ranges and stems stand for."""
        if not isinstance(choice, str | int):
            return [position for part in choice for position in self.choose(part)]
        wanted, names, source = str(choice).strip(), self._names, self._source
        if wanted and isinstance(choice, str) and (position := self.find(wanted)) is not None:
            return [position]
        if "," in wanted:
            return self.choose(wanted.split(","))
        if span := _POSITIONS.fullmatch(wanted):
            first, last = int(span[1]), int(span[2] or span[1])
            if 1 <= first <= last <= len(names):
                return list(range(first - 1, last))
            raise ValueError(f"{source} has no column {wanted}; count them from 1 to {len(names)}.")
        for case in [re.NOFLAG, re.IGNORECASE]:  # u1, u2, ..., or the fields of a structure
            member = re.compile(rf"{re.escape(wanted)}([ _]?\d+({_UNIT.pattern})?|\..+)", case)
            if family := [k for k, name in enumerate(names) if member.fullmatch(name)]:
                return family
        raise ValueError(f"{source} has no column {wanted!r}; it has {listed(names)}.")


def bare(name: str) -> str:
    """Return a name without its letter case and unit.

    >>> bare("Time (s)"), unit_of("Time (s)")
    ('time', 's')
    """
    return _UNIT.sub("", name).casefold()


def unit_of(name: str) -> str:
    """Return the unit in brackets at the end of `name`, or nothing."""
    return "".join(match.groups("")) if (match := _UNIT.search(name)) else ""


def listed(names: Sequence[str]) -> str:
    """Return names for a message, cut short if there are many."""
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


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
