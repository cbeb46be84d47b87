"""An equation given as matrices by name, as they come from files."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_choice, as_numbers
from neurodyn._linalg.blas import adjoint, frobenius
from neurodyn.equations import _factor, _lowrank, _solve
from neurodyn.equations._arguments import as_sparse_or_dense
from neurodyn.equations._factored import lyapunov_residual, sylvester_residual
from neurodyn.equations._factorization import Factorization, Report


class _Kind(NamedTuple):
    formula: str
    needs: str
    may_have: str
    solve: Callable[..., Any]
    factor: Callable[..., Factorization] | None = None


_KINDS = {
    "generalized": _Kind(
        "A X B + C X D = R",
        "ABCDR",
        "",
        _solve.solve_generalized_sylvester,
        _factor.factor_generalized_sylvester,
    ),
    "lowrank": _Kind("A X + X B = F G, X = Y Z", "ABFG", "", _lowrank.solve_sylvester_lowrank),
    "lyapunov": _Kind(
        "A X E' + E X A' + Q = 0", "AQ", "E", _solve.solve_lyapunov, _factor.factor_lyapunov
    ),
    "stein": _Kind("A X A' - E X E' + Q = 0", "AQ", "E", _solve.solve_stein, _factor.factor_stein),
    "sylvester": _Kind(
        "A X + X B = C", "ABC", "", _solve.solve_sylvester, _factor.factor_sylvester
    ),
    "gramian": _Kind(
        "A X E' + E X A' + B B' = 0, X = Z Z'",
        "AB",
        "E",
        lambda A, B, E=None: _lowrank.solve_lyapunov_lowrank(A, B, E=E),
    ),
    "hankel": _Kind("E dx/dt = A x + B u, y = C x", "ABC", "E", _lowrank.hankel_singular_values),
}


class Problem(NamedTuple):
    """A kind of equation, with its matrices by their letters.

    Examples
    --------
    >>> problem = Problem.of({"A": [[-1.0]], "Q": [[4.0]]})
    >>> problem.kind, problem.formula
    ('lyapunov', "A X + X A' + Q = 0")
    >>> problem.solve()
    {'X': array([[2.]])}
    """

    kind: str
    matrices: dict[str, Any]

    @staticmethod
    def letters(kind: str) -> str:
        """Return the names of a kind's matrices: those that it needs, then any optional one."""
        entry = _KINDS[as_choice(kind, "equation", _KINDS)]
        return entry.needs + entry.may_have

    @classmethod
    def of(cls, matrices: Mapping[str, Any], kind: str | None = None) -> "Problem":
        """Take the matrices that `kind` uses; without a kind, the names decide it."""
        kind = kind or _infer_kind(matrices)
        chosen = {name: matrices[name] for name in cls.letters(kind) if name in matrices}
        if missing := [name for name in _KINDS[kind].needs if name not in chosen]:
            raise ValueError(f"The {kind} equation needs {', '.join(missing)}, which is not given.")
        return cls(kind, chosen)

    @property
    def formula(self) -> str:
        """The equation in plain text, with ' for the conjugate transpose."""
        text = _KINDS[self.kind].formula
        return text if "E" in self.matrices else text.replace(" E'", "").replace("E ", "")

    @property
    def is_dense(self) -> bool:
        """Whether the result is X itself, for which there are methods and reports."""
        return _KINDS[self.kind].factor is not None

    def solve(self, method: str = "auto") -> dict[str, Array]:
        """Return the results by name: X, or its factors Y and Z, or the Hankel values."""
        solve = _KINDS[self.kind].solve
        if self.is_dense:
            return {"X": solve(**self.matrices, method=method)}
        as_choice(method, f"The method for {self.kind}", ("auto", "sign"))
        found = solve(**self.matrices)
        if self.kind == "lowrank":
            return dict(zip("YZ", found, strict=True))
        return {"Z" if self.kind == "gramian" else "hankel": found}

    def residual(self, results: Mapping[str, Array]) -> float:
        """Return the Frobenius norm of the residual, over that of the right side."""
        if self.kind == "lowrank":
            A, B, F, G = self._checked("AB")
            return sylvester_residual(A, B, F, G, results["Y"], results["Z"])
        if not self.is_dense:
            A, B, *mass = self._checked("AE")
            return lyapunov_residual(A, B, mass[0] if mass else None, results["Z"])
        given = {name: np.atleast_2d(as_numbers(M, name)) for name, M in self.matrices.items()}
        A, E, X = given["A"], given.get("E"), results["X"]

        def between(left: Array | None, right: Array | None) -> Array:
            inner = X if left is None else left @ X
            return inner if right is None else inner @ adjoint(right)

        match self.kind:
            case "generalized":
                terms = A @ X @ given["B"], given["C"] @ X @ given["D"], -given["R"]
            case "lyapunov":
                terms = between(A, E), between(E, A), given["Q"]
            case "stein":
                terms = between(A, A), -between(E, E), given["Q"]
            case _:
                terms = A @ X, X @ given["B"], -given["C"]
        return frobenius(terms[0] + terms[1] + terms[2]) / (frobenius(terms[2]) or 1.0)

    def _checked(self, square: str) -> list[Any]:
        return as_sparse_or_dense("".join(self.matrices), square, *self.matrices.values())

    def report(self, X: Array) -> Report:
        """Estimate the accuracy of the solution of a dense equation."""
        entry, coefficients = _KINDS[self.kind], dict(self.matrices)
        if entry.factor is None:
            raise ValueError(f"There are no estimates for {self.kind}, which does not form X.")
        rhs = np.atleast_2d(as_numbers(coefficients.pop(entry.needs[-1]), entry.needs[-1]))
        return entry.factor(**coefficients).report(rhs, X)


def _infer_kind(matrices: Mapping[str, Any]) -> str:
    shape = np.shape(matrices.get("B", ()))
    # Names alone cannot tell a state-space model from a Sylvester equation, whose B is square.
    is_model = len(shape) >= 2 and shape[-1] != shape[-2]
    fitting = [
        kind
        for kind in ("generalized", "lowrank", "lyapunov", "gramian" if is_model else "sylvester")
        if all(name in matrices for name in _KINDS[kind].needs)
    ]
    has_leftovers = fitting == ["sylvester"] and ("D" in matrices or "E" in matrices)
    if "generalized" in fitting or (len(fitting) == 1 and not has_leftovers):
        return fitting[0]
    raise ValueError(
        f"The matrices given ({', '.join(matrices) or 'none with a known name'}) do not settle the "
        f"equation; name it as one of {', '.join(_KINDS)}."
    )
