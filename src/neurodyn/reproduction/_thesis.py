"""The studies of the thesis on tunable activations: chattering, convergence and noise."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from neurodyn.io.problems import read_problem
from neurodyn.plots.canvas import legend_below, new_figure
from neurodyn.plots.zeroing import draw_residuals
from neurodyn.reproduction._study import Finding, Outcome, Study, verdict
from neurodyn.tracking.simulation import (
    Noise,
    Problem,
    Simulation,
    compare,
    continuous,
    discrete,
)
from neurodyn.zeroing import as_activation, matched_gain, white_noise_response
from neurodyn.zeroing.activations import COMPARED, SignPower, Tunable

_START = 1.5
_PLAIN, _REMEDY = SignPower(r=0.2), SignPower(r=0.2, k1=1e-4, k2=15.0)

_MATCHES = {"gain": "equal gain", "peak": "equal peak rate"}

_NOISE_LEVEL = 0.1
_NOISE_MATCHES = {"gain": "equal gain", "noise": "equal effort"}

_SOURCE = (
    'S. Zhang, "Recurrent neural networks with tunable activation functions to solve Sylvester '
    'equation", M.S. thesis, University of Southern California, 2017. It states neither its gain '
    "nor its starts, so its figures can be matched in shape only."
)


def _chattering() -> Outcome:
    """Integrate ``dx/dt = -k1 sig^r(x) - k2 x`` exactly, and by Euler's method."""
    exact, euler = _paths(_PLAIN, 0.01)
    cycle, finer = abs(euler.X[-1].item()), abs(_paths(_PLAIN, 0.001)[1].X[-1].item())
    remedied = abs(_paths(_REMEDY, 0.01)[1].X[-1].item())
    near, far = ([SignPower(r).settling_time(x0) for r in (0.2, 0.5, 0.8)] for x0 in (_START, 100))
    findings = [
        Finding(
            "The law dx/dt = -sig^0.2(x) chatters about zero.",
            "Chatter, put down to the differential equation",
            f"The exact flow is {exact.X[-1].item():g} from t = {exact.settling_time:.4g} on. "
            f"Euler's method oscillates by {cycle:.3g} at step 0.01 and {finer:.3g} at step 0.001: "
            "the chatter is the integrator's.",
            verdict(np.any(exact.X < 0)),
        ),
        Finding(
            "A small k1 and a large linear term remove the chatter.",
            "The remedy k1 = 1e-4, k2 = 15",
            f"Euler's oscillation shrinks from {cycle:.3g} to {remedied:.3g}, and remains.",
            verdict(remedied < cycle, remedied == 0),
        ),
        Finding(
            "A smaller r settles sooner.",
            "Smaller r is faster",
            "For r = 0.2, 0.5, 0.8 the times are {:.3g}, {:.3g}, {:.3g} from x = 1.5, but "
            "{:.3g}, {:.3g}, {:.3g} from x = 100.".format(*near, *far),
            verdict(near == sorted(near), far == sorted(far)),
        ),
    ]

    figure, panels = new_figure(2, 2, share_x=False)
    for law, whole, close in zip((_PLAIN, _REMEDY), panels[:2], panels[2:], strict=True):
        exact, euler = _paths(law, 0.01)
        late = np.abs(exact.times - exact.settling_time - 0.3) < 0.25
        for panel, rows in ((whole, slice(None)), (close, late)):
            panel.plot(euler.times[rows], euler.X[rows, 0, 0], "C1", label="Euler, step 0.01")
            panel.plot(exact.times[rows], exact.X[rows, 0, 0], "k--", label="exact flow")
            panel.set(xlabel="t", ylabel="x")
        whole.set_title(f"r = {law.r:g}, k1 = {law.k1:g}, k2 = {law.k2:g}")
        close.set_title("after the settling time, magnified")
    panels[0].legend(frameon=False)
    return Outcome(findings, {"chattering": figure})


def _paths(law: SignPower, step: float) -> tuple[Simulation, Simulation]:
    problem = Problem("sylvester", 1.0, 0.0, 0.0, ts=np.arange(round(3 / step) + 1) * step)
    return (
        continuous(problem, x0=_START, activation=law),
        discrete(problem, x0=_START, activation=law, scheme="euler"),
    )


def _convergence() -> Outcome:
    """Run the six activations from X = 0, at equal gain and at equal effort."""
    findings, figures = [], {}
    for number, problem in _examples().items():
        runs = {match: compare(problem, x0=0.0, match=match) for match in _MATCHES}
        figures[f"example-{number}-convergence"] = _residual_figure(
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
                    f"Time to 1e-6: {_ranking(times[match])}.",
                    verdict(_tunable_wins(times[match])),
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


def _noise() -> Outcome:
    """Add white noise of strength 0.1 to each network, at equal gain and at equal effort."""
    figures = {}
    for number, problem in _examples().items():
        runs = {
            name: compare(problem, match=match, noise=Noise(white=_NOISE_LEVEL))
            for match, name in _NOISE_MATCHES.items()
        }
        title = f"Example {number}, white noise"
        figures[f"example-{number}-noise"] = _residual_figure(title, runs, (5e-3, 2))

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
            f"RMS residual of an entry: {_ranking(scores)}.",
            verdict(_tunable_wins(scores)),
        )
        for case, (published, scores) in cases.items()
    ]
    return Outcome(findings, figures)


def _stationary(match: str) -> dict[str, float]:
    laws = {name: as_activation(name) for name in COMPARED}
    return {
        name: white_noise_response(
            law, _NOISE_LEVEL, matched_gain(law, match, white=_NOISE_LEVEL)
        ).residual
        for name, law in laws.items()
    }


def _misread() -> dict[str, float]:
    times = np.arange(5001) * 0.002
    problem = Problem("sylvester", np.eye(3), np.zeros((3, 3)), np.eye(3), ts=times)
    runs = compare(problem, x0=None, noise=Noise(measurement=_NOISE_LEVEL))
    return {name: float(run.E[times > 2].std()) for name, run in runs.items()}


def _examples() -> dict[str, Problem]:
    """Return examples 4.1 and 4.2, by number."""
    return {
        number: read_problem(f"example-{number}", step=0.01, stop=10.0).for_simulation()
        for number in ("4.1", "4.2")
    }


def _residual_figure(
    title: str, runs: Mapping[str, Mapping[str, Simulation]], limits: tuple[float, float]
) -> Figure:
    """Draw the residuals of each named comparison in a panel of its own."""
    figure, panels = new_figure(1, len(runs))
    for panel, (name, compared) in zip(panels, runs.items(), strict=True):
        draw_residuals(panel, compared)
        panel.set(title=f"{title}, {name}", ylim=limits)
    legend_below(figure, 4)
    return figure


def _ranking(scores: Mapping[str, float]) -> str:
    """List the scores, best first."""
    ranked = sorted(scores, key=scores.__getitem__)
    return ", ".join(f"{name} {scores[name]:.3g}" for name in ranked)


def _tunable_wins(scores: Mapping[str, float]) -> bool:
    """Say whether the tunable activation has the lowest score."""
    return min(scores, key=scores.__getitem__) == "tunable"


CHATTERING = Study("Chattering of a finite-time law (example 3.1)", _SOURCE, _chattering)
CONVERGENCE = Study("Convergence and solutions of examples 4.1 and 4.2", _SOURCE, _convergence)
NOISE = Study("Examples 4.1 and 4.2 under noise", _SOURCE, _noise)
