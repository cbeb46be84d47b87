"""What the studies of the thesis share."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from neurodyn.io.problems import read_problem
from neurodyn.plots.canvas import legend_below, new_figure
from neurodyn.plots.zeroing import draw_residuals
from neurodyn.tracking.simulation import Simulation, SylvesterProblem

SOURCE = (
    'S. Zhang, "Recurrent neural networks with tunable activation functions to solve Sylvester '
    'equation", M.S. thesis, University of Southern California, 2017. It states neither its gain '
    "nor its starts, so its figures can be matched in shape only."
)


def examples(step: float = 0.01, stop: float = 10.0) -> dict[str, SylvesterProblem]:
    """Return examples 4.1 and 4.2, by number."""
    return {
        number: read_problem(f"example-{number}", step=step, stop=stop).for_simulation()
        for number in ("4.1", "4.2")
    }


def residual_figure(
    title: str, runs: Mapping[str, Mapping[str, Simulation]], limits: tuple[float, float]
) -> Figure:
    """Draw the residuals of each named comparison in a panel of its own."""
    figure, panels = new_figure(1, len(runs))
    for panel, (name, compared) in zip(panels, runs.items(), strict=True):
        draw_residuals(panel, compared)
        panel.set(title=f"{title}, {name}", ylim=limits)
    legend_below(figure, 4)
    return figure


def ranking(scores: Mapping[str, float]) -> str:
    """List the scores, best first."""
    ranked = sorted(scores, key=scores.__getitem__)
    return ", ".join(f"{name} {scores[name]:.3g}" for name in ranked)


def tunable_wins(scores: Mapping[str, float]) -> bool:
    """Say whether the tunable activation has the lowest score."""
    return min(scores, key=scores.__getitem__) == "tunable"
