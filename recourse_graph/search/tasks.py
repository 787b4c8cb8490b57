"""What one search is asked to do, and how it prices and vets a state."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recourse_graph.graph.cloud import Cloud, log_density
from recourse_graph.graph.support import place
from recourse_graph.jit import kernel


class Tasks(NamedTuple):
    """One search each. A person may have several, with other boxes and tolls."""

    starts: np.ndarray  # [tasks, columns]
    boxes: np.ndarray  # [tasks, 2, columns]
    tolls: np.ndarray  # [tasks, columns]
    barred: np.ndarray  # [tasks, any, columns]: levels of unordered categories not to use
    floors: np.ndarray  # the least log density allowed
    stays: np.ndarray  # the person's own stay, or -1


def subset(tasks: Tasks, chosen: np.ndarray | list[int]) -> Tasks:
    return Tasks(*(array[chosen] for array in tasks))


@kernel
def cost_of(unit: np.ndarray, toll: np.ndarray, start: np.ndarray, row: np.ndarray) -> float:
    total = 0.0
    for j in range(len(row)):
        gap = abs(row[j] - start[j])
        if gap > 0:
            total += toll[j] + gap * unit[j]
    return total


@kernel
def is_dense(cloud: Cloud, row: np.ndarray, stay: int, floor: float) -> bool:
    point = np.empty(len(row), np.float32)
    for j in range(len(row)):
        point[j] = place(cloud, j, row[j])
    return log_density(cloud, point, stay, floor, len(cloud.blocks), len(row) < 0) >= floor
