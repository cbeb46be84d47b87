"""One sample's plan: Gauss-Newton steps from the last plan, each a condensed quadratic program.

The unknowns are the inputs at the *knots*, which hold until the next, and a slack for each soft
limit at each knot. The model is run along the plan, its slopes are chained into the outputs'
responses to the unknowns, and the program gives a better plan. That is run in turn, and is
accepted, cut short, or improved again. A plan always keeps the hard limits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import ADJOINT, PLAIN, add_row, multiply
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, lanes_at, repeat, short_loop
from neurodyn._native.vectors import copy, dot
from neurodyn.identification import forecast
from neurodyn.networks import robust_mean_of
from neurodyn.tracking import Program, solve_program

# The cost at the last linearisation, and the soft limits' part in it.
COST, SLACKS = range(2)
SOLVED, NEEDS_PYTHON, BLOWN_UP = range(3)
_HALVINGS = 6
# The linearisation was good enough if its promise was out by less than this share of the cost.
_TOLERANCE = 0.01
# A step that moves no output by more than this, in standard deviations, needs no trial.
_SMALL_CHANGE = 0.03


class Planner(NamedTuple):
    """A problem as arrays. Inputs are in the user's units, and outputs are standardised."""

    program: Program
    knots: Array  # the sample of each, and then the end of the horizon
    knot_at: Array  # the knot in force at each sample
    manipulated: Array  # each one's place among the inputs
    sources: Array  # for each input of the members, its place among the manipulated, or -1
    limits: Array  # the least, the most, and the largest move
    error_root: Array  # whose square is the weight on the errors
    move_weight: Array
    checks: Array  # the sample and the output of each soft limit
    soft: Array  # its least and most, and the root of its weight
    # What a sample gives.
    reference: Array
    inputs: Array  # all of them along the horizon; the planner fills in the manipulated
    previous: Array
    # The memory, and results.
    plan: Array
    outputs: Array
    costs: Array
    # Scratch.
    start: Array  # the plan at the last linearisation
    drive: Array
    paths: Array
    slopes: Array
    expected: Array
    shares: Array
    chained: Array  # the slopes of each member's state by the unknowns, now and next
    responses: Array  # those of the mean outputs
    weighted: Array  # those of the weighted errors, and then the errors
    gram: Array


def improve(held: Any, filtered: Any, is_new: bool, has_responses: bool) -> int:
    """Set up the program at the plan, which at a new sample first moves on, and try to solve it."""
    return _improve(held, filtered, is_new, has_responses)


def review(held: Any, filtered: Any, is_linear: bool) -> bool:
    """Take as much of the program's step as lowers the cost, and tell whether that will do."""
    return _review(held, filtered, is_linear)


@kernel
def _improve(held: Any, filtered: Any, is_new: bool, has_responses: bool) -> int:
    p = contents(held)
    for knot in range((len(p.plan) - 1) * is_new):
        for j in range(p.plan.shape[1]):
            short_loop()
            gap = p.knots[knot + 1] - p.knots[knot]
            p.plan[knot, j] += (p.plan[knot + 1, j] - p.plan[knot, j]) / gap
    p.costs[COST] = _run(held, filtered, not has_responses)
    if not math.isfinite(p.costs[COST]):
        return BLOWN_UP
    if not has_responses:
        _chain(held, filtered)
    _fill(held, filtered)
    for knot in range(len(p.plan)):
        for j in range(p.plan.shape[1]):
            short_loop()
            p.start[knot, j] = p.plan[knot, j]
    return SOLVED if solve_program(p.program) else NEEDS_PYTHON


