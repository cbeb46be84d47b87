"""The disturbances that a simulated network can be given."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_finite, as_real

_STREAMS = ("white", "bridge", "measurement", "A", "B", "C")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Noise:
    """What disturbs the law: ``dE = (bias - gain F(E + measurement)) dt + white dW``.

    Every entry has noise of its own, which is complex if the problem is. One seed gives every
    activation and every scheme the same noise, so that they can be compared run for run.

    Parameters
    ----------
    white : float
        Strength of white noise: a step h adds a standard deviation of ``white * sqrt(h)``.
    bias : array_like or callable
        A number or a matrix, or a function of the time since the start that returns one.
    measurement : float
        Standard deviation of the error in the measured residual, drawn afresh at each sample.
    coefficients : float
        Standard deviation of the error in each entry of each sample of A, B and C.
    seed : int

    Examples
    --------
    >>> Noise(white=0.1, bias=lambda t: 0.5 * t, seed=3).disturbs_law
    True
    """

    white: float = 0.0
    bias: ArrayLike | Callable[[float], ArrayLike] = 0.0
    measurement: float = 0.0
    coefficients: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("white", "measurement", "coefficients"):
            as_real(getattr(self, name), name, at_least=0)
        as_count(self.seed, "seed", at_least=0)
        if not callable(self.bias):
            as_finite(self.bias, "bias")

    @property
    def disturbs_law(self) -> bool:
        """Whether the residual that the network sees leaves its exact flow."""
        return bool(self.white or self.measurement or callable(self.bias) or np.any(self.bias))

    def normal(self, stream: str, like: Array) -> Callable[..., Array]:
        """Return a function that draws unit noise in the given leading shape, times `like`'s."""
        generator = np.random.default_rng([self.seed, _STREAMS.index(stream)])

        def draw(*leading: int) -> Array:
            if like.dtype.kind != "c":
                return generator.standard_normal((*leading, *like.shape))
            pairs = generator.standard_normal((*leading, *like.shape, 2))
            return pairs.view(np.complex128)[..., 0] / np.sqrt(2)

        return draw

    def biases(self, elapsed: Array, like: Array) -> Array:
        """Return the bias on a residual such as `like`, at each of these times since the start."""
        values = [self.bias(t) for t in elapsed.tolist()] if callable(self.bias) else [self.bias]
        stacked = as_finite(values, "bias", real=like.dtype.kind != "c")  # type: ignore[arg-type]
        if stacked.ndim == 1:
            stacked = stacked[:, None, None]
        elif stacked.shape[1:] != like.shape:
            raise ValueError(
                f"bias has shape {stacked.shape[1:]}; it must be a number, or {like.shape}."
            )
        return np.broadcast_to(stacked, (len(elapsed), *like.shape))

    def forces(self, elapsed: Array, like: Array) -> Array:
        """Return the mean of the white noise over each step between these times."""
        steps = np.diff(elapsed)[:, None, None]
        if not self.white:
            return np.zeros((len(steps), *like.shape), like.dtype)
        return self.white / np.sqrt(steps) * self.normal("white", like)(len(steps))

    def misreadings(self, n_steps: int, like: Array) -> Array:
        """Return the error in the measured residual during each step."""
        if not self.measurement:
            return np.zeros((n_steps, *like.shape), like.dtype)
        return self.measurement * self.normal("measurement", like)(n_steps)


def as_noise(noise: Noise | None) -> Noise:
    """Return the noise that an optional argument stands for."""
    if not isinstance(noise, Noise | None):
        raise TypeError(f"noise must be a Noise, such as Noise(white=0.1), not {noise!r}.")
    return noise or Noise()
