"""The first pass: shortest paths from each person to nodes that the model accepts for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recourse_graph.graph.cloud import NO_STAY
from recourse_graph.graph.density import embed, nearest
from recourse_graph.jit import map_split
from recourse_graph.search.paths import path_to, shortest_paths
from recourse_graph.search.problem import Problem, Proposal
from recourse_graph.search.tasks import Tasks


class Breadth(NamedTuple):
    """Which nodes are projected and scored."""

    nearest: int  # this many, whatever their own score
    promising: int  # and this many that meet the goal as they are


QUICK = Breadth(0, 12)
THOROUGH = Breadth(1024, 512)
UNREACHABLE = 1e9
MOST_TERRAINS = 4


class Walk(NamedTuple):
    nodes: np.ndarray  # in order of cost
    costs: np.ndarray
    parents: np.ndarray

    def route(self, place: int) -> list[int]:
        return path_to(self.nodes, self.parents, place)


class Terrain(NamedTuple):
    """Edge weights, and optionally each node's cost to the nearest wanted node (as in A*)."""

    weights: np.ndarray  # with `remaining`, less the fall in it along each edge
    remaining: np.ndarray | None = None


def toward_goal(problem: Problem, weights: np.ndarray) -> Terrain:
    """The same shortest paths to the promising nodes, found without fanning out."""
    network, edges = problem.network, problem.network.edges
    key = id(weights), problem.goal
    if (terrain := network.cache.get(key)) is None:
        goals = np.flatnonzero(problem.promising).astype(np.int32)
        graph = edges.indptr, edges.heads, weights[edges.reverse]
        everywhere = network.stays, NO_STAY, problem.promising, 0, len(network.rows)
        nodes, costs, _ = shortest_paths(*graph, goals, np.zeros(len(goals)), *everywhere)
        remaining = np.full(len(network.rows), UNREACHABLE)
        remaining[nodes] = costs
        reduced = np.maximum(weights + remaining[edges.heads] - remaining[edges.tails], 0)
        if len(network.cache) >= MOST_TERRAINS:
            network.cache.clear()
        terrain = network.cache[key] = Terrain(reduced, remaining)
    return terrain


def walk_out(
    problem: Problem,
    tasks: Tasks,
    terrain: Terrain,
    wanted: Sequence[np.ndarray],
    enough: Sequence[int],
    at_least: int = 0,
) -> list[Walk]:
    """Enter the graph at each person's nearest nodes; walk until enough wanted ones are reached."""
    network, edges = problem.network, problem.network.edges
    points = embed(problem.cloud, tasks.starts)
    entries, gaps = nearest(problem.cloud, points, network.n_neighbors, tasks.stays)
    prices = gaps * network.entry_price
    if terrain.remaining is not None:
        prices += terrain.remaining[entries]
    graph = edges.indptr, edges.heads, terrain.weights

    def walk(i: int) -> Walk:
        avoid = network.stays, tasks.stays[i]
        return Walk(
            *shortest_paths(*graph, entries[i], prices[i], *avoid, wanted[i], enough[i], at_least)
        )

    return map_split(walk, len(points))


def nearest_accepted(
    problem: Problem, tasks: Tasks, weights: np.ndarray, keep: int, breadth: Breadth
) -> list[list[Proposal]]:
    """For each person, the nearest accepted node, then the cheapest others, `keep` in all.

    Where too few are accepted, the best-scoring nodes stand in.
    """
    network, count = problem.network, len(tasks.starts)
    terrain = Terrain(weights) if breadth.nearest else toward_goal(problem, weights)
    wanted, enough = [problem.promising] * count, [breadth.promising] * count
    walks = walk_out(problem, tasks, terrain, wanted, enough, breadth.nearest)
    places = []
    for walk in walks:
        tried = problem.promising[walk.nodes]
        tried[: breadth.nearest] |= network.dense[walk.nodes[: breadth.nearest]]
        places.append(np.flatnonzero(tried))
    sizes = [len(chosen) for chosen in places]
    owners = np.repeat(np.arange(count), sizes)
    nodes = np.concatenate([w.nodes[chosen] for w, chosen in zip(walks, places, strict=True)])
    ends = problem.project(tasks, owners, network.values[nodes])
    margins = problem.oracle.margins(ends)
    accepted = margins >= 0
    rank = np.where(accepted, problem.space.cost(tasks.starts[owners], ends), -margins)
    rank[np.flatnonzero(accepted)[np.unique(owners[accepted], return_index=True)[1]]] = -1
    order = np.lexsort((rank, ~accepted, owners)).tolist()
    place = np.concatenate(places).tolist()
    proposals, first = [], 0
    for walk, size in zip(walks, sizes, strict=True):
        chosen = order[first : first + min(size, keep)]
        proposals.append([Proposal(ends[i], walk.route(place[i]), accepted[i]) for i in chosen])
        first += size
    return proposals


def routes_to(
    problem: Problem, tasks: Tasks, goals: Sequence[Sequence[int]]
) -> list[list[list[int]]]:
    """For each person, the shortest route to each of their goal nodes; empty if there is none."""
    wanted = np.zeros((len(goals), len(problem.network.rows)), bool)
    for marks, nodes in zip(wanted, goals, strict=True):
        marks[list(nodes)] = True
    walks = walk_out(
        problem,
        tasks,
        Terrain(problem.network.weights()),
        list(wanted),
        wanted.sum(axis=1).tolist(),
    )
    return [
        [walk.route(int(np.append(np.flatnonzero(walk.nodes == node), -1)[0])) for node in nodes]
        for walk, nodes in zip(walks, goals, strict=True)
    ]
