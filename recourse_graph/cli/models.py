"""The model that the command line plans with: the user's own, or one that it trains."""

from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from threadpoolctl import threadpool_limits

from recourse_graph.cli.names import find_value, read_range
from recourse_graph.cli.tables import Training
from recourse_graph.messages import show
from recourse_graph.model.libraries import read_model
from recourse_graph.results.wording import counted, show_share

HELD_OUT_SHARE = 0.2
MOST_LEVELS = 32  # rarer levels of a category share one indicator
ROWS_WORTH_THREADS = 200_000
WEAK_AUC, SUSPECT_AUC = 0.6, 0.999


class Chosen(NamedTuple):
    model: Any
    target: Any  # in the model's own terms
    notes: list[str]


def load_model(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return joblib.load(file)
        except Exception as error:  # unpickling can raise anything
            raise ValueError(
                f"--model: {path.name} is not a joblib file that can be loaded here ({error!r})."
            ) from error


def own_model(args: Namespace, model: Any) -> Chosen:
    known = read_model(model)
    if known.classes and not (known.output == "either" and ":" in args.target):
        target = find_value(args.target, known.classes, "--target", "the model's classes")
    else:
        target = _target_range(args.target)
    return Chosen(model, target, [f"Model: {type(model).__name__} from {args.model.name}."])


def default_model(args: Namespace, training: Training) -> Chosen:
    if training.labels is None:
        raise ValueError("--label is needed to train a model; or give your own with --model.")
    known, name = training.labels.notna(), training.labels.name
    X, labels = training.X[known], training.labels[known].convert_dtypes()
    target = find_value(args.target, labels.unique(), "--target", f"the values of {name!r}")
    wanted = (labels == target).astype(bool)
    if wanted.all():
        raise ValueError(
            f"--label: {name!r} is {target!r} in every row; there is nothing to learn."
        )
    stays = None if training.stays is None else training.stays[known]
    codes = [*training.categorical, *training.ordered]
    notes = [
        f"Model: gradient-boosted trees for {name} = {show(target)}, trained on "
        f"{counted(len(X), 'row')} of {args.train.name} with {counted(X.shape[1], 'feature')}."
    ]
    if not known.all():
        notes[0] += f" It left out {counted(int((~known).sum()), 'row')} without a label."
    notes.append(held_out_quality(X, wanted, stays, codes, args.seed))
    # One class against the rest, which the search can read as a single sum of trees.
    classes = wanted.map({True: show(target), False: f"not {show(target)}"})
    if labels.nunique() > 2:
        return Chosen(train_model(X, classes, codes, args.seed), show(target), notes)
    return Chosen(train_model(X, labels.tolist(), codes, args.seed), target, notes)


def _target_range(typed: str) -> tuple[float | None, float | None]:
    try:
        return read_range(typed)
    except ValueError:
        raise ValueError(
            "--target: the model is not a fitted classifier, so the target is a range such as "
            f"2:5, 2: or :5; got {typed!r}."
        ) from None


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
