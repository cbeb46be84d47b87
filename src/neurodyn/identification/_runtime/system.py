"""What a fitted model needs of its members' equations."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

from neurodyn._checks import Array
from neurodyn.identification._fitting.simulator import Blocks, Fit, Simulator
from neurodyn.networks import Link, Part, Simulation


class Runner(Protocol):
    """Several systems that run side by side. It keeps nothing between calls."""

    def run(
        self, starts: Sequence[Array], u: Array, y: Array | None = None, horizon: int = 1
    ) -> Array:
        """Return (systems, samples, outputs); entry k has seen `y` up to ``k - horizon``.

        A start that is too short is continued with zeros. A run that blows up ends in NaN.
        """


class Subnetwork(NamedTuple):
    """Layers and links to put in a larger network, and their weights."""

    layers: list[Part]
    links: list[Link]
    blocks: Blocks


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

    def run(self, u: Array, start: Array) -> Simulation:
        """Return a free run, or raise DivergenceError."""

    def tangent(self, z: Array, u: Array) -> tuple[Array, Array]:
        """Return ``[z⁺; y]``, and its derivative with respect to ``[z; u]``."""

    def as_fit(self, starts: Array) -> Fit:
        """Return the form that is trained."""

    def as_subnetwork(self, source: str, suffix: str) -> Subnetwork:
        """Return the form that is exported and adapted, which reads u from the layer `source`.

        The names of its layers end in `suffix`, and the output's begins with "y".
        """

    def with_disturbances(self, poles: Array) -> Self:
        """Return the system with a state for each pole and output, which adds to that output."""

    def observer(self) -> tuple[Simulator, Array]:
        """Return the one-step predictor, and where its gain lies in its parameters.

        It has no other parameters. It takes u and a constant 1, and its state begins with z.
        """

    @classmethod
    def side_by_side(cls, systems: Sequence[Self], gains: Sequence[Array] | None = None) -> Runner:
        """Return the form that simulates; with observers' `gains`, the one that predicts.

        Each is a stack of a gain for each sample, of which the last holds from then on.
        """
