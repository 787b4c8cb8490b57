"""Targets as ranges: how much further each number may go, with the plan as valid as before.

A plan ends at the least change that will do, so a range runs from there onward. Each is first found
with the other values at their targets. Mixes of values are then tried, and the ranges are cut to
leave out those that fail, until a fresh set of mixes all pass.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recourse_graph.graph.support import Support, pairs_hold
from recourse_graph.jit import kernel
from recourse_graph.model.sweep import Sweep
from recourse_graph.rules.checks import FOLLOWED, RuleArrays, end_breaches, is_torn, step_is_legal
from recourse_graph.search.context import Context
from recourse_graph.search.limits import Searches, search_at, subset
from recourse_graph.table.grid import first_above, first_at_least
from recourse_graph.table.schema import differs
from recourse_graph.tuning import LEEWAY, MIXES, ROOM

MOST_ROUNDS = 6  # of cutting; ranges that still fail shrink to their targets


class Targets(NamedTuple):
    """Each field has an entry for each plan."""

    owners: np.ndarray  # positions among the searches
    states: np.ndarray  # [plans, most states, columns]: a shorter plan repeats its last one
    last_steps: np.ndarray  # the state in which each column takes its last value
    signs: np.ndarray  # of that move; 0 for a column that has no range
    reach: np.ndarray  # the far end of each range


def find_leeway(
    context: Context, searches: Searches, owners: np.ndarray, plans: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """[plans, 2, columns] of low and high ends, and for each plan whether every mix was tried."""
    targets = _list_targets(searches, owners, plans)
    ends, spans = targets.reach.copy(), np.empty((*targets.reach.shape, 2), np.int64)
    _fill_spans(searches, targets, LEEWAY * context.schema.spread, spans)
    followed = context.followers(searches.starts, owners, ends)
    from_ends = subset(searches, owners)._replace(starts=followed)  # so that no change is undone
    sweep = context.sweep(from_ends, np.arange(len(ends)), followed, spans)
    _extend_each(searches, context.graph.support, targets, spans, sweep)

    proved, rng = np.ones(len(ends), bool), np.random.default_rng(context.seed)
    open_ = np.flatnonzero(differs(targets.reach, ends).any(axis=1))
    for _ in range(MOST_ROUNDS):
        if not len(open_):
            break
        # A third of the values lie at an end of their range, where a failure is likeliest.
        shares = rng.uniform(-0.25, 1.25, (MIXES, ends.shape[1])).clip(0, 1)
        mixes, counts, proved[open_] = _draw_mixes(targets, open_, searches.rules.ticks[0], shares)
        accepted = context.margins(searches, owners[open_].repeat(counts), mixes) >= 0
        open_ = open_[
            _cut_failures(searches, targets, open_, mixes, counts, accepted, context.schema.spread)
        ]
        open_ = open_[differs(targets.reach[open_], ends[open_]).any(axis=1)]
    targets.reach[open_] = ends[open_]
    proved |= ~differs(targets.reach, ends).any(axis=1)
    return np.sort(np.stack([ends, targets.reach], axis=1), axis=1), proved


def _list_targets(searches: Searches, owners: np.ndarray, plans: Sequence[np.ndarray]) -> Targets:
    steps = np.arange(max(map(len, plans)))
    states = np.array([own.take(steps, axis=0, mode="clip") for own in plans])
    last_steps = (differs(states[:, 1:], states[:, :-1]) * steps[1:, None]).max(axis=1)
    before, ends = np.take_along_axis(states, last_steps[:, None] - 1, axis=1)[:, 0], states[:, -1]
    slides = differs(ends, states[:, 0]) & ~searches.rules.listed[searches.rule_sets[owners]]
    return Targets(
        owners, states, last_steps, np.where(slides, np.sign(ends - before), 0), ends.copy()
    )


@kernel
def _fill_spans(
    searches: Searches, targets: Targets, widest: np.ndarray, spans: np.ndarray
) -> None:
    """The grid's positions from each target onward, as far as the limits allow without a break."""
    for p, owner in enumerate(targets.owners):
        search = search_at(searches, owner)
        grid, offsets = search.rules.grid, search.rules.offsets
        for j, end in enumerate(targets.reach[p]):
            low = max(search.low[j], end - widest[j] * (targets.signs[p, j] < 0))
            high = min(search.high[j], end + widest[j] * (targets.signs[p, j] > 0))
            for bar in range(len(search.barred)):
                below, above = search.barred[bar, 0, j], search.barred[bar, 1, j]
                low = max(low, above) if below < above <= end else low
                high = min(high, below) if end <= below < above else high
            spans[p, j, 0] = spans[p, j, 1] = first_at_least(grid, offsets[j], offsets[j + 1], low)
            if targets.signs[p, j]:
                spans[p, j, 1] = first_above(grid, spans[p, j, 0], offsets[j + 1], high)


