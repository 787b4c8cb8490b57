"""The model that `plan` works with: the user's own, or the default one."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import joblib

from recourse_graph.cli.default_model import held_out_quality, train_model
from recourse_graph.cli.names import find_value
from recourse_graph.cli.tables import Training
from recourse_graph.messages import show
from recourse_graph.results.wording import counted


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
    if hasattr(model, "classes_"):
        target = find_value(args.target, model.classes_, "--target", "the model's classes")
    else:
        target = _read_range(args.target)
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


def _read_range(typed: str) -> tuple[float | None, float | None]:
    try:
        low, high = (float(end) if end.strip() else None for end in typed.split(":"))
    except ValueError:
        raise ValueError(
            "--target: the model is not a fitted classifier, so the target is a range such as "
            f"2:5, 2: or :5; got {typed!r}."
        ) from None
    return low, high
