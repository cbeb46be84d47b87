"""The parts from which a network is described: its input, layers, fed-back data and links."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import length_hint
from typing import Any

import numpy as np

from neurodyn._checks import as_choice, as_count, as_finite
from neurodyn._memory import check_fits
from neurodyn.networks._activations import ACTIVATIONS

# What a network's tables and their construction take, for each weight or delayed value.
BYTES_PER_ENTRY = 200


@dataclass(frozen=True)
class Part:
    """A named set of values that links can read."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"A layer's name must be a non-empty string, not {self.name!r}.")


@dataclass(frozen=True)
class _Sized(Part):
    size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        size = as_count(self.size, f"The size of {self.name!r}", at_least=0)
        object.__setattr__(self, "size", size)


@dataclass(frozen=True)
class Input(_Sized):
    """`size` input channels. Several inputs take the columns of the data in the order given."""


@dataclass(frozen=True)
class Layer(_Sized):
    """`size` units, each the activation of a weighted sum of what the links bring.

    Parameters
    ----------
    name : str
    size : int
        May be zero, so that a family of networks can include its linear member.
    activation : {"tanh", "logistic", "linear", "relu", "square"}
    bias : bool
        Whether each unit has a trained constant term.
    """

    activation: str = "tanh"
    bias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        as_choice(self.activation, f"The activation of {self.name!r}", ACTIVATIONS)
        object.__setattr__(self, "bias", bool(self.bias))


@dataclass(frozen=True)
class Measured(Part):
    """The measured output, or the network's own where none was measured. Read it with a delay."""


@dataclass(frozen=True)
class Residual(Part):
    """The measured output less the network's, or zero where none was measured. Read it delayed."""


@dataclass(frozen=True)
class Link:
    """Weights from `source` to `target`: one matrix for each delay.

    Parameters
    ----------
    source, target : str
        Names of layers. The target's sum at sample k gains ``W @ source(k - delay)``.
    delays : int or iterable of int
    mask : "diagonal" or array_like of bool, optional
        Which entries of the (target size, source size) matrix exist. By default all do.
    fixed : float or array_like, optional
        Weights that are never trained: a matrix, or a number that stands for that multiple of the
        identity.
    stable : bool
        For a link to a linear layer from itself, or to the output from a `Residual`, which makes an
        IIR filter: online learning keeps its poles inside the unit circle.
    """

    source: str
    target: str
    delays: Any = (0,)
    mask: Any = None
    fixed: Any = None
    stable: bool = False

    def __post_init__(self) -> None:
        # Tuples keep a description immutable and comparable.
        given = self.delays if isinstance(self.delays, Iterable) else [self.delays]
        check_fits(BYTES_PER_ENTRY * length_hint(given), f"The delays of {self}", "Use fewer.")
        delays = tuple(as_count(delay, f"Each delay of {self}", at_least=0) for delay in given)
        if len(set(delays)) < len(delays):
            raise ValueError(f"The delays of {self} must differ, but they are {delays}.")
        object.__setattr__(self, "delays", delays)
        if self.mask is not None and self.fixed is not None:
            raise ValueError(f"Give {self} a mask or fixed weights, not both.")
        if isinstance(self.mask, str):
            as_choice(self.mask, f"The mask of {self}", ["diagonal"])
        elif self.mask is not None:
            object.__setattr__(self, "mask", _as_rows(self.mask, f"the mask of {self}", bool))
        if self.fixed is not None:
            name = f"the fixed weights of {self}"
            scalar = np.ndim(self.fixed) == 0
            fixed = float(as_finite(self.fixed, name, real=True)) if scalar else None
            object.__setattr__(
                self, "fixed", fixed if scalar else _as_rows(self.fixed, name, float)
            )

    def __str__(self) -> str:
        return f"the link from {self.source!r} to {self.target!r}"

    @property
    def is_diagonal(self) -> bool:
        """Whether it is declared to join each unit to its namesake only."""
        return self.mask == "diagonal" or isinstance(self.fixed, float)

    @property
    def pattern(self) -> Any:
        """The rows of its mask or fixed matrix, or None if it has neither."""
        matrix = self.fixed if self.mask is None else self.mask
        return None if self.is_diagonal else matrix


def _as_rows(matrix: Any, name: str, kind: type) -> tuple[tuple[Any, ...], ...]:
    array = as_finite(matrix, name, real=True)
    if array.ndim != 2:
        raise ValueError(f"Give {name} as a matrix, not with shape {array.shape}.")
    return tuple(map(tuple, array.astype(kind).tolist()))
