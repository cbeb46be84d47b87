"""The discrete zeroing network, whose causal schemes compute each X before its sample arrives."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_count, as_finite
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, compiled, type_of, types
from neurodyn.tracking.simulation._continuous import outcome
from neurodyn.tracking.simulation._problem import Problem, Samples
from neurodyn.tracking.simulation._result import Simulation, divergence
from neurodyn.tracking.simulation._system import quietly
from neurodyn.zeroing import (
    Activation,
    FlowTable,
    Gain,
    Integral,
    Noise,
    as_activation,
    as_gain,
    as_integral,
    as_noise,
    secant_slope,
)
from neurodyn.zeroing.activations import ActivationLike, label

_CHATTER = 0.01  # the share of the problem's scale up to which a finite-time law may chatter
_RUNAWAY = 1e6
_BLOCK_ENTRIES = 2**16


@dataclasses.dataclass(frozen=True)
class Scheme:
    """The formula ``X[k+1] = sum(a[j] X[k-j]) + step * sum(b[j] velocity[k-j])``.

    A formula that does not converge, or is stable at no gain, is refused.

    Examples
    --------
    >>> scheme = Scheme(a=(3 / 2, -1, 1 / 2), b=(1,))
    >>> scheme.order, round(scheme.stability_limit, 6)
    (2, 1.0)
    """

    a: tuple[float, ...]
    b: tuple[float, ...]

    def __post_init__(self) -> None:
        for name in "ab":
            weights = as_finite(getattr(self, name), name, real=True)
            if weights.ndim != 1 or not 1 <= len(weights) <= 16:
                raise ValueError(f"{name} must be a sequence of 1 to 16 weights.")
            object.__setattr__(self, name, tuple(weights.tolist()))
        if self.order < 1:
            raise ValueError(f"{self} is not consistent: it cannot follow a straight line.")
        if not self.is_stable(1e-6):
            raise ValueError(f"{self} is unstable however small the step is.")

    @property
    def order(self) -> int:
        """The power of the step to which the error is proportional, at a fixed gain."""
        for degree in itertools.count():
            past = sum(weight * (-j) ** degree for j, weight in enumerate(self.a))
            slopes = sum(weight * (-j) ** max(degree - 1, 0) for j, weight in enumerate(self.b))
            if not math.isclose(past + degree * slopes, 1, abs_tol=1e-9):
                break
        return degree - 1

    @functools.cached_property
    def stability_limit(self) -> float:
        """The value of ``gain * step`` at which the linear law becomes unstable."""
        low = 1e-6
        while self.is_stable(high := 1.2 * low):
            low = high
        while high - low > 1e-12 * high:
            middle = (low + high) / 2
            low, high = (middle, high) if self.is_stable(middle) else (low, middle)
        return low

    def is_stable(self, h: float, h1: float = 0.0, h2: float = 0.0) -> bool:
        """Say whether the linear law decays, with these gains on E, ∫E and ∫∫E.

        They are in units of the step: ``gain * step``, ``k1 * step**2`` and ``k2 * step**3``.
        """
        if not math.isfinite(h):
            return False
        # In w = z - 1, because the slow roots of a short step crowd around z = 1.
        w, depth = np.polynomial.Polynomial([0.0, 1.0]), max(len(self.a), len(self.b))
        past, slopes = (
            sum(weight * (w + 1) ** (depth - 1 - j) for j, weight in enumerate(weights))
            for weights in (self.a, self.b)
        )
        drift = (w + 1) ** depth - past
        drift.coef[0] = 0.0  # exactly so for a consistent formula
        gains = np.trim_zeros(np.array([h, h1, h2]), "b")
        feedback = np.polynomial.Polynomial(gains[::-1])
        roots = np.roots((drift * w ** (len(gains) - 1) + slopes * feedback).coef[::-1])
        return bool(np.all(2 * roots.real + np.abs(roots) ** 2 < 0))


SCHEMES = {
    "euler": Scheme((1,), (1,)),
    "taylor_zhang": Scheme((3 / 2, -1, 1 / 2), (1,)),
    "zead5": Scheme((-1 / 8, 3 / 4, 5 / 8, -1 / 4), (9 / 4,)),
    "zead6": Scheme((5 / 24, 1 / 2, 1 / 4, 1 / 6, -1 / 8), (2,)),
    "ab2": Scheme((1,), (3 / 2, -1 / 2)),
    "ab3": Scheme((1,), (23 / 12, -16 / 12, 5 / 12)),
    "ab4": Scheme((1,), (55 / 24, -59 / 24, 37 / 24, -9 / 24)),
}


def backward_differences(stack: Array, step: float, order: int) -> Array:
    """Estimate the derivative of evenly spaced samples from the past alone.

    The first samples, which have little past, get the highest order that it allows.
    """
    rates, differences = np.zeros_like(stack), stack
    for level in range(1, order + 1):
        differences = np.diff(differences, axis=0)
        rates[level:] += differences / (level * step)
    return rates


class _Network(NamedTuple):
    flow_table: FlowTable
    a: Array
    b: Array
    step: float
    k1: float
    k2: float
    limit: float  # the residual at which the network has diverged
    gains: Array  # (samples,)
    weights: Array  # of residuals at nearby times, which give their rate at a fixed X
    forces: Array  # (samples - 1, m, n)
    misreadings: Array  # (samples - 1, m, n)
    X: Array  # (samples, m, n)
    velocities: Array  # (len(b), m, n) ring buffer
    sums: Array  # (2, m, n) ∫E and ∫∫E
    demand: Array  # (m, n) the rate that the motion of X must give to E


def discrete(
    problem: Problem,
    ts: ArrayLike | None = None,
    *,
    x0: ArrayLike | None = 0.0,
    scheme: Scheme | str = "euler",
    activation: ActivationLike = "linear",
    gain: Gain = 1.0,
    differences: int | None = None,
    integral: Integral = 0.0,
    noise: Noise | None = None,
) -> Simulation:
    """Simulate a causal discrete network at the evenly spaced times `ts`; Euler steps start it.

    Parameters
    ----------
    scheme : str or Scheme
        A name in `SCHEMES`, or a formula of your own.
    differences : int, optional
        Take the derivatives of the coefficients from backward differences of this order. By
        default they are exact if the problem knows them, and otherwise of the scheme's order.
    x0, activation, gain, integral, noise
        As for `continuous`.

    Raises
    ------
    ValueError
        If the scheme is unstable at this step, gain and start. A finite-time law always chatters
        near zero; that is refused only when it would pass 1% of the right side and of the
        starting residual.

    Examples
    --------
    >>> problem = Problem("inverse", lambda t: 2 + np.sin(t))
    >>> print(discrete(problem, np.linspace(0, 1, 101), gain=100.0).X[-1].round(6))
    [[0.351924]]
    """
    if not isinstance(scheme, Scheme):
        scheme = SCHEMES[as_choice(scheme, "scheme", SCHEMES)]
    law, gain, noise = as_activation(activation), as_gain(gain), as_noise(noise)
    samples = problem.sample(ts, x0)
    system = samples.system
    step, seen, start = _even_step(samples.times), samples.measured(noise), samples.start(x0)
    E0, gains = seen.residuals(start[None])[0], gain(seen.elapsed)
    scale = max(np.abs(E0).max(), np.abs(system.family.scale(samples.stacks)).max()) or 1.0
    _check_stable(scheme, law, step, gains[:-1].max(), integral, np.abs(E0).max(), scale)

    if differences is None and problem.differentiable and not noise.coefficients:
        rates = problem.rates(seen.times[:-1], step / 64, earliest=seen.times[0])
    else:
        order = scheme.order if differences is None else differences
        order = as_count(order, "differences", at_most=16)
        rates = tuple(backward_differences(stack, step, order) for stack in seen.stacks)
    forces = noise.forces(seen.elapsed, E0) + noise.biases(seen.elapsed[:-1], E0)
    disturbance = np.abs(forces).max() * seen.elapsed[-1] + noise.measurement + noise.coefficients
    misreadings, dtype = noise.misreadings(len(forces), E0), start.dtype
    spacing = 2.0 ** math.floor(math.log2(step / 4))  # so that nearby times are exact
    network = _Network(
        *(law.flow_table, np.array(scheme.a), np.array(scheme.b), step, *as_integral(integral)),
        limit=float(_RUNAWAY * (scale + disturbance)),
        gains=gains,
        weights=system.stencil[1] / spacing,
        forces=np.require(system.symmetric(forces), dtype, ["C", "W"]),
        misreadings=np.require(system.symmetric(misreadings), dtype, ["C", "W"]),
        X=np.full((len(gains), *start.shape), start, dtype),
        velocities=np.zeros((len(scheme.b), *start.shape), dtype),
        sums=np.zeros((2, *start.shape), dtype),
        demand=np.zeros(start.shape, dtype),
    )
    _ = samples.exact  # a singularity is the equation's fault: report it before any divergence
    _run(network, seen, system.converted(rates), spacing)
    return outcome(samples, network.X, E0, law, gain, integral, noise)


def _even_step(times: Array) -> float:
    if len(times) < 2:
        raise ValueError("ts must hold at least two samples.")
    steps, step = np.diff(times), float(times[-1] - times[0]) / (len(times) - 1)
    if np.abs(steps - step).max() > 1e-6 * step + 4 * np.spacing(np.abs(times).max()):
        raise ValueError(
            f"ts must be evenly spaced for a discrete scheme, but its steps range from "
            f"{steps.min():g} to {steps.max():g}. The continuous network takes any times."
        )
    return step


def _check_stable(
    scheme: Scheme,
    law: Activation,
    step: float,
    gain: float,
    integral: Integral,
    e0: float,
    scale: float,
) -> None:
    # A nonlinear law acts as the linear one with its gain times F(e) / e, at each e on the way.
    smallest = scale * (_CHATTER if law.finite_time else 1e-12)
    sizes = np.geomspace(smallest, max(e0, smallest), 200)
    with np.errstate(over="ignore"):
        slopes = law.rate(sizes) / sizes
    h, (k1, k2) = gain * step * slopes.max(), as_integral(integral)
    if h and not (h < scheme.stability_limit):
        raise ValueError(
            f"gain * step is {gain * step:g}, but with the {label(law)} activation and this start "
            f"the scheme is stable only below {scheme.stability_limit / slopes.max():.4g}. Lower "
            "the gain, shorten the step, or use the continuous network, which has no limit."
        )
    if (k1 or k2) and not scheme.is_stable(h, k1 * step**2, k2 * step**3):
        raise ValueError(
            f"integral={integral} is unstable at gain {gain:g} and step {step:g}. Lower it, or "
            "shorten the step."
        )


def _run(network: _Network, seen: Samples, rates: Sequence[Array], spacing: float) -> None:
    system, times, X, demand = seen.system, seen.times, network.X, network.demand
    state, dtype, offsets = handle(network), demand.dtype, spacing * system.stencil[0]
    ask = compiled(_state_demand, type_of(state), types.intp, array_type(dtype, 3))
    move = compiled(_move, type_of(state), types.intp, array_type(dtype, 2, "A", readonly=True))
    nearby, tracker = times[:, None] + offsets, system.velocity_tracker()
    with quietly(), np.errstate(all="ignore"):
        for k, moved in enumerate(_moved(seen.stacks, rates, offsets, len(times) - 1)):
            if not ask(state, k, system.residuals(nearby[k], X[k : k + 1], moved)):
                raise divergence(times, k)
            try:
                move(
                    state,
                    k,
                    system.velocity(
                        times[k], X[k], [a[0] for a in moved], demand, spacing, tracker
                    ),
                )
            except np.linalg.LinAlgError:  # X has strayed to where the derivative is singular
                raise divergence(times, k) from None
        last = [each[-1:] for each in seen.stacks]
        if not np.abs(system.residuals(times[-1:], X[-1:], last)).max() < network.limit:
            raise divergence(times, len(times) - 1)


def _moved(
    stacks: Sequence[Array], rates: Sequence[Array], offsets: Array, count: int
) -> Iterator[Sequence[Array]]:
    """Yield the coefficients of each sample, moved along their rates by each of the offsets."""
    length = 1 + _BLOCK_ENTRIES // (1 + sum(each[0].size for each in stacks))
    for first in range(0, count, length):
        rows = np.arange(first, min(first + length, count))
        blocks = [
            a[rows % len(a), None]
            + np.einsum("s,k...->ks...", offsets, rate[rows % len(rate)], order="C")
            for a, rate in zip(stacks, rates, strict=True)
        ]
        yield from zip(*blocks, strict=True) if blocks else [()] * len(rows)


def _move(state: Any, k: int, velocity: Array) -> None:
    """Take step k."""
    net = state.value
    depth = len(net.b)
    started = k + 1 >= max(len(net.a), depth)
    for i in range(velocity.shape[0]):
        for j in range(velocity.shape[1]):
            net.velocities[k % depth, i, j] = velocity[i, j]
            following = net.X[k, i, j] + net.step * velocity[i, j]
            if started:
                following = 0.0
                for back in range(len(net.a)):
                    following += net.a[back] * net.X[k - back, i, j]
                for back in range(depth):
                    following += net.step * net.b[back] * net.velocities[(k - back) % depth, i, j]
            net.X[k + 1, i, j] = following


def _state_demand(state: Any, k: int, residuals: Array) -> bool:
    """Fill `demand` from the residuals at and near time k. Return False on divergence."""
    net = state.value
    for i in range(residuals.shape[1]):
        for j in range(residuals.shape[2]):
            e = residuals[0, i, j] + net.misreadings[k, i, j]
            pull = net.gains[k] * secant_slope(net.flow_table, abs(e)) * e
            pull += net.k1 * net.sums[0, i, j] + net.k2 * net.sums[1, i, j]
            for near in range(1, len(residuals)):
                pull += net.weights[near] * (residuals[near, i, j] - residuals[0, i, j])
            if not (abs(e) < net.limit and abs(pull) < 1e300):
                return False
            net.demand[i, j] = net.forces[k, i, j] - pull
            net.sums[1, i, j] += net.step * net.sums[0, i, j]
            net.sums[0, i, j] += net.step * e
    return True
