"""A plant learnt online from its outputs and inputs, with the safeguards that feedback needs."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory, memory_of
from neurodyn.applications._adaptive.structure import RESOLUTION, Fit, Structure
from neurodyn.models import FIR, Linear
from neurodyn.online import Learner, Model, Rule
from neurodyn.online.rules import RLS

_DIFFERENCE_STEP = 1e-5
_SAMPLES_PER_WEIGHT, _LEAST_MEMORY = 10, 50
# A network's slope is doubted if the input has less than this share of its effect in the record.
_LEAST_AGREEMENT = 0.2

# What the dead zone follows: the model's mean error, the power of its errors around that, and of
# the noise; the output's mean and largest size; the smoothed error, and the record's noise.
_LEVELS = "bias", "error_power", "noise_power", "mean", "largest", "smoothed", "least_noise"
# What it can say of a sample, as bits.
MOVING, SURPRISING, OUTLYING, HELD, MISSED = 1, 2, 4, 8, 16
# Its thresholds, as ratios to the power of the noise.
_MOVING, _SURPRISING = 100.0, 50.0
# The noise level follows the errors down at once, but up slowly, so a bad model is not excused.
_NOISE_GROWTH = 0.01
_ERROR_RATE, _MEAN_RATE = 0.1, 0.05

# When pseudo-samples begin, in samples for each weight. Fading starts first, so that no wild early
# weight is held on to.
_FADING_FROM, _HOLDING_FROM = 8, 30
# As shares of an entry's variance, and as multiples of the squared error below that.
_MOST_HOLDING, _HOLDING_PER_ERROR = 0.1, 1e8
_MOST_FADING, _FADING_PER_ERROR = 1e-3, 100.0

_VECTOR, _GIVEN = array_type(float, 1), array_type(float, 1, "A", readonly=True)


class AffineModel(NamedTuple):
    """The plant ``x(k+1) = A x(k) + B u(k - delay) + offset``, near one point."""

    A: Array
    B: Array
    offset: Array


class LearntPlant:
    """Learns the step to the next outputs from a *point*: the regressors of one `Structure`."""

    def __init__(
        self, p: int, m: int, structure: Structure, model: Model | None, rule: Rule | None
    ) -> None:
        self.n_outputs, self.n_inputs, self.structure = p, m, structure
        self.width = width = structure.lags * (p + m)
        self.to_point, self.shift, self.entry = structure.realisation(p, m)
        self.n_states = len(self.shift)
        self.outputs = np.arange(p) + (self.n_states - p) * (structure.smoothing > 0)
        self.vector = np.zeros(self.n_states + m)  # the state, and the input that reaches it next
        self.state, self.late_input = np.split(self.vector, [self.n_states])
        self.fitted = np.zeros((p, width))  # the slopes that the last record gave
        memory = max(_LEAST_MEMORY, _SAMPLES_PER_WEIGHT * (width + 1)) + 4 * structure.delay
        # With lags, the directions that hardly move are the derivatives, and must not fade.
        regularized = model is None and rule is None and structure == Structure(1)
        self.regularizer = Regularizer(width, p, memory) if regularized else None
        model = Linear(width, bias=True, n_outputs=p) if model is None else model
        if rule is None and isinstance(model, Linear):
            rule = RLS(forgetting=1 - 1 / memory)
        self.use(Learner(model, rule))
        self._directions = np.r_[np.zeros((1, width)), np.eye(width)]
        self._fill_model = compiled(_fill_model, *[array_type(float, 2)] * 6, _VECTOR, _GIVEN)

    def use(self, learner: Learner) -> None:
        """Learn with `learner` from now on."""
        model, width = learner.model, self.width
        if (model.n_inputs, model.n_outputs) != (width, self.n_outputs):
            raise ValueError(
                f"model must take {width} inputs ({width - self.n_inputs} for the state, then the "
                f"plant's) and give {self.n_outputs} outputs, but it takes {model.n_inputs} and "
                f"gives {model.n_outputs}."
            )
        if isinstance(model, FIR) or getattr(model, "n_states", None):
            raise ValueError("model must have no memory of its own; give it the past with lags.")
        self.learner = learner
        self.is_linear = isinstance(model, Linear) and learner.scaling is None

    def take(self, fit: Fit) -> None:
        """Start from a fit. Its samples tell the rule how well each weight is known."""
        self.learner.run(fit.points, fit.changes)
        if self.regularizer:
            self.regularizer.assume(fit.points)
        self.learner.weights = fit.weights.reshape(self.learner.weights.shape)

    def place(self, ys: Array, us: Array) -> None:
        """Set the state from the latest outputs and inputs, which end with the same sample."""
        ys, us, k = np.r_[ys[:1], ys], np.r_[us[:1], us], self.width - self.n_inputs
        before, now = self.structure.points(ys, us)[-2:]
        self.state[:] = np.r_[now[:k], before[k:], ys[-1]][: self.n_states]

    def advance(self, change: Array) -> None:
        """Move the state on by a sample, in which the outputs made this step."""
        np.add(self.shift.dot(self.vector), self.entry.dot(change), self.state)

    def learn(self, point: Array, change: Array, error: Array) -> None:
        """Learn that `point` led to this `change` of the outputs, which was missed by `error`."""
        learner, pseudo = self.learner, self.regularizer
        learner.step(point, change)
        if pseudo and pseudo.make_sample(point, error, learner.weights, learner.n_samples):
            learner.step(pseudo.point, pseudo.change)

    def linearize(self) -> AffineModel:
        """Return the model's tangent at the present state and the last input."""
        (slopes, value), n = self.tangent(), self.n_states
        model = AffineModel(np.empty((n, n)), np.empty((n, self.n_inputs)), np.empty(n))
        self._fill_model(self.to_point, self.shift, self.entry, slopes.copy(), *model, value)
        return model

    def tangent(self) -> tuple[Array, Any]:
        """Return the slopes of the step by the point, and its value at zero."""
        if self.is_linear:
            weights, width = self.learner.weights.reshape(self.n_outputs, -1), self.width
            has_bias = weights.shape[1] > width
            return weights[:, :width], weights[:, width] if has_bias else np.zeros(len(weights))
        point = self.to_point.dot(self.vector)
        scaling = self.learner.scaling
        scale = np.broadcast_to(scaling.x_scale if scaling else 1.0, point.shape)
        steps = _DIFFERENCE_STEP * np.maximum(
            np.where(scale > 0, scale, 1.0), _DIFFERENCE_STEP * np.abs(point)
        )
        values = self.learner.predict(point + self._directions * steps).reshape(-1, self.n_outputs)
        slopes = (values[1:] - values[0]).T / steps
        # A network that has seen little may slope the wrong way, and would drive the plant off.
        past = self.structure.lags * self.n_outputs
        own, fitted = slopes[:, past:], self.fitted[:, past:]
        if np.vdot(own, fitted) < _LEAST_AGREEMENT * np.vdot(fitted, fitted):
            slopes = self.fitted
        return slopes, values[0] - slopes @ point

    def memory(self) -> Memory:
        """Return views of the state, other than the learner's."""
        own = {"point": self.vector, "fitted_slopes": self.fitted}
        return own | memory_of(self.regularizer, "regularizer.")


