"""The echo canceller: thousands of taps, learnt a block at a time in the frequency domain."""

from typing import Any, NamedTuple

import numpy as np
from numpy.fft import irfft, rfft
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count
from neurodyn._memory import check_fits
from neurodyn._native.vectors import dot
from neurodyn._signals.labels import labelled_like
from neurodyn._signals.shapes import as_row
from neurodyn._state import Memory, Stateful, atomic, copy_memory, exclusive, load_memory
from neurodyn.online._drivers import (
    SAMPLES,
    Entry,
    LoopState,
    learn_rows,
    new_control,
    predict_rows,
)
from neurodyn.online._engine import BAD_INPUT, DONE, predict
from neurodyn.online._samples import LARGEST_SAMPLE, as_paired_rows, as_result, check_values

# These settings come from synthetic rooms, voices and noises alone. They count in blocks, so that
# a filter behaves alike at any sampling rate.
_PARTITIONS = 4  # at least; long blocks resolve a voice's harmonics, and add no delay
_SHORTEST_BLOCK = 128
_PRIOR_DECAY = 1e-2  # of expected power along the taps; a steeper fall would miss late echoes
_NEW_INFORMATION = 0.5  # only half of each frame is new
_ERROR_MEMORY = 0.7  # about a syllable, for half a second of taps
# Frequencies and partitions are taken to be independent, so an update leaves much of what a block
# can teach. Old blocks are therefore learnt again; twice as many reuses would gain under 1 dB.
_REUSES, _REUSE_SPAN = 4, 8  # for each new block, from this many filter lengths
_REUSE_CAUTION = 3.0  # a reused block's errors have been fitted, and understate its noise
# Process noise. A weight that keeps moving one way is uncertain, which finds late echoes; a little
# more, from the response and from the prior, keeps a settled filter from freezing.
_MOVEMENT_MEMORY, _DRIFT, _PRIOR_DRIFT = 0.9, 3e-5, 3e-7
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over any span
_TINY = 1e-290

# Errors over targets, in power. No filter gives 1, and the filter of another room gives 2.
_SETTLED, _HARMFUL, _HOPELESS = 0.1, 2**0.5, 4.0
_POWER_MEMORY = 0.5
_CHANCE_GAIN = 10.0  # over a block's length, the most that a useless filter gains at three sigma
# A second voice is unrelated to the predicted echo, but a changed room leaves some of that in the
# errors, block after block. So the mean of their correlation is set against its mean square.
_EVIDENCE_MEMORY, _CONSISTENT = 0.8, 0.6
_OVERSHOOT, _UNDERSHOOT = 0.05, 0.5  # a filter that is still learning falls short anyway


