"""Runs the compiled loop, and gives it factors or direct solutions when it asks."""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.borrow import OBJECT
from neurodyn._native.calls import Callback, address_of
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, compiled, type_of, types
from neurodyn.tracking._loop import dense, kernel, renewal
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._loop.factors import SCHUR, factorize
from neurodyn.tracking._loop.state import ANCHOR, ERROR, FACTORED, RESIDUAL, new_log, new_loop

_POOR_FRESH_CONTRACTION = 0.02
_REFRESHES_PER_TRIAL = 8  # how often a cheaper method of factorising is tried again


class Rejected(Exception):
    """Sample `index` was refused: for its time, its entries, or by the direct solver."""

    def __init__(self, index: int, cause: Exception | None = None) -> None:
        self.index, self.cause = index, cause


class Engine:
    """The state of one tracked equation, at a fixed size and number type."""

    def __init__(
        self, equation: Equation, shapes: list[tuple[int, ...]], dtype: Any, tolerance: float
    ) -> None:
        self.equation, self.shapes, self.dtype = equation, shapes, np.dtype(dtype)
        self.loop = new_loop(equation, shapes, dtype, tolerance)
        self.control, self.handle = self.loop.control[0], handle(self.loop)
        self._step_regime = self.loop.step_log["regime"]
        self.step_residual = self.loop.step_log["residual"]
        self._schur: Callback | None = None

        wrapped, matrix = type_of(self.handle), array_type(dtype, 2)
        arrays = types.UniTuple(OBJECT, len(shapes)), OBJECT, OBJECT
        self.entry = compiled(kernel.advance, wrapped, types.float64, *arrays, types.int64)
        self._linked = wrapped, types.UniTuple(matrix, len(shapes)), matrix
        self._predict: Any = None
        if equation.dense_order:
            self.loop.links["refresh"] = address_of(dense.refresh, *self._linked)
        if equation.solves_quickly:
            self.loop.links["solve"] = address_of(kernel.solve_quickly, *self._linked)

    def advance(self, stacks: Sample, out: Array, log: Array, status: int | None = None) -> None:
        """Solve the samples at the times in `log` into `out`; `status` is that of a first try.

        If one lone sample is `Rejected`, nothing has changed.
        """
        flat, flat_out, start = _flattened(stacks), out.reshape(-1, out.shape[2]), 0
        try:
            while start < len(log):
                status = status or self.entry(self.handle, 0.0, flat, flat_out, log, start)
                if status <= kernel.CROSSED:
                    return
                start = self._serve(status, stacks, out, log)
                status = None
        except BaseException:
            self._undo()
            raise

    def finish_step(self, time: float, sample: Sample, X: Array, status: int) -> bool:
        """Solve one sample on which `entry` stopped, and say whether a singularity was crossed."""
        if status == kernel.NEEDS_DIRECT and not self.equation.callbacks:
            # The loop has checked this sample, and a spell of direct solves must cost little extra.
            try:
                self._step_regime[0] = self.equation.solve(*[a[None] for a in sample], X[None])[0]
            except BaseException as error:
                self._undo()
                if isinstance(error, ValueError | OverflowError):
                    raise Rejected(0, error) from None
                raise
            status = self.entry(self.handle, time, sample, X, None, kernel.RECORD)
        elif status != kernel.CROSSED:
            log = new_log(np.array([time], float))
            self.advance(tuple(a[None] for a in sample), X[None], log, status)
            self.loop.step_log[:] = log
            return bool(log["crossed"][0])
        return status == kernel.CROSSED

    def predict(self, time: float) -> Array:
        """Return the solution extrapolated to `time`."""
        if self._predict is None:
            wrapped, _, matrix = self._linked
            self._predict = compiled(kernel.predict, wrapped, types.float64, matrix)
        X = np.empty(self.equation.shape, self.dtype)
        self._predict(self.handle, time, X)
        return X

    def rebuild_factors(self) -> None:
        """Compute the factors of the last accepted sample again, from their anchor."""
        loop, control = self.loop, self.control
        X, sample = loop.work[ANCHOR], loop.anchor
        if self.equation.dense_order:  # later, as a user's function may be failing just now
            loop.links["stale"] = True
        elif control["age"] >= 0 and not self._factorize(X, sample, control["method"]):
            control["age"] = -1
        loop.control[1] = control

    def _undo(self) -> None:
        now, accepted = self.loop.control
        accepted["position"] = now["position"]
        if now.tobytes() != accepted.tobytes():
            self.loop.control[0] = accepted
            self.rebuild_factors()

    def _serve(self, status: int, stacks: Sample, out: Array, log: Array) -> int:
        """Do what the loop has stopped for, and return the sample at which it should go on."""
        start = int(self.control["position"])
        errors = [each.take_error() for each in (self._schur, *self.equation.callbacks) if each]
        if error := next(filter(None, errors), None):
            raise error
        if status == kernel.BAD_TIME:
            raise Rejected(start)
        if status == kernel.NEEDS_FACTORS:
            self._refresh(tuple(stack[start % len(stack)] for stack in stacks))
            return start
        count = 1 if self.equation.solves_quickly else max(self.control["direct_left"], 1)
        span = slice(start, start + count)
        part = tuple(stack if len(stack) == 1 else stack[span] for stack in stacks)
        self._solve_directly(part, out[span], log[span], start)
        return span.stop

    def _refresh(self, sample: Sample) -> None:
        """Factorise by the cheapest method that is likely to work, or turn to direct solves."""
        control, costs = self.control, self.loop.costs
        first = control["method"] + 1 if control["age"] == 0 else self._first_method()
        for method in range(first, SCHUR + 1):
            if self._factorize(self.loop.work[FACTORED], sample, method):
                if method == SCHUR:  # each of its corrections goes through Python
                    costs = costs._replace(correction=4.0 * costs.correction + 20.0)
                renewal.begin_factors(control, costs, method)
                return
        control["method"] = 0
        renewal.turn_direct(control, costs)

    def _first_method(self) -> int:
        control = self.control
        if control["refactorizations"] % _REFRESHES_PER_TRIAL == 0:
            return 0
        return int(max(control["method"], control["fresh_contraction"] > _POOR_FRESH_CONTRACTION))

    def _factorize(self, X: Array, sample: Sample, method: int) -> bool:
        loop, linearize = self.loop, self.equation.linearize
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
                regime, loop.weights[:], self._schur = factorize(linear, method, *buffers)
        except (np.linalg.LinAlgError, OverflowError):
            return False
        scaled = compiled(dense.normalize_weights, array_type(float, 2))(loop.weights)
        self.control["scaled"], self.control["factor_regime"] = scaled, regime
        return True

    def _solve_directly(self, stacks: Sample, out: Array, log: Array, offset: int) -> None:
        if self.equation.needs_guess:
            out[0] = self.loop.history.values[self.loop.history.cursor[0]["newest"]]
        try:
            if not all(np.isfinite(stack).all() for stack in stacks):
                raise Rejected(offset)
            log["regime"] = self.equation.solve(*stacks, out)
        except (Rejected, ValueError, OverflowError) as error:
            # Go again one by one, to learn which sample is at fault.
            for k in range(len(log) if len(log) > 1 else 0):
                one, sample = slice(k, k + 1), tuple(s[k % len(s), None] for s in stacks)
                self._solve_directly(sample, out[one], log[one], offset + k)
            raise Rejected(offset, None if isinstance(error, Rejected) else error) from None
        flat_out = out.reshape(-1, out.shape[2])
        status = self.entry(self.handle, 0.0, _flattened(stacks), flat_out, log, kernel.RECORD)
        if status == kernel.BAD_TIME:
            raise Rejected(offset + int(self.control["position"]))


def _flattened(stacks: Sample) -> Sample:
    flat = [stack.reshape(-1, stack.shape[2]) for stack in stacks]
    return tuple(a if a.flags.c_contiguous and a.flags.aligned else a.copy() for a in flat)
