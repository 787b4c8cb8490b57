"""Ways on which each column moves straight to its last value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recourse_graph.jit import map_split
from recourse_graph.search.endpoints import PATIENCE, cheapest_endpoints
from recourse_graph.search.problem import BEAM, Problem
from recourse_graph.search.tasks import Tasks, subset

STEP_COST = 10.0
NARROW_BEAM = 1  # enough to show that a way exists
FIRST_PATIENCE = 2  # vetoes before the wider search takes over
LONG = 10  # changes; a plan this long is often a poor local optimum
BARRED = 2  # of an end's largest changes, each in turn
SHARES = (0.6, 0.9, 1.03, 1.1)  # of the way to a seed
TELLING_VALUES = 4  # this many of one patient's exact values could identify them
FINE_LEVELS = 40  # a column with fewer levels matches a patient's value by chance


def direct_ways(
    problem: Problem, tasks: Tasks, seeds: Sequence[Sequence[np.ndarray]], patience: int = PATIENCE
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
    """Each task's way, empty if there is none, then `Endpoints` of a search that ignores the way.

    A task gives up after `patience` ends that have no way, as each takes many scans of the data.
    """

    def order(task: int, end: np.ndarray, beam: int = BEAM) -> np.ndarray:
        start = tasks.starts[task]
        if copies_a_seed(problem, start, end, seeds[task]):
            return np.empty((0, len(end)))
        return problem.way(start, end, tasks.floors[task], tasks.stays[task], beam)

    def search_again(priced: Problem, chosen: np.ndarray, widely: bool = False) -> None:
        """Search once more, asking for a way at every improvement."""
        if not (stuck := np.flatnonzero(chosen).tolist()):
            return
        starts = [[*_toward_seed(problem, tasks, t, ends[t], seeds[t]), *seeds[t]] for t in stuck]
        if widely:
            starts = [
                [*blends(problem, tasks, t, ends[t]), *s]
                for t, s in zip(stuck, starts, strict=True)
            ]
            others = _other_ends(priced, subset(tasks, stuck), ends[stuck])
            starts = [[*first, *rest] for first, rest in zip(others, starts, strict=True)]

        def has_way(i: int, end: np.ndarray) -> bool:
            return len(order(stuck[i], end, NARROW_BEAM)) > 0

        limit = patience if widely or priced is not problem else min(patience, FIRST_PATIENCE)
        again = cheapest_endpoints(priced, subset(tasks, stuck), starts, has_way, limit)
        for task, end in zip(stuck, again.ends, strict=True):
            way = order(task, end)
            options = [
                w
                for w in (ways[task], way if len(way) else order(task, end, NARROW_BEAM))
                if len(w)
            ]
            toll = tasks.tolls[task]
            ways[task] = min(options, key=lambda w: space.cost(w[0], w[-1], toll), default=way)

    def lacking() -> np.ndarray:
        return found & [not len(way) for way in ways]

    space = problem.space
    ends, found, closest = cheapest_endpoints(problem, tasks, seeds)
    ways = map_split(lambda task: order(task, ends[task]), len(ends))
    search_again(problem, lacking())
    if patience >= PATIENCE:
        long = [len(way) > 0 and (np.abs(way[-1] - way[0]) > 0).sum() >= LONG for way in ways]
        search_again(problem, lacking() | long, widely=True)
    if space.staged:  # the limit on steps may be what is in the way
        by_steps = replace(space, unit=space.unit + STEP_COST / space.lattice.max_step)
        search_again(replace(problem, space=by_steps), lacking())
    return ways, ends, found, closest


def _other_ends(problem: Problem, tasks: Tasks, ends: np.ndarray) -> list[list[np.ndarray]]:
    """Other ends: by climbing from the person alone, by dearer tolls, without a large change."""
    each = BARRED + 2
    owners = np.repeat(np.arange(len(ends)), each)
    variants = subset(tasks, owners)
    variants.tolls[1::each] *= 3
    largest = np.argsort(-problem.schema.gaps(tasks.starts, ends), axis=1, kind="stable")
    for turn, columns in enumerate(largest.T[:BARRED], 2):
        variants.boxes[np.arange(turn, len(owners), each), :, columns] = np.inf, -np.inf
    rows = problem.project(variants, np.arange(len(owners)), ends[owners])
    seeds = [[row] if task % each else [] for task, row in enumerate(rows)]
    others, found, _ = cheapest_endpoints(problem, variants, seeds)
    return [list(others[i : i + each][found[i : i + each]]) for i in range(0, len(owners), each)]


def _toward_seed(
    problem: Problem, tasks: Tasks, task: int, end: np.ndarray, seeds: Sequence[np.ndarray]
) -> np.ndarray:
    """Halfway from an end with no way to a real patient: in its own columns, and in all."""
    halfway = np.where(
        problem.space.lattice.listed, end, (end + (seeds[0] if len(seeds) else end)) / 2
    )
    rows = np.array([np.where(end == tasks.starts[task], end, halfway), halfway])
    return problem.project(tasks, np.full(len(rows), task), rows)


def blends(problem: Problem, tasks: Tasks, task: int, end: np.ndarray) -> np.ndarray:
    """States short of and beyond an end; between two real patients, the data tend to be dense."""
    start = tasks.starts[task]
    rows = np.where(problem.space.lattice.listed, end, start + np.outer(SHARES, end - start))
    return problem.project(tasks, np.full(len(rows), task), rows)


def copies_a_seed(
    problem: Problem, start: np.ndarray, end: np.ndarray, seeds: Sequence[np.ndarray]
) -> bool:
    """Whether an end still holds so much of a training row that exporting it would disclose it."""
    moved = np.abs(end - start) > 0
    if np.count_nonzero(moved) < TELLING_VALUES:
        return False
    telling = moved & (np.diff(problem.space.lattice.offsets) > FINE_LEVELS)
    # Among many changes, a few values match because they cannot shrink.
    most = np.clip(np.count_nonzero(moved) / 2, TELLING_VALUES, 2 * TELLING_VALUES)
    return any(np.count_nonzero(telling & (end == seed)) >= most for seed in seeds)