class EchoCanceller(Stateful):
    """A long FIR filter for echo and noise cancellation, with nothing to tune.

    It is a partitioned frequency-domain Kalman filter, in which each frequency has its own step
    size. That shrinks by itself while the target holds something else, such as a second voice,
    where NLMS would lose its way. Recent blocks are reused to converge sooner. Outputs have no
    delay and never depend on their own targets. A sample costs O(log taps) in long runs, and
    every run costs a few transforms. `step` needs none, except that the last of each block does
    all of that block's learning.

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
        size = 1000.0 * n_taps * n_inputs * n_outputs
        check_fits(size, f"A filter of {n_taps:,} taps", "Use fewer taps or channels.")
        self._block = 1 << (max(self.n_taps // _PARTITIONS, _SHORTEST_BLOCK).bit_length() - 1)
        starts = np.arange(0, n_taps, self._block)[:, None]
        self._is_tap = np.arange(2 * self._block) < np.minimum(n_taps - starts, self._block)
        self._lags = np.arange(len(starts))
        profile = _PRIOR_DECAY ** (starts / n_taps)
        self._prior = profile / profile.sum()
        self._start()

    @atomic
    def reset(self) -> None:
        """Return to the state at construction."""
        self._start()

    def _start(self) -> None:
        inputs, outputs, block = self.n_inputs, self.n_outputs, self._block
        shape = outputs, inputs, len(self._prior), block + 1
        span = _REUSE_SPAN * len(self._prior)
        control = new_control(adapting=False)
        self._count = control[SAMPLES, ...]
        self._frame = np.zeros((inputs, 2 * block))  # the last block, and the one being filled
        # Four rings, with a block in each slot.
        self._spectra = np.zeros((inputs, span + len(self._prior), block + 1), complex)
        self._drives = np.zeros(self._spectra.shape)  # the leaked powers of those spectra
        self._targets = np.zeros((span, outputs, block))
        self._noises = np.zeros((span, outputs, block + 1))
        self._response = np.zeros(shape, complex)
        self._movement = np.zeros(shape, complex)
        self._variance = np.broadcast_to(self._prior, shape).copy()  # over the energy gain
        self._input_energy, self._target_energy = np.zeros((inputs, 1, 1)), np.zeros(outputs)
        self._detector = _DoubleTalkDetector(outputs)
        self._direct = _DirectFilter(
            self._count.reshape(1),
            self._frame,
            self._targets,
            prepared=np.array([-1]),
            earlier_echo=np.zeros((outputs, block)),
            taps=np.zeros((outputs, inputs, block)),
        )
        state = LoopState(self._direct, control)
        self._stepping = Entry(learn_rows, state, (inputs, outputs), float)
        self._predicting = Entry(predict_rows, state, (inputs, outputs), float)

    @property
    def n_samples(self) -> int:
        """How many samples have been taken."""
        return int(self._count)

    @property
    @exclusive
    def weights(self) -> Array:
        """The impulse responses behind the outputs, in the order of `neurodyn.models.FIR`."""
        taps = irfft(self._response)[..., self._is_tap]
        return (self._detector.trusted[:, None, None] * taps).ravel()

    def step(self, x: ArrayLike, y: ArrayLike) -> Any:
        """Do `run` for one sample."""
        with self._lock:
            if (output := self._stepping.sample(x, y)) is not None:
                return output
            row, targets = as_row(x, "x", self.n_inputs), as_row(y, "y", self.n_outputs)
            check_values(x, "x")
            check_values(y, "y", allow_nan=True)
            self._prepare()
            self._stepping.open()
            if (output := self._stepping.sample(row, targets)) is not None:
                return output
            return as_result(self.run(row[None], targets[None])[0])  # this sample ends a block

    def predict(self, x: ArrayLike) -> Any:
        """Return the prediction for `x` as the next sample, and change nothing."""
        with self._lock:
            self._prepare()
            entry = self._predicting
            if (output := entry.sample(x, entry.no_targets)) is not None:
                return output
            row = as_row(x, "x", self.n_inputs)
            check_values(x, "x")
            entry.open()
            return entry.sample(row, entry.no_targets)

    def _prepare(self) -> None:
        """Give the direct filter what it needs for this block."""
        direct, block = self._direct, self._block
        if direct.prepared[0] != (index := self.n_samples // block):
            window, trusted = self._window(index), self._detector.trusted[:, None]
            window[:, 0] = rfft(self._frame[:, :block], 2 * block)
            first_taps = irfft(self._response[:, :, 0])[..., :block]
            direct.earlier_echo[:] = trusted * self._echo(window)
            direct.taps[:] = trusted[:, None] * first_taps[..., ::-1]
            direct.prepared[0] = index

    @exclusive
    def run(self, xs: ArrayLike, ys: ArrayLike) -> Any:
        """Return the part of `ys` that is predicted from `xs`. A NaN target is a missing sample."""
        rows, targets = as_paired_rows(xs, ys, self.n_inputs, self.n_outputs, real=True)
        check_values(xs, "xs")
        check_values(ys, "ys", allow_nan=True)
        # Short of a block's end, only the count makes a sample take effect.
        at_risk = {"count": self._count}
        if self.n_samples % self._block + len(rows) >= self._block:
            buffers = "frame", "spectra", "drives", "targets", "noises"
            at_risk |= self._learnt() | {name: getattr(self, f"_{name}") for name in buffers}
        before = copy_memory(at_risk)
        try:
            return labelled_like(self._filter(rows, targets).reshape(np.shape(ys)), ys)
        except BaseException:  # an interrupt
            load_memory(at_risk, before)
            raise

    def _filter(self, rows: Array, targets: Array) -> Array:
        outputs, done, block = np.empty_like(targets), 0, self._block
        while done < len(rows):
            index, first = divmod(self.n_samples, block)
            count = min(block - first, len(rows) - done)
            given, place = slice(done, done + count), slice(first, first + count)
            self._frame[:, block:][:, place] = rows[given].T
            self._targets[index % len(self._targets), :, place] = targets[given].T
            # Zeros stand for the rest of the block, which cannot matter to a causal filter.
            spectrum = rfft(self._frame[:, : block + place.stop], 2 * block)
            self._spectra[:, index % self._spectra.shape[1]] = spectrum
            echo = self._echo(self._window(index))
            outputs[given] = self._detector.trusted * echo[:, place].T
            self._count += count
            done += count
            if place.stop == block:
                self._learn(index, echo)
                self._frame[:, :block] = self._frame[:, block:]
        return outputs

    def _window(self, index: int) -> Array:
        """Return the spectra of the frames that echo in a block, newest first."""
        return self._spectra.take(index - self._lags, axis=1, mode="wrap")

    def _echo(self, window: Array) -> Array:
        return irfft((self._response * window).sum(axis=(1, 2)))[:, self._block :]

    def _learn(self, index: int, echo: Array) -> None:
        slot = index % len(self._targets)
        known = ~np.isnan(self._targets[slot])
        targets = np.where(known, self._targets[slot], 0.0)
        errors = known * (targets - echo)
        failed = self._detector.failed(targets, errors)
        if (doubted := failed | self._detector.outdated(known * echo, errors)).any():
            self._variance[doubted] = self._prior
            self._targets[:slot, doubted] = self._targets[slot + 1 :, doubted] = np.nan
            self._response[failed] = self._movement[failed] = 0.0
            errors[failed] = targets[failed]

        # Measuring each input and output against its own energy makes the units irrelevant.
        self._input_energy[:, 0, 0] += (self._frame[:, self._block :] ** 2).sum(axis=1)
        self._target_energy += (targets**2).sum(axis=1)
        start = self._response.copy()
        self._noises[slot] = self._noises[slot - 1]
        self._update(index, errors, known.mean(axis=1)[:, None, None, None])

        unit = self._input_energy / (self._target_energy[:, None, None, None] + _TINY)
        self._movement *= _MOVEMENT_MEMORY
        self._movement += self._response - start
        movement = (1 - _MOVEMENT_MEMORY**2) * unit * _power(self._movement)
        size = unit * _power(self._response)
        self._variance += movement + _DRIFT * size + _PRIOR_DRIFT * self._prior
        np.minimum(self._variance, self._prior + size, out=self._variance)

    def _update(self, newest: int, errors: Array, share_known: Array) -> None:
        """Learn the newest block, and then some recent ones again."""
        span, block = len(self._targets), self._block
        turns = range(_REUSES * newest, _REUSES * (newest + 1))
        blocks = [newest, *(newest - int(k * _GOLDEN % 1 * min(span, newest + 1)) for k in turns)]
        slot = newest % self._spectra.shape[1]
        self._drives[:, slot] = _leaked(_power(self._spectra[:, slot]))
        x_share = 1 / np.where(self._input_energy > _TINY, self._input_energy, np.inf)
        y_share = 1 / (self._target_energy[:, None] + _TINY)
        variance = self._variance * x_share
        frame = np.concatenate([np.zeros_like(errors), errors], axis=1)
        for turn, index in enumerate(blocks):
            window = self._window(index)
            if turn:
                errors = self._targets[index % span] - self._echo(window)
                frame[:, block:] = np.where(np.isnan(errors), 0.0, errors)
            spectrum, noise = rfft(frame), self._noises[index % span]
            noise += (1 - _ERROR_MEMORY) * (_power(spectrum) - noise)
            excitation = variance * self._drives.take(index - self._lags, axis=1, mode="wrap")
            caution = _REUSE_CAUTION if turn else 1.0
            total = np.maximum(excitation.sum(axis=(1, 2)) + caution * y_share * noise, 1e-30)
            change = variance * window.conj() * (spectrum / total)[:, None, None]
            self._response += rfft(irfft(change) * self._is_tap)
            if not turn:  # doing this for a reuse would count its block twice
                explained = excitation / total[:, None, None]
                self._variance *= 1 - _NEW_INFORMATION * share_known * explained
                variance = self._variance * x_share

    def _learnt(self) -> Memory:
        """Return views of all state but the recent signals."""
        return self._detector.memory() | {
            "response": self._response,
            "movement": self._movement,
            "variance": self._variance,
            "input_energy": self._input_energy[:, 0, 0],
            "target_energy": self._target_energy,
        }

    def _recent(self) -> dict[str, tuple[Array, Any]]:
        """Return each buffer of recent signals, with the index of the part in use, oldest first."""
        index, place = divmod(self.n_samples, self._block)
        blocks, frames = (
            np.arange(index + 1 - size, index) % size
            for size in (len(self._targets), self._spectra.shape[1])
        )
        return {
            "last_inputs": (self._frame, np.s_[:, : self._block + place]),
            "last_targets": (self._targets, np.s_[index % len(self._targets), :, :place]),
            "input_spectra": (self._spectra, np.s_[:, frames]),
            "target_blocks": (self._targets, blocks),
            "noise_spectra": (self._noises, blocks),
        }

    def _memory(self) -> Memory:
        return self._learnt() | {name: buffer[at] for name, (buffer, at) in self._recent().items()}

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        sizes = {"n_taps": self.n_taps, "n_inputs": self.n_inputs, "n_outputs": self.n_outputs}
        return {"sizes": sizes, "n_samples": self.n_samples, "memory": copy_memory(self._memory())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        EchoCanceller.__init__(self, **state["sizes"])
        self._count[...] = as_count(state["n_samples"], "n_samples", at_least=0)
        load_memory(memory := self._memory(), state["memory"])
        for name, (buffer, at) in self._recent().items():
            buffer[at] = memory[name]
        self._drives[:] = _leaked(_power(self._spectra))

    def __repr__(self) -> str:
        return f"<EchoCanceller of {self.n_taps} taps, after {self.n_samples} samples>"


def _leaked(power: Array) -> Array:
    """Share power with the next frequencies, which an update moves once cut back to its taps."""
    mirrored = np.concatenate([power[..., 1:2], power, power[..., -2:-1]], axis=-1)
    return 0.5 * power + 0.25 * (mirrored[..., :-2] + mirrored[..., 2:])


def _power(spectrum: Array) -> Array:
    return spectrum.real**2 + spectrum.imag**2


class _DirectFilter(NamedTuple):
    """An engine that takes single samples for a canceller, with no transform.

    Within a block the filter is fixed. So an output is the echo of earlier blocks, which is known
    beforehand, plus the first partition's taps times this block's inputs so far.
    """

    n_samples: Array
    frame: Array
    targets: Array
    prepared: Array  # the block that the next two belong to
    earlier_echo: Array  # (n_outputs, block)
    taps: Array  # (n_outputs, n_inputs, block), last tap first

    def learn(self, x: Array, targets: Array, outputs: Array, adapt: bool) -> int:
        """Store a sample, unless it is bad, or its block is not prepared or would end with it."""
        block = self.taps.shape[2]
        index, place = divmod(self.n_samples[0], block)
        usable = index == self.prepared[0] and place < block - 1
        for channel in range(len(x)):
            usable &= abs(x[channel]) <= LARGEST_SAMPLE
        for output in range(len(targets)):
            usable &= not abs(targets[output]) > LARGEST_SAMPLE
        if not usable:
            return BAD_INPUT
        predict(self, x, outputs)
        for channel in range(len(x)):
            self.frame[channel, block + place] = x[channel]
        for output in range(len(targets)):
            self.targets[index % len(self.targets), output, place] = targets[output]
        return DONE

    def predict(self, x: Array, outputs: Array) -> None:
        """Fill the outputs, for a block that is prepared."""
        block = self.taps.shape[2]
        place = self.n_samples[0] % block
        for output in range(len(outputs)):
            echo = self.earlier_echo[output, place]
            for channel in range(len(x)):
                taps, inputs = self.taps[output, channel], self.frame[channel, block:]
                echo += dot(taps[block - 1 - place :], inputs, place) + taps[-1] * x[channel]
            outputs[output] = echo


class _DoubleTalkDetector:
    """Tells from a filter's errors whether it helps, and a second voice from a changed room.

    It keeps a verdict on each output, from blocks with an output in each row.
    """

    def __init__(self, n_outputs: int) -> None:
        self.trusted = np.zeros(n_outputs, bool)
        self._settled = np.zeros(n_outputs, bool)
        self._powers = np.zeros((2, n_outputs))
        self._evidence = np.zeros((4, n_outputs))

    def failed(self, targets: Array, errors: Array) -> Array:
        """Trust a filter once it has helped, and tell which do harm.

        Before the input starts in earnest, a filter can only fit noise, with huge weights.
        """
        self._powers *= _POWER_MEMORY
        self._powers += [(targets**2).sum(axis=1), (errors**2).sum(axis=1)]
        target_power, error_power = self._powers
        failed = error_power > np.where(self.trusted, _HARMFUL, _HOPELESS) * target_power
        helps = error_power < (1 - _CHANCE_GAIN / targets.shape[1]) * target_power
        self.trusted[:] = ~failed & (self.trusted | helps)
        self._settled[:] = ~failed & (self._settled | (error_power < _SETTLED * target_power))
        error_power[failed] = target_power[failed]
        return failed

    def outdated(self, echo: Array, errors: Array) -> Array:
        """Tell which filters had settled, and belong to a room that has since changed."""
        product, echo_power = (errors * echo).sum(axis=1), (echo**2).sum(axis=1)
        size = np.sqrt(echo_power) * np.sqrt((errors**2).sum(axis=1))
        correlation = product / np.where(size > 0, size, np.inf)
        latest = np.array([correlation, correlation**2, product, echo_power])
        self._evidence += (1 - _EVIDENCE_MEMORY) * (latest - self._evidence)
        mean, mean_square, product, echo_power = self._evidence
        matters = (-product > _OVERSHOOT * echo_power) | (product > _UNDERSHOOT * echo_power)
        outdated = self._settled & matters & (mean**2 > _CONSISTENT * mean_square)
        self._settled &= ~outdated
        self._evidence *= self._settled
        return outdated

    def memory(self) -> Memory:
        """Return views of the state."""
        names = "correlation", "squared_correlation", "cross_power", "echo_power"
        return {
            "trusted": self.trusted,
            "settled": self._settled,
            "target_power": self._powers[0],
            "error_power": self._powers[1],
            **dict(zip(names, self._evidence, strict=True)),
        }
