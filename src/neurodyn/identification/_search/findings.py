"""What a search has found, in the plant's units, and what the data cannot tell."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.preprocessing import Preprocessing
from neurodyn.identification._fitting.prediction_error import ProcessFit
from neurodyn.identification._model import FittedModel
from neurodyn.identification._report import VARIANT_STEP, Estimate, Response
from neurodyn.identification._search.groundwork import MANY_MOVES, Groundwork
from neurodyn.identification._search.ladder import Verdict
from neurodyn.identification._structures.process import OutputModel
from neurodyn.identification._structures.state_space import StateSpace

_DOUBTFUL = 0.07  # a gain's standard error, over the gain
_SLIGHT = 0.1  # an effect or an error, over the output's spread
_POOR = 0.7
_GAIN_STEP = 1e-5  # standard errors; a lag too quick to show has one so large that the gain curves


def responses(
    groundwork: Groundwork, preprocessing: Preprocessing, step: float
) -> Iterator[Response]:
    """Yield the process model of each input and output; a sample lasts for `step`."""
    inputs, outputs = preprocessing.inputs, preprocessing.outputs
    for output, (verdict, model) in enumerate(
        zip(groundwork.verdicts, groundwork.models, strict=True)
    ):
        variants = verdict.uncertainty.variants(VARIANT_STEP)
        for index, (column, transfer) in enumerate(
            zip(preprocessing.used, model.transfers, strict=True)
        ):
            if not transfer.n_terms:
                continue
            unit = outputs.scale[output] / inputs.scale[column] / step**transfer.integrates
            poles = sorted((p for p in transfer.poles if p.imag >= 0), key=abs)

            def figures(
                each: OutputModel, index: int = index, poles: list[complex] = poles
            ) -> list[float]:
                own = each.transfers[index]
                near = [min(own.poles, key=lambda q: abs(q - p)) for p in poles]
                return [own.delay, *(e for p in near for e in (abs(p), -p.real / abs(p)))]

            values = np.array(figures(model))
            errors = (
                np.linalg.norm([figures(each) - values for each in variants], axis=0) / VARIANT_STEP
            )
            lags, modes = [], []
            for pole, rate, error, damping in zip(
                poles,
                values[1::2],
                errors[1::2],
                map(Estimate, values[2::2].tolist(), errors[2::2].tolist()),
                strict=True,
            ):
                if pole.imag:
                    modes.append((Estimate(float(rate / step), float(error / step)), damping))
                else:
                    lags.append(Estimate(-step / pole.real, float(step * error / rate**2)))
            yield Response(
                outputs.names[output],
                inputs.names[column],
                Estimate(*(float(unit * each) for each in _gain(verdict, index))),
                transfer.integrates,
                tuple(lags),
                tuple(modes),
                np.roots(transfer.numerator(model.terms[index])[::-1]) / step,
                Estimate(step * float(values[0]), step * float(errors[0])),
            )


def _gain(verdict: Verdict, index: int) -> Estimate:
    """Return an input's gain, with the doubt of its fit or, if larger, of the choice of model."""
    models = [verdict.fit.as_output_model(), *verdict.uncertainty.variants(_GAIN_STEP)]
    gain, *moved = (each.transfers[index].gain(each.terms[index]) for each in models)
    apart = np.nanmax([0.0, *(abs(each[index] - gain) for each in verdict.rival_gains)])
    return Estimate(gain, max(math.dist(moved, [gain] * len(moved)) / _GAIN_STEP, apart / 2))


def drifts(verdict: Verdict) -> bool:
    """Tell whether an output's errors wander, and yet owe nothing to the inputs."""
    if verdict.lacks_dynamics or verdict.lacks_nonlinearity or verdict.fit.model.unstable:
        return False
    return verdict.uncertainty.drift.probability > 0.5 or verdict.fit.problem.upsets is not None


