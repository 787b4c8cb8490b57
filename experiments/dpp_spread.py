"""Five random points in the plane spread out under gradient ascent on det K."""

from __future__ import annotations

import numpy as np
import pandas as pd
from figures import COLOURS, MARKERS, output_folder, panels, save
from matplotlib.animation import FuncAnimation, PillowWriter
from scipy.spatial.distance import pdist

from recourse_graph import dpp_diversity, dpp_diversity_gradient

STEPS, RATE, STEPS_PER_FRAME = 120, 0.3, 4


def ascend() -> np.ndarray:
    """[steps, points, 2]"""
    history = [np.random.default_rng(0).uniform(-0.5, 0.5, (5, 2))]
    for _ in range(STEPS):
        history.append(history[-1] + RATE * dpp_diversity_gradient(history[-1]))
    return np.array(history)


def main() -> None:
    out, history = output_folder(__doc__), ascend()
    diversity = [dpp_diversity(points) for points in history]
    figure, (plane, curve) = panels(1, 2, (7.5, 3.6))
    edge = 1.1 * np.abs(history).max()
    plane.set(xlim=(-edge, edge), ylim=(-edge, edge), aspect="equal", title="Five points")
    curve.set(xlim=(0, STEPS), ylim=(0, 1), xlabel="step", title="Their diversity, det K")
    trails = [
        plane.plot([], [], color=colour, marker=marker, markevery=[-1], markersize=9)[0]
        for colour, marker in zip(COLOURS, MARKERS, strict=True)
    ]
    (line,) = curve.plot([], [], color="black")

    def draw(step: int) -> list:
        for i, trail in enumerate(trails):
            trail.set_data(*history[: step + 1, i].T)
        line.set_data(range(step + 1), diversity[: step + 1])
        return [*trails, line]

    draw(STEPS)
    spread = [pdist(points).mean() for points in history]
    table = pd.DataFrame({"step": range(STEPS + 1), "det_K": diversity, "mean_distance": spread})
    save(figure, table[::20], out / "dpp_spread")
    figure.set_layout_engine("none")
    animation = FuncAnimation(figure, draw, range(0, STEPS + 1, STEPS_PER_FRAME))
    animation.save(out / "dpp_spread.gif", PillowWriter(fps=8), dpi=80)


if __name__ == "__main__":
    main()
