"""Linear models at an operating point, and the way to python-control."""

import dataclasses
import threading
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._runtime.member import Member, equilibrium

_PADE_ORDER = 5
# Two threads in `catch_warnings` at once would leave one's filter in place for good.
_filtering_warnings = threading.Lock()


@dataclasses.dataclass(frozen=True, eq=False)
class Linearization:
    """``x⁺ = A x + B δu`` or ``ẋ = A x + B δu``, and ``δy = C x + D δu``, in the user's units.

    Attributes
    ----------
    A, B, C, D : ndarray
    u, y : ndarray
        The operating point.
    sample_time : float or None
        Zero for continuous time; None for discrete time with no sample time given.
    dead_times : ndarray
        Of each input, in continuous time only: in discrete time they are among the states.
    input_names, output_names : tuple of str
    """

    A: Array
    B: Array
    C: Array
    D: Array
    u: Array
    y: Array
    sample_time: float | None
    dead_times: Array
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]

    def __iter__(self) -> Any:
        return iter((self.A, self.B, self.C, self.D))

    @property
    def poles(self) -> Array:
        """The eigenvalues of A."""
        return np.linalg.eigvals(self.A)

    def in_continuous_time(self, dead_times: Array) -> Self:
        """Undo a zero-order hold, or use the bilinear map if a pole is zero or real and negative.

        No real continuous system has such a pole when sampled.
        """
        A, B, C, D = self
        n, step, poles = len(A), self.sample_time or 1.0, self.poles
        if ((poles.real < 1e-9) & (np.abs(poles.imag) < 1e-9)).any():
            inverse = np.linalg.inv(np.eye(n) + A)
            rates = 2 * inverse @ np.hstack([A - np.eye(n), B])
            C, D = 2 * C @ inverse, D - C @ inverse @ B
        else:
            held = np.eye(n + B.shape[1])
            held[:n] = np.hstack([A, B])
            # SciPy remarks on errors as small as 1e-13.
            with _filtering_warnings, warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                rates = scipy.linalg.logm(held).real[:n]
        A, B = np.split(rates / step, [n], axis=1)
        return dataclasses.replace(self, A=A, B=B, C=C, D=D, sample_time=0.0, dead_times=dead_times)

    def to_control(self) -> Any:
        """Return a python-control ``StateSpace``; dead times become Padé approximations."""
        control = import_control()
        step = True if self.sample_time is None else self.sample_time
        system = control.ss(*self, dt=step)
        if self.dead_times.any():
            lags = [control.ss(control.tf(*control.pade(t, _PADE_ORDER))) for t in self.dead_times]
            system = system * control.append(*lags)
        return control.ss(system, **signal_names(self.input_names, self.output_names))


def linearize(
    preprocessing: Preprocessing,
    members: Sequence[Member],
    u: Array,
    y: Array | None,
    sample_time: float | None,
) -> Linearization:
    """Return the members' mean in discrete time, at the equilibrium for `u` that is nearest `y`.

    The state is the past inputs that the dead times need, latest first, and then each member's.
    """
    inputs, outputs, used = preprocessing.inputs, preprocessing.outputs, preprocessing.used
    drive, wanted = preprocessing.held(u), None if y is None else outputs.standardise(y)
    m, share = len(u), outputs.scale[:, None] / len(members)
    first = n_past = m * int(preprocessing.delays.max())
    size = n_past + sum(each.system.n_states for each in members)
    check_fits(8 * size**2, "This linearisation", "Ask for continuous time.")
    # The derivatives of x⁺ and y with respect to [u; x]. Past inputs move on by one sample.
    BA, DC = np.zeros((size, m + size)), np.zeros((len(share), m + size))
    np.fill_diagonal(BA[:n_past], 1.0)
    delayed, mean = m * preprocessing.delays[used] + used, np.zeros(len(share))
    for member in members:
        system, n = member.system, member.system.n_states
        state = equilibrium(system, drive, member.rest_state, y=wanted)
        if state is None and not all(each.system.is_linear for each in members):
            raise ValueError(f"The model has no equilibrium for u = {u}.")
        values, slopes = system.tangent(member.rest_state if state is None else state, drive)
        by_state, by_input = slopes[:, :n], slopes[:, n:] / inputs.scale[used]
        rows, columns = slice(first, first + n), slice(m + first, m + first + n)
        BA[rows, columns], BA[rows, delayed] = by_state[:n], by_input[:n]
        DC[:, columns] = share * by_state[n:]
        DC[:, delayed] += share * by_input[n:]
        first, mean = first + n, mean + values[n:] / len(members)
    matrices, names = (BA[:, m:], BA[:, :m], DC[:, m:], DC[:, :m]), (inputs.names, outputs.names)
    return Linearization(*matrices, u, outputs.restore(mean), sample_time, np.zeros(m), *names)


def import_control() -> Any:
    """Return python-control, or say how to get it."""
    try:
        import control
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "This needs python-control: pip install 'neurodyn[control]'."
        ) from error
    return control


def signal_names(inputs: tuple[str, ...], outputs: tuple[str, ...]) -> dict[str, list[str]]:
    """Return names for python-control, which reserves the full stop."""
    sides = {"inputs": inputs, "outputs": outputs}
    return {side: [name.replace(".", "_") for name in names] for side, names in sides.items()}
