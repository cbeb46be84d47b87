"""Feedback gains for a moving linear model, each from one tracked equation.

Both designs return None when the model admits no gain, as an estimate may for a while.
"""

import warnings
from typing import Any

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import Array, as_finite, as_real
from neurodyn._linalg.inverse import inverse_of
from neurodyn.errors import AccuracyWarning
from neurodyn.tracking import DiscreteRiccatiTracker, SylvesterTracker

# An estimate is never good to more digits than this.
_TOLERANCE = 1e-6
_WORST_CONDITION = 1e8
_CANDIDATES = 12
_FAILURES = (np.linalg.LinAlgError, OverflowError)


class Regulator:
    """The gain that minimises the sum of ``xᵀ Q x + uᵀ R u``."""

    def __init__(self, Q: Array, R: Array) -> None:
        self.Q, self.R = Q, R
        self._tracker = DiscreteRiccatiTracker(tol=_TOLERANCE)

    def gain(self, sample: int, A: Array, B: Array) -> Array | None:
        """Return K for ``u = -K x``."""
        try:
            BX = B.T.dot(self._tracker.step(float(sample), A, B, self.Q, self.R))
        except _FAILURES:
            return None
        # A stabilising X makes this matrix positive definite. C order keeps resumed sums the same.
        return np.ascontiguousarray(lapack.dgesv(self.R + BX.dot(B), BX.dot(A))[2])

    def memory(self) -> dict[str, Any]:
        """Return what `restore` needs."""
        return {"tracker": self._tracker}

    def restore(self, memory: dict[str, Any]) -> None:
        """Go on from `memory`."""
        self._tracker = _checked_tracker(memory["tracker"], DiscreteRiccatiTracker)


class PolePlacement:
    """The gain that gives ``A - B K`` the eigenvalues of F.

    If ``(A - B H) X - X F = B G``, then ``K = H + G X⁻¹`` does, for almost any G and H. H keeps the
    equation regular when the plant already has a wanted pole. Both are drawn at random, several
    times, for the smallest gain, and drawn again if that gain doubles.
    """

    def __init__(self, poles: Array, n_inputs: int) -> None:
        self._minus_F = -_matrix_with(poles, n_inputs)
        self._tracker = SylvesterTracker(tol=_TOLERANCE)
        self._choice = np.zeros((2, n_inputs, len(poles)))
        self._size_when_chosen = 0.0

    def gain(self, sample: int, A: Array, B: Array) -> Array | None:
        """Return K for ``u = -K x``."""
        K = self._place(self._tracker, sample, A, B, self._choice)
        if K is not None and np.abs(K).max() <= 2 * self._size_when_chosen:
            return K
        if not B.any():
            return None
        draws = np.random.default_rng(sample).standard_normal((_CANDIDATES, *self._choice.shape))
        draws[:, 1] *= 0.3 / np.linalg.norm(B) / np.sqrt(len(A))
        trials = SylvesterTracker(tol=_TOLERANCE)
        # With one input the gain is unique, so the first draw that works will do.
        for number, choice in enumerate(draws):
            if K is not None and B.shape[1] == 1:
                break
            other = self._place(trials, number, A, B, choice)
            if other is not None and (K is None or np.abs(other).max() < np.abs(K).max()):
                K, self._choice = other, choice
        self._size_when_chosen = 0.0 if K is None else float(np.abs(K).max())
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

    def memory(self) -> dict[str, Any]:
        """Return what `restore` needs."""
        return {"tracker": self._tracker, "choice": self._choice, "size": self._size_when_chosen}

    def restore(self, memory: dict[str, Any]) -> None:
        """Go on from `memory`."""
        self._tracker = _checked_tracker(memory["tracker"], SylvesterTracker)
        self._choice = as_finite(memory["choice"], "choice", real=True).reshape(self._choice.shape)
        self._size_when_chosen = as_real(memory["size"], "size")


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


def _checked_tracker(tracker: object, kind: type) -> Any:
    if not isinstance(tracker, kind):
        raise TypeError(f"tracker must be a {kind.__name__}.")
    return tracker
