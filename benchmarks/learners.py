"""Learners written directly in NumPy, as baselines, and ways to time streams against them."""

import numpy as np
from scipy.linalg.blas import dsymv, dsyr

from benchmarks.harness import Comparison, best_time, latency, peak_bytes

BUDGET = 0.04  # seconds for each timing; there are hundreds


def quickly(work, samples=1):
    """Return the seconds that `work` takes for each of its samples."""
    return best_time(work, budget=BUDGET, repeats=2) / samples


def each_time(call, *columns):
    """Return the seconds for one call, over the rows of `columns`."""
    rows = list(zip(*columns, strict=True))

    def work():
        for row in rows:
            call(*row)

    return quickly(work, len(rows))


def run_row(case, work, samples, peers, target=None, note=""):
    """Set `work`, which handles this many samples, beside peers that have been timed."""
    return Comparison(case, quickly(work, samples), peers, target, note, peak_bytes(work))


def call_row(case, call, columns, peers, target=None):
    """Set one call for each row of `columns` beside peers that have been timed."""
    rows = list(zip(*columns, strict=True))
    seconds, memory = each_time(call, *columns), peak_bytes(lambda: call(*rows[0]))
    return Comparison(case, seconds, peers, target, latency(call, rows), memory)


class Nlms:
    """NLMS on a regression with a bias, with data reuse in closed form."""

    def __init__(self, n_inputs, n_outputs=1, reuse=1):
        self.weights, self.row = np.zeros((n_outputs, n_inputs + 1)), np.ones(n_inputs + 1)
        self.weights = self.weights[0] if n_outputs == 1 else self.weights
        self.share = 1 - 0.5**reuse

    def predict(self, x):
        return x @ self.weights.T[:-1] + self.weights.T[-1]

    def step(self, x, y):
        row = self.row
        row[:-1] = x
        output = self.weights @ row
        step = (y - output) * (self.share / (row @ row))
        self.weights += step[:, None] * row if step.ndim else step * row
        return output


class Ekf:
    """RLS or the extended Kalman filter, by symmetric BLAS. All outputs share one covariance.

    `features(x, weights)` returns the output and its gradient, for one sample.
    """

    def __init__(self, features, size, n_outputs=1, process_noise=0.0):
        self.features, self.process_noise = features, process_noise
        self.weights = np.zeros(size if n_outputs == 1 else (n_outputs, size))
        self.P = np.eye(size, order="F")
        self.diagonal = self.P.T.reshape(-1)[:: size + 1]

    def step(self, x, y):
        output, gradient = self.features(x, self.weights)
        q = dsymv(1.0, self.P, gradient)
        variance = 1 + gradient @ q
        step = (y - output) / variance
        self.weights += step[:, None] * q if step.ndim else step * q
        dsyr(-1 / variance, q, a=self.P, overwrite_a=True)
        if self.process_noise:
            self.diagonal += self.process_noise
        return output


def weighing(basis):
    """Return the output and gradient of a weighted sum, for a sample or for rows of them."""

    def features(x, weights):
        values = basis(x)
        return values @ weights.T, values

    return features


def with_one(x):
    return np.concatenate([x, np.ones((*x.shape[:-1], 1))], axis=-1)


def neuron(x, weights):
    output = np.tanh(x @ weights[:-1] + weights[-1])
    return output, (1 - output**2) * with_one(x) if x.ndim == 1 else None


def wavelets(count):
    centres = np.linspace(-1, 1, count)

    def basis(x):
        squares = ((x[..., None] - centres) * ((count - 1) / 4)).reshape(*x.shape[:-1], -1) ** 2
        return (1 - squares) * np.exp(squares * -0.5)

    return basis


def double_wavelets(count):
    inner, centres = wavelets(count), np.linspace(-1, 1, 5)

    def features(x, weights):
        values = inner(x)
        u = values @ weights[:-5]
        t = 2 * (u[..., None] - centres)
        bells = np.exp(t * t * -0.5)
        outer = (1 - t * t) * bells
        output = u + outer @ weights[-5:]
        if x.ndim > 1:
            return output, None
        slope = 1 + 2 * (t * (t * t - 3) * bells) @ weights[-5:]
        return output, np.concatenate([slope * values, outer])

    return features


def bells(count, n_inputs):
    centres = np.random.default_rng(0).uniform(-1, 1, (n_inputs, count))
    halves = (centres**2).sum(axis=0) / 2
    return lambda x: with_one(np.exp(x @ centres - halves - (x * x).sum(-1, keepdims=True) / 2))


def chebyshev(order):
    orders = np.arange(1, order + 1)
    return lambda x: with_one(np.cos(np.arccos(x)[..., None] * orders).reshape(*x.shape[:-1], -1))
