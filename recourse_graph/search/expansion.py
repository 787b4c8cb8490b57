"""Where the search for the cheapest accepted endpoint looks next.

It is best-first. A *sweep* of a state tells the margin after each one-column change. From that
come new candidates: single changes, a greedy run of drops and shrinks, and the mixes that would be
cheapest if effects added up. Each is trusted only once it has been swept itself.
"""

from __future__ import annotations

import numpy as np

from recourse_graph.graph.cloud import Cloud
from recourse_graph.jit import kernel
from recourse_graph.model.margins import Sweep
from recourse_graph.rules.checks import RuleTable, mend
from recourse_graph.search.frontier import SLACK, TIE, Frontier, push
from recourse_graph.search.knapsack import COST, MARGIN, VALUE, cheapest_mix
from recourse_graph.search.tasks import Tasks, cost_of, is_dense
from recourse_graph.table.lattice import Lattice, slots_below

DOUBT = 0.02  # a guess's priority worsens by this share for each column that it alters
MOST_BARRED = 8
LAST_RESORT = 1e6  # the priority of candidates that are not expected to reach the goal


@kernel
def _list_options(
    tasks: Tasks, task: int, rules: RuleTable, lattice: Lattice, unit: np.ndarray,
    state: np.ndarray, span: np.ndarray, own: float, home: np.ndarray, swept: np.ndarray,
    options: np.ndarray, offsets: np.ndarray,
) -> None:  # fmt: skip
    """For each column, the values that gain more margin than every cheaper one on their side."""
    start, toll, levels = tasks.starts[task], tasks.tolls[task], lattice.levels
    trial = np.empty(len(state))
    whole = cost_of(unit, toll, start, state)
    count = 0
    for j in range(len(state)):
        offsets[j] = count
        first, last, nominal = span[j, 0], span[j, 1], lattice.nominal[j]
        changed = abs(state[j] - start[j]) > 0
        middle = slots_below(levels, first, last, start[j])
        held = toll[j] + abs(state[j] - start[j]) * unit[j] if changed else 0.0
        at_home = to_beat = -np.inf
        # Home, the value held, then outward from home: upward, and downward.
        for turn in range(-2, last - first):
            slot = middle + turn if turn < last - middle else last - 1 - turn
            if turn < 0:
                value, margin = (start[j], home[j]) if turn == -2 else (state[j], own)
                if turn == -1 and not changed:
                    continue
            else:
                to_beat = at_home if turn in (0, last - middle) else to_beat
                if swept[slot] <= to_beat or levels[slot] == start[j]:
                    continue
                value, margin = levels[slot], swept[slot]
                for other in range(tasks.barred.shape[1]):
                    margin = -np.inf if tasks.barred[task, other, j] == value else margin
                if margin == -np.inf:
                    continue
            cost = toll[j] + abs(value - start[j]) * unit[j] if turn > -2 else 0.0
            if rules.tied[j] and abs(value - state[j]) > 0:
                for c in range(len(state)):
                    trial[c] = value if c == j else state[c]
                if (
                    not mend(rules, lattice, unit, tasks.boxes[task], start, trial, j)
                    or trial[j] != value
                ):
                    continue
                cost = max(cost, cost_of(unit, toll, start, trial) - whole + held)
            options[count, VALUE], options[count, COST], options[count, MARGIN] = (
                value,
                cost,
                margin,
            )
            if cost < options[offsets[j], COST]:
                for field in range(3):
                    cheaper = options[count, field]
                    options[count, field], options[offsets[j], field] = (
                        options[offsets[j], field],
                        cheaper,
                    )
            count += 1
            at_home = margin if turn == -2 else at_home
            to_beat = to_beat if nominal else margin
    offsets[len(state)] = count


@kernel
def _best_single(options: np.ndarray, first: int, last: int, held: float) -> int:
    """The cheapest other value that is accepted; failing that, the one that comes nearest."""
    pick, best = -1, (np.inf, np.inf)
    for option in range(first, last):
        margin = options[option, MARGIN]
        rank = (options[option, COST] if margin >= 0 else np.inf, -margin)
        if abs(options[option, VALUE] - held) > 0 and rank < best:
            pick, best = option, rank
    return pick


