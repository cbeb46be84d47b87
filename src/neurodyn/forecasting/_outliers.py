"""What a sample is: usual, a stray value, a stuck sensor, or part of a lasting change.

A sample far from its forecast is a *surprise*, and is not learnt until what follows explains it. If
the next one stays with it, the level has shifted. If it comes round with a season, the season has
changed. If surprises go on and on, they are the new usual. A value that repeats for far longer than
the series has shown before is stuck, and so is a surprise that repeats at all.
"""

from typing import Any

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine

USUAL, NEW_LEVEL, NEW_PHASE, STRAY, STUCK = range(5)  # the first three are learnt

OUTLYING = 6.5  # in mean absolute errors, which for Gaussian noise is five deviations
_MOST_SURPRISES = 32
_STUCK_AFTER = 3.0  # repeats; and as many times the longest usual run
_RUN_MEMORY, _RATE_MEMORY = 1000.0, 10.0


@subroutine
def judge(channel: Any, value: float, error: float, limit: float, recurs: bool) -> int:
    """Return what the next sample is, and keep the channel's account of runs and surprises."""
    repeats, jump = value == channel.latest, channel.jump
    is_surprise = abs(error) > limit
    longest = _STUCK_AFTER * (1 + channel.usual_run)
    if not repeats:
        usual = max(channel.usual_run, min(float(channel.n_repeats), longest))
        channel.usual_run = usual * (1 - 1 / _RUN_MEMORY)
    channel.n_repeats = channel.n_repeats + 1 if repeats else 0
    stays = jump != 0 and error / jump > 0.5 and channel.n_surprises < _MOST_SURPRISES
    ends_shift = is_surprise and abs(error + channel.last_shift) < limit / 2
    verdict = USUAL
    if recurs:
        verdict = NEW_PHASE
    elif repeats and (is_surprise or channel.n_repeats > longest or channel.least == channel.most):
        verdict = STUCK
    elif stays or ends_shift:
        verdict = NEW_LEVEL
    elif is_surprise and channel.n_surprises < _MOST_SURPRISES:
        verdict = STRAY
    if verdict != STUCK:
        channel.n_surprises = max(channel.n_surprises + (1 if is_surprise else -1), 0)
        channel.jump = error if verdict == STRAY else 0.0
        if jump != 0:
            channel.shift_rate += ((verdict == NEW_LEVEL) - channel.shift_rate) / _RATE_MEMORY
    if verdict == NEW_LEVEL:
        channel.last_shift = error
    channel.is_stuck, channel.latest = verdict == STUCK, value
    return verdict


@subroutine
def recurring_row(terms: Array, errors: Array, time: int, error: float, gap: int) -> int:
    """Return the row of a season that erred alike in its last two cycles, or -1.

    `errors` is a ring. Through a `gap` of a whole cycle, any fault would seem to come round.
    """
    mask = len(errors) - 1
    for k in range(len(terms)):
        period = terms[k].season
        last, before = errors[(time - period) & mask], errors[(time - 2 * period) & mask]
        if gap + 1 < period and min(last / error, before / error) > 0.5:
            return terms[k].row
    return -1
