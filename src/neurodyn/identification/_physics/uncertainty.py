"""Standard errors of an `ODE`'s weights, and which parameters the data cannot tell apart.

The covariance is the sandwich form, which allows for errors that depend on one another, and for
the freedom of the starts and of the nets.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record
from neurodyn.identification._physics.problem import Problem, Solution
from neurodyn.identification._physics.residuals import correlated_products
from neurodyn.identification._physics.system import ODESimulator

CLEAR = 4.0
"""The standard errors from which a lag or a dead time is believed."""

_ROUNDING = 1e-12  # of the information, below which it counts as none
_VAGUE = 0.5  # a standard error of a parameter's logarithm
_ALIKE = 0.9  # a correlation
_NUDGE = 1e-5  # of a sample: an unstable plant would not bear a whole one


class Uncertainty(NamedTuple):
    """What the data leave open.

    Attributes
    ----------
    std : ndarray
        Of each parameter; infinite where only the guess decides it.
    axes : ndarray, shape (count, weights)
        Independent changes of the weights, each of one standard error. Those that the data do not
        bound are left out, since they change no output.
    resolution : ndarray
        The change of each weight alone that moves the outputs by as much as they are missed.
    groups : tuple of tuple of str
        The parameters that cannot be told apart, or that are not determined on their own.
    run_variance : ndarray
        The mean square change that the axes make to each standardised output.
    lags : ndarray
        The time by which each output seems to be logged late, or 0 unless that is `CLEAR`.
    delays : ndarray, shape (2, inputs)
        By how much each input's dead time seems too short: in samples, and in standard errors.
    """

    std: Array
    axes: Array
    resolution: Array
    groups: tuple[tuple[str, ...], ...]
    run_variance: Array
    lags: Array
    delays: Array


@np.errstate(all="ignore")
def uncertainty(problem: Problem, solution: Solution) -> Uncertainty:
    """Return the uncertainty at the best fit."""
    count, names = solution.count, list(solution.system.ode.parameters)
    objective = problem.objective(solution)
    simulator, unknowns, starts = objective.fit_at(objective.initial)
    assert isinstance(simulator, ODESimulator)
    n, n_values, n_outputs = len(unknowns), np.isfinite(solution.errors).sum(), len(solution.rms)
    products, scatter, n_spent = np.zeros((n_outputs, n, n)), np.zeros((n, n)), float(n)
    is_given = np.isfinite(problem.given_starts(solution.system, solution.pieces))
    # Sums of products of the effects of the weights, of each dead time and of a lag in each
    # output, and the errors.
    m, ends = len(problem.delays), np.diff(solution.pieces).cumsum()[:-1]
    moments = np.zeros((n + m + n_outputs + 1,) * 2)
    parts = (np.split(e, ends) for e in (solution.errors, _delay_columns(problem, solution)))
    for start, given, piece, error, of_delays in zip(
        starts, is_given, problem.records(solution.pieces), *parts, strict=True
    ):
        is_measured = np.isfinite(piece.y)
        rows = simulator.whole_jacobian(unknowns, start, piece) / solution.error
        rows[~is_measured], rows[..., n:][..., given] = 0.0, 0.0
        of_lags = _lag_columns(piece, error, solution.rms)
        rows = np.dstack([rows[..., :n], of_delays, of_lags, rows[..., n:]])
        columns, rank = _beyond_starts(rows.reshape(piece.y.size, -1), len(moments))
        moments += columns.T @ columns
        # A dead time that was found could be a little off, as a start could.
        columns = _beyond_starts(columns[:, np.r_[:n, n + np.flatnonzero(problem.delays)]], n)[0]
        columns, n_spent = columns.reshape(*piece.y.shape, n), n_spent + rank
        for output, correlation in enumerate(solution.correlations):
            own = columns[is_measured[:, output], output]
            products[output] += own.T @ own
            scatter += correlated_products(own, correlation)
    information = products.sum(axis=0)
    # The objective counts the priors as if there were only `count` errors.
    priors = np.fmax(
        problem.prior.precisions * n_values / count, _ROUNDING * information.diagonal()
    )
    sizes = np.sqrt(information.diagonal() + priors)
    inverse = (
        np.linalg.inv((information + np.diag(priors)) / sizes / sizes[:, None])
        / sizes
        / sizes[:, None]
    )
    is_named, scatter = np.arange(n) < len(names), scatter * n_values / max(n_values - n_spent, 1)
    of_data = inverse @ (scatter + np.diag(priors * ~is_named) * n_values / count) @ inverse
    of_guesses = inverse * (priors * is_named * n_values / count) @ inverse
    whole, slopes = of_data + of_guesses, problem.prior.mapping.slopes(unknowns)
    is_open = (inverse**2 @ (priors * is_named) > inverse.diagonal() / 2)[is_named]
    std = np.where(is_open, np.inf, (np.sqrt(abs(whole.diagonal())) * slopes)[is_named])
    variances, directions = np.linalg.eigh(of_data * sizes * sizes[:, None])
    axes = (directions * np.sqrt(variances.clip(0))).T / sizes
    squares = np.einsum("oij,ij->o", products, of_data) * solution.rms**2
    shifts, shares = _shifts(moments, n)
    clarity = np.sqrt(abs(shares) * count)
    return Uncertainty(
        std,
        axes[variances > _ROUNDING * variances.max(initial=0.0)] * slopes,
        slopes
        * np.sqrt(
            n_values
            / n_outputs
            / np.where(information.diagonal() > 0, information.diagonal(), np.inf)
        ),
        _groups(names, whole[np.ix_(is_named, is_named)], is_open),
        squares.clip(0) / np.isfinite(solution.errors).sum(axis=0).clip(1),
        shifts[m:] * (clarity[m:] > CLEAR),
        np.array([shifts[:m], clarity[:m]]),
    )


def _lag_columns(piece: Record, errors: Array, rms: Array) -> Array:
    """Return what a unit of lag in each output would take from the run, and then the errors."""
    run, steps = piece.y + errors, piece.u[:, -2:-1]
    rates = np.zeros_like(run)
    rates[1:-1] = (run[2:] - run[:-2]) / (steps[:-2] + steps[1:-1])
    columns = np.dstack([rates[..., None] * np.eye(len(rms)), errors]) / rms[:, None]
    return np.where(np.isfinite(columns) & np.isfinite(errors)[..., None], columns, 0.0)


def _delay_columns(problem: Problem, solution: Solution) -> Array:
    """Return what one more sample of dead time in each input would take from the errors."""
    system, pieces, m = solution.system, solution.pieces, len(problem.delays)
    columns = np.zeros((*solution.errors.shape, m))
    for index in np.flatnonzero(system.ode.delayable):
        later = dataclasses.replace(problem, delays=problem.delays + (np.arange(m) == index))
        later.data.u[:] = problem.data.u + _NUDGE * (later.data.u - problem.data.u)
        errors = later.run(system, pieces, solution.states[pieces[:, 0]]).errors
        columns[..., index] = (solution.errors - errors) / (_NUDGE * solution.rms)
    return np.where(abs(columns) < 1e100, columns, 0.0)


def _shifts(moments: Array, n: int) -> tuple[Array, Array]:
    """Regress the errors on each later column alone, beyond what the first `n` columns explain.

    Returns the coefficients, and the share of those errors that each removes.
    """
    sizes = np.sqrt(moments.diagonal()) + 1e-300
    scaled = np.nan_to_num(moments / sizes / sizes[:, None])
    left = scaled[n:, n:] - scaled[n:, :n] @ np.linalg.lstsq(scaled[:n, :n], scaled[:n, n:])[0]
    shifts = left[:-1, -1] / (left.diagonal()[:-1] + _ROUNDING)
    shares = shifts * left[:-1, -1] / (left[-1, -1] + _ROUNDING)
    return np.nan_to_num(shifts * sizes[-1] / sizes[n:-1]), shares


def _beyond_starts(rows: Array, n: int) -> tuple[Array, int]:
    """Return the first `n` columns less what the others can mimic, and the rank of those."""
    own, others = rows[:, :n], rows[:, n:]
    lengths = np.sqrt(np.einsum("ij,ij->j", others, others))
    others = others[:, lengths > 0] / lengths[lengths > 0]
    if not others.size:
        return own, 0
    basis = scipy.linalg.orth(others, 1e-9)
    return own - basis @ (basis.T @ own), basis.shape[1]


def _groups(names: Sequence[str], covariance: Array, is_open: Array) -> tuple[tuple[str, ...], ...]:
    std = np.sqrt(abs(covariance.diagonal()))
    correlation, is_vague = abs(covariance) / std / std[:, None], is_open | (std > _VAGUE)
    # Where several directions are open, two parameters share only a part of their freedom.
    is_linked = correlation > np.where(np.outer(is_open, is_open), 0.1, _ALIKE)
    is_linked &= np.outer(is_vague, is_vague)
    for _ in range(len(names).bit_length()):
        is_linked = is_linked @ is_linked
    rows = [row for row, flag in zip(is_linked, is_open, strict=True) if flag or row.sum() > 1]
    return tuple(dict.fromkeys(tuple(np.array(names)[row].tolist()) for row in rows))
