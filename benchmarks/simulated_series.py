"""Simulated series of the kinds that people forecast."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter


class Kind(NamedTuple):
    n_samples: int
    horizon: int
    season: int
    make: Callable[["Draw"], np.ndarray]


class Draw:
    """The random parts of one series, over its past and its future."""

    def __init__(self, kind: Kind, seed: int) -> None:
        self.kind, self.random = kind, np.random.default_rng(seed)
        self.t = np.arange(kind.n_samples + kind.horizon)
        self.inputs = None

    def noise(self, pole=0.0):
        return lfilter([1], [1, -pole], self.random.normal(size=len(self.t)))

    def walk(self):
        return self.noise(1.0)

    def profile(self, period):
        """Return a season of unit variance, with falling harmonics."""
        harmonics = np.arange(1, period // 2 + 1)[:, None]
        sizes, phases = self.random.normal(size=(2, *harmonics.shape))
        waves = sizes / harmonics * np.cos(2 * np.pi * harmonics * self.t / period + 9 * phases)
        return waves.sum(axis=0) / waves.sum(axis=0).std()

    def since(self):
        """Return the samples since a moment in the second half of the past."""
        return np.maximum(self.t - self.kind.n_samples * self.random.uniform(0.5, 0.9), 0)

    def sometimes(self, share):
        """Mark this share of the past."""
        return (self.random.random(len(self.t)) < share) & (self.t < self.kind.n_samples)


def _with_gaps(d):
    series = 20 + 3 * d.profile(12) + 0.02 * d.t + d.noise(0.6)
    return np.where(d.sometimes(0.05) | (abs(d.t - 100) < 20), np.nan, series)


def _with_inputs(d):
    d.inputs = np.c_[d.random.random(len(d.t)) < 0.15, d.noise(0.7)]
    return 50 + 4 * d.profile(7) + d.inputs @ [10, -2] + 0.3 * d.walk() + d.noise()


def _growing_season(d):
    return 100 * np.exp(
        0.01 * d.t + 0.13 * d.profile(d.kind.season) + 0.02 * (d.walk() + d.noise())
    )


def _monthly(d):
    return 50 + 3 * d.profile(12) + 0.1 * d.t + d.noise()


KINDS = {
    "Noise": Kind(150, 24, 0, lambda d: 10 + d.noise()),
    "Autoregression": Kind(150, 24, 0, lambda d: d.noise(0.8)),
    "Random walk": Kind(150, 24, 0, lambda d: 100 + d.walk()),
    "Wandering trend": Kind(150, 24, 0, lambda d: 0.1 * d.walk().cumsum() + d.noise()),
    "Trend that turns": Kind(150, 24, 0, lambda d: 0.3 * d.t - 0.6 * d.since() + d.noise()),
    "Exponential growth": Kind(100, 20, 0, lambda d: np.exp(0.04 * d.t + 0.03 * d.noise())),
    "Five years of quarters": Kind(20, 8, 4, _growing_season),
    "Two years of months": Kind(24, 12, 12, _monthly),
    "Six years of months": Kind(72, 12, 12, _monthly),
    "Faint season": Kind(72, 12, 12, lambda d: 50 + d.profile(12) + 0.2 * d.walk() + d.noise()),
    "Season that grows with the level": Kind(144, 24, 12, _growing_season),
    "Days and weeks": Kind(
        700, 168, 168, lambda d: 50 + 5 * d.profile(24) - 6 * (d.t % 168 > 119) + d.noise(0.7)
    ),
    "Counts, mostly zero": Kind(150, 24, 0, lambda d: d.random.poisson(0.4, len(d.t)) + 0.0),
    "Outliers": Kind(150, 24, 12, lambda d: _monthly(d) + 20 * d.noise() * d.sometimes(0.03)),
    "Level shift": Kind(
        150, 14, 7, lambda d: 30 + 2 * d.profile(7) + 12 * (d.since() > 0) + d.noise()
    ),
    "Gaps": Kind(200, 24, 12, _with_gaps),
    "Two outside inputs": Kind(150, 14, 7, _with_inputs),
}
