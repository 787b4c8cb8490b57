"""The edges of the kNN graph: finding them, measuring them, and FACE's three ways to weigh them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from recourse_graph.graph.density import ENDLESS, NO_STAY, Points, lay_out, log_density, nearest
from recourse_graph.graph.embedding import Embedding
from recourse_graph.jit import finite_kernel, optional_caches, run_split
from recourse_graph.tuning import TIME_WEIGHT

# Rows squared times columns at which exact search takes as long as pynndescent's first compile.
EXACT_WORK = 3e12
SAMPLE_BLOCKS = 8  # stand for all distant rows in an edge's density


class Edges(NamedTuple):
    """Directed edges in CSR form; each has its reverse."""

    offsets: np.ndarray
    heads: np.ndarray
    lengths: np.ndarray
    log_density: np.ndarray  # at the midpoint
    alignment: np.ndarray  # with the way patients move there, from -1 to 1; empty without times

    @property
    def tails(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @property
    def reverse(self) -> np.ndarray:
        """The position of each edge's reverse."""
        return np.argsort(self.heads, kind="stable")

    def weights(self, kind: str, epsilon: float | None = None) -> np.ndarray:
        """Length, times a factor of at least 1 that falls with density, and one for time."""
        weights = self.lengths.astype(np.float64)
        if len(weights) and kind == "epsilon":
            weights[weights > (np.inf if epsilon is None else epsilon)] = np.inf
        elif len(weights):
            # To a kNN estimate, log density is minus the log of the distance to a neighbour.
            density = self.log_density if kind == "density" else -np.log(weights + 1e-9)
            lower, middle, upper = np.quantile(density, [0.25, 0.5, 0.75])
            weights *= 1 + np.logaddexp(0, (middle - density) / max(upper - lower, 0.5))
        return weights * np.exp(-TIME_WEIGHT * self.alignment) if len(self.alignment) else weights


def find_neighbors(
    embedding: Embedding, points: np.ndarray, stays: np.ndarray, k: int, how: str, seed: int
) -> np.ndarray:
    """Each node's k nearest nodes of other stays; -1 where there are fewer."""
    small = len(points) ** 2 * points.shape[1] <= EXACT_WORK
    if how == "exact" or (how == "auto" and small) or len(points) <= 4 * k:
        return nearest(lay_out(embedding, points, stays), points, k, stays)[0]
    is_category = embedding.is_category[embedding.columns]
    flat = [points[:, ~is_category]]
    flat += [(c[:, None] == np.unique(c)) / np.sqrt(2) for c in points[:, is_category].T]
    with optional_caches():
        from pynndescent import NNDescent

        # One thread, since a seed repeats only at the same number.
        found = NNDescent(
            np.hstack(flat, dtype=np.float32), n_neighbors=3 * k, random_state=seed, n_jobs=1
        ).neighbor_graph[0]
    unwanted = (found < 0) | (stays[found] == stays[:, None])
    order = np.argsort(unwanted, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(np.where(unwanted, -1, found), order, axis=1)


def connect(embedding: Embedding, points: np.ndarray, neighbors: np.ndarray) -> csr_array:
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
        found, gaps = nearest(
            lay_out(embedding, points, piece), points[stranded], 1, piece[stranded]
        )
        by_gap = np.argsort(gaps[:, 0], kind="stable")
        closest = by_gap[np.unique(piece[stranded][by_gap], return_index=True)[1]]
        tails, heads = np.append(tails, stranded[closest]), np.append(heads, found[closest, 0])


def measure_edges(
    nodes: Points, points: np.ndarray, links: csr_array, moves: np.ndarray | None
) -> Edges:
    """`moves` holds each node's next observed move, if times are known."""
    offsets, heads = links.indptr.astype(np.int64), links.indices.astype(np.int32)
    lengths, densities = np.zeros((2, len(heads)), np.float32)
    sample = nodes._replace(blocks=nodes.blocks[:SAMPLE_BLOCKS], stays=nodes.stays[:SAMPLE_BLOCKS])
    run_split(_measure, len(points), sample, points, offsets, heads, lengths, densities, grain=256)
    edges = Edges(offsets, heads, lengths, densities, np.empty(0, np.float32))
    reverse = edges.reverse
    measured = _is_measured.py_func(edges.tails, heads)
    lengths, densities = (np.where(measured, a, a[reverse]) for a in (lengths, densities))
    alignment = (
        edges.alignment if moves is None else _alignment(edges, links, points, moves, lengths)
    )
    return Edges(offsets, heads, lengths, densities, alignment)


@finite_kernel
def _is_measured(tail: int, head: int) -> bool:
    """True for one of an edge's two directions, spread evenly over the nodes."""
    return (tail < head) == ((tail + head) % 2 == 0)


@finite_kernel
def _measure(
    begin: int, end: int, sample: Points, points: np.ndarray, offsets: np.ndarray,
    heads: np.ndarray, lengths: np.ndarray, densities: np.ndarray,
) -> None:  # fmt: skip
    """Exact kernels for a node and its neighbours; a scaled sample stands for the other rows."""
    sampled = min(sample.stays.size, len(points))
    rate = 0.5 / sample.bandwidth**2
    middle = np.empty(points.shape[1], np.float32)
    for tail in range(begin, end):
        for edge in range(offsets[tail], offsets[tail + 1]):
            head = heads[edge]
            if not _is_measured(tail, head):
                continue
            square = 0.0
            for j in range(len(middle)):
                a, b = points[tail, j], points[head, j]
                middle[j] = a if sample.most[j] == 1 else (a + b) / 2
                square += min((a - b) ** 2, sample.most[j])
            lengths[edge] = np.sqrt(square)
            in_sample = log_density(sample, middle, np.int64(NO_STAY), ENDLESS, 0.0)
            shift = max(in_sample, -rate * square / 4)
            near, near_in_sample = 0.0, 0.0
            for other in range(offsets[tail] - 1, offsets[tail + 1]):
                row = heads[other] if other >= offsets[tail] else tail
                gap = np.float32(0)
                for j in range(len(middle)):
                    gap += min((points[row, j] - middle[j]) ** 2, sample.most[j])
                term = np.exp(min(max(-rate * gap - shift, -700.0), 50.0))
                near += term
                near_in_sample += term * (row < sampled)
            rest = max(np.exp(max(in_sample - shift, -700.0)) - near_in_sample, 0.0)
            densities[edge] = shift + np.log(near + rest * len(points) / sampled)


def _alignment(
    edges: Edges, links: csr_array, points: np.ndarray, moves: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Net observed movement along each edge, as a share of all movement around it."""
    drift = links @ (links @ moves)
    effort = links @ (links @ np.linalg.norm(moves, axis=1))
    tails, heads = edges.tails, edges.heads
    along = np.zeros(len(heads), np.float32)
    for position, flow in zip(points.T.copy(), drift.T.copy(), strict=True):
        along += (position[heads] - position[tails]) * (flow[heads] + flow[tails])
    return along / np.maximum(lengths * (effort[heads] + effort[tails]), np.float32(1e-9))
