"""Chattering of a finite-time law (example 3.1)."""

import numpy as np

from neurodyn.plots.canvas import new_figure
from neurodyn.reproduction._studies import _thesis
from neurodyn.reproduction._study import Finding, Outcome, verdict
from neurodyn.tracking.simulation import Simulation, SylvesterProblem, continuous, discrete
from neurodyn.zeroing.activations import SignPower

SOURCE = _thesis.SOURCE
_START = 1.5
_PLAIN, _REMEDY = SignPower(r=0.2), SignPower(r=0.2, k1=1e-4, k2=15.0)


def run() -> Outcome:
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
    problem = SylvesterProblem(1.0, 0.0, 0.0, ts=np.arange(round(3 / step) + 1) * step)
    return (
        continuous(problem, x0=_START, activation=law),
        discrete(problem, x0=_START, activation=law, scheme="euler"),
    )
