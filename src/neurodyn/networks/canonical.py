"""Any network as a state-space system, ``z⁺ = F(z, u)``, ``y = G(z, u)``, and its stability."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn.networks._calls import as_measured, as_signal, as_vector, driver
from neurodyn.networks._passes import (
    Adjoint,
    Frame,
    advance,
    forward,
    new_adjoint,
    new_frame,
    put,
    step_jacobian,
)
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
        scratch = new_frame(layout), new_adjoint(layout)
        _apply(layout.wiring, self.weights, *scratch, z, u, measured, results, jacobians)
        return (results[0], jacobians[0]) if single else (results, jacobians)


@driver
def _apply(
    wiring: Wiring,
    weights: Array,
    frame: Frame,
    adjoint: Adjoint,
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
        if jacobians.shape[2]:
            step_jacobian(wiring, weights, frame, adjoint, measured[k], jacobians[k])
        advance(wiring, values, measured[k])
        for entry in range(n_states):
            results[k, entry] = values[entry]
        for output in range(wiring.n_outputs):
            results[k, n_states + output] = values[wiring.output_at + output]
