"""Choosing the networks whose mean makes the model."""

import contextlib
import itertools
from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError
from neurodyn.identification.members import Member
from neurodyn.identification.trials import Candidate

_CLOSE = 1.6
_NOTICEABLE = 0.005
_PROBE_GAIN = 1.25
_STRAY = 5.0


def choose_team(field: Sequence[Candidate], members: int | None, is_short: bool) -> list[Candidate]:
    """Return the best candidate, and those that lower the held-back error of the mean most.

    `field` is ranked. A candidate brings a member for each fold.
    """
    team, others = [field[0]], [each for each in field[1:] if each.error < _CLOSE * field[0].error]
    most = (4 if is_short else 3) if members is None else -(-members // len(field[0].fits))

    def merit(candidate: Candidate) -> float:
        # A new lineage is welcome if it does no harm: beyond the data, its errors will be its own.
        is_new = all(candidate.lineage != each.lineage for each in team)
        gain = 1 - team_error([*team, candidate]) / team_error(team)
        return gain + (_NOTICEABLE if is_new else -_NOTICEABLE)

    while others and len(team) < most:
        merits = [merit(each) for each in others]
        if members is None and not max(merits) > 0:
            break
        team.append(others.pop(int(np.argmax(merits))))
    return team


def team_error(team: Sequence[Candidate]) -> float:
    """Return the held-back root mean square error of the candidates' mean."""
    return float(np.sqrt(np.mean(np.mean([each.errors for each in team], axis=0) ** 2)))


def without_strays(members: Sequence[Member], u: Array) -> tuple[Member, ...]:
    """Leave out the members that part from the rest on a new and stronger input, made from `u`.

    One that blows up would take the mean with it.
    """
    probe, runs = _PROBE_GAIN * u[::-1], {}
    for member in members:
        with contextlib.suppress(DivergenceError):
            runs[member] = member.run(probe, np.empty(0))
    if not runs:
        return tuple(members)
    outputs = np.array(list(runs.values()))
    distances = np.sqrt(np.mean((outputs - np.median(outputs, axis=0)) ** 2, axis=(1, 2)))
    return tuple(itertools.compress(runs, distances <= _STRAY * np.median(distances) + 1e-12))
