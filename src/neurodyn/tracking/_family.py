"""What a family of equations tells its tracker, and the places where it may differ."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from neurodyn._checks import Array
from neurodyn.tracking._loop.equation import Equation, Sample


class Family:
    """The part of a `Tracker` that each family overrides."""

    coefficients: ClassVar[tuple[str, ...]]
    """The names of the arguments that `step` and `run` take after the time."""

    # A family gives these, and `_equation`. The right side is the coefficient that enters the
    # residual alone, with the given sign.
    _patterns: ClassVar[dict[str, str]]
    _solution_pattern: ClassVar[str]
    _right_side: ClassVar[int] = -1
    _right_side_sign: ClassVar[float] = -1.0
    _branch: ClassVar[str] = ""  # the name of the root that is wanted, if there are several

    def _equation(self, sizes: dict[str, int], dtype: Any) -> Equation:
        raise NotImplementedError

    def _names(self) -> Sequence[str]:
        return self.coefficients

    def _dtype(self, *typed: Any) -> Any:
        """Return the number type in which the loop must work for these arrays."""
        return common_type(*typed)

    def _enter(self, coefficients: Sample) -> Sample:
        """Return the matrices, or the stacks, that the loop takes for the user's coefficients."""
        return coefficients

    def _leave(self, X: Array, due: Array | None) -> Array:
        """Return the user's solution, or stack of them, for the loop's."""
        return X

    def _shifted(self, times: Any, stacks: Sample, due: Array | None) -> Sample:
        """Return the loop's stacks for the equation whose solutions have the residuals `due`."""
        shifted = list(self._enter(stacks))
        if due is not None:
            side = shifted[self._right_side]
            shifted[self._right_side] = side + due if self._right_side_sign < 0 else side - due
        return tuple(shifted)

    def _measure(self, coefficients: Sample) -> Array:
        """Return the matrix, or the stack, whose norm residuals are measured against."""
        return self._enter(coefficients)[self._right_side]

    def _crossing(self, log: Array, k: int) -> str:
        return (
            f"The equation passed through a singularity just before t = {log['time'][k]:g}. Each X "
            "solves its sample, but X is not continuous there."
        )


def common_type(*typed: Any) -> Any:
    """Return complex128 if any of these has a complex dtype, and otherwise float64."""
    return np.complex128 if any(each.dtype.kind == "c" for each in typed) else np.float64
