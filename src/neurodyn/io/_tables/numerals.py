"""Rows of plain numbers to and from text, exactly and at compiled speed.

Such rows are a JSON list but for their separators, and orjson converts its numbers ten times
quicker than Python or NumPy does.
"""

import struct
from collections.abc import Sequence

import numpy as np
import orjson

from neurodyn._checks import Array

_NUMERAL = b"0123456789+-eE"


def parse_plain(text: str, width: int, delimiter: str, mark: str) -> list[Array] | None:
    r"""Return the columns, if every line is `width` numbers in their plainest spelling.

    >>> parse_plain("1,5;2\n-3;4e2\n", 2, ";", ",")
    [array([ 1.5, -3. ]), array([  2., 400.])]
    """
    data, padding = text.encode(), b" " * (delimiter != " ")
    separators = data.translate(None, _NUMERAL + mark.encode() + padding)
    count = len(separators) // width
    if not count or separators != f"{delimiter * (width - 1)}\n".encode() * count:
        return None
    for ours, theirs in [(mark, "."), (delimiter, ","), ("\n", ",")]:
        data = data if ours == theirs else data.replace(ours.encode(), theirs.encode())
    try:
        numbers = orjson.loads(b"[%b]" % data[:-1])
        packed = struct.Struct(f"{count * width}d").pack(*numbers)  # twice as quick as NumPy
    except (ValueError, struct.error):  # an empty cell, or a spelling such as +1 or .5
        return None
    return list(np.frombuffer(packed).reshape(count, width).T)


def are_alike(lines: Sequence[str]) -> bool:
    """Return whether these lines differ in nothing but their numbers."""
    first, every = (
        text.encode().translate(None, _NUMERAL + b".") for text in (lines[0], "".join(lines))
    )
    return every == first * len(lines)


def format_plain(rows: Array, delimiter: str, gaps: list[str]) -> str:
    r"""Return a line for each row, with the shortest digits that read back exactly.

    `rows` is C-ordered float64 or integers. `gaps` gives the spelling of NaN in each column.

    >>> format_plain(np.array([[0.1, np.nan], [-np.inf, 1e-7]]), ";", ["nan", ""])
    '0.1;\n-inf;1e-7\n'
    """
    cells, width = rows.ravel(), rows.shape[1]
    listed = orjson.dumps(cells, option=orjson.OPT_SERIALIZE_NUMPY)
    letters = np.frombuffer(listed, np.uint8)[1:].copy()
    letters[-1] = ord(",")
    ends = np.flatnonzero(letters == ord(","))
    letters[ends] = ord(delimiter)
    letters[ends[width - 1 :: width]] = ord("\n")
    text = str(letters.data, "ascii")
    if (odd := np.flatnonzero(~np.isfinite(cells))).size:  # JSON has only null for these
        places = zip((odd % width).tolist(), cells[odd].tolist(), strict=True)
        spelled = tuple(gaps[k] if value != value else value for k, value in places)
        return text.replace("null", "%s") % spelled
    return text
