"""Plans for ventilated patients in coma (PhysioNet 2012): in what order do they wake and wean?

The label is an illustrative discharge checklist. Neither it nor the rules say anything of order.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from figures import (
    COLOURS,
    FEATURES,
    icu_planner,
    icu_windows,
    one_window_each,
    output_folder,
    panels,
    save,
)
from matplotlib.axes import Axes
from sklearn.ensemble import RandomForestClassifier

N_PATIENTS, COMA = 200, 8
SIGNS = {
    "GCS": "Glasgow Coma Scale",
    "HR": "Heart rate, per minute",
    "SysBP": "Systolic pressure, mmHg",
    "Temp": "Temperature, °C",
}
PROGRESS = np.linspace(0, 1, 41)


def ready(rows: pd.DataFrame) -> pd.Series:
    breathing = (rows["MechVent"] == 0) & (rows["FiO2"] <= 0.5) & (rows["GCS"] >= 14)
    stable = rows["HR"].between(60, 100) & (rows["SysBP"] >= 100) & rows["Temp"].between(36, 38)
    return (breathing & stable).astype(int)


def before_weaning(states: pd.DataFrame, stays: pd.Series | np.ndarray) -> pd.Series:
    """The Glasgow Coma Scale in each last ventilated state."""
    return states["GCS"][states["MechVent"].groupby(stays).diff(-1) == 1]


def draw_course(ax: Axes, plans: list[pd.DataFrame], column: str) -> None:
    courses = np.array([np.interp(PROGRESS, np.linspace(0, 1, len(p)), p[column]) for p in plans])
    if column == "MechVent":
        ax.plot(PROGRESS, courses.mean(axis=0), color=COLOURS[1], linewidth=2)
    else:
        low, median, high = np.quantile(courses, [0.1, 0.5, 0.9], axis=0)
        ax.fill_between(PROGRESS, low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
        ax.plot(PROGRESS, median, color=COLOURS[0], linewidth=2)
    ax.set(title=SIGNS.get(column, "Share still ventilated"), xlabel="share of the plan's steps")


def main() -> None:
    out, (train, test) = output_folder(__doc__), icu_windows()
    model = RandomForestClassifier(50, min_samples_leaf=5, random_state=0)
    planner = icu_planner(model.fit(train[FEATURES], ready(train)), train, threshold=0.75)
    patients = one_window_each(test[(test["MechVent"] == 1) & (test["GCS"] <= COMA)], N_PATIENTS)
    plans = [recourse.plans[0].states for recourse in planner.plan_many(patients) if recourse.plans]
    states = pd.concat(plans, keys=range(len(plans)), names=["plan"]).reset_index("plan")
    states = states.reset_index(drop=True)
    weanings = {
        "plans": before_weaning(states, states["plan"]),
        "real stays": before_weaning(train, train["stay"]),
    }

    figure, axes = panels(2, 3, (11, 6.4))
    *courses, bars = axes.flat
    for ax, column in zip(courses, [*SIGNS, "MechVent"], strict=True):
        draw_course(ax, plans, column)
    for (name, gcs), shift, colour in zip(weanings.items(), (-0.2, 0.2), COLOURS, strict=False):
        shares = gcs.value_counts(normalize=True)
        bars.bar(shares.index + shift, shares, 0.4, color=colour, label=name)
    bars.axvspan(2.5, COMA + 0.5, color="#eeeeee", zorder=0, label="coma")
    bars.set(title="Where ventilation ends", xlabel="last ventilated GCS", ylabel="share")
    bars.set_xticks(range(3, 16, 3))
    bars.legend(loc="upper left")
    figure.suptitle(f"Plans for {len(plans)} of {len(patients)} patients: median and central 80%")
    rows = [(name, len(g), g.median(), (g <= COMA).mean()) for name, g in weanings.items()]
    table = pd.DataFrame(rows, columns=["source", "weanings", "median_gcs", "share_in_coma"])
    save(figure, table, out / "icu_weaning")


if __name__ == "__main__":
    main()
