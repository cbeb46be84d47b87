"""What a fitted model needs of its members' equations."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import Bound, call_bound
from neurodyn._native.handles import Handle
from neurodyn._native.jit import array_type, driver, types
from neurodyn.identification._fitting.simulator import Fit
from neurodyn.identification._runtime.symbolic import Graph, Term
from neurodyn.networks import Simulation


class Stepper:
    """Systems side by side as one compiled entry, which simulates, filters and plans.

    The kernel is ``steps(held, points, u, outputs, slopes, advance)``, and other kernels reach it
    by ``call_bound(address, points, ...)``. It never raises: a run that blows up ends in NaN.

    - `points` has a row for each system. It begins with z, which the run moves on, and goes on with
      a load that is added to each input. Further entries are left alone.
    - `u` has a row for each sample.
    - `outputs` receives y, as (systems, samples or more, outputs).
    - `slopes` receives the derivative of ``[z⁺; y]`` by ``[z; u]``, as (systems, samples or more,
      rows, columns), unless it has no samples.
    - Without `advance`, only the outputs and their slopes will be read.

    One object serves one thread.

    Attributes
    ----------
    parameters : ndarray
        The flat array that the kernel reads, for a controller that adapts them.
    """

    def __init__(
        self,
        steps: Callable[..., None],
        held: Handle,
        n_states: int,
        n_inputs: int,
        n_outputs: int,
        n_members: int,
        parameters: Array,
    ) -> None:
        arrays = (array_type(np.float64, ndim) for ndim in (2, 2, 3, 4))
        self._bound = Bound(steps, held, *arrays, types.boolean)
        self.address, self.parameters = self._bound.address, parameters
        self.n_states, self.n_inputs, self.n_outputs = n_states, n_inputs, n_outputs
        self.n_members = n_members

    def new_slopes(self, n_samples: int) -> Array:
        """Return room for the slopes of this many samples."""
        n = self.n_states
        return np.zeros((self.n_members, n_samples, n + self.n_outputs, n + self.n_inputs))

    def points(self, states: Sequence[Array]) -> Array:
        """Return the systems' states as `points`, with no loads."""
        points = np.zeros((self.n_members, self.n_states + self.n_inputs))
        for row, state in zip(points, states, strict=True):
            row[: len(state)] = state
        return points

    def run(self, starts: Sequence[Array], u: Array) -> Array:
        """Return the free runs, as (systems, samples, outputs)."""
        return self.advance(self.points(starts), u)

    def advance(self, points: Array, u: Array) -> Array:
        """Do `run` from `points`, and move them on."""
        outputs = np.empty((self.n_members, len(u), self.n_outputs))
        signal = np.ascontiguousarray(u).reshape(len(u), self.n_inputs)
        _run(self.address, points, signal, outputs, self.new_slopes(0))
        return outputs


@driver
def _run(address: int, points: Array, u: Array, outputs: Array, slopes: Array) -> None:
    call_bound(address, points, u, outputs, slopes, True)


class StateUnits(NamedTuple):
    """The meaning of a physical system's state, which is ``centre + scale * z`` to the user."""

    names: tuple[str, ...]
    centre: Array
    scale: Array


class System(Protocol):
    """Dynamics ``z⁺ = F(z, u)``, ``y = G(z, u)`` on standardised signals, in each of their forms.

    This is all that a fitted model knows of its members' equations.
    """

    @property
    def n_states(self) -> int:
        """The length of z."""

    @property
    def n_inputs(self) -> int:
        """The length of u."""

    @property
    def n_outputs(self) -> int:
        """The length of y."""

    @property
    def is_linear(self) -> bool:
        """Whether F and G are affine."""

    @property
    def state_units(self) -> StateUnits | None:
        """What z means, unless it is a black box."""

    @property
    def n_substeps(self) -> int:
        """How many times the step of `formulas` is taken in a sample."""

    def run(self, u: Array, start: Array) -> Simulation:
        """Return a free run, or raise DivergenceError."""

    def tangent(self, z: Array, u: Array) -> tuple[Array, Array]:
        """Return ``[z⁺; y]``, and its derivative with respect to ``[z; u]``."""

    def as_fit(self, starts: Array) -> Fit:
        """Return the form that is trained."""

    def formulas(self, graph: Graph, z: Sequence[Term], u: Sequence[Term]) -> Sequence[Term]:
        """Return the form that is exported: z after one substep, and then y before it."""

    @classmethod
    def side_by_side(cls, systems: Sequence[Self]) -> Stepper:
        """Return the form that runs. A system with fewer states than another gets idle ones."""
