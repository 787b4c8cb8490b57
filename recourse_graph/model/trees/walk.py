"""Margins straight from a tree ensemble: one walk gives every one-column change of a state."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from recourse_graph.derived.followers import Drivers, Followers
from recourse_graph.derived.program import DEEPEST, follow_column
from recourse_graph.jit import kernel, run_split
from recourse_graph.model.sweep import (
    MarginScale,
    Sweep,
    Trials,
    empty_sweep,
    score_margin,
    stretch,
    to_margins,
)
from recourse_graph.model.trees.translate import Trees
from recourse_graph.table.grid import Grid, first_above
from recourse_graph.table.schema import differs

COLUMN, LEFT, RIGHT, CUT = range(4)  # the fields of a node
LANES = 16


class Forest(NamedTuple):
    """The trees, laid out for walking. One copy serves every goal and every set of rules."""

    roots: np.ndarray
    nodes: np.ndarray  # [column or -1, left, right, the first position in `grid` that goes right]
    numbers: np.ndarray  # threshold or leaf value
    missing: np.ndarray
    grid: Grid
    logistic: bool


def lay_out_trees(trees: Trees, grid: Grid) -> Forest:
    nodes = np.column_stack([trees.column, trees.left, trees.right, trees.left])
    numbers = np.where(trees.column < 0, trees.value, trees.threshold)
    _find_cuts(nodes, numbers, grid)
    return Forest(trees.roots, nodes, numbers, trees.missing, grid, trees.logistic)


def forest_scores(forest: Forest, rows: np.ndarray) -> np.ndarray:
    return expit(_sums(forest, rows)) if forest.logistic else _sums(forest, rows)


def _sums(forest: Forest, rows: np.ndarray) -> np.ndarray:
    out = np.zeros(len(rows))
    run_split(_add_leaves, len(rows), forest, rows, out, grain=256)
    return out


class TreeWalker:
    """Answers the search from the trees themselves."""

    calls_model = False

    def __init__(self, forest: Forest, followers: Followers, scale: MarginScale) -> None:
        if forest.logistic:  # the sum of leaves is the log odds already
            low = float(logit(np.clip(scale.low, 1e-300, 1 - 1e-16)))
            scale = MarginScale(low, np.inf, 0.0, 1.0)
        self.forest, self.followers, self.scale = forest, followers, scale
        self.drivers = followers.drivers()

    def margins(self, rows: np.ndarray) -> np.ndarray:
        return to_margins(self.scale, _sums(self.forest, rows))

    def sweep(self, trials: Trials) -> Sweep:
        out, count = empty_sweep(trials), len(trials.states)
        if not len(drivers := self.drivers.columns):
            run_split(_sweep, count, self.forest, self.scale, trials, out)
            return out
        # A column that others follow moves several of the trees' inputs, so it is swept apart.
        states = self.followers(trials.starts, slice(None), trials.states)
        starts, spans = (
            np.where(self.followers.schema.is_computed, states, trials.starts),
            trials.spans.copy(),
        )
        starts[:, drivers], spans[:, drivers] = states[:, drivers], 0
        run_split(
            _sweep,
            count,
            self.forest,
            self.scale,
            trials._replace(states=states, starts=starts, spans=spans),
            out,
        )
        run_split(
            _sweep_drivers,
            count,
            self.forest,
            self.scale,
            self.drivers,
            trials._replace(states=states),
            out,
        )
        return out


@kernel
def _find_cuts(nodes: np.ndarray, numbers: np.ndarray, grid: Grid) -> None:
    for node in range(len(nodes)):
        j = nodes[node, COLUMN]
        if j >= 0:
            # One spare position follows each column, for a cut above all its values.
            nodes[node, CUT] = j + first_above(
                grid.values, grid.offsets[j], grid.offsets[j + 1], numbers[node]
            )


@kernel
def _add_leaves(begin: int, end: int, forest: Forest, rows: np.ndarray, out: np.ndarray) -> None:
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
                        walkers[lane] = missing[node] if np.isnan(value) else child
            for lane in range(lanes):
                out[first + lane] += numbers[walkers[lane]]


@kernel
def _sweep(
    begin: int, end: int, forest: Forest, scale: MarginScale, trials: Trials, out: Sweep
) -> None:
    n_columns, low = trials.states.shape[1], stretch(scale, scale.low)
    cuts = np.empty((len(forest.grid.values) + n_columns, 2), np.int32)
    gains, undone = np.empty(trials.grids.shape[1] + n_columns), np.empty(n_columns)
    for i in range(begin, end):
        grid, span = trials.grids[trials.grid_of[i]], trials.spans[i]
        if i == begin or trials.grid_of[i] != trials.grid_of[i - 1]:
            _map_cuts(forest.grid, grid, trials.offsets[trials.grid_of[i]], cuts)
        total = _walk(forest, trials.states[i], trials.starts[i], span, grid, cuts, gains, undone)
        out.own[i] = score_margin(scale, total, low)
        for j in range(n_columns):
            running, current = total, np.float64(out.own[i])
            out.undone[i, j] = score_margin(scale, total + undone[j], low) if undone[j] else current
            for position in range(span[j, 0], span[j, 1]):
                if gains[position + j]:
                    running += gains[position + j]
                    current = score_margin(scale, running, low)
                out.changed[i, position] = current


@kernel
def _map_cuts(known: Grid, grid: np.ndarray, offsets: np.ndarray, cuts: np.ndarray) -> None:
    """For each cut in the trees' own grid, the first and last place for it in a rule set's grid.

    They differ only where the rules have added values between two of the known ones.
    """
    for j in range(len(offsets) - 1):
        position, last = offsets[j], offsets[j + 1]
        for cut in range(known.offsets[j], known.offsets[j + 1] + 1):
            above = known.values[cut] if cut < known.offsets[j + 1] else np.inf
            cuts[cut + j, 0] = position
            while position < last and grid[position] < above:
                position += 1
            cuts[cut + j, 1] = position
            position += position < last and grid[position] == above


@kernel
def _walk(
    forest: Forest, state: np.ndarray, start: np.ndarray, span: np.ndarray, grid: np.ndarray,
    cuts: np.ndarray, gains: np.ndarray, undone: np.ndarray,
) -> float:  # fmt: skip
    """Sum the state's leaves. Where other values of a column turn off its path, follow them too.

    `gains` gets how the sum changes from one value to the next, and `undone` how it changes with
    a column back at its start.
    """
    nodes, numbers, missing = forest.nodes, forest.numbers, forest.missing
    turns = np.empty((len(grid) + 2 * len(state) + 2, 4), np.int64)  # node, column, first, last
    along = np.empty((len(state), 3), np.int64)  # values still on the path; whether the start is
    total = 0.0

    def cut_at(node: np.int64) -> int:
        cut, last = cuts[nodes[node, CUT], 0], cuts[nodes[node, CUT], 1]
        while cut < last and grid[cut] <= numbers[node]:
            cut += 1
        return cut

    def turn_off(top: int, node: int, j: int, first: int, last: int) -> int:
        turns[top, 0], turns[top, 1], turns[top, 2], turns[top, 3] = node, j, first, last
        return top + 1

    for j in range(len(state)):
        along[j, 0], along[j, 1], along[j, 2] = span[j, 0], span[j, 1], state[j] != start[j]
        undone[j] = 0
        for position in range(span[j, 0] + j, span[j, 1] + j + 1):
            gains[position] = 0
    for root in forest.roots:
        node, top = np.int64(root), 0
        while nodes[node, COLUMN] >= 0:
            j = nodes[node, COLUMN]
            if np.isnan(state[j]):
                node = missing[node]
                continue
            right = np.int64(state[j] > numbers[node])
            other, cut = nodes[node, RIGHT - right], cut_at(node)
            first = along[j, 0] if right else max(along[j, 0], cut)
            last = min(along[j, 1], cut) if right else along[j, 1]
            if first < last:
                top = turn_off(top, other, j, first, last)
                along[j, 1 - right] = last if right else first
            if along[j, 2] and (start[j] > numbers[node]) != right:
                top, along[j, 2] = turn_off(top, other, j, -1, -1), 0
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
                    child = nodes[node, LEFT + (value > numbers[node])]
                    node = missing[node] if np.isnan(value) else child
                else:
                    cut = cut_at(node)
                    if first < cut < last:
                        top, last = turn_off(top, nodes[node, RIGHT], free, cut, last), cut
                    node = nodes[node, LEFT + (cut <= first)]
            if first < 0:
                undone[free] += numbers[node] - own
            else:
                gains[first + free] += numbers[node] - own
                gains[last + free] -= numbers[node] - own
    return total


@kernel
def _sweep_drivers(
    begin: int, end: int, forest: Forest, scale: MarginScale, drivers: Drivers, trials: Trials,
    out: Sweep,
) -> None:  # fmt: skip
    """Sweep each column that others follow. Its last value tried is the patient's own."""
    n_columns, low = trials.states.shape[1], stretch(scale, scale.low)
    most_values, most_inputs = trials.grids.shape[1] + 2, len(drivers.headers) + 1
    inputs, slots = np.empty((most_inputs, most_values)), np.full(n_columns, -1)
    gains, stretches = np.empty(most_values), np.empty((2 * most_values, 3), np.int64)
    row, stack = np.empty(n_columns), np.empty(DEEPEST)
    for i in range(begin, end):
        state, start, grid = trials.states[i], trials.starts[i], trials.grids[trials.grid_of[i]]
        for d, j in enumerate(drivers.columns):
            first, size = trials.spans[i, j, 0], trials.spans[i, j, 1] - trials.spans[i, j, 0]
            count, headers = (
                size + differs(state[j], start[j]),
                drivers.headers[drivers.offsets[d] : drivers.offsets[d + 1]],
            )
            for column in range(n_columns):
                row[column], slots[column] = state[column], -1
            for place in range(count):
                inputs[0, place] = row[j] = grid[first + place] if place < size else start[j]
                slots[j] = 0
                for slot, header in enumerate(headers):
                    follow_column(drivers.program, header, start, row, stack)
                    column = int(drivers.program[header, 0])
                    inputs[slot + 1, place], slots[column] = row[column], slot + 1
            n_stretches = _steady_stretches(inputs, len(headers) + 1, count, stretches)
            _walk_stretches(forest, state, inputs, slots, stretches, n_stretches, gains)
            total, current = 0.0, 0.0
            for place in range(count):
                if gains[place] or not place:
                    total += gains[place]
                    current = score_margin(scale, total, low)
                if place < size:
                    out.changed[i, first + place] = current
                else:
                    out.undone[i, j] = current


