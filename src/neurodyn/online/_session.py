"""One life of a learner's engine: it is built, reviewed, and replaced by a better scaled one."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.lanes import PANEL
from neurodyn._state import Memory, load_memory
from neurodyn.online._contracts import call_if_present
from neurodyn.online._engine import STRAINED, Engine, build_engine
from neurodyn.online._reuse import with_reuse
from neurodyn.online._scaled import STRAIN_LIMIT, WINDOW, with_scaling, without_glitches
from neurodyn.online._scaling import Scaling
from neurodyn.online._setup import Setup
from neurodyn.online._stream import ADAPTING, COUNTDOWN, REVIEW_DUE, Drivers, Stream
from neurodyn.online._twins import twins_of

_NEVER = 2**62


class Record(NamedTuple):
    """Where a traced run puts what it records beside the forecasts."""

    posterior: Array
    weights: Array
    every: int


class Session:
    """An engine built from a `Setup`, with its drivers."""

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
        )
        if model.shares_features and model.n_outputs > 1:
            self.engine = self.engine._replace(twins=twins_of(self.engine.rule))
        revisits = setup.reuse > 1 or setup.feedback == "posterior"
        outer: Any = self._revisiting_engine() if revisits else self.engine
        if setup.scaling is not None:
            outer = with_scaling(outer, model, setup.scaling, setup.automatic)
        sizes = model.n_inputs, model.n_outputs, model.n_outputs
        self.stream = Stream(
            outer,
            np.array([0, 0, 1, _NEVER]),
            np.zeros(1, np.int64),
            *[np.zeros(size, self.dtype) for size in sizes],
        )
        # The samples learnt since the scaling was last outgrown, as of the next review.
        self._age = np.array([0 if setup.automatic else WINDOW])
        self._review_model()

    def _revisiting_engine(self) -> Engine:
        setup = self.setup
        feeds_back = setup.feedback == "posterior"
        return with_reuse(self.engine, setup.reuse, setup.contraction, feeds_back)

    @functools.cached_property
    def drivers(self) -> Drivers:
        """The entry points for all but traced runs."""
        return Drivers(self.stream)

    @functools.cached_property
    def _tracer(self) -> Drivers:
        inner, outer = self._revisiting_engine(), self.stream.engine
        outer = inner if self.setup.scaling is None else outer._replace(inner=inner)
        return Drivers(self.stream._replace(engine=outer), (inner.reuse.posterior, inner.weights))

    def feed(
        self, xs: Array, ys: Array, outputs: Array, start: int, stop: int, record: Record | None
    ) -> int:
        """Learn rows from `start`, and return `stop` or the row at which a status arose."""
        if record is None:
            return self.drivers.run(xs, ys, outputs, start, stop)
        call_if_present(self.engine.twins, "part")
        reached = self._tracer.trace(xs, ys, outputs, *record, start, stop)
        if (scaling := self.setup.scaling) is not None:
            done = record.posterior[start : min(reached + 1, stop)]
            done[:] = scaling.y_offset + scaling.y_scale * done
        return reached

    def predict(self, xs: Array, outputs: Array) -> bool:
        """Predict each row as if it were the next, and tell whether all could be used."""
        tiled = hasattr(self.engine.model, "respond_to_tile") and not self.setup.is_complex
        # Turning a long row on its side costs more than one weighted sum along it.
        tiled &= not (self.setup.model.regression and outputs.shape[1] == 1 and xs.shape[1] > PANEL)
        return (self.drivers.predict_tiles if tiled else self.drivers.predict)(xs, outputs)

    def memory(self) -> Memory:
        """Return views of all state, which hold good until the next sample."""
        call_if_present(self.engine.twins, "part")
        return self.stream.engine.memory() | {"counts": self.stream.counts, "age": self._age}

    def as_complex(self) -> "Session":
        """Return a session in the same state that takes complex samples."""
        session = Session(dataclasses.replace(self.setup, is_complex=True))
        load_memory(session.memory(), self.memory())
        return session

    def settle(self) -> None:
        """Keep the present scaling until the data outgrow it."""
        if self._age[0] < WINDOW:
            self._age[0] = WINDOW
            self._review_model()

    def reviewed(self) -> "Session":
        """Do what the status of the last sample asks, and return the session to go on with."""
        age = int(self._age[0])
        if self.stream.status[0] == REVIEW_DUE and age >= WINDOW:
            self._review_model()
            return self
        if self.stream.status[0] == STRAINED:
            settled = self.setup.scaling if age >= WINDOW else self.setup.settled_scaling
            return self._rescaled(settled, age if age < WINDOW else STRAIN_LIMIT)
        return self._rescaled(self.setup.settled_scaling, max(2 * age, 1))

    def _review_model(self) -> None:
        """Let a model that can change its structure do so, and set the time of the next review."""
        wait = call_if_present(self.setup.model, "review", self.engine) or _NEVER
        age = self._age[0]
        self.stream.counts[COUNTDOWN] = max(age, 1) if age < WINDOW else wait

    def _rescaled(self, settled: Scaling | None, age: int) -> "Session":
        """Choose the scaling from the recent samples, and learn them again from the start."""
        samples, n_inputs = self.stream.engine.recent_samples(), self.setup.model.n_inputs
        clean = without_glitches(samples)
        scaling = self.setup.model.choose_scaling(clean[:, :n_inputs], clean[:, n_inputs:])
        if settled is not None:
            scaling = scaling.covering(settled)
        inputs = (clean[:, :n_inputs] - scaling.x_offset) / np.where(
            scaling.x_scale, scaling.x_scale, 1
        )
        model = self.setup.model.fitted_to(inputs)
        session = Session(
            dataclasses.replace(self.setup, model=model, scaling=scaling, settled_scaling=settled)
        )
        call_if_present(session.engine.model, "inherit", self.engine.model)
        session._review_model()
        session._replay(samples[:, :n_inputs].copy(), samples[:, n_inputs:].copy())
        session.stream.counts[:] = self.stream.counts
        session._age[0] = age
        session._review_model()
        return session

    def _replay(self, xs: Array, ys: Array) -> None:
        self.stream.counts[[ADAPTING, COUNTDOWN]] = 1, _NEVER
        outputs, done = np.empty_like(ys), 0
        while done < len(xs):
            # Nothing is reviewed in a replay, and a sample that is refused is passed over.
            done = self.drivers.run(xs, ys, outputs, done, len(xs)) + 1
        self.stream.engine.strain[0] = 0.0
