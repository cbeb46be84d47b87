"""Batch training of any network on its one-step, k-step or free-run error."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_count, as_finite, as_real
from neurodyn._memory import check_fits
from neurodyn._threads import single_threaded_blas
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.records import Record, as_records, cut
from neurodyn.identification._data.splits import without_gaps
from neurodyn.identification._fitting.objective import Objective, Point
from neurodyn.identification._fitting.optimisers import (
    Accept,
    Optimiser,
    descend,
    growing_horizons,
    levenberg_marquardt,
    through_horizons,
)
from neurodyn.identification._fitting.simulator import Fit, NetworkSimulator
from neurodyn.networks import Input, Layer, Loss, Measured, Network

METHODS = ("levenberg-marquardt", "newton", "l-bfgs")

_SHORTEST_HORIZON = 8
# `descend` decides when to stop, so SciPy's own limits are out of the way.
_SCIPY_OPTIONS = {
    "L-BFGS-B": {"maxcor": 30, "maxls": 50, "ftol": 0, "gtol": 0, "maxiter": 1e9, "maxfun": 1e9},
    "trust-exact": {"eta": 0, "gtol": 1e-10, "maxiter": 1e9},
}
# SciPy's line search needs finite values, so it sees none above this multiple of the best.
_CEILING = 10.0
# Before SciPy 1.17, the trust-region step can loop for ever on a singular Hessian.
_RIDGE = 1e-12


class Training(NamedTuple):
    """The result of `train`.

    Attributes
    ----------
    network : Network
        The one that was given.
    weights : ndarray, shape (n_weights,)
    starts : ndarray, shape (segments, n_states)
        The starting state of each experiment, or with `horizon`, of each segment.
    history : ndarray
        The root mean square error at the start of the last horizon and after each iteration.
    """

    network: Network
    weights: Array
    starts: Array
    history: Array


def train(
    network: Network,
    u: Any,
    y: Any,
    *,
    weights: ArrayLike | None = None,
    method: str = "levenberg-marquardt",
    horizon: int | None = None,
    grow_horizon: bool = False,
    estimate_start: bool = True,
    weight_decay: float = 0.0,
    iterations: int = 100,
    tolerance: float = 1e-6,
) -> Training:
    """Minimise ``mean(error²) + weight_decay * sum(weights²)`` over the weights of `network`.

    The data are used as given, so standardise them first.

    Parameters
    ----------
    network : Network
    u, y : array_like, shape (samples,) or (samples, channels)
        A list holds separate experiments. NaN in `y` is a missing sample.
    weights : array_like, optional
        Where to start; by default the network's initial weights.
    method : {"levenberg-marquardt", "newton", "l-bfgs"}
        On RTRL Jacobians; SciPy's "trust-exact" on the exact Hessian; or its "L-BFGS-B" on BPTT
        gradients.
    horizon : int, optional
        By default the error is that of a free run. With 1, measured outputs are fed back in place
        of the network's own. With k, the run starts afresh every k samples: from the data where
        the state holds past inputs and outputs, and elsewhere from estimates (multiple shooting).
    grow_horizon : bool
        Reach `horizon` by way of shorter ones, as integrating, lightly damped and unstable plants
        need.
    estimate_start : bool
        Whether to estimate starting states; if not, each experiment starts from zero.
    weight_decay : float
    iterations : int
        The most, for each horizon.
    tolerance : float
        Stop when the objective falls by less than this fraction an iteration.

    Raises
    ------
    DivergenceError
        If the network blows up at the weights that it starts from.

    Examples
    --------
    >>> from neurodyn.networks import narx, simulate
    >>> network = narx(1, 0, input_delays=[1], output_delays=[1])
    >>> u = np.random.default_rng(0).standard_normal(100)
    >>> y = simulate(network, [0.5, 0.9, 0.1], u).outputs
    >>> train(network, u, y).weights.round(6)
    array([0.5, 0.9, 0.1])
    """
    wholes = _checked_records(network, u, y)
    first = (
        network.initial_weights() if weights is None else as_finite(weights, "weights", real=True)
    )
    if first.shape != (network.n_weights,):
        raise ValueError(f"weights has shape {first.shape}, but must be ({network.n_weights},).")
    method = as_choice(method, "method", METHODS)
    limits = as_count(iterations, "iterations"), as_real(tolerance, "tolerance", at_least=0)
    decay = as_real(weight_decay, "weight_decay", at_least=0)
    longest = max(len(each.u) for each in wholes)
    length = longest if horizon is None else min(as_count(horizon, "horizon"), longest)
    runner = network
    if horizon == 1:
        runner, length = _teacher_forced(network), longest
    records = [segment for each in wholes for segment in cut(each, length)]
    history: list[float] = []

    def improve(fit: Fit, segments: list[Record]) -> Fit:
        nonlocal history
        free = np.arange(runner.n_states)
        if len(segments) > len(wholes):
            free = _hidden_entries(runner)
        elif not estimate_start:
            fit, free = fit._replace(starts=0 * fit.starts), free[:0]
        _check_size(method, runner, len(segments), len(free))
        objective = Objective(fit, segments, decay=decay, free=free)
        point, history = descend(objective, *limits, optimiser=_optimiser(method, runner))
        if not math.isfinite(point.value):
            raise DivergenceError(
                f"The network blows up within {max(len(each.u) for each in segments)} samples. "
                "Give a shorter horizon, grow_horizon=True, or other weights to start from."
            )
        return objective.fit_at(point.unknowns)

    shortest = max(_SHORTEST_HORIZON, 4 * len(_hidden_entries(runner)))
    horizons = growing_horizons(shortest, length) if grow_horizon and horizon != 1 else []
    starts = _starts_from_data(runner, wholes, length, horizons[0] if horizons else length)
    fit = Fit(NetworkSimulator(runner), first.copy(), starts)
    with single_threaded_blas():
        fit = improve(
            through_horizons(fit, records, horizons, improve) if horizons else fit, records
        )
    return Training(network, fit.parameters.copy(), fit.starts, np.sqrt(history))


def _optimiser(method: str, network: Network) -> Optimiser:
    if method == "levenberg-marquardt":
        return levenberg_marquardt
    hessian = functools.partial(segment_hessian, network) if method == "newton" else None
    return functools.partial(_minimize, hessian)


def segment_hessian(network: Network, weights: Array, start: Array, segment: Record) -> Array:
    """Return the exact Hessian of half the squared errors, for the weights and then the start."""
    return Loss(network, segment.u, segment.y).hessian(weights, start, wrt="both")


def _minimize(
    of_segment: Callable[[Array, Array, Record], Array] | None,
    objective: Objective,
    best: Point,
    accept: Accept,
) -> None:
    """Run SciPy's trust-exact if there is a Hessian `of_segment`, and else its L-BFGS-B."""
    latest = best

    def at(unknowns: Array) -> Point:
        nonlocal latest
        if not np.array_equal(unknowns, latest.unknowns):
            latest = objective.evaluate(unknowns.copy())
        return latest

    def value_and_gradient(unknowns: Array) -> tuple[float, Array]:
        point, ceiling = at(unknowns), _CEILING * best.value
        if point.value < ceiling:
            return point.value, objective.gradient(point)
        return ceiling, np.zeros_like(unknowns)

    def hessian(unknowns: Array) -> Array:
        identity = np.eye(len(unknowns))
        if of_segment is None or at(unknowns).value > best.value:
            return identity  # SciPy asks even at a point that it is about to reject
        exact = objective.hessian(latest, of_segment)
        return exact + _RIDGE * np.abs(exact).max() * identity

    def report(intermediate_result: Any) -> None:  # SciPy goes by the argument's name
        nonlocal best
        if intermediate_result.fun < best.value:
            best = at(intermediate_result.x)
            if not accept(best) or best.value == 0:
                raise StopIteration

    method = "trust-exact" if of_segment else "L-BFGS-B"
    scipy.optimize.minimize(
        value_and_gradient,
        best.unknowns.copy(),
        method=method,
        jac=True,
        hess=hessian if of_segment else None,
        callback=report,
        options=_SCIPY_OPTIONS[method],
    )


