"""Where a model comes to rest: the state for a constant input, and the input for an output."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError
from neurodyn.identification._runtime.system import System
from neurodyn.networks import OUTLIER

# Shares of its distance that a mode moves in a sample. Below the first, a fit cannot tell it from
# an integrator; below the second, nor can arithmetic.
_SLOW, _STILL = 1e-4, 1e-7
_NEWTON_STEPS = 30
_SETTLING_RUNS = (256, 1024, 4096)
_SETTLED = 1e-9
# In a state of unit size: further than any training run went.
_FAR = 8.0


class Tangent(NamedTuple):
    """A system near a state: its matrices, its output, and how far the state moves in a sample."""

    A: Array
    B: Array
    C: Array
    D: Array
    y: Array
    movement: Array
    state: Array

    @classmethod
    def of(cls, system: System, state: Array, u: Array) -> "Tangent":
        """Return the tangent at this state and input."""
        n, (values, slopes) = len(state), system.tangent(state, u)
        blocks = slopes[:n, :n], slopes[:n, n:], slopes[n:, :n], slopes[n:, n:]
        return cls(*blocks, values[n:], values[:n] - state, state)

    @property
    def sums(self) -> Array:
        """Mark the states that only add up an input."""
        return (np.eye(len(self.A)) == self.A).all(axis=1)

    @property
    def is_unstable(self) -> bool:
        """Whether a mode clearly grows."""
        return bool(np.abs(np.linalg.eigvals(self.A)).max(initial=0.0) > 1 + _SLOW)


def equilibrium(
    system: System, u: Array, near: Array, *, y: Array | None = None, slowest: float = _SLOW
) -> Array | None:
    """Return a state that the constant input `u` holds still, or None if none is in reach.

    Modes that move by less than `slowest` a sample stay put, or go where they give the output `y`.
    """
    found = _newton(system, u, near, y, slowest)
    if found is None or np.abs(found).max() > _FAR:
        later = np.where(Tangent.of(system, near, u).sums, near, _run_out(system, u, near))
        found = _newton(system, u, later, y, slowest)
    return found


def _newton(system: System, u: Array, z: Array, y: Array | None, slowest: float) -> Array | None:
    for _ in range(_NEWTON_STEPS):
        here = Tangent.of(system, z, u)
        # The shortest step would move a running sum too, which no settling ever does.
        may_move = ~here.sums | (y is not None)
        left, sizes, right = np.linalg.svd((here.A - np.eye(len(z))) * may_move)
        step = -(here.movement @ left / np.where(sizes > slowest, sizes, np.inf)) @ right
        if y is not None and len(free := right[sizes <= slowest]):
            step += np.linalg.lstsq(here.C @ free.T, y - here.y - here.C @ step, 1e-8)[0] @ free
        length = math.sqrt(step @ step)
        z = z + (step if system.is_linear else step / max(1.0, length))
        if length < 1e-10 * max(1.0, np.abs(z).max(initial=0.0)):
            return z
    return None


def _run_out(system: System, u: Array, start: Array) -> Array:
    """Return the state after `u` has been held for long, or `start` if the run blows up."""
    state = start
    with contextlib.suppress(DivergenceError):
        for length in () if system.is_linear else _SETTLING_RUNS:
            state = system.run(np.tile(u, (length, 1)), state).final_state
            if np.abs(system.tangent(state, u)[0][: len(state)] - state).max() < _SETTLED:
                break
        return state
    return start


def _reached(system: System, u: Array, start: Array, y: Array | None) -> Tangent | None:
    """Return the tangent where a simulation settles, or else at an equilibrium near its start."""
    # A run would fall away from an output that only a controller can hold.
    is_balanced = y is not None and Tangent.of(system, start, u).is_unstable
    end = start if is_balanced else _run_out(system, u, start)
    state = _newton(system, u, end, y, _STILL if y is None else _SLOW)
    if state is not None and min(np.abs(state).max(), np.abs(state - end).max()) < _FAR:
        tangent = Tangent.of(system, state, u)
        if np.abs(tangent.movement).max() < _SETTLED:
            return tangent
    state = equilibrium(system, u, start, y=y)
    return None if state is None else Tangent.of(system, state, u)


def settled(
    systems: Sequence[System], starts: Sequence[Array], u: Array, y: Array | None
) -> list[Tangent]:
    """Return the tangents of the systems that agree, once `u` has been held from `starts`.

    A minority that runs away or never settles is left out. The list is empty if most do.
    """
    reached = (_reached(system, u, start, y) for system, start in zip(systems, starts, strict=True))
    found = [each for each in reached if each is not None]
    if 2 * len(found) < len(systems) or not found:
        return []
    stable = [each for each in found if not each.is_unstable]
    found = stable if 2 * len(stable) >= len(found) else found
    outputs = np.array([each.y for each in found])
    distances = np.abs(outputs - np.median(outputs, axis=0)).max(axis=1)
    return list(itertools.compress(found, distances <= max(OUTLIER, distances.min())))


def trim(systems: Sequence[System], starts: Sequence[Array], y: Array, guess: Array) -> Array:
    """Return the input, near `guess`, that holds the systems' mean output nearest to `y`."""

    def misses(u: Array) -> Array:
        if not (found := settled(systems, starts, u, y)):
            return np.full(2 * len(y) + len(u), _FAR)
        miss = np.mean([each.y for each in found], axis=0) - y
        # An integrator can stand at any output, but only one input keeps it there.
        ahead = [e.C @ np.linalg.matrix_power(e.A, len(e.A)) @ e.movement for e in found]
        return np.concatenate([miss, np.mean(ahead, axis=0) / _SLOW, 1e-5 * (u - guess)])

    # The unknown is moved off zero, since its size sets the first step and those of differences.
    found = scipy.optimize.least_squares(
        lambda moved: misses(moved - 1 + guess), np.ones(len(guess)), diff_step=1e-5, max_nfev=30
    )
    return found.x - 1 + guess
