"""The public class: its arguments, what it shows of itself, and saving."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count
from neurodyn._signals.shapes import as_signal
from neurodyn._state import atomic, exclusive
from neurodyn.applications._adaptive import known
from neurodyn.applications._adaptive.arguments import Settings, checked
from neurodyn.applications._adaptive.loop import Loop
from neurodyn.applications._adaptive.plant import AffineModel, memory_length
from neurodyn.applications._adaptive.structure import Structure, chain_filter
from neurodyn.applications._replay import Replaying
from neurodyn.applications._settings import as_sample
from neurodyn.errors import warn_caller
from neurodyn.models import Linear
from neurodyn.online import Learner, Model, Rule
from neurodyn.online.rules import RLS

_WARNINGS = {
    "probing": "The error lasts, so the controller has given up its model and is probing again.",
    "limited": "The input is at a limit, and the reference is out of its reach.",
    "lost": "The controller cannot hold the reference.",
    "no effect": "The controller is probing as hard as it may, and sees no effect yet.",
    "sensor": "A noisy output has stopped changing. Has its sensor failed?",
}


class AdaptiveController(Replaying):
    """Learn a plant online, and keep the feedback gain right for its model.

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
        to 4 in all, unless `model` or `rule` is given.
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
        For a `Learner` of ``y(k+1) - y(k)`` from the state and the input, in place of the linear
        least squares.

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
        given = n_outputs, n_inputs, lags, Q, R, poles, tracked, u_min, u_max, u0, probe
        self._settings = checked(Settings(*given, excitation, model, rule))
        self._start: Any = None
        self.reset()
        self._rehearse()
        if plant is not None:
            self._start_from(plant)
            self._start = self._state()

    @exclusive
    def reset(self) -> None:
        """Forget all samples, and all of the plant that the constructor was not given."""
        start, settings = self._start, self._settings
        loop = self._resumed(start) if start else Loop(settings, _new_learner(settings))
        self._loop, self._last_checkpoint, self.adapting = loop, None, True

    def _rehearse(self) -> None:
        """Compile what a step can need, and building the loop has not."""
        chain_filter()
        if learner := copy.copy(self._loop.learner):
            points = np.sin(np.arange(400.0 * learner.model.n_inputs) ** 2).reshape(400, -1)
            changes = points[:, : learner.model.n_outputs].copy()
            learner.step(points[0], changes[0])
            learner.run(points, changes)
            learner.predict(points[0])
            learner.predict(points)

    def _start_from(self, plant: Any) -> None:
        loop, p, size = self._loop, self._settings.n_outputs, 2 * self._settings.probe
        if known.is_pair(plant):
            fit = known.fit_of_pair(plant, p, size, loop.plant.structure.lags)
            if loop.learner:
                loop.learner.run(*known.samples_of(fit))
            loop.adopt(fit)
        else:
            loop.learn(*known.recording_of(plant, p, size))
        if not loop.progress.has_gain:
            raise ValueError("plant admits no gain: its inputs do not reach what they must steady.")
        loop.progress.unknown_noise_until = int(loop.supervisor.time_scale)

    @property
    @exclusive
    def status(self) -> str:
        """Where the loop stands: probing, approaching, settled, recovering, limited or lost."""
        status = self._loop.status
        return "lost" if status == "probing" and not self.adapting else status

    @property
    def in_control(self) -> bool:
        """Whether the outputs are at the reference, or on their way as the model foresees."""
        return self.status in ("approaching", "settled")

    @property
    @exclusive
    def gain(self) -> Array:
        """K in ``u = set point - K x``: the last one that the model admitted."""
        return self._loop.feedback.K.copy()

    @property
    @exclusive
    def has_gain(self) -> bool:
        """Whether there is a trusted model that admits a gain."""
        return self._loop.progress.has_gain

    @property
    @exclusive
    def linearization(self) -> AffineModel:
        """The A, B and offset for which the gain was found."""
        return AffineModel(*(array.copy() for array in self._loop.feedback.model))

    @property
    @exclusive
    def structure(self) -> Structure:
        """The model's `lags`, its `delay`, and the time constant of its `smoothing`, in samples."""
        return self._loop.plant.structure

    @property
    @exclusive
    def learner(self) -> Learner:
        """The learner of your `model` or `rule`, or else a new one with the present weights."""
        return self._loop.plant.learner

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
        y = as_sample(y, "y", settings.n_outputs)
        reference = as_sample(reference, "reference", len(settings.tracked), shared=True)
        if applied is not None:
            applied = as_sample(applied, "applied", settings.n_inputs)
        return self._step_or_undo((y, reference, applied, self.adapting))

    def _step(self, *sample: Any) -> str:
        return self._loop.step(*sample)

    def _deliver(self, trouble: Any) -> Array:
        if trouble:
            warn_caller(_WARNINGS[trouble])
        return self._loop.record.input_at(self._loop.progress.n_samples - 1).copy()

    @atomic
    def learn(self, ys: ArrayLike, us: ArrayLike) -> None:
        """Learn from a recording. If it shows the inputs' effect, control needs no probing.

        Row k of `us` is the input that was applied after row k of `ys` was measured.
        """
        settings, self._last_checkpoint = self._settings, None
        ys = as_signal(ys, "ys", settings.n_outputs)
        us = as_signal(us, "us", settings.n_inputs, len(ys))
        as_count(len(ys), "the number of samples in ys", at_least=settings.orders[0] + 1)
        if not self._loop.learn(ys, us):
            warn_caller("The recording shows no clear effect of the inputs, and is not used.")

    def _checkpoint(self) -> Any:
        learner = self._loop.learner
        return self._loop.state(), learner and learner._checkpoint()

    def _roll_back(self, checkpoint: Any) -> None:
        self._last_checkpoint = None
        self._loop.load(checkpoint[0])
        if self._loop.learner:
            self._loop.learner._roll_back(checkpoint[1])

    def _state(self) -> dict[str, Any]:
        return self._loop.state() | {"learner": copy.copy(self._loop.learner)}

    def _resumed(self, state: dict[str, Any]) -> Loop:
        loop = Loop(self._settings, copy.copy(state["learner"]))
        if "without_record" in state:
            loop.take_over(**state["without_record"])
        else:
            loop.load(state)
        return loop

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        own = {"settings": self._settings._asdict(), "adapting": self.adapting}
        return own | {"start": self._start} | self._state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        AdaptiveController.__init__(self, **state["settings"])
        if state["start"]:
            self._resumed(state["start"])  # which checks it
        self._loop, self._start = self._resumed(state), state["start"]
        self.adapting = bool(state["adapting"])


def _new_learner(settings: Settings) -> Learner | None:
    if not settings.has_learner:
        return None
    p, m, lags, rule = settings.n_outputs, settings.n_inputs, settings.orders[0], settings.rule
    model = settings.model
    model = Linear(lags * (p + m), bias=True, n_outputs=p) if model is None else model
    if rule is None and isinstance(model, Linear):
        rule = RLS(forgetting=1 - 1 / memory_length(Structure(lags), p, m))
    return Learner(model, rule)
