"""The graph for networkx."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from recourse_graph.graph.network import Network

if TYPE_CHECKING:
    import networkx as nx


def to_networkx(network: Network, weights: np.ndarray) -> nx.Graph:
    """Directed if times made an edge's two ways differ. Edges of infinite weight are left out."""
    import networkx as nx

    edges, rows = network.edges, network.rows
    graph = nx.DiGraph() if len(edges.alignment) else nx.Graph()
    for node in np.argsort(rows).tolist():
        graph.add_node(
            int(rows[node]), score=float(network.scores[node]), dense=bool(network.dense[node])
        )
    kept = np.isfinite(weights) & (graph.is_directed() | (edges.tails < edges.heads))
    columns = rows[edges.tails], rows[edges.heads], weights, edges.lengths, edges.log_density
    graph.add_edges_from(
        (tail, head, {"weight": weight, "length": length, "log_density": density})
        for tail, head, weight, length, density in zip(
            *(c[kept].tolist() for c in columns), strict=True
        )
    )
    return graph
