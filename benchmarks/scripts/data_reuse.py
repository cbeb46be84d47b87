"""``data_reuse.py OUT``: draw the learning curves of LMS with data reuse, in NumPy."""

import sys

import numpy as np
from matplotlib.figure import Figure

INPUTS, SAMPLES, RUNS, STEP, NOISE = 8, 1500, 100, 0.01, 0.1


def curves(reuse):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((RUNS, INPUTS))
    truth /= np.linalg.norm(truth, axis=1, keepdims=True)
    weights, means = np.zeros_like(truth), []
    for x in rng.standard_normal((SAMPLES, RUNS, INPUTS)):
        error, energy = np.vecdot(truth - weights, x) + rng.normal(0, NOISE, RUNS), np.vecdot(x, x)
        left = (1 - STEP * energy) ** reuse
        weights += (error * (1 - left) / energy)[:, None] * x
        squares = np.sum((weights - truth) ** 2), *np.sum(np.square([error, left * error]), axis=1)
        means.append(np.divide(squares, [RUNS, RUNS * NOISE**2, RUNS * NOISE**2]))
    return np.transpose(means)


if __name__ == "__main__":
    figure = Figure(figsize=(8, 8.4), dpi=120, layout="constrained")
    panels = figure.subplots(3, sharex=True)
    for reuse in (1, 2, 5, 20, 10_000, np.inf):
        for panel, curve in zip(panels, curves(reuse), strict=True):
            panel.plot(10 * np.log10(np.maximum(curve, 1e-30)), label=f"{reuse} uses")
    panels[2].set(xlim=(0, 600), ylim=(-20, 22))
    panels[0].legend()
    figure.savefig(sys.argv[1])
