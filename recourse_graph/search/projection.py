"""The nearest legal state to a wanted one, with its companions carried and joint rules met."""

import numpy as np

from recourse_graph.jit import kernel, run_split
from recourse_graph.rules.checks import (
    COLUMN,
    KIND,
    LAST_TERM,
    LINKED,
    PREREQUISITE,
    TIE_SIZE,
    beyond,
    end_breaches,
    is_torn,
    strain,
)
from recourse_graph.search.limits import Positions, Search, Searches, allows, column_cost, search_at
from recourse_graph.table.grid import first_above, first_at_least
from recourse_graph.table.schema import differs

RETREAT = 1e6  # the price of meeting a rule by taking a change back, rather than adding one
MOST_CARRIES = 32  # for one state; ties that undo each other's work never settle


def project(searches: Searches, owners: Positions, rows: np.ndarray) -> np.ndarray:
    """Each row as the nearest state that is legal for its owner, a position in `searches`.

    This is how another patient's row is read as a pattern: the owner keeps what they cannot
    change, the rest is clamped and rounded, companions are carried, and joint rules are met.
    """
    rows = np.array(rows, dtype=np.float64, order="C")
    run_split(_project, len(rows), searches, np.asarray(owners, np.int64), rows, grain=1024)
    return rows


@kernel
def _project(
    begin: int, end: int, searches: Searches, owners: np.ndarray, rows: np.ndarray
) -> None:
    for i in range(begin, end):
        search, row = search_at(searches, owners[i]), rows[i]
        start = search.start
        for j in range(len(row)):
            wanted, row[j] = row[j], start[j]
            if search.low[j] <= search.high[j] and differs(wanted, start[j]):
                value = _nearest_allowed(search, j, wanted)
                stands_for = value == wanted or not search.rules.nominal[j]
                if stands_for and (value - start[j]) * (wanted - start[j]) > 0:
                    row[j] = value
            if search.required[j] and row[j] == start[j]:
                value = _nearest_allowed(search, j, start[j])
                row[j] = start[j] if np.isnan(value) else value
        # A row that stays torn is no endpoint, but a search can still start from it.
        if not make_whole(search, row, len(row)) and not meet_joint_rules(search, row, len(row)):
            for j in range(len(row)):
                row[j] = start[j]


@kernel
def _nearest_allowed(search: Search, j: int, wanted: float) -> float:
    """The nearest value at the column's precision that it may change to; NaN if there is none."""
    rules, low, high = search.rules, search.low[j], search.high[j]
    wanted, ticks = min(max(wanted, low), high), rules.ticks[j]
    value = np.rint(wanted * ticks) / ticks
    if not rules.listed[j] and allows(search, j, value):
        return value
    first, last = rules.offsets[j], rules.offsets[j + 1]
    above = first_at_least(rules.grid, first, last, wanted)
    below = above - 1
    while above < last and not allows(search, j, rules.grid[above]):
        above += 1
    while below >= first and not allows(search, j, rules.grid[below]):
        below -= 1
    if below >= first and (
        above == last or wanted - rules.grid[below] < rules.grid[above] - wanted
    ):
        return rules.grid[below]
    return rules.grid[above] if above < last else np.nan


@kernel
def make_whole(search: Search, end: np.ndarray, lead: int) -> bool:
    """Add to `end` what its changes bring with them; False if that cannot be done.

    `lead` is the column whose change should be kept, if any.
    """
    for j in range(len(end) if len(search.rules.ties) else 0):
        end[j] = search.start[j] if search.carried[j] and not search.required[j] else end[j]
    for _ in range(2):  # meeting a rule may strain a tie again
        if not (_carry_companions(search, end, lead) and meet_joint_rules(search, end, lead)):
            return False
        if not search.rules.joint[1] > search.rules.joint[0] or not is_torn(
            search.rules.ties, search.start, end, search.strain
        ):
            return True
    return False


@kernel
def _carry_companions(search: Search, end: np.ndarray, lead: int) -> bool:
    """Move the cheapest companion as far as each tie needs; failing that, take changes back."""
    ties, start = search.rules.ties, search.start
    tie, whole, fixes = np.int64(0), 0, 0
    while whole < len(ties):
        excess = beyond(strain(ties, tie, end), strain(ties, tie, start), search.strain)
        if not excess:
            tie, whole = (tie + 1) % len(ties), whole + 1
            continue
        best_price, best_column, best_value = np.inf, -1, 0.0
        for member in range(TIE_SIZE):
            j, weight = int(ties[tie, member]), ties[tie, TIE_SIZE + member]
            value = _as_far_as(search, j, end[j], end[j] - excess / weight) if weight else end[j]
            if value != end[j]:
                price = column_cost(search, j, value) - column_cost(search, j, end[j])
                if (value - end[j]) * (end[j] - start[j]) < 0:
                    price = RETREAT * (1 + (j == lead)) - price
                price += RETREAT / 2 * max(1 - abs((value - end[j]) * weight / excess), 0.0)
                if price < best_price:
                    best_price, best_column, best_value = price, j, value
        if best_column < 0 or fixes == MOST_CARRIES:
            return False
        end[best_column], whole, fixes = best_value, 0, fixes + 1
    return True