def expected_square(verdict: Verdict, own: float) -> float:
    """Return the mean square error of a run on a new record, from that on the training ones."""
    walk = verdict.uncertainty.drift.mean_square
    # One run of a random walk says little of the next, and only sets a floor.
    if drifts(verdict) and verdict.fit.problem.upsets is None:
        return max(walk, own / 4)
    if verdict.lacks_dynamics or verdict.lacks_nonlinearity:
        walk = min(walk, 3 * own)  # a misfit may only look like one; a true one would triple this
    # The fit has taken from these errors about as much as its own will add on a new record.
    return max(walk, own + 2 * min(verdict.uncertainty.run_variance, own))


def offset_spread(verdict: Verdict) -> float:
    """Return how far the offset of a new record is likely to be from the model's."""
    fit = verdict.fit
    if fit.model.integrates:  # its state takes up any offset
        return 0.0
    upset = 0.0 if fit.problem.upsets is None else np.abs(fit.problem.upsets.sum(axis=1)).max()
    return math.hypot(fit.offsets.std() * math.sqrt(2), 2 * fit.error * drifts(verdict), upset)


def experiment_warnings(groundwork: Groundwork, preprocessing: Preprocessing) -> Iterator[str]:
    """Yield a sentence on each flaw of the experiment that no model can make up for."""
    excitation = groundwork.excitation
    names = [preprocessing.inputs.names[k] for k in preprocessing.used]
    for index, name in enumerate(names):
        # A historian's dead band makes steps of a controller's output too, but many small ones.
        is_test = excitation.has_two_levels[index] or excitation.n_moves[index] < MANY_MOVES
        if (excitation.is_dictated[index] and excitation.feedback[index]) or any(
            _inverts_controller(each.fit, index) and not is_test for each in groundwork.verdicts
        ):
            yield (
                f"The input {name} follows from the outputs, as under a controller with a constant "
                "set point. If one was acting, these data cannot tell the plant from the "
                "controller's inverse. Move the set point, or add a test signal to the input."
            )
        if excitation.is_sinusoid[index]:
            yield (
                f"The input {name} is one sinusoid, which is poor excitation: these data cannot "
                "tell the response at other frequencies, nor the steady gain. Use steps, noise or "
                "many sinusoids."
            )
        partner = excitation.partners[index]
        if partner >= 0 and not (partner < index and excitation.partners[partner] == index):
            yield (
                f"The inputs {name} and {names[partner]} move together, so these data cannot tell "
                "their effects apart. Move each while the other is held."
            )


def _inverts_controller(fit: ProcessFit, index: int) -> bool:
    """A controller's inverse acts at once. It is static, or has no gain and fades with a lag."""
    transfer, terms = fit.model.transfers[index], fit.terms()[index]
    if not transfer.n_terms or transfer.delay > 1 or transfer.integrates:
        return False
    if not transfer.order:
        return not transfer.delay
    effect = np.std(fit.responses[index][0] @ terms)
    is_lag = not min(transfer.poles, key=abs).imag
    return is_lag and transfer.n_terms > 1 and abs(transfer.gain(terms)) < _SLIGHT * effect


def _too_simple(output: str) -> str:
    return (
        f"The errors of {output} still depend on the inputs, so the plant is not as simple as its "
        "model, whose gains are averages. Record more moves, of several sizes."
    )


def _doubtful_gain(name: str, output: str, share: float) -> str:
    return (
        f"These data cannot tell the gain from {name} to {output} well: its standard error is "
        f"{share:.0%}. Use more or larger steps, and hold each until the output settles."
    )


