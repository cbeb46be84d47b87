"""The compiled loop: predict X and correct it, renewing the factors or solving directly at need.

It stops with a status when it needs its host: for eigenvector factors, or for the careful direct
solver. Until it accepts a sample, it changes only its factors, its structure and
``Loop.control[0]``, all of which the host can put back.

The loop is compiled once, as `advance`. The entries `step` and `run` reach it through its address.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.hermitian import add_adjoint
from neurodyn._linalg.matrices import assign, cosine, norm, reciprocal, squared_distance
from neurodyn._native.borrow import borrow
from neurodyn._native.calls import call_at
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel, specialize
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import copy
from neurodyn.tracking._loop import schedule
from neurodyn.tracking._loop.chord import SKIPPED, chord_iterate, measure
from neurodyn.tracking._loop.corrector import UNUSABLE
from neurodyn.tracking._loop.equation import DECLINED, FINAL, Sample, derive, prepare, solve
from neurodyn.tracking._loop.piecewise import TOO_FAR
from neurodyn.tracking._loop.predictor import (
    History,
    extrapolate,
    forecast,
    push,
    restart,
    slot,
)
from neurodyn.tracking._loop.schedule import ADOPTED, IDLE, WANTED
from neurodyn.tracking._loop.state import ANCHOR, ERROR, FACTORED, RETURNED, UPCOMING

DONE, CROSSED, NEEDS_FACTORS, NEEDS_DIRECT, NOT_FINITE, BAD_TIME, NOT_TAKEN = range(7)


def step(wrapped: Any, time: float, sample: Any, X: Any) -> int:
    """Solve one sample that comes straight from the user, and return the status.

    It is `NOT_TAKEN` if the loop is not open, or if the arrays need converting.
    """
    return _step(wrapped, time, sample, X)


def run(address: int, wrapped: Any, stacks: Sample, out: Array, log: Array) -> None:
    """Call `advance`, which lies at `address`, without the GIL."""
    call_at(address, wrapped, stacks, out, log)


def advance(wrapped: Any, stacks: Sample, out: Array, log: Array) -> None:
    """Fill `out` and `log` from the position in `Loop.exchange` on, and leave the status there.

    Each stack holds its samples one under another, or one constant sample. Where the log already
    says "direct", the host has put the solution in `out`.
    """
    _advance(wrapped, stacks, out, log)


def predict(wrapped: Any, time: float, out: Array) -> float:
    """Fill `out` with the extrapolated solution, and return the error as `forecast` does."""
    return _predict(wrapped, time, out)


def solve_quickly(wrapped: Any, sample: Sample, X: Array) -> None:
    """Try the family's compiled direct solver, and leave its verdict in `Loop.exchange`."""
    _solve_quickly(wrapped, sample, X)


@kernel
def _step(wrapped: Any, time: float, sample: Any, X: Any) -> int:
    model = contents(wrapped).anchor[0]
    return take_sample(wrapped, time, borrow(sample, model), borrow((X,), model)[0])


def derive_results(wrapped: Any, sample: Sample, X: Array) -> None:
    """Let the family derive its further results from X, and leave its verdict in the exchange."""
    _derive_results(wrapped, sample, X)


@kernel
def _derive_results(wrapped: Any, sample: Sample, X: Array) -> None:
    loop = contents(wrapped)
    loop.exchange[0]["verdict"] = derive(loop.kernels, sample, X, loop.derived)


@kernel
def take_sample(wrapped: Any, time: float, sample: Sample, X: Array) -> int:
    """Do `step` from a kernel."""
    loop = contents(wrapped)
    exchange, entry = loop.exchange[0], loop.step_log[0]
    if not (exchange["is_open"] and math.isnan(exchange["stopped_at"])):
        return NOT_TAKEN
    entry["time"], entry["residual"], entry["direct"], exchange["position"] = time, 0.0, False, 0
    call_at(exchange["advance"], wrapped, sample, X, loop.step_log)
    return exchange["status"]


@kernel
def _predict(wrapped: Any, time: float, out: Array) -> float:
    return forecast(contents(wrapped).history, time, out)


@kernel
def _solve_quickly(wrapped: Any, sample: Sample, X: Array) -> None:
    loop = contents(wrapped)
    exchange = loop.exchange[0]
    exchange["verdict"], exchange["determinant_sign"] = solve(loop.kernels, sample, X)


@kernel
def _advance(wrapped: Any, stacks: Sample, out: Array, log: Array) -> None:
    loop = contents(wrapped)
    exchange, rows = loop.exchange[0], len(loop.weights)
    exchange["status"] = NOT_TAKEN
    for i in range(len(stacks)):
        height, width = loop.anchor[i].shape
        fits = len(stacks[i]) == height or len(stacks[i]) == height * len(log)
        if not (fits and stacks[i].shape[1] == width):
            return
    exchange["status"] = DONE
    for k in range(exchange["position"], len(log)):
        sample, X = sample_at(stacks, loop.anchor, k), out[k * rows : (k + 1) * rows]
        status = _solve_sample(wrapped, sample, X, log[k])
        if status != DONE:
            exchange["position"], exchange["status"] = k, status
        if status > CROSSED:
            exchange["stopped_at"] = log[k]["time"]
            return