@kernel
def _descend(
    tasks: Tasks, task: int, cloud: Cloud, unit: np.ndarray, options: np.ndarray,
    offsets: np.ndarray, own: float, row: np.ndarray,
) -> None:  # fmt: skip
    """Drop or shrink, best saving per margin lost first, while the row should stay accepted."""
    start, toll = tasks.starts[task], tasks.tolls[task]
    done = np.zeros(len(row), np.bool_)
    spare = own
    for _ in range(len(row)):
        best, best_column, best_worth = -1, -1, 0.0
        for j in range(len(row)):
            if done[j] or not abs(row[j] - start[j]) > 0:
                continue
            held = toll[j] + abs(row[j] - start[j]) * unit[j]
            pick = -1
            for option in range(offsets[j], offsets[j + 1]):
                affordable = own - options[option, MARGIN] <= spare
                if affordable and (pick < 0 or options[option, COST] < options[pick, COST]):
                    pick = option
            if pick >= 0:
                worth = (held - options[pick, COST]) / (
                    max(own - options[pick, MARGIN], 0.0) + 1e-3
                )
                if worth > best_worth + TIE:
                    best, best_column, best_worth = pick, j, worth
        if best < 0:
            return
        done[best_column], was = True, row[best_column]
        row[best_column] = options[best, VALUE]
        if is_dense(cloud, row, tasks.stays[task], tasks.floors[task]):
            spare -= max(own - options[best, MARGIN], 0.0)
        else:
            row[best_column] = was


@kernel
def expand(
    begin: int, end: int, frontier: Frontier, tasks: Tasks, rules: RuleTable, lattice: Lattice,
    cloud: Cloud, unit: np.ndarray, firsts: np.ndarray, states: np.ndarray, spans: np.ndarray,
    sweep: Sweep, accepted: np.ndarray,
) -> None:  # fmt: skip
    """Record each task's accepted states, and queue the candidates that the sweeps suggest."""
    n_columns = states.shape[1]
    options = np.empty((len(lattice.levels) + 2 * n_columns, 3))
    offsets, choice = np.empty(n_columns + 1, np.int64), np.empty(n_columns, np.int64)
    child = np.empty(n_columns)
    for task in range(begin, end):
        start, toll, box = tasks.starts[task], tasks.tolls[task], tasks.boxes[task]
        leader = -1
        for i in range(firsts[task], firsts[task + 1]):
            cost = cost_of(unit, toll, start, states[i])
            if accepted[i] and cost < frontier.best_cost[task] - TIE:
                frontier.best_cost[task], leader = cost, i
                for j in range(n_columns):
                    frontier.best[task, j] = states[i, j]
        best = frontier.best_cost[task]
        for i in range(firsts[task], firsts[task + 1]):
            state, own = states[i], np.float64(sweep.own[i])
            _list_options(
                tasks, task, rules, lattice, unit, state, spans[i], own, sweep.home[i],
                sweep.levels[i], options, offsets,
            )  # fmt: skip
            whole, changes = cost_of(unit, toll, start, state), 0
            for j in range(n_columns):
                changes += abs(state[j] - start[j]) > 0
            # Moves: each column's cheapest accepted change; the descent; a mix; one for each
            # changed column that does without it.
            for move in range(2 * n_columns + 2):
                j, sure, priority = move % n_columns, move <= n_columns, 0.0
                for c in range(n_columns):
                    child[c] = state[c]
                if move < n_columns:
                    pick = _best_single(options, offsets[j], offsets[j + 1], state[j])
                    if pick < 0:
                        continue
                    child[j], margin = options[pick, VALUE], options[pick, MARGIN]
                    if margin < 0:  # only worth a try as a step uphill, while nothing is accepted
                        if best < np.inf or margin <= own:
                            continue
                        sure, priority = False, LAST_RESORT * (1 - margin)
                elif move == n_columns:
                    if i != leader or changes < 2:
                        continue
                    _descend(tasks, task, cloud, unit, options, offsets, own, child)
                else:
                    barred = move - n_columns - 2
                    if barred >= 0:
                        useful = changes <= MOST_BARRED and whole < best * SLACK
                        if not useful or not abs(state[barred] - start[barred]) > 0:
                            continue
                    expected = cheapest_mix(options, offsets, own, best * SLACK, barred, choice)
                    if expected < 0 and (best < np.inf or barred >= 0 or expected == -np.inf):
                        continue
                    priority = 0.0 if expected >= 0 else LAST_RESORT * (1 - expected)
                    for c in range(n_columns):
                        child[c] = options[choice[c], VALUE]
                lead = j if move < n_columns else n_columns
                if len(rules.joint) and not mend(rules, lattice, unit, box, start, child, lead):
                    continue
                cost, altered = cost_of(unit, toll, start, child), 0
                for c in range(n_columns):
                    altered += abs(child[c] - state[c]) > 0
                if altered and (not sure or cost < best - TIE):
                    priority += cost * (1 + DOUBT * (altered - 1))
                    push(frontier, task, child, priority, cost if sure else np.nan)
