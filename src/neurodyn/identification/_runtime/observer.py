"""The noise model of a member, from which `kalman` estimates its state.

A network gets disturbance states that add to each output: a few that fade at different speeds, and
an offset that holds. The gain of ``z⁺ = F(z, u) + K e`` is first trained on the one-step error e,
which makes it a model of the noise. The Kalman filter of that model then adds what the training
data may not show: an offset that wanders.

A physical model may be too nonlinear for one gain. It gets noise on each state and on each output,
whose variances are those that make its training data most likely.
"""

import contextlib
import itertools
import math
import time
from collections.abc import Sequence

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.objective import Objective, Point
from neurodyn.identification._fitting.optimisers import descend, iteration_work
from neurodyn.identification._fitting.simulator import Fit
from neurodyn.identification._runtime.equilibria import Tangent
from neurodyn.identification._runtime.filter import Filter, NoiseModel
from neurodyn.identification._runtime.kalman import COUNT, PREDICTION, VARIANCE, Tables
from neurodyn.identification._runtime.linear_system import LinearSystem
from neurodyn.identification._runtime.system import System
from neurodyn.identification._structures.state_space import StateSpace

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
_MOST_HARM = 1.1
LEAST_VARIANCE = 1e-12
_TUNING_SAMPLES = 1024
# The variances of a state's steps that are tried, over that of the noise.
_STEP_RATIOS = (100.0, 1.0, 1e-1, 1e-2, 1e-3, _WANDER**2 / 4)
_DEGREES = 10.0  # of the Student's t by which errors are judged, so that glitches count for little
_EVIDENCE = 4.0  # twice the log-likelihood that a change must gain
_FREQUENCIES = 33


def design(
    system: System, segments: Sequence[Record], starts: Array, error_variance: float, work: float
) -> NoiseModel:
    """Return the noise model of a system on these segments, which have these starts.

    The training of a gain ends within `work` seconds, by their count and by the clock.
    """
    if isinstance(system, StateSpace):
        return _trained(system, segments, starts, error_variance, work)
    return _tuned(system, segments, starts, error_variance)


def _trained(
    system: StateSpace,
    segments: Sequence[Record],
    starts: Array,
    error_variance: float,
    work: float,
) -> NoiseModel:
    n, width, poles = system.n_states, system.n_outputs, np.array(DISTURBANCE_POLES)
    if not system.is_linear:  # a reset may not suit it, so it must learn to mend a wrong start
        starts = starts + _START_ERROR * math.sqrt(error_variance)
    fading, whole = (_OneStep(system, each, segments, starts) for each in (poles[:-1], poles))
    # An unstable plant needs a gain to begin with.
    filters = [_steady_gain(system, np.zeros((n, width)), np.ones(width), q) for q in (1e-3, 1.0)]
    first = min([np.zeros((n, width)), *filters], key=lambda gain: fading.at(gain).value)
    objective = fading.objective(first)
    affordable = work / iteration_work(objective.fit_at(objective.initial), segments)
    iterations = int(min(affordable, _GAIN_ITERATIONS))
    point = descend(objective, iterations, 1e-3, deadline=time.time() + work)[0]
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
    return NoiseModel(
        gain if system.is_linear or harm.max() < _MOST_HARM else trained, poles, noise
    )


def _tuned(
    system: System, segments: Sequence[Record], starts: Array, error_variance: float
) -> NoiseModel:
    n, p = system.n_states, system.n_outputs
    longest = int(np.argmax([np.isfinite(each.y).sum() for each in segments]))
    u, y = segments[longest].part(0, _TUNING_SAMPLES)
    noise = np.full(p, max(error_variance, LEAST_VARIANCE))
    is_free = ~_clocks(system)
    plain = NoiseModel(
        np.zeros((n + p, p)), np.ones(1), noise, np.r_[is_free, np.ones(u.shape[1] + p)]
    )
    # An offset cannot be told from an integrator, so a plant that does not settle gets loads.
    settles = np.abs(np.linalg.eigvals(_at_mean(system).A)).max() < 1 - 2 / len(u)
    trial = Filter(system.side_by_side([system]), [starts[longest]], [plain], keeps_speed=True)
    effects, counts = _load_effects(system, 1 / _WANDER), np.isfinite(y).sum(axis=0)

    def model_of(variances: Array) -> NoiseModel:
        noise = np.fmax(variances[n:], LEAST_VARIANCE)
        loads = _WANDER**2 / (effects / noise[:, None]).sum(axis=0)
        steps = np.r_[variances[:n] * is_free, loads * (not settles), _WANDER**2 * noise * settles]
        return plain._replace(noise=noise, steps=steps)

    @np.errstate(all="ignore")
    def judge(variances: Array) -> tuple[float, Array]:
        """Return the misfit, and by what factor each output's variance is too small."""
        model = model_of(variances)
        trial.reset()
        trial.tables.noise[0], trial.tables.steps[0] = model.noise, model.steps
        results = trial.run(u, y)
        squares = (y - results[:, PREDICTION]) ** 2 / results[:, VARIANCE]
        terms = np.log(results[:, VARIANCE]) + (_DEGREES + 1) * np.log1p(squares / _DEGREES)
        factors = np.nansum(np.minimum(squares, 3 * _DEGREES), axis=0) / counts
        misfit = np.nan_to_num(terms[np.isfinite(y)].sum(), nan=np.inf, posinf=np.inf)
        return float(misfit), np.where(factors > 0, factors, 1.0)

    tried = []
    for ratio in _STEP_RATIOS:
        for _ in range(4):
            variances = np.r_[np.full(n, ratio * np.exp(np.log(noise).mean())), noise]
            misfit, factors = judge(variances)
            tried.append((misfit + _EVIDENCE * (ratio != _STEP_RATIOS[-1]), ratio, variances))
            noise = np.fmax(noise * factors, LEAST_VARIANCE)
            if np.abs(np.log(factors)).max() < 0.1:
                break
    least, ratio, best = min(tried, key=lambda each: each[0])
    if ratio == _STEP_RATIOS[-1]:  # the equations leave only the sensors' noise
        return model_of(best)
    least -= _EVIDENCE
    for factor, index in itertools.product((10.0, 0.1, 2.0, 0.5), range(n + p)):
        for _ in range(3):
            moved = best * np.where(np.arange(n + p) == index, factor, 1.0)
            if not (misfit := judge(moved)[0]) < least - _EVIDENCE / 4:
                break
            least, best = misfit, moved
    return model_of(best)


