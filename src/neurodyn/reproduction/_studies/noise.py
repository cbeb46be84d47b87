"""Examples 4.1 and 4.2 under noise."""

import numpy as np

from neurodyn.reproduction._studies import _thesis
from neurodyn.reproduction._study import Finding, Outcome, verdict
from neurodyn.tracking.simulation import Noise, SylvesterProblem, compare
from neurodyn.zeroing import as_activation, matched_gain, white_noise_response
from neurodyn.zeroing.activations import COMPARED

SOURCE = _thesis.SOURCE
_LEVEL = 0.1
_MATCHES = {"gain": "equal gain", "noise": "equal effort"}


def run() -> Outcome:
    """Add white noise of strength 0.1 to each network, at equal gain and at equal effort."""
    figures = {}
    for number, problem in _thesis.examples().items():
        runs = {
            name: compare(problem, match=match, noise=Noise(white=_LEVEL))
            for match, name in _MATCHES.items()
        }
        figure = _thesis.residual_figure(f"Example {number}, white noise", runs, (5e-3, 2))
        figure.legends[0].texts[-1].set_text("settling time without noise")
        figures[f"example-{number}-noise"] = figure

    # The residual's statistics do not depend on the equation, so these serve both examples.
    cases = {
        "white noise, at equal gain": ("Least affected of the six", _stationary("gain")),
        "white noise, at equal effort": ("Effort was not matched", _stationary("noise")),
        "noise in the measured residual, at equal gain": ("Not reported", _misread()),
    }
    findings = [
        Finding(
            f"Tunable is the most robust to {case}.",
            published,
            f"RMS residual of an entry: {_thesis.ranking(scores)}.",
            verdict(_thesis.tunable_wins(scores)),
        )
        for case, (published, scores) in cases.items()
    ]
    return Outcome(findings, figures)


def _stationary(match: str) -> dict[str, float]:
    laws = {name: as_activation(name) for name in COMPARED}
    return {
        name: white_noise_response(law, _LEVEL, matched_gain(law, match, white=_LEVEL)).residual
        for name, law in laws.items()
    }


def _misread() -> dict[str, float]:
    times = np.arange(5001) * 0.002
    problem = SylvesterProblem(np.eye(3), np.zeros((3, 3)), np.eye(3), ts=times)
    runs = compare(problem, x0=None, noise=Noise(measurement=_LEVEL))
    return {name: float(run.E[times > 2].std()) for name, run in runs.items()}
