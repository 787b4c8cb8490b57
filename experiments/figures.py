"""What the method experiments share: arguments, saving, colours, and their two data sets."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.datasets import PHYSIONET2012_FEATURES as FEATURES
from recourse_graph.datasets import load_physionet2012

# Okabe and Ito's colours, which stay apart for the colour-blind; markers repeat the distinction.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"]
MARKERS = ["o", "s", "^", "D", "v"]
PATIENT = {"marker": "*", "s": 220, "color": "black", "edgecolor": "white", "zorder": 9}
PLANE = ["x", "y"]


def output_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("output"), help="folder for the results")
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def panels(rows: int, columns: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, Any]:
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "font.size": 11})
    return plt.subplots(rows, columns, figsize=size, layout="constrained", **shared)


def save(figure: Figure, table: pd.DataFrame, stem: Path) -> None:
    figure.savefig(stem.with_suffix(".png"), dpi=90)
    table.round(3).to_csv(stem.with_suffix(".csv"), index=False)
    print(table.round(3).to_string(index=False))
    print(f"Wrote {stem}.png and {stem}.csv")


def legend_below(figure: Figure, ax: Axes) -> None:
    handles, labels = ax.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)


def moons(noise: float) -> tuple[pd.DataFrame, np.ndarray]:
    points, labels = make_moons(1500, noise=noise, random_state=0)
    return pd.DataFrame(points, columns=PLANE), labels


def plane_grid(X: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """A mesh a little wider than the data, and its points as a table."""
    x, y = np.meshgrid(*np.linspace(X.min() - 0.15, X.max() + 0.15, 150).T)
    return x, y, pd.DataFrame({"x": x.ravel(), "y": y.ravel()})


def draw_decision(ax: Axes, model: Any, X: pd.DataFrame, threshold: float) -> None:
    """The data, with the region that the model accepts shaded."""
    x, y, grid = plane_grid(X)
    scores = model.predict_proba(grid)[:, 1].reshape(x.shape)
    ax.contourf(x, y, scores, [threshold, 1.1], colors=["#e3eef6"])
    ax.contour(x, y, scores, [threshold], colors="#555555", linewidths=1)
    ax.scatter(X["x"], X["y"], s=3, color="#b5b5b5", linewidths=0)
    ax.set(aspect="equal", xticks=[], yticks=[])
    ax.set_frame_on(False)


def icu_windows() -> tuple[pd.DataFrame, pd.DataFrame]:
    """PhysioNet 2012's complete windows: set A to train on, and set B to plan for."""
    windows = load_physionet2012().dropna(subset=[*FEATURES, "recovered"])
    return windows[windows["set"] == "a"], windows[windows["set"] == "b"]


def icu_planner(model: Any, train: pd.DataFrame, threshold: float) -> RecoursePlanner:
    """Its rules say nothing about order, so any order in the plans comes from the data."""
    rules = Constraints(
        immutable=["Age", "Gender", "ICUType"], increase_only=["GCS"], decrease_only=["MechVent"]
    )
    planner = RecoursePlanner(
        model, 1, threshold=threshold, constraints=rules, categorical=["Gender", "ICUType"]
    )
    return planner.fit(train[FEATURES], groups=train["stay"])


def one_window_each(windows: pd.DataFrame, n_stays: int) -> pd.DataFrame:
    return windows.sample(frac=1, random_state=0).drop_duplicates("stay").head(n_stays)[FEATURES]
