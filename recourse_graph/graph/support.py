"""Whether a state, or the straight way between two, lies in dense data."""

from __future__ import annotations

import numpy as np

from recourse_graph.graph.cloud import Cloud, log_density
from recourse_graph.jit import kernel

REMOTEST = 1e4  # standard deviations; keeps float32 squares finite
MOST_CHECKS = 48  # along one step


@kernel
def place(cloud: Cloud, column: int, value: float) -> float:
    """A value's coordinate. A missing number sits at the median; a missing level is its own."""
    if value != value:
        return -1.0 if cloud.cap[column] == 1 else 0.0
    return max(-REMOTEST, min((value - cloud.centre[column]) / cloud.spread[column], REMOTEST))


@kernel
def embed_rows(cloud: Cloud, values: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        for j in range(values.shape[1]):
            out[i, j] = place(cloud, j, values[i, j])


@kernel
def point_between(
    cloud: Cloud, before: np.ndarray, after: np.ndarray, share: float, out: np.ndarray
) -> None:
    """Write the point `share` of the way along a step. Categories and leaps have no in-between.

    They all switch together, when a sliding column leaps: a pump is on once its dose is not 0.
    """
    switch, jumps = 0.5, cloud.jumps
    for jump in range(len(jumps)):
        j = int(jumps[jump, 0])
        a, b = place(cloud, j, before[j]), place(cloud, j, after[j])
        crossing = ((jumps[jump, 1] + jumps[jump, 2]) / 2 - a) / (b - a) if a != b else 0.5
        if abs(switch - 0.5) < abs(crossing - 0.5) < 0.5:
            switch = crossing
    for j in range(len(out)):
        a, b = place(cloud, j, before[j]), place(cloud, j, after[j])
        out[j] = (a if share < switch else b) if cloud.cap[j] == 1 else a + share * (b - a)
    for jump in range(len(jumps)):
        j, low, high = int(jumps[jump, 0]), jumps[jump, 1], jumps[jump, 2]
        a, b = place(cloud, j, before[j]), place(cloud, j, after[j])
        if abs(min(a, b) - low) + abs(max(a, b) - high) < 1e-6:
            out[j] = a if share < switch else b
        elif low < out[j] < high and a != b:
            out[j] = low if out[j] - low < high - out[j] else high


@kernel
def step_density(
    cloud: Cloud, before: np.ndarray, after: np.ndarray, stay: int, floor: float, enough: float
) -> float:
    """The lowest log density along a step, its start aside.

    Exact between `floor` and `enough`; outside them, only the side is right.
    """
    length = 0.0
    for j in range(len(before)):
        if cloud.cap[j] > 1 and abs(after[j] - before[j]) > 0:
            length += ((after[j] - before[j]) / cloud.spread[j]) ** 2
    checks = int(min(np.sqrt(length) / cloud.bandwidth + 1, MOST_CHECKS))
    point = np.empty(len(before), np.float32)
    lowest = enough
    for check in range(checks, 0, -1):
        point_between(cloud, before, after, check / checks, point)
        density = log_density(cloud, point, stay, lowest, len(cloud.blocks), checks < 0)
        lowest = min(lowest, density)
        if lowest < floor:
            break
    return lowest
