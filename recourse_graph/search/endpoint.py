"""The cheapest state that the model accepts and the data support, by best-first search.

Each round sweeps a few candidates of every search, in one call of the model. A sweep suggests the
next candidates: single changes, a greedy run of drops and shrinks, and the mixes of changes that
would be cheapest if their effects added up. None is trusted until it has been swept itself.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.graph.support import Support, state_is_supported
from recourse_graph.jit import inline_kernel, kernel, run_split
from recourse_graph.model.sweep import Sweep
from recourse_graph.search.context import Context
from recourse_graph.search.limits import (
    Search,
    Searches,
    allows,
    column_cost,
    cost,
    costs,
    fill_spans,
    lowest_below,
    search_at,
    torn,
    within_limits,
)
from recourse_graph.search.projection import companion_prices, make_whole, meet_joint_rules, project
from recourse_graph.search.room import leave_room
from recourse_graph.table.grid import first_at_least
from recourse_graph.table.schema import differs

WIDTH = 4  # states swept for a search in a round
MOST_ROUNDS = 24
GUESSING_ROUNDS = 8  # later ones only drop and shrink
GUESSING_CALLS = 6  # the same where each round is a call of the model
QUEUE = 56  # candidates that a search keeps waiting
KNOWN = 16  # of those places are for candidates that a sweep showed accepted, the rest for guesses
MEMORY = 512  # candidates that it remembers, so that none is tried twice

SLACK = 1.15  # a guess may cost this much more than the best so far, as it may lead below it
DOUBT = 0.02  # a candidate's priority worsens by this share for each further column that it alters
LAST_RESORT = 1e6  # the priority of candidates that are not expected to reach the goal
MOST_LEFT_OUT = 8  # for a state with up to this many changes, a mix without each one is tried

BUCKETS = 32  # of the knapsack
TIE = 1e-9
VALUE, COST, MARGIN = range(3)  # the fields of an option


class Endpoints(NamedTuple):
    ends: np.ndarray
    found: np.ndarray
    closest: np.ndarray  # the state with the best margin, accepted or not
    margins: np.ndarray  # its margin


class Queue(NamedTuple):
    """Each search's waiting candidates, and its best state so far."""

    states: np.ndarray  # [searches, QUEUE, columns]
    priorities: np.ndarray  # [searches, QUEUE]: lowest first, and infinite for a free place
    seen: np.ndarray  # [searches, MEMORY]: an open hash table
    best: np.ndarray
    best_costs: np.ndarray


class ColumnOptions(NamedTuple):
    """For one swept state, the values that each column could take, its cheapest first."""

    table: np.ndarray  # [options, 3]: the value, its cost, and the margin with that change alone
    offsets: np.ndarray  # column j has the rows offsets[j]:offsets[j + 1]


class EndpointFilter(NamedTuple):
    """A further test of each state that would be a search's best so far."""

    admits: Callable[[int, np.ndarray], bool]
    patience: int  # a search ends after this many failures, as each may take many scans


def cheapest_endpoints(
    context: Context, searches: Searches, seeds: Sequence[Any], test: EndpointFilter | None = None
) -> Endpoints:
    """Search from each patient and their seeds, all in lock-step."""
    count, n_columns = searches.starts.shape
    guessing = GUESSING_CALLS if context.surrogate.calls_model else GUESSING_ROUNDS
    queue, support = _seeded_queue(searches, seeds), context.graph.support
    closest, best_margins = searches.starts.copy(), np.full(count, -np.inf)
    taken = np.empty((count, WIDTH, n_columns))
    spans = np.empty((*taken.shape, 2), np.int64)
    counts, failures = np.zeros((2, count), np.int64)
    for round_ in range(MOST_ROUNDS):
        run_split(_take, count, queue, searches, support, round_ < guessing, taken, spans, counts)
        owners, places = np.nonzero(np.arange(WIDTH) < counts[:, None])
        if not len(owners):
            break
        owners, states, swept = owners.copy(), taken[owners, places], spans[owners, places]
        sweep = context.sweep(searches, owners, states, swept)
        if searches.room.any():
            run_split(leave_room, len(owners), searches, owners, states, swept, sweep, grain=256)
        np.maximum.at(best_margins, owners, sweep.own)
        leading = sweep.own == best_margins[owners]
        closest[owners[leading]] = states[leading]
        accepted = (sweep.own >= 0) & differs(states, searches.starts[owners]).any(axis=1)
        accepted &= within_limits(searches, owners, states) & ~torn(searches, owners, states)
        if test is not None:
            prices = np.where(accepted, costs(searches, owners, states), np.inf)
            accepted, refused = _admitted(
                test, owners, states, prices, queue.best_costs.copy(), failures
            )
            # Its neighbours would mostly fail too; they are tried only until a state has passed.
            sweep.own[refused & (queue.best_costs[owners] < np.inf)] = np.nan
        firsts = np.append(0, counts.cumsum())
        run_split(_expand, count, queue, searches, support, firsts, states, swept, sweep, accepted)
        if test is not None:
            queue.priorities[failures >= test.patience] = np.inf
    return Endpoints(queue.best, queue.best_costs < np.inf, closest, best_margins)


