"""When an ensemble is looked over, and whether what is found is worth starting its members again.

A *review* makes a whole new plan. A *glance*, which is cheap and frequent, only looks for bends.
"""

import math
from typing import NamedTuple

from neurodyn._checks import Array
from neurodyn.forecasting._ensemble import Design, Ensemble
from neurodyn.forecasting._members import placed
from neurodyn.forecasting._plan import (
    Plan,
    make_plan,
    structure_differs,
    tones_differ,
    units_differ,
    with_bends,
    with_units_of,
)
from neurodyn.forecasting._trials import YOUTH

REPLAYED_ROWS = 2048
GLANCE_STRIDE = 128  # it divides the window

# Short series tend to hold whole years of quarters or months, or whole weeks of days.
_EARLY_REVIEWS = 2, 3, 5, 8, 12, 16, 20, 24, 28, 36, 48, 60, 72, 96, 120, 144, 192, YOUTH
_LONGEST_WAIT = 4096
_STEADY_WAITS = 4  # while the errors keep their size, only one review in so many plans anew
_YOUNG_TOLERANCE, _TOLERANCE = 1.5, 4.0
_PATIENCE = 4  # a restart for a small matter waits until the past has grown by this factor
# The rows searched for a bend, and the evidence needed. Glances are many, so chance has more
# tries, and while the past is short, networks cost little to try.
_GLANCE, _REVIEW, _YOUNG_REVIEW = (256, 2.0), (4096, 1.0), (YOUTH, 0.7)
_USEFUL_SHARE = 0.1  # with less weight, and no bend left to learn, networks are dropped


class Revision(NamedTuple):
    """How to start again. With `same_units`, what networks have learnt still holds."""

    design: Design
    plan: Plan
    same_units: bool


def review_after(time: int, season: int | None) -> int:
    """Return the time of the next review. A known season is used as soon as it can be."""
    times = [
        *_EARLY_REVIEWS,
        (season or 0) + 2,
        time + min(max(time // 2, YOUTH // 2), _LONGEST_WAIT),
    ]
    return min(each for each in times if each > time)


def glance(old: Ensemble) -> Revision | None:
    """Call for networks in any channel that has begun to bend."""
    if old.design.model is not None:
        return None
    had = [each.bends for each in old.plan[: old.design.n_channels]]
    wanted = [flag or _bends(old, channel, *_GLANCE) for channel, flag in enumerate(had)]
    return None if wanted == had else Revision(old.design, with_bends(old.plan, wanted), True)


def review(design: Design, old: Ensemble, rows: Array, *, scheduled: bool) -> Revision | None:
    """Return what the recent `rows` call for, unless `old` will do."""
    plan = old.plan
    if not (scheduled and old.time // _LONGEST_WAIT % _STEADY_WAITS and old.is_steady()):
        season = design.season if design.model is None else 0
        plan = make_plan(rows, design.n_channels, season, design.window // 4)
    rescaled = units_differ(old.plan, plan, _YOUNG_TOLERANCE if old.time < YOUTH else _TOLERANCE)
    if design.model is not None:
        model = placed(design.model, plan, design.n_channels, rows[-REPLAYED_ROWS:])
        moved = model is not design.model and old.time < REPLAYED_ROWS
        return Revision(design._replace(model=model), plan, False) if moved or rescaled else None
    shares = old.shares()["networks"].tolist()
    plan = with_bends(plan, [_needs_networks(old, plan, *each) for each in enumerate(shares)])
    if rescaled:
        return Revision(design, plan, False)
    if structure_differs(old.plan, plan) or _is_worth_a_restart(old, plan, shares, len(rows)):
        return Revision(design, with_units_of(old.plan, plan), True)
    return None


def _bends(old: Ensemble, channel: int, n_rows: int, enough: float) -> bool:
    return old.bend(channel, n_rows) > enough + math.log(old.design.n_channels) / 5


def _needs_networks(old: Ensemble, plan: Plan, channel: int, share: float) -> bool:
    before = old.plan[channel]
    if old.design.insists_on_networks or share > _USEFUL_SHARE:
        return True
    if plan[channel].season and not (before.season or before.bends):
        return False  # a season that has only now been found looks like a bend
    return _bends(old, channel, *(_YOUNG_REVIEW if old.time < YOUTH else _REVIEW))


def _is_worth_a_restart(old: Ensemble, plan: Plan, shares: list[float], n_rows: int) -> bool:
    """Tell whether enough channels would get better tones, or drop networks or leaders.

    All channels start again together, so among many, a few must wait for others.
    """
    restarted = old.start + old.span
    growth = 1 + (old.time - restarted) / min(restarted, old.design.window)
    overdue = growth >= _PATIENCE
    count = sum(
        # Where the networks have won, the series is not a sum of steady tones.
        (share < 0.95 and tones_differ(before, now, n_rows, faint=overdue))
        or (before.bends, before.leaders) != (now.bends, now.leaders)
        for before, now, share in zip(old.plan, plan, shares, strict=False)
    )
    return count > 0 and (overdue or count * growth**2 >= len(shares))
