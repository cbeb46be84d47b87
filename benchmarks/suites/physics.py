"""Physical models."""

import functools

import numpy as np

import neurodyn as nd
from benchmarks import physical_peers as peers
from benchmarks import physical_rigs as rigs
from benchmarks.harness import (
    Comparison,
    best_times,
    comparison_table,
    duration,
    peak_bytes,
    table,
    verdict,
)
from benchmarks.physical_plants import PLANTS, trial

TANKS, OFF, TRIES = PLANTS["two tanks"], np.array([1.5, 0.7, 1.3]), 25


def speed_row(n):
    u, y = TANKS.record(n)
    y, guess = y[:, 0], OFF * list(TANKS.truth.values())

    def ours():
        return nd.identify(u, y, structure=TANKS.ode(OFF), sample_time=4.0)

    fits = {
        "CasADi": functools.partial(peers.fit, peers.with_casadi, u, y, guess, compiled=False),
        "compiled CasADi": functools.partial(peers.fit, peers.with_casadi, u, y, guess),
        "JAX": functools.partial(peers.fit, peers.with_jax, u, y, guess),
    }
    values, std = np.transpose(list(ours().parameters.values()))
    agrees = (abs(fits["compiled CasADi"]() - values) < std).all()
    if n > 10_000:  # there it is the slowest by far
        del fits["CasADi"]
    seconds, *others = best_times([ours, *fits.values()], repeats=2 if n < 10_000 else 1)
    theirs, note = (
        dict(zip(fits, others, strict=True)),
        "" if agrees else "they end in other minima",
    )
    return Comparison(f"Fit, {n:,} samples", seconds, theirs, 5, note, peak_bytes(ours))


def truth_rows():
    for name, plant in PLANTS.items():
        shares, errors = np.swapaxes([trial(plant, seed) for seed in range(100, 100 + TRIES)], 0, 1)
        found, held = 100 * np.mean(abs(shares).max(axis=1) < 0.1), 100 * np.mean(abs(errors) < 2)
        yield [
            name,
            verdict(f"{found:.0f}%", found >= 90),
            verdict(f"{held:.1f}%", 90 <= held <= 98),
        ]


def rig_rows():
    for name, rig, unit, target in [
        ("Cascaded Tanks, test record", rigs.tanks, "V", 0.22),
        ("Test cell, in sample", rigs.heated_cell, "K", 0.743),
        ("Battery: " + " / ".join(rigs.BATTERY_TESTS), rigs.battery, "V", None),
        ("Nano-drone: position / velocity", rigs.drone, "(summed over 50 steps)", 2.32),
    ]:
        _, seconds, errors = rig()
        shown = " / ".join(f"{each:.3g}" for each in errors)
        goal = verdict(target, errors[0] <= target) if target else ""
        yield [name, f"{shown} {unit}", goal, duration(seconds)]


def sections():
    yield table(
        "Measured rigs",
        "The equations are in `benchmarks/physical_rigs.py`, and were chosen on training data. The "
        "targets are the best published errors with physics.",
        ["Rig", "Error", "Target", "CPU time"],
        rig_rows(),
    )
    yield table(
        "Simulated plants",
        f"{TRIES} records of 500 samples each, from SciPy's LSODA. Every guess is ten times too "
        "large or too small. The pendulum is held up by feedback from its noisy angle.",
        ["Plant", "All within 10% (target 90%)", "Within two standard errors (target 90 to 98%)"],
        truth_rows(),
    )
    yield comparison_table(
        "From formulas to parameters",
        "Two tanks with three parameters and two starts, from guesses 30 to 50% off. Each side "
        "builds its model afresh, with its libraries loaded and neurodyn's cache warm. The peers "
        "run SciPy's `least_squares`; neurodyn's time includes its checks, standard errors and "
        "state estimator.",
        map(speed_row, (1000, 100_000)),
    )
