"""The rule published with the double wavelet-neuron."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_real, check_field
from neurodyn._native.jit import kernel
from neurodyn._native.vectors import add_scaled, energy
from neurodyn._state import Memory
from neurodyn.online._contracts import Layout, Rule

_FLOOR = 1e-9


@dataclasses.dataclass(frozen=True)
class PerSynapse(Rule):
    """The smoothed normalised rule, with one normaliser for each synapse of wavelets φ.

    It does ``power = smoothing * power + |φ|**2`` and ``w += error * gradient / power``, from a
    power of 1. Every synapse corrects the whole error, so with n inputs `smoothing` must exceed
    about ``1 - 2 / (n + 1)``. `Kalman` is far more accurate on the same model.

    Examples
    --------
    >>> import neurodyn as nd
    >>> published = nd.Learner(nd.models.DoubleWaveletNeuron(5, bypass=False), PerSynapse(0.9))
    """

    smoothing: float = 0.9
    remedy: ClassVar[str] = "Raise smoothing, or use the Kalman rule."

    def __post_init__(self) -> None:
        check_field(self, "smoothing", as_real, above=0, at_most=1)

    def start(self, layout: Layout) -> Any:
        """Return a kernel that has seen no sample."""
        if not hasattr(layout.model, "synapses"):
            raise TypeError(
                "PerSynapse is for DoubleWaveletNeuron; with other models use "
                "Normalized(1.0, smoothing=...), which has one normaliser."
            )
        edges, features = layout.model.synapses()
        return _Synapses(self.smoothing, edges, features, np.ones((len(features), len(edges) - 1)))


class _Synapses(NamedTuple):
    smoothing: float
    edges: Array
    features: Array  # the model fills these
    powers: Array

    def update(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        for i in range(len(self.edges) - 1):
            power = energy(self.features[block, self.edges[i] :], self.edges[i + 1] - self.edges[i])
            self.powers[block, i] = self.smoothing * self.powers[block, i] + power
        _descend(self, block, weights, jacobian[0], errors[0])

    def repeat(self, block: int, weights: Array, jacobian: Array, errors: Array) -> None:
        _descend(self, block, weights, jacobian[0], errors[0])

    def memory(self) -> Memory:
        return {"powers": self.powers}


@kernel
def _descend(rule: _Synapses, block: int, weights: Array, gradient: Array, error: float) -> None:
    for i in range(len(rule.edges) - 1):
        start, step = rule.edges[i], error / (rule.powers[block, i] + _FLOOR)
        add_scaled(weights[start:], step, gradient[start:], rule.edges[i + 1] - start)
