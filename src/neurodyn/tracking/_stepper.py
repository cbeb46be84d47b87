"""Takes one sample to the loop by the shortest way."""

from functools import partial
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_real
from neurodyn.tracking._feeder import Feeder, frobenius
from neurodyn.tracking._loop.engine import Rejected
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._loop.kernel import WRONG_ARRAYS

_SHUT = tuple, lambda *_: WRONG_ARRAYS, None


class Stepper(Feeder):
    """The part of a `Tracker` that solves one sample."""

    _door: tuple[Any, Any, Any]  # a maker of results, and the loop's entry point and handle

    def _step(self, t: float, coefficients: Any, sample: Any = None) -> Array:
        """Solve one sample. Once settled, arrays go straight to the loop, which checks them."""
        blank, entry, handle = self._door
        X = blank()
        try:
            if not (status := entry(handle, t, sample or coefficients, X, None, 0)):
                return X
        except TypeError:
            status = WRONG_ARRAYS
        if status == WRONG_ARRAYS:
            return self._checked_step(t, coefficients)
        self._finish_step(status, t, coefficients, sample or coefficients, X)
        return X

    def _checked_step(self, t: float, coefficients: Any) -> Array:
        """Solve a sample that needs converting, or that lies on the glide."""
        engine, t = self._engine, t if type(t) is float else as_real(t, "t")
        connected = self._door is not _SHUT
        due = None if connected or not self._glide else self._glide.due_at(t)
        sample = None
        if connected or due is not None:
            sample = self._converted(coefficients) or self._converted(self._as_sample(coefficients))
        if sample is None:
            stacks = tuple(a[None] for a in self._as_sample(coefficients))
            return self._track(np.array([t]), stacks, False)[0]
        X, shifted = np.empty(engine.equation.shape, engine.dtype), self._shifted(t, sample, due)
        if status := engine.entry(engine.handle, t, shifted, X, None, 0):
            self._finish_step(status, t, sample, shifted, X)
        if due is None:
            return X
        engine.step_residual[0] += frobenius(due) / (frobenius(self._measure(sample)) or 1.0)
        return np.ascontiguousarray(self._leave(X, due))

    def _converted(self, arrays: Any) -> Sample | None:
        """Return plain matrices in the loop's type and layout, or None for anything else."""
        dtype, sample = self._engine.dtype, []
        for a, shape in zip(arrays, self._shapes):  # noqa: B905  (strict costs a tenth of a step)
            if type(a) is not np.ndarray or a.shape != shape:
                return None
            try:
                sample.append(a.astype(dtype, "C", "safe"))
            except TypeError:
                return None
        return tuple(sample)

    def _finish_step(self, status: int, t: float, given: Any, sample: Sample, X: Array) -> None:
        try:
            crossed = self._engine.finish_step(t, sample, X, status)
        except Rejected as rejection:
            stacks = tuple(a[None] for a in given)
            raise self._explain(rejection, 0, np.array([t], float), stacks, False) from None
        if crossed:
            self._warn(self._log)

    @property
    def _is_connected(self) -> bool:
        return self._door is not _SHUT

    def _connect(self, time: float) -> None:
        """Let `_step` call the loop itself, unless the glide goes on after this time."""
        if (engine := self._engine) and self._settled_at(time):
            X = np.zeros(engine.equation.shape, engine.dtype)
            # For a small array, copying is the quickest way to get a new one.
            blank = X.copy if X.size <= 256 else partial(np.empty, X.shape, X.dtype)
            self._door = blank, engine.entry, engine.handle
        else:
            self._door = _SHUT
