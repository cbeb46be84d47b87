"""What a family of equations tells its tracker, and what the tracker reports of each sample."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, check_finite
from neurodyn.errors import SingularEquationError
from neurodyn.tracking import _samples as samples
from neurodyn.tracking._loop.equation import Equation, Sample, residual_of, solves_quickly
from neurodyn.tracking._samples import Coefficient, Shape, matrix_shape


@dataclass(frozen=True)
class Report:
    """One entry for each sample of a tracker's last `step` or `run`.

    Attributes
    ----------
    time : ndarray
    residual : ndarray
        The measured Frobenius norm of the residual of the X that was returned, divided by that of
        the right side (unless that is zero).
    corrections : ndarray of int
        Values of X that were tried, so 1 means that the prediction was right as it stood. A direct
        solve counts 0.
    refactorized : ndarray of bool
        Whether the equation was factorised afresh.
    direct : ndarray of bool
        Whether the sample was solved directly.
    crossed : ndarray of bool
        Whether the equation passed through a singularity since the sample before.
    """

    time: Array
    residual: Array
    corrections: Array
    refactorized: Array
    direct: Array
    crossed: Array


@dataclass(frozen=True)
class RankReport(Report):
    """A `Report` that also gives the numerical `rank` of the matrix at each sample."""

    rank: Array


class Family:
    """One kind of equation. A subclass gives the first four attributes, and `equation`.

    An object does not change: `sized` returns a copy that knows the shapes of one problem.

    Attributes
    ----------
    name, formula, full_formula : str
        Its key in the registry, and the equation as `neurodyn track` prints it: without the
        `optional` coefficients, and with them.
    coefficients : dict
        The arguments after the time, each with the pattern of its shape; see `_samples`. Those that
        bear on the linearisation come first.
    solution : str
        The pattern of X.
    may_be_empty : str
        The letters of the sizes that can be 0.
    may_be_infinite : tuple of str
        The coefficients, such as bounds, that can have infinite entries.
    optional : tuple of str
        The last coefficients, if `as_sample` and `as_stacks` can do without them.
    hermitian : tuple of str
        The coefficients that must be Hermitian, and "X" if it is.
    right_side, right_side_sign : int, float
        The place and the sign of the coefficient that enters the residual alone.
    branch : str
        The name of the root that is wanted, if there are several.
    reports_solutions : bool
        Whether `report` needs the loop's solutions, as for multipliers that lie below X.
    forms_fleets : bool
        Whether a `Fleet` can track it.
    terms : tuple
        If it is linear, the weight and the names of the left and the right factor of each term in
        X. "" is the identity, and "A'" the adjoint of A. The right side is the last coefficient.
    """

    name: ClassVar[str]
    formula: ClassVar[str]
    full_formula: ClassVar[str]
    coefficients: ClassVar[dict[str, str]]
    solution: ClassVar[str]
    may_be_empty: ClassVar[str] = ""
    may_be_infinite: ClassVar[tuple[str, ...]] = ()
    optional: ClassVar[tuple[str, ...]] = ()
    hermitian: ClassVar[tuple[str, ...]] = ()
    right_side: ClassVar[int] = -1
    right_side_sign: ClassVar[float] = -1.0
    branch: ClassVar[str] = ""
    reports_solutions: ClassVar[bool] = False
    forms_fleets: ClassVar[bool] = False
    terms: ClassVar[tuple[tuple[float, str, str], ...]] = ()

    shapes: list[Shape]
    sizes: dict[str, int]
    solution_shape: Shape
    has_vectors: bool

    def equation(self, dtype: Any) -> Equation:
        """Return the kernels and the direct solver, for these `sizes`."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """Return the arguments that the tracker's constructor takes for this family."""
        return {}

    # The user's arguments.

    def required(self) -> tuple[str, ...]:
        """Return the names of the coefficients that must be given."""
        return tuple(name for name in self.coefficients if name not in self.optional)

    def names(self) -> Sequence[str]:
        """Return what messages call the coefficients."""
        return tuple(self.coefficients)

    def as_sample(self, values: Sequence[ArrayLike]) -> Sample:
        """Return the coefficients of one sample as arrays."""
        pairs = zip(values, self.coefficients.items(), strict=True)
        return tuple(samples.as_one(samples.as_array(a, n), n, form) for a, (n, form) in pairs)

    def as_stacks(self, values: Sequence[Coefficient], times: Array) -> Sample:
        """Return the coefficients at these times, each stacked on axis 0, or once if constant."""
        return tuple(
            samples.as_stack(samples.sampled(value, name, times), name, pattern, len(times))
            for value, (name, pattern) in zip(values, self.coefficients.items(), strict=True)
        )

    def converted(self, values: Sequence[Any], dtype: Any) -> Sample | None:
        """Return arrays of the known shapes in this type and in C order, or None for any others."""
        sample = []
        for a, shape in zip(values, self.shapes):  # noqa: B905  (strict costs a tenth of a step)
            if type(a) is not np.ndarray or a.shape != shape:
                return None
            try:
                sample.append(a.astype(dtype, "C", "safe", False, not a.flags.aligned))
            except TypeError:
                return None
        return tuple(sample)

    def note_types(self, values: Sequence[Any]) -> None:
        """Note the types that the next coefficients came in, if the solution depends on them."""

    def check_entries(self, sample: Sample) -> None:
        """Raise ValueError for an entry that is NaN, or infinite where it may not be."""
        for name, array in zip(self.names(), sample, strict=True):
            if name not in self.may_be_infinite:
                check_finite(array, name)
            elif np.isnan(array).any():
                raise ValueError(f"{name} holds NaN; its entries must be numbers or infinite.")

    def as_solution(self, X: Array, name: str) -> Array:
        """Return a value of X as a matrix."""
        shape = self.solution_shape
        if matrix_shape(X.shape) != matrix_shape(shape):
            raise ValueError(f"{name} has shape {X.shape}, but the solution has shape {shape}.")
        return X.reshape(matrix_shape(shape))

    # The size of a problem.

    def sized(self, shapes: Sequence[Shape]) -> Self:
        """Return the family for coefficients of these shapes, if they fit each other."""
        made = copy.copy(self)
        made.shapes = [tuple(shape) for shape in shapes]
        made.sizes = samples.match_sizes(self.coefficients, made.shapes, self.may_be_empty)
        made.solution_shape = tuple(made.sizes[n] for n in self.solution if n in made.sizes)
        made.has_vectors = any(len(shape) == 1 for shape in shapes)
        return made

    def dimensions(self) -> dict[str, Any]:
        """Return the arguments for which `sized` gives this family again."""
        return {"shapes": self.shapes}

    def fitted(self, stacks: Sample, is_first: bool) -> Self:
        """Return the family for these stacks. Later ones must be like the first."""
        shapes = [stack.shape[1:] for stack in stacks]
        if not is_first:
            if shapes == self.shapes:
                return self
            # A coefficient may change between a vector and a column.
            self.check_shapes(*(list(map(matrix_shape, each)) for each in (shapes, self.shapes)))
        return self.sized(shapes)

    def check_shapes(self, shapes: Sequence[Shape], earlier: Sequence[Shape]) -> None:
        """Raise ValueError if a coefficient has changed its shape."""
        for name, shape, known in zip(self.names(), shapes, earlier, strict=True):
            if shape != known:
                raise ValueError(
                    f"{name} has shape {shape} now, but {known} in earlier samples. "
                    "Call reset() to start on another problem."
                )

    # Between the user's arrays and the loop's, which are all matrices. Each of these methods takes
    # one sample or stacks alike.

    def dtype(self, *typed: Any) -> Any:
        """Return the number type in which the loop must work for these arrays."""
        return common_type(*typed)

    def enter(self, coefficients: Sample) -> Sample:
        """Return the loop's coefficients for the user's."""
        if not self.has_vectors:
            return coefficients
        pairs = zip(coefficients, self.shapes, strict=True)
        return tuple([a if len(shape) == 2 else a[..., None] for a, shape in pairs])

    def leave(self, X: Array, due: Array | None) -> Array:
        """Return the user's solution for the loop's. `due` is as for `shifted`."""
        return X if len(self.solution_shape) == 2 else X[..., 0]

    def shifted(self, times: Any, coefficients: Sample, due: Array | None) -> Sample:
        """Return the loop's coefficients for the X that has the residual `due`, and not zero."""
        if due is None:
            return self.enter(coefficients)
        shifted = list(self.enter(coefficients))
        side = shifted[self.right_side]
        shifted[self.right_side] = side + due if self.right_side_sign < 0 else side - due
        return tuple(shifted)

    def scale(self, coefficients: Sample) -> Array:
        """Return the matrix against whose norm a residual is measured."""
        return self.enter(coefficients)[self.right_side]

    # Residuals, and what the user is told.

    @property
    def residual_shape(self) -> Shape:
        """The shape of `start_residual`."""
        return matrix_shape(self.solution_shape)

    def residual(self, X: Array, sample: Sample) -> Array:
        """Return the residual that the zeroing law shrinks, for any X."""
        dtype, X = common_type(X, *sample), self.as_solution(X, "X")
        if (equation := self.equation(dtype)).shape != X.shape:
            raise NotImplementedError("A family whose unknown is not X must give its own residual.")
        X, *matrices = (np.ascontiguousarray(a, dtype) for a in (X, *self.enter(sample)))
        return self.leave(residual_of(equation.kernels, tuple(matrices), X), None)

    def start_residual(self, time: float, x0: Array, sample: Sample) -> Array:
        """Return the residual from which a transient starts, if `x0` leads to the wanted root."""
        x0, dtype = self.as_solution(x0, "x0"), common_type(x0, *sample)
        if self.branch and (linearize := self.equation(dtype).linearize):
            start = (np.ascontiguousarray(a, dtype) for a in (x0, *self.enter(sample)))
            if linearize(*start) is None:
                raise ValueError(
                    f"x0 is not {self.branch} at t = {time:.15g}, so the zeroing law would lead "
                    "from it to another root."
                )
        return self.residual(x0, sample).reshape(self.residual_shape)

    def is_solvable(self, time: float, sample: Sample, dues: Array) -> bool:
        """Say whether the wanted root exists for one sample, at each of these residuals."""
        dtype = common_type(dues, *sample)
        equation = self.equation(dtype)
        X = np.empty((1, *equation.shape), dtype)
        try:
            for due in dues:
                shifted = tuple(
                    np.ascontiguousarray(a, dtype) for a in self.shifted(time, sample, due)
                )
                if not solves_quickly(equation, shifted, X[0]):
                    equation.solve(*(a[None] for a in shifted), X)
        except SingularEquationError:
            return False
        return True

    def report(self, log: Array, solutions: Array) -> Report:
        """Return the report on the samples of `log`. A family adds its further results here."""
        return Report(*(log[field.name].copy() for field in dataclasses.fields(Report)))

    def crossing(self, time: float, determinant_sign: int) -> str | None:
        """Return the warning for a sample that follows a singularity, if one is due."""
        return (
            f"The equation passed through a singularity just before t = {time:.15g}. Each X solves "
            "its sample, but X is not continuous there."
        )


def common_type(*typed: Any) -> Any:
    """Return complex128 if any of these has a complex dtype, and otherwise float64."""
    return np.complex128 if any(each.dtype.kind == "c" for each in typed) else np.float64
