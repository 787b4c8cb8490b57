"""A few typos in the training table move neither scale, range nor precision."""

import numpy as np
import pandas as pd
import pytest
from cases import FREE
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from recourse_graph import RecoursePlanner
from recourse_graph.datasets import make_icu

COHORT = make_icu(200)
TABLE = COHORT[["GCS", "HR", "MAP", "Lactate"]].assign(ratio=COHORT["HR"] / COHORT["SysBP"])
MODEL = make_pipeline(StandardScaler(), LogisticRegression()).fit(TABLE, COHORT["ready"])
PATIENTS = TABLE[MODEL.predict_proba(TABLE)[:, 1] < 0.3].head(30)


def ends(planner):
    return pd.concat([r.plans[0].states.tail(1) for r in planner.plan_many(PATIENTS)])


def fit(table):
    return RecoursePlanner(MODEL, 1, constraints=FREE).fit(table)


@pytest.mark.parametrize(
    ("name", "typo", "cells"),
    [
        ("GCS", 99, 1),
        ("GCS", 99, 25),
        ("Lactate", -1, 2),
        ("MAP", 9999, 1),
        ("MAP", -999, 3),
        ("ratio", 9999, 1),
        ("Lactate", 1e300, 1),
    ],
)
def test_plans_are_those_of_the_clean_table_and_fit_names_the_column(name, typo, cells):
    dirty = TABLE.copy()
    dirty.loc[dirty.index[100 : 100 + cells], name] = typo
    with pytest.warns(UserWarning, match=f"typos.*'{name}'"):
        planner = fit(dirty)
    assert planner.wild_cells == {name: cells}
    assert dirty[name].iloc[100] == typo
    found, clean = ends(planner), ends(fit(TABLE))
    assert found[name].between(TABLE[name].min(), TABLE[name].max()).all()
    gaps = (np.abs(found.to_numpy() - clean.to_numpy()) / TABLE.std().to_numpy()).sum(axis=1)
    assert np.mean(gaps < 0.1) >= 0.9


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(0, 1, 5000).round(1),
        lambda rng: rng.uniform(5, 50, 5000).round() * (rng.random(5000) < 0.01),
        lambda rng: np.where(rng.random(5000) < 0.05, 500, 5) + rng.normal(size=5000).round(1),
        lambda rng: rng.normal(24, 7, 5000).round().clip(-1),
        lambda rng: 1.0 * (rng.random(5000) < 0.001),
    ],
    ids=["long tail", "rare dose", "small group", "just below 0", "rare flag"],
)
@pytest.mark.filterwarnings("error")
def test_values_that_are_merely_rare_are_kept(draw):
    table = pd.DataFrame({"x": draw(np.random.default_rng(0))})
    planner = RecoursePlanner(lambda t: t["x"], (1, None), constraints=FREE).fit(table)
    assert planner.wild_cells == {}
    assert planner.check([{"x": 0}, {"x": 1}]).plan.distance == pytest.approx(
        1 / table["x"].std(ddof=0)
    )