def _seeded_queue(searches: Searches, seeds: Sequence[Any]) -> Queue:
    count, n_columns = searches.starts.shape
    queue = Queue(
        states=np.empty((count, QUEUE, n_columns)),
        priorities=np.full((count, QUEUE), np.inf),
        seen=np.zeros((count, MEMORY), np.uint64),
        best=searches.starts.copy(),
        best_costs=np.full(count, np.inf),
    )
    least_changed = project(searches, np.arange(count), searches.starts)
    for i, rows in enumerate(seeds):
        places = slice(KNOWN, KNOWN + 1 + len(rows))
        queue.states[i, places], queue.priorities[i, places] = [least_changed[i], *rows], -1
    return queue


def _admitted(
    test: EndpointFilter, owners: np.ndarray, states: np.ndarray, prices: np.ndarray,
    to_beat: np.ndarray, failures: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    admitted, refused = np.zeros((2, len(states)), bool)
    for i in np.argsort(prices, kind="stable").tolist():
        if prices[i] < to_beat[owner := owners[i]] and failures[owner] < test.patience:
            admitted[i] = test.admits(owner, states[i])
            to_beat[owner] = prices[i] if admitted[i] else to_beat[owner]
            failures[owner] += not admitted[i]
            refused[i] = not admitted[i]
    return admitted, refused


@kernel
def _take(
    begin: int, end: int, queue: Queue, searches: Searches, support: Support, guessing: bool,
    states: np.ndarray, spans: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    """Pop each search's best candidates that lie in dense data, with the values worth sweeping.

    The first is a known improvement, if there is one, so that cheap guesses cannot starve those.
    """
    for i in range(begin, end):
        search, priorities, best = search_at(searches, i), queue.priorities[i], queue.best_costs[i]
        counts[i] = 0
        while counts[i] < states.shape[1]:
            first = lowest_below(priorities[:KNOWN], best - TIE)
            if (first < 0 or counts[i] > 0) and (guessing or best == np.inf):
                guess = lowest_below(
                    priorities[KNOWN:], best * SLACK if first < 0 else priorities[first]
                )
                first = first if guess < 0 else KNOWN + guess
            if first < 0:
                break
            priorities[first], state = np.inf, queue.states[i, first]
            if state_is_supported(support, search.floors, search.stay, search.start, state):
                _copy(state, states[i, counts[i]])
                fill_spans(search, best * SLACK, spans[i, counts[i]])
                counts[i] += 1


@kernel
def _expand(
    begin: int, end: int, queue: Queue, searches: Searches, support: Support, firsts: np.ndarray,
    states: np.ndarray, spans: np.ndarray, sweep: Sweep, accepted: np.ndarray,
) -> None:  # fmt: skip
    """Record each search's best state, and queue the candidates that its sweeps suggest."""
    n_columns = states.shape[1]
    room = searches.rules.grid.shape[1] + 2 * n_columns
    options = ColumnOptions(np.empty((room, 3)), np.zeros(n_columns + 1, np.int64))
    child, tolls = np.empty(n_columns), np.empty((n_columns, 2, 3))
    for i in range(begin, end):
        search, new_best = search_at(searches, i), -1
        for s in range(firsts[i], firsts[i + 1]):
            if accepted[s] and cost(search, states[s]) < queue.best_costs[i] - TIE:
                queue.best_costs[i], new_best = cost(search, states[s]), s
                _copy(states[s], queue.best[i])
        for s in range(firsts[i], firsts[i + 1]):
            state, own = states[s], np.float64(sweep.own[s])
            if np.isnan(own):
                continue
            companion_prices(search, state, tolls)
            _list_options(
                search,
                state,
                spans[s],
                own,
                sweep.undone[s],
                sweep.changed[s],
                tolls,
                options,
                child,
            )
            _queue_single_changes(queue, i, search, state, own, options, child)
            if s == new_best and _count_changes(state, search.start) > 1:
                _copy(state, child)
                _drop_and_shrink(search, support, own, options, child)
                _offer(queue, i, search, state, child, n_columns, np.nan)
            _queue_mixes(queue, i, search, state, own, options, child)


@kernel
def _list_options(
    search: Search, state: np.ndarray, span: np.ndarray, own: float, undone: np.ndarray,
    changed: np.ndarray, tolls: np.ndarray, options: ColumnOptions, trial: np.ndarray,
) -> None:  # fmt: skip
    """Each column at the patient's value, as it is, and wherever it beats all nearer values.

    `tolls` are the `companion_prices`, which add to the cost of a value that carries one.
    """
    table, grid, count = options.table, search.rules.grid, 0
    for j, start in enumerate(search.start):
        first_option, at_start = count, np.float64(undone[j])
        if not search.required[j]:
            table[count, VALUE], table[count, MARGIN], count = start, at_start, count + 1
        if search.required[j] or differs(state[j], start):
            table[count, VALUE], table[count, MARGIN], count = state[j], own, count + 1
        middle = first_at_least(grid, span[j, 0], span[j, 1], start)
        for outward in (range(middle, span[j, 1], 1), range(middle - 1, span[j, 0] - 1, -1)):
            to_beat = -np.inf if search.required[j] else at_start
            for position in outward:
                better = changed[position] > to_beat and grid[position] != start
                if (
                    better
                    and allows(search, j, grid[position])
                    and _toll(tolls, j, start, grid[position]) < np.inf
                ):
                    table[count, VALUE], table[count, MARGIN] = grid[position], changed[position]
                    to_beat = to_beat if search.rules.nominal[j] else changed[position]
                    count += 1
        for option in range(first_option, count):
            value = table[option, VALUE]
            table[option, COST] = column_cost(search, j, value)
            table[option, COST] += _toll(tolls, j, start, value) if differs(value, state[j]) else 0
        if search.rules.in_joint[j] or search.rules.nominal[j] or search.required[j]:
            count = _reprice(search, state, j, table[first_option:count], trial) + first_option
        options.offsets[j + 1] = count


@inline_kernel
def _toll(tolls: np.ndarray, j: int, start: float, value: float) -> float:
    side = int(value > start)
    further = (value - tolls[j, side, 0]) * (2 * side - 1)
    return (
        tolls[j, side, 1] + further * tolls[j, side, 2] if further > 0 and value != start else 0.0
    )


@kernel
def _reprice(
    search: Search, state: np.ndarray, j: int, table: np.ndarray, trial: np.ndarray
) -> int:
    """Keep a column's legal options, at a cost that includes what joint rules add; count them."""
    others, count = cost(search, state) - column_cost(search, j, state[j]), 0
    for option in range(len(table)):
        value, price, margin = table[option, VALUE], table[option, COST], table[option, MARGIN]
        if differs(value, state[j]):
            _copy(state, trial)
            trial[j] = value
            if not meet_joint_rules(search, trial, j) or trial[j] != value:
                continue
            price = max(price, cost(search, trial) - others)
        cheapest = count > 0 and price < table[0, COST]
        if cheapest:
            _copy(table[0], table[count])
        place = 0 if cheapest else count
        table[place, VALUE], table[place, COST], table[place, MARGIN] = value, price, margin
        count += 1
    return count


@kernel
def _queue_single_changes(
    queue: Queue, i: int, search: Search, state: np.ndarray, own: float, options: ColumnOptions,
    child: np.ndarray,
) -> None:  # fmt: skip
    """Each column's cheapest accepted value. While nothing is accepted, its best step uphill."""
    table = options.table
    for j in range(len(state)):
        pick, best = -1, (np.inf, np.inf)
        for option in range(options.offsets[j], options.offsets[j + 1]):
            margin = table[option, MARGIN]
            rank = (table[option, COST] if margin >= 0 else np.inf, -margin)
            if differs(table[option, VALUE], state[j]) and rank < best:
                pick, best = option, rank
        margin = -best[1]
        if pick >= 0 and (margin >= 0 or (queue.best_costs[i] == np.inf and margin > own)):
            _copy(state, child)
            child[j] = table[pick, VALUE]
            _offer(queue, i, search, state, child, j, np.nan if margin >= 0 else margin)


@kernel
def _drop_and_shrink(
    search: Search, support: Support, own: float, options: ColumnOptions, end: np.ndarray
) -> None:
    """Best saving per margin lost first, while the end should stay accepted and does stay dense."""
    table, done, spare = options.table, np.zeros(len(end), np.bool_), own
    while True:
        best, best_column, best_worth = -1, -1, 0.0
        for j in range(len(end)):
            if done[j] or not differs(end[j], search.start[j]):
                continue
            pick = -1
            for option in range(options.offsets[j], options.offsets[j + 1]):
                affordable = own - table[option, MARGIN] <= spare
                if affordable and (pick < 0 or table[option, COST] < table[pick, COST]):
                    pick = option
            held = column_cost(search, j, end[j])
            worth = (held - table[pick, COST]) / (max(own - table[pick, MARGIN], 0.0) + 1e-3)
            if pick >= 0 and worth > best_worth + TIE:
                best, best_column, best_worth = pick, j, worth
        if best < 0:
            return
        done[best_column], was = True, end[best_column]
        end[best_column] = table[best, VALUE]
        if state_is_supported(support, search.floors, search.stay, search.start, end):
            spare -= max(own - table[best, MARGIN], 0.0)
        else:
            end[best_column] = was


@kernel
def _queue_mixes(
    queue: Queue, i: int, search: Search, state: np.ndarray, own: float, options: ColumnOptions,
    child: np.ndarray,
) -> None:  # fmt: skip
    """The cheapest mix of changes; for a promising state, also without each one that it shares."""
    best, choices = queue.best_costs[i], np.empty((2, len(state)), np.int64)
    few = _count_changes(state, search.start) <= MOST_LEFT_OUT
    for left_out in range(-1, len(state) if few and cost(search, state) < best * SLACK else 0):
        choice, j = choices[min(left_out + 1, 1)], left_out
        if j >= 0 and (choices[0, j] == options.offsets[j] or state[j] == search.start[j]):
            continue
        expected = cheapest_mix(options, own, best * SLACK, left_out, choice)
        if expected >= 0 or (best == np.inf and left_out < 0 and expected > -np.inf):
            for j in range(len(state)):
                child[j] = options.table[choice[j], VALUE]
            _offer(queue, i, search, state, child, len(state), expected)
        if expected < 0 and left_out < 0:
            return


@kernel
def _offer(
    queue: Queue, i: int, search: Search, parent: np.ndarray, child: np.ndarray, lead: int,
    guessed_margin: float,
) -> None:  # fmt: skip
    """Queue a candidate. `guessed_margin` is NaN for one that its parent's sweep shows accepted."""
    if not make_whole(search, child, lead):
        return
    price, altered = cost(search, child), _count_changes(child, parent)
    priorities, is_known = queue.priorities[i], np.isnan(guessed_margin)
    if not altered or (is_known and price >= queue.best_costs[i] - TIE):
        return
    if not is_known:
        price *= 1 + DOUBT * (altered - 1)
        price += LAST_RESORT * (1 - guessed_margin) if guessed_margin < 0 else 0.0
    place, last = (0, KNOWN) if is_known else (KNOWN, QUEUE)
    for entry in range(place, last):
        place = entry if priorities[entry] > priorities[place] else place
    if price >= priorities[place]:
        return
    wanted = _is_new(queue.seen[i], child)
    for entry in range(KNOWN, QUEUE if is_known and not wanted else 0):
        if priorities[entry] < np.inf and not _count_changes(queue.states[i, entry], child):
            priorities[entry], wanted = np.inf, True  # it was waiting as a guess
    if wanted:
        _copy(child, queue.states[i, place])
        priorities[place] = price


@kernel
def _is_new(seen: np.ndarray, state: np.ndarray) -> bool:
    """Whether the state's hash is absent from the table, to which it is then added."""
    code = np.uint64(1)
    for bits in state.view(np.uint64):
        code = (code ^ bits ^ (code >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    cell = np.int64(code >> np.uint64(40))
    for _ in range(8):
        cell = (cell + 1) % MEMORY
        if seen[cell] == code:
            return False
        if seen[cell] == 0:
            break
    seen[cell] = code
    return True


@kernel
def _count_changes(one: np.ndarray, other: np.ndarray) -> int:
    count = 0
    for j in range(len(one)):
        count += differs(one[j], other[j])
    return count


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Numba takes seconds to compile `target[:] = source`."""
    for j in range(len(source)):
        target[j] = source[j]


@kernel
def cheapest_mix(
    listed: ColumnOptions, own: float, bound: float, left_out: int, choice: np.ndarray
) -> float:
    """Choose one option for each column; return the margin expected, negative if none will do.

    This is a multiple-choice knapsack, in which the `left_out` column keeps its cheapest option.
    `own` is the state's margin as it is. Only mixes that cost less than `bound` count. If no mix
    can reach the goal, `choice` is the one that comes nearest.
    """
    options, offsets, n_columns = listed.table, listed.offsets, len(choice)
    # For the columns from j on: the most they can gain, their best price per gain, the least price.
    ahead = np.empty((n_columns + 1, 3))
    need, reach, per_gain, least = -own, 0.0, 1e300, 1e300
    for j in range(n_columns, -1, -1):
        if j < n_columns:
            base = choice[j] = offsets[j]
            need -= options[base, MARGIN] - own
            bound -= options[base, COST]
            for option in range(base + 1, offsets[j + 1] if j != left_out else base):
                gain = options[option, MARGIN] - options[base, MARGIN]
                price = options[option, COST] - options[base, COST]
                if gain > 0:
                    per_gain, least = min(per_gain, price / gain), min(least, price)
                if options[option, MARGIN] > options[choice[j], MARGIN]:
                    choice[j] = option
            reach += options[choice[j], MARGIN] - options[base, MARGIN]
        ahead[j, 0], ahead[j, 1], ahead[j, 2] = reach, per_gain, least
    if need > reach:
        return reach - need
    # Dynamic programming over the gain so far; the last bucket holds the mixes that suffice.
    cost, gained = np.empty(BUCKETS + 1), np.empty(BUCKETS + 1)
    trail = np.empty((n_columns, BUCKETS + 1, 2), np.int32)  # option taken, bucket before
    for bucket in range(BUCKETS + 1):
        cost[bucket], gained[bucket] = np.inf, 0.0
    cost[0 if need > 0 else BUCKETS] = 0
    per_bucket = BUCKETS / max(need, 1e-300)
    for j in range(n_columns):
        base, last = offsets[j], offsets[j + 1] if j != left_out else offsets[j]
        for bucket in range(BUCKETS + 1):
            trail[j, bucket, 0] = -1
        for bucket in range(BUCKETS - 1 if last > base + 1 else -1, -1, -1):
            if cost[bucket] + max((need - gained[bucket]) * ahead[j, 1], ahead[j, 2]) >= bound:
                continue
            for option in range(base + 1, last):
                price = cost[bucket] + options[option, COST] - options[base, COST]
                gain = gained[bucket] + options[option, MARGIN] - options[base, MARGIN]
                short = need - gain
                if short <= 0:
                    if price >= bound:
                        continue
                    into, bound = BUCKETS, price
                else:
                    rest = max(short * ahead[j + 1, 1], ahead[j + 1, 2])
                    into = min(int(gain * per_bucket), BUCKETS - 1)
                    if price + rest >= bound or short > ahead[j + 1, 0] or into <= bucket:
                        continue
                    if price - cost[into] >= (gain - gained[into]) * per_gain:
                        continue
                cost[into], gained[into] = price, gain
                trail[j, into, 0], trail[j, into, 1] = option, bucket
    if cost[BUCKETS] == np.inf:
        return -np.inf
    bucket = BUCKETS
    for j in range(n_columns - 1, -1, -1):
        choice[j] = offsets[j]
        if trail[j, bucket, 0] >= 0:
            choice[j], bucket = trail[j, bucket, 0], trail[j, bucket, 1]
    return gained[BUCKETS] - need
