"""The straight line, the first pass and the second pass, over the density of simulated moons."""

from __future__ import annotations

import numpy as np
import pandas as pd
from figures import COLOURS, PATIENT, legend_below, moons, output_folder, panels, plane_grid, save
from matplotlib.patches import Circle
from sklearn.neighbors import KernelDensity

from recourse_graph import Constraints, RecoursePlanner

START = {"x": -1.0, "y": 0.1}
TIP = {"x": 1.0, "y": 0.0}  # the far end of the patient's own moon


def closeness(rows: pd.DataFrame) -> pd.Series:
    return -(((rows - pd.Series(TIP)) ** 2).sum(axis=1) ** 0.5)


def main() -> None:
    out, (X, _) = output_folder(__doc__), moons(noise=0.06)
    planner = RecoursePlanner(closeness, (-0.15, None), constraints=Constraints()).fit(X)
    first, second = (planner.plan(START, refine=refine).plans[0].states for refine in (False, True))
    ways = {"straight line": second.iloc[[0, -1]], "first pass": first, "second pass": second}

    figure, ax = panels(1, 1, (8.5, 5))
    x, y, grid = plane_grid(X)
    density = np.exp(KernelDensity(bandwidth=0.07).fit(X).score_samples(grid))
    shades = ax.contourf(x, y, density.reshape(x.shape), 6, cmap="Greys", alpha=0.4)
    figure.colorbar(shades, label="density of the data", shrink=0.7)
    styles = zip(("--", ".-", "s-"), (COLOURS[1], COLOURS[0], "black"), strict=True)
    for (name, states), (line, colour) in zip(ways.items(), styles, strict=True):
        ax.plot("x", "y", line, data=states, color=colour, label=name)
    ax.add_patch(Circle((TIP["x"], TIP["y"]), 0.15, fill=False, color=COLOURS[2], label="target"))
    ax.scatter(*START.values(), **PATIENT, label="start")
    ax.set(aspect="equal", xlabel="x", ylabel="y")
    legend_below(figure, ax)
    rows = [{"way": name, **planner.check(s).metrics._asdict()} for name, s in ways.items()]
    save(figure, pd.DataFrame(rows), out / "two_moons")


if __name__ == "__main__":
    main()
