"""Convergence and solutions of examples 4.1 and 4.2."""

import math

import numpy as np

from neurodyn.reproduction._studies import _thesis
from neurodyn.reproduction._study import Finding, Outcome, verdict
from neurodyn.tracking.simulation import Simulation, compare
from neurodyn.zeroing import as_activation
from neurodyn.zeroing.activations import Tunable

SOURCE = _thesis.SOURCE
_MATCHES = {"gain": "equal gain", "peak": "equal peak rate"}


def run() -> Outcome:
    """Run the six activations from X = 0, at equal gain and at equal effort."""
    findings, figures = [], {}
    for number, problem in _thesis.examples().items():
        runs = {match: compare(problem, x0=0.0, match=match) for match in _MATCHES}
        figures[f"example-{number}-convergence"] = _thesis.residual_figure(
            f"Example {number}", {_MATCHES[match]: runs[match] for match in runs}, (1e-8, 5)
        )

        tunable = runs["gain"]["tunable"]
        figures[f"example-{number}-solution"] = tunable.plot(
            f"Example {number}, tunable activation"
        )
        error = tunable.error[tunable.times >= tunable.settling_time].max()
        bound = Tunable().settling_bound(np.abs(tunable.E[0]).max())
        times = {match: _times_to_small(runs[match]) for match in runs}
        findings += [
            Finding(
                f"Example {number}: the tunable network reaches the solution in finite time.",
                f"By t = {bound:.4g}, the bound of theorem 3.7 for this start",
                f"At t = {tunable.settling_time:.4g}; the error is at most {error:.1g} afterwards.",
                verdict(tunable.settling_time <= bound and error < 1e-9),
            ),
            *(
                Finding(
                    f"Example {number}: tunable converges fastest, at {_MATCHES[match]}.",
                    "Fastest of the six" + ("" if match == "gain" else "; effort was not matched"),
                    f"Time to 1e-6: {_thesis.ranking(times[match])}.",
                    verdict(_thesis.tunable_wins(times[match])),
                )
                for match in runs
            ),
        ]
    return Outcome([*findings, _printed_bound()], figures)


def _times_to_small(runs: dict[str, Simulation]) -> dict[str, float]:
    return {
        name: as_activation(name).settling_time(np.abs(run.E[0]).max(), run.gain or 1.0, 1e-6)
        for name, run in runs.items()
    }


def _printed_bound() -> Finding:
    law, e0 = Tunable(), 0.25
    printed = 2 * math.log1p(law.k1 / law.k2 * e0 ** (1 - law.r)) / (law.k2 * (1 - law.r))
    return Finding(
        "Theorem 3.7 bounds the settling time from a residual below 1.",
        f"At most {printed:.5f} from 0.25",
        f"{law.settling_time(e0):.5f}. The theorem has k1/k2 for k2/k1; corrected, it gives "
        f"{law.settling_bound(e0):.5f}.",
        verdict(law.settling_time(e0) <= printed),
    )
