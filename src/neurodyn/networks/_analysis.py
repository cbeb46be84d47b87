"""Any network as a state-space system, ``z⁺ = F(z, u)``, ``y = G(z, u)``, and its stability.

Cut at its nonlinear units, a network is a linear system from their values to their sums. If that
system is stable, and every loop through the units has a gain below one, any two runs on the same
input converge: this is the small-gain theorem.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.jit import driver
from neurodyn._signals.shapes import as_signal
from neurodyn.networks._lowering import NetworkLayout, Stage, wiring_handle
from neurodyn.networks._network import Network
from neurodyn.networks._passes import (
    LARGEST_SLOPES,
    LINEAR,
    LOGISTIC,
    TANH,
    Adjoint,
    Frame,
    advance,
    backward,
    clear,
    forward,
    new_adjoint,
    new_frame,
    output_share,
    replay,
    retreat,
)
from neurodyn.networks._simulation import as_measured, as_vector

_LONGEST_RESPONSE, _RESPONSES_AT_ONCE = 50_000, 32
_NEGLIGIBLE = 1e-13


class Stability(NamedTuple):
    """The outcome of a stability check.

    Attributes
    ----------
    verdict : {"stable", "unstable", "unproven"}
        "stable": the start state is forgotten, on every input. "unstable": from some start the
        state grows without bound. "unproven": neither test applies; many useful models are such.
    pole_radius : float
        The largest pole of the loops that pass through linear units only.
    loop_gain : float
        A bound on the gain of loops through nonlinear units, whose slopes are at most K. It is
        ``K Σ|a_j|`` for output feedback, and at most ``K ‖W‖₂`` for a fully recurrent layer.
    """

    verdict: str
    pole_radius: float
    loop_gain: float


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
        layout, n = self.network.layout, self.network.n_states
        nonlinear = [stage for stage in layout.stages if stage.activation != LINEAR]
        next_state, sums = _linear_part(layout, self.weights, nonlinear, free_run)
        radius = _spectral_radius(next_state[:, :n])
        if radius >= 1.0:
            bounded = all(stage.activation in (TANH, LOGISTIC) for stage in nonlinear)
            return Stability("unstable" if bounded and radius > 1.0 else "unproven", radius, np.inf)
        (A, B), (C, D) = np.hsplit(next_state, [n]), np.hsplit(sums, [n])
        gain = _loop_gain(A, B, C, D, nonlinear)
        return Stability("stable" if gain < 1.0 else "unproven", radius, gain)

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
        n_rows = n_states + wiring.n_outputs
        shape = len(z), n_rows * differentiate, layout.zero
        check_fits(8 * math.prod(shape), "These Jacobians", "Ask for fewer points at once.")
        results, jacobians = np.empty((len(z), n_rows)), np.empty(shape)
        network = wiring_handle(layout), self.weights, new_frame(layout), new_adjoint(layout)
        _apply(*network, z, u, measured, results, jacobians)
        return (results[0], jacobians[0]) if single else (results, jacobians)


@driver
def _apply(
    held: Any,
    weights: Array,
    frame: Frame,
    adjoint: Adjoint,
    z: Array,
    u: Array,
    measured: Array,
    results: Array,
    jacobians: Array,
) -> None:
    """Give each point a row for each entry of the next state, and then for each output."""
    wiring = held.value
    values, adjoints, n_states = frame.values, adjoint.values, z.shape[1]
    _, n_rows, n_columns = jacobians.shape
    for k in range(len(z)):
        replay(wiring, values, z, u, k)
        forward(wiring, weights, frame)
        for row in range(n_rows):
            clear(adjoints, 0, len(adjoints))
            if row < n_states:
                adjoints[row] = 1.0
                retreat(wiring, adjoints, measured[k])
            else:
                adjoints[wiring.output_at + row - n_states] = 1.0
            if row >= n_states or wiring.successors[row] >= n_columns:  # more than a delay
                backward(wiring, weights, frame, adjoint)
            for column in range(n_columns):
                jacobians[k, row, column] = adjoints[column]
        advance(wiring, values, measured[k])
        for row in range(results.shape[1]):
            results[k, row] = values[row if row < n_states else wiring.output_at + row - n_states]


def _linear_part(
    layout: NetworkLayout, weights: Array, nonlinear: list[Stage], free_run: bool
) -> tuple[Array, Array]:
    """Return the next state and the nonlinear units' sums, as maps of (state, those units)."""
    units = [slot for stage in nonlinear for slot in range(stage.slot, stage.slot + stage.size)]
    free = [*range(layout.n_states), *units]
    check_fits(560 * layout.n_slots * len(free), "This stability check", "Use a smaller network.")
    values, sums = np.zeros((2, layout.n_slots, len(free)))
    values[free] = np.eye(len(free))
    for stage in layout.stages:
        into = values if stage.activation == LINEAR else sums
        for group in layout.groups_of(stage):
            matrix = layout.matrix_of(group, weights)
            into[group.units] += matrix @ values[layout.sources_of(group)]
    for slot, output, is_residual in layout.feedback:
        share = output_share(is_residual, np.nan if free_run else 0.0)
        values[slot] = share * values[layout.output_slots[output]]
    return values[layout.wiring.successors], sums[units]


def _loop_gain(A: Array, B: Array, C: Array, D: Array, nonlinear: list[Stage]) -> float:
    """Sum the impulse response's sizes, unit by unit and layer by layer, and take the better."""
    if not nonlinear:
        return 0.0
    edges = np.cumsum([0, *(stage.size for stage in nonlinear)])
    blocks = [slice(*pair) for pair in itertools.pairwise(edges)]
    by_unit, by_layer = np.zeros_like(D), np.zeros((len(blocks), len(blocks)))
    responses, state, small = [D], B, _NEGLIGIBLE * np.abs(B).max(initial=0.0)
    for _ in range(_LONGEST_RESPONSE // _RESPONSES_AT_ONCE):
        while len(responses) < _RESPONSES_AT_ONCE and state.any():
            responses.append(C @ state)
            state = A @ state
        stack, responses = np.array(responses), []
        by_unit += np.abs(stack).sum(axis=0)
        by_layer += [
            [np.linalg.norm(stack[:, i, j], 2, (1, 2)).sum() for j in blocks] for i in blocks
        ]
        if np.abs(state).max(initial=0.0) <= small:
            break
    else:
        return np.inf
    slopes = LARGEST_SLOPES[[stage.activation for stage in nonlinear]]
    return min(
        _scaled_radius(by_unit, slopes.repeat(np.diff(edges))), _scaled_radius(by_layer, slopes)
    )


def _scaled_radius(gains: Array, slopes: Array) -> float:
    """Return the spectral radius of ``gains * slopes``; only slopes in loops need be finite."""
    from scipy.sparse.csgraph import connected_components

    _, loops = connected_components(gains > 0, connection="strong")
    in_loop = (gains > 0) & (loops[:, None] == loops)
    if in_loop[:, np.isinf(slopes)].any():
        return np.inf
    return _spectral_radius(gains * in_loop * np.nan_to_num(slopes, posinf=0.0))


def _spectral_radius(matrix: Array) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max(initial=0.0))
