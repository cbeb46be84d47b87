"""The quick way through long, clean text: pandas' parser, and a check that it hid nothing."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._tables.cells import MISSING

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?")
_MISSING_SPELLINGS = sorted(MISSING | {each.upper() for each in MISSING} | {"NaN", "None"})
# Given Python's types instead, pandas would swap the warning filters, which no thread may do.
_FLOAT, _OBJECT = np.dtype(float), np.dtype(object)


def parse_clean(
    text: bytes | Path, skip: int, delimiter: str | None, like: list[Array], mark: str, dates: bool
) -> list[Array] | None:
    """Return the columns after `skip` lines, if each line is a full row typed as in `like`.

    `mark` is the decimal mark. ISO dates are converted if `dates`, and otherwise stay text.
    """
    import pandas as pd

    numeric = [k for k, column in enumerate(like) if column.dtype.kind not in "OM"]
    if not numeric or mark == delimiter:
        return None
    words = [k for k in range(len(like)) if k not in numeric]
    dated = [k for k in words if dates and _ISO_DATE.fullmatch(str(like[k][0]))]
    words = [k for k in words if k not in dated]
    by_column: dict[str, Any] = {"dtype": _FLOAT, "na_values": _MISSING_SPELLINGS}
    if len(numeric) < len(like):  # pandas is slower when its settings differ between columns
        by_column = {
            "dtype": dict.fromkeys(words, _OBJECT) | dict.fromkeys(numeric, _FLOAT),
            "na_values": dict.fromkeys([*numeric, len(like)], _MISSING_SPELLINGS),
            "skipinitialspace": True,
        }
    try:
        frame = pd.read_csv(
            io.BytesIO(text) if isinstance(text, bytes) else text.absolute(),
            sep=delimiter or r"\s+",
            header=None,
            skiprows=skip,
            parse_dates=dated or None,
            date_format="ISO8601" if dated else None,
            decimal=mark,
            skip_blank_lines=False,
            keep_default_na=False,
            compression=None,
            **by_column,
        )
    except ValueError:
        return None
    every = [column.to_numpy() for _, column in frame.items()]
    columns, surplus = every[: len(like)], every[len(like) :]
    if len(columns) < len(like) or any(pd.notna(column).any() for column in surplus):
        return None
    if any(columns[k].dtype.kind != "M" for k in dated):
        return None
    if not (words or any(np.isnan(columns[k].min()) for k in numeric + dated)):
        return columns
    # pandas pads a short row, takes a blank one for a missing sample, and lets quotes span lines.
    data = text if isinstance(text, bytes) else text.read_bytes()
    start = 0
    for _ in range(skip):
        start = data.find(b"\n", start) + 1
    tail = data[-1000:]
    blank_lines = tail[len(tail.rstrip(b"\r\n")) :]
    body = np.frombuffer(data, np.uint8)[start : len(data) - len(blank_lines)]
    count = np.count_nonzero(body == ord("\n")) + 1
    if len(frame) != count + max(blank_lines.count(b"\n") - 1, 0) or data.find(b"#", start) >= 0:
        return None
    columns = [column[:count] for column in columns]
    missing = np.isnan([columns[k] for k in numeric])
    if delimiter is None:
        return None if missing.any() or numeric[-1] < len(like) - 1 else columns
    full = np.count_nonzero(body == ord(delimiter)) == count * (frame.shape[1] - 1)
    bare = np.flatnonzero(missing.all(axis=0))
    for k in words:
        bare = bare[columns[k][bare] == ""]
    return columns if full and not bare.size else None
