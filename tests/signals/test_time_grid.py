import numpy as np
import pytest

from neurodyn._signals.calendar import Calendar
from neurodyn._signals.resampling import as_experiments, resampled
from neurodyn._signals.time_grid import Rows, Stream, place

RNG = np.random.default_rng(0)
K = np.arange(1500)


def rows_of(times, values=None):
    values = np.arange(len(times)) if values is None else values
    values = np.reshape(values, (len(times), -1)).astype(float)
    return Rows(Calendar(np.asarray(times, float)), values, "log", np.arange(len(times)))


def chunks_of(rows, size):
    return (rows.take(slice(k, k + size)) for k in range(0, len(rows.lines), size))


def jittered(samples, size):
    return (samples + RNG.uniform(-size, size, len(K))[samples]) / 10, samples, 0.1


def printed(start, step, spelling):
    return [float(format(start + step * k, spelling)) for k in K], K, step


def dropped(share):
    return K[(RNG.random(len(K)) > share) | (K < 2)]


# The stamps, the true sample of each row, and the true step.
LOGS = {
    **{f"jitter of {size}": jittered(K, size) for size in [0.05, 0.2, 0.38]},
    "a clock that wanders": (np.cumsum(1 + RNG.uniform(-0.15, 0.15, len(K))), K, 1),
    **{f"{share:.0%} dropped": jittered(dropped(share), 0.1) for share in [0.01, 0.3, 0.6]},
    "every tenth dropped": jittered(K[K % 10 != 4], 0),
    "a pause": jittered(np.r_[:700, 740:1500], 0.05),
    "repeats": jittered(np.sort(np.r_[K, RNG.choice(K, 60)]), 0.1),
    "every row twice": jittered(K.repeat(2), 0),
    "750 Hz to a millisecond": printed(0, 1 / 750, ".3f"),
    "45 Hz to a hundredth": printed(0, 1 / 45, ".2f"),
    "150 Hz to a hundredth": printed(0, 1 / 150, ".2f"),
    "10 Hz to a second": printed(0.23, 0.1, ".0f"),
    "three digits through zero": printed(-0.02, 2.5e-5, ".2e"),
    "six digits past 1000": printed(999, 1e-3, "g"),
    "single precision": ((32767 + K / 1000).astype(np.float32), K, 1e-3),
    "Unix time": (1.7e9 + K / 20, K, 0.05),
}


@pytest.mark.parametrize(("times", "samples", "step"), LOGS.values(), ids=LOGS)
def test_each_row_finds_its_sample(times, samples, step):
    slots, found, _ = place(rows_of(times, samples))
    np.testing.assert_array_equal(slots, samples)
    assert found == pytest.approx(step, rel=0.01)


@pytest.mark.parametrize(("times", "samples", "step"), LOGS.values(), ids=LOGS)
def test_a_stream_is_the_same_in_any_chunks(times, samples, step):
    expected = np.full(samples[-1] + 1, np.nan)
    expected[samples] = samples
    stamps = []
    for size in [3, 101, len(times)]:
        parts = list(Stream(chunks_of(rows_of(times, samples), size)))
        np.testing.assert_array_equal(np.vstack([each.values for each in parts])[:, 0], expected)
        stamps.append(np.hstack([each.calendar.stamps for each in parts]))
    np.testing.assert_array_equal(stamps[1:], [stamps[0]] * 2)


def test_even_rows_are_not_held_back():
    times, sent = np.r_[:30, 31:40], []

    def live():
        for row in chunks_of(rows_of(times, times), 1):
            yield row
            assert sent[-1] == row.values[0, 0]

    for rows in Stream(live()):
        sent += rows.values[:, 0].tolist()
    assert len(sent) == 40


def test_a_row_for_each_channel_is_one_sample():
    values = np.full((200, 2), np.nan)
    values[::2, 0], values[1::2, 1] = K[:100], -K[:100]
    for size in [1, 7, 200]:
        parts = Stream(chunks_of(rows_of(K[:100].repeat(2), values), size))
        found = np.vstack([each.values for each in parts])
        np.testing.assert_array_equal(found, np.c_[K[:100], -K[:100]])


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 1, 3, 2, 4], "row 3: time goes from 3 to 2, but it must increase"),
        ([1.7e9, 1.7e9 + 0.5, 1.7e9 + 0.25], "from 1700000000.5 to 1700000000.25"),
        ([0, 1, np.nan], "row 2: time goes from 1 to nan"),
        ([5, 5, 5], "stands still"),
        (np.cumsum(RNG.exponential(size=500)), "off the usual step"),
        (np.cumsum(RNG.exponential(size=30)), "off the usual step"),
        *[(np.r_[K // 10, 150 + K // rate], "off the usual step") for rate in [5, 20]],
        (np.geomspace(1, 1000, 200), "off the usual step"),
        *[
            (np.r_[K, K[-1] + r * K[1:99]], r"row 150[01]: .* step of 1\.")
            for r in [0.8, 1.25, 1.5]
        ],
    ],
)
def test_stamps_on_no_grid_are_refused(times, message):
    for attempt in [place, lambda rows: list(Stream([rows]))]:
        with pytest.raises(ValueError, match=message):
            attempt(rows_of(times))


def test_a_wild_stamp_does_not_fill_the_memory():
    with pytest.raises(ValueError, match=r"row 99: .* is a stamp wrong"):
        list(Stream([rows_of(np.r_[K[:99], 1e12])]))


def test_smooth_inputs_are_interpolated_and_steps_are_held():
    inputs = np.c_[np.sin(K / 40), K // 25 % 3]
    blank = np.where((K % 5 == 0)[:, None] | (K[-1] == K)[:, None], inputs, np.nan)
    (found,) = as_experiments(rows_of(K, np.c_[blank, K]), 2).experiments
    np.testing.assert_allclose(found.u, inputs, atol=0.003)


def test_rows_before_and_after_a_step_at_time_zero_are_both_kept():
    u = np.r_[0, [50] * 20, [70] * 20]
    (found,) = as_experiments(rows_of(np.r_[0, :20, 19:39], np.c_[u, u]), 1).experiments
    assert found.u[:, 0].tolist() == [0, *[50] * 19, *[70] * 20]


@pytest.mark.parametrize("sample_time", [4, 2.3, 25])
def test_resampling_keeps_slow_tones_in_place_and_stops_quick_ones(sample_time):
    times = np.arange(4000.0)

    def tone(cycles, t):  # for each new sample
        return np.sin(2 * np.pi * cycles * t / sample_time + 1)

    values = np.c_[tone(0.1, times) + tone(0.55, times), tone(0.1, times) + tone(0.93, times)]
    (found,) = as_experiments(rows_of(times, values), 1, sample_time).experiments
    expected = tone(0.1, sample_time * np.arange(len(found.u)))
    for signal in found.u, found.y:
        np.testing.assert_allclose(signal[11:-11, 0], expected[11:-11], atol=0.015)
    for size in [13, 4000]:
        parts = resampled(chunks_of(rows_of(times, values), size), sample_time)
        streamed = np.vstack([each.values for each in parts])
        np.testing.assert_allclose(streamed[:, 0], found.u[: len(streamed), 0], atol=1e-9)
