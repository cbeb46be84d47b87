"""Rank the comparisons on the results pages, worst first: ``python -m benchmarks.ranking``."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import RATIO_COLUMN

RESULTS = Path(__file__).parent / "results"
GOAL = 2.0


class Standing(NamedTuple):
    ratio: float
    case: str
    target: str


def standings(page: Path) -> Iterator[Standing]:
    section, header = "", []
    for line in page.read_text(encoding="utf-8").splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if line.startswith("## "):
            section, header = line.removeprefix("## "), []
        elif RATIO_COLUMN in cells:
            header = cells
        elif header and cells and cells[0] != "---":
            row = dict(zip(header, cells, strict=True))
            ratio = float(row[RATIO_COLUMN].removesuffix("x").replace(",", ""))
            yield Standing(ratio, f"{page.stem}: {section}: {row['Case']}", row["Target"])


def print_gaps() -> None:
    """List the cases that miss their own target, or the goal of twice the fastest peer."""
    ranked = sorted(each for page in RESULTS.glob("*.md") for each in standings(page))
    gaps = [each for each in ranked if each.ratio < GOAL or "missed" in each.target]
    print(f"\n{len(gaps)} of {len(ranked)} comparisons are under {GOAL:g}x or miss a target:")
    for ratio, case, target in gaps:
        print(f"{ratio:8.2f}x  {case}" + (f" (target {target})" if target else ""))


if __name__ == "__main__":
    print_gaps()
