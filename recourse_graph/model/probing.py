"""Margins from any model, by scoring a few levels of each column and interpolating the rest."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.model.margins import HOPELESS, Link, Sweep, margin, stretch, to_margins
from recourse_graph.model.scoring import BATCH_CELLS
from recourse_graph.table.lattice import Lattice, slots_below

OWN, HOME = -2, -1  # in place of a slot
FAR_PROBES = 4  # on each side of a value, evenly spaced
NEAR_PROBES = 16  # slots; beside a changed value, probes double their distance up to this


class ModelOracle:
    """Answers the search by calling the model, once for all the states of a round."""

    exact = False

    def __init__(
        self, score: Callable[[np.ndarray], np.ndarray], lattice: Lattice, link: Link
    ) -> None:
        self.scores, self.lattice, self.link = score, lattice, link

    def margins(self, rows: np.ndarray) -> np.ndarray:
        return to_margins(self.link, self.scores(rows))

    def sweep(self, states: np.ndarray, starts: np.ndarray, spans: np.ndarray) -> Sweep:
        probes, values = _choose_probes(self.lattice, states, starts, spans)
        scores = np.empty(len(probes))
        size = max(1, BATCH_CELLS // states.shape[1])
        for begin in range(0, len(probes), size):
            part = slice(begin, begin + size)
            rows = states[probes[part, 0]]
            rows[np.arange(len(rows)), probes[part, 1]] = values[part]
            scores[part] = self.scores(rows)
        shapes = len(states), states.shape, (len(states), len(self.lattice.levels))
        out = Sweep(*(np.empty(shape, np.float32) for shape in shapes))
        margins = to_margins(self.link, scores)
        _interpolate(self.link, self.lattice.levels, states, probes, scores, margins, out)
        return out


@kernel
def _choose_probes(
    lattice: Lattice, states: np.ndarray, starts: np.ndarray, spans: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of [state, column, slot], in order, and the value that each tries."""
    room = len(states)
    for i in range(len(states)):
        for j in range(states.shape[1]):
            width = spans[i, j, 1] - spans[i, j, 0]
            room += 1 + (width if lattice.nominal[j] else min(width, 4 * FAR_PROBES + 16))
    probes, values = np.empty((room, 3), np.int64), np.empty(room)
    count = 0
    for i in range(len(states)):
        probes[count, 0], probes[count, 1], probes[count, 2] = i, 0, OWN
        values[count] = states[i, 0]
        count += 1
        for j in range(states.shape[1]):
            first, last = spans[i, j, 0], spans[i, j, 1]
            changed = abs(states[i, j] - starts[i, j]) > 0
            if changed:
                probes[count, 0], probes[count, 1], probes[count, 2] = i, j, HOME
                values[count] = starts[i, j]
                count += 1
            here = slots_below(lattice.levels, first, last, states[i, j])
            for slot in range(first, last):
                away = here - slot if slot < here else slot - here
                side = here - first if slot < here else last - 1 - here
                near = changed and away <= NEAR_PROBES and away & (away - 1) == 0
                far = away > 0 and away * FAR_PROBES // side > (away - 1) * FAR_PROBES // side
                if near or far or slot == first or slot == last - 1 or lattice.nominal[j]:
                    probes[count, 0], probes[count, 1], probes[count, 2] = i, j, slot
                    values[count] = lattice.levels[slot]
                    count += 1
    return probes[:count], values[:count]


@kernel
def _interpolate(
    link: Link, levels: np.ndarray, states: np.ndarray, probes: np.ndarray, scores: np.ndarray,
    margins: np.ndarray, out: Sweep,
) -> None:  # fmt: skip
    low, own = stretch(link, link.low), 0.0
    for p in range(len(probes)):
        i, j, slot = probes[p, 0], probes[p, 1], probes[p, 2]
        if slot == OWN:
            out.own[i], own = margins[p], scores[p]
            for column in range(states.shape[1]):
                out.home[i, column] = margins[p]
        elif slot == HOME:
            out.home[i, j] = margins[p]
        else:
            out.levels[i, slot] = margins[p]
            previous = probes[p - 1, 2] if probes[p - 1, 1] == j else HOME
            for between in range(previous + 1 if previous >= 0 else slot, slot):
                x0, y0, x1, y1 = levels[previous], scores[p - 1], levels[slot], scores[p]
                if x0 < states[i, j] <= levels[between]:  # the state itself is a known point
                    x0, y0 = states[i, j], own
                elif levels[between] < states[i, j] < x1:
                    x1, y1 = states[i, j], own
                y0, y1 = stretch(link, y0), stretch(link, y1)
                guess = margin(link, y0 + (y1 - y0) * (levels[between] - x0) / (x1 - x0), low)
                out.levels[i, between] = guess if guess == guess else HOPELESS
