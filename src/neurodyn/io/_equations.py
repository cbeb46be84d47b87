"""A static matrix equation from files: which kind it is, and what solves it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn import equations
from neurodyn._checks import Array, as_choice, as_numbers
from neurodyn._linalg.blas import adjoint, binary_exponent, frobenius, times_power_of_two
from neurodyn.io._tables.matrices import pick, read_matrices, read_matrix

_KIND_BY_COUNT = {2: "lyapunov", 3: "sylvester", 4: "lowrank", 5: "generalized"}


class Solved(NamedTuple):
    """The results by name, and the norm of their residual over that of the right side."""

    results: dict[str, Array]
    residual: float | None


class _Dense(NamedTuple):
    """What a kind has if its result is X itself. The right side is the last matrix it needs."""

    factor: Callable[..., equations.Factorization]
    residual: Callable[..., Array]


class _Kind(NamedTuple):
    formula: str
    needs: str
    may_have: str
    solve: Callable[..., Any]
    dense: _Dense | None = None


def _lowrank(A: Any, B: Any, F: Any, G: Any) -> Solved:
    Y, Z, residual = equations.sylvester_with_residual(A, B, F, G)
    return Solved({"Y": Y, "Z": Z}, residual)


def _gramian(A: Any, B: Any, E: Any = None) -> Solved:
    Z, residual = equations.lyapunov_with_residual(A, B, E=E)
    return Solved({"Z": Z}, residual)


def _hankel(A: Any, B: Any, C: Any, E: Any = None) -> Solved:
    return Solved({"hankel": equations.hankel_singular_values(A, B, C, E=E)}, None)


def _riccati(A: Any, B: Any, Q: Any, R: Any, S: Any = None, *, discrete: bool = False) -> Solved:
    X = (equations.solve_discrete_riccati if discrete else equations.solve_riccati)(A, B, Q, R, S)
    a, b, q = (np.atleast_2d(as_numbers(M, "A, B and Q")) for M in (A, B, Q))
    if discrete:
        K = equations.discrete_riccati_gain(X, A, B, R, S)
        residual = adjoint(a) @ X @ (a - b @ K) - X
    else:
        K = equations.riccati_gain(X, B, R, S)
        residual = adjoint(a) @ X + X @ a - X @ b @ K
    residual += (
        0.5 * q + 0.5 * adjoint(q) - (0 if S is None else np.atleast_2d(as_numbers(S, "S")) @ K)
    )
    return Solved({"X": X, "K": K}, frobenius(residual) / (frobenius(q) or 1.0))


def _between(left: Array | None, X: Array, right: Array | None) -> Array:
    inner = X if left is None else left @ X
    return inner if right is None else inner @ adjoint(right)


_KINDS = {
    "generalized": _Kind(
        "A X B + C X D = R", "ABCDR", "", equations.solve_generalized_sylvester,
        _Dense(
            equations.factor_generalized_sylvester,
            lambda X, R, A, B, C, D: A @ X @ B + C @ X @ D - R,
        ),
    ),
    "lowrank": _Kind("A X + X B = F G, X = Y Z", "ABFG", "", _lowrank),
    "lyapunov": _Kind(
        "A X E' + E X A' + Q = 0", "AQ", "E", equations.solve_lyapunov,
        _Dense(
            equations.factor_lyapunov,
            lambda X, Q, A, E=None: _between(A, X, E) + _between(E, X, A) + Q,
        ),
    ),
    "stein": _Kind(
        "A X A' - E X E' + Q = 0", "AQ", "E", equations.solve_stein,
        _Dense(
            equations.factor_stein,
            lambda X, Q, A, E=None: _between(A, X, A) - _between(E, X, E) + Q,
        ),
    ),
    "sylvester": _Kind(
        "A X + X B = C", "ABC", "", equations.solve_sylvester,
        _Dense(equations.factor_sylvester, lambda X, C, A, B: A @ X + X @ B - C),
    ),
    "riccati": _Kind(
        "A' X + X A - (X B + S) K + Q = 0, K = inv(R) (X B + S)'", "ABQR", "S", _riccati,
    ),
    "discrete-riccati": _Kind(
        "A' X A - X - (A' X B + S) K + Q = 0, K = inv(R + B' X B) (A' X B + S)'", "ABQR", "S",
        functools.partial(_riccati, discrete=True),
    ),
    "gramian": _Kind("A X E' + E X A' + B B' = 0, X = Z Z'", "AB", "E", _gramian),
    "hankel": _Kind("E dx/dt = A x + B u, y = C x", "ABC", "E", _hankel),
}  # fmt: skip
_LETTERS = sorted({letter for kind in _KINDS.values() for letter in kind.needs + kind.may_have})


class StaticProblem(NamedTuple):
    """A kind of equation, with its matrices by their letters.

    Examples
    --------
    >>> problem = StaticProblem.of({"A": [[-1.0]], "Q": [[4.0]]})
    >>> problem.kind, problem.formula
    ('lyapunov', "A X + X A' + Q = 0")
    >>> problem.solve()
    Solved(results={'X': array([[2.]])}, residual=0.0)
    """

    kind: str
    matrices: dict[str, Any]

    @staticmethod
    def source(argument: str) -> tuple[str | None, str]:
        """Split ``A=plant.csv`` into the letter and the path; a bare path has no letter."""
        letter, _, path = argument.partition("=")
        return (letter, path) if path and letter in _LETTERS else (None, argument)

    @classmethod
    def read(cls, sources: Sequence[tuple[str | None, str]], kind: str | None) -> "StaticProblem":
        """Read the matrices. A letter given with a path outranks a name in a file."""
        named = {letter: read_matrix(path) for letter, path in sources if letter}
        contents = [(path, read_matrices(path)) for letter, path in sources if not letter]
        found: dict[str, Any] = {}
        for path, matrices in contents:
            for letter in _LETTERS:
                matrix = None if letter in named else pick(matrices, letter, path, required=False)
                if matrix is not None and found.setdefault(letter, matrix) is not matrix:
                    raise ValueError(f"Two files hold {letter}; choose one with {letter}=FILE.")
        singles = [next(iter(matrices.values())) for _, matrices in contents if len(matrices) == 1]
        if found or named or len(singles) < max(2, len(contents)):
            return cls.of(found | named, kind)
        letters = _letters(kind or _KIND_BY_COUNT.get(len(singles), "generalized"))
        if len(singles) > len(letters):
            raise ValueError(
                f"There are {len(singles)} files for the matrices {', '.join(letters)}."
            )
        return cls.of(dict(zip(letters, singles, strict=False)), kind)

    @classmethod
    def of(cls, matrices: Mapping[str, Any], kind: str | None = None) -> "StaticProblem":
        """Take the matrices that `kind` uses; without a kind, their names and shapes decide it."""
        kind = kind or _infer_kind(matrices)
        chosen = {name: matrices[name] for name in _letters(kind) if name in matrices}
        if missing := [name for name in _KINDS[kind].needs if name not in chosen]:
            raise ValueError(f"The {kind} equation needs {', '.join(missing)}, which is not given.")
        if "E" in matrices and "riccati" in kind:
            raise ValueError(f"The {kind} equation takes no E; give inv(E) A and inv(E) B.")
        return cls(kind, chosen)

    @property
    def formula(self) -> str:
        """The equation in plain text, with ' for the conjugate transpose."""
        text = _KINDS[self.kind].formula
        text = text if "S" in self.matrices else text.replace(" + S)", ")")
        return text if "E" in self.matrices else text.replace(" E'", "").replace("E ", "")

    @property
    def is_dense(self) -> bool:
        """Whether the equation is linear and gives X itself, so that it has methods and reports."""
        return _KINDS[self.kind].dense is not None

    @property
    def could_be_model(self) -> bool:
        """Whether A, B and C were taken for coefficients, but have the shapes of a model."""
        return self.kind in ("sylvester", "generalized") and _has_model_shapes(self.matrices)

    def solve(self, method: str = "auto") -> Solved:
        """Find X and any gain K, or the factors Y and Z, or the Hankel singular values."""
        kind = _KINDS[self.kind]
        if kind.dense is None:
            methods = ("auto",) if "riccati" in self.kind else ("auto", "sign")
            as_choice(method, f"The method for {self.kind}", methods)
            return kind.solve(**self.matrices)
        X = kind.solve(**self.matrices, method=method)
        coefficients, rhs = self._sides()
        # With X and the right side about equally far from 1, the terms do not overflow.
        shift = -int(max(binary_exponent(X) + binary_exponent(rhs), -2000)) // 2 if X.any() else 0
        scaled, rhs = times_power_of_two(X, shift), times_power_of_two(rhs, shift)
        residual = kind.dense.residual(scaled, rhs, **coefficients)
        return Solved({"X": X}, frobenius(residual) / (frobenius(rhs) or 1.0))

    def report(self, X: Array) -> equations.Report:
        """Estimate the accuracy of the solution of a dense equation."""
        if (dense := _KINDS[self.kind].dense) is None:
            raise ValueError(f"There are no estimates for the {self.kind} equation.")
        coefficients, rhs = self._sides()
        return dense.factor(**coefficients).report(rhs, X)

    def _sides(self) -> tuple[dict[str, Array], Array]:
        dense = {name: np.atleast_2d(as_numbers(M, name)) for name, M in self.matrices.items()}
        return dense, dense.pop(_KINDS[self.kind].needs[-1])


