"""The exceptions and warnings that neurodyn adds to Python's own."""

import sys
import warnings

from numpy.linalg import LinAlgError

FLAGGED_ERROR = 1e-6
"""The relative error from which a solver gives an `AccuracyWarning`."""


class SingularEquationError(LinAlgError):
    """The equation has no unique solution, to working precision.

    Attributes
    ----------
    time : float or None
        The time of the singular sample, when a moving equation was being tracked.
    index : int
        The position of the singular equation; present only when a stack was being solved.
    """

    def __init__(self, message: str, time: float | None = None) -> None:
        super().__init__(message)
        self.time = time


class UnsolvableError(ValueError):
    """A quadratic program has no minimum that can be found. Its subclasses say why.

    Attributes
    ----------
    time : float or None
        The time of the sample.
    """

    def __init__(self, message: str, time: float | None = None) -> None:
        super().__init__(message)
        self.time = time


class InfeasibleError(UnsolvableError):
    """No point meets all the constraints."""


class UnboundedError(UnsolvableError):
    """The cost falls without end inside the constraints."""


class NonConvexError(UnsolvableError):
    """The cost curves downwards in some direction."""


class DivergenceError(ArithmeticError):
    """A learner or a simulation is growing without bound.

    Attributes
    ----------
    step : int or None
        The index of the sample at which the growth was detected.
    """

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step


class AccuracyWarning(UserWarning):
    """A result was returned, but the problem itself limits how far it can be trusted."""


class SingularityWarning(AccuracyWarning):
    """A moving equation passed through a singularity between two samples."""


def warn_caller(message: str, category: type[Warning] = AccuracyWarning) -> None:
    """Warn at the first frame outside the package, however deep the call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("neurodyn."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
