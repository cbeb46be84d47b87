"""The learner: a model and a rule, fed one sample at a time or in arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_numbers
from neurodyn._memory import check_fits
from neurodyn._signals.shapes import as_row, as_rows
from neurodyn._state import Memory, Stateful, atomic, copy_memory, exclusive, load_memory, memory_of
from neurodyn.errors import DivergenceError
from neurodyn.online._contracts import Model, Rule
from neurodyn.online._drivers import ADAPTING, BUSY, MISSING, SAMPLES, STATUS
from neurodyn.online._engine import BAD_INPUT, DIVERGED, DONE
from neurodyn.online._recovery import Recovery
from neurodyn.online._samples import (
    ChannelNames,
    Trace,
    as_names,
    as_paired_rows,
    as_result,
    check_values,
    indexed_like,
    like_targets,
)
from neurodyn.online._scaling import Scaling
from neurodyn.online._session import Session, TraceRows, as_weights, checked_setup

F = TypeVar("F", bound=Callable[..., Any])

_ROWS_BETWEEN_INTERRUPTS = 16384


def _alone(method: F) -> F:
    """Like `exclusive`, and have single samples, which take no lock, declined meanwhile.

    Such methods must not call one another. A flag that Ctrl-C leaves set only sends the next step
    the long way, which clears it.
    """

    @functools.wraps(method)
    def call(self: "Learner", *arguments: Any, **options: Any) -> Any:
        with self._lock:
            self._session.control[BUSY] = 1
            try:
                return method(self, *arguments, **options)
            finally:
                self._session.control[BUSY] = 0

    return cast(F, call)


class Learner(Stateful):
    """Learn a model online. What comes back was predicted before the target was seen.

    Sample by sample, in chunks, all at once, or saved and resumed, the results are the same. A NaN
    target is a missing sample: it is predicted and counted, but not learnt. A call that raises
    leaves the learner as it was, and calls from several threads take turns.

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
    recover : bool, optional
        Go back on what a fault in the data has taught, once the fault is over. By default this is
        done unless the rule was given its pace, and so is a published formula.
    input_names, output_names : sequence of str, optional
        The order of the channels; by default, that of the first pandas data. Later data with the
        same names in another order are matched by name, and any other data by position, but a
        known name in another's place is refused. Results follow the order of the targets as given,
        and those of `predict` follow `output_names`.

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
        recover: bool | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> None:
        options = reuse, contraction, feedback, weights, scaling, recover
        self._first_setup = checked_setup(model, rule, *options)
        self._first_names = self._names = ChannelNames(
            as_names(input_names, "input_names", model.n_inputs),
            as_names(output_names, "output_names", model.n_outputs),
        )
        self._session = Session(self._first_setup)
        self._recovery = Recovery(self._first_setup).watching(self._session)

    @_alone
    def reset(self) -> None:
        """Return to the state at construction."""
        session = Session(self._first_setup)
        self._use(session, Recovery(self._first_setup).watching(session), self._first_names)

    def _use(self, session: Session, recovery: Recovery, names: ChannelNames) -> None:
        # The old session stays busy for ever, in case another thread is about to step with it.
        session.control[BUSY] = 1
        self._session, self._recovery, self._names = session, recovery, names

    def step(self, x: Any, y: Any) -> Any:
        """Predict `y` from `x`, then learn it, and return the prediction.

        Each is a number, or a vector if the model has several inputs or outputs.
        """
        entry = self._session.learning
        if isinstance(y, float):
            take = entry.numbers if isinstance(x, float) else entry.vector
            output = take(x, y)
            if output == output:
                return output
        output = entry.sample(x, y)
        return self._convert_and_step(x, y) if output is None else output

    def _convert_and_step(self, x: Any, y: Any) -> Any:
        session, names, output = self._session, self._names, None
        if names.completed_by(x, y, one_sample=True) == names:
            output = session.learning.sample(*self._as_sample(x, y, names))
        if output is None:
            return self._step_as_run(x, y)
        return names.as_given(output, y, one_sample=True)

    def _as_sample(self, x: Any, y: Any, names: ChannelNames) -> tuple[Array, Array]:
        setup = self._session.setup
        inputs, targets = names.arranged(() if x is None else x, y, one_sample=True)
        return (
            as_row(inputs, "x", setup.model.n_inputs, real=setup.real_only),
            as_row(targets, "y", setup.model.n_outputs, real=setup.real_only),
        )

    @_alone
    @atomic
    def _step_as_run(self, x: Any, y: Any) -> Any:
        """Take a sample that may be refused, or may change more than compiled code can."""
        row, targets = self._as_sample(x, y, self._names)
        outputs, _ = self._learn(row[None], targets[None], x, y, one_sample=True)
        self._session.learning.open()
        return self._names.as_given(as_result(outputs[0]), y, one_sample=True)

    @_alone
    @atomic
    def run(self, xs: ArrayLike | None, ys: ArrayLike) -> Any:
        """Do `step` for each row of `xs` and `ys`, and return the predictions, shaped like `ys`.

        Raises
        ------
        DivergenceError
            If the outputs grow far beyond the targets. Its ``step`` is the row.
        """
        outputs, _ = self._learn(*self._as_rows(xs, ys), xs, ys)
        return self._like(outputs, xs, ys)

    @_alone
    @atomic
    def trace(
        self, xs: ArrayLike | None, ys: ArrayLike, *, weights_every: int | None = None
    ) -> Trace:
        """Do `run`, and also record errors, a posteriori values and, on request, the weights."""
        every = 0 if weights_every is None else as_count(weights_every, "weights_every")
        rows, targets = self._as_rows(xs, ys)
        outputs, (posterior, weights, _) = self._learn(rows, targets, xs, ys, weights_every=every)
        columns = outputs, targets - outputs, posterior, targets - posterior
        predictions, errors, posterior, residuals = (self._like(each, xs, ys) for each in columns)
        return Trace(predictions, errors, posterior, residuals, weights if every else None)

    def _as_rows(self, xs: Any, ys: Any) -> tuple[Array, Array]:
        model, real = self.model, self._session.setup.real_only
        inputs, targets = self._names.arranged(xs, ys, one_sample=False)
        return as_paired_rows(inputs, targets, model.n_inputs, model.n_outputs, real=real)

    def _like(self, values: Array, xs: Any, ys: Any) -> Any:
        return like_targets(self._names.as_given(values, ys, one_sample=False), xs, ys)

    def _learn(
        self,
        rows: Array,
        targets: Array,
        x: Any,
        y: Any,
        *,
        one_sample: bool = False,
        weights_every: int | None = None,
    ) -> tuple[Array, Any]:
        """Learn the rows that were given as `x` and `y`; return the outputs, and any trace."""
        session, recovery = self._session.taking(rows, targets), self._recovery
        rows, targets = (np.ascontiguousarray(each, session.dtype) for each in (rows, targets))
        outputs, traced, done = np.empty_like(targets), None, 0
        if weights_every is not None:
            shape = len(rows) // weights_every if weights_every else 0, len(session.engine.weights)
            check_fits(8.0 * shape[0] * shape[1], "The weight history", "Raise weights_every.")
            history = np.empty(shape, session.dtype)
            traced = TraceRows(np.zeros_like(targets), history, weights_every)
        while done < len(rows):
            chunk = slice(done, done + _ROWS_BETWEEN_INTERRUPTS)
            status, done = session.learn(rows, targets, outputs, chunk, traced)
            if status == DIVERGED and (undone := recovery.after_divergence(session)):
                session, recovery = undone
                continue
            if status == BAD_INPUT:
                check_values(x, "x" if one_sample else "xs")
                check_values(y, "y" if one_sample else "ys", allow_nan=True)
            if status in (BAD_INPUT, DIVERGED):
                at = self.n_samples if one_sample else done
                raise DivergenceError(f"Learning diverged at sample {at}. {self.rule.remedy}", at)
            if status != DONE:
                session, recovery = recovery.after(session, status)
        self._use(session, recovery, self._names.completed_by(x, y, one_sample=one_sample))
        return outputs, traced

    def predict(self, x: ArrayLike | None = None) -> Any:
        """Return the prediction for `x` as the next sample, and change nothing.

        Given a matrix, predict each row as if it were the next. To run a model with memory along
        a signal without learning, give `run` NaN targets, or pause `adapting`.
        """
        entry = self._session.predicting
        if isinstance(y := entry.no_targets, float):
            take = entry.numbers if isinstance(x, float) else entry.vector
            output = take(x, y)
            if output == output:
                return output
        output = entry.sample(x, y)
        return self._convert_and_predict(x) if output is None else output

    @_alone
    def _convert_and_predict(self, x: Any) -> Any:
        model, real = self.model, self._session.setup.real_only
        inputs, _ = self._names.arranged(() if x is None else x, None, one_sample=True)
        array = as_numbers(inputs, "x", real=real)
        shaped = as_rows if array.ndim == 2 else as_row
        session = self._session.taking(array)
        rows = np.atleast_2d(shaped(array, "x", model.n_inputs, real=real))
        outputs = np.empty((len(rows), model.n_outputs), session.dtype)
        session.predicting.rows(np.ascontiguousarray(rows, session.dtype), outputs, outputs)
        if session.control[STATUS] == BAD_INPUT:
            check_values(x, "x")
        if array.ndim < 2:
            session.predicting.open()
            return as_result(outputs[0])
        return indexed_like(outputs if model.n_outputs > 1 else outputs[:, 0], x)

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
        """The size at which scaled data are cut off, which is seldom finite for a fixed scaling."""
        return getattr(self._session.outer, "clip", np.inf)

    @property
    def weights(self) -> Array:
        """A copy of the weights, in the model's order. Assign to replace them."""
        with self._lock:  # as `_alone`, but sooner: controllers read them at every sample
            session = self._session
            session.control[BUSY] = 1
            weights = session.engine.weights.copy()
            session.control[BUSY] = 0
            return weights

    @weights.setter
    @_alone
    def weights(self, weights: ArrayLike) -> None:
        setup = self._session.setup
        array = as_weights(weights, setup.model, setup.real_only)
        if setup.automatic and not self._session.outer.n_recorded[0]:
            raise ValueError("No scaling has been chosen yet; give weights= to Learner instead.")
        session = self._session.taking(array)
        self._use(session, self._recovery.without_standbys(), self._names)
        session.set_weights(array)

    @property
    def adapting(self) -> bool:
        """Whether samples are learnt. While False, the model runs on with its weights held."""
        return bool(self._session.control[ADAPTING])

    @adapting.setter
    @exclusive
    def adapting(self, adapting: bool) -> None:
        self._session.control[ADAPTING] = bool(adapting)

    @property
    def n_samples(self) -> int:
        """How many samples have been taken."""
        return int(self._session.control[SAMPLES])

    @property
    def n_missing(self) -> int:
        """How many samples have had a missing target."""
        return int(self._session.control[MISSING])

    @property
    def structure(self) -> Any:
        """The nodes of a growing network, to look at and to change."""
        return self.model.structure(self._with_engine)

    @_alone
    @atomic
    def _with_engine(self, action: Callable[..., Any], *arguments: Any) -> Any:
        before = copy_memory(self.memory())
        result = action(self._session.engine, *arguments)
        if not all(np.array_equal(view, before[name]) for name, view in self.memory().items()):
            self._recovery = self._recovery.without_standbys()  # they would undo the change
        return result

    def memory(self) -> Memory:
        """Return live views of the model's own state, such as its delay lines."""
        return memory_of(self._session.engine.model)

    def __repr__(self) -> str:
        return f"<Learner of {self.model!r} by {self.rule!r}, after {self.n_samples} samples>"

    def _checkpoint(self) -> Any:
        session, recovery = self._session, self._recovery
        log = recovery.logged(session).copy()
        return session, recovery, self._names, copy_memory(session.memory()), log

    def _roll_back(self, checkpoint: Any) -> None:
        session, recovery, names, memory, log = checkpoint
        load_memory(session.memory(), memory)
        recovery.watching(session).logged(session)[...] = log
        self._use(session, recovery, names)

    @_alone
    def __getstate__(self) -> dict[str, Any]:
        return {
            "arguments": self._first_setup.arguments(),
            "given_names": self._first_names._asdict(),
            "names": self._names._asdict(),
            **self._session.saved(),
            "recovery": self._recovery.saved(self._session),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._first_setup = checked_setup(**state["arguments"])
        self._first_names = ChannelNames(**state["given_names"])
        self._names = ChannelNames(**state["names"])
        self._session = Session.resumed(self._first_setup, state)
        self._recovery = Recovery.resumed(self._first_setup, self._session, state["recovery"])
