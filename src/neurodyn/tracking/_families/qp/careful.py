"""The careful solver of one quadratic program: DAQP, on a scaled copy, with its answer measured.

DAQP's tolerances are absolute, and it solves a semidefinite problem only approximately. So an
answer is refined on its working set where it needs that, and another scaling is tried if it fails.
"""

import math
from typing import Any, NamedTuple

import daqp
import numpy as np
import scipy.linalg

from neurodyn._checks import Array, check_finite
from neurodyn._linalg.matrices import norm, reciprocal
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, kernel, type_of, types
from neurodyn._native.lanes import reals, short_loop
from neurodyn.errors import (
    FLAGGED_ERROR,
    InfeasibleError,
    NonConvexError,
    UnboundedError,
    UnsolvableError,
    warn_caller,
)
from neurodyn.tracking._families.qp import kkt
from neurodyn.tracking._families.qp.convexity import without_rounding
from neurodyn.tracking._loop.equation import Sample

_EXACT, _USELESS = 1e-13, 1e-4  # relative errors in the KKT conditions
_HAS_BOUNDS, _HAS_MOVED, _FAULTY = 1, 2, 4  # what scaling finds: of x, of H or A, of anything
_DEFINITE = {"primal_tol": 1e-12, "eps_prox": 0.0, "eq_reduction": daqp.EQ_REDUCTION_OFF}
# Whether all variables share one unit, whether the bounds set the size of x, and DAQP's settings.
_ATTEMPTS: list[tuple[bool, bool, dict[str, float]]] = [
    (False, False, {"primal_tol": 1e-12}),
    (False, True, {"primal_tol": 1e-11, "eps_prox": 1e-4}),
    (False, False, _DEFINITE | {"zero_tol": 1e-15, "sing_tol": 1e-15}),
    (True, False, {"primal_tol": 1e-12}),
    (True, True, {"primal_tol": 1e-11, "eps_prox": 1e-4}),
    (False, False, {"primal_tol": 1e-9}),
    (False, True, {"primal_tol": 1e-9, "eps_prox": 1.0}),
]
_INFEASIBLE, _NON_CONVEX, _OVERDETERMINED = -1, -5, -6  # DAQP's exit flags


class _Scaled(NamedTuple):
    """A problem in the units of `kkt`, divided by its `size`, with the bounds on x first."""

    qp: Any
    H: Array
    f: Array
    A: Array
    upper: Array
    lower: Array
    size: Array
    residual: Array


