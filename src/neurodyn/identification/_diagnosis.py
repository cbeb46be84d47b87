"""Telling a drifting disturbance from a slow nonlinearity."""

from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.drift import DriftFilter, estimate_drift
from neurodyn.identification._data.splits import Fold
from neurodyn.identification._search.trainer import Candidate

# Of the linear model's error: what a filter may leave of one that drifts, and what a network must
# leave of the filtered one to have found a cause.
_DRIFTING = 0.9
_EXPLAINED = 0.7


def unexplained_drift(
    linear: Sequence[Candidate], networks: Sequence[Candidate], folds: Sequence[Fold]
) -> Array | None:
    """Return the drift of each output, or None if there is little or a network accounts for it.

    A network that has found the cause of slow errors also makes the quick ones smaller. One that
    only mimics them does not. The first of the `linear` models is the baseline.
    """
    pieces = [np.isnan(each.y) for fold in folds for each in fold.held_back]
    missing, bounds = np.vstack(pieces), np.cumsum([0, *map(len, pieces)])

    def errors(candidate: Candidate) -> Array:
        laid_out = np.zeros(missing.shape)
        laid_out[~missing] = candidate.errors
        return laid_out

    drift, remaining = estimate_drift(errors(linear[0]), missing, bounds)
    quick = DriftFilter(drift, missing, bounds).apply

    def least(candidates: Sequence[Candidate]) -> float:
        return min((float(np.linalg.norm(quick(errors(e)))) for e in candidates), default=np.inf)

    is_explained = least(networks) < _EXPLAINED * least(linear)
    return None if is_explained or remaining.min() > _DRIFTING else drift
