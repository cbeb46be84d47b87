"""Filters of thousands of taps, learnt a block at a time in the frequency domain."""

from typing import Any

import numpy as np
from numpy.fft import irfft, rfft
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count
from neurodyn._labels import labelled_like
from neurodyn._memory import check_fits
from neurodyn.online._samples import as_paired_rows, as_row, check_values
from neurodyn.online.memory import Memory, copy_memory, load_memory

_PARTITIONS, _SHORTEST_BLOCK = 8, 64
_PRIOR_DECAY = 1e-3  # of a response's expected power, from its first tap to its last
_PRIOR_GAIN = 3.0  # its expected total, over the ratio of target power to input power
_DRIFT = 1e-6  # process noise for each sample, as a share of the response's own power
_PRIOR_DRIFT = 1e-3  # the share of the prior that drifts too, so that new echoes can appear
_ERROR_MEMORY = 0.7
# Overlapping frames repeat their information, and the error holds echo as well as noise.
_NEW_INFORMATION, _NOISE_SHARE = 0.25, 0.5
_TINY = 1e-290


class EchoCanceller:
    """A long FIR filter for echo and noise cancellation, with nothing to tune.

    It is a partitioned frequency-domain Kalman filter, in which each frequency has its own step
    size. That shrinks by itself while the target holds something else, such as a second voice,
    where NLMS would lose its way. Outputs have no delay and never depend on their own targets.
    A sample costs O(log taps) in long runs, but every call costs a few transforms.

    Parameters
    ----------
    n_taps, n_inputs, n_outputs : int
        As for `neurodyn.models.FIR`.

    Examples
    --------
    >>> far_end = np.random.default_rng(0).standard_normal(20_000)
    >>> microphone = 0.5 * np.r_[np.zeros(300), far_end[:-300]]
    >>> canceller = EchoCanceller(1024)
    >>> cleaned = microphone - canceller.run(far_end, microphone)
    >>> print(canceller.weights[300].round(3))
    0.5
    """

    def __init__(self, n_taps: int, *, n_inputs: int = 1, n_outputs: int = 1) -> None:
        self.n_taps = as_count(n_taps, "n_taps")
        self.n_inputs = as_count(n_inputs, "n_inputs")
        self.n_outputs = as_count(n_outputs, "n_outputs")
        size = 400.0 * n_taps * n_inputs * n_outputs
        check_fits(size, f"A filter of {n_taps:,} taps", "Use fewer taps or channels.")
        self._block = 1 << (max(self.n_taps // _PARTITIONS, _SHORTEST_BLOCK).bit_length() - 1)
        starts = np.arange(0, n_taps, self._block)[:, None]
        self._is_tap = np.arange(2 * self._block) < np.minimum(n_taps - starts, self._block)
        profile = _PRIOR_DECAY ** (starts / n_taps)
        self._prior = profile / profile.sum()
        self.reset()

    def reset(self) -> None:
        """Return to the state at construction."""
        inputs, outputs, block = self.n_inputs, self.n_outputs, self._block
        shape = outputs, inputs, len(self._prior), block + 1
        self._count = np.zeros((), np.int64)
        self._frame = np.zeros((inputs, 2 * block))  # the last block, and the one being filled
        self._targets = np.zeros((outputs, block))
        self._spectra = np.zeros(shape[1:], complex)  # of the frames, newest first
        self._response = np.zeros(shape, complex)
        self._variance = np.broadcast_to(self._prior, shape).copy()  # over the expected gain
        self._noise = np.zeros((outputs, block + 1))
        self._input_energy, self._target_energy = np.zeros((inputs, 1, 1)), np.zeros(outputs)
        self._recent = np.zeros((2, outputs))  # the power of the targets, and of the errors
        self._trusted = np.zeros(outputs, bool)

    @property
    def n_samples(self) -> int:
        """How many samples have been taken."""
        return int(self._count)

    @property
    def weights(self) -> Array:
        """The impulse responses behind the outputs, in the order of `neurodyn.models.FIR`."""
        taps = irfft(self._response)[..., self._is_tap]
        return (self._trusted[:, None, None] * taps).ravel()

    def step(self, x: ArrayLike, y: ArrayLike) -> Any:
        """Do `run` for one sample."""
        row = as_row(x, "x", self.n_inputs, real=True)
        outputs = self.run(row, as_row(y, "y", self.n_outputs, real=True))[0]
        return outputs if self.n_outputs > 1 else outputs.item()

    def run(self, xs: ArrayLike, ys: ArrayLike) -> Any:
        """Return the part of `ys` that is predicted from `xs`. A NaN target is a missing sample."""
        rows, targets = as_paired_rows(xs, ys, self.n_inputs, self.n_outputs, real=True)
        check_values(xs, "xs")
        check_values(ys, "ys", allow_nan=True)
        outputs, done, block = np.empty_like(targets), 0, self._block
        before = copy_memory(self._memory())
        try:
            while done < len(rows):
                first = self.n_samples % block
                count = min(block - first, len(rows) - done)
                given, place = slice(done, done + count), slice(first, first + count)
                self._frame[:, block:][:, place] = rows[given].T
                self._targets[:, place] = targets[given].T
                # The rest of the block is still zero, which cannot matter to a causal filter.
                self._spectra[:, 0] = rfft(self._frame)
                echo = irfft((self._response * self._spectra).sum(axis=(1, 2)))[:, block:]
                outputs[given] = self._trusted * echo[:, place].T
                self._count += count
                done += count
                if place.stop == block:
                    self._learn(echo)
                    self._spectra[:, 1:] = self._spectra[:, :-1]
                    self._frame[:, :block], self._frame[:, block:] = self._frame[:, block:], 0.0
        except BaseException:  # an interrupt
            load_memory(self._memory(), before)
            raise
        return labelled_like(outputs.reshape(np.shape(ys)), ys)

    def _learn(self, echo: Array) -> None:
        known = ~np.isnan(self._targets)
        targets = np.where(known, self._targets, 0.0)
        errors = known * (targets - echo)
        failed = self._judge((targets**2).sum(axis=1), (errors**2).sum(axis=1))
        errors[failed] = targets[failed]
        spectrum = rfft(np.concatenate([np.zeros_like(errors), errors], axis=1))
        self._noise += (1 - _ERROR_MEMORY) * (_power(spectrum) - self._noise)

        # Measuring each input and output against its own energy makes the units irrelevant.
        self._input_energy[:, 0, 0] += (self._frame[:, self._block :] ** 2).sum(axis=1)
        self._target_energy += (targets**2).sum(axis=1)
        x_unit = np.where(self._input_energy > _TINY, self._input_energy, np.inf)
        y_unit = _PRIOR_GAIN * self._target_energy[:, None] + _TINY
        excitation = self._variance * (_power(self._spectra) / x_unit)
        total = excitation.sum(axis=(1, 2)) + _NOISE_SHARE * self._noise / y_unit
        total = np.maximum(total, 1e-30)[:, None, None]
        change = self._variance / total * (self._spectra.conj() / x_unit) * spectrum[:, None, None]
        self._response += rfft(irfft(change) * self._is_tap)

        share_known = known.mean(axis=1)[:, None, None, None]
        self._variance *= 1 - _NEW_INFORMATION * share_known * excitation / total
        size = _power(self._response) * self._input_energy / y_unit[:, None, None]
        self._variance += _DRIFT * self._block * (size + _PRIOR_DRIFT * self._prior)
        np.minimum(self._variance, self._prior + size, out=self._variance)

    def _judge(self, target_power: Array, error_power: Array) -> Array:
        """Use a filter only once it has helped, and drop one that does harm; return those dropped.

        Before the input starts in earnest, a filter can only fit noise, with huge weights.
        """
        self._recent *= _ERROR_MEMORY
        self._recent += [target_power, error_power]
        targets, errors = self._recent
        failed = errors > np.where(self._trusted, 1.5, 4.0) * targets
        self._trusted[:] = ~failed & (self._trusted | (errors < (1 - 10 / self._block) * targets))
        if failed.any():
            self._response[failed], self._variance[failed] = 0.0, self._prior
            errors[failed] = targets[failed]
        return failed

    def _memory(self) -> Memory:
        names = "count frame targets spectra response variance noise input_energy target_energy"
        return {name: getattr(self, f"_{name}") for name in [*names.split(), "recent", "trusted"]}

    def __getstate__(self) -> dict[str, Any]:
        sizes = {"n_taps": self.n_taps, "n_inputs": self.n_inputs, "n_outputs": self.n_outputs}
        return {"sizes": sizes, "memory": copy_memory(self._memory())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        EchoCanceller.__init__(self, **state["sizes"])
        load_memory(self._memory(), state["memory"])

    def __repr__(self) -> str:
        return f"<EchoCanceller of {self.n_taps} taps, after {self.n_samples} samples>"


def _power(spectrum: Array) -> Array:
    return spectrum.real**2 + spectrum.imag**2