class CarefulSolver:
    """The `Equation.solve` of a quadratic program. It sets the kernels' working set and scales."""

    def __init__(self, kernels: Any, n: int, m: int) -> None:
        shapes = (n, n), (n,), (m, n), (n + m,), (n + m,), (1,), (2 * n + m + 1,)
        self._scaled = scaled = _Scaled(kernels, *(np.zeros(shape) for shape in shapes))
        self._handle = handle(scaled)
        self._model: Any = None  # with the factors of the scaled H and A
        self._found = 0
        # DAQP takes bounds on x as those beyond the rows of A, and is quicker without them.
        self._problems = (*scaled[1:4], scaled.upper[n:], scaled.lower[n:]), scaled[1:6]
        matrix, vector = array_type(float, 2), array_type(float, 1)
        given = type_of(self._handle), types.UniTuple(matrix, 7)
        self._scale = compiled(_scale, *given, types.boolean)
        self._adopt = compiled(_adopt, *given, vector, vector, matrix)

    def __call__(self, *stacks: Array) -> list[int]:
        """Solve the one sample in these stacks, which the loop has prepared, into the last."""
        sample, Z = tuple([stack[0] for stack in stacks[:-1]]), stacks[-1][0]
        model, self._model = self._model, None  # it is kept only if all goes well
        if not self._scaled.qp.proof.holds[0] and all(np.isfinite(a).all() for a in sample[:2]):
            sample = *without_rounding(*sample[:2]), *sample[2:]
        if (found := self._scale(self._handle, sample, False)) == _FAULTY:
            raise _fault_of(sample)
        H, f, A, upper, lower = problem = self._problems[found & _HAS_BOUNDS]
        # The bits must not depend on earlier samples. So there is no warm start, and f and the
        # bounds always go in after the matrices, even with a new model.
        if model is None or (found ^ self._found) & _HAS_BOUNDS:
            model = daqp.Model()
            model.settings = _DEFINITE
            flag = model.setup(*problem)[0]
        else:
            flag = model.update(H, None, A if len(A) else None) if found & _HAS_MOVED else 0
        if flag >= 0:
            bounds = (upper, lower, np.zeros(len(upper), np.intc)) if len(upper) else ()
            flag = model.update(None, f, None, *bounds)
        if flag >= 0:
            x, _, flag, info = model.solve()
        if flag > 0 and self._adopt(self._handle, sample, x, info["lam"], Z) <= _EXACT:
            self._model, self._found = model, found
        else:
            self._try_harder(sample, problem, Z)
        return [0]

    def _try_harder(self, sample: Sample, problem: Sample, Z: Array) -> None:
        flags, answers = [], []
        for is_uniform, is_nearly_linear, settings in _ATTEMPTS:
            self._scale(self._handle, sample, is_uniform)
            solve: Any = _solve_nearly_linear if is_nearly_linear else _solve
            flag, *answer = solve(*problem, **settings)
            flags.append(flag)
            if flag > 0:
                answers.append((self._adopt(self._handle, sample, *answer, Z), is_uniform, answer))
                refined = list(self._refined(*answer))
                if (error := self._adopt(self._handle, sample, *refined, Z)) <= _EXACT:
                    return
                answers.append((error, is_uniform, refined))
        error, is_uniform, answer = min(answers, key=lambda a: a[0], default=(np.inf, False, []))
        if error > (FLAGGED_ERROR if min(flags) < 0 else _USELESS):
            self._scale(self._handle, sample, False)
            raise _refusal(flags, *problem)
        if error > FLAGGED_ERROR:
            warn_caller(f"The problem is so ill-conditioned that x is off by {error:.0e} or more.")
        self._scale(self._handle, sample, is_uniform)
        self._adopt(self._handle, sample, *answer, Z)

    def _refined(self, x: Array, multipliers: Array) -> tuple[Array, Array]:
        """Return the nearest point that solves the KKT equations of this working set."""
        qp, H, f, A, upper, lower = self._scaled[:6]
        n, held = len(x), np.flatnonzero(qp.sides)
        rows, bounds = np.vstack([np.eye(n), A])[held], np.where(qp.sides > 0, upper, lower)[held]
        matrix = np.block([[H, rows.T], [rows, np.zeros((len(held),) * 2)]])
        z, side = np.r_[x, multipliers[held - len(upper)]], np.r_[-f, bounds]
        if not np.isfinite(z).all():
            return x, multipliers
        values, vectors = scipy.linalg.eigh(matrix, check_finite=False)
        kept = abs(values) > 1e-14 * abs(values).max()
        for _ in range(3):
            z += vectors[:, kept] @ ((side - matrix @ z) @ vectors[:, kept] / values[kept])
        # A multiplier that changes its sign is wrong or negligible, which the measurement tells.
        is_wrong = (z[n:] * qp.sides[held] < 0) & (lower < upper)[held]
        multipliers = np.zeros(len(upper))
        multipliers[held] = np.where(is_wrong, 0.0, z[n:])
        return z[:n].copy(), multipliers


def _solve(*problem: Array, **settings: float) -> tuple[int, Array, Array]:
    x, _, flag, info = daqp.solve(*problem, **settings)
    return flag, x, info["lam"]


def _solve_nearly_linear(
    H: Array, f: Array, A: Array, upper: Array, lower: Array, **settings: float
) -> tuple[int, Array, Array]:
    """Solve in units in which the bounds are about 1, as is the gradient of the cost there."""
    sizes = abs(np.r_[upper, lower])
    sizes = sizes[(sizes > 0) & (sizes <= 1)]
    size = np.median(sizes) if sizes.size else 1.0
    slope = max(abs(f).max(), size * abs(H).max()) or 1.0
    flag, x, multipliers = _solve(
        H * (size / slope), f / slope, A, upper / size, lower / size, **settings
    )
    return (flag, x * size, multipliers * slope) if flag > 0 else (flag, x, multipliers)


def _fault_of(sample: Sample) -> Exception:
    """Return the error for a sample that could not even be scaled."""
    H, f, A, *bounds = sample
    for name, array in ("H", H), ("f", f[:, 0]), ("A", A):
        check_finite(array, name)
    pairs = ("lower", "upper"), ("x_min", "x_max")
    for names, low, high in zip(pairs, bounds[::2], bounds[1::2], strict=True):
        for i in np.flatnonzero(~(low <= high) | (low == np.inf) | (high == -np.inf)):
            return InfeasibleError(
                f"The problem is infeasible: {names[0]}[{i}] = {low[i, 0]} and "
                f"{names[1]}[{i}] = {high[i, 0]} leave no room."
            )
    return OverflowError("The coefficients are too far apart in size for float64; rescale them.")


