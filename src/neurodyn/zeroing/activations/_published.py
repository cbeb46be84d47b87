"""The activations of the literature, by name. ``sig^p(e)`` is ``sign(e) |e|**p``.

The first four are linear near zero, so the residual only decays exponentially. The others bring it
to exactly zero.
"""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_real, check_field
from neurodyn.zeroing.activations._base import Activation, Custom, as_sizes


def _sigmoid(magnitude: Array, xi: float) -> Array:
    # The usual ratio of exponentials is the same function, but it overflows.
    return np.tanh(xi / 2 * magnitude) / math.tanh(xi / 2)


@dataclasses.dataclass(frozen=True)
class Linear(Activation):
    """``F(e) = e``: the least noise for a given effort, and no finite settling time.

    Examples
    --------
    >>> print(Linear().flow(1.0, 0.5, gain=2.0).round(6))
    0.367879
    """

    name = "linear"
    orders = (1.0, 1.0)

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return magnitude


@dataclasses.dataclass(frozen=True)
class BipolarSigmoid(Activation):
    """``F(e) = tanh(xi e / 2) / tanh(xi / 2)``: the rate is bounded, however large the residual.

    Examples
    --------
    >>> BipolarSigmoid(xi=2.0)([1.0, -1e6]).round(4)
    array([ 1.   , -1.313])
    """

    xi: float = 2.0

    name = "bipolar_sigmoid"
    orders = (1.0, 0.0)

    def __post_init__(self) -> None:
        check_field(self, "xi", as_real, above=0)

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return _sigmoid(magnitude, self.xi)


@dataclasses.dataclass(frozen=True)
class _PowerAndSigmoid(Activation):
    p: float = 3
    xi: float = 3.0

    def __post_init__(self) -> None:
        check_field(self, "p", as_real, at_least=3)
        check_field(self, "xi", as_real, above=0)
        if self.p % 2 != 1:
            raise ValueError(f"p must be an odd whole number, but it is {self.p:g}.")

    @property
    def orders(self) -> tuple[float, float]:
        """The powers of e that F resembles near zero and towards infinity."""
        return 1.0, self.p


@dataclasses.dataclass(frozen=True)
class PowerSigmoid(_PowerAndSigmoid):
    """The mean of ``e**p`` and the bipolar sigmoid, for an odd `p` of at least 3.

    Most papers give this name to `PiecewisePowerSigmoid`.

    Examples
    --------
    >>> PowerSigmoid(p=3, xi=3.0)([1.0, 2.0]).round(4)
    array([1.    , 4.5497])
    """

    name = "power_sigmoid"

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return (magnitude**self.p + _sigmoid(magnitude, self.xi)) / 2


@dataclasses.dataclass(frozen=True)
class PiecewisePowerSigmoid(_PowerAndSigmoid):
    """``e**p`` where ``|e| >= 1``, and the bipolar sigmoid inside.

    Examples
    --------
    >>> PiecewisePowerSigmoid(p=3, xi=3.0)([0.5, 2.0]).round(4)
    array([0.7017, 8.    ])
    """

    name = "piecewise_power_sigmoid"

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return np.where(magnitude >= 1, magnitude**self.p, _sigmoid(magnitude, self.xi))


@dataclasses.dataclass(frozen=True)
class _PowerSum(Activation):
    @property
    @abc.abstractmethod
    def _terms(self) -> list[tuple[float, float]]:
        """The weight and the power of each term, by rising power."""

    @property
    def orders(self) -> tuple[float, float]:
        """The powers of e that F resembles near zero and towards infinity."""
        powers = [power for weight, power in self._terms if weight]
        return powers[0], powers[-1]

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return np.asarray(sum(k * magnitude**power for k, power in self._terms if k))

    def _time_constant(self, u: Array) -> Array:
        return 1 / np.asarray(sum(k * np.exp((power - 1) * u) for k, power in self._terms if k))


