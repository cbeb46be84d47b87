"""A member's state estimator: ``z⁺ = F(z, u) + K e``, where e is the error of the output.

Beside the plant's own states it has disturbance states that add to each output: a few that fade at
different speeds, and an offset that holds. The gain is first trained on the one-step error, which
makes it a model of the noise. The Kalman filter of that model then adds what the training data may
not show: an offset that wanders, and a start away from rest. The plant is taken to be at rest
until an early error says otherwise, and the filter's covariance is then reset.
"""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.objective import Objective, Point
from neurodyn.identification._fitting.optimisers import descend
from neurodyn.identification._fitting.simulator import Fit
from neurodyn.identification._runtime.equilibria import Tangent
from neurodyn.identification._runtime.system import System

DISTURBANCE_POLES = (0.0, 0.6, 0.95, 1.0)
_GAIN_ITERATIONS = 8
_GAIN_DECAY = 1.0
_START_ERROR = 3.0
# The offset's steps, over the error of a free run. Under white noise a new offset is then taken up
# in 50 samples, which adds 0.5% to the error.
_WANDER = 0.02
# The most that the free-run variance counts for, over that of one step: it may have blown up.
_MOST_GROWTH = 400.0
# The design lets the offset leak, or it could not be told from an integrator in the plant.
_LEAK = 1e-4
# The variance of an unknown disturbance. That of the plant's state is 1.
_DISTURBANCE_PRIOR = 0.02
_MOST_HARM = 1.1
_LEAST_VARIANCE = 1e-12


def design(
    system: System, segments: Sequence[Record], starts: Array, error_variance: float
) -> tuple[Array, Array]:
    """Return the steady gain for `DISTURBANCE_POLES`, and each output's one-step variance."""
    n, width, poles = system.n_states, system.n_outputs, np.array(DISTURBANCE_POLES)
    if not system.is_linear:  # a reset may not suit it, so it must learn to mend a wrong start
        starts = starts + _START_ERROR * math.sqrt(error_variance)
    fading, whole = (_OneStep(system, each, segments, starts) for each in (poles[:-1], poles))
    # An unstable plant needs a gain to begin with.
    filters = [_steady_gain(system, np.zeros((n, width)), np.ones(width), q) for q in (1e-3, 1.0)]
    first = min([np.zeros((n, width)), *filters], key=lambda gain: fading.at(gain).value)
    point = descend(fading.objective(first), _GAIN_ITERATIONS, 1e-3)[0]
    trained = np.vstack([point.unknowns[fading.places], np.zeros((width, width))])

    noise = fading.variances(point)
    wander = _WANDER**2 * np.fmin(fading.variances(fading.at(0 * first)), _MOST_GROWTH * noise)
    steps = np.r_[np.full(n, _WANDER**2 * noise.min() / 4), np.zeros(len(trained) - n)]
    steps[-width:] = wander
    gain = _steady_gain(
        system.with_disturbances(poles - _LEAK * (poles == 1)), trained, noise, steps
    )
    # The design rests on a tangent, which may mislead it.
    harm = whole.variances(whole.at(gain)) / noise
    return gain if system.is_linear or harm.max() < _MOST_HARM else trained, noise


def reset_gains(
    system: System, gain: Array, noise: Array, is_measured: Array, dead_time: int
) -> Array:
    """Return the Kalman gains that lead from an unknown state to the steady `gain`, which is last.

    The state is unknown again after the `dead_time`, in which it answered to unrecorded inputs.
    """
    (A, _, C, *_), R = _at_mean(system), np.diag(noise)
    P, gains = np.zeros_like(A), np.tile(gain, (len(is_measured) + 1, 1, 1))
    is_disturbance = np.arange(len(A)) >= len(A) - len(DISTURBANCE_POLES) * len(noise)
    prior = np.diag(np.where(is_disturbance, _DISTURBANCE_PRIOR, 1.0))
    for k, seen in enumerate(is_measured):
        P += prior * (k in (0, dead_time))
        spread = np.where(np.outer(seen, seen), C @ P @ C.T, 0.0) + R
        gains[k] = np.linalg.solve(spread, (A @ P @ C.T + gain @ R).T).T * seen
        closed, rest = A - gains[k] @ C, gain - gains[k]
        P = closed @ P @ closed.T + rest @ R @ rest.T  # Joseph's form stays positive
    return gains


def _steady_gain(system: System, gain: Array, noise: Array, steps: Array | float) -> Array:
    """Return the Kalman gain if the state gets `gain` times the noise, and random `steps` too."""
    (A, _, C, *_), R = _at_mean(system), np.diag(noise / noise.max())
    Q = gain @ R @ gain.T + steps / noise.max() * np.eye(len(A))
    with contextlib.suppress(np.linalg.LinAlgError, ValueError):  # a mode that cannot be seen
        P = scipy.linalg.solve_discrete_are(A.T, C.T, (Q + Q.T) / 2, R, s=gain @ R)
        return np.linalg.solve(C @ P @ C.T + R, (A @ P @ C.T + gain @ R).T).T
    return gain


def _at_mean(system: System) -> Tangent:
    return Tangent.of(system, np.zeros(system.n_states), np.zeros(system.n_inputs))


class _OneStep:
    """The one-step errors of a system with these disturbances, as a function of the gain."""

    def __init__(
        self, system: System, poles: Array, segments: Sequence[Record], starts: Array
    ) -> None:
        self._observer, self.places = system.with_disturbances(poles).observer()
        self._data = [Record(np.column_stack([u, np.ones(len(u))]), y) for u, y in segments]
        self._starts = np.pad(starts, [(0, 0), (0, self._observer.n_states - system.n_states)])
        self._counts = sum(np.isfinite(each.y).sum(axis=0) for each in segments)

    def objective(self, gain: Array) -> Objective:
        """Return the objective, to be minimised from a gain whose last rows may be left out."""
        fit = Fit(self._observer, np.zeros(self._observer.n_parameters), self._starts)
        fit.parameters[self.places[: len(gain)]] = gain
        decay, fixed = _GAIN_DECAY / sum(each.y.size for each in self._data), np.zeros(0, dtype=int)
        return Objective(fit, self._data, decay=decay, free=fixed, logarithmic=True)

    def at(self, gain: Array) -> Point:
        """Return the errors with this gain."""
        objective = self.objective(gain)
        return objective.evaluate(objective.initial)

    @np.errstate(over="ignore")
    def variances(self, point: Point) -> Array:
        """Return each output's mean square error, which is large but finite after a blow-up."""
        squares = (point.errors**2).sum(axis=0) / np.maximum(self._counts, 1)
        return np.fmin(squares + _LEAST_VARIANCE, 1 / _LEAST_VARIANCE)
