"""The Python side of `kalman`: a filter's memory, and the compiled entries that run it."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import address_of, call_at
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, driver, kernel, types
from neurodyn._native.vectors import aligned_zeros, padded
from neurodyn._state import Memory
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._runtime.horizon import look_ahead
from neurodyn.identification._runtime.kalman import (
    ADVANCE,
    BIAS_RATE,
    CORRECT,
    DEADLINE,
    ESTIMATE,
    WAS_RESET,
    Tables,
    take,
)
from neurodyn.identification._runtime.system import Stepper

# The variance of an unknown disturbance. That of the plant's state is 1.
DISTURBANCE_PRIOR = 0.02


class NoiseModel(NamedTuple):
    """What moves one member, beside its inputs.

    Attributes
    ----------
    gain : array
        K, with rows for z and for the disturbances.
    poles : array
        Each output has a disturbance for each of these.
    noise : array
        The variances of e.
    steps : array, optional
        The variances of w, for all of x. An entry of z that has none is never in doubt.
    """

    gain: Array
    poles: Array
    noise: Array
    steps: Array | None = None


class _Sample(NamedTuple):
    """The arguments of `_filter` for one sample, which pass sooner behind a handle."""

    address: int
    u: Array
    y: Array
    results: Array
    no_drive: Array
    no_paths: Array


class Filter:
    """The members' filters, with their memory. One object serves one thread.

    Parameters
    ----------
    stepper : Stepper
    starts : sequence of array
    models : sequence of NoiseModel
    preprocessing : Preprocessing, optional
        Without it, signals are standardised and delayed already.
    tracks_covariance : bool
        If not, the gains never change.
    keeps_speed : bool
        Do not hasten when the errors keep to one side.

    Attributes
    ----------
    tables : Tables
    memory : ndarray
        All that a sample changes.
    u, y, results : ndarray
        Room for one sample, and for its results as in `run`.
    take : callable
        ``take(phases, u[0], y[0])`` takes that sample, and returns the first output's estimate. It
        is NaN if the sample was bad, or the model has blown up unobserved, and nothing changes.
    """

    def __init__(
        self,
        stepper: Stepper,
        starts: Sequence[Array],
        models: Sequence[NoiseModel],
        preprocessing: Preprocessing | None = None,
        *,
        tracks_covariance: bool = True,
        keeps_speed: bool = False,
    ) -> None:
        self.stepper, count = stepper, len(models)
        n, m, p = stepper.n_states, stepper.n_inputs, stepper.n_outputs
        size = n + m + p * max(len(each.poles) for each in models)
        wide = padded(size + p)
        (first, poles), (steps, priors) = np.zeros((2, count, wide)), np.zeros((2, count, size))
        gains, noise = np.zeros((count, p, wide)), np.array([each.noise for each in models])
        for k, (start, model) in enumerate(zip(starts, models, strict=True)):
            n_own, end = len(start), n + m + p * len(model.poles)
            first[k, :n_own], poles[k, :end] = start, np.r_[np.ones(n + m), model.poles.repeat(p)]
            gains[k].T[np.r_[:n_own, n + m : end]] = model.gain
            steps[k, np.r_[:n_own, n:end]] = 0.0 if model.steps is None else model.steps
            priors[k] = DISTURBANCE_PRIOR * (gains[k, :, :size].any(axis=0) | (steps[k] > 0))
            priors[k, :n_own] = 1.0 if model.steps is None else steps[k, :n_own] > 0
        channels, (inputs, outputs), rest = _signals(preprocessing, m, p)
        dead_time, square = int(channels[1].max()), (size + p, wide)
        self.memory, (status, recent, past, states, corrected, covariances, joint) = _allocate(
            (WAS_RESET + 1,),
            (2, p),
            (max(dead_time, 1), m),
            (count, wide),
            (count, wide),
            (count, *square),
            (count, *square),
        )
        status[DEADLINE], recent[0], past[:], states[:] = -1, 1.0, rest, first
        corrected[:] = first
        self._initial, rows = self.memory.copy(), np.zeros((count, p, size + p))
        rows[:, :, n + m :] = np.tile(np.eye(p), (size - n - m) // p + 1)
        self.tables = Tables(
            address=stepper.address,
            n_states=n,
            size=size,
            tracks_covariance=tracks_covariance,
            has_steps=bool(steps.any()),
            bias_rate=BIAS_RATE * (tracks_covariance and not keeps_speed),
            dead_time=dead_time,
            channels=channels,
            input_scaling=inputs,
            output_scaling=outputs,
            starts=first,
            poles=poles,
            gains=gains,
            noise=noise,
            steps=steps,
            priors=priors,
            sensor_shares=np.ones((count, p)),
            status=status,
            levels=recent[0],
            biases=recent[1],
            past=past,
            states=states,
            corrected=corrected,
            covariances=covariances,
            joint=joint,
            drive=np.zeros((1, m)),
            points=aligned_zeros((count, wide)),
            decays=np.zeros((count, wide)),
            outputs=np.zeros((count, 1, p)),
            slopes=stepper.new_slopes(1),
            no_slopes=stepper.new_slopes(0),
            expected=np.zeros((count, p)),
            means=np.zeros(p),
            errors=np.zeros(p),
            shares=np.zeros(count),
            overruled=np.zeros(1, bool),
            transition=np.zeros((size, size + p)),
            rows=rows,
            work=aligned_zeros((wide, wide)),
        )
        self.held = handle(self.tables)
        matrix, stack = array_type(np.float64, 2), array_type(np.float64, 3)
        kinds = self.held.numba_type, matrix, matrix, stack, types.int64, matrix, stack
        self._address, number = address_of(_filter, *kinds), types.float64
        self.u, self.y, self.results = np.zeros(inputs.shape[1]), np.zeros(p), np.zeros((3, p))
        room = self.u[None], self.y[None], self.results[None]
        self._sample = sample = _Sample(
            self._address, *room, np.zeros((0, m)), np.zeros((count, 0, p))
        )
        both = self.held, handle(sample)
        entry = compiled(_take_one, *(e.numba_type for e in both), types.int64, number, number)
        self.take = functools.partial(entry, *both)

    @property
    def has_overruled(self) -> bool:
        """Whether a member has been overruled since the start."""
        return bool(self.tables.overruled[0])

    def reset(self) -> None:
        """Go back to the start."""
        self.memory[:], self.tables.overruled[:] = self._initial, False

    def views(self) -> Memory:
        """Return the memory by name."""
        f = self.tables
        size, wide = f.size, f.joint.shape[1]
        return {
            "status": f.status,
            "noise_levels": f.levels,
            "biases": f.biases,
            "past_inputs": f.past,
            "states": f.states[:, :size],
            "covariances": f.covariances[:, :size, :size],
            "corrected_states": f.corrected[:, :wide],
            "corrected_covariances": f.joint[:, :, :wide],
        }

    def run(self, u: Array, y: Array, horizon: int = 1, drive: Array | None = None) -> Array:
        """Filter signals whose shapes are trusted. A horizon needs the members' own `drive`.

        Returns the `PREDICTION`, the standardised `VARIANCE` of one step and the `ESTIMATE`, as
        (samples, 3, outputs). They end in NaN if the model blows up unobserved.
        """
        results, ahead = np.full((len(u), 3, y.shape[1]), np.nan), self._sample[4:]
        if drive is not None and horizon > 1:
            ahead = drive, np.empty((len(self.tables.states), min(horizon, len(u)), y.shape[1]))
        signals = np.ascontiguousarray(u), np.ascontiguousarray(y)
        _run(self._address, self.held, *signals, results, CORRECT | ADVANCE, *ahead)
        return results


def _signals(preprocessing: Preprocessing | None, m: int, p: int) -> tuple[Array, Any, Any]:
    """Return the channels, the means and scales of both sides, and the members' input at rest."""
    if preprocessing is None:
        plain = [np.outer([0.0, 1.0], np.ones(width)) for width in (m, p)]
        return np.array([np.arange(m), np.zeros(m)], np.int64), plain, 0.0
    sides, used = (preprocessing.inputs, preprocessing.outputs), preprocessing.used
    scalings = [np.array([each.mean, each.scale], float) for each in sides]
    channels = np.array([used, preprocessing.delays[used]], np.int64)
    return channels, scalings, preprocessing.held(preprocessing.rest_input)