def _checked_records(network: Network, u: Any, y: Any) -> list[Record]:
    if not isinstance(network, Network):
        raise TypeError(f"network must be a Network from neurodyn.networks, not {network!r}.")
    records = [each for each in as_records(u, y)[0] if len(each.u)]
    if not any(np.isfinite(each.y).any() for each in records):
        raise ValueError("y has no measured samples.")
    sizes = tuple(each.shape[1] for each in records[0])
    if sizes != (network.n_inputs, network.n_outputs):
        raise ValueError(
            f"u and y have {sizes[0]} and {sizes[1]} channels, but the network has "
            f"{network.n_inputs} inputs and {network.n_outputs} outputs."
        )
    return records


def _teacher_forced(network: Network) -> Network:
    """Return the one-step form; a network that does not feed its output back is its own."""
    feeds_back = any(link.source == network.output and any(link.delays) for link in network.links)
    return network.teacher_forced() if feeds_back else network


def _recorded_entries(network: Network) -> list[tuple[Array, int, Array]]:
    """Return the state's past inputs and outputs: where, how old, and which columns of [u, y]."""
    found, column = [], 0
    for part in network.layers:
        if isinstance(part, Input):
            columns, column = column + np.arange(part.size), column + part.size
        elif isinstance(part, Measured) or (
            isinstance(part, Layer) and part.name == network.output
        ):
            columns = network.n_inputs + np.arange(network.n_outputs)
        else:
            continue
        delays = [
            delay for link in network.links if link.source == part.name for delay in link.delays
        ]
        ages = range(1, max(delays, default=0) + 1)
        found += [(network.state_index(part.name, age), age, columns) for age in ages]
    return found


def _hidden_entries(network: Network) -> Array:
    recorded = [entry for entries, _, _ in _recorded_entries(network) for entry in entries]
    return np.setdiff1d(np.arange(network.n_states), recorded)


def _starts_from_data(network: Network, records: list[Record], length: int, shortest: int) -> Array:
    """Return a state for every `shortest` samples of every segment of `length`."""
    blocks = []
    for record in records:
        signals, samples = np.hstack(without_gaps(record)), np.arange(len(record.u))
        firsts = samples[samples % length % shortest == 0]
        blocks.append(np.zeros((len(firsts), network.n_states)))
        for entries, age, columns in _recorded_entries(network):
            blocks[-1][:, entries] = signals[np.maximum(firsts - age, 0)][:, columns]
    return np.concatenate(blocks)


def _check_size(method: str, network: Network, n_segments: int, n_free: int) -> None:
    weights, starts = network.n_weights, n_segments * n_free
    entries = {"newton": (weights + starts) ** 2, "l-bfgs": 0}.get(
        method, weights * (weights + starts)
    )
    check_fits(6 * 8 * entries, f"The method {method!r}", "Use 'l-bfgs' or a longer horizon.")