def _refusal(
    flags: list[int], H: Array, f: Array, A: Array, upper: Array, lower: Array
) -> Exception:
    """Return the error for these exit flags of DAQP, none of which came with a good answer."""
    if flags[0] == _NON_CONVEX:
        return NonConvexError("The problem is not convex: H must be positive semidefinite.")
    n = A.shape[1]  # an ill-conditioned H can make DAQP miss a feasible point, so ask without it
    nearest = _solve_nearly_linear(np.eye(n), np.zeros(n), A, upper, lower, primal_tol=1e-12)
    if nearest[0] in (_INFEASIBLE, _OVERDETERMINED):
        return InfeasibleError("The problem is infeasible: no x meets all the constraints.")
    flat = scipy.linalg.null_space(H, 1e-12)
    rows = np.vstack([np.eye(n), A])[n + len(A) - len(upper) :] @ flat
    cone = (np.where(np.isfinite(bound), 0.0, bound) for bound in (upper, lower))
    slope = f @ flat / (abs(f).max() or 1.0)
    ray = _solve(np.eye(len(slope)), slope, rows, *cone, primal_tol=1e-12) if flat.size else None
    if ray and ray[0] > 0 and abs(ray[1]).max() > 1e-9:
        return UnboundedError(
            "The problem is unbounded: the cost falls without end in a direction in which H is "
            "singular. Add a bound there, or a small multiple of the identity to H."
        )
    return UnsolvableError(
        f"The problem is too ill-conditioned to solve (DAQP's exit flag is {flags[0]}). Add a "
        "small multiple of the identity to H, or drop constraints that nearly repeat others."
    )


def _scale(wrapped: Any, sample: Sample, is_uniform: bool) -> int:
    """Fill the scaled problem, and return the flags of what was found."""
    return _fill(wrapped, sample, is_uniform)


def _adopt(wrapped: Any, sample: Sample, x: Array, multipliers: Array, Z: Array) -> float:
    """Fill Z and the working set from a scaled answer, and return its relative KKT error."""
    return _unscale(wrapped, sample, x, multipliers, reals(Z))


@kernel
def _fill(wrapped: Any, sample: Sample, is_uniform: bool) -> int:
    scaled = contents(wrapped)
    qp, H, f, A, n = scaled.qp, sample[0], sample[1], sample[2], len(sample[0])
    kkt.find_scales(qp, sample, is_uniform)
    size, scales, has_bounds = kkt.gather_bounds(qp, sample), qp.scales, False
    unit, moves = reciprocal(size), 0
    scaled.size[0] = 1.0 / unit
    for i in range(np.uint64(n)):
        scaled.f[i] = f[i, 0] * scales[i] * unit
        has_bounds |= qp.bounds[0, i] > -np.inf or qp.bounds[1, i] < np.inf
        for j in range(i + np.uint64(1)):
            short_loop()
            entry = 0.5 * (H[i, j] + H[j, i]) * scales[i] * scales[j]
            moves += entry != scaled.H[i, j]
            scaled.H[i, j] = scaled.H[j, i] = entry
    for i in range(len(A)):
        row, source, scale = scaled.A[i], A[i], scales[2 * n + i]
        for j in range(np.uint64(n)):
            entry = source[j] * scales[j] * scale
            moves += entry != row[j]
            row[j] = entry
    for i in range(len(qp.sides)):
        short_loop()
        scaled.lower[i] = qp.bounds[0, i] * scales[n + i] * unit
        scaled.upper[i] = qp.bounds[1, i] * scales[n + i] * unit
    is_sound = math.isfinite(size + norm(scaled.H) + norm(scaled.A))
    return _HAS_BOUNDS * has_bounds + _HAS_MOVED * (moves > 0) if is_sound else _FAULTY


@kernel
def _unscale(wrapped: Any, sample: Sample, x: Array, multipliers: Array, z: Array) -> float:
    scaled = contents(wrapped)
    qp, n, size = scaled.qp, len(x), scaled.size[0]
    missing = len(qp.sides) - len(multipliers)
    for j in range(n):
        short_loop()
        z[j] = x[j] * qp.scales[j] * size
    terms = norm(scaled.f) + norm(scaled.H) * norm(x) / math.sqrt(n)
    for i in range(len(qp.sides)):
        short_loop()
        multiplier = multipliers[i - missing] if i >= missing and terms > 0.0 else 0.0
        qp.sides[i] = 1 if multiplier > 0.0 else -1 if multiplier < 0.0 else 0
        z[n + i] = multiplier * qp.scales[n + i] * size
    kkt.measure(qp, sample, z, scaled.residual)
    for j in range(n):
        short_loop()
        if qp.sides[j] * z[n + j] < 0.0 and qp.bounds[0, j] < qp.bounds[1, j]:
            scaled.residual[j], qp.sides[j] = z[n + j] * qp.scales[j], 0
    terms += norm(multipliers)
    error, least = norm(scaled.residual[:n]) * reciprocal(size * terms), kkt.least_size(qp, n, size)
    for i in range(len(qp.sides)):
        gap = abs(qp.values[i] - kkt.held_bound(qp, i)) if qp.sides[i] else kkt.excess_of(qp, i)
        if gap > max(error * least / qp.scales[n + i], 0.1 * _EXACT * abs(qp.values[i])):
            reach = kkt.reach_of(qp, sample[2], z, i)
            error = max(error, gap / max(reach, least / qp.scales[n + i]))
    return error if norm(z) + error < np.inf else np.inf
