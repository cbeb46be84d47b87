"""A plant learnt online from its outputs and inputs, with the safeguards that feedback needs."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory
from neurodyn.models import FIR, Linear
from neurodyn.online import Learner, Model, Rule
from neurodyn.online.rules import RLS

_DIFFERENCE_STEP = 1e-5
_MOST_REGRESSORS = 1000
_SAMPLES_PER_WEIGHT, _LEAST_MEMORY = 10, 50

# What the dead zone follows: the model's mean error, the power of its errors around that, the power
# of the noise, and the output's mean and largest size.
_LEVELS = "bias", "error_power", "noise_power", "mean", "largest"
# Its thresholds, as ratios to the power of the noise.
_MOVING, _SURPRISING = 100.0, 50.0
# The noise level follows the errors down at once, but up slowly, so a bad model is not excused.
_NOISE_GROWTH = 1.01
_ERROR_RATE, _MEAN_RATE, _BIAS_RATE = 0.1, 0.05, 0.03
_RESOLUTION = 1e-7  # of the largest output; below it, even exact data count as being at rest

# When pseudo-samples begin, in samples for each weight. Fading starts first, so that no wild early
# weight is held on to.
_FADING_FROM, _HOLDING_FROM = 8, 30
# As shares of an entry's variance, and as multiples of the squared error below that.
_MOST_HOLDING, _HOLDING_PER_ERROR = 0.1, 1e8
_MOST_FADING, _FADING_PER_ERROR = 1e-3, 100.0

_VECTOR, _GIVEN = array_type(float, 1), array_type(float, 1, "A", readonly=True)


class AffineModel(NamedTuple):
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
        regularized = model is None and rule is None and lags == 1
        self.regularizer = Regularizer(width, n_outputs, memory) if regularized else None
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

    def learn(self, point: Array, change: Array, error: Array) -> None:
        """Learn that `point` led to this `change` of the outputs, which was missed by `error`."""
        learner, pseudo = self.learner, self.regularizer
        learner.step(point, change)
        if pseudo and pseudo.make_sample(point, error, learner.weights, learner.n_samples):
            learner.step(pseudo.point, pseudo.change)

    def learn_recording(self, ys: Array, us: Array) -> Array:
        """Learn from outputs and the inputs of the same samples, and return the errors."""
        now = np.arange(self.lags - 1, len(ys) - 1)
        past = [
            *(ys[now - i] for i in range(self.lags)),
            *(us[now - i] for i in range(1, self.lags)),
        ]
        changes = ys[now + 1] - ys[now]
        return changes - self.learner.run(np.hstack([*past, us[now]]), changes)

    def linearize(self, point: Array) -> AffineModel:
        """Return the model's tangent at `point`."""
        (slopes, value), p, n = self._tangent(point), self.n_outputs, self.n_states
        A, B, offset = self._shift_states.copy(), self._shift_inputs.copy(), np.zeros(n)
        A[:p] += slopes[:, :n]
        B[:p], offset[:p] = slopes[:, n:], value
        return AffineModel(A, B, offset)

    def _tangent(self, point: Array) -> tuple[Array, Any]:
        if self.is_linear:
            weights, width = self.learner.weights.reshape(self.n_outputs, -1), len(point)
            return weights[:, :width], weights[:, width] if weights.shape[1] > width else 0.0
        scaling = self.learner.scaling
        scale = np.broadcast_to(scaling.x_scale if scaling else 1.0, point.shape)
        steps = _DIFFERENCE_STEP * np.maximum(
            np.where(scale > 0, scale, 1.0), _DIFFERENCE_STEP * np.abs(point)
        )
        values = self.learner.predict(point + self._directions * steps).reshape(-1, self.n_outputs)
        slopes = (values[1:] - values[0]).T / steps
        return slopes, values[0] - slopes @ point


class DeadZone:
    """Decides which samples are worth learning.

    A loop at rest shows only noise. Learning from it would replace a good model with a fit to that
    noise, and the loop would then burst. So samples count only while the outputs move, or the model
    errs, by far more than the noise; a slow `bias` removes any steady error that is left.
    """

    def __init__(self, n_outputs: int) -> None:
        self._levels = np.zeros((len(_LEVELS), n_outputs))
        self.bias, self.error_power, self._noise_power = self._levels[:3]
        flags = types.boolean, types.boolean
        self._admit = compiled(_admit, array_type(float, 2), _GIVEN, _GIVEN, *flags)

    def admit(self, y: Array, error: Array, warming_up: bool, adapting: bool) -> bool:
        """Take in an output and the error of its forecast, and say whether to learn from them."""
        return self._admit(self._levels, y, error, warming_up, adapting)

    def assume(self, errors: Array) -> None:
        """Take the noise level from the errors on a recording."""
        self.error_power[:] = self._noise_power[:] = np.mean(errors**2, axis=0)

    def memory(self) -> Memory:
        """Return views of the state."""
        return dict(zip(_LEVELS, self._levels, strict=True))


