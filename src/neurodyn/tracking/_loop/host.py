"""The Python side of the loop: it runs it, serves its stops, and saves and restores its state."""

import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_choice, as_count
from neurodyn._native.borrow import OBJECT
from neurodyn._native.calls import Bound, Callback, address_of
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, compiled, type_of, types
from neurodyn._state import Memory, copy_memory, load_memory
from neurodyn.equations import Factorization
from neurodyn.tracking._loop import (
    driver,
    inverse_dense,
    inverse_modal,
    piecewise,
    renewal,
    schedule,
)
from neurodyn.tracking._loop.corrector import DENSE, IN_PYTHON, UNUSABLE, adopt_weights
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._loop.predictor import MAX_POINTS, SLOTS
from neurodyn.tracking._loop.schedule import (
    IDLE,
    METHODS,
    POOR_FRESH_CONTRACTION,
    SCHUR,
    SINGLE_MODES,
)
from neurodyn.tracking._loop.state import (
    ANCHOR,
    ERROR,
    FACTORED,
    LOG,
    PROBE,
    RESIDUAL,
    RETURNED,
    UPCOMING,
    new_loop,
)

_SMALLEST_SPREAD = 25  # the order of a dense inverse that is slow enough to come in stages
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
        self._unbounded, self._is_shared = unbounded, is_shared
        self._factorizers: dict[int, tuple[Bound, int]] = {}
        self._schur: Callback | None = None

        wrapped, (sample, matrix, log, self._objects) = (
            type_of(self.handle),
            _types(self.dtype, len(shapes)),
        )
        self._linked = linked = wrapped, sample, matrix
        exchange["advance"] = address_of(driver.advance, *linked, log)
        self._advance = compiled(driver.advance, *linked, log)
        if not equation.piecewise:
            exchange["renew"] = address_of(renewal.renew, *linked)
            self._renew = compiled(renewal.renew, *linked)
            self._choose_method(SINGLE_MODES)
        if equation.dense_order:
            exchange["refresh"] = exchange["renew"]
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
        step = self.equation.piecewise.step if self.equation.piecewise else driver.step
        return compiled(step, type_of(self.handle), types.float64, self._objects, OBJECT)

    @functools.cached_property
    def _run(self) -> Any:
        return compiled(driver.run, types.int64, *self._linked, type_of(self.last_log), nogil=True)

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
        for method in range(self._first_method(), SCHUR + (not self._is_shared)):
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
        return int(max(control["method"], control["fresh_contraction"] > POOR_FRESH_CONTRACTION))

    def _choose_method(self, method: int) -> None:
        """Link the later stages of a renewal. A dense inverse has only the first method."""
        loop, equation, order = self._loop, self.equation, self.equation.dense_order
        if method not in self._factorizers:
            room: Any
            if order:
                room, count = inverse_dense.new_room(loop, equation.fixed_sign)
            else:
                room, count = inverse_modal.new_room(loop, method == SINGLE_MODES)
            work = inverse_dense.work if order else inverse_modal.work
            self._factorizers[method] = Bound(work, handle(room), types.int64), count
        bound, loop.exchange["n_stages"] = self._factorizers[method]
        is_whole = 0 < order < _SMALLEST_SPREAD or self._is_shared or equation.callbacks
        loop.exchange["factorize"], loop.exchange["may_spread"] = bound.address, not is_whole

    def _do_stages(self, X: Array, sample: Sample, end: int) -> None:
        self._loop.exchange["first_stage"], self._loop.exchange["end_stage"] = 0, end
        self._renew(self.handle, sample, X)
        if error := self._callback_error():
            raise error

    def _factorize(self, X: Array, sample: Sample, method: int) -> bool:
        loop, form = self._loop, self._loop.corrector.form[0]
        sample = tuple(a.copy() for a in sample)  # Schur factors keep their matrices
        if method != SCHUR:
            self._schur = None
            self._choose_method(method)
            self._do_stages(X, sample, loop.exchange["n_stages"].item())
            return bool(form["kind"] != UNUSABLE)
        self._do_stages(X, sample, 1)
        assert self.equation.linearize is not None
        try:
            # Useless factors need no warning: the loop finds them out by measurement.
            with np.errstate(all="ignore"):
                if not form["cancellation"] < np.inf:
                    return False
                if (operator := self.equation.linearize(X.copy(), *sample)) is None:
                    return False
                schur = Factorization(operator)
        except (np.linalg.LinAlgError, OverflowError):
            return False
        E, error = loop.work[RESIDUAL], loop.work[ERROR]
        self._schur = Callback(lambda: np.copyto(error, schur.invert(E)))
        form["kind"], form["callback"] = IN_PYTHON, self._schur.address
        form["determinant_sign"], loop.exchange["may_spread"] = schur.orientation, False
        weights = array_type(float, 2)
        adopt = compiled(adopt_weights, type_of(form), weights, weights, types.float64)
        adopt(form, loop.weights, loop.new_weights, np.inf)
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
            self._control["stage"] = IDLE  # whatever a file may say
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
        """Compute the factors of the last accepted sample again, and the stages of the next."""
        loop, control = self._loop, self._control
        method = 0 if self.equation.dense_order else int(control["method"])
        if not self._factorize(loop.work[ANCHOR], loop.anchor, method):
            return False
        if not (loop.exchange[0]["may_spread"] and control["stage"] < loop.exchange[0]["n_stages"]):
            control["stage"] = IDLE  # only a damaged file can ask for such a stage
        if control["stage"] > 0:
            self._do_stages(loop.work[UPCOMING], loop.upcoming, control["stage"])
        return True

    # The state as plain data. Factors are left out where their anchor gives them again.

    def state(self) -> dict[str, Any]:
        """Return a copy of all that decides future results. There must have been a sample."""
        history, counts = self._loop.history, _fields(self.accepted)
        predictor, last = _fields(history.cursor[0]), _fields(self.last_log[0])
        newest, count = predictor.pop("newest"), predictor.pop("count")
        slots = np.arange(newest + 1 - count, newest + 1)
        del counts["revisions"]
        counts["method"] = METHODS[counts["method"]]
        counts["has_factors"] = bool(counts["has_factors"])
        return {
            "times": history.times[slots],
            "solutions": history.values[slots],
            "predictor": predictor,
            "schedule": counts,
            "last_sample": last,
            "arrays": copy_memory(self._memory(counts["has_factors"], counts["stage"] >= 0)),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go back to a `state`, which may come from a file. The next call rebuilds the factors."""
        loop, history = self._loop, self._loop.history
        loop.exchange["is_overwritten"], self._stopped_at[0] = True, np.inf
        count = as_count(len(state["times"]), "the number of times", at_most=SLOTS)
        method = METHODS.index(as_choice(state["schedule"]["method"], "method", METHODS))
        counts = dict(state["schedule"], revisions=0, method=method)
        cursor = dict(state["predictor"], newest=count - 1, count=count)
        records = loop.control[1:], history.cursor, loop.last_log
        for record, values in zip(records, (counts, cursor, state["last_sample"]), strict=True):
            record[0] = tuple(values[name] for name in record.dtype.names or ())
        check_counts(loop.control[1:], history.cursor)
        past = {"times": history.times[:count], "solutions": history.values[:count]}
        load_memory(past, {name: state[name] for name in past})
        load_memory(
            self._memory(bool(counts["has_factors"]), counts["stage"] >= 0), state["arrays"]
        )
        if self.equation.piecewise and counts["has_factors"]:
            self.equation.piecewise.check(loop.last_structure, loop.last_memory)

    def parts(self) -> tuple[Memory, Memory]:
        """Return the arrays that last from one sample to the next: the state, and its factors."""
        loop, corrector = self._loop, self._loop.corrector._asdict()
        history = {name: getattr(loop.history, name) for name in ("times", "values", "cursor")}
        del corrector["work"], corrector["padded_work"]
        state = (
            self._memory(True, False) | history | {"control": loop.control, "log": loop.last_log}
        )
        return state, corrector | {"weights": loop.weights}

    def _memory(self, has_factors: bool, is_renewing: bool) -> Memory:
        loop = self._loop
        views = {
            **{f"anchor.{i}": loop.anchor[i] for i in range(self.equation.watched)},
            "anchor.reciprocal_norms": loop.anchor_units,
            "anchor.solution": loop.work[ANCHOR : ANCHOR + has_factors],
            **{
                f"upcoming.{i}": loop.upcoming[i]
                for i in range(self.equation.watched * is_renewing)
            },
            "upcoming.solution": loop.work[UPCOMING : UPCOMING + is_renewing],
            "probe": loop.work[PROBE],
            "right_side": loop.last_right_side,
            "structure": loop.last_structure,
            "derived": loop.derived,
            "last_solution": self.last_solution,
        }
        if self.equation.piecewise:
            views |= self.equation.piecewise.views(loop.last_memory)
        return {name: view for name, view in views.items() if view.size}


@functools.cache
def _types(dtype: np.dtype[Any], count: int) -> tuple[Any, ...]:
    """Return the compiler's types of a sample, of X, of a log, and of a user's sample."""
    matrix = array_type(dtype, 2)
    return types.UniTuple(matrix, count), matrix, array_type(LOG, 1), types.UniTuple(OBJECT, count)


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
        "stage": (control, IDLE, np.where(control["has_factors"], np.inf, IDLE)),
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
