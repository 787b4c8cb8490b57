"""LocalFACE: explore for an endpoint, exploit the data on the way there, enhance the path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from recourse_graph.graph.density import nearest
from recourse_graph.graph.embedding import ABSENT, embed
from recourse_graph.graph.support import MOST_CHECKS, lowest_density, pairs_hold, state_is_supported
from recourse_graph.methods.base import Method, euclidean
from recourse_graph.search.context import Context
from recourse_graph.search.first_pass import Proposal, nearest_nodes
from recourse_graph.search.limits import Searches
from recourse_graph.search.projection import project

if TYPE_CHECKING:
    import networkx as nx

MOST_HOPS = 60
WIDEST = 1024  # neighbours looked at from a dead end
PATIENCE = 3  # hops without progress at that width
MEMORY = 3  # hops that make up the momentum
SPARE_ENDS = 2  # the second pass may find no way to an endpoint, or reduce two to one plan
PATIENT = -1  # the vertex that is no node
MOST_DIRECT_HOPS = 40
LINKS = 4  # a new vertex is offered edges to this many of the nearest earlier ones
BRANCH_REACH = 96  # neighbours from which a vertex's branches are chosen
MOST_BRANCHINGS = 300
AMPLE_SHARE = 0.25  # a line denser than this share of real rows costs only its length


@dataclass(frozen=True)
class LocalFace(Method):
    """Our reading of LocalFACE (Small et al. 2023), which uses none of the global graph's edges.

    Parameters
    ----------
    n_neighbors : the rows looked at from each place; the search doubles it at a dead end.
    momentum : the share of the mean of the last hops by which the search looks ahead.

    >>> LocalFace(n_neighbors=10, momentum=0).name
    'local_face'
    """

    name: ClassVar[str] = "local_face"
    n_neighbors: int = 24
    momentum: float = 0.5

    def __post_init__(self) -> None:
        self._check_count("n_neighbors", WIDEST)
        self._check_weight("momentum")

    def propose(
        self, context: Context, searches: Searches, n_plans: int, refine: bool
    ) -> list[list[Proposal]]:
        proposals = self.explore(context, searches, n_plans + SPARE_ENDS * refine)
        for owner, offered in enumerate(proposals):
            if offered and offered[0].accepted:
                trails = [proposal.route for proposal in offered]
                graph = grow_graph(context, searches, owner, trails, self.n_neighbors)
                offered[:] = [p._replace(route=best_route(graph, p.route)) for p in offered]
        return proposals

    def explore(self, context: Context, searches: Searches, keep: int) -> list[list[Proposal]]:
        """Hop uphill from neighbour to neighbour, until some are accepted; routes are the hops."""
        margins = context.surrogate.margins(searches.starts)
        walkers = [
            _Walker(start, margin, self.n_neighbors)
            for start, margin in zip(searches.starts, margins, strict=True)
        ]
        active = list(range(len(walkers)))
        for _ in range(MOST_HOPS):
            if not active:
                break
            around = [
                self._look(context, walkers[owner], searches.stays[owner]) for owner in active
            ]
            sizes = [len(nodes) for nodes in around]
            if not sum(sizes):
                break
            rows = context.graph.values[np.concatenate(around)]
            owners = np.repeat(active, sizes)
            states = project(searches, owners, rows)
            cuts = np.cumsum(sizes)[:-1]
            seen = (
                around,
                np.split(states, cuts),
                np.split(context.margins(searches, owners, states), cuts),
            )
            active = [
                owner
                for owner, *view in zip(active, *seen, strict=True)
                if walkers[owner].hop(context, keep, *view)
            ]
        return [walker.proposals for walker in walkers]

    def _look(self, context: Context, walker: _Walker, stay: int) -> np.ndarray:
        """The unvisited nodes nearest to a point a little ahead of the walker."""
        recent = [walker.start, *context.graph.values[walker.trail]][-MEMORY - 1 :]
        support = context.graph.support
        points = embed(support.embedding, np.array(recent))
        known = np.maximum(points[0], points[-1]) < ABSENT
        velocity = known * (points[-1] - points[0]) / max(len(points) - 1, 1)
        slides = ~context.schema.is_category[support.embedding.columns]
        ahead = points[-1:] + np.float32(self.momentum) * velocity * slides
        count = walker.width + len(walker.trail)
        found = nearest(support.points, ahead, count, np.array([stay]))[0]
        return found[(found >= 0) & ~np.isin(found, walker.trail)][: walker.width]


class _Walker:
    """One patient's exploration."""

    def __init__(self, start: np.ndarray, margin: float, n_neighbors: int) -> None:
        self.start = self.state = start
        self.best_margin, self.stalls = margin, 0
        self.n_neighbors = self.width = n_neighbors
        self.trail: list[int] = []
        self.proposals: list[Proposal] = []

    def hop(
        self, context: Context, keep: int, nodes: np.ndarray, states: np.ndarray,
        margins: np.ndarray,
    ) -> bool:  # fmt: skip
        """Move to the neighbour with the most gain for its distance; False if the walk is over."""
        distances = euclidean(context.schema, self.state, states)
        if len(accepted := np.flatnonzero(margins >= 0)):
            ranked = np.lexsort((distances[accepted], ~context.graph.dense[nodes[accepted]]))
            self.proposals = [
                Proposal(states[i].copy(), [*self.trail, int(nodes[i])], True)
                for i in accepted[ranked[:keep]]
            ]
        if len(accepted) or not len(nodes):
            return False
        gains = margins - self.best_margin
        if gains.max() > 0:
            i = (gains / (1 + distances)).argmax()
            self.best_margin, self.width = margins[i], max(self.width // 2, self.n_neighbors)
        elif self.width < WIDEST:
            self.width = min(2 * self.width, WIDEST)
            return True
        else:  # a plateau or a local peak: leave it by the best node furthest from the start
            away = euclidean(context.schema, self.start, states)
            i, self.stalls = np.lexsort((away, margins))[-1], self.stalls + 1
        self.state = states[i].copy()
        self.trail.append(int(nodes[i]))
        if margins[i] >= self.best_margin:
            self.proposals = [Proposal(self.state, list(self.trail), False)]
        return self.stalls <= PATIENCE


class LocalGraph:
    """The patient and some nodes, projected onto them.

    An edge exists only where density holds all along it. Its weight is its length, times a factor
    that rises from 1 to 3 as its lowest density falls to the floor.
    """

    def __init__(self, context: Context, searches: Searches, owner: int) -> None:
        import networkx as nx

        self.context, self.searches, self.owner = context, searches, owner
        self.floors, self.stay = searches.floors[owner], searches.stays[owner]
        self.floor = self.floors[0]
        ample = float(np.quantile(context.graph.quantiles, AMPLE_SHARE))
        self.ample = max(ample, self.floor + 1)
        self.graph = nx.Graph()
        self.graph.add_node(PATIENT)
        self.states = {PATIENT: searches.starts[owner]}
        self.tested: set[frozenset[int]] = set()

    def project(self, nodes: Sequence[int]) -> np.ndarray:
        rows = self.context.graph.values[list(nodes)]
        return project(self.searches, np.full(len(rows), self.owner), rows)

    def gaps(self, state: np.ndarray, vertices: Sequence[int]) -> np.ndarray:
        return euclidean(self.context.schema, state, np.array([self.states[v] for v in vertices]))

    def add(self, node: int, state: np.ndarray, previous: int) -> None:
        """Add a vertex, and offer it edges to the one before it and to the nearest others."""
        others = [vertex for vertex in self.states if vertex != node]
        closest = np.argsort(self.gaps(state, others), kind="stable")[:LINKS]
        self.states[node] = state
        self.graph.add_node(node)
        for other in [previous, *(others[i] for i in closest)]:
            self.link(other, node)

    def link(self, vertex: int, node: int) -> None:
        if (key := frozenset((vertex, node))) in self.tested:
            return
        self.tested.add(key)
        context, pair = self.context, (self.states[vertex], self.states[node])
        support = context.graph.support
        lowest = lowest_density(support, *pair, self.stay, self.floor, self.ample, MOST_CHECKS)
        if lowest >= self.floor and pairs_hold(support, self.floors, self.stay, *pair, MOST_CHECKS):
            factor = 1 + 2 * (self.ample - lowest) / max(self.ample - self.floor, 1e-9)
            length = float(euclidean(context.schema, *pair))
            self.graph.add_edge(vertex, node, weight=factor * length)


def grow_graph(
    context: Context, searches: Searches, owner: int, trails: Sequence[list[int]], n_neighbors: int
) -> nx.Graph:
    """Exploit: join the explored nodes, a direct walk to each trail's end and, if need be, more."""
    local, ends = LocalGraph(context, searches, owner), [trail[-1] for trail in trails]
    direct = [
        _walk_towards(context, searches.starts[owner], e, local.stay, n_neighbors) for e in ends
    ]
    for walk in [*trails, *direct]:
        for previous, node, state in zip([PATIENT, *walk], walk, local.project(walk), strict=False):
            local.add(node, state, previous)
    patient = context.graph.support, local.floors, local.stay, searches.starts[owner]
    if dense := [end for end in ends if state_is_supported(*patient, local.states[end])]:
        _go_round(local, dense)
    return local.graph


def _go_round(local: LocalGraph, ends: list[int]) -> None:
    """While no end can be reached, branch out from the reachable vertex nearest the first."""
    import networkx as nx

    goal, stay = local.states[ends[0]], np.array([local.stay])
    branched: set[int] = set()
    for _ in range(MOST_BRANCHINGS):
        reached = sorted(nx.node_connected_component(local.graph, PATIENT))
        fresh = [vertex for vertex in reached if vertex not in branched]
        if not fresh or not set(ends).isdisjoint(reached):
            return
        vertex = fresh[local.gaps(goal, fresh).argmin()]
        branched.add(vertex)
        local.link(vertex, ends[0])
        nodes = nearest_nodes(local.context, local.states[vertex][None], BRANCH_REACH, stay)[0][0]
        nodes = nodes[nodes >= 0].tolist()
        states = local.project(nodes)
        # Branches go to the nodes furthest from the vertices nearby, so that few cover much ground.
        near = np.argsort(local.gaps(local.states[vertex], reached), kind="stable")[:BRANCH_REACH]
        known = np.array([local.states[reached[i]] for i in near])
        novelty = euclidean(local.context.schema, states[:, None], known).min(axis=1)
        for _ in range(min(LINKS, len(nodes))):
            if novelty[i := novelty.argmax()] < 2 * local.context.graph.support.points.bandwidth:
                break
            local.add(nodes[i], states[i], vertex)
            novelty = np.minimum(novelty, euclidean(local.context.schema, states[i], states))


def _walk_towards(
    context: Context, start: np.ndarray, goal: int, stay: int, n_neighbors: int
) -> list[int]:
    """Nodes up to the goal, each the dense neighbour that gains most on it for the hop's length."""
    graph, here, walk = context.graph, start, []
    for _ in range(MOST_DIRECT_HOPS):
        nodes = nearest_nodes(context, here[None], n_neighbors + 1, np.array([stay]))[0][0]
        nodes = nodes[(nodes >= 0) & graph.dense[nodes]]
        rows = np.vstack([here, graph.values[nodes]])
        left = euclidean(context.schema, rows, graph.values[goal])
        progress = (left[0] - left[1:]) / (euclidean(context.schema, here, rows[1:]) + 1e-9)
        if goal in nodes or not (progress > 0).any():
            break
        walk.append(int(nodes[progress.argmax()]))
        here = graph.values[walk[-1]]
    return [*walk, goal]


def best_route(graph: nx.Graph, trail: list[int]) -> list[int]:
    """Enhance: the lightest path to the trail's end, or the trail itself if there is none."""
    import networkx as nx

    try:
        return nx.dijkstra_path(graph, PATIENT, trail[-1], weight="weight")[1:]
    except nx.NetworkXNoPath:
        return trail