def _admit(levels: Array, y: Array, error: Array, warming_up: bool, adapting: bool) -> bool:
    bias, error_power, noise_power, mean, largest = levels
    informative = warming_up
    for i in range(len(y)):
        power = (error[i] - bias[i]) ** 2
        mean[i] += _MEAN_RATE * (y[i] - mean[i])
        largest[i] = max(largest[i], abs(y[i]))
        noise = noise_power[i] + (_RESOLUTION * largest[i]) ** 2
        if (y[i] - mean[i]) ** 2 > _MOVING * noise or power > _SURPRISING * noise:
            informative = True
        error_power[i] += _ERROR_RATE * (power - error_power[i])
        most_noise = np.inf if warming_up else _NOISE_GROWTH * noise
        noise_power[i] = min(most_noise, error_power[i])
    learning = informative and adapting
    for i in range(len(y)):
        if warming_up:  # these errors say nothing of the model that is to come
            bias[i] = 0.0
        else:  # a model that is learning changes, and its earlier errors soon cease to apply
            rate = _ERROR_RATE if learning else _BIAS_RATE
            bias[i] += rate * (error[i] - bias[i])
    return learning


class Regularizer:
    """Makes pseudo-samples that steady a linear model in the directions that are not excited.

    Least squares explains a drifting plant by huge changes along such directions, sees unstable
    modes there, and asks for gains that make the loop burst. So each real sample is followed by one
    that differs in a single entry, with nearly the model's own answer. That holds the weights, and
    lets modes that never move fade. Both effects vanish with the errors of an exact model.
    """

    def __init__(self, width: int, n_outputs: int, memory: int) -> None:
        self._mean, self._variance, self._rate = np.zeros(width), np.zeros(width), 1.0 / memory
        self.point, self.change = np.zeros(width), np.zeros(n_outputs)
        arguments = *[_VECTOR] * 4, *[_GIVEN] * 3, types.int64, types.float64
        self._make = compiled(_make_pseudo_sample, *arguments)

    def make_sample(self, point: Array, error: Array, weights: Array, count: int) -> bool:
        """Take in a sample, after `count` in all, and say if `point` and `change` are one more."""
        own = self._mean, self._variance, self.point, self.change
        return self._make(*own, point, error, weights, count, self._rate)

    def memory(self) -> Memory:
        """Return views of the recent mean and variance of each entry of the point."""
        return {"mean": self._mean, "variance": self._variance}


def _make_pseudo_sample(
    mean: Array,
    variance: Array,
    made: Array,
    change: Array,
    point: Array,
    error: Array,
    weights: Array,
    count: int,
    rate: float,
) -> bool:
    width, n_outputs, rate = len(point), len(change), max(rate, 1.0 / count)
    for j in range(width):
        mean[j] += rate * (point[j] - mean[j])
        variance[j] += rate * ((point[j] - mean[j]) ** 2 - variance[j])
        made[j] = point[j]
    if count <= _FADING_FROM * (width + 1):
        return False
    turn = count // 2  # pseudo-samples count too
    j, misfit = turn % width, 0.0
    for i in range(n_outputs):
        misfit = max(misfit, error[i] ** 2 / (variance[i] + 1e-300))
    holding = fading = 0.0
    if j < n_outputs:
        fading = min(_FADING_PER_ERROR * error[j] ** 2, _MOST_FADING * variance[j])
    if count > _HOLDING_FROM * (width + 1):
        holding = min(_HOLDING_PER_ERROR * misfit, _MOST_HOLDING) * variance[j]
    # Alternating signs keep the move from telling anything about the point itself.
    move = math.sqrt(width * (holding + fading)) * (1 - turn // width % 2 * 2)
    made[j] += move
    faded = move * fading / (holding + fading + 1e-300)
    for i in range(n_outputs):
        row = weights[i * (width + 1) : (i + 1) * (width + 1)]
        change[i] = row[width] - faded * (row[j] + (i == j))
        for k in range(width):
            change[i] += row[k] * made[k]
    return True
