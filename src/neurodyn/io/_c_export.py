"""Export of a fitted model, a learner or a network with weights as a C file."""

from pathlib import Path
from typing import Any

from neurodyn.identification import FittedModel, fitted_deployment
from neurodyn.io._paths import FilePath, check_suffix, replacing
from neurodyn.networks import Deployment, Ensemble, Network, RobustMean, c_name, c_source
from neurodyn.online import Learner, Scaling


def export_c(
    model: object, path: FilePath, *, name: str | None = None, precision: str = "double"
) -> None:
    """Write `model` as one C99 file that allocates nothing and needs only the C math library.

    The file defines ``<name>_state``, ``<name>_init`` and ``<name>_step``, and ``<name>_measure``
    if the network feeds back measurements. Signals are in the model's own physical units.

    Parameters
    ----------
    model : FittedModel, Learner or tuple
        A model from `identify`, which starts at rest; a learner on a network, which carries on from
        its present state with its weights frozen; or ``(network, weights)``, to which a start state
        may be added.
    path : path
        Ends in .c or .h.
    name : str, optional
        The prefix of every identifier. By default it is made from the file's name.
    precision : {"double", "float"}

    Examples
    --------
    >>> from neurodyn.networks import elman
    >>> network, path = elman(1, 4), getfixture("tmp_path") / "plant.c"
    >>> export_c((network, network.initial_weights()), path)
    >>> "int plant_step(plant_state *state, const double *u, double *y)" in path.read_text()
    True
    """
    check_suffix(path, [".c", ".h"], "C source")
    source = c_source(deployment_of(model), default_name(path) if name is None else name, precision)
    with replacing(path) as draft:
        draft.write_text(source, encoding="ascii")


def default_name(path: FilePath) -> str:
    """Return the C identifier nearest to a file's name."""
    return c_name(Path(path).stem)


def deployment_of(model: Any) -> Deployment:
    """Return what C code needs of a model, or raise TypeError if it is not built on a network."""
    match model:
        case (Network() as network, weights):
            return Deployment(network, weights)
        case (Network() as network, weights, start):
            return Deployment(network, weights, start)
        case Learner(model=Network() as network):
            deployment = Deployment(network, model.weights, model.memory()["state"])
            if model.scaling is None:
                return deployment
            scaling = model.scaling.per_channel(network.n_inputs, network.n_outputs)
            return deployment._replace(scaling=scaling, clip=model.clip)
        case Learner(model=Ensemble(network, count), scaling=Scaling() as scaling):
            sides = scaling.per_channel(network.n_inputs, model.model.n_outputs)
            mean = RobustMean(count, *sides[2:])
            return Deployment(
                network, model.weights, model.memory()["state"], sides, robust_mean=mean
            )
        case FittedModel():
            return fitted_deployment(model)
        case Network():
            raise TypeError("A Network holds no weights; export the pair (network, weights).")
    kind = type(model).__name__
    if isinstance(model, Learner):
        kind += f" on {type(model.model).__name__}"
    raise TypeError(
        f"Cannot export a {kind} to C; give a fitted model, a Learner on a network, or "
        "(network, weights)."
    )
