"""Journals that version 0.1.0 wrote, each of a sweep that was interrupted after two rows."""

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neurodyn as nd

DATA = np.arange(4.0)
SETTINGS = {"k": [1, 2, 3], "name": ["a"]}


def job(k, name):
    return {"total": DATA.sum() * k, "z": k + 0.5j, "text": name * k}


def step_size(rule):
    return rule.step_size


def rules():
    return {"rule": [nd.rules.Normalized(size) for size in (0.1, 0.2, 0.3)]}


@pytest.fixture
def journal(tmp_path):
    return lambda name: shutil.copy(Path(__file__).parent / "journals" / f"{name}.jsonl", tmp_path)


same_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="written by Python 3.11")


@pytest.mark.parametrize(
    ("name", "function"), [("builtin", dict), pytest.param("function", job, marks=same_bytecode)]
)
def test_an_old_journal_resumes_its_own_sweep_and_no_other(journal, name, function):
    with warnings.catch_warnings(action="error"):
        result = nd.sweep(function, SETTINGS, workers=1, journal=journal(name))
    assert result.n_resumed == 2
    pd.testing.assert_frame_equal(result.table, nd.sweep(function, SETTINGS, workers=1).table)
    with pytest.raises(ValueError, match=r"differs in the job\."):
        nd.sweep(lambda k, name: k, SETTINGS, workers=1, journal=journal(name))
    with pytest.raises(ValueError, match=r"differs in the values of k\."):
        nd.sweep(function, SETTINGS | {"k": [1, 2, 4]}, workers=1, journal=journal(name))


@same_bytecode
def test_objects_that_a_release_has_changed_do_not_lose_the_rows(journal):
    with warnings.catch_warnings(action="ignore"):
        result = nd.sweep(step_size, rules(), workers=1, journal=journal("rules"))
    assert (result.n_resumed, result.table["result"].tolist()) == (2, [0.1, 0.2, 0.3])


def test_the_command_resumes_an_old_journal_and_says_what_it_cannot_compare(cli, journal):
    def run(gains):
        line = f"sweep track example-4.1 --set gain={gains} --set stop=2 --workers 1 --journal"
        return cli(*line.split(), journal("command"))

    status, out, err = run("1,2,4")
    assert status == 0
    assert "Jobs: 3, 2 of them from the journal" in out
    assert "is from neurodyn 0.1.0, so the job cannot be compared" in err
    assert "differs in the values of gain." in run("1,2,5").err
