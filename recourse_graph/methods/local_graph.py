"""LocalFACE's graph between one person and their endpoints, and the best path through it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from recourse_graph.graph.density import density_at, embed, nearest
from recourse_graph.graph.support import step_density
from recourse_graph.methods.geometry import euclidean
from recourse_graph.search.problem import Problem
from recourse_graph.search.tasks import Tasks

if TYPE_CHECKING:
    import networkx as nx

PERSON = -1  # the vertex that is no node
MOST_HOPS = 40
LINKS = 4  # a new vertex is offered edges to this many of the nearest earlier ones
BRANCH_REACH = 96  # neighbours from which a vertex's branches are chosen
MOST_BRANCHINGS = 300
AMPLE_SHARE = 0.25  # a line denser than this share of real rows costs only its length


class LocalGraph:
    """The person and some nodes, projected onto them.

    An edge exists only where density holds all along it. Its weight is its length, times a factor
    that rises from 1 to 3 as its lowest density falls to the floor.
    """

    def __init__(self, problem: Problem, tasks: Tasks, task: int) -> None:
        import networkx as nx

        self.problem, self.tasks, self.task = problem, tasks, task
        self.floor, self.stay = tasks.floors[task], tasks.stays[task]
        ample = float(np.quantile(problem.network.density.quantiles, AMPLE_SHARE))
        self.ample = max(ample, self.floor + 1)
        self.graph = nx.Graph()
        self.graph.add_node(PERSON)
        self.states = {PERSON: tasks.starts[task]}
        self.tested: set[frozenset[int]] = set()

    def project(self, nodes: Sequence[int]) -> np.ndarray:
        rows = self.problem.network.values[list(nodes)]
        return self.problem.project(self.tasks, np.full(len(rows), self.task), rows)

    def gaps(self, state: np.ndarray, vertices: Sequence[int]) -> np.ndarray:
        return euclidean(self.problem.schema, state, np.array([self.states[v] for v in vertices]))

    def add(self, node: int, state: np.ndarray, previous: int) -> None:
        """Add a vertex, and offer it edges to the one before it and to the nearest others."""
        others = [vertex for vertex in self.states if vertex != node]
        closest = np.argsort(self.gaps(state, others), kind="stable")[:LINKS]
        self.states[node] = state
        self.graph.add_node(node)
        for other in [previous, *(others[i] for i in closest)]:
            self.link(other, node)

    def link(self, vertex: int, node: int) -> None:
        if (key := frozenset((vertex, node))) in self.tested:
            return
        self.tested.add(key)
        problem, pair = self.problem, (self.states[vertex], self.states[node])
        lowest = step_density(problem.cloud, *pair, self.stay, self.floor, self.ample)
        if lowest >= self.floor:
            factor = 1 + 2 * (self.ample - lowest) / max(self.ample - self.floor, 1e-9)
            length = float(euclidean(problem.schema, *pair))
            self.graph.add_edge(vertex, node, weight=factor * length)


def grow_graph(
    problem: Problem, tasks: Tasks, task: int, trails: Sequence[list[int]], n_neighbors: int
) -> nx.Graph:
    """Exploit: join the explored nodes, a direct walk to each trail's end and, if need be, more."""
    local, ends = LocalGraph(problem, tasks, task), [trail[-1] for trail in trails]
    direct = [_walk_towards(problem, tasks.starts[task], e, local.stay, n_neighbors) for e in ends]
    for walk in [*trails, *direct]:
        for previous, node, state in zip([PERSON, *walk], walk, local.project(walk), strict=False):
            local.add(node, state, previous)
    points = embed(problem.cloud, np.array([local.states[end] for end in ends]))
    support = density_at(problem.cloud, points, np.full(len(ends), local.stay), enough=local.floor)
    if dense := [end for end, own in zip(ends, support, strict=True) if own >= local.floor]:
        _go_round(local, dense)
    return local.graph


def _go_round(local: LocalGraph, ends: list[int]) -> None:
    """While no end can be reached, branch out from the reachable vertex nearest the first."""
    import networkx as nx

    cloud, goal = local.problem.cloud, local.states[ends[0]]
    branched: set[int] = set()
    for _ in range(MOST_BRANCHINGS):
        reached = sorted(nx.node_connected_component(local.graph, PERSON))
        fresh = [vertex for vertex in reached if vertex not in branched]
        if not fresh or not set(ends).isdisjoint(reached):
            return
        vertex = fresh[local.gaps(goal, fresh).argmin()]
        branched.add(vertex)
        local.link(vertex, ends[0])
        point = embed(cloud, local.states[vertex][None])
        nodes = nearest(cloud, point, BRANCH_REACH, np.array([local.stay]))[0][0]
        nodes = nodes[nodes >= 0].tolist()
        states = local.project(nodes)
        # Branches go to the nodes furthest from the vertices nearby, so that few cover much ground.
        near = np.argsort(local.gaps(local.states[vertex], reached), kind="stable")[:BRANCH_REACH]
        known = np.array([local.states[reached[i]] for i in near])
        novelty = euclidean(local.problem.schema, states[:, None], known).min(axis=1)
        for _ in range(min(LINKS, len(nodes))):
            if novelty[i := novelty.argmax()] < 2 * cloud.bandwidth:
                break
            local.add(nodes[i], states[i], vertex)
            novelty = np.minimum(novelty, euclidean(local.problem.schema, states[i], states))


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
