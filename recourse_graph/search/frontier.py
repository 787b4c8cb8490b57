"""The queue of candidate endpoints that each search has yet to sweep."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recourse_graph.graph.cloud import Cloud
from recourse_graph.jit import kernel
from recourse_graph.search.tasks import Tasks, is_dense
from recourse_graph.table.lattice import Lattice, slots_below

QUEUE = 48
MEMORY = 512  # candidates remembered, so that none is tried twice
SLACK = 1.15  # a guess may cost this much more than the best so far, as it may lead below it
TIE = 1e-9


class Frontier(NamedTuple):
    rows: np.ndarray  # [tasks, QUEUE, columns]
    keys: np.ndarray  # [tasks, QUEUE, 2]: priority (infinite if free); cost if sure, else NaN
    seen: np.ndarray  # [tasks, MEMORY]: an open hash table
    best: np.ndarray  # [tasks, columns]
    best_cost: np.ndarray


@kernel
def push(frontier: Frontier, task: int, row: np.ndarray, priority: float, cost: float) -> None:
    keys, seen, bits = frontier.keys[task], frontier.seen[task], row.view(np.uint64)
    worst = 0
    for entry in range(QUEUE):
        if keys[entry, 0] > keys[worst, 0]:
            worst = entry
    if priority >= keys[worst, 0]:
        return
    code = np.uint64(1)
    for j in range(len(row)):
        code = (code ^ bits[j] ^ (code >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    cell = np.int64(code >> np.uint64(40))
    for _ in range(8):
        cell = (cell + 1) % MEMORY
        if seen[cell] == code:
            for entry in range(QUEUE):  # a guess that is still waiting may have become sure
                same = cost == cost and keys[entry, 0] < np.inf
                for j in range(len(row) if same else 0):
                    same &= not abs(frontier.rows[task, entry, j] - row[j]) > 0
                if same:
                    keys[entry, 0], keys[entry, 1] = priority, cost
            return
        if seen[cell] == 0:
            break
    seen[cell] = code
    keys[worst, 0], keys[worst, 1] = priority, cost
    for j in range(len(row)):
        frontier.rows[task, worst, j] = row[j]


@kernel
def take(
    begin: int, end: int, frontier: Frontier, tasks: Tasks, lattice: Lattice, cloud: Cloud,
    unit: np.ndarray, exploring: bool, states: np.ndarray, spans: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    """Pop each task's best candidates that lie in dense data, with the slots worth sweeping."""
    width = states.shape[1]
    for task in range(begin, end):
        keys, best = frontier.keys[task], frontier.best_cost[task]
        start, box, toll = tasks.starts[task], tasks.boxes[task], tasks.tolls[task]
        counts[task] = 0
        while counts[task] < width:
            first = -1
            for entry in range(QUEUE):
                sure = keys[entry, 1] < best - TIE
                guess = (
                    (exploring or best == np.inf)
                    and keys[entry, 1] != keys[entry, 1]
                    and keys[entry, 0] < best * SLACK
                )
                if (sure or guess) and keys[entry, 0] < (keys[first, 0] if first >= 0 else np.inf):
                    first = entry
            if first < 0:
                break
            keys[first, 0] = np.inf
            row = frontier.rows[task, first]
            if not is_dense(cloud, row, tasks.stays[task], tasks.floors[task]):
                continue
            for j in range(len(row)):
                states[task, counts[task], j] = row[j]
                reach = (best * SLACK - toll[j]) / unit[j] if unit[j] > 0 else np.inf
                low, high = max(box[0, j], start[j] - reach), min(box[1, j], start[j] + reach)
                a = slots_below(lattice.levels, lattice.offsets[j], lattice.offsets[j + 1], low)
                b = slots_below(lattice.levels, a, lattice.offsets[j + 1], high)
                b += b < lattice.offsets[j + 1] and lattice.levels[b] == high
                spans[task, counts[task], j, 0] = a
                spans[task, counts[task], j, 1] = b if low <= high and box[0, j] <= box[1, j] else a
            counts[task] += 1
