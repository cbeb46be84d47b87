"""The learner: a model and a rule, fed one sample at a time or in arrays."""

from collections.abc import Sequence
from math import nan
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import FLOAT64, Array, as_count, as_numbers
from neurodyn._memory import check_fits
from neurodyn._signals.labels import is_labelled
from neurodyn._state import Memory, copy_memory, load_memory, memory_of
from neurodyn.errors import DivergenceError
from neurodyn.online._contracts import Model, Rule
from neurodyn.online._engine import BAD_INPUT, DIVERGED
from neurodyn.online._names import Order, as_names
from neurodyn.online._results import Trace, as_sample, indexed_like, like_targets
from neurodyn.online._samples import (
    REAL_TYPES,
    as_paired_rows,
    as_row,
    as_rows,
    check_values,
    put_sample,
)
from neurodyn.online._scaling import Scaling
from neurodyn.online._session import Record, Session
from neurodyn.online._setup import Setup, as_weights, checked_setup
from neurodyn.online._stream import ADAPTING, MISSING, SAMPLES, UNFIT

_ROWS_BETWEEN_INTERRUPTS = 16384


class Learner:
    """Learn a model online. What comes back was predicted before the target was seen.

    Sample by sample, in chunks, all at once, or saved and resumed, the results are the same. A NaN
    target is a missing sample: it is predicted and counted, but not learnt. A call that raises
    leaves the learner as it was.

    Parameters
    ----------
    model : Model
        From `neurodyn.models` or `neurodyn.networks`, or your own.
    rule : Rule, optional
        From `neurodyn.rules`. By default RLS for a model linear in its weights, else Kalman;
        but Normalized if an output has more than 2048 weights.
    reuse : int
        How many updates to make on each sample. For a linear model the cost does not depend on it.
    contraction : float
        A reuse is kept only if it leaves at most this share of the error.
    feedback : {"prior", "posterior", "corrected"}, optional
        What a recurrent model feeds back: the values of its forecast, those that the last step
        gives after the update, or those that its whole past would give, to first order. The default
        is "corrected" under the Kalman rule, and otherwise "prior".
    weights : array_like, optional
        The weights to start from, in place of the model's own.
    scaling : "auto", Scaling or None
        How data are brought to the unit size that nonlinear models need. "auto" chooses it from
        the samples so far, unless `weights` are given; None passes the data as they are.
    input_names, output_names : sequence of str, optional
        The order of the channels; by default, that of the first pandas data. Later data with the
        same names in another order are matched by name, and any other data by position. Results
        follow the order of the targets as given, and those of `predict` follow `output_names`.

    Examples
    --------
    >>> import neurodyn as nd
    >>> x = np.random.default_rng(0).standard_normal(200)
    >>> y = np.convolve(x, [1.0, -0.5])[:200]
    >>> learner = nd.Learner(nd.models.FIR(2), nd.rules.Normalized())
    >>> predictions = learner.run(x, y)
    >>> learner.weights.round(6)
    array([ 1. , -0.5])
    """

    def __init__(
        self,
        model: Model,
        rule: Rule | None = None,
        *,
        reuse: int = 1,
        contraction: float = 1.0,
        feedback: Literal["prior", "posterior", "corrected"] | None = None,
        weights: ArrayLike | None = None,
        scaling: Scaling | Literal["auto"] | None = "auto",
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> None:
        options = reuse, contraction, feedback, weights, scaling
        self._first_setup = checked_setup(model, rule, *options)
        self._first_order = Order(
            as_names(input_names, "input_names", model.n_inputs),
            as_names(output_names, "output_names", model.n_outputs),
        )
        self.reset()

    def reset(self) -> None:
        """Return to the state at construction."""
        self._use(Session(self._first_setup))
        self._order = self._first_order

    def _use(self, session: Session) -> None:
        self._session, model = session, session.setup.model
        self._real_only = session.setup.scaling is not None or not model.allows_complex
        # The short ways are armed when first taken.
        self._is_plain = model.n_outputs == 1 and not session.setup.is_complex
        self._x_shape = (model.n_inputs,)
        self._held: Any = None
        self._step_number: Any = None
        self._step_vector: Any = None
        self._step_vectors: Any = None
        self._predict_sample: Any = None
        self._outputs: Any = session.stream.outputs if model.n_outputs > 1 else None

    def step(self, x: Any, y: Any) -> Any:
        """Predict `y` from `x`, then learn it, and return the prediction.

        Each is a number, or a vector if the model has several inputs or outputs.
        """
        if isinstance(y, float):
            if isinstance(x, float):
                if self._step_number:
                    output = self._step_number(self._held, x, y)
                    return output if output == output else self._finish_step(x, y)
            elif (
                self._step_vector
                and type(x) is np.ndarray
                and x.dtype is FLOAT64
                and x.shape == self._x_shape
            ):
                output = self._step_vector(self._held, x, y)
                return output if output == output else self._finish_step(x, y)
        elif self._step_vectors and (went_on := self._step_vectors(self._held, x, y)) != UNFIT:
            return self._outputs.copy() if went_on else self._finish_step(x, y)
        if self._step_number and type(x) in REAL_TYPES and type(y) in REAL_TYPES:
            return self.step(float(x), float(y))
        return self._convert_and_step(x, y)

    def _convert_and_step(self, x: Any, y: Any) -> Any:
        session = self._session
        if not (put_sample(session.stream.x, x) and put_sample(session.stream.targets, y)):
            if is_labelled(x) or is_labelled(y):
                return self._step_by_name(x, y)
            model, real = session.setup.model, self._real_only
            row = as_row(() if x is None else x, "x", model.n_inputs, real=real)
            targets = as_row(y, "y", model.n_outputs, real=real)
            session = self._session_for(row, targets)
            session.stream.x[:], session.stream.targets[:] = row[0], targets[0]
        stream, drivers = session.stream, session.drivers
        if self._is_plain and session is self._session:
            self._held = drivers.held
            if len(stream.x) == 1 and not isinstance(x, np.ndarray):
                self._step_number = drivers.step_number
                return self.step(stream.x.item(), stream.targets.item())
            self._step_vector = drivers.step_vector
            return self.step(stream.x, stream.targets.item())
        if not drivers.step_vectors(drivers.held, stream.x, stream.targets):
            session = self._after_status(session, x, y)
        if session is not self._session:
            self._use(session)
        elif len(stream.outputs) > 1 and len(stream.x):  # anything would pass for no inputs
            self._held, self._step_vectors = drivers.held, drivers.step_vectors
        return as_sample(stream.outputs)

    def _step_by_name(self, x: Any, y: Any) -> Any:
        pair = self._order.arranged(x, y, one_sample=True)
        if pair[0] is not x or pair[1] is not y:  # a refusal must point to the entry as given
            check_values(x, "x")
            check_values(y, "y", allow_nan=True)
        output = self.step(*(each.to_numpy() if is_labelled(each) else each for each in pair))
        self._order = self._order.noting(x, y, one_sample=True)
        return self._order.as_given(output, y, one_sample=True)

    def _finish_step(self, x: Any, y: Any) -> Any:
        output = as_sample(self._session.stream.outputs)
        if (session := self._after_status(self._session, x, y)) is not self._session:
            self._use(session)
        return output

    def run(self, xs: ArrayLike | None, ys: ArrayLike) -> Any:
        """Do `step` for each row of `xs` and `ys`, and return the predictions, shaped like `ys`.

        Raises
        ------
        DivergenceError
            If the outputs grow far beyond the targets. Its ``step`` is the row.
        """
        return self._like(self._run(xs, ys, None)[0], xs, ys)

    def trace(
        self, xs: ArrayLike | None, ys: ArrayLike, *, weights_every: int | None = None
    ) -> Trace:
        """Do `run`, and also record errors, a posteriori values and, on request, the weights."""
        every = 0 if weights_every is None else as_count(weights_every, "weights_every")
        outputs, targets, record = self._run(xs, ys, every)
        columns = outputs, targets - outputs, record.posterior, targets - record.posterior
        predictions, errors, posterior, residuals = (self._like(each, xs, ys) for each in columns)
        return Trace(predictions, errors, posterior, residuals, record.weights if every else None)

    def _like(self, values: Array, xs: Any, ys: Any) -> Any:
        return like_targets(self._order.as_given(values, ys, one_sample=False), xs, ys)

    def _run(self, xs: Any, ys: Any, weights_every: int | None) -> tuple[Array, Array, Any]:
        model = self._session.setup.model
        sizes = model.n_inputs, model.n_outputs
        inputs, wanted = self._order.arranged(xs, ys, one_sample=False)
        rows, targets = as_paired_rows(inputs, wanted, *sizes, real=self._real_only)
        session = self._session_for(rows, targets)
        rows, targets = (np.ascontiguousarray(each, session.dtype) for each in (rows, targets))
        outputs, record = np.empty_like(targets), None
        if weights_every is not None:
            shape = len(rows) // weights_every if weights_every else 0, len(session.engine.weights)
            check_fits(8.0 * shape[0] * shape[1], "The weight history", "Raise weights_every.")
            record = Record(np.empty_like(targets), np.empty(shape, session.dtype), weights_every)

        before, done = copy_memory(self._session.memory()), 0
        try:
            while done < len(rows):
                stop = min(done + _ROWS_BETWEEN_INTERRUPTS, len(rows))
                done = session.feed(rows, targets, outputs, done, stop, record)
                if done < stop:
                    session = self._after_status(session, xs, ys, done)
                    done += 1
        except BaseException:  # an interrupt too
            load_memory(self._session.memory(), before)
            raise
        if session is not self._session:
            self._use(session)
        self._order = self._order.noting(xs, ys, one_sample=False)
        return outputs, targets, record

    def _session_for(self, *samples: Array) -> Session:
        if not self._session.setup.is_complex:
            for each in samples:
                if each.dtype.kind == "c":
                    return self._session.as_complex()
        return self._session

    def _after_status(self, session: Session, x: Any, y: Any, row: int | None = None) -> Session:
        """Raise for a sample that was refused, or return the session to go on with."""
        status, plural = session.stream.status[0], "" if row is None else "s"
        if status == BAD_INPUT:
            check_values(x, f"x{plural}")
            check_values(y, f"y{plural}", allow_nan=True)
        if status in (BAD_INPUT, DIVERGED):
            sample = self.n_samples if row is None else row
            remedy = session.setup.rule.remedy
            raise DivergenceError(f"Learning diverged at sample {sample}. {remedy}", sample)
        return session.reviewed()

    def predict(self, x: ArrayLike | None = None) -> Any:
        """Return the prediction for `x` as the next sample, and change nothing.

        Given a matrix, predict each row as if it were the next. To run a model with memory along
        a signal without learning, give `run` NaN targets, or pause `adapting`.
        """
        if self._predict_sample:
            output = self._predict_sample(self._held, x if isinstance(x, float) else nan, x)
            if output == output:
                return output if self._outputs is None else self._outputs.copy()
        return self._convert_and_predict(x)

    def _convert_and_predict(self, x: Any) -> Any:
        stream, drivers = self._session.stream, self._session.drivers
        if put_sample(stream.x, x):
            self._held, self._predict_sample = drivers.held, drivers.predict_sample
            if (output := self._predict_sample(self._held, nan, stream.x)) == output:
                return output if self._outputs is None else self._outputs.copy()
        model = self._session.setup.model
        inputs, _ = self._order.arranged(x, None, one_sample=True)
        array = as_numbers(() if x is None else inputs, "x", real=self._real_only)
        shaped = as_rows if array.ndim == 2 else as_row
        rows = shaped(array, "x", model.n_inputs, real=self._real_only)
        session = self._session_for(rows)
        outputs = np.empty((len(rows), model.n_outputs), session.dtype)
        predict = session.predict if array.ndim == 2 else session.drivers.predict
        if not predict(np.ascontiguousarray(rows, session.dtype), outputs):
            check_values(x, "x")
        if array.ndim == 2:
            return indexed_like(outputs if model.n_outputs > 1 else outputs[:, 0], x)
        return outputs[0] if model.n_outputs > 1 else outputs.item()

    @property
    def model(self) -> Model:
        """The model's description."""
        return self._session.setup.model

    @property
    def rule(self) -> Rule:
        """The rule's description."""
        return self._session.setup.rule

    @property
    def scaling(self) -> Scaling | None:
        """The scaling now in use, to which the weights belong."""
        return self._session.setup.scaling

    @property
    def clip(self) -> float:
        """The size at which scaled data are cut off: infinite, unless the scaling is automatic."""
        return getattr(self._session.stream.engine, "clip", np.inf)

    @property
    def weights(self) -> Array:
        """A copy of the weights, in the model's order. Assign to replace them."""
        return self._session.engine.weights.copy()

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        array = as_weights(weights, self.model, self._real_only)
        if self._session.setup.automatic and not self._session.stream.engine.n_recorded[0]:
            raise ValueError("No scaling has been chosen yet; give weights= to Learner instead.")
        self._use(self._session_for(array))
        self._session.settle()
        self._session.engine.set_weights(array)

    @property
    def adapting(self) -> bool:
        """Whether samples are learnt. While False, the model runs on with its weights held."""
        return bool(self._session.stream.counts[ADAPTING])

    @adapting.setter
    def adapting(self, adapting: bool) -> None:
        self._session.stream.counts[ADAPTING] = bool(adapting)

    @property
    def n_samples(self) -> int:
        """How many samples have been taken."""
        return int(self._session.stream.counts[SAMPLES])

    @property
    def n_missing(self) -> int:
        """How many samples have had a missing target."""
        return int(self._session.stream.counts[MISSING])

    @property
    def structure(self) -> Any:
        """The nodes of a growing network, to look at and to change."""
        if not hasattr(self.model, "structure"):
            raise AttributeError(f"{type(self.model).__name__} has a fixed structure.")
        return self.model.structure(lambda: self._session.engine)

    def memory(self) -> Memory:
        """Return live views of the model's own state, such as its delay lines."""
        return memory_of(self._session.engine.model)

    def __repr__(self) -> str:
        return f"<Learner of {self.model!r} by {self.rule!r}, after {self.n_samples} samples>"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "first_setup": self._first_setup.fields(),
            "setup": self._session.setup.fields(),
            "memory": copy_memory(self._session.memory()),
            "names": [list(self._first_order), list(self._order)],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._first_setup, session = Setup(**state["first_setup"]), Session(Setup(**state["setup"]))
        self._first_order, self._order = map(Order._make, state.get("names", [[None, None]] * 2))
        views, saved = session.memory(), state["memory"]
        # Some files hold no measurements of a regression's columns, which then start afresh.
        columns = {name: views[name] for name in views if name.startswith("rule.standard.")}
        load_memory(views, saved if columns.keys() & saved.keys() else columns | saved)
        self._use(session)
