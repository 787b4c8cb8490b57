"""The default method."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np

from recourse_graph.graph.network import Network
from recourse_graph.messages import listing
from recourse_graph.methods.base import Method
from recourse_graph.search.first_pass import QUICK, THOROUGH, nearest_accepted
from recourse_graph.search.problem import Problem, Proposal
from recourse_graph.search.tasks import Tasks

WEIGHTS = ("density", "knn", "epsilon")
SEEDS = 2
ROUTES_PER_PLAN = 8


@dataclass(frozen=True)
class Graph(Method):
    """Shortest paths through the density graph, after FACE (Poyiadzi et al. 2020).

    Parameters
    ----------
    weights : an edge's length is multiplied by a factor that falls with the kernel density at its
        midpoint ("density") or grows with its length ("knn"), or is left as it is ("epsilon").
    epsilon : with "epsilon", the longest edge, in standard deviations.

    >>> Graph(weights="epsilon", epsilon=2.0).name
    'graph'
    """

    name: ClassVar[str] = "graph"
    confined: ClassVar[bool] = False
    weights: str = "density"
    epsilon: float | None = None

    def __post_init__(self) -> None:
        if self.weights not in WEIGHTS:
            raise ValueError(f"weights: expected one of {listing(WEIGHTS)}, got {self.weights!r}.")
        if self.epsilon is not None and self.weights != "epsilon":
            raise ValueError('epsilon applies only with weights="epsilon".')
        if self.epsilon is not None and not (isinstance(self.epsilon, Real) and self.epsilon > 0):
            raise ValueError(f"epsilon: expected a positive number, got {self.epsilon!r}.")

    def edge_weights(self, network: Network) -> np.ndarray:
        return network.weights(self.weights, self.epsilon)

    def propose(
        self, problem: Problem, tasks: Tasks, n_plans: int, refine: bool
    ) -> list[list[Proposal]]:
        # The second pass needs only a start; a raw route must end at the truly nearest node.
        keep, breadth = (
            (SEEDS, QUICK) if refine else (SEEDS + 1 + ROUTES_PER_PLAN * (n_plans - 1), THOROUGH)
        )
        return nearest_accepted(problem, tasks, self.edge_weights(problem.network), keep, breadth)
