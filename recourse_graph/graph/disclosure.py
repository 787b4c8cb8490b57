"""Whether a plan's states would show another patient's record."""

from __future__ import annotations

from math import lgamma
from typing import NamedTuple

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.table.schema import differs
from recourse_graph.tuning import FEWEST_STAYS, MATCH_CHANCE, MATCH_LEAD


class Records(NamedTuple):
    """The training rows that a search can see, indexed by value."""

    values: np.ndarray
    stays: np.ndarray  # a row without a stay has a number of its own
    by_value: np.ndarray  # [columns, rows]: the rows in order of their value, missing ones last


def index_records(values: np.ndarray, stays: np.ndarray) -> Records:
    own = np.where(stays < 0, np.arange(len(stays)), stays)
    return Records(values, own, np.argsort(values.T.copy(), axis=1).astype(np.int32))


@kernel
def discloses(records: Records, start: np.ndarray, given: np.ndarray, states: np.ndarray) -> bool:
    """Whether a state takes its new values from one training row, chance matches aside.

    A value is new unless it is the patient's own, or the user has `given` it.
    """
    columns = np.empty(len(start), np.int64)
    for state in states:
        count = 0
        for j in range(len(start)):
            columns[count] = j
            count += differs(state[j], start[j]) and state[j] != given[j]
        if count > 1 and _copies_a_row(records, state, columns[:count]):
            return True
    return False


@kernel
def _copies_a_row(records: Records, state: np.ndarray, columns: np.ndarray) -> bool:
    """Each value that a row shares is as surprising as it is rare; enough surprise is no chance."""
    n_rows, k = len(records.values), len(columns)
    spans, surprise, unseen = np.empty((k, 2), np.int64), np.zeros(k), 0.0
    for a, j in enumerate(columns):
        spans[a, 0] = _rows_below(records, j, state[j])
        spans[a, 1] = _rows_below(records, j, np.nextafter(state[j], np.inf))
        if spans[a, 1] > spans[a, 0]:
            surprise[a] = np.log(n_rows / (spans[a, 1] - spans[a, 0] - 0.5))
        unseen += surprise[a]
    needed, best, most_shared = np.log(n_rows / MATCH_CHANCE), 0.0, 0.0
    for a, j in enumerate(columns):
        # A row that has none of the values seen so far can show no more than the unseen ones.
        for row in records.by_value[j, spans[a, 0] : spans[a, 1] * (unseen >= needed)]:
            total, shared = _in_common(records.values[row], state, columns, surprise)
            if total > best and total >= needed:
                choices = lgamma(k + 1) - lgamma(shared + 1) - lgamma(k - shared + 1)
                best, most_shared = (
                    (total, shared) if total - choices >= needed else (best, most_shared)
                )
        unseen -= surprise[a]
    # Among closely tied columns many rows share much by chance, but a copied one stands out.
    as_much, stays, count = (
        best if most_shared == k else best / MATCH_LEAD,
        np.empty(FEWEST_STAYS),
        0,
    )
    for a, j in enumerate(columns if best else columns[:0]):
        for row in records.by_value[j, spans[a, 0] : spans[a, 1]]:
            is_new = _in_common(records.values[row], state, columns, surprise)[0] >= as_much
            for known in stays[:count]:
                is_new &= known != records.stays[row]
            stays[count], count = records.stays[row], count + is_new
            if count == FEWEST_STAYS:
                return False
    return best > 0


@kernel
def _in_common(
    row: np.ndarray, state: np.ndarray, columns: np.ndarray, surprise: np.ndarray
) -> tuple[float, float]:
    """The surprise of the values that a row shares with the state, and their number."""
    total, shared = 0.0, 0.0
    for a, j in enumerate(columns):
        total, shared = total + surprise[a] * (row[j] == state[j]), shared + (row[j] == state[j])
    return total, shared


@kernel
def _rows_below(records: Records, column: int, value: float) -> int:
    first, last = 0, len(records.values)
    while first < last:
        middle = (first + last) // 2
        below = records.values[records.by_value[column, middle], column] < value
        first, last = (middle + 1, last) if below else (first, middle)
    return first
