"""The second pass: from proposed endpoints to few, small, ordered actions in dense data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recourse_graph.graph.density import lowered
from recourse_graph.graph.support import step_density
from recourse_graph.search.direct import blends, copies_a_seed, direct_ways
from recourse_graph.search.endpoints import cheapest_endpoints
from recourse_graph.search.problem import Problem, Proposal
from recourse_graph.search.routes import shortcut_route, waypoints
from recourse_graph.search.tasks import Tasks, subset


class Way(NamedTuple):
    """A plan before its last check."""

    states: np.ndarray
    route: list[int]
    sparse: bool = False
    tallies: np.ndarray | None = None  # the evidence for each action


class Refined(NamedTuple):
    ways: list[Way | None]  # one for each task
    closest: np.ndarray  # the best-scoring state that each task saw


def refine(
    problem: Problem, tasks: Tasks, proposals: Sequence[Sequence[Proposal]], sparse: bool = False
) -> Refined:
    """Each task's best way: column by column if the data allow, else along the route."""
    seeds = [[proposal.end for proposal in offered] for offered in proposals]
    states, ends, found, closest = direct_ways(problem, tasks, seeds)
    routes = [offered[0].route if offered else [] for offered in proposals]

    def follow(task: int, end: np.ndarray) -> np.ndarray:
        points = waypoints(problem, tasks, task, routes[task], end, blend=True)
        return shortcut_route(problem, points, tasks.floors[task], tasks.stays[task])

    for task in np.flatnonzero(found & [not len(way) for way in states]).tolist():
        if not copies_a_seed(problem, tasks.starts[task], ends[task], seeds[task]):
            states[task] = follow(task, ends[task])
    # The cheapest end may lie apart from the route's: look for one that the route does reach.
    stuck = [
        t for t, offered in enumerate(proposals) if found[t] and not len(states[t]) and offered
    ]

    def near_route(i: int, end: np.ndarray) -> bool:
        task = stuck[i]
        floor, stay = tasks.floors[task], tasks.stays[task]
        reached = step_density(problem.cloud, seeds[task][0], end, stay, floor, floor) >= floor
        return reached and not copies_a_seed(problem, tasks.starts[task], end, seeds[task])

    if stuck:
        starts = [[*seeds[t], *blends(problem, tasks, t, seeds[t][0])] for t in stuck]
        again = cheapest_endpoints(problem, subset(tasks, stuck), starts, near_route)
        for task, end, reached in zip(stuck, again.ends, again.found, strict=True):
            states[task] = follow(task, end) if reached else states[task]
    ways = [
        Way(s, route, sparse) if len(s) else None for s, route in zip(states, routes, strict=True)
    ]
    return Refined(ways, closest)


def confined(tasks: Tasks, ends: np.ndarray, nominal: np.ndarray) -> Tasks:
    """The tasks, each allowed only to drop and shrink the changes that lead to its end."""
    moved = np.abs(ends - tasks.starts) > 0
    near = np.where(nominal, ends, tasks.starts)
    low = np.maximum(tasks.boxes[:, 0], np.minimum(near, ends))
    high = np.minimum(tasks.boxes[:, 1], np.maximum(near, ends))
    boxes = np.stack([np.where(moved, low, np.inf), np.where(moved, high, -np.inf)], axis=1)
    return tasks._replace(boxes=boxes)


def relaxed(problem: Problem, tasks: Tasks) -> Tasks:
    """The tasks with the lowest density floor that is ever allowed."""
    last = problem.network.density.last_floor
    return tasks._replace(floors=np.minimum(last, lowered(tasks.floors, 0.5)))
