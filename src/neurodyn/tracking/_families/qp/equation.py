"""The kernels of the quadratic program with their memory, put together for the loop."""

import functools
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.symmetric import row_start
from neurodyn._native.borrow import borrow
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel
from neurodyn._native.lanes import reals, short_loop
from neurodyn._native.vectors import aligned_zeros, copy, padded_zeros
from neurodyn._state import Memory
from neurodyn.tracking._families.qp import basis, kkt
from neurodyn.tracking._families.qp.careful import CarefulSolver
from neurodyn.tracking._families.qp.convexity import Proof, check_convexity, new_proof
from neurodyn.tracking._families.qp.working_set import revise_working_set
from neurodyn.tracking._loop.driver import take_sample
from neurodyn.tracking._loop.equation import Equation, Sample
from neurodyn.tracking._loop.piecewise import Piecewise
from neurodyn.tracking._loop.schedule import inverse_cost


class Kernels(NamedTuple):
    """The state of the kernels, in the terms of `kkt`."""

    sides: Array
    inverse: Array  # of the matrix of the basis, as `_linalg.symmetric` keeps it
    scales: Array  # the units of the entries of z
    weights: Array
    largest_f: Array  # the norm up to which the weights hold
    basis: Array  # the places in z, in the order of the inverse
    order: Array
    bounds: Array  # from here on, scratch: the lower and the upper bounds of all constraints,
    values: Array  # and their values
    x: Array
    gradient: Array
    vectors: Array
    solution: Array
    proof: Proof

    def prepare(self, sample: Sample) -> tuple[float, bool]:
        """See `Residual`."""
        check_convexity(self.proof, sample[0])
        return kkt.gather_bounds(self, sample), False

    def residual(self, sample: Sample, X: Array, E: Array, hermitian: bool) -> bool:
        """See `Residual`."""
        return kkt.measure(self, sample, reals(X), reals(E)) and self.proof.holds[0]

    def derive(self, sample: Sample, X: Array, box: Array) -> bool:
        """Keep the bounds on x in two rows, and in two more those that have not moved."""
        for side in range(2):
            for j in range(box.shape[1]):
                short_loop()
                bound, none = self.bounds[side, j], np.inf if side else -np.inf
                box[side, j], box[2 + side, j] = bound, bound if bound == box[side, j] else none
        return False

    def factorize(self, sample: Sample, X: Array) -> bool:
        """See `Pieces`."""
        return basis.invert_basis(self, sample, reals(X))

    def correct(self, E: Array, error: Array) -> None:
        """See `Pieces`."""
        basis.solve_basis(self, reals(E), reals(error))

    def revise(self, sample: Sample, X: Array, error: Array, budget: float) -> int:
        """See `Pieces`."""
        return revise_working_set(self, sample, reals(X), reals(error), budget)


def qp_equation(n: int, m: int, is_convex: bool = False) -> Equation:
    """Return the equation for n variables and m rows. If H `is_convex`, that is not checked."""
    size, most = 2 * n + m + 1, n + min(n, m)
    memory = aligned_zeros(row_start(most) + 2 * size + most + 2)
    kept = _views(size, most, memory)
    kept["scales"][:] = 1.0
    kernels = Kernels(
        sides=np.zeros(n + m, np.int64),
        **kept,
        bounds=padded_zeros((2, n + m)),
        values=aligned_zeros(n + m),
        x=padded_zeros((n,)),
        gradient=padded_zeros((n,)),
        vectors=padded_zeros((6, size)),
        solution=aligned_zeros((size, 1)),
        proof=new_proof(n, is_convex),
    )
    views, check = functools.partial(_views, size, most), functools.partial(_check, n, most)
    order = (n + most) // 2
    return Equation(
        kernels, (size, 1), CarefulSolver(kernels, n, m), 20.0 + n * (n + m) * (0.006 + n * 2e-4),
        watched=0, dense_order=0,
        piecewise=Piecewise(kernels.sides, memory, kernels.weights, views, check, _step),
        residual_cost=0.15 + size * 0.003 + (n * (n + m) + order**2 / 2) * 1.6e-4,
        derivative_cost=0.5 + 0.5 * inverse_cost(order) + order**2 * 0.002,
    )  # fmt: skip


def _views(size: int, most: int, memory: Array) -> Memory:
    ends = np.cumsum([row_start(most), size, size, 1, most])
    inverse, scales, weights, largest_f, basis, order = np.split(memory, ends)
    return {
        "inverse": inverse,
        "scales": scales,
        "weights": weights.reshape(size, 1),
        "largest_f": largest_f,
        "basis": basis.view(np.int64),
        "order": order.view(np.int64),
    }


def _check(n: int, most: int, sides: Array, memory: Array) -> None:
    kept = _views(n + len(sides) + 1, most, memory)
    free, held = np.flatnonzero(sides[:n] == 0), 2 * n + np.flatnonzero(sides[n:])
    order = len(free) + len(held)
    is_listed = np.array_equal(np.sort(kept["basis"][:order]), np.r_[free, held])
    if not (is_listed and kept["order"] == order and len(held) <= len(free)):
        raise ValueError("The saved basis does not fit the saved working set.")


def _step(wrapped: Any, time: float, given: Any, x: Any) -> int:
    """Do `driver.step` for the user's matrices and vectors, and copy x out of z."""
    return _borrow_and_step(wrapped, time, given, x)


@kernel
def _borrow_and_step(wrapped: Any, time: float, given: Any, x: Any) -> int:
    qp = contents(wrapped).kernels
    H, A = borrow((given[0], given[2]), qp.solution)
    vectors = given[1], given[3], given[4], given[5], given[6], x
    f, lower, upper, x_min, x_max, out = borrow(vectors, qp.values)
    sample = (
        H, f.reshape(len(f), 1), A, lower.reshape(len(lower), 1), upper.reshape(len(upper), 1),
        x_min.reshape(len(x_min), 1), x_max.reshape(len(x_max), 1),
    )  # fmt: skip
    status = take_sample(wrapped, time, sample, qp.solution)
    copy(out, reals(qp.solution), len(out))
    return status
