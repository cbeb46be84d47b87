"""Figures. Each function returns a Matplotlib figure and opens no window."""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.plots._identification import bode_figure as bode_figure
    from neurodyn.plots._identification import comparison_figure as comparison_figure
    from neurodyn.plots._identification import residual_figure as residual_figure
    from neurodyn.plots._identification import response_figure as response_figure
    from neurodyn.plots._identification import step_figure as step_figure
    from neurodyn.plots._identification import terms_figure as terms_figure
    from neurodyn.plots._results import learning_curve as learning_curve
    from neurodyn.plots._results import node_worth as node_worth
    from neurodyn.plots._results import plot_forecast as plot_forecast
    from neurodyn.plots._results import plot_solution as plot_solution
    from neurodyn.plots._results import plot_sweep as plot_sweep
    from neurodyn.plots._results import trajectory_figure as trajectory_figure
else:
    __getattr__, __dir__, __all__ = lazy_names(
        globals(),
        public={},
        shared={
            "._identification": (
                "bode_figure comparison_figure residual_figure response_figure step_figure "
                "terms_figure"
            ),
            "._results": "learning_curve node_worth plot_forecast plot_solution plot_sweep "
            "trajectory_figure",
        },
    )
