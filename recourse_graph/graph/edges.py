"""Edge lengths, density at their midpoints, and FACE's three ways to weigh them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from recourse_graph.graph.cloud import BLOCK, NO_STAY, Cloud, log_density
from recourse_graph.jit import finite_kernel, run_split

SAMPLE_BLOCKS = 8
FLOW_STRENGTH = 2.0


@dataclass(frozen=True)
class Edges:
    """Directed edges in CSR form; each has its reverse."""

    indptr: np.ndarray
    heads: np.ndarray
    lengths: np.ndarray
    log_density: np.ndarray  # at the midpoint
    alignment: np.ndarray  # with the way patients move there, from -1 to 1; empty without times

    @property
    def tails(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))

    @property
    def reverse(self) -> np.ndarray:
        """The position of each edge's reverse."""
        return np.argsort(self.heads, kind="stable")

    def weights(self, kind: str, epsilon: float | None = None) -> np.ndarray:
        """Length times a factor that falls with density and is never below 1."""
        weights = self.lengths.astype(np.float64)
        if len(weights) and kind == "epsilon":
            weights[weights > (np.inf if epsilon is None else epsilon)] = np.inf
        elif len(weights):
            # To a kNN estimate, log density is minus the log of the distance to a neighbour.
            density = self.log_density if kind == "density" else -np.log(weights + 1e-9)
            lower, middle, upper = np.quantile(density, [0.25, 0.5, 0.75])
            weights *= 1 + np.logaddexp(0, (middle - density) / max(upper - lower, 0.5))
        return weights * np.exp(-FLOW_STRENGTH * self.alignment) if len(self.alignment) else weights


def measure_edges(
    cloud: Cloud, points: np.ndarray, links: csr_array, moves: np.ndarray | None
) -> Edges:
    """`moves` holds each node's next observed move, if times are known."""
    indptr, heads = links.indptr.astype(np.int64), links.indices.astype(np.int32)
    lengths, densities = np.zeros((2, len(heads)), np.float32)
    arguments = cloud, points, indptr, heads, SAMPLE_BLOCKS, lengths, densities
    run_split(_measure, len(points), *arguments, grain=256)
    edges = Edges(indptr, heads, lengths, densities, np.empty(0, np.float32))
    reverse = edges.reverse
    measured = _is_measured.py_func(edges.tails, heads)
    lengths, densities = (np.where(measured, a, a[reverse]) for a in (lengths, densities))
    alignment = (
        edges.alignment if moves is None else _alignment(edges, links, points, moves, lengths)
    )
    return Edges(indptr, heads, lengths, densities, alignment)


@finite_kernel
def _is_measured(tail: int, head: int) -> bool:
    """True for one of an edge's two directions, spread evenly over the nodes."""
    return (tail < head) == ((tail + head) % 2 == 0)


@finite_kernel
def _measure(
    begin: int, end: int, cloud: Cloud, points: np.ndarray, indptr: np.ndarray, heads: np.ndarray,
    sample_blocks: int, lengths: np.ndarray, densities: np.ndarray,
) -> None:  # fmt: skip
    """Exact kernels for a node and its neighbours; a scaled sample stands for the other rows."""
    n_blocks = min(sample_blocks, len(cloud.blocks))
    sampled = min(n_blocks * BLOCK, len(points))
    rate = 0.5 / cloud.bandwidth**2
    middle = np.empty(points.shape[1], np.float32)
    for tail in range(begin, end):
        for edge in range(indptr[tail], indptr[tail + 1]):
            head = heads[edge]
            if not _is_measured(tail, head):
                continue
            square = 0.0
            for j in range(len(middle)):
                a, b = points[tail, j], points[head, j]
                middle[j] = a if cloud.cap[j] == 1 else (a + b) / 2
                square += min((a - b) ** 2, cloud.cap[j])
            lengths[edge] = np.sqrt(square)
            sample = log_density(cloud, middle, np.int64(NO_STAY), 1e20, n_blocks, end < 0)
            shift = max(sample, -rate * square / 4)
            near, near_in_sample = 0.0, 0.0
            for other in range(indptr[tail] - 1, indptr[tail + 1]):
                row = heads[other] if other >= indptr[tail] else tail
                gap = np.float32(0)
                for j in range(len(middle)):
                    gap += min((points[row, j] - middle[j]) ** 2, cloud.cap[j])
                term = np.exp(min(max(-rate * gap - shift, -700.0), 50.0))
                near += term
                near_in_sample += term * (row < sampled)
            rest = max(np.exp(max(sample - shift, -700.0)) - near_in_sample, 0.0)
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
