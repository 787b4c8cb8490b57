"""Each search's limits and prices, as arrays: what is allowed, and what a state costs.

Rules, a method's own endpoints and the bars on an alternative all end up here, so the search
knows nothing of where a limit came from, and patients with different rules run in lock-step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recourse_graph.graph.support import NO_FLOOR
from recourse_graph.jit import inline_kernel, kernel
from recourse_graph.rules.checks import RuleArrays, is_torn, rules_at
from recourse_graph.rules.reach import limits_where
from recourse_graph.table.grid import first_above, first_at_least
from recourse_graph.table.schema import differs
from recourse_graph.tuning import SURCHARGE

Positions = np.ndarray | Sequence[int]


class Searches(NamedTuple):
    """Every field but the last has an entry for each search. A patient may have several."""

    starts: np.ndarray  # [searches, columns]: the patient
    stays: np.ndarray  # their own stay, or NO_STAY
    limits: np.ndarray  # [searches, 2, columns]: the lowest and highest new value at the end
    way_limits: np.ndarray  # the same on the way there; both are empty where a column is fixed
    required: np.ndarray  # whether the column must take a value within `limits`
    urgent: np.ndarray  # whether it must move first, to put itself or a follower right
    carried: np.ndarray  # whether it moves only as far as a companion needs
    strains: np.ndarray  # the most that an end may put on a tie between companions
    directions: np.ndarray  # 1 where a column only rises all the way, -1 only falls, else 0
    barred: np.ndarray  # [searches, any, 2, columns]: open intervals not to end in; NaN for none
    change_prices: np.ndarray  # of changing a column at all
    unit_prices: np.ndarray  # of moving it by one of its own units
    plain: np.ndarray  # [searches, 2, columns]: moving beyond these values bears a surcharge
    room: np.ndarray  # by which a new value must be free to overshoot, with the goal still met
    floors: np.ndarray  # the least log densities
    least_shares: np.ndarray  # of patients who must have gone a move's way
    concessions: np.ndarray  # added to every margin, in a search that cannot reach the goal
    rule_sets: np.ndarray  # positions in `rules`
    rules: RuleArrays  # stacked


class Search(NamedTuple):
    """One of `Searches`."""

    start: np.ndarray
    stay: int
    low: np.ndarray
    high: np.ndarray
    required: np.ndarray
    urgent: np.ndarray
    carried: np.ndarray
    strain: float
    barred: np.ndarray
    change_price: np.ndarray
    unit_price: np.ndarray
    plain: np.ndarray
    room: np.ndarray
    floors: np.ndarray
    least_share: float
    rules: RuleArrays


def subset(searches: Searches, chosen: Positions) -> Searches:
    """A copy of the chosen searches, which may repeat."""
    *arrays, rules = searches
    return Searches._make([*(np.take(array, chosen, axis=0) for array in arrays), rules])


@kernel
def search_at(searches: Searches, i: int) -> Search:
    return Search(
        searches.starts[i], searches.stays[i], searches.limits[i, 0], searches.limits[i, 1],
        searches.required[i], searches.urgent[i], searches.carried[i], searches.strains[i],
        searches.barred[i], searches.change_prices[i], searches.unit_prices[i], searches.plain[i],
        searches.room[i], searches.floors[i], searches.least_shares[i],
        rules_at(searches.rules, searches.rule_sets[i]),
    )  # fmt: skip


def confined(searches: Searches, ends: np.ndarray) -> Searches:
    """The searches, each allowed only to drop and shrink the changes that lead to its end."""
    near = np.where(searches.rules.nominal[0], ends, searches.starts)
    low = np.maximum(searches.limits[:, 0], np.minimum(near, ends))
    high = np.minimum(searches.limits[:, 1], np.maximum(near, ends))
    return searches._replace(limits=limits_where(differs(ends, searches.starts), low, high))


def pinned(searches: Searches, ends: np.ndarray) -> Searches:
    """The searches, each bound to finish at exactly its end."""
    moved = differs(ends, searches.starts)
    return searches._replace(
        limits=limits_where(moved, ends, ends),
        required=moved,
        barred=searches.barred[:, :0].copy(),
        strains=searches.strains * np.inf,
    )


def on_the_way(searches: Searches) -> Searches:
    """The searches with the limits of a state before the last."""
    return searches._replace(
        limits=searches.way_limits,
        required=searches.urgent & searches.required,
        barred=searches.barred[:, :0].copy(),
        strains=searches.strains * np.inf,
    )


def rules_only(search: Search) -> Search:
    """The search with no regard for density or time."""
    return search._replace(floors=np.full(len(search.floors), NO_FLOOR), least_share=0.0)


def can_change(searches: Searches) -> np.ndarray:
    """[searches, columns]"""
    return searches.limits[:, 0] <= searches.limits[:, 1]


def within_limits(searches: Searches, owners: Positions, ends: np.ndarray) -> np.ndarray:
    """Whether each end has its owner's required values, and changes nothing beyond their limits."""
    return np.logical_not(beyond_limits(searches, owners, ends).any(axis=1))


