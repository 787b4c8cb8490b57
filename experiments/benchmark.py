"""Times every feature through each interface, beside the peers, with peak memory.

Needs the `benchmark` extra. `peers` reads PhysioNet 2012 and `scale` reads PhysioNet 2019.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmark_peers import peers
from benchmark_scale import neighbors, scale
from measuring import Study, measured, print_table, simulated_study

from recourse_graph import Prerequisite, RecoursePlanner


def run_seconds(arguments: list[str], **environment: str) -> float:
    with measured() as usage:
        command = [sys.executable, *arguments]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return usage.seconds


def startup() -> None:
    """Whole processes. An empty Numba cache stands for a fresh install."""
    with tempfile.TemporaryDirectory() as folder:
        demo = ["-m", "recourse_graph", "demo", "--out", f"{folder}/actions.csv"]
        unit = min(run_seconds(["-c", "import sklearn.ensemble"]) for _ in range(3))
        times = {
            "`import sklearn.ensemble`": unit,
            "`import recourse_graph`": run_seconds(["-c", "import recourse_graph"]),
            "First `recourse-graph demo`": run_seconds(demo, NUMBA_CACHE_DIR=folder),
            "Later `recourse-graph demo`": run_seconds(demo, NUMBA_CACHE_DIR=folder),
        }
    rows = [{"Command": k, "Seconds": v, "Times the first row": v / unit} for k, v in times.items()]
    print_table("Start-up", rows)


def feature_times(study: Study, folder: Path, warm_up: bool) -> dict[str, str]:
    planner, people = study.fit(), study.people
    staged = replace(
        study.rules,
        max_step={"FiO2": 0.2, "GCS": 3},
        relations=[("MAP", "<", "SysBP")],
        prerequisites=[Prerequisite("MechVent", {0}, {"GCS": (13, None), "FiO2": (None, 0.5)})],
    )
    stuck = replace(study.rules, immutable=["Age", "MechVent", "GCS"])
    cohort, file = planner.plan_many(people[:1000]), folder / "out"
    no_stays = RecoursePlanner(
        study.model, 1, threshold=cohort.settings.threshold, constraints=study.rules
    )
    no_stays.fit(study.train[study.features])
    ventilated = people.query("MechVent == 1")

    def many(n: int, table: Any = people, **options: Any) -> tuple[int, Callable[[], Any]]:
        return n, partial(planner.plan_many, table[:n], **options)

    jobs: dict[str, tuple[int, Callable[[], Any]]] = {
        "`fit`, in all": (1, study.fit),
        "`plan`": (20, lambda: [planner.plan(people[i : i + 1]) for i in range(20)]),
        "`plan_many`": many(300),
        "without stays, so no evidence": (300, lambda: no_stays.plan_many(people[:300])),
        "`refine=False`": many(100, refine=False),
        "`n_plans=4`": many(50, n_plans=4),
        "with clinical rules": many(100, constraints=staged),
        "why not": many(50, ventilated, constraints=stuck),
        **{f"`{m}`": many(50, method=m) for m in ("dice", "growing_spheres", "local_face")},
        "`metrics`": (1000, lambda: planner.metrics(cohort)),
        "CSV, JSON and summary": (
            1000,
            lambda: (cohort.to_csv(file), cohort.to_json(file), cohort.summary()),
        ),
        "report": (1000, lambda: cohort.to_html(file)),
        "`save`, in all": (1, lambda: planner.save(file)),
        "`load`, in all": (1, lambda: RecoursePlanner.load(file, study.model)),
    }
    cells = {}
    for name, (count, job) in jobs.items():
        if warm_up and "in all" not in name:
            job()  # compiles what this job needs
        with measured(study.model) as usage:
            job()
        share = usage.in_model / usage.seconds
        each = 1000 * usage.seconds / count
        cells[name] = f"{each:,.{2 if each < 10 else 0}f} ({share:.0%}, {usage.peak_mb:.0f} MB)"
    study.train[[*study.features, "stay", "hour", study.label]].to_csv(
        folder / "train.csv", index=False
    )
    people[:1000].to_csv(folder / "people.csv", index=False)
    flags = {
        "train": folder / "train.csv",
        "people": folder / "people.csv",
        "out": folder / "out.csv",
    }
    flags |= {"label": study.label, "target": 1, "group": "stay", "time": "hour"}
    command = ["-m", "recourse_graph", "plan", *(f"--{k}={v}" for k, v in flags.items())]
    return cells | {"command line, 1,000 patients, in all": f"{1000 * run_seconds(command):,.0f}"}


def features() -> None:
    columns = {}
    for n_stays, model in ((400, "forest"), (4000, "forest"), (400, "network"), (4000, "network")):
        study, warm_up = simulated_study(n_stays, model), n_stays == 400
        with tempfile.TemporaryDirectory() as folder:
            columns[f"{model}, {len(study.train):,} rows"] = feature_times(
                study, Path(folder), warm_up
            )
    jobs = next(iter(columns.values()))
    print_table(
        "Simulated cohort: ms for each patient (share inside the model, extra peak memory)",
        [{"Job": job} | {name: cells[job] for name, cells in columns.items()} for job in jobs],
    )


def main() -> None:
    parts = {part.__name__: part for part in (startup, features, peers, scale, neighbors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