def process_warnings(groundwork: Groundwork, preprocessing: Preprocessing) -> Iterator[str]:
    """Yield a sentence on each gain of the process models that the data leave in doubt."""
    names = [preprocessing.inputs.names[k] for k in preprocessing.used]
    for output, verdict, model in zip(
        preprocessing.outputs.names, groundwork.verdicts, groundwork.models, strict=True
    ):
        fit = verdict.fit
        if (verdict.lacks_dynamics or verdict.lacks_nonlinearity) and fit.error > _DOUBTFUL:
            yield _too_simple(output)
        if verdict.onsets:
            record = np.searchsorted(fit.problem.bounds, verdict.onsets[0], side="right") - 1
            rows = " and ".join(
                f"{each - fit.problem.bounds[record]:.0f}" for each in verdict.onsets
            )
            yield (
                f"{output}{f'[{record}]' * (len(fit.problem.spans) > 1)} is upset from about "
                f"sample {rows} on, by a cause that is not among the inputs. The plant was fitted "
                "beneath that. If the plant itself may have caused it, repeat those moves."
            )
        for index, (name, transfer) in enumerate(zip(names, model.transfers, strict=True)):
            if not transfer.n_terms:
                if fit.error > _SLIGHT:
                    yield f"No effect of {name} on {output} stands out. Move it further."
                continue
            (gain, error), others = _gain(verdict, index), [e[index] for e in verdict.rival_gains]
            # A gain near zero, as of a sensor of change, is judged beside the effect that it has.
            effect = np.std(fit.responses[index][0] @ model.terms[index])
            size = abs(gain) if transfer.integrates else max(abs(gain), effect / 2)
            if transfer.integrates and (
                groundwork.excitation.n_moves[index] < 2 or np.isnan(others).any()
            ):
                yield (
                    f"{output} does not settle after {name} moves, so these data cannot tell an "
                    "integrator from a slow lag. Record for longer, and move the input back."
                )
            elif not error <= _DOUBTFUL * size:
                yield _doubtful_gain(name, output, error / abs(gain))


def linear_warnings(groundwork: Groundwork, model: FittedModel, errors: Array) -> Iterator[str]:
    """Yield the same for a linear state-space model with these standardised `errors`."""
    outputs, system = model.output_names, cast(StateSpace, model.members[0].system)
    for output, verdict, error in zip(outputs, groundwork.verdicts, errors, strict=True):
        if verdict.lacks_nonlinearity and error > _DOUBTFUL:
            yield _too_simple(output)
    rates = np.abs(np.linalg.eigvals(system.A) - 1)
    is_slow = rates * groundwork.verdicts[0].fit.problem.length < 1
    if is_slow.sum() > sum(each.fit.model.integrates for each in groundwork.verdicts):
        yield (
            "The model has a mode that is slower than the record is long, so these data cannot "
            "tell its steady gains. Record for longer."
        )
    elif not is_slow.any():
        inputs = model.preprocessing.inputs
        linear = model.linearize(inputs.mean, order=system.n_states)
        # As above, a gain near zero is judged beside the effect that an input can have.
        least = model.preprocessing.outputs.scale[:, None] / inputs.scale / 2
        gains, doubts = np.abs(linear.gain), linear.gain_std
        for row, column in np.argwhere(doubts > _DOUBTFUL * np.fmax(gains, least)):
            share = doubts[row, column] / gains[row, column]
            yield _doubtful_gain(inputs.names[column], outputs[row], share)


def error_warnings(
    errors: Array, preprocessing: Preprocessing, *, is_unstable: bool
) -> Iterator[str]:
    """Yield a sentence on each output that the model hardly explains.

    `is_unstable` says that the plant is known to be so, and thus has no free run to judge by.
    """
    if not (is_unstable or np.isfinite(errors).all()):
        yield (
            "A free run of this model grows without bound, which may be the model's fault and not "
            "the plant's. Judge it by predict on another record, and allow the search more time."
        )
    for name, share in zip(
        preprocessing.outputs.names, errors / preprocessing.outputs.scale, strict=True
    ):
        if _POOR < share < math.inf:
            yield (
                f"A free run explains little of {name}: its error is {share:.0%} of the output's "
                "spread. An input may be missing, or move too little beside the disturbances."
            )
