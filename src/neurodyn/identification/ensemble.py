"""Choosing the candidates whose mean makes the model."""

from collections.abc import Sequence

import numpy as np

from neurodyn.identification.trials import Candidate

_CLOSE = 1.6


def choose_team(field: Sequence[Candidate], members: int | None, is_short: bool) -> list[Candidate]:
    """Return the best candidate, and those that lower the held-back error of the mean most.

    `field` is ranked. A candidate brings a member for each fold.
    """
    team, others = [field[0]], [each for each in field[1:] if each.error < _CLOSE * field[0].error]
    most = 4 if is_short else 2
    if members is not None:
        most, others = -(-members // len(field[0].fits)), list(field[1:])
    while others and len(team) < most:
        errors = [team_error([*team, each]) for each in others]
        if members is None and min(errors) > 0.995 * team_error(team):
            break
        team.append(others.pop(int(np.argmin(errors))))
    return team


def team_error(team: Sequence[Candidate]) -> float:
    """Return the held-back root mean square error of the candidates' mean."""
    return float(np.sqrt(np.mean(np.mean([each.errors for each in team], axis=0) ** 2)))
