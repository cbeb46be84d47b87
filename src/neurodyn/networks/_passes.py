"""One sample of a network: activations, the forward pass, the next state, and their adjoints."""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.exponential import exponential_parts, tanh
from neurodyn._native.jit import driver, kernel, subroutine
from neurodyn._native.lanes import (
    LANES,
    Lanes,
    gather,
    if_above,
    load,
    load_some,
    repeat,
    short_loop,
    store,
    total,
)
from neurodyn._native.tables import unpack
from neurodyn._native.vectors import padded, zero_arrays
from neurodyn.networks._description import ACTIVATIONS
from neurodyn.networks._lowering import NetworkLayout, Wiring

LINEAR, TANH, LOGISTIC, RELU, SQUARE = range(len(ACTIVATIONS))
LARGEST_SLOPES = np.array([1.0, 1.0, 0.25, 1.0, np.inf])


@kernel
def activate(kind: int, sums: Lanes) -> tuple[Lanes, Lanes]:
    """Return the values and slopes of nonlinear units."""
    if kind == TANH:
        values = tanh(sums)
        return values, 1.0 - values * values
    if kind == LOGISTIC:
        scale, even, odd = exponential_parts(sums)
        grown = scale * (even + odd)
        values = grown / (grown + (even - odd))
        return values, values - values * values
    if kind == RELU:
        return if_above(0.0, sums, 0.0, sums), if_above(sums, 0.0, 1.0, 0.0)
    return sums * sums, sums + sums


@kernel
def curvature(kind: int, values: Lanes, slopes: Lanes) -> Lanes:
    """Return the second derivatives of units that have these values and slopes."""
    if kind == TANH:
        return -2.0 * values * slopes
    if kind == LOGISTIC:
        return (1.0 - 2.0 * values) * slopes
    return 0.0 * slopes + (2.0 if kind == SQUARE else 0.0)


def with_derivatives(kind: int, sums: Array) -> Array:
    """Return the values, slopes and curvatures of units with these sums, stacked on axis 0."""
    table = np.zeros((3, padded(sums.size)))
    table[0, : sums.size], table[1] = sums.ravel(), 1.0
    if kind != LINEAR:
        _differentiate(kind, *table)
    return table[:, : sums.size].reshape(3, *sums.shape)


@driver
def _differentiate(kind: int, sums: Array, slopes: Array, curvatures: Array) -> None:
    for at in range(0, len(sums), LANES):
        value, slope = activate(kind, load(sums, at))
        store(sums, at, value)
        store(slopes, at, slope)
        store(curvatures, at, curvature(kind, value, slope))


class Frame(NamedTuple):
    """What a network holds at one sample, or the derivative of that in some direction."""

    values: Array  # by slot: the state comes first, then the inputs
    slopes: Array  # by slot
    gathered: Array  # the value of each of the wiring's sources


class Adjoint(NamedTuple):
    """The derivatives of one number with respect to a frame's values and to the weights."""

    values: Array
    gradient: Array  # padded: see `NetworkLayout.gradient_places`
    spare: Array  # one vector


def new_frame(layout: NetworkLayout) -> Frame:
    """Return the frame of a network at rest."""
    frame = new_tangent(layout)
    frame.values[layout.one] = frame.slopes[:] = 1.0
    return frame


def new_tangent(layout: NetworkLayout) -> Frame:
    """Return a frame of zeros."""
    sizes = layout.n_slots, layout.n_slots, len(layout.wiring.sources)
    return Frame(*zero_arrays(*sizes))


def new_adjoint(layout: NetworkLayout) -> Adjoint:
    """Return an adjoint of zeros."""
    return Adjoint(*zero_arrays(layout.n_slots, layout.n_padded, LANES))


@kernel
def put(values: Array, at: int, signal: Array, k: int) -> None:
    """Copy sample `k` of a signal into `values`, starting at `at`."""
    for channel in range(signal.shape[1]):
        short_loop()
        values[at + channel] = signal[k, channel]


@kernel
def replay(wiring: Wiring, values: Array, record: Array, u: Array, k: int) -> None:
    """Put the state and the input of sample `k` into a frame."""
    for entry in range(len(wiring.successors)):
        values[entry] = record[k, entry]
    put(values, len(wiring.successors), u, k)


@kernel
def clear(array: Array, start: int, stop: int) -> None:
    """Zero whole vectors of an array."""
    for at in range(start, stop, LANES):
        store(array, at, repeat(0.0))


@kernel
def weigh(weights: Array, weight_at: int, gathered: Array, source_at: int, fan_in: int) -> float:
    """Return one unit's weighted sum."""
    sums, done = repeat(0.0), 0
    while done < fan_in:
        row = load_some(weights, weight_at + done, fan_in - done)
        sums += row * load(gathered, source_at + done)
        done += LANES
    return total(sums)


