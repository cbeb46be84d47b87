"""A model as a controller sees it: fitted or linear, with its filter, and perhaps learning."""

import contextlib
import dataclasses
import math
from typing import Any, NamedTuple, cast

import numpy as np
import scipy

from neurodyn import equations
from neurodyn._checks import Array, as_finite, as_real
from neurodyn._state import Memory
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.preprocessing import Channels, Preprocessing
from neurodyn.identification._model import FittedModel
from neurodyn.identification._runtime import kalman
from neurodyn.identification._runtime.equilibria import Tangent, equilibrium
from neurodyn.identification._runtime.export import EnsembleNetwork
from neurodyn.identification._runtime.linear_system import LinearSystem
from neurodyn.identification._runtime.linearization import Linearization, import_control
from neurodyn.identification._runtime.member import Member, filter_of, side_by_side
from neurodyn.identification._structures.state_space import StateSpace
from neurodyn.online import Learner

# Of an output's response to a unit input. The filter soon learns if the noise is larger.
_LEAST_NOISE = 1e-4
_STILL = 1e-6  # a mode that moves less in a sample is an integrator
_FEW_STATES, _UNSEEN = 30, 1e-6


class LinearPlant(NamedTuple):
    """``x⁺ = A x + B δu`` and ``δy = C x + D δu`` around `u` and `y`, with delays in samples."""

    A: Array
    B: Array
    C: Array
    D: Array
    u: Array
    y: Array
    delays: Array
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    sample_time: float | None


def as_plant_model(model: Any, sample_time: float | None) -> FittedModel | LinearPlant:
    """Return a user's model in a form that can be saved. A continuous one needs `sample_time`."""
    step = None if sample_time is None else as_real(sample_time, "sample_time", above=0)
    if isinstance(model, Linearization):
        own = model._step if model.sample_time is not None else None
        names = model.input_names, model.output_names
        model = LinearPlant(*model._sampled, model.u, model.y, model._delays, *names, own)
    elif not isinstance(model, FittedModel | LinearPlant):
        model = _from_matrices(model, step)
    if step and model.sample_time and not math.isclose(step, model.sample_time):
        raise ValueError(f"sample_time is {step}, but the model's own is {model.sample_time}.")
    return cast(FittedModel | LinearPlant, model)


def _from_matrices(model: Any, step: float | None) -> LinearPlant:
    own, names = step, None
    if type(model).__module__.startswith("control."):
        if not isinstance(model, import_control().LTI):
            raise TypeError("A python-control model must be linear; give its linearize().")
        model = import_control().ss(model)
        own = step if model.dt is None or model.dt is True else model.dt
        names = model.input_labels, model.output_labels
        model = model.A, model.B, model.C, model.D
    if not (isinstance(model, tuple | list) and len(model) == 4):
        raise TypeError(
            "model must be a fitted model, a linearisation, (A, B, C, D) in discrete time or a "
            f"python-control system, not a {type(model).__name__}."
        )
    A, B, C, D = (as_finite(e, name, real=True) for e, name in zip(model, "ABCD", strict=True))
    A, B, C = np.atleast_2d(A), np.atleast_2d(B.T).T, np.atleast_2d(C)
    n, m, p = len(A), B.shape[1], len(C)
    D = np.full((p, m), D) if D.ndim == 0 else np.atleast_2d(D)
    shapes = {"A": (n, n), "B": (n, m), "C": (p, n), "D": (p, m)}
    for (name, shape), matrix in zip(shapes.items(), (A, B, C, D), strict=True):
        if matrix.shape != shape or not matrix.size:
            raise ValueError(f"{name} has shape {matrix.shape}, but the model needs {shape}.")
    if own == 0:
        if step is None:
            raise ValueError("The model is in continuous time, so give a sample_time.")
        own, (A, B, *_) = step, scipy.signal.cont2discrete((A, B, C, D), step)
    inputs, outputs = names or ([f"u{k + 1}" for k in range(m)], [f"y{k + 1}" for k in range(p)])
    rest = np.zeros(m), np.zeros(p), np.zeros(m, int)
    matrices = _reduced(LinearSystem(A.copy(), B.copy(), C.copy(), D.copy()))
    return LinearPlant(*matrices, *rest, tuple(inputs), tuple(outputs), own)


def _reduced(system: LinearSystem) -> LinearSystem:
    """Return a large system without the states that hardly show: a filter costs their cube."""
    if len(system.A) <= _FEW_STATES:
        return system
    gains = np.sqrt(system.squared_gains(_FEW_STATES)) + 1e-100
    inputs = gains.max(axis=0)
    outputs = (gains / inputs).max(axis=1)
    scaled = system.between(np.diag(1 / inputs), np.diag(1 / outputs))
    small = LinearSystem(*equations.balanced_truncation(*scaled, tol=_UNSEEN, discrete=True))
    return small.between(np.diag(inputs), np.diag(outputs)) if len(small.A) else system


