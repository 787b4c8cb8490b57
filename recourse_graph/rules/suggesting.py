"""Conditions that held before nearly every observed move of a column to a level."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recourse_graph.graph.stays import History
from recourse_graph.rules.compiling import condition_spans
from recourse_graph.rules.conditions import Condition, read_condition
from recourse_graph.rules.constraints import Prerequisite
from recourse_graph.rules.learning import ENOUGH_STAYS
from recourse_graph.table.schema import Column, Schema

LEAST_LIFT = 0.1  # a condition must hold this much more often before a move than otherwise


@dataclass(frozen=True)
class Suggestion:
    """A prerequisite to review: it held before `held` of `moves` observed moves, in `stays` stays.

    `otherwise` is how often it held when the move was possible but not made.
    """

    prerequisite: Prerequisite
    held: int
    moves: int
    stays: int
    otherwise: float

    def __repr__(self) -> str:
        return (
            f"{self.prerequisite} Held before {self.held} of {self.moves} moves in {self.stays} "
            f"stays, and in {self.otherwise:.0%} of the rows with no such move."
        )


def suggest(
    schema: Schema, history: History, name: Hashable, to: Any, share: float
) -> list[Suggestion]:
    """The most telling condition on each other column, best first."""
    if not len(history.times):
        raise ValueError("Suggesting prerequisites needs fit(X, groups=, times=).")
    if not 0.5 <= share <= 1:
        raise ValueError(f"share: expected a number from 0.5 to 1, got {share!r}.")
    mover = schema.position(name, "column")
    levels = set(to) if isinstance(to, set | frozenset | list) else {to}
    goal = read_condition(to if isinstance(to, tuple) else levels, "to")

    def cells(j: int) -> np.ndarray:
        return (history.values[j] * schema.spread[j]).round(schema.columns[j].decimals)

    there = _holds(schema.columns[mover], goal, cells(mover))
    known = ~np.isnan(history.values[mover])
    possible = known[:-1] & known[1:] & ~there[:-1] & (np.diff(history.times) > 0)
    possible[history.runs[1:-1] - 1] = False
    moved, stayed = np.flatnonzero(possible & there[1:]), np.flatnonzero(possible & ~there[1:])
    found = []
    for j, column in enumerate(schema.columns):
        values = cells(j)
        before, rest = (rows[~np.isnan(values[rows])] for rows in (moved, stayed))
        stays = len(np.unique(history.stays[before]))
        if j == mover or stays < ENOUGH_STAYS or not len(rest):
            continue
        options = [
            Suggestion(
                Prerequisite(name, goal, {column.name: condition}),
                int(_holds(column, condition, values[before]).sum()),
                len(before),
                stays,
                float(_holds(column, condition, values[rest]).mean()),
            )
            for condition in _covering(column, values[before], share)
        ]
        found.append(max(options, key=_lift))
    return sorted((s for s in found if _lift(s) >= LEAST_LIFT), key=_lift, reverse=True)


def _lift(suggestion: Suggestion) -> float:
    return suggestion.held / suggestion.moves - suggestion.otherwise


def _holds(column: Column, condition: Condition, values: np.ndarray) -> np.ndarray:
    spans = condition_spans(column, condition, f"to[{column.name!r}]")
    return np.any([(values >= low) & (values <= high) for low, high in spans], axis=0)


def _covering(column: Column, values: np.ndarray, share: float) -> list[Condition]:
    """The tightest conditions that hold for at least this share of the values."""
    if not column.ordered:
        counts = np.bincount(values.astype(np.intp))
        commonest = np.argsort(-counts, kind="stable")
        needed = np.searchsorted(counts[commonest].cumsum(), share * len(values)) + 1
        return [frozenset(column.label(code) for code in commonest[:needed])]
    low = np.quantile(values, 1 - share, method="lower")
    high = np.quantile(values, share, method="higher")
    return [(column.label(float(low)), None), (None, column.label(float(high)))]
