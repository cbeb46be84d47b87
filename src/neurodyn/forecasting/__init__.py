"""Forecasting with no tuning, scores of forecasts, and series to try them on."""

from neurodyn.forecasting import scores, series
from neurodyn.forecasting.forecaster import Forecaster, Interval, Trace
from neurodyn.forecasting.scores import fit_percent, nmse, rmse, trefferquote, wegstrecke
from neurodyn.forecasting.series import lagged, lorenz, mackey_glass, rational_map

__all__ = [
    "Forecaster",
    "Interval",
    "Trace",
    "fit_percent",
    "lagged",
    "lorenz",
    "mackey_glass",
    "nmse",
    "rational_map",
    "rmse",
    "scores",
    "series",
    "trefferquote",
    "wegstrecke",
]
