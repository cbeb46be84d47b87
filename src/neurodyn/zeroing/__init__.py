"""The scalar zeroing law ``de/dt = -gain * F(e)``: activations, their flows, and gain laws."""

from neurodyn.zeroing import activations
from neurodyn.zeroing._clock import Clock as Clock
from neurodyn.zeroing._disturbed import Integral as Integral
from neurodyn.zeroing._disturbed import as_integral as as_integral
from neurodyn.zeroing._disturbed import disturbed_residuals as disturbed_residuals
from neurodyn.zeroing._effort import bias_response, matched_gain, white_noise_response
from neurodyn.zeroing._flow import flow_size as flow_size
from neurodyn.zeroing._flow import secant_slope as secant_slope
from neurodyn.zeroing._gains import ConstantGain as ConstantGain
from neurodyn.zeroing._gains import Gain as Gain
from neurodyn.zeroing._gains import (
    GainLaw,
    PowerGain,
    TerminalGain,
)
from neurodyn.zeroing._gains import as_gain as as_gain
from neurodyn.zeroing._noise import Noise as Noise
from neurodyn.zeroing._noise import as_noise as as_noise
from neurodyn.zeroing.activations import Activation, as_activation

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
