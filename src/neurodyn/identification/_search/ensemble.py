"""Choosing the networks whose mean makes the model."""

import contextlib
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError
from neurodyn.identification._runtime.member import Member
from neurodyn.identification._search.trainer import Candidate
from neurodyn.networks import simulate

_CLOSE = 2.0
_NOTICEABLE = 0.005
_NOTICEABLE_IF_SHORT = 0.1
_PROBE_GAIN = 1.25
_EXTRA_PROBES = 6
_CROWD = 8
# In multiples of the members' usual distance from their median.
_STRAY = 5.0
_STRAY_IN_A_CROWD = 2.5


def choose_team(field: Sequence[Candidate], members: int | None, is_short: bool) -> list[Candidate]:
    """Return the best candidate, and those that lower the held-back error of the mean most.

    `field` is ranked. A candidate brings a member for each fold.
    """
    team, others = [field[0]], [each for each in field[1:] if each.error < _CLOSE * field[0].error]
    most = (6 if is_short else 3) if members is None else -(-members // len(field[0].fits))

    doubt = _NOTICEABLE_IF_SHORT if is_short else _NOTICEABLE

    def merit(candidate: Candidate) -> float:
        # A new lineage is welcome if it does no harm: beyond the data, its errors will be its own.
        is_new = all(candidate.lineage != each.lineage for each in team)
        gain = 1 - team_error([*team, candidate]) / team_error(team)
        return gain + (doubt if is_new else -doubt)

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
    """Leave out the members that part from the rest on new and stronger inputs, made from `u`.

    Many members come of a short record, which leaves them more room to go wrong. They also give a
    surer median, so they are probed harder and judged more strictly.
    """
    is_crowd = len(members) >= _CROWD
    probes = [u[::-1], *(_shuffled_phases(u, seed) for seed in range(_EXTRA_PROBES * is_crowd))]
    runs = {}
    for member in members:
        with contextlib.suppress(DivergenceError):
            run = functools.partial(simulate, *member.system.lowered, start=member.rest)
            runs[member] = np.vstack([run(_PROBE_GAIN * each).outputs for each in probes])
    if not runs:
        return tuple(members)
    outputs = np.array(list(runs.values()))
    distances = np.sqrt(np.mean((outputs - np.median(outputs, axis=0)) ** 2, axis=(1, 2)))
    limit = (_STRAY_IN_A_CROWD if is_crowd else _STRAY) * np.median(distances)
    return tuple(itertools.compress(runs, distances <= limit + 1e-12))


def _shuffled_phases(u: Array, seed: int) -> Array:
    """Return another signal with the spectra and cross-spectra of `u`."""
    spectrum = np.fft.rfft(u, axis=0)
    spectrum[1:] *= np.exp(2j * np.pi * np.random.default_rng(seed).random((len(spectrum) - 1, 1)))
    return np.fft.irfft(spectrum, len(u), axis=0)
