"""The interface that all trackers share."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_real
from neurodyn.tracking._family import common_type
from neurodyn.tracking._glide import Glide
from neurodyn.tracking._loop.snapshot import restore, snapshot
from neurodyn.tracking._loop.state import LOG
from neurodyn.tracking._report import Report
from neurodyn.tracking._stepper import Stepper
from neurodyn.zeroing import Activation, as_activation

_GLIDE_STATE = "residual", "start", "gain", "duration"


class Tracker(Stepper):
    """Follows the solution X(t) of a moving matrix equation, sample by sample.

    Each sample's X is predicted from the earlier ones, and corrected with an old factorisation
    until its measured residual and its estimated error meet `tol`. Where that fails or costs too
    much, the sample is solved directly.

    Parameters
    ----------
    tol : float, default 1e-10
        The largest residual, as a share of the norm of the right side, and the largest estimated
        relative error. Where rounding allows no less, the rounding level takes its place.
    x0 : array_like, optional
        Start here, and glide to the solution along the zeroing law ``Ė = −gain·F(E)``, where E is
        the residual. Without it, every sample is solved.
    activation : Activation, str or callable, default "tunable"
        The function F.
    gain : float, default 1
    deadline : float, optional
        In place of `gain`: the time after the first sample by which the glide must be over.

    Notes
    -----
    A call that raises leaves the tracker as it was. A tracker serves one thread at a time.
    """

    def __init_subclass__(cls) -> None:
        cls.coefficients = tuple(cls._patterns)

    def __init__(
        self,
        *,
        tol: float = 1e-10,
        x0: ArrayLike | None = None,
        activation: Activation | str | Callable[[Array], Array] = "tunable",
        gain: float | None = None,
        deadline: float | None = None,
    ) -> None:
        if gain is not None and deadline is not None:
            raise ValueError("Give gain or deadline, not both: the deadline decides the gain.")
        self._tol = as_real(tol, "tol", above=0, below=1)
        self._x0 = None if x0 is None else as_finite(x0, "x0").copy()
        self._activation = as_activation(activation)
        self._gain = None if gain is None else as_real(gain, "gain", above=0)
        self._deadline = None if deadline is None else as_real(deadline, "deadline", above=0)
        self.reset()

    def reset(self) -> None:
        """Forget all samples, and keep the settings."""
        self._engine = None
        self._shapes = []
        self._glide = None
        self._run_log = np.zeros(0, LOG)
        self._connect(-np.inf)

    def predict(self, t: ArrayLike) -> Array:
        """Return X extrapolated to the time `t`, or to each of several, from past samples alone."""
        if self._engine is None:
            raise ValueError("predict needs a sample to start from; call step or run first.")
        if self._is_connected and isinstance(t, float) and self._settled_at(t) and t < np.inf:
            return np.asarray(self._leave(self._engine.predict(t), None), order="C")
        times = as_finite(t, "t", real=True)
        X = np.empty((times.size, *self._engine.equation.shape), self._engine.dtype)
        for k, time in enumerate(times.flat):
            X[k] = self._engine.predict(time)
        X = self._leave(X, self._due(times.ravel()))
        return X.reshape((*times.shape, *X.shape[1:])).copy()

    def residual_matrix(self, X: ArrayLike, *coefficients: ArrayLike) -> Array:
        """Return the residual E of any X for one sample: what the zeroing law shrinks."""
        return self._residual_of(as_finite(X, "X"), self._as_sample(coefficients))

    @property
    def report(self) -> Report:
        """What was done at each sample of the last `step` or `run`."""
        return Report(*(self._log[field.name].copy() for field in fields(Report)))

    @property
    def residual(self) -> float:
        """The measured relative residual of the last X that was returned."""
        return float(self._log["residual"][-1]) if len(self._log) else np.nan

    @property
    def corrections(self) -> int:
        """The corrections computed since the start."""
        return int(self._engine.control["corrections"]) if self._engine else 0

    @property
    def refactorizations(self) -> int:
        """The factorisations for corrections since the start."""
        return int(self._engine.control["refactorizations"]) if self._engine else 0

    @property
    def direct_solves(self) -> int:
        """The samples solved directly since the start."""
        return int(self._engine.control["direct_solves"]) if self._engine else 0

    @property
    def time(self) -> float | None:
        """The time of the last sample."""
        return self._time

    @property
    def activation(self) -> Activation:
        """The function F of the zeroing law."""
        return self._activation

    @property
    def gain(self) -> float | None:
        """The gain of the glide; one that a deadline decides is known after the first sample."""
        return self._glide.gain if self._glide else self._gain

    @property
    def settling_time(self) -> float | None:
        """How long after the first sample the glide ends; None if none has begun."""
        return self._glide.duration if self._glide else None

    def __getstate__(self) -> dict[str, Any]:
        glide = self._glide
        return {
            "settings": self._settings(),
            "shapes": self._shapes,
            "glide": glide and {name: getattr(glide, name) for name in _GLIDE_STATE},
            "engine": self._engine and snapshot(self._engine),
            "last": {name: self._log[name][-1:].copy() for name in LOG.names or ()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._restore(state)

    def _restore(self, state: dict[str, Any], **attributes: Any) -> None:
        self.__init__(**state["settings"])  # type: ignore[misc]
        vars(self).update(attributes)
        if state["engine"] is None:
            return
        self._shapes = [tuple(shape) for shape in state["shapes"]]
        self._engine = self._new_engine(common_type(state["engine"]["solutions"]))
        restore(self._engine, state["engine"])
        self._glide = state["glide"] and Glide(self._activation, **state["glide"])
        self._run_log = np.zeros(1, LOG)
        for name in LOG.names or ():
            self._run_log[name] = state["last"][name]
        self._connect(self._run_log["time"][0])

    def _settings(self) -> dict[str, Any]:
        names = "tol", "x0", "activation", "gain", "deadline"
        return {name: getattr(self, f"_{name}") for name in names}