@dataclasses.dataclass(frozen=True)
class _BiPower(_PowerSum):
    """Weighted ``sig^r(e)``, ``e`` and ``sig^(1/r)(e)``."""

    r: float = 0.5

    def __post_init__(self) -> None:
        check_field(self, "r", as_real, above=0, below=1)

    @property
    @abc.abstractmethod
    def _weights(self) -> tuple[float, float, float]: ...

    @property
    def _terms(self) -> list[tuple[float, float]]:
        return list(zip(self._weights, (self.r, 1.0, 1 / self.r), strict=True))

    def settling_bound(
        self, e0: ArrayLike = math.inf, gain: float = 1.0, *, sharp: bool = True
    ) -> Any:
        """Return the closed-form upper bound on the settling time; without `e0`, for any start.

        These are the bounds of Zhang (2017), corrected: they drop the highest power below
        ``|e| = 1`` and the lowest above it. With ``sharp=False`` the highest is dropped throughout.
        The bound at unit gain, divided by a deadline, is a gain that meets it.

        Examples
        --------
        >>> round(Tunable().settling_bound(0.25), 6), round(Tunable().settling_bound(), 6)
        (0.716704, 1.438737)
        """
        sizes, gain, r = as_sizes(e0), as_real(gain, "gain", above=0), self.r
        low, linear, high = self._weights

        def leg(weight: float, v: ArrayLike) -> Array:
            # Time for dv/ds = -(weight + linear * v) to bring v to zero.
            scaled = np.asarray(v) / weight
            return np.log1p(linear * scaled) / linear if linear else scaled

        bound = leg(low, sizes ** (1 - r))
        if sharp and high:
            descent = leg(high, 1.0) - leg(high, np.maximum(sizes, 1.0) ** (1 - 1 / r))
            bound = np.minimum(bound, r * descent + leg(low, 1.0))
        bound = bound / (gain * (1 - r))
        return bound if bound.ndim else float(bound)


@dataclasses.dataclass(frozen=True)
class SignPower(_BiPower):
    """``F(e) = k1 sig^r(e) + k2 e``: settles in a time that grows with the start.

    Examples
    --------
    >>> round(SignPower(r=0.5).settling_time(4.0), 12)
    4.0
    """

    k1: float = 1.0
    k2: float = 0.0

    name = "sign_power"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_field(self, "k1", as_real, above=0)
        check_field(self, "k2", as_real, at_least=0)

    @property
    def _weights(self) -> tuple[float, float, float]:
        return self.k1, self.k2, 0.0


@dataclasses.dataclass(frozen=True)
class SignBiPower(_BiPower):
    """``F(e) = (sig^r(e) + sig^(1/r)(e)) / 2``: settles within one time from every start.

    Examples
    --------
    >>> round(SignBiPower(r=0.5).settling_time(math.inf), 7)
    4.8367983
    """

    name = "sign_bi_power"
    _weights = (0.5, 0.0, 0.5)


@dataclasses.dataclass(frozen=True)
class SignBiPowerLinear(_BiPower):
    """``F(e) = (sig^r(e) + e + sig^(1/r)(e)) / 2``.

    Examples
    --------
    >>> round(SignBiPowerLinear(r=0.5).settling_time(1.0), 7)
    2.5212773
    """

    name = "sign_bi_power_linear"
    _weights = (0.5, 0.5, 0.5)


@dataclasses.dataclass(frozen=True)
class Tunable(_BiPower):
    """``F(e) = (k1 sig^r(e) + k2 e + k3 sig^(1/r)(e)) / 2``, after Zhang (2017).

    Parameters
    ----------
    r : float
        Between 0 and 1.
    k1, k2, k3 : float
        Positive weights, which rule small, middling and large residuals in turn.

    Examples
    --------
    >>> law = Tunable(r=0.5, k1=1, k2=10, k3=1)
    >>> round(law.settling_time(3.0, gain=1.0), 6)
    1.120042
    """

    k1: float = 1.0
    k2: float = 10.0
    k3: float = 1.0

    name = "tunable"

    def __post_init__(self) -> None:
        super().__post_init__()
        for weight in ("k1", "k2", "k3"):
            check_field(self, weight, as_real, above=0)

    @property
    def _weights(self) -> tuple[float, float, float]:
        return self.k1 / 2, self.k2 / 2, self.k3 / 2


