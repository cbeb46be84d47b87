"""Feeds stacks of samples to the loop: in its layout, in blocks, and along the glide."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.blas import dnrm2, dznrm2

from neurodyn._checks import Array, check_finite
from neurodyn._memory import check_fits
from neurodyn.errors import SingularityWarning, warn_caller
from neurodyn.tracking import _samples as samples
from neurodyn.tracking._family import Family, common_type
from neurodyn.tracking._glide import Glide, plan_glide
from neurodyn.tracking._loop.engine import Engine, Rejected
from neurodyn.tracking._loop.equation import Sample, residual_of
from neurodyn.tracking._loop.snapshot import restore, snapshot
from neurodyn.tracking._loop.state import LOG, new_log
from neurodyn.tracking._refusal import refusal
from neurodyn.zeroing import Activation

_BLOCK_ENTRIES = 2**19  # a run converts and shifts its coefficients in blocks of about this size


class Feeder(Family):
    """The part of a `Tracker` that builds its engine and solves many samples."""

    _engine: Any
    _shapes: list[tuple[int, ...]]
    _run_log: Array
    _glide: Glide | None
    _tol: float
    _x0: Array | None
    _activation: Activation
    _gain: float | None
    _deadline: float | None

    def _run(self, ts: ArrayLike, coefficients: Sequence[samples.Coefficient]) -> Array:
        times = samples.as_times(ts)
        stacks = tuple(
            samples.as_stack(samples.sampled(value, name, times), name, len(times))
            for value, name in zip(coefficients, self.coefficients, strict=True)
        )
        return self._track(times, stacks, True)

    def _track(self, times: Array, stacks: Sample, is_run: bool) -> Array:
        """Solve checked stacks, and undo everything if any sample is refused."""
        before = dict(self.__dict__)
        state = snapshot(self._engine) if self._engine and len(times) > 1 else None
        try:
            self._fit_engine(times, stacks)
            X, log = self._solve_blocks(times, stacks, is_run)
        except BaseException:
            self.__dict__.update(before)
            if state:
                restore(self._engine, state)
            raise
        if not len(times):
            self.__dict__.update(before)
            return X
        self._run_log = log
        self._connect(times[-1])
        if log["crossed"].any():
            self._warn(log)
        return X

    def _connect(self, time: float) -> None:
        """Note that a run has ended at this time."""

    def _as_sample(self, coefficients: Sequence[ArrayLike]) -> Sample:
        pairs = zip(coefficients, self.coefficients, strict=True)
        return tuple(samples.as_matrix(samples.as_array(a, name), name) for a, name in pairs)

    @property
    def _time(self) -> float | None:
        history = self._engine and self._engine.loop.history
        return history and float(history.times[history.cursor[0]["newest"]])

    @property
    def _log(self) -> Array:
        stepped = self._engine and self._engine.loop.step_log["time"][0] == self._time
        return self._engine.loop.step_log if stepped else self._run_log

    def _fit_engine(self, times: Array, stacks: Sample) -> None:
        """Build the engine at the first sample, and widen it when the data turn complex."""
        shapes, old = [stack.shape[1:] for stack in stacks], self._engine
        if old is None:
            self._shapes = shapes
        for name, shape, known in zip(self._names(), shapes, self._shapes, strict=True):
            if shape != known:
                raise ValueError(
                    f"{name} has shape {shape} now, but {known} in earlier samples. "
                    "Call reset() to start on another problem."
                )
        dtype = self._dtype(*stacks, *(each for each in (old, self._x0) if each is not None))
        if old is None or dtype != old.dtype:
            self._engine = self._new_engine(dtype)
            if old:
                restore(self._engine, snapshot(old))
        if old is None and self._x0 is not None and len(times):
            self._glide = self._begin_glide(times[:1], tuple(stack[:1] for stack in stacks))

    def _new_engine(self, dtype: Any) -> Engine:
        sizes = samples.match_sizes(self._patterns, self._shapes)
        entries = sum(rows * columns for rows, columns in self._shapes)
        check_fits(entries * 30 * np.dtype(dtype).itemsize, "This tracker", "Use smaller matrices.")
        blank = self._enter(tuple(np.empty(shape, dtype) for shape in self._shapes))
        return Engine(self._equation(sizes, dtype), [a.shape for a in blank], dtype, self._tol)

    def _solve_blocks(self, times: Array, stacks: Sample, is_run: bool) -> tuple[Array, Array]:
        engine, count = self._engine, len(times)
        model = self._leave(np.zeros((0, *engine.equation.shape), engine.dtype), None)
        size = count * (model.itemsize * np.prod(model.shape[1:], dtype=float) + LOG.itemsize)
        check_fits(size, f"The {count:,} solutions", "Call run on shorter stretches of ts.")
        result, log = np.empty((count, *model.shape[1:]), model.dtype), new_log(times)
        in_place = type(self)._leave is Family._leave
        length = max(1, _BLOCK_ENTRIES // sum(rows * columns for rows, columns in engine.shapes))
        room = np.empty(
            (0 if in_place else min(length, count), *engine.equation.shape), engine.dtype
        )
        for start in range(0, count, length):
            block = slice(start, start + length)
            part = tuple(stack if len(stack) == 1 else stack[block] for stack in stacks)
            part = tuple(np.ascontiguousarray(a, common_type(a, engine)) for a in part)
            due = self._due(times[block])
            X = result[block] if in_place else room[: len(log[block])]
            try:
                engine.advance(self._shifted(times[block], part, due), X, log[block])
            except Rejected as rejection:
                raise self._explain(rejection, start, times, stacks, is_run) from None
            if not in_place:
                result[block] = self._leave(X, due)
            if due is not None:
                log["residual"][block] += _norms(due) / _or_one(_norms(self._measure(part)))
        if self._glide and count and times[0] == self._glide.start and self._glide.duration:
            result[0] = self._x0.reshape(result[0].shape)  # type: ignore[union-attr]
        return result, log

    # The start of a glide.

    def _settled_at(self, time: float) -> bool:
        glide = self._glide
        return time - glide.start >= glide.duration if glide else time > -np.inf

    def _due(self, times: Array) -> Array | None:
        return self._glide.due(times) if self._glide else None

    def _begin_glide(self, time: Array, stacks: Sample) -> Glide:
        for name, stack in zip(self._names(), stacks, strict=True):
            check_finite(stack[0], name)
        stacks = tuple(stack.astype(common_type(stack, self._engine)) for stack in stacks)
        residual = self._start_residual(float(time[0]), tuple(stack[0] for stack in stacks))
        check_finite(residual, "the residual of x0")
        enough = 0.25 * self._tol * (frobenius(self._measure(stacks)) or 1.0)
        law = self._activation
        return plan_glide(law, residual, float(time[0]), self._gain, self._deadline, enough)

    def _start_residual(self, time: float, sample: Sample) -> Array:
        x0 = self._as_solution(self._x0, "x0", samples.match_sizes(self._patterns, self._shapes))
        start = [np.ascontiguousarray(a, self._engine.dtype) for a in (x0, *self._enter(sample))]
        if self._branch and self._engine.equation.linearize(*start) is None:
            raise ValueError(
                f"x0 is not {self._branch} at t = {time:g}, so the zeroing law would lead from it "
                "to another root."
            )
        return self._residual_of(x0, sample)

    def _residual_of(self, X: Array, sample: Sample) -> Array:
        sizes = samples.match_sizes(self._patterns, [a.shape for a in sample])
        X, dtype = self._as_solution(X, "X", sizes), common_type(X, *sample)
        X, *core = (np.ascontiguousarray(a, dtype) for a in (X, *self._enter(sample)))
        return residual_of(self._equation(sizes, dtype).kernels, tuple(core), X)

    def _as_solution(self, X: Any, name: str, sizes: dict[str, int]) -> Array:
        shape = tuple(sizes[letter] for letter in self._solution_pattern)
        if X.shape != shape and not (X.ndim < 2 and (X.size, 1) == shape):
            raise ValueError(f"{name} has shape {X.shape}, but the solution has shape {shape}.")
        return X.reshape(shape)

    # Telling the user.

    def _explain(
        self, rejection: Rejected, offset: int, times: Array, stacks: Sample, is_run: bool
    ) -> Exception:
        k = offset + rejection.index
        sample = {name: s[k % len(s)] for name, s in zip(self._names(), stacks, strict=True)}
        return refusal(rejection.cause, float(times[k]), k if is_run else None, sample, self._time)

    def _warn(self, log: Array) -> None:
        first, *others = np.flatnonzero(log["crossed"])
        more = f" report.crossed marks this sample and {len(others)} more." if others else ""
        warn_caller(self._crossing(log, int(first)) + more, SingularityWarning)


def _norms(stack: Array) -> Array:
    flat = abs(stack).reshape(len(stack), -1)
    units = _or_one(flat.max(axis=1))
    flat /= units[:, None]
    return units * np.sqrt(np.einsum("ij,ij->i", flat, flat))


def frobenius(array: Array) -> float:
    """Return the norm of a float64 or complex128 array, at any scale."""
    return (dznrm2 if array.dtype.kind == "c" else dnrm2)(array.ravel())


def _or_one(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1.0)
