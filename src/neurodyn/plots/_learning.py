"""Figures of online learning."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from neurodyn._checks import Array
from neurodyn.plots.canvas import new_figure, plain

_DEEPEST_DECIBELS = 160.0


def learning_curve(
    times: Array,
    target_power: Array,
    error_power: Array,
    responses: dict[str, Array],
    time_label: str = "sample",
) -> Figure:
    """Draw the power of the target and of the error, their ratio, and the responses learnt."""
    figure, (levels, attenuation, taps) = new_figure(3, share_x=False)
    floor = max(np.nanmax(target_power, initial=0) * 10 ** (-_DEEPEST_DECIBELS / 10), 1e-300)
    target, error = (10 * np.log10(np.maximum(each, floor)) for each in (target_power, error_power))
    levels.plot(times, target, color="0.6", linewidth=1, label="desired signal")
    levels.plot(times, error, linewidth=1, label="residual")
    levels.set(ylabel="power (dB)", xlabel=time_label)
    levels.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    attenuation.plot(times, target - error, linewidth=1)
    attenuation.set(ylabel="attenuation (dB)", xlabel=time_label)
    attenuation.sharex(levels)
    for name, response in responses.items():
        marker = "." if len(response) <= 64 else None
        taps.plot(response, linewidth=0.8, marker=marker, label=plain(name))
    taps.set(ylabel="final response", xlabel="tap")
    if 1 < len(responses) <= 8:
        taps.legend(frameon=False)
    return figure


def node_worth(
    active: Sequence[tuple[str, float, float]], candidates: Sequence[tuple[str, float, float]]
) -> Figure:
    """Draw the worth of nodes, each given as its name, weight and worth."""
    figure, (panel,) = new_figure()
    figure.set_figheight(1.4 + 0.22 * (len(active) + len(candidates)))
    for nodes, colour, label in [(active, "C0", "active"), (candidates, "0.7", "best candidates")]:
        ranked = sorted(nodes, key=lambda node: -node[2])
        panel.barh(
            [node[0] for node in ranked], [node[2] for node in ranked], color=colour, label=label
        )
    if any(node[2] > 0 for node in [*active, *candidates]):
        panel.set_xscale("log")
    panel.invert_yaxis()
    panel.set_xlabel("rise in mean squared error without the node")
    panel.legend(frameon=False)
    return figure