def _fill_model(
    P: Array, S: Array, G: Array, slopes: Array, A: Array, B: Array, offset: Array, value: Array
) -> None:
    n, row = len(A), np.empty(P.shape[1])
    for i in range(n):
        offset[i] = 0.0
        for j in range(len(row)):
            row[j] = S[i, j]
        for output in range(G.shape[1]):
            if G[i, output]:
                offset[i] += G[i, output] * value[output]
                for j in range(len(P)):  # beyond its diagonal, P has only the newest inputs
                    row[j] += G[i, output] * slopes[output, j] * P[j, j]
                    if j + len(row) - len(P) >= n > len(P) - B.shape[1]:
                        k = j + len(row) - len(P)
                        row[k] += G[i, output] * slopes[output, j] * P[j, k]
        for j in range(n):
            A[i, j] = row[j]
        for j in range(n, len(row)):
            B[i, j - n] = row[j]


class DeadZone:
    """Judges each sample by the error of its forecast.

    A loop at rest shows only noise. Learning from it would replace a good model with a fit to that
    noise, and the loop would then burst. So samples count only while the outputs move, or the model
    errs, by far more than the noise; a slow `bias` removes any steady error that is left.
    """

    def __init__(self, n_outputs: int) -> None:
        self._levels = np.zeros((len(_LEVELS), n_outputs))
        self.bias, self.error_power = self._levels[:2]
        numbers = types.float64, types.float64, types.boolean, types.boolean
        self._judge = compiled(_judge, array_type(float, 2), *[_GIVEN] * 3, *numbers)

    def judge(self, y: Array, change: Array, error: Array, *how: Any) -> int:
        """Take in an output, its change and the error of the forecast, and return their verdict.

        `how` is the share of an error that smoothing keeps, the rate of the bias, whether to leave
        an outlier aside, and whether the noise is still to be measured.
        """
        return self._judge(self._levels, y, change, error, *how)

    def assume(self, variance: Array, share: float) -> None:
        """Start again, with errors of this variance."""
        bias, error_power, noise_power, _, _, smoothed, least_noise = self._levels
        bias[:] = smoothed[:] = 0.0
        error_power[:] = noise_power[:] = variance * share / (2 - share)
        least_noise[:] = error_power * (share < 1)

    def memory(self) -> Memory:
        """Return views of the state."""
        return dict(zip(_LEVELS, self._levels, strict=True))


def _judge(
    levels: Array,
    y: Array,
    change: Array,
    error: Array,
    share: float,
    rate: float,
    is_wary: bool,
    is_new: bool,
) -> int:
    bias, error_power, noise_power, mean, largest, smoothed, least_noise = levels
    verdict, unforeseen = 0, 0.0
    for i in range(len(y)):
        noise = (noise_power[i] + (RESOLUTION * largest[i]) ** 2) * (2 - share) / share
        power = (error[i] - bias[i]) ** 2
        usual = max(noise, error_power[i] * (2 - share) / share)
        verdict |= OUTLYING * (power > _SURPRISING * usual and not is_new)
        unforeseen += power - 9 * noise - 0.25 * change[i] ** 2
    verdict |= MISSED * (unforeseen > 0)
    if is_wary and verdict & OUTLYING:
        return verdict | HELD
    for i in range(len(y)):
        smoothed[i] += share * (error[i] - bias[i] - smoothed[i])
        mean[i] += _MEAN_RATE * (y[i] - mean[i])
        largest[i] = max(largest[i], abs(y[i]))
        noise, power = noise_power[i] + (RESOLUTION * largest[i]) ** 2, smoothed[i] ** 2
        verdict |= MOVING * ((y[i] - mean[i]) ** 2 > _MOVING * noise and not is_new)
        verdict |= SURPRISING * (power > _SURPRISING * noise and not is_new)
        error_power[i] += _ERROR_RATE * share * (power - error_power[i])
        most_noise = np.inf if is_new else (1 + _NOISE_GROWTH * share) * noise
        noise_power[i] = max(min(most_noise, error_power[i]), least_noise[i])
        bias[i] += rate * (error[i] - bias[i])
    return verdict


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

    def assume(self, points: Array) -> None:
        """Take the spread of each entry from a record."""
        self._mean[:], self._variance[:] = points.mean(axis=0), points.var(axis=0)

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