def _clocks(system: System) -> Array:
    """Tell which states only count the time, and so are known."""
    tangent = _at_mean(system)
    is_alone = tangent.sums & ~tangent.B.any(axis=1)
    return is_alone & (tangent.movement != 0)


def _load_effects(system: System, samples: float) -> Array:
    return LinearSystem(*_at_mean(system)[:4]).squared_gains(samples) + LEAST_VARIANCE


def settling_in(samples: float, system: System, model: NoiseModel) -> NoiseModel:
    """Return a model under which a lasting disturbance is taken up in about this many samples.

    A trained gain would keep a speed of its own, and goes. A physical model's state noise stays.
    """
    n, p, noise = system.n_states, system.n_outputs, model.noise
    # Noise on the states damps the filter of a plant with integrators.
    states = np.full(n, noise.min() / samples**2)
    states = (
        states if model.steps is None else np.fmax(states, model.steps[:n]) * (model.steps[:n] > 0)
    )
    loads = 1 / (_load_effects(system, samples) / noise[:, None]).sum(axis=0)
    steps = np.r_[states, loads / samples**2, noise / samples**2]
    return NoiseModel(np.zeros((n + p, p)), np.ones(1), noise, steps)


def _whole(system: System, model: NoiseModel) -> tuple[Array, Array]:
    """Return A and C at the mean state, for the system with its disturbances."""
    (A, _, C, *_), p = _at_mean(system), system.n_outputs
    whole = scipy.linalg.block_diag(A, np.diag(model.poles.repeat(p)))
    return whole, np.hstack([C, np.tile(np.eye(p), len(model.poles))])


def sensor_shares(system: System, model: NoiseModel) -> Array:
    """Return how much of each output's one-step variance can be white noise of the sensor.

    That is the lowest level in the spectrum of all that disturbs the output.
    """
    (A, C), unit = _whole(system, model), np.eye(system.n_outputs)
    points = np.exp(1j * np.linspace(0.05, math.pi - 0.05, _FREQUENCIES))
    spectra = np.abs(LinearSystem(A, model.gain, C, unit).at(points)) ** 2 @ model.noise
    return np.fmin(spectra.min(axis=0) / model.noise, 1.0)


def scatter(system: System, model: NoiseModel) -> Array:
    """Return the covariance that the noise leaves in the estimate of z, through the gain."""
    A, C = _whole(system, model)
    closed, total = A - model.gain @ C, model.gain * model.noise @ model.gain.T
    closed /= max(np.abs(np.linalg.eigvals(closed)).max(), 1.0)
    for _ in range(12):
        closed, total = closed @ closed, total + closed @ total @ closed.T
    return total[: system.n_states, : system.n_states]


def model_scatter(f: Tables, system: System, others: Sequence[System]) -> Array:
    """Return the sum of the squared errors that a filter would make in z, on each of `others`.

    The filter has one member, the physical `system`. What that misses at the present state is taken
    to have gone on since the start, at any of the frequencies of the filter's own modes.
    """
    n, size = f.n_states, f.size
    u, p = f.past[int(f.status[COUNT] - 1) % len(f.past)], system.n_outputs
    point = f.corrected[0, :n], u + f.corrected[0, n : size - p]
    own, slopes = system.tangent(*point)
    misses = np.transpose([each.tangent(*point)[0] - own for each in others])
    A, C = np.eye(size), np.hstack([slopes[n:], np.eye(p)])
    A[:n, : size - p] = slopes[:n]
    gain = f.joint[0, :size, :size] @ C.T / f.noise[0]
    kept = np.eye(size) - gain @ C
    loop, pushes = kept @ A, kept[:, :n] @ misses[:n] - gain @ misses[n:]
    if not (np.isfinite(loop).all() and np.isfinite(pushes).all()):
        return np.zeros((n, n))
    angles = np.angle(np.linalg.eigvals(loop))
    turns = (1 + 1 / f.status[COUNT]) * np.exp(1j * np.unique(abs(angles)))
    errors = (np.linalg.solve(each * np.eye(size) - loop, pushes)[:n] for each in turns)
    return np.mean([(each @ each.conj().T).real for each in errors], axis=0)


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
        self, system: StateSpace, poles: Array, segments: Sequence[Record], starts: Array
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
        return np.fmin(squares + LEAST_VARIANCE, 1 / LEAST_VARIANCE)
