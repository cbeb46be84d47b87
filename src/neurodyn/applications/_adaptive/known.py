"""A plant that the user knows, as a fit to start from."""

from typing import Any

import numpy as np

from neurodyn._checks import Array, as_finite
from neurodyn.applications._adaptive.search import Fit
from neurodyn.applications._adaptive.structure import Structure

_SHORTEST, _LONGEST = 400, 16_000
# Of an output's spread. It leads to an observer that can stand the noise of a real sensor.
_NOISE = 3e-3


def is_pair(plant: Any) -> bool:
    """Tell whether a plant is given as (A, B)."""
    return isinstance(plant, tuple | list) and len(plant) == 2


def fit_of_pair(plant: Any, p: int, size: Array, lags: int) -> Fit:
    """Return the fit that exact samples of ``x⁺ = A x + B u`` would give."""
    A, B = (
        as_finite(each, f"plant's {name}", real=True)
        for each, name in zip(plant, "AB", strict=True)
    )
    A, B, m = np.atleast_2d(A), np.atleast_2d(B.T).T, len(size)
    if (A.shape, B.shape) != ((p, p), (p, m)) or not B.any():
        raise ValueError(
            f"plant's A and B have shapes {A.shape} and {B.shape}, but must have {(p, p)} and "
            f"{(p, m)}, and B must not be zero. If not all states are measured, give (A, B, C, D)."
        )
    slopes, width = np.zeros((p, lags * (p + m))), lags * (p + m)
    slopes[:, :p], slopes[:, -m:] = A - np.eye(p), B
    sizes = np.r_[np.full(lags * p, 10 * np.abs(B * size).max()), np.tile(size, lags)]
    spread = 10 * width, np.zeros(width), np.diag(sizes**2)
    return Fit(Structure(lags), slopes, np.zeros(p), np.zeros(p), *spread, m)


def samples_of(fit: Fit) -> tuple[Array, Array]:
    """Return points and steps from which a learner can learn the fit of a pair."""
    draws = np.random.default_rng(0).standard_normal((fit.n_samples, len(fit.mean)))
    points = draws * np.sqrt(fit.covariance.diagonal())
    return points, points @ fit.slopes.T


def recording_of(plant: Any, p: int, size: Array) -> tuple[Array, Array]:
    """Return the outputs and inputs of a simulated test of a model, with steps of this size."""
    from neurodyn.identification import FittedModel, as_plant_model

    try:
        model = as_plant_model(plant.linearize() if isinstance(plant, FittedModel) else plant, None)
    except (TypeError, ValueError) as error:
        raise type(error)(f"plant is not (A, B) or a model in discrete time: {error}") from error
    A, B, C, D, rest_input, rest_output, delays = model[:7]  # type: ignore[index]
    if D.shape != (p, len(size)):
        raise ValueError(f"plant has {D.shape} outputs and inputs, but must have {(p, len(size))}.")
    poles, rng = np.linalg.eigvals(A), np.random.default_rng(0)
    rates = np.abs(1 - poles)[np.abs(1 - poles) > 1e-6]
    length = int(np.clip(20 * (1 / rates.min(initial=1) + delays.max()), _SHORTEST, _LONGEST))
    if (radius := np.abs(poles).max()) > 1:  # the test ends before the growth hides all else
        length = int(min(length, max(4 / np.log(radius), 40)))
    us = np.zeros((length, len(size)))
    for hold in 2, length // 50 + 1, length // 12:
        us += rng.uniform(-1, 1, us.shape).repeat(hold, axis=0)[:length] * size
    late = np.array([np.pad(u, (d, 0))[:length] for u, d in zip(us.T, delays, strict=True)]).T
    ys, x = np.zeros((length, p)), np.zeros(len(A))
    for k in range(1, length):
        x = A @ x + B @ late[k - 1]
        # A sample is measured before its own input is applied, unless that comes late anyway.
        ys[k] = C @ x + D @ np.where(delays > 0, late[k], late[k - 1])
    ys += _NOISE * ys[: length // 3].std(axis=0) * rng.standard_normal(ys.shape)
    return ys + rest_output, us + rest_input
