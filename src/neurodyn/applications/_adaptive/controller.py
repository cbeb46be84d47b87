"""The controller that learns its plant and tracks its own gain."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_finite, as_real
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._signals.shapes import as_signal
from neurodyn._state import Memory, atomic, copy_memory, exclusive, load_memory, memory_of
from neurodyn.applications._adaptive import feedback, known
from neurodyn.applications._adaptive.arguments import as_channels, as_inputs, as_poles
from neurodyn.applications._adaptive.plant import (
    HELD,
    MISSED,
    MOVING,
    OUTLYING,
    SURPRISING,
    AffineModel,
    DeadZone,
    LearntPlant,
)
from neurodyn.applications._adaptive.structure import (
    MOST_DELAY,
    MOST_ORDER,
    Fit,
    Search,
    Structure,
    least_samples,
    step_response,
)
from neurodyn.applications._adaptive.supervisor import Progress, Supervisor
from neurodyn.applications._replay import Replaying
from neurodyn.applications._settings import as_sample, as_weight
from neurodyn.errors import warn_caller
from neurodyn.online import Learner, Model, Rule

# A gain that asks for this many times the largest recent input comes from a B of mere rounding.
_IMPLAUSIBLE = 1e10
_MOST_REGRESSORS = 1000
_LEAST_TIME_SCALE, _LEAST_SMOOTHING = 20.0, 4
_REVIEWED_TIME_SCALES = 50  # after a change of the plant or of the model
# By how much a fit must divide the errors' variance to replace a model that has worked, or any.
_CLEARLY_BETTER, _BETTER = 2.0, 1.15
_EVIDENCE = 40.0  # and its logarithm, times the record's length, which rules out luck
_FEWEST_MOVES = 4  # fewer can match the outputs' by chance
_LASTING_SHARE = 0.25  # of a wild error: if the next sample has as much, it was no glitch
_PATIENCE = 16  # in shortest records: how long to wait for every input's effect
_PROGRESS = {name: type(value) for name, value in dataclasses.asdict(Progress()).items()}
_WARNINGS = {
    "probing": "The error lasts, so the controller has given up its model and is probing again.",
    "limited": "The input is at a limit, and the reference is out of its reach.",
    "lost": "The controller cannot hold the reference.",
    "no effect": "The controller is probing as hard as it may, and sees no effect yet.",
}


class AdaptiveController(Replaying):
    """Learn a plant online, linearise the model, and track the equation for its feedback gain.

    The plant is probed until the inputs' effect stands out from the noise. That record gives the
    model's order and dead time. The gain is the LQR's, from the discrete Riccati equation, or with
    `poles` the one that places them, from a Sylvester equation. A set point from the same model
    makes the outputs follow a reference with no steady error. If an error lasts, the controller
    warns and probes again; `status` tells where it stands.

    Parameters
    ----------
    n_outputs, n_inputs : int
        Of the plant, which is sampled at a fixed interval.
    lags : int, optional
        The fewest past outputs that the model sees. More are taken if the record calls for them, up
        to 4 in all, unless `model` is given.
    Q, R : float, diagonal or matrix, optional
        The LQR's weights on the outputs and on the inputs. One that is not given is 1. With
        neither, R is chosen from the model.
    poles : array, optional
        In place of `Q` and `R`: the closed loop's poles, inside the unit circle.
    tracked : list of int, optional
        The outputs that the reference is for; by default all, in the least-squares sense.
    u_min, u_max : float or array
        Limits that the input never breaks.
    u0 : float or array, optional
        The input around which to start; by default zero, or the nearest value within the limits.
    probe : float or array, optional
        The first size of the test signal: by default a twentieth of the input's range, or 0.1 if it
        has none. It grows while it shows no effect.
    excitation : float
        While learning, dither moves the outputs by this multiple of the model's errors.
    plant : (A, B), or any model in discrete time that `MPC` takes, optional
        What to start from, in place of probing. With (A, B), the outputs are the state.
    model, rule : optional
        For the `Learner` of ``y(k+1) - y(k)`` from the state and the input. By default it is
        linear, with RLS that forgets.

    Examples
    --------
    >>> controller, y = AdaptiveController(1, 1, poles=[0.5]), 0.0
    >>> for k in range(600):
    ...     u = controller.step(y, reference=2.0)
    ...     y = 0.9 * y + (0.5 if k < 200 else -0.5) * u[0]  # the actuator is wired backwards
    >>> round(float(y), 3), controller.status
    (2.0, 'settled')
    """

    _STEPS_PER_CHECKPOINT = 128

    def __init__(
        self,
        n_outputs: int,
        n_inputs: int,
        *,
        lags: int | None = None,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        poles: ArrayLike | None = None,
        tracked: ArrayLike | None = None,
        u_min: ArrayLike = -math.inf,
        u_max: ArrayLike = math.inf,
        u0: ArrayLike | None = None,
        probe: ArrayLike | None = None,
        excitation: float = 0.5,
        plant: Any = None,
        model: Model | None = None,
        rule: Rule | None = None,
    ) -> None:
        p, m = as_count(n_outputs, "n_outputs"), as_count(n_inputs, "n_inputs")
        lags = None if lags is None else as_count(lags, "lags")
        least = lags or 1
        most = max(least, math.ceil(MOST_ORDER / p)) if model is None else least
        as_count(least * (p + m), "the size of the state and input", at_most=_MOST_REGRESSORS)
        if poles is not None and (Q is not None or R is not None):
            raise ValueError("Give poles, or Q and R, not both: each decides the gain.")
        if poles is not None:
            poles = as_poles(poles, p, (lags or most) * (p + m) - m)
            least = max(least, math.ceil((len(poles) + m) / (p + m)))
        elif Q is not None or R is not None:
            Q, R = as_weight(Q, "Q", p, definite=False), as_weight(R, "R", m, definite=True)
        self._orders, self._least = range(least, most + 1), least_samples(least, p, m)
        self._settings: dict[str, Any] = {
            "n_outputs": p,
            "n_inputs": m,
            "lags": lags,
            "Q": Q,
            "R": R,
            "poles": poles,
            "tracked": as_channels(tracked, p),
            **as_inputs(m, u_min, u_max, u0, probe),
            "excitation": as_real(excitation, "excitation", at_least=0),
            "model": model,
            "rule": rule,
        }
        self._start: Any = None
        self.reset()
        self._rehearse()
        if plant is not None:
            self._start_from(plant)
            self._start = self._state()

    @exclusive
    def reset(self) -> None:
        """Forget all samples, and all of the plant that the constructor was not given."""
        settings = self._settings
        p, u0, probe = settings["n_outputs"], settings["u0"], settings["probe"]
        limits, count = (settings["u_min"], settings["u_max"]), len(settings["tracked"])
        self._supervisor = Supervisor(p, count, limits, u0, probe, self._least)
        self._dead_zone, self._peak = DeadZone(p), probe.copy()
        self._outlier = np.zeros(p)  # how far the last outputs were from what stood in for them
        self._R, self._tuned_step = np.eye(len(u0)), np.zeros(1)
        self._samples, self._has_gain, self._verdict = 0, False, 0
        self._last_checkpoint = None
        self._redo_log = []
        self.adapting = True
        self._build(Structure(self._orders[0]))
        if self._start is not None:
            self._load(self._start)

    def _build(self, structure: Structure) -> None:
        """Make a blank model of this structure, and room for its feedback."""
        settings, dead_zone = self._settings, self._dead_zone
        p, m, poles = settings["n_outputs"], settings["n_inputs"], settings["poles"]
        self._plant = plant = LearntPlant(p, m, structure, settings["model"], settings["rule"])
        n, self._model = plant.n_states, plant.linearize()
        self._design: feedback.Regulator | feedback.PolePlacement
        if poles is None:
            Q = np.zeros((n, n))
            Q[np.ix_(plant.outputs, plant.outputs)] = as_weight(
                settings["Q"], "Q", p, definite=False
            )
            self._design = feedback.Regulator(
                Q, self._R if settings["R"] is None else settings["R"]
            )
        else:
            others = np.full(n - p * (structure.smoothing > 0) - len(poles), structure.pole)
            self._design = feedback.PolePlacement(np.r_[poles, others], m)
        self._law = feedback.Law(
            np.zeros((m, n)),
            np.zeros((m, len(settings["tracked"]) + n)),
            plant.entry,
            dead_zone.bias,
            dead_zone.error_power,
            **{name: settings[name] for name in ("u_min", "u_max", "u0", "probe")},
            peak=self._peak,
            record=self._supervisor.record,
            ahead=np.zeros((3, n)),
        )
        self._held = handle(self._law)
        vector, matrix = array_type(float, 1), array_type(float, 2)
        given, indices = array_type(float, 1, "A", readonly=True), array_type(np.int64, 1)
        arrays = self._held.numba_type, matrix, matrix, vector, vector, given
        numbers = types.int64, types.int64, types.float64, types.float64
        self._fill_input = compiled(feedback.fill_input, *arrays, *numbers)
        self._fill_map = compiled(
            feedback.fill_set_point_map, *[matrix] * 3, indices, matrix, matrix
        )

    def _rehearse(self) -> None:
        """Compile all that a step can need."""
        plant, learner = self._plant, copy.copy(self.learner)
        points = np.sin(np.arange(400.0 * plant.width) ** 2).reshape(400, -1)
        changes = points[:, : plant.n_outputs].copy()
        learner.step(points[0], changes[0])
        learner.run(points, changes)
        learner.predict(points[0])
        learner.predict(points)
        plant.structure.chain(changes)  # which loads SciPy's filters
        p, m, has_poles = plant.n_outputs, plant.n_inputs, self._settings["poles"] is not None
        for lags in self._orders:  # the solvers depend on the size, which smoothing adds to
            for extra in -m, 0 if has_poles else p:
                feedback.rehearse(has_poles, lags * (p + m) + extra, m)

    def _start_from(self, plant: Any) -> None:
        settings, progress = self._settings, self._supervisor.progress
        p, size = settings["n_outputs"], 2 * settings["probe"]
        if known.is_pair(plant):
            fit = known.fit_of_pair(plant, p, settings["u0"], size, self._orders[0])
            if settings["model"] is not None:
                self.learner.run(fit.points, fit.changes)
            self._adopt(fit)
        else:
            self.learn(*known.recording_of(plant, p, size))
        if not self._has_gain:
            raise ValueError("plant admits no gain: its inputs do not reach what they must steady.")
        progress.unknown_noise_until = int(progress.time_scale)

    @property
    @exclusive
    def status(self) -> str:
        """Where the loop stands: probing, approaching, settled, recovering, limited or lost."""
        status = self._supervisor.progress.status
        return "lost" if status == "probing" and not self.adapting else status

    @property
    def in_control(self) -> bool:
        """Whether the outputs are at the reference, or on their way as the model foresees."""
        return self.status in ("approaching", "settled")

    @property
    @exclusive
    def gain(self) -> Array:
        """K in ``u = set point - K x``: the last one that the model admitted."""
        return self._law.K.copy()

    @property
    @exclusive
    def has_gain(self) -> bool:
        """Whether there is a trusted model that admits a gain."""
        return self._has_gain

    @property
    @exclusive
    def linearization(self) -> AffineModel:
        """The A, B and offset for which the gain was found."""
        return AffineModel(*(array.copy() for array in self._model))

    @property
    def structure(self) -> Structure:
        """The model's `lags`, its `delay`, and the time constant of its `smoothing`, in samples."""
        return self._plant.structure

    @property
    def learner(self) -> Learner:
        """The learner of the present model, to inspect. To give it samples, use `learn`."""
        return self._plant.learner

    def step(
        self, y: ArrayLike, reference: ArrayLike = 0.0, *, applied: ArrayLike | None = None
    ) -> Array:
        """Take the outputs measured now, and return the input to hold until the next sample.

        `reference` is for the tracked outputs. Give `applied` if the plant did not get the input
        that was last returned.

        Warns
        -----
        AccuracyWarning
            Once each time that control is lost. The input is within its limits all the same.
        """
        settings = self._settings
        y = as_sample(y, "y", settings["n_outputs"])
        reference = as_sample(reference, "reference", len(settings["tracked"]), shared=True)
        if applied is not None:
            applied = as_sample(applied, "applied", settings["n_inputs"])
        return self._step_or_undo((y, reference, applied, self.adapting))

    def _deliver(self, trouble: Any) -> Array:
        if trouble:
            warn_caller(_WARNINGS[trouble])
        inputs = self._supervisor.inputs
        return inputs[(self._samples - 1) % len(inputs)].copy()

    @atomic
    def learn(self, ys: ArrayLike, us: ArrayLike) -> None:
        """Learn from a recording. If it shows the inputs' effect, control needs no probing.

        Row k of `us` is the input that was applied after row k of `ys` was measured.
        """
        settings, self._last_checkpoint = self._settings, None
        ys = as_signal(ys, "ys", settings["n_outputs"])
        us = as_signal(us, "us", settings["n_inputs"], len(ys))
        as_count(len(ys), "the number of samples in ys", at_least=self._orders[0] + 1)
        np.maximum(self._peak, np.abs(us - settings["u0"]).max(axis=0), out=self._peak)
        if settings["model"] is not None:
            points = self.structure.points(ys, us)[self._orders[0] - 1 : -1]
            self.learner.run(points, ys[self._orders[0] :] - points[:, : ys.shape[1]])
        if len(ys) >= self._least:
            longest = self._supervisor.longest
            fit = self._fit(Search(ys[-longest:], us[-longest:]), self.structure, is_whole=True)
            if fit.n_effective or settings["model"] is not None:
                self._adopt(fit)
                self._supervisor.progress.is_proven = self._has_gain
            else:
                warn_caller("The recording shows no clear effect of the inputs, and is not used.")

    def _step(self, y: Array, reference: Array, applied: Array | None, adapting: bool) -> str:
        """Take a checked sample, record its input, and return what has newly gone wrong."""
        supervisor, now = self._supervisor, self._samples
        progress, inputs, row = supervisor.progress, supervisor.inputs, now % len(supervisor.inputs)
        if applied is not None:
            inputs[row - 1 if now else slice(None)] = applied
        supervisor.outputs[row], inputs[row] = y, inputs[row - 1]
        self._samples, trouble, learning = now + 1, "", False
        if now:
            learning = self._observe(now, y, adapting)
        else:
            self._place()
        supervisor.compare(now, y - self._outlier, reference, self._settings["tracked"])
        if adapting and now >= progress.next_review:
            trouble = self._review(now)
        if self._has_gain:
            trouble = self._feed_back(now, learning, adapting)
        if adapting and not self._has_gain:
            supervisor.probe(now)
        elif not self._has_gain:
            low, high = self._law.u_min, self._law.u_max
            inputs[row] = supervisor.rest_input.clip(low, high)
        if trouble in progress.warned:
            return ""
        progress.warned += trouble
        return trouble

    def _observe(self, now: int, y: Array, adapting: bool) -> bool:
        """Move the state on to these outputs, and tell whether the model has learnt from them."""
        plant, inputs = self._plant, self._supervisor.inputs
        plant.late_input[:] = inputs[(now - 1 - plant.structure.delay) % len(inputs)]
        point = plant.to_point.dot(plant.vector)
        change = y - point[: len(y)]
        error = change - plant.learner.predict(point)
        learning = self._settings["model"] is not None
        if self._has_gain:
            if not self._judge(now, y, change, error):
                return self._observe(now, y, adapting)
            learning = self._is_learning
        if learning and adapting:
            plant.learn(point, change, error)
        plant.advance(change)
        return learning and adapting

    @property
    def _is_learning(self) -> bool:
        is_informative = bool(self._verdict & (MOVING | SURPRISING))
        return is_informative and self._supervisor.progress.learns_each_sample

    @property
    def _error_share(self) -> float:
        """The weight of the newest error in the smoothed one."""
        if self._supervisor.progress.learns_each_sample:
            return 1.0
        return 1 / (1 + max(self._plant.structure.smoothing, _LEAST_SMOOTHING))

    def _judge(self, now: int, y: Array, change: Array, error: Array) -> bool:
        """Judge a forecast's error. False means that the state was put right: forecast again.

        A wild sample is held back, and `change` becomes the forecast. The next one tells whether
        it was a glitch.
        """
        supervisor, dead_zone, share = self._supervisor, self._dead_zone, self._error_share
        progress, was_held = supervisor.progress, bool(self._verdict & HELD)
        rate = (1 + self._is_learning) / (progress.time_scale * progress.caution)
        is_wary, is_new = not self._verdict & OUTLYING, now < progress.unknown_noise_until
        if was_held:
            outlier, self._outlier[:] = self._outlier.copy(), 0.0
            lasting = np.vdot(error - dead_zone.bias, outlier)
            if lasting > _LASTING_SHARE * np.vdot(outlier, outlier):
                self._plant.state[:] += self._plant.entry.dot(outlier)
                self._verdict = OUTLYING
                return False
            supervisor.outputs[(now - 1) % len(supervisor.outputs)] -= outlier
        self._verdict = verdict = dead_zone.judge(y, change, error, share, rate, is_wary, is_new)
        if verdict & HELD:
            self._outlier[:] = error - dead_zone.bias
            change -= self._outlier
        if verdict & SURPRISING:
            supervisor.surprise(now)
        if is_new:
            noise = np.sqrt(dead_zone.error_power * (2 - share) / share)
            supervisor.expect(noise, self._settings["tracked"])
        return True

    def _feed_back(self, now: int, learning: bool, adapting: bool) -> str:
        plant, supervisor = self._plant, self._supervisor
        progress, structure = supervisor.progress, plant.structure
        step, tuned = max(supervisor.steps.tolist()), self._tuned_step.item()
        if not tuned / 4 <= step <= 2 * tuned:
            self._tune()
        elif learning or not plant.is_linear:
            self._redesign()
        excitation = self._settings["excitation"] * learning
        # An input without limits grows only while the model foresees its effect.
        growth = 0.0 if self._verdict & MISSED else feedback.GROWTH / (1 + structure.span / 4)
        growth /= 4 if supervisor.has_strayed else 1
        given = *self._model, plant.state, supervisor.aim, now, structure.delay, excitation, growth
        if supervisor.watch(now, self._fill_input(self._held, *given)):
            if adapting:
                supervisor.start_probing(now)
                self._has_gain, self._verdict, self._outlier[:] = False, 0, 0.0
            else:
                progress.status, progress.lasting_windows = "lost", 1
        return progress.status if progress.status in _WARNINGS else ""

    def _fit(self, search: Search, guess: Structure, *, is_whole: bool = False) -> Fit:
        # A loop that works stirs its plant too little to show another form.
        progress = self._supervisor.progress
        is_kept = progress.is_proven or (search.p > 1 and progress.learns_each_sample)
        if self._settings["model"] is not None or (is_kept and self._has_gain and not is_whole):
            return search.fit(self.structure)
        return search.best(self._orders, guess)

    def _review(self, now: int) -> str:
        """Fit the record, and take the model if it is sure, and better than the present one."""
        supervisor, plant, settings = self._supervisor, self._plant, self._settings
        progress, is_probing = supervisor.progress, not self._has_gain
        length = min(now + 1 - progress.start, supervisor.longest)
        supervisor.plan_review(now)
        if not is_probing and (
            (progress.learns_each_sample and not progress.window_length)
            or (progress.is_proven and not progress.is_doubted)
            or length > _REVIEWED_TIME_SCALES * progress.time_scale
        ):
            return ""
        needed = min(plant.n_inputs, len(settings["tracked"]))
        needed = 1 if is_probing and length > _PATIENCE * self._least else needed
        fit = self._fit(search := Search(*supervisor.recent(now, length)), plant.structure)
        # The plant may have changed within the record, as when the power comes back.
        for part in (length // 2**k for k in (1, 2, 3) if length >= 2 ** (k + 1) * self._least):
            ys, us = supervisor.recent(now, part)
            if np.count_nonzero(np.diff(us[-part:, 0])) < _FEWEST_MOVES:
                break
            late = self._fit(later := Search(ys, us), fit.structure)
            if late.n_effective >= needed and (
                fit.n_effective < needed
                or later.advantage(late, fit.structure, fit.weights[:, :-1]) > _CLEARLY_BETTER
            ):
                fit, search = late, later
            elif fit.n_effective >= needed:
                break
        if fit.n_effective < needed:
            return "no effect" if is_probing and supervisor.probe_harder() else ""
        slopes = plant.tangent()[0]
        advantage = search.advantage(fit, plant.structure, slopes)
        enough = _CLEARLY_BETTER if progress.learns_each_sample else _BETTER
        is_better = advantage > max(enough, math.exp(_EVIDENCE / search.count))
        # Whether to stay at a limit depends only on the direction of the inputs' effect.
        effects = plant.structure.effects(slopes), fit.structure.effects(fit.weights[:, :-1])
        if np.vdot(*effects) <= 0 or (is_better and progress.tested != "limited"):
            progress.tested = ""
        if is_probing or is_better:
            progress.start = now - search.count
            np.maximum(self._peak, np.abs(search.us - settings["u0"]).max(axis=0), out=self._peak)
            self._adopt(fit)
        return ""

    def _adopt(self, fit: Fit) -> None:
        """Control with this fit if it admits a gain, and otherwise probe."""
        supervisor, tracked, structure = self._supervisor, self._settings["tracked"], fit.structure
        if self._settings["model"] is None:
            self._build(structure)
            self._plant.take(fit)
        self._plant.fitted[:], self._verdict, self._outlier[:] = fit.weights[:, :-1], 0, 0.0
        # One noisy sample says next to nothing of a slow plant, so whole records teach those.
        is_asked = self._settings["model"] is not None or self._settings["rule"] is not None
        supervisor.progress.learns_each_sample = (fit.is_clear or is_asked) and not structure.pole
        self._dead_zone.assume(fit.variance, self._error_share)
        supervisor.progress.time_scale = _LEAST_TIME_SCALE + structure.span
        if self._samples:
            self._place()
        had_gain, self._has_gain = self._has_gain, self._tune(len(fit.points))
        if self._has_gain:
            supervisor.expect(np.sqrt(fit.variance), tracked)
            supervisor.trust(self._samples, fit.points.std(axis=0)[tracked])
        elif had_gain:
            supervisor.start_probing(self._samples)

    def _place(self) -> None:
        """Set the state from the record."""
        structure, supervisor, now = self.structure, self._supervisor, self._samples - 1
        self._plant.place(*supervisor.recent(now, 2 * structure.lags + 20 * structure.span))
        self._plant.late_input[:] = supervisor.inputs[now % len(supervisor.inputs)]

    def _tune(self, known_for: float = 0.0) -> bool:
        """Choose R and find the loop's time scales, for a new model or a new size of step.

        An input costs as much as the error that it can mend within the model's time scale. It costs
        more if a step of the reference would ask for more than its range.
        """
        plant, supervisor, progress = self._plant, self._supervisor, self._supervisor.progress
        self._tuned_step[:] = supervisor.steps.max()
        horizon = progress.caution * (4 + plant.structure.span)
        responses = step_response(np.hstack(plant.linearize()[:2]), horizon)[:, plant.outputs]
        half_range = (self._law.u_max - self._law.u_min) / 2
        room = np.where(np.isfinite(half_range), half_range, 10 * supervisor.probe_size)
        costs = (responses**2).sum(axis=1).max(axis=0) + (self._tuned_step / room) ** 2
        self._R[:] = np.diag(progress.caution * costs + 1e-12 * costs.max() + 1e-200)
        if not self._redesign():
            return False
        (A, B, _), law, tracked = self._model, self._law, self._settings["tracked"]
        closed = A - B @ law.K
        radius, settling = np.abs(np.linalg.eigvals(closed)).max(), np.eye(len(A)) - closed
        if radius < 1:  # the mean time of the closed loop's impulse response
            steady = np.linalg.solve(settling, B @ law.M[:, : len(tracked)])
            lags = np.linalg.solve(settling, steady)[plant.outputs[tracked]].diagonal()
            supervisor.lags[:] = lags + plant.structure.delay
        # A record cannot vouch for a mode that is far slower than it is long.
        progress.known_for = known_for or progress.known_for
        progress.loop_time = float(min(1 / max(1 - radius, 1e-9), 4 * progress.known_for))
        return True

    def _redesign(self) -> bool:
        """Follow the model with the gain. If it admits none, the last that did stays in force."""
        model = self._plant.linearize()
        self._supervisor.progress.n_designs += 1
        K = self._design.gain(self._supervisor.progress.n_designs, model.A, model.B)
        if K is None or not (
            math.hypot(*K.dot(self._plant.state).tolist()) < _IMPLAUSIBLE * max(self._peak.tolist())
        ):
            return False
        self._model, self._law.K[:] = model, K
        self._map_set_point()
        return True

    def _map_set_point(self) -> None:
        (A, B, _), law = self._model, self._law
        self._fill_map(A, B, law.K, self._settings["tracked"], law.M, self._supervisor.reach)

    def _memory(self) -> Memory:
        return {
            **self._model._asdict(),
            "gain": self._law.K,
            "input_peak": self._peak,
            "input_weight": self._R,
            "tuned_step": self._tuned_step,
            "outlier": self._outlier,
            **self._plant.memory(),
            **memory_of(self._dead_zone, "dead_zone."),
            **memory_of(self._design, "design."),
        }

    def _own_state(self) -> dict[str, Any]:
        """Return a copy of the state, other than the learner's and the tracker's."""
        progress = self._supervisor.progress
        return {
            "memory": copy_memory(self._memory()),
            "supervisor": copy_memory(self._supervisor.memory()),
            "progress": {name: getattr(progress, name) for name in _PROGRESS},
            "n_samples": self._samples,
            "has_gain": self._has_gain,
            "verdict": self._verdict,
        }

    def _load_own_state(self, state: dict[str, Any]) -> None:
        supervisor, self._model = self._supervisor, self.linearization
        load_memory(self._memory(), state["memory"])
        self._samples = as_count(state["n_samples"], "n_samples", at_least=0, at_most=2**62)
        self._has_gain, self._verdict = bool(state["has_gain"]), int(state["verdict"])
        if state["supervisor"] is not None:
            load_memory(supervisor.memory(), state["supervisor"])
        values = {name: _PROGRESS[name](value) for name, value in state["progress"].items()}
        supervisor.progress = Progress(**values)
        if self._has_gain:
            self._map_set_point()

    def _checkpoint(self) -> Any:
        parts = self._plant, self._design, self._law, self._held
        return (
            parts,
            self._own_state(),
            self.learner._checkpoint(),
            self._design.tracker._checkpoint(),
        )

    def _roll_back(self, checkpoint: Any) -> None:
        (self._plant, self._design, self._law, self._held), own, learner, tracker = checkpoint
        self._model, self._last_checkpoint = self._plant.linearize(), None
        self._load_own_state(own)
        self.learner._roll_back(learner)
        self._design.tracker._roll_back(tracker)

    def _state(self) -> dict[str, Any]:
        return {
            "structure": self.structure._asdict(),
            "learner": copy.copy(self.learner),
            "tracker": copy.copy(self._design.tracker),
            **self._own_state(),
        }

    def _load(self, state: dict[str, Any]) -> None:
        saved = state["structure"]
        structure = Structure(
            as_count(saved["lags"], "lags", at_least=self._orders[0], at_most=self._orders[-1]),
            as_count(saved["delay"], "delay", at_least=0, at_most=MOST_DELAY),
            as_count(saved["smoothing"], "smoothing", at_least=0),
        )
        self._build(structure)
        self._plant.use(copy.copy(state["learner"]))
        if not isinstance(state["tracker"], kind := type(self._design.tracker)):
            raise TypeError(f"tracker must be a {kind.__name__}.")
        self._design.tracker = copy.copy(state["tracker"])
        for name, array in (state["memory"] | (state["supervisor"] or {})).items():
            as_finite(array, name, real=True)
        self._load_own_state(state)
        if state["supervisor"] is None:  # with no record, the plant is taken to have rested
            plant, supervisor = self._plant, self._supervisor
            if self._samples:
                supervisor.record[:] = np.r_[plant.state[: plant.n_outputs], plant.late_input]
            supervisor.expect(np.sqrt(self._dead_zone.error_power), self._settings["tracked"])
            if self._has_gain:
                self._tune()

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        own = {"settings": self._settings, "adapting": self.adapting, "start": self._start}
        return own | self._state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        AdaptiveController.__init__(self, **state["settings"])
        if state["start"] is not None:
            self._load(state["start"])  # which checks it
        self._load(state)
        self._start, self.adapting = state["start"], bool(state["adapting"])
