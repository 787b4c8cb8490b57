"""Plans that use other levers: a pool of them, and the choice among it.

A *lever* is a column with its direction or, for an unordered category, its new level.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from recourse_graph.search.direct import LONG, direct_ways
from recourse_graph.search.diversity import greedy_map
from recourse_graph.search.problem import Problem, Proposal
from recourse_graph.search.second_pass import Way
from recourse_graph.search.tasks import Tasks, subset

REUSE_TOLLS = (0.0, 0.5, 2.0)  # one search each: the extra cost of a lever already in use
PATIENCE = 3  # less than for the best plan, as another search can stand in
QUALITY_POWER = 0.5
EASED = 0.75  # the share of the best plan's change that an easier plan may use
FALLBACK = 0.01  # the relative quality of such a plan: it is chosen last


def levers(problem: Problem, states: np.ndarray) -> frozenset[tuple[int, float]]:
    change = states[-1] - states[0]
    marks = np.where(problem.space.lattice.nominal, states[-1], np.sign(change))
    return frozenset((j, marks[j]) for j in np.flatnonzero(np.abs(change) > 0).tolist())


def choose(problem: Problem, pool: Sequence[Way], k: int, refined: bool = True) -> list[int]:
    """Up to k of the pool by greedy DPP MAP; its first way stays first, the rest go by cost.

    Refined ways are as far apart as their levers, raw routes as their ends.
    """
    if k == 1 or len(pool) < 2:
        return list(range(min(1, len(pool))))
    start, ends = pool[0].states[0], np.array([way.states[-1] for way in pool])
    costs = problem.space.cost(start, ends)
    kept = [0, *(1 + np.argsort(costs[1:], kind="stable")).tolist()]
    quality = (costs[0] / costs) ** QUALITY_POWER
    if refined:
        used, sizes = (
            [levers(problem, way.states) for way in pool],
            problem.schema.gaps(start, ends),
        )
        for a, b in combinations(kept, 2):
            if quality[a] and used[a] <= used[b]:
                # More levers are worth offering only if they let a shared one move less.
                eases = used[a] < used[b] and (sizes[b] < sizes[a]).any()
                quality[b] *= FALLBACK if eases else 0
        kept = [i for i in kept if quality[i]]
        distances = np.array([[_apart(used[a], used[b]) for b in kept] for a in kept])
    else:
        distances = problem.schema.gaps(ends[kept][:, None], ends[kept]).sum(axis=-1)
    return [kept[place] for place in sorted(greedy_map(quality[kept], distances, k))]


def _apart(a: frozenset[tuple[int, float]], b: frozenset[tuple[int, float]]) -> float:
    """Jaccard distance, mostly of the columns: another level of one category is a small change."""
    columns_a, columns_b = {j for j, _ in a}, {j for j, _ in b}
    by_column = len(columns_a ^ columns_b) / len(columns_a | columns_b)
    return 0.95 * by_column + 0.05 * len(a ^ b) / len(a | b)


def rethink_long(
    problem: Problem, tasks: Tasks, proposals: Sequence[Sequence[Proposal]], pools: list[list[Way]]
) -> None:
    """Replace a long first way by a cheaper one with other levers, if one wave finds any."""
    long = [
        i for i, pool in enumerate(pools) if pool and len(levers(problem, pool[0].states)) >= LONG
    ]
    if not long:
        return
    offers, firsts = [proposals[i] for i in long], [pools[i] for i in long]
    for i, ways in zip(
        long, _wave(problem, subset(tasks, long), offers, firsts, 1, False), strict=True
    ):
        best = min([pools[i][0].states, *ways], key=lambda s: problem.space.cost(s[0], s[-1]))
        pools[i] = [pools[i][0]._replace(states=best)]


def widen(
    problem: Problem,
    tasks: Tasks,
    proposals: Sequence[Sequence[Proposal]],
    pools: list[list[Way]],
    k: int,
) -> None:
    """Add to each pool, in waves of searches that must each avoid a lever of every chosen plan.

    For those still short of k, later waves may use the best plan's lever again, but less of it.
    """
    for easing in (False, True):
        chosen = {i: choose(problem, pool, k) for i, pool in enumerate(pools) if pool}
        active = [i for i in chosen if len(chosen[i]) < k]
        for wave in range(1, k):
            if not active:
                break
            avoided = [
                [pools[i][n] for n in choose(problem, pools[i], k if easing else wave)]
                for i in active
            ]
            offers = [proposals[i] for i in active]
            found = _wave(problem, subset(tasks, active), offers, avoided, wave, easing)
            going = []
            for i, ways in zip(active, found, strict=True):
                known = {levers(problem, way.states) for way in pools[i]}
                pools[i] += [pools[i][0]._replace(states=states) for states in ways]
                grown = any(levers(problem, states) not in known for states in ways)
                count = len(choose(problem, pools[i], k))
                going += [i] * ((grown and count < k) if easing else (grown or count > wave))
            active = going


def _wave(
    problem: Problem,
    tasks: Tasks,
    proposals: Sequence[Sequence[Proposal]],
    avoided: Sequence[Sequence[Way]],
    wave: int,
    easing: bool,
) -> list[list[np.ndarray]]:
    """For each person, the ways that one search for each toll finds."""
    each = len(REUSE_TOLLS)
    variants = subset(tasks, np.repeat(np.arange(len(avoided)), each))
    shape = len(variants.starts), max(map(len, avoided)), tasks.starts.shape[1]
    variants = variants._replace(barred=np.full(shape, np.nan))
    seeds = []
    for task in range(len(variants.starts)):
        person, turn = divmod(task, each)
        _avoid(problem, variants, task, avoided[person], turn + wave - 1, REUSE_TOLLS[turn], easing)
        rows = [avoided[person][-1].states[-1], *(proposal.end for proposal in proposals[person])]
        seeds.append(_legal_seeds(problem, variants, task, rows))
    ways = direct_ways(problem, variants, seeds, PATIENCE)[0]
    return [[way for way in ways[i : i + each] if len(way)] for i in range(0, len(ways), each)]


def _avoid(
    problem: Problem,
    tasks: Tasks,
    task: int,
    chosen: Sequence[Way],
    turn: int,
    toll: float,
    easing: bool,
) -> None:
    """Bar one lever of each chosen way, taking turns among them, and put a toll on the rest."""
    start = tasks.starts[task]
    spared = levers(problem, chosen[0].states) if easing else frozenset()
    barred: set[tuple[int, float]] = set()
    for place, way in enumerate(chosen):
        used = levers(problem, way.states) - (spared if place else frozenset())
        for j, _ in used:
            tasks.tolls[task, j] += toll * problem.space.toll[j]
        if used & barred or not used:
            continue
        # The smallest changes first: they are the likeliest to have a stand-in.
        sizes = problem.schema.gaps(start, way.states[-1])
        j, mark = sorted(used, key=lambda lever: (sizes[lever[0]], lever))[turn % len(used)]
        barred.add((j, mark))
        limit = start[j] + (way.states[-1, j] - start[j]) * EASED * (easing and not place)
        if problem.space.lattice.nominal[j]:
            tasks.barred[task, place, j] = mark
        elif mark > 0:
            tasks.boxes[task, 1, j] = min(tasks.boxes[task, 1, j], limit)
        else:
            tasks.boxes[task, 0, j] = max(tasks.boxes[task, 0, j], limit)


def _legal_seeds(
    problem: Problem, tasks: Tasks, task: int, rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    barred = (np.array(rows)[:, None] == tasks.barred[task]).any(axis=1)
    allowed = np.where(barred, tasks.starts[task], rows)
    return list(problem.project(tasks, np.full(len(rows), task), allowed))
