"""The squared error of a network on a record, with its exact first and second derivatives."""

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_finite
from neurodyn._signals.shapes import as_signal
from neurodyn.networks._hessians import (
    InputHessian,
    hessian_product,
    input_hessian,
    is_layered,
    recurrent_hessian,
    weight_hessian,
    with_sums_exposed,
)
from neurodyn.networks._network import Network
from neurodyn.networks._sensitivities import PARAMETERS
from neurodyn.networks._simulation import Gradient, Tape, as_vector, run_forward


class Loss:
    """``½ Σ sample_weights · (y − output)²`` as a function of the weights and the start state.

    Parameters
    ----------
    network : Network
    u : array_like, shape (samples, n_inputs) or (samples,)
    y : array_like, shape (samples, n_outputs) or (samples,)
        NaN marks a missing sample. It is also what `Measured` and `Residual` layers feed back.
    sample_weights : array_like, optional
        One for each sample, or anything that broadcasts to (samples, n_outputs).

    Examples
    --------
    >>> from neurodyn.networks import narx
    >>> loss = Loss(narx(1, 0, input_delays=[1], output_delays=[1]), [1, 1, 1], [0, 1, 2])
    >>> loss.value([1.0, 0.5, 0.0])
    0.125
    >>> loss.gradient([1.0, 0.5, 0.0]).weights
    array([-0.75 , -0.5  , -0.875])
    """

    def __init__(
        self, network: Network, u: ArrayLike, y: ArrayLike, sample_weights: ArrayLike | None = None
    ) -> None:
        self.network = network
        self._u = as_signal(u, "u", network.n_inputs)
        self._y = as_signal(y, "y", network.n_outputs, len(self._u), allow_nan=True)
        self._targets = np.nan_to_num(self._y)
        self._importance = np.isfinite(self._y) * _as_weights(sample_weights, self._y.shape)

    def value(self, weights: ArrayLike, start: ArrayLike | None = None) -> float:
        """Return the loss."""
        layout = self.network.layout
        weights, start = self._point(weights, start)
        outputs, _ = run_forward(layout, weights, self._u, start, self._y, layout.output_slots)
        return self._measure(outputs)[0]

    def gradient(self, weights: ArrayLike, start: ArrayLike | None = None) -> Gradient:
        """Return the loss and its gradient, by BPTT, for the cost of about four simulations."""
        tape = self._tape(self.network, *self._point(weights, start))
        return tape.gradient(*self._measure(tape.outputs), np.zeros(self.network.n_states))

    def hessian_product(
        self, weights: ArrayLike, direction: ArrayLike, start: ArrayLike | None = None
    ) -> Array:
        """Return the exact Hessian times `direction`, for the cost of about three gradients.

        The direction covers the weights, or the weights and then the start state; so does the
        result.
        """
        n_weights, n_states = self.network.n_weights, self.network.n_states
        with_start = np.size(direction) == n_weights + n_states
        given = as_vector(direction, "direction", n_weights + n_states * with_start)
        whole = np.concatenate([given, np.zeros(n_weights + n_states - len(given))])
        point = np.concatenate(self._point(weights, start))
        record = self._u, self._y, self._importance
        return hessian_product(self.network.layout, point, whole, *record)[: len(given)]

    def hessian(
        self, weights: ArrayLike, start: ArrayLike | None = None, *, wrt: str = "weights"
    ) -> Array:
        """Return the exact Hessian with respect to the "weights", the "start" state or "both"."""
        as_choice(wrt, "wrt", PARAMETERS)
        weights, start = self._point(weights, start)
        if is_layered(self.network.layout) and wrt != "start":
            return weight_hessian(self.network.layout, weights, *self._record)
        exposed = with_sums_exposed(self.network)
        tape = self._tape(exposed, weights, start)
        _, seeds = self._measure(tape.outputs)
        return recurrent_hessian(exposed, tape, start, seeds, self._importance, wrt)

    def input_hessian(self, weights: ArrayLike) -> InputHessian:
        """Return the input-input and weight-input blocks of a feedforward network's Hessian."""
        if not is_layered(self.network.layout):
            raise ValueError(
                "input_hessian needs a layered network: dense trained links and no delays."
            )
        weights, _ = self._point(weights, None)
        return input_hessian(self.network.layout, weights, *self._record)

    @property
    def _record(self) -> tuple[Array, Array, Array]:
        return self._u, self._targets, self._importance

    def _point(self, weights: ArrayLike, start: ArrayLike | None) -> tuple[Array, Array]:
        return (
            as_vector(weights, "weights", self.network.n_weights),
            as_vector(start, "start", self.network.n_states),
        )

    def _tape(self, network: Network, weights: Array, start: Array) -> Tape:
        return Tape(network.layout, weights, self._u, start, self._y)

    def _measure(self, outputs: Array) -> tuple[float, Array]:
        """Return the loss, and its derivatives with respect to the outputs."""
        excess = outputs - self._targets
        seeds = self._importance * excess
        return 0.5 * float(np.sum(seeds * excess)), seeds


def _as_weights(sample_weights: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    if sample_weights is None:
        return np.ones(shape)
    given = as_finite(sample_weights, "sample_weights", real=True)
    if (given < 0).any():
        raise ValueError("sample_weights must not be negative.")
    try:
        return np.broadcast_to(given[:, None] if given.ndim == 1 else given, shape).copy()
    except ValueError:
        raise ValueError(
            f"sample_weights has shape {given.shape}, but it must be ({shape[0]},) or broadcast "
            f"to {shape}."
        ) from None
