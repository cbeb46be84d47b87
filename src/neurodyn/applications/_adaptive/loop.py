"""One sample of the loop: observe, review the model, and feed back or probe."""

import dataclasses
import math
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_count, as_finite
from neurodyn._signals.shapes import as_signal
from neurodyn._state import Memory, copy_memory, load_memory, memory_of
from neurodyn.applications._adaptive import monitor
from neurodyn.applications._adaptive.arguments import Settings
from neurodyn.applications._adaptive.feedback import GROWTH, Feedback
from neurodyn.applications._adaptive.plant import LearntPlant, Plant
from neurodyn.applications._adaptive.probe import Probe
from neurodyn.applications._adaptive.record import Record
from neurodyn.applications._adaptive.reference import SHARE_TOLERANCE, Comparison
from neurodyn.applications._adaptive.review import Question, Review
from neurodyn.applications._adaptive.search import Fit
from neurodyn.applications._adaptive.structure import MOST_DELAY, Structure
from neurodyn.applications._adaptive.supervisor import LEAST_TIME_SCALE, Supervisor
from neurodyn.applications._screen import FROZEN, HELD, LASTING, STUCK
from neurodyn.online import Learner

_LEAST_SMOOTHING = 4
_BETTER = 1.15  # by how much a fit must divide the errors' variance to replace another
_BIAS_SPEED = 1.5  # in a time scale
_PATIENCE = 16  # in shortest records: how long to wait for every input's effect
_STRAYED = (0.7 / SHARE_TOLERANCE) ** 2  # an error far beyond any move that was asked for or seen
_BLIND = FROZEN | STUCK


@dataclasses.dataclass(slots=True)
class Progress:
    """The loop's own numbers."""

    n_samples: int = 0
    has_gain: bool = False
    error_share: float = 1.0  # in the smoothed error; at 1, each sample can be learnt from
    known_for: int = 0  # the length of the model's record
    tuned_step: float = 0.0
    unknown_noise_until: int = 0
    screening: int = 0  # the monitor's last verdicts
    verdict: int = 0


