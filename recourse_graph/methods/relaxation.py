"""A continuous space in which any table can descend the gradient of any model."""

from __future__ import annotations

import numpy as np

from recourse_graph.methods.geometry import legal_spans, room, units
from recourse_graph.search.problem import Problem
from recourse_graph.search.tasks import Tasks

SMOOTHING = 0.25  # added to the run of every slope, so that a tree's jump is not infinitely steep
AMPLE_GAIN = 1.0  # margin beyond this draws no harder, so the nearest accepted region wins


class Relaxation:
    """Coordinates with the person at the origin.

    There is one for each column, in standard deviations or ordered levels. That of an unordered
    category stays 0: it has one more for each level, from 0 to 1, and takes the level with the
    highest if that is above a half.
    """

    def __init__(self, problem: Problem, tasks: Tasks) -> None:
        self.problem, self.tasks, lattice = problem, tasks, problem.space.lattice
        self.unit, self.spans = units(problem), legal_spans(problem, tasks)
        self.column = np.repeat(np.arange(len(self.unit)), np.diff(lattice.offsets))  # of a slot
        slots, spans = np.arange(len(self.column)), self.spans[:, self.column]
        self.legal = (spans[..., 0] <= slots) & (slots < spans[..., 1])
        self.level_slots = np.flatnonzero(lattice.nominal[self.column])
        others = self.legal & (lattice.levels != tasks.starts[:, self.column])
        low, high = (np.where(lattice.nominal, 0, side) for side in room(problem, tasks))
        self.low = np.pad(low, ((0, 0), (0, len(self.level_slots))))
        self.high = np.hstack([high, others[:, self.level_slots]])

    def states(self, owners: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The legal state that each point stands for."""
        n_columns, columns = len(self.unit), self.column[self.level_slots]
        rows = self.tasks.starts[owners] + points[:, :n_columns] * self.unit
        for j in np.unique(columns):
            weights = points[:, n_columns:][:, columns == j]
            levels = self.problem.space.lattice.levels[self.level_slots[columns == j]]
            rows[:, j] = np.where(weights.max(axis=1) > 0.5, levels[weights.argmax(1)], rows[:, j])
        return self.problem.project(self.tasks, owners, rows)

    def slopes(self, owners: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states' margins, and for each coordinate its steepest legal secant uphill.

        That is near the gradient of a smooth model, and it also sees across a tree's flat parts.
        """
        lattice, starts = self.problem.space.lattice, self.tasks.starts[owners]
        sweep = self.problem.oracle.sweep(states, starts, self.spans[owners])
        own = sweep.own[:, None]
        reached = np.where(self.legal[owners], sweep.levels, own)
        gains = np.minimum(reached, np.maximum(own, 0) + AMPLE_GAIN) - own
        here = np.nan_to_num(states / self.unit).astype(np.float32)
        runs = (lattice.levels / self.unit[self.column]).astype(np.float32) - here[:, self.column]
        secants = np.maximum(gains, 0) / (np.abs(runs) + np.float32(SMOOTHING))
        slopes = np.zeros((len(states), self.low.shape[1]))
        if len(used := np.flatnonzero(np.diff(lattice.offsets))):
            signed = secants * np.sign(runs)
            up = np.maximum.reduceat(signed, lattice.offsets[used], axis=1)
            down = np.minimum.reduceat(signed, lattice.offsets[used], axis=1)
            slopes[:, used] = np.where(up >= -down, up, down) * ~lattice.nominal[used]
        # The level in use has no gain of its own, so it gives way as fast as the best one gains.
        level_gains, columns = gains[:, self.level_slots], self.column[self.level_slots]
        held = states[:, columns] == lattice.levels[self.level_slots]
        for j in np.unique(columns):
            group = columns == j
            level_gains[:, group] -= held[:, group] * level_gains[:, group].max(1, keepdims=True)
        slopes[:, len(self.unit) :] = level_gains
        return sweep.own, slopes
