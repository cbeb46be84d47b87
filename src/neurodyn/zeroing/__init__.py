"""The scalar zeroing law ``de/dt = -gain * F(e)``: activations, their flows, and gain laws."""

from neurodyn.zeroing import activations
from neurodyn.zeroing.activations import Activation, as_activation

__all__ = ["Activation", "activations", "as_activation"]
