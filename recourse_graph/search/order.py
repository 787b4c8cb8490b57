"""Putting a plan's changes in the order that real patients bear out.

A beam search over how far each change has got. A state costs minus the log of the kernel density
in the changed columns; with times, a move also costs by how seldom patients went its way there.
"""

from typing import NamedTuple

import numpy as np

from recourse_graph.graph.density import bell
from recourse_graph.graph.embedding import ABSENT, Embedding, coordinate
from recourse_graph.graph.stays import History
from recourse_graph.graph.support import Support, plan_is_supported, step_is_supported
from recourse_graph.jit import finite_kernel, kernel
from recourse_graph.rules.checks import FUZZ, TIE_SIZE, RuleArrays, needing_tie, step_is_legal
from recourse_graph.search.limits import Search, lowest_below
from recourse_graph.table.schema import differs, moved_columns
from recourse_graph.tuning import (
    DELAY_COST,
    JOINT_STEP_COST,
    LONGEST_MOVE,
    ORDER_BANDWIDTH,
    PRIOR_MOVES,
    TIME_WEIGHT,
    WAIT_WEIGHT,
)

BEAM = 8
ORDER_SAMPLE = 2048
MOST_REFUSALS = 32  # steps found to leave the data before the beam gives up; each is a full scan
RATE = np.float32(0.5 / ORDER_BANDWIDTH**2)


class OrderData(NamedTuple):
    """What the data say about order."""

    embedding: Embedding
    sample: np.ndarray  # [columns, rows] of coordinates
    sample_stays: np.ndarray
    history: History


class Changes(NamedTuple):
    """A plan's changes. Each has *stops*: its start, any that `max_step` needs, and its end."""

    columns: np.ndarray
    offsets: np.ndarray  # change a has the stops offsets[a]:offsets[a + 1]
    values: np.ndarray  # of each stop
    closeness: np.ndarray  # [stops, sample rows]: the kernel between the two
    teams: np.ndarray  # changes with one number are companions, and move in the same steps
    moves: np.ndarray  # for each change, its column's observed moves


class Beam(NamedTuple):
    """[moves made, entry]: the partial orders that are kept."""

    stops: np.ndarray  # that each change has reached
    step_began: np.ndarray  # the stops at which the unfinished step began; else the same
    parents: np.ndarray
    costs: np.ndarray


@kernel
def order_changes(
    search: Search, ends: np.ndarray, support: Support, data: OrderData, max_steps: int, width: int
) -> np.ndarray:
    """The states between two ends; none if no order keeps to the rules, the floors and time."""
    changes = _list_changes(search, ends, data, max_steps)
    # Density is costly, so it is first checked only along the order that wins without it.
    for most_refusals in (0, MOST_REFUSALS):
        states = _beam_search(search, ends[0], changes, support, data, width, most_refusals)
        if not len(states):
            break
        if most_refusals or plan_is_supported(support, search.floors, search.stay, states):
            return states
    states = _all_together(search, ends, max_steps)
    holds = plan_is_supported(support, search.floors, search.stay, states)
    return states if holds and goes_with_time(search, data, states, states) else states[:0]


@kernel
def _list_changes(search: Search, ends: np.ndarray, data: OrderData, max_steps: int) -> Changes:
    """There are none if they would take over `max_steps` moves."""
    before, after, columns = ends[0], ends[1], moved_columns(ends)
    offsets = np.zeros(len(columns) + 1, np.int64)
    values = np.empty(max_steps + len(columns) + 2)
    count = 0
    for a, j in enumerate(columns):
        values[count], count = before[j], count + 1
        while values[count - 1] != after[j] and count - a <= max_steps + 1:
            values[count] = _next_stop(search.rules, j, values[count - 1], after[j])
            count += 1
        offsets[a + 1] = count
        if count - a > max_steps + 1:
            columns, count = columns[:0], 0
            break
    is_category = data.embedding.is_category
    closeness = np.ones((count, len(data.sample_stays)), np.float32)
    if len(columns) > 1:  # a lone change has no order to find
        for a, j in enumerate(columns):
            for stop in range(offsets[a], offsets[a + 1]):
                spot = coordinate(data.embedding, j, values[stop])
                _weigh_by_closeness(data.sample[j], spot, is_category[j], closeness[stop])
    moves = _observed_moves(data, columns, before, after, search.stay)
    teams = _teams(search.rules, before, after, columns)
    return Changes(columns, offsets, values[:count], closeness, teams, moves)


