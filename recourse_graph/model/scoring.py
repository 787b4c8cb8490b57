"""Calling the user's model in batches, with the kind of table that it was trained on."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from recourse_graph.messages import listing
from recourse_graph.model.target import score_function
from recourse_graph.table.decoding import decode
from recourse_graph.table.schema import Schema

BATCH_CELLS = 4_000_000


def model_columns(model: Any, names: Sequence[Hashable]) -> list[Hashable] | None:
    """The table's columns that the model was trained on, in its order; None if it does not say."""
    trained = list(getattr(model, "feature_names_in_", ()))
    # LightGBM and XGBoost respell names.
    spellings = {str(name).replace(" ", "_"): name for name in names} | {str(n): n for n in names}
    absent = [name for name in trained if name not in spellings]
    unnamed = all(isinstance(name, int) for name in names) or trained[:1] == ["Column_0"]
    if not trained or (absent and unnamed):
        return None
    if absent:
        raise ValueError(f"X lacks the column {listing(absent)}, which the model was trained on.")
    return [spellings[name] for name in trained]


class Scorer:
    """The model's score for encoded rows."""

    def __init__(self, model: Any, target: Any, schema: Schema, from_array: bool) -> None:
        self.model, self.target, self.schema, self.from_array = model, target, schema, from_array
        names = [field.name for field in schema.fields]
        order = model_columns(model, names)
        self._order = None if order == names else order
        self._header = list(getattr(model, "feature_names_in_", ())) if order is None else []
        fitted_on_array = hasattr(model, "n_features_in_") and order is None
        self._as_array = not self._header and (
            from_array or (fitted_on_array and all(isinstance(name, str) for name in names))
        )

    def table(self, values: np.ndarray) -> Any:
        frame = decode(self.schema, values, exact=False)
        if self._as_array:
            return frame.to_numpy()
        if self._header and self.from_array:
            frame.columns = self._header
        return frame if self._order is None else frame[self._order]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        score = score_function(self.model, self.target)
        size = max(1, BATCH_CELLS // len(self.schema.fields))
        parts = [score(self.table(values[i : i + size])) for i in range(0, len(values), size)]
        return np.concatenate(parts) if parts else np.empty(0)

    def attempt(self, values: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
        """Scores, and for each row that the model rejects, NaN and the reason."""
        try:
            scores = self(values)
        except Exception as error:  # whatever the user's model raises
            if len(values) == 1:
                return np.array([np.nan]), {0: self.blame(values, str(error))}
            half = len(values) // 2
            left, problems = self.attempt(values[:half])
            right, later = self.attempt(values[half:])
            return np.concatenate([left, right]), problems | {half + i: p for i, p in later.items()}
        unscored = np.flatnonzero(~np.isfinite(scores)).tolist()
        return scores, {
            i: self.blame(values[i : i + 1], f"it returned {_odd(scores[i])}") for i in unscored
        }

    def require(self, values: np.ndarray) -> np.ndarray:
        """Scores for the training rows, or an error that says why there are none."""
        try:
            scores = self(values)
        except ValueError as error:
            if "nan" not in str(error).lower():
                raise
            raise ValueError(self.blame(values, str(error))) from error
        if (unscored := ~np.isfinite(scores)).any():
            what = f"it returned {_odd(scores[unscored][0])} for {unscored.sum()} rows of X"
            raise ValueError(self.blame(values[unscored], what))
        return scores

    def blame(self, values: np.ndarray, complaint: str) -> str:
        gaps = [self.schema.names[j] for j in np.flatnonzero(np.isnan(values).any(axis=0))]
        hint = f"; values are missing in {listing(gaps)}" if gaps else ""
        first_line = complaint.strip().partition("\n")[0].rstrip(".")
        return f"The model gives no score ({first_line}){hint}."


def _odd(score: float) -> str:
    return "NaN" if np.isnan(score) else "an infinite value"
