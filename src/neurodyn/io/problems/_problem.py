"""A moving equation with its sample times and tracker settings, and the outcome of tracking it."""

import contextlib
import dataclasses
import itertools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from neurodyn import io, tracking
from neurodyn._checks import Array, as_choice
from neurodyn._memory import check_fits
from neurodyn.errors import warn_caller
from neurodyn.io.problems._expressions import Definitions, Expression
from neurodyn.zeroing import matched_gain
from neurodyn.zeroing.activations import COMPARED, ActivationLike, by_label, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from neurodyn.tracking import simulation

_CHUNK_ENTRIES = 2**20
_WARM_UP = 16  # samples that are not timed, since code is compiled or loaded during them
_REPORTED = ("residual", "corrections", "refactorized", "direct", "crossed")
_OF_CONSTRAINTS = ("multipliers", "bound_multipliers", "violation")
_GLIDE_SETTINGS = {"activation", "gain", "deadline"}

Progress = Callable[[float], None]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Track:
    """X at each of `times`, with the tracker's report on each sample.

    Attributes
    ----------
    residual : ndarray
        The measured norm of the residual. `measure` says whether it is relative to the right side.
    activation : str or None
        The law of the glide from x0; None if every sample was simply solved.
    settling_time : float
        How long after the start the glide was predicted to end.
    seconds_per_sample : float or None
        The tracker's pace once it had started up; None for a very short run.
    constraints : dict
        For a quadratic program, its `multipliers`, `bound_multipliers` and `violation`.
    """

    times: Array
    X: Array
    residual: Array
    corrections: Array
    refactorized: Array
    direct: Array
    crossed: Array
    activation: str | None
    gain: float
    settling_time: float
    seconds_per_sample: float | None
    measure: str
    constraints: dict[str, Array] = dataclasses.field(default_factory=dict)

    def plot(self, title: str = "") -> "Figure":
        """Draw the entries of X, and the residual on a log scale."""
        from neurodyn.plots.zeroing import plot_path

        return plot_path(self, title, measure=self.measure)


