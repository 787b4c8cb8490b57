"""One plan: its states, scores and ordered actions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recourse_graph.results.display import Displayed
from recourse_graph.results.views import View, plan_view
from recourse_graph.table.decoding import decode
from recourse_graph.table.schema import Schema

if TYPE_CHECKING:
    from recourse_graph.results.recourse import Settings


@dataclass(frozen=True)
class Evidence:
    """Stays that were near a state and made a like move. Observational: not a treatment effect."""

    stays: int
    # How long the move took them, in `Settings.time_unit`; None without times or such stays.
    lower_quartile: float | None = None
    median: float | None = None
    upper_quartile: float | None = None


@dataclass(frozen=True)
class Action:
    """One change. Actions with the same `step` (counted from 1) happen together."""

    step: int
    feature: Hashable
    start: Any
    end: Any
    evidence: Evidence | None = None  # None unless the planner was fitted with groups


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayed):
    """An ordered way from a patient to a state that the model accepts.

    Attributes
    ----------
    scores : the model's score at each state.
    distance : from first state to last, L1 in standard deviations; a changed category counts 1.
    refined : False for a first-pass route, whose states are other patients' values.
    sparse : True where no way through dense data was found, so the plan uses rarer states.
    route : positions of the training rows that the first pass walked; never exported.
    """

    schema: Schema = field(repr=False)
    values: np.ndarray = field(repr=False)  # the states, encoded
    scores: np.ndarray
    distance: float
    # One row for each action: stays, then the three quartiles of time (NaN if unknown).
    tallies: np.ndarray | None = field(default=None, repr=False)
    refined: bool = True
    sparse: bool = False
    route: tuple[int, ...] = field(default=(), repr=False)

    @property
    def settings(self) -> Settings | None:
        """Those of the `Recourse` that holds this plan."""
        return vars(self).get("_settings")

    @cached_property
    def states(self) -> Any:
        """A frame in the user's own columns, units and dtypes; row 0 is the patient."""
        return decode(self.schema, self.values)

    @cached_property
    def actions(self) -> list[Action]:
        rows = self.values.tolist()
        steps, positions = np.nonzero(moves(self.values))
        tallies = [None] * len(steps) if self.tallies is None else self.tallies.tolist()
        return [
            Action(
                step + 1,
                (column := self.schema.columns[j]).name,
                column.label(rows[step][j]),
                column.label(rows[step + 1][j]),
                tally and Evidence(int(tally[0]), *(t if t == t else None for t in tally[1:])),
            )
            for step, j, tally in zip(steps.tolist(), positions.tolist(), tallies, strict=True)
        ]

    @property
    def n_steps(self) -> int:
        return len(self.values) - 1

    @property
    def changed(self) -> list[Hashable]:
        """The columns that end at another value than they began."""
        return [self.schema.names[j] for j in np.flatnonzero(moves(self.values[[0, -1]]))]

    @property
    def weakest_step(self) -> int | None:
        """The step that the fewest stays bear out; None without evidence."""
        counted = [(a.evidence.stays, a.step) for a in self.actions if a.evidence]
        return min(counted)[1] if counted else None

    def _view(self) -> View:
        return plan_view(self)


def moves(states: np.ndarray) -> np.ndarray:
    """For each step, which columns it changes."""
    return np.abs(states[1:] - states[:-1]) > 0
