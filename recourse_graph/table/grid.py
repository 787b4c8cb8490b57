"""The values that the search tries for each column."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.table.schema import Column
from recourse_graph.tuning import GRID_VALUES


class Grid(NamedTuple):
    values: np.ndarray  # sorted, column after column
    offsets: np.ndarray  # column j has the positions offsets[j]:offsets[j + 1]

    @classmethod
    def of(cls, columns: Sequence[np.ndarray]) -> Grid:
        return cls(np.concatenate(columns), np.cumsum([0, *map(len, columns)]))

    def columns(self) -> list[np.ndarray]:
        return np.split(self.values, self.offsets[1:-1])


def grid_values(column: Column, cells: np.ndarray) -> np.ndarray:
    """Every value at the column's precision or, if too many, the quantiles and an even spread."""
    if not column.low <= column.high:
        return np.empty(0)
    if column.two_valued:
        return np.unique([column.low, column.high])
    if column.graded:
        return np.unique(cells[~np.isnan(cells)])
    scale = 10.0**column.decimals
    first, last = np.ceil(column.low * scale - 1e-6), np.floor(column.high * scale + 1e-6)
    if last - first < GRID_VALUES or column.levels is not None:
        return np.arange(first, last + 1) / scale + 0.0
    distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    weights = np.minimum(counts, counts.sum() / GRID_VALUES)  # or a common value would take most
    shares = np.linspace(0, 1, GRID_VALUES * 3 // 4)
    common = np.quantile(distinct, shares, weights=weights, method="inverted_cdf") * scale
    ticks = np.concatenate([common, np.linspace(first, last, GRID_VALUES // 4)])
    return np.unique(ticks.round().clip(first, last) / scale) + 0.0


@kernel
def first_at_least(values: np.ndarray, first: int, last: int, value: float) -> int:
    """The first position in `first:last` of sorted values that is not below the value."""
    while first < last:
        middle = (first + last) // 2
        if values[middle] < value:
            first = middle + 1
        else:
            last = middle
    return first


@kernel
def first_above(values: np.ndarray, first: int, last: int, value: float) -> int:
    """The same for the first that is above it. No value may repeat."""
    position = first_at_least(values, first, last, value)
    return position + (position < last and values[position] == value)
