"""What a simulation returns."""

import dataclasses
import math
from typing import TYPE_CHECKING, Self

import numpy as np

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError
from neurodyn.tracking.simulation._problem import Samples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SETTLED = 1e-9  # of the first residual


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """The path of a network, beside the true solution. Arrays have time on axis 0.

    Attributes
    ----------
    times, X, exact : ndarray
    E : ndarray
        The residual, such as ``A X + X B - C``, measured on the true coefficients.
    crossed : ndarray of bool
        Where the equation passed through a singularity since the sample before. No network
        survives that, so what follows describes the method and not the equation.
    gain : float or None
        The gain, if it was constant.
    settling_time : float
        How long after the start the law reaches zero; infinite if it never does. Under noise it is
        the first time from which this run's residual stays at zero.
    """

    times: Array
    X: Array
    exact: Array
    E: Array
    crossed: Array
    gain: float | None = None
    settling_time: float = math.inf

    @classmethod
    def measure(
        cls, samples: Samples, X: Array, gain: float | None = None, settling_time: float = math.inf
    ) -> Self:
        """Set a path beside the equation that it was meant to solve."""
        stacks = X, samples.exact.copy(), samples.residuals(X)
        shaped = (each.reshape(len(X), *samples.system.user_shape) for each in stacks)
        X, exact, E = shaped
        return cls(samples.times.copy(), X, exact, E, samples.crossed.copy(), gain, settling_time)

    def with_measured_settling(self) -> Self:
        """Return the run with the settling time that it shows, as no prediction holds in noise."""
        residual = self.residual
        k = np.flatnonzero(residual > _SETTLED * residual[0]).max(initial=-1) + 1
        shown = k < len(residual) and self.settling_time < math.inf
        time = float(self.times[k] - self.times[0]) if shown else math.inf
        return dataclasses.replace(self, settling_time=time)

    @property
    def residual(self) -> Array:
        """The Frobenius norm of `E` at each time."""
        return np.linalg.norm(self.E.reshape(len(self.E), -1), axis=1)

    @property
    def error(self) -> Array:
        """The Frobenius norm of ``X - exact`` at each time."""
        return np.linalg.norm((self.X - self.exact).reshape(len(self.X), -1), axis=1)

    def plot(self, title: str = "") -> "Figure":
        """Draw the entries of X beside the true ones, and the residual on a log scale."""
        from neurodyn.plots.zeroing import plot_path

        return plot_path(self, title, exact=self.exact)

    def __repr__(self) -> str:
        size = " x ".join(map(str, (*self.X.shape[1:], 1, 1)[: max(self.X.ndim - 1, 2)]))
        return (
            f"<Simulation of a {size} X from "
            f"t = {self.times[0]:.15g} to {self.times[-1]:.15g}; final error {self.error[-1]:.3g}>"
        )


def divergence(times: Array, k: int) -> DivergenceError:
    """Return the error for a network that has run away at sample `k`."""
    return DivergenceError(
        f"The network diverged at t = {times[k]:.15g}. Lower the gains, or shorten the step.",
        step=k,
    )