@kernel
def _teams(
    rules: RuleArrays, before: np.ndarray, after: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """A change that a tie needs joins that tie's other changes, unless one of them is a switch."""
    ties, teams = rules.ties, np.empty(len(columns), np.int64)
    for a in range(len(columns)):
        teams[a] = a
    for a, j in enumerate(columns):
        tie = needing_tie(ties, before, after, j)
        for member in range(TIE_SIZE):
            tie = -1 if tie < 0 or rules.listed[int(ties[tie, member])] else tie
        for b in range(len(columns) if tie >= 0 else 0):
            for member in range(TIE_SIZE):
                joining = teams[b] if ties[tie, member] == columns[b] else -1
                for c in range(len(columns)):
                    teams[c] = teams[a] if teams[c] == joining else teams[c]
    return teams


@kernel
def _lagging_team(changes: Changes, began: np.ndarray, stops: np.ndarray) -> int:
    """A team of which some have moved in the unfinished step, and others still must; else -1."""
    for a, team in enumerate(changes.teams):
        for b in range(len(stops) if stops[a] > began[a] else 0):
            if changes.teams[b] == team and began[b] == stops[b] < changes.offsets[b + 1] - 1:
                return team
    return -1


@kernel
def _next_stop(rules: RuleArrays, j: int, value: float, end: float) -> float:
    """The next value toward the end under `max_step`. Stops are even, so that none is a sliver."""
    longest, ticks, sign = rules.max_step[j] * (1 + FUZZ), rules.ticks[j], np.sign(end - value)
    if abs(end - value) <= longest:
        return end
    furthest = value
    for level in rules.grid[rules.offsets[j] : rules.offsets[j + 1]]:
        if rules.listed[j] and sign * furthest < sign * level <= sign * value + longest:
            furthest = level
    if furthest != value:
        return furthest
    here, most = sign * value * ticks, rules.max_step[j] * ticks
    left = sign * end * ticks - here
    even = np.ceil(here + left / np.ceil(left / np.floor(most + 1e-7) - 1e-7) - 1e-7)
    return sign * min(even, np.floor(here + most + 1e-7)) / ticks + 0.0


@kernel
def _beam_search(
    search: Search, start: np.ndarray, changes: Changes, support: Support, data: OrderData,
    width: int, most_refusals: int,
) -> np.ndarray:  # fmt: skip
    """A move that cannot stand as a step of its own shares its step with the next.

    Density is checked only if `most_refusals` is above 0.
    """
    k, n_moves = len(changes.columns), len(changes.values) - len(changes.columns)
    shape = n_moves + 1, width
    stops = np.empty((*shape, k), np.int64)
    beam = Beam(stops, stops.copy(), np.empty(shape, np.int64), np.zeros(shape))
    for a in range(k):
        beam.stops[0, 0, a] = beam.step_began[0, 0, a] = changes.offsets[a]
    before, after, kept, refusals = start.copy(), start.copy(), min(k, 1), 0
    for layer in range(1, n_moves + 1):
        offers = _price_moves(search, changes, data, beam, layer - 1, kept)
        unfinished, kept = np.zeros(len(offers), np.bool_), 0
        while kept < (width if layer < n_moves else 1):
            offer = lowest_below(offers, np.inf)
            if offer < 0:
                break
            price, offers[offer] = offers[offer], np.inf
            if not _extend(beam, layer, kept, offer, unfinished[offer], price):
                continue
            began = beam.step_began[layer - 1, offer // k]
            if (
                not unfinished[offer]
                and _lagging_team(changes, began, beam.stops[layer, kept]) >= 0
            ):
                unfinished[offer], offers[offer] = True, price
                continue
            _write_state(changes, began, before)
            _write_state(changes, beam.stops[layer, kept], after)
            stands = unfinished[offer] or step_is_legal(search.rules, search.start, before, after)
            if stands and most_refusals and not unfinished[offer]:
                stands = step_is_supported(support, search.floors, search.stay, before, after)
                refusals += not stands
            if not stands and layer < n_moves and refusals <= most_refusals:
                unfinished[offer], offers[offer] = True, price + JOINT_STEP_COST
            kept += stands
        if refusals > most_refusals:
            kept = 0
    return _trace_back(changes, beam, start) if kept else np.empty((0, len(start)))


@kernel
def _price_moves(
    search: Search, changes: Changes, data: OrderData, beam: Beam, layer: int, kept: int
) -> np.ndarray:
    """The cost of each kept entry after each change's next move, entry after entry."""
    k = len(changes.columns)
    offers, stops, began = np.full(kept * k, np.inf), np.empty(k, np.int64), np.empty(k)
    others = np.empty((2, len(data.sample_stays)), np.float32)
    for r, stay in enumerate(data.sample_stays):
        others[0, r] = search.stay < 0 or stay != search.stay
    for offer in range(len(offers)):
        entry, mover = divmod(offer, k)
        for a in range(k):
            stops[a] = beam.stops[layer, entry, a] + (a == mover)
            began[a] = changes.values[beam.step_began[layer, entry, a]]
        team = _lagging_team(changes, beam.step_began[layer, entry], beam.stops[layer, entry])
        if stops[mover] == changes.offsets[mover + 1] or (
            team >= 0 and changes.teams[mover] != team
        ):
            continue
        density = _product_sum(changes.closeness, stops, others[0], others[1])
        price = beam.costs[layer, entry] - np.log(density)
        moved, to = changes.columns[mover], changes.values[stops[mover]]
        size = abs(to - changes.values[stops[mover] - 1]) / data.embedding.spread[moved]
        size = LONGEST_MOVE if search.rules.listed[moved] else min(size, LONGEST_MOVE)
        price += WAIT_WEIGHT * size * (len(beam.costs) - 2 - layer)
        urgent = search.urgent[moved]
        for a, j in enumerate(changes.columns):
            waits = search.urgent[j] and stops[a] + 1 < changes.offsets[a + 1]
            price += DELAY_COST * (waits and not urgent)
        if changes.moves.shape[2]:
            share = _share_that_way(data, changes.columns, changes.moves, mover, began, to)
            in_time = urgent or share >= search.least_share
            price = price - TIME_WEIGHT * np.log(share) if in_time else np.inf
        offers[offer] = price
    return offers


@kernel
def _extend(beam: Beam, layer: int, entry: int, offer: int, unfinished: bool, price: float) -> bool:
    """Write the entry that an offer leads to; False if an earlier entry is the same."""
    stops, began = beam.stops[layer], beam.step_began[layer]
    parent, mover = divmod(offer, stops.shape[1])
    beam.parents[layer, entry], beam.costs[layer, entry] = parent, price
    for a in range(stops.shape[1]):
        stops[entry, a] = beam.stops[layer - 1, parent, a] + (a == mover)
        began[entry, a] = beam.step_began[layer - 1, parent, a] if unfinished else stops[entry, a]
    for other in range(entry):
        same = True
        for a in range(stops.shape[1]):
            same &= stops[other, a] == stops[entry, a] and began[other, a] == began[entry, a]
        if same:
            return False
    return True


@kernel
def _write_state(changes: Changes, stops: np.ndarray, state: np.ndarray) -> None:
    for a, j in enumerate(changes.columns):
        state[j] = changes.values[stops[a]]


@kernel
def _trace_back(changes: Changes, beam: Beam, start: np.ndarray) -> np.ndarray:
    """The states at which the winning order's steps end."""
    states, first, entry = np.empty((len(beam.costs), len(start))), len(beam.costs), 0
    for layer in range(len(beam.costs) - 1, -1, -1):
        finished = True
        for a in range(len(changes.columns)):
            finished &= beam.stops[layer, entry, a] == beam.step_began[layer, entry, a]
        if finished:
            first -= 1
            for j in range(len(start)):
                states[first, j] = start[j]
            _write_state(changes, beam.stops[layer, entry], states[first])
        entry = beam.parents[layer, entry]
    return states[first:]


@kernel
def _all_together(search: Search, ends: np.ndarray, max_steps: int) -> np.ndarray:
    """The straight line in the fewest legal, even steps, for columns that must keep pace."""
    before, after, columns, steps = ends[0], ends[1], moved_columns(ends), 0.0
    rules = search.rules
    for j in columns:
        longest = np.floor(rules.max_step[j] * rules.ticks[j] + 1e-7) / rules.ticks[j]
        steps = max(steps, 1.0, np.ceil(abs(after[j] - before[j]) / longest - 1e-7))
    states = np.empty((int(steps) + 1 if 0 < steps <= max_steps else 0, len(before)))
    for step in range(len(states)):
        for j in range(len(before)):
            states[step, j] = after[j] if 2 * step > steps else before[j]
        for j in columns:
            value = before[j] + (after[j] - before[j]) * step / steps
            if 0 < step < steps and not rules.listed[j]:
                states[step, j] = np.floor(value * rules.ticks[j] + 0.5) / rules.ticks[j]
        if step and not step_is_legal(rules, search.start, states[step - 1], states[step]):
            return states[:0]
    return states


@kernel
def goes_with_time(search: Search, data: OrderData, plan: np.ndarray, states: np.ndarray) -> bool:
    """Whether enough patients went the way of each move in `states`, which are part of a plan."""
    if not len(data.history.moves) or search.least_share == 0 or len(states) < 2:
        return True
    columns = moved_columns(plan)
    began = np.empty(len(columns))
    for step in range(1, len(states)):
        before, after = states[step - 1], states[step]
        moves = _observed_moves(data, columns, before, after, search.stay)
        for a, j in enumerate(columns):
            began[a] = before[j]
        for a, j in enumerate(columns):
            if not differs(before[j], after[j]):
                continue
            if _share_that_way(data, columns, moves, a, began, after[j]) < search.least_share:
                return False
    return True


@kernel
def _observed_moves(
    data: OrderData, columns: np.ndarray, before: np.ndarray, after: np.ndarray, own_stay: int
) -> np.ndarray:
    """[mover, one of `columns` or the mover's new value, moves], for the columns that move.

    The other columns are read before a move that goes the plan's way and after one that goes
    against it, so that a move and its reverse meet in the same place.
    """
    history, k, most = data.history, len(columns), 0
    for j in columns:
        most = max(most, history.move_offsets[j + 1] - history.move_offsets[j])
    moves = np.empty((k, k + 1, most), np.float32)
    for a, j in enumerate(columns):
        if not differs(before[j], after[j]):
            continue
        moves[a].fill(ABSENT)
        observed = history.moves[history.move_offsets[j] : history.move_offsets[j + 1]]
        for m, row in enumerate(observed):
            if history.stays[row] == own_stay:
                continue
            was, became = history.values[j, row], history.values[j, row + 1]
            against = (became > was) != (after[j] > before[j])
            against = became == before[j] if data.embedding.is_category[j] else against
            for b, other in enumerate(columns):
                value = history.values[other, row + against]
                moves[a, b, m] = ABSENT if np.isnan(value) else value
            moves[a, a, m], moves[a, k, m] = was, became
    return moves


@finite_kernel
def _share_that_way(
    data: OrderData,
    columns: np.ndarray,
    all_moves: np.ndarray,
    mover: int,
    state: np.ndarray,
    to: float,
) -> float:
    """Of the observed movement over this stretch near this state, the share that went its way."""
    moves, spread, is_category = all_moves[mover], data.embedding.spread, data.embedding.is_category
    before, after, j = moves[mover], moves[len(state)], columns[mover]
    start, end = np.float32(state[mover] / spread[j]), np.float32(to / spread[j])
    low, high, weights = min(start, end), max(start, end), np.empty(len(before), np.float32)
    overlap, crossings = np.float32(0), np.float32(0)
    for m in range(len(weights)):
        part = min(max(before[m], after[m]), high) - max(min(before[m], after[m]), low)
        if is_category[j]:
            part = np.float32(
                (before[m] + after[m] == start + end) & (abs(before[m] - after[m]) == high - low)
            )
        weights[m] = max(part, np.float32(0))
        overlap += weights[m]
        crossings += np.float32(part > 0)
    for b, other in enumerate(columns):
        if b != mover:
            _weigh_by_closeness(moves[b], state[b] / spread[other], is_category[other], weights)
    along, total = np.float32(0), np.float32(0)
    for m in range(len(weights)):
        along += weights[m] * np.float32((after[m] > before[m]) == (end > start))
        total += weights[m]
    prior = PRIOR_MOVES * (overlap + 1e-6) / max(float(crossings), 1.0)
    return float((along + prior) / (total + 2 * prior))


@finite_kernel
def _weigh_by_closeness(cells: np.ndarray, value: float, category: bool, out: np.ndarray) -> None:
    """Multiply `out` by the kernel between each cell and a value."""
    centre, most = np.float32(value), np.float32(1 if category else 1e13)
    rate = RATE * np.float32(4 if category else 1)
    for r in range(len(out)):
        gap = cells[r] - centre
        out[r] = max(out[r] * bell(min(gap * gap, most) * rate), np.float32(1e-3) ** 6)


@finite_kernel
def _product_sum(
    factors: np.ndarray, rows: np.ndarray, weights: np.ndarray, scratch: np.ndarray
) -> float:
    """The sum of `weights` times the chosen rows of `factors`."""
    for r in range(len(scratch)):
        scratch[r] = weights[r]
    for row in rows:
        factor = factors[row]
        for r in range(len(scratch)):
            scratch[r] = max(scratch[r] * factor[r], np.float32(1e-18))
    total = np.float32(0)
    for r in range(len(scratch)):
        total += scratch[r]
    return float(total)
