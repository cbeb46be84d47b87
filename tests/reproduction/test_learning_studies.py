import pytest

from neurodyn.reproduction import all_studies

HOLDS, PARTLY, FAILS = "holds", "holds in part", "does not hold"


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        ("wavelet-neuron", [PARTLY, PARTLY, FAILS, FAILS, FAILS, FAILS]),
        ("growing-network", [HOLDS, HOLDS, FAILS, PARTLY]),
        ("data-reuse", [HOLDS, HOLDS, PARTLY]),
    ],
)
def test_verdicts_on_the_learning_sources(name, verdicts):
    outcome = all_studies()[name].run()
    assert [finding.verdict for finding in outcome.findings] == verdicts
    assert list(outcome.figures) == [name]
