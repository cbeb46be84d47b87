import warnings

import numpy as np
import pytest

from neurodyn.errors import AccuracyWarning


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def unexpected_flags_fail():
    with warnings.catch_warnings():
        warnings.simplefilter("error", AccuracyWarning)
        yield
