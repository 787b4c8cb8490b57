"""Margins straight from a tree ensemble: one walk gives every one-column change of a state."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from recourse_graph.jit import kernel, run_split
from recourse_graph.model.margins import Link, Sweep, score_margin, stretch, to_margins
from recourse_graph.model.trees import Trees
from recourse_graph.table.lattice import Lattice, slots_below

COLUMN, LEFT, RIGHT, CUT = range(4)
LANES = 16


class Forest(NamedTuple):
    roots: np.ndarray
    nodes: np.ndarray  # [column or -1, left, right, first slot that goes right]
    numbers: np.ndarray  # threshold or leaf value
    missing: np.ndarray


class TreeOracle:
    """Answers the search from the trees themselves."""

    exact = True

    def __init__(self, trees: Trees, lattice: Lattice, link: Link) -> None:
        if trees.logistic:  # the sum of leaves is the log odds already
            link = Link(float(logit(np.clip(link.low, 1e-300, 1 - 1e-16))), np.inf, 0.0, 1.0)
        self.link, self.logistic, self.n_slots = link, trees.logistic, len(lattice.levels)
        nodes = np.column_stack([trees.column, trees.left, trees.right, trees.left]).astype(
            np.int32
        )
        numbers = np.where(trees.column < 0, trees.value, trees.threshold)
        _find_cuts(nodes, numbers, lattice.levels, lattice.offsets)
        self.forest = Forest(trees.roots, nodes, numbers, trees.missing)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return expit(self._sums(rows)) if self.logistic else self._sums(rows)

    def _sums(self, rows: np.ndarray) -> np.ndarray:
        out = np.zeros(len(rows))
        run_split(_score_rows, len(rows), self.forest, rows, out, grain=256)
        return out

    def margins(self, rows: np.ndarray) -> np.ndarray:
        return to_margins(self.link, self._sums(rows))

    def sweep(self, states: np.ndarray, starts: np.ndarray, spans: np.ndarray) -> Sweep:
        count = len(states)
        shapes = count, states.shape, (count, self.n_slots)
        out = Sweep(*(np.empty(shape, np.float32) for shape in shapes))
        run_split(_sweep, count, self.forest, self.link, states, starts, spans, out)
        return out


@kernel
def _find_cuts(
    nodes: np.ndarray, numbers: np.ndarray, levels: np.ndarray, offsets: np.ndarray
) -> None:
    for node in range(len(nodes)):
        if nodes[node, COLUMN] >= 0:
            j = nodes[node, COLUMN]
            cut = slots_below(levels, offsets[j], offsets[j + 1], numbers[node])
            nodes[node, CUT] = cut + (cut < offsets[j + 1] and levels[cut] == numbers[node])


@kernel
def _score_rows(begin: int, end: int, forest: Forest, rows: np.ndarray, out: np.ndarray) -> None:
    nodes, numbers, missing = forest.nodes, forest.numbers, forest.missing
    walkers = np.empty(LANES, np.int64)
    for root in forest.roots:
        for first in range(begin, end, LANES):
            lanes, walking = min(LANES, end - first), True
            for lane in range(lanes):
                walkers[lane] = root
            while walking:  # several rows at once, so that their waits for memory overlap
                walking = False
                for lane in range(lanes):
                    node = walkers[lane]
                    if nodes[node, COLUMN] >= 0:
                        value, walking = rows[first + lane, nodes[node, COLUMN]], True
                        child = nodes[node, LEFT + (value > numbers[node])]
                        walkers[lane] = missing[node] if value != value else child
            for lane in range(lanes):
                out[first + lane] += numbers[walkers[lane]]


@kernel
def _sweep(
    begin: int, end: int, forest: Forest, link: Link, states: np.ndarray, starts: np.ndarray,
    spans: np.ndarray, out: Sweep,
) -> None:  # fmt: skip
    """Walk each state's path; where other levels of a column turn off it, follow them too."""
    nodes, numbers, missing = forest.nodes, forest.numbers, forest.missing
    n_columns, n_slots = states.shape[1], out.levels.shape[1]
    turns = np.empty((n_slots + 2 * n_columns + 2, 4), np.int64)  # node, column, first, last slot
    along = np.empty((n_columns, 3), np.int64)  # slots still on the path, and whether home is
    steps = np.empty(n_slots + n_columns)  # how the total changes from one slot to the next
    home = np.empty(n_columns)
    low = stretch(link, link.low)
    for i in range(begin, end):
        state, start, span = states[i], starts[i], spans[i]
        total = 0.0
        for j in range(n_columns):
            along[j, 0], along[j, 1], along[j, 2] = span[j, 0], span[j, 1], state[j] != start[j]
            home[j] = 0
            for slot in range(span[j, 0] + j, span[j, 1] + j + 1):
                steps[slot] = 0
        for root in forest.roots:
            node, top = np.int64(root), 0
            while nodes[node, COLUMN] >= 0:
                j = nodes[node, COLUMN]
                if state[j] != state[j]:
                    node = missing[node]
                    continue
                right = np.int64(state[j] > numbers[node])
                other, cut = nodes[node, RIGHT - right], nodes[node, CUT]
                first = along[j, 0] if right else max(along[j, 0], cut)
                last = min(along[j, 1], cut) if right else along[j, 1]
                if first < last:
                    turns[top, 0], turns[top, 1], turns[top, 2], turns[top, 3] = (
                        other,
                        j,
                        first,
                        last,
                    )
                    along[j, 1 - right] = last if right else first
                    top += 1
                if along[j, 2] and (start[j] > numbers[node]) != right:
                    turns[top, 0], turns[top, 1], turns[top, 2], turns[top, 3] = other, j, -1, -1
                    along[j, 2] = 0
                    top += 1
                node = nodes[node, LEFT + right]
            own = numbers[node]
            total += own
            while top:
                top -= 1
                node, free, first, last = turns[top, 0], turns[top, 1], turns[top, 2], turns[top, 3]
                along[free, 0], along[free, 1] = span[free, 0], span[free, 1]
                along[free, 2] = state[free] != start[free]
                while nodes[node, COLUMN] >= 0:
                    j = nodes[node, COLUMN]
                    if j != free or first < 0:
                        value = start[j] if j == free else state[j]
                        node = (
                            missing[node]
                            if value != value
                            else nodes[node, LEFT + (value > numbers[node])]
                        )
                    elif nodes[node, CUT] <= first:
                        node = nodes[node, RIGHT]
                    else:
                        cut = nodes[node, CUT]
                        if cut < last:
                            turns[top, 0], turns[top, 1] = nodes[node, RIGHT], free
                            turns[top, 2], turns[top, 3] = cut, last
                            top, last = top + 1, cut
                        node = nodes[node, LEFT]
                if first < 0:
                    home[free] += numbers[node] - own
                else:
                    steps[first + free] += numbers[node] - own
                    steps[last + free] -= numbers[node] - own
        out.own[i] = score_margin(link, total, low)
        for j in range(n_columns):
            running, current = total, np.float64(out.own[i])
            out.home[i, j] = current
            if home[j]:
                out.home[i, j] = score_margin(link, total + home[j], low)
            for slot in range(span[j, 0], span[j, 1]):
                if steps[slot + j]:
                    running += steps[slot + j]
                    current = score_margin(link, running, low)
                out.levels[i, slot] = current
