"""Moving equations read from files: formulas in TOML, or samples."""

from neurodyn.io.problems._problem import Problem
from neurodyn.io.problems._reading import bundled_problems, read_problem
from neurodyn.io.problems._track import Track

__all__ = ["Problem", "Track", "bundled_problems", "read_problem"]
