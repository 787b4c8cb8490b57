"""The edges of the kNN graph, joined into one piece."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from recourse_graph.graph.cloud import Cloud
from recourse_graph.graph.density import filled, nearest

# Rows squared times columns at which exact search takes as long as pynndescent's first compile.
EXACT_WORK = 3e12


def find_neighbors(
    cloud: Cloud, points: np.ndarray, stays: np.ndarray, k: int, how: str, seed: int
) -> np.ndarray:
    """Each node's k nearest nodes of other stays; -1 where there are fewer."""
    small = len(points) ** 2 * points.shape[1] <= EXACT_WORK
    if how == "exact" or (how == "auto" and small) or len(points) <= 4 * k:
        return nearest(filled(cloud, points, stays), points, k, stays)[0]
    from pynndescent import NNDescent

    flat = [points[:, cloud.cap > 1]]
    flat += [(c[:, None] == np.unique(c)) / np.sqrt(2) for c in points[:, cloud.cap == 1].T]
    # One thread, since a seed repeats only at the same number.
    index = NNDescent(
        np.hstack(flat, dtype=np.float32), n_neighbors=3 * k, random_state=seed, n_jobs=1
    )
    found = index.neighbor_graph[0]
    unwanted = (found < 0) | (stays[found] == stays[:, None])
    order = np.argsort(unwanted, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(np.where(unwanted, -1, found), order, axis=1)


def connect(cloud: Cloud, points: np.ndarray, neighbors: np.ndarray) -> csr_array:
    """Symmetric links to the neighbours, with each piece bridged to its nearest other piece."""
    size = len(points)
    tails, heads = np.repeat(np.arange(size), neighbors.shape[1]), neighbors.ravel()
    tails, heads = tails[heads >= 0], heads[heads >= 0]
    while True:
        links = csr_array((np.ones(len(tails), np.float32), (tails, heads)), shape=(size, size))
        n_pieces, piece = connected_components(links, directed=False)
        if n_pieces == 1:
            return (links + links.T).tocsr().sorted_indices()
        stranded = np.flatnonzero(piece != np.bincount(piece).argmax())
        found, gaps = nearest(filled(cloud, points, piece), points[stranded], 1, piece[stranded])
        by_gap = np.argsort(gaps[:, 0], kind="stable")
        closest = by_gap[np.unique(piece[stranded][by_gap], return_index=True)[1]]
        tails, heads = np.append(tails, stranded[closest]), np.append(heads, found[closest, 0])
