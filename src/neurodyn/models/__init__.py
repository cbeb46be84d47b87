"""Models for `neurodyn.Learner`. Recurrent and layered networks are in `neurodyn.networks`."""

from neurodyn.models.linear import FIR, Linear

__all__ = ["FIR", "Linear"]
