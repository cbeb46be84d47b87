"""The wait for a first result."""

import os
import sys
import tempfile

from benchmarks.harness import duration, process_cost, size, table, verdict

COLD_SECONDS = 5
IDENTIFY_EXTRA_SECONDS = 10
SETUP = """
import numpy as np, neurodyn as nd
rng, eye = np.random.default_rng(0), np.eye(2)
ts, noise = np.arange(500) * 1e-3, rng.standard_normal(500)
"""
PROGRAMS = {
    "`SylvesterTracker`": "nd.SylvesterTracker().run(ts, eye * (2 + ts[:, None, None]), eye, eye)",
    "`QPTracker`": "nd.QPTracker().run(ts, eye, np.c_[ts, -9 * ts], eye, -np.ones(2), np.ones(2))",
    "FIR filter": "nd.Learner(nd.models.FIR(8)).run(noise, np.roll(noise, 1))",
    "`Forecaster`": """
forecaster = nd.Forecaster()
forecaster.run(np.sin(np.arange(500) * np.pi / 6) + 0.2 * noise)
forecaster.forecast(24)
""",
    "`ArmController`": """
from neurodyn.applications import Arm, ArmController
joints = "".join(
    f'''<link name="l{k + 1}"/><joint name="j{k}" type="continuous"><parent link="l{k}"/>
    <child link="l{k + 1}"/><origin xyz="0 0 0.2"/><axis xyz="0 {k % 2} {1 - k % 2}"/></joint>'''
    for k in range(7)
)
arm = Arm.from_urdf(f'<robot name="arm"><link name="l0"/>{joints}</robot>', tip="l7")
ArmController(arm, np.full(7, 0.5)).step(0.0, arm.pose(np.full(7, 0.6)))
""",
    "`AdaptiveController`": "nd.applications.AdaptiveController(1, 1).step(0.0, reference=1.0)",
    "`MPC`": """
model = [[0.9]], [[0.1]], [[1.0]], [[0.0]]
nd.applications.MPC(model, u_min=0, u_max=2).step(0.0, reference=1.0)
""",
    "`identify`": """
u = np.repeat(rng.uniform(-2, 2, 100), 5)
nd.identify(u, np.convolve(np.tanh(u), 0.8 ** np.arange(30))[:500] + 0.02 * noise)
""",
}


def cold_and_warm(arguments, repeats):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, *warm = (
            process_cost([sys.executable, *arguments], environment) for _ in range(1 + repeats)
        )
    return cold, min(warm)


def row(case, cold, warm, target=""):
    return case, duration(cold.seconds), target, duration(warm.seconds), size(warm.memory)


def rows():
    for case, program in PROGRAMS.items():
        cold, warm = cold_and_warm(["-c", SETUP + program], repeats=2)
        allowed = warm.seconds + IDENTIFY_EXTRA_SECONDS if case == "`identify`" else COLD_SECONDS
        yield row(case, cold, warm, verdict(duration(allowed), cold.seconds <= allowed))
    yield row("`neurodyn compile`", *cold_and_warm(["-m", "neurodyn", "compile"], repeats=1))


def sections():
    yield table(
        "A new process",
        "Wall time of a short program, imports included. The target for `identify` is "
        f"{IDENTIFY_EXTRA_SECONDS} s more than its later runs.",
        ["Feature", "With an empty cache", "Target", "Later runs", "Their peak memory"],
        rows(),
    )
