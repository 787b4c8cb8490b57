"""Methods that generate endpoints away from the graph, and snapping those onto it.

Snapping moves an endpoint to the nearest node that, projected, the model accepts.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from recourse_graph.graph.density import lay_out, nearest
from recourse_graph.graph.embedding import embed
from recourse_graph.methods.base import Method, euclidean
from recourse_graph.model.scoring import BATCH_CELLS
from recourse_graph.search.context import Context
from recourse_graph.search.first_pass import Proposal, nearest_nodes, routes_to
from recourse_graph.search.limits import Searches, costs, fill_spans, search_at, subset
from recourse_graph.search.projection import project
from recourse_graph.table.decoding import decode
from recourse_graph.table.schema import differs

BREADTHS = (32, 512)  # nodes tried around an endpoint: at first, and if too few are accepted
NO_NODE = -1


@dataclass(frozen=True, eq=False)
class Generated:
    """Endpoints before snapping and the second pass. They obey the rules but may be unrealistic.

    Every attribute has one entry for each endpoint. Frames are in the user's own columns.

    Attributes
    ----------
    endpoints : a frame.
    scores : the model's score at each.
    accepted : whether it meets the target. A search that fails ends at the best state it saw.
    paths : a frame of the search's states, from the patient to the endpoint. It is not a plan.
    radii : Growing Spheres' layers, by outer radius in standard deviations; empty for DiCE.
    enemies : a one-row frame of Growing Spheres' enemy before feature selection, or None.
    """

    endpoints: Any
    scores: np.ndarray
    accepted: np.ndarray
    paths: list[Any] = field(repr=False)
    radii: list[tuple[float, ...]] = field(repr=False)
    enemies: list[Any] = field(repr=False)


class Trace(NamedTuple):
    """The search for one endpoint."""

    path: np.ndarray  # legal states, from the patient to the endpoint
    radii: tuple[float, ...] = ()  # of the layers sampled
    enemy: np.ndarray | None = None  # the endpoint before feature selection


@dataclass(frozen=True)
class Generator(Method):
    fewest_endpoints: ClassVar[int] = 1  # however few plans are asked for

    @abstractmethod
    def generate(self, context: Context, searches: Searches, n: int) -> list[list[Trace]]:
        """`n` attempts for each search. One that fails ends at the best state that it saw."""

    def propose(
        self, context: Context, searches: Searches, n_plans: int, refine: bool
    ) -> list[list[Proposal]]:
        traces = self.generate(context, searches, max(n_plans, self.fewest_endpoints))
        return snap(context, searches, np.array([[t.path[-1] for t in own] for own in traces]))


def generate(context: Context, method: Method, search: Searches, n: int) -> Generated:
    """`search` holds one patient."""
    if not isinstance(method, Generator):
        raise ValueError(
            f"method: generate takes 'dice' or 'growing_spheres', got {method.name!r}, whose "
            "endpoints are nodes already; use plan(refine=False)."
        )
    if context.goal.met(context.scorer.require(search.starts))[0]:
        raise ValueError(f"The patient already has {context.goal}.")
    traces, schema = method.generate(context, search, n)[0], context.schema
    followed = partial(context.followers, search.starts, 0)
    ends = followed(np.array([trace.path[-1] for trace in traces]))
    scores = context.scorer(ends)
    return Generated(
        endpoints=decode(schema, ends),
        scores=scores,
        accepted=context.goal.met(scores),
        paths=[decode(schema, followed(trace.path)) for trace in traces],
        radii=[trace.radii for trace in traces],
        enemies=[
            None if t.enemy is None else decode(schema, followed(t.enemy[None])) for t in traces
        ],
    )


def units(context: Context) -> np.ndarray:
    """How much of each column is one unit of length: a standard deviation, or one level."""
    return np.where(context.schema.is_category, 1.0, context.schema.spread)


def room(context: Context, searches: Searches) -> tuple[np.ndarray, np.ndarray]:
    """How many units each column may fall (at most 0) and rise (at least 0), for each search."""
    low, high = ((searches.limits[:, side] - searches.starts) / units(context) for side in (0, 1))
    return np.fmin(low, 0), np.fmax(high, 0)


def legal_spans(searches: Searches) -> np.ndarray:
    """[searches, columns, 2]: the positions in each one's grid that are within its limits."""
    spans = np.empty((*searches.starts.shape, 2), np.int64)
    for i, own in enumerate(spans):
        fill_spans(search_at(searches, i), np.inf, own)
    return spans


