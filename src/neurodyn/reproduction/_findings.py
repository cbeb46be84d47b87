"""What a study returns."""

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Verdict = Literal["holds", "holds in part", "does not hold"]


class Finding(NamedTuple):
    """One claim of a source, what the source gives for it, and what was measured here."""

    claim: str
    published: str
    measured: str
    verdict: Verdict


class Outcome(NamedTuple):
    """A study's findings, and its figures by the stems of their file names."""

    findings: list[Finding]
    figures: dict[str, "Figure"]


def verdict(*checks: object) -> Verdict:
    """Judge a claim by the truth of each measurement that it implies."""
    return "holds" if all(checks) else "holds in part" if any(checks) else "does not hold"
