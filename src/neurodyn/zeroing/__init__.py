"""The scalar zeroing law ``de/dt = -gain * F(e)``: activations, their flows, and gain laws."""

from neurodyn.zeroing import activations
from neurodyn.zeroing.activations import Activation, as_activation
from neurodyn.zeroing.effort import bias_response, matched_gain, white_noise_response
from neurodyn.zeroing.gains import GainLaw, PowerGain, TerminalGain

__all__ = [
    "Activation",
    "GainLaw",
    "PowerGain",
    "TerminalGain",
    "activations",
    "as_activation",
    "bias_response",
    "matched_gain",
    "white_noise_response",
]
