"""Newton's method on real vectors, which is the direct solver for a user's own equation."""

from collections.abc import Callable

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.inverse import inverse_of
from neurodyn.errors import SingularEquationError

Function = Callable[[Array], Array]

_DIFFERENCE = 2.0**-26
_MOST_STEPS = 100
_SHORTEST_STEP = 2.0**-30
_NOISE = 1e-7


def on_trial(function: Function) -> Function:
    """Return the function for points of our choosing, where a domain error only means NaN."""

    def tolerant(x: Array) -> Array:
        try:
            return function(x)
        except (ValueError, ArithmeticError):
            return np.full_like(x, np.nan)

    return tolerant


def difference_jacobian(function: Function, x: Array) -> Array:
    """Return the Jacobian by forward differences, with steps that suit each entry's size."""
    value, jacobian = function(x), np.empty((len(x), len(x)))
    largest = abs(x).max()
    for i, entry in enumerate(x):
        # An entry that merely passes through zero needs a step as large as the others'.
        for size in abs(entry), largest, max(largest, 1.0):
            moved = x.copy()
            moved[i] += _DIFFERENCE * size
            if moved[i] != entry:
                jacobian[:, i] = (function(moved) - value) / (moved[i] - entry)
                if _agrees(function, x, value, moved, jacobian[:, i], i):
                    break
    return jacobian


def _agrees(function: Function, x: Array, value: Array, moved: Array, slope: Array, i: int) -> bool:
    """Say whether a longer step gives the same slope, as it would not in rounding noise."""
    moved[i] = x[i] + 2.7 * (moved[i] - x[i])
    again = (function(moved) - value) / (moved[i] - x[i])
    return bool(abs(again - slope).max() < 1e-4 * abs(slope).max())


def newton(function: Function, x: Array) -> tuple[Array, int]:
    """Return a root near `x`, to rounding, and the sign of the Jacobian's determinant there.

    A step is halved until it shrinks the next correction, a test that is blind to the units of the
    residual.
    """
    value = function(x)
    if not np.isfinite(value).all():
        raise ValueError("The residual function is not finite at the last solution, or the guess.")
    reach, function = abs(x).max(), on_trial(function)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            try:
                inverse, sign = inverse_of(difference_jacobian(function, x))
            except np.linalg.LinAlgError:
                break
            step, length = inverse @ value, 1.0
            size = abs(step).max()
            if size <= 1e-15 * abs(x).max():
                return x, sign
            while length > _SHORTEST_STEP:
                trial = function(x - length * step)
                if abs(inverse @ trial).max() < (1.0 - 0.25 * length) * size:
                    break
                if size <= _NOISE * max(abs(x).max(), 1e-6 * reach):
                    return x, sign
                length *= 0.5
            else:
                break
            x, value = x - length * step, trial
            reach = max(reach, size)
    raise SingularEquationError(
        "No root was found near the last solution or the guess. The root may have vanished, or "
        "the Jacobian may be singular there."
    )
