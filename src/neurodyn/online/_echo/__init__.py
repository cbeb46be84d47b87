"""The echo canceller: a block filter in the frequency domain, which needs no `Learner`."""

from neurodyn.online._echo.canceller import EchoCanceller as EchoCanceller
