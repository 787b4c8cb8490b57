"""Plans that use other levers: a pool of them, and the choice among it.

A *lever* is a column with its direction or, for an unordered category, its new level.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from recourse_graph.search.diversity import greedy_map
from recourse_graph.search.frontier import Tasks
from recourse_graph.search.problem import Problem, Proposal, subset
from recourse_graph.search.second_pass import Way, direct_ways

REUSE_TOLLS = (0.0, 0.5, 2.0)  # one search each: the extra cost of a lever already in use
PATIENCE = 3  # less than for the best plan, as another search can stand in
QUALITY_POWER = 0.5


def levers(problem: Problem, states: np.ndarray) -> frozenset[tuple[int, float]]:
    change = states[-1] - states[0]
    marks = np.where(problem.space.lattice.nominal, states[-1], np.sign(change))
    return frozenset((j, marks[j]) for j in np.flatnonzero(np.abs(change) > 0).tolist())


def choose(problem: Problem, pool: Sequence[Way], k: int, refined: bool = True) -> list[int]:
    """Up to k of the pool by greedy DPP MAP; its first way stays first, the rest go by cost.

    Refined ways are as far apart as their levers (Jaccard), and one that only adds levers to a
    better one is passed over. Raw routes are as far apart as their ends.
    """
    if k == 1 or len(pool) < 2:
        return list(range(min(1, len(pool))))
    ends = np.array([way.states[-1] for way in pool])
    costs = problem.space.cost(pool[0].states[0], ends)
    kept = [0, *(1 + np.argsort(costs[1:], kind="stable")).tolist()]
    if refined:
        used = [levers(problem, way.states) for way in pool]
        kept = [
            i
            for place, i in enumerate(kept)
            if not any(used[other] <= used[i] for other in kept[:place])
        ]
        distances = np.array([[_apart(used[a], used[b]) for b in kept] for a in kept])
    else:
        distances = problem.schema.gaps(ends[kept][:, None], ends[kept]).sum(axis=-1)
    chosen = greedy_map((costs[0] / costs[kept]) ** QUALITY_POWER, distances, k)
    return [kept[place] for place in sorted(chosen)]


def _apart(a: frozenset[tuple[int, float]], b: frozenset[tuple[int, float]]) -> float:
    """Jaccard distance, mostly of the columns: another level of one category is a small change."""
    columns_a, columns_b = {j for j, _ in a}, {j for j, _ in b}
    by_column = len(columns_a ^ columns_b) / len(columns_a | columns_b)
    return 0.95 * by_column + 0.05 * len(a ^ b) / len(a | b)


def widen(
    problem: Problem,
    tasks: Tasks,
    proposals: Sequence[Sequence[Proposal]],
    pools: list[list[Way]],
    k: int,
) -> None:
    """Add to each pool, in waves of searches that must each avoid a lever of every chosen plan."""
    active = [person for person, pool in enumerate(pools) if pool]
    for wave in range(1, k):
        if not active:
            break
        owners = np.repeat(active, len(REUSE_TOLLS))
        variants = subset(tasks, owners)
        variants = variants._replace(
            barred=np.full((len(owners), wave, tasks.starts.shape[1]), np.nan)
        )
        seeds = []
        for place, person in enumerate(active):
            chosen = [pools[person][i] for i in choose(problem, pools[person], wave)]
            for turn, toll in enumerate(REUSE_TOLLS):
                task = place * len(REUSE_TOLLS) + turn
                _avoid(problem, variants, task, chosen, turn + wave - 1, toll)
                rows = [chosen[-1].states[-1], *(proposal.end for proposal in proposals[person])]
                seeds.append(_legal_seeds(problem, variants, task, rows))
        grown = set()
        for person, states in zip(
            owners.tolist(), direct_ways(problem, variants, seeds, PATIENCE)[0], strict=True
        ):
            if len(states):
                known = {levers(problem, way.states) for way in pools[person]}
                grown |= {person} if levers(problem, states) not in known else set()
                pools[person].append(pools[person][0]._replace(states=states))
        active = [p for p in active if p in grown or len(choose(problem, pools[p], k)) > wave]


def _avoid(
    problem: Problem, tasks: Tasks, task: int, chosen: Sequence[Way], turn: int, toll: float
) -> None:
    """Bar one lever of each chosen way, taking turns among them, and put a toll on the rest."""
    start = tasks.starts[task]
    barred: set[tuple[int, float]] = set()
    for place, way in enumerate(chosen):
        used = levers(problem, way.states)
        for j, _ in used:
            tasks.tolls[task, j] += toll * problem.space.toll[j]
        if used & barred:
            continue
        # The smallest changes first: they are the likeliest to have a stand-in.
        sizes = problem.schema.gaps(start, way.states[-1])
        j, mark = sorted(used, key=lambda lever: (sizes[lever[0]], lever))[turn % len(used)]
        barred.add((j, mark))
        if problem.space.lattice.nominal[j]:
            tasks.barred[task, place, j] = mark
        elif mark > 0:
            tasks.boxes[task, 1, j] = min(tasks.boxes[task, 1, j], start[j])
        else:
            tasks.boxes[task, 0, j] = max(tasks.boxes[task, 0, j], start[j])


def _legal_seeds(
    problem: Problem, tasks: Tasks, task: int, rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    barred = (np.array(rows)[:, None] == tasks.barred[task]).any(axis=1)
    allowed = np.where(barred, tasks.starts[task], rows)
    return list(problem.project(tasks, np.full(len(rows), task), allowed))
