"""A growing network on orthogonal functions against fixed ones."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.forecasting.scores import rmse
from neurodyn.forecasting.series import lagged, mackey_glass, rational_map
from neurodyn.models import GrowingNetwork, Node
from neurodyn.online import Learner, rules
from neurodyn.plots.canvas import legend_below, new_figure
from neurodyn.reproduction._study import Finding, Outcome, Study, verdict

_SOURCE = (
    "Ye. Bodyanskiy, I. Pliss and O. Slipchenko, Growing Neural Networks Based on Orthogonal "
    "Activation Functions, Proc. KDS 2006. Its recording of a rat's brain is not available, so "
    "chaotic series stand in for it."
)
_LAGS, _SAMPLES, _BLOCK, _NOISE = 5, 3200, 100, 1e-3


def _run() -> Outcome:
    """Learn a chaotic map online, and test the source's arguments on the Mackey-Glass series."""
    xs, ys = _task(rational_map(_SAMPLES + _LAGS))
    ys = ys + _NOISE * np.random.default_rng(0).standard_normal(len(ys))
    learners = {"growing": _learner(20), "whole pool": _fixed(20), "order 6": _fixed(6)}
    curves = {name: _follow(learner, xs, ys) for name, learner in learners.items()}
    late = {name: _rms(errors[len(errors) // 2 :]) for name, (errors, _) in curves.items()}
    sizes = {name: int(nodes[-1]) for name, (_, nodes) in curves.items()}
    scores = "; ".join(f"{name}, {sizes[name]} nodes: {late[name]:.2g}" for name in curves)
    findings = [
        Finding(
            "A network that chooses its nodes does as well as a larger fixed one.",
            "No figures at hand",
            f"RMSE of the second half's forecasts: {scores}.",
            verdict(late["growing"] < 1.1 * min(late.values()) and sizes["growing"] < 50),
        ),
        _exactness(learners["growing"], xs, ys),
        *_on_lagged_inputs(),
    ]
    return Outcome(findings, {"growing-network": _figure(curves)})


def _task(series: Array) -> tuple[Array, Array]:
    return lagged(2 * (series - series.min()) / np.ptp(series) - 1, _LAGS)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _learner(order: int, *, automatic: bool = True) -> Learner:
    model = GrowingNetwork(_LAGS, order=order, automatic=automatic)
    return Learner(model, rules.RLS(forgetting=1.0), scaling=None)


def _fixed(order: int) -> Learner:
    learner = _learner(order, automatic=False)
    for node in learner.structure.candidates():
        learner.structure.add(node.name)
    return learner


def _follow(learner: Learner, xs: Array, ys: Array) -> tuple[Array, Array]:
    """Return the RMS error of the forecasts in each block, and the nodes at its end."""
    errors, nodes = [], []
    for start in range(0, len(ys), _BLOCK):
        block = slice(start, start + _BLOCK)
        errors.append(rmse(ys[block], learner.run(xs[block], ys[block])))
        nodes.append(len(learner.structure.nodes()))
    return np.array(errors), np.array(nodes)


def _regression(learner: Any, xs: Array) -> tuple[list[int], Array, Array]:
    """Return the active nodes, their values by NumPy's polynomials, and their moments."""
    order = learner.model.order
    legendre = np.polynomial.legendre.legvander(xs, order) * np.sqrt(2 * np.arange(order + 1) + 1)
    values = {f"P{j}(x{i})": legendre[:, i, j] for i in range(_LAGS) for j in range(1, order + 1)}
    names = [node.name for node in learner.structure.nodes()]
    features = np.column_stack([values.get(name, np.ones(len(xs))) for name in names])
    moments = features.T @ features + learner.model.ridge * np.eye(len(names))
    return [learner.model.pool.index(name) for name in names], features, moments


def _exactness(learner: Learner, xs: Array, ys: Array) -> Finding:
    active, features, moments = _regression(learner, xs)
    gap = abs(learner.weights[active] - np.linalg.solve(moments, features.T @ ys)).max()
    return Finding(
        "Nodes can be added and deleted with no retraining.",
        "Derived",
        f"After all its changes the weights are within {gap:.0e} of a batch fit. That needs sums "
        "over the whole pool from the first sample, so a sample costs as much as for all nodes.",
        verdict(gap < 1e-6),
    )


def _on_lagged_inputs() -> list[Finding]:
    xs, ys = _task(mackey_glass(_SAMPLES + _LAGS))
    learner = _fixed(5)
    learner.run(xs, ys)
    _, features, moments = _regression(learner, xs)
    P = np.linalg.inv(moments)
    coupling = abs(P / np.sqrt(np.outer(P.diagonal(), P.diagonal())) - np.eye(len(P))).max()
    full, diagonal = P @ features.T @ ys, features.T @ ys / moments.diagonal()
    by_weight = _pruned(learner, lambda node: abs(node.weight), xs, ys)
    by_worth = _pruned(learner, lambda node: node.worth, xs, ys)
    excess = by_weight / by_worth
    return [
        Finding(
            "With orthogonal nodes, the matrix P of least squares tends to the identity.",
            "Argued",
            f"On lagged inputs its normalised off-diagonal entries reach {coupling:.3f}. Treating "
            f"the nodes as orthogonal raises the RMSE from {rmse(ys, features @ full):.2g} to "
            f"{rmse(ys, features @ diagonal):.2g}.",
            verdict(coupling < 0.1),
        ),
        Finding(
            "The node with the smallest weight is the one to delete.",
            "Argued",
            f"Pruning {len(P)} nodes to one, that choice leaves up to {excess.max():.2f} times the "
            f"RMSE of deleting by exact worth, and more than it at {(excess > 1.01).sum()} of the "
            f"{len(excess)} sizes.",
            verdict(excess.max() < 1.01, excess.max() < 1.5),  # the best choice; nearly as good
        ),
    ]


def _pruned(learner: Learner, measure: Callable[[Node], float], xs: Array, ys: Array) -> Array:
    """Return the RMSE after each deletion of the node that is least by `measure`."""
    learner, errors = copy.deepcopy(learner), []
    while nodes := learner.structure.nodes()[1:]:
        learner.structure.delete(min(nodes, key=measure).name)
        errors.append(rmse(ys, learner.predict(xs)))
    return np.array(errors)


def _figure(curves: dict[str, tuple[Array, Array]]) -> Any:
    figure, (above, below) = new_figure(2)
    for name, (errors, nodes) in curves.items():
        samples = _BLOCK * np.arange(1, len(errors) + 1)
        above.semilogy(samples, errors, label=name if name == "growing" else f"fixed, {name}")
        below.plot(samples, nodes)
    above.set(ylabel="RMS forecast error", title="Learning the chaotic map online")
    below.set(xlabel="sample", ylabel="active nodes", ylim=(0, None))
    legend_below(figure, 3)
    return figure


STUDY = Study("A growing network on orthogonal functions against fixed ones", _SOURCE, _run)
