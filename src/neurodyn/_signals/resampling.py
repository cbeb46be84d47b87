"""A plant's log as evenly sampled experiments: inputs filled in, gaps cut out, the rate changed."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neurodyn._checks import Array
from neurodyn._signals.time_grid import (
    LONG_GAP,
    IrregularError,
    Rows,
    Tally,
    check_leaps,
    describe,
    place,
    scatter,
)
from neurodyn.errors import warn_caller

_SAME_STEP = 0.01  # a short record gives its step only roughly
# A Kaiser window over ten samples each way is flat to 0.32 cycles a sample, and 60 dB down at 0.5.
_REACH, _CUTOFF, _KAISER = 10, 0.41, 5.65
_SPARSE = 20  # rows to a value, beyond which an input is taken to be logged when it changes
_BLOCK = 256


class Experiment(NamedTuple):
    """Evenly spaced samples, and the `positions` among them of the `rows` that they came from."""

    u: Array
    y: Array
    rows: slice
    positions: Array | None = None  # if each row is a sample

    def first_outputs(self, n_rows: int | None = None) -> Array:
        """Return the outputs that the first `n_rows` span, or else up to the last one measured."""
        if n_rows is None:
            return self.y[: np.flatnonzero(~np.isnan(self.y).all(axis=1)).max(initial=-1) + 1]
        if self.positions is None or n_rows == 0:
            return self.y[:n_rows]
        return self.y[: round(self.positions[:n_rows][-1]) + 1]

    def at_rows(self, signal: Array) -> Array:
        """Return a signal on these samples at the times of the rows."""
        if self.positions is None:
            return signal
        samples = np.arange(len(signal))
        return np.column_stack([np.interp(self.positions, samples, each) for each in signal.T])


class Gridded(NamedTuple):
    """A log's experiments, their step, the log's own step, and a line on what was done, if any."""

    experiments: list[Experiment]
    step: float | None
    own_step: float | None
    note: str | None

    def warn(self) -> None:
        """Tell the user what was done, if anything was."""
        if self.note:
            warn_caller(self.note)


def as_experiments(rows: Rows, n_inputs: int, sample_time: float | None = None) -> Gridded:
    """Put a log on its own grid, or on that of `sample_time`.

    Its first `n_inputs` columns are the inputs. Integer stamps count rows, and are not resampled.
    """
    positions, scale, own_step, done = _positions(rows, sample_time)
    step, u, y = sample_time or own_step, rows.values[:, :n_inputs], rows.values[:, n_inputs:]
    if not (+done or np.isnan(u).any()):
        whole = Experiment(np.ascontiguousarray(u), np.ascontiguousarray(y), slice(0, len(u)))
        return Gridded([whole], step, own_step, None)
    are_slots, moves = positions.dtype.kind == "i", np.diff(positions)
    # A long gap is long in rows and in samples alike.
    longest = LONG_GAP * max(1 / scale, 1.0 if are_slots else np.quantile(moves, 0.9))
    is_unknown = _unknown_inputs(rows, n_inputs, positions, longest)
    breaks = (moves > longest + 1) | (is_unknown[:-1] & ~is_unknown[1:])
    y, held = np.where(is_unknown[:, None], np.nan, y), hold(u, np.zeros(n_inputs))
    experiments = []
    for first, last in itertools.pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(u)]):
        part, places = slice(first, last), positions[first:last] - positions[first]
        inputs, outputs = np.where(np.isnan(u[part]).all(axis=0), held[part], u[part]), y[part]
        if are_slots:
            # Of two rows at one time, the later tells the input that acts from then on.
            inputs = _fill(scatter(inputs[::-1], places[-1] - places[::-1])[::-1])
            outputs = scatter(outputs, places)
        if done["resampled"]:
            times, places = (
                scale * (np.arange(len(inputs)) if are_slots else places),
                scale * places,
            )
            check_leaps(rows.take(part), places)
            samples = np.arange(math.ceil(times[-1] - 0.5) + 1)
            both = resample(times, np.hstack([inputs, outputs]), samples)
            inputs, outputs = _fill(both[:, :n_inputs]), both[:, n_inputs:]
        experiments.append(Experiment(inputs.copy(), outputs.copy(), part, places))
    done.update(blank=int(np.isnan(u).sum()), gaps=int(breaks.sum()))
    if done["skipped"]:
        done["skipped"] -= int(np.maximum(moves[breaks] - 1, 0).sum())
    return Gridded(experiments, step, own_step, describe(rows.source, step, done))


def common_step(steps: Mapping[str, float | None]) -> float | None:
    """Return the step that these sources share, as far as they have one."""
    known = {source: step for source, step in steps.items() if step}
    if known and not math.isclose(min(known.values()), max(known.values()), rel_tol=_SAME_STEP):
        listed = ", ".join(f"{source} has {step:g}" for source, step in known.items())
        raise ValueError(
            f"The sample times must be the same, but {listed}. Give a sample time to resample to."
        )
    return next(iter(known.values()), None)


def resampled(chunks: Iterable[Rows], sample_time: float) -> Iterator[Rows]:
    """Yield a stream's rows at `sample_time`, in blocks that do not depend on its chunks."""
    held, origin, first = None, None, 0
    for chunk in itertools.chain(chunks, [None]):
        if chunk is not None:
            held = chunk if held is None else held.then(chunk)
            held.steps()
        if held is None:
            return
        origin = origin or held.calendar[:1]
        times = held.calendar.since(origin.stamps[0]) / sample_time
        check_leaps(held, times)
        count = math.floor(times[-1] + 1e-6) + 1
        while first + (0 if chunk is None else _BLOCK + _REACH + 1) < count:
            samples = np.arange(first, min(first + _BLOCK, count))
            low, high = np.searchsorted(times, [first - _REACH, samples[-1] + _REACH])
            part = slice(max(low - 1, 0), high + 1)
            calendar = origin[0 * samples].shifted(samples * sample_time)
            lines = held.lines.take(np.searchsorted(times, samples), mode="clip")
            yield Rows(
                calendar, resample(times[part], held.values[part], samples), held.source, lines
            )
            first += _BLOCK
        held = held.take(slice(max(np.searchsorted(times, first - _REACH) - 1, 0), None))


