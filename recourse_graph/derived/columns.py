"""A computed column: its formula, and what that gives for some rows."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recourse_graph.derived import program as op
from recourse_graph.derived.formulas import read_formula
from recourse_graph.table.decoding import decode
from recourse_graph.table.schema import Schema
from recourse_graph.table.sources import narrow_float, to_numbers


@dataclass(frozen=True)
class Derived:
    """A column that is no action, and is recomputed from others at every state."""

    column: Hashable
    formula: str | Callable[[Any], Any] = field(repr=False)  # a found one may hold patients' values
    sources: tuple[Hashable, ...]  # the columns whose changes it follows
    words: str  # what it is, as in "HR / SysBP"
    decimals: int | None = None  # None if it is not rounded
    agreeing: int = 0  # of the `rows` in which a found formula was tried; 0 for a declared one
    rows: int = 0
    slack: float = field(default=np.inf, repr=False)  # by which a patient's value may miss it
    # Open intervals of a source, as (column, low, high), in which no row shows what it gives.
    unsure: tuple[tuple[Hashable, float, float], ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        basis = f" in {self.agreeing:,} of {self.rows:,} rows" if self.rows else " (declared)"
        role = "follows, and is no action" if self.sources else "stays as it is"
        return f"{self.column} {role}: it is {self.words}{basis}."


def program_of(derived: Derived, schema: Schema) -> np.ndarray:
    """The program of a text formula, whose result is rounded as the column's values are."""
    j = schema.position(derived.column, "derived")
    code = read_formula(str(derived.formula), j, schema).code
    if derived.decimals is not None:
        code.append((op.ROUND, 10.0**derived.decimals))
    elif _is_float32(derived, schema):
        code.append((op.NARROW, 0))
    return np.array([(j, len(code)), *code], np.float64)


def _is_float32(derived: Derived, schema: Schema) -> bool:
    return any(f.name == derived.column and narrow_float(f.dtype) for f in schema.fields)


def expected_values(derived: Derived, schema: Schema, rows: np.ndarray) -> np.ndarray:
    """What the formula gives for encoded rows, encoded; NaN where it gives nothing."""
    if isinstance(derived.formula, str):
        return op.formula_values(program_of(derived, schema), np.require(rows, None, ["C", "W"]))
    cells = np.asarray(derived.formula(decode(schema, rows)))
    if cells.shape not in ((len(rows),), (len(rows), 1)):
        raise ValueError(f"it returned the shape {cells.shape} for {len(rows)} rows.")
    if (levels := schema.columns[schema.position(derived.column, "derived")].levels) is not None:
        codes = {level: float(code) for code, level in enumerate(levels)}
        return np.array([codes.get(cell, np.nan) for cell in cells.ravel().tolist()])
    numbers = to_numbers(cells.ravel())
    if derived.decimals is not None:
        return numbers.round(derived.decimals)
    return numbers.astype(np.float32 if _is_float32(derived, schema) else float).astype(float)
