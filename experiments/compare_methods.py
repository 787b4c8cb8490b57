"""All four methods on the same ICU patients (PhysioNet 2012), with the same forest and rules."""

from __future__ import annotations

import time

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
from scipy.spatial.distance import pdist
from sklearn.ensemble import RandomForestClassifier

from recourse_graph import RecoursePlanner
from recourse_graph.methods import METHODS, Dice

N_PATIENTS, N_FOR_SPREAD = 100, 20
MEASURES = {
    "sparsity": "Columns changed",
    "distance": "Distance, SD",
    "lowest_density": "Lowest density on the way,\nas a share of real rows",
}


def dice_spread(planner: RecoursePlanner, patients: pd.DataFrame, sd: pd.Series) -> pd.DataFrame:
    """The mean distance between DiCE's five endpoints, before and after snapping."""
    rows = []
    for weight in (0.1, 1, 5):
        dice = Dice(proximity=0, diversity=weight)
        for i, recourse in enumerate(planner.plan_many(patients, 5, dice, refine=False)):
            generated = planner.generate(patients.iloc[[i]], dice, n=5).endpoints
            snapped = pd.concat([plan.states[-1:] for plan in recourse.plans])
            rows.append((weight, pdist(generated / sd).mean(), pdist(snapped / sd).mean()))
    table = pd.DataFrame(rows, columns=["diversity", "spread_generated", "spread_snapped"])
    return table.groupby("diversity").mean().round(3)


def main() -> None:
    out, (train, test) = output_folder(__doc__), icu_windows()
    model = RandomForestClassifier(100, min_samples_leaf=20, random_state=0)
    model.fit(train[FEATURES], train["recovered"].astype(int))
    planner = icu_planner(model, train, threshold=0.7)
    patients = one_window_each(test[model.predict_proba(test[FEATURES])[:, 1] < 0.5], N_PATIENTS)
    metrics, rows = {}, []
    for name in METHODS:
        planner.plan_many(patients[:2], method=name)  # compile before timing
        began = time.perf_counter()
        cohort = planner.plan_many(patients, method=name)
        each = 1000 * (time.perf_counter() - began) / len(patients)
        metrics[name] = own = planner.metrics(cohort)
        valid = own["valid"].sum() / len(patients)
        rows.append({"method": name, "valid": valid, **own[[*MEASURES]].mean(), "ms_each": each})

    figure, axes = panels(1, len(MEASURES), (11, 3.8))
    for ax, (measure, title) in zip(axes, MEASURES.items(), strict=True):
        values = [own[measure] for own in metrics.values()]
        line = {"color": COLOURS[0], "linewidth": 2.5}
        ax.boxplot(values, widths=0.6, medianprops=line)
        ax.set(title=title, ylim=(0, None))
        ax.set_xticks(range(1, len(metrics) + 1), [name.replace("_", "\n") for name in metrics])
    save(figure, pd.DataFrame(rows), out / "compare_methods")
    spread = dice_spread(planner, patients[:N_FOR_SPREAD], train[FEATURES].std())
    spread.to_csv(out / "compare_methods_dice_spread.csv")
    print(spread)


if __name__ == "__main__":
    main()
