"""Run the named suites (default: all), each in its own process, and rewrite their results pages.

A suite is a module in ``benchmarks/suites`` whose ``sections()`` yields Markdown tables.
"""

import importlib
import os
import pkgutil
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.ranking import RESULTS, print_gaps

HERE = Path(__file__).parent
SUITES = [module.name for module in pkgutil.iter_modules([str(HERE / "suites")])]


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    libraries = ", ".join(f"{name} {version(name)}" for name in ["NumPy", "SciPy", "Numba"])
    processor = names[0] if names else platform.processor()
    if flags := next((line for line in lines if line.startswith("flags")), None):
        processor += " with AVX-512" if "avx512f" in flags else " without AVX-512"
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}, {libraries}"


def run(name: str) -> None:
    suite = importlib.import_module(f"benchmarks.suites.{name}")
    title = suite.__doc__.splitlines()[0].rstrip(".")
    heading = f"# {title}\n\nWritten by `make bench ONLY={name}` on {hardware()}."
    if sections := list(suite.sections()):  # a suite that cannot run here keeps its page
        page = "\n\n".join([heading, *sections]) + "\n"
        (RESULTS / f"{name}.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    wanted = sys.argv[1:] or SUITES
    if unknown := set(wanted) - set(SUITES):
        sys.exit(f"No suite called {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}.")
    if len(wanted) == 1:
        run(wanted[0])
    else:
        runs = [subprocess.run([sys.executable, "-m", "benchmarks", name]) for name in wanted]
        print_gaps()
        sys.exit(max(each.returncode for each in runs))