class Loop:
    """The controller's parts, for checked settings and samples."""

    def __init__(self, settings: Settings, learner: Learner | None) -> None:
        self.settings, self.learner, self._orders = settings, learner, settings.orders
        p, least = settings.n_outputs, settings.least_samples
        self.record, self.progress = Record(p, settings.u0, least), Progress()
        self.supervisor = Supervisor(least, self.record.longest, least, least)
        self._monitor, self._probe = monitor.Monitor(p), Probe(settings)
        self._comparison = Comparison(settings.tracked, self._monitor.noise, self._monitor.spread)
        self._rest_input = settings.u0.copy()
        self._review: Review | None = None
        self._build(Structure(self._orders[0]), settings.probe)

    def _build(self, structure: Structure, peak: Array) -> None:
        """Make a blank model of this structure, and room for its feedback."""
        shape = self.settings.n_outputs, self.settings.n_inputs, structure
        self.plant = Plant(*shape) if self.learner is None else LearntPlant(*shape, self.learner)
        self.feedback = Feedback(self.plant, self.settings, peak)

    def step(self, y: Array, reference: Array, applied: Array | None, adapting: bool) -> str:
        """Take a sample, record its input, and return what has newly gone wrong."""
        progress, supervisor, inputs = self.progress, self.supervisor, self.record.inputs
        now, row, trouble = progress.n_samples, progress.n_samples % len(inputs), ""
        if applied is not None:
            inputs[row - 1 if now else slice(None)] = applied
        self.record.outputs[row], inputs[row], progress.n_samples = y, inputs[row - 1], now + 1
        if not now:
            self._place()
        has_learnt = now > 0 and self._observe(now, y, adapting)
        given = self.feedback.reach, y - self._monitor.outlier, reference
        rates = 4 / supervisor.time_scale, 2 / supervisor.window
        errors = self._comparison.take(*given, *rates, not (now and progress.known_for))
        if has_learnt or not progress.has_gain or any(self._comparison.slope.tolist()):
            supervisor.last_stirred = now
        if progress.has_gain and progress.screening & _BLIND:  # such samples say nothing
            supervisor.start, supervisor.calm, self._review = now, 0, None
        elif not adapting:
            self._review = None
        elif self._review or now >= supervisor.next_review:
            trouble = self._go_on_reviewing(now)
        if progress.has_gain:
            self._feed_back(now, errors, has_learnt, adapting)
            trouble = supervisor.status * (supervisor.status in ("probing", "limited", "lost"))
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
        """The supervisor's status, unless the sensors or the model tell of worse."""
        if self.progress.has_gain and self.progress.screening & _BLIND:
            return "lost" if self.progress.screening & FROZEN else "recovering"
        supervisor = self.supervisor
        is_foreseen = supervisor.status == "recovering" and not supervisor.is_doubted
        if supervisor.limited and (is_foreseen or supervisor.status == "approaching"):
            # Outputs that rise towards a reference which they will never reach are not approaching.
            can_hold = self.feedback.can_hold(self._comparison.aim, self._monitor.bias)
            return supervisor.status if can_hold else "limited"
        return supervisor.status

    def _observe(self, now: int, y: Array, adapting: bool) -> bool:
        """Move the state on to these outputs, and tell whether the model has learnt from them."""
        plant, progress, errors = self.plant, self.progress, self._monitor
        plant.late_input[:] = self.record.input_at(now - 1 - plant.structure.delay)
        point, change, error = plant.compare(y)
        is_new, was_held = now < progress.unknown_noise_until, progress.screening & HELD
        progress.screening = errors.screen(y, error, progress.has_gain and not is_new)
        if progress.screening & LASTING:
            plant.state += plant.entry.dot(errors.last_outlier)
            point, change, error = plant.compare(y)
        elif was_held and self.supervisor.is_proven:  # or the forecast may be the worse guess
            self.record.outputs[(now - 1) % len(self.record.ring)] -= errors.last_outlier
        is_learning = False
        if progress.screening & (HELD | FROZEN):
            change -= errors.outlier
        elif not progress.has_gain:
            is_learning = self.learner is not None
        elif is_new:  # the errors' mean power has not had the time to rise to theirs
            errors.assume(2 * errors.usual, progress.error_share)
        else:
            rate = _BIAS_SPEED / self.supervisor.time_scale
            progress.verdict = errors.judge(change, error, progress.error_share, rate)
            if progress.verdict & monitor.SURPRISING:
                is_learning = progress.error_share == 1
                if self.supervisor.surprise(now):
                    self._review = None
                    plant.forget()
        if is_learning and adapting:
            plant.learn(point, change, error)
        plant.advance(change)
        return is_learning and adapting

    def _feed_back(
        self, now: int, errors: tuple[float, float, int], learnt: bool, adapts: bool
    ) -> None:
        error, excess, side = errors
        progress, supervisor, comparison = self.progress, self.supervisor, self._comparison
        if not progress.tuned_step / 4 <= max(comparison.step.tolist()) <= 2 * progress.tuned_step:
            self._tune()
        elif learnt or self.learner is not None:
            self.feedback.redesign(now)
        # An input without limits grows only while the model foresees its effect.
        growth = GROWTH / (1 + self.plant.structure.span / 4) / (4 if error > _STRAYED else 1)
        growth *= not progress.verdict & monitor.MISSED
        given = self.record.ring, comparison.aim, self._monitor.bias, self._monitor.error_power
        is_limited = self.feedback.act(*given, now, self.settings.excitation * learnt, growth)
        if not supervisor.watch(now, error, excess, side, is_limited):
            if error <= 1 and supervisor.calm > supervisor.window / 2:
                self._rest_input[:] = self.record.input_at(now)
        elif adapts:
            self._start_probing(now)
        else:
            supervisor.status, supervisor.lasting_windows, supervisor.is_drifting = "lost", 1, False

    def _start_probing(self, now: int) -> None:
        is_test = self.supervisor.status == "limited"
        middle = self.record.input_at(now - 1) if is_test else self._rest_input
        self._probe.start(middle, is_gentle=self.supervisor.start_probing(now))
        self.progress.has_gain, self._review = False, None

    def _go_on_reviewing(self, now: int) -> str:
        """Start a review, work on it, or act on its finding."""
        supervisor, has_gain, settings = self.supervisor, self.progress.has_gain, self.settings
        if self._review is None:
            learns_each_sample = has_gain and self.progress.error_share == 1
            if not (length := supervisor.review_length(now, learns_each_sample)):
                return ""
            rows = self.record.recent(now, length + min(length, MOST_DELAY))
            is_impatient = not has_gain and length > _PATIENCE * supervisor.least
            needed = 1 if is_impatient else min(settings.n_inputs, len(settings.tracked))
            shortest = supervisor.shortest_record(now) + supervisor.least
            # Feedback stirs many outputs too little to show another form.
            keeps_structure = learns_each_sample and settings.n_outputs > 1
            self._review = self._ask(rows, length, shortest, needed, keeps=keeps_structure)
        if (review := self._review).finding is None:
            review.go_on(review.age + 1)
            return ""
        (fit, advantage, _), self._review = review.finding, None
        if fit.n_effective < review.question.n_needed:
            return "" if has_gain or self._probe.enlarge() else "no effect"
        # Whether to stay at a limit depends only on the direction of the inputs' effect.
        effects = self.plant.structure.effects(review.question.slopes, settings.n_outputs)
        agrees = np.vdot(effects, fit.structure.effects(fit.slopes, settings.n_outputs)) > 0
        if not agrees or (advantage > _BETTER and supervisor.tested != "limited"):
            supervisor.tested = ""
        if advantage > _BETTER or not has_gain:
            supervisor.start = now - review.age - 1 - fit.n_samples
            self._take(review)
        return ""

    def _ask(self, rows: Array, length: int, shortest: int, needed: int, *, keeps: bool) -> Review:
        model = self.plant.tangent()[0].copy(), keeps or self.learner is not None
        question = Question(rows, length, shortest, needed, *model)
        return Review(question, self.plant.structure, self._orders)

    def learn(self, ys: Array, us: Array) -> bool:
        """Learn from a recording, and tell whether it could be used."""
        structure, length = self.plant.structure, min(len(ys), self.record.longest)
        if self.learner is not None:
            points = structure.points(ys, us)[structure.lags - 1 : -1]
            self.learner.run(points, ys[structure.lags :] - points[:, : ys.shape[1]])
        if length < self.supervisor.least:
            return self.learner is not None
        review = self._ask(np.hstack([ys, us]), length, length, 1, keeps=False)
        review.go_on(math.inf)
        if is_usable := review.finding.fit.n_effective > 0 or self.learner is not None:
            self._take(review)
            self.supervisor.is_proven = self.progress.has_gain
        return is_usable

    def _take(self, review: Review) -> None:
        us, peak = review.question.rows[:, self.settings.n_outputs :], self.feedback.peak
        np.maximum(peak, np.abs(us - self.settings.u0).max(axis=0), out=peak)
        self._monitor.quantum[:] = review.finding.quantum
        self.adopt(review.finding.fit)

    def adopt(self, fit: Fit) -> None:
        """Control with this fit if it admits a gain, and otherwise probe."""
        progress, structure, self._review = self.progress, fit.structure, None
        if structure != self.plant.structure:
            self._build(structure, self.feedback.peak)
        self.plant.take(fit)
        # One noisy sample says next to nothing of a slow plant, so whole records teach those.
        is_clear = self.learner is not None or (fit.is_clear and not structure.smoothing)
        smoothing = 0 if is_clear else max(structure.smoothing, _LEAST_SMOOTHING)
        progress.error_share = 1 / (1 + smoothing)
        progress.known_for, progress.screening, progress.verdict = fit.n_samples, 0, 0
        self.supervisor.time_scale = LEAST_TIME_SCALE + structure.span
        self._monitor.usual[:] = fit.variance
        self._monitor.assume(fit.variance, progress.error_share)
        if progress.n_samples:
            self._place()
        if not progress.has_gain:
            self._monitor.spread[:] = np.sqrt(fit.covariance.diagonal()[: len(fit.variance)])
        if self._tune():
            progress.has_gain = True
            self.supervisor.trust(progress.n_samples)
        elif progress.has_gain:
            self._start_probing(progress.n_samples)

    def _place(self) -> None:
        """Set the state from the record."""
        (lags, delay, smoothing), count = self.plant.structure, self.progress.n_samples
        length = min(lags + 1 + (12 + 2 * lags) * smoothing, count, self.record.longest)
        rows, p = self.record.recent(count - 1, length + delay), self.settings.n_outputs
        self.plant.place(rows[-length:, :p], rows[:, p:])

    def _tune(self) -> bool:
        """Choose the gain and find the loop's time scales, for a new model or size of step."""
        progress = self.progress
        progress.tuned_step = max(self._comparison.step.tolist())
        self.feedback.tune(progress.tuned_step, self._probe.size)
        if not self.feedback.redesign(progress.n_samples):
            return False
        slowest, self._comparison.lag[:] = self.feedback.times()
        # A record cannot vouch for a mode that is far slower than it is long.
        self.supervisor.loop_time = min(slowest, 4.0 * progress.known_for)
        return True

    def _memory(self) -> Memory:
        memory = {"rest_input": self._rest_input}
        for name in "plant", "feedback", "_monitor", "_probe", "_comparison":
            memory |= memory_of(getattr(self, name), f"{name.strip('_')}.")
        return memory

    def state(self) -> dict[str, Any]:
        """Return a copy of the state, other than the learner's. A review's arrays never change."""
        review = self._review
        return {
            "structure": self.plant.structure._asdict(),
            "record": self.record.used(self.progress.n_samples).copy(),
            "memory": copy_memory(self._memory()),
            "progress": _fields(self.progress),
            "supervisor": _fields(self.supervisor),
            "review": review and {"question": review.question._asdict(), "age": review.age},
        }

    def load(self, state: dict[str, Any]) -> None:
        """Go on from a `state`, which may have come from a file."""
        saved, orders, self._review = state["structure"], self._orders, None
        structure = Structure(
            as_count(saved["lags"], "lags", at_least=orders[0], at_most=orders[-1]),
            as_count(saved["delay"], "delay", at_least=0, at_most=MOST_DELAY),
            as_count(saved["smoothing"], "smoothing", at_least=0),
        )
        self._build(structure, self.settings.probe)
        memory = {name: as_finite(each, name, real=True) for name, each in state["memory"].items()}
        load_memory(self._memory(), memory)
        for name in "progress", "supervisor":
            for field in dataclasses.fields(part := getattr(self, name)):
                setattr(part, field.name, type(getattr(part, field.name))(state[name][field.name]))
        count = as_count(self.progress.n_samples, "n_samples", at_least=0, at_most=2**62)
        self.record.restore(state["record"], count)
        if saved := state["review"]:
            asked = Question(**saved["question"])
            rows = as_signal(asked.rows, "rows", self.record.ring.shape[1])
            asked = asked._replace(rows=rows, slopes=asked.slopes.reshape(self.plant.slopes.shape))
            self._review = Review(asked, structure, orders)
            self._review.go_on(saved["age"])

    def take_over(self, rows: Array, fit: Any, bias: Array, peak: Array, has_begun: bool) -> None:
        """Go on from a loop that kept no record, but only its last samples and its model."""
        rows = as_signal(rows, "rows", self.record.ring.shape[1], self._orders[0])
        self.record.ring[:], self.record.ring[: len(rows)] = rows[0], rows
        self.progress.n_samples, self.feedback.peak[:] = len(rows) * has_begun, peak
        if fit:
            self.adopt(Fit(self.plant.structure, **fit))
            self.supervisor.is_proven, self._monitor.bias[:] = self.progress.has_gain, bias


def _fields(part: Any) -> dict[str, Any]:
    return {name: getattr(part, name) for name in part.__slots__}