def sample_at(stacks: Sample, models: Sample, k: int) -> Sample:
    """Return sample `k` of each stack, which is as tall as its model, or its only sample."""
    height = len(models[0])
    start = k * height * (len(stacks[0]) > height)
    first = (stacks[0][start : start + height],)
    return first + sample_at(stacks[1:], models[1:], k) if len(stacks) > 1 else first


@specialize(sample_at)
def _compile_sample_at(stacks: Any, models: Any, k: Any) -> Any:
    # A kernel cannot build a tuple in a loop, but the compiler unrolls this recursion.
    def last(stacks: Sample, models: Sample, k: int) -> Sample:
        start = k * len(models[0]) * (len(stacks[0]) > len(models[0]))
        return (stacks[0][start : start + len(models[0])],)

    def split(stacks: Sample, models: Sample, k: int) -> Sample:
        return sample_at(stacks[:1], models[:1], k) + sample_at(stacks[1:], models[1:], k)

    return last if len(stacks) == 1 else split


@kernel
def _solve_sample(wrapped: Any, sample: Sample, X: Array, entry: Any) -> int:
    """Fill X and the sample's entry in the log, and accept the sample, or say why not."""
    loop = contents(wrapped)
    exchange = loop.exchange[0]
    last_time = loop.last_log[0]["time"] if loop.history.cursor[0]["count"] else -np.inf
    if not last_time < entry["time"] < np.inf:
        return BAD_TIME
    scale, hermitian = prepare(loop.kernels, sample)
    status, verdict, misfit, miss = NEEDS_DIRECT, FINAL, 0.0, 1.0
    if not entry["direct"]:
        drift = _drift(sample, loop.anchor, loop.anchor_units)
        if not scale + drift < np.inf:
            return NOT_FINITE
        status, misfit, miss = _correct(wrapped, sample, X, entry, scale, hermitian, drift)
        if status == NEEDS_DIRECT and exchange["solve"]:
            call_at(exchange["solve"], wrapped, sample, X)
            verdict, entry["determinant_sign"] = exchange["verdict"], exchange["determinant_sign"]
            if verdict == DECLINED:
                return NEEDS_DIRECT
            if hermitian:
                add_adjoint(X, 0.5)
        elif status != DONE:
            return status
    if status == NEEDS_DIRECT:
        misfit, _ = measure(wrapped, sample, X, hermitian)
        if not (verdict == FINAL or misfit <= 0.5 * loop.tolerance * scale):
            return NEEDS_DIRECT
        if loop.has_callbacks and not misfit < np.inf:
            return NOT_FINITE
        schedule.count_direct_solve(loop.control[0])
        entry["direct"], entry["corrections"] = True, 0
        loop.work[ERROR][:] = 0.0
    entry["residual"] += misfit * reciprocal(scale)
    _accept(wrapped, sample, X, entry, miss)
    return CROSSED if entry["crossed"] else DONE


@kernel
def _correct(
    wrapped: Any, sample: Sample, X: Array, entry: Any, scale: float, hermitian: bool, drift: float
) -> tuple[int, float, float]:
    """Predict and correct X; return the status, the residual's norm and the prediction's error."""
    loop = contents(wrapped)
    control, exchange, form = loop.control[0], loop.exchange[0], loop.corrector.form[0]
    expired, is_hopeless, last_stage = (
        schedule.is_worn_out(control),
        False,
        exchange["n_stages"] - 1,
    )
    if expired:
        schedule.ask_for_renewal(control, exchange)
        expired = control["stage"] == IDLE
    while control["direct_left"] == 0:
        extrapolate(loop.history, entry["time"], X)
        if expired or control["stage"] == last_stage:
            # Where new eigenvectors have failed, the host has other methods to try.
            retry = schedule.has_new_factors(control) and not exchange["refresh"]
            if not (retry or schedule.refresh_pays(control, loop.costs, drift)) or is_hopeless:
                schedule.turn_direct(control, loop.costs)
                break
            assign(loop.work[FACTORED], X if expired else loop.work[UPCOMING], 1.0)
            exchange["is_overwritten"] = True
            address = exchange["refresh"] if expired else exchange["renew"]
            if not address:
                return NEEDS_FACTORS, 0.0, 1.0
            exchange["first_stage"], exchange["end_stage"] = (
                last_stage * (not expired),
                last_stage + 1,
            )
            call_at(address, wrapped, sample, X)
            if form["kind"] == UNUSABLE:
                schedule.turn_direct(control, loop.costs)
                break
            schedule.begin_factors(control, loop.costs, control["method"])
            control["stage"] = IDLE if expired else ADOPTED
            # The inverse of a linear map has just proved it regular, and needs no probe.
            control["probe_age"] = expired and loop.last_right_side.size > 0
            if exchange["revise"]:  # see `piecewise`
                control["probe_age"], control["probe_drift"] = np.inf, np.inf
        moved = drift if control["age"] else 0.0
        count, misfit, miss = chord_iterate(wrapped, sample, X, scale, hermitian, moved)
        if count:
            entry["corrections"], entry["determinant_sign"] = count, form["determinant_sign"]
            return DONE, misfit, miss
        if form["kind"] == UNUSABLE:  # a callback has raised, which the host will pass on
            exchange["is_overwritten"] = True
            return NEEDS_FACTORS, 0.0, 1.0
        if control["stage"] == ADOPTED:  # the sample has jumped, which is no fault of the method
            schedule.drop_factors(control)
        expired, is_hopeless = True, exchange["verdict"] == TOO_FAR
    return NEEDS_DIRECT, 0.0, 1.0


