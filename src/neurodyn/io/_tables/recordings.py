"""A plant's inputs and outputs, picked from the columns of a table."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from neurodyn._checks import Array
from neurodyn.io._tables.table import Table

# The stamps of a short record, printed to a few digits, give its spacing only roughly.
_SAME_STEP = 0.01


class Recording(NamedTuple):
    """Inputs and outputs with their columns' names, and the time column if there is one."""

    u: Array
    y: Array | None
    inputs: list[str]
    outputs: list[str]
    stamps: dict[str, Array]
    sample_time: float | None

    def frames(self) -> tuple[Any, Any]:
        """Return the inputs and the outputs as pandas objects, which carry their names."""
        import pandas

        outputs = pandas.DataFrame(self.y, columns=self.outputs)
        return pandas.DataFrame(self.u, columns=self.inputs), outputs.squeeze("columns")


def read_recording(
    table: Table, inputs: Sequence[str], outputs: Sequence[str], time: str | None
) -> Recording:
    """Return these columns; there may be no `outputs`."""
    u_names, y_names = table.select(list(inputs)), table.select(list(outputs)) if outputs else []
    if shared := [name for name in u_names if name in y_names]:
        raise ValueError(f"{table.source}: the column {shared[0]} cannot be both input and output.")
    line = table.timeline(time)
    stamps = {} if line is None else {line.name: line.stamps}
    step = line.step if line is not None else 1 / table.rate if table.rate else None
    y = table.values(y_names, missing=True) if outputs else None
    return Recording(table.values(u_names), y, u_names, y_names, stamps, step)


def choose_columns(
    table: Table, inputs: list[str] | None, outputs: list[str] | None, time: str | None
) -> tuple[list[str], list[str]]:
    """Fill in what was not named: columns called u and y, or else all that is left."""
    signals = table.signals(time)
    u_names = table.select(inputs) if inputs else _called(signals, "u|in|input")
    y_names = table.select(outputs) if outputs else _called(signals, "y|out|output")
    if not (u_names or y_names) and len(signals) == 2:
        return signals[:1], signals[1:]
    if others := [name for name in signals if name not in u_names + y_names]:
        u_names, y_names = (
            u_names or (others if y_names else []),
            y_names or (others if u_names else []),
        )
    if not (u_names and y_names):
        raise ValueError(
            f"{table.source}: say which columns are inputs and outputs with --input and --output. "
            f"Its signals are {', '.join(signals) or 'none'}."
        )
    return u_names, y_names


def _called(names: Sequence[str], stems: str) -> list[str]:
    return [name for name in names if re.fullmatch(rf"({stems})_?\d*", name, re.IGNORECASE)]


def common_sample_time(steps: dict[str, float | None]) -> float | None:
    """Return the sample time that these sources share, as far as they state one."""
    known = {source: step for source, step in steps.items() if step}
    if known and not math.isclose(min(known.values()), max(known.values()), rel_tol=_SAME_STEP):
        listed = ", ".join(f"{source} has {step:g}" for source, step in known.items())
        raise ValueError(f"The sample times must be the same, but {listed}.")
    return next(iter(known.values()), None)
