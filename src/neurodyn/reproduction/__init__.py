"""Published studies, run again, with each claim set beside what was measured."""

from neurodyn.reproduction.findings import Finding, Outcome
from neurodyn.reproduction.report import Study, all_studies, write_report

__all__ = ["Finding", "Outcome", "Study", "all_studies", "write_report"]
