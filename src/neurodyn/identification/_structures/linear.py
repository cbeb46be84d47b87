"""Linear models, and subspace estimates of every order from one pass over the data."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.simulator import Fit
from neurodyn.identification._structures.state_space import (
    MOST_DENSE_STATES,
    StateSpace,
    StateSpaceStructure,
)
from neurodyn.identification._structures.structure import Recipe

_MOST_COLUMNS = 440
_LONGEST_WINDOW = 80
_SHORT_WINDOW = 12
_ROWS_PER_COLUMN = 3
_LARGEST_STABLE_POLE = 1 - 1e-6
_ROUNDING = 1e-9
_CLEAR_GROWTH = 2.5  # the logarithm of what a mode grows by in a record, if it is plain to see


class LinearStructure(StateSpaceStructure):
    """No tanh units. These are fitted before all others, from `unforced_system`."""

    name, title, variants = "linear", "linear state space", ()

    def start(self, recipe: Recipe, rng: np.random.Generator) -> Fit:
        """Return the linear model as it is."""
        return recipe.linear


LINEAR = LinearStructure()


def observability_estimates(records: Sequence[Record], least_order: int = 1) -> list[Array]:
    """Return estimates of ``[C; CA; CA²; ...]``, with columns of falling length (MOESP).

    Past outputs as instruments reveal slow and undamped modes, but those of the noise as well.
    Past inputs alone ignore the noise. Both are tried, and a short window beside the long one.
    """
    n_inputs, n_outputs = records[0].u.shape[1], records[0].y.shape[1]
    channels, lengths = n_inputs + n_outputs, np.array([len(each.u) for each in records])

    def has_rows(window: int) -> bool:
        rows = np.maximum(lengths - 2 * window + 1, 0).sum()
        return bool(rows >= _ROWS_PER_COLUMN * 2 * window * channels)

    longest = min(_LONGEST_WINDOW, max(3, _MOST_COLUMNS // (2 * channels)))
    least = -(-least_order // n_outputs) + 1
    long = max(least, next((each for each in range(longest, 2, -1) if has_rows(each)), 2))
    past, future = np.arange(2 * long * channels).reshape(2, long, channels)
    gram = _window_gram(records, 2 * long)

    def estimate(window: int, instruments: slice) -> Array:
        given, wanted = future[:window, :n_inputs].ravel(), future[:window, n_inputs:].ravel()
        order = np.concatenate([given, past[-window:, instruments].ravel(), wanted])
        factor = np.linalg.cholesky(gram[np.ix_(order, order)])
        directions, sizes, _ = np.linalg.svd(factor[-len(wanted) :, len(given) : -len(wanted)])
        return (directions[:, : len(sizes)] * sizes)[:, : len(wanted) - n_outputs]

    short = min(long, max(least, _SHORT_WINDOW))
    choices = [(long, slice(None)), (long, slice(n_inputs)), (short, slice(None))]
    return [estimate(*each) for each in choices[: 2 if short == long else 3]]


def clearest_order(observability: Array) -> int:
    """Return the order after which the singular values fall most steeply."""
    sizes = np.linalg.norm(observability, axis=0).clip(1e-300)
    return int(np.argmin(np.diff(np.log(sizes)))) + 1 if len(sizes) > 1 else 1


def _window_gram(records: Sequence[Record], length: int) -> Array:
    """Return the covariance of windows of all channels, made safely positive definite."""
    width = length * (records[0].u.shape[1] + records[0].y.shape[1])
    gram, total, rows = np.zeros((width, width)), np.zeros(width), 0
    for record in (each for each in records if len(each.u) >= length):
        windows = sliding_window_view(np.hstack(record), length, axis=0)
        table = windows.transpose(0, 2, 1).reshape(-1, width).copy()
        gram, total, rows = gram + table.T @ table, total + table.sum(axis=0), rows + len(table)
    gram -= np.outer(total, total) / max(rows, 1)
    return gram + 1e-12 * (gram.trace() or 1.0) * np.eye(width)


def unforced_system(
    observability: Array,
    order: int,
    n_inputs: int,
    n_outputs: int,
    n_integrators: int,
    largest: float = 1.0,
) -> StateSpace:
    """Return A and C from the shift structure, with B and D left at zero.

    Poles beyond the radius `largest` are reflected into the unit circle. The real poles that are
    nearest to one become the exact integrators.
    """
    basis = observability[:, :order] / np.linalg.norm(observability[:, :order], axis=0).clip(1e-300)
    A, C = np.linalg.lstsq(basis[:-n_outputs], basis[n_outputs:])[0], basis[:n_outputs]
    poles, vectors = np.linalg.eig(A)
    if (sizes := np.abs(poles)).max() > largest * _LARGEST_STABLE_POLE:
        poles = np.where(sizes > largest, poles / np.maximum(sizes, 1) ** 2, poles)
        A = (vectors * (poles * _LARGEST_STABLE_POLE) @ np.linalg.pinv(vectors)).real
    if order > MOST_DENSE_STATES or n_integrators:
        nearest = [k for k in np.argsort(np.abs(poles - 1)) if not poles[k].imag]
        poles[nearest[:n_integrators]] = 1.0
        A, C = _modal_form(poles, C @ vectors)
    return StateSpace.linear(np.pad(np.vstack([A, C]), [(0, 0), (0, n_inputs + 1)]), order)


def stabilised(fit: Fit, length: int) -> Fit:
    """Return a linear fit with its weakly growing poles reflected into the unit circle.

    A record of this `length` cannot tell them from slow lags, but a longer run would blow up.
    """
    system = StateSpace.of(fit)
    poles, vectors = np.linalg.eig(system.A)
    growth = length * np.log(np.abs(poles).clip(1e-9))
    is_weak = (growth > _ROUNDING * length) & (growth < _CLEAR_GROWTH)
    if not is_weak.any():
        return fit
    change = (vectors * (poles * np.expm1(-2 * growth * is_weak / length))) @ np.linalg.pinv(
        vectors
    )
    system.A[...] += change.real * system.pattern * ~system.integrators
    return system.as_fit(fit.starts)


def _modal_form(poles: Array, shapes: Array) -> tuple[Array, Array]:
    """Return a real A with a block for each pole or conjugate pair, and its C."""
    A, C = np.diag(poles.real), shapes.real.copy()
    for index in np.flatnonzero(poles.imag > 0):  # LAPACK lists its conjugate next
        A[index, index + 1], A[index + 1, index] = poles[index].imag, -poles[index].imag
        C[:, index + 1] = shapes[:, index].imag
    return A, C
