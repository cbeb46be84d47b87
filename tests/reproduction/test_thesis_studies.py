import pytest

from neurodyn.reproduction import all_studies

HOLDS, PARTLY, FAILS = "holds", "holds in part", "does not hold"


@pytest.mark.parametrize(
    ("name", "verdicts", "figures"),
    [
        ("chattering", [FAILS, PARTLY, PARTLY], 1),
        ("convergence", [HOLDS, HOLDS, FAILS, HOLDS, HOLDS, FAILS, FAILS], 4),
        ("noise", [HOLDS, FAILS, FAILS], 2),
    ],
)
def test_verdicts_on_the_thesis(name, verdicts, figures):
    outcome = all_studies()[name].run()
    assert [finding.verdict for finding in outcome.findings] == verdicts
    assert len(outcome.figures) == figures


def test_command_writes_the_table_and_the_figures(cli, tmp_path):
    status, out, _ = cli("reproduce", "chattering", "--out", tmp_path / "new")
    assert status == 0
    assert "does not hold" in out
    assert "0.00133" in (tmp_path / "new" / "findings.md").read_text()
    assert (tmp_path / "new" / "chattering.png").stat().st_size > 10_000


def test_command_lists_its_studies_and_refuses_others(cli, tmp_path):
    assert "convergence" in cli("reproduce", "--list").out
    status, _, err = cli("reproduce", "chatter", "--out", tmp_path / "new")
    assert status == 1
    assert "'chattering'" in err
    assert not (tmp_path / "new").exists()
