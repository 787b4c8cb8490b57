"""Dijkstra's shortest paths over a CSR graph."""

from __future__ import annotations

import numpy as np

from recourse_graph.jit import kernel


@kernel
def shortest_paths(
    indptr: np.ndarray, heads: np.ndarray, weights: np.ndarray, sources: np.ndarray,
    source_costs: np.ndarray, stays: np.ndarray, own_stay: int, wanted: np.ndarray,
    enough: int, at_least: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """Nodes in order of cost, until `enough` wanted ones and `at_least` in all are reached.

    Also returns their costs and, for each, its predecessor's place in that order (-1 at a source).
    Nodes of `own_stay` are avoided, an infinite weight is no edge, and ties go to the lower node.
    """
    size = len(indptr) - 1
    cost = np.full(size, np.inf)
    came_from, place, heap = (
        np.empty(size, np.int32),
        np.empty(size, np.int32),
        np.empty(size, np.int32),
    )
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
            return nodes[:count].copy(), costs[:count].copy(), parents[:count].copy()
        node = heap[0]
        nodes[count], costs[count], parents[count] = node, cost[node], came_from[node]
        count, enough, waiting = count + 1, enough - wanted[node], waiting - 1
        offered, prices = (
            heads[indptr[node] : indptr[node + 1]],
            weights[indptr[node] : indptr[node + 1]],
        )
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


def path_to(nodes: np.ndarray, parents: np.ndarray, place: int) -> list[int]:
    """The nodes from a source to the one at `place` in the order of `shortest_paths`."""
    path = []
    while place >= 0:
        path.append(int(nodes[place]))
        place = parents[place]
    return path[::-1]
