"""LocalFACE's graph between one person and their endpoints, and the best path through it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from recourse_graph.graph.density import embed, nearest
from recourse_graph.graph.support import step_density
from recourse_graph.methods.geometry import euclidean
from recourse_graph.search.frontier import Tasks
from recourse_graph.search.problem import Problem

if TYPE_CHECKING:
    import networkx as nx

PERSON = -1  # the vertex that is no node
MOST_HOPS = 40
LINKS = 4  # a new vertex is offered edges to this many of the nearest earlier ones
AMPLE_SHARE = 0.25  # a line denser than this share of real rows costs only its length


def grow_graph(
    problem: Problem, tasks: Tasks, task: int, trails: Sequence[list[int]], n_neighbors: int
) -> nx.Graph:
    """Exploit: the explored nodes and those on a direct walk to each trail's end, projected.

    An edge exists only where density holds all along it. Its weight is its length, times a factor
    that rises from 1 to 3 as its lowest density falls to the floor.
    """
    import networkx as nx

    start, floor, stay = tasks.starts[task], tasks.floors[task], tasks.stays[task]
    ample = max(float(np.quantile(problem.network.density.quantiles, AMPLE_SHARE)), floor + 1)
    graph, states = nx.Graph(), {PERSON: start}
    graph.add_node(PERSON)

    def link(earlier: int, node: int) -> None:
        pair = states[earlier], states[node]
        if (lowest := step_density(problem.cloud, *pair, stay, floor, ample)) >= floor:
            factor = 1 + 2 * (ample - lowest) / (ample - floor)
            graph.add_edge(earlier, node, weight=factor * float(euclidean(problem.schema, *pair)))

    offered: set[tuple[int, int]] = set()
    direct = [_walk_towards(problem, start, trail[-1], stay, n_neighbors) for trail in trails]
    for walk in [*trails, *direct]:
        rows = problem.project(tasks, np.full(len(walk), task), problem.network.values[walk])
        for previous, node, state in zip([PERSON, *walk], walk, rows, strict=False):
            earlier = [vertex for vertex in states if vertex != node]
            gaps = euclidean(problem.schema, state, np.array([states[v] for v in earlier]))
            states[node] = state
            graph.add_node(node)
            for other in [previous, *(earlier[i] for i in np.argsort(gaps, kind="stable")[:LINKS])]:
                if (other, node) not in offered:
                    offered |= {(other, node), (node, other)}
                    link(other, node)
    return graph


def _walk_towards(
    problem: Problem, start: np.ndarray, goal: int, stay: int, n_neighbors: int
) -> list[int]:
    """Nodes up to the goal, each the dense neighbour that gains most on it for the hop's length."""
    network, here, walk = problem.network, start, []
    for _ in range(MOST_HOPS):
        point = embed(problem.cloud, here[None])
        nodes = nearest(problem.cloud, point, n_neighbors + 1, np.array([stay]))[0][0]
        nodes = nodes[(nodes >= 0) & network.dense[nodes]]
        rows = np.vstack([here, network.values[nodes]])
        left = euclidean(problem.schema, rows, network.values[goal])
        progress = (left[0] - left[1:]) / (euclidean(problem.schema, here, rows[1:]) + 1e-9)
        if goal in nodes or not (progress > 0).any():
            break
        walk.append(int(nodes[progress.argmax()]))
        here = network.values[walk[-1]]
    return [*walk, goal]


def best_route(graph: nx.Graph, trail: list[int]) -> list[int]:
    """Enhance: the lightest path to the trail's end, or the trail itself if there is none."""
    import networkx as nx

    try:
        return nx.dijkstra_path(graph, PERSON, trail[-1], weight="weight")[1:]
    except nx.NetworkXNoPath:
        return trail
