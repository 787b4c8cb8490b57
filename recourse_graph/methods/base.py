"""What a method is: a way to propose endpoints and routes. All that follows is shared."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from recourse_graph.search.problem import Problem, Proposal
from recourse_graph.search.tasks import Tasks


@dataclass(frozen=True)
class Method(ABC):
    """A method's own settings. Its fields are recorded in exports."""

    name: ClassVar[str]
    # If set, the second pass only drops and shrinks a proposal's changes, and adds none of its own.
    confined: ClassVar[bool] = True

    @abstractmethod
    def propose(
        self, problem: Problem, tasks: Tasks, n_plans: int, refine: bool
    ) -> list[list[Proposal]]:
        """For each task, proposals with the best first. They must not depend on the other tasks."""
