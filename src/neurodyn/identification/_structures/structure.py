"""What the search needs to know of a kind of model."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.simulator import Fit
from neurodyn.identification._runtime.system import System


class Recipe(NamedTuple):
    """What a structure may make a start from.

    Attributes
    ----------
    linear : Fit
        A linear model that was trained on `segments`.
    variant : int
        Each small number asks for another start; the structure decides how they differ.
    order : int or None
        The order that the user has fixed.
    units, decay, sharpness
        The number of hidden units, the penalty that they will get, and the scale of their weights.
        Gentle units are nearly polynomials, and extrapolate better; sharp ones find kinks sooner.
    may_add_states : bool
    """

    linear: Fit
    segments: Sequence[Record]
    variant: int
    order: int | None
    units: int
    decay: float
    sharpness: float
    may_add_states: bool


class Structure(abc.ABC):
    """A kind of model: how to start one, to enlarge it, and to turn it into a member's system.

    Attributes
    ----------
    name, title : str
        What `identify` and the summary call it.
    variants : tuple of int
        The starts that every search tries.
    grows_into : Structure or None
        The structure of what `grow` returns, or None if its size is fixed.
    """

    name: str
    title: str
    variants: tuple[int, ...] = (0,)
    grows_into: "Structure | None" = None

    @abc.abstractmethod
    def start(self, recipe: Recipe, rng: np.random.Generator) -> Fit:
        """Return an untrained fit, with a start for each of the recipe's segments."""

    def grow(
        self,
        fit: Fit,
        segments: Sequence[Record],
        units: int,
        states: int,
        rng: np.random.Generator,
    ) -> Fit:
        """Return a fit that behaves as this one does, with this many more units and states."""
        raise NotImplementedError(f"A {self.title} has a fixed size.")

    @abc.abstractmethod
    def finish(self, fit: Fit, segments: Sequence[Record]) -> tuple[System, Array]:
        """Return the system of a trained fit, and its start for each of the leading segments."""

    def n_units(self, fit: Fit) -> int:
        """Return the number of hidden units."""
        return 0

    def penalised(self, fit: Fit) -> Array:
        """Return 1 for each parameter that weight decay applies to, and 0 for the others."""
        return np.zeros(fit.simulator.n_parameters)
