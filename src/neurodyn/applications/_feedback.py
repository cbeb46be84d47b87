"""From a moving linear model to the input: a tracked gain, the set point, dither and limits.

Both designs return no gain when the model admits none, as an estimate may for a while.
"""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.inverse import inverse_of
from neurodyn._linalg.matrices import add_identity, add_product, assign, divide_right, norm, product
from neurodyn._native.fortran import fortran
from neurodyn._native.vectors import add_scaled, dot
from neurodyn._state import Memory
from neurodyn.errors import AccuracyWarning
from neurodyn.tracking import DiscreteRiccatiTracker, SylvesterTracker

# An estimate is never good to more digits than this.
_TOLERANCE = 1e-6
_WORST_CONDITION = 1e8
_CANDIDATES = 12
_FAILURES = (np.linalg.LinAlgError, OverflowError)

# The model is trusted only for inputs near those that it has seen. An estimate that is nearly
# uncontrollable asks for huge ones, and this gives it the time to be corrected.
_GROWTH, _FADING = 1.5, 0.99
_MOST_DITHER = 0.3  # of the largest recent input

_gelss = fortran("gelss")


class Regulator:
    """The gain that minimises the sum of ``xᵀ Q x + uᵀ R u``."""

    def __init__(self, Q: Array, R: Array) -> None:
        self.Q, self.R = Q, R
        self.tracker = DiscreteRiccatiTracker(tol=_TOLERANCE)

    def gain(self, sample: int, A: Array, B: Array) -> Array | None:
        """Return K for ``u = -K x``."""
        try:
            # A jumping estimate may reverse the gain, which is right for it all the same.
            with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
                self.tracker.step(float(sample), A, B, self.Q, self.R)
        except _FAILURES:
            return None
        return self.tracker.feedback_gain


class PolePlacement:
    """The gain that gives ``A - B K`` the eigenvalues of F.

    If ``(A - B H) X - X F = B G``, then ``K = H + G X⁻¹`` does, for almost any G and H. H keeps the
    equation regular when the plant already has a wanted pole. Both are drawn at random, several
    times, for the smallest gain, and drawn again if that gain doubles.
    """

    def __init__(self, poles: Array, n_inputs: int) -> None:
        self._minus_F = -_matrix_with(poles, n_inputs)
        self.tracker = SylvesterTracker(tol=_TOLERANCE)
        self._G, self._H = self._choice = np.zeros((2, n_inputs, len(poles)))
        self._size_when_chosen = np.zeros(1)

    def gain(self, sample: int, A: Array, B: Array) -> Array | None:
        """Return K for ``u = -K x``."""
        K = self._place(self.tracker, sample, A, B, self._choice)
        if K is not None and np.abs(K).max() <= 2 * self._size_when_chosen.item():
            return K
        if not B.any():
            return None
        draws = np.random.default_rng(sample).standard_normal((_CANDIDATES, *self._choice.shape))
        draws[:, 1] *= 0.3 / np.linalg.norm(B) / np.sqrt(len(A))
        spare_tracker = SylvesterTracker(tol=_TOLERANCE)
        # With one input the gain is unique, so the first draw that works will do.
        for number, choice in enumerate(draws):
            if K is not None and B.shape[1] == 1:
                break
            other = self._place(spare_tracker, number, A, B, choice)
            if other is not None and (K is None or np.abs(other).max() < np.abs(K).max()):
                K, self._choice[:] = other, choice
        self._size_when_chosen[:] = 0.0 if K is None else np.abs(K).max()
        return K

    def _place(self, tracker: Any, sample: int, A: Array, B: Array, choice: Array) -> Array | None:
        G, H = choice
        try:
            # A jumping estimate comes near singularities harmlessly; the gain is judged below.
            with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
                X = tracker.step(float(sample), A - B.dot(H), self._minus_F, B.dot(G))
            inverse = inverse_of(X)[0]
        except _FAILURES:
            return None
        # Skeel's condition number, which does not depend on the units of the state.
        regular = abs(inverse).dot(abs(X)).max() < _WORST_CONDITION
        return H + G.dot(inverse) if regular else None

    def memory(self) -> Memory:
        """Return views of the state, other than the tracker's."""
        return {"G": self._G, "H": self._H, "size_when_chosen": self._size_when_chosen}


