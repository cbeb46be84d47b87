"""The scalar zeroing law ``de/dt = -gain * F(e)``: activations, their flows, and gain laws."""

from neurodyn.zeroing import activations
from neurodyn.zeroing._disturbances import Integral as Integral
from neurodyn.zeroing._disturbances import Noise as Noise
from neurodyn.zeroing._disturbances import as_integral as as_integral
from neurodyn.zeroing._disturbances import as_noise as as_noise
from neurodyn.zeroing._disturbances import disturbed_residuals as disturbed_residuals
from neurodyn.zeroing._effort import bias_response, matched_gain, white_noise_response
from neurodyn.zeroing._flow_table import FlowTable as FlowTable
from neurodyn.zeroing._flow_table import flow_size as flow_size
from neurodyn.zeroing._flow_table import secant_slope as secant_slope
from neurodyn.zeroing._gains import ConstantGain as ConstantGain
from neurodyn.zeroing._gains import Gain as Gain
from neurodyn.zeroing._gains import GainLaw, PowerGain, TerminalGain
from neurodyn.zeroing._gains import as_gain as as_gain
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
