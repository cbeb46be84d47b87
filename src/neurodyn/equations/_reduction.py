"""Balanced truncation: a linear model with fewer states, and a bound on what is lost."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from neurodyn._checks import EPSILON, Array, as_count, as_real
from neurodyn._linalg.balance import balancing, in_units
from neurodyn.equations._arguments import as_single_matrices, check_shape, square_size
from neurodyn.equations._gramians import reachability_factor

_Model = tuple[Array, Array, Array]

# Relative to the largest, a smaller Hankel singular value is rounding error.
_NEGLIGIBLE = 1e-12
# Relative to the largest pole, or to the unit circle.
_LEAST_DECAY = 1e-10


@dataclasses.dataclass(frozen=True, eq=False)
class ReducedModel:
    """A model from `balanced_truncation`. It unpacks as ``A, B, C, D``.

    Attributes
    ----------
    A, B, C, D : ndarray
        The modes that do not decay come first.
    hankel_singular_values : ndarray
        One for each state of the full model, in falling order; infinite for those modes.
    error_bound : float
        Twice the sum of the values that were dropped. At no frequency do the two models' responses
        differ by more, in the 2-norm.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    hankel_singular_values: Array
    error_bound: float

    def __iter__(self) -> Iterator[Array]:
        return iter((self.A, self.B, self.C, self.D))


def balanced_truncation(
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    D: ArrayLike | None = None,
    *,
    order: int | None = None,
    tol: float | None = None,
    discrete: bool = False,
    match_gain: bool = False,
) -> ReducedModel:
    """Reduce ``ẋ = A x + B u``, ``y = C x + D u`` by the square-root method, in O(n³).

    Unstable, integrating and undamped modes are split off and kept whole. With neither `order` nor
    `tol`, only the states that have no effect beyond rounding are dropped.

    Parameters
    ----------
    A, B, C, D : array_like
        Real matrices; `D` is zero by default.
    order : int, optional
        The most states to keep.
    tol : float, optional
        Keep the fewest states whose error bound is at most this.
    discrete : bool
        The model is ``x⁺ = A x + B u``.
    match_gain : bool
        Hold the dropped states at their equilibrium (singular perturbation). The steady gain is
        then exact in place of `D`, and the bound is the same.

    Examples
    --------
    >>> small = balanced_truncation([[-1, 0], [0, -100]], [[1], [1]], [[1, 1]], tol=0.02)
    >>> small.A.round(2), round(small.error_bound, 4)
    (array([[-1.04]]), 0.0096)
    """
    a, b, c, d = _checked(A, B, C, D)
    order = len(a) if order is None else as_count(order, "order", at_least=0)
    tol = 0.0 if tol is None else as_real(tol, "tol", at_least=0)
    lasting, decaying = split_modes(a, b, c, 1 - _LEAST_DECAY if discrete else None)
    if order < (n_lasting := len(lasting[0])):
        raise ValueError(f"order is {order}, but {n_lasting} modes do not decay and must be kept.")
    (a, b, c), values = _balanced(*decaying, discrete)
    bounds = 2 * np.append(np.cumsum(values[::-1])[::-1], 0.0)
    r = min(int((bounds > tol).sum()), order - n_lasting, len(a))
    kept = np.block([[a[:r, :r], b[:r]], [c[:, :r], d]])
    if match_gain:
        rates = a[r:, r:] - discrete * np.eye(len(a) - r)
        held = np.linalg.solve(rates, np.hstack([a[r:, :r], b[r:]]))
        kept -= np.vstack([a[:r, r:], c[:, r:]]) @ held
    return ReducedModel(
        scipy.linalg.block_diag(lasting[0], kept[:r, :r]),
        np.vstack([lasting[1], kept[:r, r:]]),
        np.hstack([lasting[2], kept[r:, :r]]),
        kept[r:, r:],
        np.append(np.full(n_lasting, np.inf), values),
        float(bounds[r]),
    )


def _checked(A: ArrayLike, B: ArrayLike, C: ArrayLike, D: ArrayLike | None) -> list[Array]:
    a, b, c, *given = as_single_matrices("ABCD", A, B, C, *([] if D is None else [D]))
    if a.dtype.kind == "c":
        raise ValueError("A, B, C and D must be real.")
    n, d = square_size(a, "A"), given[0] if given else np.zeros((len(c), b.shape[1]))
    check_shape(b, "B", n, b.shape[1], "A")
    check_shape(c, "C", len(c), n, "A")
    check_shape(d, "D", len(c), b.shape[1], "B and C")
    return [a, b, c, d]


def split_modes(A: Array, B: Array, C: Array, radius: float | None) -> tuple[_Model, _Model]:
    """Return two models whose sum is this one: with the poles beyond `radius`, and with the rest.

    With no radius, the first has the poles that do not decay in continuous time.
    """
    scales = balancing(A) if len(A) else np.ones(0)
    A, B, C = in_units(A, scales), B / scales[:, None], C * scales
    poles = np.linalg.eigvals(A)
    size = np.abs(poles).max(initial=0.0)
    # Rounding scatters a repeated pole on the boundary to both sides, but not far.
    scatter = 100 * EPSILON**0.5 * (size if radius is None else 1.0)
    beyond = poles.real + _LEAST_DECAY * size if radius is None else np.abs(poles) - radius
    if not len(lasting := poles[beyond >= 0]):
        return (A[:0, :0], B[:0], C[:, :0]), (A, B, C)
    T, Q, n = scipy.linalg.schur(
        A, sort=lambda real, imag: np.abs(lasting - complex(real, imag)).min() <= scatter
    )
    X = np.zeros((n, len(A) - n))
    if X.size:
        X, scale, _ = scipy.linalg.lapack.dtrsyl(T[:n, :n], T[n:, n:], -T[:n, n:], isgn=-1)
        X = X / scale
    B, C = Q.T @ B, C @ Q
    return (T[:n, :n], B[:n] - X @ B[n:], C[:, :n]), (T[n:, n:], B[n:], C[:, :n] @ X + C[:, n:])


def _balanced(A: Array, B: Array, C: Array, discrete: bool) -> tuple[_Model, Array]:
    """Return a minimal model whose two Gramians are equal and diagonal, and all Hankel values."""
    values = np.zeros(len(A))
    if not (B.any() and C.any()):
        return (A[:0, :0], B[:0], C[:, :0]), values
    a, b, c = A, B, C
    if discrete:  # the bilinear map keeps the Gramians
        inverse = np.linalg.inv(A + np.eye(len(A)))
        a, b, c = inverse @ (A - np.eye(len(A))), 2**0.5 * inverse @ B, 2**0.5 * C @ inverse
    P, Q = reachability_factor(a, b, None, EPSILON), reachability_factor(a.T, c.T, None, EPSILON)
    left, found, right = np.linalg.svd(Q.T @ P, full_matrices=False)
    values[: len(found)] = found
    roots = np.sqrt(found[found > _NEGLIGIBLE * values[0]])
    into, out_of = (Q @ left[:, : len(roots)] / roots).T, P @ right[: len(roots)].T / roots
    return (into @ A @ out_of, into @ B, C @ out_of), values
