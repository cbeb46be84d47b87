import signal
import subprocess
import sys

import pytest

import neurodyn as nd

COMMANDS = {
    "forecast": ["forecast", "-", "--one-step", "-", "--out", "last.csv"],
    "filter": ["filter", "-", "--taps", "2", "--out", "-", "--weights", "last.csv"],
}


@pytest.mark.parametrize(("command", "name"), [("forecast", "SIGINT"), ("filter", "SIGTERM")])
def test_a_signal_ends_a_live_pipe_as_its_end_would(tmp_path, command, name):
    flags = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    number = getattr(signal, "CTRL_BREAK_EVENT", getattr(signal, name))
    arguments = [sys.executable, "-m", "neurodyn", *COMMANDS[command], "--save", "state.npz"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        arguments, cwd=tmp_path, text=True, creationflags=flags, **pipes
    ) as child:
        try:
            rows = [f"{k / 2},{k % 5},{2 * (k % 5)}\n" for k in range(40)]
            print("t,u,y\n", *rows[:30], sep="", end="", file=child.stdin, flush=True)
            answers = [child.stdout.readline() for _ in range(31)]
            assert answers[-1].startswith("14.5,")
            print(*rows[30:], "20.0,0,1", sep="", end="", file=child.stdin, flush=True)
            child.send_signal(number)
            assert child.wait(120) == 0
        finally:
            child.kill()
        assert len(child.stdout.readlines()) == 10  # and not the row that was cut short
        assert "ends the input here" in child.stderr.read()
    assert nd.load(tmp_path / "state.npz").n_samples == 40
    assert (tmp_path / "last.csv").read_text().count("\n") > 2
