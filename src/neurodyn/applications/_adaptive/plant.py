"""The model that the controller acts on: its state, its tangent, and how it learns each sample."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import Array
from neurodyn._state import Memory
from neurodyn.applications._adaptive.search import Fit
from neurodyn.applications._adaptive.structure import Structure
from neurodyn.models import FIR, Linear
from neurodyn.online import Learner
from neurodyn.online.rules import RLS

_SAMPLES_PER_WEIGHT, _LEAST_MEMORY = 10, 50
# As shares of a regressor's variance, and as multiples of the squared error below that.
_MOST_HOLDING, _HOLDING_PER_ERROR = 0.1, 1e8
_DIFFERENCE_STEP = 1e-5


class AffineModel(NamedTuple):
    """The plant ``x(k+1) = A x(k) + B u(k - delay) + offset``, near one point."""

    A: Array
    B: Array
    offset: Array


def memory_length(structure: Structure, p: int, m: int) -> int:
    """Return the samples that learning at each sample remembers."""
    n_weights = structure.lags * (p + m) + 1
    return max(_LEAST_MEMORY, _SAMPLES_PER_WEIGHT * n_weights) + 4 * structure.delay


class Plant:
    """A linear model of the step to the next outputs, from a *point* of one `Structure`."""

    def __init__(self, p: int, m: int, structure: Structure) -> None:
        self.structure, self.width = structure, structure.lags * (p + m)
        self.to_point, self.shift, self.entry = structure.realisation(p, m)
        n, self._memory_length = len(self.shift), memory_length(structure, p, m)
        self.outputs = np.arange(p) + (n - p) * (structure.smoothing > 0)
        self.vector = np.zeros(n + m)  # the state, and the input that reaches it next
        self.state, self.late_input = self.vector[:n], self.vector[n:]
        self.slopes, self.constant = np.zeros((p, self.width)), np.zeros(p)
        self._mean, self._covariance = np.zeros(self.width), np.zeros((self.width, self.width))
        self._count = np.ones(1)

    @property
    def learner(self) -> Learner:
        """A learner that starts from the present weights."""
        model = Linear(self.width, bias=True, n_outputs=len(self.slopes))
        weights = np.column_stack([self.slopes, self.constant]).ravel()
        return Learner(model, RLS(forgetting=1 - 1 / self._memory_length), weights=weights)

    def take(self, fit: Fit) -> None:
        """Start from a fit of the same structure."""
        self.slopes[:], self.constant[:], self._count[:] = fit.slopes, fit.constant, fit.n_samples
        self._mean[:], self._covariance[:] = fit.mean, fit.covariance

    def place(self, ys: Array, us: Array) -> None:
        """Set the state from the latest outputs and inputs, which end with the same sample."""
        points, k = self.structure.points(ys, us), self.width - us.shape[1]
        parts = points[-1, :k], points[-2:][0, k:], ys[-1]
        self.state[:] = np.concatenate(parts)[: len(self.state)]
        self.late_input[:] = us[-1]

    def advance(self, change: Array) -> None:
        """Move the state on by a sample, in which the outputs made this step."""
        np.add(self.shift.dot(self.vector), self.entry.dot(change), self.state)

    def compare(self, y: Array) -> tuple[Array, Array, Array]:
        """Return the point, the step from it to these outputs, and the error of its forecast."""
        point = self.to_point.dot(self.vector)
        change = y - point[: len(y)]
        return point, change, change - self._forecast(point)

    def _forecast(self, point: Array) -> Array:
        return self.slopes.dot(point) + self.constant

    def learn(self, point: Array, change: Array, error: Array) -> None:
        """Learn by least squares, with forgetting, that `point` led to this `change`.

        That alone explains a drifting plant by huge slopes along directions that hardly move, and
        the loop bursts. So with one lag the step is damped, unless the errors vanish. With more
        lags those directions are the derivatives, and must be learnt.
        """
        p, covariance = len(error), self._covariance
        count = self._count[0] = min(self._count.item() + 1, self._memory_length)
        away = point - self._mean
        self._mean += away / count
        covariance += np.multiply.outer(away / count, away)
        covariance *= 1 - 1 / count
        variances, pull = covariance.diagonal(), np.multiply.outer(away, error * (1 - 1 / count))
        damping = 1e-12 * variances + 1e-200
        if self.structure == (1, 0, 0):
            misfit = max((error**2 / (variances[:p] + 1e-200)).tolist())
            damping += min(_HOLDING_PER_ERROR * misfit, _MOST_HOLDING) * variances
        _, step, failure = lapack.dposv(covariance + np.diag(damping), pull / count)
        if not failure:
            self.slopes += step.T
            self.constant += error / count - self._mean.dot(step)

    def forget(self) -> None:
        """Let all that has been learnt weigh as one sample, since the plant has changed."""
        self._count[:] = 1.0

    def tangent(self) -> tuple[Array, Array]:
        """Return the slopes of the step by the point, and its value at zero."""
        return self.slopes, self.constant

    def linearize(self) -> AffineModel:
        """Return the model's tangent at the present state and the last input."""
        (slopes, value), n = self.tangent(), len(self.state)
        AB = self.shift + self.entry.dot(slopes.dot(self.to_point))
        return AffineModel(AB[:, :n], AB[:, n:], self.entry.dot(value))

    def memory(self) -> Memory:
        """Return views of the state, other than a learner's."""
        fitted = {"slopes": self.slopes, "constant": self.constant, "count": self._count}
        return fitted | {"point": self.vector, "mean": self._mean, "covariance": self._covariance}


class LearntPlant(Plant):
    """The user's own model or rule. A fit of the record only tells when it can be trusted."""

    def __init__(self, p: int, m: int, structure: Structure, learner: Learner) -> None:
        super().__init__(p, m, structure)
        model, width, self._learner = learner.model, self.width, learner
        if (model.n_inputs, model.n_outputs) != (width, p):
            raise ValueError(
                f"model must take {width} inputs ({width - m} for the state, then the plant's) and "
                f"give {p} outputs, but it takes {model.n_inputs} and gives {model.n_outputs}."
            )
        if isinstance(model, FIR) or getattr(model, "n_states", None):
            raise ValueError("model must have no memory of its own; give it the past with lags.")
        self._directions = np.eye(width + 1, width, -1)

    @property
    def learner(self) -> Learner:
        """The learner itself."""
        return self._learner

    def _forecast(self, point: Array) -> Array:
        return self._learner.predict(point)

    def learn(self, point: Array, change: Array, error: Array) -> None:
        """Learn that `point` led to this `change` of the outputs."""
        self._learner.step(point, change)

    def tangent(self) -> tuple[Array, Array]:
        """Return the slopes of the step by the point, and its value at zero."""
        point, scaling, p = self.to_point.dot(self.vector), self._learner.scaling, len(self.slopes)
        scale = np.broadcast_to(scaling.x_scale if scaling else 1.0, point.shape)
        steps = _DIFFERENCE_STEP * np.maximum(
            np.where(scale > 0, scale, 1.0), _DIFFERENCE_STEP * np.abs(point)
        )
        values = self._learner.predict(point + self._directions * steps).reshape(-1, p)
        slopes = (values[1:] - values[0]).T / steps
        return slopes, values[0] - slopes.dot(point)