@kernel
def _as_far_as(search: Search, j: int, held: float, wanted: float) -> float:
    """From `held`, the first legal value that reaches `wanted`, or else the furthest on the way."""
    grid, first, last = search.rules.grid, search.rules.offsets[j], search.rules.offsets[j + 1]
    way, start, found = 1 if wanted > held else -1, search.start[j], held
    position = (
        first_above(grid, first, last, held)
        if way > 0
        else first_at_least(grid, first, last, held) - 1
    )
    retreats = way * (start - held) > 0
    while first <= position < last and way * (wanted - found) > 0:
        if retreats and way * (grid[position] - start) >= 0:
            break
        found = grid[position] if allows(search, j, grid[position]) else found
        position += way
    return start if retreats and way * (wanted - found) > 0 and not search.required[j] else found


@kernel
def companion_prices(search: Search, state: np.ndarray, prices: np.ndarray) -> None:
    """Fill [columns, down or up, 3] with where a column starts to carry a companion, and the price.

    That is the value, the price of passing it at all, and the price of each unit further.
    """
    ties, start = search.rules.ties, search.start
    for j in range(len(state)):
        prices[j, 0, 0], prices[j, 1, 0] = -np.inf, np.inf
    for tie in range(len(ties)):
        now, was = strain(ties, tie, state), strain(ties, tie, start)
        for member in range(TIE_SIZE if abs(now) >= 0 else 0):
            j, weight = int(ties[tie, member]), ties[tie, TIE_SIZE + member]
            for side in range(2 if weight else 0):
                way = 2 * side - 1
                limit = max(search.strain, was) if way * weight > 0 else min(-search.strain, was)
                edge = state[j] + (limit - now) / weight
                if way * edge >= way * prices[j, side, 0]:
                    continue
                prices[j, side, 0], prices[j, side, 1], prices[j, side, 2] = edge, np.inf, 0.0
                for other in range(TIE_SIZE):
                    k, pace = int(ties[tie, other]), -way * weight / ties[tie, TIE_SIZE + other]
                    is_free = search.high[k] > state[k] if pace > 0 else search.low[k] < state[k]
                    if (
                        k != j
                        and np.isfinite(pace)
                        and is_free
                        and pace * (state[k] - start[k]) >= 0
                    ):
                        fixed = 0.0 if differs(state[k], start[k]) else search.change_price[k]
                        if fixed < prices[j, side, 1]:
                            prices[j, side, 1], prices[j, side, 2] = (
                                fixed,
                                abs(pace) * search.unit_price[k],
                            )


@kernel
def meet_joint_rules(search: Search, end: np.ndarray, lead: int) -> bool:
    """Add to `end` the least that the joint rules ask for; failing that, take changes back.

    A column that is linked to `lead` follows it. False if the rules cannot be met.
    """
    rules = search.rules
    first, last = rules.joint[0], rules.joint[1]
    for _ in range(4 * (last - first + (rules.rows[last - 1, LAST_TERM] if last else 0)) + 1):
        row, count = first, 0
        while row < last and count == 0:
            count = end_breaches(rules, row, search.start, end)
            row += count == 0
        if row == last:
            return True
        best_price, best_column, best_value = np.inf, -1, 0.0
        for j in range(len(end)):
            usable = rules.named[row - first, j] and not search.carried[j]
            if usable and (j != lead or rules.rows[row, KIND] != LINKED):
                price, value = _cheapest_fix(search, row, count, end, j, best_price)
                if price < best_price:
                    best_price, best_column, best_value = price, j, value
        if best_column < 0:
            return False
        end[best_column] = best_value
    return False


@kernel
def _cheapest_fix(
    search: Search, row: int, count: int, end: np.ndarray, j: int, best_price: float
) -> tuple[float, float]:
    """The price and value of column j that leave fewer than `count` breaches of a rule."""
    rules, start, held = search.rules, search.start, end[j]
    first, last, best_value = rules.offsets[j], rules.offsets[j + 1], held
    triggers = rules.rows[row, KIND] == PREREQUISITE and rules.rows[row, COLUMN] == j
    for way in range(-1, 2):  # outward from the value held: down, to the patient's own, and up
        position = first_at_least(rules.grid, first, last, held) + min(way, 0)
        while way == 0 or first <= position < last:
            end[j] = rules.grid[position] if way else start[j]
            retreats = triggers or (end[j] - held) * (held - start[j]) < 0
            price = search.unit_price[j] * abs(end[j] - held) + RETREAT * retreats
            legal = allows(search, j, end[j]) if way else not search.required[j]
            if price < best_price and legal and end_breaches(rules, row, start, end) < count:
                best_price, best_value = price, end[j]
            if way == 0 or price >= best_price:
                break
            position += way
    end[j] = held
    return best_price, best_value
