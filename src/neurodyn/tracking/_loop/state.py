"""Everything that the compiled loop reads and writes."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.vectors import aligned_zeros
from neurodyn.tracking._loop.corrector import Corrector, new_corrector
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._loop.predictor import History, new_history
from neurodyn.tracking._loop.schedule import IDLE, Costs, costs_of

# The rows of `Loop.work`. The X of new factors waits in FACTORED until its sample is accepted, and
# is the ANCHOR then. PROBE is the direction in which the factors did worst when last probed.
# UPCOMING is the X of factors that are being computed in stages.
RESIDUAL, ERROR, FACTORED, ANCHOR, PROBE, UPCOMING = range(6)
KEPT_ERROR, PROBED, DIRECTION, WEIGHTED, RETURNED = range(6, 11)

CONTROL = np.dtype(
    [
        ("has_factors", np.int64),
        ("age", np.int64),  # samples that the present factors have solved
        ("method", np.int64),  # of the last factorisation
        ("direct_left", np.int64),  # samples to solve directly before trying factors again
        ("backoff", np.int64),  # refreshes in a row that did not pay
        ("stage", np.int64),  # the next of a renewal that is spread over samples; see `schedule`
        ("revisions", np.int64),  # changes of structure for the sample in hand
        ("corrections", np.int64),
        ("refactorizations", np.int64),
        ("direct_solves", np.int64),
        ("residual_floor", np.float64),  # rounding levels, relative to the size of X
        ("error_floor", np.float64),
        ("deepest_residual", np.float64),  # at which corrections beyond the tolerance have stalled
        ("last_miss", np.float64),  # relative error of the last prediction
        ("spent", np.float64),  # costs, in corrections: since and including the last refresh,
        ("recent", np.float64),  # of a sample lately,
        ("direct_cost", np.float64),  # and of a direct solve
        ("probe_age", np.float64),  # the next probe is due at this age or drift
        ("probe_drift", np.float64),
        ("fresh_contraction", np.float64),  # of the present factors, when they were new
    ]
)
# The caller fills in the time, and the share of the residual that a transient makes due.
LOG = np.dtype(
    [
        ("time", np.float64),
        ("residual", np.float64),
        ("corrections", np.int32),
        ("determinant_sign", np.int32),
        ("refactorized", np.bool_),
        ("direct", np.bool_),
        ("crossed", np.bool_),
    ],
    align=True,
)
# What the loop, its host, and the parts that are compiled apart tell each other. None is saved.
EXCHANGE = np.dtype(
    [
        *(
            (name, np.int64) for name in ("advance", "refresh", "solve", "derive")
        ),  # addresses or 0,
        *((name, np.int64) for name in ("correct", "revise")),  # these for a piecewise equation
        ("renew", np.int64),  # this if it is not; then "refresh" is the same or 0
        ("factorize", np.int64),  # the `Bound` driver of the later stages
        *((name, np.int64) for name in ("first_stage", "end_stage", "n_stages")),
        ("may_spread", np.int64),  # whether the stages may be spread over samples
        ("position", np.int64),  # the sample at which the loop starts, and then has stopped
        ("status", np.int64),
        ("verdict", np.int64),  # of the family's `revise` or compiled direct solver,
        ("determinant_sign", np.int64),  # and what it found
        ("is_open", np.int64),  # whether `driver.step` may run, without the tracker's lock
        ("is_overwritten", np.int64),  # whether the factors may not be those of the anchor
        ("stopped_at", np.float64),  # the time of a sample that was begun but not accepted, or NaN
    ]
)


class Loop(NamedTuple):
    """The arrays of one tracked equation."""

    kernels: Any
    costs: Costs
    tolerance: float
    has_callbacks: bool
    keeps_solution: bool  # whether the last X is kept in the row RETURNED
    corrector: Corrector
    derivative: Array  # of a renewal, with its weights
    new_weights: Array
    history: History
    control: Array  # as it is now, and as it was when the last sample was accepted
    exchange: Array
    anchor: Sample  # the last sample that was factorised or solved directly
    anchor_units: Array  # the reciprocal norms of its watched coefficients
    upcoming: Sample  # the sample whose factors are being computed in stages
    last_right_side: Array  # empty unless the equation is linear
    structure: Array  # these four are empty unless the equation is piecewise
    last_structure: Array
    memory: Array
    last_memory: Array
    derived: Array
    weights: Array  # bring the entries of a badly scaled X to like sizes
    work: Array
    step_log: Array  # of a lone sample in hand
    last_log: Array  # of the last sample that was accepted


def new_loop(
    equation: Equation,
    shapes: list[tuple[int, ...]],
    dtype: Any,
    tolerance: float,
    keeps_solution: bool,
) -> Loop:
    """Return the state before the first sample, for coefficients of these shapes."""
    control, exchange = np.zeros(2, CONTROL), np.zeros(1, EXCHANGE)
    control["direct_left"], exchange["stopped_at"] = not equation.starts_from_zero, np.nan
    control["stage"], anchor = IDLE, tuple(np.zeros(shape, dtype) for shape in shapes)
    pieces, shape = equation.piecewise, equation.shape
    structure = pieces.structure if pieces else np.zeros(0, np.int64)
    memory = pieces.memory if pieces else np.zeros(0)
    return Loop(
        kernels=equation.kernels,
        costs=costs_of(equation),
        tolerance=tolerance,
        has_callbacks=bool(equation.callbacks),
        keeps_solution=keeps_solution,
        corrector=new_corrector((0, 0) if pieces else shape, dtype, equation.dense_order),
        derivative=np.zeros((equation.dense_order,) * 2, dtype),
        new_weights=np.ones(shape),
        history=new_history(shape, dtype),
        control=control,
        exchange=exchange,
        anchor=anchor,
        upcoming=tuple(map(np.zeros_like, anchor[: equation.watched])) + anchor[equation.watched :],
        anchor_units=np.zeros(equation.watched),
        last_right_side=np.zeros(shapes[-1] if equation.is_linear else (0, 0), dtype),
        structure=structure,
        last_structure=structure.copy(),
        memory=memory,
        last_memory=memory.copy(),
        derived=equation.derived,
        weights=pieces.weights if pieces else np.ones(shape),
        work=aligned_zeros((RETURNED + keeps_solution, *shape), dtype),
        step_log=np.zeros(1, LOG),
        last_log=np.zeros(1, LOG),
    )
