"""A plant learnt online from its outputs and inputs, and its linearisation."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn.applications._adaptive.inertia import Inertia
from neurodyn.models import FIR, Linear
from neurodyn.online import Learner, Model, Rule
from neurodyn.online.rules import RLS

_NUDGE = 1e-5
_MOST_REGRESSORS = 1000
_SAMPLES_PER_WEIGHT, _LEAST_MEMORY = 10, 50


class Linearization(NamedTuple):
    """The plant ``x(k+1) = A x(k) + B u(k) + offset``, near one point."""

    A: Array
    B: Array
    offset: Array


class LearntPlant:
    """Learns ``y(k+1) - y(k)`` from ``x(k)`` and ``u(k)``.

    The state x holds the last `lags` outputs and then the ``lags - 1`` inputs before this one,
    newest first, so it is always known exactly. A *point* is a state followed by an input.
    """

    def __init__(
        self, n_outputs: int, n_inputs: int, lags: int, model: Model | None, rule: Rule | None
    ) -> None:
        self.n_outputs, self.n_inputs, self.lags = n_outputs, n_inputs, lags
        past = lags * n_outputs
        self.n_states = n = past + (lags - 1) * n_inputs
        width = as_count(n + n_inputs, "the size of the state and input", at_most=_MOST_REGRESSORS)
        memory = max(_LEAST_MEMORY, _SAMPLES_PER_WEIGHT * (width + 1))
        # With lags, the directions that hardly move are the derivatives, and must not fade.
        steadied = model is None and rule is None and lags == 1
        self.inertia = Inertia(width, n_outputs, memory) if steadied else None
        model = Linear(width, bias=True, n_outputs=n_outputs) if model is None else model
        if rule is None and isinstance(model, Linear):
            rule = RLS(forgetting=1 - 1 / memory)
        self.use(Learner(model, rule))
        # Where each entry of the next point comes from, if the outputs and the input stay put.
        inputs = [*range(n, width), *range(past, n)][: n - past]
        self._sources = np.r_[:n_outputs, : past - n_outputs, np.array(inputs, int), n:width]
        self._shift_states, self._shift_inputs = np.hsplit(np.eye(width)[self._sources[:n]], [n])
        self._directions = np.r_[np.zeros((1, width)), np.eye(width)]

    def use(self, learner: Learner) -> None:
        """Learn with `learner` from now on."""
        model, width = learner.model, self.n_states + self.n_inputs
        if (model.n_inputs, model.n_outputs) != (width, self.n_outputs):
            raise ValueError(
                f"model must take {width} inputs ({self.n_states} for the state, then the plant's) "
                f"and give {self.n_outputs} outputs, but it takes {model.n_inputs} and gives "
                f"{model.n_outputs}."
            )
        if isinstance(model, FIR) or getattr(model, "n_states", None):
            raise ValueError("model must have no memory of its own; give it the past with lags.")
        self.learner = learner
        self.is_linear = isinstance(model, Linear) and learner.scaling is None

    def resting_point(self, y: Array, u: Array) -> Array:
        """Return the point of a plant that has stood at `y` under `u`."""
        return np.r_[np.tile(y, self.lags), np.tile(u, self.lags)]

    def next_point(self, point: Array, y: Array) -> Array:
        """Return the point after this one when the outputs became `y`, with the same input."""
        later = point[self._sources]
        later[: self.n_outputs] = y
        return later

    def forecast(self, point: Array, tangent: Linearization | None) -> Array:
        """Return the next outputs; `tangent`, if it is up to date, is the cheaper way to them."""
        p, n = self.n_outputs, self.n_states
        if tangent is None or not self.is_linear:
            return point[:p] + self.learner.predict(point)
        return (tangent.A.dot(point[:n]) + tangent.B.dot(point[n:]) + tangent.offset)[:p]

    def learn(self, point: Array, y: Array) -> None:
        """Learn that `point` led to `y`."""
        learner, inertia, change = self.learner, self.inertia, y - point[: self.n_outputs]
        error = change - learner.step(point, change if len(change) > 1 else change.item())
        if inertia and inertia.invent(point, error, learner.weights, learner.n_samples):
            learner.step(inertia.point, inertia.change if len(y) > 1 else inertia.change.item())

    def learn_recording(self, ys: Array, us: Array) -> Array:
        """Learn from outputs and the inputs of the same samples, and return the errors."""
        now = np.arange(self.lags - 1, len(ys) - 1)
        past = [
            *(ys[now - i] for i in range(self.lags)),
            *(us[now - i] for i in range(1, self.lags)),
        ]
        changes = ys[now + 1] - ys[now]
        return changes - self.learner.run(np.hstack([*past, us[now]]), changes)

    def linearize(self, point: Array) -> Linearization:
        """Return the model's tangent at `point`."""
        (slopes, value), p, n = self._tangent(point), self.n_outputs, self.n_states
        A, B, offset = self._shift_states.copy(), self._shift_inputs.copy(), np.zeros(n)
        A[:p] += slopes[:, :n]
        B[:p], offset[:p] = slopes[:, n:], value
        return Linearization(A, B, offset)

    def _tangent(self, point: Array) -> tuple[Array, Any]:
        if self.is_linear:
            weights, width = self.learner.weights.reshape(self.n_outputs, -1), len(point)
            return weights[:, :width], weights[:, width] if weights.shape[1] > width else 0.0
        scaling = self.learner.scaling
        scale = np.broadcast_to(scaling.x_scale if scaling else 1.0, point.shape)
        nudges = _NUDGE * np.maximum(np.where(scale > 0, scale, 1.0), _NUDGE * np.abs(point))
        values = self.learner.predict(point + self._directions * nudges).reshape(-1, self.n_outputs)
        slopes = (values[1:] - values[0]).T / nudges
        return slopes, values[0] - slopes @ point