def _allocate(*shapes: tuple[int, ...]) -> tuple[Array, list[Array]]:
    """Return zeros, and aligned views of them."""
    ends = np.cumsum([padded(math.prod(each)) for each in shapes])
    whole = aligned_zeros(int(ends[-1]))
    parts = zip(np.split(whole, ends[:-1]), shapes, strict=True)
    return whole, [part[: math.prod(shape)].reshape(shape) for part, shape in parts]


@driver
def _run(
    address: int,
    held: Any,
    u: Array,
    y: Array,
    results: Array,
    phases: int,
    drive: Array,
    paths: Array,
) -> None:
    call_at(address, held, u, y, results, phases, drive, paths)


def _take_one(held: Any, sample: Any, phases: int, u: float, y: float) -> float:
    return _take_sample(held, sample, phases, u, y)


@kernel
def _take_sample(held: Any, sample: Any, phases: int, u: float, y: float) -> float:
    s = contents(sample)
    s.u[0, 0], s.y[0, 0] = u, y
    call_at(s.address, held, s.u, s.y, s.results, phases, s.no_drive, s.no_paths)
    return s.results[0, ESTIMATE, 0]


def _filter(
    held: Any, u: Array, y: Array, results: Array, phases: int, drive: Array, paths: Array
) -> None:
    """Take samples until one is bad, which changes nothing, and gets NaN as its estimate."""
    for k in range(len(u)):
        results[k, ESTIMATE, 0] = math.nan
        if paths.shape[1] and k + paths.shape[1] <= len(u):
            look_ahead(held, drive, k, paths, results)
        if not take(held, u, y, k, results, phases, paths.shape[1] == 0):
            return