class Problem:
    """What `read_problem` returns.

    Attributes
    ----------
    title, formula : str
    times : ndarray
    shape : tuple
        The shape of X.
    files : list of path
        The files that it was read from.
    """

    def __init__(
        self,
        title: str,
        times: Array,
        definitions: Definitions,
        equation: str | None,
        residual: str | None,
        settings: Mapping[str, Any],
        files: Sequence[os.PathLike[str]],
    ) -> None:
        self.title, self.times, self.files = title, times, list(files)
        self._definitions, self._settings = definitions, dict(settings)
        self._is_recorded = len(times) > 1  # formulas get their times later
        self._residual = None if residual is None else Expression(residual, "residual")
        self._family = None if self._residual else _choose_family(equation, definitions)
        self._coefficients: dict[str, Expression | None]
        if family := self._family:
            self._coefficients = _coefficients(family, definitions, title)
            is_full = any(self._coefficients.get(name) for name in family.optional)
            self.formula = family.full_formula if is_full else family.formula
        else:
            self._coefficients = {n: Expression(n, n) for n in self._residual_coefficients()}
            self.formula = f"{residual} = 0"
        pairs = zip(self._coefficients, self.stacks(slice(1)), strict=True)
        self._first: dict[str, Any] = {n: None if each is None else each[0] for n, each in pairs}
        self._guess, self._x0 = self._read_start("guess"), self._read_start("x0")
        self.shape = self._solution_shape()

    @property
    def bytes_per_sample(self) -> int:
        """The memory that each sample of the result takes, with room to write and plot it."""
        return 128 + 32 * self.shape[0] * self.shape[1]

    def stacks(self, rows: slice = slice(None)) -> list[Any]:
        """Return the coefficients at these rows of `times`; a constant is a stack of one.

        An optional one that is left out is None.
        """
        given = {name: each for name, each in self._coefficients.items() if each}
        values = dict(zip(given, self._evaluate(given.values(), rows), strict=True))
        if self._family and self._is_recorded:
            values |= dict(_recorded_vectors(self._family, values, len(self.times), rows))
        return [self._shaped(n, values[n]) if n in given else None for n in self._coefficients]

    def _shaped(self, name: str, stack: Array) -> Array:
        """Return a stack of matrices as one of vectors, if the coefficient is a vector."""
        if not self._family or len(self._family.coefficients[name]) > 1:
            return stack
        if 1 not in (shape := stack.shape[1:]):
            raise ValueError(f"{name} must be a vector, but it is {shape[0]}x{shape[1]}.")
        return stack.reshape(len(stack), -1)

    def tracker(self, **changes: Any) -> Any:
        """Return a new tracker with the problem's settings, and these changes to them."""
        settings = self._settings | changes
        if self._x0 is not None or settings.keys() & _GLIDE_SETTINGS:
            settings["x0"] = self._start()
        if "damping" in settings and not (self._family and "damping" in self._family.settings()):
            raise ValueError("damping applies only to the pseudo-inverse.")
        if self._family:
            return tracking.tracker_named(self._family.name)(**settings)
        guess = None if "x0" in settings else self._start()
        return tracking.EquationTracker(self._own_residual, guess=guess, **settings)

    def resume(self, path: str | os.PathLike[str]) -> Any:
        """Return the tracker that was saved at `path`, if it solves this kind of equation."""
        return io.load(path, expected=self.savable_tracker())

    def savable_tracker(self) -> type:
        """Return the class of the problem's tracker; raise ValueError if it cannot be saved."""
        if not self._family:
            raise ValueError("The tracker of a residual of your own cannot be saved or resumed.")
        return tracking.tracker_named(self._family.name)

    def track(self, tracker: Any = None, progress: Progress | None = None) -> Track:
        """Run a tracker, by default the problem's own, over the samples that it has not yet passed.

        The coefficients are evaluated a chunk at a time. `progress` is told the share done.
        """
        tracker, stop = tracker or self.tracker(), len(self.times)
        start = 0 if tracker.time is None else int(self.times.searchsorted(tracker.time, "right"))
        if start == stop:
            raise ValueError(f"The tracker is at t = {tracker.time:.15g}, and no sample is later.")
        self._check_memory(stop - start)
        # A resumed glide began before these samples.
        spent = 0.0 if tracker.start_time is None else self.times[start] - tracker.start_time

        length = max(1, _CHUNK_ENTRIES // sum(map(np.size, self._first.values())))
        warm = min(start + _WARM_UP, stop)
        cuts = sorted({*range(start, stop, min(length, 2**14)), warm, stop})
        solutions, reports, seconds = [], [], 0.0
        for first, last in itertools.pairwise(cuts):
            stacks, began = self.stacks(slice(first, last)), time.perf_counter()
            with _counting_from(first):
                solutions.append(tracker.run(self.times[first:last], *stacks))
            seconds += time.perf_counter() - began if first >= warm else 0.0
            reports.append(tracker.report)
            if progress:
                progress((last - start) / (stop - start))
        settling_time = max((tracker.settling_time or 0.0) - spent, 0.0)
        return Track(
            self.times[start:].copy(),
            np.concatenate(solutions).reshape(-1, *self.shape),
            **{key: np.concatenate([getattr(each, key) for each in reports]) for key in _REPORTED},
            constraints={
                key: np.concatenate([getattr(each, key) for each in reports])
                for key in _OF_CONSTRAINTS
                if hasattr(reports[0], key)
            },
            activation=label(tracker.activation) if settling_time else None,
            gain=tracker.gain or 0.0,
            settling_time=settling_time,
            seconds_per_sample=seconds / (stop - warm) if stop > warm else None,
            measure="relative residual" if self._family else "residual",
        )

    def compare(
        self,
        activations: Iterable[ActivationLike] = COMPARED,
        match: str = "gain",
        progress: Progress | None = None,
    ) -> dict[str, Track]:
        """Track from one start with each activation, at equal gain, effort or deadline.

        `match` is as for `neurodyn.zeroing.matched_gain`. `progress` is told the share done.
        """
        laws, tracks = by_label(activations), dict[str, Track]()
        self._check_memory(len(laws) * len(self.times))
        if match != "gain" and "deadline" in self._settings:
            raise ValueError("A deadline decides each gain, so give a gain to match the effort.")

        def report(done: float) -> None:
            if progress:
                progress((len(tracks) + done) / len(laws))

        for name, law in laws.items():
            tracker = self.tracker(activation=law)
            if match != "gain":
                now = [] if self._family else [self.times[0]]
                E0 = tracker.residual_matrix(self._start(), *now, *self._first.values())
                gain = matched_gain(law, match, gain=self._settings.get("gain", 1.0), e0=E0)
                tracker = self.tracker(activation=law, gain=gain)
            tracks[name] = self.track(tracker, report)
        return tracks

    def for_simulation(self) -> "simulation.Problem":
        """Return the equation in the form that `neurodyn.simulation` takes."""
        from neurodyn.tracking import simulation

        def function_of_times(name: str, formula: Expression) -> Callable[[Array], Array]:
            evaluate = self._definitions.evaluate
            return lambda ts: self._shaped(name, *_stacked(evaluate([formula], ts, slice(None))))

        functions = [each and function_of_times(n, each) for n, each in self._coefficients.items()]
        options = {name: value for name, value in self._settings.items() if name == "damping"}
        return simulation.Problem(
            self._family.name if self._family else self._own_residual,
            *(self.stacks() if self._definitions.sampled else functions),
            ts=self.times,
            vectorized=True,
            **(options if self._family else {"guess": self._start()}),
        )

    def glide_settings(self) -> dict[str, Any]:
        """Return the start, law and gain as keywords for `neurodyn.simulation`."""
        glide = {name: value for name, value in self._settings.items() if name in _GLIDE_SETTINGS}
        return {"x0": None if self._x0 is None else self._start(), **glide}

    def _check_memory(self, count: int) -> None:
        check_fits(count * self.bytes_per_sample, f"{count:,} solutions", "Use fewer samples.")

    def _evaluate(self, formulas: Iterable[Expression], rows: slice) -> list[Array]:
        return _stacked(self._definitions.evaluate(formulas, self.times[rows], rows))

    def _residual_coefficients(self) -> list[str]:
        names = self._residual.names if self._residual else []
        if "X" not in names:
            raise ValueError("residual must be a formula in the unknown X, such as 'X @ X - A'.")
        return [name for name in names if name != "X"] or ["t"]

    def _own_residual(self, t: float, X: Array, *coefficients: Array) -> Array:
        return self._residual({"X": X, **dict(zip(self._first, coefficients, strict=True))})  # type: ignore[misc]

    def _read_start(self, name: str) -> Array | None:
        start = self._settings.pop(name, None)
        if isinstance(start, str) and start.lower() == "none":
            self._settings = {k: v for k, v in self._settings.items() if k not in _GLIDE_SETTINGS}
            return None
        if start is None:
            return None
        formula = Expression(start.tolist() if isinstance(start, np.ndarray) else start, name)
        return self._evaluate([formula], slice(1))[0][0]

    def _solution_shape(self) -> tuple[int, ...]:
        if not self._family:
            return self._start().shape
        if self._guess is not None:
            raise ValueError(f"guess is for a residual of your own; {self.formula} needs none.")
        stacks = self._family.as_stacks(self.stacks(slice(1)), self.times[:1])
        return (*self._family.sized([each.shape[1:] for each in stacks]).solution_shape, 1)[:2]

    def _start(self) -> Array:
        start = self._guess if self._x0 is None else self._x0
        if not self._family:
            if start is None:
                raise ValueError(
                    "A residual needs a matrix of X's shape near the root: guess, or x0 to glide."
                )
            E = self._own_residual(self.times[0], start, *self._first.values())
            return start.astype(np.result_type(start, E))
        if start is None and self._family.branch:
            raise ValueError(f"A glide needs x0, since {self.formula} has several roots.")
        start = np.zeros((1, 1)) if start is None else start
        return np.full(self.shape, start) if start.size == 1 else start


def _stacked(values: Iterable[Array]) -> list[Array]:
    return [value if value.ndim == 3 else value[None] for value in values]


def _recorded_vectors(
    family: "tracking.Family", stacks: dict[str, Array], count: int, rows: slice
) -> Iterator[tuple[str, Array]]:
    """Yield these rows of each vector that was stored as a matrix, one line to each time."""
    patterns = family.coefficients
    sizes = {patterns[name][0]: a.shape[1] for name, a in stacks.items() if len(patterns[name]) > 1}
    for name, stack in stacks.items():
        if (length := sizes.get(patterns[name])) is None:
            continue
        if len(stack) == 1 and stack.size != length and count in stack.shape[1:]:
            yield name, (stack[0] if stack.shape[1] == count else stack[0].T)[rows, :, None]
        elif len(stack) > 1 and stack[0].size == 1 and length == count:
            raise ValueError(
                f"{name} could be one vector, or a number for each time. Store it as a column."
            )


def _coefficients(
    family: "tracking.Family", definitions: Definitions, title: str
) -> dict[str, Expression | None]:
    """Return the formula of each coefficient up to the last that is given, or None in its place."""
    # Recorded names often differ in case alone, as in a table headed a_1_1.
    spelling = {name.upper(): name for name in definitions.names}
    found = {
        name: name if name in definitions.names else spelling.get(name.upper())
        for name in family.coefficients
    }
    if missing := [name for name in family.required() if not found[name]]:
        raise ValueError(
            f"The equation {family.formula} needs {missing[0]}, but {title} has only "
            f"{', '.join(definitions.names) or 'settings'}."
        )
    # An optional name that other formulas use is only a step on the way to them, except for a
    # bound, or the matrix that it bounds.
    bounds = family.may_be_infinite
    certain = [*bounds, "A"] if found.get("lower") or found.get("upper") else bounds
    for name in family.optional:
        if name not in certain and (found[name] != name or name in definitions.used):
            found[name] = None
    unused = [n for n in definitions.names if n not in definitions.used | set(found.values())]
    if bounds and unused:  # a misspelt bound would pass unnoticed
        warn_caller(
            f"{title}: {unused[0]} is not used. The bounds are called {', '.join(bounds)}.",
            UserWarning,
        )
    while not found[last := next(reversed(found))]:
        del found[last]
    return {n: Expression(each, each, n in bounds) if each else None for n, each in found.items()}


def _choose_family(equation: object, definitions: Definitions) -> "tracking.Family":
    """Return the family of this name; without one, the only family that the matrices suggest."""
    if equation is not None:
        name = str(equation).lower().replace("_", "-").replace("generalised", "generalized")
        return tracking.family_named(as_choice(name, "equation", tracking.FAMILIES))
    names = definitions.names
    if {"H", "F"} <= {name.upper() for name in names} and not {"f", "F"} & definitions.used:
        return tracking.family_named("qp")
    # A small letter is a coefficient, as in A x = b, unless only the capitals make an equation.
    fitting = _families_with({name.upper() for name in names}) or _families_with(set(names))
    if len(fitting) != 1:
        raise ValueError(
            f"The matrices {', '.join(names) or '(none)'} do not say which equation to solve; "
            f"set equation (--equation) to one of {', '.join(fitting or tracking.FAMILIES)}."
        )
    return tracking.family_named(fitting[0])


def _families_with(names: set[str]) -> list[str]:
    needs = {name: set(tracking.family_named(name).required()) for name in tracking.FAMILIES}
    del needs["qp"]  # H and f are common names for the parts of other formulas
    present = names & set().union(*needs.values())
    return [name for name in needs if needs[name] == present]


@contextlib.contextmanager
def _counting_from(first: int) -> Iterator[None]:
    """Make a chunk's errors count samples from the problem's first."""
    try:
        yield
    except (ValueError, ArithmeticError) as error:
        renumbered = re.sub(r"(?<=\(sample )\d+", lambda k: str(first + int(k[0])), str(error))
        error.args = (renumbered,)
        raise
