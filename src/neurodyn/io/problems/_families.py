"""The equations that a file can name."""

from collections.abc import Collection
from typing import NamedTuple

from neurodyn._checks import as_choice


class Family(NamedTuple):
    """One kind of equation, and its tracker in `neurodyn.tracking`."""

    tracker: str
    formula: str
    coefficients: str  # one letter each, in the tracker's order
    shaped_like: str  # a formula with the shape of X
    linear: bool = True  # any start leads to the one solution


FAMILIES = {
    "sylvester": Family("SylvesterTracker", "A X + X B = C", "ABC", "C"),
    "linear-system": Family("LinearSystemTracker", "A X = B", "AB", "B"),
    "inverse": Family("InverseTracker", "A X = I", "A", "A"),
    "pseudo-inverse": Family("PseudoInverseTracker", "X = pinv(J)", "J", "J.T"),
    "lyapunov": Family("LyapunovTracker", "A X + X A' + Q = 0", "AQ", "A"),
    "stein": Family("SteinTracker", "A X A' - X + Q = 0", "AQ", "A"),
    "generalized-sylvester": Family(
        "GeneralizedSylvesterTracker", "A X B + C X D = R", "ABCDR", "R"
    ),
    "riccati": Family("RiccatiTracker", "A' X + X A - X B inv(R) B' X + Q = 0", "ABQR", "A", False),
    "discrete-riccati": Family(
        "DiscreteRiccatiTracker",
        "A' X A - X - A' X B inv(R + B' X B) B' X A + Q = 0",
        "ABQR",
        "A",
        False,
    ),
    "square-root": Family("SquareRootTracker", "X X = A", "A", "A", False),
}


def choose_family(equation: object, names: Collection[str]) -> Family:
    """Return the family of this name; without one, the only family that the matrices suggest."""
    if equation is not None:
        name = str(equation).lower().replace("_", "-").replace("generalised", "generalized")
        return FAMILIES[as_choice(name, "equation", FAMILIES)]
    # A small letter is a coefficient, as in A x = b, unless only the capitals make an equation.
    fitting = _families_with({name.upper() for name in names}) or _families_with(set(names))
    if len(fitting) != 1:
        raise ValueError(
            f"The matrices {', '.join(names) or '(none)'} do not say which equation to solve; "
            f"set equation (--equation) to one of {', '.join(fitting or FAMILIES)}."
        )
    return FAMILIES[fitting[0]]


def _families_with(names: set[str]) -> list[str]:
    present = names & {letter for family in FAMILIES.values() for letter in family.coefficients}
    return [name for name, family in FAMILIES.items() if set(family.coefficients) == present]
