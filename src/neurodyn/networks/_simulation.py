"""Running a network over signals with frozen weights, and taking derivatives back through that."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.jit import driver
from neurodyn._native.lanes import short_loop
from neurodyn._signals.shapes import as_sample, as_signal
from neurodyn.errors import DivergenceError
from neurodyn.networks._description import Layer
from neurodyn.networks._lowering import NetworkLayout, wiring_handle
from neurodyn.networks._network import Network
from neurodyn.networks._passes import (
    Adjoint,
    Frame,
    advance,
    backward,
    forward,
    is_bounded,
    new_adjoint,
    new_frame,
    put,
    replay,
    step_back,
)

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
    return np.zeros(length) if value is None else as_sample(value, name, length)


def as_measured(value: ArrayLike | None, width: int, length: int) -> Array:
    """Return measured outputs, of which those not given are missing."""
    if value is None:
        return np.full((length, width), np.nan)
    return as_signal(value, "measured", width, length, allow_nan=True)


def growth_limit(*data: Array) -> float:
    """Return the size past which a run that was given `data` counts as diverging."""
    peaks = (np.fmax.reduce(abs(array), axis=None, initial=1.0) for array in data)  # skips NaN
    return _GROWTH_LIMIT * float(max(peaks))


def divergence(step: int, what: str = "network") -> DivergenceError:
    """Return the error for a run that blew up."""
    return DivergenceError(
        f"The {what} diverged at sample {step}: with these weights and this input, the feedback "
        "is unstable.",
        step,
    )


class Gradient(NamedTuple):
    """A number, and its derivatives with respect to all that a run depends on.

    Attributes
    ----------
    value : float
    weights : ndarray, shape (n_weights,)
    start : ndarray, shape (n_states,)
    inputs : ndarray, shape (samples, n_inputs)
    """

    value: float
    weights: Array
    start: Array
    inputs: Array


class Tape:
    """A finished run, kept for backpropagation through time (BPTT).

    It holds only the states. Each sample's units are computed again on the way back, which costs
    less than the memory traffic of keeping them.
    """

    def __init__(
        self, layout: NetworkLayout, weights: Array, u: Array, start: Array, measured: Array
    ) -> None:
        self.layout, self.weights, self.u, self.measured = layout, weights, u, measured
        kept = [*range(layout.n_states), *layout.output_slots]
        self.record, self.final_state = run_forward(layout, weights, u, start, measured, kept)
        self.outputs = self.record[:, layout.n_states :]

    def adjoints(self, seeds: Array, final_seed: Array, slots: range) -> tuple[Adjoint, Array]:
        """Go back from derivatives with respect to the outputs and the final state.

        Returns the adjoint at the start, and the adjoints of `slots` at each sample.
        """
        adjoint, kept = new_adjoint(self.layout), np.empty((len(self.u), len(slots)))
        adjoint.values[: self.layout.n_states] = final_seed
        tables, frame = wiring_handle(self.layout), new_frame(self.layout)
        signals = self.record, self.u, self.measured, seeds
        _backpropagate(tables, self.weights, frame, adjoint, *signals, slots.start, kept)
        if not np.isfinite(adjoint.gradient).all():
            blown = np.flatnonzero(~np.isfinite(kept).all(axis=1))
            raise divergence(int(blown.max(initial=0)), "network's gradient")
        return adjoint, kept

    def gradient(self, value: float, seeds: Array, final_seed: Array) -> Gradient:
        """Return the gradient of a number, given those derivatives."""
        layout = self.layout
        adjoint, inputs = self.adjoints(seeds, final_seed, range(layout.n_states, layout.zero))
        start = adjoint.values[: layout.n_states].copy()
        return Gradient(value, adjoint.gradient[layout.gradient_places], start, inputs)


def pull_back(
    network: Network,
    weights: ArrayLike,
    u: ArrayLike,
    output_adjoints: ArrayLike,
    final_adjoint: ArrayLike | None = None,
    start: ArrayLike | None = None,
    measured: ArrayLike | None = None,
) -> Gradient:
    """Differentiate ``sum(output_adjoints * outputs) + final_adjoint @ final_state`` by BPTT.

    With the derivatives of any loss as the adjoints, this is the gradient of that loss. It costs
    about four simulations. The other arguments are those of `simulate`.

    Examples
    --------
    >>> from neurodyn.networks import narx
    >>> network = narx(1, 0, input_delays=[1], output_delays=[1])
    >>> pull_back(network, [1.0, 0.5, 0.0], [1, 1, 1], [0, 0, 1]).weights
    array([1.5 , 1.  , 1.75])
    """
    u = as_signal(u, "u", network.n_inputs)
    seeds = as_signal(output_adjoints, "output_adjoints", network.n_outputs, len(u))
    final_seed = as_vector(final_adjoint, "final_adjoint", network.n_states)
    tape = Tape(
        network.layout,
        as_vector(weights, "weights", network.n_weights),
        u,
        as_vector(start, "start", network.n_states),
        as_measured(measured, network.n_outputs, len(u)),
    )
    value = float(np.sum(seeds * tape.outputs) + final_seed @ tape.final_state)
    return tape.gradient(value, seeds, final_seed)


@driver
def _backpropagate(
    held: Any,
    weights: Array,
    frame: Frame,
    adjoint: Adjoint,
    record: Array,
    u: Array,
    measured: Array,
    seeds: Array,
    first_kept: int,
    kept: Array,
) -> None:
    wiring = held.value
    for k in range(len(u) - 1, -1, -1):
        replay(wiring, frame.values, record, u, k)
        forward(wiring, weights, frame)
        step_back(wiring, adjoint.values, measured, seeds, k)
        backward(wiring, weights, frame, adjoint)
        for column in range(kept.shape[1]):
            kept[k, column] = adjoint.values[first_kept + column]
