"""Calling the user's model in batches, with the kind of table that it was trained on."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from recourse_graph.messages import listing
from recourse_graph.model.libraries import Model, model_spellings
from recourse_graph.model.target import class_positions, target_scores
from recourse_graph.table.decoding import decode
from recourse_graph.table.schema import Schema

BATCH_CELLS = 4_000_000
KNOWN_ROWS = 4  # are scored again to tell a broken model from a row that it rejects
SPLIT = 8  # parts that a batch is cut into when the model rejects it
NO_ROWS_FAULT = OSError, MemoryError  # a lost connection or the like


def model_columns(model: Model, names: Sequence[Hashable]) -> list[Hashable] | None:
    """The table's columns that the model was trained on, in its order; None if it does not say."""
    trained = list(map(str, model.inputs.names))
    spellings = model_spellings(names)
    absent = [name for name in trained if name not in spellings]
    if not trained or (absent and all(isinstance(name, int) for name in names)):
        return None
    if absent:
        raise ValueError(f"X lacks the column {listing(absent)}, which the model was trained on.")
    return [spellings[name] for name in trained]


def require_model_width(model: Model, names: Sequence[Hashable]) -> None:
    """Columns that are matched by position must be as many as the model was trained on."""
    if model.inputs.width not in (0, len(names)):
        owner = "X" if model.inputs.names else "The model"
        raise ValueError(
            f"X has {len(names)} columns, but the model was trained on {model.inputs.width}. "
            f"{owner} has no names for them, so X must hold just those, in the same order."
        )


class Scorer:
    """The model's score for encoded rows. `known_rows` are a few that it has scored before."""

    def __init__(
        self, model: Model, target: Any, schema: Schema, from_array: bool, known_rows: np.ndarray
    ) -> None:
        self.model, self.target, self.schema, self.known_rows = model, target, schema, known_rows
        self.classes = class_positions(model, target)
        names = [field.name for field in schema.fields]
        order = model_columns(model, names)
        if order is None:
            require_model_width(model, names)
        self._order = None if order == names else order
        self._header = list(model.inputs.names) if order is None else []
        fitted_on_array = model.inputs.width and not model.inputs.names
        self._as_array = not self._header and (
            from_array or (fitted_on_array and all(isinstance(name, str) for name in names))
        )

    def table(self, values: np.ndarray) -> Any:
        frame = decode(self.schema, values, exact=False)
        if self.schema.backend != "pandas":
            wrapped = nw.from_native(frame, eager_only=True)
            wrapped = wrapped if self._order is None else wrapped[list(map(str, self._order))]
            return wrapped.to_numpy() if self._as_array else wrapped.to_native()
        frame = frame if self._order is None else frame[self._order]
        if self._header:
            frame.columns = self._header
        return frame.to_numpy() if self._as_array else frame

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Scores for the states that a search tries; NaN for one that the model rejects."""
        return self._sift(values)[0]

    def attempt(self, values: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
        """The same, with the reason for each row that the model rejects."""
        scores, complaints = self._sift(values)
        reasons = {
            i: self._blame(values[i : i + 1], complaints.get(i) or f"it returned {_odd(scores[i])}")
            for i in np.flatnonzero(~np.isfinite(scores)).tolist()
        }
        return scores, reasons

    def call_model(self, values: np.ndarray) -> np.ndarray:
        size = max(1, BATCH_CELLS // len(self.schema.fields))
        tables = (self.table(values[i : i + size]) for i in range(0, len(values), size))
        parts = [target_scores(self.model, self.classes, table) for table in tables]
        return np.concatenate(parts) if parts else np.empty(0)

    def _sift(self, values: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
        """Cut a rejected batch ever smaller, until only the rows at fault lack a score."""
        scores, complaint = self.try_model(values)
        if np.isfinite(scores).any() or not len(values):
            return scores, {}
        self._require_working()
        complaints, rejected = {}, [np.arange(len(values))] if complaint else []
        while rejected:
            batch = rejected.pop()
            for rows in np.array_split(batch, min(SPLIT, len(batch))):
                scores[rows], complaint = self.try_model(values[rows])
                if complaint and len(rows) == 1:
                    complaints[int(rows[0])] = complaint
                elif complaint:
                    rejected.append(rows)
        if complaints:
            self._require_working()
        return scores, complaints

    def try_model(self, values: np.ndarray) -> tuple[np.ndarray, str | None]:
        """One call's scores, or NaN throughout and the model's complaint."""
        try:
            return self.call_model(values), None
        except NO_ROWS_FAULT:
            raise
        except Exception as error:  # whatever else the user's model raises
            return np.full(len(values), np.nan), _first_line(error)

    def works(self) -> bool:
        """Whether the model takes this schema's tables at all."""
        return bool(np.isfinite(self.try_model(self.known_rows)[0]).all())

    def _require_working(self) -> None:
        """Before rows are blamed, let the model's own error out if it fails on known rows too."""
        if not np.isfinite(self.call_model(self.known_rows)).all():
            raise ValueError("The model no longer gives a score for rows that it scored in fit.")

    def require(self, values: np.ndarray) -> np.ndarray:
        """Scores for every row, or an error that says why there are none."""
        try:
            scores = self.call_model(values)
        except NO_ROWS_FAULT:
            raise
        except Exception as error:
            complaint = _first_line(error)
            if re.search(r"\bnans?\b", complaint, re.IGNORECASE):
                raise ValueError(self._blame(values, complaint)) from error
            cause = f"{type(error).__name__}: {complaint}"
            message = f"The model cannot score the table ({cause}). {self.model.advice}"
            raise ValueError(message.rstrip()) from error
        if (unscored := ~np.isfinite(scores)).any():
            what = f"it returned {_odd(scores[unscored][0])} for {unscored.sum()} of the rows"
            raise ValueError(self._blame(values[unscored], what))
        return scores

    def _blame(self, values: np.ndarray, complaint: str) -> str:
        gaps = [self.schema.names[j] for j in np.flatnonzero(np.isnan(values).any(axis=0))]
        hint = f"; values are missing in {listing(gaps)}" if gaps else ""
        return f"The model gives no score ({complaint}){hint}."


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _odd(score: float) -> str:
    return "NaN" if np.isnan(score) else "an infinite value"
