"""Published studies, run again, with each claim set beside what was measured."""

from neurodyn.reproduction._findings import Finding, Outcome
from neurodyn.reproduction._report import (
    Study,
    all_studies,
    write_report,
)
from neurodyn.reproduction._report import load_study as load_study
from neurodyn.reproduction._report import study_names as study_names

__all__ = ["Finding", "Outcome", "Study", "all_studies", "write_report"]
