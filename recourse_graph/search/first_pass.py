"""The first pass: shortest paths from each patient to nodes that the model accepts for them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recourse_graph.graph.density import NO_STAY, nearest
from recourse_graph.graph.embedding import embed
from recourse_graph.jit import kernel, map_split
from recourse_graph.search.context import Context
from recourse_graph.search.limits import Searches, costs
from recourse_graph.search.projection import project

UNREACHABLE = 1e9
Weighting = tuple[str, float | None]  # the arguments of `Edges.weights`
BY_DENSITY: Weighting = ("density", None)


class Proposal(NamedTuple):
    """What a method hands to the second pass."""

    end: np.ndarray  # already projected onto the patient
    route: list[int]  # the nodes that lead there
    accepted: bool  # if not, it is only the best place to search on from


class Paths(NamedTuple):
    nodes: np.ndarray  # in order of cost
    costs: np.ndarray
    parents: np.ndarray  # the place of each one's predecessor in that order; -1 at a source

    def route(self, place: int) -> list[int]:
        route = []
        while place >= 0:
            route.append(int(self.nodes[place]))
            place = self.parents[place]
        return route[::-1]


def nearest_accepted(
    context: Context,
    searches: Searches,
    weighting: Weighting,
    keep: int,
    n_goals: int,
    n_others: int,
    n_intact: int = 0,
) -> list[list[Proposal]]:
    """For each patient, the nearest accepted node, then the cheapest others, `keep` in all.

    The nearest `n_goals` goal nodes are projected and scored, and the nearest `n_others` nodes of
    any score. Where too few are accepted, the best-scoring ones stand in. The last `n_intact` are
    instead those that the limits bent least, which are likeliest to lie in dense data still.
    """
    graph, count = context.graph, len(searches.starts)
    weights, remaining = (
        (edge_weights(context, weighting), None) if n_others else _toward_goal(context, weighting)
    )
    wanted, enough = [context.goal_nodes] * count, [n_goals] * count
    found = _walk_out(context, searches, weights, remaining, wanted, enough, n_others)
    places = []
    for paths in found:
        tried = context.goal_nodes[paths.nodes]
        tried[:n_others] |= graph.dense[paths.nodes[:n_others]]
        places.append(np.flatnonzero(tried))
    sizes = [len(chosen) for chosen in places]
    owners = np.repeat(np.arange(count), sizes)
    nodes = np.concatenate([p.nodes[chosen] for p, chosen in zip(found, places, strict=True)])
    ends = project(searches, owners, graph.values[nodes])
    margins = context.margins(searches, owners, ends)
    accepted = margins >= 0
    rank = np.where(accepted, costs(searches, owners, ends), -margins)
    rank[np.flatnonzero(accepted)[np.unique(owners[accepted], return_index=True)[1]]] = -1
    order = np.lexsort((rank, ~accepted, owners)).tolist()
    place = np.concatenate(places).tolist()
    if n_intact:
        bent = context.schema.gaps(graph.values[nodes], ends)
        bent *= (searches.way_limits[:, 0] <= searches.way_limits[:, 1])[owners]
        by_bend = np.lexsort((np.square(bent).sum(axis=1), ~accepted, owners)).tolist()
    proposals, first = [], 0
    for paths, size in zip(found, sizes, strict=True):
        chosen = order[first : first + min(size, keep - n_intact)]
        if n_intact:
            chosen += [i for i in by_bend[first : first + size] if i not in chosen][:n_intact]
        proposals.append([Proposal(ends[i], paths.route(place[i]), accepted[i]) for i in chosen])
        first += size
    return proposals


def routes_to(
    context: Context, searches: Searches, goals: Sequence[Sequence[int]]
) -> list[list[list[int]]]:
    """For each patient, the shortest route to each of these nodes; empty if there is none."""
    wanted = np.zeros((len(goals), len(context.graph.rows)), bool)
    for marks, nodes in zip(wanted, goals, strict=True):
        marks[list(nodes)] = True
    weights = edge_weights(context, BY_DENSITY)
    found = _walk_out(
        context, searches, weights, None, list(wanted), wanted.sum(axis=1).tolist(), 0
    )
    return [
        [paths.route(int(np.append(np.flatnonzero(paths.nodes == node), -1)[0])) for node in nodes]
        for paths, nodes in zip(found, goals, strict=True)
    ]


def nearest_nodes(
    context: Context, rows: np.ndarray, k: int, stays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    support = context.graph.support
    return nearest(support.points, embed(support.embedding, rows), k, stays)


def edge_weights(context: Context, weighting: Weighting) -> np.ndarray:
    return context.cache.get(weighting, lambda: context.graph.edges.weights(*weighting))


def _toward_goal(context: Context, weighting: Weighting) -> tuple[np.ndarray, np.ndarray]:
    """A*: each node's cost to the nearest goal node, and the weights less the fall in that cost."""

    def reduce() -> tuple[np.ndarray, np.ndarray]:
        graph, edges, weights = context.graph, context.graph.edges, edge_weights(context, weighting)
        goals = np.flatnonzero(context.goal_nodes).astype(np.int32)
        backwards = edges.offsets, edges.heads, weights[edges.reverse]
        everywhere = graph.stays, NO_STAY, context.goal_nodes, 0, len(graph.rows)
        paths = shortest_paths(*backwards, goals, np.zeros(len(goals)), *everywhere)
        remaining = np.full(len(graph.rows), UNREACHABLE)
        remaining[paths.nodes] = paths.costs
        return np.maximum(weights + remaining[edges.heads] - remaining[edges.tails], 0), remaining

    return context.cache.get((weighting, context.goal), reduce)


