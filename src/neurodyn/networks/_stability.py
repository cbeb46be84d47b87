"""Whether a network forgets its start state, whatever its input.

Cut at its nonlinear units, a network is a linear system from their values to their sums. If that
system is stable, and every loop through the units has a gain below one, any two runs on the same
input converge: this is the small-gain theorem.
"""

import itertools
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn.networks._activations import LARGEST_SLOPES, LINEAR, LOGISTIC, TANH
from neurodyn.networks._passes import output_share
from neurodyn.networks._wiring import Layout, Stage

_LONGEST_RESPONSE = 50_000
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


def check_stability(layout: Layout, weights: Array, free_run: bool) -> Stability:
    """Apply the small-gain test; see `CanonicalForm.stability`."""
    curved = [stage for stage in layout.stages if stage.activation != LINEAR]
    n = layout.n_states
    next_state, sums = _linear_part(layout, weights, curved, free_run)
    radius = _spectral_radius(next_state[:, :n])
    if radius >= 1.0:
        bounded = all(stage.activation in (TANH, LOGISTIC) for stage in curved)
        return Stability("unstable" if bounded and radius > 1.0 else "unproven", radius, np.inf)
    gain = _loop_gain(next_state[:, :n], next_state[:, n:], sums[:, :n], sums[:, n:], curved)
    return Stability("stable" if gain < 1.0 else "unproven", radius, gain)


def _linear_part(
    layout: Layout, weights: Array, curved: list[Stage], free_run: bool
) -> tuple[Array, Array]:
    """Return the next state and the nonlinear units' sums, as maps of (state, those units)."""
    units = [slot for stage in curved for slot in range(stage.slot, stage.slot + stage.size)]
    free = [*range(layout.n_states), *units]
    check_fits(48 * layout.n_slots * len(free), "This stability check", "Use a smaller network.")
    values, sums = np.zeros((2, layout.n_slots, len(free)))
    values[free] = np.eye(len(free))
    for stage in layout.stages:
        into = values if stage.activation == LINEAR else sums
        for group in layout.groups[stage.first_group : stage.end_group]:
            matrix = layout.matrix_of(group, weights)
            into[group.slot : group.slot + group.size] += matrix @ values[layout.sources_of(group)]
    for slot, output, is_residual in layout.feedback:
        share = output_share(is_residual, np.nan if free_run else 0.0)
        values[slot] = share * values[layout.output_slots[output]]
    return values[layout.wiring.successors], sums[units]


def _loop_gain(A: Array, B: Array, C: Array, D: Array, curved: list[Stage]) -> float:
    """Sum the impulse response's sizes, unit by unit and layer by layer, and take the better."""
    if not curved:
        return 0.0
    edges = np.cumsum([0, *(stage.size for stage in curved)])
    blocks = [slice(*pair) for pair in itertools.pairwise(edges)]
    by_unit, by_layer = np.zeros_like(D), np.zeros((len(blocks), len(blocks)))
    response, state = D, B
    for _ in range(_LONGEST_RESPONSE):
        by_unit += np.abs(response)
        by_layer += [[np.linalg.norm(response[i, j], 2) for j in blocks] for i in blocks]
        if np.abs(state).max(initial=0.0) <= _NEGLIGIBLE * np.abs(B).max(initial=0.0):
            break
        response, state = C @ state, A @ state
    else:
        return np.inf
    slopes = LARGEST_SLOPES[[stage.activation for stage in curved]]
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
