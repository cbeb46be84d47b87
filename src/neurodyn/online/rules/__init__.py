"""Update rules. Each works with every model; a setting left at None is chosen from the data."""

from neurodyn.online.rules._gradient import Gradient, Normalized, PerSynapse
from neurodyn.online.rules._least_squares import RLS, Kalman

__all__ = ["RLS", "Gradient", "Kalman", "Normalized", "PerSynapse"]
