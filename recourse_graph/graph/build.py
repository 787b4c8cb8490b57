"""The density graph: ties, then nodes, their density, and the edges between them."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from recourse_graph.graph.density import (
    NO_STAY,
    ROWS_IN_KERNEL,
    choose_bandwidth,
    density_at_rows,
    embed_filled,
    lay_out,
    nearest,
)
from recourse_graph.graph.edges import Edges, connect, find_neighbors, measure_edges
from recourse_graph.graph.embedding import Embedding, embed, find_leaps, make_embedding
from recourse_graph.graph.stays import Stays, next_moves
from recourse_graph.graph.support import Support, make_support, usual_floor
from recourse_graph.graph.ties import find_ties
from recourse_graph.table.schema import Schema
from recourse_graph.tuning import REPEATED_SHARE, UNRELATED_SHARE

if TYPE_CHECKING:
    import networkx as nx

SAMPLE_ROWS = 3000
PILOT_ROWS = 1024
BEST_SHARE = 0.02  # of a summary is kept for the rows nearest the goal
GRAPH_PHASES = 3


class GraphSettings(NamedTuple):
    n_neighbors: int
    neighbors: str
    max_nodes: int | None
    density_floor: float
    random_state: int


class DensityGraph(NamedTuple):
    rows: np.ndarray  # each node's position in the training table
    values: np.ndarray
    scores: np.ndarray
    stays: np.ndarray
    dense: np.ndarray  # whether the node is above the density floor
    weights: np.ndarray  # the training rows that it stands for
    edges: Edges
    support: Support
    quantiles: np.ndarray  # of real rows' log density, each row's own stay left out
    sample: np.ndarray  # an even sample of the distinct rows, which the nodes need not be
    sample_stays: np.ndarray


def build_graph(
    schema: Schema, values: np.ndarray, scores: np.ndarray, shortfall: np.ndarray,
    stays: Stays | None, settings: GraphSettings, phase_done: Callable[[], object],
) -> DensityGraph:  # fmt: skip
    """`shortfall` is how far each row's score is from the goal."""
    k, how, max_nodes, floor_share, seed = settings
    codes = np.full(len(values), NO_STAY) if stays is None else stays.codes
    rows, weights = _distinct_rows(schema.names, values, codes, seed)
    sample = rows[:SAMPLE_ROWS]
    ties = find_ties(schema, values[sample], scores[sample], codes[sample])
    measured = np.flatnonzero(~schema.is_computed)
    embedding = make_embedding(schema, measured, find_leaps(schema, values))
    if _are_blurred(embedding, values[rows[:max_nodes]], ties.related):
        embedding = embedding._replace(columns=np.flatnonzero(ties.related))
    if max_nodes and len(rows) > max_nodes:
        kept, chances = _summarise(embedding, values, shortfall, rows, max_nodes, seed)
        rows, weights = rows[kept], weights[kept] / chances
    phase_done()

    # Most of a row's nearest neighbours are its own stay. Leaving that out needs enough others.
    apart = stays is not None and np.bincount(codes[rows]).max() <= len(rows) / 3
    left_out = codes if apart else np.full(len(values), NO_STAY)
    points, sample_points = embed_filled(embedding, values[rows]), embed(embedding, values[sample])
    nodes = lay_out(embedding, points, codes[rows])
    nodes = nodes._replace(bandwidth=choose_bandwidth(nodes, sample_points, left_out[sample]))
    support = make_support(schema, embedding, nodes, ties.pairs, values[rows])
    densities = density_at_rows(nodes, sample_points, left_out[sample])
    quantiles = np.quantile(densities, np.linspace(0, 1, 1001))
    floor = usual_floor(quantiles, floor_share)
    dense = (
        density_at_rows(nodes, embed(embedding, values[rows]), left_out[rows], floor)
        >= floor - 1e-4
    )
    phase_done()

    owners = codes[rows] if apart else np.arange(len(rows))
    links = connect(embedding, points, find_neighbors(embedding, points, owners, k, how, seed))
    phase_done()
    moves = None
    if stays is not None and stays.times is not None:
        moves = next_moves(values, stays, rows, schema.spread, ~schema.is_category)
        moves = moves[:, embedding.columns]
    return DensityGraph(
        rows, values[rows], scores[rows], codes[rows], dense, weights,
        measure_edges(nodes, points, links, moves), support, quantiles,
        values[sample], codes[sample],
    )  # fmt: skip


