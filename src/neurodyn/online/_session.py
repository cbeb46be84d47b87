"""A learner's settings, and the engine built from them, which it replaces as the data demand.

An engine is compiled for fixed shapes and units. A new session takes over when the scaling is
chosen again, when samples turn complex, or when outputs can no longer share a covariance.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_count, as_finite, as_flag, as_real
from neurodyn._native.handles import handle
from neurodyn._signals.scaling import standardized
from neurodyn._state import Memory, copy_memory, load_memory, memory_of
from neurodyn.online._autoscale import OUT_OF_RANGE_LIMIT, WINDOW, with_scaling, without_glitches
from neurodyn.online._contracts import Model, Rule, call_if_present
from neurodyn.online._drivers import (
    ADAPTING,
    COUNTDOWN,
    MISSING,
    NEVER,
    NEXT_CHECK,
    ROW,
    SAMPLES,
    STATUS,
    Entry,
    LoopState,
    SampleLog,
    learn_rows,
    new_control,
    predict_rows,
    trace_rows,
)
from neurodyn.online._engine import (
    LARGEST,
    MUST_SPLIT,
    OUT_OF_RANGE,
    Engine,
    ErrorMonitor,
    build_engine,
)
from neurodyn.online._reuse import with_reuse
from neurodyn.online._scaling import Scaling
from neurodyn.online.rules import RLS, Kalman, Normalized

_WIDEST_COVARIANCE = 2048
_REPLAY_PARTS = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """All that is needed to build a session that has seen no sample."""

    model: Model
    rule: Rule
    reuse: int
    contraction: float
    feedback: str
    weights: Array | None
    scaling: Scaling | None
    automatic: bool  # the scaling is chosen from the data
    is_complex: bool
    shares_covariance: bool
    recover: bool | None  # as given to `Learner`
    settled_scaling: Scaling | None = None  # what the data outgrew; a new scaling must cover it

    @property
    def real_only(self) -> bool:
        """Whether complex samples must be refused."""
        return self.scaling is not None or not self.model.allows_complex

    @property
    def has_alarms(self) -> bool:
        """Whether a jump in the errors makes the learner keep its state, to go back to."""
        return self.rule.is_self_tuning() if self.recover is None else self.recover

    @property
    def recovers(self) -> bool:
        """Whether the learner ever goes back. An automatic scaling does under any rule."""
        return self.has_alarms or (self.automatic and self.recover is None)

    def arguments(self) -> dict[str, Any]:
        """Return the arguments from which `checked_setup` made this."""
        names = "model", "rule", "reuse", "contraction", "feedback", "weights", "recover"
        scaling = "auto" if self.automatic else self.scaling
        return {name: getattr(self, name) for name in names} | {"scaling": scaling}


def checked_setup(
    model: Model,
    rule: Rule | None,
    reuse: int,
    contraction: float,
    feedback: str | None,
    weights: ArrayLike | None,
    scaling: Scaling | str | None,
    recover: bool | None,
) -> Setup:
    """Return the setup for the arguments of `Learner`."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a model such as nd.models.FIR(32), not {model!r}.")
    if rule is None:
        rule = _default_rule(model)
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a rule such as nd.rules.RLS(), not {rule!r}.")
    if feedback is None:
        feedback = "corrected" if isinstance(rule, Kalman) else "prior"
    automatic = False
    if isinstance(scaling, str) and scaling == "auto":
        automatic = model.scaled and weights is None
        scaling = Scaling(0, 0, 0, 0) if automatic else None
    elif not isinstance(scaling, Scaling | None):
        raise ValueError(f"scaling must be 'auto', None or a Scaling, not {scaling!r}.")
    real = scaling is not None or not model.allows_complex
    start = None if weights is None else as_weights(weights, model, real)
    return Setup(
        model,
        rule,
        as_count(reuse, "reuse", at_most=10**9),
        as_real(contraction, "contraction", above=0, at_most=1),
        as_choice(feedback, "feedback", ("prior", "posterior", "corrected")),
        start,
        scaling,
        automatic,
        is_complex=start is not None and start.dtype.kind == "c",
        shares_covariance=reuse == 1 and _can_share(model, rule),
        recover=None if recover is None else as_flag(recover, "recover"),
    )


def _default_rule(model: Model) -> Rule:
    width = len(model.initial_weights()) // (model.n_outputs if model.separable else 1)
    if width > _WIDEST_COVARIANCE:
        return Normalized()
    return RLS() if model.linear else Kalman()


def _can_share(model: Model, rule: Rule) -> bool:
    """Tell whether every output would have the same covariance, while none is missing."""
    if not (model.n_outputs > 1 and model.shares_features and rule.shares_covariance()):
        return False
    spread = model.weight_spread()
    return spread is None or not np.ptp(spread.reshape(model.n_outputs, -1), axis=0).any()


def as_weights(weights: ArrayLike, model: Model, real: bool) -> Array:
    """Return a checked copy of weights for `model`."""
    array, size = as_finite(weights, "weights", real=real), len(model.initial_weights())
    if array.shape != (size,):
        raise ValueError(f"weights has shape {array.shape}, but the model has {size} weights.")
    return array.copy()


