"""The smoothers as data: their gains, their kinds of season, and which of them see logarithms."""

import numpy as np

from neurodyn._native.tables import record_table

PLAIN, ADDED, MULTIPLIED = range(3)

# Gain of the level, gain of the trend, share of the trend that persists, and gain of the season.
_LINE = (0, 0, 1, 0)
_GROUPS: dict[tuple[int, bool], list[tuple[float, ...]]] = {
    (PLAIN, False): [
        *[(gain, 0, 0, 0) for gain in [1, 0.7, 0.45, 0.25, 0.12, 0.04, 0]],
        *[(gain, 0, 1, 0) for gain in [1, 0.5, 0.15, 0]],
        *[(0.1, 0.003, 1, 0), (0.2, 0.015, 1, 0), (0.3, 0.03, 0.98, 0), (0.4, 0.05, 1, 0)],
        *[(0.6, 0.15, 1, 0), (0.9, 0.3, 0.97, 0), (1, 0.5, 0.85, 0), (1, 0.7, 1, 0)],
    ],
    (PLAIN, True): [*[(gain, 0, 1, 0) for gain in [1, 0.5, 0.15, 0]], (0.3, 0.03, 0.99, 0)],
    (ADDED, False): [
        *[(gain, 0, trend, 0.02) for gain in [0, 0.05, 0.2, 0.5, 0.8] for trend in [0, 1]],
        *[(0.05, 0, 0, 0.3), (0.6, 0, 0, 0.6), (0.3, 0, 1, 0.4)],
        *[(0.2, 0.012, 1, 0.1), (0.4, 0.07, 1, 0.1)],
    ],
    (MULTIPLIED, False): [
        *[(gain, 0, 1, 0.05) for gain in [0.05, 0.25, 0.6]],
        *[_LINE, (0.3, 0.005, 1, 0.6)],
    ],
    (ADDED, True): [
        *[(gain, 0, 1, 0.03) for gain in [0.03, 0.2, 0.5, 0.8]],
        *[(0.5, 0, 0, 0.03), (0.5, 0, 1, 0.5)],
    ],
}
_ROWS: list[tuple[float, ...]] = [
    (*gains, *group) for group, members in _GROUPS.items() for gains in members
]

GAINS = record_table(
    [(*row, row[-1] or row[-2] == MULTIPLIED) for row in _ROWS],
    **dict.fromkeys(["level", "trend", "persistence", "season"], float),
    kind=int,
    logged=bool,
    proportional=bool,  # such smoothers need a positive series
)
N_SMOOTHERS, N_PLAIN = len(GAINS), int(np.sum(GAINS["kind"] == PLAIN))
LINE, LOG_LINE = _ROWS.index((*_LINE, PLAIN, False)), _ROWS.index((*_LINE, PLAIN, True))

# The last value, the mean and the line are often exactly right, and face a crowd of near rivals.
PRIORS = np.ones(N_SMOOTHERS)
PRIORS[[_ROWS.index((1, 0, 0, 0, PLAIN, False)), _ROWS.index((0, 0, 0, 0, PLAIN, False))]] = 7.0
PRIORS[LINE] = 3.0
