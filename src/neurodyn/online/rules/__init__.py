"""Update rules. Each works with every model; a setting left at None is chosen from the data."""

from neurodyn.online.rules.gradient import Gradient, Normalized
from neurodyn.online.rules.least_squares import RLS, Kalman

__all__ = ["RLS", "Gradient", "Kalman", "Normalized"]
