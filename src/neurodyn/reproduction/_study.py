"""What a study is and returns, and writing the report of some to a folder."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from matplotlib.figure import Figure

from neurodyn.io import replacing
from neurodyn.plots.canvas import save_figure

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
    figures: dict[str, Figure]


def verdict(*checks: object) -> Verdict:
    """Judge a claim by the truth of each measurement that it implies."""
    return "holds" if all(checks) else "holds in part" if any(checks) else "does not hold"


class Study(NamedTuple):
    """A published experiment; call `run` to repeat it."""

    title: str
    source: str
    run: Callable[[], Outcome]


def write_report(outcomes: Mapping[Study, Outcome], folder: str | os.PathLike[str]) -> Path:
    """Save the figures in `folder`, beside a page that shows them with the tables; return it."""
    page = Path(folder) / "findings.md"
    page.parent.mkdir(parents=True, exist_ok=True)
    for outcome in outcomes.values():
        for stem, figure in outcome.figures.items():
            save_figure(figure, page.with_name(f"{stem}.png"))
    with replacing(page) as draft:
        draft.write_text("\n".join(_lines(outcomes)) + "\n", encoding="utf-8")
    return page


def _lines(outcomes: Mapping[Study, Outcome]) -> Iterator[str]:
    yield "# Published against measured"
    header = [name.capitalize() for name in Finding._fields]
    for study, outcome in outcomes.items():
        yield f"\n## {study.title}\n\nSource: {study.source}\n"
        for row in (header, ["---"] * len(header), *outcome.findings):
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        yield from (f"\n![{stem}]({stem}.png)" for stem in outcome.figures)
