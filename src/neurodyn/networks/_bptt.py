"""Backpropagation through time (BPTT).

The tape holds only the states. Each sample's units are computed again on the way back, which costs
less than the memory traffic of keeping them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._native.jit import driver
from neurodyn._signals.shapes import as_signal
from neurodyn.networks._lowering import NetworkLayout, wiring_handle
from neurodyn.networks._network import Network
from neurodyn.networks._passes import (
    Adjoint,
    Frame,
    backward,
    forward,
    new_adjoint,
    new_frame,
    replay,
    step_back,
)
from neurodyn.networks._simulation import as_measured, as_vector, divergence, run_forward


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
    """A finished run, kept so that derivatives can be taken back through it."""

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
