"""Calling the user's model in batches, with the kind of table that it was trained on."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from recourse_graph.messages import listing
from recourse_graph.model.target import score_function
from recourse_graph.table.decoding import decode
from recourse_graph.table.schema import Schema

BATCH_CELLS = 4_000_000
SPLIT = 8  # parts that a batch is cut into when the model rejects it
WITNESSES = 16  # rows that must all fail alike before a model counts as broken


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
        if self._header and len(self._header) != len(names):
            raise ValueError(
                f"X has {len(names)} columns, but the model was trained on {len(self._header)}."
            )
        fitted_on_array = hasattr(model, "n_features_in_") and order is None
        self._as_array = not self._header and (
            from_array or (fitted_on_array and all(isinstance(name, str) for name in names))
        )

    def table(self, values: np.ndarray) -> Any:
        frame = decode(self.schema, values, exact=False)
        if self.schema.backend != "pandas":
            wrapped = nw.from_native(frame, eager_only=True)
            wrapped = wrapped if self._order is None else wrapped[list(map(str, self._order))]
            return wrapped.to_numpy() if self._as_array else wrapped.to_native()
        if self._as_array:
            return frame.to_numpy()
        if self._header and isinstance(self.schema.fields[0].name, int):
            frame.columns = self._header
        return frame if self._order is None else frame[self._order]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Scores for the states that a search tries; NaN for one that the model rejects."""
        try:
            return self._score(values)
        except Exception:  # whatever the user's model raises
            if self._is_broken(values):
                raise
        return self._sift(values)[0]

    def _score(self, values: np.ndarray) -> np.ndarray:
        score = score_function(self.model, self.target)
        size = max(1, BATCH_CELLS // len(self.schema.fields))
        parts = [score(self.table(values[i : i + size])) for i in range(0, len(values), size)]
        return np.concatenate(parts) if parts else np.empty(0)

    def attempt(self, values: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
        """Scores, and for each row that the model rejects, NaN and the reason."""
        scores, complaint = self._try(values)
        complaints = dict.fromkeys(range(len(values)), complaint) if complaint else {}
        if complaint and len(values) > 1 and not self._is_broken(values):
            scores, complaints = self._sift(values)
        reasons = {
            i: self.blame(values[i : i + 1], complaints.get(i) or f"it returned {_odd(scores[i])}")
            for i in np.flatnonzero(~np.isfinite(scores)).tolist()
        }
        return scores, reasons

    def _sift(self, values: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
        """Cut a rejected batch ever smaller, until only the rows at fault lack a score."""
        scores, complaints = np.empty(len(values)), {}
        rejected = [np.arange(len(values))]
        while rejected:
            batch = rejected.pop()
            for rows in np.array_split(batch, min(SPLIT, len(batch))):
                scores[rows], complaint = self._try(values[rows])
                if complaint and len(rows) == 1:
                    complaints[int(rows[0])] = complaint
                elif complaint:
                    rejected.append(rows)
        return scores, complaints

    def _try(self, values: np.ndarray) -> tuple[np.ndarray, str | None]:
        try:
            return self._score(values), None
        except Exception as error:
            return np.full(len(values), np.nan), str(error) or type(error).__name__

    def _is_broken(self, values: np.ndarray) -> bool:
        """Whether a typical row and a spread of these all fail alike: no row is to blame."""
        typical = [c.centre if c.levels is None else 0.0 for c in self.schema.columns]
        expected = self._try(np.array([typical]))[1]
        witnesses = values[:: max(1, len(values) // WITNESSES)]
        return expected is not None and all(self._try(w[None])[1] == expected for w in witnesses)

    def require(self, values: np.ndarray) -> np.ndarray:
        """Scores for every row, or an error that says why there are none."""
        try:
            scores = self._score(values)
        except ValueError as error:
            if "nan" not in str(error).lower():
                raise
            raise ValueError(self.blame(values, str(error))) from error
        if (unscored := ~np.isfinite(scores)).any():
            what = f"it returned {_odd(scores[unscored][0])} for {unscored.sum()} of the rows"
            raise ValueError(self.blame(values[unscored], what))
        return scores

    def blame(self, values: np.ndarray, complaint: str) -> str:
        gaps = [self.schema.names[j] for j in np.flatnonzero(np.isnan(values).any(axis=0))]
        hint = f"; values are missing in {listing(gaps)}" if gaps else ""
        first_line = complaint.strip().partition("\n")[0].rstrip(".")
        return f"The model gives no score ({first_line}){hint}."


def _odd(score: float) -> str:
    return "NaN" if np.isnan(score) else "an infinite value"