def _standardised(plant: LinearPlant, scale: Array, samples: float) -> tuple[Preprocessing, Member]:
    """Scale the states and outputs by how far inputs of this `scale` move them in these samples."""
    (n, m), p, (A, B, C, D) = plant.B.shape, len(plant.C), plant[:4]
    both = LinearSystem(
        A, B * scale, np.vstack([np.eye(n), C]), np.pad(D * scale, [(n, 0), (0, 0)])
    )
    sizes = np.sqrt(both.squared_gains(samples).sum(axis=1))
    sizes[sizes == 0] = 1.0
    M = np.block([[A, B], [C, D]]) * np.r_[sizes[:n], scale] / sizes[:, None]
    system, noise = StateSpace.linear(np.pad(M, [(0, 0), (0, 1)]), n), np.full(p, _LEAST_NOISE**2)
    sides = (plant.input_names, plant.u, scale), (plant.output_names, plant.y, sizes[n:])
    inputs, outputs = (Channels(names, at, size, at - size, at + size) for names, at, size in sides)
    preprocessing = Preprocessing(inputs, outputs, np.arange(m), plant.delays, plant.u)
    return preprocessing, Member(system, np.zeros(n), np.zeros((n, p)), np.zeros(0), 0.0, noise)


class Plant:
    """A model and its filter, which takes each sample in two halves. One object serves one thread.

    Parameters
    ----------
    model : FittedModel or LinearPlant
    rest_input : array
        The inputs until now.
    delays : array of int
        Beyond the model's own.
    input_scale : array
        The usual size of each input of a linear model.
    settling_samples : float
        See `FittedModel.estimator`.
    adapt : bool
        Let a fitted model's learner keep changing it.
    scale_samples : float
        The time in which such inputs move a linear model's outputs by their usual size.
    """

    def __init__(
        self,
        model: FittedModel | LinearPlant,
        rest_input: Array,
        delays: Array,
        input_scale: Array,
        settling_samples: float,
        adapt: bool,
        scale_samples: float,
    ) -> None:
        if isinstance(model, FittedModel):
            preprocessing, members = model.preprocessing, model.members
        elif adapt:
            raise ValueError("adapt needs a fitted model; for none at all, see AdaptiveController.")
        else:
            preprocessing, member = _standardised(model, input_scale, scale_samples)
            members = (member,)
        if not np.array_equal(rest_input, preprocessing.rest_input):
            with contextlib.suppress(ValueError):  # then the first measurements place the state
                members = tuple(each.resting_at(preprocessing.held(rest_input)) for each in members)
        changes: dict[str, Any] = {
            "rest_input": rest_input,
            "delays": preprocessing.delays + delays,
        }
        self.preprocessing, self.members = dataclasses.replace(preprocessing, **changes), members
        learner, stepper = None, side_by_side(members)
        if adapt and isinstance(model, FittedModel):
            own = dataclasses.replace(model, preprocessing=self.preprocessing, members=members)
            learner = own.learner()
            self._places = self._weights = np.arange(len(stepper.parameters))
            if isinstance(members[0].system, StateSpace):
                stepper = self._numbered_stepper()
        self.filter = filter_of(members, self.preprocessing, None, settling_samples, stepper)
        self.u, self.y, self._waiting = self.filter.u, self.filter.y, np.zeros(1, bool)
        self.u[:], self.settling_samples = rest_input, settling_samples
        self._warm_up = 4 * max(settling_samples, scale_samples)
        self.use(learner)
        if learner is not None:  # so that no sample waits for the compiler
            fresh = self.checkpoint()
            learner.step(self.u, self.y)
            self.roll_back(fresh)

    def _numbered_stepper(self) -> Any:
        """Match the learner's weights to a stepper's, by giving both a number in place of each."""
        numbered, count = [], 1
        for member in self.members:
            system, matrices = cast(StateSpace, member.system), []
            for each in system.M, system.W, system.V:
                matrices.append(count + np.arange(each.size, dtype=float).reshape(each.shape))
                count += each.size
            M, W, V = matrices
            M[: system.n_states, : system.n_states] *= system.pattern
            numbered.append(
                dataclasses.replace(member, system=StateSpace(M, W, V, system.n_states))
            )
        stepper, is_apart = side_by_side(numbered), len(numbered) > 1
        numbers = EnsembleNetwork(
            self.preprocessing, numbered, physical=False, apart=is_apart
        ).weights
        self._places, order = np.flatnonzero(stepper.parameters), np.argsort(numbers)
        self._weights = order[np.searchsorted(numbers[order], stepper.parameters[self._places])]
        return stepper

    def use(self, learner: Learner | None) -> None:
        """Follow this learner of the model, if there is one."""
        self.learner = learner
        if learner is not None:
            self.filter.stepper.parameters[self._places] = learner.weights[self._weights]

    @property
    def is_waiting(self) -> bool:
        """Whether the sample that `correct` began has yet to be ended by `advance`."""
        return bool(self._waiting[0])

    @property
    def noise(self) -> Array:
        """The variance of each standardised output's noise, as it has been of late."""
        tables = self.filter.tables
        return tables.noise[0] * np.fmax(tables.levels, 1.0)

    @property
    def n_samples(self) -> int:
        """The number of samples that have been ended."""
        return int(self.filter.tables.status.item(kalman.COUNT))

    @property
    def is_new(self) -> bool:
        """Whether no sample has been begun."""
        return not (self._waiting[0] or self.n_samples)

    def input_for(self, y: Array, free: Array) -> Array:
        """Return the `free` inputs that would hold these outputs, by the tangent at rest."""
        sides, member = self.preprocessing, self.members[0]
        at = Tangent.of(member.system, member.rest_state, sides.held(self.u))
        chosen, n = np.eye(len(self.u))[sides.used][:, free], len(at.A)
        M = np.block([[at.A - np.eye(n), at.B @ chosen], [at.C, at.D @ chosen]])
        change = np.linalg.lstsq(M, np.r_[np.zeros(n), sides.outputs.standardise(y) - at.y], 1e-9)[
            0
        ]
        return self.u[free] + change[n:] * sides.inputs.scale[free]

    def rest(self, y: Array) -> None:
        """Start from rest under the inputs `u`, with any integrator placed by these outputs."""
        sides, tables = self.preprocessing, self.filter.tables
        tables.past[:], wanted = sides.held(self.u), sides.outputs.standardise(y)
        for row, each in zip(tables.states, self.members, strict=True):
            found = equilibrium(
                each.system, tables.past[0], each.rest_state, y=wanted, slowest=_STILL
            )
            row[: len(each.rest_state)] = each.rest_state if found is None else found

    def expect(self) -> Array:
        """Return a view of the outputs that `correct` would expect."""
        self.filter.take(0, self.u[0], self.y[0])
        return self.filter.results[kalman.PREDICTION]

    def correct(self, y: Array) -> None:
        """Begin a sample with outputs that were measured while the inputs were still `u`."""
        self.y[:], self._waiting[0] = y, True
        self.filter.take(kalman.CORRECT, self.u[0], self.y[0])

    def advance(self) -> list[str]:
        """End a sample, in which the inputs were `u`, and return what has gone wrong."""
        self.filter.take(kalman.ADVANCE, self.u[0], self.y[0])
        self._waiting[0] = False
        if self.learner is None or not self.learner.adapting:
            return []
        tables, messages = self.filter.tables, []
        is_early = self.n_samples < self._warm_up
        is_suspect = is_early or tables.status[kalman.SURPRISED]
        try:
            self.learner.step(self.u, self.y + (math.nan if is_suspect else 0.0))
        except DivergenceError:
            self.learner.reset()
            self.learner.adapting = False
            messages = [
                "Adapting the model diverged, so it is back as it was fitted, and stays so."
            ]
        if is_early:  # it would take a wrong start for a wrong model, so the filter places it
            pairs = zip(tables.states, self.members, strict=True)
            state = np.concatenate([row[: each.system.n_states] for row, each in pairs])
            self.learner.memory()["state"][-len(state) :] = state
        self.use(self.learner)
        return messages

    def respond(self) -> Array:
        """Stand in for the plant: hold the inputs `u` for a sample, and return the outputs."""
        if self.is_waiting:
            self.advance()
        self.correct(np.full(len(self.y), math.nan))
        return self.filter.results[kalman.PREDICTION].copy()

    def checkpoint(self) -> Any:
        """Return what `roll_back` needs to put the learner back, far sooner than by a copy."""
        return self.learner and (self.learner, self.learner._checkpoint(), self.learner.adapting)

    def roll_back(self, checkpoint: Any) -> None:
        """Return to the learner of a `checkpoint`."""
        if checkpoint:
            learner, state, is_adapting = checkpoint
            learner._roll_back(state)
            learner.adapting = is_adapting
            self.use(learner)

    def memory(self) -> Memory:
        """Return views of all that a sample changes, but for the learner."""
        return {"u": self.u, "y": self.y, "is_waiting": self._waiting} | self.filter.views()

    def tangent(self) -> LinearSystem:
        """Return the first member near the middle of its data, from all the standardised inputs."""
        system, used = self.members[0].system, self.preprocessing.used
        at_mean = Tangent.of(system, np.zeros(system.n_states), np.zeros(len(used)))
        return LinearSystem(*at_mean[:4]).between(np.eye(len(self.u))[used], np.eye(len(self.y)))
