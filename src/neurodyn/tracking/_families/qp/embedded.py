"""The tracker of a quadratic program, for a controller to run from inside its own compiled step."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.calls import Bound, call_bound
from neurodyn._native.handles import contents
from neurodyn._native.jit import array_type, kernel, type_of, types
from neurodyn.tracking._families.qp.equation import qp_equation
from neurodyn.tracking._loop.driver import DONE, take_sample
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._loop.host import LoopHost, SampleError


class Program(NamedTuple):
    """The arguments of `QPTracker.step`, to fill in place, and the results of `solve_program`."""

    H: Array
    f: Array
    A: Array
    lower: Array
    upper: Array
    x_min: Array
    x_max: Array
    x: Array
    multipliers: Array
    bound_multipliers: Array
    sample: Sample  # the same memory, as the loop takes it
    Z: Array
    link: Array  # the address of the tracker, and its last status


@kernel
def solve_program(program: Program) -> bool:
    """Solve the program as it stands. On False, Python must call `EmbeddedQP.finish`."""
    call_bound(program.link[0], program.sample, program.Z, program.link)
    return program.link[1] == DONE


class EmbeddedQP:
    """Tracks its `program`, of n variables and m rows, and counts the samples in place of time.

    All is compiled here. Callers must take turns. If H `is_convex`, that is not checked.
    """

    def __init__(self, n: int, m: int, *, tol: float = 1e-10, is_convex: bool = False) -> None:
        lower, upper = np.full((2, m, 1), np.inf) * [[[-1]], [[1]]]
        x_min, x_max = np.full((2, n, 1), np.inf) * [[[-1]], [[1]]]
        H, f, A, Z = np.eye(n), np.zeros((n, 1)), np.zeros((m, n)), np.zeros((2 * n + m + 1, 1))
        sample, link = (H, f, A, lower, upper, x_min, x_max), np.zeros(2, np.int64)
        shapes, equation = [a.shape for a in sample], qp_equation(int(n), int(m), is_convex)
        self._host = LoopHost(equation, shapes, float, tol, range(3, 7), False)
        kinds = types.UniTuple(array_type(float, 2), 7), array_type(float, 2), type_of(link)
        self._bound = Bound(_solve, self._host.handle, *kinds)
        link[0], z = self._bound.address, Z[:, 0]
        self.program = Program(
            H, f[:, 0], A, lower[:, 0], upper[:, 0], x_min[:, 0], x_max[:, 0],
            z[:n], z[2 * n : -1], z[n : 2 * n], sample, Z, link,
        )  # fmt: skip
        self.n_solved = self._host.last_log["time"]  # a live view of one number
        self._host.open()
        self.finish()  # so that there is a state to save

    def finish(self) -> None:
        """Solve the program from Python, whether or not `solve_program` has stopped on it.

        Raises
        ------
        ValueError
            If it has no solution, as `QPTracker.step` does. The tracker is then as it was.
        """
        try:
            self._host.step(self._host.time + 1.0, self.program.sample, self.program.Z, 0.0, False)
        except SampleError as error:
            self._host.undo_stop()
            raise error.cause or ValueError("The quadratic program is not finite.") from None

    def state(self) -> dict[str, Any]:
        """Return a copy of all that decides future results."""
        return self._host.state()

    def restore(self, state: dict[str, Any]) -> None:
        """Take up a `state` of this size."""
        self._host.restore(state)
        self._host.undo_stop()


def _solve(wrapped: Any, sample: Sample, Z: Array, link: Array) -> None:
    _take_next(wrapped, sample, Z, link)


@kernel
def _take_next(wrapped: Any, sample: Sample, Z: Array, link: Array) -> None:
    link[1] = take_sample(wrapped, contents(wrapped).last_log[0]["time"] + 1.0, sample, Z)
