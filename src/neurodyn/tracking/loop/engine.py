"""Runs the compiled loop, and gives it new factors or direct solutions when it asks."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._borrowing import OBJECT
from neurodyn._checks import Array
from neurodyn._handles import handle
from neurodyn._jit import array_type, compiled, type_of, types
from neurodyn.tracking.loop import kernel
from neurodyn.tracking.loop.corrector import new_corrector
from neurodyn.tracking.loop.equation import Equation, Sample
from neurodyn.tracking.loop.factors import SCHUR, Factors, costs, factorize
from neurodyn.tracking.loop.history import new_history
from neurodyn.tracking.loop.matrices import reciprocal

_POOR_FRESH_CONTRACTION = 0.02
_REFRESHES_PER_TRIAL = 8  # how often a cheaper method of factorising is tried again
_MAX_SETBACKS = 3
_UNRELATED = 0.3
_EVEN_SCALING = 64.0


class Rejected(Exception):
    """Sample `index` was refused: for its time, its entries, or by the direct solver."""

    def __init__(self, index: int, cause: Exception | None = None) -> None:
        self.index, self.cause = index, cause


class Anchor(NamedTuple):
    """The point at which the present factors were computed; they can be rebuilt from it."""

    X: Array
    sample: Sample
    method: int


class Engine:
    """The state of one tracked equation, at a fixed size and number type."""

    def __init__(
        self, equation: Equation, shapes: list[tuple[int, ...]], dtype: Any, tolerance: float
    ) -> None:
        self.equation, self.shapes, self.dtype = equation, shapes, np.dtype(dtype)
        blank = [np.zeros(shape, dtype) for shape in shapes]
        self.loop = kernel.Loop(
            equation=equation.kernels,
            corrector=new_corrector(equation.shape, dtype, equation.dense_order),
            history=new_history(equation.shape, dtype),
            control=np.zeros(1, kernel.CONTROL),
            rows=tuple(shape[0] for shape in shapes),
            anchor=tuple(blank),
            anchor_units=np.zeros(equation.watched),
            last_right_side=np.zeros(shapes[-1] if equation.has_poles else (0, 0), dtype),
            weights=np.ones(equation.shape),
            probe=np.zeros(equation.shape, dtype),
            work=np.zeros((kernel.WORK_ROWS, *equation.shape), dtype),
            step_log=new_log(np.array([np.nan])),
        )
        self.control = self.loop.control[0]
        self.control["age"], self.control["tolerance"] = -1, tolerance
        self.control["direct_left"] = not equation.starts_from_zero
        self.last_direct: Sample | None = None  # the sample that ended the last direct spell
        self._step_regime = self.loop.step_log["regime"]
        self.anchor: Anchor | None = None
        self._factors: Factors | None = None

        self.handle = handle(self.loop)
        wrapped, arrays = (
            type_of(self.handle),
            (types.UniTuple(OBJECT, len(shapes)), OBJECT, OBJECT),
        )
        self.entry = compiled(kernel.advance, wrapped, types.float64, *arrays, types.int64)
        self._predict = compiled(kernel.predict, wrapped, types.float64, array_type(dtype, 2))

    def advance(self, stacks: Sample, out: Array, log: Array) -> None:
        """Solve the samples at the times in `log` into `out`.

        If one lone sample is `Rejected`, nothing has changed.
        """
        flat, flat_out = _flattened(stacks), out.reshape(-1, out.shape[2])
        start, before = 0, None
        try:
            while start < len(log):
                status = self.entry(self.handle, 0.0, flat, flat_out, log, start)
                if status <= kernel.CROSSED:
                    return
                start = int(self.control["position"])
                if status == kernel.BAD_TIME:
                    raise Rejected(start)
                if status == kernel.NEEDS_FACTORS:
                    before = before or (self.loop.control.copy(), self.anchor)
                    sample = tuple(stack[start % len(stack)] for stack in stacks)
                    if self._refresh(log["time"][start], sample):
                        continue
                span = slice(start, start + max(self.control["direct_left"], 1))
                part = tuple(stack if len(stack) == 1 else stack[span] for stack in stacks)
                self._solve_directly(part, out[span], log[span], start)
                start = span.stop
        except BaseException:
            if before:
                self.loop.control[:] = before[0]
                self.set_anchor(before[1])
            raise

    def finish_step(self, time: float, sample: Sample, X: Array, status: int) -> bool:
        """Solve one sample on which `entry` stopped, and say whether a singularity was crossed."""
        stacks = [coefficient[None] for coefficient in sample]
        if status == kernel.NEEDS_DIRECT and self.control["direct_left"] > 1:
            # The loop has checked this sample, and a spell of direct solves must cost little extra.
            try:
                self._step_regime[0] = self.equation.solve(*stacks, X[None])[0]
            except (ValueError, OverflowError) as error:
                raise Rejected(0, error) from None
            status = self.entry(self.handle, time, sample, X, None, kernel.RECORD)
        elif status != kernel.CROSSED:
            log = new_log(np.array([time], float))
            self.advance(tuple(stacks), X[None], log)
            self.loop.step_log[:] = log
            return bool(log["crossed"][0])
        return status == kernel.CROSSED

    def predict(self, time: float) -> Array:
        """Return the solution extrapolated to `time`."""
        X = np.empty(self.equation.shape, self.dtype)
        self._predict(self.handle, time, X)
        return X

    def set_anchor(self, anchor: Anchor | None) -> bool:
        """Factorise the linearisation at `anchor`, and say whether that could be done."""
        loop, self.anchor, self._factors = self.loop, None, None
        loop.anchor_units[:] = 0.0
        if anchor is None or not np.isfinite(anchor.X).all():
            return False
        E, error = loop.work[kernel.RESIDUAL], loop.work[kernel.ERROR]
        try:
            # Useless factors need no warning: the loop finds them out by measurement.
            with np.errstate(all="ignore"):
                linear = self.equation.linearize(anchor.X, *anchor.sample)
                if linear is None:
                    return False
                self._factors = factorize(linear, anchor.method, loop.corrector, E, error)
                weights = self._factors.weights / self._factors.weights.max()
        except (np.linalg.LinAlgError, OverflowError):
            return False
        self.anchor, scaled = anchor, _EVEN_SCALING * weights.min() < 1.0
        loop.weights[:] = weights if scaled else 1.0
        self.control["scaled"], self.control["factor_regime"] = scaled, self._factors.regime
        for i, coefficient in enumerate(anchor.sample[: self.equation.watched]):
            loop.anchor[i][:] = coefficient
            loop.anchor_units[i] = reciprocal(float(abs(coefficient).max()))
        return True

    def _refresh(self, time: float, sample: Sample) -> bool:
        """Factorise at this sample, or return False if direct solves now promise more."""
        control = self.control
        if self._factors and self._factors.callback:
            self._factors.callback.reraise()
        if control["age"] > 0 and not self._factors_paid():
            return self._turn_direct()
        if control["age"] < 0 and self._is_unrelated(sample):
            return self._turn_direct()
        first = control["method"] + 1 if control["age"] == 0 else self._first_method()
        X, sample = self.predict(time), tuple(coefficient.copy() for coefficient in sample)
        for method in range(first, 1 if self.equation.dense_order else SCHUR + 1):
            if self.set_anchor(Anchor(X, sample, method)):
                correction, refresh = costs(self.equation, method)
                control["refactorizations"] += control["age"] != 0
                control["method"], control["age"] = method, 0
                control["spent"], control["recent"] = refresh / correction, 0.0
                control["direct_cost"] = (self.equation.solve_cost + 1.0) / correction
                control["probe_age"], control["probe_drift"] = 0.0, 0.0
                return True
        control["method"] = 0
        return self._turn_direct()

    def _is_unrelated(self, sample: Sample) -> bool:
        """Say whether the coefficients move so fast that costly factors would serve only once."""
        if self.last_direct is None or costs(self.equation, 0)[1] < self.equation.solve_cost:
            return False
        pairs = zip(sample[: self.equation.watched], self.last_direct, strict=False)
        return any(abs(new - old).sum() > _UNRELATED * abs(old).sum() for new, old in pairs)

    def _factors_paid(self) -> bool:
        control = self.control
        paid = control["spent"] <= control["direct_cost"] * control["age"]
        control["setbacks"] *= not paid
        return bool(paid)

    def _first_method(self) -> int:
        control = self.control
        if self.equation.dense_order or control["refactorizations"] % _REFRESHES_PER_TRIAL == 0:
            return 0
        poor = control["fresh_contraction"] > _POOR_FRESH_CONTRACTION
        return int(max(control["method"], poor))

    def _turn_direct(self) -> bool:
        """Solve directly for a spell, which grows so that failed trials cost only a small share."""
        control = self.control
        refresh = costs(self.equation, 0)[1]
        spell = refresh / (self.equation.solve_cost + 1.0) * 4.0 ** control["setbacks"]
        control["direct_left"] = math.ceil(spell)
        control["setbacks"] = min(control["setbacks"] + 1, _MAX_SETBACKS)
        return False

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
        if not self.control["direct_left"]:
            self.last_direct = tuple(stack[-1].copy() for stack in stacks)


def new_log(times: Array) -> Array:
    """Return a blank log for samples at these times."""
    log = np.zeros(len(times), kernel.LOG)
    log["time"] = times
    return log


def _flattened(stacks: Sample) -> Sample:
    return tuple(
        np.require(stack.reshape(-1, stack.shape[2]), None, ["C", "A"]) for stack in stacks
    )
