"""The parts from which a network is described, and the checks that they make a network."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import length_hint
from typing import Any

import numpy as np

from neurodyn._checks import as_choice, as_count, as_finite
from neurodyn._memory import check_fits

ACTIVATIONS = ("linear", "tanh", "logistic", "relu", "square")

# What a network's tables and their construction take, for each weight or delayed value.
_BYTES_PER_ENTRY = 200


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
        check_fits(_BYTES_PER_ENTRY * length_hint(given), f"The delays of {self}", "Use fewer.")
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
            fixed = as_finite(self.fixed, name, real=True)
            entries = _as_rows(fixed, name, float) if fixed.ndim else float(fixed)
            object.__setattr__(self, "fixed", entries)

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


def check_description(layers: Sequence[Part], links: Sequence[Link], output: str) -> None:
    """Raise an error that names the first fault in a description, if it has one."""
    for part in layers:
        if not isinstance(part, Input | Layer | Measured | Residual):
            raise TypeError(f"layers must hold Input, Layer, Measured or Residual, not {part!r}.")
    for name, count in Counter(part.name for part in layers).items():
        if count > 1:
            raise ValueError(f"{count} layers are called {name!r}; names must differ.")
    parts = {part.name: part for part in layers}
    last = find(parts, output, "output")
    if not isinstance(last, Layer) or not last.size:
        raise ValueError(f"output must name a Layer with at least one unit, not {last}.")
    sizes = sizes_of(layers, output)
    for link in links:
        if not isinstance(link, Link):
            raise TypeError(f"links must hold Link objects, not {link!r}.")
        _check_ends(link, parts, output)
        _check_shape(link, sizes[link.target], sizes[link.source])
    _check_duplicates(links)
    entries = sum(_count_entries(link, sizes) for link in links) + sum(sizes.values())
    check_fits(entries * _BYTES_PER_ENTRY, "This network", "Use fewer units or shorter delays.")
    evaluation_order(layers, links)


def find(parts: dict[str, Part], name: str, role: str) -> Part:
    """Return the part of this name, or raise an error that lists the names there are."""
    if not isinstance(name, str) or name not in parts:
        known = ", ".join(map(repr, parts))
        raise ValueError(f"Unknown layer {name!r} as {role}; the layers are {known}.")
    return parts[name]


def sizes_of(layers: Sequence[Part], output: str) -> dict[str, int]:
    """Return each part's size; fed-back measurements have the size of the output."""
    sizes = {part.name: part.size for part in layers if isinstance(part, Input | Layer)}
    return {part.name: sizes.get(part.name, sizes[output]) for part in layers}


def evaluation_order(layers: Sequence[Part], links: Sequence[Link]) -> list[Layer]:
    """Return the layers as listed, except that each follows those that it reads with no delay."""
    waiting = {part.name: part for part in layers if isinstance(part, Layer)}
    needs: dict[str, set[str]] = {name: set() for name in waiting}
    for link in links:
        if 0 in link.delays and link.source in waiting:
            needs[link.target].add(link.source)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(map(repr, error.args[1]))
        raise ValueError(
            f"The links {cycle} form a cycle with no delay; give one of them delays=[1]."
        ) from None
    order = []
    while waiting:
        ready = next(name for name in waiting if waiting.keys().isdisjoint(needs[name]))
        order.append(waiting.pop(ready))
    return order


def _check_ends(link: Link, parts: dict[str, Part], output: str) -> None:
    source = find(parts, link.source, f"the source of {link}")
    target = find(parts, link.target, f"the target of {link}")
    if not isinstance(target, Layer):
        raise ValueError(f"Only a Layer can be the target of a link, but {link} ends at {target}.")
    if 0 in link.delays and not isinstance(source, Input | Layer):
        raise ValueError(
            f"{source.name!r} is known only after the output, so {link} needs delays of 1 or more."
        )
    is_loop = source is target or (isinstance(source, Residual) and target.name == output)
    if link.stable and not (is_loop and target.activation == "linear" and link.fixed is None):
        raise ValueError(
            "stable=True suits only a trained link to a linear layer from itself or from its "
            f"Residual, which {link} is not."
        )


def _check_shape(link: Link, n_targets: int, n_sources: int) -> None:
    if link.is_diagonal and n_targets != n_sources:
        raise ValueError(
            f"{link.source!r} has size {n_sources} and {link.target!r} has size {n_targets}, "
            f"but {link} is diagonal, so they must be equal."
        )
    if link.pattern is not None and np.shape(link.pattern) != (n_targets, n_sources):
        raise ValueError(
            f"The matrix of {link} has shape {np.shape(link.pattern)}, but the sizes of its "
            f"target and source make it {(n_targets, n_sources)}."
        )


def _check_duplicates(links: Sequence[Link]) -> None:
    trained = [link for link in links if link.fixed is None]
    uses = Counter((str(link), delay) for link in trained for delay in link.delays)
    for (link, delay), count in uses.items():
        if count > 1:
            raise ValueError(f"Delay {delay} of {link} is given {count} times.")


def _count_entries(link: Link, sizes: dict[str, int]) -> int:
    per_delay = sizes[link.target] * (1 if link.is_diagonal else sizes[link.source])
    return per_delay * len(link.delays) + sizes[link.source] * max(link.delays, default=0)
