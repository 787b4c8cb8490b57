"""Counting the stays that were near a plan's state and made a like move."""

from __future__ import annotations

import numpy as np

from recourse_graph.graph.stays import History
from recourse_graph.jit import kernel

NEAR = 0.5  # standard deviations, in the column that the action changes
NEAR_OTHERS = 1.0  # root mean square, over the plan's other columns
LIKE_SHARE = 0.75  # of the action's size
EDGE = 1e-5  # limits include their ends, though the history is in float32


@kernel
def tally_actions(
    history: History, states: np.ndarray, category: np.ndarray, own_stay: int
) -> np.ndarray:
    """[actions, 4]: stays, and the quartiles of how long they took. States are scaled."""
    used = np.zeros(states.shape[1], np.bool_)
    n_actions = 0
    for step in range(1, len(states)):
        for j in range(len(used)):
            if abs(states[step, j] - states[step - 1, j]) > 0:
                used[j] = True
                n_actions += 1
    tallies = np.full((n_actions, 4), np.nan)
    squares = np.empty(history.values.shape[1], np.float32)
    durations = np.empty(len(history.runs))
    action = 0
    for step in range(1, len(states)):
        for j in range(len(used)):
            before, after = states[step - 1], states[step]
            if abs(after[j] - before[j]) > 0:
                _nearness(history.values, before, j, after[j], used, category, squares)
                count = _like_moves(
                    history, j, before[j], after[j], category[j], squares, own_stay, durations
                )
                tallies[action, 0] = count
                if count and len(history.times):
                    for quarter in range(1, 4):
                        tallies[action, quarter] = _select(
                            durations, count, (count - 1) * quarter / 4
                        )
                action += 1
    return tallies


@kernel
def _nearness(
    values: np.ndarray, state: np.ndarray, column: int, end: float, used: np.ndarray,
    category: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Write a figure that is at most 0 for rows near the state, and never for one with a gap."""
    room = np.float32(EDGE)
    for j in range(len(used)):
        room += np.float32(NEAR_OTHERS**2 * (used[j] and j != column))
    reach = np.float32(0 if category[column] else max(NEAR, abs(end - state[column]) / 4) + EDGE)
    cells, value = values[column], np.float32(state[column])
    for i in range(len(out)):
        out[i] = -room if abs(cells[i] - value) <= reach else np.float32(np.inf)
    for j in range(len(used)):
        if used[j] and j != column:
            cells, value = values[j], np.float32(state[j])
            mismatch = np.float32(4 if category[j] else np.inf)
            stretch = np.float32(4 if category[j] else 1)
            for i in range(len(out)):
                square = stretch * (cells[i] - value) ** 2
                out[i] += mismatch if square > mismatch else square


@kernel
def _like_moves(
    history: History, column: int, start: float, end: float, category: bool, nearness: np.ndarray,
    own_stay: int, durations: np.ndarray,
) -> int:  # fmt: skip
    """Count stays that make the move after first coming near; without times, in either order."""
    cells, times, runs, stays = history.values[column], history.times, history.runs, history.stays
    sign, enough = 1 if end > start else -1, (LIKE_SHARE - EDGE) * abs(end - start)
    count, counted = 0, -1
    for run in range(len(runs) - 1):
        first, last = np.uint64(runs[run]), np.uint64(runs[run + 1])  # unsigned indexing is faster
        for row in range(first, last):
            if not nearness[row] <= 0:
                continue
            if stays[row] == own_stay or stays[row] == counted:
                break
            for later in range(row if len(times) else first, last):
                if (
                    cells[later] == end
                    if category
                    else sign * (cells[later] - cells[row]) >= enough
                ):
                    durations[count] = times[later] - times[row] if len(times) else 1.0
                    if durations[count] > 0:
                        count, counted = count + 1, stays[row]
                        break
            if len(times):
                break
    return count


@kernel
def _select(values: np.ndarray, count: int, position: float) -> float:
    """The value at the nearest rank among the first `count`, which are partly sorted in place."""
    rank, low, high = int(position + 0.5), 0, count - 1
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = i if j < rank else low, j if rank < i else high
    return values[rank]
