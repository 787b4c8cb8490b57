"""What is known about a table's columns.

A *field* is a column as the user stores it. A *column* is what a plan changes: one field, or a
group of one-hot fields. Inside the library a row is a float64 vector with one entry per column:
a number as it is, a category as the position of its level, and NaN for a missing value.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numba.extending import register_jitable

from recourse_graph.jit import kernel
from recourse_graph.messages import suggestion

NO_FLAG = "(none)"  # the level of a one-hot group in which no field is set


@register_jitable
def differs(one: Any, other: Any) -> Any:
    """Whether values differ, in a kernel or element by element. A missing one differs from none."""
    return np.abs(one - other) > 0


@kernel
def moved_columns(states: np.ndarray) -> np.ndarray:
    """The columns in which any of the states differs from the first."""
    columns, count = np.empty(states.shape[1], np.int64), 0
    for j in range(states.shape[1]):
        moved = False
        for step in range(1, len(states)):
            moved |= differs(states[step, j], states[0, j])
        columns[count], count = j, count + moved
    return columns[:count]


class _Record:
    """Equal when its values are, missing ones included: to a dataclass, NaN differs from NaN."""

    def _key(self) -> tuple[Any, ...]:
        return tuple((str(v),) if pd.isna(v) is True else v for v in vars(self).values())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True, eq=False)
class Field(_Record):
    name: Hashable
    dtype: Any  # NumPy, pandas or narwhals
    blank: Any = np.nan  # how an object column spells a missing value; encoders tell them apart


@dataclass(frozen=True, eq=False)
class Column(_Record):
    name: Hashable
    levels: tuple[Any, ...] | None = None  # None for a number
    ordered: bool = True
    one_hot: bool = False  # the levels are then the names of its fields
    boolean: bool = False
    two_valued: bool = False  # a number that takes only `low` and `high`
    decimals: int = 0
    low: float = np.nan
    high: float = np.nan
    centre: float = 0.0
    spread: float = 1.0
    graded: bool = False  # a number that takes only the few values seen in training
    computed: bool = False  # from other columns, or from the past; never an action

    def label(self, value: float) -> Any:
        """An internal value in the user's terms; None if it is missing."""
        if value != value:
            return None
        if self.levels is not None:
            return self.levels[int(value)]
        if self.boolean:
            return bool(value)
        return int(value) if self.decimals == 0 and value % 1 == 0 else float(value)


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]
    columns: tuple[Column, ...]
    backend: str = "pandas"  # the frame library that results come in

    @cached_property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def is_category(self) -> np.ndarray:
        return np.array([column.levels is not None for column in self.columns])

    @cached_property
    def is_number(self) -> np.ndarray:
        return np.array([column.levels is None and not column.boolean for column in self.columns])

    @cached_property
    def is_discrete(self) -> np.ndarray:
        """Whether a column has no values between its levels: a category, or a two-valued number."""
        return self.is_category | [column.two_valued or column.boolean for column in self.columns]

    @cached_property
    def is_computed(self) -> np.ndarray:
        return np.array([column.computed for column in self.columns])

    @cached_property
    def is_nominal(self) -> np.ndarray:
        """Whether a column is a category without an order."""
        return np.array([not column.ordered for column in self.columns])

    @cached_property
    def spread(self) -> np.ndarray:
        return np.array([column.spread for column in self.columns])

    @cached_property
    def decimals(self) -> np.ndarray:
        return np.array([column.decimals for column in self.columns])

    @cached_property
    def sources(self) -> dict[Hashable, int]:
        """For each field, the position of the column that holds it."""
        return {
            name: position
            for position, column in enumerate(self.columns)
            for name in ((column.levels or ()) if column.one_hot else [column.name])
        }

    @cached_property
    def cache(self) -> dict[str, Any]:
        """Room for look-up tables that are derived from the schema."""
        return {}

    def extends(self, other: Schema) -> bool:
        """Whether it has the other's columns, and their levels before any of its own."""
        pairs = zip(self.columns, other.columns, strict=False)
        return self.names == other.names and all(
            (ours.levels and ours.levels[: len(its.levels or ())]) == its.levels
            for ours, its in pairs
        )

    def is_unseen(self, values: np.ndarray) -> np.ndarray:
        """Whether each value is a level that only a widened copy of this schema has."""
        return values >= [np.nan if c.levels is None else len(c.levels) for c in self.columns]

    def position(self, name: Hashable, where: str) -> int:
        """The position of a column that the user named in `where`."""
        if name in self._positions:
            return self._positions[name]
        if name in self.sources:
            group = self.names[self.sources[name]]
            raise ValueError(
                f"{where}: {name!r} is part of the one-hot group {group!r}; name that."
            )
        raise ValueError(f"{where}: there is no column {name!r}. {suggestion(name, self.names)}")

    def gaps(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Change per column in standard deviations; a changed category counts as one.

        A computed column counts for nothing.
        """
        gap = np.where(self.is_computed, 0, np.fmax(np.abs(end - start), 0))
        return np.where(self.is_category, gap > 0, gap / self.spread)