def _distinct_rows(
    names: list[Hashable], values: np.ndarray, stays: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """One of each set of equal rows and its size, shuffled by a hash: their order plays no part."""
    hashes = np.zeros(len(values), np.uint64)
    for name, cells in zip(names, values.T, strict=True):
        salt = np.uint64(zlib.crc32(ascii(name).encode()) << 32 | seed)
        hashes += pd.util.hash_array(
            pd.util.hash_array(np.where(np.isnan(cells), np.inf, cells + 0.0)) ^ salt
        )
    order = np.lexsort((stays, hashes))
    firsts = np.flatnonzero(np.append(True, np.diff(hashes[order]) != 0))
    return order[firsts], np.diff(firsts, append=len(order)).astype(np.float64)


def _are_blurred(embedding: Embedding, distinct: np.ndarray, related: np.ndarray) -> bool:
    """Whether unrelated columns decide who is whose neighbour, so that distance should omit them.

    The related ones must then tell most rows apart, or there would be no distances among them.
    """
    if related[embedding.columns].all() or not related.any():
        return False

    def reach(columns: np.ndarray) -> float:
        among = embedding._replace(columns=columns)
        points = embed(among, distinct[:PILOT_ROWS])
        no_stays = np.full(len(points), NO_STAY)
        distances = nearest(lay_out(among, points, no_stays), points, ROWS_IN_KERNEL, no_stays)[1]
        return float(np.median(distances[:, -1]) ** 2)

    blurred = reach(np.flatnonzero(related)) < (1 - UNRELATED_SHARE) * reach(embedding.columns)
    return blurred and bool(pd.DataFrame(distinct[:, related]).duplicated().mean() < REPEATED_SHARE)


def _summarise(
    embedding: Embedding, values: np.ndarray, shortfall: np.ndarray, rows: np.ndarray, size: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The places of `size` of the shuffled `rows`, and the chance that each had of being kept.

    It favours rare regions and the rarer outcome, and has three equal parts: uniform, by squared
    distance from a random pilot set, and even between the rows that meet the goal and the others.
    """
    points, no_stays = embed(embedding, values)[rows], np.full(len(rows), NO_STAY)
    pilots = lay_out(embedding, points[:PILOT_ROWS], no_stays[:PILOT_ROWS])
    remoteness = nearest(pilots, points, 2, no_stays)[1][:, 1] ** 2
    # Capped, so that a few remote rows do not take the whole share.
    remoteness = np.minimum(remoteness, 100 * np.median(remoteness)) + 1e-12
    meets = (shortfall[rows] <= 0).astype(np.intp)
    chance = 1 / len(rows) + remoteness / remoteness.sum() + 0.5 / np.bincount(meets)[meets]
    keys = np.random.default_rng(seed).random(len(rows)) / chance
    keys[np.argpartition(shortfall[rows], best := int(BEST_SHARE * size) + 1)[:best]] = 0
    ranked = np.argpartition(keys, size)
    kept, bar = np.sort(ranked[:size]), keys[ranked[size]]
    return kept, np.where(keys[kept] > 0, np.minimum(bar * chance[kept], 1), 1)


def to_networkx(fitted: DensityGraph, weights: np.ndarray) -> nx.Graph:
    """Directed if times made an edge's two ways differ. Edges of infinite weight are left out."""
    import networkx as nx

    edges, rows = fitted.edges, fitted.rows
    graph = nx.DiGraph() if len(edges.alignment) else nx.Graph()
    for node in np.argsort(rows).tolist():
        graph.add_node(
            int(rows[node]), score=float(fitted.scores[node]), dense=bool(fitted.dense[node])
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
