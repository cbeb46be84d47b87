"""Second-order rules, which keep the weights' covariance and cost O(weights²) a sample."""

import dataclasses
from typing import Any, ClassVar

from neurodyn._checks import as_real, check_field
from neurodyn.online._contracts import Layout, Rule
from neurodyn.online.rules._estimator import GRADUAL_PRIOR, start_estimator

# The signal-to-noise ratio that RLS assumes for a scaled model. Where the gradient depends on the
# weights, early gradients mislead, and must be trusted less.
_LINEAR_CONFIDENCE, _NONLINEAR_CONFIDENCE = 1e4, 1e1
_DRIFT = 1e-3
# Large early steps throw a recurrent model into saturation or oscillation, and its early gradients
# are so far out that it must go on forgetting them.
_RECURRENT_CONFIDENCE, _RECURRENT_DRIFT = 0.1, 0.03


@dataclasses.dataclass(frozen=True)
class RLS(Rule):
    """Recursive least squares: minimise the sum of ``forgetting**age * |error|**2``.

    Forgetting stops in any direction that the input has ceased to excite, so silence, a tone or a
    stuck sensor cannot wind it up.

    Parameters
    ----------
    forgetting : float, optional
        Above 0 and at most 1. The memory is about ``1 / (1 - forgetting)`` samples, by default
        1000 or 100 for each weight, whichever is more.
    initial_covariance : float, optional
        The reciprocal of a ridge penalty. By default scaled models get a light ridge, and `FIR` and
        `Linear` give plain least squares in any units. With ``forgetting=1.0`` that holds from the
        first sample for `Linear`, and after two for each weight for `FIR`. Otherwise a ridge
        steadies the first fits, and is gone after eight samples for each weight.

    Examples
    --------
    >>> import neurodyn as nd
    >>> learner = nd.Learner(nd.models.Linear(1, bias=True), RLS(forgetting=1.0))
    >>> _ = learner.run(range(20), [2 * x + 5 for x in range(20)])
    >>> learner.weights.round(8)
    array([2., 5.])
    """

    forgetting: float | None = None
    _: dataclasses.KW_ONLY
    initial_covariance: float | None = None
    remedy: ClassVar[str] = "Lower initial_covariance, raise forgetting, or use the Kalman rule."

    def __post_init__(self) -> None:
        check_field(self, "forgetting", as_real, above=0, at_most=1)
        check_field(self, "initial_covariance", as_real, above=0)

    def is_bounded(self) -> bool:
        """Return True."""
        return True

    def shares_covariance(self) -> bool:
        """Return True."""
        return True

    def start(self, layout: Layout) -> Any:
        """Return a kernel that has seen no sample."""
        stages: tuple[float, ...] = GRADUAL_PRIOR
        if self.forgetting == 1:
            # While a delay line fills, least squares is a deconvolution, and magnifies the noise.
            stages = stages[-1:] if layout.raw_columns else (stages[0], stages[-1])
        return start_estimator(
            layout,
            self.initial_covariance,
            _LINEAR_CONFIDENCE if layout.linear else _NONLINEAR_CONFIDENCE,
            forgetting=self.forgetting or 1 - 1 / max(1000, 100 * layout.width),
            noise=1.0,
            stages=stages,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Kalman(Rule):
    """The (extended) Kalman filter on weights that follow a random walk.

    With q = P g and c = noise + gᵀq for a gradient g, it does ``w += q * error / c`` and
    ``P += process_noise * I - q qᵀ / c``. With more than 16 weights, each gets its process noise
    in turn, saved up, which keeps the cost quadratic.

    Parameters
    ----------
    noise : float, optional
        The variance of the target's noise. By default, the recent mean squared error.
    process_noise : float, optional
        The variance of each weight's change in one sample. By default it is in proportion to the
        noise, and small enough to cost about one percent of the mean squared error, or five for a
        recurrent model.
    initial_covariance : float, optional
        The variance of each weight at the start. By default the model or the data decide.

    Examples
    --------
    >>> import neurodyn as nd
    >>> rule = Kalman(noise=1.0, process_noise=0.0, initial_covariance=3.0)
    >>> learner = nd.Learner(nd.models.Linear(1), rule)
    >>> learner.step(1.0, 4.0), learner.weights
    (0.0, array([3.]))
    """

    noise: float | None = None
    process_noise: float | None = None
    initial_covariance: float | None = None
    remedy: ClassVar[str] = "Raise noise, or lower process_noise or initial_covariance."

    def __post_init__(self) -> None:
        check_field(self, "noise", as_real, above=0)
        check_field(self, "process_noise", as_real, at_least=0)
        check_field(self, "initial_covariance", as_real, above=0)

    def is_bounded(self) -> bool:
        """Return True."""
        return True

    def shares_covariance(self) -> bool:
        """Tell whether the covariance is free of the errors, and has no noise added."""
        return self.noise is not None and self.process_noise == 0

    def start(self, layout: Layout) -> Any:
        """Return a kernel that has seen no sample."""
        drift = _RECURRENT_DRIFT if layout.recurrent else _DRIFT
        return start_estimator(
            layout,
            self.initial_covariance,
            _RECURRENT_CONFIDENCE if layout.recurrent else 1.0,
            noise=self.noise,
            process_noise=self.process_noise or 0.0,
            drift=drift / layout.width**2 if self.process_noise is None else 0.0,
        )