@kernel
def _steady_stretches(inputs: np.ndarray, n_inputs: int, count: int, stretches: np.ndarray) -> int:
    """Write stretches of the values, [first, past the last], along which no input turns."""
    first, found = 0, 0
    while first < count:
        last = count
        for slot in range(n_inputs):
            way, place = 0.0, first + 1
            while place < last:
                was, now = inputs[slot, place - 1], inputs[slot, place]
                if (now - was) * way < 0 or np.isnan(now) != np.isnan(was):
                    break
                way, place = now - was if abs(now - was) > 0 else way, place + 1
            last = place
        stretches[found, 0], stretches[found, 1], first, found = first, last, last, found + 1
    return found


@kernel
def _walk_stretches(
    forest: Forest, state: np.ndarray, inputs: np.ndarray, slots: np.ndarray,
    stretches: np.ndarray, n_stretches: int, gains: np.ndarray,
) -> None:  # fmt: skip
    """`gains` gets the sum of leaves at the first value, then its change from each to the next.

    The rows of `stretches` after the first `n_stretches` are room for parts still to be walked.
    """
    nodes, numbers, missing = forest.nodes, forest.numbers, forest.missing
    for place in range(stretches[n_stretches - 1, 1] + 1 if n_stretches else 0):
        gains[place] = 0
    for root in forest.roots:
        for own in range(n_stretches):
            first, last, node, top = (
                stretches[own, 0],
                stretches[own, 1],
                np.int64(root),
                n_stretches,
            )
            while True:
                while nodes[node, COLUMN] >= 0:
                    slot, threshold = slots[nodes[node, COLUMN]], numbers[node]
                    value = state[nodes[node, COLUMN]] if slot < 0 else inputs[slot, first]
                    right = np.int64(value > threshold)
                    if slot >= 0 and (inputs[slot, last - 1] > threshold) != right:
                        same, other = first, last - 1
                        while other - same > 1:
                            middle = (same + other) // 2
                            if (inputs[slot, middle] > threshold) == right:
                                same = middle
                            else:
                                other = middle
                        stretches[top, 0], stretches[top, 1] = other, last
                        stretches[top, 2], top, last = nodes[node, RIGHT - right], top + 1, other
                    node = missing[node] if np.isnan(value) else nodes[node, LEFT + right]
                gains[first] += numbers[node]
                gains[last] -= numbers[node]
                if top == n_stretches:
                    break
                top -= 1
                first, last, node = stretches[top, 0], stretches[top, 1], stretches[top, 2]
