"""A mass on a spring follows a square wave. At 35 s the spring gives way and the motor is reversed.

Two controllers start from the same recording of the plant. One keeps its gain, and one goes on
learning. Writes adaptive_control.png.
"""

import numpy as np
import scipy.linalg

import neurodyn as nd
from neurodyn.plots.canvas import legend_below, new_figure, save_figure

H, CHANGE, NOISE = 0.05, 35.0, 1e-3
TIMES = np.arange(0, 80, H)
REFERENCE = np.where(TIMES % 20 < 10, 1.0, -1.0)


def sampled(stiffness, damping, motor):
    M = scipy.linalg.expm(H * np.array([[0, 1, 0], [-stiffness, -damping, motor], [0, 0, 0]]))
    return M[:2, :2], M[:2, 2:]


BEFORE, AFTER = sampled(2.0, 0.5, 1.0), sampled(-0.3, 0.2, -1.5)


def record(rng, count=200):
    (A, B), us, xs = BEFORE, rng.uniform(-5, 5, (count, 1)), [np.zeros(2)]
    for u in us[:-1]:
        xs.append(A @ xs[-1] + B @ u)
    return xs + NOISE * rng.normal(size=(count, 2)), us


def close_the_loop(adapting):
    rng = np.random.default_rng(0)
    controller = nd.applications.AdaptiveController(
        2, 1, Q=[1, 0.1], R=0.01, tracked=[0], u_min=-10, u_max=10
    )
    controller.learn(*record(rng))
    controller.adapting = adapting
    x, history = np.zeros(2), []
    for t, reference in zip(TIMES, REFERENCE, strict=True):
        u = controller.step(x + NOISE * rng.normal(size=2), reference)
        history.append([x[0], u[0], *controller.gain[0]])
        A, B = BEFORE if t < CHANGE else AFTER
        x = A @ x + B @ u
    return np.array(history)


if __name__ == "__main__":
    figure, (position, force, gains) = new_figure(3)
    position.plot(TIMES, REFERENCE, "k:", label="reference")
    for name, colour in [("fixed", "C3"), ("adaptive", "C0")]:
        history = close_the_loop(adapting=name == "adaptive")
        print(f"{name}: final error {abs(history[-1, 0] - REFERENCE[-1]):.2g}")
        position.plot(TIMES, history[:, 0], colour, label=name)
        force.plot(TIMES, history[:, 1], colour)
        gains.plot(TIMES, history[:, 2:], colour)
    for panel in position, force, gains:
        panel.axvline(CHANGE, color="0.6", linewidth=1, label="the plant changes")
    position.set(ylabel="position", ylim=(-3, 3))
    force.set(ylabel="input")
    gains.set(ylabel="feedback gains", xlabel="time (s)")
    legend_below(figure, 4)
    save_figure(figure, "adaptive_control.png")
    print("Wrote adaptive_control.png.")
