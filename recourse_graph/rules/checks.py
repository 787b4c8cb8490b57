"""Kernels that test states against the rules, and mend an endpoint that breaks them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.table.lattice import Lattice, slots_below

FROZEN, UP, DOWN, BOUND, STEP, PREREQUISITE, FORBIDDEN, BELOW, AT_MOST, LINKED = range(10)
FUZZ = 1e-9
RETREAT = 1e6  # the price of taking a change back, rather than adding one
NOISE = 1e-14  # of a value, in a difference of floats


class RuleTable(NamedTuple):
    """Rules as arrays. A *term* is a condition on one column: a union of spans."""

    rows: np.ndarray  # [kind, column, other column or trigger term, first term, last term]
    terms: np.ndarray  # [column, first span, last span]
    spans: np.ndarray  # [low, high]
    joint: np.ndarray  # the rows that tie several columns together
    named: np.ndarray  # [joint rows, columns]: whether the row names the column
    tied: np.ndarray  # for each column, whether any does


@kernel
def outside(rules: RuleTable, term: int, state: np.ndarray) -> float:
    """How far a state is outside a term: negative inside it, infinite if the value is missing."""
    value, gap = state[rules.terms[term, 0]], np.inf
    for span in range(rules.terms[term, 1], rules.terms[term, 2]):
        if value == value:
            gap = min(gap, max(rules.spans[span, 0] - value, value - rules.spans[span, 1]))
    return gap


@kernel
def breaches(rules: RuleTable, row: int, before: np.ndarray, after: np.ndarray, whole: bool) -> int:
    """How many ways a step breaks a rule over several columns.

    With `whole`, the two states are a plan's ends, and a need may be met at either.
    """
    kind, column, other = rules.rows[row, 0], rules.rows[row, 1], rules.rows[row, 2]
    count = 0
    if kind == PREREQUISITE:
        triggered = abs(after[column] - before[column]) > 0
        if triggered and other >= 0:
            triggered = outside(rules, other, after) <= 0 < outside(rules, other, before)
        if triggered:
            for term in range(rules.rows[row, 3], rules.rows[row, 4]):
                if outside(rules, term, before) > 0:
                    count += not (whole and outside(rules, term, after) <= 0)
    elif kind == FORBIDDEN:
        for term in range(rules.rows[row, 3], rules.rows[row, 4]):
            depth = outside(rules, term, after)
            if depth > 0:
                return 0
            if depth < outside(rules, term, before):  # entering, or going deeper
                count = 1
    elif kind == LINKED:  # its terms come in pairs, one pair for each legal combination
        moved = abs(after[column] - before[column]) > 0 or abs(after[other] - before[other]) > 0
        count = int(moved and after[column] == after[column] and after[other] == after[other])
        for term in range(rules.rows[row, 3], rules.rows[row, 4] if count else 0, 2):
            if outside(rules, term, after) <= 0 and outside(rules, term + 1, after) <= 0:
                return 0
    else:
        excess = after[column] - after[other]
        broken = excess > 0 or (excess == 0 and kind == BELOW)
        count += broken and excess > before[column] - before[other] + NOISE * abs(after[column])
    return count


@kernel
def first_broken(
    rules: RuleTable, lattice: Lattice, before: np.ndarray, after: np.ndarray, begin: int
) -> int:
    """The first rule from row `begin` on that the step breaks, or -1."""
    for row in range(begin, len(rules.rows)):
        kind, column = rules.rows[row, 0], rules.rows[row, 1]
        change = after[column] - before[column]
        if kind >= PREREQUISITE:
            broken = breaches(rules, row, before, after, len(before) < 0) > 0
        elif not abs(change) > 0:
            broken = False
        elif kind == BOUND:
            gap = outside(rules, rules.rows[row, 3], after)
            was = outside(rules, rules.rows[row, 3], before)
            broken = gap > 0 and (gap >= was or lattice.nominal[column])
        elif kind == STEP:
            broken = abs(change) > lattice.max_step[column] * (1 + FUZZ)
        else:
            broken = kind == FROZEN or (change < 0 if kind == UP else change > 0)
        if broken:
            return row
    return -1


@kernel
def mend(
    rules: RuleTable, lattice: Lattice, unit: np.ndarray, box: np.ndarray, start: np.ndarray,
    end: np.ndarray, lead: int,
) -> bool:  # fmt: skip
    """Add to `end` the least that the joint rules ask for; failing that, take changes back.

    A column that is linked to `lead` follows it.
    """
    whole = len(start) > 0  # not a literal, which would compile `breaches` twice
    for _ in range(4 * len(rules.terms) + 4 * len(rules.joint) + 1):
        joint, count = 0, 0
        while joint < len(rules.joint) and count == 0:
            count = breaches(rules, rules.joint[joint], start, end, whole)
            joint += count == 0
        if count == 0:
            return True
        row, levels = rules.joint[joint], lattice.levels
        best_price, best_column, best_value = np.inf, -1, 0.0
        for j in range(len(end)):
            held, first, last = end[j], lattice.offsets[j], lattice.offsets[j + 1]
            trigger = rules.rows[row, 0] == PREREQUISITE and rules.rows[row, 1] == j
            # Outward from the value held: down, then back to the patient's own, then up.
            free = rules.named[joint, j] and (j != lead or rules.rows[row, 0] != LINKED)
            for way in range(-1, 2 if free else -1):
                slot = slots_below(levels, first, last, held) + min(way, 0)
                while way == 0 or first <= slot < last:
                    value = levels[slot] if way else start[j]
                    retreats = trigger or (value - held) * (held - start[j]) < 0
                    price = unit[j] * abs(value - held) + RETREAT * retreats
                    if price < best_price and (way == 0 or box[0, j] <= value <= box[1, j]):
                        end[j] = value
                        if breaches(rules, row, start, end, whole) < count:
                            best_price, best_column, best_value = price, j, value
                    if way == 0 or price >= best_price:
                        break
                    slot += way
            end[j] = held
        if best_column < 0:
            return False
        end[best_column] = best_value
    return False
