"""The error for a sample that the loop would not take."""

import math
from collections.abc import Mapping

from neurodyn._checks import Array, check_finite
from neurodyn.errors import SingularEquationError


def refusal(
    cause: Exception | None,
    time: float,
    index: int | None,
    sample: Mapping[str, Array],
    last_time: float | None,
) -> Exception:
    """Return an error that names the sample and its fault; `cause` is the direct solver's error.

    The loop only notices that something is wrong, so that good samples pay for no diagnosis.
    """
    where = f"At t = {time:.10g}" + ("" if index is None else f" (sample {index})")
    if isinstance(cause, SingularEquationError):
        return SingularEquationError(f"{where}: {cause}", time)
    if cause is not None:
        kind = OverflowError if isinstance(cause, OverflowError) else ValueError
        return kind(f"{where}: {cause}")
    name = "t" if index is None else f"ts[{index}]"
    if not math.isfinite(time):
        return ValueError(f"{name} must be finite, but it is {time}.")
    try:
        for coefficient, matrix in sample.items():
            check_finite(matrix, coefficient)
    except ValueError as error:
        return ValueError(f"{where}: {error}")
    return ValueError(
        f"Time must increase, but {name} = {time} follows {last_time}. Call reset() to start again."
    )
