"""Snapping: an endpoint moves to the nearest graph node that, projected, the model accepts."""

from __future__ import annotations

import numpy as np

from recourse_graph.graph.density import embed, filled, nearest
from recourse_graph.methods.geometry import euclidean
from recourse_graph.search.first_pass import routes_to
from recourse_graph.search.problem import Problem, Proposal
from recourse_graph.search.tasks import Tasks, subset

BREADTHS = (32, 512)  # nodes tried around an endpoint: at first, and if too few are accepted
MOST_CELLS = 4_000_000  # in one call of the model
NO_NODE = -1


def snap(problem: Problem, tasks: Tasks, ends: np.ndarray) -> list[list[Proposal]]:
    """Proposals for the endpoints [tasks, endpoints, columns], each with its shortest route.

    A person's endpoints get different nodes. One that gets none is proposed as it is.
    """
    count, n, n_columns = ends.shape
    nodes, snapped = np.full((count, n), NO_NODE), ends.copy()
    for breadth in BREADTHS:
        lacking = np.flatnonzero((nodes == NO_NODE).any(axis=1))
        size = max(1, MOST_CELLS // (2 * breadth * n * n_columns))
        for begin in range(0, len(lacking), size):
            part = lacking[begin : begin + size]
            nodes[part], snapped[part] = _land(problem, subset(tasks, part), ends[part], breadth)
    accepted = nodes != NO_NODE
    if not accepted.all():
        accepted[nodes == NO_NODE] = problem.oracle.margins(ends[nodes == NO_NODE]) >= 0
    routes = routes_to(problem, tasks, [own[own != NO_NODE].tolist() for own in nodes])
    proposals = []
    for task, ways in enumerate(map(iter, routes)):
        offered = [
            Proposal(end, [] if node == NO_NODE else next(ways), bool(met))
            for end, node, met in zip(snapped[task], nodes[task], accepted[task], strict=True)
        ]
        costs = problem.space.cost(tasks.starts[task], snapped[task])
        proposals.append([offered[i] for i in np.lexsort((costs, ~accepted[task]))])
    return proposals


def _land(
    problem: Problem, tasks: Tasks, ends: np.ndarray, breadth: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each endpoint's node and that node's projection; NO_NODE and itself where none will do."""
    count, n, n_columns = ends.shape
    owners = np.repeat(np.arange(count), n)
    tried = _candidates(problem, ends.reshape(-1, n_columns), tasks.stays[owners], breadth)
    rows = problem.network.values[tried.ravel()]
    states = problem.project(tasks, np.repeat(owners, tried.shape[1]), rows)
    tried = tried.reshape(count, n, -1)
    usable = (problem.oracle.margins(states).reshape(tried.shape) >= 0) & (tried != NO_NODE)
    states = states.reshape(*tried.shape, n_columns)
    nodes, snapped = np.full((count, n), NO_NODE), ends.copy()
    for task, i in np.ndindex(count, n):
        free = np.flatnonzero(usable[task, i])
        gaps = euclidean(problem.schema, ends[task, i], states[task, i, free])
        taken = snapped[task, nodes[task] != NO_NODE]
        for place in free[np.lexsort((gaps, ~problem.network.dense[tried[task, i, free]]))]:
            if (np.abs(taken - states[task, i, place]) > 0).any(axis=1).all():
                nodes[task, i], snapped[task, i] = tried[task, i, place], states[task, i, place]
                break
    return nodes, snapped


def _candidates(problem: Problem, ends: np.ndarray, stays: np.ndarray, breadth: int) -> np.ndarray:
    """The nodes nearest each endpoint, then the nearest of those that meet the goal as they are."""
    network, cloud = problem.network, problem.cloud
    points, promising = embed(cloud, ends), np.flatnonzero(problem.promising)
    around = nearest(cloud, points, breadth, stays)[0]
    if not len(promising):
        return around
    among = filled(cloud, embed(cloud, network.values[promising]), network.stays[promising])
    places = nearest(among, points, breadth, stays)[0]
    return np.hstack([around, np.where(places >= 0, promising[places], NO_NODE)])
