"""A seven-joint arm unfolds from a singular pose and draws a figure of eight, tool downwards.

Its first joint has a narrow range, so the others must take over for part of every lap. From 8 s to
10 s the path leaves the workspace. Writes arm.png, or with ``--animate`` arm.gif.
"""

import argparse

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure

import neurodyn as nd

RANGE = np.radians([12, 120, 170, 120, 170, 120, 175])
ARM = nd.applications.Arm.from_dh(
    a=0,
    alpha=np.radians([-90, 90, 90, -90, -90, 90, 0]),
    d=[0.3, 0, 0.4, 0, 0.4, 0, 0.1],
    convention="standard",
    q_min=-RANGE,
    q_max=RANGE,
    speed_max=2.0,
)


def figure_of_eight(ts):
    phase, excursion = np.pi / 2 * ts, 0.4 * np.exp(-(((ts - 9) / 0.9) ** 2))
    x, y = 0.5 + 0.08 * np.sin(2 * phase) + excursion, 0.25 * np.sin(phase)
    return nd.applications.make_pose(np.c_[x, y, np.full_like(ts, 0.3)], np.diag([-1, 1, -1]))


def draw_scene(panel, targets):
    panel.plot(*targets[:, :3, 3].T, color="C1", linewidth=1)
    panel.set(xlim=(-0.2, 0.9), ylim=(-0.55, 0.55), zlim=(0, 1.2), xlabel="x (m)", ylabel="y (m)")
    panel.set_box_aspect((1, 1, 1.1))


def plot(ts, targets, motion):
    figure = Figure(figsize=(12, 6), layout="constrained")
    panels = figure.subplot_mosaic("AB;AC;AD", per_subplot_kw={"A": {"projection": "3d"}})
    draw_scene(panels["A"], targets)
    for k, shade in zip([0, 500, 1000, 5000, 9000], np.linspace(0.2, 1, 5), strict=True):
        points = ARM.skeleton(motion.q[k])
        panels["A"].plot(*points.T, "o-", color="C0", alpha=shade, label=f"{ts[k]:g} s")
    panels["A"].legend(loc="upper left")
    panels["B"].semilogy(ts, motion.position_error, label="position (m)")
    panels["B"].semilogy(ts, motion.orientation_error, label="orientation (rad)")
    panels["B"].fill_between(ts, 1e-12, 10, motion.limit > 0, color="0.9", label="motion unmet")
    panels["B"].set(ylabel="error", ylim=(1e-12, 10))
    panels["B"].legend(loc="center", bbox_to_anchor=(0.37, 0.5))
    panels["C"].plot(ts, motion.q / RANGE)
    panels["C"].set(ylabel="position / limit")
    panels["D"].plot(ts, motion.rates / ARM.speed_max)
    panels["D"].set(ylabel="rate / limit", xlabel="time (s)")
    figure.savefig("arm.png", dpi=110)
    print("Wrote arm.png.")


def animate(ts, targets, motion):
    figure = Figure(figsize=(5, 5), layout="constrained")
    panel = figure.add_subplot(projection="3d")
    draw_scene(panel, targets)
    (links,) = panel.plot([], [], [], "o-", linewidth=3)

    def show(k):
        links.set_data_3d(*ARM.skeleton(motion.q[k]).T)
        panel.set_title(f"{ts[k]:.1f} s, {1000 * motion.position_error[k]:.3f} mm from the target")

    FuncAnimation(figure, show, range(0, len(ts), 100)).save("arm.gif", writer="pillow", fps=10)
    print("Wrote arm.gif.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--animate", action="store_true", help="write arm.gif instead of arm.png")
    render = animate if parser.parse_args().animate else plot

    ts = np.arange(14_000) * 1e-3
    targets = figure_of_eight(ts)
    controller = nd.applications.ArmController(ARM, np.zeros(7), posture="centre")
    motion = controller.run(ts, targets)

    print(f"largest error from 4 s to 7 s: {motion.position_error[4000:7000].max():.1e} m")
    print(f"largest error while out of reach: {motion.position_error[7000:].max():.2f} m")
    print(f"largest error in the last second: {motion.position_error[-1000:].max():.1e} m")
    render(ts, targets, motion)
