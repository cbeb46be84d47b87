"""Any network as a state-space system, ``z⁺ = F(z, u)``, ``y = G(z, u)``, and its stability."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.jit import driver, kernel
from neurodyn._native.lanes import LANES, PANEL, Lanes, lanes_at, repeat
from neurodyn._native.tables import unpack
from neurodyn._native.tiles import copy_rows, read_tile, write_tile
from neurodyn._native.vectors import aligned_zeros, padded
from neurodyn.networks._activations import LINEAR
from neurodyn.networks._calls import as_measured, as_signal, as_vector
from neurodyn.networks._network import Network
from neurodyn.networks._passes import output_share
from neurodyn.networks._stability import Stability, check_stability
from neurodyn.networks._tiled import forward_tile, weigh_stage
from neurodyn.networks._wiring import Wiring

_COLUMNS = PANEL // LANES  # a tile of derivatives holds this many, each at a vector of points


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
        layout, single = self.network.layout, np.ndim(z) < 2
        wiring, n_states = layout.wiring, layout.n_states
        if single:
            z, u = np.asanyarray(z).reshape(1, -1), np.asanyarray(u).reshape(1, -1)
            measured = None if measured is None else np.reshape(measured, (1, -1))
        z = as_signal(z, "z", n_states)
        u = as_signal(u, "u", wiring.n_inputs, len(z))
        measured = as_measured(measured, wiring.n_outputs, len(z))
        n_rows, n_columns = n_states + wiring.n_outputs, layout.zero * differentiate
        size = 8 * (len(z) + LANES) * n_rows * n_columns
        check_fits(size, "These Jacobians", "Ask for fewer points at once.")
        results, entries = np.empty((len(z), n_rows)), np.empty((len(z), n_rows * n_columns))
        # Three tiles, and the entries at a vector of points, in one allocation.
        n_tiled = 3 * (layout.n_slots + LANES) * PANEL
        scratch = aligned_zeros(n_tiled + padded(n_rows * n_columns) * LANES)
        views = scratch[:n_tiled].reshape(3, -1, PANEL), scratch[n_tiled:].reshape(-1, LANES)
        _apply(wiring, self.weights, *views, z, u, measured, results, entries)
        jacobians = entries.reshape(len(z), n_rows, n_columns)
        return (results[0], jacobians[0]) if single else (results, jacobians)


@driver
def _apply(
    wiring: Wiring,
    weights: Array,
    tiles: Array,
    staged: Array,
    z: Array,
    u: Array,
    measured: Array,
    results: Array,
    entries: Array,
) -> None:
    values, slopes, spare, n_states = tiles[0], tiles[1], tiles[2], z.shape[1]
    for first in range(0, len(z), PANEL):
        count = min(len(z) - first, PANEL)
        read_tile(values, z, first)
        read_tile(values[n_states:], u, first)
        forward_tile(wiring, weights, values, slopes)
        _feed_back(wiring, values, slopes, measured[first : first + count])
        for row in range(results.shape[1]):
            copy_rows(spare, row, values, _slot_of(wiring, row), 1)
        write_tile(spare, results, first)
        for lane in range(0, count if entries.shape[1] else 0, LANES):
            _differentiate(wiring, weights, slopes, lane, spare, staged)
            write_tile(staged, entries[first + lane : first + lane + LANES], 0)


@kernel
def _slot_of(wiring: Wiring, row: int) -> int:
    """Return the slot that holds an entry of the next state or, after those, of the output."""
    n_states = len(wiring.successors)
    return wiring.successors[row] if row < n_states else wiring.output_at + row - n_states


@kernel
def _feed_back(wiring: Wiring, values: Array, slopes: Array, measured: Array) -> None:
    for index in range(len(wiring.feedback)):
        slot, output, is_residual = unpack(wiring.feedback, index)
        for k in range(len(measured)):
            slopes[slot, k] = share = output_share(is_residual, measured[k, output])
            known = 0.0 if math.isnan(measured[k, output]) else measured[k, output]
            values[slot, k] = known + share * values[wiring.output_at + output, k]


@kernel
def _differentiate(
    wiring: Wiring, weights: Array, slopes: Array, lane: int, tangents: Array, staged: Array
) -> None:
    """Give `staged` a row for each entry of the Jacobian, at the vector of points from `lane`."""
    n_columns = len(wiring.successors) + wiring.n_inputs
    for first in range(0, n_columns, _COLUMNS):
        for slot in range(n_columns + 2):  # the two constants come next
            for k in range(_COLUMNS):
                seed = 1.0 if slot == first + k < n_columns else 0.0
                tangents[lanes_at(slot, k * LANES)] = repeat(seed)
        for stage in range(len(wiring.stages)):
            first_unit, n_units, activation, _, _ = unpack(wiring.stages, stage)
            weigh_stage(wiring, weights, stage, tangents)
            for slot in range(first_unit, first_unit + n_units * (activation != LINEAR)):
                _pass_on(tangents, slot, slot, slopes[lanes_at(slot, lane)])
        for index in range(len(wiring.feedback)):
            slot, output, _ = unpack(wiring.feedback, index)
            _pass_on(tangents, slot, wiring.output_at + output, slopes[lanes_at(slot, lane)])
        for row in range(len(wiring.successors) + wiring.n_outputs):
            for k in range(min(n_columns - first, _COLUMNS)):
                found = tangents[lanes_at(_slot_of(wiring, row), k * LANES)]
                staged[lanes_at(row * n_columns + first + k, 0)] = found


@kernel
def _pass_on(tangents: Array, slot: int, source: int, slope: Lanes) -> None:
    for at in range(0, PANEL, LANES):
        tangents[lanes_at(slot, at)] = slope * tangents[lanes_at(source, at)]
