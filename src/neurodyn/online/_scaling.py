"""The map between a user's units and the unit-sized data that nonlinear models need."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite
from neurodyn._signals.scaling import mean_and_deviation

# Later samples will pass the extremes of the first thousand by a little.
_RANGE_MARGIN = 1.05


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
    """A model sees ``(x - x_offset) / x_scale``, and learns ``(y - y_offset) / y_scale``.

    Each field is a number, or one number for each channel. A scale of zero marks a channel that
    is taken to be constant.

    Examples
    --------
    >>> Scaling.from_ranges(x=(0, 10), y=(-4, 4))
    Scaling(x_offset=array(5.), x_scale=array(5.), y_offset=array(0.), y_scale=array(4.))
    """

    x_offset: Any = 0.0
    x_scale: Any = 1.0
    y_offset: Any = 0.0
    y_scale: Any = 1.0

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = as_finite(getattr(self, field.name), field.name, real=True).copy()
            if value.ndim > 1:
                raise ValueError(f"{field.name} must be a number or a vector, not {value.shape}.")
            if field.name.endswith("scale") and (value < 0).any():
                raise ValueError(f"{field.name} must not be negative, but it is {value}.")
            object.__setattr__(self, field.name, value)

    @classmethod
    def from_ranges(
        cls, x: tuple[ArrayLike, ArrayLike], y: tuple[ArrayLike, ArrayLike] = (-1.0, 1.0)
    ) -> "Scaling":
        """Return the scaling that maps each ``(lowest, highest)`` onto [-1, 1]."""
        return cls(*_middle_and_radius(*x), *_middle_and_radius(*y))

    @classmethod
    def standardizing(cls, xs: Array, ys: Array) -> "Scaling":
        """Return the scaling that gives each column zero mean and unit variance."""
        return cls(*mean_and_deviation(xs), *mean_and_deviation(ys))

    @classmethod
    def spanning(cls, xs: Array, ys: Array) -> "Scaling":
        """Return the scaling that puts the inputs inside [-1, 1] and standardises the targets."""
        columns = np.asfortranarray(xs)  # NumPy is slow to reduce short rows
        middle, radius = _middle_and_radius(columns.min(axis=0), columns.max(axis=0))
        return cls(middle, _RANGE_MARGIN * radius, *mean_and_deviation(ys))

    def covering(self, other: "Scaling") -> "Scaling":
        """Return the scaling whose unit interval holds those of both."""
        both = (self, other)
        x_ends = [each.x_offset + sign * each.x_scale for each in both for sign in (-1, 1)]
        y_ends = [each.y_offset + sign * each.y_scale for each in both for sign in (-1, 1)]
        x, y = np.broadcast_arrays(*x_ends), np.broadcast_arrays(*y_ends)
        return self.from_ranges((np.min(x, 0), np.max(x, 0)), (np.min(y, 0), np.max(y, 0)))

    def per_channel(self, n_inputs: int, n_outputs: int) -> list[Array]:
        """Return the four fields as new vectors with an entry for each channel."""
        vectors = []
        for field in dataclasses.fields(self):
            value, size = getattr(self, field.name), n_inputs if field.name[0] == "x" else n_outputs
            if value.size not in (1, size):
                raise ValueError(f"{field.name} has {value.size} entries for {size} channels.")
            vectors.append(np.full(size, value))
        return vectors


def _middle_and_radius(lowest: ArrayLike, highest: ArrayLike) -> tuple[Array, Array]:
    low, high = as_finite(lowest, "lowest", real=True), as_finite(highest, "highest", real=True)
    return (low + high) / 2, (high - low) / 2
