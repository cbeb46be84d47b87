"""What fitting needs of a model, and how a network provides it."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.records import Record
from neurodyn.networks import Network, SegmentedRun, Sensitivities, pull_back

Unknowns = Literal["parameters", "start", "both"]
Blocks = Mapping[tuple[str, str], Array]


class Segments:
    """Records joined end to end. Each is run from a starting state of its own.

    Attributes
    ----------
    u, y : ndarray, shape (samples, channels)
    bounds : ndarray of int
        The first sample of each segment, and then the number of samples.
    spans : list of slice
        The samples of each segment.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        self.u = np.ascontiguousarray(np.vstack([each.u for each in records]))
        self.y = np.ascontiguousarray(np.vstack([each.y for each in records]))
        self.bounds = np.cumsum([0, *(len(each.u) for each in records)])
        self.spans = list(itertools.starmap(slice, itertools.pairwise(self.bounds.tolist())))

    def __iter__(self) -> Iterator[Record]:
        return (Record(self.u[span], self.y[span]) for span in self.spans)


class SensitivityRun(Protocol):
    """A run that gives the Jacobian of its outputs a block at a time, so that none need be kept."""

    def restart(self, parameters: Array | None, start: Array, /) -> None:
        """Go back to the first sample; None keeps the parameters."""

    def run(self, u: Array, y: Array, /, *, out: Array) -> object:
        """Go on through these samples, and fill `out`, of shape (samples, outputs, unknowns)."""


class Simulator(Protocol):
    """A family of models: parameters and a starting state turn inputs into outputs.

    Workers share a simulator, so it must be picklable and keep nothing between calls. Damping and
    priors treat all unknowns alike, so parameters and states should be scaled to about unit size,
    with zero as a plausible state. A run that blows up may raise DivergenceError.
    """

    @property
    def n_parameters(self) -> int:
        """The length of the vector of parameters."""

    @property
    def n_states(self) -> int:
        """The length of a starting state."""

    @property
    def cost(self) -> float:
        """Nominal nanoseconds a sample, for a Jacobian and a few runs.

        It is a count of operations, so a search that it steers never depends on the clock.
        """

    def errors(self, segments: Segments) -> Callable[[Array, Array], Array]:
        """Return a function from the parameters and a start for each segment to the errors.

        These are a new array of the outputs less ``segments.y``.
        """

    def jacobian(self, parameters: Array, wrt: Unknowns) -> SensitivityRun:
        """Return a run that differentiates the outputs; for both, the parameters come first."""

    def pull_back(self, parameters: Array, start: Array, segment: Record, errors: Array) -> Array:
        """Return ``Jᵀ errors`` of one segment: for the parameters, and then for the start."""


class Fit(NamedTuple):
    """A simulator, its parameters, and one starting state for each segment of data."""

    simulator: Simulator
    parameters: Array
    starts: Array


@dataclasses.dataclass(frozen=True, eq=False)
class NetworkSimulator:
    """A network as a `Simulator`, whose parameters are its weights."""

    network: Network

    @property
    def n_parameters(self) -> int:
        """The number of weights."""
        return self.network.n_weights

    @property
    def n_states(self) -> int:
        """The number of delayed values."""
        return self.network.n_states

    @property
    def cost(self) -> float:
        """See `Simulator`. The coefficients were fitted once to timings of the engine."""
        weights, n = self.n_parameters, self.n_states
        recursion = (weights + n) * min(n * (n + self.network.n_outputs), weights)
        return 900 + 5 * weights + 0.07 * recursion

    def errors(self, segments: Segments) -> Callable[[Array, Array], Array]:
        """Run all the segments in one compiled call."""
        run = SegmentedRun(self.network, segments.u, segments.y, segments.bounds)

        def errors_at(weights: Array, starts: Array) -> Array:
            if (outputs := run.outputs(weights, starts)) is None:
                raise DivergenceError("The network blows up with these weights.")
            return outputs - segments.y

        return errors_at

    def jacobian(self, parameters: Array, wrt: Unknowns) -> SensitivityRun:
        """Differentiate by real-time recurrent learning."""
        return Sensitivities(self.network, parameters, wrt=wrt.replace("parameters", "weights"))

    def pull_back(self, parameters: Array, start: Array, segment: Record, errors: Array) -> Array:
        """Differentiate by backpropagation through time."""
        found = pull_back(
            self.network, parameters, segment.u, errors, start=start, measured=segment.y
        )
        return np.concatenate([found.weights, found.start])


def weights_from(network: Network, blocks: Blocks) -> Array:
    """Return the weight vector that holds a matrix for each source and target.

    The source "1" gives the biases.
    """
    weights = np.zeros(network.n_weights)
    for (source, target), block in blocks.items():
        index = (
            network.bias_index(target)[:, None] if source == "1" else network.index(source, target)
        )
        weights[index[index >= 0]] = block[index >= 0]
    return weights
