"""A model's simulation beside the measurements and the linear baseline's."""

import contextlib
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn.errors import DivergenceError
from neurodyn.forecasting.scores import fit_percent, rmse

if TYPE_CHECKING:
    from neurodyn.identification._model import FittedModel


class Comparison(NamedTuple):
    """Signals of shape (samples, outputs). The first `n_init` samples are not scored.

    `linear` is None if the model is its own baseline, or if the baseline blew up.
    """

    names: tuple[str, ...]
    sample_time: float | None
    n_init: int
    measured: Array
    simulated: Array
    linear: Array | None

    def rmse(self, simulated: Array | None = None) -> Array:
        """Return each output's root mean square error: the model's, or that of `simulated`."""
        simulated = self.simulated if simulated is None else simulated
        return rmse(self.measured[self.n_init :], simulated[self.n_init :])

    def summary(self) -> str:
        """Return a line of scores for each output."""

        def scores(simulated: Array) -> list[str]:
            fits = fit_percent(self.measured[self.n_init :], simulated[self.n_init :])
            pairs = zip(self.rmse(simulated), fits, strict=True)
            return [f"RMSE {error:.4g}, fit {fit:.2f}%" for error, fit in pairs]

        lines = [f"  {n}: {s}" for n, s in zip(self.names, scores(self.simulated), strict=True)]
        if self.linear is not None:
            pairs = zip(lines, scores(self.linear), strict=True)
            lines = [f"{line} (linear baseline: {rival})" for line, rival in pairs]
        return "\n".join(lines)


def compare(
    model: "FittedModel", u: Any, y: Any, *, n_init: int = 50, horizon: int | None = None
) -> Comparison:
    """Run a model and its linear baseline on one record.

    Parameters
    ----------
    model : FittedModel
    u, y : array_like
    n_init : int
        How many of the first outputs set the starting state, and go unscored.
    horizon : int, optional
        Predict this far ahead, in place of a free run.
    """
    inputs, measured = model.wiring.match(u, y)
    n_init = as_count(n_init, "n_init", at_least=0)
    if not np.isfinite(measured[n_init:]).any(axis=0).all():
        raise ValueError(
            f"No measured outputs are left after the first {n_init}, which set the state."
        )

    def run(each: "FittedModel") -> Array:
        if horizon is None:
            return each.simulate(inputs, measured[:n_init]).reshape(measured.shape)
        return each.predict(inputs, measured, horizon).reshape(measured.shape)

    simulated, linear = run(model), None
    if model.baseline is not None:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(DivergenceError):
            linear = run(model.baseline)
    return Comparison(model.output_names, model.sample_time, n_init, measured, simulated, linear)
