"""An `ODE` with numbers for its unknowns: the `System` that runs, and the `Simulator` to fit."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from neurodyn._checks import Array, as_choice, as_count, as_finite, as_real
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import kernel
from neurodyn._native.lanes import short_loop
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.simulator import Fit, Segments, Unknowns
from neurodyn.identification._physics import table as tables
from neurodyn.identification._physics.integration import (
    METHODS,
    Equations,
    Scales,
    Variables,
    count_weights,
    table_of,
)
from neurodyn.identification._physics.ode import ODE
from neurodyn.identification._runtime.symbolic import Graph, Term
from neurodyn.identification._runtime.system import StateUnits, Stepper
from neurodyn.networks import Simulation

MOST_SUBSTEPS, MOST_UNITS = 256, 100

_NONE, _NO_ROWS, _NO_JACOBIAN = np.zeros((0, 0)), np.zeros(0), np.zeros((0, 0, 0))


@dataclasses.dataclass(frozen=True, eq=False)
class ODESystem:
    """The equations, sampled by `n_substeps` steps of a `method`, on standardised signals.

    Its runs also take inputs with two more columns: the time to the next row, and 1 in a row that
    only puts the known starts in place.

    Attributes
    ----------
    units : int
        Of each net.
    weights : ndarray
        The parameters in their own units, and then the nets' weights.
    """

    ode: ODE
    units: int
    weights: Array
    scales: Scales
    sample_time: float
    method: str = "Runge-Kutta"
    n_substeps: int = 1

    is_linear = False

    def __post_init__(self) -> None:
        as_choice(self.method, "method", METHODS)
        as_count(self.n_substeps, "n_substeps", at_most=MOST_SUBSTEPS)
        as_real(self.sample_time, "sample_time", above=0)
        units = as_count(self.units, "units", at_least=0, at_most=MOST_UNITS)
        shapes = [(count_weights(self.ode, units),), *Scales.shapes(self.ode)]
        if [each.shape for each in (self.weights, *self.scales)] != shapes:
            raise ValueError("The weights and the scales must fit the equations.")

    @property
    def n_states(self) -> int:
        """The length of z."""
        return len(self.ode.rates)

    @property
    def n_inputs(self) -> int:
        """The length of u."""
        return self.scales.inputs.shape[1]

    @property
    def n_outputs(self) -> int:
        """The length of y."""
        return len(self.ode.outputs)

    @property
    def state_units(self) -> StateUnits:
        """The names of the states, and their scaling."""
        return StateUnits(tuple(self.ode.rates), *self.scales.states)

    @property
    def weight_slots(self) -> slice:
        """Where the weights are among the leaves of a table."""
        first = self.n_states + self.n_inputs + 2
        return slice(first, first + len(self.weights))

    def table(self, variables: Variables) -> tables.Table:
        """Return the table of a step, with derivatives by the state and by these."""
        return table_of(self.ode, self.units, self.method, variables)

    def values(self, table: tables.Table) -> Array:
        """Return a table's values with this system's in place."""
        values, first = table.values.copy(), self.n_states + self.n_inputs
        values[first : first + len(self._fixed)] = self._fixed
        return values

    @functools.cached_property
    def _fixed(self) -> Array:
        scales = (each.ravel() for each in self.scales)
        return np.concatenate([[self.sample_time, 0], self.weights, *scales, [1 / self.n_substeps]])

    @np.errstate(all="ignore")
    def runs(
        self, u: Array, starts: Array, bounds: Array, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the outputs and the states of segments, or with other `weights`, just outputs."""
        table, outputs = self.table("none"), np.empty((len(u), self.n_outputs))
        values, states = self.values(table), _NONE
        if weights is None:
            states = np.empty((len(u), self.n_states))
        else:
            values[self.weight_slots] = weights
        given = np.ascontiguousarray(starts), bounds, np.ascontiguousarray(u)
        tables.run(
            table, self.n_substeps, values, _NO_ROWS, *given, (outputs, states, _NO_JACOBIAN)
        )
        return outputs, states

    @np.errstate(all="ignore")
    def signals(self, z: Array, u: Array, *, slopes: bool = False) -> tuple[Array, Array]:
        """Return all that `signal_names` lists at each row of z and u, and its slopes by both."""
        table, n = table_of(self.ode, self.units, None, "signals" if slopes else "none"), z.shape[1]
        signals, width = np.empty((len(z), len(table.results) - n)), (n + self.n_inputs) * slopes
        jacobian = np.empty((*signals.shape, width)) if slopes else _NO_JACOBIAN
        rows = table.new_rows(width, slice(width)).ravel()
        given = np.ascontiguousarray(z), np.arange(len(z) + 1), np.ascontiguousarray(u)
        tables.run(table, 1, self.values(table), rows, *given, (signals, _NONE, jacobian))
        return signals, jacobian

    def started(self, z: Array, u: Array) -> Array:
        """Return the state with the known starts in place, for this first input."""
        rows = np.tile([*u, 0.0, 1.0], (2, 1))
        return self.runs(rows, z[None], np.array([0, 2]))[1][1]

    def run(self, u: Array, start: Array) -> Simulation:
        """Return a free run, or raise DivergenceError."""
        rows = np.vstack([u, np.zeros(u.shape[1])])
        outputs, states = self.runs(rows, start[None], np.array([0, len(rows)]))
        if not np.isfinite(states[-1]).all():
            step = int(np.isfinite(states).all(axis=1).argmin())
            raise DivergenceError(f"The equations blow up at sample {step}.", step)
        return Simulation(outputs[:-1], states[-1], states[:-1], {})

    @np.errstate(all="ignore")
    def tangent(self, z: Array, u: Array) -> tuple[Array, Array]:
        """Return ``[z⁺; y]``, and its derivative with respect to ``[z; u]``."""
        table, n, width = self.table("signals"), len(z), len(z) + len(u)
        values, rows = self.values(table), table.new_rows(width, slice(width))
        results = np.empty((1, self.n_outputs)), _NONE, np.empty((1, self.n_outputs, width))
        given = np.array([z], float), np.arange(2), np.array([u], float)
        tables.run(table, self.n_substeps, values, rows.ravel(), *given, results)
        return np.append(values[:n], results[0]), np.vstack([rows[:n, :width], results[2][0]])

    def as_fit(self, starts: Array) -> Fit:
        """Return the form that is trained."""
        return Fit(self.simulator, np.zeros(len(self.weights)), starts)

    @property
    def simulator(self) -> "ODESimulator":
        """The one whose unknowns are zero at these weights, and have a slope of one there."""
        count = len(self.weights)
        return ODESimulator(self, WeightMap(self.weights, np.ones(count), np.zeros(count)))

    def formulas(self, graph: Graph, z: Sequence[Term], u: Sequence[Term]) -> Sequence[Term]:
        """Return z after one substep, and then y before it."""
        equations = Equations(graph, self.ode, self.units, self.weights, self.scales)
        h = self.sample_time / self.n_substeps
        following, outputs = equations.step(self.method, np.array(z), np.array(u), h, None)
        return following + outputs

    @classmethod
    def side_by_side(cls, systems: Sequence[Self]) -> Stepper:
        """Return the form that runs. The systems differ in their weights alone."""
        first = systems[0]
        n, m = first.n_states, first.n_inputs
        plain, full = first.table("none"), first.table("signals")
        values = np.zeros((2, len(systems), max(len(plain.values), len(full.values))))
        for table, block in zip((plain, full), values, strict=True):
            block[:, : len(table.values)] = first.values(table)
        weights = np.array([as_finite(each.weights, "weights", real=True) for each in systems])
        rows = full.new_rows(n + m, slice(n + m)).ravel()
        held = _Running(plain, full, values, rows, weights, first.n_substeps)
        return Stepper(_steps, handle(held), n, m, first.n_outputs, len(systems), weights[0])


