"""The fitted graph: embedding -> nodes -> density -> kNN edges -> observed moves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.graph.cloud import ABSENT, NO_STAY
from recourse_graph.graph.density import Density, calibrate, density_at, embed, empty_cloud, filled
from recourse_graph.graph.edges import Edges, measure_edges
from recourse_graph.graph.neighbors import connect, find_neighbors
from recourse_graph.graph.nodes import distinct_rows, summarise
from recourse_graph.graph.stays import History, Stays, build_history, next_moves
from recourse_graph.table.schema import Schema

CALIBRATION_ROWS = 3000
ORDER_SAMPLE = 2048
GRAPH_STAGES = 3


class GraphSettings(NamedTuple):
    n_neighbors: int
    neighbors: str
    max_nodes: int | None
    seed: int


@dataclass(frozen=True)
class Network:
    rows: np.ndarray  # each node's position in the training table
    values: np.ndarray
    scores: np.ndarray
    dense: np.ndarray  # whether the node is above the density floor
    density: Density
    edges: Edges
    sample: np.ndarray  # [columns, rows]: an even sample for ordering, embedded, or ABSENT
    sample_stays: np.ndarray
    history: History
    n_neighbors: int

    @cached_property
    def stays(self) -> np.ndarray:
        return self.density.cloud.stays.ravel()[: len(self.rows)]

    @cached_property
    def entry_price(self) -> float:
        """The weight per length of a person's first hop: dear, as no data vouch for it."""
        factors = self.weights() / np.maximum(self.edges.lengths, 1e-9)
        return float(np.quantile(factors, 0.9)) if len(factors) else 1.0

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Room for what searches derive from the graph and a goal."""
        return {}

    @cached_property
    def _weights(self) -> dict[tuple[str, float | None], np.ndarray]:
        return {}

    def weights(self, kind: str = "density", epsilon: float | None = None) -> np.ndarray:
        if (kind, epsilon) not in self._weights:
            self._weights[kind, epsilon] = self.edges.weights(kind, epsilon)
        return self._weights[kind, epsilon]


def build_network(
    schema: Schema,
    values: np.ndarray,
    scores: np.ndarray,
    shortfall: np.ndarray,
    stays: Stays | None,
    settings: GraphSettings,
    stage_done: Callable[[], object],
) -> Network:
    rng = np.random.default_rng(settings.seed)
    cloud = empty_cloud(schema, values)
    distinct = distinct_rows(values, rng)
    rows = summarise(cloud, values, shortfall, distinct, settings.max_nodes or len(values), rng)
    stage_done()
    codes = np.full(len(values), NO_STAY) if stays is None else stays.codes
    # Leaving a stay out needs enough others to stand in for it.
    apart = stays is not None and np.bincount(codes[rows]).max() <= len(rows) / 3
    left_out = codes if apart else np.full(len(values), NO_STAY)

    points, typical = embed(cloud, values[rows]), distinct[:CALIBRATION_ROWS]
    typical_points = embed(cloud, values[typical])
    density = calibrate(filled(cloud, points, codes[rows]), typical_points, left_out[typical])
    cloud = density.cloud
    at_nodes = density_at(cloud, points, left_out[rows], enough=density.floor, skip_twin=True)
    stage_done()

    owners = codes[rows] if apart else np.arange(len(rows))
    k, how, _, seed = settings
    links = connect(cloud, points, find_neighbors(cloud, points, owners, k, how, seed))
    stage_done()
    moves = None
    if stays is not None and stays.times is not None:
        moves = next_moves(values, stays, rows, schema.spread, ~schema.is_category)
    sample = np.where(np.isnan(values[typical]), ABSENT, typical_points)[:ORDER_SAMPLE]
    return Network(
        rows=rows,
        values=values[rows],
        scores=scores[rows],
        dense=at_nodes >= density.floor - 1e-4,
        density=density,
        edges=measure_edges(cloud, points, links, moves),
        sample=sample.T.astype(np.float32, order="C"),
        sample_stays=codes[typical[:ORDER_SAMPLE]].astype(np.int64),
        history=build_history(values, stays, schema.spread, rng),
        n_neighbors=k,
    )
