"""Forecasting with no tuning, scores of forecasts, and series to try them on."""

from typing import TYPE_CHECKING

from neurodyn._lazy import lazy_names

if TYPE_CHECKING:
    from neurodyn.forecasting import scores as scores
    from neurodyn.forecasting import series as series
    from neurodyn.forecasting._forecaster import Forecaster as Forecaster
    from neurodyn.forecasting._forecaster import Interval as Interval
    from neurodyn.forecasting._forecaster import Tail as Tail
    from neurodyn.forecasting._forecaster import Trace as Trace
    from neurodyn.forecasting.scores import fit_percent as fit_percent
    from neurodyn.forecasting.scores import nmse as nmse
    from neurodyn.forecasting.scores import rmse as rmse
    from neurodyn.forecasting.scores import trefferquote as trefferquote
    from neurodyn.forecasting.scores import wegstrecke as wegstrecke
    from neurodyn.forecasting.series import lagged as lagged
    from neurodyn.forecasting.series import lorenz as lorenz
    from neurodyn.forecasting.series import mackey_glass as mackey_glass
    from neurodyn.forecasting.series import rational_map as rational_map
else:
    __getattr__, __dir__, __all__ = lazy_names(
        globals(),
        public={
            ".": "scores series",
            "._forecaster": "Forecaster Interval Trace",
            ".scores": "fit_percent nmse rmse trefferquote wegstrecke",
            ".series": "lagged lorenz mackey_glass rational_map",
        },
        shared={
            "._forecaster": "Tail",
        },
    )
