"""A fitted model in the forms that others run one sample at a time: C and python-control."""

from typing import TYPE_CHECKING, Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._consensus import ASTRAY, BLOWN_UP, consensus
from neurodyn.identification._runtime.export import Assembly
from neurodyn.identification._runtime.linearization import import_control, signal_names
from neurodyn.networks import CanonicalForm, Deployment, RobustMean

if TYPE_CHECKING:
    from neurodyn.identification._model import FittedModel

# A member that has run away is held here, so that the others can go on.
_LARGEST_STATE = 1e100


def fitted_deployment(model: "FittedModel") -> Deployment:
    """Return what C code needs of a model."""
    outputs, count = model.wiring.outputs, len(model.members)
    whole = _assembled(model, apart=count > 1)
    return Deployment(
        whole.network,
        whole.weights,
        whole.state([each.rest for each in model.members], model.wiring.rest_input[None]),
        input_names=model.input_names,
        output_names=model.output_names,
        sample_time=model.sample_time,
        robust_mean=RobustMean(count, ASTRAY, BLOWN_UP, outputs.mean, outputs.scale)
        if count > 1
        else None,
    )


def control_system(model: "FittedModel") -> Any:
    """Return a ``NonlinearIOSystem`` whose state is that of the model's network."""
    whole = _assembled(model, apart=True)
    form = CanonicalForm(whole.network, whole.weights)

    def update(_time: float, state: Array, u: Array, _parameters: Any) -> Array:
        return form.next_state(state, u).clip(-_LARGEST_STATE, _LARGEST_STATE)

    def output(_time: float, state: Array, u: Array, _parameters: Any) -> Array:
        opinions = np.reshape(form.output(state, u), (len(model.members), -1))
        return model.wiring.outputs.restore(consensus(opinions)[0])

    return import_control().nlsys(
        update,
        output,
        states=whole.network.n_states,
        dt=model.sample_time or True,
        **signal_names(model.input_names, model.output_names),
    )


def _assembled(model: "FittedModel", *, apart: bool) -> Assembly:
    systems = [each.system for each in model.members]
    return Assembly(model.wiring, systems, physical=True, apart=apart)