def _walk_out(
    context: Context, searches: Searches, weights: np.ndarray, remaining: np.ndarray | None,
    wanted: Sequence[np.ndarray], enough: Sequence[int], at_least: int,
) -> list[Paths]:  # fmt: skip
    """Enter the graph at each patient's nearest nodes; walk until enough wanted ones are met."""
    graph, edges = context.graph, context.graph.edges

    def entry_price() -> float:
        """The weight per length of a patient's first hop: dear, as no data vouch for it."""
        factors = edge_weights(context, BY_DENSITY) / np.maximum(edges.lengths, 1e-9)
        return float(np.quantile(factors, 0.9)) if len(factors) else 1.0

    entries, gaps = nearest_nodes(context, searches.starts, context.n_neighbors, searches.stays)
    prices = gaps * context.cache.get("entry price", entry_price)
    prices += 0 if remaining is None else remaining[entries]

    def walk(i: int) -> Paths:
        stop = wanted[i], enough[i], at_least
        sources = entries[i], prices[i], graph.stays, searches.stays[i]
        return shortest_paths(edges.offsets, edges.heads, weights, *sources, *stop)

    return map_split(walk, len(entries))


@kernel
def shortest_paths(
    offsets: np.ndarray, heads: np.ndarray, weights: np.ndarray, sources: np.ndarray,
    source_costs: np.ndarray, stays: np.ndarray, own_stay: int, wanted: np.ndarray,
    enough: int, at_least: int,
) -> Paths:  # fmt: skip
    """Dijkstra's search of a CSR graph, until `enough` wanted nodes and `at_least` in all are met.

    Nodes of `own_stay` are avoided, an infinite weight is no edge, and ties go to the lower node.
    """
    size = len(offsets) - 1
    cost = np.full(size, np.inf)
    came_from, place = np.empty(size, np.int32), np.empty(size, np.int32)
    heap = np.empty(size, np.int32)
    nodes, costs, parents = np.empty(size, np.int32), np.empty(size), np.empty(size, np.int32)
    waiting, count = 0, 0
    offered, prices, base = sources, source_costs, 0.0
    while True:
        for i in range(len(offered)):
            node, price = offered[i], base + prices[i]
            if node < 0 or not price < cost[node] or (own_stay >= 0 and stays[node] == own_stay):
                continue
            hole = place[node] if cost[node] < np.inf else waiting
            waiting += cost[node] == np.inf
            cost[node], came_from[node] = price, count - 1
            while hole > 0:
                above = heap[(hole - 1) // 2]
                if cost[above] < price or (cost[above] == price and above < node):
                    break
                heap[hole], place[above] = above, hole
                hole = (hole - 1) // 2
            heap[hole], place[node] = node, hole
        if waiting == 0 or (enough <= 0 and count >= at_least):
            return Paths(nodes[:count].copy(), costs[:count].copy(), parents[:count].copy())
        node = heap[0]
        nodes[count], costs[count], parents[count] = node, cost[node], came_from[node]
        count, enough, waiting = count + 1, enough - wanted[node], waiting - 1
        offered = heads[offsets[node] : offsets[node + 1]]
        prices = weights[offsets[node] : offsets[node + 1]]
        base, last, hole = cost[node], heap[waiting], 0
        while 2 * hole + 1 < waiting:
            child = 2 * hole + 1
            if child + 1 < waiting:
                left, right = heap[child], heap[child + 1]
                child += cost[right] < cost[left] or (cost[right] == cost[left] and right < left)
            below = heap[child]
            if cost[last] < cost[below] or (cost[last] == cost[below] and last < below):
                break
            heap[hole], place[below] = below, hole
            hole = child
        heap[hole], place[last] = last, hole
