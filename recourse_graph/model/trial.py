"""Trying the model, and any labels, on a few rows before planning relies on them."""

from typing import Any

import numpy as np
import pandas as pd

from recourse_graph.messages import listing, plain
from recourse_graph.model.scoring import Scorer

TRIED_ROWS = 200
ROWS_ALONE, GAPPY_ROWS_ALONE = 6, 2
LABELLED_ROWS = 2_000
ROUNDING = 1e-4  # of the scores' size; float32 sums differ with the size of a batch
# Rounding can also tip a row over a tree's split, or break a tie between neighbours.
TIPPED_SHARE = 0.2
REMEDY = (
    "Put a neural network in eval() mode, and scale, impute and encode with figures kept from "
    "training, not with those of the batch."
)


def require_steady_scores(scorer: Scorer, values: np.ndarray) -> None:
    """Refuse a model whose score for a row depends on chance, or on the rows beside it."""
    gaps = np.isnan(values).sum(axis=1)
    gappy = [row for row in gaps.argsort(kind="stable")[-GAPPY_ROWS_ALONE:] if gaps[row]]
    rows = values[[*gappy, *_spaced(len(values), TRIED_ROWS)]]
    scores = scorer.require(rows)
    slack = ROUNDING * np.abs(scores).max()
    if (gap := np.abs(scorer.require(rows) - scores).max()) > slack:
        raise ValueError(
            f"The model's score depends on chance: the same rows scored up to {gap:.2g} apart in "
            "two calls. Put a neural network in eval() mode, or fix the seed of whatever it draws."
        )
    ranked = scores.argsort()
    alone = np.union1d(np.arange(len(gappy)), ranked[_spaced(len(rows), ROWS_ALONE)])
    for batches in alone[:, None], [ranked[len(rows) // 2 :]]:
        tried = [scorer.try_model(rows[batch]) for batch in batches]
        found, expected = np.concatenate([own for own, _ in tried]), scores[np.concatenate(batches)]
        moved = np.abs(found - expected)
        if np.isnan(moved).any() or np.mean(moved > slack) > TIPPED_SHARE:
            worst = moved.argmax()
            complaint = next((complaint for _, complaint in tried if complaint), None)
            result = f"failed ({complaint})" if complaint else f"scored {found[worst]:.4g}"
            raise ValueError(
                f"A row's score depends on the other rows: one scored {expected[worst]:.4g} among "
                f"{len(rows)} rows, and {result} among {len(batches[0])}. {REMEDY}"
            )


def require_labels(scorer: Scorer, values: np.ndarray, y: Any, may_be_stays: bool) -> None:
    """Refuse a `y` that cannot be the model's labels. Rows may lack one."""
    cells = np.asarray(y)
    cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
    if cells.shape != (len(values),):
        raise ValueError(
            f"y needs one label for each of X's {len(values)} rows, got the shape {cells.shape}."
        )
    known = np.flatnonzero(pd.notna(cells))
    labels, classes = [plain(label) for label in pd.unique(cells[known])], scorer.model.classes
    if classes:
        strays = [label for label in labels if label not in classes]
        fault = strays and f"{listing(strays, 3)}, but the model's classes are {listing(classes)}"
    elif may_be_stays and _are_like_ids(scorer, values[known], cells[known], len(labels)):
        fault = f"{listing(labels, 3)}, which look like ids and not like what the model predicts"
    else:
        return
    if fault:
        raise ValueError(
            f"y holds {fault}. y is the labels, and is optional; to give each row's stay, call "
            "fit(X, groups=stays)."
        )


def _are_like_ids(scorer: Scorer, values: np.ndarray, cells: np.ndarray, distinct: int) -> bool:
    """For a model that names no classes: whether the cells are ids that it does not predict."""
    if distinct <= 2:
        return False
    if not isinstance(scorer.target, tuple):
        return distinct > np.size(scorer.model.predict(scorer.table(values[:1])))
    some = _spaced(len(cells), LABELLED_ROWS)
    if pd.api.types.infer_dtype(cells) not in ("integer", "floating", "mixed-integer-float"):
        return True
    numbers = cells[some].astype(np.float64)
    if (numbers % 1).any():
        return False
    return bool(np.mean((scorer.require(values[some]) - numbers) ** 2) > numbers.var())


def _spaced(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(np.intp)
