import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import wavfile
from scipy.signal import fftconvolve

import neurodyn as nd
from neurodyn import io

X = np.random.default_rng(0).standard_normal(3000)
Y = np.convolve(X, [1, -0.5, 0.25])[:3000]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_table("data.csv", {"t": np.arange(3000) / 10, "u": X, "y": Y})


def attenuation(outcome):
    assert outcome.status == 0, outcome.err
    return float(re.search(r"(\S+) dB in the last quarter", outcome.out)[1])


def column(path, name):
    return io.read_table(path).values(name, missing=True)[:, 0]


def test_a_table_is_filtered_as_the_library_would(cli, tmp_path):
    outputs = "--out", "out.csv", "--weights", "w.csv", "--plot", "curve.png"
    assert attenuation(cli("filter", "data.csv", *outputs)) > 100
    assert io.read_table("out.csv").names == ("t", "desired", "prediction", "residual")
    assert_allclose(column("out.csv", "prediction"), nd.Learner(nd.models.FIR(32)).run(X, Y))
    assert_allclose(column("w.csv", "1")[:4], [1, -0.5, 0.25, 0], atol=1e-9)
    assert (tmp_path / "curve.png").stat().st_size > 10_000


def test_columns_called_u_and_y_keep_those_roles_in_any_order(cli):
    io.write_table("data.csv", {"Y (V)": Y, "u": X, "t": np.arange(3000) / 10})
    outcome = cli("filter", "data.csv")
    assert attenuation(outcome) > 100
    assert "samples of Y (V) from u" in outcome.out


@pytest.mark.parametrize(("first_input", "first_desired"), [(0, 40), (40, 0)])
def test_two_files_are_lined_up_by_their_stamps(cli, first_input, first_desired):
    t = np.arange(3000) / 10
    io.write_table("u.csv", {"t": t[first_input:], "u": X[first_input:]})
    io.write_table("y.csv", {"t": t[first_desired:], "y": Y[first_desired:]})
    outcome = cli("filter", "u.csv", "y.csv", "--taps", 4)
    assert attenuation(outcome) > 60
    assert "begins 40 samples" in outcome.out


def test_two_files_whose_times_never_meet_are_paired_row_by_row(cli):
    io.write_table("y.csv", {"t": 1000 + np.arange(3000) / 10, "y": Y})
    outcome = cli("filter", "data.csv", "y.csv", "--input", "u", "--taps", 4)
    assert attenuation(outcome) > 60
    assert "simultaneous" in outcome.err


@pytest.mark.parametrize("rule", ["kalman", "NLMS", "gradient", "spectral"])
def test_each_rule_cancels(cli, rule):
    assert attenuation(cli("filter", "data.csv", "--rule", rule, "--taps", 8)) > 30


@pytest.mark.parametrize("rule", ["rls", "spectral"])
def test_a_resumed_filter_goes_on_as_one_run_would(cli, rule):
    io.write_table("a.csv", {"u": X[:1000], "y": Y[:1000]})
    io.write_table("b.csv", {"u": X[1000:], "y": Y[1000:]})
    cli("filter", "data.csv", "--rule", rule, "--out", "whole.csv")
    cli("filter", "a.csv", "--rule", rule, "--save", "state.npz")
    cli("filter", "b.csv", "--resume", "state.npz", "--save", "state.npz", "--out", "rest.csv")
    assert_allclose(column("rest.csv", "prediction"), column("whole.csv", "prediction")[1000:])
    assert nd.load("state.npz").n_samples == 3000


def test_two_files_of_unequal_length_and_missing_samples_are_reported(cli):
    io.write_table("u.csv", {"u": X[:2990]})
    io.write_table("y.csv", {"k": X, "y": np.where(np.arange(3000) == 7, np.nan, Y)})
    outcome = cli("filter", "u.csv", "y.csv", "--desired", "y", "--out", "out.csv")
    assert "10 samples early" in outcome.out
    assert "not learnt: 1." in outcome.out
    assert len(column("out.csv", "residual")) == 3000
    assert "10 samples past" in cli("filter", "y.csv", "u.csv", "--input", "k").out


def test_an_untidy_table_gives_the_same_filter(cli):
    rng, rows = np.random.default_rng(1), np.r_[:500, 499:2000, 2400:3000]
    times = (np.arange(3000) + rng.uniform(-0.3, 0.3, 3000)) / 10
    inputs = np.where(np.arange(3000) == 900, np.nan, X)
    io.write_table("log.csv", {"t": times[rows], "u": inputs[rows], "y": Y[rows]})
    outcome = cli("filter", "log.csv", "--taps", 3, "--weights", "w.csv", "--out", "out.csv")
    assert re.search("1 repeated stamp merged, .* uneven steps, 1 long gap", outcome.err)
    assert "Missing inputs, held at their last value: 1." in outcome.out
    assert len(column("out.csv", "t")) == 2600
    assert_allclose(column("w.csv", "1"), [1, -0.5, 0.25], atol=0.01)


