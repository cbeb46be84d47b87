"""Measured rigs with their equations. Each function returns a fitted model and its scores."""

import time
import warnings

import numpy as np
import pandas as pd

import neurodyn as nd
from benchmarks.datasets import battery_log, data_path

# Chosen among two dozen forms by cross-validation on the training record: Torricelli's law in both
# tanks, an overflow of which a share lands in the lower one, and a sensor of unknown curve.
TANKS = nd.ODE(
    states={
        "h1": "b * u - fall - spill",
        "h2": "k2 * fall + share * spill - k3 * sqrt(h2) - 0.4 * max(h2 - rim, 0)",
    },
    outputs={"y": "min(h2 + net(h2), 10)"},
    inputs=["u"],
    helpers={"fall": "k1 * sqrt(h1)", "spill": "weir * max(h1 - 10, 0)"},
    parameters={"b": 0.05, "k1": 0.05, "k2": 1.0, "k3": 0.05, "share": 0.5}
    | {"weir": (0.1, 0, 0.5), "rim": (10, 8, 14)},
    starts={"h1": (5, 0, 10)},
)
TEST_CELL = nd.ODE(
    states={
        "wall": "((T_ext - wall) / R_out + (T_int - wall) / R_in) / C_wall",
        "T_int": "((wall - T_int) / R_in + P_hea) / C_air",
    },
    outputs=["T_int"],
    inputs=["T_ext", "P_hea"],
    parameters={"R_out": 0.01, "R_in": 0.001, "C_wall": 1e7, "C_air": 1e6},
)
BATTERY = nd.ODE(
    states={"soc": "i / (3600 * 2.9)", "i1": "(i - i1) / tau1", "i2": "(i - i2) / tau2"},
    outputs={"V": "ocv + resistance * (i + a1 * i1 + a2 * i2)"},
    inputs=["i"],
    helpers={"ocv": "net(soc)", "resistance": "0.03 * exp(net(soc))"},
    parameters={"a1": 0.5, "tau1": 10.0, "a2": 0.5, "tau2": 200.0},
    starts={"soc": 1, "i1": 0, "i2": 0},
)
BATTERY_TESTS = "US06", "HWFTa", "LA92"

_ANGLES = {f"{f[0]}{a[0]}": f"{f}({a})" for f in ("sin", "cos") for a in ("roll", "pitch", "yaw")}
DRONE = nd.ODE(
    states={
        "x": "vx",
        "y": "vy",
        "z": "vz",
        "vx": "lift * (cy * sp * cr + sy * sr) - drag * vx",
        "vy": "lift * (sy * sp * cr - cy * sr) - drag * vy",
        "vz": "lift * cp * cr - 9.81 - sink * vz",
        "roll": "p + turn * sp",
        "pitch": "q * cr - r * sr",
        "yaw": "turn",
        "p": "kp * (f3 + f4 - f1 - f2) - dp * p + bp",
        "q": "kq * (f2 + f3 - f1 - f4) - dq * q + bq",
        "r": "kr * (f1 + f3 - f2 - f4) - dr * r + br",
    },
    outputs=["x", "y", "z", "vx", "vy", "vz", "roll", "pitch", "yaw", "p", "q", "r"],
    inputs=["w1", "w2", "w3", "w4"],
    helpers={f"f{k}": f"3.72e-8 * w{k}^2" for k in range(1, 5)}
    | {"lift": "gain * (f1 + f2 + f3 + f4) / 0.045"}
    | {"turn": "(q * sr + r * cr) / max(cp, 0.3)"}  # Euler's angles are singular at a right angle
    | _ANGLES,
    parameters={"gain": 1.0, "drag": 0.1, "sink": 0.1}
    | dict.fromkeys(["kp", "kq", "kr", "bp", "bq", "br"], 0.0)
    | dict.fromkeys(["dp", "dq", "dr"], 1.0),
)


def _fit(u, y, ode, **options):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=nd.AccuracyWarning):
        return nd.identify(u, y, structure=ode, **options), time.process_time() - start


def _rmse(model, u, y, n_init):
    with warnings.catch_warnings(action="ignore", category=nd.AccuracyWarning):
        errors = np.asarray(model.simulate(u, y.iloc[:n_init]) - y)[n_init:]
    return float(np.sqrt(np.mean(errors**2)))


def tanks():
    train, test = (
        pd.read_csv(data_path(f"sysid/cascaded_tanks_{e}.csv")) for e in ("train", "test")
    )
    model, seconds = _fit(train.u, train.y, TANKS, sample_time=4.0)
    return model, seconds, [_rmse(model, test.u, test.y, 50)]


def heated_cell():
    """In sample and less the last row, as pySIP's figure is."""
    log = pd.read_csv(data_path("logs/test_cell.csv"), index_col=0).iloc[:-1]
    model, seconds = _fit(log, log.T_int, TEST_CELL)
    return model, seconds, [_rmse(model, log, log.T_int, 24)]


def battery():
    """Train on two drive cycles at 1 s, and run three others as logged, from their first 20 s."""
    u, y = map(list, zip(battery_log("Cycle_1"), battery_log("Cycle_2"), strict=True))
    model, seconds = _fit(u, y, BATTERY, sample_time=1.0)
    return model, seconds, [_rmse(model, *battery_log(name), 200) for name in BATTERY_TESTS]


def drone(tested="melon", horizon=50):
    """Sum the mean errors of position and velocity, 1 to 50 samples after each measured state."""
    flights = {
        path.stem: np.load(path) for path in sorted(data_path("logs/nanodrone").glob("*.npz"))
    }
    train = [each for name, each in flights.items() if not name.startswith(("melon", tested))]
    u, y = ([each[side] for each in train] for side in "uy")
    model, seconds = _fit(u, y, DRONE, sample_time=0.01, horizon=horizon)
    errors = []
    with warnings.catch_warnings(action="ignore", category=nd.AccuracyWarning):
        for u, y in ((e["u"], e["y"]) for name, e in flights.items() if name.startswith(tested)):
            for k in range(len(u) - 50):
                run = model.signals(
                    u[k : k + 51], start=dict(zip(DRONE.outputs, y[k], strict=True))
                )
                misses = np.array([run[name] for name in DRONE.outputs]).T - y[k : k + 51]
                errors.append(np.linalg.norm(misses[1:, :6].reshape(50, 2, 3), axis=2).sum(axis=0))
    return model, seconds, np.mean(errors, axis=0).tolist()
