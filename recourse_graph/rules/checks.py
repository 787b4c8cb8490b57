"""Rules as arrays, and the kernels that test a step against them."""

from typing import NamedTuple

import numpy as np

from recourse_graph.derived.program import follow_rows
from recourse_graph.jit import inline_kernel, kernel
from recourse_graph.table.schema import differs

FROZEN, UP, DOWN, BOUND, TOWARD, MUST_END, STEP, MIN_CHANGE = range(8)
PREREQUISITE, FORBIDDEN, BELOW, AT_MOST, LINKED = range(8, 13)  # the joint kinds
KIND, COLUMN, OTHER, FIRST_TERM, LAST_TERM, FOLLOWED = range(6)  # the fields of a rule's row
TIE_SIZE = 4  # the most columns in a tie between companions
STRAIN = 1.0  # the most that a tie bears
FUZZ = 1e-9
NOISE = 1e-14  # of a value, in a difference of floats


class RuleArrays(NamedTuple):
    """One set of rules; or several, stacked along a first axis.

    A *term* is a condition on one column: a union of spans. A *joint* rule names several columns,
    or a computed one, which the columns that it follows must then keep to it.
    """

    rows: np.ndarray  # [rules, 6]; OTHER is a second column, or the term that triggers the rule
    joint: np.ndarray  # [2]: the joint rules' rows, which come last: the first and past the last
    terms: np.ndarray  # [column, first span, past the last]
    spans: np.ndarray  # [low, high]
    named: np.ndarray  # [joint rules, columns]
    in_joint: np.ndarray  # whether any joint rule names the column
    grid: np.ndarray  # the values to try: the table's, with the rules' edges and within bounds
    offsets: np.ndarray
    nominal: np.ndarray  # an unordered category
    listed: np.ndarray  # no value between two of the grid's is legal
    ticks: np.ndarray  # 10 ** decimals
    max_step: np.ndarray
    min_change: np.ndarray
    program: np.ndarray  # of the computed columns, if a rule names one
    ties: np.ndarray  # between companions: TIE_SIZE columns, as many weights, and an offset


@kernel
def rules_at(stack: RuleArrays, k: int) -> RuleArrays:
    return RuleArrays(
        stack.rows[k], stack.joint[k], stack.terms[k], stack.spans[k], stack.named[k],
        stack.in_joint[k], stack.grid[k], stack.offsets[k], stack.nominal[k], stack.listed[k],
        stack.ticks[k], stack.max_step[k], stack.min_change[k], stack.program[k], stack.ties[k],
    )  # fmt: skip


@kernel
def _outside(terms: np.ndarray, spans: np.ndarray, term: int, state: np.ndarray) -> float:
    """How far a state is outside a term: negative inside it, infinite if the value is missing."""
    value, gap = state[terms[term, 0]], np.inf
    for span in range(terms[term, 1], terms[term, 2]):
        if not np.isnan(value):
            gap = min(gap, max(spans[span, 0] - value, value - spans[span, 1]))
    return gap


@kernel
def joint_breaches(
    rules: RuleArrays, row: int, before: np.ndarray, after: np.ndarray, prepared: np.ndarray
) -> int:
    """How many ways a change breaks a joint rule.

    A prerequisite may also be met in `prepared`. For one step that is `before`; for the two ends
    of a plan it is `after`, since an order may yet be found.
    """
    kind, column, other = rules.rows[row, KIND], rules.rows[row, COLUMN], rules.rows[row, OTHER]
    first, last = rules.rows[row, FIRST_TERM], rules.rows[row, LAST_TERM]
    terms, spans, count = rules.terms, rules.spans, 0
    if kind == PREREQUISITE:
        triggered = differs(after[column], before[column])
        if triggered and other >= 0:
            triggered = (
                _outside(terms, spans, other, after) <= 0 < _outside(terms, spans, other, before)
            )
        for term in range(first, last if triggered else first):
            was = _outside(terms, spans, term, before)
            at_once = terms[term, 0] == column and rules.nominal[column]  # a level has no stages
            count += (was if at_once else min(was, _outside(terms, spans, term, prepared))) > 0
    elif kind == FORBIDDEN:
        for term in range(first, last):
            depth = _outside(terms, spans, term, after)
            if depth > 0:
                return 0
            if depth < _outside(terms, spans, term, before):  # entering, or going deeper
                count = 1
    elif kind == LINKED:  # its terms come in pairs, one pair for each legal combination
        moved = differs(after[column], before[column]) or differs(after[other], before[other])
        count = int(moved and not np.isnan(after[column] + after[other]))
        for term in range(first, last if count else first, 2):
            gap = max(_outside(terms, spans, term, after), _outside(terms, spans, term + 1, after))
            if gap <= 0:
                return 0
    else:
        excess = after[column] - after[other]
        broken = excess > 0 or (excess == 0 and kind == BELOW)
        count += broken and excess > before[column] - before[other] + NOISE * abs(after[column])
    return count


@kernel
def _breaks(rules: RuleArrays, row: int, before: np.ndarray, after: np.ndarray) -> bool:
    kind, column = rules.rows[row, KIND], rules.rows[row, COLUMN]
    if kind >= PREREQUISITE:
        return joint_breaches(rules, row, before, after, before) > 0
    if not differs(after[column], before[column]):
        return False
    change = after[column] - before[column]
    if BOUND <= kind <= MUST_END:
        term = rules.rows[row, FIRST_TERM]
        gap = _outside(rules.terms, rules.spans, term, after)
        was = _outside(rules.terms, rules.spans, term, before)
        edge = rules.spans[rules.terms[term, 1], 0]
        passes = kind == TOWARD and (before[column] < edge) != (after[column] < edge)
        return gap > 0 and (gap >= was or rules.nominal[column] or passes)
    if kind == STEP:
        return abs(change) > rules.max_step[column] * (1 + FUZZ)
    return kind == FROZEN or (kind == UP and change < 0) or (kind == DOWN and change > 0)


