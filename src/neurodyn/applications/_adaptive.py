"""The controller that learns its plant and tracks its own gain."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_finite, as_real
from neurodyn._native.jit import array_type, compiled, type_of, types
from neurodyn._signals.shapes import as_signal
from neurodyn._state import Memory, Stateful, atomic, copy_memory, exclusive, load_memory, memory_of
from neurodyn.applications._feedback import (
    InputLimits,
    PolePlacement,
    Regulator,
    fill_input,
    fill_set_point,
    fill_set_point_map,
)
from neurodyn.applications._learnt_plant import AffineModel, DeadZone, LearntPlant
from neurodyn.applications._settings import as_range, as_sample, as_vector, as_weight
from neurodyn.online import Learner, Model, Rule

# In samples for each weight of a linear model: before the loop closes, and before any is skipped.
_PROBING, _WARMUP = 4, 6
# A gain that asks for this many times the largest recent input comes from a B of mere rounding.
_IMPLAUSIBLE = 1e10
_PROBE_SHARE, _PROBE_WITHOUT_RANGE = 0.05, 0.1
_STEPS_PER_CHECKPOINT = 128


class AdaptiveController(Stateful):
    """Learn a plant online, linearise the model, and track the equation for its feedback gain.

    The gain is the LQR's, from the discrete Riccati equation, or with `poles` the one that places
    them, from a Sylvester equation. A set point from the same model makes the outputs follow a
    reference with no steady error. While the estimate admits no gain, the last one is kept and the
    plant is probed.

    Parameters
    ----------
    n_outputs, n_inputs : int
        Of the plant, which is sampled at a fixed interval.
    lags : int
        The past outputs that the model sees. Use 1 if the whole state is measured, and the order of
        the plant if only one output is.
    Q, R : float, diagonal or matrix, default 1
        The LQR's weights on the outputs and on the inputs.
    poles : array, optional
        In place of `Q` and `R`: the closed loop's poles, inside the unit circle.
    tracked : list of int, optional
        The outputs that the reference is for; by default all, in the least-squares sense.
    u_min, u_max : float or array
        Limits that the input never breaks.
    u0 : float or array, optional
        The input around which to start; by default zero, or the nearest value within the limits.
    probe : float or array, optional
        The size of the test signal while there is no model: by default a twentieth of the input's
        range, or 0.1 if it has none.
    excitation : float
        While learning, dither moves the outputs by this multiple of the model's errors.
    model, rule : optional
        For the `Learner` of ``y(k+1) - y(k)`` from the state and the input. By default it is
        linear, with RLS that forgets.

    Examples
    --------
    >>> controller, y = AdaptiveController(1, 1, poles=[0.5]), 0.0
    >>> for k in range(600):
    ...     u = controller.step(y, reference=2.0)
    ...     y = 0.9 * y + (0.5 if k < 200 else -0.5) * u[0]  # the actuator is wired backwards
    >>> round(float(y), 3)
    2.0
    """

    def __init__(
        self,
        n_outputs: int,
        n_inputs: int,
        *,
        lags: int = 1,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        poles: ArrayLike | None = None,
        tracked: ArrayLike | None = None,
        u_min: ArrayLike = -math.inf,
        u_max: ArrayLike = math.inf,
        u0: ArrayLike | None = None,
        probe: ArrayLike | None = None,
        excitation: float = 0.5,
        model: Model | None = None,
        rule: Rule | None = None,
    ) -> None:
        p, m = as_count(n_outputs, "n_outputs"), as_count(n_inputs, "n_inputs")
        plant = LearntPlant(p, m, as_count(lags, "lags"), model, rule)
        if poles is None:
            Q, R = as_weight(Q, "Q", p, definite=False), as_weight(R, "R", m, definite=True)
        elif Q is None and R is None:
            poles = _as_poles(poles, p, plant.n_states)
        else:
            raise ValueError("Give poles, or Q and R, not both: each decides the gain.")
        self._settings: dict[str, Any] = {
            "n_outputs": p,
            "n_inputs": m,
            "lags": plant.lags,
            "Q": Q,
            "R": R,
            "poles": poles,
            "tracked": _as_channels(tracked, p),
            **_as_inputs(m, u_min, u_max, u0, probe),
            "excitation": as_real(excitation, "excitation", at_least=0),
            "model": model,
            "rule": rule,
        }
        self._plant = plant
        self.reset()

    @exclusive
    def reset(self) -> None:
        """Forget the plant and all samples."""
        settings, plant = self._settings, self._plant
        n, m, p = plant.n_states, plant.n_inputs, plant.n_outputs
        plant.learner.reset()
        for view in memory_of(plant.regularizer).values():
            view[:] = 0.0
        self._design: Regulator | PolePlacement = (
            Regulator(np.pad(settings["Q"], (0, n - p)), settings["R"])
            if settings["poles"] is None
            else PolePlacement(settings["poles"], m)
        )
        probe, u0 = settings["probe"], settings["u0"]
        self._inputs = InputLimits(settings["u_min"], settings["u_max"], probe, probe + np.abs(u0))
        self._dead_zone, self._model = DeadZone(p), plant.linearize(np.zeros(n + m))
        self._point, self._K, self._set_point = np.zeros(n + m), np.zeros((m, n)), u0.copy()
        self._to_set_point = np.zeros((m, len(settings["tracked"]) + n))
        self._samples, self._has_gain = 0, False
        self._is_stale = False  # the learner has seen a recording since the last design
        self._last_checkpoint: Any = None
        self._redo_log: list[tuple[Any, ...]] = []
        self.adapting = True
        vector, matrix = array_type(float, 1), array_type(float, 2)
        dither = matrix, vector, types.float64, types.int64
        self._fill_input = compiled(
            fill_input, vector, vector, matrix, type_of(self._inputs), *dither
        )
        given, indices = array_type(float, 1, "A", readonly=True), array_type(np.int64, 1)
        self._fill_map = compiled(fill_set_point_map, matrix, matrix, matrix, indices, matrix)
        self._fill_set_point = compiled(fill_set_point, matrix, given, vector, vector, vector)

    @property
    @exclusive
    def gain(self) -> Array:
        """K in ``u = set point - K x``: the last one that the model admitted."""
        return self._K.copy()

    @property
    @exclusive
    def has_gain(self) -> bool:
        """Whether the present model admits a gain. While it does not, the plant is probed."""
        return self._has_gain

    @property
    @exclusive
    def linearization(self) -> AffineModel:
        """The A, B and offset for which the gain was last sought."""
        return AffineModel(*(array.copy() for array in self._model))

    @property
    def learner(self) -> Learner:
        """The learner of the plant, to inspect. To give it samples, use `learn`."""
        return self._plant.learner

    def step(
        self, y: ArrayLike, reference: ArrayLike = 0.0, *, applied: ArrayLike | None = None
    ) -> Array:
        """Take the outputs measured now, and return the input to hold until the next sample.

        `reference` is for the tracked outputs. Give `applied` if the plant did not get the input
        that was last returned.
        """
        plant, n_tracked = self._plant, len(self._settings["tracked"])
        y = as_sample(y, "y", plant.n_outputs)
        reference = as_sample(reference, "reference", n_tracked, shared=True)
        if applied is not None:
            applied = as_sample(applied, "applied", plant.n_inputs)
        # A checkpoint costs more than a step. So one serves many, which are redone after a failure.
        with self._lock:
            if self._last_checkpoint is None or len(self._redo_log) == _STEPS_PER_CHECKPOINT:
                self._last_checkpoint, self._redo_log = self._checkpoint(), []
            sample = y, reference, applied, self.adapting
            try:
                u = self._step(*sample)
                self._redo_log.append(sample)
            except BaseException:
                self._roll_back(self._last_checkpoint)
                for earlier in self._redo_log:
                    self._step(*earlier)
                raise
        return u

    @atomic
    def learn(self, ys: ArrayLike, us: ArrayLike) -> None:
        """Learn from a recording, so that control needs no probing to start.

        Row k of `us` is the input that was applied after row k of `ys` was measured.
        """
        plant, self._last_checkpoint = self._plant, None
        ys = as_signal(ys, "ys", plant.n_outputs)
        us = as_signal(us, "us", plant.n_inputs, len(ys))
        as_count(len(ys), "the number of samples in ys", at_least=plant.lags + 1)
        errors = plant.learn_recording(ys, us)
        self._dead_zone.assume(errors[len(errors) // 2 :])
        np.maximum(self._inputs.peak, np.abs(us).max(axis=0), out=self._inputs.peak)
        self._is_stale = True

    def _step(self, y: Array, reference: Array, applied: Array | None, adapting: bool) -> Array:
        plant, dead_zone, n = self._plant, self._dead_zone, self._plant.n_states
        point = self._point if applied is None else np.concatenate([self._point[:n], applied])
        learning = self._samples > 0 and self._learn(point, y, adapting)
        if self._samples == 0:
            point = plant.resting_point(y, self._settings["u0"] if applied is None else applied)
        self._point = point = plant.next_point(point, y)
        self._samples += 1

        if (learning or self._is_stale or not plant.is_linear) and self._has_learnt(_PROBING):
            self._redesign(point)
        excitation = math.inf if adapting else 0.0
        if self._has_gain:
            offsets = self._model.offset, dead_zone.bias
            self._fill_set_point(self._to_set_point, reference, *offsets, self._set_point)
            excitation = self._settings["excitation"] * learning
        feedback, B, errors = (self._set_point, self._K), self._model.B, dead_zone.error_power
        self._fill_input(point, *feedback, self._inputs, B, errors, excitation, self._samples)
        return point[n:].copy()

    def _has_learnt(self, samples_per_weight: int) -> bool:
        return self._plant.learner.n_samples >= samples_per_weight * (len(self._point) + 1)

    def _learn(self, point: Array, y: Array, adapting: bool) -> bool:
        warming_up = not self._has_learnt(_WARMUP)
        change = y - point[: len(y)]
        error = change - self._plant.learner.predict(point)
        learning = self._dead_zone.admit(y, error, warming_up, adapting)
        learning |= adapting and not self._has_gain
        if learning:
            self._plant.learn(point, change, error)
        return learning

    def _redesign(self, point: Array) -> None:
        self._model = model = self._plant.linearize(point)
        K = self._design.gain(self._samples, model.A, model.B)
        if K is not None:
            wanted = math.hypot(*K.dot(point[: len(model.A)]).tolist())
            K = K if wanted < _IMPLAUSIBLE * max(self._inputs.peak.tolist()) else None
        self._has_gain, self._is_stale = K is not None, False
        if K is not None:
            self._K = K
            self._map_set_point()

    def _map_set_point(self) -> None:
        model, tracked = self._model, self._settings["tracked"]
        self._fill_map(model.A, model.B, self._K, tracked, self._to_set_point)

    def _memory(self) -> Memory:
        return {
            **self._model._asdict(),
            "gain": self._K,
            "set_point": self._set_point,
            "point": self._point,
            "input_peak": self._inputs.peak,
            **memory_of(self._dead_zone, "dead_zone."),
            **memory_of(self._plant.regularizer, "regularizer."),
            **memory_of(self._design, "design."),
        }

    def _own_state(self) -> dict[str, Any]:
        """Return a copy of the state, other than the learner's and the tracker's."""
        flags = {"has_gain": self._has_gain, "is_stale": self._is_stale}
        return {"memory": copy_memory(self._memory()), "n_samples": self._samples, **flags}

    def _load_own_state(self, state: dict[str, Any]) -> None:
        load_memory(self._memory(), state["memory"])
        self._samples = as_count(state["n_samples"], "n_samples", at_least=0, at_most=2**62)
        self._has_gain, self._is_stale = bool(state["has_gain"]), bool(state["is_stale"])
        if self._has_gain:
            self._map_set_point()

    def _checkpoint(self) -> Any:
        return self._own_state(), self.learner._checkpoint(), self._design.tracker._checkpoint()

    def _roll_back(self, checkpoint: Any) -> None:
        own, learner, tracker = checkpoint
        self._load_own_state(own)
        self.learner._roll_back(learner)
        self._design.tracker._roll_back(tracker)

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        return {
            "settings": self._settings,
            "adapting": self.adapting,
            "learner": copy.copy(self.learner),
            "tracker": copy.copy(self._design.tracker),
            **self._own_state(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        AdaptiveController.__init__(self, **state["settings"])
        self._plant.use(state["learner"])
        if not isinstance(state["tracker"], kind := type(self._design.tracker)):
            raise TypeError(f"tracker must be a {kind.__name__}.")
        self._design.tracker, self.adapting = state["tracker"], bool(state["adapting"])
        for name, array in state["memory"].items():
            as_finite(array, name, real=True)
        self._load_own_state(state)


def _as_poles(value: ArrayLike, least: int, count: int) -> Array:
    """Return `count` stable poles, from at least `least`; the rest are at zero."""
    poles = np.atleast_1d(as_finite(value, "poles")).ravel()
    as_count(len(poles), "the number of poles", at_least=least, at_most=count)
    if np.abs(poles).max() >= 1:
        raise ValueError(
            f"poles must lie inside the unit circle, but they are {poles}. A continuous pole s is "
            "exp(s * h) at the sampling interval h."
        )
    if not np.allclose(np.sort_complex(poles), np.sort_complex(poles.conj()), rtol=1e-12):
        raise ValueError(f"Complex poles must come in conjugate pairs, but they are {poles}.")
    return np.r_[poles, np.zeros(count - len(poles))]


def _as_channels(value: ArrayLike | None, count: int) -> Array:
    """Return the indices of the tracked outputs."""
    channels = np.arange(count) if value is None else np.array(value, ndmin=1)
    whole = channels.dtype.kind in "iu" and channels.ndim == 1
    if not whole or not 0 < len(set(channels) & set(range(count))) == len(channels):
        raise ValueError(f"tracked must list outputs from 0 to {count - 1}, not {value!r}.")
    return channels.astype(np.int64)


def _as_inputs(
    count: int, u_min: ArrayLike, u_max: ArrayLike, u0: ArrayLike | None, probe: ArrayLike | None
) -> dict[str, Array]:
    """Return the settings of the inputs, by name, with one entry for each input."""

    def each(value: ArrayLike, name: str) -> Array:
        return as_vector(value, name, count, shared=True)

    low, high = as_range(u_min, u_max, "u", count)
    start = np.clip(0.0, low, high) if u0 is None else each(u0, "u0")
    if not (np.isfinite(start) & (low <= start) & (start <= high)).all():
        raise ValueError(f"u0 must be finite and between u_min and u_max, but it is {start}.")
    size = np.where(np.isfinite(high - low), _PROBE_SHARE * (high - low), _PROBE_WITHOUT_RANGE)
    size = size if probe is None else each(probe, "probe")
    if not (np.isfinite(size) & (size > 0)).all():
        raise ValueError(f"probe must be finite and above 0, but it is {size}.")
    return {"u_min": low, "u_max": high, "u0": start, "probe": size}
