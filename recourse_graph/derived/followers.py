"""A table's computed columns together: bringing them up to date, and checking patients' own.

Inside the search a computed column keeps the patient's value, so that it is in no length or count
of changes. A state is *followed* just before the model, a rule or the user sees it.
"""

from collections.abc import Hashable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.derived.columns import Derived, expected_values, program_of
from recourse_graph.derived.program import NO_PROGRAM, follow_rows, formula_values
from recourse_graph.messages import listing, show
from recourse_graph.table.schema import Schema, differs


class Drivers(NamedTuple):
    """The measured columns that others follow."""

    columns: np.ndarray
    offsets: np.ndarray  # driver d has the headers offsets[d]:offsets[d + 1]
    headers: np.ndarray  # of its followers in the program, in order
    program: np.ndarray


def in_order(derived: Sequence[Derived]) -> list[Derived]:
    """Each column after those that it follows. Raises ValueError if some follow each other."""
    by_name = {own.column: own for own in derived}
    try:
        order = list(TopologicalSorter({n: d.sources for n, d in by_name.items()}).static_order())
    except CycleError as error:
        raise ValueError(
            f"derived: the formulas of {listing(error.args[1][1:])} are circular."
        ) from None
    return [by_name[name] for name in order if name in by_name]


class Followers:
    def __init__(self, derived: Sequence[Derived], schema: Schema) -> None:
        self.derived, self.schema = in_order(derived), schema
        self.moving = [own for own in self.derived if own.sources]
        self._programs = {
            own.column: program_of(own, schema) for own in derived if isinstance(own.formula, str)
        }
        # For each computed column, the measured ones that it follows, however indirectly.
        self.drivers_of: dict[int, list[int]] = {}
        self.by_function: set[int] = set()  # those that only Python can recompute
        for own in self.derived:
            j, sources = self._place(own.column), list(map(self._place, own.sources))
            self.drivers_of[j] = sorted({d for s in sources for d in self.drivers_of.get(s, [s])})
            if own.column not in self._programs or self.by_function.intersection(sources):
                self.by_function.add(j)
        self.program = self._joined([own for own in self.moving if own.column in self._programs])
        self._stages: list[np.ndarray | Derived] = []
        for is_text, group in groupby(self.moving, lambda own: own.column in self._programs):
            run = list(group)
            self._stages += [self._joined(run)] if is_text else run

    def __call__(self, patients: np.ndarray, owners: Any, rows: np.ndarray) -> np.ndarray:
        """The rows, followed. `owners` picks each one's patient, or one for all."""
        if not self.moving:
            return rows
        starts, rows = np.array(patients[owners], order="C", ndmin=2), np.array(rows, order="C")
        for stage in self._stages:
            if isinstance(stage, np.ndarray):
                follow_rows(stage, starts, rows)
                continue
            j, sources = self._place(stage.column), list(map(self._place, stage.sources))
            rows[:, j] = starts[:, j]
            moved = differs(rows[:, sources], starts[:, sources]).any(axis=1) & ~np.isnan(
                rows[:, j]
            )
            if moved.any():
                values = self._call(stage, rows[moved])
                lacking = np.isnan(rows[moved][:, sources]).any(axis=1)
                instead = np.where(lacking, rows[moved, j], np.nan)
                rows[moved, j] = np.where(np.isfinite(values), values, instead)
        return rows

    def of_plan(self, states: np.ndarray) -> np.ndarray:
        return self(states, 0, np.where(self.schema.is_computed, states[0], states))

    def drivers(self) -> Drivers:
        sizes = [len(self._programs[own.column]) for own in self.moving]
        headers: dict[int, list[int]] = {}
        for own, header in zip(self.moving, np.cumsum([0, *sizes]).tolist(), strict=False):
            for j in self.drivers_of[self._place(own.column)]:
                headers.setdefault(j, []).append(header)
        flat = np.array([header for own in headers.values() for header in own], np.int64)
        offsets = np.cumsum([0, *map(len, headers.values())])
        return Drivers(np.array(list(headers), np.int64), offsets, flat, self.program)

    def contradictions(self, rows: np.ndarray) -> dict[int, str]:
        """By row, a computed value that the row's other values contradict."""
        problems: dict[int, str] = {}
        for own in self.derived if len(rows) else ():
            j, program = self._place(own.column), self._programs.get(own.column)
            expected = self._call(own, rows) if program is None else formula_values(program, rows)
            for row in np.flatnonzero(np.abs(rows[:, j] - expected) > own.slack).tolist():
                if np.isfinite(expected[row]) and not self._is_unsure(own, rows[row]):
                    held, due = map(self.schema.columns[j].label, (rows[row, j], expected[row]))
                    problems.setdefault(
                        row,
                        f"Column {own.column!r} holds {show(held)}, but it is {own.words}, which "
                        f"makes it {show(due)}. Recompute it, or correct the formula in derived=.",
                    )
        return problems

    def overruled(self, states: np.ndarray) -> list[tuple[int, Derived]]:
        """The first step at which a user's plan gives each computed column a value of its own."""
        followed, found = self.of_plan(states), []
        for own in self.derived:
            j = self._place(own.column)
            slack = min(own.slack, self.schema.spread[j])
            wrong = differs(states[:, j], states[0, j]) & (np.abs(states - followed)[:, j] > slack)
            found += [(step, own) for step in np.flatnonzero(wrong)[:1].tolist()]
        return found

    def _call(self, derived: Derived, rows: np.ndarray) -> np.ndarray:
        """A user's function; NaN for the rows that it rejects, which halving the batch finds."""
        try:
            return expected_values(derived, self.schema, rows)
        except (ValueError, TypeError, ArithmeticError, LookupError):
            halves = np.array_split(rows, 2) if len(rows) > 1 else ()
            return np.concatenate(
                [self._call(derived, half) for half in halves] or [np.full(1, np.nan)]
            )

    def _is_unsure(self, derived: Derived, row: np.ndarray) -> bool:
        return any(low < row[self._place(name)] < high for name, low, high in derived.unsure)

    def _joined(self, derived: Sequence[Derived]) -> np.ndarray:
        return np.concatenate([NO_PROGRAM, *(self._programs[own.column] for own in derived)])

    def _place(self, name: Hashable) -> int:
        return self.schema.position(name, "derived")
