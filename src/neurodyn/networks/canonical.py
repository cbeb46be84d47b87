"""Any network as a state-space system, ``z⁺ = F(z, u)``, ``y = G(z, u)``, and its stability."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._jit import kernel
from neurodyn._memory import check_fits
from neurodyn._simd import LANES
from neurodyn._simd.lanes import entry, load, repeat, short_loop, store
from neurodyn.networks._calls import as_measured, as_signal, as_vector, driver
from neurodyn.networks._passes import Frame, advance, clear, forward, new_frame, output_share, put
from neurodyn.networks._tables import unpack
from neurodyn.networks._wiring import Wiring
from neurodyn.networks.network import Network
from neurodyn.networks.stability import Stability, check_stability


class Jacobians(NamedTuple):
    """The derivatives of the next state (A, B) and the output (C, D) by the state and the input."""

    A: Array
    B: Array
    C: Array
    D: Array


class CanonicalForm:
    """The next-state and output maps of a network with given weights, and their Jacobians.

    Each method takes one point, with `z` of shape (n_states,), or points stacked on axis 0. The
    next state of a network that feeds back measurements also depends on `measured`; without it,
    the network runs free.

    Examples
    --------
    >>> from neurodyn.networks import output_feedback_neuron
    >>> form = CanonicalForm(output_feedback_neuron(1, 1), [2.0, 0.5])
    >>> form.jacobians([0.0], [0.0]).A
    array([[0.5]])
    """

    def __init__(self, network: Network, weights: ArrayLike) -> None:
        self.network = network
        self.weights = as_vector(weights, "weights", network.n_weights).copy()

    def next_state(self, z: ArrayLike, u: ArrayLike, measured: ArrayLike | None = None) -> Array:
        """Return F(z, u)."""
        return self._evaluate(z, u, measured, False)[0][..., : self.network.n_states]

    def output(self, z: ArrayLike, u: ArrayLike) -> Array:
        """Return G(z, u)."""
        return self._evaluate(z, u, None, False)[0][..., self.network.n_states :]

    def jacobians(self, z: ArrayLike, u: ArrayLike, measured: ArrayLike | None = None) -> Jacobians:
        """Return the exact linearisation at (z, u)."""
        n, whole = self.network.n_states, self._evaluate(z, u, measured, True)[1]
        return Jacobians(
            whole[..., :n, :n], whole[..., :n, n:], whole[..., n:, :n], whole[..., n:, n:]
        )

    def stability(self, *, free_run: bool = False) -> Stability:
        """Check whether the start state is forgotten on every input.

        `Measured` and `Residual` layers are taken to get their measurements, unless `free_run`.
        For stability near one point, take the eigenvalues of ``jacobians(z, u).A``.

        Examples
        --------
        >>> from neurodyn.networks import output_feedback_neuron
        >>> CanonicalForm(output_feedback_neuron(1, 2), [2.0, 0.5, -0.25]).stability()
        Stability(verdict='stable', pole_radius=0.0, loop_gain=0.75)
        """
        return check_stability(self.network.layout, self.weights, free_run)

    def _evaluate(
        self, z: ArrayLike, u: ArrayLike, measured: ArrayLike | None, differentiate: bool
    ) -> tuple[Array, Array]:
        network, single = self.network, np.ndim(z) < 2
        if single:
            z, u = np.reshape(z, (1, -1)), np.reshape(u, (1, -1))
            measured = None if measured is None else np.reshape(measured, (1, -1))
        z = as_signal(z, "z", network.n_states)
        u = as_signal(u, "u", network.n_inputs, len(z))
        measured = as_measured(measured, network.n_outputs, len(z))
        results = np.empty((len(z), network.n_states + network.n_outputs))
        n_columns = (network.n_states + network.n_inputs) * differentiate
        check_fits(8 * results.size * n_columns, "These Jacobians", "Ask for fewer points at once.")
        jacobians = np.empty((*results.shape, n_columns))
        layout = network.layout
        scratch = new_frame(layout), np.empty(layout.n_slots * LANES)
        _apply(layout.wiring, self.weights, *scratch, z, u, measured, results, jacobians)
        return (results[0], jacobians[0]) if single else (results, jacobians)


@driver
def _apply(
    wiring: Wiring,
    weights: Array,
    frame: Frame,
    tangents: Array,
    z: Array,
    u: Array,
    measured: Array,
    results: Array,
    jacobians: Array,
) -> None:
    values, n_states = frame.values, z.shape[1]
    for k in range(len(z)):
        put(values, 0, z, k)
        put(values, n_states, u, k)
        forward(wiring, weights, frame)
        for first in range(0, jacobians.shape[2], LANES):
            count = min(jacobians.shape[2] - first, LANES)
            _push_forward(wiring, weights, frame, measured[k], first, count, tangents)
            for row in range(jacobians.shape[1]):
                slot = (
                    wiring.successors[row] if row < n_states else wiring.output_at + row - n_states
                )
                for lane in range(count):
                    short_loop()
                    jacobians[k, row, first + lane] = tangents[slot * LANES + lane]
        advance(wiring, values, measured[k])
        for slot in range(n_states):
            results[k, slot] = values[slot]
        for output in range(wiring.n_outputs):
            results[k, n_states + output] = values[wiring.output_at + output]


@kernel
def _push_forward(
    wiring: Wiring,
    weights: Array,
    frame: Frame,
    measured: Array,
    first: int,
    count: int,
    tangents: Array,
) -> None:
    """Give each slot a vector of its derivatives by `count` neighbouring states and inputs."""
    clear(tangents, 0, len(tangents))
    for lane in range(count):
        tangents[(first + lane) * LANES + lane] = 1.0
    for group in range(len(wiring.groups)):
        slot, size, source_at, fan_in, weight_at, fixed, _ = unpack(wiring.groups, group)
        matrix = wiring.constants if fixed else weights
        for unit in range(size):
            sums, row, at = repeat(0.0), weight_at + unit * fan_in, (slot + unit) * LANES
            for k in range(fan_in):
                source = wiring.sources[np.uint64(source_at + k)]
                sums += entry(matrix, row + k) * load(tangents, source * LANES)
            store(tangents, at, load(tangents, at) + entry(frame.slopes, slot + unit) * sums)
    for index in range(len(wiring.feedback)):
        slot, output, is_residual = unpack(wiring.feedback, index)
        share = output_share(is_residual, measured[output])
        store(tangents, slot * LANES, share * load(tangents, (wiring.output_at + output) * LANES))
