"""`Fleet`: its arguments, its results and its saved state."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_count, as_real
from neurodyn._memory import check_fits
from neurodyn._state import Stateful, exclusive, load_memory
from neurodyn.errors import AccuracyWarning, SingularityWarning, warn_caller
from neurodyn.tracking import _samples as samples
from neurodyn.tracking._family import Family, Report, common_type
from neurodyn.tracking._fleet.elimination import Elimination
from neurodyn.tracking._fleet.members import Members
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._loop.host import LoopHost
from neurodyn.tracking._loop.state import LOG
from neurodyn.tracking._samples import Coefficient
from neurodyn.tracking._tracker import BLOCK_ENTRIES, Tracker, refusal


class _Problem(NamedTuple):
    """What the first sample settles."""

    family: Family
    dtype: Any
    size: int
    shapes: list[tuple[int, ...]]  # of the loop's coefficients,
    unknown: tuple[int, int]  # and of its unknown
    elimination: Elimination | None


class _State(NamedTuple):
    """All that a call changes. It is replaced as a whole, once the call has succeeded."""

    problem: _Problem
    time: float
    log: Array
    traces: Array
    members: Members | None  # made when a sample first needs the loop
    slots: Array


class Fleet(Stateful):
    """Tracks many equations of one kind and size in one call.

    Each member has the accuracy of a tracker of its own, and its own column in `report`. Real
    linear equations with up to 16 unknowns gain the most, as they are solved side by side.

    Parameters
    ----------
    tracker : Tracker
        Gives the kind of equation and the settings, such as `tol`. It is not changed. It cannot
        have an `x0`, or be a `QPTracker` or an `EquationTracker`.
    on_error : {"raise", "skip"}, default "raise"
        What to do about a member's sample that is singular or not finite. "raise" leaves the whole
        fleet as it was. "skip" warns, gives that member NaN for X and its residual, and goes on.

    Examples
    --------
    >>> from neurodyn import SylvesterTracker
    >>> fleet = Fleet(SylvesterTracker())
    >>> fleet.step(0.0, [[[1.0]], [[3.0]], [[7.0]]], [[1.0]], [[8.0]]).ravel()
    array([4., 2., 1.])
    >>> fleet.residual
    array([0., 0., 0.])
    """

    _state: _State | None

    def __init__(self, tracker: Tracker, *, on_error: str = "raise") -> None:
        if not isinstance(tracker, Tracker):
            raise TypeError(f"tracker must be one such as SylvesterTracker(), but it is {tracker}.")
        if not tracker._family.forms_fleets:
            raise ValueError(f"tracker is a {type(tracker).__name__}, which cannot form a fleet.")
        if tracker._x0 is not None:
            raise ValueError("tracker has an x0, but the members of a fleet cannot glide.")
        self._tracker = type(tracker)(tol=tracker._tol, **tracker._family.settings())
        self._on_error = as_choice(on_error, "on_error", ("raise", "skip"))
        self.reset()

    @exclusive
    def reset(self) -> None:
        """Forget all samples and the number of members, and keep the settings."""
        self._state = None

    def step(self, t: float, *coefficients: ArrayLike) -> Array:
        """Return X for every member, stacked on axis 0, at a time `t` later than the last.

        The coefficients are those of the tracker's `step`. Each is a stack with the members on
        axis 0, or one matrix that they share.
        """
        times = np.array([t if type(t) is float else samples.as_time(t)])
        return self._advance(times, coefficients, 1)[0]

    def run(self, ts: ArrayLike, *coefficients: Coefficient) -> Array:
        """Return X with the times on axis 0 and the members on axis 1, as `step` would.

        Each coefficient broadcasts to (times, members, rows, columns), or is a function of time
        that returns what `step` takes.
        """
        return self._advance(samples.as_times(ts), coefficients, 2)

    @property
    def report(self) -> Report:
        """What was done in the last call, with a row for each time and a column for each member."""
        log = state.log if (state := self._state) else np.zeros((0, 0), LOG)
        return self._tracker._family.report(log, np.zeros(0))

    @property
    def residual(self) -> Array:
        """The measured relative residual of each member's last X."""
        return state.log["residual"][-1].copy() if (state := self._state) else np.zeros(0)

    @property
    def time(self) -> float | None:
        """The time of the last sample."""
        return state.time if (state := self._state) else None

    def _advance(self, times: Array, given: Sequence[Any], axes: int) -> Array:
        """Solve the samples. `axes` is how many the user's arrays may have before the matrix."""
        with self._lock:
            state, count = self._state, len(times)
            if count and not (state.time if state else -math.inf) < times[0] < math.inf:
                raise samples.time_error(times[0], "t" if axes == 1 else "ts[0]", self.time)
            stacks = self._as_stacks(times, given, axes)
            state = self._fitted(stacks)
            problem, family = state.problem, state.problem.family
            shape, dtype = (count, problem.size), problem.dtype
            if count > 1:
                size = math.prod(shape) * (
                    dtype.itemsize * math.prod(problem.unknown) + LOG.itemsize
                )
                check_fits(size, "The solutions", "Call run on shorter stretches of ts.")
            X, log = np.empty(shape + problem.unknown, dtype), np.zeros(shape, LOG)
            state, warnings = self._solve(state, times, stacks, X, log)
            X = np.asarray(family.leave(X, None), order="C")
            if count:
                self._state = state
        for warning in warnings:
            warn_caller(*warning)
        return X

    def _as_stacks(self, times: Array, given: Sequence[Any], axes: int) -> Sample:
        """Return all the coefficients, each with an axis for the times and one for the members."""
        family, stacks = self._tracker._family, []
        while given and given[-1] is None:
            given = given[:-1]
        if len(given) != len(family.coefficients) and len(given) != len(family.required()):
            raise TypeError(f"Give {', '.join(family.required())}, not {len(given)} coefficients.")
        for value, (name, pattern) in zip(given, family.coefficients.items()):  # noqa: B905
            is_function = axes == 2 and callable(value)
            array = (
                samples.sampled(value, name, times)
                if is_function
                else samples.as_array(value, name)
            )
            if is_function and array.ndim < 4 and len(times):  # it may have no axis for the members
                array = np.stack([_with_axes(each, name, pattern, 1)[0] for each in array])
            else:
                array = _with_axes(array, name, pattern, axes)
            if len(array) not in (1, len(times)):
                raise ValueError(
                    f"{name} has {len(array)} times on axis 0, but ts has {len(times)}."
                )
            stacks.append(array)
        if len(stacks) < len(family.coefficients):
            whole = family.as_sample([np.zeros(a.shape[2:]) for a in stacks])
            stacks += [a[None, None] for a in whole[len(stacks) :]]
        family.note_types(stacks)
        return tuple(stacks)

    def _fitted(self, stacks: Sample) -> _State:
        """Return the state to start from, if these stacks fit each other and the earlier ones."""
        shapes = [a.shape[2:] for a in stacks]
        if (state := self._state) is None:
            size = max(a.shape[1] for a in stacks)
            state = self._new_state(shapes, common_type(*stacks), size)
        problem = state.problem
        if shapes != problem.family.shapes:
            problem.family.check_shapes(shapes, problem.family.shapes)
        for name, a in zip(problem.family.coefficients, stacks):  # noqa: B905
            if a.shape[1] != problem.size and a.shape[1] != 1:
                raise ValueError(
                    f"{name} has {a.shape[1]} members, but the fleet has {problem.size}."
                )
            if a.dtype.kind == "c" and problem.dtype.kind != "c":
                raise ValueError(f"{name} has turned complex. Make it complex from the start.")
        return state

    def _new_state(self, given: Sequence[tuple[int, ...]], dtype: Any, size: int) -> _State:
        family = self._tracker._family.sized(given)
        shapes = [a.shape for a in family.enter(tuple(map(np.zeros, given)))]
        is_tiny = Elimination.suits(family, shapes, dtype)
        elimination = Elimination(family, shapes, self._tracker._tol) if is_tiny else None
        unknown = family.equation(dtype).shape
        problem = _Problem(family, np.dtype(dtype), size, shapes, unknown, elimination)
        traces = elimination.new_traces(size) if elimination else np.zeros(0)
        return _State(
            problem, -math.inf, np.zeros((1, size), LOG), traces, None, np.zeros(size, np.int8)
        )

    def _new_members(self, problem: _Problem) -> Members:
        equation, tol = problem.family.equation(problem.dtype), self._tracker._tol
        host = LoopHost(equation, problem.shapes, problem.dtype, tol, (), False, is_shared=True)
        return Members(host, problem.size)

    def _solve(
        self, state: _State, times: Array, stacks: Sample, X: Array, log: Array
    ) -> tuple[_State, list[tuple[str, type[Warning]]]]:
        """Fill X and the log, and return the new state and the warnings that are due."""
        problem, time, _, traces, members, slots = state
        family, elimination, traces = problem.family, problem.elimination, traces.copy()
        skipped: list[int] = []
        warnings: list[tuple[str, type[Warning]]] = []
        length, may_have_crossed = 1, False
        if len(times) > 1:
            length += BLOCK_ENTRIES // (problem.size * sum(map(math.prod, problem.shapes)) or 1)
        for start in range(0, len(times), length):
            block = slice(start, start + length)
            part = [_spread(a, block, log[block].shape, problem.dtype) for a in stacks]
            arguments = times[block], family.enter(tuple(part)), X[block], log[block]
            left, crossings = elimination.solve(*arguments, traces) if elimination else (1, 0)
            may_have_crossed |= left + crossings > 0
            if left:
                members = members or self._new_members(problem)
                slots = slots.copy() if slots is state.slots else slots
                before = time if elimination else math.nan
                for k, i, cause in members.advance(*arguments, (state.slots, slots), before):
                    at = float(times[k := start + k])
                    if not skipped:
                        sample = tuple(a[k % len(a), i % a.shape[1]] for a in stacks)
                        error = refusal(family, f"At t = {at:.15g}, member {i}", cause, at, sample)
                    if self._on_error == "raise":
                        raise error from None
                    X[k, i], log[k, i] = np.nan, (at, np.nan, 0, 0, False, False, False)
                    skipped.append(i)
            time = arguments[0].item(-1)
        if skipped:
            more = f", as it is for {len(skipped) - 1} more samples" if skipped[1:] else ""
            warnings.append((f"{str(error).rstrip('.')}. Its X is NaN{more}.", AccuracyWarning))
        if may_have_crossed and len(crossed := np.argwhere(log["crossed"])):
            k, i = crossed[0]
            if text := family.crossing(times[k], log[k, i]["determinant_sign"]):
                more = f" report.crossed marks {len(crossed)} samples in all." * (len(crossed) > 1)
                warnings.append((f"Member {i}: {text}{more}", SingularityWarning))
        return _State(problem, time, log, traces, members, slots), warnings

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"tracker": copy.copy(self._tracker), "on_error": self._on_error}
        if (state := self._state) is None:
            return saved | {"problem": None}
        problem = state.problem
        return saved | {
            "problem": {"shapes": problem.family.shapes, "is_complex": problem.dtype.kind == "c"},
            "time": state.time,
            "arrays": {name: a.copy() for name, a in _memory(state).items()},
            "members": state.members and state.members.state(state.slots),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.__init__(saved["tracker"], on_error=saved["on_error"])  # type: ignore[misc]
        if (problem := saved["problem"]) is None:
            return
        size = as_count(len(saved["arrays"]["residual"]), "the number of members")
        state = self._new_state(
            problem["shapes"], complex if problem["is_complex"] else float, size
        )
        load_memory(_memory(state), saved["arrays"])
        if members := saved["members"] and self._new_members(state.problem):
            members.restore(saved["members"])
        self._state = state._replace(time=as_real(saved["time"], "time"), members=members or None)


def _memory(state: _State) -> dict[str, Array]:
    return {name: state.log[-1][name] for name in LOG.names or ()} | {"traces": state.traces}


def _with_axes(array: Array, name: str, pattern: str, axes: int) -> Array:
    """Return an array with two axes before its matrix or vector, of which it has up to `axes`."""
    ndim = 1 if "?" in pattern and 0 < array.ndim <= axes + 1 else 2
    if array.ndim > axes + ndim or 0 < array.ndim < ndim or 0 in array.shape[-ndim - 1 :]:
        leading = "members" if axes == 1 else "times, members"
        raise ValueError(
            f"{name} has shape {array.shape}, but it must broadcast to ({leading}, rows, columns)."
        )
    return array[(None,) * (2 + ndim - array.ndim)]


def _spread(stack: Array, block: slice, shape: tuple[int, ...], dtype: Any) -> Array:
    """Return a block of a stack as the kernels take it: all of its samples, or the only one."""
    stack = stack if len(stack) == 1 else stack[block]
    if stack.shape[:2] != shape and stack.shape[:2] != (1, 1):
        stack = np.broadcast_to(stack, shape + stack.shape[2:])
    return stack.astype(dtype, "C", "unsafe", False, not stack.flags.aligned)
