"""The streaming state estimate of a fitted model."""

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from neurodyn._checks import FLOAT64, Array, as_choice, as_real, check_finite
from neurodyn._signals.labels import is_labelled, match_columns
from neurodyn._signals.shapes import as_row, as_sample, as_signal
from neurodyn._state import Stateful, atomic, copy_memory, exclusive, load_memory
from neurodyn.errors import DivergenceError
from neurodyn.identification._report import VARIANT_STEP
from neurodyn.identification._runtime import kalman, observer
from neurodyn.identification._runtime.export import in_user_units, state_names
from neurodyn.identification._runtime.kalman import ADVANCE, CORRECT, ESTIMATE, PREDICTION
from neurodyn.identification._runtime.member import filter_of

if TYPE_CHECKING:
    from neurodyn.identification._model import FittedModel

_WHOLE = CORRECT | ADVANCE
# Three standard deviations above the level of errors that are as in training.
_CHANCE_LEVEL = 1 + 3 * math.sqrt(kalman.LEVEL_RATE)


class Estimator(Stateful):
    """An extended Kalman filter on a fitted model, in the user's units; see `model.estimator`.

    It follows the plant's state, and disturbances that the model leaves out. The plant is taken to
    start at rest, until the first errors say otherwise. A lone glitch is clipped.

    Examples
    --------
    >>> import neurodyn as nd
    >>> u = np.random.default_rng(0).standard_normal(500)
    >>> watch = nd.identify(u, np.convolve(u, [0, 1, 0.5])[:500], structure="linear").estimator()
    >>> [round(watch.step(1.0, y), 3) + 0 for y in (0.0, 1.0, np.nan)]
    [0.0, 1.0, 1.5]
    """

    def __init__(
        self,
        model: "FittedModel",
        *,
        start: ArrayLike | Mapping[str, float] | None = None,
        settling_samples: float | None = None,
    ) -> None:
        if settling_samples is not None:
            settling_samples = as_real(settling_samples, "settling_samples", at_least=1)
        starts = [each.rest_state for each in model.members]
        if start is not None:
            (centre, scale), names = in_user_units(model.members), state_names(model.members)
            if isinstance(start, Mapping):
                given = {as_choice(name, "A name in start", names): start[name] for name in start}
                rest = zip(names, centre + scale * np.concatenate(starts), strict=True)
                start = [given.get(name, value) for name, value in rest]
            start = as_sample(start, "start", len(names)).copy()
            starts = np.split((start - centre) / scale, np.cumsum([len(e) for e in starts[:-1]]))
        self._model, self._start, self._settling_samples = model, start, settling_samples
        self.filter = filter_of(model.members, model.preprocessing, starts, settling_samples)
        self._u, self._y, self._estimate = (
            self.filter.u,
            self.filter.y,
            self.filter.results[ESTIMATE],
        )
        self._take, self._is_flat = self.filter.take, model.flat_output
        self._is_single = len(self._u) == len(self._y) == 1

    def step(self, u: Any, y: Any = math.nan) -> Any:
        """Take one sample's inputs and measured outputs, and return the outputs less their noise.

        NaN or None is a missing measurement. The result is a number if the model was fitted to a
        vector of outputs.

        Raises
        ------
        DivergenceError
            If the model has blown up, and there is no measurement to start again from.
        """
        with self._lock:
            if not (self._is_single and isinstance(u, float) and isinstance(y, float)):
                u, y = _filled(self._u, u, "u", self._model), _filled(self._y, y, "y", self._model)
            if math.isnan(first := self._take(_WHOLE, u, y)):
                check_finite(self._u, "u")
                check_finite(self._y, "y", allow_nan=True)
                raise _blown_up(self.n_samples)
            return first if self._is_flat else self._estimate.copy()

    @exclusive
    def predict(self, u: Any) -> Any:
        """Return the outputs to expect at the next sample, given its inputs; change nothing."""
        self._take(
            0, _filled(self._u, u, "u", self._model), _filled(self._y, None, "y", self._model)
        )
        check_finite(self._u, "u")
        expected = self.filter.results[PREDICTION]
        return expected.item(0) if self._is_flat else expected.copy()

    @atomic
    def run(self, u: Any, y: Any) -> Any:
        """Do `step` for each row of `u` and `y`, and return the estimated outputs.

        Rows with an index of times are first put on the model's grid, as in `model.predict`.
        """
        if is_labelled(u):
            parts = self._model._read(u, y)[1].experiments
            rows = np.vstack([each.at_rows(self._run(each.u, each.y)) for each in parts])
            return self._model._as_given(rows, u)
        sides = self._model.preprocessing
        measured = sides.outputs.match(y, "y", missing=True)
        if u is None and sides.inputs.constant.all():
            u = np.tile(sides.inputs.mean, (len(measured), 1))
        inputs = sides.inputs.match(u, "u")
        as_signal(measured, "y", length=len(inputs), allow_nan=True)
        return self._model._as_given(self._run(inputs, measured), u)

    def _run(self, u: Array, y: Array) -> Array:
        estimates = self.filter.run(u, y)[:, ESTIMATE]
        if np.isnan(estimates).any():
            raise _blown_up(int(np.isnan(estimates[:, 0]).argmax()))
        return estimates.copy()

    @exclusive
    def reset(self) -> None:
        """Return to the state at construction."""
        self.filter.reset()

    @property
    def model(self) -> "FittedModel":
        """The model that it runs."""
        return self._model

    @property
    def n_samples(self) -> int:
        """The number of samples taken."""
        return int(self.filter.tables.status[kalman.COUNT])

    @property
    def state_names(self) -> tuple[str, ...]:
        """The names of the entries of `state`."""
        return state_names(self._model.members)

    @property
    @exclusive
    def state(self) -> Array:
        """The plant's state at the last sample.

        A physical model's is in its own units. A black box has one state for each member, in turn.
        """
        pairs = zip(self.filter.tables.corrected, self._model.members, strict=True)
        centre, scale = in_user_units(self._model.members)
        return centre + scale * np.concatenate([row[: e.system.n_states] for row, e in pairs])

    @property
    @exclusive
    def covariance(self) -> Array:
        """The covariance of the error of `state`.

        It allows for noise, and for errors that have grown since training. A physical model's also
        allows for the standard errors of its parameters, and for what its equations miss.
        """
        f, scale = self.filter.tables, in_user_units(self._model.members)[1]
        if f.status[kalman.DEADLINE] < 0:  # nothing has been measured
            return np.diag(scale**2)
        pairs = zip(f.joint, self._scatters, strict=True)
        blocks = [joint[: len(scatter), : len(scatter)] + scatter for joint, scatter in pairs]
        whole = max(f.levels.mean(), 1.0) * scipy.linalg.block_diag(*blocks)
        if (system := self._model.members[0].system).state_units:
            if others := getattr(self._model, "_moved_systems", ()):
                whole += observer.model_scatter(f, system, others) / VARIANT_STEP**2
            # A misfit beyond chance may lie in a sensor or in any state, which all have unit size.
            added = np.arange(f.slopes.shape[3], f.size)
            offsets = (f.corrected[0, added] ** 2 - f.joint[0, added, added]).clip(0)
            excess = (f.levels - _CHANCE_LEVEL).clip(0) * f.noise[0]
            whole += (offsets.mean() + excess.mean()) * np.eye(len(whole))
        return (whole + whole.T) / 2 * np.outer(scale, scale)

    @functools.cached_property
    def _scatters(self) -> list[Array]:
        samples = self._settling_samples
        return [observer.scatter(e.system, e.noise_model(samples)) for e in self._model.members]

    @property
    @exclusive
    def output_disturbance(self) -> Array:
        """What the plant has lately added to each of the model's outputs."""
        tables, outputs = self.filter.tables, self._model.preprocessing.outputs
        each = tables.corrected[:, tables.slopes.shape[3] : tables.size]
        added = each.reshape(len(each), -1, len(outputs.names)).sum(axis=1)
        return np.median(added, axis=0) * outputs.scale

    @property
    @exclusive
    def input_disturbance(self) -> Array:
        """The load that seems to add to each input.

        It is estimated with `settling_samples`, and for a physical plant that does not settle.
        """
        tables, preprocessing = self.filter.tables, self._model.preprocessing
        loads = np.zeros(len(preprocessing.inputs.names))
        each = tables.corrected[:, tables.n_states : tables.slopes.shape[3]]
        loads[preprocessing.used] = np.median(each, axis=0)
        return loads * preprocessing.inputs.scale

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        options = {"start": self._start, "settling_samples": self._settling_samples}
        return {"model": self._model, **options, "memory": copy_memory(self.filter.views())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = {name: state[name] for name in ("start", "settling_samples")}
        Estimator.__init__(self, state["model"], **options)
        load_memory(self.filter.views(), state["memory"])
        check_finite(self.filter.tables.status, "status")

    def _checkpoint(self) -> Array:
        return self.filter.memory.copy()

    def _roll_back(self, checkpoint: Array) -> None:
        self.filter.memory[:] = checkpoint


def _filled(row: Array, value: Any, name: str, model: "FittedModel") -> float:
    """Put a user's sample of u or y in `row`, and return its first entry."""
    if type(value) is np.ndarray and value.dtype is FLOAT64 and value.shape == row.shape:
        row[...] = value
    elif isinstance(value, float) and (len(row) == 1 or math.isnan(value)):
        row.fill(value)
    elif value is None:
        inputs = model.preprocessing.inputs  # which a plant that has none need not be given
        row[...] = inputs.mean if name == "u" and inputs.constant.all() else math.nan
    else:
        names = model.input_names if name == "u" else model.output_names
        chosen = match_columns(value, names, name, one_sample=True, otherwise="select")
        row[...] = as_row(chosen, name, len(row))
    return float(row.item(0))


def _blown_up(sample: int) -> DivergenceError:
    return DivergenceError(
        f"The estimate blows up at sample {sample}: the model is unstable, and needs measurements.",
        sample,
    )
