"""What was found for one patient, and how it prints."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from recourse_graph.messages import show
from recourse_graph.results import wording
from recourse_graph.results.display import Displayed, View
from recourse_graph.results.plan import (
    Plan,
    Settings,
    cautions,
    plan_table,
    unresolved,
    unresolved_notes,
)
from recourse_graph.results.wording import joined, show_score
from recourse_graph.table.schema import Schema

Status = Literal["found", "already_met", "not_found", "invalid"]
Cause = Literal["no_target_rows", "rules", "no_way", "budget"]
PREVIEWED_ACTIONS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Answer(Displayed):
    """The fields of `Recourse`, which documents them and adds the exports."""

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
    nearest: Plan | None = None

    def __post_init__(self) -> None:
        for plan in self._shown:  # printed alone, a plan must know the goal and the rules
            object.__setattr__(plan, "_settings", self.settings)

    @property
    def patient(self) -> dict[Hashable, Any]:
        """The patient's values by column; None where missing."""
        pairs = zip(self.schema.columns, self.values.tolist(), strict=True)
        return {column.name: column.label(value) for column, value in pairs}

    @property
    def unresolved(self) -> dict[Hashable, Any]:
        """The values outside your own ranges after the best plan; with no plan, as they are now."""
        state = self.plans[0].followed[-1] if self.plans else self.values
        return {} if self.status == "invalid" else unresolved(self.schema, self.settings, state)

    @property
    def _shown(self) -> list[Plan]:
        return self.plans if self.nearest is None else [self.nearest]

    def _view(self) -> View:
        return answer_view(self)


def answer_view(result: Answer) -> View:
    lines, settings = [result.reason], result.settings
    if result.score is not None:
        lines.append(
            f"Score now: {show_score(result.score, settings.accepted)}. Goal: {settings.goal}."
        )
    if result.status == "not_found" and result.best_score is not None:
        lines.append(f"Best score reached: {show_score(result.best_score, settings.accepted)}.")
    if result.blocking:
        lines.append(f"Blocked by the rules on: {joined(result.blocking)}.")
    if not result.plans and result.status != "invalid":
        lines += unresolved_notes(result.schema, settings, result.values)
    several = len(result.plans) > 1
    tables = [
        plan_table(plan, f"Plan {number}" if several else "Plan")
        for number, plan in enumerate(result._shown, 1)
    ]
    name = "Patient" if result.label is None else f"Patient {result.label}"
    title = f"{name}: {wording.STATUS_WORDS[result.status]}"
    return View(title, lines, tables, cautions(result._shown))


def scores(result: Answer) -> str:
    """The patient's score, and the one that their best plan ends at."""
    ends = [result.score, *(plan.scores[-1] for plan in result.plans[:1])]
    return " to ".join(show_score(s, result.settings.accepted) for s in ends if s is not None)


def gist(result: Answer) -> str:
    """The best plan in one line, or what blocks it, with all that a reader must not miss."""
    text = f"blocked by {joined(result.blocking)}" if result.blocking else ""
    marks = {"unresolved": joined(result.unresolved)}
    if result.plans:
        text = in_one_line(result.plans[0], PREVIEWED_ACTIONS)
        marks["relaxed"] = joined(result.plans[0].relaxed)
    return " ".join(
        filter(None, [text, *(f"({k}: {names})" for k, names in marks.items() if names)])
    )


def in_one_line(plan: Plan, most: int | None = None) -> str:
    actions, text = plan.actions, ""
    for i, action in enumerate(shown := actions[:most]):
        link = "" if i == 0 else " and " if action.step == actions[i - 1].step else ", "
        text += f"{link}{action.feature} to {show(action.end)}"
    return text + ", ..." * (len(shown) < len(actions))
