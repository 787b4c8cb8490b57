"""Five DiCE counterfactuals on simulated moons, for three weights of diversity and no proximity."""

from __future__ import annotations

import numpy as np
import pandas as pd
from figures import (
    COLOURS,
    MARKERS,
    PATIENT,
    draw_decision,
    moons,
    output_folder,
    panels,
    save,
)
from scipy.spatial.distance import pdist
from sklearn.neural_network import MLPClassifier

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.methods import Dice

WEIGHTS, THRESHOLD = (0.1, 1, 5), 0.75
START = {"x": 0.0, "y": 1.0}


def bearing(path: pd.DataFrame) -> float:
    """Sorting by this gives an endpoint much the same colour before and after snapping."""
    east, north = path.iloc[-1] - path.iloc[0]
    return np.arctan2(east, -north)


def main() -> None:
    out, (X, y) = output_folder(__doc__), moons(noise=0.2)
    model = MLPClassifier((32, 32), alpha=0.3, max_iter=1000, random_state=0).fit(X, y)
    planner = RecoursePlanner(model, 1, threshold=THRESHOLD, constraints=Constraints()).fit(X)
    figure, axes = panels(2, 3, (11, 6))
    rows = []
    for weight, (above, below) in zip(WEIGHTS, axes.T, strict=True):
        dice = Dice(proximity=0, diversity=weight)
        searches = planner.generate(START, dice, n=5).paths
        routes = [plan.states for plan in planner.plan(START, 5, dice, refine=False).plans]
        row = {"diversity": weight}
        for ax, stage, paths in ((above, "generated", searches), (below, "snapped", routes)):
            draw_decision(ax, model, X, THRESHOLD)
            paths.sort(key=bearing)
            for path, colour, marker in zip(paths, COLOURS, MARKERS, strict=False):
                ax.plot(
                    "x", "y", "-", data=path, color=colour, marker=marker, markevery=[-1], mec="k"
                )
            ax.scatter(*START.values(), **PATIENT)
            spread = pdist([path.iloc[-1] / X.std() for path in paths]).mean()
            ax.set_title(f"$\\lambda_2$ = {weight}, {stage}: {spread:.2f} SD apart")
            row[f"spread_{stage}"] = spread
        rows.append(row)
    figure.supxlabel("The star is the start, and the model accepts the shaded region.", size=11)
    save(figure, pd.DataFrame(rows), out / "dice_paths")


if __name__ == "__main__":
    main()
