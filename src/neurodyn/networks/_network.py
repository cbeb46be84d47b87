"""A network as a description: layers, and links with delays."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn.networks._description import Input, Link, Measured, Part, check_description, find
from neurodyn.networks._lowering import NetworkLayout
from neurodyn.networks._online_model import NetworkKernel, start_kernel
from neurodyn.online import Model, Scaling

# Where a learner puts the targets of an output unit that cannot reach every value.
_TARGET_RANGES = {"tanh": (-0.7, 0.7), "logistic": (0.15, 0.85), "relu": (1, 3), "square": (1, 3)}


@dataclasses.dataclass(frozen=True)
class Network(Model):
    """Layers joined by links with delays. One engine runs and differentiates any such description.

    A network holds no weights: they are a flat vector, which `index` and `bias_index` address. Its
    state is the vector of all delayed values, which `state_index` addresses. It is a model for
    `Learner`, which trains it by real-time recurrent learning.

    Parameters
    ----------
    layers : sequence of Input, Layer, Measured and Residual
    links : sequence of Link
    output : str
        The name of the layer whose units are the outputs.
    seed : int
        Chooses the random weights that learning starts from.

    Raises
    ------
    ValueError
        If links form a cycle with no delay, name an unknown layer, or do not fit their layers.

    Examples
    --------
    >>> from neurodyn.networks import Input, Layer, Link
    >>> network = Network(
    ...     layers=[Input("x", 1), Layer("h", 4, "tanh"), Layer("y", 1, "linear")],
    ...     links=[Link("x", "h"), Link("h", "h", delays=[1]), Link("h", "y")],
    ...     output="y",
    ... )
    >>> network.n_weights, network.n_states
    (29, 4)
    """

    layers: Sequence[Part]
    links: Sequence[Link]
    output: str = "y"
    seed: int = 0
    scaled: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        object.__setattr__(self, "links", tuple(self.links))
        object.__setattr__(self, "seed", as_count(self.seed, "seed", at_least=0))
        check_description(self.layers, self.links, self.output)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def layout(self) -> NetworkLayout:
        """The tables that the engine runs."""
        return NetworkLayout(self.layers, self.links, self.output)

    @property
    def n_inputs(self) -> int:  # type: ignore[override]
        """The number of input channels."""
        return self.layout.wiring.n_inputs

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        """The number of output channels."""
        return self.layout.wiring.n_outputs

    @functools.cached_property
    def recurrent(self) -> bool:  # type: ignore[override]
        """Whether some delayed value depends on the weights while outputs are being measured."""
        given = {part.name for part in self.layers if isinstance(part, Input | Measured)}
        return any(any(link.delays) for link in self.links if link.source not in given)

    @property
    def n_states(self) -> int:
        """The length of the state vector."""
        return self.layout.n_states

    @property
    def n_weights(self) -> int:
        """The number of trained weights, biases included."""
        return self.layout.n_weights

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each layer, by name."""
        return dict(self.layout.sizes)

    def index(self, source: str, target: str, delay: int | None = None) -> Array:
        """Return where a link's matrix lies in the weight vector; -1 marks a masked entry.

        The result has shape (target size, source size). `delay` may be left out if there is one.
        """
        delays = [
            delay
            for link in self.links
            if (link.source, link.target) == (source, target) and link.fixed is None
            for delay in link.delays
        ]
        if not delays:
            raise ValueError(f"No trained link leads from {source!r} to {target!r}.")
        if delay is None and len(delays) == 1:
            delay = delays[0]
        if delay is None or delay not in delays:
            raise ValueError(
                f"delay must be one of {delays} for {source!r} to {target!r}, not {delay}."
            )
        return self.layout.weight_indices(target, self.layout.slots_of(source, delay))

    def bias_index(self, layer: str) -> Array:
        """Return where a layer's biases lie in the weight vector."""
        if not getattr(self._part(layer), "bias", False):
            raise ValueError(f"{layer!r} has no bias.")
        return self.layout.weight_indices(layer, range(self.layout.one, self.layout.one + 1))[:, 0]

    def state_index(self, layer: str, delay: int = 1) -> Array:
        """Return where a layer's values of `delay` samples ago lie in the state vector."""
        if (self._part(layer).name, as_count(delay, "delay")) not in self.layout.slots:
            raise ValueError(f"No link reads {layer!r} with a delay of {delay} or more.")
        return np.array(self.layout.slots_of(layer, delay), int)

    def initial_weights(self, seed: int | None = None) -> Array:
        """Return random weights that suit standardised data and leave all feedback stable."""
        random = np.random.default_rng(self.seed if seed is None else seed)
        return random.uniform(-1.0, 1.0, self.n_weights) * _initial_ranges(self.layout)

    def teacher_forced(self) -> "Network":
        """Return the network that feeds back the measured output in place of its own.

        The two share their weights' layout. Where a measurement is missing, the output stands in.
        """
        taken = {part.name for part in self.layers}
        name = f"measured {self.output}"
        links = []
        for link in self.links:
            if link.source != self.output:
                links.append(link)
                continue
            for delay in link.delays:
                source = name if delay else self.output
                links.append(dataclasses.replace(link, source=source, delays=delay, stable=False))
        if not any(link.source == name for link in links):
            raise ValueError(f"No link feeds {self.output!r} back, so there is nothing to force.")
        layers = self.layers if name in taken else (*self.layers, Measured(name))
        return dataclasses.replace(self, layers=layers, links=links)

    def start(self, dtype: Any) -> NetworkKernel:
        """Return the kernel that a `Learner` runs, at rest."""
        return start_kernel(self.layout, self.links, self.recurrent)

    def choose_scaling(self, xs: Array, ys: Array) -> Scaling:
        """Standardise the data, but keep the targets within reach of a nonlinear output unit."""
        standard = Scaling.standardizing(xs, ys)
        if self._output_activation not in _TARGET_RANGES:
            return standard
        low, high = _TARGET_RANGES[self._output_activation]
        least, most = (np.nan_to_num(extreme.reduce(ys, axis=0)) for extreme in (np.fmin, np.fmax))
        scale = (most - least) / (high - low)
        return dataclasses.replace(standard, y_offset=least - low * scale, y_scale=scale)

    def target_limit(self) -> float:
        """Return the size beyond which a scaled target counts as out of range."""
        return 1.0 if self._output_activation in ("tanh", "logistic") else super().target_limit()

    @property
    def _output_activation(self) -> str:
        return next(each.activation for each in self.layout.order if each.name == self.output)

    def _part(self, name: str) -> Part:
        return find({part.name: part for part in self.layers}, name, "layer")


def _initial_ranges(layout: NetworkLayout) -> Array:
    ranges = [np.zeros(0)]
    is_recurrent = np.zeros(layout.n_slots, bool)
    is_recurrent[: layout.n_states] = np.array(layout.origins) > layout.one
    for stage, layer in zip(layout.stages, layout.order, strict=True):
        for group in layout.groups_of(stage):
            if group.fixed or not group.fan_in:
                continue
            sources = np.array(layout.sources_of(group))
            # Nonlinear units start spread over their curved range; the output starts small.
            is_output = group.slot in layout.output_slots
            row = np.full(group.fan_in, (0.5 if is_output else 1.5) / np.sqrt(group.fan_in))
            recurrent = is_recurrent[sources]
            if recurrent.any():
                count = recurrent.sum()
                row[recurrent] = 0.5 / (count if layer.activation == "linear" else np.sqrt(count))
            ranges.append(np.tile(row, group.size))
    return np.concatenate(ranges)
