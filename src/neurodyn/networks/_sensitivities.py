"""Jacobians of a network's outputs by real-time recurrent learning (RTRL), with frozen weights."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice
from neurodyn._memory import check_fits
from neurodyn._native.handles import Handle, handle
from neurodyn._native.jit import driver
from neurodyn._signals.shapes import as_signal
from neurodyn.networks._network import Network
from neurodyn.networks._passes import advance, forward, is_bounded, new_frame, put
from neurodyn.networks._rtrl import advance_rows, copy_row, differentiate, flush_tiny, new_rows
from neurodyn.networks._rtrl_plan import planner_for
from neurodyn.networks._simulation import as_measured, as_vector, divergence, growth_limit

PARAMETERS = ("weights", "start", "both")

_FLUSH_PERIOD = 64


class Sensitivities:
    """A run that carries the derivatives of its state along, block after block.

    It follows ``S⁺ = A S + B`` and ``J = C S + D``, where S and J are the derivatives of the state
    and of the output with respect to the parameters. A sample costs O(states² x parameters) at
    most, and only what the links make non-zero is computed. Memory does not grow with time.

    Parameters
    ----------
    network : Network
    weights : array_like, shape (n_weights,)
    start : array_like, shape (n_states,), optional
        The state before the first sample. By default, zeros.
    wrt : {"weights", "start", "both"}
        The parameters. With both, the weights come first.

    Attributes
    ----------
    n_columns : int
        The number of parameters.

    Examples
    --------
    >>> from neurodyn.networks import narx
    >>> network = narx(1, 0, input_delays=[1], output_delays=[1])
    >>> outputs, jacobian = Sensitivities(network, [1.0, 0.5, 0.0]).run([1, 1, 1])
    >>> jacobian[-1]
    array([[1.5 , 1.  , 1.75]])
    """

    def __init__(
        self,
        network: Network,
        weights: ArrayLike,
        start: ArrayLike | None = None,
        *,
        wrt: str = "weights",
    ) -> None:
        self._layout = network.layout
        watched = self._watched_slots()
        self._planner = planner_for(self._layout, watched, as_choice(wrt, "wrt", PARAMETERS))
        self.n_columns = self._planner.n_columns
        self._watched = np.array(watched, np.uint32)
        self._frame = new_frame(self._layout)
        self._rows = new_rows(self._layout, self._planner)
        self._weights = as_vector(weights, "weights", network.n_weights).copy()
        self.restart(start=start)

    def restart(self, weights: ArrayLike | None = None, start: ArrayLike | None = None) -> None:
        """Begin a new run from `start`, with other `weights` if they are given."""
        n_states = self._layout.n_states
        start = as_vector(start, "start", n_states)
        if weights is not None:
            self._weights[:] = as_vector(weights, "weights", len(self._weights))
        self._frame.values[:] = self._rows.entries[:] = 0.0
        self._frame.values[:n_states] = start
        self._frame.values[self._layout.one] = 1.0
        first = self._planner.n_weight_columns
        if self.n_columns > first:
            self._rows.entries[self._rows.offsets[:n_states] + first + np.arange(n_states)] = 1.0
        self._limit = growth_limit(start)
        self._n_samples = 0

    @property
    def state(self) -> Array:
        """The state before the next sample."""
        return self._frame.values[: self._layout.n_states].copy()

    @property
    def state_jacobian(self) -> Array:
        """The derivative of `state`, with shape (n_states, n_columns)."""
        jacobian = np.zeros((self._layout.n_states, self.n_columns))
        entries, columns = self._planner.state_pattern
        jacobian[entries, columns] = self._rows.entries[self._rows.offsets[entries] + columns]
        return jacobian

    def run(
        self, u: ArrayLike, measured: ArrayLike | None = None, *, out: Array | None = None
    ) -> tuple[Array, Array]:
        """Go on through the samples `u`; see `simulate` for `measured`.

        Returns
        -------
        outputs : ndarray, shape (samples, n_outputs)
        jacobian : ndarray, shape (samples, n_outputs, n_columns)
            Written into the first samples of `out`, if that is given.

        Raises
        ------
        DivergenceError
            If the run or its derivatives blow up. The state stays as it was before the call.
        """
        wiring = self._layout.wiring
        u = as_signal(u, "u", wiring.n_inputs)
        measured = as_measured(measured, wiring.n_outputs, len(u))
        outputs = np.empty((len(u), len(self._watched)))
        jacobian = _as_buffer(out, (*outputs.shape, self.n_columns))
        limit = max(self._limit, growth_limit(u, measured))
        changing = self._frame.values, self._rows.entries, self._rows.offsets
        before = [each.copy() for each in changing]
        try:
            done = _differentiate(
                self._held, u, measured, limit, outputs, jacobian, self._n_samples
            )
            if done < len(u):
                raise divergence(self._n_samples + done)
            if not np.isfinite(jacobian[-1:]).all():
                first = int(np.argmin(np.isfinite(jacobian).all(axis=(1, 2))))
                raise divergence(self._n_samples + first, "network's Jacobian")
        except BaseException:
            for each, old in zip(changing, before, strict=True):
                each[:] = old
            raise
        self._n_samples, self._limit = self._n_samples + done, limit
        return outputs, jacobian

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "_held"}

    @functools.cached_property
    def _held(self) -> Handle:
        network = self._layout.wiring, self._weights, self._frame
        return handle((*network, self._planner.plan, self._rows, self._watched))

    def _watched_slots(self) -> Sequence[int]:
        return self._layout.output_slots


def _as_buffer(out: Array | None, shape: tuple[int, ...]) -> Array:
    if out is None:
        check_fits(8 * shape[0] * shape[1] * shape[2], "This Jacobian", "Run it in shorter blocks.")
        return np.empty(shape)
    usable = isinstance(out, np.ndarray) and out.dtype == np.float64 and out.flags.carray
    if not usable or out.shape[1:] != shape[1:] or len(out) < shape[0]:
        raise ValueError(f"out must be a writable C-ordered float64 array of shape {shape}.")
    return out[: shape[0]]


@driver
def _differentiate(
    held: Any,
    u: Array,
    measured: Array,
    limit: float,
    outputs: Array,
    jacobian: Array,
    n_before: int,
) -> int:
    wiring, weights, frame, plan, rows, watched = held.value
    values = frame.values
    for k in range(len(u)):
        put(values, len(wiring.successors), u, k)
        forward(wiring, weights, frame)
        if not is_bounded(wiring, values, limit):
            return k
        differentiate(wiring, weights, frame, plan, rows)
        for i in range(len(watched)):
            outputs[k, i] = values[watched[i]]
            copy_row(rows, watched[i], jacobian[k, i])
        advance_rows(wiring, rows, measured[k], jacobian.shape[2])
        advance(wiring, values, measured[k])
        if (n_before + k + 1) % _FLUSH_PERIOD == 0:
            flush_tiny(rows.entries, 0, len(rows.entries))
    return len(u)