@kernel
def weigh_stage(wiring: Wiring, weights: Array, stage: int, frame: Frame) -> None:
    """Put the weighted sums of a layer's units in their slots."""
    values, _, gathered = frame
    _, _, _, first_group, end_group = unpack(wiring.stages, stage)
    for group in range(first_group, end_group):
        slot, size, source_at, fan_in, weight_at, fixed, _ = unpack(wiring.groups, group)
        for at in range(source_at, source_at + fan_in, LANES):
            store(gathered, at, gather(values, wiring.sources, at))
        matrix = wiring.constants if fixed else weights
        for unit in range(size):
            part = weigh(matrix, weight_at + unit * fan_in, gathered, source_at, fan_in)
            values[slot + unit] = values[slot + unit] + part if fixed else part


@kernel
def forward(wiring: Wiring, weights: Array, frame: Frame) -> None:
    """Compute every unit from the state and the inputs in the frame."""
    for stage in range(len(wiring.stages)):
        first, n_units, activation, _, _ = unpack(wiring.stages, stage)
        weigh_stage(wiring, weights, stage, frame)
        if activation != LINEAR:
            for at in range(first, first + n_units, LANES):
                outputs, slopes = activate(activation, load(frame.values, at))
                store(frame.values, at, outputs)
                store(frame.slopes, at, slopes)


@kernel
def is_bounded(wiring: Wiring, values: Array, limit: float) -> bool:
    """After a forward pass, tell whether the state and outputs are finite and within `limit`."""
    energy = weigh(values, 0, values, 0, len(wiring.successors))
    for output in range(wiring.n_outputs):
        short_loop()
        energy += values[wiring.output_at + output] ** 2
    return math.sqrt(energy) < limit


@kernel
def output_share(is_residual: int, measurement: float) -> float:
    """Return the derivative of a fed-back value with respect to the output."""
    missing = 1.0 if math.isnan(measurement) else 0.0
    return missing - 1.0 if is_residual else missing


@kernel
def advance(wiring: Wiring, values: Array, measured: Array) -> None:
    """Move the state on by one sample, after a forward pass."""
    for entry in range(len(wiring.feedback)):
        slot, output, is_residual = unpack(wiring.feedback, entry)
        share = output_share(is_residual, measured[output])
        known = 0.0 if math.isnan(measured[output]) else measured[output]
        values[slot] = known + share * values[wiring.output_at + output]
    for entry in range(len(wiring.successors) - 1, -1, -1):  # oldest value first
        short_loop()
        values[entry] = values[wiring.successors[entry]]


@kernel
def retreat(wiring: Wiring, adjoints: Array, measured: Array) -> None:
    """The adjoint of `advance`: take derivatives with respect to the next state back a sample."""
    n_states = len(wiring.successors)
    for slot in range(n_states, len(adjoints)):
        adjoints[slot] = 0.0
    for entry in range(n_states):
        adjoints[wiring.successors[entry]] = adjoints[entry]
        adjoints[entry] = 0.0
    for entry in range(len(wiring.feedback)):
        slot, output, is_residual = unpack(wiring.feedback, entry)
        share = output_share(is_residual, measured[output])
        adjoints[wiring.output_at + output] += share * adjoints[slot]


@kernel
def step_back(wiring: Wiring, adjoints: Array, measured: Array, seeds: Array, k: int) -> None:
    """Take the adjoints back into sample `k`, and add those of its outputs."""
    retreat(wiring, adjoints, measured[k])
    for output in range(wiring.n_outputs):
        adjoints[wiring.output_at + output] += seeds[k, output]


@kernel
def scatter(sums: Array, count: int, into: Array, indices: Array, at: int) -> None:
    """Add up to a vector's worth of `sums` to the entries that `indices` point to."""
    for lane in range(min(count, LANES)):
        into[indices[at + lane]] += sums[lane]


@subroutine
def backward(wiring: Wiring, weights: Array, frame: Frame, adjoint: Adjoint) -> None:
    """The adjoint of `forward`. It adds to the gradient, and to the adjoints of all sources."""
    adjoints, gradient, spare = adjoint
    for group in range(len(wiring.groups) - 1, -1, -1):
        slot, size, source_at, fan_in, weight_at, fixed, row = unpack(wiring.groups, group)
        matrix = wiring.constants if fixed else weights
        for done in range(0, fan_in, LANES):
            sources, sums = load(frame.gathered, source_at + done), repeat(0.0)
            for unit in range(size):
                delta = adjoints[slot + unit] * frame.slopes[slot + unit]
                sums += delta * load_some(matrix, weight_at + unit * fan_in + done, fan_in - done)
                if not fixed:
                    store(gradient, row, load(gradient, row) + delta * sources)
                    row += LANES
            store(spare, 0, sums)
            scatter(spare, fan_in - done, adjoints, wiring.sources, source_at + done)
