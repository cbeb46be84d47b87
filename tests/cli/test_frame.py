import io
import os
import subprocess
import sys
import time

import pytest

from neurodyn.cli import _progress


def test_help_gives_each_summary_whole_and_names_the_values(cli):
    assert "to cancel echo or noise." in " ".join(cli("--help").out.split())
    text = cli("sweep", "--help").out
    assert all(each in text for each in ["--seeds N", "--input COLUMNS", "--models FOLDER"])


@pytest.mark.parametrize("line", ["trak", "track", "track a --gain fast", "sweep --bad"])
def test_a_mistake_of_usage_gets_one_line(cli, line):
    status, out, err = cli(*line.split())
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert "--help" in err


def test_no_arguments_and_the_short_flag_give_help(cli):
    assert cli() == cli("-h") == cli("--help")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_only_long_work_shows_its_progress(monkeypatch, stream):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream())
    for wait in (60.0, 0.0):
        assert not sys.stderr.getvalue()
        monkeypatch.setattr(_progress, "_QUIET_SECONDS", wait)
        monkeypatch.setattr(_progress, "_LOG_SECONDS", wait)
        with _progress.progress("Working", 4) as report:
            report(1)
            give_up = time.monotonic() + 30
            while not wait and "25%" not in sys.stderr.getvalue() and time.monotonic() < give_up:
                time.sleep(0.01)
    assert "25%" in sys.stderr.getvalue()


def test_redirected_output_is_utf8_whatever_the_code_page(tmp_path):
    (tmp_path / "a.csv").write_text("t,Δp\n0,1\n1,2\n", encoding="utf-8")
    command = [sys.executable, "-m", "neurodyn", "filter", tmp_path / "a.csv", "--desired", "Δq"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    assert "Δp" in done.stderr.decode("utf-8")
