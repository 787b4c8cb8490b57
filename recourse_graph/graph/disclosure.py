"""Whether a plan's states would show another patient's record."""

from math import lgamma
from typing import NamedTuple

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.table.schema import Schema, differs
from recourse_graph.tuning import FEWEST_STAYS, MATCH_CHANCE, MATCH_LEAD


class Records(NamedTuple):
    """The training rows that a search can see, indexed by value."""

    values: np.ndarray
    stays: np.ndarray  # a row without a stay has a number of its own
    by_value: np.ndarray  # [columns, rows]: the rows in order of their value, missing ones last


def index_records(schema: Schema, rows: np.ndarray, stays: np.ndarray) -> Records:
    ticks = 10.0**schema.decimals  # a copy would be rounded, like every new value
    values = np.where(schema.is_discrete, rows, np.rint(rows * ticks) / ticks)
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
    needed, best, to_rival = np.log(n_rows / MATCH_CHANCE), 0.0, 0.0
    left = surprise.copy()
    while unseen >= needed:  # a row with none of the values so far can show no more than this
        a = 0
        for other in range(k):  # the rarest first, as it has the fewest rows to look at
            a = other if left[other] > left[a] else a
        for row in records.by_value[columns[a], spans[a, 0] : spans[a, 1]]:
            total, shared = _in_common(records.values[row], state, columns, surprise)
            if total > max(best, needed):
                choices = lgamma(k + 1) - lgamma(shared + 1) - lgamma(k - shared + 1)
                if total - choices >= needed:
                    best, to_rival = total, total if shared == k else total / MATCH_LEAD
        unseen, left[a] = unseen - surprise[a], 0
    return best > 0 and not _has_rivals(records, state, columns, spans, surprise, to_rival)


@kernel
def _has_rivals(
    records: Records, state: np.ndarray, columns: np.ndarray, spans: np.ndarray,
    surprise: np.ndarray, least: float,
) -> bool:  # fmt: skip
    """Among closely tied columns many stays share much by chance, but a copied one stands out."""
    stays, count = np.empty(FEWEST_STAYS), 0
    for a, j in enumerate(columns):
        for row in records.by_value[j, spans[a, 0] : spans[a, 1]]:
            is_new = _in_common(records.values[row], state, columns, surprise)[0] >= least
            for known in stays[:count]:
                is_new &= known != records.stays[row]
            stays[count], count = records.stays[row], count + is_new
            if count == FEWEST_STAYS:
                return True
    return False


@kernel
def _in_common(
    row: np.ndarray, state: np.ndarray, columns: np.ndarray, surprise: np.ndarray
) -> tuple[float, float]:
    """The surprise of the values that a row shares with the state, and their number."""
    total, shared = 0.0, 0.0
    for a, j in enumerate(columns):
        if row[j] == state[j]:
            total, shared = total + surprise[a], shared + 1
    return total, shared


@kernel
def _rows_below(records: Records, column: int, value: float) -> int:
    first, last = 0, len(records.values)
    while first < last:
        middle = (first + last) // 2
        below = records.values[records.by_value[column, middle], column] < value
        first, last = (middle + 1, last) if below else (first, middle)
    return first
