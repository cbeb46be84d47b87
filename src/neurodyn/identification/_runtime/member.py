"""One trained network of a model, with all that is needed to start it and to correct it."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array, as_finite, as_real
from neurodyn.errors import DivergenceError
from neurodyn.identification._descent import estimate_starts
from neurodyn.identification._fitting.objective import Fit
from neurodyn.identification._observer import DISTURBANCE_POLES, fit_gain
from neurodyn.identification._records import Record
from neurodyn.identification._starts import whitened
from neurodyn.identification._structures.state_space import StateSpace
from neurodyn.networks import simulate

_START_ERROR = 3.0
_NEWTON_STEPS = 30
_SETTLING_SAMPLES = 4000
# In a whitened state: further than any training run went.
_FAR = 8.0


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """A state-space network on standardised signals, with a state that is white in training.

    Attributes
    ----------
    rest : array
        The state of the plant at rest.
    gain : array
        The observer's gain.
    noise : float
        The mean square error to expect of a simulation.
    """

    system: StateSpace
    rest: Array
    gain: Array
    noise: float

    def __post_init__(self) -> None:
        n, outputs = self.system.n_states, self.system.n_outputs
        shapes = as_finite(self.rest, "rest").shape, as_finite(self.gain, "gain").shape
        if shapes != ((n,), (n + len(DISTURBANCE_POLES) * outputs, outputs)):
            raise ValueError("The rest state and the gain do not fit the system.")
        as_real(self.noise, "noise", at_least=0)

    def start(self, record: Record) -> Array:
        """Return the state that best explains a short record, or else the state at rest."""
        if not np.isfinite(record.y).any():
            return self.rest
        mean = Fit(*self.system.lowered, np.zeros((1, self.system.n_states)))
        return estimate_starts(mean, [record], self.noise).starts[0]

    def state_after(self, record: Record) -> Array:
        """Return the state at the end of a short record."""
        return simulate(*self.system.lowered, record.u, self.start(record)).final_state


class Handover(NamedTuple):
    """What a worker needs to turn a fit into a member.

    `stretches` match the fit's leading starts, and so do `observed`, which train the observer.
    """

    fit: Fit
    stretches: Sequence[Record]
    observed: Sequence[Record]
    noise: float
    rest_input: Array


def finish_member(handover: Handover) -> Member:
    """Whiten the state, find the rest state, and train the observer."""
    fit, stretches, observed, noise, rest_input = handover
    system, starts = whitened(fit, stretches)
    # A mode slower than the record may as well be an integrator, which rests where training began.
    slowest = 2 / max(len(each.u) for each in observed)
    rest = equilibrium(system, rest_input, starts[0], slowest=slowest)
    # From perfect starts, an observer would never learn to correct a slow or unstable mode.
    wrong = starts[: len(observed)] + _START_ERROR * math.sqrt(noise)
    return Member(
        system, starts[0] if rest is None else rest, fit_gain(system, observed, wrong), noise
    )


def equilibrium(
    system: StateSpace, u: Array, near: Array, *, y: Array | None = None, slowest: float = 1e-4
) -> Array | None:
    """Return a state that the constant input `u` holds still, or None if none is in reach.

    Modes that move by less than `slowest` a sample count as still. `y` picks among several.
    """
    n = system.n_states
    # Rows for the state's change and, much more lightly, for the miss of the output.
    shares = np.repeat([1.0, 0.0 if y is None else 10 * slowest], [n, system.n_outputs])
    identity, wanted = np.eye(len(shares), n), np.zeros(system.n_outputs) if y is None else y

    def newton(state: Array) -> Array | None:
        for _ in range(_NEWTON_STEPS):
            values, slopes = system.tangent(state, u)
            miss = shares * (values - np.concatenate([state, wanted]))
            slope = shares[:, None] * (slopes - identity)
            left, sizes, right = np.linalg.svd(slope, full_matrices=False)
            step = (miss @ left / np.where(sizes > slowest, sizes, np.inf)) @ right
            length = math.sqrt(step @ step)
            state = state - step / max(1.0, length)
            if length < 1e-10:
                return state
        return None

    found = newton(near)
    if found is None or np.abs(found).max() > _FAR:
        with contextlib.suppress(DivergenceError):
            held = np.tile(u, (_SETTLING_SAMPLES, 1))
            found = newton(simulate(*system.lowered, held, near).final_state)
    return found
