"""What the equations of the form ``L(X) = right side`` have in common."""

from collections.abc import Callable

import numpy as np

from neurodyn._checks import Array
from neurodyn.equations import Operator, solve_stack
from neurodyn.tracking._loop.equation import Equation, Residual
from neurodyn.tracking._loop.kronecker import dense_order
from neurodyn.tracking._loop.linearization import TwoSidedMap
from neurodyn.tracking._loop.renewal import schur_cost


def two_sided_equation(
    kernels: Residual,
    shape: tuple[int, int],
    operator: Callable[..., Operator],
    n_coefficients: int,
    *,
    mirrored: bool = False,
) -> Equation:
    """Describe ``L(X) = C``, or ``L(X) + Q = 0`` if `mirrored`, with ``L = operator(...)``."""

    def linearize(X: Array, *sample: Array) -> TwoSidedMap:
        return TwoSidedMap(operator(*sample[:-1]), mirrored=mirrored)

    def solve(*arrays: Array) -> Array:
        left, out = operator(*arrays[:-2]), arrays[-1]
        signs = np.empty(len(out), np.int8)
        solve_stack(left.negated() if mirrored else left, arrays[-2], out, signs)
        # Negating a map negates its determinant if its order is odd.
        return -signs if mirrored and shape[0] % 2 else signs

    cost = (schur_cost(shape[0]) + schur_cost(shape[1])) * (
        0.45 if mirrored else 0.3 * n_coefficients
    )
    order = dense_order(*shape)
    return Equation(
        kernels, shape, solve, 1.0 + cost, n_coefficients, order,
        linearize=linearize, is_linear=True, starts_from_zero=order > 0,
    )  # fmt: skip