class _Running(NamedTuple):
    plain: tables.Table
    full: tables.Table  # with derivatives by the state and the inputs
    values: Array  # for each of the two, and each system
    rows: Array
    weights: Array
    substeps: int


def _steps(held: Any, points: Array, u: Array, outputs: Array, slopes: Array, moves: bool) -> None:
    _step_all(held, points, u, outputs, slopes, moves)


@kernel
def _step_all(
    held: Any, points: Array, u: Array, outputs: Array, slopes: Array, moves: bool
) -> None:
    running, has_slopes = contents(held), slopes.shape[1] > 0
    table, rows, weights = (
        running.full if has_slopes else running.plain,
        running.rows,
        running.weights,
    )
    n, m, width = table.n_states, u.shape[1], len(rows) // running.full.n_rows * has_slopes
    for member in range(len(weights)):
        values = running.values[int(has_slopes), member]
        for j in range(weights.shape[1]):
            short_loop()
            values[n + m + 2 + j] = weights[member, j]
        for j in range(n):
            short_loop()
            values[j] = points[member, j]
        tables.prepare(table, values, rows, width)
        for k in range(len(u)):
            for j in range(m):
                short_loop()
                values[n + j] = u[k, j] + points[member, n + j]
            tables.restart_rows(n, rows, width)
            tables.advance(table, running.substeps * moves, values, rows, width)
            tables.read_outputs(table, values, outputs[member, k])
            if has_slopes:
                tables.read_slopes(table, rows, width, slopes[member, k], 0)
        for j in range(n):
            short_loop()
            points[member, j] = values[j]


