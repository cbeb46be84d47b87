"""The outcome of tracking a problem from its first sample to its last."""

import dataclasses
from typing import TYPE_CHECKING

from neurodyn._checks import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Track:
    """X at each of `times`, with the tracker's report on each sample.

    Attributes
    ----------
    residual : ndarray
        The measured norm of the residual. `measure` says whether it is relative to the right side.
    activation : str or None
        The law of the glide from x0; None if every sample was simply solved.
    settling_time : float
        How long after the start the glide was predicted to end.
    seconds_per_sample : float or None
        The tracker's pace once it had started up; None for a very short run.
    """

    times: Array
    X: Array
    residual: Array
    corrections: Array
    refactorized: Array
    direct: Array
    crossed: Array
    activation: str | None
    gain: float
    settling_time: float
    seconds_per_sample: float | None
    measure: str

    def plot(self, title: str = "") -> "Figure":
        """Draw the entries of X, and the residual on a log scale."""
        from neurodyn.plots.zeroing import plot_path

        return plot_path(self, title, measure=self.measure)
