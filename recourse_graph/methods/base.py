"""What a method is: a way to propose endpoints and routes. All that follows is shared."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recourse_graph.messages import real_number, whole_number
from recourse_graph.search.context import Context
from recourse_graph.search.first_pass import Proposal
from recourse_graph.search.limits import Searches
from recourse_graph.table.schema import Schema


@dataclass(frozen=True)
class Method(ABC):
    """A method's own settings. Its fields are recorded in exports."""

    name: ClassVar[str]
    # If set, the second pass only drops and shrinks a proposal's changes, and adds none of its own.
    confined: ClassVar[bool] = True

    @abstractmethod
    def propose(
        self, context: Context, searches: Searches, n_plans: int, refine: bool
    ) -> list[list[Proposal]]:
        """For each search, proposals with the best first, whatever the other searches are."""

    def _check_weight(self, name: str) -> None:
        object.__setattr__(self, name, real_number(getattr(self, name), name))

    def _check_count(self, name: str, most: int) -> None:
        object.__setattr__(self, name, whole_number(getattr(self, name), name, 1, most))


def euclidean(schema: Schema, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The L2 distance; a changed category adds 1 to its square."""
    return np.linalg.norm(schema.gaps(start, end), axis=-1)