@kernel
def _extend_each(
    searches: Searches, support: Support, targets: Targets, spans: np.ndarray, sweep: Sweep
) -> None:
    """Extend each range while the model accepts it, the rules hold and real rows lie there."""
    end, steps = np.empty(targets.reach.shape[1]), np.empty((2, targets.reach.shape[1]))
    for p, owner in enumerate(targets.owners):
        search, last = search_at(searches, owner), targets.states[p, -1]
        grid = search.rules.grid
        for j in range(len(end)):
            end[j] = last[j]
        for j in range(len(end)):
            sign, length = int(targets.signs[p, j]), spans[p, j, 1] - spans[p, j, 0]
            first, count = spans[p, j, 0] if sign > 0 else spans[p, j, 1] - 1, 0
            bound = search.rules.in_joint[j] or search.rules.max_step[j] < np.inf
            while count < length and sweep.changed[p, first + sign * count] >= 0:
                end[j] = grid[first + sign * count]
                if is_torn(search.rules.ties, search.start, end, search.strain) or (
                    bound and not _obeys(search.rules, targets, p, end, steps)
                ):
                    break
                count += 1
            while count:
                end[j] = grid[first + sign * (count - 1)]
                if pairs_hold(support, search.floors, search.stay, last, end, np.int64(1)):
                    break
                count = count * 3 // 4
            targets.reach[p, j], end[j] = end[j] if count else last[j], last[j]


@kernel
def _obeys(rules: RuleArrays, targets: Targets, p: int, end: np.ndarray, steps: np.ndarray) -> bool:
    """Whether plan p breaks no rule with these last values; `steps` is room for two states."""
    start = targets.states[p, 0]
    for step, state in enumerate(targets.states[p]):
        for j in range(len(end)):
            steps[step % 2, j] = end[j] if step >= targets.last_steps[p, j] else state[j]
        if step and not step_is_legal(rules, start, steps[1 - step % 2], steps[step % 2]):
            return False
    for row in range(rules.joint[0], rules.joint[1]):
        if rules.rows[row, FOLLOWED] and end_breaches(rules, row, start, end):
            return False
    return True


@kernel
def _draw_mixes(
    targets: Targets, chosen: np.ndarray, ticks: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mixes at each column's precision, their number for each plan, and whether that is all."""
    mixes, row = np.empty((len(chosen) * len(shares), len(ticks))), 0
    counts, complete = np.empty(len(chosen), np.int64), np.empty(len(chosen), np.bool_)
    widths = np.empty(len(ticks))  # in ticks
    for n, p in enumerate(chosen):
        end, total = targets.states[p, -1], 1.0
        for j in range(len(ticks)):
            widths[j] = (
                np.rint(abs(targets.reach[p, j] - end[j]) * ticks[j]) if targets.signs[p, j] else 0
            )
            total *= widths[j] + 1
        counts[n], complete[n] = min(total, len(shares)), total <= len(shares)
        for m in range(counts[n]):
            rest = np.float64(m)
            for j in range(len(ticks)):
                rest, along = divmod(rest, widths[j] + 1)
                along = along if complete[n] else np.rint(widths[j] * (shares[m, j] if m else 1))
                value = np.rint(end[j] * ticks[j] + targets.signs[p, j] * along) / ticks[j]
                mixes[row, j] = value if along else end[j]
            row += 1
    return mixes[:row], counts, complete


@kernel
def _cut_failures(
    searches: Searches, targets: Targets, chosen: np.ndarray, mixes: np.ndarray,
    counts: np.ndarray, accepted: np.ndarray, spread: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """For each failing mix, halve the range in which it lies furthest out. Says who had one."""
    failed, steps, row = np.zeros(len(chosen), np.bool_), np.empty((2, mixes.shape[1])), 0
    for n, p in enumerate(chosen):
        search = search_at(searches, targets.owners[p])
        rules = search.rules
        end, reach, has_joint = (
            targets.states[p, -1],
            targets.reach[p],
            rules.joint[1] > rules.joint[0],
        )
        for m in range(row, row + counts[n]):
            whole = not is_torn(rules.ties, search.start, mixes[m], search.strain)
            if (
                accepted[m]
                and whole
                and (not has_joint or _obeys(rules, targets, p, mixes[m], steps))
            ):
                continue
            furthest, most, inside, failed[n] = 0, 0.0, True, True
            for j in range(len(end)):
                gap = abs(mixes[m, j] - end[j])
                inside &= not gap > abs(reach[j] - end[j])  # or an earlier cut has left it out
                furthest, most = (
                    (j, gap / spread[j]) if gap / spread[j] > most else (furthest, most)
                )
            if inside and most:
                ticks, sign = rules.ticks[furthest], targets.signs[p, furthest]
                per_sd = spread[furthest] * ticks
                width = min(np.ceil(max(most / 2, ROOM) * per_sd), np.rint(most * per_sd) - 1)
                reach[furthest] = np.rint(end[furthest] * ticks + sign * width) / ticks
        row += counts[n]
    return failed
