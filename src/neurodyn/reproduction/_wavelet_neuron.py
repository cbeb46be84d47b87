"""The double wavelet-neuron against its baselines, as published and fairly trained."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neurodyn import models, networks
from neurodyn._checks import Array
from neurodyn.forecasting.scores import rmse, trefferquote, wegstrecke
from neurodyn.forecasting.series import lagged, rational_map
from neurodyn.identification import train
from neurodyn.online import Learner, Model, Rule, rules
from neurodyn.plots.canvas import legend_below, new_figure
from neurodyn.reproduction._study import Finding, Outcome, Study, verdict

_SOURCE = (
    "Ye. Bodyanskiy, N. Lamonova and O. Vynokurova, on the double wavelet-neuron, Proc. KDS 2006. "
    "Only its table and conclusions were at hand: the series and the rule are as recalled, and "
    "the wavelet, its layout and the number of passes are our own choices."
)
_LAGS, _TRAINING, _TEST = 5, 10_000, 500
_SLACK = 2.0  # a figure counts as matched within this factor
_DOUBLE, _SINGLE, _RBF, _MLP = "double wavelet-neuron", "wavelet neuron", "RBF network", "MLP"


class _Score(NamedTuple):
    rmse: float
    wegstrecke: float
    trefferquote: float
    n_weights: int

    def __str__(self) -> str:
        return (
            f"RMSE {self.rmse:.4g}, Wegstrecke {self.wegstrecke:.4g}, "
            f"Trefferquote {self.trefferquote:.1f} ({self.n_weights} weights)"
        )


_PUBLISHED = {
    _DOUBLE: _Score(0.0078, 1.0, 99.8, 105),
    _SINGLE: _Score(0.0101, 0.98, 98.8, 100),
    _RBF: _Score(0.5774, 0.4883, 55.2, 100),
    _MLP: _Score(0.6132, 0.5882, 75.5, 115),
}


class _Experiment:
    """One-step prediction of the map, scaled to [-1, 1], with weights frozen for the test."""

    def __init__(self) -> None:
        series = rational_map(_LAGS + _TRAINING + _TEST)
        low, high = series[: _LAGS + _TRAINING].min(), series[: _LAGS + _TRAINING].max()
        self._unit = (high - low) / 2
        xs, ys = lagged((series - low) / self._unit - 1, _LAGS)
        self.xs, self._test_xs = np.split(xs, [_TRAINING])
        self.ys, self._test_ys = np.split(ys, [_TRAINING])

    def learn(self, model: Model, rule: Rule, passes: int = 1) -> _Score:
        learner = Learner(model, rule, scaling=None)
        for _ in range(passes):
            learner.run(self.xs, self.ys)
        return self.score(learner.predict(self._test_xs), len(learner.weights))

    def fit(self, network: networks.Network) -> _Score:
        weights = train(network, self.xs, self.ys, iterations=100).weights
        outputs = networks.simulate(network, weights, self._test_xs).outputs
        return self.score(outputs[:, 0], len(weights))

    def score(self, predictions: Array, n_weights: int) -> _Score:
        pair, last = (self._test_ys, predictions), self._test_xs[:, 0]
        shares = wegstrecke(*pair, last), trefferquote(*pair, last)
        return _Score(self._unit * rmse(*pair), *shares, n_weights)


def _run() -> Outcome:
    """Train each model of the table by the source's kind of rule, and then as well as it can be."""
    task, mlp = _Experiment(), networks.mlp(_LAGS, (16,))
    single = models.WaveletNeuron(_LAGS)
    bells = models.RBF(_LAGS, 99).fitted_to(task.xs)
    narrow = models.RBF(_LAGS, centres=bells.placed, width=0.1)
    least_squares = rules.RLS(forgetting=1.0, initial_covariance=1e6)
    kalman = rules.Kalman(noise=1e-6, process_noise=0.0)
    published_form = models.DoubleWaveletNeuron(_LAGS, bypass=False)
    alike = {
        _DOUBLE: ("its own rule, 100 passes", task.learn(published_form, rules.PerSynapse(), 100)),
        _SINGLE: ("constant step, 100 passes", task.learn(single, rules.Gradient(0.03), 100)),
        _RBF: ("RLS, narrow bells", task.learn(narrow, least_squares)),
        _MLP: ("constant step, one pass", task.learn(mlp, rules.Gradient(0.02))),
    }
    fair = {
        _DOUBLE: ("Kalman, one pass", task.learn(models.DoubleWaveletNeuron(_LAGS), kalman)),
        _SINGLE: ("RLS, one pass", task.learn(single, least_squares)),
        _RBF: ("RLS, default width", task.learn(bells, least_squares)),
        _MLP: ("Levenberg-Marquardt", task.fit(mlp)),
    }
    return Outcome(list(_findings(alike, fair)), {"wavelet-neuron": _figure(alike, fair)})


def _findings(
    alike: dict[str, tuple[str, _Score]], fair: dict[str, tuple[str, _Score]]
) -> Iterator[Finding]:
    for name, published in _PUBLISHED.items():
        trials = alike[name], fair[name]
        if name in (_DOUBLE, _SINGLE):
            claim = f"The {name} reaches the published error."
            checks = [score.rmse <= published.rmse for _, score in trials]
        else:
            claim = f"The published error is a fair measure of an {name} of this size."
            checks = [all(_SLACK * score.rmse >= published.rmse for _, score in trials)]
        measured = " ".join(f"By {how}: {score}." for how, score in trials)
        yield Finding(claim, str(published), measured, verdict(*checks))

    errors = {name: score.rmse for name, (_, score) in fair.items()}
    yield Finding(
        "The outer stage is what improves on the wavelet neuron.",
        "0.0078 against 0.0101, but by different rules",
        f"Under equal training, RMSE {errors[_DOUBLE]:.2g} against {errors[_SINGLE]:.2g}.",
        verdict(errors[_DOUBLE] < 0.9 * errors[_SINGLE]),
    )
    ranked = sorted(errors, key=errors.__getitem__)
    yield Finding(
        "The double wavelet-neuron is the most accurate of the four.",
        "Over 70 times better than the RBF network and the MLP",
        f"Fairly trained: {', '.join(f'{name} {errors[name]:.2g}' for name in ranked)}.",
        verdict(ranked[0] == _DOUBLE),
    )


def _figure(alike: dict[str, tuple[str, _Score]], fair: dict[str, tuple[str, _Score]]) -> Any:
    figure, (panel,) = new_figure()
    published = {name: ("", score) for name, score in _PUBLISHED.items()}
    kinds = {"published": published, "trained alike": alike, "fairly trained": fair}
    for k, (label, trials) in enumerate(kinds.items()):
        errors = [score.rmse for _, score in trials.values()]
        places, colour = np.arange(len(errors)) + 0.27 * (k - 1), ["0.6", "C1", "C0"][k]
        bars = panel.bar(places, errors, 0.25, label=label, color=colour, log=True)
        panel.bar_label(bars, fmt="%.2g", fontsize=8)
    panel.set_xticks(range(len(_PUBLISHED)), list(_PUBLISHED))
    panel.set(ylabel="test RMSE", title="One-step prediction of the chaotic map")
    legend_below(figure, 3)
    return figure


STUDY = Study(
    "The double wavelet-neuron against its baselines, as published and fairly trained",
    _SOURCE,
    _run,
)
