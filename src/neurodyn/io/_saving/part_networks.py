"""The saved classes of networks, and their upgrades from format 1."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._saving.saved import Saved

CLASSES = {
    "Network": "networks.Network",
    "Ensemble": "networks.Ensemble",
    "Input": "networks.Input",
    "Layer": "networks.Layer",
    "Link": "networks.Link",
    "Measured": "networks.Measured",
    "Residual": "networks.Residual",
}

FROM_1: dict[str, Callable[[Saved], Any]] = {}


def networks_sensitivities_from_1(network: Saved, padded: Array) -> Array:
    """Return only those of a network's saved sensitivities that its links let be non-zero.

    Format 1 held each row from its first such entry to its last, widened to multiples of eight,
    with a gap of eight between rows.
    """
    if not padded.size:
        return padded
    rows, at = [], 0
    for weights in filter(None, _networks_state_pattern(network.state)):
        columns = np.flatnonzero([digit == "1" for digit in reversed(f"{weights:b}")])
        first, end = columns[0] // 8 * 8, columns[-1] // 8 * 8 + 8
        rows.append(padded[at + columns - first])
        at += end - first + 8
    if at - 8 != len(padded):
        raise ValueError("The saved sensitivities do not fit the network.")
    return np.concatenate(rows)


def _networks_state_pattern(network: dict[str, Any]) -> list[int]:
    """Return the weights on which each entry of a saved network's state can depend, as bits."""
    parts = {part.state["name"]: part for part in network["layers"]}
    links = [link.state for link in network["links"]]
    n_outputs = parts[network["output"]].state["size"]
    sizes = {name: part.state.get("size", n_outputs) for name, part in parts.items()}
    # For each (layer, unit): the weights and the past values that reach it within one sample.
    weights: dict[tuple[str, int], int] = defaultdict(int)
    past: dict[tuple[str, int], set[tuple[str, int]]] = defaultdict(set)
    waiting, n_weights = [name for name, part in parts.items() if part.name == "Layer"], 0
    while waiting:
        late = {e["target"] for e in links if 0 in e["delays"] and e["source"] in waiting}
        name = waiting.pop([each in late for each in waiting].index(False))
        for unit in range(sizes[name]):
            first = n_weights
            n_weights += parts[name].state["bias"]
            for link in (each for each in links if each["target"] == name):
                sources = [(link["source"], k) for k in _networks_sources(link, unit, sizes)]
                n_weights += len(sources) * len(link["delays"]) * (link["fixed"] is None)
                past[name, unit].update(sources if any(link["delays"]) else [])
                for source in sources if 0 in link["delays"] else []:
                    weights[name, unit] |= weights[source]
                    past[name, unit] |= past[source]
            weights[name, unit] |= (1 << n_weights) - (1 << first)
    for name, part in parts.items():
        if name == network["output"] or part.name in ("Measured", "Residual"):
            weights |= {(name, unit): (1 << n_weights) - 1 for unit in range(n_outputs)}
    while stale := [(a, b) for a in past for b in past[a] if weights[b] & ~weights[a]]:
        for reader, source in stale:
            weights[reader] |= weights[source]
    state = []
    for name in parts:
        delays = [delay for link in links if link["source"] == name for delay in link["delays"]]
        state += [weights[name, unit] for unit in range(sizes[name])] * max(delays, default=0)
    return state


def _networks_sources(link: dict[str, Any], unit: int, sizes: dict[str, int]) -> Iterable[int]:
    """Return the units of its source that a saved link brings to one unit of its target."""
    matrix = link["fixed"] if link["mask"] is None else link["mask"]
    if matrix is None:
        return range(sizes[link["source"]])
    return [unit] if isinstance(matrix, str | float) else np.flatnonzero(matrix[unit]).tolist()
