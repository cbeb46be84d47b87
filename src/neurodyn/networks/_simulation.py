"""Running a network over signals with frozen weights, and the checks that all such runs share."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_numbers, check_finite
from neurodyn._memory import check_fits
from neurodyn._native.jit import driver
from neurodyn._native.lanes import short_loop
from neurodyn._signals.shapes import as_signal
from neurodyn.errors import DivergenceError
from neurodyn.networks._description import Layer
from neurodyn.networks._lowering import NetworkLayout, wiring_handle
from neurodyn.networks._network import Network
from neurodyn.networks._passes import Frame, advance, forward, is_bounded, new_frame, put

# No sound model returns values this many times larger than all that it was given.
_GROWTH_LIMIT = 1e12


class Simulation(NamedTuple):
    """What a network did with a signal.

    Attributes
    ----------
    outputs : ndarray, shape (samples, n_outputs)
    final_state : ndarray, shape (n_states,)
        Give it as `start` to carry on.
    states : ndarray, shape (samples, n_states)
        If recorded, the state before each sample.
    layers : dict of ndarray
        If recorded, the values of each layer, with shape (samples, size).
    """

    outputs: Array
    final_state: Array
    states: Array | None = None
    layers: dict[str, Array] | None = None


def simulate(
    network: Network,
    weights: ArrayLike,
    u: ArrayLike,
    start: ArrayLike | None = None,
    measured: ArrayLike | None = None,
    *,
    record: bool = False,
) -> Simulation:
    """Run `network` with frozen `weights` on the input `u`, in O(weights) a sample.

    Parameters
    ----------
    network : Network
    weights : array_like, shape (n_weights,)
    u : array_like, shape (samples, n_inputs) or (samples,)
    start : array_like, shape (n_states,), optional
        The state before the first sample. By default, zeros.
    measured : array_like, shape (samples, n_outputs) or (samples,), optional
        What `Measured` and `Residual` layers feed back. NaN, the default, means missing.
    record : bool
        Whether to keep every state and the values of every layer.

    Raises
    ------
    DivergenceError
        If the state or the output grows to 1e12 times the size of the data.

    Examples
    --------
    >>> from neurodyn.networks import narx
    >>> network = narx(1, 0, input_delays=[1], output_delays=[1])
    >>> simulate(network, [1.0, 0.5, 0.0], [1, 1, 1, 1]).outputs.ravel()
    array([0.  , 1.  , 1.5 , 1.75])
    """
    layout = network.layout
    weights = as_vector(weights, "weights", network.n_weights)
    u = as_signal(u, "u", network.n_inputs)
    start = as_vector(start, "start", network.n_states)
    measured = as_measured(measured, network.n_outputs, len(u))
    kept = range(layout.n_slots) if record else layout.output_slots
    tape, final_state = run_forward(layout, weights, u, start, measured, kept)
    if not record:
        return Simulation(tape, final_state)
    layers = {
        part.name: tape[:, layout.slots_of(part.name)]
        for part in network.layers
        if isinstance(part, Layer)
    }
    states = tape[:, : network.n_states].copy()
    return Simulation(layers[network.output].copy(), final_state, states, layers)


class SegmentedRun:
    """Runs of a network over the segments of one record, each from its own start state.

    Segment i is the samples from ``bounds[i]`` to ``bounds[i + 1]``. This serves an optimiser's
    inner loop, so the data are checked only once, and one object serves one thread.
    """

    def __init__(self, network: Network, u: Array, measured: Array, bounds: ArrayLike) -> None:
        self._layout, self._bounds = network.layout, np.array(bounds, np.int64)
        self._u = as_signal(u, "u", network.n_inputs)
        self._measured = as_measured(measured, network.n_outputs, len(self._u))
        if self._bounds[0] or self._bounds[-1] != len(u) or (np.diff(self._bounds) < 0).any():
            raise ValueError(f"bounds must rise from 0 to {len(u)}, not {self._bounds}.")
        self._limit = growth_limit(self._u, self._measured)
        self._frame = new_frame(self._layout)
        self._kept = np.array(self._layout.output_slots, np.uint32)

    def outputs(self, weights: Array, starts: Array) -> Array | None:
        """Return the outputs of all the segments, or None if a run diverges."""
        layout, starts = self._layout, np.ascontiguousarray(starts)
        shapes = (layout.n_weights,), (len(self._bounds) - 1, layout.n_states)
        if (weights.shape, starts.shape) != shapes:
            raise ValueError(f"weights and starts must have the shapes {shapes}.")
        outputs, limit = np.empty_like(self._measured), max(self._limit, growth_limit(starts))
        network, data = (wiring_handle(layout), weights, self._frame), (self._u, self._measured)
        done = _simulate(*network, *data, self._bounds, starts, limit, self._kept, outputs)
        return outputs if done == len(outputs) else None


def run_forward(
    layout: NetworkLayout, weights: Array, u: Array, start: Array, measured: Array, kept: ArrayLike
) -> tuple[Array, Array]:
    """Return the values of the `kept` slots at each sample, and the final state."""
    slots = np.array(kept, np.uint32)
    check_fits(8 * len(u) * len(slots), "The record of this run", "Run it in shorter blocks.")
    frame, tape = new_frame(layout), np.empty((len(u), len(slots)))
    segment, limit = (np.array([0, len(u)]), start[None]), growth_limit(u, start, measured)
    tables = wiring_handle(layout)
    done = _simulate(tables, weights, frame, u, measured, *segment, limit, slots, tape)
    if done < len(u):
        raise divergence(done)
    return tape, frame.values[: layout.n_states].copy()


@driver
def _simulate(
    held: Any,
    weights: Array,
    frame: Frame,
    u: Array,
    measured: Array,
    bounds: Array,
    starts: Array,
    limit: float,
    kept: Array,
    tape: Array,
) -> int:
    wiring = held.value
    values = frame.values
    for segment in range(len(starts)):
        put(values, 0, starts, segment)
        for k in range(bounds[segment], bounds[segment + 1]):
            put(values, len(wiring.successors), u, k)
            forward(wiring, weights, frame)
            if not is_bounded(wiring, values, limit):
                return k
            for column in range(len(kept)):
                short_loop()
                tape[k, column] = values[kept[column]]
            advance(wiring, values, measured[k])
    return len(u)


def as_vector(value: ArrayLike | None, name: str, length: int) -> Array:
    """Return a finite contiguous vector of this length; None stands for zeros."""
    if value is None:
        return np.zeros(length)
    vector = np.ascontiguousarray(as_numbers(value, name, real=True))
    if vector.shape != (length,):
        raise ValueError(f"{name} has shape {vector.shape}, but this network needs ({length},).")
    check_finite(vector, name)
    return vector


def as_measured(value: ArrayLike | None, width: int, length: int) -> Array:
    """Return measured outputs, of which those not given are missing."""
    if value is None:
        return np.full((length, width), np.nan)
    return as_signal(value, "measured", width, length, allow_nan=True)


def growth_limit(*data: Array) -> float:
    """Return the size past which a run that was given `data` counts as diverging."""
    return _GROWTH_LIMIT * max(_peak(array.ravel()) for array in data)


@driver
def _peak(values: Array) -> float:
    peak = 1.0
    for value in values:
        peak = abs(value) if abs(value) > peak else peak  # NaN is passed over
    return peak


def divergence(step: int, what: str = "network") -> DivergenceError:
    """Return the error for a run that blew up."""
    return DivergenceError(
        f"The {what} diverged at sample {step}: with these weights and this input, the feedback "
        "is unstable.",
        step,
    )