def _matrix_with(poles: Array, n_inputs: int) -> Array:
    """Return a real matrix with these eigenvalues, in one chain of blocks for each input.

    Within a chain the poles may repeat or cluster, and X stays well conditioned.
    """
    F, row, ends = np.zeros((len(poles), len(poles))), 0, [-1] * n_inputs
    for number, pole in enumerate(np.sort_complex(poles[poles.imag >= 0])):
        if (end := ends[number % n_inputs]) >= 0:
            F[end, row] = 1 - abs(pole)
        F[row, row] = pole.real
        if pole.imag > 0:
            row += 1
            F[row, row], F[row - 1, row] = pole.real, abs(1 - pole)
            F[row, row - 1] = -(pole.imag**2) / abs(1 - pole)
        ends[number % n_inputs], row = row, row + 1
    return F


class InputLimits(NamedTuple):
    """What is known of each of the plant's inputs."""

    u_min: Array
    u_max: Array
    probe: Array  # the size of the test signal while there is no model
    peak: Array  # the largest recent size, and at least `probe`


def fill_set_point_map(A: Array, B: Array, K: Array, tracked: Array, M: Array) -> None:
    """Find M such that ``u = M [reference; -offset] - K x`` settles nearest to the reference."""
    (n, m), count = B.shape, len(tracked)
    steady, to_outputs = np.empty((n, n)), np.empty((count, n))
    assign(steady, A, -1.0)
    add_identity(steady, 1.0)
    add_product(steady, B, K, 1.0)
    to_outputs[:] = 0.0
    for i in range(count):
        to_outputs[i, tracked[i]] = 1.0
    integers = np.empty(n + 2, np.int32)
    divide_right(to_outputs, steady, integers)
    gains, side = np.empty((count, m)), max(count, m)
    product(gains, to_outputs, B)
    # Fortran sees the transposes, so each row of `inverse` ends as one of the pseudo-inverse.
    inverse, values, work = np.empty((m, side)), np.empty(side), np.empty(70 * side)
    inverse[:] = 0.0
    add_identity(inverse, 1.0)
    if norm(gains) < np.inf:
        _gelss(
            m, count, m, gains, m, inverse, side, values, 1e-10, integers, work, len(work),
            integers[1:],
        )  # fmt: skip
    M[:] = 0.0
    for i in range(m):
        for k in range(count):
            M[i, k] = inverse[i, k]
            add_scaled(M[i, count:], inverse[i, k], to_outputs[k], n)


def fill_set_point(M: Array, reference: Array, offset: Array, bias: Array, out: Array) -> None:
    """Apply the map, with the `bias` of the model's forecasts added to its offset."""
    count = len(reference)
    for i in range(len(out)):
        out[i] = dot(M[i], reference, count) - dot(M[i, count:], offset, len(offset))
        out[i] -= dot(M[i, count:], bias, len(bias))


def fill_input(
    point: Array,
    set_point: Array,
    K: Array,
    inputs: InputLimits,
    B: Array,
    error_power: Array,
    excitation: float,
    sample: int,
) -> None:
    """Put the input at the end of `point`: the feedback on its state, limited and dithered.

    Under feedback alone, the effects of state and input cannot be told apart. The dither moves the
    outputs by `excitation` times the errors. If that is infinite, there is no model to ask, and the
    dither is the probe.
    """
    n = K.shape[1]
    u = point[n:]
    for j in range(len(u)):
        u[j] = set_point[j] - dot(K[j], point, n)
        low, high, peak = inputs.u_min[j], inputs.u_max[j], inputs.peak[j]
        size = inputs.probe[j]
        if excitation < math.inf:
            size = max(size, _MOST_DITHER * peak) if excitation > 0 else 0.0
            for i in range(len(error_power)):
                effect = excitation * math.sqrt(2 * error_power[i] / len(u))
                if abs(B[i, j]) * size > effect:
                    size = effect / abs(B[i, j])
        value = min(max(min(max(u[j], -_GROWTH * peak), _GROWTH * peak), low), high)
        # A chirp this fast is as white as noise, and needs no state.
        value += size * math.sin((sample % 1_000_003 + 1) ** 2 * math.sqrt(2.5 + j))
        u[j] = min(max(value, low), high)
        fading = _FADING if excitation > 0 else 1.0
        inputs.peak[j] = max(fading * peak, abs(u[j]), inputs.probe[j])
