"""The factorisations that users call, for many right sides and for error estimates."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from neurodyn.equations._arguments import as_single_matrices, check_shape, square_size
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._operator import Operator
from neurodyn.equations._solve import negated_lyapunov, negated_stein


def factor_sylvester(A: ArrayLike, B: ArrayLike) -> Factorization:
    """Factorise ``A X + X B = C`` once, for any C.

    Raises
    ------
    SingularEquationError
        If `A` and `-B` share an eigenvalue, to working precision.

    Examples
    --------
    >>> factors = factor_sylvester([[3.0]], [[1.0]])
    >>> factors.solve([[8.0]])
    array([[2.]])
    >>> factors.report([[8.0]]).separation
    4.0
    """
    a, b = as_single_matrices("AB", A, B, copy=True)
    square_size(a, "A")
    square_size(b, "B")
    return Factorization(Operator.sylvester(a, b))


def factor_lyapunov(A: ArrayLike, *, E: ArrayLike | None = None) -> Factorization:
    """Factorise ``A X Eᴴ + E X Aᴴ + Q = 0`` once, for any Q; `E` defaults to the identity.

    Examples
    --------
    >>> factor_lyapunov([[-1.0]]).solve([[6.0]])
    array([[3.]])
    """
    return _factor_square(negated_lyapunov, A, E)


def factor_stein(A: ArrayLike, *, E: ArrayLike | None = None) -> Factorization:
    """Factorise ``A X Aᴴ − E X Eᴴ + Q = 0`` once, for any Q; `E` defaults to the identity.

    Examples
    --------
    >>> factor_stein([[0.5]]).solve([[3.0]])
    array([[4.]])
    """
    return _factor_square(negated_stein, A, E)


def factor_generalized_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, D: ArrayLike
) -> Factorization:
    """Factorise ``A X B + C X D = R`` once, for any R.

    Examples
    --------
    >>> factor_generalized_sylvester([[2.0]], [[3.0]], [[1.0]], [[4.0]]).solve([[5.0]])
    array([[0.5]])
    """
    a, b, c, d = as_single_matrices("ABCD", A, B, C, D, copy=True)
    m, n = square_size(a, "A"), square_size(b, "B")
    check_shape(c, "C", m, m, "A")
    check_shape(d, "D", n, n, "B")
    return Factorization(Operator.generalized(a, b, c, d))


def _factor_square(
    build: Callable[..., Operator], A: ArrayLike, E: ArrayLike | None
) -> Factorization:
    a, *mass = as_single_matrices("AE", A, *([] if E is None else [E]), copy=True)
    n = square_size(a, "A")
    if mass:
        check_shape(mass[0], "E", n, n, "A")
    return Factorization(build(a, *mass))