def resample(times: Array, values: Array, samples: Array) -> Array:
    """Return `values` at consecutive `samples`, given their `times` in the same count.

    All columns pass through one symmetric low-pass filter, which delays none of them. A sample is
    NaN where its column has no value within half a step, or between rows that are far apart.
    """
    steps = np.diff(times)
    density = 1 / np.median(steps[steps > 0]) if steps.any() else 1.0
    factor, reach, kernel = 1, 0, np.ones(1)
    if density > 1 + _SAME_STEP:
        # Interpolation between rows leaves images, which a finer grid keeps from aliasing.
        factor = round(density) if math.isclose(density, round(density)) else math.ceil(4 * density)
        factor = min(factor, 8 + 8 * len(times) // len(samples))
        reach = _REACH * factor
        kernel = np.sinc(2 * _CUTOFF * np.arange(-reach, reach + 1) / factor)
        kernel *= np.kaiser(len(kernel), _KAISER)
    elif density < 0.5:  # each row goes whole to its nearest sample
        times, density = np.ceil(times - 0.5), 1.0
    fine = samples[0] + np.arange(-reach, (len(samples) - 1) * factor + reach + 1) / factor
    result = np.full((len(samples), values.shape[1]), np.nan, values.dtype)
    for output, column in zip(result.T, values.T, strict=True):
        if (known := ~np.isnan(column)).any():
            distinct, starts, sizes = np.unique(times[known], return_index=True, return_counts=True)
            means = np.add.reduceat(column[known], starts) / sizes
            # Filtering the difference from one value keeps a constant exact.
            windows = sliding_window_view(np.interp(fine, distinct, means - means[0]), len(kernel))
            filtered = means[0] + np.einsum("ij,j", windows[::factor], kernel / kernel.sum())
            nearest = distinct[np.searchsorted((distinct[1:] + distinct[:-1]) / 2, samples)]
            is_near = abs(nearest - samples) <= 0.501 / min(density, 1)
            output[is_near] = filtered[is_near]
    return result


def hold(values: Array, before: Array) -> Array:
    """Return `values` with each NaN replaced by the last number above it, or by `before`."""
    if not (is_blank := np.isnan(values)).any():
        return values
    latest = np.maximum.accumulate(np.where(is_blank, 0, np.arange(1, len(values) + 1)[:, None]))
    return np.take_along_axis(np.vstack([before, values]), latest, axis=0)


def _positions(rows: Rows, sample_time: float | None) -> tuple[Array, float, float | None, Tally]:
    """Return where the rows lie, the samples in a unit of that, the rows' step, and a tally.

    The positions are integers if they are the rows' own grid.
    """
    is_timed, step = rows.calendar.stamps.dtype.kind != "i", None
    try:
        slots, step, done = _place(rows)
    except IrregularError:
        if not (sample_time and is_timed):
            raise
    else:
        step = step if is_timed else None
        if not (step and sample_time) or math.isclose(step, sample_time, rel_tol=_SAME_STEP):
            return slots, 1.0, step, done
        # On a finer grid, rows keep their own times: they may be the changes of a plan.
        if step < sample_time or done["spread"] or not +done:
            return slots, step / sample_time, step, done + Tally(resampled=1)
    return rows.calendar.since(rows.calendar.stamps[0]) / sample_time, 1.0, step, Tally(resampled=1)


def _place(rows: Rows) -> tuple[Array, float | None, Tally]:
    """Do `place`. If the channels have clocks of their own, the quickest gives the grid."""
    try:
        return place(rows)
    except IrregularError:
        is_known = ~np.isnan(rows.values)
        if (leads := is_known[:, is_known.sum(axis=0).argmax()]).mean() > 0.9 or leads.sum() < 2:
            raise
    slots, step, done = place(rows.take(leads))
    times = rows.calendar.since(rows.calendar.stamps[0])
    beyond = (times - np.clip(times, *times[leads][[0, -1]])) / (step or np.inf)
    slots = np.rint(np.interp(times, times[leads], slots) + beyond).astype(np.int64)
    return slots - slots[0], step, done + Tally(jittered=int((~leads).sum()))


def _unknown_inputs(rows: Rows, n_inputs: int, positions: Array, longest: float) -> Array:
    """Tell which rows lie in a long stretch where an input that is logged regularly is blank."""
    is_unknown = np.zeros(len(positions), bool)
    for k, column in enumerate(rows.values.T[:n_inputs]):
        if (known := ~np.isnan(column)).all():
            continue
        if not known.any():
            raise ValueError(f"{rows.source} has no value at all for input {k + 1}.")
        spans = np.diff(positions[known], prepend=positions[0], append=positions[-1])
        if len(spans) > 9:
            is_long = spans > max(longest, _SPARSE * np.median(spans[1:-1]))
            is_unknown |= is_long[np.cumsum(known)] & ~known
    return is_unknown


def _fill(inputs: Array) -> Array:
    """Fill in each input: by straight lines if it is smooth, and else by holding its last value."""
    if not np.isnan(inputs).any():
        return inputs
    filled, samples = np.empty_like(inputs), np.arange(len(inputs))
    for output, column in zip(filled.T, inputs.T, strict=True):
        known = np.flatnonzero(~np.isnan(column))
        changes = np.diff(column[known])
        is_dense = len(known) > 2 and np.median(np.diff(known)) <= _SPARSE
        # A line through its neighbours misses a value by half the change of the changes.
        if is_dense and abs(np.diff(changes)).mean() < abs(changes).mean():
            output[:] = np.interp(samples, known, column[known])
        else:
            output[:] = hold(column[:, None], column[known[:1]])[:, 0]
    return filled
