"""Export of a fitted model, a learner or a network as a C file; linear models for MATLAB."""

from pathlib import Path
from typing import Any

import numpy as np

from neurodyn.identification import FittedModel, Linearization, ModelFile
from neurodyn.io._paths import FilePath, check_suffix, replacing
from neurodyn.io._tables.write import write_arrays
from neurodyn.networks import CFile, Deployment, Ensemble, Network, NetworkFile, RobustMean, c_name
from neurodyn.online import Learner, Scaling


def export_c(
    model: object, path: FilePath, *, name: str | None = None, precision: str = "double"
) -> None:
    """Write `model` as one C99 file that allocates nothing and needs only the C math library.

    The file defines ``<name>_state``, ``<name>_init`` and ``<name>_step``, and ``<name>_measure``
    for a fitted model's estimator, or if a network feeds back measurements. Signals are in the
    model's own physical units.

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
    source = c_file_of(model, default_name(path) if name is None else name, precision).text()
    with replacing(path) as draft:
        draft.write_text(source, encoding="ascii")


def export_mat(model: Linearization | FittedModel, path: FilePath) -> None:
    """Write a linearisation for MATLAB's ``ss(A, B, C, D, Ts, "InputDelay", InputDelay)``.

    A fitted model is linearised at rest. The file also holds the operating point ``u0`` and ``y0``,
    and ``InputName`` and ``OutputName``.
    """
    check_suffix(path, [".mat"], "a linear model")
    linear = model.linearize() if isinstance(model, FittedModel) else model
    if not isinstance(linear, Linearization):
        raise TypeError(f"Cannot linearise a {type(model).__name__}; give a fitted model.")
    step = -1.0 if linear.sample_time is None else linear.sample_time  # MATLAB's "not given"
    arrays = dict(zip("ABCD", linear, strict=True)) | {"Ts": np.array(float(step))}
    arrays |= {"InputDelay": linear.dead_times, "u0": linear.u, "y0": linear.y}
    names = {"InputName": linear.input_names, "OutputName": linear.output_names}
    write_arrays(path, arrays | {key: np.array(each, object) for key, each in names.items()})


def default_name(path: FilePath) -> str:
    """Return the C identifier nearest to a file's name."""
    return c_name(Path(path).stem)


def c_file_of(model: Any, name: str, precision: str) -> CFile:
    """Return the C file of a model, or raise TypeError if it can have none."""
    if isinstance(model, FittedModel):
        return ModelFile(model.preprocessing, model.members, model.sample_time, name, precision)
    return NetworkFile(_deployment_of(model), name, precision)


def _deployment_of(model: Any) -> Deployment:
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
        case Network():
            raise TypeError("A Network holds no weights; export the pair (network, weights).")
    kind = type(model).__name__
    if isinstance(model, Learner):
        kind += f" on {type(model.model).__name__}"
    raise TypeError(
        f"Cannot export a {kind} to C; give a fitted model, a Learner on a network, or "
        "(network, weights)."
    )
