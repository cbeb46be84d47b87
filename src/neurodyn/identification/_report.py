"""The account of a search: what was tried, what was chosen, and what the data cannot tell."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._structures import STRUCTURES
from neurodyn.identification._structures.state_space import StateSpace

VARIANT_STEP = 0.01
"""How far each of a report's `variants` lies from the model, in standard errors."""

_GLITCHES_SHOWN = 8


class Attempt(NamedTuple):
    """One line of the account of a search. Errors are relative to the outputs' spread."""

    structure: str
    order: int
    hidden: int
    weight_decay: float
    samples: int
    training_error: float
    held_back_error: float


class Estimate(NamedTuple):
    """A value and its standard error."""

    value: float
    std: float

    def __str__(self) -> str:
        return f"{self.value:.4g} ± {self.std:.2g}"


class Response(NamedTuple):
    """The process model from an input to an output, in the plant's units.

    Times are in the unit of the sample time, or in samples if there is none.

    Attributes
    ----------
    gain : Estimate
        If it `integrates`, the output's steady slope for a unit of input.
    time_constants : tuple of Estimate
        A negative one belongs to an unstable pole.
    modes : tuple of (Estimate, Estimate)
        The natural frequency, in radians a unit of time, and the damping ratio of each resonance.
    zeros : ndarray
        Of the transfer function in s.
    """

    output: str
    input: str
    gain: Estimate
    integrates: bool
    time_constants: tuple[Estimate, ...]
    modes: tuple[tuple[Estimate, Estimate], ...]
    zeros: Array
    dead_time: Estimate

    def __str__(self) -> str:
        parts = [f"integrator with slope {self.gain}" if self.integrates else f"gain {self.gain}"]
        parts += [f"{'unstable ' * (e.value < 0)}time constant {e}" for e in self.time_constants]
        parts += [f"resonance at {rate} with damping {ratio}" for rate, ratio in self.modes]
        parts += [f"zero at {each if each.imag else each.real:.4g}" for each in self.zeros]
        parts += [f"dead time {self.dead_time}"] * (self.dead_time.value > 0)
        return f"{self.input} to {self.output}: {', '.join(parts)}"


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """What a search did and found.

    Attributes
    ----------
    attempts : tuple of Attempt
        The process model, and every training run after it, in order.
    chosen : tuple of Attempt
        The candidates whose mean is the model.
    held_back_error, linear_error : float
        The expected errors of the model and of the linear baseline, over the outputs' spread.
    n_samples, n_experiments, n_missing : int
    stopped_by : str
        "the time budget" or "an interruption" if the search was cut short, and else empty.
    expected_error : ndarray
        Of each output in its own units: the RMSE of a free run on a new record like these.
    drifts : bool
        Whether the outputs drift for a cause that is not among the inputs.
    feedback : tuple of str
        The inputs that answer to the outputs.
    glitches : ndarray of int, shape (count, 3)
        The experiment, the sample and the output of each value that was left out.
    warnings : tuple of str
        What these data cannot tell, and what experiment would.
    process : tuple of Response
        Gains, time constants and dead times, if a process model was chosen.
    variants : tuple of StateSpace
        A linear model, moved along each axis of its parameters' covariance by `VARIANT_STEP`.
    offset_spread : ndarray
        How far each output's offset varies from one record to the next, if it does. The first
        outputs of a run then set it.
    """

    attempts: tuple[Attempt, ...]
    chosen: tuple[Attempt, ...]
    held_back_error: float
    linear_error: float
    n_samples: int
    n_experiments: int
    n_missing: int
    stopped_by: str
    expected_error: Array
    drifts: bool = False
    feedback: tuple[str, ...] = ()
    glitches: Array = dataclasses.field(default_factory=lambda: np.zeros((0, 3), np.int64))
    warnings: tuple[str, ...] = ()
    process: tuple[Response, ...] = ()
    variants: tuple[StateSpace, ...] = ()
    offset_spread: Array = dataclasses.field(default_factory=lambda: np.zeros(0))

    def describe(
        self, preprocessing: Preprocessing, n_members: int, sample_time: float | None
    ) -> str:
        """Return the account as text: the model, and after a blank line, the remarks."""
        inputs, outputs = preprocessing.inputs.names, preprocessing.outputs.names
        data = f"{self.n_samples:,} samples"
        data += f" in {self.n_experiments} experiments" if self.n_experiments > 1 else ""
        data += f", sample time {sample_time:.6g}" if sample_time else ""
        data += f", {self.n_missing:,} outputs missing" if self.n_missing else ""
        kinds = "; ".join(dict.fromkeys(map(_phrase, self.chosen)))
        errors = ", ".join(
            f"{e} {x:.4g}" for e, x in zip(outputs, self.expected_error, strict=True)
        )
        if not np.isfinite(self.expected_error).all():
            errors = "unbounded, since the model is unstable; use predict"
        runs = collections.Counter(_title(each) for each in self.attempts)
        lines = [
            f"Model of {', '.join(outputs)} from {', '.join(inputs)} ({data})",
            f"Chosen: {f'mean of {n_members} fits: ' if n_members > 1 else ''}{kinds}",
            f"Expected free-run RMSE: {errors}",
            *map(str, self.process),
            "",
            "Tried: " + ", ".join(f"{k} ({n} runs)" if n > 1 else k for k, n in runs.items()),
            *preprocessing.notes(),
        ]
        if self.feedback:
            lines.append(f"There is feedback to {', '.join(self.feedback)}; the fit allows for it.")
        if self.drifts:
            lines.append("The outputs drift for a cause that is not among the inputs.")
        if self.offset_spread.any():
            pairs = zip(outputs, self.offset_spread, strict=True)
            spreads = ", ".join(f"{name} ± {each:.2g}" for name, each in pairs if each)
            lines.append(f"The offset differs between records ({spreads}); y_init sets it.")
        if len(self.glitches):
            lines.append(self._listed_glitches(outputs))
        if self.stopped_by:
            lines.append(f"The search was cut short by {self.stopped_by}.")
        return "\n".join([*lines, *(f"Warning: {each}" for each in self.warnings)])

    def _listed_glitches(self, outputs: tuple[str, ...]) -> str:
        places = [
            f"{outputs[output]}{f'[{experiment}]' * (self.n_experiments > 1)}[{sample}]"
            for experiment, sample, output in self.glitches[:_GLITCHES_SHOWN].tolist()
        ]
        more = len(self.glitches) - len(places)
        return f"Left out as glitches: {', '.join(places)}{f' and {more:,} more' * (more > 0)}."


def _title(attempt: Attempt) -> str:
    known = STRUCTURES.get(attempt.structure)
    return known.title if known else f"{attempt.structure} model"


def _phrase(attempt: Attempt) -> str:
    units = f" and {attempt.hidden} tanh units" if attempt.hidden else ""
    plural = "s" * (attempt.order > 1)
    return f"{_title(attempt)} with {attempt.order} state{plural}{units}"
