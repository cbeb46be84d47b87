"""Linear systems as four matrices: their responses, their forms, and their reduction."""

import math
import threading
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn import equations
from neurodyn._checks import Array
from neurodyn._memory import check_fits

# A pole that is nearer to the unit circle does not decay. Fits scatter an integrator's more widely.
MARGINAL, _SCATTERED = 1e-7, 1e-3
# Of the largest Hankel singular value: the most that a reduction may lose.
_MOST_LOSS = 0.04
# Poles that do not decay are told apart by their responses over about this many samples.
_HORIZON = 50
# Two threads in `catch_warnings` at once would leave one's filter in place for good.
_filtering_warnings = threading.Lock()


class LinearSystem(NamedTuple):
    """``x⁺ = A x + B u``, ``y = C x + D u``; or with ``ẋ``, from `in_continuous_time`."""

    A: Array
    B: Array
    C: Array
    D: Array

    @classmethod
    def sum_of(cls, systems: Sequence["LinearSystem"]) -> "LinearSystem":
        """Return the system whose output is the sum of theirs."""
        A, B, C, D = zip(*systems, strict=True)
        return cls(scipy.linalg.block_diag(*A), np.vstack(B), np.hstack(C), np.sum(D, axis=0))

    def between(self, before: Array, after: Array) -> "LinearSystem":
        """Return the system with these matrices on its inputs and on its outputs."""
        return LinearSystem(self.A, self.B @ before, after @ self.C, after @ self.D @ before)

    def at(self, points: Array) -> Array:
        """Return the transfer matrix at each value of z or s."""
        shifted = points[:, None, None] * np.eye(len(self.A)) - self.A
        return self.C @ np.linalg.solve(shifted, self.B[None]) + self.D

    def squared_gains(self, samples: float) -> Array:
        """Return each input's squared effect on each output, over about this many samples."""
        # The point is off the unit circle, so that no resonance or notch can stand out.
        return np.abs(self.at(np.exp([(0.5 + 1j) / samples]))[0]) ** 2

    def steps(self, count: int) -> Array:
        """Return the first samples of the response to a step of each input."""
        n, m = self.B.shape
        check_fits(16.0 * count * (n + m) * m, "This step response", "Ask for a shorter one.")
        leap, states = self._held(), np.eye(n + m)[None, :, n:]
        while len(states) < count:
            states, leap = np.vstack([states, leap @ states[: count - len(states)]]), leap @ leap
        return np.hstack([self.C, self.D]) @ states

    def gains(self) -> Array:
        """Return the steady gain of all but the integrators, then the factors of 1 / (z - 1)ᵏ."""
        if not (np.abs(np.linalg.eigvals(self.A) - 1) < MARGINAL).any():
            return self.at(np.ones(1))
        (A, B, C), rest = equations.split_modes(self.A, self.B, self.C, 1 - MARGINAL)
        chains = [C @ np.linalg.matrix_power(A - np.eye(len(A)), k) @ B for k in range(len(A))]
        return np.vstack([LinearSystem(*rest, self.D).at(np.ones(1)), chains])

    def delayed(self, delays: Array) -> "LinearSystem":
        """Return the system with states for each input's past, latest first, before its own."""
        (n, m), n_past = self.B.shape, int(delays.sum())
        check_fits(8 * (n_past + n) ** 2, "This linearisation", "Ask for continuous time.")
        # Rows for the next state and the output, and columns for the input and the state.
        whole = np.zeros((n_past + n + len(self.C), m + n_past + n))
        latest = np.arange(m)
        for row, channel in enumerate(np.nonzero(np.arange(delays.max())[:, None] < delays)[1]):
            whole[row, latest[channel]], latest[channel] = 1.0, m + row
        whole[n_past:, latest] = np.vstack([self.B, self.D])
        whole[n_past:, m + n_past :] = np.vstack([self.A, self.C])
        top, bottom = np.split(whole, [n_past + n])
        return LinearSystem(top[:, m:], top[:, :m], bottom[:, m:], bottom[:, :m])

    @property
    def has_instant_modes(self) -> bool:
        """Whether a pole is zero or real and negative, which no sampled continuous one has."""
        poles = np.linalg.eigvals(self.A)
        return bool(((poles.real < 1e-9) & (np.abs(poles.imag) < 1e-9)).any())

    def in_continuous_time(self, step: float) -> "LinearSystem":
        """Undo a zero-order hold, or use the bilinear map if there are instant modes."""
        A, B, C, D = self
        n = len(A)
        if self.has_instant_modes:
            inverse = np.linalg.inv(np.eye(n) + A)
            rates = 2 * inverse @ np.hstack([A - np.eye(n), B])
            C, D = 2 * C @ inverse, D - C @ inverse @ B
        else:
            # SciPy remarks on errors as small as 1e-13.
            with _filtering_warnings, warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                rates = scipy.linalg.logm(self._held()).real[:n]
        return LinearSystem(rates[:, :n] / step, rates[:, n:] / step, C, D)

    def held_back(self, times: Array) -> "LinearSystem":
        """Return the continuous system whose step responses are these, but later by `times`.

        This one's jump at the start then becomes a rise, if that is how it came about.
        """
        (n, m), B, D = self.B.shape, self.B.copy(), self.D.copy()
        rates = np.vstack([np.hstack([self.A, self.B]), np.zeros((m, n + m))])
        for column in np.flatnonzero(times):
            back = scipy.linalg.expm(-times[column] * rates)[:n]
            B[:, column] = back[:, :n] @ B[:, column]
            D[:, column] += self.C @ back[:, n + column]
        return LinearSystem(self.A, B, self.C, np.where(np.abs(D) > 1e-5 * np.abs(self.D), D, 0.0))

    def reduced(self, order: int | None, error: float) -> "LinearSystem":
        """Return at most `order` states, or the fewest that lose less than the fit's own `error`.

        The steady gain is kept. Inputs and outputs should be of unit size.
        """
        if order is not None and len(self.A) <= order:
            return self
        whole = equations.balanced_truncation(*self._with_merged_modes(), discrete=True)
        values = whole.hankel_singular_values
        loss = min(error / 2, _MOST_LOSS * values[np.isfinite(values)].max(initial=0.0))
        A, B, C, D = equations.balanced_truncation(
            *whole, order=order, tol=None if order else loss, discrete=True, match_gain=True
        )
        if not self.D.any():  # a feedthrough would make an algebraic loop, so C takes its share
            n = int(np.isinf(values).sum())
            steady = np.linalg.solve(np.eye(len(A) - n) - A[n:, n:], B[n:])
            extra = D @ np.linalg.pinv(steady)
            if np.allclose(extra @ steady, D, rtol=1e-9, atol=1e-12):
                C, D = C + np.pad(extra, [(0, 0), (n, 0)]), self.D
        return LinearSystem(A, B, C, D)

    def _with_merged_modes(self) -> "LinearSystem":
        """Return one copy of each integrating or unstable mode, of which each member has its own.

        Copies could not be controlled. They are truncated as if they decayed, with A scaled down.
        """
        radius = np.abs(np.linalg.eigvals(self.A)).max()
        if radius < 1 - MARGINAL:
            return self
        (A, B, C), rest = equations.split_modes(self.A, self.B, self.C, 1 - _SCATTERED)
        radius *= math.exp(1 / _HORIZON)
        values = equations.balanced_truncation(
            A / radius, B, C, discrete=True
        ).hankel_singular_values
        order = int((values > _SCATTERED * values[0]).sum())
        A, B, C, D = equations.balanced_truncation(A / radius, B, C, order=order, discrete=True)
        return self.sum_of([LinearSystem(radius * A, B, C, D), LinearSystem(*rest, self.D)])

    def _held(self) -> Array:
        """Return the state matrix with a constant input among the states."""
        n, m = self.B.shape
        return np.vstack([np.hstack([self.A, self.B]), np.eye(n + m)[n:]])
