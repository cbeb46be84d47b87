"""The score test for what a process model has missed."""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._fitting.prediction_error import (
    EXACT,
    Coordinates,
    ProcessFit,
    least_squares,
)
from neurodyn.identification._structures.process import Transfer

_PROBED_LAGS = 12
_SIGNIFICANT = 5.0  # standard deviations of a chi-square


def lack_of_fit(fit: ProcessFit) -> tuple[bool, bool]:
    """Test whether further terms would explain the residuals: linear ones, and nonlinear ones."""
    problem, bounds = fit.problem, fit.problem.bounds
    if fit.variance < (10 * EXACT) ** 2:
        return False, False
    # An unstable model's run looks ahead, so the last measured output stands in for it.
    simulated = np.roll(np.nan_to_num(problem.y), 1) if fit.model.unstable else fit.simulated
    # Every probe uses past inputs only, since feedback would tie a present one to the noise.
    linear, of_input, of_level = [], [], [simulated**2, simulated**3]
    for index, (transfer, terms) in enumerate(zip(fit.model.transfers, fit.terms(), strict=True)):
        u = problem.u[index]
        for lag in int(transfer.delay) + np.arange(1, _PROBED_LAGS):
            linear.append(u[np.arange(len(u)) - np.minimum(lag, problem.age)])
        lags = [Transfer((-1 / e + 0j,), n_terms=1) for e in np.geomspace(2, 2 * problem.length, 6)]
        smoothed = [each.responses(u, bounds)[0][:, 0] * -each.poles[0].real for each in lags]
        linear += smoothed
        of_input += [each**2 for each in smoothed[:2]]
        if transfer.n_terms:
            centred = u + problem.first_input[index]
            for group, signals in (
                (of_input, [centred**2, centred**3, np.abs(centred)]),
                (of_level, [simulated**2, simulated**3, simulated * centred]),
            ):
                group += [transfer.responses(each, bounds)[0] @ terms for each in signals]
    coordinates = Coordinates(problem, fit.model.loosened())
    slopes = fit.derivatives(coordinates, coordinates.values)[0]

    def evidence(known: Array, probes: list[Array]) -> tuple[float, Array]:
        """Return the chi-square of the probes, in standard deviations above its mean."""
        more = np.hstack([known, fit.projected(np.column_stack(probes))])
        left = [fit.residuals - e @ least_squares(e, fit.residuals) for e in (known, more)]
        spare = max(fit.count - more.shape[1], 1)
        square = spare * ((left[0] @ left[0]) / (left[1] @ left[1] + 1e-300) - 1)
        return (square - len(probes)) / math.sqrt(2 * len(probes)), more

    dynamics, known = evidence(slopes, linear)
    by_input, by_level = evidence(known, of_input)[0], evidence(known, of_level)[0]
    # A smooth drift resembles any slow probe more than a chi-square allows (spurious regression).
    ar = fit.model.noise.ar
    least = _SIGNIFICANT * (2 if len(ar) > 1 and 1 + sum(ar) < 1 / problem.length else 1)
    return dynamics > least, max(by_input, by_level) > least
