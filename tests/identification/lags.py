"""Models made by hand from first-order lags, so that some members can be unstable."""

import numpy as np

from neurodyn.identification import FittedModel
from neurodyn.identification._data.preprocessing import Channels, Preprocessing
from neurodyn.identification._report import Report
from neurodyn.identification._runtime.member import Member
from neurodyn.identification._structures.state_space import StateSpace


def lag(pole, n_outputs=1):
    M = np.array([[pole, 0.5, 0.0], *([1.0 + k, 0.0, 0.0] for k in range(n_outputs))])
    gain = np.zeros((1 + 3 * n_outputs, n_outputs))
    return Member(StateSpace.linear(M, 1), np.zeros(1), gain, np.array([0.0, 0.6, 0.95]), 0.01)


def model_of_lags(poles, outputs=("y",), source="u"):
    def channels(names, mean, scale):
        return Channels(names, *np.outer([mean, scale, -9.0, 9.0], np.ones(len(names))))

    sides = channels((source,), 0.0, 1.0), channels(outputs, 2.0, 0.5)
    preprocessing = Preprocessing(*sides, originals=np.array([0]), delays=np.array([2]))
    members = tuple(lag(pole, len(outputs)) for pole in poles)
    report = Report((), (), 0.1, 0.1, 100, 1, 0, "", np.full(len(outputs), 0.05))
    return FittedModel(preprocessing, members, len(outputs) == 1, None, report, None)


def random_networks(noise=4.0):
    """Return a model of unlike networks, with two outputs and two inputs, of which one is late."""
    random, members = np.random.default_rng(0), []
    for n, units in [(3, 0), (1, 9), (4, 2)]:
        shapes = (n + 2, n + 3), (units, n + 3), (n + 2, units), (n,), (n + 4, 2)
        *matrices, rest, gain = (0.2 * random.standard_normal(shape) for shape in shapes)
        poles, variances = np.array([0.5, 1.0]), noise * np.array([1.0, 2.0])
        members.append(Member(StateSpace(*matrices, n), rest, gain, poles, 0.01, variances))
    statistics = np.array([[0.1, -0.2], [0.8, 1.5], [-9.0, -9.0], [9.0, 9.0]])
    sides = Channels(("p", "q"), *statistics), Channels(("a", "b"), *statistics)
    preprocessing = Preprocessing(*sides, originals=np.array([0, 1]), delays=np.array([0, 3]))
    report = Report((), (), 0.1, 0.1, 100, 1, 0, "", np.full(2, 0.05))
    return FittedModel(preprocessing, tuple(members), False, 0.5, report, None)