class TraceRows(NamedTuple):
    """Where a traced run puts what it records beside the forecasts."""

    posterior: Array
    weights: Array
    every: int


class Session:
    """An engine built from a `Setup`, with its counts and its drivers."""

    def __init__(self, setup: Setup) -> None:
        self.setup, model = setup, setup.model
        self.dtype = np.dtype(np.complex128 if setup.is_complex else np.float64)
        self.engine = build_engine(
            model,
            setup.rule,
            weights=setup.weights,
            dtype=self.dtype,
            corrected=setup.feedback == "corrected",
            raw=setup.scaling is None,
            shared=setup.shares_covariance,
        )
        self.log: Any = None
        if setup.recovers:
            self.engine = self.engine._replace(monitor=ErrorMonitor.silenced(model.n_outputs))
            self.engine.monitor.usual[:] = LARGEST**-2  # an infinite threshold times zero is NaN
            width = model.n_inputs + 2 * model.n_outputs
            self.log = SampleLog(np.empty((WINDOW, width), self.dtype))
        revisits = setup.reuse > 1 or setup.feedback == "posterior"
        self.outer: Any = self._revisiting_engine() if revisits else self.engine  # what loops feed
        if setup.scaling is not None:
            self.outer = with_scaling(self.outer, model, setup.scaling, setup.automatic)
        self.control = new_control(adapting=True)
        state = LoopState(self.outer, self.control, self.log)
        sizes = model.n_inputs, model.n_outputs
        self.learning = Entry(learn_rows, state, sizes, self.dtype)
        self.predicting = Entry(predict_rows, state, sizes, self.dtype)
        # The samples learnt since the scaling was last outgrown, as of the next review.
        self._age = np.array(0 if setup.automatic else WINDOW)
        self.review_model()

    def _revisiting_engine(self) -> Engine:
        setup = self.setup
        feeds_back = setup.feedback == "posterior"
        return with_reuse(self.engine, setup.reuse, setup.contraction, feeds_back)

    @functools.cached_property
    def _tracing(self) -> Any:
        """The same state in an engine that finds a posteriori outputs, for `trace_rows`."""
        inner = self._revisiting_engine()
        outer = inner if self.setup.scaling is None else self.outer._replace(inner=inner)
        state = LoopState(outer, self.control, self.log)
        return handle((state, inner.reuse.posterior, inner.weights))

    @functools.cached_property
    def spare(self) -> "Session":
        """A session of the same setup, in which copies of this one's state can be tried."""
        return Session(self.setup)

    @property
    def is_settled(self) -> bool:
        """Whether the scaling will stay until the data outgrow it."""
        return bool(self._age >= WINDOW)

    def learn(
        self, xs: Array, ys: Array, outputs: Array, rows: slice, traced: TraceRows | None = None
    ) -> tuple[int, int]:
        """Learn some `rows`, and return the status of the last one tried and the next to take."""
        xs, ys, outputs = xs[rows], ys[rows], outputs[rows]
        if traced is None:
            self.learning.rows(xs, ys, outputs)
        else:
            posterior = traced.posterior[rows]
            record = posterior, traced.weights, traced.every, rows.start
            trace_rows(self._tracing, xs, ys, outputs, record)
            if (scaling := self.setup.scaling) is not None:
                filled = posterior[: self.control[ROW] + 1]
                filled[:] = scaling.y_offset + scaling.y_scale * filled
        status, last = self.control[STATUS : ROW + 1].tolist()
        return status, rows.start + last + (status <= OUT_OF_RANGE)

    def after(self, status: int) -> "Session":
        """Do what the status of a sample asks, and return the session to go on with."""
        age, settled = int(self._age), self.setup.settled_scaling
        if status == MUST_SPLIT:
            return self._continued(shares_covariance=False)
        if status == OUT_OF_RANGE:
            if age < WINDOW:
                return self._rescaled(settled, age)
            return self._rescaled(self.setup.scaling, OUT_OF_RANGE_LIMIT)
        if self.control[COUNTDOWN] > 0:
            return self
        if age < WINDOW:
            return self._rescaled(settled, max(2 * age, 1))
        self.review_model()
        return self

    def taking(self, *samples: Array) -> "Session":
        """Return the session for these samples: a new one, if they are the first complex ones."""
        if self.setup.is_complex or not any(each.dtype.kind == "c" for each in samples):
            return self
        return self._continued(is_complex=True)

    def _continued(self, **changes: Any) -> "Session":
        """Return a session in the same state. What outputs have shared is copied to each."""
        session, own = Session(dataclasses.replace(self.setup, **changes)), self.memory()
        for name, view in session.memory().items():
            view[...] = own[name]
        return self._handed_to(session)

    def _handed_to(self, session: "Session") -> "Session":
        """Give the counts and the log to the session that takes over, and return that."""
        session.control[:STATUS] = self.control[:STATUS]
        if self.log is not None:
            left = self.control[NEXT_CHECK]
            session.log.rows[left:] = self.log.rows[left:]
            session.engine.monitor.threshold[0] = self.engine.monitor.threshold[0]
        return session

    def set_weights(self, weights: Array) -> None:
        """Replace the weights, and keep their scaling until the data outgrow it."""
        if self._age < WINDOW:
            self._age[...] = WINDOW
            self.review_model()
        self.engine.set_weights(weights)

    def review_model(self) -> None:
        """Let a model that can change its structure do so, and set the time of the next review."""
        wait, age = self.setup.model.review(self.engine) or NEVER, int(self._age)
        self.control[COUNTDOWN] = max(age, 1) if age < WINDOW else wait

    def _rescaled(self, settled: Scaling | None, age: int) -> "Session":
        """Choose the scaling from the recent samples, and learn them again from the start."""
        samples, n_inputs = self.outer.recent_samples(), self.setup.model.n_inputs
        clean = without_glitches(samples)
        inputs, targets = clean[:, :n_inputs], clean[:, n_inputs:]
        scaling = self.setup.model.choose_scaling(inputs, targets)
        if settled is not None:
            scaling = scaling.covering(settled)
        inputs = standardized(inputs, scaling.x_offset, scaling.x_scale)
        model = self.setup.model.fitted_to(inputs)
        start = model.weights_for(inputs, standardized(targets, scaling.y_offset, scaling.y_scale))
        setup = dataclasses.replace(self.setup, model=model, weights=start, scaling=scaling)
        session = Session(dataclasses.replace(setup, settled_scaling=settled))
        call_if_present(session.engine.model, "inherit", self.engine.model)
        session.review_model()
        session.control[COUNTDOWN] = NEVER
        # Fitted weights are put back as it goes, since an uninformed rule would throw them off.
        for part in np.array_split(samples, 1 if start is None else _REPLAY_PARTS):
            session, _ = session.fed(part[:, :n_inputs], part[:, n_inputs:], reviews=False)
            if start is not None:
                session.engine.set_weights(start)
        session = self._handed_to(session)
        session.outer.out_of_range_rate[0] = 0.0
        session._age[...] = age
        session.review_model()
        return session

    def fed(self, xs: Array, ys: Array, *, reviews: bool) -> tuple["Session", Array]:
        """Take samples, passing over any that are refused. Return the last session and outputs."""
        xs, ys = xs.copy(), ys.copy()
        session, outputs, done = self, np.empty_like(ys), 0
        while done < len(xs):
            status, done = session.learn(xs, ys, outputs, slice(done, None))
            if status > MUST_SPLIT:
                outputs[done], done = LARGEST, done + 1
            elif reviews or status == MUST_SPLIT:
                session = session.after(status)
        return session, outputs

    def memory(self) -> Memory:
        """Return views of all state, which hold good until the next sample."""
        own = {"counts": self.control[:STATUS], "age": self._age}
        return self.outer.memory() | memory_of(self.engine.monitor) | own

    def saved(self) -> dict[str, Any]:
        """Return a copy of all that has changed since the first setup, under names."""
        setup, (n_samples, n_missing, adapting, countdown, _) = self.setup, self.control[:STATUS]
        state: dict[str, Any] = {
            "n_samples": int(n_samples),
            "n_missing": int(n_missing),
            "adapting": bool(adapting),
            "next_review": int(countdown) if countdown < NEVER // 2 else None,
            "is_complex": setup.is_complex,
            "shares_covariance": setup.shares_covariance,
            "memory": copy_memory(self.engine.memory()),
            "monitor": copy_memory(memory_of(self.engine.monitor)) or None,
        }
        if setup.automatic:
            state["autoscaling"] = {
                "model": setup.model,
                "scaling": setup.scaling,
                "settled_scaling": setup.settled_scaling,
                "age": int(self._age),
                "recent_samples": self.outer.recent_samples(),
                "out_of_range_rate": float(self.outer.out_of_range_rate[0]),
            }
        return state

    @classmethod
    def resumed(cls, first: Setup, state: dict[str, Any]) -> "Session":
        """Return the session that `saved` described."""
        shares = as_flag(state["shares_covariance"], "shares_covariance")
        changes: dict[str, Any] = {
            "is_complex": as_flag(state["is_complex"], "is_complex"),
            "shares_covariance": shares and first.shares_covariance,
        }
        if first.automatic:
            auto = state["autoscaling"]
            changes |= {name: auto[name] for name in ("model", "scaling", "settled_scaling")}
        session = cls(dataclasses.replace(first, **changes))
        load_memory(session.engine.memory(), state["memory"])
        if state["monitor"] is not None:
            load_memory(memory_of(session.engine.monitor), state["monitor"])
        if first.automatic:
            session._age[...] = as_count(auto["age"], "age", at_least=0)
            session.outer.resume(auto["recent_samples"], auto["out_of_range_rate"])
        control = session.control
        control[SAMPLES], control[MISSING] = state["n_samples"], state["n_missing"]
        control[ADAPTING] = as_flag(state["adapting"], "adapting")
        control[COUNTDOWN] = as_count(state["next_review"] or NEVER, "next_review")
        return session
