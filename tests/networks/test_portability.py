import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECK = """
from tests.networks import examples, test_derivatives as derivatives, test_learning as learning
case = examples.Case(examples.tangled(), n_samples=11)
derivatives.test_rtrl_is_exact(case, "both")
"""
THOROUGH = """
derivatives.test_jacobians_at_many_points_are_those_at_each(case)
derivatives.test_pull_back_covers_the_inputs_and_the_final_state(case)
learning.test_with_its_weights_held_a_learner_simulates_and_carries_exact_sensitivities(case)
"""


# In plain Python, a vector that runs past the end of its array is an error and not a stray read.
@pytest.mark.parametrize(
    ("setting", "code"),
    [({"NUMBA_DISABLE_JIT": "1"}, CHECK + THOROUGH), ({"NUMBA_CPU_NAME": "generic"}, CHECK)],
    ids=["plain Python", "no wide registers"],
)
def test_the_kernels_do_not_depend_on_the_processor(setting, code):
    options = {"env": os.environ | setting, "cwd": Path(__file__).parents[2], "text": True}
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, **options)
    assert result.returncode == 0, result.stderr
