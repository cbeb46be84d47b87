"""The path of a moving solution, and how its residual settles."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from matplotlib.figure import Figure

from neurodyn._checks import Array
from neurodyn.plots.canvas import new_figure, plain

_MOST_CURVES = 8
_MOST_POINTS = 4000
_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1.0, 1.0), "frameon": False, "fontsize": "small"}


class Path(Protocol):
    """A tracked or simulated solution."""

    @property
    def times(self) -> Array: ...  # noqa: D102
    @property
    def X(self) -> Array: ...  # noqa: D102
    @property
    def residual(self) -> Array: ...  # noqa: D102
    @property
    def crossed(self) -> Array: ...  # noqa: D102
    @property
    def settling_time(self) -> float: ...  # noqa: D102


def plot_path(
    path: Path, title: str = "", *, exact: Array | None = None, measure: str = "residual"
) -> Figure:
    """Draw the entries of X above the residual, with the predicted settling time marked."""
    figure, (top, bottom) = new_figure(2)
    draw_entries(top, path.times, _matrices(path.X), None if exact is None else _matrices(exact))
    draw_curve(bottom, path.times, _above_floor(path.residual), color="0.2", linewidth=1)
    if _marks_settling(
        bottom, path, color="C3", label=f"predicted settling\ntime, {path.settling_time:.4g}"
    ):
        _marks_settling(top, path, color="C3")
    if path.crossed.any():
        style = {"color": "C1", "linestyle": ":", "label": "singularity crossed"}
        bottom.vlines(
            path.times[path.crossed], 0, 1, transform=bottom.get_xaxis_transform(), **style
        )
    if bottom.get_legend_handles_labels()[0]:
        bottom.legend(**_BESIDE)
    bottom.set(yscale="log", xlabel="t", ylabel=measure)
    top.set_title(plain(title))
    return figure


def plot_comparison(
    paths: Mapping[str, Path], title: str = "", measure: str = "residual"
) -> Figure:
    """Overlay several laws: the entry of X on which they differ most, and their residuals."""
    figure, (top, bottom) = new_figure(2)
    stacks = [_matrices(path.X) for path in paths.values()]
    gaps = sum(np.abs((X - stacks[0]).real).max(axis=0) for X in stacks)
    i, j = np.unravel_index(np.argmax(gaps), stacks[0].shape[1:])
    for index, (path, X) in enumerate(zip(paths.values(), stacks, strict=True)):
        draw_curve(top, path.times, X[:, i, j].real, color=f"C{index}")
    part = "real part of " if np.iscomplexobj(stacks[0]) else ""
    top.set(title=plain(title), ylabel=part + _entry_name(stacks[0], int(i), int(j)))
    draw_residuals(bottom, paths)
    bottom.set_ylabel(measure)
    bottom.legend(**_BESIDE)
    return figure


def draw_entries(panel: Any, times: Array, X: Array, exact: Array | None = None) -> None:
    """Draw the entries of X, or the ones that move most; the true values are dotted."""
    movement = np.ptp(X.real, axis=0).ravel() + np.ptp(X.imag, axis=0).ravel()
    chosen = np.sort(np.argsort(-movement, kind="stable")[:_MOST_CURVES])
    for index, (i, j) in enumerate(divmod(int(entry), X.shape[2]) for entry in chosen):
        # Equal entries are common, and a narrower line leaves the one beneath it in view.
        style = {"color": f"C{index}", "linewidth": 2.6 - 1.6 * index / max(len(chosen) - 1, 1)}
        draw_curve(panel, times, X[:, i, j].real, label=_entry_name(X, i, j), **style)
        if np.iscomplexobj(X):
            draw_curve(panel, times, X[:, i, j].imag, linestyle="--", **style)
        if exact is not None:
            label = "exact" if index == len(chosen) - 1 else None
            draw_curve(panel, times, exact[:, i, j].real, color="k", ls=":", lw=1, label=label)
    some = (
        f"the {len(chosen)} entries that move most" if len(chosen) < X[0].size else "entries of X"
    )
    panel.set_ylabel(some + ("\n(imaginary parts dashed)" if np.iscomplexobj(X) else ""))
    panel.legend(**_BESIDE)


def draw_residuals(panel: Any, paths: Mapping[str, Path]) -> None:
    """Draw each residual on a log scale, with its predicted settling time dashed."""
    marked = False
    for index, (name, path) in enumerate(paths.items()):
        style = {"color": f"C{index}", "linewidth": 1.2}
        draw_curve(panel, path.times, _above_floor(path.residual), label=plain(name), **style)
        marked |= _marks_settling(panel, path, color=f"C{index}")
    if marked:
        panel.plot([], [], "--", color="0.4", linewidth=1, label="predicted settling time")
    panel.set(yscale="log", xlabel="t", ylabel="residual")


def draw_curve(panel: Any, times: Array, values: Array, **style: Any) -> None:
    """Draw a curve of any length, keeping the extremes of each segment too short to see."""
    width = 2 * len(values) // _MOST_POINTS
    if width > 2:
        whole = len(values) // width * width
        segments, starts = values[:whole].reshape(-1, width), np.arange(0, whole, width)
        extremes = [starts + segments.argmin(axis=1), starts + segments.argmax(axis=1)]
        kept = np.unique(np.concatenate([[0], *extremes, np.arange(whole - 1, len(values))]))
        times, values = times[kept], values[kept]
    panel.plot(times, values, **style)


def _matrices(stack: Array) -> Array:
    return stack if stack.ndim == 3 else stack.reshape(len(stack), -1, 1)


def _marks_settling(panel: Any, path: Path, **style: Any) -> bool:
    shown = 0 < path.settling_time <= path.times[-1] - path.times[0]
    if shown:
        panel.axvline(path.times[0] + path.settling_time, linestyle="--", linewidth=1, **style)
    return bool(shown)


def _above_floor(residual: Array) -> Array:
    # A zero has no place on a log scale, and a few lucky samples should not stretch the axis.
    positive = residual[residual > 0]
    if not len(positive):
        return np.maximum(residual, 1e-16)
    return np.maximum(residual, min(np.quantile(positive, 0.1) / 100, positive[0], positive[-1]))


def _entry_name(X: Array, i: int, j: int) -> str:
    return f"X[{i + 1},{j + 1}]" if X.shape[2] > 1 else f"X[{i + 1}]"
