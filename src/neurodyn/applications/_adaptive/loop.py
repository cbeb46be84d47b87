"""One sample of the loop: observe, review the model, and feed back or probe."""

import dataclasses
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_count, as_finite
from neurodyn._signals.shapes import as_signal
from neurodyn._state import Memory, copy_memory, load_memory, memory_of
from neurodyn.applications._adaptive.arguments import Settings
from neurodyn.applications._adaptive.feedback import GROWTH, Feedback
from neurodyn.applications._adaptive.monitor import MISSED, SURPRISING, Monitor
from neurodyn.applications._adaptive.plant import LearntPlant, Plant
from neurodyn.applications._adaptive.probe import Probe
from neurodyn.applications._adaptive.record import Record
from neurodyn.applications._adaptive.reference import SHARE_TOLERANCE, Comparison
from neurodyn.applications._adaptive.review import Finding, Question, Review
from neurodyn.applications._adaptive.search import Fit
from neurodyn.applications._adaptive.sensor import FROZEN, HELD, LASTING, STUCK, Sensor
from neurodyn.applications._adaptive.structure import MOST_DELAY, Structure
from neurodyn.applications._adaptive.supervisor import LEAST_TIME_SCALE, Supervisor
from neurodyn.online import Learner

_PARTS = "plant", "feedback", "sensor", "monitor", "probe", "comparison"
_LEAST_SMOOTHING = 4
_BETTER = 1.15  # by how much a fit must divide the errors' variance to replace another
_BIAS_SPEED = 1.5  # in a time scale
_PATIENCE = 16  # in shortest records: how long to wait for every input's effect
_STRAYED = (0.7 / SHARE_TOLERANCE) ** 2  # an error far beyond any move that was asked for or seen


@dataclasses.dataclass(slots=True)
class Progress:
    """The loop's own numbers."""

    n_samples: int = 0
    has_gain: bool = False
    learns_each_sample: bool = True
    known_for: int = 0  # the length of the model's record
    tuned_step: float = 0.0
    unknown_noise_until: int = 0
    screening: int = 0  # the last verdicts of the sensor and the monitor
    verdict: int = 0


class Loop:
    """The controller's parts, for checked settings and samples."""

    def __init__(self, settings: Settings, learner: Learner | None) -> None:
        self.settings, self.learner, self._orders = settings, learner, settings.orders
        p, least = settings.n_outputs, settings.least_samples
        self.record, self.progress = Record(p, settings.u0, least), Progress()
        self.supervisor = Supervisor(
            least, self.record.longest, next_review=least, least_probing=least
        )
        self._sensor, self._monitor, self._probe = Sensor(p), Monitor(p), Probe(settings)
        self._comparison, self._rest_input = Comparison(settings.tracked), settings.u0.copy()
        self._review: Review | None = None
        self._build(Structure(self._orders[0]), settings.probe)

    def _build(self, structure: Structure, peak: Array) -> None:
        """Make a blank model of this structure, and room for its feedback."""
        shape = self.settings.n_outputs, self.settings.n_inputs, structure
        self.plant = Plant(*shape) if self.learner is None else LearntPlant(*shape, self.learner)
        self.feedback = Feedback(self.plant, self.settings, peak)

    def step(self, y: Array, reference: Array, applied: Array | None, adapting: bool) -> str:
        """Take a sample, record its input, and return what has newly gone wrong."""
        record, progress, supervisor, sensor = (
            self.record,
            self.progress,
            self.supervisor,
            self._sensor,
        )
        now, inputs, trouble = progress.n_samples, record.inputs, ""
        row, progress.n_samples = now % len(inputs), now + 1
        if applied is not None:
            inputs[row - 1 if now else slice(None)] = applied
        record.outputs[row], inputs[row] = y, inputs[row - 1]
        has_learnt = self._observe(now, y, adapting) if now else self._place()
        rates = 4 / supervisor.time_scale, 2 / supervisor.window
        given = self.feedback.reach, y - sensor.outlier, reference, sensor.usual, sensor.quantum
        errors = self._comparison.take(*given, *rates, not (now and progress.known_for))
        if has_learnt or not progress.has_gain or any(self._comparison.slope.tolist()):
            supervisor.last_stirred = now
        if not adapting:
            self._review = None
        elif self._review or now >= supervisor.next_review:
            trouble = self._go_on_reviewing(now)
        if progress.has_gain:
            trouble = self._feed_back(now, *errors, bool(has_learnt), adapting)
        if not progress.has_gain:
            duration = supervisor.probing_time(now)
            inputs[row] = self._probe.level(now, duration) if adapting else self._rest_input
        trouble = "sensor" if progress.screening & FROZEN else trouble
        if trouble in supervisor.warned:
            return ""
        supervisor.warned += trouble
        return trouble

    @property
    def status(self) -> str:
        """The supervisor's status, unless the outputs that it judges are not to be believed."""
        status, screening = self.supervisor.status, self.progress.screening
        if status == "probing" or not screening & (FROZEN | STUCK):
            return status
        return "lost" if screening & FROZEN else "recovering"

    def _observe(self, now: int, y: Array, adapting: bool) -> bool:
        """Move the state on to these outputs, and tell whether the model has learnt from them."""
        plant, progress, sensor = self.plant, self.progress, self._sensor
        plant.late_input[:] = self.record.input_at(now - 1 - plant.structure.delay)
        point, change, error = self._forecast(y)
        is_new, was_held = now < progress.unknown_noise_until, progress.screening & HELD
        is_wary = progress.has_gain and not is_new
        screening = progress.screening = sensor.screen(y, error, self._monitor.bias, is_wary)
        if screening & LASTING:
            plant.state += plant.entry.dot(sensor.last_outlier)
            point, change, error = self._forecast(y)
        elif was_held and self.supervisor.is_proven:  # or the forecast may be the worse guess
            self.record.outputs[(now - 1) % len(self.record.ring)] -= sensor.last_outlier
        is_learning = False
        if screening & (HELD | FROZEN):
            change -= sensor.outlier
        elif not progress.has_gain:
            is_learning = self.learner is not None
        elif is_new:
            self._expect(sensor.usual * LEAST_TIME_SCALE / min(now, LEAST_TIME_SCALE / 1.5))
        else:
            is_learning = self._is_surprised(now, change, error) and progress.learns_each_sample
        if is_learning and adapting:
            plant.learn(point, change, error)
        plant.advance(change)
        return is_learning and adapting

    def _forecast(self, y: Array) -> tuple[Array, Array, Array]:
        """Return the point, the step from it to these outputs, and the error of its forecast."""
        point = self.plant.to_point.dot(self.plant.vector)
        change = y - point[: len(y)]
        return point, change, change - self.plant.forecast(point)

    def _is_surprised(self, now: int, change: Array, error: Array) -> bool:
        rates = self._error_share, _BIAS_SPEED / self.supervisor.time_scale
        self.progress.verdict = self._monitor.judge(change, error, self._sensor.largest, *rates)
        is_surprised = bool(self.progress.verdict & SURPRISING)
        if is_surprised and self.supervisor.surprise(now):
            self._review = None
        return is_surprised

    @property
    def _error_share(self) -> float:
        """The weight of the newest error in the smoothed one."""
        if self.progress.learns_each_sample:
            return 1.0
        return 1 / (1 + max(self.plant.structure.smoothing, _LEAST_SMOOTHING))

    def _expect(self, variance: Array) -> None:
        self._monitor.assume(variance, self._error_share)
        self._comparison.noise[:] = np.sqrt(variance[self.settings.tracked])

    def _feed_back(
        self, now: int, error: float, excess: float, has_learnt: bool, adapting: bool
    ) -> str:
        progress, supervisor, monitor = self.progress, self.supervisor, self._monitor
        step = max(self._comparison.step.tolist())
        if not progress.tuned_step / 4 <= step <= 2 * progress.tuned_step:
            self._tune()
        elif has_learnt or self.learner is not None:
            self.feedback.redesign(now)
        # An input without limits grows only while the model foresees its effect.
        growth = 0.0 if progress.verdict & MISSED else GROWTH / (1 + self.plant.structure.span / 4)
        growth /= 4 if error > _STRAYED else 1
        levels = monitor.bias, monitor.error_power, self.settings.excitation * has_learnt, growth
        is_limited = self.feedback.act(self.record.ring, now, self._comparison.aim, *levels)
        if supervisor.watch(now, error, excess, is_limited):
            if adapting:
                self._start_probing(now)
            else:
                supervisor.status, supervisor.lasting_windows = "lost", 1
        elif error <= 1 and supervisor.calm > supervisor.window / 2:
            self._rest_input[:] = self.record.input_at(now)
        return (
            ""
            if supervisor.status in ("approaching", "settled", "recovering")
            else supervisor.status
        )

    def _start_probing(self, now: int) -> None:
        is_test = self.supervisor.status == "limited"
        middle = self.record.input_at(now - 1) if is_test else self._rest_input
        self._probe.start(middle, is_gentle=self.supervisor.start_probing(now))
        self.progress.has_gain, self._review = False, None

    def _go_on_reviewing(self, now: int) -> str:
        """Start a review, work on it, or act on its finding."""
        supervisor, progress, settings = self.supervisor, self.progress, self.settings
        if self._review is None:
            if not (length := supervisor.review_length(now, progress.learns_each_sample)):
                return ""
            # Feedback stirs many outputs too little to show another form.
            works = settings.n_outputs > 1 and progress.learns_each_sample
            is_impatient = not progress.has_gain and length > _PATIENCE * supervisor.least
            needed = 1 if is_impatient else min(settings.n_inputs, len(settings.tracked))
            record = self.record.recent(now, length, length)
            self._review = self._ask(
                *record,
                works and progress.has_gain,
                needed,
                supervisor.shortest_record(now) + supervisor.least,
            )
        if (finding := self._review.finding) is None:
            self._review.take_turn()
            return ""
        review, self._review = self._review, None
        if finding.fit.n_effective >= review.question.n_needed:
            self._consider(finding, now - review.age)
        elif not (progress.has_gain or self._probe.enlarge()):
            return "no effect"
        return ""

    def _ask(
        self, ys: Array, us: Array, keeps_structure: bool, needed: int, shortest: int
    ) -> Review:
        model = self.plant.structure, self.plant.tangent()[0].copy()
        question = Question(
            ys, us, *model, keeps_structure or self.learner is not None, needed, shortest
        )
        return Review(question, self._orders)

    def _consider(self, finding: Finding, end: int) -> None:
        """Take a sure fit of a record with this `end` if there is no model, or if it is better."""
        supervisor, plant, fit, p = (
            self.supervisor,
            self.plant,
            finding.fit,
            self.settings.n_outputs,
        )
        is_better = finding.advantage > _BETTER
        # Whether to stay at a limit depends only on the direction of the inputs' effect.
        effects = (
            plant.structure.effects(plant.tangent()[0], p),
            fit.structure.effects(fit.slopes, p),
        )
        if np.vdot(*effects) <= 0 or (is_better and supervisor.tested != "limited"):
            supervisor.tested = ""
        if is_better or not self.progress.has_gain:
            supervisor.start = end - 1 - fit.count
            self._take(finding)

    def learn(self, ys: Array, us: Array) -> bool:
        """Learn from a recording, and tell whether it could be used."""
        structure, longest, self._review = self.plant.structure, self.record.longest, None
        if self.learner is not None:
            points = structure.points(ys, us)[structure.lags - 1 : -1]
            self.learner.run(points, ys[structure.lags :] - points[:, : ys.shape[1]])
        if len(ys) < self.supervisor.least:
            return True
        finding = self._ask(ys[-longest:], us[-longest:], False, 1, longest).finish()
        if is_usable := finding.fit.n_effective > 0 or self.learner is not None:
            self._take(finding)
            self.supervisor.is_proven = self.progress.has_gain
        return is_usable

    def _take(self, finding: Finding) -> None:
        peak = np.abs(finding.inputs - self.settings.u0).max(axis=0)
        np.maximum(self.feedback.peak, peak, out=self.feedback.peak)
        self._sensor.quantum[:] = finding.quantum
        self.adopt(finding.fit)

    def adopt(self, fit: Fit) -> None:
        """Control with this fit if it admits a gain, and otherwise probe."""
        progress, supervisor, structure = self.progress, self.supervisor, fit.structure
        if structure != self.plant.structure:
            self._build(structure, self.feedback.peak)
        self.plant.take(fit)
        # One noisy sample says next to nothing of a slow plant, so whole records teach those.
        progress.learns_each_sample = self.learner is not None or (
            fit.is_clear and not structure.pole
        )
        progress.known_for, progress.screening, progress.verdict = fit.count, 0, 0
        supervisor.time_scale = LEAST_TIME_SCALE + structure.span
        self._sensor.usual[:], self._sensor.outlier[:] = fit.variance, 0.0
        self._expect(fit.variance)
        if progress.n_samples:
            self._place()
        if self._tune():
            if not progress.has_gain:
                self._sensor.spread[:] = np.sqrt(fit.covariance.diagonal()[: len(fit.variance)])
                self._comparison.movement[:] = self._sensor.spread[self.settings.tracked]
            progress.has_gain = True
            supervisor.trust(progress.n_samples)
        elif progress.has_gain:
            self._start_probing(progress.n_samples)

    def take_over(self, known: dict[str, Any]) -> None:
        """Go on from a loop that kept no record, but only its last samples and its model."""
        rows = as_signal(known["rows"], "rows", self.record.ring.shape[1])[: self.supervisor.least]
        self.record.ring[:], self.record.ring[: len(rows)] = rows[0], rows
        self.progress.n_samples, self.feedback.peak[:] = (
            len(rows) * known["has_begun"],
            known["peak"],
        )
        if known["fit"]:
            self.adopt(Fit(self.plant.structure, **known["fit"]))
            self.supervisor.is_proven, self._monitor.bias[:] = self.progress.has_gain, known["bias"]

    def _place(self) -> None:
        """Set the state from the record."""
        (lags, delay, smoothing), now = self.plant.structure, self.progress.n_samples - 1
        self.plant.place(*self.record.recent(now, lags + 1 + (12 + 2 * lags) * smoothing, delay))
        self.plant.late_input[:] = self.record.input_at(now)

    def _tune(self) -> bool:
        """Choose the gain and find the loop's time scales, for a new model or size of step."""
        progress, supervisor = self.progress, self.supervisor
        progress.tuned_step = max(self._comparison.step.tolist())
        self.feedback.tune(progress.tuned_step, self._probe.size)
        if not self.feedback.redesign(progress.n_samples):
            return False
        slowest, self._comparison.lag[:] = self.feedback.times()
        # A record cannot vouch for a mode that is far slower than it is long.
        supervisor.loop_time = min(slowest, 4.0 * progress.known_for)
        return True

    def _memory(self) -> Memory:
        memory = {"rest_input": self._rest_input}
        parts = (
            self.plant,
            self.feedback,
            self._sensor,
            self._monitor,
            self._probe,
            self._comparison,
        )
        for name, part in zip(_PARTS, parts, strict=True):
            memory |= memory_of(part, f"{name}.")
        return memory

    def state(self) -> dict[str, Any]:
        """Return a copy of the state, other than the learner's."""
        return {
            "structure": self.plant.structure._asdict(),
            "record": self.record.used(self.progress.n_samples).copy(),
            "memory": copy_memory(self._memory()),
            "progress": _fields(self.progress),
            "supervisor": _fields(self.supervisor),
            "review": self._review and self._review.state(),
        }

    def load(self, state: dict[str, Any]) -> None:
        """Go on from a `state`, which may have come from a file."""
        saved, orders, settings = state["structure"], self._orders, self.settings
        structure = Structure(
            as_count(saved["lags"], "lags", at_least=orders[0], at_most=orders[-1]),
            as_count(saved["delay"], "delay", at_least=0, at_most=MOST_DELAY),
            as_count(saved["smoothing"], "smoothing", at_least=0),
        )
        self._build(structure, settings.probe)
        memory = {name: as_finite(each, name, real=True) for name, each in state["memory"].items()}
        load_memory(self._memory(), memory)
        for part, name in (self.progress, "progress"), (self.supervisor, "supervisor"):
            for field in dataclasses.fields(part):
                setattr(part, field.name, field.type(state[name][field.name]))  # type: ignore[operator]
        count = as_count(self.progress.n_samples, "n_samples", at_least=0, at_most=2**62)
        self.record.restore(state["record"], count)
        self._review = state["review"] and Review.resumed(state["review"], structure, settings)


def _fields(part: Any) -> dict[str, Any]:
    return {name: getattr(part, name) for name in part.__slots__}