def test_two_rates_meet_at_a_sample_time(cli):
    t = np.arange(6000) / 10
    io.write_table("quick.csv", {"t": t, "u": np.sin(t / 3) + np.sin(25 * t)})
    io.write_table("slow.csv", {"t": t[::3], "y": 2 * np.sin(t[::3] / 3)})
    cli("filter", "quick.csv", "slow.csv", "--sample-time", 0.5, "--taps", 1, "--weights", "w.csv")
    assert_allclose(column("w.csv", "1"), 2, atol=0.01)


def test_two_tables_must_have_the_same_sample_time(cli):
    steps = np.arange(len(X))
    io.write_table("quick.csv", {"time": 0.1 * steps, "u": X})
    io.write_table("slow.csv", {"time": 0.2 * steps, "y": Y})
    io.write_table("other_unit.csv", {"time (ms)": 100 * steps, "y": Y})
    assert "quick.csv has 0.1, slow.csv has 0.2" in cli("filter", "quick.csv", "slow.csv").err
    assert cli("filter", "quick.csv", "other_unit.csv").status == 0


def test_two_tables_with_the_same_columns_are_announced(cli):
    io.write_table("again.csv", {"u": Y, "y": X})
    assert "Both files have the columns u, y" in cli("filter", "data.csv", "again.csv").err
    assert not cli("filter", "data.csv", "again.csv", "--input", "u", "--desired", "u").err


def test_a_late_echo_with_an_offset_and_a_glitch_is_cancelled_and_its_delay_named(cli):
    far = 0.1 * np.random.default_rng(0).standard_normal(60_000)
    microphone = 0.5 * np.r_[np.zeros(3000), far[:-3000]] + 0.01
    far[30_000] = 1e12
    wavfile.write("far.wav", 8000, far.astype(np.float32))
    wavfile.write("mic.wav", 8000, microphone.astype(np.float32))
    options = "--taps", "1024", "--out", "clean.wav", "--weights", "response.csv"
    assert "after a delay of 2," in cli("filter", "far.wav", "mic.wav", *options).out
    assert wavfile.read("clean.wav")[1][-10_000:].std() < 1e-4
    assert column("response.csv", "channel1 to channel1")[3000] == pytest.approx(0.5, abs=1e-3)


def test_real_speech_in_a_real_room(cli, data):
    speech = column(data("signals/speech_xmas.wav"), "1")
    room = column(data("signals/room_impulse_response.wav"), "1")
    far = np.r_[speech, speech[::-1], speech]
    microphone = fftconvolve(far, room)[: len(far)]
    wavfile.write("far.wav", 44100, (32767 * far).astype(np.int16))
    wavfile.write("mic.wav", 44100, (microphone / abs(microphone).max()).astype(np.float32))
    assert attenuation(cli("filter", "far.wav", "mic.wav", "--out", "clean.wav")) > 15
    rate, clean = wavfile.read("clean.wav")
    assert (rate, clean.shape) == (44100, far.shape)


def test_memory_does_not_grow_with_the_file(cli, monkeypatch):
    monkeypatch.setattr("neurodyn.io._tables.reading._CELLS_PER_BLOCK", 2**15)

    def peak(repeats):
        wavfile.write("long.wav", 8000, np.tile(np.c_[X, Y].astype(np.float32), (repeats, 1)))
        tracemalloc.start()
        assert cli("filter", "long.wav", "--taps", 4, "--out", "clean.wav").status == 0
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return held

    peak(1)
    assert peak(100) < 1.2 * peak(25)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv"], "absent.csv"),
        (["data.csv", "--input", "u,y"], "both an input and a desired"),
        (["data.csv", "--input", "y", "--desired", "y"], "both an input and a desired"),
        (["data.csv", "--rule", "magic"], "rule must be one of"),
        (["data.csv", "--rule", "rls", "--step-size", 0.1], "no step size"),
        (["data.csv", "--taps", 0], "taps"),
        (["data.csv", "--rule", "lms", "--step-size", 1], "diverged at data.csv, row"),
        (["data.csv", "--save", "data.csv"], "data.csv"),
        (["data.csv", "--resume", "x.npz", "--taps", 3], "--taps cannot change"),
    ],
)
def test_a_mistake_gives_one_line_and_no_output(cli, tmp_path, arguments, cause):
    outcome = cli("filter", *arguments, "--out", "out.csv")
    assert outcome.status == 1
    assert cause in outcome.err
    assert len(outcome.err.splitlines()) == 1
    assert not (tmp_path / "out.csv").exists()
