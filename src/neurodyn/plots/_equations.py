"""Pictures of the solution of a static equation."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurodyn._checks import Array
from neurodyn.plots.canvas import new_figure


def plot_solution(results: Mapping[str, Array], title: str) -> Figure:
    """Draw the entries of X, if it was formed, and the singular values that show its rank."""
    figure, panels = new_figure(1, 2 if "X" in results else 1, share_x=False)
    figure.suptitle(title)
    label = "singular value of X"
    if "X" in results:
        X = results["X"]
        if X.ndim > 2:
            X = X[(0,) * (X.ndim - 2)]
            figure.suptitle(f"{title}, first of the stack")
        real, largest = X.dtype.kind != "c", np.abs(X).max(initial=0) or 1.0
        image = panels[0].imshow(
            X if real else np.abs(X),
            cmap="RdBu_r" if real else "viridis",
            vmin=-largest if real else 0,
            vmax=largest,
            aspect="auto",
        )
        figure.colorbar(image, label="X" if real else "|X|")
        panels[0].set(xlabel="column", ylabel="row")
        panels[0].grid(visible=False)
        panels[0].yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        values = np.linalg.svdvals(X)
    elif "Y" in results:
        values = np.linalg.svdvals(np.linalg.qr(results["Y"], mode="r") @ results["Z"])
    elif "Z" in results:
        values = np.linalg.svdvals(results["Z"]) ** 2
    else:
        values, label = results["hankel"], "Hankel singular value"
    values = values[values > 1e-16 * values.max(initial=0)]  # the rest are rounding errors
    panels[-1].semilogy(np.arange(1, len(values) + 1), values, ".-")
    panels[-1].set(xlabel="index", ylabel=label)
    for panel in panels:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure
