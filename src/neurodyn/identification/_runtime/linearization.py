"""A fitted model at an operating point, in the forms that a control engineer reads."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_count, as_finite, as_real
from neurodyn.identification._runtime.linear_system import MARGINAL, LinearSystem

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PADE_ORDER = 5
_MOST_LISTED = 6
_LEAST_SAMPLES, _MOST_SAMPLES = 20, 200_000
_FREQUENCIES = 400
# A pole this near zero leaves nothing of a change after one sample.
_INSTANT = 0.02


class TransferFunction(NamedTuple):
    """A ratio of polynomials in `variable`, "s" or "z", highest power first, and a dead time."""

    numerator: Array
    denominator: Array
    dead_time: float
    variable: str

    def __str__(self) -> str:
        def polynomial(values: Array) -> str:
            terms = [
                f"{value:.5g} {self.variable}^{k}".removesuffix("^1") if k else f"{value:.5g}"
                for k, value in enumerate(values[::-1])
                if value
            ]
            return " + ".join(terms[::-1]).replace("+ -", "- ") or "0"

        denominator = polynomial(self.denominator).removeprefix("1 ")
        ratio = f"({polynomial(self.numerator)}) / ({denominator})"
        return ratio + (f", dead time {self.dead_time:.5g}" if self.dead_time else "")


class StepResponse(NamedTuple):
    """The change after a unit step, and its standard error, as (times, outputs, inputs)."""

    times: Array
    values: Array
    std: Array


class FrequencyResponse(NamedTuple):
    """Arrays of shape (frequencies, outputs, inputs), with phases unwrapped and in radians.

    Frequencies are in radians per unit of time. The standard error of the magnitude is relative.
    """

    frequencies: Array
    magnitude: Array
    phase: Array
    magnitude_std: Array
    phase_std: Array


class Spread(NamedTuple):
    """Systems whose squared departures from `centre`, times `weight`, sum to a variance."""

    centre: LinearSystem
    others: Sequence[LinearSystem]
    weight: float

    def std(self, read: Callable[[LinearSystem], Array]) -> Array:
        """Return the standard error of whatever `read` takes from a system."""
        centre = read(self.centre)
        squares = sum(((read(each) - centre) ** 2 for each in self.others), np.zeros_like(centre))
        return np.sqrt(self.weight * squares)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Linearization:
    """``x⁺ = A x + B δu`` or ``ẋ = A x + B δu``, and ``δy = C x + D δu``, in the user's units.

    It unpacks as ``A, B, C, D``. Time is in the unit of the model's sample time, or in samples if
    it has none. Standard errors come from those of a process model's parameters, or from the spread
    of the members, and are zero if there is neither.

    Attributes
    ----------
    u, y : ndarray
        The operating point.
    sample_time : float or None
        Zero for continuous time; None for discrete time with no sample time given.
    input_names, output_names : tuple of str
    """

    u: Array
    y: Array
    sample_time: float | None
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    _sampled: LinearSystem  # without the dead times
    _delays: Array  # in whole samples
    _dead_times: Array  # those of the continuous form, which may end within the last sample
    _step: float
    _spread: Spread
    _state: Array  # of the first member
    _continuous: LinearSystem | None = None  # where equations give it exactly

    def __iter__(self) -> Iterator[Array]:
        return iter(self._matrices)

    def __repr__(self) -> str:
        return self.summary()

    @functools.cached_property
    def _undelayed(self) -> LinearSystem:
        if self.sample_time != 0:
            return self._sampled
        if self._continuous is not None:
            return self._continuous
        early = self._delays * self._step - self._dead_times
        return self._sampled.in_continuous_time(self._step).held_back(early)

    @functools.cached_property
    def _matrices(self) -> LinearSystem:
        return self._undelayed if self.sample_time == 0 else self._sampled.delayed(self._delays)

    @property
    def _lags(self) -> Array:
        """The dead times that `_undelayed` leaves out."""
        return self._dead_times if self.sample_time == 0 else self._delays * self._step

    A = property(lambda self: self._matrices.A, doc="The state matrix.")
    B = property(lambda self: self._matrices.B, doc="The input matrix.")
    C = property(lambda self: self._matrices.C, doc="The output matrix.")
    D = property(lambda self: self._matrices.D, doc="The feedthrough.")

    @property
    def dead_times(self) -> Array:
        """Of each input, in continuous time only: in discrete time they are the first states."""
        return self._dead_times * (self.sample_time == 0)

    @property
    def poles(self) -> Array:
        """The eigenvalues of A."""
        return np.linalg.eigvals(self.A)

    @property
    def gain(self) -> Array:
        """The steady gain, of shape (outputs, inputs); infinite through an integrator."""
        values = self._leading_gains(self._sampled)
        return np.where(self._n_integrators > 0, np.copysign(np.inf, values), values)

    @functools.cached_property
    def _n_integrators(self) -> Array:
        """How many lie in a row between each input and each output."""
        sizes = np.abs(self._sampled.gains())
        counts = np.arange(len(sizes))[:, None, None]
        return np.where(sizes > MARGINAL * sizes.max(axis=0), counts, 0).max(axis=0)

    def _leading_gains(self, system: LinearSystem) -> Array:
        """Return the steady gains to the outputs, or past integrators to their derivatives."""
        gains, counts = system.gains(), self._n_integrators
        leading = np.take_along_axis(gains, counts[None].clip(max=len(gains) - 1), 0)[0]
        return leading / self._step**counts

    @property
    def gain_std(self) -> Array:
        """The standard error of each gain or, through an integrator, of the steady slope."""
        return self._spread.std(self._leading_gains)

    @property
    def time_constants(self) -> Array:
        """Those of the real poles, slowest first: infinite if integrating, negative if unstable."""
        rates = self._rates[self._rates.imag == 0].real
        return np.divide(-1, rates, out=np.full(len(rates), np.inf), where=rates != 0)

    @property
    def modes(self) -> Array:
        """A row for each oscillation, slowest first: natural frequency in radians, and damping."""
        rates = self._rates[self._rates.imag > 0]
        return np.column_stack([np.abs(rates), -rates.real / np.abs(rates)])

    @functools.cached_property
    def _rates(self) -> Array:
        """The poles in continuous time that the samples can show, slowest first."""
        poles = np.linalg.eigvals(self._sampled.A).astype(complex)
        # Rounding parts a repeated real pole into a pair.
        poles = np.where(np.abs(poles.imag) < MARGINAL, poles.real + 0j, poles)
        rates = np.log(poles[np.abs(poles) > _INSTANT])
        rates[np.abs(rates) < MARGINAL] = 0.0
        return rates[np.argsort(np.abs(rates))] / self._step

    def summary(self) -> str:
        """Return the gains, time constants, modes and dead times as text."""
        values, errors = self._leading_gains(self._sampled), self.gain_std
        lines, units = [], ["", " per unit of time"]
        units += [f"{units[1]}^{k}" for k in range(2, self._n_integrators.max() + 1)]
        for row, output in enumerate(self.output_names):
            entries = (
                f"{values[row, k]:.4g}"
                + (f" ± {errors[row, k]:.2g}" if errors[row, k] else "")
                + f"{units[self._n_integrators[row, k]]} from {name}"
                for k, name in enumerate(self.input_names)
            )
            lines.append(f"Gain of {output}: {', '.join(entries)}")
        named_delays = zip(self.input_names, self._dead_times, strict=True)
        notes = {math.inf: "an integrator"}
        listed = {
            "Time constants": [
                notes.get(each, f"{abs(each):.4g}" + " (unstable)" * bool(each < 0))
                for each in self.time_constants
            ],
            "Modes": [f"period {math.tau / w:.4g} with damping {d:.3g}" for w, d in self.modes],
            "Dead time": [f"{name} {delay:.6g}" for name, delay in named_delays if delay],
        }
        for title, items in listed.items():
            most = len(items) if title == "Dead time" else _MOST_LISTED
            more = f", and {len(items) - most} faster" if len(items) > most else ""
            lines += [f"{title}: {', '.join(items[:most])}{more}"] if items else []
        return "\n".join(lines)

    def transfer_function(self, output: int | str = 0, input: int | str = 0) -> TransferFunction:
        """Return the transfer function between two channels, given by name or by number."""
        row, column = (
            _place(output, "output", self.output_names),
            _place(input, "input", self.input_names),
        )
        A, B, C, D = self._undelayed
        poles = np.linalg.eigvals(A)
        poles[np.abs(poles) * (self._step if self.sample_time == 0 else 1) < MARGINAL] = 0.0
        denominator, loop = np.atleast_1d(np.poly(poles)), np.outer(B[:, column], C[row])
        # The numerator is a difference of two polynomials, so both must be of one size.
        size = np.abs(loop).max(initial=0.0) / (np.abs(poles).max(initial=0.0) or 1.0) or 1.0
        closed = np.poly(np.linalg.eigvals(A - loop / size))
        numerator = size * (closed - denominator) + D[row, column] * denominator
        # Leading terms that count for nothing even at the sample rate are rounding error.
        sizes = np.abs(numerator) * (self._step if self.sample_time == 0 else 1) ** np.arange(
            len(A) + 1
        )
        numerator = numerator[(sizes >= MARGINAL * sizes.max()).argmax() :]
        variable = "s" if self.sample_time == 0 else "z"
        return TransferFunction(numerator, denominator, float(self._lags[column]), variable)

    def step_response(self, duration: float | None = None) -> StepResponse:
        """Return the response to a unit step of each input; by default, until it has settled."""
        if duration is None:
            count = self._settling_samples() + int(self._delays.max())
        else:
            count = int(as_real(duration, "duration", above=0) / self._step + 1e-9) + 1
        ages = np.arange(count)[:, None, None] - self._delays

        def read(system: LinearSystem) -> Array:
            return np.take_along_axis(system.steps(count), ages.clip(0), 0) * (ages >= 0)

        times = self._step * np.arange(count)
        return StepResponse(times, read(self._sampled), self._spread.std(read))

    def _settling_samples(self) -> int:
        rates = self._rates.real * self._step
        if rates.max(initial=0.0) > MARGINAL:
            return int(np.clip(3 / rates.max(), _LEAST_SAMPLES, _MOST_SAMPLES))
        slowest = -rates[rates < -MARGINAL].max(initial=-np.inf)
        changes = np.diff(self._sampled.steps(int(min(8 / slowest + 3, _MOST_SAMPLES))), axis=0)
        # What is left to come, beside the ramp of an integrator.
        left = np.abs(np.cumsum((changes - changes[-1])[::-1], axis=0))[::-1]
        unsettled = np.flatnonzero((left > 0.02 * left.max(axis=0)).any(axis=(1, 2)))
        return max(int(1.4 * unsettled.max(initial=0)), _LEAST_SAMPLES)

    def frequency_response(self, frequencies: ArrayLike | None = None) -> FrequencyResponse:
        """Return the response at rising `frequencies`; by default, up to half the sample rate."""
        if frequencies is None:
            sizes, highest = np.abs(self._rates), math.pi / self._step
            lowest = sizes[sizes > 0].min(initial=highest / 10) / 30
            peaks = self._rates.imag[self._rates.imag > 0]
            frequencies = np.union1d(np.geomspace(lowest, highest, _FREQUENCIES), peaks)
        w = as_finite(frequencies, "frequencies", real=True).ravel()
        points = np.exp(1j * w * self._step)
        values = self._undelayed.at(1j * w if self.sample_time == 0 else points)
        phase = np.unwrap(np.angle(values), axis=0) - w[:, None, None] * self._lags
        centre = self._spread.centre.at(points)
        scale = np.divide(1, centre, out=np.zeros_like(centre), where=centre != 0)

        def read(system: LinearSystem) -> Array:
            relative = system.at(points) * scale
            return np.array([relative.real, relative.imag])

        return FrequencyResponse(w, np.abs(values), phase, *self._spread.std(read))

    def plot_step(self, duration: float | None = None) -> "Figure":
        """Draw `step_response`, with a band of two standard errors."""
        from neurodyn.plots import step_figure

        return step_figure(self.step_response(duration), self.input_names, self.output_names)

    def plot_bode(self, frequencies: ArrayLike | None = None) -> "Figure":
        """Draw `frequency_response`, with bands of two standard errors."""
        from neurodyn.plots import bode_figure

        response = self.frequency_response(frequencies)
        return bode_figure(response, self.input_names, self.output_names)

    def to_control(self) -> Any:
        """Return a python-control ``StateSpace``; dead times become Padé approximations."""
        control = import_control()
        step = True if self.sample_time is None else self.sample_time
        system = control.ss(*self, dt=step)
        if self.dead_times.any():
            lags = [control.ss(control.tf(*control.pade(t, _PADE_ORDER))) for t in self.dead_times]
            system = system * control.append(*lags)
        return control.ss(system, **signal_names(self.input_names, self.output_names))


def _place(channel: int | str, role: str, names: tuple[str, ...]) -> int:
    if isinstance(channel, str):
        return names.index(as_choice(channel, role, names))
    return as_count(channel, role, at_least=0, at_most=len(names) - 1)


def import_control() -> Any:
    """Return python-control, or say how to get it."""
    try:
        import control
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "This needs python-control: pip install 'neurodyn[control]'."
        ) from error
    return control


def signal_names(inputs: tuple[str, ...], outputs: tuple[str, ...]) -> dict[str, list[str]]:
    """Return names for python-control, which reserves the full stop."""
    sides = {"inputs": inputs, "outputs": outputs}
    return {side: [name.replace(".", "_") for name in names] for side, names in sides.items()}
