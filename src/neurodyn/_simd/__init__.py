"""Vector instructions for kernels.

The compiler's own vectoriser spends more on set-up and remainders than a short filter, a small
network or a small matrix spends on arithmetic. `lanes` gives kernels a vector type, and is the only
module that emits vector code. Everything else is ordinary kernels written with it.
"""

from neurodyn._simd.alignment import aligned_zeros, padded, padded_zeros, zero_arrays
from neurodyn._simd.lanes import LANES, PANEL
from neurodyn._simd.reals import reals
from neurodyn._simd.vectors import (
    add_conjugate,
    add_difference,
    add_scaled,
    copy,
    copy_after,
    copy_scaled,
    dot,
    energy,
    magnitude,
    multiply,
    squared,
)

__all__ = [
    "LANES",
    "PANEL",
    "add_conjugate",
    "add_difference",
    "add_scaled",
    "aligned_zeros",
    "copy",
    "copy_after",
    "copy_scaled",
    "dot",
    "energy",
    "magnitude",
    "multiply",
    "padded",
    "padded_zeros",
    "reals",
    "squared",
    "zero_arrays",
]
