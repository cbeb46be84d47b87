"""What a study is and returns, finding the studies, and writing their report to a folder."""

import importlib
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from neurodyn.io import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PACKAGE = f"{__package__}._studies"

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


class Study(NamedTuple):
    """A published experiment; call `run` to repeat it."""

    title: str
    source: str
    run: Callable[[], Outcome]


def all_studies() -> dict[str, Study]:
    """Return every study by name.

    Examples
    --------
    >>> all_studies()["chattering"].run().findings[0].verdict
    'does not hold'
    """
    return {name: load_study(name) for name in study_names()}


def study_names() -> list[str]:
    """Return the name of every study, without importing any."""
    entries = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
    return [entry.name.replace("_", "-") for entry in entries if not entry.name.startswith("_")]


def load_study(name: str) -> Study:
    """Return the study that `study_names` calls `name`."""
    module = importlib.import_module(f"{_PACKAGE}.{name.replace('-', '_')}")
    title = (module.__doc__ or name).splitlines()[0].rstrip(".")
    return Study(title, module.SOURCE, module.run)


def write_report(outcomes: Mapping[Study, Outcome], folder: str | os.PathLike[str]) -> Path:
    """Save the figures in `folder`, beside a page that shows them with the tables; return it."""
    from neurodyn.plots.canvas import save_figure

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