@kernel
def _accept(wrapped: Any, sample: Sample, X: Array, entry: Any, miss: float) -> None:
    """Make a solved sample part of the state."""
    loop = contents(wrapped)
    control, exchange, history = loop.control[0], loop.exchange[0], loop.history
    for i in range(len(loop.structure)):
        short_loop()
        if loop.structure[i] != loop.last_structure[i]:
            loop.last_structure[i] = loop.structure[i]
            restart(history)
    if exchange["is_overwritten"] or entry["direct"]:
        copy(loop.last_memory, loop.memory, len(loop.memory))
    # Old factors that still work prove that no singularity has been passed.
    sign, last_sign = entry["determinant_sign"], loop.last_log[0]["determinant_sign"]
    entry["crossed"] = (control["age"] == 0 and history.cursor[0]["count"] > 0) and (
        (sign != last_sign and sign * last_sign != 0)
        or _passed_a_pole(history, entry["time"], X, sample[-1], loop.last_right_side)
    )
    if exchange["derive"]:
        call_at(exchange["derive"], wrapped, sample, X)
        entry["crossed"] |= exchange["verdict"] != 0
    entry["refactorized"] = schedule.has_new_factors(control)
    if miss == SKIPPED:
        history.cursor[0]["skipped"] = max(history.cursor[0]["skipped"], 0) + 1
    else:
        after_jump = miss > 100.0 * max(control["last_miss"], 1e-11)
        push(history, entry["time"], X, loop.work[ERROR], after_jump)
        assign(loop.last_right_side, sample[-1], 1.0)
        control["last_miss"] = miss
    if loop.keeps_solution:
        assign(loop.work[RETURNED], X, 1.0)
    if control["age"] == 0:
        assign(loop.work[ANCHOR], loop.work[FACTORED], 1.0)
        for i in range(len(loop.anchor_units)):
            assign(
                loop.anchor[i], loop.upcoming[i] if control["stage"] == ADOPTED else sample[i], 1.0
            )
            loop.anchor_units[i] = reciprocal(norm(loop.anchor[i]))
        control["stage"] = IDLE
    elif control["stage"] == WANTED:
        assign(loop.work[UPCOMING], X, 1.0)
        for i in range(len(loop.anchor_units)):
            assign(loop.upcoming[i], sample[i], 1.0)
        control["stage"] = 0
    elif control["stage"] >= 0:
        exchange["first_stage"] = control["stage"]
        exchange["end_stage"] = control["stage"] = control["stage"] + 1
        call_at(exchange["renew"], wrapped, loop.upcoming, loop.work[UPCOMING])
    if not entry["direct"]:
        schedule.count_corrections(control, entry["corrections"])
    control["revisions"] = 0
    loop.control[1], loop.last_log[0] = control, entry
    exchange["stopped_at"], exchange["is_overwritten"] = np.nan, False


@kernel
def _drift(sample: Sample, anchor: Sample, units: Array) -> float:
    """Return the relative distance of the coefficients from the anchor, finite only if they are."""
    total = 0.0
    for i in range(len(units)):
        total += squared_distance(sample[i], anchor[i], units[i])
    return math.sqrt(total)


@kernel
def _passed_a_pole(history: History, now: float, X: Array, side: Array, last_side: Array) -> bool:
    """Say whether X has reversed although its right side has not, as 1/‖X‖ headed for zero.

    That reveals complex and double crossings, which keep the determinant's sign.
    """
    if last_side.size == 0 or history.cursor[0]["count"] < 2:
        return False
    last, before = slot(history, 0), slot(history, 1)
    # Below a pseudo-inverse lie further rows, which grow faster and keep their sign.
    rows = side.size // X.shape[1]
    previous = history.values[last][:rows]
    if not cosine(X[:rows], previous) < -0.7:
        return False
    growth = norm(previous) * reciprocal(norm(history.values[before][:rows])) - 1.0
    reach = (now - history.times[last]) / (history.times[last] - history.times[before])
    return growth * reach > 0.4 and cosine(side, last_side) > 0.7
