"""From a moving linear model to the input: a tracked gain, the set point, dither and limits.

Both designs return no gain when the model admits none, as an estimate may for a while.
"""

import contextlib
import copy
import functools
import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.inverse import inverse_of
from neurodyn._linalg.matrices import add_identity, add_product, assign, divide_right, norm, product
from neurodyn._native.fortran import fortran
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel
from neurodyn._native.vectors import add_scaled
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
GROWTH, _FADING = 0.5, 0.99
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
        """Return K for ``u = -K x``. States beyond the number of poles must drive no others."""
        n = len(self._minus_F)
        if len(A) == n:
            return self._gain(sample, A, B)
        K = self._gain(sample, A[:n, :n].copy(), B[:n])
        return None if K is None else np.pad(K, [(0, 0), (0, len(A) - n)])

    def _gain(self, sample: int, A: Array, B: Array) -> Array | None:
        K = self._place(self.tracker, sample, A, B, self._choice) if self._G.any() else None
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


def fill_set_point_map(
    A: Array, B: Array, K: Array, tracked: Array, M: Array, reach: Array
) -> None:
    """Find M such that ``u = M [reference; -offset] - K x`` settles nearest to the reference.

    `reach` becomes the projection on those errors of the outputs that the inputs can remove.
    """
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
    kept = np.empty((count, m))
    assign(kept, gains, 1.0)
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
    for i in range(count):
        for k in range(count):
            reach[i, k] = 0.0
            for j in range(m):
                reach[i, k] += kept[i, j] * inverse[j, k]


class Law(NamedTuple):
    """``u = M [reference; -offset] - K x`` within its bounds, as arrays."""

    K: Array
    M: Array
    entry: Array  # how an error of the forecast enters the state
    bias: Array
    error_power: Array
    u_min: Array
    u_max: Array
    u0: Array
    probe: Array
    peak: Array  # the largest recent distance from u0, and at least `probe`
    record: Array  # a ring of samples, with the inputs last
    ahead: Array  # scratch: the state, twice, and the whole offset


def fill_input(
    held: Any,
    A: Array,
    B: Array,
    offset: Array,
    state: Array,
    reference: Array,
    sample: int,
    delay: int,
    excitation: float,
    growth: float,
) -> bool:
    """Record this sample's input, and tell whether any of it is at a limit.

    The feedback acts on the state that is foreseen for the end of the dead time. Under feedback
    alone, the effects of state and input cannot be told apart, so dither moves the outputs by
    `excitation` times the errors. An input without limits may pass its peak by the share `growth`.
    """
    return _fill_input(held, A, B, offset, state, reference, sample, delay, excitation, growth)


@kernel
def _fill_input(
    held: Any,
    A: Array,
    B: Array,
    offset: Array,
    state: Array,
    reference: Array,
    sample: int,
    delay: int,
    excitation: float,
    growth: float,
) -> bool:
    law, (n, m), count, is_limited = contents(held), B.shape, len(reference), False
    p, x, record = len(law.bias), law.ahead, law.record
    for i in range(n):
        x[0, i], x[2, i] = state[i], offset[i]
        for k in range(p):
            x[2, i] += law.entry[i, k] * law.bias[k]
    for step in range(delay):
        row = (sample - delay + step) % len(record)
        for i in range(n):
            total = x[2, i]
            for k in range(n):
                total += A[i, k] * x[step % 2, k]
            for j in range(m):
                total += B[i, j] * record[row, p + j]
            x[1 - step % 2, i] = total
    for j in range(m):
        u, last = 0.0, record[(sample - 1) % len(record), p + j]
        for k in range(count):
            u += law.M[j, k] * reference[k]
        for k in range(n):
            u -= law.M[j, count + k] * x[2, k] + law.K[j, k] * x[delay % 2, k]
        low, high, peak = law.u_min[j], law.u_max[j], law.peak[j]
        reach = peak * (1 + (growth if high - low == math.inf else GROWTH))
        u = u if math.isfinite(u) else last
        is_limited |= not low < u < high or (high - low == math.inf and abs(u - law.u0[j]) > reach)
        u = min(max(u, law.u0[j] - reach), law.u0[j] + reach)
        size = max(law.probe[j], _MOST_DITHER * peak) if excitation > 0 else 0.0
        for i in range(p):
            effect = excitation * math.sqrt(2 * law.error_power[i] / m)
            if abs(B[i, j]) * size > effect:
                size = effect / abs(B[i, j])
        u = min(max(u, low), high)
        fading = _FADING if excitation > 0 else 1.0
        law.peak[j] = max(fading * peak, abs(u - law.u0[j]), law.probe[j])
        # A chirp this fast is as white as noise, and needs no state.
        u += size * math.sin((sample % 1_000_003 + 1) ** 2 * math.sqrt(2.5 + j))
        record[sample % len(record), p + j] = min(max(u, low), high)
    return is_limited


@functools.cache
def rehearse(places_poles: bool, n: int, m: int) -> None:
    """Design for a model that moves, jumps and fails, so that no later one waits for a compiler."""
    design = PolePlacement(np.zeros(n), m) if places_poles else Regulator(np.eye(n), np.eye(m))
    A, B = np.eye(n) / 2 + np.eye(n, k=-1) / 4, np.eye(n, m)
    for sample, (a, b) in enumerate([*[(1, 1)] * 3, (1.001, 1), (1.1, 1), (3, -1), (3, 0), (0, 0)]):
        design.gain(sample, a * A, b * B)
    copy.copy(design.tracker)
    # An equation that is nearly singular, or quite, takes the careful path.
    for gap in (1e-9, 1e-14, 0.0) if places_poles else ():
        with contextlib.suppress(*_FAILURES), warnings.catch_warnings(action="ignore"):
            M = np.random.default_rng(0).standard_normal((n, n))
            SylvesterTracker(tol=_TOLERANCE).step(0.0, M, gap * np.eye(n) - M.T, np.ones((n, n)))