@kernel
def _ends_in_breach(rules: RuleArrays, row: int, start: np.ndarray, end: np.ndarray) -> bool:
    kind, column = rules.rows[row, KIND], rules.rows[row, COLUMN]
    change = abs(end[column] - start[column])  # NaN for a missing value
    if (kind == BOUND and change > 0) or (kind == MUST_END and change >= 0):
        return _outside(rules.terms, rules.spans, rules.rows[row, FIRST_TERM], end) > 0
    return kind == MIN_CHANGE and 0 < change < rules.min_change[column] * (1 - FUZZ)


@kernel
def _followed_breaches(
    rules: RuleArrays, row: int, start: np.ndarray, before: np.ndarray, after: np.ndarray,
    whole_plan: bool,
) -> int:  # fmt: skip
    """For a rule on a computed column: in one step or, if `whole_plan`, between a plan's ends."""
    states, starts = np.empty((2, len(start))), np.empty((1, len(start)))
    for j in range(len(start)):
        starts[0, j], states[0, j], states[1, j] = start[j], before[j], after[j]
    follow_rows(rules.program, starts, states)
    kind, before, after = rules.rows[row, KIND], states[0], states[1]
    if not whole_plan:
        return int(_breaks(rules, row, before, after))
    if kind >= PREREQUISITE:
        return joint_breaches(rules, row, before, after, after)
    if _ends_in_breach(rules, row, before, after):
        # Counted by how much is left to do, so that several columns can each do a part.
        was = _outside(rules.terms, rules.spans, rules.rows[row, FIRST_TERM], before)
        gap = _outside(rules.terms, rules.spans, rules.rows[row, FIRST_TERM], after)
        return 1 + int(3 * min(gap / was, 1.0)) if was > 0 else 1
    return int(kind != STEP and _breaks(rules, row, before, after))


@kernel
def end_breaches(rules: RuleArrays, row: int, start: np.ndarray, end: np.ndarray) -> int:
    """How many ways a plan's end breaks a joint rule, whatever the order of its changes."""
    if rules.rows[row, FOLLOWED]:
        return _followed_breaches(rules, row, start, start, end, np.bool_(True))
    return joint_breaches(rules, row, start, end, end)


@kernel
def step_is_legal(
    rules: RuleArrays, start: np.ndarray, before: np.ndarray, after: np.ndarray
) -> bool:
    for row in range(rules.joint[1]):
        if rules.rows[row, FOLLOWED]:
            if _followed_breaches(rules, row, start, before, after, np.bool_(False)):
                return False
        elif _breaks(rules, row, before, after):
            return False
    return True


@inline_kernel
def strain(ties: np.ndarray, tie: int, state: np.ndarray) -> float:
    total = -ties[tie, -1]
    for member in range(TIE_SIZE):
        total += ties[tie, TIE_SIZE + member] * state[int(ties[tie, member])]
    return total


@inline_kernel
def beyond(now: float, was: float, most: float) -> float:
    """How far a strain is beyond `most`, or beyond what it was if that is further; 0 for NaN."""
    over, under = now - max(most, was), now - min(-most, was)
    return over if over > FUZZ else under if under < -FUZZ else 0.0


@kernel
def is_torn(ties: np.ndarray, start: np.ndarray, state: np.ndarray, most: float) -> bool:
    """Whether the state has pulled any companions too far apart."""
    for tie in range(len(ties)):
        if beyond(strain(ties, tie, state), strain(ties, tie, start), most):
            return True
    return False


@kernel
def needing_tie(ties: np.ndarray, start: np.ndarray, end: np.ndarray, j: int) -> int:
    """A tie that the end would tear if column j had not moved; else -1."""
    for tie in range(len(ties)):
        for member in range(TIE_SIZE):
            moved = ties[tie, TIE_SIZE + member] * (end[j] - start[j])
            if ties[tie, member] == j and abs(moved) > 0:
                now, was = strain(ties, tie, end), strain(ties, tie, start)
                if abs(beyond(now - moved, was, STRAIN)) > abs(beyond(now, was, STRAIN)):
                    return tie
    return -1


@kernel
def find_breaches(rules: RuleArrays, states: np.ndarray) -> np.ndarray:
    """[states, rules]: whether the step to a state breaks a rule, or the plan ends in breach."""
    broken, start = np.zeros((len(states), rules.joint[1]), np.bool_), states[:1].copy()
    states = states.copy()
    follow_rows(rules.program, start, states)
    for row in range(rules.joint[1]):
        column, term = rules.rows[row, COLUMN], rules.rows[row, FIRST_TERM]
        left_alone = (
            rules.rows[row, KIND] == TOWARD
            and not rules.rows[row, FOLLOWED]
            and _outside(rules.terms, rules.spans, term, states[0]) <= 0
            and needing_tie(rules.ties, states[0], states[-1], column) < 0
        )
        for step in range(1, len(states)):
            before, after = states[step - 1], states[step]
            moves = differs(after[column], before[column])
            broken[step, row] = _breaks(rules, row, before, after) or (left_alone and moves)
        broken[-1, row] |= _ends_in_breach(rules, row, states[0], states[-1])
    return broken
