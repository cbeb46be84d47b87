"""The wavelet neuron and the double wavelet-neuron, on the Mexican hat (1 − t²) exp(−t²/2)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_choice, as_count, as_flag, check_field
from neurodyn._native.exponential import decayed
from neurodyn._native.jit import kernel
from neurodyn._native.lanes import LANES, Lanes, load, load_some, store_some, total
from neurodyn._native.vectors import copy, copy_scaled, dot, padded
from neurodyn.models._linear import OnUnitBox, weigh_features, zero_weights
from neurodyn.models._two_stage_fit import fit_two_stages
from neurodyn.online import Scaling

_COARSE_GRIDS = (2, 3, 5)
_SUPPORT = 10.0  # widths from its centre, beyond which a wavelet is below 1e-19
_OUTER_SPREAD = 0.03
_FEWEST_TO_FIT = 200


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
    shares_features: ClassVar[bool] = True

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
        coarse, span = ((), 2.0) if self.layout == "grid" else (_COARSE_GRIDS, 1.0)
        return _on_grids([*coarse, self.n_wavelets - sum(coarse)], span)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DoubleWaveletNeuron(WaveletNeuron):
    """A wavelet neuron whose sum u passes through one more learnt function of wavelets.

    The outer stage pays where the target is a function of a sum, monotone or not. Its weights
    come last.

    Parameters
    ----------
    n_outer : int
        The wavelets of the outer stage. Five make a curve with one or two bends.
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
    shares_features: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_field(self, "n_outer", as_count, at_least=2)
        check_field(self, "bypass", as_flag)

    def _outer_stage(self) -> "_Wavelets":
        return _on_grids([self.n_outer], 1.0 if self.bypass else 2.0)

    def initial_weights(self) -> Array:
        """Return zeros inside, and an outer stage that passes u on as nearly as it can."""
        weights = zero_weights(self.n_outputs * (self.n_inputs * self.n_wavelets + self.n_outer))
        if not self.bypass:
            u = np.linspace(-1, 1, 201)
            outer = np.linalg.lstsq(self._outer_stage().at(u)[0], u, rcond=1e-6)[0]
            weights.reshape(self.n_outputs, -1)[:, -self.n_outer :] = outer
        return weights

    def weights_for(self, xs: Array, ys: Array) -> Array | None:
        """Fit both stages at once, to find an outer curve that bends back. See `_two_stage_fit`."""
        weights = self.initial_weights().reshape(self.n_outputs, -1)
        least = max(_FEWEST_TO_FIT, 2 * weights.shape[1])
        if not self.bypass or self.n_inputs == 1 or len(xs) < least:
            return None
        xs, outer = xs.clip(-1, 1), self._outer_stage().at
        features = super().start(float).at(xs)[0].reshape(len(xs), -1)
        any_bent = False
        for own, y in zip(weights, ys.T, strict=True):
            if (known := ~np.isnan(y)).sum() >= least:
                own[:], is_bent = fit_two_stages(xs[known], features[known], outer, y[known])
                any_bent |= is_bent
        return weights.ravel() if any_bent else None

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
        return _TwoStages(super().start(dtype), self._outer_stage(), float(self.bypass), features)


class _Wavelets(NamedTuple):
    """The wavelets of one function."""

    size: int
    centres: Array  # padded to whole vectors
    rates: Array  # the reciprocals of the widths

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        _fill_wavelets(self, x, jacobian[0])
        weigh_features(weights, outputs, jacobian)

    def at(self, x: Array) -> tuple[Array, Array]:
        """Return the values and slopes of the wavelets along a new last axis, in plain Python."""
        rates = self.rates[: self.size]
        t = (x[..., None] - self.centres[: self.size]) * rates
        bells = np.exp(-np.minimum(t * t, _SUPPORT**2) / 2)
        return (1 - t * t) * bells, t * (t * t - 3) * bells * rates


def _on_grids(sizes: list[int], width_in_spacings: float) -> _Wavelets:
    centres, rates = np.zeros((2, padded(count := sum(sizes))))
    centres[:count] = np.concatenate([np.linspace(-1, 1, size) for size in sizes])
    rates[:count] = (np.repeat(sizes, sizes) - 1) / (2 * width_in_spacings)
    return _Wavelets(count, centres, rates)


@kernel
def _hats(x: float, centres: Any, rates: Any) -> tuple[Lanes, Lanes]:
    """Return the values and slopes of a vector of wavelets."""
    t = (x - centres) * rates
    bells = decayed(0.5 * t * t, _SUPPORT**2 / 2)
    return (1.0 - t * t) * bells, t * (t * t - 3.0) * bells * rates


@kernel
def _fill_wavelets(wavelets: _Wavelets, x: Array, features: Array) -> None:
    for i in range(len(x)):
        for at in range(0, wavelets.size, LANES):
            held = min(max(x[i], -1.0), 1.0)
            values, _ = _hats(held, load(wavelets.centres, at), load(wavelets.rates, at))
            store_some(features, i * wavelets.size + at, wavelets.size - at, values)


class _TwoStages(NamedTuple):
    inner: _Wavelets
    outer: _Wavelets
    bypass: float
    features: Array  # the wavelets of both stages, for each output

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        size = jacobian.shape[1]
        n_inner = size - self.outer.size
        _fill_wavelets(self.inner, x, self.features[0])
        for output in range(len(outputs)):
            own, features = weights[output * size :], self.features[output]
            if output:
                copy(features, self.features[0], n_inner)
            u = dot(own, features, n_inner)
            outputs[output], slope = self.bypass * u, self.bypass
            for at in range(n_inner, size, LANES):
                j = at - n_inner
                values, slopes = _hats(u, load(self.outer.centres, j), load(self.outer.rates, j))
                store_some(features, at, size - at, values)
                store_some(jacobian[output], at, size - at, values)
                outputs[output] += total(load_some(own, at, size - at) * values)
                slope += total(load_some(own, at, size - at) * slopes)
            copy_scaled(jacobian[output], slope, features, n_inner)

    def synapses(self) -> tuple[Array, Array]:
        """Return where each synapse's weights start and end, and the wavelets as last evaluated."""
        size = self.features.shape[1]
        edges = np.arange(0, size - self.outer.size + 1, self.inner.size)
        return np.append(edges, size), self.features
