"""Learning curves of data reuse."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from neurodyn import models
from neurodyn._checks import Array
from neurodyn.online import Learner, Rule, rules
from neurodyn.plots.canvas import legend_below, new_figure
from neurodyn.reproduction._study import Finding, Outcome, Study, verdict

_SOURCE = "D. Mandic and J. Chambers, Recurrent Neural Networks for Prediction, 2001, chapter 8."
_INPUTS, _SAMPLES, _RUNS, _STEP, _NOISE = 8, 1500, 100, 0.01, 0.1
_REUSES = (1, 2, 5, 20, 10_000)
_STEADY = slice(1000, None)


class _Curves(NamedTuple):
    """Means over the runs: the relative weight error, and squared errors over the noise's."""

    misalignment: Array
    prior: Array
    posterior: Array


def _run() -> Outcome:
    """Learn eight weights from white inputs by LMS, with each sample used up to 10,000 times."""
    runs = list(map(_draw, range(_RUNS)))
    curves = {reuse: _curves(runs, rules.Gradient(_STEP), reuse) for reuse in _REUSES}
    limit = _curves(runs, rules.Normalized(1.0, floor=1e-12), 1)
    waits = {n: int(np.flatnonzero(each.misalignment < 0.1)[0]) + 1 for n, each in curves.items()}
    prior = {n: each.prior[_STEADY].mean() for n, each in curves.items()}
    posterior = {n: each.posterior[_STEADY].mean() for n, each in curves.items()}
    gap = abs(curves[_REUSES[-1]].misalignment / limit.misalignment - 1).max()
    findings = [
        Finding(
            "Reusing each sample speeds up convergence.",
            "Argued",
            f"Samples until the weight error is -10 dB: {_listed(waits, 'd')}.",
            verdict(_falls(waits)),
        ),
        Finding(
            "With many reuses, LMS becomes normalised LMS.",
            "Argued",
            f"With {_REUSES[-1]} uses, the learning curves agree to {gap:.0e} of their value.",
            verdict(gap < 0.01),
        ),
        Finding(
            "Reuse lowers the error.",
            "Argued, for the a posteriori error",
            "Steady MSE over the noise's variance. A posteriori, having seen the target: "
            f"{_listed(posterior, '.2f')}. Of real forecasts: {_listed(prior, '.2f')}.",
            verdict(_falls(posterior), _falls(prior)),
        ),
    ]
    return Outcome(findings, {"data-reuse": _figure(curves, limit)})


def _draw(seed: int) -> tuple[Array, Array, Array]:
    """Return one run's true weights, inputs and noisy targets."""
    rng = np.random.default_rng(seed)
    truth, xs = rng.standard_normal(_INPUTS), rng.standard_normal((_SAMPLES, _INPUTS))
    truth /= np.linalg.norm(truth)
    return truth, xs, xs @ truth + rng.normal(0, _NOISE, _SAMPLES)


def _curves(runs: list[tuple[Array, Array, Array]], rule: Rule, reuse: int) -> _Curves:
    learner, sums = Learner(models.Linear(_INPUTS), rule, reuse=reuse), np.zeros((3, _SAMPLES))
    for truth, xs, ys in runs:
        learner.reset()
        trace = learner.trace(xs, ys, weights_every=1)
        offsets = np.asarray(trace.weights) - truth
        sums[0] += np.vecdot(offsets, offsets)
        sums[1:] += np.square([trace.errors, trace.posterior_errors]) / _NOISE**2
    return _Curves(*sums / _RUNS)


def _falls(by_reuse: Mapping[int, float]) -> bool:
    return bool((np.diff(list(by_reuse.values())) < 0).all())


def _listed(by_reuse: Mapping[int, float], style: str) -> str:
    values, uses = (f"{value:{style}}" for value in by_reuse.values()), map(str, by_reuse)
    return f"{', '.join(values)} with {', '.join(uses)} uses"


def _figure(curves: Mapping[int, _Curves], limit: _Curves) -> Any:
    figure, panels = new_figure(3)
    labels = "weight error (dB)", "forecast MSE / noise (dB)", "a posteriori MSE / noise (dB)"
    samples = np.arange(1, _SAMPLES + 1)
    for k, (panel, label) in enumerate(zip(panels, labels, strict=True)):
        for reuse, each in curves.items():
            decibels = 10 * np.log10(np.maximum(each[k], 1e-30))
            panel.plot(samples, decibels, linewidth=0.9, label=f"{reuse} use{'s' * (reuse > 1)}")
        panel.set(ylabel=label, xlim=(0, 600))
    panels[0].plot(samples, 10 * np.log10(limit.misalignment), "k:", label="normalised LMS")
    panels[0].set_title(f"LMS with data reuse, mean of {_RUNS} runs")
    panels[2].set(xlabel="sample", ylim=(-20, 22))
    note = f"With {_REUSES[-1]} uses it is zero to rounding."
    panels[2].text(0.98, 0.92, note, ha="right", va="top", transform=panels[2].transAxes)
    legend_below(figure, 6)
    return figure


STUDY = Study("Learning curves of data reuse", _SOURCE, _run)
