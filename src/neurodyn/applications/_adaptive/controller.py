"""The controller that learns its plant and tracks its own gain."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_finite, as_real
from neurodyn._native.jit import array_type, compiled, type_of
from neurodyn._state import copy_memory, load_memory
from neurodyn.applications._adaptive.attention import Attention
from neurodyn.applications._adaptive.designs import PolePlacement, Regulator
from neurodyn.applications._adaptive.feedback import (
    Inputs,
    fill_set_point,
    fill_set_point_map,
    restrain,
)
from neurodyn.applications._adaptive.plant import LearntPlant, Linearization
from neurodyn.applications._adaptive.settings import (
    as_channels,
    as_inputs,
    as_poles,
    as_recording,
    as_sample,
    as_weight,
)
from neurodyn.online import Learner, Model, Rule

# In samples for each weight of a linear model: before the loop closes, and before any is skipped.
_PROBING, _YOUTH = 4, 6
# A gain that asks for this many times the largest recent input comes from a B of mere rounding.
_INCREDIBLE = 1e10


class AdaptiveController:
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
            poles = as_poles(poles, p, plant.n_states)
        else:
            raise ValueError("Give poles, or Q and R, not both: each decides the gain.")
        self._settings: dict[str, Any] = {
            "n_outputs": p,
            "n_inputs": m,
            "lags": plant.lags,
            "Q": Q,
            "R": R,
            "poles": poles,
            "tracked": as_channels(tracked, p),
            **as_inputs(m, u_min, u_max, u0, probe),
            "excitation": as_real(excitation, "excitation", at_least=0),
            "model": model,
            "rule": rule,
        }
        self._plant = plant
        self.reset()

    def reset(self) -> None:
        """Forget the plant and all samples."""
        settings, plant = self._settings, self._plant
        n, m, p = plant.n_states, plant.n_inputs, plant.n_outputs
        plant.learner.reset()
        if plant.inertia:
            plant.inertia.spread[:] = 0.0
        self._design: Regulator | PolePlacement = (
            Regulator(np.pad(settings["Q"], (0, n - p)), settings["R"])
            if settings["poles"] is None
            else PolePlacement(settings["poles"], m)
        )
        probe, u0 = settings["probe"], settings["u0"]
        self._inputs = Inputs(settings["u_min"], settings["u_max"], probe, probe + np.abs(u0))
        self._attention, self._model = Attention(p), plant.linearize(np.zeros(n + m))
        self._point, self._K, self._set_point = np.zeros(n + m), np.zeros((m, n)), u0.copy()
        self._to_set_point = np.zeros((m, len(settings["tracked"]) + n))
        self._samples, self._has_gain, self._stale = 0, False, False
        self.adapting = True
        vector, matrix = array_type(float, 1), array_type(float, 2)
        types = vector, type_of(self._inputs), matrix, vector, type_of(0.0), type_of(0)
        self._restrain = compiled(restrain, *types)
        given, indices = array_type(float, 1, "A", readonly=True), array_type(np.int64, 1)
        self._fill_map = compiled(fill_set_point_map, matrix, matrix, matrix, indices, matrix)
        self._fill_set_point = compiled(fill_set_point, matrix, given, vector, vector, vector)

    @property
    def gain(self) -> Array:
        """K in ``u = set point - K x``: the last one that the model admitted."""
        return self._K.copy()

    @property
    def has_gain(self) -> bool:
        """Whether the present model admits a gain. While it does not, the plant is probed."""
        return self._has_gain

    @property
    def linearization(self) -> Linearization:
        """The A, B and offset for which the gain was last sought."""
        return Linearization(*(array.copy() for array in self._model))

    @property
    def learner(self) -> Learner:
        """The learner of the plant."""
        return self._plant.learner

    def step(
        self, y: ArrayLike, reference: ArrayLike = 0.0, *, applied: ArrayLike | None = None
    ) -> Array:
        """Take the outputs measured now, and return the input to hold until the next sample.

        `reference` is for the tracked outputs. Give `applied` if the plant did not get the input
        that was last returned.
        """
        plant, attention, n = self._plant, self._attention, self._plant.n_states
        y = as_sample(y, "y", plant.n_outputs)
        reference = as_sample(reference, "reference", len(self._settings["tracked"]), shared=True)
        point = self._point
        if applied is not None:
            point = np.concatenate([point[:n], as_sample(applied, "applied", plant.n_inputs)])
        learning = self._samples > 0 and self._learn(point, y)
        if self._samples == 0:
            point = plant.resting_point(y, self._settings["u0"] if applied is None else point[n:])
        self._point = point = plant.next_point(point, y)
        self._samples += 1

        if (learning or self._stale or not plant.is_linear) and not self._is_younger(_PROBING):
            self._redesign(point)
        excitation = math.inf if self.adapting else 0.0
        if self._has_gain:
            offsets = self._model.offset, attention.offset
            self._fill_set_point(self._to_set_point, reference, *offsets, self._set_point)
            excitation = self._settings["excitation"] * learning
        u = self._set_point - self._K.dot(point[:n])
        B, errors = self._model.B, attention.error_power
        self._restrain(u, self._inputs, B, errors, excitation, self._samples)
        point[n:] = u
        return u

    def learn(self, ys: ArrayLike, us: ArrayLike) -> None:
        """Learn from a recording, so that control needs no probing to start.

        Row k of `us` is the input that was applied after row k of `ys` was measured.
        """
        plant = self._plant
        ys, us = as_recording(ys, us, plant.n_outputs, plant.n_inputs, plant.lags)
        errors = plant.learn_recording(ys, us)
        self._attention.assume(errors[len(errors) // 2 :])
        np.maximum(self._inputs.peak, np.abs(us).max(axis=0), out=self._inputs.peak)
        self._stale = True

    def _is_younger(self, samples_per_weight: int) -> bool:
        return self.learner.n_samples < samples_per_weight * (len(self._point) + 1)

    def _learn(self, point: Array, y: Array) -> bool:
        attention, before = self._attention, self._attention.levels.copy()
        young = self._is_younger(_YOUTH)
        error = y - self._plant.forecast(point, None if self._stale or young else self._model)
        learning = attention.watch(y, error, young=young, adapting=self.adapting)
        learning |= self.adapting and not self._has_gain
        if learning:
            try:
                self._plant.learn(point, y)
            except BaseException:
                attention.levels[:] = before
                raise
        return learning

    def _redesign(self, point: Array) -> None:
        self._model = model = self._plant.linearize(point)
        K = self._design.gain(self._samples, model.A, model.B)
        if K is not None:
            wanted = math.hypot(*K.dot(point[: len(model.A)]).tolist())
            K = K if wanted < _INCREDIBLE * max(self._inputs.peak.tolist()) else None
        self._has_gain, self._stale = K is not None, False
        if K is not None:
            self._K = K
            self._fill_map(model.A, model.B, K, self._settings["tracked"], self._to_set_point)

    def _memory(self) -> dict[str, Array]:
        return {
            **self._model._asdict(),
            "levels": self._attention.levels,
            **({"spread": inertia.spread} if (inertia := self._plant.inertia) else {}),
            "peak": self._inputs.peak,
            "point": self._point,
            "gain": self._K,
            "set_point": self._set_point,
            "to_set_point": self._to_set_point,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {
            "settings": self._settings,
            "learner": self.learner,
            "design": self._design.memory(),
            "memory": copy_memory(self._memory()),
            "samples": self._samples,
            "flags": {"adapting": self.adapting, "has_gain": self._has_gain, "stale": self._stale},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        AdaptiveController.__init__(self, **state["settings"])
        self._plant.use(state["learner"])
        self._design.restore(state["design"])
        memory = {name: as_finite(a, name, real=True) for name, a in state["memory"].items()}
        if "spread" not in memory:  # it was saved without inertia, and goes on as it was
            self._plant.inertia = None
        load_memory(self._memory(), memory)
        self._samples = as_count(state["samples"], "samples", at_least=0, at_most=2**62)
        flags = (bool(state["flags"][name]) for name in ("adapting", "has_gain", "stale"))
        self.adapting, self._has_gain, self._stale = flags
