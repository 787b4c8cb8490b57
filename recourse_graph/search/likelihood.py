"""How usual a state or a move is, judged in the columns that a plan changes."""

from __future__ import annotations

import numpy as np

from recourse_graph.graph.cloud import ABSENT, Cloud, bell
from recourse_graph.graph.stays import History
from recourse_graph.jit import finite_kernel, kernel

BANDWIDTH = 0.45  # standard deviations
RATE = np.float32(0.5 / BANDWIDTH**2)
PRIOR_MOVES = 3.0  # each way, so that scarce transitions leave the order to density


@finite_kernel
def closeness(cells: np.ndarray, value: float, category: bool, out: np.ndarray) -> None:
    """Multiply `out` by the kernel between each cell and a value."""
    centre, most = np.float32(value), np.float32(1 if category else 1e13)
    rate = RATE * np.float32(4 if category else 1)
    for r in range(len(out)):
        gap = cells[r] - centre
        out[r] = max(out[r] * bell(min(gap * gap, most) * rate), np.float32(1e-3) ** 6)


@finite_kernel
def product_sum(
    factors: np.ndarray, rows: np.ndarray, weights: np.ndarray, scratch: np.ndarray
) -> float:
    """The sum of `weights` times the chosen rows of `factors`."""
    for r in range(len(scratch)):
        scratch[r] = weights[r]
    for row in rows:
        factor = factors[row]
        for r in range(len(scratch)):
            scratch[r] = max(scratch[r] * factor[r], np.float32(1e-18))
    total = np.float32(0)
    for r in range(len(scratch)):
        total += scratch[r]
    return float(total)


@kernel
def gather_moves(
    history: History, cloud: Cloud, columns: np.ndarray, start: np.ndarray, end: np.ndarray,
    own_stay: int,
) -> np.ndarray:  # fmt: skip
    """[mover, changed column or the mover's new value, moves] for the observed moves of each mover.

    The other columns are read before a move that goes the plan's way and after one that goes
    against it, so that a move and its reverse meet in the same place.
    """
    k, most = len(columns), 0
    for j in columns:
        most = max(most, history.move_offsets[j + 1] - history.move_offsets[j])
    moves = np.full((k, k + 1, most), ABSENT, np.float32)
    for a in range(k):
        j = columns[a]
        for m in range(history.move_offsets[j + 1] - history.move_offsets[j]):
            row = history.moves[history.move_offsets[j] + m]
            if history.stays[row] == own_stay:
                continue
            before, after = history.values[j, row], history.values[j, row + 1]
            against = (
                after == start[j] if cloud.cap[j] == 1 else (after > before) != (end[j] > start[j])
            )
            for b in range(k):
                value = history.values[columns[b], row + against]
                moves[a, b, m] = value if value == value else ABSENT
            moves[a, a, m], moves[a, k, m] = before, after
    return moves


@finite_kernel
def flow_share(
    moves: np.ndarray, mover: int, state: np.ndarray, to: float, category: np.ndarray,
    weights: np.ndarray,
) -> float:  # fmt: skip
    """Of the observed movement over this stretch near this state, the share that went its way."""
    before, after, start, end = moves[mover], moves[len(state)], state[mover], np.float32(to)
    low, high = min(start, end), max(start, end)
    overlap, crossings = np.float32(0), np.float32(0)
    for m in range(len(weights)):
        part = min(max(before[m], after[m]), high) - max(min(before[m], after[m]), low)
        if category[mover]:
            part = np.float32(
                (before[m] + after[m] == start + end) & (abs(before[m] - after[m]) == high - low)
            )
        weights[m] = max(part, np.float32(0))
        overlap += weights[m]
        crossings += np.float32(part > 0)
    for b in range(len(state)):
        if b != mover:
            closeness(moves[b], np.float64(state[b]), category[b], weights)
    along, total = np.float32(0), np.float32(0)
    for m in range(len(weights)):
        along += weights[m] * np.float32((after[m] > before[m]) == (end > start))
        total += weights[m]
    prior = PRIOR_MOVES * (overlap + 1e-6) / max(float(crossings), 1.0)
    return float((along + prior) / (total + 2 * prior))
