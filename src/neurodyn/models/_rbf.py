"""The network of Gaussian radial basis functions."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count, as_finite, as_real, check_field
from neurodyn._memory import check_fits
from neurodyn._native.exponential import decayed
from neurodyn._native.lanes import LANES, PANEL, lanes_at, panel_at, short_loop
from neurodyn._native.vectors import aligned_zeros, copy
from neurodyn.models._linear import OnUnitBox, weigh_features, zero_weights
from neurodyn.online import Scaling

_WIDTH_IN_SPACINGS = 2.5
_CLUSTER_PASSES = 6
_FAR = 200.0  # the exponent beyond which a bell counts as zero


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
    shares_features: ClassVar[bool] = True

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
        centres = _far_apart(xs, self.n_centres)
        if len(centres) == self.n_centres:
            return dataclasses.replace(self, placed=_k_means(xs, centres))
        spare = self._scattered()[len(centres) :]
        return dataclasses.replace(self, placed=np.vstack([centres, spare]))

    def _known_centres(self) -> Array | None:
        return self.placed if self.centres is None else self.centres

    def _scattered(self) -> Array:
        return np.random.default_rng(0).uniform(-1, 1, (self.n_centres, self.n_inputs))

    def start(self, dtype: Any) -> Any:
        """Return the kernel."""
        centres = self._known_centres()
        centres = self._scattered() if centres is None else centres
        width = self.width or _WIDTH_IN_SPACINGS * _mean_spacing(centres)
        bells = aligned_zeros(len(centres) + -len(centres) % PANEL)
        coordinates = aligned_zeros((len(bells) // PANEL, self.n_inputs, PANEL))
        panel, lane = np.divmod(range(len(centres)), PANEL)
        coordinates[panel, :, lane] = centres
        return _Bells(coordinates, bells, 1 / (2 * width**2), self.input_limit())


class _Bells(NamedTuple):
    coordinates: Array  # of the centres: a panel of them at a time, with a row for each input
    bells: Array
    sharpness: float
    limit: float

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        for panel in range(len(self.coordinates)):
            centres = self.coordinates[panel]
            squares = 0.0 * centres[panel_at(0, 0)]
            for i in range(len(x)):
                short_loop()
                gaps = centres[panel_at(i, 0)] - min(max(x[i], -self.limit), self.limit)
                squares += gaps * gaps
            self.bells[panel_at(panel * PANEL)] = self.sharpness * squares
        n_centres = jacobian.shape[1] - 1
        for at in range(0, n_centres, LANES):
            self.bells[lanes_at(at)] = decayed(self.bells[lanes_at(at)], _FAR)
        copy(jacobian[0], self.bells, n_centres)
        jacobian[0, n_centres] = 1.0
        weigh_features(weights, outputs, jacobian)


def _as_centres(value: Any, name: str, n_inputs: int) -> Array:
    centres = as_finite(value, name, real=True)
    if centres.shape[1:] != (n_inputs,) and not (centres.ndim == n_inputs == 1):
        raise ValueError(f"{name} has shape {centres.shape}, but must be (centres, {n_inputs}).")
    return centres.reshape(-1, n_inputs).copy()


def _mean_spacing(centres: Array) -> float:
    ordered = centres[np.lexsort(centres.T[::-1])]  # `np.unique` can turn Ctrl-C into a TypeError
    distinct = ordered[np.r_[True, np.diff(ordered, axis=0).any(axis=1)]]
    if len(distinct) == 1:
        return 1.0
    distinct = distinct - distinct[0]  # an offset would cancel badly
    squares = (distinct**2).sum(axis=1)
    distances = squares[:, None] - 2 * distinct @ distinct.T + squares
    np.fill_diagonal(distances, np.inf)
    return float(np.sqrt(abs(distances.min(axis=1))).mean())


def _far_apart(points: Array, count: int) -> Array:
    """Return up to `count` distinct points, each as far from the earlier ones as can be."""
    coordinates, nearest = points.T.copy(), np.full(len(points), np.inf)
    chosen: list[int] = []
    while len(chosen) < count and nearest[farthest := int(nearest.argmax())] > 0:
        gaps = coordinates - coordinates[:, farthest, None]
        np.minimum(nearest, np.einsum("ij,ij->j", gaps, gaps), out=nearest)
        chosen.append(farthest)
    return points[chosen]


def _k_means(points: Array, centres: Array) -> Array:
    origin, count = centres[0], len(centres)  # an offset would cancel badly
    points, centres = points - origin, centres - origin
    lifted, closeness = np.c_[points, np.ones(len(points))], np.empty((len(points), count))
    for _ in range(_CLUSTER_PASSES):
        planes = np.vstack([centres.T, (centres**2).sum(axis=1) / -2])
        homes = np.matmul(lifted, planes, out=closeness).argmax(axis=1)
        sizes = np.bincount(homes, minlength=count)[:, None]
        sums = np.column_stack([np.bincount(homes, column, count) for column in points.T])
        centres = np.where(sizes, sums / np.maximum(sizes, 1), centres)
    return origin + centres
