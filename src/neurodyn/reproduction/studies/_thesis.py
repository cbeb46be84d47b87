"""What the studies of the thesis share."""

from collections.abc import Mapping

from neurodyn.io.problems import read_problem
from neurodyn.tracking.simulation import SylvesterProblem

SOURCE = (
    'S. Zhang, "Recurrent neural networks with tunable activation functions to solve Sylvester '
    'equation", M.S. thesis, University of Southern California, 2017. It states neither its gain '
    "nor its starts, so its figures can be matched in shape only."
)


def examples(step: float = 0.01, stop: float = 10.0) -> dict[str, SylvesterProblem]:
    """Return examples 4.1 and 4.2, by number."""
    return {
        number: read_problem(f"example-{number}", step=step, stop=stop).for_simulation()
        for number in ("4.1", "4.2")
    }


def ranking(scores: Mapping[str, float], count: int = 6) -> str:
    """List the lowest scores, best first."""
    ranked = sorted(scores, key=scores.__getitem__)[:count]
    return ", ".join(f"{name} {scores[name]:.3g}" for name in ranked)


def tunable_wins(scores: Mapping[str, float]) -> bool:
    """Say whether the tunable activation has the lowest score."""
    return min(scores, key=scores.__getitem__) == "tunable"
