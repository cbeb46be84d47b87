"""Models for `neurodyn.Learner`. Recurrent and layered networks are in `neurodyn.networks`."""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.models.growing import GrowingNetwork as GrowingNetwork
    from neurodyn.models.linear import FIR as FIR
    from neurodyn.models.linear import Linear as Linear
    from neurodyn.models.neuron import Neuron as Neuron
    from neurodyn.models.rbf import RBF as RBF
    from neurodyn.models.structure import Node as Node
    from neurodyn.models.structure import Structure as Structure
    from neurodyn.models.wavelet import DoubleWaveletNeuron as DoubleWaveletNeuron
    from neurodyn.models.wavelet import WaveletNeuron as WaveletNeuron
else:
    __getattr__, __dir__, __all__ = lazy_names(globals())
