"""Keeping a filter on its echo: the bulk delay before the first tap, and drift between clocks."""

import numpy as np
from numpy.fft import irfft, rfft

from neurodyn._checks import Array
from neurodyn._state import Memory

_WHITENING_ORDER = 16
_SIGNIFICANT = 10.0  # in median deviations of the correlation's energy
_ONSET = 0.01  # the echo starts at the first tap with this share of the largest one's power
_CUT_OFF = 10.0  # the last taps must have this much more power than the first, to move later

_LARGEST_DRIFT = 2e-4  # a standard deviation; crystals differ by less
_DRIFT_WANDER = 1e-4  # in one block, as a share of that
_LAG_WANDER = 0.05  # of a measurement's variance: the filter also moves by itself
_LARGEST_WANDER = 1e-6  # or a dull sound would set the lag for the frequencies that it lacks
_LAG_SHARE = 0.1  # of a lag that is found, which may be a change of drift
_TRUST = 0.5  # only half of each frame is new
_CERTAIN = 9.0  # a drift is followed once its square is this many times its variance


def find_delay(inputs: Array, targets: Array, delay: int, n_taps: int, width: int) -> int:
    """Return the delay at which a filter should start, which is `delay` unless that is wrong.

    Both signals have a channel in each row, and end together. They are whitened, and only their
    signs are correlated, so that loud passages and glitches count no more than the rest. A room
    spreads the correlation, so its energy is summed over `width` lags.
    """
    whitener = _whitener(targets)
    xs, ys = (_whitened_signs(each, whitener) for each in (inputs, targets))
    size, n_lags = xs.shape[1], xs.shape[1] - ys.shape[1]
    spectra = rfft(xs[:, ::-1]) * rfft(ys[:, None, ::-1], size).conj()
    energy = (irfft(spectra)[..., :n_lags] ** 2).sum(axis=(0, 1))
    heard = np.flatnonzero(xs.any(axis=0))
    n_lags = min(n_lags, size - heard[0] - ys.shape[1] // 2) if len(heard) else 0
    if n_lags < 8 * width:
        return delay
    # Early in a stream, fewer samples overlap at the longer lags.
    overlap = np.minimum(size - heard[0] - np.arange(n_lags), ys.shape[1])
    sums = np.cumsum(energy[:n_lags] / overlap)
    sums[width:] = sums[width:] - sums[:-width]  # of the lags up to each
    scores = sums - np.median(sums[:: max(width // 4, 1)])
    best, spread = scores.max(), np.median(abs(scores[:: max(width // 4, 1)]))
    covered = scores[delay : delay + n_taps].max(initial=0.0)
    if not best > max(_SIGNIFICANT * spread, 2 * covered):
        return delay
    peak = int(np.argmax(scores > best / 2))
    first = max(peak - n_taps // 2, 0)
    onset = first + int(np.argmax(scores[first:] > max(best / 8, _SIGNIFICANT / 2 * spread)))
    return max(onset - width, 0)


def _whitener(signals: Array) -> Array:
    """Return the prediction error filter of the rows together."""
    centred = signals - signals.mean(axis=1, keepdims=True)
    centred /= np.maximum(abs(centred).max(axis=1, keepdims=True), 1e-300)
    lags, length = np.arange(_WHITENING_ORDER + 1), signals.shape[1]
    moments = np.array([np.sum(centred[:, k:] * centred[:, : length - k]) for k in lags])
    moments[0] += 1e-4 * moments[0] + 1e-300  # bands that hold only noise are not raised fully
    whitener = np.linalg.solve(moments[abs(lags - lags[:, None])], lags == 0)
    return np.convolve(whitener / whitener[0], [1.0, -1.0])  # which removes any offset


def _whitened_signs(signals: Array, whitener: Array) -> Array:
    return np.sign([np.convolve(row, whitener)[: len(row)] for row in signals])


def slide_for(taps: Array, margin: int) -> int:
    """Return how much later a filter should start, if its echo runs off either end."""
    powers = (taps**2).reshape(-1, *taps.shape[-2:])
    powers = (powers / np.maximum(powers.max(axis=2, keepdims=True), 1e-300)).sum(axis=(0, 1))
    onset = int(np.argmax(powers > _ONSET * powers.max()))
    if onset < margin // 4:
        return onset - margin
    is_cut_off = powers[-margin // 2 :].mean() > _CUT_OFF * powers[:margin].mean()
    return onset - margin if onset > len(powers) // 4 and is_cut_off else 0


def delayed(taps: Array, lags: Array) -> Array:
    """Return each output's responses, later by its lag, which need not be whole."""
    size = 2 << taps.shape[-1].bit_length() - 1
    size *= 1 + (size < taps.shape[-1] + 32)
    return irfft(rfft(taps, size) * phase_ramp(lags, size // 2 + 1)[:, None])[..., : taps.shape[-1]]


def phase_ramp(lags: Array, n_bins: int) -> Array:
    """Return the spectra of delays by `lags`, one to a row."""
    return np.exp(-1j * lags[:, None] * np.linspace(0, np.pi, n_bins))


class ClockTracker:
    """A Kalman filter, for each output, on how far the echo lags its forecast, and at what rate.

    A lag leaves the forecast's derivative in the errors, which is how it is measured. Each lag is
    taken to be made up at once: by a shift if the drift is certain, and otherwise by learning.
    """

    def __init__(self, n_outputs: int, block: int) -> None:
        self._block = block
        self._state = np.zeros((4, n_outputs))
        self._state[3] = (_LARGEST_DRIFT * block) ** 2

    @property
    def drift(self) -> Array:
        """The samples by which each echo falls behind in a block, or zero if that is in doubt."""
        rate, _, _, variance = self._state
        return np.where(rate**2 > _CERTAIN * variance, rate, 0.0)

    def lags_to_make_up(self, echo: Array, errors: Array, noise: Array) -> Array:
        """Take the spectra of a block, and return the lags that the filter must now be given."""
        rate, lag_variance, covariance, rate_variance = self._state
        slope = -1j * np.linspace(0, np.pi, echo.shape[1]) * echo
        weighted = slope.conj() / (noise + 1e-290)
        information, evidence = ((weighted * each).sum(axis=1).real for each in (slope, errors))
        lag_variance += _LAG_WANDER / np.maximum(information, _LAG_WANDER / _LARGEST_WANDER)
        # A second voice can mimic a lag for a block, so what is improbable counts for less.
        squared_score = evidence**2 / (information * (1 + information * lag_variance) + 1e-290)
        trust = _TRUST / (1 + squared_score / _CERTAIN)
        information, evidence = trust * information, trust * evidence
        gain = 1 / (1 + information * lag_variance)
        lag = lag_variance * gain * evidence
        rate += covariance * gain * evidence
        rate_variance -= gain * information * covariance**2
        covariance *= gain
        lag_variance *= gain

        lag_variance += 2 * covariance + rate_variance
        covariance += rate_variance
        rate_variance += (_DRIFT_WANDER * _LARGEST_DRIFT * self._block) ** 2 + (
            _LAG_SHARE * lag
        ) ** 2
        return np.where(self.drift != 0, lag + rate, 0.0)

    def memory(self) -> Memory:
        """Return views of the state."""
        names = "drift", "lag_variance", "lag_covariance", "drift_variance"
        return dict(zip(names, self._state, strict=True))