@kernel
def _review(held: Any, filtered: Any, is_linear: bool) -> bool:
    p, f = contents(held), contents(filtered)
    H, x, n_outputs, largest = p.program.H, p.program.x, p.outputs.shape[1], 0.0
    for row in range(len(p.responses)):
        change = dot(p.responses[row], x, p.plan.size)
        p.outputs[row // n_outputs, row % n_outputs] += change
        largest = max(largest, abs(change))
    promised = p.costs[COST] - p.costs[SLACKS]
    for a in range(len(x)):
        promised += x[a] * (2 * p.program.f[a] + dot(H[a], x, len(x)))
    for halving in range(_HALVINGS + 1):
        share = 0.5**halving * (halving < _HALVINGS)
        for a in range(p.plan.size):
            short_loop()
            knot, j = divmod(a, p.plan.shape[1])
            p.plan[knot, j] = p.start[knot, j] + share * x[a] * f.input_scaling[1, p.manipulated[j]]
            if halving == 0 and p.program.bound_multipliers[a] != 0:  # exactly at the limit
                p.plan[knot, j] = p.limits[1 if p.program.bound_multipliers[a] > 0 else 0, j]
        if is_linear or largest < _SMALL_CHANGE:
            _limit(held)
            return True
        cost = _run(held, filtered, False)
        if cost <= p.costs[COST]:
            return share == 0 or abs(cost - promised) <= _TOLERANCE * cost
    return True


@kernel
def _span(p: Planner, knot: int) -> int:
    """Return the samples that the move to a knot stands for."""
    return p.knots[knot] - p.knots[knot - 1] if knot else 1


@kernel
def _move(p: Planner, knot: int, j: int) -> float:
    return p.plan[knot, j] - (p.plan[knot - 1, j] if knot else p.previous[j])


@kernel
def _excess(p: Planner, check: int) -> float:
    value = p.outputs[p.checks[check, 0], p.checks[check, 1]]
    return max(value - p.soft[check, 1], 0.0) + min(value - p.soft[check, 0], 0.0)


@subroutine
def _limit(held: Any) -> None:
    """Bring the plan within the hard limits, and write it out sample by sample."""
    p = contents(held)
    for j in range(p.plan.shape[1]):
        last = p.previous[j]
        for knot in range(len(p.plan)):
            short_loop()
            reach = p.limits[2, j] * _span(p, knot)
            value = p.plan[knot, j] if math.isfinite(p.plan[knot, j]) else last
            value = min(max(value, last - reach), last + reach)
            last = p.plan[knot, j] = min(max(value, p.limits[0, j]), p.limits[1, j])
        for k in range(len(p.inputs)):
            short_loop()
            p.inputs[k, p.manipulated[j]] = p.plan[p.knot_at[k], j]


@subroutine
def _run(held: Any, filtered: Any, with_slopes: bool) -> float:
    """Fill in the outputs of the plan, and return its cost."""
    p, f, cost = contents(held), contents(filtered), 0.0
    (n_knots, width), n_outputs = p.plan.shape, p.outputs.shape[1]
    _limit(held)
    for knot in range(n_knots):
        for j in range(width):
            for other in range(width):
                short_loop()
                weight = p.move_weight[j, other] / _span(p, knot)
                cost += _move(p, knot, j) * weight * _move(p, knot, other)
    forecast(filtered, p.inputs, p.drive, p.paths, p.slopes if with_slopes else f.no_slopes)
    for k in range(len(p.outputs)):
        for output in range(n_outputs):
            for member in range(len(p.paths)):
                short_loop()
                p.expected[member, output] = p.paths[member, k, output]
            p.outputs[k, output] = robust_mean_of(p.expected, output, p.shares[k, output])[0]
        for row in range(n_outputs):
            error = 0.0
            for output in range(n_outputs):
                short_loop()
                wanted = p.reference[k, output] - f.output_scaling[0, output]
                wanted /= f.output_scaling[1, output]
                error += p.error_root[row, output] * (p.outputs[k, output] - wanted)
            p.weighted[k * n_outputs + row, n_knots * width] = error
            cost += error * error
    for check in range(len(p.checks)):
        short_loop()
        cost += (p.soft[check, 2] * _excess(p, check)) ** 2
    return cost


@subroutine
def _chain(held: Any, filtered: Any) -> None:
    """Fill in the responses. A sample reaches only the knots up to its own."""
    p, f = contents(held), contents(filtered)
    n, width, n_outputs = f.n_states, p.plan.shape[1], p.outputs.shape[1]
    for member in range(len(p.paths)):
        for row in range(2 * n):
            for at in range(0, p.chained.shape[1], LANES):
                short_loop()
                p.chained[lanes_at(row, at)] = repeat(0.0)
        for k in range(len(p.outputs)):
            slopes = p.slopes[member, k - 1] if k else f.slopes[member, 0]
            old, new, end = n * (k % 2), n * (1 - k % 2), (p.knot_at[k] + 1) * width
            for row in range(n + n_outputs):
                is_state = row < n
                target = p.chained if is_state else p.responses
                place = new + row if is_state else k * n_outputs + row - n
                share = 1.0 if is_state else p.shares[k, row - n, member]
                for at in range(0, end, LANES):
                    sums = repeat(0.0)
                    for entry in range(n if share else 0):  # a runaway's slopes may be NaN
                        short_loop()
                        sums += slopes[row, entry] * p.chained[lanes_at(old + entry, at)]
                    if member and not is_state:
                        target[lanes_at(place, at)] += share * sums
                    else:
                        target[lanes_at(place, at)] = share * sums
                for column in range(len(p.sources) if share else 0):
                    short_loop()
                    if p.sources[column] >= 0 and k >= f.channels[1, column]:
                        unknown = p.knot_at[k - f.channels[1, column]] * width + p.sources[column]
                        target[place, unknown] += share * slopes[row, n + column]


@subroutine
def _fill(held: Any, filtered: Any) -> None:
    """Write the program for the change of the plan, in standard deviations of the inputs."""
    p, scales = contents(held), contents(filtered).input_scaling
    q, (n_knots, width), n_outputs = p.program, p.plan.shape, p.outputs.shape[1]
    count = n_knots * width
    for row in range(len(p.weighted)):
        error, first = p.weighted[row, count], row - row % n_outputs
        for at in range(0, p.weighted.shape[1], LANES):
            short_loop()
            p.weighted[lanes_at(row, at)] = repeat(0.0)
        for output in range(n_outputs):
            factor = p.error_root[row - first, output]
            add_row(p.weighted, row, factor, p.responses, first + output, 0)
        p.weighted[row, count] = error
    multiply(p.gram, p.weighted, p.weighted, 1.0, 0.0, ADJOINT, PLAIN)
    for a in range(count):
        q.f[a] = p.gram[count, a]
        copy(q.H[a], p.gram[a], count)
    n_rates = len(q.A) - len(p.checks)
    for a in range(count):
        knot, j = a // width, a % width
        scale, span = scales[1, p.manipulated[j]], _span(p, knot)
        q.x_min[a] = (p.limits[0, j] - p.plan[knot, j]) / scale
        q.x_max[a] = (p.limits[1, j] - p.plan[knot, j]) / scale
        if n_rates:
            # An input that was outside its range comes back at once, whatever its rate.
            reach = max(p.limits[2, j] * span, abs(_move(p, knot, j)))
            q.lower[a] = (-reach - _move(p, knot, j)) / scale
            q.upper[a] = (reach - _move(p, knot, j)) / scale
        for other in range(width):
            short_loop()
            b, weight = a - j + other, p.move_weight[j, other] * scale / span
            pull, weight = weight * _move(p, knot, other), weight * scales[1, p.manipulated[other]]
            q.f[a] += pull
            q.H[a, b] += weight
            if knot:
                q.f[a - width] -= pull
                q.H[a - width, b - width] += weight
                q.H[a - width, b] -= weight
                q.H[a, b - width] -= weight
    p.costs[SLACKS] = 0.0
    for check in range(len(p.checks)):
        k, output, row = p.checks[check, 0], p.checks[check, 1], n_rates + check
        copy(q.A[row], p.responses[k * n_outputs + output], count)
        q.lower[row] = p.soft[check, 0] - p.outputs[k, output]
        q.upper[row] = p.soft[check, 1] - p.outputs[k, output]
        p.costs[SLACKS] += (p.soft[check, 2] * _excess(p, check)) ** 2


def set_structure(planner: Planner) -> None:
    """Write the parts of the program that never change: the rates' rows, and the slacks."""
    program, count, n_checks = planner.program, planner.plan.size, len(planner.checks)
    n_rates = len(program.A) - n_checks
    differences = np.eye(count) - np.eye(count, k=-planner.plan.shape[1])
    program.A[:n_rates, :count] = differences[:n_rates]
    program.A[n_rates:, count:] = np.diag(-1 / planner.soft[:, 2])
