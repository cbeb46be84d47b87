"""Short stand-ins for long records, on which process models are compared."""

import dataclasses
import math

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._fitting.prediction_error import Problem, Process

_SMOOTH = 0.9  # the correlation across a block of samples that may be averaged


def reduced(problem: Problem, most: int) -> tuple[Problem, int]:
    """Return at most this many samples: means of blocks if the output is slow, and their length."""
    y, factor = np.nan_to_num(problem.y), 1
    smooth = _SMOOTH * (y[1:] @ y[:-1])
    while len(y) > most * factor and y[2 * factor :] @ y[: -2 * factor] > smooth > 0:
        factor *= 2
    if factor == 1 or problem.feedback.any() or problem.length < 50 * factor:
        return part_of(problem, most), 1
    inputs, outputs = [], []
    for span in problem.spans:
        # The first sample gets a block of its own, since it may be all that shows the rest.
        u = np.pad(problem.u[:, span], [(0, 0), (factor, 0)], mode="edge")
        y = np.pad(problem.y[span], (factor + factor // 2, 0), constant_values=np.nan)
        n = u.shape[1] // factor
        inputs.append(u[:, : n * factor].reshape(len(u), n, factor).mean(axis=2))
        blocks = y[: n * factor].reshape(n, factor)
        outputs.append(np.nansum(blocks, axis=1) / np.isfinite(blocks).sum(axis=1))
    delays = np.column_stack([problem.delays[:, 0] // factor, -(-problem.delays[:, 1] // factor)])
    return part_of(
        _joined(dataclasses.replace(problem, delays=delays), inputs, outputs), most
    ), factor


def part_of(problem: Problem, most: int) -> Problem:
    """Return about this many samples: of each record, the stretch in which its inputs vary most."""
    if len(problem.y) <= most:
        return problem
    inputs, outputs = [], []
    spans = problem.spans[:: max(1, len(problem.spans) * 200 // most)]
    share = most / sum(each.stop - each.start for each in spans)
    for span in spans:
        u, y = problem.u[:, span], problem.y[span]
        size = min(math.ceil(share * len(y)), len(y))
        parts = [slice(first, first + size) for first in range(0, len(y) - size + 1, size // 2 + 1)]
        best = max(parts, key=lambda e: u[:, e].std(axis=1).sum() * np.isfinite(y[e]).mean())
        inputs.append(u[:, best])
        outputs.append(y[best])
    return _joined(problem, inputs, outputs)


def _joined(problem: Problem, inputs: list[Array], outputs: list[Array]) -> Problem:
    bounds = np.cumsum([0, *map(len, outputs)])
    delays = np.minimum(
        problem.delays, np.maximum(problem.delays[:, :1], np.diff(bounds).max() // 2)
    )
    u, y = np.ascontiguousarray(np.hstack(inputs)), np.concatenate(outputs)
    return dataclasses.replace(problem, u=u, y=y, bounds=bounds, delays=delays)


def slowed(model: Process, factor: int, problem: Problem) -> Process:
    """Return a model of blocks of samples as one of the samples themselves."""
    transfers = [
        each._replace(
            poles=tuple(pole / factor for pole in each.poles),
            delay=float(np.clip(each.delay * factor, *bounds)) if each.n_terms else 0.0,
            holds_delay=each.holds_delay
            and (factor == 1 or each.n_terms > each.order or not each.n_terms),
        )
        for each, bounds in zip(model.transfers, problem.delays, strict=True)
    ]
    return model._replace(transfers=tuple(transfers))
