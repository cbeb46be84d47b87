"""New factors are computed in stages, so that a smooth run can spread them over its samples.

Stage 0 differentiates the equation. The later ones belong to `inverse_dense` or `inverse_modal`,
which are compiled once for all families. Only the last touches the factors that are in use. A stage
that fails makes the cancellation infinite.
"""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import norm
from neurodyn._native.calls import call_bound
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel
from neurodyn.tracking._loop.corrector import UNUSABLE
from neurodyn.tracking._loop.equation import Sample, differentiate


def renew(wrapped: Any, sample: Sample, X: Array) -> None:
    """Do the stages that `Loop.exchange` names. The last may leave the corrector `UNUSABLE`."""
    _renew(wrapped, sample, X)


@kernel
def _renew(wrapped: Any, sample: Sample, X: Array) -> None:
    loop = contents(wrapped)
    exchange, form = loop.exchange[0], loop.corrector.form[0]
    for stage in range(exchange["first_stage"], exchange["end_stage"]):
        if stage == 0:
            form["cancellation"] = np.inf
            if norm(X) < np.inf:
                found = differentiate(loop.kernels, sample, X, loop.derivative, loop.new_weights)
                form["cancellation"] = found
        elif form["cancellation"] < np.inf:
            call_bound(exchange["factorize"], np.int64(stage))
        elif stage == exchange["n_stages"] - 1:
            form["kind"] = UNUSABLE
