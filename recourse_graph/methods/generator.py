"""Methods that generate endpoints away from the graph, to be snapped onto it."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from recourse_graph.methods.base import Method
from recourse_graph.methods.snapping import snap
from recourse_graph.search.problem import Problem, Proposal
from recourse_graph.search.tasks import Tasks


class Trace(NamedTuple):
    """The search for one endpoint."""

    path: np.ndarray  # legal states, from the person to the endpoint
    radii: tuple[float, ...] = ()  # of the layers sampled
    enemy: np.ndarray | None = None  # the endpoint before feature selection


@dataclass(frozen=True)
class Generator(Method):
    fewest_endpoints: ClassVar[int] = 1  # however few plans are asked for

    @abstractmethod
    def generate(self, problem: Problem, tasks: Tasks, n: int) -> list[list[Trace]]:
        """`n` searches for each task. One that fails ends at the best state that it saw."""

    def propose(
        self, problem: Problem, tasks: Tasks, n_plans: int, refine: bool
    ) -> list[list[Proposal]]:
        traces = self.generate(problem, tasks, max(n_plans, self.fewest_endpoints))
        return snap(problem, tasks, np.array([[t.path[-1] for t in own] for own in traces]))