def _letters(kind: str) -> str:
    entry = _KINDS[as_choice(kind, "equation", _KINDS)]
    return entry.needs + entry.may_have


def _infer_kind(matrices: Mapping[str, Any]) -> str:
    shape = np.shape(matrices.get("B", ()))
    # Names alone cannot tell a state-space model from a Sylvester equation, whose B is square.
    is_model = len(shape) >= 2 and shape[-1] != shape[-2]
    kinds = "generalized", "lowrank", "lyapunov", "gramian" if is_model else "sylvester"
    fitting = [kind for kind in kinds if all(name in matrices for name in _KINDS[kind].needs)]
    if all(name in matrices for name in "ABQR"):
        raise ValueError(
            "A, B, Q and R do not settle the equation; name it with --equation: riccati in "
            "continuous time, or discrete-riccati."
        )
    if "generalized" in fitting:
        fitting.pop()  # it needs all the names of the last
    has_leftovers = fitting == ["sylvester"] and ("D" in matrices or "E" in matrices)
    if len(fitting) != 1 or has_leftovers:
        raise ValueError(
            f"The matrices given ({', '.join(matrices) or 'none with a known name'}) do not settle "
            f"the equation; name it with --equation as one of {', '.join(_KINDS)}."
        )
    if fitting == ["sylvester"] and _looks_like_model(matrices):
        raise ValueError(
            "A, B and C look like a state-space model, so they do not settle the equation; name it "
            "with --equation: gramian or hankel for a model, or sylvester for A X + X B = C."
        )
    return fitting[0]


def _has_model_shapes(matrices: Mapping[str, Any]) -> bool:
    A, B, C = (np.shape(matrices[name]) for name in "ABC")
    return len(A) == len(B) == len(C) == 2 and A[0] == B[0] == C[1]


def _looks_like_model(matrices: Mapping[str, Any]) -> bool:
    """Say whether C has too few rows for a right side, or B or C merely selects states."""
    if not _has_model_shapes(matrices):
        return False
    B, C = (as_numbers(matrices[name], name) != 0 for name in "BC")
    selects = B.sum(axis=0).max(initial=0) == 1 or C.sum(axis=1).max(initial=0) == 1
    return len(C) != len(B) or bool(len(B) > 1 and selects)
