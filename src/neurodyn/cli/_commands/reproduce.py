"""``neurodyn reproduce``: repeat the published studies."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from neurodyn.cli._progress import progress


def command(
    studies: Annotated[
        list[str] | None,
        typer.Argument(help="The studies to run; all by default.", metavar="STUDY"),
    ] = None,
    out: Annotated[
        Path, typer.Option(help="The folder for the figures and findings.md.", metavar="FOLDER")
    ] = Path("reproduction"),
    show_list: Annotated[bool, typer.Option("--list", help="Name the studies, and stop.")] = False,
) -> None:
    """Repeat the studies behind the methods, and set published claims beside measured values."""
    from neurodyn._checks import as_choice
    from neurodyn.io import check_writable
    from neurodyn.reproduction import all_studies, write_report

    known = all_studies()
    if show_list:
        width = max(map(len, known))
        print("\n".join(f"{name:{width}}  {known[name].title}" for name in known))
        return
    names = [as_choice(name, "A study", known) for name in dict.fromkeys(studies or known)]
    chosen = [known[name] for name in names]
    out.mkdir(parents=True, exist_ok=True)
    check_writable(out / "findings.md")

    outcomes = {}
    for study in chosen:
        print(study.title, flush=True)
        with progress("Running", None):
            outcomes[study] = study.run()
        for finding in outcomes[study].findings:
            print(_paragraph(f"  {finding.verdict}", finding.claim))
            print(_paragraph("    published", finding.published))
            print(_paragraph("    measured", finding.measured))
        print()
    with progress("Drawing", None):
        page = write_report(outcomes, out)
    count = sum(len(each.figures) for each in outcomes.values())
    print(f"Wrote {page} and {count} figure{'s' * (count != 1)}.")


def _paragraph(label: str, text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=f"{label:17}", subsequent_indent=" " * 17)
