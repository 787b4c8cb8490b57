"""The values that a plan may give to each column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.table.schema import Column

MOST_LEVELS = 160


class Lattice(NamedTuple):
    levels: np.ndarray  # sorted values, column after column; a position here is a *slot*
    offsets: np.ndarray  # column j has the slots offsets[j]:offsets[j + 1]
    nominal: np.ndarray  # an unordered category
    listed: np.ndarray  # no value between two levels is legal
    scale: np.ndarray  # 10 ** decimals
    max_step: np.ndarray


def column_knots(column: Column, values: np.ndarray) -> np.ndarray:
    """Every value at the column's precision or, if too many, an even spread and the quantiles."""
    if not column.low <= column.high:
        return np.empty(0)
    if column.two_valued:
        return np.unique([column.low, column.high])
    scale = 10.0**column.decimals
    first, last = np.ceil(column.low * scale - 1e-6), np.floor(column.high * scale + 1e-6)
    if last - first < MOST_LEVELS or column.levels is not None:
        ticks = np.arange(first, last + 1)
    else:
        distinct = np.unique(values[~np.isnan(values)])
        shares = np.linspace(0, 1, MOST_LEVELS // 2)
        seen = np.quantile(distinct, shares, method="nearest") * scale if len(distinct) else []
        ticks = np.concatenate([first + shares * (last - first), seen]).round().clip(first, last)
    return np.unique(ticks / scale)


@kernel
def slots_below(levels: np.ndarray, first: int, last: int, value: float) -> int:
    """The first slot in `first:last` whose level is not below the value."""
    while first < last:
        middle = (first + last) // 2
        if levels[middle] < value:
            first = middle + 1
        else:
            last = middle
    return first
