"""The default method."""

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from recourse_graph.messages import listing
from recourse_graph.methods.base import Method
from recourse_graph.search.context import Context
from recourse_graph.search.first_pass import Proposal, nearest_accepted
from recourse_graph.search.limits import Searches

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

    def propose(
        self, context: Context, searches: Searches, n_plans: int, refine: bool
    ) -> list[list[Proposal]]:
        weighting = self.weights, self.epsilon
        if refine:  # the second pass needs only places to start from
            return nearest_accepted(context, searches, weighting, SEEDS, n_goals=12, n_others=0)
        keep = SEEDS + 1 + ROUTES_PER_PLAN * (n_plans - 1)
        return nearest_accepted(context, searches, weighting, keep, n_goals=512, n_others=1024)
