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
from neurodyn.online._echo.alignment import ClockTracker, delayed, find_delay, phase_ramp, slide_for
from neurodyn.online._echo.detector import SETTLED, DoubleTalkDetector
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
_OFFSET_MEMORY, _OFFSET_JUMP = 0.9, 9.0  # the latter over the variance within a block
_FEWEST_FRAMES = 8  # that show an input's offset; a spike is in two, and must not set their median
_MARGIN = 1.5  # in power, by which a standby must win a block
_DWARFED = 1e-3  # the share of all energy so far, below which two filter lengths start afresh
# The samples from one search for the echo to the next, and how many such spans each looks back.
_SHORTEST_SEARCH, _SEARCH_REACH = 8192, 8
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over any span
_TINY = 1e-290


class EchoCanceller(Stateful):
    """A long FIR filter for echo and noise cancellation, with nothing to tune.

    It is a partitioned frequency-domain Kalman filter, in which each frequency has its own step
    size. That shrinks by itself while the target holds something else, such as a second voice,
    where NLMS would lose its way. Recent blocks are reused to converge sooner. Outputs have no
    delay and never depend on their own targets. It finds an echo that comes later than its taps
    reach, ignores offsets, follows drift between the two clocks, and goes back to its former filter
    after a fault in the data. A sample costs O(log taps) in long runs, and every run costs a few
    transforms. `step` needs none, except that the last of each block does all of its learning.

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
        self._search = max(4 * self._block, _SHORTEST_SEARCH)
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
        self._count, self._delay = control[SAMPLES, ...], np.array(0)
        # Five rings. The first has a sample in each slot, and the others a block.
        n_slots = span + len(self._prior)
        self._inputs = np.zeros((inputs, _SEARCH_REACH * self._search + (n_slots + 3) * block))
        self._spectra = np.zeros((inputs, n_slots, block + 1), complex)  # of the delayed inputs
        self._drives = np.zeros(self._spectra.shape)  # the leaked powers of those spectra
        self._targets = np.zeros((max(span, self._search // block), outputs, block))
        self._noises = np.zeros((span, outputs, block + 1))
        self._first_valid = np.zeros(outputs, np.int64)  # earlier blocks are not learnt again
        self._offset, self._offset_weight = np.zeros(outputs), np.zeros(outputs)
        self._response = np.zeros(shape, complex)
        self._movement = np.zeros(shape, complex)
        self._variance = np.broadcast_to(self._prior, shape).copy()  # over the energy gain
        self._input_energy = np.zeros((outputs, inputs, 1, 1))
        self._target_energy = np.zeros(outputs)
        self._detector, self._clock = DoubleTalkDetector(outputs), ClockTracker(outputs, block)
        self._standby = {name: np.zeros_like(view) for name, view in self._filter().items()}
        self._standby_left = np.zeros(outputs, np.int64)  # good blocks, until it is dropped
        self._direct = _DirectFilter(
            self._count.reshape(1),
            self._delay.reshape(1),
            self._inputs,
            self._targets,
            prepared=np.array([-1]),
            earlier_echo=np.zeros((outputs, block)),
            taps=np.zeros((outputs, inputs, block)),
            delayed=np.zeros((inputs, block)),
        )
        state = LoopState(self._direct, control)
        self._stepping = Entry(learn_rows, state, (inputs, outputs), float)
        self._predicting = Entry(predict_rows, state, (inputs, outputs), float)

    @property
    def n_samples(self) -> int:
        """How many samples have been taken."""
        return int(self._count)

    @property
    def delay(self) -> int:
        """The samples before the first tap. It is zero until an echo is found beyond the taps."""
        return int(self._delay)

    @property
    @exclusive
    def clock_drift(self) -> Any:
        """The share by which each target's clock runs faster than the input's, or zero."""
        return as_result(self._clock.drift / self._block)

    @property
    @exclusive
    def weights(self) -> Array:
        """The impulse responses behind the outputs, in the order of `neurodyn.models.FIR`.

        Each has `delay` zeros before its taps.
        """
        taps = self._detector.trusted[:, None, None] * self._taps(self._response)
        return np.pad(taps, [(0, 0), (0, 0), (self.delay, 0)]).ravel()

    def _taps(self, response: Array) -> Array:
        return irfft(response)[..., self._is_tap]

    def _transformed(self, taps: Array) -> Array:
        partitions = np.zeros((*taps.shape[:2], *self._is_tap.shape))
        partitions[..., self._is_tap] = taps
        return rfft(partitions)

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
        index, place = divmod(self.n_samples, block)
        if direct.prepared[0] != index:
            window, trusted = self._window(index), self._detector.trusted[:, None]
            window[:, 0] = self._spectrum(index, 0)
            direct.delayed[:, :place] = self._past_inputs(self.n_samples - self.delay, place)
            first_taps = irfft(self._response[:, :, 0])[..., :block]
            direct.earlier_echo[:] = trusted * self._echo(self._response, window)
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
            # The ring of inputs has room to spare for a block.
            rings = ["spectra", "drives", "targets", "noises", "inputs"]
            rings = rings if len(rows) > self._block else rings[:-1]
            at_risk |= self._learnt() | {name: getattr(self, f"_{name}") for name in rings}
        before = copy_memory(at_risk)
        try:
            return labelled_like(self._take(rows, targets).reshape(np.shape(ys)), ys)
        except BaseException:  # an interrupt
            load_memory(at_risk, before)
            raise

    def _take(self, rows: Array, targets: Array) -> Array:
        outputs, done, block = np.empty_like(targets), 0, self._block
        self._direct.prepared[0] = -1
        while done < len(rows):
            index, first = divmod(self.n_samples, block)
            count = min(block - first, len(rows) - done)
            given, place = slice(done, done + count), slice(first, first + count)
            self._inputs[:, self.n_samples % self._inputs.shape[1] :][:, :count] = rows[given].T
            self._targets[index % len(self._targets), :, place] = targets[given].T
            self._spectra[:, index % self._spectra.shape[1]] = self._spectrum(index, place.stop)
            echo = self._echo(self._response, self._window(index))
            outputs[given] = self._detector.trusted * echo[:, place].T
            self._count += count
            done += count
            if place.stop == block:
                self._learn(index, echo)
                self._align(index)
        return outputs

    def _past_inputs(self, end: int, count: int) -> Array:
        start = (end - count) % self._inputs.shape[1]
        part = self._inputs[:, start : start + count]
        if part.shape[1] == count:
            return part
        return np.hstack([part, self._inputs[:, : count - part.shape[1]]])

    def _spectrum(self, index: int, filled: int) -> Array:
        """Transform the delayed inputs of the block before this one, and of this one so far.

        Zeros stand for the rest of the block, which cannot matter to a causal filter.
        """
        block = self._block
        frame = self._past_inputs(index * block + filled - self.delay, block + filled)
        return rfft(frame, 2 * block)

    def _transform_again(self) -> None:
        """Fill the rings of spectra from the inputs."""
        newest, n_slots = self.n_samples // self._block, self._spectra.shape[1]
        for index in range(newest - n_slots, newest):
            self._spectra[:, index % n_slots] = self._spectrum(index, self._block)
        self._drives[:] = _leaked(_power(self._spectra))

    def _window(self, index: int) -> Array:
        """Return the spectra of the frames that echo in a block, newest first."""
        return self._spectra.take(index - self._lags, axis=1, mode="wrap")

    def _echo(self, response: Array, window: Array, turn: Any = None) -> Array:
        spectrum = (response * window).sum(axis=(1, 2))
        return irfft(spectrum if turn is None else turn * spectrum)[:, self._block :]

    def _learn(self, index: int, echo: Array) -> None:
        """Judge the filter by a whole block, and learn from that."""
        heard, detector = self._targets[index % len(self._targets)], self._detector
        known = ~np.isnan(heard)
        heard, echo = np.where(known, heard, 0.0), known * echo
        if has_standby := bool(self._standby_left.any()):
            echo = self._try_standby(index, heard, echo, known)
        self._follow_offset(index, heard - echo, known)
        # What is constant in the input is of no use in telling taps apart, and is left out.
        centre = self._input_offset(index)
        rest = self._output_for(centre)
        targets, echo = (
            known * (heard - (self._offset + rest)[:, None]),
            echo - known * rest[:, None],
        )
        errors = targets - echo
        if (alarmed := detector.is_alarmed(errors) & (self._standby_left == 0)).any():
            for name, view in self._filter().items():
                self._standby[name][alarmed] = view[alarmed]
            self._standby_left[alarmed], has_standby = 2 * len(self._prior), True
        failed = detector.failed(targets, errors)
        if (doubted := failed | detector.outdated(echo, errors)).any():
            self._doubt(index, doubted, failed)
            self._offset += failed * rest
            errors[failed], echo[failed] = targets[failed], 0.0
        self._add_energies(index, centre, targets, errors)

        start, slot = self._response.copy(), index % len(self._noises)
        self._noises[slot] = self._noises[slot - 1]
        spectrum = self._update(index, centre, errors, known.mean(axis=1)[:, None, None, None])

        unit = self._input_energy / (self._target_energy[:, None, None, None] + _TINY)
        self._movement *= _MOVEMENT_MEMORY
        self._movement += self._response - start
        movement = (1 - _MOVEMENT_MEMORY**2) * unit * _power(self._movement)
        size = unit * _power(self._response)
        self._variance += movement + _DRIFT * size + _PRIOR_DRIFT * self._prior
        np.minimum(self._variance, self._prior + size, out=self._variance)

        if detector.trusted.any():
            echo = rfft(np.hstack([0 * echo, detector.trusted[:, None] * echo]))
            lags = self._clock.lags_to_make_up(echo, spectrum, self._noises[slot])
            if lags.any():
                for each in [self._response, self._standby["response"]][: 1 + has_standby]:
                    each[:] = self._transformed(delayed(self._taps(each), lags))

    def _input_offset(self, index: int) -> Any:
        """Return the sum of a frame of each input at rest, or None unless some stay off zero."""
        n_blocks = max(2 * len(self._prior), _FEWEST_FRAMES)
        sums = self._spectra[:, :, 0].real.take(index - np.arange(n_blocks), axis=1, mode="wrap")
        sums.sort()
        is_off = sums[:, 0] * sums[:, -1] > 0
        return is_off * sums[:, n_blocks // 2] if is_off.any() else None

    def _output_for(self, centre: Any) -> Any:
        """Return the outputs for inputs at their offsets."""
        if centre is None:
            return np.zeros(self.n_outputs)
        return self._response[..., 0].real.sum(axis=2) @ centre / (2 * self._block)

    def _doubt(self, index: int, doubted: Array, failed: Array) -> None:
        """Make some outputs as uncertain as at the start, and drop the filters that have failed."""
        self._variance[doubted], self._first_valid[doubted] = self._prior, index
        self._response[failed] = self._movement[failed] = 0.0

    def _follow_offset(self, index: int, errors: Array, known: Array) -> None:
        """Keep the mean of the errors, in which quiet blocks count most."""
        mean, variance = _moments(errors, known)
        has_jumped = (mean - self._offset) ** 2 > _OFFSET_JUMP * variance
        has_jumped &= (is_heard := 2 * known.sum(axis=1) > self._block)
        self._first_valid[has_jumped] = index
        weight = is_heard / (variance + _TINY)
        self._offset_weight *= _OFFSET_MEMORY * ~has_jumped
        self._offset_weight += weight
        self._offset += weight / (self._offset_weight + _TINY) * (mean - self._offset)

    def _try_standby(self, index: int, heard: Array, echo: Array, known: Array) -> Array:
        """Go back to the filter from before an alarm, if it does far better. Return the echo."""
        former = known * self._echo(self._standby["response"], self._window(index))
        power, left, former_left = (_moments(heard - each, known)[1] for each in (0, echo, former))
        is_kept = self._standby_left > 0
        is_back = is_kept & (former_left < np.minimum(power / 2, left / _MARGIN))
        self._standby_left -= is_kept & (left < np.minimum(1.2 * former_left, SETTLED * power))
        if is_back.any():
            self._start_afresh(index, is_back)
            self._detector.trusted[is_back] = self._detector.settled[is_back] = True
            for name, view in self._filter().items():
                view[is_back] = self._standby[name][is_back]
        return np.where(is_back[:, None], former, echo)

    def _start_afresh(self, index: int, outputs: Array) -> None:
        self._doubt(index, outputs, outputs)
        self._detector.restart(outputs)
        self._input_energy[outputs] = self._target_energy[outputs] = self._noises[:, outputs] = 0.0

    def _add_energies(self, index: int, centre: Any, targets: Array, errors: Array) -> None:
        """Measure each input and output against its own energy, which makes units irrelevant.

        A fault must not count. So once a filter helps, only blocks that it explains do. Until then,
        all begins again if the signals have become far smaller.
        """
        block, trusted, n_blocks = self._block, self._detector.trusted, 2 * len(self._prior)
        inputs = self._past_inputs(self.n_samples - self.delay, n_blocks * block)
        if centre is not None:
            inputs = inputs - centre[:, None] / (2 * block)
        if not trusted.all():
            heard = self._targets.take(index - np.arange(n_blocks), axis=0, mode="wrap")
            heard = np.nansum((heard - self._offset[:, None]) ** 2, axis=2)
            least = _DWARFED * self._target_energy
            is_faint = (inputs**2).sum(axis=1) < _DWARFED * self._input_energy[..., 0, 0]
            is_dwarfed = is_faint.any(axis=1) & (n_blocks * heard[0] > least)
            # Faint targets may be a pause, and to begin again in each would stall learning.
            if self.n_samples < self._search or self.n_samples % self._search == 0:
                is_dwarfed |= heard.sum(axis=0) < least
            if (is_dwarfed := is_dwarfed & ~trusted).any():
                self._start_afresh(index, is_dwarfed)
                errors[is_dwarfed] = targets[is_dwarfed]
        target_energy = (targets**2).sum(axis=1)
        counts = ~trusted | ((errors**2).sum(axis=1) < 0.99 * target_energy)
        self._input_energy[counts, :, 0, 0] += (inputs[:, -block:] ** 2).sum(axis=1)
        self._target_energy += counts * target_energy

    def _update(self, newest: int, centre: Any, errors: Array, share_known: Array) -> Array:
        """Learn the newest block, then some recent ones again, and return its errors' spectrum."""
        span, block = len(self._noises), self._block
        turns = range(_REUSES * newest, _REUSES * (newest + 1))
        blocks = [newest, *(newest - int(k * _GOLDEN % 1 * min(span, newest + 1)) for k in turns)]
        slot, drift = newest % self._spectra.shape[1], self._clock.drift
        self._drives[:, slot] = _leaked(_power(self._spectra[:, slot]))
        x_share = 1 / np.where(self._input_energy > _TINY, self._input_energy, np.inf)
        y_share = 1 / (self._target_energy[:, None] + _TINY)
        variance, has_drift = self._variance * x_share, drift.any()
        frame = np.concatenate([np.zeros_like(errors), errors], axis=1)
        first = spectrum = rfft(frame)
        rest = self._offset + self._output_for(centre)
        for turn, index in enumerate(blocks):
            window, noise, ramp = self._window(index), self._noises[index % span], None
            drives = self._drives.take(index - self._lags, axis=1, mode="wrap")
            if centre is not None:
                window[..., 0] -= centre[:, None]
                drives[..., :2] = _leaked(_power(window[..., :3]))[..., :2]
            if turn:
                if has_drift:  # the echo came earlier then
                    ramp = phase_ramp((index - newest) * drift, block + 1)
                errors = self._targets[index % len(self._targets)] - rest[:, None]
                errors -= self._echo(self._response, window, ramp)
                errors[index < self._first_valid] = 0.0
                frame[:, block:] = np.where(np.isnan(errors), 0.0, errors)
                spectrum = rfft(frame) if ramp is None else rfft(frame) * ramp.conj()
            noise += (1 - _ERROR_MEMORY) * (_power(spectrum) - noise)
            excitation = variance * drives
            caution = _REUSE_CAUTION if turn else 1.0
            total = np.maximum(excitation.sum(axis=(1, 2)) + caution * y_share * noise, 1e-30)
            change = variance * window.conj() * (spectrum / total)[:, None, None]
            self._response += rfft(irfft(change) * self._is_tap)
            if not turn:  # doing this for a reuse would count its block twice
                explained = excitation / total[:, None, None]
                self._variance *= 1 - _NEW_INFORMATION * share_known * explained
                variance = self._variance * x_share
        self._offset[:] = rest - self._output_for(centre)
        return first

    def _align(self, index: int) -> None:
        """Now and then, move the taps to where the echo is."""
        detector, margin, delay = self._detector, self._block // 4, self.delay
        if self.n_samples % self._search:
            return
        taps = self._taps(self._response)
        if not detector.settled.any():
            blocks = np.arange(index + 1 - self._search // self._block, index + 1)
            heard = np.hstack(list(self._targets.take(blocks, axis=0, mode="wrap")))
            heard = np.where(np.isnan(heard), self._offset[:, None], heard)
            inputs = self._past_inputs(self.n_samples, _SEARCH_REACH * self._search)
            delay = find_delay(inputs, heard, delay, self.n_taps, 2 * margin)
        if delay == self.delay and detector.trusted.any() and self.n_taps > 4 * margin:
            delay = min(max(delay + slide_for(taps, margin), 0), _SEARCH_REACH * self._search)
        if not (change := delay - self.delay):
            return
        places = np.arange(self.n_taps) + change
        kept = taps.take(places, axis=2, mode="clip") * (places >= 0) * (places < self.n_taps)
        self._response[:] = self._transformed(kept)
        self._variance[:], self._movement[:], self._standby_left[:] = self._prior, 0.0, 0
        self._delay[...] = delay
        self._transform_again()

    def _filter(self) -> Memory:
        """Return views of what a standby keeps."""
        return self._clock.memory() | {
            "response": self._response,
            "variance": self._variance,
            "input_energy": self._input_energy[..., 0, 0],
            "target_energy": self._target_energy,
        }

    def _learnt(self) -> Memory:
        """Return views of all state but the recent signals."""
        names = "movement", "delay", "offset", "offset_weight", "first_valid", "standby_left"
        memory = {name: getattr(self, f"_{name}") for name in names} | self._filter()
        memory |= {f"standby_{name}": view for name, view in self._standby.items()}
        return memory | self._detector.memory()

    def _recent(self) -> dict[str, tuple[Array, Any]]:
        """Return each ring of recent signals, with the index of the part in use, oldest first."""
        (index, place), size = divmod(self.n_samples, self._block), self._inputs.shape[1]
        samples = np.arange(max(self.n_samples + self._block - size, 0), self.n_samples) % size
        heard, noises = (
            np.arange(max(index + 1 - len(ring), 0), index) % len(ring)
            for ring in (self._targets, self._noises)
        )
        return {
            "last_inputs": (self._inputs, np.s_[:, samples]),
            "last_targets": (self._targets, np.s_[index % len(self._targets), :, :place]),
            "target_blocks": (self._targets, heard),
            "noise_spectra": (self._noises, noises),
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
        memory, saved = self._memory(), dict(state["memory"])
        for name, axis in ("last_inputs", 1), ("target_blocks", 0):  # a shorter past will do
            own, lack = np.asarray(saved[name]), [(0, 0)] * memory[name].ndim
            if own.ndim == len(lack):
                lack[axis] = max(memory[name].shape[axis] - own.shape[axis], 0), 0
                saved[name] = np.pad(own, lack)
        load_memory(memory, saved)
        as_count(self.delay, "delay", at_least=0, at_most=_SEARCH_REACH * self._search)
        for name, (buffer, at) in self._recent().items():
            buffer[at] = memory[name]
        self._transform_again()

    def __repr__(self) -> str:
        return f"<EchoCanceller of {self.n_taps} taps, after {self.n_samples} samples>"


def _moments(values: Array, known: Array) -> tuple[Array, Array]:
    """Return the mean and the variance of the known entries of each row."""
    count = np.maximum(known.sum(axis=1), 1)
    mean = values.sum(axis=1) / count
    return mean, (known * (values - mean[:, None]) ** 2).sum(axis=1) / count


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
    delay: Array
    inputs: Array
    targets: Array
    prepared: Array  # the block that the next three belong to
    earlier_echo: Array  # (n_outputs, block)
    taps: Array  # (n_outputs, n_inputs, block), last tap first
    delayed: Array  # (n_inputs, block)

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
        for output in range(len(targets)):
            self.targets[index % len(self.targets), output, place] = targets[output]
        return DONE

    def predict(self, x: Array, outputs: Array) -> None:
        """Fill the outputs, for a block that is prepared."""
        block = self.taps.shape[2]
        place = self.n_samples[0] % block
        size = self.inputs.shape[1]
        for channel in range(len(x)):  # these places count only once the sample does
            self.inputs[channel, self.n_samples[0] % size] = x[channel]
            latest = self.inputs[channel, (self.n_samples[0] - self.delay[0]) % size]
            self.delayed[channel, place] = latest
        for output in range(len(outputs)):
            echo = self.earlier_echo[output, place]
            for channel in range(len(x)):
                taps = self.taps[output, channel, block - 1 - place :]
                echo += dot(taps, self.delayed[channel], place + 1)
            outputs[output] = echo
