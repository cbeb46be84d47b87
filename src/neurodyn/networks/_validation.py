"""Checks that parts and links make a network, and the order in which its layers are computed."""

import graphlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from neurodyn._memory import check_fits
from neurodyn.networks._parts import BYTES_PER_ENTRY, Input, Layer, Link, Measured, Part, Residual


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
    check_fits(entries * BYTES_PER_ENTRY, "This network", "Use fewer units or shorter delays.")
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
