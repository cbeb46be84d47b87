"""The network of Gaussian radial basis functions."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count, as_finite, as_real
from neurodyn._memory import check_fits
from neurodyn.models._features import OnUnitBox, weigh_features, zero_weights
from neurodyn.online._settings import check_field
from neurodyn.online.scaling import Scaling

_WIDTH_IN_SPACINGS = 2.5
_CLUSTER_PASSES = 6
_FAR = 200.0  # the exponent beyond which a bell counts as zero, and never as a subnormal number


@dataclasses.dataclass(frozen=True, eq=False)
class RBF(OnUnitBox):
    """A weighted sum of bells ``exp(-|x - c|**2 / (2 * width**2))``, and last a bias.

    Parameters
    ----------
    n_centres : int
        How many centres to place, by k-means on the samples from which the scaling is chosen.
    centres : array_like, optional
        Your own instead, one to a row, in the units of the inputs, which are then not scaled.
    width : float, optional
        In the units of `centres` if those are given, and otherwise of inputs scaled to [-1, 1].
        By default, 2.5 times the mean distance from a centre to the next.

    Attributes
    ----------
    placed : ndarray or None
        The centres that k-means found, in scaled units, on a learner's `model`.

    Examples
    --------
    >>> import neurodyn as nd
    >>> x = np.random.default_rng(0).uniform(0, 100, (2000, 2))
    >>> learner = nd.Learner(RBF(2))
    >>> _ = learner.run(x, x[:, 0] * x[:, 1])
    >>> round(learner.predict([30.0, 40.0]), -2)
    1200.0
    """

    n_inputs: int
    n_centres: int = 50
    _: dataclasses.KW_ONLY
    centres: Any = dataclasses.field(default=None, repr=False)
    width: float | None = None
    n_outputs: int = 1
    placed: Array | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_field(self, "n_inputs", as_count)
        check_field(self, "centres", _as_centres, self.n_inputs)
        check_field(self, "placed", _as_centres, self.n_inputs)
        if (known := self._known_centres()) is not None:
            object.__setattr__(self, "n_centres", len(known))
        check_field(self, "n_centres", as_count)
        check_field(self, "width", as_real, above=0)
        check_field(self, "n_outputs", as_count)
        size = 32.0 * self.n_centres * (self.n_centres + self.n_inputs)
        check_fits(size, f"Placing {self.n_centres:,} centres", "Use fewer.")

    def initial_weights(self) -> Array:
        """Return zeros."""
        return zero_weights(self.n_outputs * (self.n_centres + 1))

    def input_limit(self) -> float:
        """Return 1, or no limit with your own centres."""
        return 1.0 if self.centres is None else math.inf

    def choose_scaling(self, xs: Array, ys: Array) -> Scaling:
        """Leave the inputs alone if the centres are in their units."""
        scaling = super().choose_scaling(xs, ys)
        if self.centres is None:
            return scaling
        return dataclasses.replace(scaling, x_offset=0.0, x_scale=1.0)

    def fitted_to(self, xs: Array) -> "RBF":
        """Return the model with its centres where these inputs are."""
        if self.centres is not None:
            return self
        distinct = np.unique(xs, axis=0)
        if len(distinct) > self.n_centres:
            return dataclasses.replace(self, placed=_k_means(xs, self.n_centres))
        spare = self._scattered()[len(distinct) :]
        return dataclasses.replace(self, placed=np.vstack([distinct, spare]))

    def _known_centres(self) -> Array | None:
        return self.placed if self.centres is None else self.centres

    def _scattered(self) -> Array:
        return np.random.default_rng(0).uniform(-1, 1, (self.n_centres, self.n_inputs))

    def start(self, dtype: Any) -> Any:
        """Return the kernel."""
        centres = self._known_centres()
        centres = self._scattered() if centres is None else centres
        width = self.width or _WIDTH_IN_SPACINGS * _mean_spacing(centres)
        return _Bells(centres.T.copy(), 1 / (2 * width**2), self.input_limit())


class _Bells(NamedTuple):
    coordinates: Array  # of the centres, an input to a row
    sharpness: float
    limit: float

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        features, n_centres = jacobian[0], self.coordinates.shape[1]
        features[:] = 0.0
        for i in range(len(x)):
            value = min(max(x[i], -self.limit), self.limit)
            for j in range(n_centres):
                features[j] += (value - self.coordinates[i, j]) ** 2
        for j in range(n_centres):
            exponent = self.sharpness * features[j]
            features[j] = math.exp(-exponent) if exponent < _FAR else 0.0
        features[n_centres] = 1.0
        weigh_features(weights, outputs, jacobian)


def _as_centres(value: Any, name: str, n_inputs: int) -> Array:
    centres = as_finite(value, name, real=True)
    if centres.shape[1:] != (n_inputs,) and not (centres.ndim == n_inputs == 1):
        raise ValueError(f"{name} has shape {centres.shape}, but must be (centres, {n_inputs}).")
    return centres.reshape(-1, n_inputs).copy()


def _squared_distances(points: Array, centres: Array) -> Array:
    points, centres = points - centres[0], centres - centres[0]  # an offset would cancel badly
    return (points**2).sum(axis=1)[:, None] - 2 * points @ centres.T + (centres**2).sum(axis=1)


def _mean_spacing(centres: Array) -> float:
    distinct = np.unique(centres, axis=0)
    if len(distinct) == 1:
        return 1.0
    distances = _squared_distances(distinct, distinct)
    np.fill_diagonal(distances, np.inf)
    return float(np.sqrt(abs(distances.min(axis=1))).mean())


def _k_means(points: Array, count: int) -> Array:
    """Start each centre as far from the others as can be, which needs no random numbers."""
    centres, nearest = np.empty((count, points.shape[1])), np.full(len(points), np.inf)
    for centre in centres:
        centre[:] = points[nearest.argmax()]
        nearest = np.minimum(nearest, ((points - centre) ** 2).sum(axis=1))
    for _ in range(_CLUSTER_PASSES):
        members = _squared_distances(points, centres).argmin(axis=1) == np.arange(count)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes, members @ points / np.maximum(sizes, 1), centres)
    return centres
