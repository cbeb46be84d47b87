"""Kernels that run a filter's members on from its state: for `predict`, and for a planner."""

from typing import Any

from neurodyn._checks import Array
from neurodyn._native.calls import call_bound
from neurodyn._native.handles import contents
from neurodyn._native.jit import subroutine
from neurodyn._native.lanes import LANES, lanes_at, repeat, short_loop
from neurodyn.identification._runtime.kalman import (
    COUNT,
    PREDICTION,
    add_gain,
    combine,
    copy_rows,
    disturbance,
    restored,
    standardised,
)


@subroutine
def look_ahead(held: Any, drive: Array, k: int, paths: Array, results: Array) -> None:
    """Predict the last sample of a horizon that begins at `k`, or all of the first horizon."""
    f, horizon = contents(held), paths.shape[1]
    copy_rows(f.points, f.states)
    call_bound(f.address, f.points, drive[k : k + horizon], paths, f.no_slopes, True)
    for ahead in range(horizon - 1 if k else 0, horizon):
        for member in range(len(paths)):
            for at in range(0, f.states.shape[1], LANES):
                short_loop()
                place = lanes_at(member, at)
                if k == 0:
                    f.decays[place] = f.decays[place] * f.poles[place] if ahead else repeat(1.0)
                f.points[place] = f.states[place] * f.decays[place]
            for output in range(paths.shape[2]):
                added = disturbance(f, f.points, member, output)
                f.expected[member, output] = paths[member, ahead, output] + added
        combine(held, f.expected, f.means)
        for output in range(paths.shape[2]):
            short_loop()
            results[k + ahead, PREDICTION, output] = restored(f, output)


@subroutine
def forecast(held: Any, u: Array, drive: Array, paths: Array, slopes: Array) -> None:
    """Run a filter's members on from their corrected states, with the user's inputs `u`.

    `drive` is scratch. `paths` receives the standardised outputs. If `slopes` has room for any, it
    receives those of the samples after the first, whose own are left in the filter.
    """
    f, size = contents(held), contents(held).size
    for column in range(drive.shape[1]):
        delay, count = f.channels[1, column], int(f.status[COUNT])
        for k in range(len(drive)):
            short_loop()
            if k < delay:
                drive[k, column] = f.past[(count + k - delay) % len(f.past), column]
            else:
                drive[k, column] = standardised(f, u, k - delay, column)
    copy_rows(f.points, f.corrected)
    call_bound(
        f.address, f.points, drive[:1], f.outputs, f.slopes if slopes.shape[1] else slopes, True
    )
    for member in range(len(paths)):
        add_gain(f, member, f.points)
    call_bound(f.address, f.points, drive[1:], paths, slopes, True)
    for member in range(len(paths)):
        for output in range(paths.shape[2]):
            for k in range(len(drive) - 1, 0, -1):
                short_loop()
                paths[member, k, output] = paths[member, k - 1, output]
            added = disturbance(f, f.corrected, member, output)
            paths[member, 0, output] = f.outputs[member, 0, output] + added
            for entry in range(f.slopes.shape[3] + output, size, paths.shape[2]):
                added = f.points[member, entry]
                for k in range(1, len(drive)):
                    short_loop()
                    paths[member, k, output] += added
                    added *= f.poles[member, entry]
