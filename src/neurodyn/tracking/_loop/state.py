"""Everything that the compiled loop reads and writes."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.inverse import Pivoting, new_pivoting
from neurodyn.tracking._loop.corrector import Corrector, new_corrector
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._loop.history import History, new_history
from neurodyn.tracking._loop.renewal import Costs, costs_of

# The rows of `Loop.work`. The X of new factors waits in FACTORED until its sample is accepted.
RESIDUAL, ERROR, FACTORED, ANCHOR, KEPT_ERROR, PROBED, DIRECTION, WEIGHTED = range(8)

CONTROL = np.dtype(
    [
        ("position", np.int64),  # the sample of this call at which the loop stopped
        ("age", np.int64),  # samples accepted with the present factors; -1 without factors
        ("direct_left", np.int64),  # samples to solve directly before trying factors again
        ("setbacks", np.int64),  # refreshes in a row that did not pay
        ("method", np.int64),  # of the last factorisation
        ("scaled", np.int64),  # whether errors are measured with `Loop.weights`
        ("regime", np.int64),  # of the last sample
        ("factor_regime", np.int64),
        ("corrections", np.int64),
        ("refactorizations", np.int64),
        ("direct_solves", np.int64),
        ("tolerance", np.float64),
        ("residual_floor", np.float64),  # rounding levels, relative to the size of X
        ("error_floor", np.float64),
        ("last_miss", np.float64),  # relative error of the last prediction
        ("spent", np.float64),  # costs, in corrections: since and including the last refresh,
        ("recent", np.float64),  # of a sample lately,
        ("direct_cost", np.float64),  # and of a direct solve
        ("probe_age", np.float64),  # the next probe is due at this age or drift
        ("probe_drift", np.float64),
        ("fresh_contraction", np.float64),  # of the present factors, when they were new
    ]
)
LOG = np.dtype(
    [
        ("time", np.float64),
        ("residual", np.float64),
        ("corrections", np.int32),
        ("regime", np.int32),
        ("refactorized", np.bool_),
        ("direct", np.bool_),
        ("crossed", np.bool_),
    ],
    align=True,
)
# The addresses of the drivers that are compiled apart from the loop, or 0, and their answers.
# Dense factors are stale if they must be rebuilt from the anchor before they are used.
LINKS = np.dtype([(name, np.int64) for name in ["refresh", "solve", "answer", "regime", "stale"]])


class Loop(NamedTuple):
    """The arrays of one tracked equation."""

    equation: Any
    costs: Costs
    fixed_regime: int
    corrector: Corrector
    pivoting: Pivoting
    history: History
    control: Array  # as it is now, and as it was when the last sample was accepted
    links: Array
    anchor: Sample  # the last sample that was factorised or solved directly
    anchor_units: Array  # its reciprocal norms; the coefficients after them are right sides
    last_right_side: Array  # empty unless the equation is linear
    weights: Array  # bring the entries of a badly scaled X to like sizes
    probe: Array
    work: Array
    step_log: Array


def new_loop(
    equation: Equation, shapes: list[tuple[int, ...]], dtype: Any, tolerance: float
) -> Loop:
    """Return the state before the first sample, for coefficients of these shapes."""
    control = np.zeros(2, CONTROL)
    control["age"], control["tolerance"] = -1, tolerance
    control["direct_left"] = not equation.starts_from_zero
    return Loop(
        equation=equation.kernels,
        costs=costs_of(equation),
        fixed_regime=equation.fixed_regime,
        corrector=new_corrector(equation.shape, dtype, equation.dense_order),
        pivoting=new_pivoting(equation.dense_order, dtype),
        history=new_history(equation.shape, dtype),
        control=control,
        links=np.zeros(1, LINKS),
        anchor=tuple(np.zeros(shape, dtype) for shape in shapes),
        anchor_units=np.zeros(equation.watched),
        last_right_side=np.zeros(shapes[-1] if equation.is_linear else (0, 0), dtype),
        weights=np.ones(equation.shape),
        probe=np.zeros(equation.shape, dtype),
        work=np.zeros((WEIGHTED + 1, *equation.shape), dtype),
        step_log=new_log(np.array([np.nan])),
    )


def new_log(times: Array) -> Array:
    """Return a blank log for samples at these times."""
    log = np.zeros(len(times), LOG)
    log["time"] = times
    return log
