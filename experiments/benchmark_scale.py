"""Large tables, large cohorts, rare regions and approximate neighbours."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from os import environ

import numpy as np
from measuring import measured, print_table, simulated_study
from sklearn.ensemble import HistGradientBoostingClassifier

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.datasets import load_physionet2019
from recourse_graph.graph.edges import find_neighbors
from recourse_graph.graph.embedding import embed, make_embedding

FEATURES = ["HR", "O2Sat", "Temp", "SBP", "MAP", "DBP", "Resp", "pH", "PaCO2", "BUN", "Creatinine"]
FEATURES += ["Lactate", "Potassium", "Hgb", "WBC", "Platelets", "Age", "Gender"]
FIRST_USE = "import numpy, pynndescent; pynndescent.NNDescent(numpy.random.rand(999, 9), n_jobs=1)"


def _sepsis_planner(train, model, **options):
    rules = Constraints(immutable=["Age", "Gender"])
    planner = RecoursePlanner(model, 0, threshold=0.6, constraints=rules, **options)
    return planner.fit(train[FEATURES], groups=train["stay"], times=train["hour"])


def _sepsis():
    table = load_physionet2019()
    table["part"] = table["stay"].factorize()[0] % 50
    train, test = table[table["part"] > 0], table[table["part"] == 0].dropna(subset=FEATURES[:5])
    model = HistGradientBoostingClassifier(class_weight="balanced", random_state=0)
    model.fit(train[FEATURES], train["SepsisLabel"])
    return train, test[FEATURES][model.predict_proba(test[FEATURES])[:, 0] < 0.5], model


def scale() -> None:
    train, test, model = _sepsis()
    people = test.sample(500, random_state=0)
    remoteness = (((test - train[FEATURES].median()) / train[FEATURES].std()) ** 2).sum(axis=1)
    rare = test.loc[remoteness.nlargest(len(test) // 20).index].sample(200, random_state=0)
    tenth, rows = train[train["part"] <= 5], []
    _sepsis_planner(tenth[:2000], model).plan_many(people[:2])
    for table, max_nodes in ((tenth, None), (tenth, 50_000), (train, 50_000)):
        with measured() as fit:
            planner = _sepsis_planner(table, model, max_nodes=max_nodes)
        with measured() as planning:
            usual = planner.plan_many(people)
        found = [np.mean([bool(r.plans) for r in c]) for c in (usual, planner.plan_many(rare))]
        rows.append({
            "Rows": f"{len(table):,}", "`max_nodes`": max_nodes, "Fit, s": fit.seconds,
            "Peak MB": round(fit.peak_mb), "ms each": 1000 * planning.seconds / len(people),
            "Given a plan": f"{found[0]:.1%}", "Of the rarest 5%": f"{found[1]:.1%}",
        })  # fmt: skip
    print_table("PhysioNet 2019", rows)

    study, rows = simulated_study(400, "forest"), []
    planner = study.fit()
    for count in (10_000, 100_000):
        cohort = study.people.sample(count, replace=True, random_state=0)
        with measured() as usage:
            planner.plan_many(cohort)
        each = 1000 * usage.seconds / count
        rows.append({"Patients": f"{count:,}", "ms each": each, "Peak MB": round(usage.peak_mb)})
    print_table("Large simulated cohorts; memory includes the results", rows)


def neighbors() -> None:
    with tempfile.TemporaryDirectory() as folder, measured() as first:
        fresh = environ | {"NUMBA_CACHE_DIR": folder}
        subprocess.run([sys.executable, "-c", FIRST_USE], check=True, env=fresh)
    train, _, model = _sepsis()
    schema = _sepsis_planner(train[:20_000], model).plan_many(train[:0]).schema
    embedding, rows = make_embedding(schema, np.arange(len(FEATURES)), np.empty((0, 3))), []
    for size in (1_000, 50_000, 300_000):
        sample = train.drop_duplicates(FEATURES).sample(size, random_state=0)
        points, stays = (
            embed(embedding, sample[FEATURES].to_numpy(float)),
            sample["stay"].factorize()[0],
        )
        found, row = {}, {"Nodes": f"{size:,}"}
        for how in ("exact", "nndescent"):
            with measured() as usage:
                found[how] = find_neighbors(embedding, points, stays, 12, how, 0)
            row[f"{how}, s"] = usage.seconds
        hits = (found["exact"][:, :, None] == found["nndescent"][:, None]).any(axis=2)
        rows.append(row | {"Recall": float(hits.mean())})
    print_table(f"Neighbours; pynndescent's first use adds {first.seconds:.0f} s", rows[1:])
