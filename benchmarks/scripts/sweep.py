"""``sweep.py DATA COUNT OUT``: score RLS filters of several lengths with padasip and joblib."""

import sys

import joblib
import numpy as np
import padasip
import pandas as pd


def attenuation(u, y, taps):
    history = np.lib.stride_tricks.sliding_window_view(np.r_[np.zeros(taps - 1), u], taps)
    _, errors, _ = padasip.filters.FilterRLS(taps, mu=0.9999, w="zeros").run(y, history)
    return {"taps": taps, "attenuation_db": 10 * np.log10(np.sum(y**2) / np.sum(errors**2))}


if __name__ == "__main__":
    source, count, out = sys.argv[1:]
    u, y = pd.read_csv(source).to_numpy().T
    jobs = (joblib.delayed(attenuation)(u, y, 2 * k + 2) for k in range(int(count)))
    pd.DataFrame(joblib.Parallel(-1)(jobs)).to_csv(out, index=False)