def snap(context: Context, searches: Searches, ends: np.ndarray) -> list[list[Proposal]]:
    """Proposals for the endpoints [searches, endpoints, columns], each with its shortest route.

    A patient's endpoints get different nodes. One that gets none is proposed as it is.
    """
    count, n, n_columns = ends.shape
    nodes, snapped = np.full((count, n), NO_NODE), ends.copy()
    for breadth in BREADTHS:
        lacking = np.flatnonzero((nodes == NO_NODE).any(axis=1))
        size = max(1, BATCH_CELLS // (2 * breadth * n * n_columns))
        for begin in range(0, len(lacking), size):
            part = lacking[begin : begin + size]
            nodes[part], snapped[part] = _land(context, subset(searches, part), ends[part], breadth)
    accepted = nodes != NO_NODE
    if not accepted.all():
        loose = np.nonzero(~accepted)
        accepted[loose] = context.margins(searches, loose[0], ends[loose]) >= 0
    routes = routes_to(context, searches, [own[own != NO_NODE].tolist() for own in nodes])
    proposals = []
    for owner, ways in enumerate(map(iter, routes)):
        offered = [
            Proposal(end, [] if node == NO_NODE else next(ways), bool(met))
            for end, node, met in zip(snapped[owner], nodes[owner], accepted[owner], strict=True)
        ]
        prices = costs(searches, np.full(n, owner), snapped[owner])
        proposals.append([offered[i] for i in np.lexsort((prices, ~accepted[owner]))])
    return proposals


def _land(
    context: Context, searches: Searches, ends: np.ndarray, breadth: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each endpoint's node and that node's projection; NO_NODE and itself where none will do."""
    count, n, n_columns = ends.shape
    owners = np.repeat(np.arange(count), n)
    tried = _candidates(context, ends.reshape(-1, n_columns), searches.stays[owners], breadth)
    rows = context.graph.values[tried.ravel()]
    owners = np.repeat(owners, tried.shape[1])
    states = project(searches, owners, rows)
    tried = tried.reshape(count, n, -1)
    usable = (context.margins(searches, owners, states).reshape(tried.shape) >= 0) & (
        tried != NO_NODE
    )
    states = states.reshape(*tried.shape, n_columns)
    nodes, snapped = np.full((count, n), NO_NODE), ends.copy()
    for owner, i in np.ndindex(count, n):
        free = np.flatnonzero(usable[owner, i])
        gaps = euclidean(context.schema, ends[owner, i], states[owner, i, free])
        taken = snapped[owner, nodes[owner] != NO_NODE]
        for place in free[np.lexsort((gaps, ~context.graph.dense[tried[owner, i, free]]))]:
            if differs(taken, states[owner, i, place]).any(axis=1).all():
                nodes[owner, i], snapped[owner, i] = tried[owner, i, place], states[owner, i, place]
                break
    return nodes, snapped


def _candidates(context: Context, ends: np.ndarray, stays: np.ndarray, breadth: int) -> np.ndarray:
    """The nodes nearest each endpoint, then the nearest of those that meet the goal as they are."""
    graph, embedding = context.graph, context.graph.support.embedding
    around = nearest_nodes(context, ends, breadth, stays)[0]
    goals = np.flatnonzero(context.goal_nodes)
    if not len(goals):
        return around
    among = lay_out(embedding, embed(embedding, graph.values[goals]), graph.stays[goals])
    places = nearest(among, embed(embedding, ends), breadth, stays)[0]
    return np.hstack([around, np.where(places >= 0, goals[places], NO_NODE)])
