"""Activations by name."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from neurodyn._checks import as_choice
from neurodyn.zeroing.activations import _published as published
from neurodyn.zeroing.activations._base import Activation, Custom

_KINDS: list[type[Activation]] = [
    published.Linear,
    published.BipolarSigmoid,
    published.PowerSigmoid,
    published.PiecewisePowerSigmoid,
    published.SignPower,
    published.SignBiPower,
    published.SignBiPowerLinear,
    published.Tunable,
    published.PredefinedPower,
    published.PredefinedExponential,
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
