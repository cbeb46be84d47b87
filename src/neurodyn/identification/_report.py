"""The account of a search: what was tried, and what was chosen."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from neurodyn._checks import Array
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._structures import STRUCTURES


class Attempt(NamedTuple):
    """One line of the account of a search. Errors are relative to the outputs' spread."""

    structure: str
    order: int
    hidden: int
    weight_decay: float
    samples: int
    training_error: float
    held_back_error: float


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """What a search did. Errors are root mean squares over the outputs' standard deviations.

    Attributes
    ----------
    attempts : tuple of Attempt
        Every training run, in order.
    chosen : tuple of Attempt
        The candidates whose mean is the model.
    held_back_error, linear_error : float
        The validation errors of the model and of the linear baseline, before the samples that were
        held back joined the training.
    n_samples, n_experiments, n_missing : int
    stopped_by : str
        "the time budget" or "an interruption" if the search was cut short, and else empty.
    expected_error : ndarray
        Of each output in its own units: the RMSE of a free run on a new record like these.
    drifts : bool
        Whether the outputs drift for no cause among the inputs. All errors then leave that out.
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

    def describe(
        self, preprocessing: Preprocessing, n_members: int, sample_time: float | None
    ) -> str:
        """Return the account as text."""
        inputs, outputs = preprocessing.inputs.names, preprocessing.outputs.names
        # One output's errors read best in its own units.
        unit = float(preprocessing.outputs.scale[0]) if len(outputs) == 1 else 1.0
        measure = "RMSE" if len(outputs) == 1 else "RMSE/spread"
        data = f"{self.n_samples:,} samples"
        data += f" in {self.n_experiments} experiments" if self.n_experiments > 1 else ""
        data += f", sample time {sample_time:.6g}" if sample_time else ""
        data += f", {self.n_missing:,} outputs missing" if self.n_missing else ""
        kinds = "; ".join(dict.fromkeys(map(_phrase, self.chosen)))
        lines = [
            f"Model of {', '.join(outputs)} from {', '.join(inputs)} ({data})",
            f"Chosen: {f'mean of {n_members} fits: ' if n_members > 1 else ''}{kinds}",
            f"Held-back free-run {measure}: {self.held_back_error * unit:.4g} "
            f"(linear baseline {self.linear_error * unit:.4g})",
        ]
        if preprocessing.delays.any():
            delays = ", ".join(f"{inputs[k]} {preprocessing.delays[k]}" for k in preprocessing.used)
            lines.append(f"Dead time in samples: {delays}")
        lines += preprocessing.notes()
        if self.drifts:
            lines.append("The outputs drift for a cause that is not among the inputs.")
            lines.append("The fit looks past the drift, and these errors leave it out.")
        if self.stopped_by:
            lines.append(f"The search was cut short by {self.stopped_by}.")
        return "\n".join([*lines, "", *self._table(unit, measure)])

    def _table(self, unit: float, measure: str) -> list[str]:
        row = "{:<28}{:>5}{:>8}{:>8}{:>9}{:>10}  {}".format
        lines = [
            row("Best of each structure", "runs", "states", "units", "decay", "samples", measure)
        ]
        for structure in dict.fromkeys(each.structure for each in self.attempts):
            runs = [each for each in self.attempts if each.structure == structure]
            best = _best(runs)
            sizes = (best.order, best.hidden, f"{best.weight_decay:.3g}", f"{best.samples:,}")
            lines.append(row(_title(best), len(runs), *sizes, f"{best.held_back_error * unit:.4g}"))
        return lines


def _best(runs: Sequence[Attempt]) -> Attempt:
    """Return the best of the runs that were judged on the most samples."""
    return min(runs, key=lambda each: (-each.samples, each.held_back_error))


def _title(attempt: Attempt) -> str:
    known = STRUCTURES.get(attempt.structure)
    return known.title if known else attempt.structure


def _phrase(attempt: Attempt) -> str:
    units = f" and {attempt.hidden} tanh units" if attempt.hidden else ""
    plural = "s" * (attempt.order > 1)
    return f"{_title(attempt)} with {attempt.order} state{plural}{units}"
