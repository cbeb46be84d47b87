"""A learner's arguments, checked and with their defaults filled in."""

import dataclasses
from typing import Any

from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_count, as_finite, as_real
from neurodyn.online._contracts import Model, Rule
from neurodyn.online._scaling import Scaling
from neurodyn.online.rules import RLS, Kalman, Normalized

_WIDEST_COVARIANCE = 2048


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """All that is needed to build a session that has seen no sample."""

    model: Model
    rule: Rule
    reuse: int
    contraction: float
    feedback: str
    weights: Array | None
    scaling: Scaling | None
    automatic: bool  # the scaling is chosen from the data
    settled_scaling: Scaling | None = None  # what the data outgrew; a new scaling must cover it
    is_complex: bool = False

    def fields(self) -> dict[str, Any]:
        """Return the arguments that would make this again."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def checked_setup(
    model: Model,
    rule: Rule | None,
    reuse: int,
    contraction: float,
    feedback: str | None,
    weights: ArrayLike | None,
    scaling: Scaling | str | None,
) -> Setup:
    """Return the setup for the arguments of `Learner`."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a model such as nd.models.FIR(32), not {model!r}.")
    if rule is None:
        rule = _default_rule(model)
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a rule such as nd.rules.RLS(), not {rule!r}.")
    if feedback is None:
        feedback = "corrected" if isinstance(rule, Kalman) else "prior"
    automatic = False
    if isinstance(scaling, str) and scaling == "auto":
        automatic = model.scaled and weights is None
        scaling = Scaling(0, 0, 0, 0) if automatic else None
    elif not isinstance(scaling, Scaling | None):
        raise ValueError(f"scaling must be 'auto', None or a Scaling, not {scaling!r}.")
    real = scaling is not None or not model.allows_complex
    start = None if weights is None else as_weights(weights, model, real)
    return Setup(
        model,
        rule,
        as_count(reuse, "reuse", at_most=10**9),
        as_real(contraction, "contraction", above=0, at_most=1),
        as_choice(feedback, "feedback", ("prior", "posterior", "corrected")),
        start,
        scaling,
        automatic,
        is_complex=start is not None and start.dtype.kind == "c",
    )


def _default_rule(model: Model) -> Rule:
    width = len(model.initial_weights()) // (model.n_outputs if model.separable else 1)
    if width > _WIDEST_COVARIANCE:
        return Normalized()
    return RLS() if model.linear else Kalman()


def as_weights(weights: ArrayLike, model: Model, real: bool) -> Array:
    """Return a checked copy of weights for `model`."""
    array, size = as_finite(weights, "weights", real=real), len(model.initial_weights())
    if array.shape != (size,):
        raise ValueError(f"weights has shape {array.shape}, but the model has {size} weights.")
    return array.copy()
