"""The two examples of Zhang (2017) and their solutions, written apart from the bundled files."""

import numpy as np

from neurodyn.tracking.simulation import SylvesterProblem


def stacked(rows):
    """Turn rows of entries, as a function of sine and cosine, into a function of many times."""

    def function(t):
        entries = rows(np.sin(t), np.cos(t))
        return np.moveaxis(np.array([np.broadcast_arrays(*row, t)[:-1] for row in entries]), -1, 0)

    return function


VALUES = [
    stacked(lambda s, c: [[s, c], [-c, s]]),
    stacked(lambda s, c: [[-0.1 * s, 0], [0, -0.2 * c]]),
    stacked(lambda s, c: [[1 - 0.1 * s * s, 0.2 * c * c], [-0.1 * s * c, 1 - 0.2 * s * c]]),
]
RATES = [
    stacked(lambda s, c: [[c, -s], [s, c]]),
    stacked(lambda s, c: [[-0.1 * c, 0], [0, 0.2 * s]]),
    stacked(
        lambda s, c: [[-0.2 * s * c, -0.4 * s * c], [0.1 * (s * s - c * c), 0.2 * (s * s - c * c)]]
    ),
]
J = stacked(lambda s, c: [[c / 2, -s, c / 2], [s / 2, c, s / 2]])

PROBLEMS = {
    "ex41": SylvesterProblem(*VALUES, vectorized=True),
    "ex42": SylvesterProblem(
        np.zeros((3, 3)), lambda t: J(t) @ J(t).mT, lambda t: J(t).mT, vectorized=True
    ),
}
SOLUTIONS = {
    "ex41": stacked(lambda s, c: [[s, -c], [c, s]]),
    "ex42": stacked(lambda s, c: [[c, s], [-s, c], [c, s]]),
}
ROTATION = PROBLEMS["ex41"]


def complex_problem(m=3, n=2):
    rng = np.random.default_rng(0)

    def moving(rows, columns, shift):
        base, swing = rng.normal(size=(2, rows, columns, 2)) @ [0.3, 0.3j]
        return lambda t: shift * np.eye(rows, columns) + base + swing * np.sin(t)

    return SylvesterProblem(moving(m, m, 2), moving(n, n, 1), moving(m, n, 0))


def still(n):
    """An equation whose residual is X itself."""
    return SylvesterProblem(np.eye(n), np.zeros((n, n)), np.zeros((n, n)))
