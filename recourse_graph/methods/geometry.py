"""Distances and coordinates for the methods, in standard deviations."""

from __future__ import annotations

import numpy as np

from recourse_graph.search.problem import Problem
from recourse_graph.search.tasks import Tasks
from recourse_graph.table.schema import Schema


def euclidean(schema: Schema, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The L2 distance; a changed category adds 1 to its square."""
    return np.linalg.norm(schema.gaps(start, end), axis=-1)


def units(problem: Problem) -> np.ndarray:
    """How much of each column is one unit of length: a standard deviation, or one level."""
    return np.where(problem.schema.is_category, 1.0, problem.schema.spread)


def room(problem: Problem, tasks: Tasks) -> tuple[np.ndarray, np.ndarray]:
    """How many units each column may fall (at most 0) and rise (at least 0), for each task."""
    low, high = ((tasks.boxes[:, side] - tasks.starts) / units(problem) for side in (0, 1))
    return np.fmin(low, 0), np.fmax(high, 0)


def legal_spans(problem: Problem, tasks: Tasks) -> np.ndarray:
    """[tasks, columns, 2]: the lattice slots inside each box, from the first to past the last."""
    lattice = problem.space.lattice
    spans = np.empty((*tasks.starts.shape, 2), np.int64)
    for j, levels in enumerate(np.split(lattice.levels, lattice.offsets[1:-1])):
        first = levels.searchsorted(tasks.boxes[:, 0, j])
        last = np.maximum(first, levels.searchsorted(tasks.boxes[:, 1, j], side="right"))
        spans[:, j] = lattice.offsets[j] + np.column_stack([first, last])
    return spans
