"""The answer for one patient, and the settings that it was found under."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from recourse_graph.results.display import Displayed
from recourse_graph.results.exports import Exported
from recourse_graph.results.plan import Plan
from recourse_graph.results.views import View, recourse_view
from recourse_graph.rules.constraints import Constraints
from recourse_graph.table.schema import Schema

Status = Literal["found", "already_met", "not_found", "invalid"]
Cause = Literal["no_target_rows", "rules", "no_way", "budget"]


@dataclass(frozen=True)
class Settings:
    """What a call to `plan` or `plan_many` ran under."""

    goal: str  # in words, such as "P(class 1) at least 0.7"
    target: Any  # a label, a frozenset of labels, or (low, high)
    threshold: float | None  # None for a range
    constraints: Constraints  # the user's rules and the learned ones together
    method: str
    method_settings: dict[str, Any]
    n_plans: int
    refine: bool
    random_state: int
    time_unit: str | None  # "hours" for datetimes, "" for the user's own numbers, None: no times
    package_version: str

    @property
    def accepted(self) -> tuple[float | None, float | None]:
        """The scores that meet the goal, ends included; None leaves a side open."""
        return self.target if self.threshold is None else (self.threshold, None)


@dataclass(frozen=True, eq=False, repr=False)
class Recourse(Displayed, Exported):
    """The answer for one patient.

    Attributes
    ----------
    label : the patient's own row label.
    status : "found", "already_met", "not_found" or "invalid".
    reason : one sentence.
    plans : best first; empty unless the status is "found".
    score : the model's score for the patient as they are; None if invalid.
    best_score : the best score that the search reached.
    cause : why none was found: "no_target_rows", "rules", "no_way" or "budget".
    blocking : the columns whose rules, once lifted, give a plan.
    """

    label: Any
    status: Status
    reason: str
    settings: Settings = field(repr=False)
    schema: Schema = field(repr=False)
    values: np.ndarray = field(repr=False)  # the patient, encoded; NaN where unreadable
    plans: list[Plan] = field(default_factory=list)
    score: float | None = None
    best_score: float | None = None
    cause: Cause | None = None
    blocking: tuple[Hashable, ...] = ()

    def __post_init__(self) -> None:
        for plan in self.plans:  # printed alone, a plan must know the goal to round its scores
            object.__setattr__(plan, "_settings", self.settings)

    @property
    def patient(self) -> dict[Hashable, Any]:
        """The patient's values by column; None where missing."""
        pairs = zip(self.schema.columns, self.values.tolist(), strict=True)
        return {column.name: column.label(value) for column, value in pairs}

    def _patients(self) -> Sequence[Recourse]:
        return [self]

    def _view(self) -> View:
        return recourse_view(self)
