"""LocalFACE: explore for an endpoint, exploit the data on the way there, enhance the path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recourse_graph.graph.density import embed, nearest
from recourse_graph.methods.base import Method
from recourse_graph.methods.geometry import euclidean
from recourse_graph.methods.local_graph import best_route, grow_graph
from recourse_graph.methods.settings import check_count, check_weight
from recourse_graph.search.problem import Problem, Proposal
from recourse_graph.search.tasks import Tasks

MOST_HOPS = 60
WIDEST = 1024  # neighbours looked at from a dead end
PATIENCE = 3  # hops without progress at that width
MEMORY = 3  # hops that make up the momentum
SPARE_ENDS = 2  # the second pass may find no way to an endpoint, or reduce two to one plan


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
        check_count(self, "n_neighbors", WIDEST)
        check_weight(self, "momentum")

    def propose(
        self, problem: Problem, tasks: Tasks, n_plans: int, refine: bool
    ) -> list[list[Proposal]]:
        proposals = self.explore(problem, tasks, n_plans + SPARE_ENDS * refine)
        for task, offered in enumerate(proposals):
            if offered and offered[0].accepted:
                trails = [proposal.route for proposal in offered]
                graph = grow_graph(problem, tasks, task, trails, self.n_neighbors)
                offered[:] = [p._replace(route=best_route(graph, p.route)) for p in offered]
        return proposals

    def explore(self, problem: Problem, tasks: Tasks, keep: int) -> list[list[Proposal]]:
        """Hop uphill from neighbour to neighbour, until some are accepted; routes are the hops."""
        margins = problem.oracle.margins(tasks.starts)
        walkers = [
            _Walker(start, margin, self.n_neighbors)
            for start, margin in zip(tasks.starts, margins, strict=True)
        ]
        active = list(range(len(walkers)))
        for _ in range(MOST_HOPS):
            if not active:
                break
            around = [self._look(problem, walkers[task], tasks.stays[task]) for task in active]
            sizes = [len(nodes) for nodes in around]
            if not sum(sizes):
                break
            rows = problem.network.values[np.concatenate(around)]
            states = problem.project(tasks, np.repeat(active, sizes), rows)
            cuts = np.cumsum(sizes)[:-1]
            seen = around, np.split(states, cuts), np.split(problem.oracle.margins(states), cuts)
            active = [
                task
                for task, *view in zip(active, *seen, strict=True)
                if walkers[task].hop(problem, keep, *view)
            ]
        return [walker.proposals for walker in walkers]

    def _look(self, problem: Problem, walker: _Walker, stay: int) -> np.ndarray:
        """The unvisited nodes nearest to a point a little ahead of the walker."""
        recent = [walker.start, *problem.network.values[walker.trail]][-MEMORY - 1 :]
        points = embed(problem.cloud, np.array(recent))
        velocity = (points[-1] - points[0]) / max(len(points) - 1, 1)
        ahead = points[-1:] + self.momentum * velocity * ~problem.schema.is_category
        found = nearest(problem.cloud, ahead, walker.width + len(walker.trail), np.array([stay]))[0]
        return found[(found >= 0) & ~np.isin(found, walker.trail)][: walker.width]


class _Walker:
    """One person's exploration."""

    def __init__(self, start: np.ndarray, margin: float, n_neighbors: int) -> None:
        self.start = self.state = start
        self.best_margin, self.stalls = margin, 0
        self.n_neighbors = self.width = n_neighbors
        self.trail: list[int] = []
        self.proposals: list[Proposal] = []

    def hop(
        self, problem: Problem, keep: int, nodes: np.ndarray, states: np.ndarray,
        margins: np.ndarray,
    ) -> bool:  # fmt: skip
        """Move to the neighbour with the most gain for its distance; False if the walk is over."""
        distances = euclidean(problem.schema, self.state, states)
        if len(accepted := np.flatnonzero(margins >= 0)):
            ranked = np.lexsort((distances[accepted], ~problem.network.dense[nodes[accepted]]))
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
        else:  # a plateau or a local peak: leave it by the best node that is furthest from home
            away = euclidean(problem.schema, self.start, states)
            i, self.stalls = np.lexsort((away, margins))[-1], self.stalls + 1
        self.state = states[i].copy()
        self.trail.append(int(nodes[i]))
        if margins[i] >= self.best_margin:
            self.proposals = [Proposal(self.state, list(self.trail), False)]
        return self.stalls <= PATIENCE
