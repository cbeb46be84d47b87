"""Published studies, run again, with each claim set beside what was measured."""

from neurodyn.reproduction import _data_reuse, _growing_network, _thesis, _wavelet_neuron
from neurodyn.reproduction._study import Finding, Outcome, Study, write_report

__all__ = ["Finding", "Outcome", "Study", "all_studies", "write_report"]


def all_studies() -> dict[str, Study]:
    """Return every study by name.

    Examples
    --------
    >>> all_studies()["chattering"].run().findings[0].verdict
    'does not hold'
    """
    return {
        "chattering": _thesis.CHATTERING,
        "convergence": _thesis.CONVERGENCE,
        "data-reuse": _data_reuse.STUDY,
        "growing-network": _growing_network.STUDY,
        "noise": _thesis.NOISE,
        "wavelet-neuron": _wavelet_neuron.STUDY,
    }
