"""``track.py STEPS|SAMPLES OUT``: solve example 4.1, or a file's samples, with SciPy."""

import sys

import numpy as np
from scipy.linalg import solve_sylvester


def example(steps):
    t = np.linspace(0, 10, steps + 1)
    s, c, zero = np.sin(t), np.cos(t), np.zeros_like(t)
    A = [s, c, -c, s]
    B = [-0.1 * s, zero, zero, -0.2 * c]
    C = [1 - 0.1 * s**2, 0.2 * c**2, -0.1 * s * c, 1 - 0.2 * s * c]
    return t, *(np.stack(entries, axis=1).reshape(-1, 2, 2) for entries in (A, B, C))


def samples(path):
    if path.endswith(".npz"):
        with np.load(path) as file:
            return [file[name] for name in "tABC"]
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    n = round((rows.shape[1] // 3) ** 0.5)
    return rows[:, 0], *rows[:, 1:].reshape(-1, 3, n, n).swapaxes(0, 1)


if __name__ == "__main__":
    source, out = sys.argv[1:]
    t, A, B, C = example(int(source)) if source.isdigit() else samples(source)
    X = np.array(list(map(solve_sylvester, A, B, C)))
    residual = np.linalg.matrix_norm(A @ X + X @ B - C) / np.linalg.matrix_norm(C)
    np.savetxt(out, np.c_[t, X.reshape(len(t), -1), residual], "%.17g", ",")
