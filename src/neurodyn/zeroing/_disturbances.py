"""Noise, and the residual under noise or integral action, where no exact flow exists.

Each entry obeys ``de/dt = v - gain F(y) - k1 ∫y - k2 ∫∫y``, with ``y = e + measurement error``.
It is integrated by extrapolated implicit Euler steps with error control. Being implicit, they
neither chatter nor stall where a finite-time F is infinitely steep, and no gain is too high.
Where noise hides its error, a cheaper explicit step is taken instead.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_finite, as_real
from neurodyn._memory import check_fits
from neurodyn._native.jit import compiled, kernel, subroutine, type_of
from neurodyn.zeroing._effort import noise_scale
from neurodyn.zeroing._flow_table import FlowTable, implicit_share, secant_slope
from neurodyn.zeroing._gains import ConstantGain, GainLaw, refined
from neurodyn.zeroing.activations import Activation

_STREAMS = ("white", "bridge", "measurement")  # those of the coefficients follow

Integral = float | tuple[float, float]

_MAX_ORDER = 6
_TOLERANCE = 1e-10
_BLOCK_ENTRIES = 2**16
_GRADING = 1.1
_HIGHEST_GAIN = 1e100
_BIAS_ERROR, _GAIN_CHANGE = 1e-4, 3e-3  # relative, within one step
_PROBE = (3 - math.sqrt(5)) / 2  # an irrational share of a step, where no period can hide


@dataclasses.dataclass(frozen=True, kw_only=True)
class Noise:
    """What disturbs the law: ``dE = (bias - gain F(E + measurement)) dt + white dW``.

    Every entry has noise of its own, which is complex if the problem is. One seed gives every
    activation and every scheme the same noise, so that they can be compared run for run.

    Parameters
    ----------
    white : float
        Strength of white noise: a step h adds a standard deviation of ``white * sqrt(h)``.
    bias : array_like or callable
        A number or an array like E, or a function of the time since the start that returns one.
    measurement : float
        Standard deviation of the error in the measured residual, drawn afresh at each sample.
    coefficients : float
        Standard deviation of the error in each entry of each sample of the coefficients.
    seed : int

    Examples
    --------
    >>> Noise(white=0.1, bias=lambda t: 0.5 * t, seed=3).disturbs_law
    True
    """

    white: float = 0.0
    bias: ArrayLike | Callable[[float], ArrayLike] = 0.0
    measurement: float = 0.0
    coefficients: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("white", "measurement", "coefficients"):
            as_real(getattr(self, name), name, at_least=0)
        as_count(self.seed, "seed", at_least=0)
        if not callable(self.bias):
            as_finite(self.bias, "bias")

    @property
    def disturbs_law(self) -> bool:
        """Whether the residual that the network sees leaves its exact flow."""
        return bool(self.white or self.measurement or callable(self.bias) or np.any(self.bias))

    def normal(self, stream: str | int, like: Array) -> Callable[..., Array]:
        """Return a function that draws unit noise in the given leading shape, times `like`'s.

        The `stream` is a part of the law by name, or a coefficient by its place.
        """
        index = _STREAMS.index(stream) if isinstance(stream, str) else len(_STREAMS) + stream
        generator = np.random.default_rng([self.seed, index])

        def draw(*leading: int) -> Array:
            if like.dtype.kind != "c":
                return generator.standard_normal((*leading, *like.shape))
            pairs = generator.standard_normal((*leading, *like.shape, 2))
            return pairs.view(np.complex128)[..., 0] / np.sqrt(2)

        return draw

    def biases(self, elapsed: Array, like: Array) -> Array:
        """Return the bias on a residual such as `like`, at each of these times since the start."""
        values = [self.bias(t) for t in elapsed.tolist()] if callable(self.bias) else [self.bias]
        stacked = as_finite(values, "bias", real=like.dtype.kind != "c")  # type: ignore[arg-type]
        if stacked.ndim == 1:
            stacked = stacked[:, None, None]
        elif stacked[0].size == like.size and like.shape[1] == 1:  # E may have any shape
            stacked = stacked.reshape(-1, *like.shape)
        elif stacked.shape[1:] != like.shape:
            raise ValueError(
                f"bias has shape {stacked.shape[1:]}; it must be a number, or {like.shape}."
            )
        return np.broadcast_to(stacked, (len(elapsed), *like.shape))

    def forces(self, elapsed: Array, like: Array) -> Array:
        """Return the mean of the white noise over each step between these times."""
        steps = np.diff(elapsed)[:, None, None]
        if not self.white:
            return np.zeros((len(steps), *like.shape), like.dtype)
        return self.white / np.sqrt(steps) * self.normal("white", like)(len(steps))

    def misreadings(self, n_steps: int, like: Array) -> Array:
        """Return the error in the measured residual during each step."""
        if not self.measurement:
            return np.zeros((n_steps, *like.shape), like.dtype)
        return self.measurement * self.normal("measurement", like)(n_steps)


def as_noise(noise: Noise | None) -> Noise:
    """Return the noise that an optional argument stands for."""
    if not isinstance(noise, Noise | None):
        raise TypeError(f"noise must be a Noise, such as Noise(white=0.1), not {noise!r}.")
    return noise or Noise()


class _Law(NamedTuple):
    flow_table: FlowTable
    k1: float
    k2: float
    slack: float  # the absolute error allowed in one step
    noisy: bool


class _Steps(NamedTuple):
    lengths: Array  # (steps,)
    gains: Array  # (steps,)
    forces: Array  # (steps, entries) at the start of the step
    ramps: Array  # (steps, entries) their rate of change
    misreadings: Array  # (steps, entries)


def as_integral(integral: Integral) -> tuple[float, float]:
    """Return the gains on the integral and on the double integral of the residual."""
    gains = [*integral, 0.0] if isinstance(integral, tuple | list) else [integral, 0.0]
    if len(gains) not in (2, 3):
        raise ValueError(f"integral must be one gain or a pair of gains, not {integral!r}.")
    return as_real(gains[0], "integral", at_least=0), as_real(gains[1], "integral", at_least=0)


def disturbed_residuals(
    law: Activation, start: Array, elapsed: Array, gain: GainLaw, integral: Integral, noise: Noise
) -> Array:
    """Return the matrix residual at each of the times `elapsed`, which begin at 0."""
    (k1, k2), outputs = as_integral(integral), elapsed
    elapsed = _resolving(outputs, gain, noise, start)
    lengths, kept = np.diff(elapsed), np.searchsorted(elapsed, outputs)
    check_fits(
        6 * len(elapsed) * start.nbytes, f"{len(elapsed):,} steps", "Simulate a shorter stretch."
    )
    with np.errstate(invalid="ignore"):  # a terminal gain is infinite from its deadline on
        gains = np.fmin(np.diff(gain.integral(elapsed)) / lengths, _HIGHEST_GAIN)
    residuals = np.empty((len(elapsed), *start.shape), start.dtype)
    residuals[0] = start
    if not len(lengths):
        return residuals
    if k2 and not law.finite_time and gains.max() * law(1e-9) / 1e-9 * k1 <= k2:
        raise ValueError(
            f"integral=({k1:g}, {k2:g}) is unstable: gain times the first must exceed the second."
        )

    biases = noise.biases(elapsed, start)
    forces, misreadings = (
        each.repeat(np.diff(kept), axis=0)
        for each in (noise.forces(outputs, start), noise.misreadings(len(outputs) - 1, start))
    )
    bridge = noise.normal("bridge", start)
    if noise.white and len(elapsed) > len(outputs):  # finer noise, with the same mean
        kicks = noise.white * np.sqrt(lengths)[:, None, None] * bridge(len(lengths))
        means = np.add.reduceat(kicks, kept[:-1]) / np.diff(outputs)[:, None, None]
        forces += kicks / lengths[:, None, None] - means.repeat(np.diff(kept), axis=0)
    shares = _substep_shares(law, noise.white, gains, lengths)
    slack = _slack(law, noise, gains, lengths * shares[-1], np.abs(start).max())
    settings = _Law(law.flow_table, k1, k2, slack, bool(noise.white or noise.measurement))
    states = np.zeros((start.size, 3), start.dtype)
    states[:, 0] = start.ravel()
    trials, table = np.full(start.size, lengths[0]), np.empty((_MAX_ORDER, 3), start.dtype)

    block = max(1, _BLOCK_ENTRIES // (start.size * len(shares)))
    for first, last in itertools.pairwise([*range(0, len(lengths), block), len(lengths)]):
        parts = (lengths[first:last, None] * shares)[..., None, None]
        ramps = np.diff(biases[first : last + 1], axis=0) / lengths[first:last, None, None]
        pushes = (forces[first:last] + biases[first:last])[:, None]
        pushes = pushes + ramps[:, None] * (parts.cumsum(axis=1) - parts)
        if len(shares) > 1:  # finer noise with the same mean over the step: a Brownian bridge
            finer = noise.white / np.sqrt(parts) * bridge(last - first, len(shares))
            pushes += finer - (finer * shares[:, None, None]).sum(axis=1, keepdims=True)
        steps = _Steps(
            parts.ravel(),
            gains[first:last].repeat(len(shares)),
            *(
                np.array(np.broadcast_to(each, pushes.shape), start.dtype).reshape(parts.size, -1)
                for each in (pushes, ramps[:, None], misreadings[first:last, None])
            ),
        )
        arguments = (settings, steps, states, trials, table, np.empty_like(steps.forces))
        compiled(_integrate, *map(type_of, arguments))(*arguments)
        residuals[first + 1 : last + 1] = arguments[-1].reshape(pushes.shape)[:, -1]
    return residuals[kept]


def _resolving(outputs: Array, gain: GainLaw, noise: Noise, like: Array) -> Array:
    """Return times between which the gain can be held, and the bias taken as linear."""
    largest, times = 0.0, outputs

    def gain_moves(left: Array, right: Array) -> Array:
        first, inner, last = map(gain, (left, left + _PROBE * (right - left), right))
        with np.errstate(invalid="ignore"):
            change = abs(inner - first) + abs(last - inner)
        return change > _GAIN_CHANGE * (inner + 1 / outputs[-1])

    def bias_bends(left: Array, right: Array) -> Array:
        nonlocal largest
        points = left, left + _PROBE * (right - left), right
        first, inner, last = (noise.biases(each, like) for each in points)
        largest = np.maximum(largest, abs(inner).max(axis=0))
        bend = abs(inner - first - _PROBE * (last - first))
        return (bend > _BIAS_ERROR * largest).any(axis=(1, 2))

    if not isinstance(gain, ConstantGain):
        times = refined(times, gain_moves, "gain")
    # A bias that draws random numbers has no values between those drawn.
    if callable(noise.bias) and np.array_equal(*noise.biases(outputs[[-1, -1]], like)):
        times = refined(times, bias_bends, "bias")
    return times


def _substep_shares(law: Activation, white: float, gains: Array, lengths: Array) -> Array:
    # Noise that is held for longer than the law's memory is no longer white. Only the noise just
    # before a sample shows in it, so the parts of a step shrink towards its end.
    gain = min(gains.max(), 1e30)
    if not (white and gain):
        return np.ones(1)
    size = noise_scale(law, white, gain)
    memories = gain * law(size) / size * lengths.max()
    count = math.ceil(math.log1p(5 * (_GRADING - 1) * memories) / math.log(_GRADING))
    shares = _GRADING ** -np.arange(np.clip(count, 1, 250))
    return shares / shares.sum()


def _slack(law: Activation, noise: Noise, gains: Array, lengths: Array, scale: float) -> float:
    # Following a random path much more closely than one step of its noise buys nothing.
    misled = min(noise.measurement, law(noise.measurement) * np.median(gains * lengths))
    kick = noise.white * math.sqrt(lengths.min()) + misled
    return float(0.02 * kick + _TOLERANCE * scale / 100)


@kernel
def _heun_step(law: _Law, steps: _Steps, k: int, j: int, states: Array) -> bool:
    """Take the whole of step k explicitly, unless that would be too inexact."""
    h, gain = steps.lengths[k], steps.gains[k]
    y, once, twice = states[j, 0] + steps.misreadings[k, j], states[j, 1], states[j, 2]
    pull = gain * secant_slope(law.flow_table, abs(y)) * y + law.k1 * once + law.k2 * twice
    force = steps.forces[k, j] + h / 2 * steps.ramps[k, j]
    ahead = y + h * (force - pull)
    later = gain * secant_slope(law.flow_table, abs(ahead)) * ahead
    later += law.k1 * (once + h * y) + law.k2 * (twice + h * once)
    correction = h / 2 * (pull - later)
    if not abs(correction) + h * h * (law.k1 + h * law.k2) * abs(ahead - y) < law.slack:
        return False
    states[j, 0] = ahead + correction - steps.misreadings[k, j]
    states[j, 1] = once + h / 2 * (y + ahead)
    states[j, 2] = twice + h * (once + h / 2 * y)
    return True


@subroutine
def _euler_steps(
    law: _Law, steps: _Steps, k: int, j: int, states: Array, begin: float, span: float, count: int
) -> tuple[Any, Any, Any]:
    h = span / count
    damping = 1 + h * h * (law.k1 + h * law.k2)
    y, once, twice = states[j, 0] + steps.misreadings[k, j], states[j, 1], states[j, 2]
    for i in range(count):
        force = steps.forces[k, j] + steps.ramps[k, j] * (begin + (i + 1) * h)
        y = (y + h * (force - law.k1 * once - law.k2 * (twice + h * once))) / damping
        y *= implicit_share(law.flow_table, abs(y), h * steps.gains[k] / damping)
        once += h * y
        twice += h * once
    return y - steps.misreadings[k, j], once, twice


@kernel
def _extrapolate(
    law: _Law, steps: _Steps, k: int, j: int, states: Array, begin: float, span: float, table: Array
) -> int:
    """Leave the state after `span` in table[0], and return the order it took; 0 if none did."""
    weights = (1.0, math.sqrt(law.k1), law.k2 ** (2 / 3))  # each state in units of the residual
    for order in range(1, _MAX_ORDER + 1):
        newest = _euler_steps(law, steps, k, j, states, begin, span, order)
        error, size = 0.0, 1e-4 * span * abs(steps.forces[k, j])
        for part in range(3):
            table[order - 1, part] = newest[part]
            for i in range(order - 2, -1, -1):
                change = (table[i + 1, part] - table[i, part]) * ((i + 1) / (order - 1 - i))
                table[i, part] = table[i + 1, part] + change
            error += weights[part] * abs(table[0, part] - table[min(1, order - 1), part])
            size += weights[part] * (abs(table[0, part]) + abs(states[j, part]))
        if order > 1 and not error > law.slack + _TOLERANCE * size:
            return order
    return 0


def _integrate(
    law: _Law, steps: _Steps, states: Array, trials: Array, table: Array, residuals: Array
) -> None:
    for k in range(len(steps.lengths)):
        for j in range(len(states)):
            length = steps.lengths[k]
            done = length if law.noisy and _heun_step(law, steps, k, j, states) else 0.0
            while done < length:
                span = min(trials[j], length - done)
                order = _extrapolate(law, steps, k, j, states, done, span, table)
                if order == 0 and span > 1e-14 * length:
                    trials[j] = span / 2
                    continue
                for part in range(3):
                    states[j, part] = table[0, part]
                done = length if span == length - done else done + span
                if order < _MAX_ORDER:
                    trials[j] = max(trials[j], 2 * span)
            residuals[k, j] = states[j, 0]
