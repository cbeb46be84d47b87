"""The example programs run, and do what they say."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def figures_printed(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        *lines, _ = capsys.readouterr().out.splitlines()
        return [float(line.removesuffix(" m").split()[-1]) for line in lines]

    return figures_printed


def test_only_the_adaptive_controller_survives_the_change(run):
    fixed, adaptive = run("adaptive_control")
    assert adaptive < 0.01 < 100 < fixed


def test_the_arm_follows_its_path_whenever_it_can(run):
    with pytest.warns(UserWarning, match="out of reach"):
        before, beyond, after = run("arm")
    assert max(before, after) < 1e-9 < 0.1 < beyond
