"""Update rules. Each works with every model; a setting left at None is chosen from the data."""

from neurodyn.online.rules._gradient import Gradient, Normalized
from neurodyn.online.rules._least_squares import RLS, Kalman
from neurodyn.online.rules._per_synapse import PerSynapse

__all__ = ["RLS", "Gradient", "Kalman", "Normalized", "PerSynapse"]
