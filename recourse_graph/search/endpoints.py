"""Running the endpoint search for many tasks in lock-step: one sweep of the model each round."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from recourse_graph.jit import run_split
from recourse_graph.search.expansion import expand
from recourse_graph.search.frontier import MEMORY, QUEUE, Frontier, take
from recourse_graph.search.problem import Problem
from recourse_graph.search.tasks import Tasks


class Effort(NamedTuple):
    width: int  # states swept for a task in a round
    exploring: int  # rounds in which guesses are followed; later ones only drop and shrink
    rounds: int


PATIENCE = 16
WITH_TREES = Effort(3, 8, 24)
WITH_CALLS = Effort(4, 6, 20)


class Endpoints(NamedTuple):
    ends: np.ndarray
    found: np.ndarray
    closest: np.ndarray  # the state with the best margin, accepted or not


def cheapest_endpoints(
    problem: Problem,
    tasks: Tasks,
    seeds: Sequence[Sequence[np.ndarray]],
    admit: Callable[[int, np.ndarray], bool] | None = None,
    patience: int = PATIENCE,
) -> Endpoints:
    """Search from each person and their seeds for the cheapest accepted state in dense data.

    `admit(task, state)` can veto a state that would otherwise be the best so far; a task stops
    after `patience` vetoes.
    """
    count, n_columns = tasks.starts.shape
    space, effort = problem.space, WITH_TREES if problem.oracle.exact else WITH_CALLS
    frontier = _seeded_frontier(tasks, seeds)
    closest, best_margin = tasks.starts.copy(), np.full(count, -np.inf)
    taken = np.empty((count, effort.width, n_columns))
    taken_spans = np.empty((*taken.shape, 2), np.int64)
    firsts = np.zeros(count + 1, np.int64)
    counts, vetoes = np.zeros((2, count), np.int64)
    for round_ in range(effort.rounds):
        known = frontier, tasks, space.lattice, problem.cloud, space.unit
        run_split(take, count, *known, round_ < effort.exploring, taken, taken_spans, counts)
        owners, places = np.nonzero(np.arange(effort.width) < counts[:, None])
        if not len(owners):
            break
        states, spans, starts = (
            taken[owners, places],
            taken_spans[owners, places],
            tasks.starts[owners],
        )
        sweep = problem.oracle.sweep(states, starts, spans)
        accepted = (sweep.own >= 0) & (np.abs(states - starts) > 0).any(axis=1)
        if admit is not None:
            costs, bounds = (
                space.cost(starts, states, tasks.tolls[owners]),
                frontier.best_cost.copy(),
            )
            for i in np.flatnonzero(accepted)[np.argsort(costs[accepted], kind="stable")]:
                task = owners[i]
                tried = costs[i] < bounds[task] and vetoes[task] < patience
                accepted[i] = tried and admit(task, states[i])
                bounds[task] = costs[i] if accepted[i] else bounds[task]
                vetoes[task] += tried and not accepted[i]
        np.maximum.at(best_margin, owners, sweep.own)
        leading = sweep.own == best_margin[owners]
        closest[owners[leading]] = states[leading]
        np.cumsum(counts, out=firsts[1:])
        arrays = space.rules, space.lattice, problem.cloud, space.unit, firsts, states, spans
        run_split(expand, count, frontier, tasks, *arrays, sweep, accepted)
        frontier.keys[vetoes >= patience, :, 0] = np.inf
    return Endpoints(frontier.best, frontier.best_cost < np.inf, closest)


def _seeded_frontier(tasks: Tasks, seeds: Sequence[Sequence[np.ndarray]]) -> Frontier:
    count, n_columns = tasks.starts.shape
    frontier = Frontier(
        rows=np.empty((count, QUEUE, n_columns)),
        keys=np.full((count, QUEUE, 2), [np.inf, np.nan]),
        seen=np.zeros((count, MEMORY), np.uint64),
        best=tasks.starts.copy(),
        best_cost=np.full(count, np.inf),
    )
    for task, rows in enumerate(seeds):
        first = [tasks.starts[task], *rows][:QUEUE]
        frontier.rows[task, : len(first)] = first
        frontier.keys[task, : len(first), 0] = -1
    return frontier
