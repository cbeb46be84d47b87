"""The feedback gain of a linear model: by LQR, or by placing poles.

Both designs return no gain when the model admits none, as an estimate may for a while.
"""

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import Array
from neurodyn._native.jit import compiled, type_of
from neurodyn._state import Memory
from neurodyn.equations import Doubling, double, new_doubling

_WORST_CONDITION = 1e8
_CANDIDATES = 12


class Regulator:
    """The gain that minimises the sum of ``xᵀ Q x + uᵀ R u``."""

    def __init__(self, Q: Array, R: Array) -> None:
        self._Q, self.R = Q, R
        self._room = new_doubling(len(Q), float, continuous=False)
        self._solve = compiled(_solve_riccati, type_of(self._room))

    def gain(self, A: Array, B: Array, seed: int) -> Array | None:
        """Return K for ``u = -K x``."""
        room = self._room
        room.A[:], room.G[:], room.H[:] = A, B.dot(lapack.dposv(self.R, B.T)[1]), self._Q
        if not self._solve(room):
            return None
        BX = B.T.dot(room.H)
        _, K, failure = lapack.dposv(self.R + BX.dot(B), BX.dot(A))
        return None if failure else K

    def memory(self) -> Memory:
        """Return views of the state."""
        return {"R": self.R}


def _solve_riccati(room: Doubling) -> bool:
    return double(room, True, 1e-5)


class PolePlacement:
    """The gain that gives ``A - B K`` the eigenvalues of F.

    If ``(A - B H) X - X F = B G``, then ``K = H + G X⁻¹`` does, for almost any G and H. H keeps the
    equation regular when the plant already has a wanted pole. Both are drawn at random, several
    times, for the smallest gain, and drawn again if that gain doubles.
    """

    def __init__(self, poles: Array, n_inputs: int) -> None:
        self._F = _matrix_with(poles, n_inputs)
        self._choice, self._size_when_chosen = np.zeros((2, n_inputs, len(poles))), np.zeros(1)

    def gain(self, A: Array, B: Array, seed: int) -> Array | None:
        """Return K for ``u = -K x``. States beyond the number of poles must drive no others."""
        n, gain = len(self._F), np.zeros(B.shape[::-1])
        A, B = A[:n, :n], B[:n]
        if not 0 < (size := np.linalg.norm(B)) < np.inf:
            return None
        K = self._place(A, B, *self._choice)
        if K is None or np.abs(K).max() > 2 * self._size_when_chosen.item():
            draws = np.random.default_rng(seed).standard_normal((_CANDIDATES, *self._choice.shape))
            draws[:, 1] *= 0.3 / size / np.sqrt(n)
            for choice in draws:
                if K is not None and len(K) == 1:  # with one input the gain is unique
                    break
                other = self._place(A, B, *choice)
                if other is not None and (K is None or np.abs(other).max() < np.abs(K).max()):
                    K, self._choice[:] = other, choice
            if K is None:
                return None
            self._size_when_chosen[:] = np.abs(K).max()
        gain[:, :n] = K
        return gain

    def _place(self, A: Array, B: Array, G: Array, H: Array) -> Array | None:
        # F is triangular already, so one Schur form does, in a fifth of the time of SciPy's solver.
        T, _, _, _, U, _, failure = lapack.dgees(lambda *_: None, A - B.dot(H))
        Y, scale, _ = lapack.dtrsyl(T, self._F, U.T.dot(B.dot(G)), isgn=-1)
        X = U.dot(Y)
        _, _, inverse, is_singular = lapack.dgesv(X, np.eye(len(X)))
        # Skeel's condition number, which does not depend on the units of the state.
        if failure or is_singular or not abs(inverse).dot(abs(X)).max() < _WORST_CONDITION:
            return None
        return H + scale * G.dot(inverse)

    def memory(self) -> Memory:
        """Return views of the state."""
        return {"choice": self._choice, "size_when_chosen": self._size_when_chosen}


def _matrix_with(poles: Array, n_inputs: int) -> Array:
    """Return a real Schur form with these eigenvalues, in one chain of blocks for each input.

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
