import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import neurodyn as nd

PROGRAM = """
import os, sys
import numpy as np, pandas as pd
import neurodyn as nd

DATA = pd.Series(np.arange(4.0), list("abcd"))

def job(law, k):
    if k == 3 and "die" in sys.argv:
        os._exit(9)
    print(k)
    return DATA.sum() * k * (law.name in {"tunable", "linear"})

settings = {"law": [nd.activations.Tunable()], "k": range(5)}
result = nd.sweep(job, settings, workers=1, journal="rows")
print(result.table["result"].tolist())
"""


@pytest.fixture
def kept(tmp_path):
    return functools.partial(nd.sweep, workers=1, journal=tmp_path / "rows")


def test_another_process_goes_on_from_where_one_was_killed(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", PROGRAM, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run("die").returncode == 9
    assert run().stdout.splitlines() == ["3", "4", "[0.0, 6.0, 12.0, 18.0, 24.0]"]


def test_resumed_rows_are_exact_even_after_a_torn_write(kept, tmp_path):
    def job(k):
        return {"x": 1 / (k + 2.9), "z": k + 0.1j, "odd": k % 2 == 1, "text": "é\n", "far": np.inf}

    def interrupt(done):
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kept(job, {"k": range(6)}, progress=interrupt)
    os.truncate(tmp_path / "rows", (tmp_path / "rows").stat().st_size - 5)
    for n_resumed in (3, 6):
        result = kept(job, {"k": range(6)})
        assert result.n_resumed == n_resumed
        whole = nd.sweep(job, {"k": range(6)}, workers=1)
        assert_frame_equal(result.table, whole.table, check_exact=True)


def test_rows_that_arrive_in_batches_are_all_kept(kept):
    def job(seed):
        return {"odd": seed} if seed % 2 else {"even": seed}

    first, second = (kept(job, seeds=5000, workers=2) for _ in range(2))
    assert (second.n_resumed, second.results) == (5000, ["even", "odd"])
    assert_frame_equal(second.table, first.table, check_exact=True)
    assert second.table["odd"].dropna().tolist() == list(range(1, 5000, 2))
    with pytest.raises(ValueError, match="differs in the values of seed"):
        kept(job, seeds=range(1, 5001))


def test_a_job_that_swallows_ctrl_c_still_stops_the_sweep_and_is_not_kept(kept, tmp_path):
    def job(k):
        with contextlib.suppress(KeyboardInterrupt):
            if k == 1 and not (tmp_path / "calm").exists():
                signal.raise_signal(signal.SIGINT)
            return "whole"
        return "cut short"

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            kept(job, {"k": range(3)})
    finally:
        signal.signal(signal.SIGINT, before)
    (tmp_path / "calm").touch()
    result = kept(job, {"k": range(3)})
    assert (result.n_resumed, set(result.table["result"])) == (1, {"whole"})


def test_failed_jobs_are_tried_again(kept, tmp_path):
    def size(name):
        return (tmp_path / name).stat().st_size

    (tmp_path / "a").write_text("1")
    with pytest.warns(UserWarning, match="FileNotFoundError"):
        kept(size, {"name": ["a", "b"]})
    (tmp_path / "b").write_text("22")
    result = kept(size, {"name": ["a", "b"]})
    assert (result.n_resumed, result.table["result"].tolist()) == (1, [1, 2])


def closing_over(data):
    return lambda k: data[0] * k


def scaled(data, k):
    return data[0] * k


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda k: k + 1, lambda k: k + 2),
        (lambda k: np.sin(k), lambda k: np.cos(k)),
        (lambda k, c=1: k, lambda k, c=2: k),
        (closing_over(np.zeros(5000)), closing_over(np.eye(5000, 1, -2500)[:, 0])),
        (functools.partial(scaled, pd.Series([1])), functools.partial(scaled, pd.Series([2]))),
    ],
)
def test_rows_of_another_function_are_refused(kept, tmp_path, first, second):
    kept(first, {"k": [1]})
    before = (tmp_path / "rows").read_bytes()
    with pytest.raises(ValueError, match="another sweep, which differs in the job"):
        kept(second, {"k": [1]})
    assert (tmp_path / "rows").read_bytes() == before


def test_other_data_under_the_same_name_are_refused(kept):
    kept(scaled, {"data": {"plant": [1]}, "k": [1]})
    with pytest.raises(ValueError, match="differs in the values of data"):
        kept(scaled, {"data": {"plant": [2]}, "k": [1]})
    with pytest.raises(ValueError, match="differs in the order of the settings"):
        kept(scaled, {"k": [1], "data": {"plant": [1]}})


@pytest.mark.parametrize("content", [b"t,y\n1,2\n", b"12\n", b"{}", b"\xff\x00"])
def test_a_file_that_is_no_journal_is_left_alone(kept, tmp_path, content):
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(ValueError, match="not a sweep's journal"):
        kept(lambda k: k, {"k": [1]})
    assert (tmp_path / "rows").read_bytes() == content


def test_what_the_journal_cannot_compare_is_named(kept):
    lock = threading.Lock()
    for n_resumed in (0, 1):
        with pytest.warns(UserWarning, match=r"cannot notice a change to .* the job: lock"):
            assert kept(lambda k: lock.locked(), {"k": [1]}).n_resumed == n_resumed


def test_other_objects_of_the_library_are_refused(kept):
    kept(lambda rule: 0, {"rule": [nd.rules.Gradient(0.1)]})
    with pytest.raises(ValueError, match="differs in the values of rule"):
        kept(lambda rule: 0, {"rule": [nd.rules.Gradient(0.2)]})
