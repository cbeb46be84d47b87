"""Models for `neurodyn.Learner`. Recurrent and layered networks are in `neurodyn.networks`."""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.models._growing import GrowingNetwork as GrowingNetwork
    from neurodyn.models._growing import Node as Node
    from neurodyn.models._growing import Structure as Structure
    from neurodyn.models._linear import FIR as FIR
    from neurodyn.models._linear import Linear as Linear
    from neurodyn.models._neuron import Neuron as Neuron
    from neurodyn.models._rbf import RBF as RBF
    from neurodyn.models._wavelet import DoubleWaveletNeuron as DoubleWaveletNeuron
    from neurodyn.models._wavelet import WaveletNeuron as WaveletNeuron
else:
    __getattr__, __dir__, __all__ = lazy_names(
        globals(),
        public={
            "._growing": "GrowingNetwork Node Structure",
            "._linear": "FIR Linear",
            "._neuron": "Neuron",
            "._rbf": "RBF",
            "._wavelet": "DoubleWaveletNeuron WaveletNeuron",
        },
    )
