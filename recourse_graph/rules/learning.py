"""Rules and prerequisites read off real stays."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from recourse_graph.graph.stays import Stays, chronology
from recourse_graph.rules.constraints import Constraints
from recourse_graph.table.schema import Schema

ENOUGH_STAYS = 10
CHARTING_ERRORS = 0.03  # the share of stays that may contradict a rule
WORDS = {
    "immutable": "cannot change: it stayed the same",
    "clock": "is a clock, not an action: it kept pace with time",
    "increase_only": "may only increase: it only rose",
    "decrease_only": "may only decrease: it only fell",
}


@dataclass(frozen=True)
class LearnedRule:
    """A rule that held in `agreeing` of the `stays` that could show it."""

    column: Hashable
    kind: str  # "immutable", "clock", "increase_only" or "decrease_only"
    agreeing: int
    stays: int

    def __str__(self) -> str:
        moved = " in which it moved" * self.kind.endswith("only")
        return f"{self.column} {WORDS[self.kind]} in {self.agreeing} of {self.stays} stays{moved}."


class LearnedRules(tuple[LearnedRule, ...]):
    """Rules that print one to a line, with their evidence."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "No rules were learned."


def can_learn(stays: Stays) -> bool:
    return bool((np.bincount(stays.codes) > 1).sum() >= ENOUGH_STAYS)


def learn_rules(schema: Schema, values: np.ndarray, stays: Stays) -> list[LearnedRule]:
    order, _ = chronology(stays)
    learned = []
    for j, column in enumerate(schema.columns):
        rows = order[~np.isnan(values[order, j])]
        times = None if stays.times is None or not column.ordered else stays.times[rows]
        if found := _learn_column(values[rows, j], stays.codes[rows], times):
            learned.append(LearnedRule(column.name, *found))
    return learned


def _learn_column(
    cells: np.ndarray, codes: np.ndarray, times: np.ndarray | None
) -> tuple[str, int, int] | None:
    within = codes[1:] == codes[:-1]
    changes, stay = np.diff(cells)[within], codes[1:][within]

    def stays_with(chosen: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(stay[chosen])))

    def holds(exceptions: int, total: int) -> bool:
        return total >= ENOUGH_STAYS and exceptions <= max(CHARTING_ERRORS * total, total >= 20)

    watched, moving = stays_with(np.ones(len(stay), bool)), stays_with(changes != 0)
    if holds(moving, watched) and not _is_rare_event(cells, codes, moving):
        return "immutable", watched - moving, watched
    if times is None:
        return None
    waits = np.diff(times)[within]
    if holds(off_pace := stays_with(_off_pace(changes, waits, stay)), watched):
        return "clock", watched - off_pace, watched
    for kind, wrong in (("increase_only", changes < 0), ("decrease_only", changes > 0)):
        if holds(
            against := stays_with(wrong & (waits > 0)),
            moved := stays_with((changes != 0) & (waits > 0)),
        ):
            return kind, moved - against, moved
    return None


def _is_rare_event(cells: np.ndarray, codes: np.ndarray, moving: int) -> bool:
    """Whether the few stays that change are most of those that ever leave the usual value.

    Dialysis starts in few stays, but in nearly all that have it; a mistyped sex is different.
    """
    if moving < 3:
        return False
    unusual = np.count_nonzero(np.bincount(codes[cells != np.median(cells)]))
    return bool(moving > unusual / 2)


def _off_pace(changes: np.ndarray, waits: np.ndarray, stay: np.ndarray) -> np.ndarray:
    """Which changes leave a value a whole tick away from a clock that all stays share."""
    moved = changes != 0
    if not moved.any() or not waits.any():
        return np.ones(len(changes), bool)
    tick = np.median(np.abs(changes[moved]))
    pace = np.median(
        (np.bincount(stay, changes) / np.maximum(np.bincount(stay, waits), 1e-12))[stay]
    )
    # A value that ticks once or twice a stay, such as the end of ventilation, is no clock.
    if moved.sum() < 3 * len(np.unique(stay)) and not moved.all():
        return np.ones(len(changes), bool)
    if np.mean(changes == np.median(changes)) > 1 - CHARTING_ERRORS:  # it counts the rows
        return changes != np.median(changes)
    lag = np.cumsum(changes - pace * waits)
    first = np.flatnonzero(np.diff(stay, prepend=-1))
    lag -= np.repeat((lag - (changes - pace * waits))[first], np.diff(first, append=len(stay)))
    return (np.abs(lag) > tick) | (changes * pace < 0) | (pace == 0)


def applicable(learned: Sequence[LearnedRule], own: Constraints) -> LearnedRules:
    """The learned rules on columns for which the user has not said what may change."""
    spoken_for = {*own.immutable, *own.increase_only, *own.decrease_only}
    return LearnedRules(
        rule for rule in learned if own.mutable is None and rule.column not in spoken_for
    )


def with_learned(own: Constraints, learned: Sequence[LearnedRule]) -> Constraints:
    def columns(*kinds: str) -> list[Hashable]:
        return [rule.column for rule in applicable(learned, own) if rule.kind in kinds]

    return replace(
        own,
        immutable=[*own.immutable, *columns("immutable", "clock")],
        increase_only=[*own.increase_only, *columns("increase_only")],
        decrease_only=[*own.decrease_only, *columns("decrease_only")],
    )
