"""The tracker: it takes a family's samples to the compiled loop, one at a time or many.

A `step` has three ways there. Once settled, arrays go to a compiled entry without the lock. Other
arguments, the samples of a transient, and those on which that entry stops take `_locked_step`. A
first sample, or one that changes the number type, goes the way of a `run`.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_real, check_finite
from neurodyn._linalg.blas import frobenius
from neurodyn._memory import check_fits
from neurodyn._state import Stateful, atomic, exclusive
from neurodyn.errors import SingularEquationError, SingularityWarning, UnsolvableError, warn_caller
from neurodyn.tracking._family import Family, Report, common_type
from neurodyn.tracking._loop.driver import CROSSED, NOT_TAKEN
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._loop.host import LoopHost, SampleError
from neurodyn.tracking._loop.state import LOG
from neurodyn.tracking._samples import as_time, as_times, in_seconds, time_error
from neurodyn.tracking._transient import Transient, plan_transient
from neurodyn.zeroing import Activation, as_activation

BLOCK_ENTRIES = 2**19  # a run converts and shifts its coefficients in blocks of about this size
_LARGEST_CUT = 64
_TUNABLE = as_activation("tunable")
_WORST_PREDICTION = 0.01  # the estimated relative error from which a prediction is flagged

# A maker of empty solutions, an entry like `driver.step`, and the loop's handle.
_FastEntry = tuple[Callable[[], Any], Callable[..., int], Any]
_NO_ENTRY: _FastEntry = tuple, lambda *_: NOT_TAKEN, None


class Tracker(Stateful):
    """Follows the solution X(t) of a moving matrix equation, sample by sample.

    Each sample's X is predicted from the earlier ones, and corrected with an old factorisation
    until its measured residual and its estimated error meet `tol`. Where that fails or costs too
    much, the sample is solved directly.

    Parameters
    ----------
    tol : float, default 1e-10
        The largest residual, as a share of the norm of the right side, and the largest estimated
        relative error. Where rounding allows no less, the rounding level takes its place.
    x0 : array_like, optional
        Start here, and glide to the solution along the zeroing law ``Ė = −gain·F(E)``, where E is
        the residual. Without it, every sample is solved.
    activation : Activation, str or callable, default "tunable"
        The function F.
    gain : float, default 1
    deadline : float, optional
        In place of `gain`: the time after the first sample by which the glide must be over.

    Notes
    -----
    A call that raises leaves the tracker as it was. Threads that share a tracker take turns, and
    `run` releases the GIL. Times that are durations, such as ``timedelta64``, count in seconds.
    """

    coefficients: ClassVar[tuple[str, ...]] = ()
    """The names of the arguments that `step` and `run` need after the time."""

    _family: Family  # a subclass gives it, and a tracker with samples holds a sized copy
    _host: LoopHost | None = None
    _transient: Transient | None
    _fast_entry: _FastEntry
    _last_run: tuple[Array, list[Array]]  # its log, and blocks of solutions for the report

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "_family"):
            cls.coefficients = cls._family.required()

    def __init__(
        self,
        *,
        tol: float = 1e-10,
        x0: ArrayLike | None = None,
        activation: Activation | str | Callable[[Array], Array] = "tunable",
        gain: float | None = None,
        deadline: float | None = None,
    ) -> None:
        if gain is not None and deadline is not None:
            raise ValueError("Give gain or deadline, not both: the deadline decides the gain.")
        if deadline is not None:
            deadline = as_real(in_seconds(deadline, "deadline"), "deadline", above=0)
        self._tol = as_real(tol, "tol", above=0, below=1)
        self._x0 = None if x0 is None else as_finite(x0, "x0").copy()
        is_default = isinstance(activation, str) and activation == "tunable"
        self._activation = _TUNABLE if is_default else as_activation(activation)
        self._gain = None if gain is None else as_real(gain, "gain", above=0)
        self._deadline = deadline
        if x0 is None and (gain or deadline or self._activation != _TUNABLE):
            raise ValueError(
                "activation, gain and deadline shape the glide from x0, so give x0 too. Without "
                "them every sample is solved, the first included."
            )
        self.reset()

    @exclusive
    def reset(self) -> None:
        """Forget all samples, and keep the settings."""
        self._close()
        no_run = np.zeros(0, LOG), [np.zeros((0, 0, 0))]
        self._host, self._transient, self._last_run = None, None, no_run
        self._fast_entry = _NO_ENTRY

    def predict(self, t: ArrayLike) -> Array:
        """Return X extrapolated to the time `t`, or to each of several, from past samples alone.

        Warns
        -----
        AccuracyWarning
            If a time lies beyond the next two samples, and the error there may exceed 1%.
        """
        with self._lock:
            host, transient = self._host, self._transient
            if host is None:
                raise ValueError("predict needs a sample to start from; call step or run first.")
            if isinstance(t, float) and math.isfinite(t) and self._is_settled(t):
                X, error = host.predict(t)
                X, worst = np.asarray(self._family.leave(X, None), order="C"), t
            else:
                times = as_finite(in_seconds(t, "t"), "t", real=True)
                host.close()
                X, error = np.empty((times.size, *host.equation.shape), host.dtype), 0.0
                for k, time in enumerate(times.flat):
                    X[k], each = host.predict(time)
                    if each > error:
                        error, worst = each, time
                X = self._family.leave(X, transient.due(times.ravel()) if transient else None)
                X = X.reshape((*times.shape, *X.shape[1:])).copy()
        if error > _WORST_PREDICTION:
            warn_caller(
                f"t = {worst:.15g} is too far from the last samples to predict: X may be off by "
                f"{min(error, 1.0):.0%} or more."
            )
        return X

    def residual_matrix(self, X: ArrayLike, *coefficients: ArrayLike) -> Array:
        """Return the residual E of any X for one sample: what the zeroing law shrinks."""
        X, sample = as_finite(X, "X"), self._family.as_sample(coefficients)
        return self._family.sized([a.shape for a in sample]).residual(X, sample)

    @property
    @exclusive
    def report(self) -> Report:
        """What was done at each sample of the last `step` or `run`."""
        self._close()
        host, (log, solutions) = self._host, self._last_run
        if host and not (len(log) and log["time"][-1] == host.time):
            log, solutions = host.last_log, [host.last_solution]
        return self._family.report(log, np.concatenate(solutions))

    @property
    def residual(self) -> float:
        """The measured relative residual of the last X that was returned."""
        return self._logged("residual", math.nan)

    @property
    def time(self) -> float | None:
        """The time of the last sample."""
        return self._logged("time", None)

    @property
    def corrections(self) -> int:
        """The corrections computed since the start."""
        return self._count("corrections")

    @property
    def refactorizations(self) -> int:
        """The factorisations for corrections since the start."""
        return self._count("refactorizations")

    @property
    def direct_solves(self) -> int:
        """The samples solved directly since the start."""
        return self._count("direct_solves")

    @property
    def activation(self) -> Activation:
        """The function F of the zeroing law."""
        return self._activation

    @property
    def gain(self) -> float | None:
        """The gain of the glide; one that a deadline decides is known after the first sample."""
        return transient.gain if (transient := self._transient) else self._gain

    @property
    def start_time(self) -> float | None:
        """The time at which the glide began; None if none has."""
        return transient.start if (transient := self._transient) else None

    @property
    def settling_time(self) -> float | None:
        """How long after the first sample the glide ends; None if none has begun."""
        return transient.duration if (transient := self._transient) else None

    def _logged(self, name: str, default: Any) -> Any:
        with self._lock:
            return self._host.last_log[name].item() if self._host else default

    def _count(self, name: str) -> int:
        with self._lock:
            return int(self._host.accepted[name]) if self._host else 0

    # One sample.

    def _step(self, t: float, coefficients: tuple[Any, ...]) -> Array:
        new_solution, entry, handle = used = self._fast_entry
        X = new_solution()
        if not isinstance(t, float):
            t = as_time(t)
        if not (status := entry(handle, t, coefficients, X)):
            return X
        if status == NOT_TAKEN and handle and self._is_settled(t):
            coefficients = self._family.converted(coefficients, X.dtype) or coefficients
            status = entry(handle, t, coefficients, X)
        if status > CROSSED:
            with self._lock:
                host, has_begun = self._host, status != NOT_TAKEN and used is self._fast_entry
                if host and has_begun and entry is host.step_entry and X.ndim == 2:
                    status = host.finish_directly(t, coefficients, X)
                if status > CROSSED:
                    X, status = self._locked_step(float(t), coefficients, has_begun)
        if status == CROSSED:
            self._warn(self._family.crossing(t, self._logged("determinant_sign", 0)))
        return X

    def _locked_step(self, t: float, given: Any, has_begun: bool) -> tuple[Array, int]:
        """Return X and the status. A sample `has_begun` if the fast entry has stopped on it."""
        host, family, transient = self._host, self._family, self._transient
        sample = given if has_begun else None
        if host and not has_begun and (sample := family.converted(given, host.dtype)) is None:
            sample = family.converted(family.as_sample(given), host.dtype)
        if host is None or sample is None:
            stacks = tuple(a[None] for a in family.as_sample(given))
            Xs, crossings = self._solve(np.array([t]), stacks, False)
            return Xs[0], CROSSED if len(crossings) else 0
        host.close()
        due = transient.due_at(t) if transient else None
        share = 0.0 if due is None else frobenius(due) / (frobenius(family.scale(sample)) or 1.0)
        X = np.empty(host.equation.shape, host.dtype)
        try:
            status = host.step(t, family.shifted(t, sample, due), X, share, has_begun)
        except SampleError as error:
            raise self._explained(error.cause, t, None, sample) from None
        if due is None:
            host.open()
        return np.asarray(family.leave(X, due), order="C"), status

    def _is_settled(self, time: float) -> bool:
        return not (transient := self._transient) or transient.is_over(time)

    def _close(self) -> None:
        """Keep out steps that hold no lock. The next step takes it, and lets them in again."""
        if self._host:
            self._host.close()

    # Many samples.

    def _run(self, ts: ArrayLike, coefficients: Sequence[Any]) -> Array:
        times = as_times(ts)
        X, crossings = self._solve(times, self._family.as_stacks(coefficients, times), True)
        if crossings.size:
            first, others = crossings[0], len(crossings) - 1
            more = f" report.crossed marks this sample and {others} more." if others else ""
            self._warn(self._family.crossing(first["time"], first["determinant_sign"]), more)
        return X

    @atomic
    def _solve(self, times: Array, stacks: Sample, is_run: bool) -> tuple[Array, Array]:
        """Return the solutions, and the log of those samples that follow a singularity."""
        before = dict(vars(self))
        host = self._fit(times, stacks)
        family, transient, count = self._family, self._transient, len(times)
        empty = np.zeros((0, *host.equation.shape), host.dtype)
        model = family.leave(empty, None)
        size = count * (model.itemsize * math.prod(model.shape[1:]) + LOG.itemsize)
        check_fits(size, f"The {count:,} solutions", "Call run on shorter stretches of ts.")
        result, log = np.empty((count, *model.shape[1:]), model.dtype), np.zeros(count, LOG)
        log["time"], kept = times, [empty]
        length = max(1, BLOCK_ENTRIES // sum(map(math.prod, host.shapes)))
        for start in range(0, count, length):
            block = slice(start, start + length)
            part = tuple(stack if len(stack) == 1 else stack[block] for stack in stacks)
            part = tuple(np.ascontiguousarray(a, common_type(a, host)) for a in part)
            if (due := transient.due(times[block]) if transient else None) is not None:
                log["residual"][block] = _norms(due) / _or_one(_norms(family.scale(part)))
            shape = len(log[block]), *host.equation.shape
            X = result[block] if model is empty else np.empty(shape, host.dtype)
            try:
                host.run(family.shifted(times[block], part, due), X, log[block])
            except SampleError as error:
                k = start + error.index
                sample, index = tuple(a[k % len(a)] for a in stacks), k if is_run else None
                raise self._explained(error.cause, float(times[k]), index, sample) from None
            if model is not empty:
                result[block] = family.leave(X, due)
            if family.reports_solutions:
                kept.append(X.copy() if model is empty else X)
        if transient and transient.duration and count and times[0] == transient.start:
            result[0] = np.reshape(self._x0, result[0].shape)  # type: ignore[arg-type]
        self._last_run = log, kept
        if not count:
            vars(self).update(before)
        return result, log[log["crossed"]]

    def _fit(self, times: Array, stacks: Sample) -> LoopHost:
        """Build the loop at the first sample, and widen it when the data turn complex."""
        old, known = self._host, self._family
        self._family = family = known.fitted(stacks, is_first=old is None)
        dtype = family.dtype(*stacks, *(each for each in (old, self._x0) if each is not None))
        host = old if old and old.dtype == dtype else self._new_host(dtype)
        if old and host is not old:
            host.restore(old.state())
        if host is not old or family is not known:
            self._host, self._fast_entry = host, _fast_entry(family, host)
        if old is None and self._x0 is not None and len(times):
            sample = tuple(np.asarray(a[0], common_type(a, host)) for a in stacks)
            self._transient = self._begin_transient(float(times[0]), self._x0, sample)
        return host

    def _new_host(self, dtype: Any) -> LoopHost:
        family = self._family
        size = 30 * np.dtype(dtype).itemsize * sum(map(math.prod, family.shapes))
        check_fits(size, "This tracker", "Use smaller matrices.")
        blank = family.shifted(0.0, tuple(np.zeros(shape, dtype) for shape in family.shapes), None)
        unbounded = [i for i, name in enumerate(family.names()) if name in family.may_be_infinite]
        shapes, equation = [a.shape for a in blank], family.equation(dtype)
        return LoopHost(equation, shapes, dtype, self._tol, unbounded, family.reports_solutions)

    def _begin_transient(self, time: float, x0: Array, sample: Sample) -> Transient:
        self._family.check_entries(sample)
        residual = self._family.start_residual(time, x0, sample)
        check_finite(residual, "the residual of x0")
        enough = 0.25 * self._tol * (frobenius(self._family.scale(sample)) or 1.0)
        plan = plan_transient(self._activation, residual, time, self._gain, self._deadline, enough)
        if not self._family.branch:
            return plan
        return plan.kept_solvable(functools.partial(self._family.is_solvable, time, sample))

    # Telling the user.

    def _explained(
        self, cause: Exception | None, time: float, index: int | None, sample: Sample
    ) -> Exception:
        """Return the error for a sample that the loop has refused."""
        last = self._logged("time", None) if self.corrections or self.direct_solves else -math.inf
        if cause is None and not last < time < math.inf:
            return time_error(time, "t" if index is None else f"ts[{index}]", self.time)
        where = f"At t = {time:.15g}" + ("" if index is None else f" (sample {index})")
        if isinstance(cause, SingularEquationError | UnsolvableError):
            where += "" if self._is_settled(time) else ", on the way from x0"
        return refusal(self._family, where, cause, time, sample)

    def _warn(self, crossing: str | None, more: str = "") -> None:
        if crossing:
            warn_caller(crossing + more, SingularityWarning)

    # Saving and undoing.

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        self._close()
        names, host = ("tol", "x0", "activation", "gain", "deadline"), self._host
        return {
            "settings": {name: getattr(self, f"_{name}") for name in names}
            | self._family.settings(),
            "dimensions": host and self._family.dimensions(),
            "loop": host and host.state(),
            "transient": self._transient and self._transient.state(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(**state["settings"])  # type: ignore[misc]
        if state["loop"] is None:
            return
        self._family = family = self._family.sized(**state["dimensions"])
        self._host = self._new_host(common_type(state["loop"]["solutions"]))
        self._host.restore(state["loop"])
        self._fast_entry = _fast_entry(family, self._host)
        if saved := state["transient"]:
            self._transient = Transient.restored(self._activation, family.residual_shape, **saved)

    def _checkpoint(self) -> Any:
        self._close()
        return dict(vars(self)), self._host and self._host.state()

    def _roll_back(self, checkpoint: Any) -> None:
        attributes, state = checkpoint
        vars(self).update(attributes)
        if self._host:
            self._host.restore(state)


def refusal(
    family: Family, where: str, cause: Exception | None, time: float, sample: Sample
) -> Exception:
    """Return an error that names a refused sample and its fault; `cause` is the solver's error.

    The loop only notices that something is wrong, so that good samples pay for no diagnosis.
    """
    if cause is None:
        try:
            family.check_entries(sample)
            cause = OverflowError("The coefficients are too large for float64; rescale them.")
        except ValueError as error:
            cause = error
    if isinstance(cause, SingularEquationError | UnsolvableError):
        return type(cause)(f"{where}: {cause}", time)
    kind = OverflowError if isinstance(cause, OverflowError) else ValueError
    return kind(f"{where}: {cause}")


def _fast_entry(family: Family, host: LoopHost) -> _FastEntry:
    """Return the shortest way from the arguments of `step` to the loop."""
    if host.equation.callbacks:
        return _NO_ENTRY
    inner = np.zeros(host.equation.shape, host.dtype)
    outer, blank = family.leave(inner, None), tuple(np.zeros(shape) for shape in family.shapes)
    step, shapes, enter, leave = host.step_entry, family.shapes, family.enter, family.leave
    if host.equation.piecewise or (outer is inner and enter(blank) is blank):
        return _maker(outer), step, host.handle
    new_inner = None if type(family).leave is Family.leave else _maker(inner)

    def translated(handle: Any, t: float, coefficients: Sample, X: Array) -> int:
        for a, shape in zip(coefficients, shapes):  # noqa: B905  (strict costs a tenth of a step)
            if type(a) is not np.ndarray or a.shape != shape:
                return NOT_TAKEN
        if new_inner is None:
            return step(handle, t, enter(coefficients), X if X.ndim == 2 else X[:, None])
        status = step(handle, t, enter(coefficients), Z := new_inner())
        X[...] = leave(Z, None)
        return status

    return _maker(outer), translated, host.handle


def _maker(model: Array) -> Callable[[], Array]:
    """Return a maker of C-ordered arrays like `model`. Cutting them from a block is quicker."""
    if model.size > _LARGEST_CUT or not model.ndim:
        return functools.partial(np.empty, model.shape, model.dtype)
    blocks = map(np.empty, itertools.repeat((32, *model.shape)), itertools.repeat(model.dtype))
    return itertools.chain.from_iterable(blocks).__next__


def _norms(stack: Array) -> Array:
    flat = abs(stack).reshape(len(stack), -1)
    units = _or_one(flat.max(axis=1))
    flat /= units[:, None]
    return units * np.sqrt(np.einsum("ij,ij->i", flat, flat))


def _or_one(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1.0)