@kernel
def torn(searches: Searches, owners: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Whether each end has left a companion behind."""
    out = np.empty(len(ends), np.bool_)
    for n, i in enumerate(owners):
        ties = searches.rules.ties[searches.rule_sets[i]]
        out[n] = is_torn(ties, searches.starts[i], ends[n], searches.strains[i])
    return out


def beyond_limits(searches: Searches, owners: Positions, ends: np.ndarray) -> np.ndarray:
    """[ends, columns]"""
    low, high = searches.limits[owners, 0], searches.limits[owners, 1]
    bound = searches.required[owners] | differs(ends, searches.starts[owners])
    bars, spots = searches.barred[owners], ends[:, None]
    barred = ((bars[:, :, 0] < spots) & (spots < bars[:, :, 1])).any(axis=1)
    return bound & ((ends < low) | (high < ends) | barred)


@inline_kernel
def allows(search: Search, j: int, value: float) -> bool:
    """Whether column j may change to this value."""
    allowed = search.low[j] <= value <= search.high[j]
    for bar in range(len(search.barred)):
        allowed &= not search.barred[bar, 0, j] < value < search.barred[bar, 1, j]
    return allowed


@inline_kernel
def column_cost(search: Search, j: int, value: float) -> float:
    if not differs(value, search.start[j]):
        return 0.0
    beyond = max(search.plain[0, j] - value, value - search.plain[1, j], 0.0)
    length = abs(value - search.start[j]) + SURCHARGE * beyond
    return search.change_price[j] + length * search.unit_price[j]


@inline_kernel
def cost(search: Search, end: np.ndarray) -> float:
    """What the search minimises: distance, plus a price for each changed column."""
    total = 0.0
    for j in range(len(end)):
        total += column_cost(search, j, end[j])
    return total


@kernel
def costs(searches: Searches, owners: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The cost of each end for its owner, a position in `searches`."""
    out = np.empty(len(ends))
    for i in range(len(ends)):
        out[i] = cost(search_at(searches, owners[i]), ends[i])
    return out


@kernel
def lowest_below(prices: np.ndarray, limit: float) -> int:
    """The place of the lowest price below the limit, or -1. Near ties go to the first."""
    place = -1
    for entry in range(len(prices)):
        if prices[entry] < limit - 1e-9:
            place, limit = entry, prices[entry]
    return place


@kernel
def fill_spans(search: Search, budget: float, spans: np.ndarray) -> None:
    """For each column, the grid's positions within the limits that cost at most `budget`."""
    grid, offsets = search.rules.grid, search.rules.offsets
    for j in range(len(spans)):
        price = search.unit_price[j]
        reach = (budget - search.change_price[j]) / price if price > 0 else np.inf
        low, high = search.start[j] - reach, search.start[j] + reach
        low = max(low, (low + SURCHARGE * search.plain[0, j]) / (1 + SURCHARGE))
        high = min(high, (high + SURCHARGE * search.plain[1, j]) / (1 + SURCHARGE))
        beyond = 2 * search.room[j] * (reach >= 0)  # to see whether the dearest values have room
        low, high = max(search.low[j], low - beyond), min(search.high[j], high + beyond)
        spans[j, 0] = spans[j, 1] = first_at_least(grid, offsets[j], offsets[j + 1], low)
        if low <= high and (search.required[j] or not search.carried[j]):
            spans[j, 1] = first_above(grid, spans[j, 0], offsets[j + 1], high)
