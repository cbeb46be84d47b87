"""Published studies, run again, with each claim set beside what was measured."""

from neurodyn.reproduction._study import (
    Finding,
    Outcome,
    Study,
    all_studies,
    write_report,
)
from neurodyn.reproduction._study import load_study as load_study
from neurodyn.reproduction._study import study_names as study_names

__all__ = ["Finding", "Outcome", "Study", "all_studies", "write_report"]
