"""The wavelet neuron and the double wavelet-neuron, on the Mexican hat (1 − t²) exp(−t²/2)."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_choice, as_count
from neurodyn._jit import kernel
from neurodyn._simd import dot
from neurodyn.models._features import OnUnitBox, weigh_features, zero_weights
from neurodyn.online._settings import as_flag, check_field
from neurodyn.online.scaling import Scaling

_COARSE_GRIDS = (2, 3, 5)
_SUPPORT = 10.0  # widths from its centre, beyond which a wavelet is below 1e-19
_OUTER_SPREAD = 0.03


@dataclasses.dataclass(frozen=True)
class WaveletNeuron(OnUnitBox):
    """A sum of one learnt function for each input, each made of wavelets at fixed places.

    Beyond the range of its scaling, an input is held at the edge. The weights go input by input.

    Parameters
    ----------
    n_wavelets : int
        For each input.
    layout : {"grid", "multiscale"}
        One even grid of wavelets twice as wide as their spacing; or grids of 2, 3, 5 and the rest,
        each as wide as its spacing, which first-order rules learn sooner.

    Examples
    --------
    >>> import neurodyn as nd
    >>> x = np.random.default_rng(0).uniform(0, 100, 500)
    >>> learner = nd.Learner(WaveletNeuron(1))
    >>> _ = learner.run(x, x**2)
    >>> round(learner.predict(70.0), -2)
    4900.0
    """

    n_inputs: int
    n_wavelets: int = 20
    _: dataclasses.KW_ONLY
    layout: str = "grid"
    n_outputs: int = 1

    def __post_init__(self) -> None:
        check_field(self, "n_inputs", as_count)
        check_field(self, "layout", as_choice, ("grid", "multiscale"))
        coarse = 0 if self.layout == "grid" else sum(_COARSE_GRIDS)
        check_field(self, "n_wavelets", as_count, at_least=coarse + 2)
        check_field(self, "n_outputs", as_count)

    def initial_weights(self) -> Array:
        """Return zeros."""
        return zero_weights(self.n_outputs * self.n_inputs * self.n_wavelets)

    def start(self, dtype: Any) -> Any:
        """Return the kernel."""
        if self.layout == "grid":
            return _Wavelets(np.array([self.n_wavelets]), 0.5)
        return _Wavelets(np.array([*_COARSE_GRIDS, self.n_wavelets - sum(_COARSE_GRIDS)]), 1.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DoubleWaveletNeuron(WaveletNeuron):
    """A wavelet neuron whose sum u passes through one more learnt function of wavelets.

    The outer stage pays where the target is a function of a sum. Its weights come last.

    Parameters
    ----------
    n_outer : int
        The wavelets of the outer stage.
    bypass : bool
        Add u itself to the output, so that the model starts as a wavelet neuron and keeps a
        gradient everywhere. False gives the published form, whose rule is `rules.PerSynapse`.

    Examples
    --------
    >>> len(DoubleWaveletNeuron(5).initial_weights())
    105
    """

    n_outer: int = 5
    bypass: bool = True
    linear: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_field(self, "n_outer", as_count, at_least=2)
        check_field(self, "bypass", as_flag)

    def _outer_stage(self) -> tuple[Array, float]:
        return np.linspace(-1, 1, self.n_outer), (2.0 if self.bypass else 4.0) / (self.n_outer - 1)

    def initial_weights(self) -> Array:
        """Return zeros inside, and an outer stage that passes u on as nearly as it can."""
        weights = zero_weights(self.n_outputs * (self.n_inputs * self.n_wavelets + self.n_outer))
        if not self.bypass:
            (centres, width), u = self._outer_stage(), np.linspace(-1, 1, 201)
            t = (u[:, None] - centres) / width
            outer = np.linalg.lstsq((1 - t**2) * np.exp(-(t**2) / 2), u, rcond=1e-6)[0]
            weights.reshape(self.n_outputs, -1)[:, -self.n_outer :] = outer
        return weights

    def weight_spread(self) -> Array:
        """Hold the outer stage back, so that it bends only once the inner sum means something."""
        inner = np.ones(self.n_inputs * self.n_wavelets)
        return np.tile(np.r_[inner, np.full(self.n_outer, _OUTER_SPREAD)], self.n_outputs)

    def choose_scaling(self, xs: Array, ys: Array) -> Scaling:
        """Also bring most targets into [-1, 1], where the outer wavelets are."""
        scaling = super().choose_scaling(xs, ys)
        return dataclasses.replace(scaling, y_scale=2 * scaling.y_scale)

    def start(self, dtype: Any) -> Any:
        """Return the kernel."""
        features = np.zeros((self.n_outputs, self.n_inputs * self.n_wavelets + self.n_outer))
        return _TwoStages(super().start(dtype), *self._outer_stage(), float(self.bypass), features)


class _Wavelets(NamedTuple):
    grid_sizes: Array
    spacing: float  # in widths

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        _fill_wavelets(jacobian[0], x, self.grid_sizes, self.spacing)
        weigh_features(weights, outputs, jacobian)


@kernel
def _fill_wavelets(features: Array, x: Array, grid_sizes: Array, spacing: float) -> None:
    """On an even grid, the ratios of successive Gaussians fall geometrically: two exps suffice."""
    start, decay, reach = 0, math.exp(-spacing * spacing), int(_SUPPORT / spacing)
    features[:] = 0.0
    for i in range(len(x)):
        for size in grid_sizes:
            place = (min(max(x[i], -1.0), 1.0) + 1) / 2 * (size - 1)
            first, stop = max(int(place) - reach, 0), min(int(place) + reach + 1, size)
            near, t = features[start + first : start + stop], (place - first) * spacing
            bell, ratio = math.exp(-t * t / 2), math.exp(spacing * (t - spacing / 2))
            for j in range(len(near)):
                near[j] = (1 - t * t) * bell
                t, bell, ratio = t - spacing, bell * ratio, ratio * decay
            start += size


class _TwoStages(NamedTuple):
    inner: _Wavelets
    centres: Array
    width: float
    bypass: float
    features: Array  # the wavelets of both stages, for each output

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        size = jacobian.shape[1]
        n_inner = size - len(self.centres)
        _fill_wavelets(self.features[0], x, self.inner.grid_sizes, self.inner.spacing)
        for output in range(len(outputs)):
            own, features = weights[output * size :], self.features[output]
            u = dot(own, self.features[0], n_inner)
            outputs[output], slope = self.bypass * u, self.bypass
            for j in range(n_inner, size):
                t = (u - self.centres[j - n_inner]) / self.width
                bell = math.exp(-t * t / 2)
                jacobian[output, j] = features[j] = (1 - t * t) * bell
                outputs[output] += own[j] * features[j]
                slope += own[j] * t * (t * t - 3) * bell / self.width
            for j in range(n_inner):
                features[j] = self.features[0, j]
                jacobian[output, j] = slope * features[j]

    def synapses(self) -> tuple[Array, Array]:
        """Return where each synapse's weights start and end, and the wavelets as last evaluated."""
        size = self.features.shape[1]
        edges = np.arange(0, size - len(self.centres) + 1, self.inner.grid_sizes.sum())
        return np.append(edges, size), self.features
