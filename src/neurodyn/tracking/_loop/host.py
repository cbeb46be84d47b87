"""The Python side of the loop: it runs it, serves its stops, and saves and restores its state."""

import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_choice, as_count, as_flag
from neurodyn._native.borrow import OBJECT
from neurodyn._native.calls import Callback, address_of
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, compiled, type_of, types
from neurodyn._state import Memory, copy_memory, load_memory
from neurodyn.tracking._loop import driver, inverse_dense, piecewise, schedule
from neurodyn.tracking._loop.corrector import DENSE, UNUSABLE
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._loop.inverse_modal import METHODS, SCHUR, factorize
from neurodyn.tracking._loop.predictor import MAX_POINTS, SLOTS
from neurodyn.tracking._loop.state import (
    ANCHOR,
    ERROR,
    FACTORED,
    PROBE,
    RESIDUAL,
    RETURNED,
    new_loop,
)

_POOR_FRESH_CONTRACTION = 0.02
_REFRESHES_PER_TRIAL = 8  # how often a cheaper method of factorising is tried again


class SampleError(Exception):
    """Sample `index` was refused: for its time, its entries, or by the direct solver."""

    def __init__(self, index: int, cause: Exception | None = None) -> None:
        self.index, self.cause = index, cause


class LoopHost:
    """The state of one tracked equation, at a fixed size and number type.

    The compiled loop accepts each sample whole or not at all. What an error or Ctrl-C leaves of a
    sample is undone by the next call. Callers of the methods must take turns, and `close` the loop
    for anything that a lock-free `driver.step` must not disturb.

    Parameters
    ----------
    shapes : list of tuple
        Those of the coefficients.
    unbounded : collection of int
        The coefficients that may have infinite entries.
    keeps_solution : bool
        Whether `last_solution` is wanted.
    is_shared : bool
        Whether several equations take turns in it, so that all its state must lie in `parts`.
    """

    def __init__(
        self,
        equation: Equation,
        shapes: list[tuple[int, ...]],
        dtype: Any,
        tolerance: float,
        unbounded: Collection[int],
        keeps_solution: bool,
        is_shared: bool = False,
    ) -> None:
        self.equation, self.shapes, self.dtype = equation, shapes, np.dtype(dtype)
        self._loop = loop = new_loop(equation, shapes, dtype, tolerance, keeps_solution)
        self.handle, self.last_log, self.accepted = handle(loop), loop.last_log, loop.control[1]
        self._control, exchange = loop.control[0], loop.exchange
        # A view of a field is read and written several times sooner than the field of a record.
        self._is_open, self._stopped_at = exchange["is_open"], exchange["stopped_at"]
        self._position, self._status = exchange["position"], exchange["status"]
        self._step_sign = loop.step_log["determinant_sign"]
        self._step_is_direct = loop.step_log["direct"]
        self._unbounded, self._n_methods = unbounded, SCHUR + (not is_shared)
        self._schur: Callback | None = None

        wrapped, matrix = type_of(self.handle), array_type(dtype, 2)
        linked = wrapped, types.UniTuple(matrix, len(shapes)), matrix
        exchange["advance"] = address_of(driver.advance, *linked, type_of(loop.step_log))
        self._advance = compiled(driver.advance, *linked, type_of(loop.step_log))
        if equation.dense_order:
            exchange["refresh"] = address_of(inverse_dense.refresh, *linked)
            self._invert = compiled(inverse_dense.refresh, *linked)
        if equation.solves_quickly:
            exchange["solve"] = address_of(driver.solve_quickly, *linked)
        if equation.derived.size:
            exchange["derive"] = address_of(driver.derive_results, *linked)
        if equation.piecewise:
            exchange["refresh"] = address_of(piecewise.refresh, *linked)
            exchange["correct"] = address_of(piecewise.estimate_error, wrapped)
            exchange["revise"] = address_of(piecewise.revise_structure, *linked)
            loop.corrector.form["is_scaled"] = True

    @property
    def time(self) -> float:
        """The time of the last sample."""
        return self.last_log.item()[0]

    @property
    def last_solution(self) -> Array:
        """The last X as a stack of one, which is empty unless it is kept."""
        return self._loop.work[RETURNED:]

    @functools.cached_property
    def step_entry(self) -> Any:
        """The compiled `driver.step`, to be called with `handle`."""
        sample = types.UniTuple(OBJECT, len(self.shapes))
        step = self.equation.piecewise.step if self.equation.piecewise else driver.step
        return compiled(step, type_of(self.handle), types.float64, sample, OBJECT)

    @functools.cached_property
    def _run(self) -> Any:
        matrix, log = array_type(self.dtype, 2), type_of(self._loop.step_log)
        given = type_of(self.handle), types.UniTuple(matrix, len(self.shapes)), matrix, log
        return compiled(driver.run, types.int64, *given, nogil=True)

    def open(self) -> None:
        """Let `driver.step` run, unless it would call Python, where threads could switch."""
        self._is_open[0] = not (self._schur or self.equation.callbacks)

    def close(self) -> None:
        """Make `driver.step` take no samples."""
        self._is_open[0] = 0

    def run(self, stacks: Sample, out: Array, log: Array) -> None:
        """Solve the samples at the times in `log` into `out`, mostly without the GIL."""
        self.undo_stop()
        self._position[0], longest, address = 0, len(log), self._loop.exchange["advance"].item()
        arguments = self.handle, tuple(map(flattened, stacks)), flattened(out), log
        while True:
            self._run(address, *arguments)
            if self._status.item() <= driver.CROSSED:
                return
            try:
                self._serve(stacks, out, log, longest)
            except SampleError:
                if longest == 1:
                    raise
                longest = 1  # go on one by one, to learn which sample is at fault

    def step(self, time: float, sample: Sample, X: Array, due: float, has_begun: bool) -> int:
        """Solve one sample of C-ordered matrices into X, and return the status.

        `due` is added to its logged residual. It `has_begun` if `driver.step` has stopped on it.
        """
        log = self._loop.step_log
        if not (
            has_begun and self._stopped_at.item() == time
        ):  # another thread may have been first
            self.undo_stop()
            log[0], self._position[0] = (time, due, 0, 0, False, False, False), 0
            self._advance(self.handle, sample, X, log)
        while (status := self._status.item()) > driver.CROSSED:
            self._serve(tuple([a[None] for a in sample]), X[None], log, 1)
            self._advance(self.handle, sample, X, log)
        return status

    def finish_directly(self, time: float, sample: Sample, X: Array) -> int:
        """Return the status after the direct solve, if any, that `driver.step` has stopped for.

        Unrelated samples all come this way, so it leaves anything unusual to `step`.
        """
        if self._status.item() != driver.NEEDS_DIRECT or self._stopped_at.item() != time:
            return driver.NOT_TAKEN
        try:
            self._step_sign[0] = self.equation.solve(*[a[None] for a in sample], X[None])[0]
        except (ValueError, OverflowError):
            return driver.NOT_TAKEN
        self._step_is_direct[0] = True
        self._advance(self.handle, sample, X, self._loop.step_log)
        return self._status.item()

    def predict(self, time: float) -> tuple[Array, float]:
        """Return the solution extrapolated to `time`, and its relative error if that is far off."""
        X = np.empty(self.equation.shape, self.dtype)
        return X, self._predict(self.handle, time, X)

    @functools.cached_property
    def _predict(self) -> Any:
        matrix = array_type(self.dtype, 2)
        return compiled(driver.predict, type_of(self.handle), types.float64, matrix)

    # Serving the loop where it has stopped.

    def _serve(self, stacks: Sample, out: Array, log: Array, longest: int) -> None:
        """Do what the loop has stopped for, on at most `longest` samples."""
        status, start = self._status.item(), self._position.item()
        if error := self._callback_error():
            raise error
        if status == driver.NOT_TAKEN:
            raise RuntimeError("The family gave the loop matrices of other shapes than before.")
        if status == driver.BAD_TIME:
            raise SampleError(start)
        if status == driver.NEEDS_FACTORS:
            return self._refresh(tuple(stack[start % len(stack)] for stack in stacks))
        if longest > 1 and not (self.equation.solves_quickly or self.equation.piecewise):
            count = max(int(self._control["direct_left"]), 1)
        else:
            count = 1
        if len(log) > 1:
            span = slice(start, start + count)
            stacks = tuple([stack if len(stack) == 1 else stack[span] for stack in stacks])
            out, log = out[span], log[span]
        if status == driver.NOT_FINITE or count > 1:
            self._check_entries(stacks, log, start)
        self._solve_directly(stacks, out, log, start)

    def _callback_error(self) -> BaseException | None:
        """Return the first error that a callback has met, and forget them all."""
        if not (self._schur or self.equation.callbacks):
            return None
        errors = [each.take_error() for each in (self._schur, *self.equation.callbacks) if each]
        return next((error for error in errors if error is not None), None)

    def _check_entries(self, stacks: Sample, log: Array, start: int) -> None:
        if log[0]["direct"]:
            raise SampleError(start, ValueError("The residual is not finite at the solution."))
        for i, stack in enumerate(stacks):
            if not (~np.isnan(stack) if i in self._unbounded else np.isfinite(stack)).all():
                raise SampleError(start)

    def _solve_directly(self, stacks: Sample, out: Array, log: Array, start: int) -> None:
        if self.equation.needs_guess:
            cursor, solutions = self._loop.history.cursor[0], self._loop.history.values
            out[0] = solutions[cursor["newest"]] if cursor["count"] else np.nan
        try:
            log["determinant_sign"] = self.equation.solve(*stacks, out)
        except (ValueError, OverflowError) as error:
            raise SampleError(start, error) from None
        log["direct"] = True

    def _refresh(self, sample: Sample) -> None:
        """Factorise by the cheapest method that is likely to work, or turn to direct solves."""
        control, costs = self._control, self._loop.costs
        for method in range(self._first_method(), self._n_methods):
            if self._factorize(self._loop.work[FACTORED], sample, method):
                if method == SCHUR:  # each of its corrections goes through Python
                    costs = costs._replace(correction=4.0 * costs.correction + 20.0)
                schedule.begin_factors(control, costs, method)
                return
        control["method"] = 0
        schedule.turn_direct(control, costs)

    def _first_method(self) -> int:
        control = self._control
        if schedule.has_new_factors(control):  # and they have failed
            return int(control["method"]) + 1
        if control["refactorizations"] % _REFRESHES_PER_TRIAL == 0:
            return 0
        return int(max(control["method"], control["fresh_contraction"] > _POOR_FRESH_CONTRACTION))

    def _factorize(self, X: Array, sample: Sample, method: int) -> bool:
        loop, linearize = self._loop, self.equation.linearize
        assert linearize is not None
        if not np.isfinite(X).all():
            return False
        try:
            # Useless factors need no warning: the loop finds them out by measurement.
            with np.errstate(all="ignore"):
                # Schur factors keep their matrices, so these must be nobody else's.
                linear = linearize(*(a.copy() for a in (X, *sample)))
                if linear is None:
                    return False
                buffers = loop.corrector, loop.work[RESIDUAL], loop.work[ERROR]
                self._schur, loop.weights[:] = factorize(linear, method, *buffers), linear.weights
        except (np.linalg.LinAlgError, OverflowError):
            return False
        normalize = compiled(inverse_dense.normalize_weights, array_type(float, 2))
        loop.corrector.form["is_scaled"] = normalize(loop.weights)
        return True

    def undo_stop(self) -> None:
        """Go back to the last accepted sample, if the loop has stopped since."""
        if math.isnan(self._stopped_at.item()):
            return
        loop, exchange = self._loop, self._loop.exchange[0]
        self._stopped_at[0] = np.inf  # which no step can take for its own
        loop.control[0], loop.structure[:] = loop.control[1], loop.last_structure
        self._callback_error()
        if self.equation.piecewise:
            loop.memory[:], loop.corrector.form["kind"] = loop.last_memory, DENSE
            exchange["is_overwritten"] = False
        elif exchange["is_overwritten"] and self._control["has_factors"]:
            if self._rebuild_factors():
                exchange["is_overwritten"] = False
            else:
                schedule.drop_factors(self._control)
        self._stopped_at[0] = np.nan

    def forget_stop(self) -> None:
        """Open the loop as it stands, for a caller that is about to replace all its `parts`."""
        self._stopped_at[0], self._loop.exchange["is_overwritten"] = np.nan, False
        self.open()

    def rebuild(self) -> None:
        """Compute the factors that belong to `parts` which came from a file."""
        self._loop.exchange["is_overwritten"], self._stopped_at[0] = True, np.inf
        self.undo_stop()

    def _rebuild_factors(self) -> bool:
        """Compute the factors of the last accepted sample again, from their anchor."""
        X, sample = self._loop.work[ANCHOR], self._loop.anchor
        if not self.equation.dense_order:
            return self._factorize(X, sample, self._control["method"])
        self._invert(self.handle, sample, X)
        if error := self._callback_error():
            raise error
        return bool(self._loop.corrector.form[0]["kind"] != UNUSABLE)

    # The state as plain data. Factors are left out where their anchor gives them again.

    def state(self) -> dict[str, Any]:
        """Return a copy of all that decides future results. There must have been a sample."""
        history, counts = self._loop.history, _fields(self.accepted)
        newest, count, points, review_in = history.cursor.item()
        slots = np.arange(newest + 1 - count, newest + 1)
        last = _fields(self.last_log[0])
        del counts["revisions"], last["time"]
        counts["method"] = METHODS[counts["method"]]
        counts["has_factors"] = bool(counts["has_factors"])
        return {
            "times": history.times[slots],
            "solutions": history.values[slots],
            "predictor": {"points": points, "review_in": review_in},
            "schedule": counts,
            "last_sample": last,
            "arrays": copy_memory(self._memory(counts["has_factors"])),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Take up a `state` of this size. A real one fits a complex loop."""
        loop, history, counts = self._loop, self._loop.history, dict(state["schedule"], revisions=0)
        loop.exchange["is_overwritten"], self._stopped_at[0] = True, np.inf
        count = as_count(len(state["times"]), "the number of times", at_most=SLOTS)
        points = as_count(state["predictor"]["points"], "points", at_most=min(count, MAX_POINTS))
        counts["method"] = METHODS.index(as_choice(counts["method"], "method", METHODS))
        as_count(counts["direct_left"], "direct_left", at_least=0)
        as_count(counts["backoff"], "backoff", at_least=0, at_most=schedule.MAX_BACKOFF)
        has_factors = as_flag(counts["has_factors"], "has_factors")
        as_count(counts["age"], "age", at_least=has_factors, at_most=None if has_factors else 0)
        past = {"times": history.times[:count], "solutions": history.values[:count]}
        load_memory(past, {name: state[name] for name in past})
        load_memory(self._memory(has_factors), state["arrays"])
        if self.equation.piecewise and has_factors:
            self.equation.piecewise.check(loop.last_structure, loop.last_memory)
        history.cursor[0] = count - 1, count, points, state["predictor"]["review_in"]
        last = dict(state["last_sample"], time=state["times"][-1])
        for record, values in (loop.control[1:], counts), (loop.last_log, last):
            record[0] = tuple(values[name] for name in record.dtype.names or ())

    def parts(self) -> tuple[Memory, Memory]:
        """Return the arrays that last from one sample to the next: the state, and its factors."""
        loop, corrector = self._loop, self._loop.corrector._asdict()
        history = {name: getattr(loop.history, name) for name in ("times", "values", "cursor")}
        del corrector["work"]
        state = self._memory(True) | history | {"control": loop.control, "log": loop.last_log}
        return state, corrector | {"weights": loop.weights}

    def _memory(self, has_factors: bool) -> Memory:
        loop = self._loop
        views = {
            **{f"anchor.{i}": loop.anchor[i] for i in range(self.equation.watched)},
            "anchor.reciprocal_norms": loop.anchor_units,
            "anchor.solution": loop.work[ANCHOR : ANCHOR + has_factors],
            "probe": loop.work[PROBE],
            "right_side": loop.last_right_side,
            "structure": loop.last_structure,
            "derived": loop.derived,
            "last_solution": self.last_solution,
        }
        if self.equation.piecewise:
            views |= self.equation.piecewise.views(loop.last_memory)
        return {name: view for name, view in views.items() if view.size}


def check_counts(control: Array, cursor: Array) -> None:
    """Raise ValueError unless the loop can safely use these records, which came from a file."""
    count = cursor["count"]
    limits = {
        "newest": (cursor, 0, SLOTS - 1),
        "count": (cursor, 0, SLOTS),
        "points": (cursor, count > 0, np.minimum(count, MAX_POINTS)),
        "method": (control, 0, SCHUR),
        "direct_left": (control, 0, np.inf),
        "backoff": (control, 0, schedule.MAX_BACKOFF),
        "age": (control, control["has_factors"], np.where(control["has_factors"], np.inf, 0)),
    }
    for name, (records, least, most) in limits.items():
        if not ((least <= records[name]) & (records[name] <= most)).all():
            raise ValueError(f"The saved {name} is out of its range.")


def flattened(stack: Array) -> Array:
    """Return the samples of a stack one under another."""
    flat = stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2])
    return flat if flat.flags.c_contiguous and flat.flags.aligned else flat.copy()


def _fields(record: Any) -> dict[str, Any]:
    return dict(zip(record.dtype.names, record.item(), strict=True))
