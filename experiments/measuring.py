"""What the benchmarks share: clocks, memory, tables and their studies."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
import psutil
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.datasets import (
    ICU_FEATURES,
    PHYSIONET2012_FEATURES,
    load_physionet2012,
    make_icu,
)

MODELS: dict[str, Callable[[], Any]] = {
    "forest": lambda: RandomForestClassifier(80, min_samples_leaf=10, random_state=1),
    "boosting": lambda: HistGradientBoostingClassifier(random_state=1),
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)),
    "network": lambda: make_pipeline(
        StandardScaler(), MLPClassifier((32, 16), early_stopping=True, random_state=1)
    ),
}
THRESHOLD = 0.65


@dataclass
class Study:
    train: pd.DataFrame  # with stay and hour
    features: list[str]
    label: str
    model: Any
    rules: Constraints
    people: pd.DataFrame  # held out, and short of the goal

    def fit(self, **options: Any) -> RecoursePlanner:
        planner = RecoursePlanner(
            self.model, 1, threshold=THRESHOLD, constraints=self.rules, **options
        )
        return planner.fit(
            self.train[self.features], groups=self.train["stay"], times=self.train["hour"]
        )


def _study(
    train: pd.DataFrame,
    test: pd.DataFrame,
    features: list[str],
    label: str,
    model: str,
    fixed: list[str],
) -> Study:
    fitted = MODELS[model]().fit(train[features], train[label].astype(int))
    people = test[features][fitted.predict_proba(test[features])[:, 1] < 0.5]
    rules = Constraints(immutable=fixed, increase_only=["GCS"], decrease_only=["MechVent"])
    return Study(train, features, label, fitted, rules, people.sample(frac=1, random_state=0))


def simulated_study(n_stays: int, model: str) -> Study:
    features = [name for name in ICU_FEATURES if name != "Gender"]
    return _study(make_icu(n_stays, 1), make_icu(400, 2), features, "ready", model, ["Age"])


def real_study(model: str) -> Study:
    """PhysioNet 2012 in four-hour windows: trained on set B, with people from set A."""
    table = load_physionet2012(window_hours=4).dropna(subset=[*PHYSIONET2012_FEATURES, "recovered"])
    sets = table[table["set"] == "b"], table[table["set"] == "a"]
    return _study(*sets, PHYSIONET2012_FEATURES, "recovered", model, ["Age", "Gender", "ICUType"])


@dataclass
class Usage:
    seconds: float = 0.0
    in_model: float = 0.0  # seconds inside predict_proba
    peak_mb: float = 0.0  # resident memory above what was held before


@contextmanager
def measured(model: Any = None) -> Iterator[Usage]:
    usage, process, done = Usage(), psutil.Process(), threading.Event()
    before = process.memory_info().rss

    def watch() -> None:
        while not done.wait(0.02):
            usage.peak_mb = max(usage.peak_mb, (process.memory_info().rss - before) / 2**20)

    def timed_call(table: Any) -> Any:
        began = time.perf_counter()
        scores = predict(table)
        usage.in_model += time.perf_counter() - began
        return scores

    if model is not None:
        predict, model.predict_proba = model.predict_proba, timed_call
    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    try:
        yield usage
    finally:
        usage.seconds = time.perf_counter() - began
        done.set()
        if model is not None:
            del model.predict_proba


def print_table(title: str, rows: list[dict[str, Any]]) -> None:
    """As Markdown, ready for the docs."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(cell, row.values()) for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
