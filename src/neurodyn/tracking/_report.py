"""What a tracker did at each sample."""

from dataclasses import dataclass

from neurodyn._checks import Array


@dataclass(frozen=True)
class Report:
    """One entry for each sample of a tracker's last `step` or `run`.

    Attributes
    ----------
    time : ndarray
    residual : ndarray
        The measured Frobenius norm of the residual of the X that was returned, divided by that of
        the right side (unless that is zero).
    corrections : ndarray of int
        Corrections computed. The last one only estimates the error, so 1 means that the prediction
        was right as it stood. A direct solve counts 0.
    refactorized : ndarray of bool
        Whether the equation was factorised afresh.
    direct : ndarray of bool
        Whether the sample was solved directly.
    crossed : ndarray of bool
        Whether the equation passed through a singularity since the sample before.
    """

    time: Array
    residual: Array
    corrections: Array
    refactorized: Array
    direct: Array
    crossed: Array


@dataclass(frozen=True)
class RankReport(Report):
    """A `Report` that also gives the numerical `rank` of the matrix at each sample."""

    rank: Array
