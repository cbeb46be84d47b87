"""Running a network over a signal with frozen weights."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.jit import driver
from neurodyn.networks._calls import as_measured, as_signal, as_vector, divergence, growth_limit
from neurodyn.networks._network import Network
from neurodyn.networks._parts import Layer
from neurodyn.networks._passes import Frame, advance, forward, is_bounded, new_frame, put
from neurodyn.networks._wiring import Layout, Wiring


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


def run_forward(
    layout: Layout, weights: Array, u: Array, start: Array, measured: Array, kept: ArrayLike
) -> tuple[Array, Array]:
    """Return the values of the `kept` slots at each sample, and the final state."""
    slots = np.array(kept, np.uint32)
    check_fits(8 * len(u) * len(slots), "The record of this run", "Run it in shorter pieces.")
    frame, tape = new_frame(layout), np.empty((len(u), len(slots)))
    frame.values[: layout.n_states] = start
    limit = growth_limit(u, start, measured)
    done = _simulate(layout.wiring, weights, frame, u, measured, limit, slots, tape)
    if done < len(u):
        raise divergence(done)
    return tape, frame.values[: layout.n_states].copy()


@driver
def _simulate(
    wiring: Wiring,
    weights: Array,
    frame: Frame,
    u: Array,
    measured: Array,
    limit: float,
    kept: Array,
    tape: Array,
) -> int:
    values = frame.values
    for k in range(len(u)):
        put(values, len(wiring.successors), u, k)
        forward(wiring, weights, frame)
        if not is_bounded(wiring, values, limit):
            return k
        for column in range(len(kept)):
            tape[k, column] = values[kept[column]]
        advance(wiring, values, measured[k])
    return len(u)
