"""The model that the command line trains when the user brings none."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from threadpoolctl import threadpool_limits

from recourse_graph.results.wording import counted, show_share

HELD_OUT_SHARE = 0.2
MOST_LEVELS = 32  # rarer levels of a category share one indicator
ROWS_WORTH_THREADS = 200_000
WEAK_AUC, SUSPECT_AUC = 0.6, 0.999


def train_model(
    X: pd.DataFrame, y: Any, categorical: Collection[str] = (), seed: int = 0, n_trees: int = 100
) -> Pipeline:
    """Gradient-boosted trees that take text, codes and missing values as they come."""
    filled = [name for name in X if X[name].notna().any()]  # the trees refuse an empty column
    numbers = [n for n in filled if pd.api.types.is_numeric_dtype(X[n]) and n not in categorical]
    encoder = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MOST_LEVELS, sparse_output=False
    )
    columns = make_column_transformer(
        (FunctionTransformer(_as_floats), numbers),
        (encoder, [n for n in filled if n not in numbers]),
        sparse_threshold=0,
    )
    trees = HistGradientBoostingClassifier(
        max_iter=n_trees,
        learning_rate=10 / n_trees,
        max_depth=4,
        min_samples_leaf=int(np.clip(len(X) // 20, 2, 20)),
        l2_regularization=1.0,
        early_stopping=False,  # its own split would put a stay on both sides
        random_state=seed,
    )
    with threadpool_limits(1 if len(X) < ROWS_WORTH_THREADS else None, "openmp"):
        return make_pipeline(columns, trees).fit(X, y)


def held_out_quality(
    X: pd.DataFrame, wanted: pd.Series, stays: pd.Series | None, categorical: list[str], seed: int
) -> str:
    """A sentence on how well the default model predicts `wanted` for rows that it has not seen."""
    units = pd.Series(np.arange(len(X)) if stays is None else pd.factorize(stays)[0])
    outcomes = wanted.groupby(units.to_numpy()).any()
    chosen = outcomes.groupby(outcomes).sample(frac=HELD_OUT_SHARE, random_state=seed).index
    held_out = units.isin(chosen).to_numpy()
    if min(wanted[held_out].nunique(), wanted[~held_out].nunique()) < 2:
        return "There are too few examples of each outcome to measure its held-out quality."
    model = train_model(X[~held_out], wanted[~held_out], categorical, seed)
    scores = model.predict_proba(X[held_out])[:, 1]
    return describe_quality(
        wanted[held_out], scores, counted(len(chosen), "row" if stays is None else "stay")
    )


def describe_quality(wanted: pd.Series, scores: np.ndarray, sample: str) -> str:
    auc = roc_auc_score(wanted, scores)
    text = (
        f"Held-out quality on {sample}: AUC {auc:.3f}, Brier score "
        f"{brier_score_loss(wanted, scores):.3f}; {show_share(wanted.mean())} of rows have the "
        "target."
    )
    if auc < WEAK_AUC:
        text += " That is little better than chance, so its plans mean little."
    if auc > SUSPECT_AUC:
        text += " If a feature gives the label away, leave it out with --ignore."
    return text


def _as_floats(numbers: pd.DataFrame) -> np.ndarray:
    return numbers.to_numpy(np.float64, na_value=np.nan)
