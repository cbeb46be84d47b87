import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

from neurodyn.io.problems._expressions import Expression

M = np.array([[1.0, 2.0], [0.5j, -3.0]])
TS = np.array([0.25, 2.0])


def value(source):
    return Expression(source, "A")({"t": TS[:, None, None], "M": M})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("-t^2 + 2^-1 * t", lambda t: -(t**2) + t / 2),
        ("exp(2j * t) / (1 + t % 1)", lambda t: np.exp(2j * t) / (1 + t % 1)),
        ("sqrt(t - 1) if t >= 1 else max(t, 0.5)", lambda t: 1.0 if t > 1 else 0.5),
        ("(t > 1) - (t < 1)", lambda t: np.sign(t - 1)),
        ([["t", 1], [0, "cos(t)"]], lambda t: [[t, 1], [0, np.cos(t)]]),
        (["t", 1], lambda t: [[t], [1]]),
        (
            "[[t * M, zeros(2, 1)], [ones(1, 3)]]",
            lambda t: np.block([[t * M, np.zeros((2, 1))], [np.ones((1, 3))]]),
        ),
        ("M.H @ inv(M + t * eye(2)).T", lambda t: M.conj().T @ np.linalg.inv(M + t * np.eye(2)).T),
        ("kron(diag(1, t), M)", lambda t: np.kron(np.diag([1, t]), M)),
        ("trace(t * M) * hadamard(M, M)", lambda t: np.trace(t * M) * M * M),
        ("solve(M,\n  expm(t * M))", lambda t: np.linalg.solve(M, expm(t * M))),
    ],
)
def test_formulas_mean_what_numpy_means(source, expected):
    np.testing.assert_allclose(value(source), [np.atleast_2d(expected(t)) for t in TS], rtol=1e-13)


@pytest.mark.parametrize(
    "source",
    [
        "__import__('os').getcwd()",
        "open('x', 'w')",
        "t.__class__",
        "t.tofile('x')",
        "(lambda: 1)()",
        "[x for x in t]",
        "M[0]",
        "'text'",
        "f'{t}'",
        "(y := 1)",
        "sin(t, out=t)",
        "sin(*M)",
        "True",
        "import os",
        "t\0",
    ],
)
def test_anything_but_arithmetic_is_refused_before_it_is_evaluated(source):
    with pytest.raises(ValueError, match=r"^A\b"):
        Expression(source, "A")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("M * M", "A @ B"),
        ("M ^ 2", "A @ A"),
        ("1 / M", "inv"),
        ("M + ones(2, 1)", "2 x 2 and 2 x 1 differ"),
        ("M @ ones(3)", "cannot multiply"),
        ("sin(t, t)", "wrong arguments"),
        ("sine(t)", "Did you mean sin"),
        ("2t", "not a formula"),
        ([[1, 2], [3]], "do not line up"),
        ([], "empty"),
        ([[True]], "numbers and formulas"),
        ("eye(t)", "whole number"),
        ("eye(1e9)", "memory"),
        ("ones(1e6, 1) @ ones(1, 1e6)", "memory"),
        ("9" * 400, "too large"),
        ("-" * 50_000 + "1", "nested too deeply"),
        ("+".join(["t"] * 20_000), "nested too deeply"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_mistakes_and_excesses_are_explained(source, message):
    with pytest.raises(ValueError, match=message):
        value(source)


def test_a_tower_of_powers_overflows_at_once():
    assert value("9**9**9**9") == np.inf


@given(
    st.lists(st.sampled_from([*"tM12()[],+-*/@^<", ".T", "eye(", "inv(", "1j", " if "]), max_size=9)
)
def test_any_text_gives_a_matrix_or_a_value_error(pieces):
    try:
        formula = Expression("".join(pieces), "A")
        result = formula(dict.fromkeys(formula.names, M))
    except ValueError:
        return
    assert result.ndim == 2
