"""When to go on with old factors, when to compute new ones, and when to solve directly.

Costs are formulas and not timings, so that results do not depend on the machine's load.
"""

import math
from typing import Any, NamedTuple

from neurodyn._native.jit import kernel
from neurodyn.tracking._loop.equation import Equation

MAX_BACKOFF = 3
# Eigenvectors fail on defective and highly non-normal matrices; Schur factors never do.
METHODS = "single-precision eigenvectors", "eigenvectors", "schur"
SINGLE_MODES, DOUBLE_MODES, SCHUR = range(3)
POOR_FRESH_CONTRACTION = 0.02
# Besides its number, the stage of a renewal can be one of these. The first lasts within a sample.
ADOPTED, IDLE, WANTED = range(-3, 0)
_UNRELATED = 0.25  # a relative change of the coefficients from one sample to the next


class Costs(NamedTuple):
    """Rough microseconds. A correction includes its residual, and so does a direct solve."""

    correction: float
    refresh: float
    solve: float


def costs_of(equation: Equation) -> Costs:
    """Return the costs of an equation of this size."""
    (m, n), order = equation.shape, equation.dense_order
    if equation.piecewise:
        correction, refresh = 0.0, 0.0
    elif order:
        correction = 0.1 + m * n * (0.002 + order * 4e-5) + (order**2 + m * m) * 2e-4
        refresh = 0.3 + inverse_cost(order) + order**2 * 0.002
    else:
        correction = 0.2 + m * n * (0.003 + (m + n) * 5e-5) + (m * m + n * n) * 5e-4
        refresh = 100.0 + schur_cost(m) + schur_cost(n)
    correction += equation.residual_cost
    return Costs(correction, refresh + equation.derivative_cost, equation.solve_cost + correction)


def schur_cost(order: int) -> float:
    """Return rough microseconds for a Schur form of this order, and its share of a solve."""
    return 0.5 + order**2 * (0.12 + order * 4e-4)


def inverse_cost(order: int) -> float:
    """Return rough microseconds for an inverse."""
    return order**2 * (0.003 + order * 4e-5)


def product_cost(order: int) -> float:
    """Return rough microseconds for a product of square matrices."""
    return 0.04 + order**3 * 3e-5


@kernel
def has_new_factors(control: Any) -> bool:
    """Say whether the factors were computed for the sample in hand."""
    return control["has_factors"] and control["age"] == 0


@kernel
def is_worn_out(control: Any) -> bool:
    """Say whether samples now cost more than their average with the refresh counted in.

    That is the moment of renewal which makes the long-run cost least.
    """
    if control["age"] == 0:
        return not control["has_factors"]
    return control["recent"] > min(control["spent"] / control["age"] + 0.2, control["direct_cost"])


@kernel
def ask_for_renewal(control: Any, exchange: Any) -> None:
    """Begin a renewal in stages after this sample, if the factors have lasted well enough."""
    is_poor = (
        control["method"] == SINGLE_MODES and control["fresh_contraction"] > POOR_FRESH_CONTRACTION
    )
    has_paid = control["spent"] <= control["direct_cost"] * control["age"]
    is_old = control["age"] > 2 * exchange["n_stages"]
    if exchange["may_spread"] and is_old and has_paid and not is_poor:
        control["stage"] = max(control["stage"], WANTED)


@kernel
def affordable_corrections(costs: Costs) -> float:
    """Return how many more corrections cost as much as giving up on the old factors."""
    return min(costs.refresh / costs.correction + 2.0, costs.solve / costs.correction)


@kernel
def refresh_pays(control: Any, costs: Costs, drift: float) -> bool:
    """Say whether new factors should cost less than direct solves, by how the last ones fared."""
    if not control["has_factors"]:
        is_cheap = costs.refresh + 2.0 * costs.correction < costs.solve
        return is_cheap or drift < _UNRELATED
    if control["spent"] > control["direct_cost"] * control["age"]:
        return False
    control["backoff"] = 0
    return True


@kernel
def begin_factors(control: Any, costs: Costs, method: int) -> None:
    """Start the account of new factors."""
    control["refactorizations"] += not has_new_factors(control)
    control["method"], control["has_factors"], control["age"] = method, True, 0
    control["spent"], control["recent"] = costs.refresh / costs.correction, 0.0
    control["direct_cost"], control["deepest_residual"] = costs.solve / costs.correction, 0.0
    control["probe_age"], control["probe_drift"], control["stage"] = 0.0, 0.0, IDLE


@kernel
def count_corrections(control: Any, count: int) -> None:
    """Enter a sample that the present factors have solved."""
    control["age"] += 1
    control["corrections"] += count
    control["spent"] += count
    control["recent"] += (count - control["recent"]) / min(control["age"], 6)


@kernel
def turn_direct(control: Any, costs: Costs) -> None:
    """Solve the next samples directly, backing off so that failed trials cost little."""
    trial = (costs.refresh + 4.0 * costs.correction) / costs.solve
    control["direct_left"] = math.ceil(trial * (1 << 2 * control["backoff"]))
    control["backoff"] = min(control["backoff"] + 1, MAX_BACKOFF)


@kernel
def count_direct_solve(control: Any) -> None:
    """Enter a sample that was solved directly."""
    control["direct_left"] = max(control["direct_left"] - 1, 0)
    control["direct_solves"] += 1
    drop_factors(control)


@kernel
def affordable_revisions(control: Any) -> float:
    """Return how many more changes of structure cost as much as a direct solve."""
    return 0.5 * control["direct_cost"] - control["revisions"] + 1.0


@kernel
def drop_factors(control: Any) -> None:
    """Note that there are no factors to correct with."""
    control["has_factors"], control["age"], control["stage"] = False, 0, IDLE