class WeightMap(NamedTuple):
    """Weights as ``offset + scale * sinh(origin + θ)``, for unknowns θ that are zero at the guess.

    Far from zero, θ is a logarithm, in which a guess that is ten times off is near. Yet the sign
    can change.
    """

    offset: Array
    scale: Array
    origin: Array

    def weights(self, unknowns: Array) -> Array:
        """Return the weights that the unknowns stand for."""
        return self.offset + self.scale * np.sinh(self.origin + unknowns)

    def slopes(self, unknowns: Array) -> Array:
        """Return the derivative of each weight by its unknown."""
        return self.scale * np.cosh(self.origin + unknowns)

    def unknowns(self, weights: Array) -> Array:
        """Undo `weights`."""
        return np.arcsinh((weights - self.offset) / self.scale) - self.origin


@dataclasses.dataclass(frozen=True, eq=False)
class ODESimulator:
    """A system as a `Simulator`, whose parameters are the unknowns of a `WeightMap`."""

    system: ODESystem
    mapping: WeightMap

    @property
    def n_parameters(self) -> int:
        """The number of weights."""
        return len(self.system.weights)

    @property
    def n_states(self) -> int:
        """The number of states."""
        return self.system.n_states

    @property
    def cost(self) -> float:
        """See `Simulator`."""
        table, width = self.system.table("weights"), self.n_parameters + self.n_states
        step = 4 * len(table.operations) + len(table.sums) * (2 + width / 4)
        return self.system.n_substeps * step + self.system.n_outputs * (50 + width**2 / 8)

    def errors(self, segments: Segments) -> Callable[[Array, Array], Array]:
        """Run all the segments in one compiled call."""

        def errors_at(unknowns: Array, starts: Array) -> Array:
            weights = self.mapping.weights(unknowns)
            return self.system.runs(segments.u, starts, segments.bounds, weights)[0] - segments.y

        return errors_at

    def jacobian(self, parameters: Array, wrt: Unknowns) -> "SensitivityRun":
        """Differentiate the integration itself, in forward mode."""
        return SensitivityRun(self, parameters, wrt)

    def pull_back(self, parameters: Array, start: Array, segment: Record, errors: Array) -> Array:
        """Multiply by the Jacobian."""
        return np.tensordot(errors, np.nan_to_num(self.whole_jacobian(parameters, start, segment)))

    def whole_jacobian(self, parameters: Array, start: Array, segment: Record) -> Array:
        """Return that of a segment, as (samples, outputs, parameters and then states)."""
        run, rows = (
            self.jacobian(parameters, "both"),
            np.empty((*segment.y.shape, len(parameters) + len(start))),
        )
        run.restart(None, start)
        run.run(*segment, out=rows)
        return rows


class SensitivityRun:
    """A run that gives the Jacobian of its outputs a block at a time."""

    def __init__(self, simulator: ODESimulator, unknowns: Array, wrt: Unknowns) -> None:
        self._system, self._mapping, n = simulator.system, simulator.mapping, simulator.n_states
        count = 0 if wrt == "start" else len(unknowns)
        self._table = table = self._system.table("weights" if count else "signals")
        self._values, self._rows = self._system.values(table), table.new_rows(count + n)
        self._first_rows = np.eye(n, self._rows.shape[1], count)
        self._seeds = self._rows[self._system.weight_slots][:count]
        self.restart(unknowns, np.zeros(n))

    def restart(self, unknowns: Array | None, start: Array, /) -> None:
        """Go back to the first sample; None keeps the parameters."""
        if unknowns is not None:
            self._values[self._system.weight_slots] = self._mapping.weights(unknowns)
            np.fill_diagonal(self._seeds, self._mapping.slopes(unknowns))
        self._values[: len(start)], self._rows[: len(start)] = start, self._first_rows

    @np.errstate(all="ignore")
    def run(self, u: Array, y: Array, /, *, out: Array) -> None:
        """Go on through these samples, and fill `out`, of shape (samples, outputs, unknowns)."""
        room = self._system.n_substeps, self._values, self._rows.ravel()
        results = np.empty(y.shape), _NONE, out
        tables.run(self._table, *room, _NONE, np.array([0, len(u)]), u, results)

    @property
    def state_slopes(self) -> Array:
        """The derivative of the present state by the unknowns."""
        return self._rows[: len(self._first_rows)].copy()
