"""Rules read off the table: what never changes, moves one way, is a clock or repeats a column."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from recourse_graph.derived.columns import Derived
from recourse_graph.graph.stays import Stays, chronology
from recourse_graph.rules.companions import Companions
from recourse_graph.rules.conditions import overlap
from recourse_graph.rules.constraints import RANGES, Constraints
from recourse_graph.rules.ranges import LearnedRange
from recourse_graph.table.schema import Schema

ENOUGH_STAYS = 10
# For a column that starts out missing: a test that is seldom repeated also looks constant.
ENOUGH_LATE_STAYS = 100
CLOCK_DRIFT = 0.03  # the error allowed in a clock's estimated pace
CHARTING_ERRORS = 0.03  # the share of stays that may contradict a rule
LINKED_LEVELS = range(3, 101)
ROWS_PER_LEVEL = 10  # fewer could pair up by chance
WORDS = {
    "immutable": "cannot change: it stayed the same",
    "clock": "is a clock, not an action: it kept pace with time",
    "increase_only": "may only increase: it only rose",
    "decrease_only": "may only decrease: it only fell",
}

RuleEvidence = tuple[str, int, int]  # the fields of a LearnedRule after its column


@dataclass(frozen=True)
class LearnedRule:
    """A rule that held in `agreeing` of the `stays` that could show it."""

    column: Hashable
    kind: str  # "immutable", "clock", "history", "increase_only" or "decrease_only"
    agreeing: int
    stays: int

    def __str__(self) -> str:
        if self.kind == "history":
            return f"{self.column} is no action: its name marks it as the past, or as a count."
        moved = " in which it moved" * self.kind.endswith("only")
        return f"{self.column} {WORDS[self.kind]} in {self.agreeing} of {self.stays} stays{moved}."


class LearnedRules(tuple[LearnedRule, ...]):
    """The rules learned from stays and names, and all else that is learned. Each prints a line."""

    derived: Sequence[Derived] = ()  # the computed columns, found or declared
    levels: Sequence[str] = ()  # a sentence for each group of dummies, and each scaled grade
    companions: Sequence[Companions] = ()
    ranges: Sequence[LearnedRange] = ()

    def __repr__(self) -> str:
        lines = *self.derived, *self.levels, *self, *self.companions, *self.ranges
        return "\n".join(map(str, lines)) or "No rules were learned."


def can_learn(stays: Stays) -> bool:
    return bool((np.bincount(stays.codes) > 1).sum() >= ENOUGH_STAYS)


def learn_rules(schema: Schema, values: np.ndarray, stays: Stays) -> list[LearnedRule]:
    order, _ = chronology(stays)
    first_rows = order[np.diff(stays.codes[order], prepend=-1) != 0]
    learned = []
    for j, column in enumerate(schema.columns):
        if column.computed:
            continue
        rows = order[~np.isnan(values[order, j])]
        cells, codes = values[rows, j], stays.codes[rows]
        known_at_start = np.count_nonzero(~np.isnan(values[first_rows, j]))
        arrives_late = known_at_start < _count(codes) / 2
        found = _constancy(cells, codes, ENOUGH_LATE_STAYS if arrives_late else ENOUGH_STAYS)
        if not found and stays.times is not None and column.ordered:
            found = _direction(cells, codes, stays.times[rows])
        if found:
            learned.append(LearnedRule(column.name, *found))
    return learned


def _count(stay: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(stay)))


def _evidence(
    kind: str, exceptions: int, total: int, enough: int = ENOUGH_STAYS
) -> RuleEvidence | None:
    allowed = max(CHARTING_ERRORS * total, total >= 2 * ENOUGH_STAYS)
    return (kind, total - exceptions, total) if total >= enough and exceptions <= allowed else None


def _constancy(cells: np.ndarray, codes: np.ndarray, enough: int) -> RuleEvidence | None:
    within = codes[1:] == codes[:-1]
    moving = _count(codes[1:][within & (np.diff(cells) != 0)])
    evidence = _evidence("immutable", moving, _count(codes[1:][within]), enough)
    return None if evidence and _is_rare_event(cells, codes, moving) else evidence


def _direction(cells: np.ndarray, codes: np.ndarray, times: np.ndarray) -> RuleEvidence | None:
    # Rows that are tied in time have no order, and so show no direction.
    moves = (codes[1:] == codes[:-1]) & (np.diff(times) > 0) & (np.diff(cells) != 0)
    changes, stay = np.diff(cells)[moves], codes[1:][moves]
    for kind, wrong in (("increase_only", changes < 0), ("decrease_only", changes > 0)):
        if one_way := _evidence(kind, _count(stay[wrong]), _count(stay)):
            off = _off_pace(cells, codes, times, np.flatnonzero(moves) + 1)
            return _evidence("clock", _count(off), _count(np.append(stay, off))) or one_way
    return None


def _is_rare_event(cells: np.ndarray, codes: np.ndarray, moving: int) -> bool:
    """Whether the few stays that change are most of those that ever leave the usual value.

    Dialysis starts in few stays, but in nearly all that have it; a mistyped sex is different.
    """
    if moving < 3:
        return False
    return moving > _count(codes[cells != np.median(cells)]) / 2


def _off_pace(
    cells: np.ndarray, codes: np.ndarray, times: np.ndarray, ticks: np.ndarray
) -> np.ndarray:
    """The stays in which a value strays from a clock that all share. It changed at rows `ticks`.

    A clock may be rounded, as the day of the stay is, so it may lag by up to its resolution.
    """
    within = codes[1:] == codes[:-1]
    changes = np.diff(cells)[within]
    if (usual := np.median(changes)) and np.mean(changes == usual) > 1 - CHARTING_ERRORS:
        return codes[1:][within][changes != usual]  # it counts the rows
    starts = np.flatnonzero(np.append(True, ~within))
    _, first, counts = np.unique(codes[ticks], return_index=True, return_counts=True)
    begin, end = ticks[first], ticks[first + counts - 1]
    if (counts > 1).any():
        begin, end = begin[counts > 1], end[counts > 1]
    else:
        begin = starts[np.searchsorted(starts, end, side="right") - 1]
    pace = np.median((cells[end] - cells[begin]) / (times[end] - times[begin]))

    def spread(figures: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(figures, starts) - np.minimum.reduceat(figures, starts)

    resolution = np.diff(np.unique(cells)).min()
    allowed = resolution + CLOCK_DRIFT * abs(pace) * spread(times)
    return codes[starts][spread(cells - pace * times) > allowed]


def find_links(schema: Schema, values: np.ndarray) -> list[tuple[Hashable, Hashable]]:
    """Each category and any column that matches its levels one to one, such as its code."""
    if not schema.is_category.any():
        return []
    counts = [len(np.unique(cells[~np.isnan(cells)])) for cells in values.T]
    links = []
    for first in np.flatnonzero(schema.is_category).tolist():
        for second, count in enumerate(counts):
            new = second > first or not schema.is_category[second]
            new &= not schema.is_computed[[first, second]].any()
            if new and count == counts[first] and count in LINKED_LEVELS:
                pairs, rows = combinations(values, first, second)
                one_to_one = all(len(np.unique(cells)) == len(pairs) == count for cells in pairs.T)
                if one_to_one and rows.sum() >= ROWS_PER_LEVEL * count:
                    links.append((schema.names[first], schema.names[second]))
    return links


def combinations(values: np.ndarray, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
    """The values that two columns hold together, and in how many rows."""
    both = values[:, first] + 1j * values[:, second]
    pairs, counts = np.unique(both[~np.isnan(both)], return_counts=True)
    return np.column_stack([pairs.real, pairs.imag]), counts


def applicable(learned: Sequence[LearnedRule], own: Constraints) -> list[LearnedRule]:
    """The learned rules on columns for which the user has not said what may change."""
    spoken_for = {*own.immutable, *own.increase_only, *own.decrease_only, *own.must_end, *own.free}
    return [rule for rule in learned if own.mutable is None and rule.column not in spoken_for]


def with_learned(
    own: Constraints, learned: Sequence[LearnedRule], links: Sequence[tuple[Hashable, Hashable]],
    ranges: Iterable[LearnedRange], companions: Iterable[Companions],
) -> Constraints:  # fmt: skip
    def columns(*kinds: str) -> list[Hashable]:
        return [rule.column for rule in applicable(learned, own) if rule.kind in kinds]

    immutable = [*own.immutable, *columns("immutable", "clock", "history")]
    linked = list(dict.fromkeys([*own.linked, *links]))
    unbound = {*immutable, *own.free, *(name for pair in linked for name in pair)}
    movable = [r for r in ranges if r.column not in unbound and not own.holds_fixed(r.column)]
    asked = {*own.must_end, *(name for first in own.prerequisites for name in first.needs)}
    asked |= {name for a, _, b in own.relations if asked & {a, b} for name in (a, b)}
    return replace(
        own,
        immutable=immutable,
        increase_only=[*own.increase_only, *columns("increase_only")],
        decrease_only=[*own.decrease_only, *columns("decrease_only")],
        linked=linked,
        companions=[c for c in companions if not {*c.columns} & {*own.free, *columns("history")}],
        learned_ranges={r.column: left for r in movable if (left := _beside(r, own, asked))},
    )


def _beside(learned: LearnedRange, own: Constraints, asked: set[Hashable]) -> LearnedRange:
    """What the user's rules leave of a learned range.

    Their own range replaces it, unless theirs is open on one side and the learned one lies in it.
    So does a prerequisite that lists several of its values.
    """
    name, middle = learned.column, np.mean(learned.toward or learned.ends or 0)
    needs = [first.needs.get(name) for first in own.prerequisites]
    levels = [need for need in needs if isinstance(need, frozenset) and len(need) > 1]
    for limit in (*(getattr(own, kind).get(name) for kind in RANGES), *levels):
        is_open = isinstance(limit, tuple) and limit.count(None) == 1
        if limit and not (is_open and overlap(limit, (middle, middle))):
            learned = LearnedRange(name, least_change=learned.least_change)
    if name in own.min_change or own.max_step.get(name, np.inf) < (learned.least_change or 0):
        learned = replace(learned, least_change=None)
    if name in asked:
        learned = replace(learned, hole=None, yields=True)
    return learned