@dataclasses.dataclass(frozen=True)
class PredefinedPower(_PowerSum):
    """``F(e) = pi / (2 a) (sig^(1-a)(e) + sig^(1+a)(e))``: settles before ``1 / gain``.

    Examples
    --------
    >>> round(PredefinedPower(a=0.5).settling_time(math.inf, gain=4.0), 12)
    0.25
    """

    a: float = 0.5

    name = "predefined_power"

    def __post_init__(self) -> None:
        check_field(self, "a", as_real, above=0, below=1)

    @property
    def _terms(self) -> list[tuple[float, float]]:
        weight = math.pi / (2 * self.a)
        return [(weight, 1 - self.a), (weight, 1 + self.a)]


@dataclasses.dataclass(frozen=True)
class PredefinedExponential(Activation):
    """``F(e) = exp(|e|**a) sig^(1-a)(e) / a``: settles before ``1 / gain``.

    Examples
    --------
    >>> round(PredefinedExponential(a=0.5).settling_time(math.inf, gain=4.0), 12)
    0.25
    """

    a: float = 0.5

    name = "predefined_exponential"

    def __post_init__(self) -> None:
        check_field(self, "a", as_real, above=0, below=1)

    @property
    def orders(self) -> tuple[float, float]:
        """The powers of e that F resembles near zero and towards infinity."""
        return 1 - self.a, math.inf

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return np.exp(magnitude**self.a) * magnitude ** (1 - self.a) / self.a

    def _time_constant(self, u: Array) -> Array:
        return self.a * np.exp(self.a * u - np.exp(self.a * u))


_KINDS: list[type[Activation]] = [
    Linear,
    BipolarSigmoid,
    PowerSigmoid,
    PiecewisePowerSigmoid,
    SignPower,
    SignBiPower,
    SignBiPowerLinear,
    Tunable,
    PredefinedPower,
    PredefinedExponential,
]
BY_NAME = {kind.name: kind for kind in _KINDS}
_ABBREVIATIONS = {"sbp": "sign_bi_power", "sbp_linear": "sign_bi_power_linear"}
COMPARED = (
    *("linear", "bipolar_sigmoid", "power_sigmoid"),
    *("sign_bi_power", "sign_bi_power_linear", "tunable"),
)

ActivationLike = Activation | str | Callable[[Any], Any]


def as_activation(value: ActivationLike) -> Activation:
    """Return an activation, given one, its class, its name or a plain function.

    A name may carry parameters, as in ``"tunable:r=0.3,k2=5"``.

    Examples
    --------
    >>> as_activation("sbp:r=0.25")
    SignBiPower(r=0.25)
    """
    if isinstance(value, Activation):
        return value
    if isinstance(value, str):
        return _parse(value)
    if isinstance(value, type) and issubclass(value, Activation):
        return value()
    if callable(value):
        return Custom(value)
    raise TypeError(f"activation must be an Activation, a name or a function, not {value!r}.")


def label(law: Activation) -> str:
    """Return the name of a law, with the parameters that differ from their defaults."""
    if isinstance(law, Custom):
        return getattr(law.function, "__name__", law.name).replace("<lambda>", law.name)
    changed = [
        f"{field.name}={getattr(law, field.name):g}"
        for field in dataclasses.fields(law)
        if isinstance(getattr(law, field.name), float) and getattr(law, field.name) != field.default
    ]
    return f"{getattr(law, 'name', type(law).__name__)}:{','.join(changed)}".rstrip(":")


def by_label(values: Iterable[ActivationLike]) -> dict[str, Activation]:
    """Return several activations under labels that tell them apart."""
    laws: dict[str, Activation] = {}
    for law in map(as_activation, [values] if isinstance(values, str) else values):
        laws[f"{label(law)} ({len(laws) + 1})" if label(law) in laws else label(law)] = law
    return laws


def _parse(text: str) -> Activation:
    name, _, settings = text.partition(":")
    name = name.strip().lower().replace("-", "_")
    kind = BY_NAME[as_choice(_ABBREVIATIONS.get(name, name), "activation", BY_NAME)]
    known = [field.name for field in dataclasses.fields(kind)]
    parameters = {}
    for setting in filter(str.strip, settings.split(",")):
        key, _, number = (part.strip() for part in setting.partition("="))
        if key not in known:
            raise ValueError(
                f"activation {name} has no parameter {key!r}; it has {', '.join(known) or 'none'}."
            )
        try:
            parameters[key] = float(number)
        except ValueError:
            raise ValueError(f"{key} of {name} must be a number, not {number!r}.") from None
    return kind(**parameters)
