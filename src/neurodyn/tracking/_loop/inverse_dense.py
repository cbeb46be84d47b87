"""The inverse of a derivative that is one matrix, by Gauss-Jordan elimination in stages."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.inverse import (
    Pivoting,
    determinant_sign,
    eliminate_panel,
    even_rows,
    new_pivoting,
    undo_evening,
    undo_swaps,
)
from neurodyn._linalg.matrices import assign, norm
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import magnitude
from neurodyn.errors import FLAGGED_ERROR
from neurodyn.tracking._loop.corrector import (
    DENSE,
    DENSE_SINGLE,
    NEGLIGIBLE,
    UNUSABLE,
    Corrector,
    adopt_weights,
    spread_of,
)
from neurodyn.tracking._loop.state import Loop

_WORST_CONDITION = FLAGGED_ERROR / EPSILON  # past this, the careful solver must judge the sample
_WORST_SINGLE_CONDITION = 3e4


class Room(NamedTuple):
    """The arrays that `work` uses. All but the `pivoting` are the loop's."""

    matrix: Array
    new_weights: Array
    weights: Array
    corrector: Corrector
    pivoting: Pivoting
    fixed_sign: int


def new_room(loop: Loop, fixed_sign: int) -> tuple[Room, int]:
    """Return the room, and the number of stages."""
    pivoting = new_pivoting(len(loop.derivative), loop.derivative.dtype)
    room = Room(
        loop.derivative, loop.new_weights, loop.weights, loop.corrector, pivoting, fixed_sign
    )
    return room, 4 - (-len(loop.derivative) // pivoting.panel.shape[1])


def work(wrapped: Any, stage: int) -> None:
    """Do one stage of a renewal; see `renewal`."""
    _work(wrapped, stage)


@kernel
def _work(wrapped: Any, stage: int) -> None:
    room = contents(wrapped)
    matrix, pivoting, form = room.matrix, room.pivoting, room.corrector.form[0]
    top, width = (stage - 2) * pivoting.panel.shape[1], pivoting.panel.shape[1]
    if stage == 1:
        for i in range(len(matrix)):
            short_loop()
            pivoting.columns[i] = room.new_weights.flat[i * (room.weights.size // len(matrix))]
        even_rows(matrix, pivoting)
    elif top < len(matrix):
        if not eliminate_panel(matrix, top, pivoting):
            form["cancellation"] = np.inf
    elif top < len(matrix) + width:
        undo_swaps(matrix, pivoting)
        form["condition"] = undo_evening(matrix, pivoting)
    elif not form["condition"] * form["cancellation"] < _WORST_CONDITION:
        form["kind"] = UNUSABLE
    else:
        _install(room)


@kernel
def _install(room: Room) -> None:
    corrector, pivoting, size = room.corrector, room.pivoting, norm(room.matrix)
    form = corrector.form[0]
    form["determinant_sign"] = room.fixed_sign or determinant_sign(room.matrix, pivoting)
    adopt_weights(form, room.weights, room.new_weights, size)
    if corrector.left.size:
        spread = spread_of(pivoting.rows)[1] * spread_of(pivoting.columns)[1]
        if form["condition"] * np.sqrt(spread) < _WORST_SINGLE_CONDITION:
            form["kind"], form["gain"] = DENSE_SINGLE, size
            wide, narrow, unit = room.matrix.flat, corrector.left[0].flat, 1.0 / size
            for i in range(room.matrix.size):
                value = wide[i] * unit
                narrow[i] = value if magnitude(value) > NEGLIGIBLE else 0.0
            return
    form["kind"] = DENSE
    assign(corrector.inverse, room.matrix, 1.0)
