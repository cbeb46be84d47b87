"""How much of a model's errors is a random walk, and what that makes of a run on a new record.

One record is a poor sample of a drift, and the fit has taken up some of it, but its many steps
tell how fast it wanders. So the errors are taken as white noise, plus a disturbance that fades,
plus a random walk. A cosine transform makes all three nearly diagonal, which leaves the likelihood
cheap enough to weigh every mixture on a grid. Its maximum alone would too often deny the walk.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn._checks import Array

_BANDS = 30
_MOST_DIRECTIONS = 12
_SLOWEST_FADING = 25.0  # time constants in a record; anything slower is taken for a walk


class Drift(NamedTuple):
    """The chance that the walk outweighs the rest in a run, and the square of a run's RMSE."""

    probability: float = 0.0
    mean_square: float = 0.0


def weigh_drift(errors: Array, effects: Array, bounds: Array, *, is_smooth: bool = False) -> Drift:
    """Return what these errors say, of records that are joined at the samples `bounds`.

    Each column of `effects` is a change that the fit was free to make to the errors. Those, and
    each record's offset, are integrated out (REML). If the walk `is_smooth`, its steps may be
    correlated, as those of a level under a wandering load are.
    """
    length = int(np.diff(bounds).max())
    grams, counts, squares = _by_band(np.column_stack([effects, errors]), bounds)
    strengths, axes = np.linalg.eigh(grams[:, :-1, :-1].sum(axis=0))
    kept = np.flatnonzero(strengths > 1e-9 * strengths.max(initial=0.0))[-_MOST_DIRECTIONS:]
    freedom = counts.sum() - len(kept)
    if freedom < _BANDS or not grams[:, -1, -1].any():
        return Drift()
    basis = scipy.linalg.block_diag(axes[:, kept] / np.sqrt(strengths[kept]), 1.0)
    rate, size, step, memory = (
        each.reshape(-1, 1)
        for each in np.meshgrid(
            np.geomspace(min(_SLOWEST_FADING / length, 1.0), 1.0, 6),
            np.geomspace(0.1, 1e4, 11),
            np.geomspace(length**-2.0, 100.0, round(3 * math.log(10 * length))),
            # The steps' memory. A longer one looks like a ramp, which the fit takes up.
            np.geomspace(0.01, length / 8, 8) if is_smooth else 0.01,
        )
    )
    steady = 1 + size / (1 + squares / rate**2)
    step = step * (1 + memory)
    spectra = steady + step / squares / (1 + squares * memory**2)
    weighted = np.tensordot(1 / spectra, basis.T @ grams @ basis, 1)
    volumes = np.linalg.slogdet(weighted[:, :-1, :-1])[1]
    log_scales = np.linalg.slogdet(weighted)[1] - volumes - math.log(freedom)
    deviances = freedom * log_scales + np.log(spectra) @ counts + volumes
    weights = scipy.special.softmax(-deviances / 2)
    # The mean over the run of the variance of an integrated Ornstein-Uhlenbeck process.
    walk = (step * (length / 2 - memory - np.expm1(-length / memory) * memory**2 / length))[:, 0]
    rest = steady @ counts / counts.sum()
    errors = np.sqrt(np.exp(log_scales) * (walk + rest))
    return Drift(float(weights @ (walk > rest)), float(weights @ errors) ** 2)


def _by_band(table: Array, bounds: Array) -> tuple[Array, Array, Array]:
    """Return each band's products of the columns, its size, and its mean squared frequency."""
    edges = np.geomspace(0.99 / np.diff(bounds).max(), 1.0, _BANDS + 1)
    grams, (counts, squares) = np.zeros((_BANDS, *[len(table.T)] * 2)), np.zeros((2, _BANDS))
    for rows in (each for each in np.split(table, bounds[1:-1]) if len(each)):
        cosines = scipy.fft.dct(rows, norm="ortho", axis=0, overwrite_x=True)
        frequencies = np.arange(len(rows)) / len(rows)
        for band, ends in enumerate(itertools.pairwise(np.searchsorted(frequencies, edges))):
            part = cosines[slice(*ends)]
            grams[band] += part.T @ part
            counts[band] += len(part)
            squares[band] += np.square(2 * np.sin(np.pi / 2 * frequencies[slice(*ends)])).sum()
    used = counts > 0
    return grams[used], counts[used], squares[used] / counts[used]
