"""Causal formulas that turn the network's velocity into the next X, and their stability."""

import dataclasses
import functools
import itertools
import math

import numpy as np

from neurodyn._checks import Array, as_finite


@dataclasses.dataclass(frozen=True)
class Scheme:
    """The formula ``X[k+1] = sum(a[j] X[k-j]) + step * sum(b[j] velocity[k-j])``.

    A formula that does not converge, or is stable at no gain, is refused.

    Examples
    --------
    >>> scheme = Scheme(a=(3 / 2, -1, 1 / 2), b=(1,))
    >>> scheme.order, round(scheme.stability_limit, 6)
    (2, 1.0)
    """

    a: tuple[float, ...]
    b: tuple[float, ...]

    def __post_init__(self) -> None:
        for name in "ab":
            weights = as_finite(getattr(self, name), name, real=True)
            if weights.ndim != 1 or not 1 <= len(weights) <= 16:
                raise ValueError(f"{name} must be a sequence of 1 to 16 weights.")
            object.__setattr__(self, name, tuple(weights.tolist()))
        if self.order < 1:
            raise ValueError(f"{self} is not consistent: it cannot follow a straight line.")
        if not self.is_stable(1e-6):
            raise ValueError(f"{self} is unstable however small the step is.")

    @property
    def order(self) -> int:
        """The power of the step to which the error is proportional, at a fixed gain."""
        for degree in itertools.count():
            past = sum(weight * (-j) ** degree for j, weight in enumerate(self.a))
            slopes = sum(weight * (-j) ** max(degree - 1, 0) for j, weight in enumerate(self.b))
            if not math.isclose(past + degree * slopes, 1, abs_tol=1e-9):
                break
        return degree - 1

    @functools.cached_property
    def stability_limit(self) -> float:
        """The value of ``gain * step`` at which the linear law becomes unstable."""
        low = 1e-6
        while self.is_stable(high := 1.2 * low):
            low = high
        while high - low > 1e-12 * high:
            middle = (low + high) / 2
            low, high = (middle, high) if self.is_stable(middle) else (low, middle)
        return low

    def is_stable(self, h: float, h1: float = 0.0, h2: float = 0.0) -> bool:
        """Say whether the linear law decays, with these gains on E, ∫E and ∫∫E.

        They are in units of the step: ``gain * step``, ``k1 * step**2`` and ``k2 * step**3``.
        """
        if not math.isfinite(h):
            return False
        # In w = z - 1, because the slow roots of a short step crowd around z = 1.
        w, depth = np.polynomial.Polynomial([0.0, 1.0]), max(len(self.a), len(self.b))
        past, slopes = (
            sum(weight * (w + 1) ** (depth - 1 - j) for j, weight in enumerate(weights))
            for weights in (self.a, self.b)
        )
        drift = (w + 1) ** depth - past
        drift.coef[0] = 0.0  # exactly so for a consistent formula
        gains = np.trim_zeros(np.array([h, h1, h2]), "b")
        feedback = np.polynomial.Polynomial(gains[::-1])
        roots = np.roots((drift * w ** (len(gains) - 1) + slopes * feedback).coef[::-1])
        return bool(np.all(2 * roots.real + np.abs(roots) ** 2 < 0))


SCHEMES = {
    "euler": Scheme((1,), (1,)),
    "taylor_zhang": Scheme((3 / 2, -1, 1 / 2), (1,)),
    "zead5": Scheme((-1 / 8, 3 / 4, 5 / 8, -1 / 4), (9 / 4,)),
    "zead6": Scheme((5 / 24, 1 / 2, 1 / 4, 1 / 6, -1 / 8), (2,)),
    "ab2": Scheme((1,), (3 / 2, -1 / 2)),
    "ab3": Scheme((1,), (23 / 12, -16 / 12, 5 / 12)),
    "ab4": Scheme((1,), (55 / 24, -59 / 24, 37 / 24, -9 / 24)),
}


def backward_differences(stack: Array, step: float, order: int) -> Array:
    """Estimate the derivative of evenly spaced samples from the past alone.

    The first samples, which have little past, get the highest order that it allows.
    """
    rates, differences = np.zeros_like(stack), stack
    for level in range(1, order + 1):
        differences = np.diff(differences, axis=0)
        rates[level:] += differences / (level * step)
    return rates
