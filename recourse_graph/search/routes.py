"""Plans that follow the first pass's route: as it is, or shortcut."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from recourse_graph.graph.density import embed, nearest
from recourse_graph.graph.support import step_density
from recourse_graph.rules.checks import first_broken
from recourse_graph.search.problem import Problem
from recourse_graph.search.tasks import Tasks

NO_FLOOR = -1e30
BLENDED = 6
SLIVER = 0.1  # standard deviations


def waypoints(
    problem: Problem,
    tasks: Tasks,
    task: int,
    route: list[int],
    end: np.ndarray,
    blend: bool = False,
) -> np.ndarray:
    """The person, the route's nodes projected onto them, and the end.

    With `blend`, a node gives way to the mean of its neighbourhood, which is nobody's record.
    """
    network = problem.network
    rows = network.values[route]
    if blend and route:
        around = nearest(
            problem.cloud, embed(problem.cloud, rows), BLENDED, tasks.stays[[task] * len(route)]
        )[0]
        values = np.where(around[..., None] >= 0, network.values[around], np.nan)
        means = np.nansum(values, axis=1) / np.maximum(np.isfinite(values).sum(axis=1), 1)
        rows = np.where(problem.schema.is_category | np.isnan(rows), rows, means)
    nodes = problem.project(tasks, np.full(len(route), task), rows)
    states = np.vstack([tasks.starts[task], nodes, end])
    # A one-way column never turns back, so it must not pass its last value either.
    up, down = problem.space.one_way
    states[:, up] = np.minimum(np.maximum.accumulate(states[:, up]), end[up])
    states[:, down] = np.maximum(np.minimum.accumulate(states[:, down]), end[down])
    return _without_repeats(states)


def _without_repeats(states: np.ndarray) -> np.ndarray:
    return states[np.append(True, (np.abs(np.diff(states, axis=0)) > 0).any(axis=1))]


def raw_route(problem: Problem, points: np.ndarray, floor: float, stay: int) -> np.ndarray:
    """Every waypoint in turn. A hop that breaks a rule is staged or, failing that, left out.

    A route that then misses its end, or that step limits make too long, is shortcut.
    """
    rules, lattice = problem.space.rules, problem.space.lattice
    states = [points[0]]
    for point in points[1:]:
        if first_broken(rules, lattice, states[-1], point, 0) < 0:
            states.append(point)
        else:
            states.extend(problem.way(states[-1], point, NO_FLOOR, stay)[1:])
    route = _without_repeats(np.array(states))
    too_long = problem.space.staged and len(route) > problem.max_steps + 1
    if not too_long and np.array_equal(route[-1], points[-1], equal_nan=True):
        return route
    shorter = shortcut_route(problem, points, floor, stay)
    return shorter if len(shorter) else problem.way(points[0], points[-1], NO_FLOOR, stay)


def shortcut_route(problem: Problem, points: np.ndarray, floor: float, stay: int) -> np.ndarray:
    """Few steps along the waypoints, in dense data throughout; empty if there is no such way."""
    corners = _corners(problem, points, floor, stay)
    if corners is None:
        return points[:0]
    # A column that ends where it began moves only if the data demand it.
    for j in np.flatnonzero((points[-1] == points[0]) & (points != points[0]).any(axis=0)):
        still = corners.copy()
        still[:, j] = points[0, j]
        if (fewer := _corners(problem, still, floor, stay)) is not None:
            corners = fewer
    states = corners[:1]
    for corner in _without_repeats(corners)[1:]:
        if not len(leg := problem.way(states[-1], corner, floor, stay)):
            return points[:0]
        states = np.vstack([states, leg[1:]])
    states = _merge_runs(problem, states, floor, stay)
    return states if 1 < len(states) <= problem.max_steps + 1 else points[:0]


def _corners(problem: Problem, points: np.ndarray, floor: float, stay: int) -> np.ndarray | None:
    """From each corner, go straight to the furthest waypoint that dense data reach."""
    kept = [0]
    while kept[-1] < len(points) - 1:
        for far in range(len(points) - 1, kept[-1], -1):
            if (
                step_density(problem.cloud, points[kept[-1]], points[far], stay, floor, floor)
                >= floor
            ):
                kept.append(far)
                break
        else:
            return None
    return points[kept]


def _merge_runs(problem: Problem, states: np.ndarray, floor: float, stay: int) -> np.ndarray:
    """Join consecutive steps on the same single column, and slivers to a neighbour, if allowed."""
    rules, lattice = problem.space.rules, problem.space.lattice
    kept = [states[0]]
    for state, following in pairwise(states[1:]):
        gaps = problem.schema.gaps(np.array([kept[-1], state]), np.array([state, following]))
        joins = np.count_nonzero(gaps.sum(axis=0)) == 1 or gaps.sum(axis=1).min() < SLIVER
        joins = joins and first_broken(rules, lattice, kept[-1], following, 0) < 0
        if (
            not joins
            or step_density(problem.cloud, kept[-1], following, stay, floor, floor) < floor
        ):
            kept.append(state)
    return _without_repeats(np.array([*kept, states[-1]]))
