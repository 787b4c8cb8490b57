"""Plans that use other levers: a pool of them, and the choice among it.

A *lever* is a column with its direction or, for an unordered category, its new level.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from recourse_graph.search.context import Context
from recourse_graph.search.diversity import greedy_map
from recourse_graph.search.first_pass import Proposal
from recourse_graph.search.limits import Searches, costs, subset
from recourse_graph.search.projection import project
from recourse_graph.search.stages import Draft, Findings, Rung, climb, direct, reseed
from recourse_graph.table.schema import Schema, differs
from recourse_graph.tuning import EASED_QUALITY, EASED_SHARE, QUALITY_POWER, REUSE_PRICES

# Shorter and less patient than for the best plan, as another search can stand in.
LADDER = (Rung(direct, roomy=True), Rung(partial(reseed, patience=3, n_left_out=0)))
Levers = frozenset[tuple[int, float]]


def levers(schema: Schema, states: np.ndarray) -> Levers:
    marks = np.where(schema.is_nominal, states[-1], np.sign(states[-1] - states[0]))
    return frozenset((j, marks[j]) for j in np.flatnonzero(differs(states[-1], states[0])).tolist())


def choose(
    schema: Schema, searches: Searches, i: int, pool: Sequence[Draft], k: int, refined: bool = True
) -> list[Draft]:
    """Up to k of search i's pool, best first: the best, and others by greedy DPP MAP.

    Refined plans are as far apart as their levers, raw routes as their ends.
    """
    if len(pool) < 2:
        return list(pool)
    ends = np.array([draft.states[-1] for draft in pool])
    prices = costs(searches, np.full(len(pool), i), ends)
    order = np.lexsort((prices, [len(draft.gives_up) for draft in pool]))
    pool, ends = [pool[n] for n in order], ends[order]
    quality, kept = (prices[order[0]] / prices[order]) ** QUALITY_POWER, list(range(len(pool)))
    if refined:
        used = [levers(schema, draft.states) for draft in pool]
        sizes = schema.gaps(searches.starts[i], ends)
        for a, b in combinations(kept, 2):
            if quality[a] and used[a] <= used[b]:
                # More levers are worth offering only if they let a shared one move less.
                eases = used[a] < used[b] and (sizes[b] < sizes[a]).any()
                quality[b] *= EASED_QUALITY if eases else 0
        kept = [n for n in kept if quality[n]]
        distances = np.array([[_apart(used[a], used[b]) for b in kept] for a in kept])
    else:
        distances = schema.gaps(ends[:, None], ends).sum(axis=-1)
    return [pool[kept[place]] for place in sorted(greedy_map(quality[kept], distances, k))]


def _apart(a: Levers, b: Levers) -> float:
    """Jaccard distance, mostly of the columns: another level of one category is a small change."""
    columns_a, columns_b = {j for j, _ in a}, {j for j, _ in b}
    by_column = len(columns_a ^ columns_b) / len(columns_a | columns_b)
    return 0.95 * by_column + 0.05 * len(a ^ b) / len(a | b)


def add_alternatives(
    context: Context, searches: Searches, findings: Sequence[Findings], k: int
) -> None:
    """Add drafts, in waves of searches that must each avoid a lever of every chosen plan.

    For those still short of k, later waves may use the best plan's lever again, but less of it.
    """
    schema, pools = context.schema, [own.drafts for own in findings]

    def chosen(i: int, most: int) -> list[Draft]:
        return choose(schema, searches, i, pools[i], most)

    for easing in (False, True):
        active = [i for i in range(len(pools)) if 0 < len(chosen(i, k)) < k]
        for wave in range(1, k):
            if not active:
                break
            avoided = [chosen(i, k if easing else wave) for i in active]
            variants = _avoiding(schema, subset(searches, active), avoided, wave, easing)
            found = _search(context, variants, avoided, [findings[i].proposals for i in active])
            going = []
            for i, drafts in zip(active, found, strict=True):
                known = {levers(schema, draft.states) for draft in pools[i]}
                pools[i] += drafts
                grown = any(levers(schema, draft.states) not in known for draft in drafts)
                count = len(chosen(i, k))
                going += [i] * ((grown and count < k) if easing else (grown or count > wave))
            active = going


def _avoiding(
    schema: Schema, searches: Searches, avoided: Sequence[Sequence[Draft]], wave: int, easing: bool
) -> Searches:
    """For each patient, one search for each reuse price.

    It is barred from one lever of each avoided plan, taken in turns, and pays more for the rest.
    """
    variants = subset(searches, np.repeat(np.arange(len(avoided)), len(REUSE_PRICES)))
    bars = np.full((len(variants.starts), max(map(len, avoided)), 2, len(schema.columns)), np.nan)
    for n, (start, (low, high)) in enumerate(zip(variants.starts, variants.limits, strict=True)):
        patient, turn = divmod(n, len(REUSE_PRICES))
        extra = REUSE_PRICES[turn] * searches.change_prices[patient]
        spared = levers(schema, avoided[patient][0].states) if easing else frozenset()
        barred: set[tuple[int, float]] = set()
        for place, draft in enumerate(avoided[patient]):
            end = draft.states[-1]
            used = levers(schema, draft.states) - (spared if place else frozenset())
            reused = [j for j, _ in used]
            variants.change_prices[n, reused] += extra[reused]
            if used & barred or not used:
                continue
            # The smallest changes first: they are the likeliest to have a stand-in.
            sizes = schema.gaps(start, end)
            by_size = sorted((sizes[j], j, mark) for j, mark in used)
            _, j, mark = by_size[(turn + wave - 1) % len(used)]
            barred.add((j, mark))
            limit = start[j] + (end[j] - start[j]) * EASED_SHARE * (easing and not place)
            if schema.is_nominal[j]:
                bars[n, place, :, j] = mark - 0.5, mark + 0.5
            elif mark > 0:
                high[j] = min(high[j], limit)
            else:
                low[j] = max(low[j], limit)
    return variants._replace(barred=np.concatenate([variants.barred, bars], axis=1))


def _search(
    context: Context,
    variants: Searches,
    avoided: Sequence[Sequence[Draft]],
    proposals: Sequence[list[Proposal]],
) -> list[list[Draft]]:
    """For each patient, what their variants find from the latest plan and the first proposals."""
    seeded, each = [], len(REUSE_PRICES)
    for n in range(len(variants.starts)):
        latest = avoided[n // each][-1]
        rows = [latest.states[-1], *(proposal.end for proposal in proposals[n // each])]
        seeds = project(variants, np.full(len(rows), n), np.array(rows))
        seeded.append([Proposal(seed, latest.route, False) for seed in seeds])
    found = climb(LADDER, context, variants, seeded)
    return [
        [d for own in found[n : n + each] for d in own.drafts] for n in range(0, len(found), each)
    ]
