"""Counting the stays that were near a plan's state and made a like move."""

import numpy as np

from recourse_graph.graph.stays import History
from recourse_graph.jit import finite_kernel, kernel
from recourse_graph.table.schema import differs, moved_columns
from recourse_graph.tuning import FEWEST_STAYS

NEAR = 0.5  # standard deviations, in the column that the action changes
NEAR_OTHERS = 1.0  # root mean square, over the plan's other columns
LIKE_SHARE = 0.75  # of the action's size
EDGE = 1e-5  # limits include their ends, though the history is in float32
ENDLESS = np.float32(1e30)


@kernel
def tally_actions(
    history: History, states: np.ndarray, category: np.ndarray, own_stay: int
) -> np.ndarray:
    """[actions, 4]: stays, and the quartiles of how long they took. States are scaled."""
    used, durations, action = moved_columns(states), np.empty(len(history.runs)), 0
    tallies = np.full((len(states) * len(used), 4), np.nan)
    progress = np.empty(len(history.stays), np.float32)
    origins = np.empty(len(history.stays), np.float32)
    for step in range(1, len(states)):
        for j in used:
            before, end = states[step - 1], states[step, j]
            if differs(end, before[j]):
                _compare_rows(history.values, before, j, end, used, category, progress, origins)
                enough = 1 if category[j] else (LIKE_SHARE - EDGE) * abs(end - before[j])
                count = _like_moves(history, progress, origins, enough, own_stay, durations)
                tallies[action, 0] = count
                for quarter in range(1, 4 if count >= FEWEST_STAYS and len(history.times) else 0):
                    tallies[action, quarter] = _select(durations, count, (count - 1) * quarter / 4)
                action += 1
    return tallies[:action].copy()


@kernel
def _compare_rows(
    values: np.ndarray, state: np.ndarray, column: int, end: float, used: np.ndarray,
    category: np.ndarray, progress: np.ndarray, origins: np.ndarray,
) -> None:  # fmt: skip
    """Write how far each row is in the action's direction; in `origins`, ENDLESS unless near."""
    origins.fill(0)
    for j in used:
        cells, value = values[j], np.float32(state[j])
        mismatch = np.float32(4 if category[j] else np.inf)
        stretch = np.float32(4 if category[j] else 1)
        for i in range(len(origins) if j != column else 0):
            square = stretch * (cells[i] - value) ** 2
            origins[i] += mismatch if square > mismatch else square
    cells, value, nominal = values[column], np.float32(state[column]), category[column]
    room = np.float32(NEAR_OTHERS**2 * (len(used) - 1) + EDGE)
    sign = np.float32(np.sign(end - value))
    reach = np.float32(0 if nominal else max(NEAR, abs(end - state[column]) / 4) + EDGE)
    for i in range(len(origins)):
        ahead = np.float32(cells[i] == np.float32(end)) if nominal else sign * cells[i]
        near = (origins[i] <= room) & (abs(cells[i] - value) <= reach)
        progress[i], origins[i] = -ENDLESS if np.isnan(ahead) else ahead, ahead if near else ENDLESS


@finite_kernel
def _like_moves(
    history: History, progress: np.ndarray, origins: np.ndarray, enough: float, own_stay: int,
    durations: np.ndarray,
) -> int:  # fmt: skip
    """Count stays that make the move after first coming near; without times, in either order."""
    times, runs, count, counted = history.times, history.runs, 0, -1
    for run in range(len(runs) - 1):
        first, last = np.uint64(runs[run]), np.uint64(runs[run + 1])  # unsigned indexing is faster
        least, most, stay = ENDLESS, -ENDLESS, history.stays[first]
        for row in range(first, last):
            least, most = min(least, origins[row]), max(most, progress[row])
        made = (most - least >= enough) & (stay != own_stay) & (stay != counted)
        if len(times) and made:
            while origins[first] == ENDLESS:
                first += np.uint64(1)
            made = False
            for row in range(first, last):
                if times[row] > times[first] and progress[row] - origins[first] >= enough:
                    made, durations[count] = True, times[row] - times[first]
                    break
        count, counted = count + made, stay if made else counted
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
