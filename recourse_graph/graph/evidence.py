"""Counting the stays that were near a plan's state and made a like move."""

from __future__ import annotations

import numpy as np

from recourse_graph.graph.stays import History
from recourse_graph.jit import kernel

NEAR = 0.5  # standard deviations, in the column that the action changes
NEAR_OTHERS = 1.0  # root mean square, over the plan's other columns
LIKE_SHARE = 0.75  # of the action's size
EDGE = 1e-5  # limits include their ends, though the history is in float32


def run_extremes(history: History) -> np.ndarray:
    """[columns, 2, runs]: each run's lowest and highest value, to pass over most runs unread."""
    ends = [f.reduceat(history.values, history.runs[:-1], axis=1) for f in (np.fmin, np.fmax)]
    return np.stack(ends, axis=1)


@kernel
def tally_actions(
    history: History, extremes: np.ndarray, states: np.ndarray, category: np.ndarray, own_stay: int
) -> np.ndarray:
    """[actions, 4]: stays, and the quartiles of how long they took. States are scaled."""
    used, n_used, n_actions = np.empty(states.shape[1], np.int64), 0, 0
    for j in range(states.shape[1]):
        before = n_actions
        for step in range(1, len(states)):
            n_actions += abs(states[step, j] - states[step - 1, j]) > 0
        used[n_used] = j
        n_used += n_actions > before
    tallies, durations = np.empty((n_actions, 4)), np.empty(len(history.runs))
    action = 0
    for step in range(1, len(states)):
        for j in used[:n_used]:
            state, end = states[step - 1], states[step, j]
            if abs(end - state[j]) > 0:
                count = _like_moves(
                    history,
                    extremes[j],
                    state,
                    j,
                    end,
                    used[:n_used],
                    category,
                    own_stay,
                    durations,
                )
                tallies[action, 0] = count
                for quarter in range(1, 4):
                    rank = (count - 1) * quarter / 4
                    known = count > 0 and len(history.times) > 0
                    tallies[action, quarter] = _select(durations, count, rank) if known else np.nan
                action += 1
    return tallies


@kernel
def _like_moves(
    history: History, extremes: np.ndarray, state: np.ndarray, column: int, end: float,
    used: np.ndarray, category: np.ndarray, own_stay: int, durations: np.ndarray,
) -> int:  # fmt: skip
    """Count stays that make the move after first coming near; without times, in either order."""
    values, times, runs, stays = history.values, history.times, history.runs, history.stays
    cells, start, size = values[column], state[column], abs(end - state[column])
    reach = 0.0 if category[column] else max(NEAR, size / 4)
    count, counted = 0, -1
    for run in range(len(runs) - 1):
        low, high = extremes[0, run], extremes[1, run]
        room = high - max(low, start - reach) if end > start else min(high, start + reach) - low
        if not (
            (room >= LIKE_SHARE * size - EDGE)
            & (low <= start + reach + EDGE)
            & (high >= start - reach - EDGE)
        ):
            continue
        for row in range(runs[run], runs[run + 1]):
            if not abs(cells[row] - start) <= reach + EDGE:
                continue
            if stays[row] == own_stay or stays[row] == counted:
                break
            squares = 0.0
            for j in used:
                square = (values[j, row] - state[j]) ** 2 if j != column else 0.0
                squares += 4.0 if category[j] and square > 0 else square
            if not squares <= (len(used) - 1) * NEAR_OTHERS**2 + EDGE:
                continue
            for later in range(row + 1 if len(times) else runs[run], runs[run + 1]):
                share = (cells[later] - cells[row]) / (end - start)
                if cells[later] == end if category[column] else share >= LIKE_SHARE - EDGE:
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
