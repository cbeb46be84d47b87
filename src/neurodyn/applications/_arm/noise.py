"""The noise in a stream of positions, told apart from motion and from jumps.

Successive third differences of white noise have the covariance -15 σ². In a smooth path, each has
the sign of the sum of its neighbours, down to four samples a period.
"""

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn.applications._arm.geometry import ZERO, Vector, clip, dot, plus, put, row, scaled

# A meter is rows of three numbers: the change since its last sample, the divided differences, the
# last six estimates of the variance, and the time since its last sample, the last gap and the mean.
CHANGE, SLOPE, _CURVATURE, _ROUGHNESS, _EARLIER, _NEWER, _OLDER, _NUMBERS, METER_ROWS = range(9)


@subroutine
def measure_noise(M: Array, change: Vector, elapsed: float, period: float) -> float:
    """Return the variance of the noise in samples that lie at least `period` seconds apart."""
    gap, last_gap, variance = row(M, _NUMBERS)
    gap, change = gap + elapsed, plus(row(M, CHANGE), 1.0, change)
    if gap < period:
        put(M, CHANGE, change)
        put(M, _NUMBERS, (gap, last_gap, variance))
        return variance
    span, slope = gap + last_gap, scaled(1 / gap, change)
    curvature = scaled(1 / span, plus(slope, -1.0, row(M, SLOPE)))
    new, old = scaled(gap * span, plus(curvature, -1.0, row(M, _CURVATURE))), row(M, _ROUGHNESS)
    put(M, CHANGE, ZERO)
    put(M, SLOPE, slope)
    put(M, _CURVATURE, curvature)
    sample = max(-dot(old, plus(new, 1.0, row(M, _EARLIER))) / 30, 0.0)
    put(M, _ROUGHNESS, new)
    put(M, _EARLIER, old)
    # No jump or glitch touches both of two estimates that lie six apart. The factor undoes the
    # bias of taking the lesser.
    newer, older = row(M, _NEWER), row(M, _OLDER)
    lesser = 2.5 * min(sample, older[2])
    put(M, _NEWER, (sample, newer[0], newer[1]))
    put(M, _OLDER, (newer[2], older[0], older[1]))
    step = plus(new, -1.0, old)
    has_ceased = dot(step, step) < 0.03 * dot(new, new) + 1e-4 * variance
    variance += (0.5 if has_ceased else clip(3 * gap, 0.02, 0.1)) * (lesser - variance)
    put(M, _NUMBERS, (0.0, gap, variance if variance > 1e-40 else 0.0))  # subnormals are slow
    return variance
