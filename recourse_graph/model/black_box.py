"""Margins from any model, by scoring a few values of each column and interpolating the rest."""

from collections.abc import Callable

import numpy as np

from recourse_graph.derived.followers import Followers
from recourse_graph.jit import kernel
from recourse_graph.model.scoring import BATCH_CELLS
from recourse_graph.model.sweep import (
    UNSCORED,
    MarginScale,
    Sweep,
    Trials,
    empty_sweep,
    margin,
    stretch,
    to_margins,
)
from recourse_graph.table.grid import first_at_least
from recourse_graph.table.schema import differs

OWN, UNDONE = -2, -1  # in place of a position in the grid
FAR_PROBES = 4  # on each side of a value, evenly spaced
NEAR_PROBES = 16  # positions; beside a changed value, probes double their distance up to this


class BlackBox:
    """Answers the search by calling the model, once for all the states of a round."""

    calls_model = True

    def __init__(
        self, score: Callable[[np.ndarray], np.ndarray], followers: Followers, scale: MarginScale
    ) -> None:
        self.score, self.followers, self.scale = score, followers, scale

    def margins(self, rows: np.ndarray) -> np.ndarray:
        return to_margins(self.scale, self.score(rows))

    def sweep(self, trials: Trials) -> Sweep:
        probes, values = _choose_probes(trials)
        scores, out = np.empty(len(probes)), empty_sweep(trials)
        size = max(1, BATCH_CELLS // trials.states.shape[1])
        for begin in range(0, len(probes), size):
            part = slice(begin, begin + size)
            rows = trials.states[probes[part, 0]]
            rows[np.arange(len(rows)), probes[part, 1]] = values[part]
            scores[part] = self.score(self.followers(trials.starts, probes[part, 0], rows))
        _interpolate(self.scale, trials, probes, scores, to_margins(self.scale, scores), out)
        return out


@kernel
def _choose_probes(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """Rows of [state, column, position], in order, and the value that each tries."""
    states, starts, spans = trials.states, trials.starts, trials.spans
    room = len(states)
    for i in range(len(states)):
        for j in range(states.shape[1]):
            width = spans[i, j, 1] - spans[i, j, 0]
            room += 1 + (width if trials.nominal[j] else min(width, 4 * FAR_PROBES + 16))
    probes, values = np.empty((room, 3), np.int64), np.empty(room)
    count = 0
    for i in range(len(states)):
        probes[count, 0], probes[count, 1], probes[count, 2] = i, 0, OWN
        values[count], grid = states[i, 0], trials.grids[trials.grid_of[i]]
        count += 1
        for j in range(states.shape[1]):
            first, last = spans[i, j, 0], spans[i, j, 1]
            changed = differs(states[i, j], starts[i, j])
            if changed:
                probes[count, 0], probes[count, 1], probes[count, 2] = i, j, UNDONE
                values[count] = starts[i, j]
                count += 1
            here = first_at_least(grid, first, last, states[i, j])
            for position in range(first, last):
                away = here - position if position < here else position - here
                side = here - first if position < here else last - 1 - here
                near = changed and away <= NEAR_PROBES and away & (away - 1) == 0
                far = away > 0 and away * FAR_PROBES // side > (away - 1) * FAR_PROBES // side
                if near or far or position == first or position == last - 1 or trials.nominal[j]:
                    probes[count, 0], probes[count, 1], probes[count, 2] = i, j, position
                    values[count] = grid[position]
                    count += 1
    return probes[:count], values[:count]


@kernel
def _interpolate(
    scale: MarginScale, trials: Trials, probes: np.ndarray, scores: np.ndarray,
    margins: np.ndarray, out: Sweep,
) -> None:  # fmt: skip
    states, low, own = trials.states, stretch(scale, scale.low), 0.0
    for p in range(len(probes)):
        i, j, position = probes[p, 0], probes[p, 1], probes[p, 2]
        grid = trials.grids[trials.grid_of[i]]
        if position == OWN:
            out.own[i], own = margins[p], scores[p]
            for column in range(states.shape[1]):
                out.undone[i, column] = margins[p]
        elif position == UNDONE:
            out.undone[i, j] = margins[p]
        else:
            out.changed[i, position] = margins[p]
            previous = probes[p - 1, 2] if probes[p - 1, 1] == j else UNDONE
            for between in range(previous + 1 if previous >= 0 else position, position):
                x0, y0, x1, y1 = grid[previous], scores[p - 1], grid[position], scores[p]
                if x0 < states[i, j] <= grid[between]:  # the state itself is a known point
                    x0, y0 = states[i, j], own
                elif grid[between] < states[i, j] < x1:
                    x1, y1 = states[i, j], own
                y0, y1 = stretch(scale, y0), stretch(scale, y1)
                guess = margin(scale, y0 + (y1 - y0) * (grid[between] - x0) / (x1 - x0), low)
                out.changed[i, between] = UNSCORED if np.isnan(guess) else guess
