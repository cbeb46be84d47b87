"""A batch fit of ``y = u + g(u)``, with u a sum of functions of single inputs.

Descent from zero finds an outer curve only if it is monotone: where it bends back, the best sum is
no guide to u. But any bend leaves products of the inputs' functions in what a sum cannot explain,
and their matrix has rank one. Its extreme eigenvectors are therefore tried as u, as in the method
of principal Hessian directions, and refined by Levenberg-Marquardt steps.
"""

from collections.abc import Callable

import numpy as np

from neurodyn._checks import Array

Outer = Callable[[Array], tuple[Array, Array]]  # the wavelets of u, and their slopes

_DEGREE = 3  # of the polynomials that stand for each input's function, in the first guess
_REACHES = (0.5, 1.2)  # of the guess over the outer wavelets: for one bend, and for several
_TRIAL_STEPS, _STEPS = 10, 30
_RIDGE = 1e-3  # on the weights, in residual variances
_GAIN = 0.6  # a fit is used if it leaves at most this share of what a plain sum does


def fit_two_stages(xs: Array, features: Array, outer: Outer, y: Array) -> tuple[Array, bool]:
    """Return inner and then outer weights, and whether they beat a plain sum of `features`.

    The inputs `xs` must lie in [-1, 1].
    """
    projector = np.linalg.solve(_ridged(features.T @ features, 1e-6), features.T)
    plain = np.r_[projector @ y, 0 * outer(y[:1])[0][0]]
    residuals = y - features @ plain[: len(projector)]
    to_beat, trials = _GAIN * residuals @ residuals, []
    guesses = _guesses(xs, residuals)
    for guess in [*guesses, y - residuals] if guesses else []:
        low, high = guess.min(), guess.max()
        for reach in _REACHES:
            inner = projector @ (reach * (2 * guess - low - high) / (high - low))
            values, _ = outer(u := features @ inner)
            curve = np.linalg.solve(_ridged(values.T @ values, 1e-6), values.T @ (y - u))
            trials.append(_refined(np.r_[inner, curve], features, outer, y, _TRIAL_STEPS))
    if not trials:
        return plain, False
    weights, cost = min(trials, key=lambda trial: trial[1])
    if cost < to_beat / _GAIN:
        weights, cost = _refined(weights, features, outer, y, _STEPS)
    return (weights, True) if cost < to_beat else (plain, False)


def _guesses(xs: Array, residuals: Array) -> list[Array]:
    """Return the sums whose squares best explain the residuals, if any do more than by chance."""
    count, n_inputs = xs.shape
    powers = xs.T[:, :, None] ** np.arange(_DEGREE + 1)
    basis = np.hstack(list(np.linalg.qr(powers).Q[:, :, 1:])) * np.sqrt(count)
    products = basis.T @ (residuals[:, None] * basis)
    owners = np.repeat(np.arange(n_inputs), _DEGREE)
    values, vectors = np.linalg.eigh(products * (owners[:, None] != owners))
    by_chance = 3 * np.sqrt(len(owners) * (residuals @ residuals))
    return [basis @ vectors[:, end] for end in (0, -1) if abs(values[end]) > by_chance]


def _refined(
    weights: Array, features: Array, outer: Outer, y: Array, n_steps: int
) -> tuple[Array, float]:
    """Return the weights after some steps, and the sum of squares that they leave."""
    n_inner, damping = features.shape[1], 1e-3

    def evaluated(weights: Array) -> tuple[Array, Array, Array]:
        values, slopes = outer(u := features @ weights[:n_inner])
        return y - u - values @ weights[n_inner:], values, 1 + slopes @ weights[n_inner:]

    errors, values, slope = evaluated(weights)
    for _ in range(n_steps):
        jacobian, ridge = np.c_[slope[:, None] * features, values], _RIDGE * np.mean(errors**2)
        normal = jacobian.T @ jacobian + ridge * np.eye(len(weights))
        descent = jacobian.T @ errors - ridge * weights
        while damping < 1e3:
            tried = weights + np.linalg.solve(_ridged(normal, damping), descent)
            if (found := evaluated(tried))[0] @ found[0] < errors @ errors:
                weights, (errors, values, slope), damping = tried, found, max(damping / 5, 1e-10)
                break
            damping *= 8
    return weights, float(errors @ errors)


def _ridged(matrix: Array, share: float) -> Array:
    return matrix + (share * matrix.diagonal().mean() + 1e-300) * np.eye(len(matrix))
