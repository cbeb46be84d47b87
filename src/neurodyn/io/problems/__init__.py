"""Moving equations read from files: formulas in TOML, or samples."""

from neurodyn.io.problems._problem import Problem, Track
from neurodyn.io.problems._reading import bundled_problems, read_problem

__all__ = ["Problem", "Track", "bundled_problems", "read_problem"]
